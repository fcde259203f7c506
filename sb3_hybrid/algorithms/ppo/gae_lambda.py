"""``gae_lambda="auto"``: the λ whose policy gradient has the least error."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, accumulate_backwards

LAMBDAS = np.array([0.5, 0.7, 0.85, 0.93, 0.98])
# What each rollout keeps of the running means, and how many are taken in before the first choice
MEMORY, LEAST_ROLLOUTS = 0.95, 6
# The policy averages the noise of about this many gradients, but not their bias
N_AVERAGED = 50


def candidate_advantages(buffer: HybridRolloutBuffer) -> np.ndarray:
    """A full buffer's advantages with each λ, ``(n_steps, n_envs, n_lambdas)``."""
    discounts, errors = buffer.gamma * (1 - buffer.episode_starts[1:]), buffer.advantages.copy()
    errors[:-1] -= buffer.gae_lambda * discounts * buffer.advantages[1:]
    advantages = np.repeat(errors[..., None], len(LAMBDAS), 2)
    accumulate_backwards(advantages, discounts[..., None] * LAMBDAS.astype(np.float32))
    return advantages


class MeasuredLambda(Learned):
    """
    A short λ trusts the critic, and misses late effects that it has yet to learn. A long one adds noise.

    Each gradient's variance is measured within a rollout. Its bias against the longest λ's is measured by the product
    with earlier rollouts, whose noise is independent. Saved models refer to this class.
    """

    _learned = ("value",)

    def __init__(self) -> None:
        self.value, self._n_rollouts = float(LAMBDAS[-2]), 0
        self._squared_bias, self._variance, self._past = np.zeros(len(LAMBDAS)), np.zeros(len(LAMBDAS)), np.zeros(1)

    def update(self, advantages: np.ndarray, scores: np.ndarray, outputs: np.ndarray, shared: np.ndarray) -> None:
        """
        Take in a rollout, with a row for each step. The gradient is by a shift and a gain on each output.

        :param advantages: With each λ.
        :param scores: The gradient of the action's log-probability by the ``outputs``.
        :param shared: For each output, a number that it shares with those that have the same weights.
        """
        outputs = outputs - outputs.mean(0, np.float64).astype(np.float32)
        scores = np.hstack([_pooled(each, shared) for each in (scores, scores * outputs / (outputs.std(0) + 1e-9))])
        spreads = np.tile(scores[:, : scores.shape[1] // 2].std(0), 2)
        scores /= spreads + 1e-3 * spreads.mean() + 1e-12
        advantages = (advantages - advantages.mean(0)) / (advantages[:, len(LAMBDAS) // 2].std() or 1)

        gradients = advantages.T @ scores / len(scores)
        differences = gradients - gradients[-1]
        self._squared_bias += (1 - MEMORY) * ((differences * self._past).sum(1) - self._squared_bias)
        self._past = MEMORY * self._past + (1 - MEMORY) * differences
        variance = np.square(scores).sum(1) @ np.square(advantages) / len(scores) ** 2
        self._variance += (1 - MEMORY) * (variance - self._variance)
        self._n_rollouts += 1
        if self._n_rollouts >= LEAST_ROLLOUTS and self._variance.any():
            self.value = float(LAMBDAS[np.argmin(self._squared_bias.clip(0) + self._variance / N_AVERAGED)])


def _pooled(columns: np.ndarray, shared: np.ndarray) -> np.ndarray:
    order = shared.argsort(kind="stable")
    return np.add.reduceat(columns[:, order], np.unique(shared[order], return_index=True)[1], 1)
