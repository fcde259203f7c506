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

    def update(self, rewards: np.ndarray, dones: np.ndarray, gamma: float) -> None:
        """Take in consecutive steps, ``(n_steps, n_envs)``."""
        if len(self._sums) != rewards.shape[1]:
            self._sums = np.zeros(rewards.shape[1])
        sums = rewards.astype(np.float64)
        for row, carried in zip(sums, gamma * ~dones, strict=True):
            row += self._sums
            self._sums = row * carried
        self.count += sums.size
        self.mean_square += (float(np.square(sums).mean()) - self.mean_square) * sums.size / self.count
        self.largest = max(self.largest, float(np.abs(sums).max()))
