"""The rewards that entities have of their own, as streams with advantages of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.wrappers.observed_rows import read_own_rewards
from sb3_hybrid.algorithms.ppo.credit import Streams
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, accumulate_backwards, merge_steps, stack_steps

# What the rows leave of a reward is rounding error, up to this share of theirs
ROUNDING = 1e-5


class OwnRewards:
    """Collects them during a rollout."""

    def __init__(self, layout: Layout):
        self._entities = layout.entities
        self._steps: list[np.ndarray] = []
        self._time_outs: dict[tuple[int, int], Any] = {}

    def observe(self, infos: Sequence[dict[str, Any]], dones: np.ndarray) -> None:
        for index in dones.nonzero()[0].tolist():
            if infos[index].get("TimeLimit.truncated") and "terminal_observation" in infos[index]:
                self._time_outs[len(self._steps), index] = infos[index]["terminal_observation"]
        self._steps.append(read_own_rewards(self._entities, infos))

    def streams(
        self,
        buffer: HybridRolloutBuffer,
        value_of: Callable[[Any], np.ndarray],
        last_observations: Any,
        last_dones: Any,
    ) -> Streams:
        """
        GAE for each stream of a full buffer.

        :param value_of: Gives each stream's value for a batch of observations.
        """
        own = np.array(self._steps, np.float64)
        rest = buffer.rewards - buffer.bootstraps - own.sum(2)
        rest[abs(rest) <= ROUNDING * (abs(own).sum(2) + abs(buffer.bootstraps))] = 0
        rewards = np.concatenate([rest[..., None], own], 2)
        if self._time_outs:
            steps, envs = zip(*self._time_outs, strict=True)
            rewards[steps, envs] += buffer.gamma * value_of(stack_steps(list(self._time_outs.values())))
        values = value_of(merge_steps(buffer.observations)).reshape(rewards.shape)
        continues = 1 - np.vstack([buffer.episode_starts[1:], last_dones])[..., None]
        advantages = (
            rewards + buffer.gamma * continues * np.vstack([values[1:], value_of(last_observations)[None]]) - values
        )
        accumulate_backwards(advantages, buffer.gamma * buffer.gae_lambda * continues)
        return Streams(advantages, values, advantages + values)
