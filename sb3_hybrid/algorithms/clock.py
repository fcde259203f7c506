"""``bootstrap_time_outs``: telling a time limit that the agent can see coming from one that it cannot."""

import warnings
from typing import Any

import numpy as np


class Clock:
    """
    Looks for an observed number that is the same at every time-out, and that no step starts from.

    A critic never learns the value of such an observation. Bootstrapping from its guess makes all values diverge.
    A number that only drifts, such as a position, can do the same. That is noticed from the values.
    """

    def __init__(self) -> None:
        #: The numbers that all final observations share, and NaN for the others.
        self._marks: np.ndarray | None = None
        self._has_compared = self._is_ruled_out = False
        #: A generous bound on the mean value, from the rewards so far.
        self._ceiling = 0.0
        self._was_below_ceiling = self._has_diverged = False

    def is_shown_by(self, final_observation: Any) -> bool:
        """Take in the observation of a time-out."""
        if not self._is_ruled_out:
            numbers = np.hstack([np.ravel(part) for part in _parts(final_observation)]).astype(np.float64)
            self._marks = numbers if self._marks is None else self._marks
            self._drop(self._marks != numbers)
        return self._has_diverged or (self._has_compared and not self._is_ruled_out)

    def take_in(self, observations: Any) -> None:
        """Take in a batch of observations that steps started from."""
        if self._marks is not None and not self._is_ruled_out:
            rows = np.hstack([np.reshape(part, (len(part), -1)) for part in _parts(observations)])
            self._drop((rows == self._marks).any(0))
            self._has_compared = True

    def check_values(self, values: np.ndarray, rewards: np.ndarray, bootstraps: np.ndarray, gamma: float) -> None:
        """Take in a rollout, and see whether its values have outgrown what its rewards could ever add up to."""
        if gamma < 1:
            # Twice the best reward, or less if that is rare, and always a little room for the critic's errors
            rate = np.clip(2 * rewards.max(), rewards.std() / 100, 2 * max(rewards.mean(), 0) + rewards.std() / 4)
            self._ceiling = max(self._ceiling, float(rate) / (1 - gamma))
        if not self._ceiling or self._has_diverged:
            return
        if (value := values.mean()) <= self._ceiling:
            self._was_below_ceiling = True  # a new or loaded critic may start above it
        elif self._was_below_ceiling and bootstraps.any():
            self._has_diverged = True
            warnings.warn(
                f"The critic's mean value has grown to {value:.3g}, more than the rewards can add up to, so time-outs "
                "now count as true ends. To count them so from the start, pass bootstrap_time_outs=False.",
                stacklevel=2,
            )

    def _drop(self, where: np.ndarray) -> None:
        assert self._marks is not None
        self._marks[where] = np.nan
        self._is_ruled_out = bool(np.isnan(self._marks).all())


def _parts(observation: Any) -> list[Any]:
    return [observation[key] for key in sorted(observation)] if isinstance(observation, dict) else [observation]
