"""Keeping one wild number from setting the scale of all others."""

import numpy as np


class GlitchGuard:
    """
    A glitch is a lone value that is ``far`` times as large as any other so far. One that comes again is believed.

    Saved models refer to this class.

    :param trusts_first: Whether to believe a value when all others have been 0.
    """

    def __init__(self, far: float, trusts_first: bool):
        self._far, self._trusts_first = far, trusts_first
        self._two_largest: np.ndarray | None = None

    @property
    def largest(self) -> float:
        """The greatest size that has been reached twice."""
        return 0.0 if self._two_largest is None else float(self._two_largest[0].max())

    @property
    def limit(self) -> np.ndarray:
        """For each column, the size to which its glitch is cut, or infinity."""
        second, first = np.zeros((2, 1)) if self._two_largest is None else self._two_largest
        return np.where((first > self._far * second) & ((second > 0) | (not self._trusts_first)), second, np.inf)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Take in a batch, ``(n, n_columns)``, and return it without glitches. It is not copied unless it has one."""
        sizes = np.abs(values)
        known = np.zeros((2, sizes.shape[1])) if self._two_largest is None else self._two_largest
        rising = np.flatnonzero(sizes.max(0) > known[0])
        known[:, rising] = np.partition(np.vstack([known[:, rising], sizes[:, rising]]), -2, 0)[-2:]
        self._two_largest = known
        limit = self.limit
        return values.clip(-limit, limit) if (sizes[:, rising] > limit[rising]).any() else values
