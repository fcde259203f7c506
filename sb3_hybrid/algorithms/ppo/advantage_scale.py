"""``normalize_advantage="running"``."""

import numpy as np

# What each rollout keeps of the running mean
MEMORY = 0.9


class AdvantageScale:
    """
    The advantages' spread over recent rollouts. Saved models refer to this class.

    A minibatch's own would shrink the one that holds a rare event, and so make the event count for less than its worth.
    """

    def __init__(self) -> None:
        self._squares = self._weight = 0.0

    def __call__(self, advantages: np.ndarray) -> np.ndarray:
        """Take in a rollout's, and return them standardised."""
        advantages = advantages - advantages.mean()
        self._squares = MEMORY * self._squares + float(np.square(advantages, dtype=np.float64).mean())
        self._weight = MEMORY * self._weight + 1
        return advantages / (np.sqrt(self._squares / self._weight) or 1)
