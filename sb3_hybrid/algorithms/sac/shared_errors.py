"""``shared_error_weight="auto"``: how much the mean TD error of a group of steps can be trusted."""

import numpy as np

from sb3_hybrid.algorithms.learned import Learned

# What each batch keeps of the variances
MEMORY = 0.97
# With less, the critic would be slow to learn the level of its values
LEAST_WEIGHT = 0.05


class SharedErrors(Learned):
    """
    Generalised least squares weights a group's mean by the variance within groups, over that between them.

    The weights come from earlier batches, so a rare outcome does not lower its own. Saved models refer to this class.
    """

    _learned = ("_variances",)

    def __init__(self) -> None:
        self._variances = np.zeros((2, 2))  # within and between, for each of up to two outputs

    @property
    def weights(self) -> np.ndarray:
        """For each output, from 1 where nothing is shared down to ``LEAST_WEIGHT``."""
        within, between = self._variances
        return np.divide(within, between, out=np.ones(2), where=between > 0).clip(LEAST_WEIGHT, 1)

    def update(self, errors: np.ndarray, group_size: int) -> None:
        """Take in a batch's TD errors, ``(n_critics, batch, n_outputs)``."""
        if n_groups := errors.shape[1] // group_size:
            groups = errors[:, : n_groups * group_size].reshape(-1, group_size, errors.shape[2]).astype(np.float64)
            latest = np.array([groups.var(1, ddof=1).mean(0), group_size * np.square(groups.mean(1)).mean(0)])
            self._variances = MEMORY * self._variances + latest
