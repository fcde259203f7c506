"""The size of an off-policy model's returns, by which ``normalize=True`` divides rewards."""

import math

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# When rewards are rare, the largest return is not scaled beyond this
LARGEST_RETURN = 10.0


class RewardScale(Learned):
    """Running statistics of each episode's discounted sum of rewards so far. Saved models refer to this class."""

    _learned = ("count", "mean_square", "largest")

    def __init__(self) -> None:
        self.count, self.mean_square, self.largest = 0, 0.0, 0.0
        self._sums = np.zeros(0)

    @property
    def value(self) -> float:
        """The sums' root mean square. It has no epsilon, so the rewards' units do not matter."""
        return max(math.sqrt(self.mean_square), self.largest / LARGEST_RETURN) or 1.0

    def update(self, rewards: np.ndarray, dones: np.ndarray, gamma: float, log_scale_costs: bool = False) -> None:
        """Take in consecutive steps, ``(n_steps, n_envs)``. With costs on a log scale, only gains can be too large."""
        if len(self._sums) != rewards.shape[1]:
            self._sums = np.zeros(rewards.shape[1])
        sums = rewards.astype(np.float64)
        for row, carried in zip(sums, gamma * ~dones, strict=True):
            row += self._sums
            self._sums = row * carried
        self.count += sums.size
        if square := float(np.square(sums).mean()):
            # A geometric mean that favours the later batches, so that a ruinous start does not set the scale for good
            share = min(2 * sums.size / self.count, 1.0) if self.mean_square else 1.0
            self.mean_square = self.mean_square ** (1 - share) * square**share
        self.largest = max(self.largest, float((sums if log_scale_costs else np.abs(sums)).max()))
