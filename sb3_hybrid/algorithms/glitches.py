"""Keeping one wild reward from setting the scale of all others."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# A reward is clipped to this many times the largest so far, so one that recurs is soon not clipped
GROWTH = 30.0


class RewardRange(Learned):
    """How far from their middle rewards have been. Saved models refer to this class."""

    _learned = ("middle", "farthest")

    def __init__(self) -> None:
        self.middle = self.farthest = 0.0

    def limit(self, rewards: np.ndarray) -> np.ndarray:
        """Take in a batch, and return it without its glitch."""
        middle = float(np.median(rewards)) if rewards.size > 2 or not self.farthest else self.middle
        distances = np.abs(rewards - middle).ravel()
        second = np.partition(distances, -2)[-2] if distances.size > 1 else 0
        reach = GROWTH * max(self.farthest, second, abs(middle - self.middle) * bool(self.farthest)) or np.inf
        self.middle, self.farthest = middle, max(self.farthest, float(min(distances.max(), reach)))
        return rewards if distances.max() <= reach else rewards.clip(middle - reach, middle + reach)
