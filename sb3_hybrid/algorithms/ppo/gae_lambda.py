"""``gae_lambda="auto"``: the λ whose policy gradient has the least error."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, accumulate_backwards

LAMBDAS = np.array([0.5, 0.7, 0.85, 0.93, 0.98])
# What each rollout keeps of the running means, and how many are taken in before the first choice
MEMORY, LEAST_ROLLOUTS = 0.98, 6
# The policy averages the noise of about this many gradients, but not their bias. Past this budget, it averages more.
N_AVERAGED, LONG_RUN = 50, 1_000_000
MOST_STRETCH = 9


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

    Both are measured between rollouts, whose noise is independent: the variance by a gradient's change from the last
    one, and the bias against the longest λ by its product with the earlier ones. Saved models refer to this class.
    """

    _learned = ("value",)

    def __init__(self) -> None:
        self.value, self._n_rollouts, self._n_pairs = float(LAMBDAS[1]), 0, 0.0
        self._last = self._mean = np.zeros((len(LAMBDAS), 1))
        self._products, self._variance = np.zeros((len(LAMBDAS), len(LAMBDAS))), np.zeros(len(LAMBDAS))

    def update(
        self, advantages: np.ndarray, scores: np.ndarray, outputs: np.ndarray, shared: np.ndarray, budget: int
    ) -> None:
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
        self._update_moments(advantages.T @ scores / len(scores))
        if self._n_rollouts >= LEAST_ROLLOUTS and self._variance.any():
            # The first biases are noisy, and must not decide alone
            n_averaged = min(self._n_rollouts / 2, N_AVERAGED * max(budget / LONG_RUN, 1))
            self.value = float(LAMBDAS[np.argmin(self._squared_bias() + self._variance / n_averaged)])

    def _update_moments(self, gradients: np.ndarray) -> None:
        weight = (1 - MEMORY**self._n_rollouts) / (1 - MEMORY)  # of the earlier rollouts together
        if self._n_rollouts:
            self._n_pairs = MEMORY * self._n_pairs + weight
            self._products += weight / self._n_pairs * (gradients @ self._mean.T - self._products)
            self._variance += (np.square(gradients - self._last).sum(1) / 2 - self._variance) / weight
        self._mean = self._mean + (gradients - self._mean) / (MEMORY * weight + 1)
        self._n_rollouts, self._last = self._n_rollouts + 1, gradients

    def _squared_bias(self) -> np.ndarray:
        """Advantages are standardised, so a gradient that is only too short has no bias."""
        stretch = (self._mean @ self._mean[-1] / (np.square(self._mean).sum(1) + 1e-30)).clip(1, MOST_STRETCH)
        own, with_longest = self._products.diagonal(), self._products[-1] + self._products[:, -1]
        return (stretch**2 * own - stretch * with_longest + own[-1]).clip(0)


def _pooled(columns: np.ndarray, shared: np.ndarray) -> np.ndarray:
    order = shared.argsort(kind="stable")
    return np.add.reduceat(columns[:, order], np.unique(shared[order], return_index=True)[1], 1)
