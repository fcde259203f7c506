"""Recording a rollout. A step stores only what it must; values and advantages are computed once, for all steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback

from sb3_hybrid.actions.wrappers.observed_rows import read_own_rewards
from sb3_hybrid.algorithms.clock import final_observation
from sb3_hybrid.backends.ppo import Backend, Sample
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, following, merge_steps, stack_steps

# What the rows leave of a reward is rounding error, up to this share of theirs
ROUNDING = 1e-5


class Rollout:
    """Fills a buffer with raw rewards, and keeps beside it the rows' own rewards and the time-outs' observations."""

    def __init__(self, buffer: HybridRolloutBuffer, backend: Backend, has_own_rewards: bool):
        buffer.reset()
        self._buffer, self._backend, self._has_own_rewards = buffer, backend, has_own_rewards
        self._own_rewards: list[np.ndarray] = []
        self._time_outs: dict[int, Any] = {}
        self.has_terminated = False

    def add(
        self,
        observations: Any,
        sample: Sample,
        rewards: np.ndarray,
        episode_starts: Any,
        infos: Sequence[dict[str, Any]],
        ended: Sequence[int],
    ) -> None:
        """:param ended: The envs whose episodes ended with this step."""
        buffer, step = self._buffer, self._buffer.pos
        for index in ended:
            if (final := final_observation(infos[index])) is not None:
                self._time_outs[step * buffer.n_envs + index] = final
            self.has_terminated |= final is None
        if self._has_own_rewards:
            self._own_rewards.append(read_own_rewards(buffer.action_space.layout.entities, infos))
        buffer.discrete_log_probs[step], buffer.continuous_log_probs[step] = sample.log_probs
        if type(buffer) is HybridRolloutBuffer:
            buffer.add_step(observations, sample.compact, rewards, episode_starts)
        else:  # its own add is called, as under stock PPO
            values, log_probs = self._backend.values(observations).sum(1), sample.log_probs.sum(0)
            buffer.add(observations, sample.flat, rewards, episode_starts, *map(th.from_numpy, (values, log_probs)))

    def transitions(self, last_observations: Any, dones: np.ndarray) -> tuple[Any, Any, np.ndarray, dict[int, Any]]:
        """With a row for each step: the observations before and after it, its end, and the time-outs' observations."""
        buffer = self._buffer
        after, ends = following(buffer.observations, last_observations), following(buffer.episode_starts, dones)
        return merge_steps(buffer.observations), merge_steps(after), ends.ravel(), self._time_outs

    def rewards(self) -> np.ndarray:
        """The raw rewards, ``(n_steps, n_envs, n_streams)``."""
        if not self._has_own_rewards:
            return self._buffer.rewards[..., None].copy()
        own = np.array(self._own_rewards)
        rest = self._buffer.rewards - own.sum(2)
        rest[abs(rest) <= ROUNDING * abs(own).sum(2)] = 0
        return np.dstack([rest, own])

    def finish(
        self, rewards: np.ndarray, last_observations: Any, dones: np.ndarray, bootstraps: bool, bounded: bool
    ) -> np.ndarray:
        """
        Compute values and advantages, from adjusted :meth:`rewards`. Return the last values, ``(n_envs, 1)``.

        :param bootstraps: Whether a time-out earns the value of its final observation.
        :param bounded: Keep that value below :func:`_ceiling`. No step may ever start from such an observation, and a
            guess that nothing corrects can drive all values up without end.
        """
        buffer, value_of = self._buffer, self._backend.values
        values = value_of(merge_steps(buffer.observations)).reshape(rewards.shape)
        last_values, beyond = value_of(last_observations), np.zeros_like(values)
        if bootstraps and self._time_outs:
            final = value_of(stack_steps(list(self._time_outs.values())))
            highest = _ceiling(values, rewards, buffer.gamma) if bounded else np.inf
            merge_steps(beyond)[list(self._time_outs)] = buffer.gamma * np.minimum(final, highest)
        buffer.log_probs[:] = buffer.discrete_log_probs + buffer.continuous_log_probs
        buffer.rewards[:], buffer.values[:], buffer.bootstraps[:] = rewards.sum(2), values.sum(2), beyond.sum(2)
        buffer.compute_returns_and_advantage(th.from_numpy(last_values.sum(1, keepdims=True)), dones)
        if self._has_own_rewards:
            buffer.compute_streams(rewards + beyond, np.vstack([values, last_values[None]]), dones)
        return last_values.sum(1, keepdims=True)


def _ceiling(values: np.ndarray, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """For each stream, the highest value in a rollout, or a generous guess at what its rewards can add up to."""
    rate = np.minimum(rewards.max((0, 1)), 2 * rewards.mean((0, 1)).clip(0) + rewards.std((0, 1)) / 4).clip(0)
    return np.maximum(values.max((0, 1)), rate / max(1 - gamma, 1e-6))


def listeners_of(callback: BaseCallback) -> list[BaseCallback]:
    """The callbacks that may look at the locals of a step."""
    if type(callback) is CallbackList:
        return [listener for child in callback.callbacks for listener in listeners_of(child)]
    idle = type(callback) is ProgressBarCallback or (type(callback) is ConvertCallback and callback.callback is None)
    return [] if idle else [callback]
