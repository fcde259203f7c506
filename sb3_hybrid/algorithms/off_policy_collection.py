"""How the off-policy algorithms explore, and what they measure of the steps that they play."""

from collections import deque
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import LinearSchedule, obs_as_tensor

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.algorithms.option_usage import log_option_usage
from sb3_hybrid.algorithms.reward_scale import RewardScale
from sb3_hybrid.buffers.rollout import merge_steps, stack_steps
from sb3_hybrid.policies.off_policy import ActorCriticPair

MAX_USAGE_STEPS = 10_000
PRETRAINED_EPS = 0.1
# New steps join the running statistics when they are this many, or this share of the steps so far
MAX_UNSEEN_STEPS, UNSEEN_SHARE = 1024, 0.05


class OffPolicyCollector(HybridAlgorithm, OffPolicyAlgorithm):
    """The acting half of an off-policy algorithm."""

    policy: ActorCriticPair
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float
    _reward_scale: RewardScale

    _keeps_options = "a higher exploration_initial_eps or exploration_fraction"

    def _setup_model(self) -> None:
        super()._setup_model()
        self._recent_choices: deque[np.ndarray] = deque(maxlen=MAX_USAGE_STEPS)
        self._unseen: list[tuple[Any, np.ndarray, np.ndarray, np.ndarray]] = []

    @property
    def reward_scale(self) -> float:
        """What rewards are divided by before the critics see them."""
        return self._reward_scale.value if self.normalize else 1.0

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        # A model that has been trained does not go back to random play
        warming_up = self.num_timesteps < learning_starts and not self._n_updates
        if self._acts_on_engine():
            actor = self._acting.cached(self._make_actor, n_envs)
            actor.reseed()
            if warming_up:
                actor.warm_up(self._last_obs)
            else:
                actor.explore(self._last_obs, float(self.exploration_rate), self._parameter_noise())
            choices, flat = actor.compact.choices.copy(), actor.draws.flat.copy()
        else:
            obs = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
            with th.no_grad():
                actions = self.policy.random_actions(obs) if warming_up else self._explore(obs)
            choices, parameters = (part.cpu().numpy() for part in actions)
            flat = self.action_space.layout.expand(CompactActions(choices, parameters))
        self._recent_choices.append(choices)
        if action_noise is not None and not warming_up:
            self._add_noise(flat, action_noise())
        return flat, flat

    def _acts_on_engine(self) -> bool:
        return getattr(self._explore, "__func__", None) is self._engine_methods["_explore"] and self._runs_on_engine()

    @property
    def exploration_rate(self) -> float:
        """The current ε."""
        if self.exploration_fraction == 0:
            return self.exploration_final_eps
        start = min(self.exploration_initial_eps, PRETRAINED_EPS) if self._pretrained else self.exploration_initial_eps
        schedule = LinearSchedule(start, self.exploration_final_eps, self.exploration_fraction)
        return schedule(self._current_progress_remaining)

    def _parameter_noise(self) -> float:
        """The standard deviation of the noise that exploration adds to the policy's parameters."""
        return 0.0

    def _explore(self, obs: PyTorchObs) -> CompactActions:
        """The actions to play after the warm-up."""
        return self.policy.act(obs, False, self.exploration_rate, self._parameter_noise())

    def _add_noise(self, flat: np.ndarray, noise: np.ndarray) -> None:
        slots = self.action_space.layout.parameter_slot
        if noise.shape[-1] == flat.shape[1]:
            noise = noise[..., slots]
        elif noise.shape[-1] not in (1, len(slots)):
            raise ValueError(
                f"action_noise has {noise.shape[-1]} values. Give it one for each of the {len(slots)} parameters, "
                f"or for each of the flat action's {flat.shape[1]} slots."
            )
        flat[:, slots] = np.clip(flat[:, slots] + noise, -1, 1)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self._unseen.append((self._last_obs, buffer_action, reward, dones))
        if self._auto or self.bootstrap_time_outs is not True:
            ends = zip(infos, dones.tolist(), strict=True)
            infos = [info | {"TimeLimit.truncated": self._bootstraps(info)} if done else info for info, done in ends]
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if len(self._unseen) * self.n_envs >= min(MAX_UNSEEN_STEPS, UNSEEN_SHARE * self._reward_scale.count):
            self._take_in_unseen()

    def _take_in_unseen(self) -> None:
        if not self._unseen:
            return
        observations, actions, rewards, dones = zip(*self._unseen, strict=True)
        self._unseen.clear()
        self._update_statistics(merge_steps(stack_steps(observations)))
        earned = self._limit_rewards(np.array(rewards))
        self._take_in_steps(np.concatenate(actions), earned - self._penalties(earned), np.array(dones, bool))

    def _take_in_steps(self, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Take in flat actions, one row each, with their ``(n_steps, n_envs)`` rewards and ends of episodes."""
        self._reward_scale.update(rewards, dones, float(self.gamma))
        if self._summary is not None:
            self._summary.add_actions(self.action_space.layout.compact(actions), self._current_progress_remaining)

    def dump_logs(self) -> None:
        if self._recent_choices:
            log_option_usage(self.logger, self.action_space.layout, np.concatenate(self._recent_choices))
            self._recent_choices.clear()
        if self.exploration_initial_eps or self.exploration_final_eps:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        super().dump_logs()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_recent_choices", "_unseen"]
