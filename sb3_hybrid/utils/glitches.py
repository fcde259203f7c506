"""Keeping a wild number from setting the scale of all others."""

import numpy as np

# One glitch can show this many times: in each episode that shares its luck, and in two streams of reward
MAX_REPEATS = 8


class GlitchGuard:
    """
    A glitch is ``far`` times as large as all but a few other values so far. Values that keep coming are believed.

    Saved models refer to this class.

    :param trusts_first: Whether to believe a value when nearly all others have been 0.
    """

    def __init__(self, far: float, trusts_first: bool):
        self._far, self._trusts_first = far, trusts_first
        #: The largest sizes so far in each column, rising.
        self._sizes = np.zeros((MAX_REPEATS + 1, 1))

    @property
    def largest(self) -> np.ndarray:
        """For each column, the largest size that is no glitch."""
        return (self._sizes * ~self._are_glitches()).max(0)

    @property
    def limit(self) -> np.ndarray:
        """For each column, the size to which its glitches are cut, or infinity."""
        return np.where(self._are_glitches()[-1], self.largest, np.inf)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Take in a batch, ``(n, n_columns)``, and return it without glitches."""
        sizes, self._sizes = np.abs(values), self._sizes + np.zeros(values.shape[1])
        rising = np.flatnonzero(sizes.max(0) > self._sizes[0])
        if not len(rising):
            return values
        self._sizes[:, rising] = np.sort(np.vstack([self._sizes[:, rising], sizes[:, rising]]), 0)[-MAX_REPEATS - 1 :]
        return values.clip(-self.limit, self.limit).astype(values.dtype)

    def _are_glitches(self) -> np.ndarray:
        usual = self._sizes[0]
        return (self._sizes > self._far * usual) & ((usual > 0) | (not self._trusts_first))
