"""How long a model's episodes are, with or without a ``Monitor``."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# What each batch keeps of the running mean
MEMORY = 0.9


class EpisodeLength(Learned):
    """The mean length of recent episodes. Saved models refer to this class."""

    _learned = ("_counts",)

    def __init__(self) -> None:
        self._counts = np.zeros(2)

    def update(self, boundaries: np.ndarray) -> None:
        """Take in a batch of steps, with a flag on one step of each episode."""
        self._counts = MEMORY * self._counts + [boundaries.size, boundaries.sum()]

    @property
    def steps(self) -> float:
        """It is 0 before any step, and huge if episodes do not end."""
        steps, episodes = self._counts.tolist()
        return steps / max(episodes, 1e-9)
