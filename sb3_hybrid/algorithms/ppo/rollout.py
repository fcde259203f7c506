"""Recording a rollout. A step stores only what it must; values and advantages are computed once, for all steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback

from sb3_hybrid.actions.wrappers.observed_rows import read_own_rewards
from sb3_hybrid.backends.ppo import Backend, Sample
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps, stack_steps

# What the rows leave of a reward is rounding error, up to this share of theirs
ROUNDING = 1e-5


class Rollout:
    """Fills a buffer with raw rewards, and keeps beside it the rows' own rewards and the time-outs' observations."""

    def __init__(self, buffer: HybridRolloutBuffer, backend: Backend, has_own_rewards: bool):
        buffer.reset()
        self._buffer, self._backend, self.has_own_rewards = buffer, backend, has_own_rewards
        self._own_rewards: list[np.ndarray] = []
        self._time_outs: dict[tuple[int, int], Any] = {}

    def add(
        self,
        observations: Any,
        sample: Sample,
        rewards: np.ndarray,
        episode_starts: Any,
        infos: Sequence[dict[str, Any]],
        time_outs: Sequence[int],
    ) -> None:
        """:param time_outs: The envs whose episodes were cut short, and would have gone on."""
        buffer, step = self._buffer, self._buffer.pos
        for index in time_outs:
            self._time_outs[step, index] = infos[index]["terminal_observation"]
        if self.has_own_rewards:
            self._own_rewards.append(read_own_rewards(buffer.action_space.layout.entities, infos))
        buffer.discrete_log_probs[step], buffer.continuous_log_probs[step] = sample.log_probs
        if type(buffer) is HybridRolloutBuffer:
            buffer.add_step(observations, sample.compact, rewards, episode_starts)
        else:  # its own add is called, as under stock PPO
            values, log_probs = self._backend.values(observations).sum(1), sample.log_probs.sum(0)
            buffer.add(observations, sample.flat, rewards, episode_starts, *map(th.from_numpy, (values, log_probs)))

    def finish(self, last_observations: Any, dones: np.ndarray) -> np.ndarray:
        """Compute values and advantages from the buffer's rewards. Return the last values, ``(n_envs, 1)``."""
        buffer, value_of = self._buffer, self._backend.values
        values = value_of(merge_steps(buffer.observations)).reshape(*buffer.values.shape, -1)
        last_values, bootstraps = value_of(last_observations), np.zeros_like(values)
        if self._time_outs:
            steps, envs = zip(*self._time_outs, strict=True)
            bootstraps[steps, envs] = buffer.gamma * value_of(stack_steps(list(self._time_outs.values())))
        buffer.log_probs[:] = buffer.discrete_log_probs + buffer.continuous_log_probs
        buffer.values[:], buffer.bootstraps[:] = values.sum(2), bootstraps.sum(2)
        buffer.compute_returns_and_advantage(th.from_numpy(last_values.sum(1, keepdims=True)), dones)
        if self.has_own_rewards:
            own = np.array(self._own_rewards)
            rest = buffer.rewards - own.sum(2)
            rest[abs(rest) <= ROUNDING * abs(own).sum(2)] = 0
            buffer.compute_streams(np.dstack([rest, own]) + bootstraps, np.vstack([values, last_values[None]]), dones)
        return last_values.sum(1, keepdims=True)


def listeners_of(callback: BaseCallback) -> list[BaseCallback]:
    """The callbacks that may look at the locals of a step."""
    if type(callback) is CallbackList:
        return [listener for child in callback.callbacks for listener in listeners_of(child)]
    idle = type(callback) is ProgressBarCallback or (type(callback) is ConvertCallback and callback.callback is None)
    return [] if idle else [callback]
