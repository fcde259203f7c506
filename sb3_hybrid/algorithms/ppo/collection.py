"""Collecting a rollout on the engine. A step only draws an action; what can wait is done once, for all steps."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps, stack_steps
from sb3_hybrid.fast.actor import Critic, OnPolicyActor
from sb3_hybrid.fast.ppo import accumulate_backwards


class Collector:
    """Fills a rollout buffer as SB3's ``collect_rollouts`` does, with the engine's twins of a policy."""

    def __init__(self, policy: Any, n_envs: int):
        self.actor, self.critic = OnPolicyActor(policy, n_envs), Critic(policy)

    def hold_noise(self, choice_steps: float, parameter_steps: float) -> None:
        """Start a rollout's noise afresh, to be kept for this many steps on average."""
        draws = self.actor.draws
        draws.hold_chance, draws.parameter_hold_chance = 1 - 1 / choice_steps, 1 - 1 / parameter_steps
        draws.quantiles[:], draws.normals[:] = 0, 0
        self.actor.reseed()

    def collect(
        self, model: Any, env: VecEnv, callback: BaseCallback, rollout_buffer: HybridRolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Return False if a callback stopped training. Callbacks read the locals, so those have SB3's names."""
        actor, critic, draws, step_envs = self.actor, self.critic, self.actor.draws, model._stepped(env).step
        discrete, continuous = draws.log_probs
        listeners = _listeners(callback)
        shows_outputs = any(getattr(listener, "reads_policy_outputs", True) for listener in listeners)
        time_outs: dict[tuple[int, int], Any] = {}

        for n_steps in range(n_rollout_steps):
            last_obs = model._last_obs
            actor.act(last_obs, False)
            clipped_actions = draws.clipped.copy()
            new_obs, rewards, dones, infos = step_envs(clipped_actions)
            model.num_timesteps += env.num_envs

            if listeners:
                actions = draws.flat.copy()
                if shows_outputs:
                    obs_tensor = obs_as_tensor(last_obs, model.device)
                    values = th.from_numpy(critic.of(actor.inputs).sum(1, keepdims=True))
                    log_probs = th.from_numpy(discrete + continuous)
                    rollout_buffer.add_values(values, log_probs)
                callback.update_locals(locals() | {"self": model})
            if not callback.on_step():
                return False

            model._update_info_buffer(infos, dones)
            for index in dones.nonzero()[0].tolist():
                draws.quantiles[index], draws.normals[index] = 0, 0
                info = infos[index]
                if info.get("TimeLimit.truncated", False) and info.get("terminal_observation") is not None:
                    time_outs[n_steps, index] = info["terminal_observation"]
            rollout_buffer.discrete_log_probs[n_steps] = discrete
            rollout_buffer.continuous_log_probs[n_steps] = continuous
            rollout_buffer.add_step(last_obs, actor.compact, rewards, model._last_episode_starts)
            model._last_obs, model._last_episode_starts = new_obs, dones

        n_steps = n_rollout_steps
        np.add(rollout_buffer.discrete_log_probs, rollout_buffer.continuous_log_probs, rollout_buffer.log_probs)
        merge_steps(rollout_buffer.values)[:] = critic(merge_steps(rollout_buffer.observations))
        if time_outs:  # the episode would have gone on, so its last reward includes the value of where it stopped
            steps, envs = zip(*time_outs, strict=True)
            rollout_buffer.bootstraps[steps, envs] = model.gamma * critic(stack_steps(list(time_outs.values())))
            rollout_buffer.rewards += rollout_buffer.bootstraps
        values = th.from_numpy(critic(new_obs)[:, None])
        rollout_buffer.compute_returns_and_advantage(values, dones, accumulate_backwards)
        callback.update_locals(locals() | {"self": model})
        callback.on_rollout_end()
        return True


def _listeners(callback: BaseCallback) -> list[BaseCallback]:
    """The callbacks that may look at the locals of a step."""
    if type(callback) is CallbackList:
        return [listener for child in callback.callbacks for listener in _listeners(child)]
    idle = type(callback) is ProgressBarCallback or (type(callback) is ConvertCallback and callback.callback is None)
    return [] if idle else [callback]
