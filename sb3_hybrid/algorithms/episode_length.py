"""How long a model's episodes are, with or without a ``Monitor``."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# What each batch keeps of the running mean
MEMORY = 0.9


class EpisodeLength(Learned):
    """The mean length of recent episodes, which need not have ended. Saved models refer to this class."""

    _learned = ("_counts", "_shortest", "_longest")

    def __init__(self) -> None:
        self._counts = np.zeros(2)
        self._shortest = self._longest = 0

    def update(self, boundaries: np.ndarray) -> None:
        """Take in a batch of steps, with a flag on one step of each episode."""
        self._counts = MEMORY * self._counts + [boundaries.size, boundaries.sum()]

    def add_ended(self, length: int) -> None:
        self._shortest, self._longest = min(self._shortest or length, length), max(self._longest, length)

    @property
    def varies(self) -> bool:
        return self._shortest < self._longest

    @property
    def steps(self) -> float:
        """It is 0 before any step, and huge if episodes do not end."""
        steps, episodes = self._counts.tolist()
        return steps / max(episodes, 1e-9)
