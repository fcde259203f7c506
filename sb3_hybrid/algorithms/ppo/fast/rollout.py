"""Collecting a rollout. A step only samples an action; all that can wait is done once, for the whole rollout."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.algorithms.ppo.fast.actor import make_actor
from sb3_hybrid.algorithms.ppo.fast.distribution import FastDistribution
from sb3_hybrid.algorithms.ppo.fast.network import FlatPolicy
from sb3_hybrid.algorithms.ppo.fast.stepping import make_stepper
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps

if TYPE_CHECKING:
    from sb3_hybrid.algorithms.ppo.ppo import HybridPPO

SCORING_BATCH = 512


def collect_rollouts(
    self: "HybridPPO", env: VecEnv, callback: BaseCallback, rollout_buffer: HybridRolloutBuffer, n_rollout_steps: int
) -> bool:
    """
    Fill the buffer as SB3's ``collect_rollouts`` does. Returns False if a callback stopped training.

    Callbacks read this function's locals, so they have SB3's names, ``self`` included.
    """
    self.policy.set_training_mode(False)
    rollout_buffer.reset()
    callback.on_rollout_start()
    network = FlatPolicy(self.policy)
    actor = make_actor(network, env.num_envs, n_rollout_steps)
    step_envs = make_stepper(env)
    observed = not _is_idle(callback)
    time_outs: dict[tuple[int, int], Any] = {}

    for n_steps in range(n_rollout_steps):
        last_obs: Any = self._last_obs
        compact, actions, clipped_actions = actor.act(last_obs)
        new_obs, rewards, dones, infos = step_envs(clipped_actions)
        self.num_timesteps += env.num_envs

        if observed:
            obs_tensor = obs_as_tensor(last_obs, self.device)
            values, log_probs = actor.score(compact)
            rollout_buffer.add_values(values, log_probs)
            callback.update_locals(locals())
        if not callback.on_step():
            return False

        self._update_info_buffer(infos, dones)
        for index in dones.nonzero()[0].tolist():
            info = infos[index]
            if info.get("TimeLimit.truncated", False) and info.get("terminal_observation") is not None:
                time_outs[n_steps, index] = info["terminal_observation"]
        rollout_buffer.add_step(last_obs, compact, rewards, self._last_episode_starts)  # type: ignore[arg-type]
        self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]

    n_steps = n_rollout_steps
    _score_rollout(network, rollout_buffer)
    if time_outs:  # the episode would have gone on, so its last reward includes the value of where it stopped
        steps, envs = zip(*time_outs, strict=True)
        rollout_buffer.rewards[steps, envs] += self.gamma * _values(network, _stack(list(time_outs.values())))
    values = th.from_numpy(_values(network, new_obs)[:, None])
    rollout_buffer.compute_returns_and_advantage(values, dones)
    callback.update_locals(locals())
    callback.on_rollout_end()
    return True


def _is_idle(callback: BaseCallback) -> bool:
    """Whether nothing will look at the locals of a step."""
    if type(callback) is CallbackList:
        return all(map(_is_idle, callback.callbacks))
    return type(callback) is ProgressBarCallback or (type(callback) is ConvertCallback and callback.callback is None)


def _score_rollout(network: FlatPolicy, buffer: HybridRolloutBuffer) -> None:
    distribution = FastDistribution(network, buffer)
    values, discrete, continuous = map(
        merge_steps, (buffer.values, buffer.discrete_log_probs, buffer.continuous_log_probs)
    )
    for start in range(0, len(values), SCORING_BATCH):
        rows = np.arange(start, min(start + SCORING_BATCH, len(values)))
        values[rows], (discrete[rows], continuous[rows]), _ = distribution.forward(rows)
    np.add(buffer.discrete_log_probs, buffer.continuous_log_probs, buffer.log_probs)


def _values(network: FlatPolicy, observations: Any) -> np.ndarray:
    return network.critic.forward(network.inputs(observations).T)[0]


def _stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: _stack([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)
