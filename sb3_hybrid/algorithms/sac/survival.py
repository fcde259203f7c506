"""Which options the preset's random choices favour."""

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.algorithms.learned import Learned

# What each step keeps of the counts
MEMORY = 0.9999
# The weight of an option that always ends the episode, beside 1 for one that never does
LEAST_WEIGHT = 0.005


class Survival(Learned):
    """
    How often each option lets an episode go on. Saved models refer to this class.

    An option that ends the episode shows its worth at once. The worth of one that does not depends on later steps,
    which are only seen if it is tried, so it needs more of the random tries.
    """

    _learned = ("_counts",)

    def __init__(self, n_options: int):
        self._counts = np.zeros((2, n_options))

    def update(self, layout: Layout, choices: np.ndarray, dones: np.ndarray) -> None:
        """Take in steps: ``(n, n_choices)`` and ``(n,)``."""
        active, options = layout.active_choices(choices), choices + layout.routing.choice_first_option
        self._counts *= MEMORY ** len(choices)
        for counts, counted in zip(self._counts, (active, active & ~dones[:, None]), strict=True):
            counts += np.bincount(options[counted], minlength=len(counts))

    @property
    def logits(self) -> np.ndarray:
        """An option that has not been tried counts as one that lasts."""
        taken, survived = self._counts
        return np.log(np.divide(survived, taken, out=np.ones_like(taken), where=taken > 0) + LEAST_WEIGHT)
