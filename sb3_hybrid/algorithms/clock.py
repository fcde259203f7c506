"""``bootstrap_time_outs``: telling a time limit that the agent can see coming from one that it cannot."""

from typing import Any

import numpy as np


class Clock:
    """
    Looks for an observed number that is the same at every time-out, and that no step starts from.

    A critic never learns the value of such an observation. Bootstrapping from its guess makes all values diverge.
    """

    def __init__(self) -> None:
        #: The numbers that all final observations share, and NaN for the others.
        self._marks: np.ndarray | None = None
        self._has_compared = self._is_ruled_out = False

    def is_shown_by(self, final_observation: Any) -> bool:
        """Take in the observation of a time-out."""
        if not self._is_ruled_out:
            numbers = np.hstack([np.ravel(part) for part in _parts(final_observation)]).astype(np.float64)
            self._marks = numbers if self._marks is None else self._marks
            self._drop(self._marks != numbers)
        return self._has_compared and not self._is_ruled_out

    def take_in(self, observations: Any) -> None:
        """Take in a batch of observations that steps started from."""
        if self._marks is not None and not self._is_ruled_out:
            rows = np.hstack([np.reshape(part, (len(part), -1)) for part in _parts(observations)])
            self._drop((rows == self._marks).any(0))
            self._has_compared = True

    def _drop(self, where: np.ndarray) -> None:
        assert self._marks is not None
        self._marks[where] = np.nan
        self._is_ruled_out = bool(np.isnan(self._marks).all())


def _parts(observation: Any) -> list[Any]:
    return [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]
