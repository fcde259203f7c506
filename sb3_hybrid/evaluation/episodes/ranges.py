"""Noticing observations that are unlike any that a model met in training."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

#: The least and the greatest value of each element, by observation key. The key of a lone Box is "observation".
ObservationRange = Mapping[str, tuple[ArrayLike, ArrayLike]]

_MARGIN = 0.5  # of the range's width, on each side
_CONSTANT_MARGIN = 0.1  # of the value of an element that never changed


class RangeWatch:
    """
    Warns, once, of an observation that lies beyond the range met in training by more than half that range's width.

    :param observation_range: A model's ``observation_range``. With None, it never warns.
    """

    def __init__(self, observation_range: ObservationRange | None, stacklevel: int = 4) -> None:
        self._stacklevel = stacklevel
        self._ranges: dict[str, np.ndarray] = {}
        for key, ends in (observation_range or {}).items():
            low, high = np.array(ends, np.float64)
            with np.errstate(invalid="ignore"):  # an element that was never met gets NaN, which nothing exceeds
                margin = np.where(high > low, _MARGIN * (high - low), _CONSTANT_MARGIN * np.abs(high))
                self._ranges[key] = np.array([low, high, low - margin, high + margin])

    def check(self, observations: Any) -> None:
        """Look at one observation or a batch, as the model receives it."""
        for key, (low, high, floor, ceiling) in self._ranges.items():
            values = np.asarray(_part(observations, key))
            if values.shape[values.ndim - low.ndim :] != low.shape:  # such as an image with its channels last
                continue
            outside = (values < floor) | (values > ceiling)
            if outside.any():
                where = tuple(np.argwhere(outside)[0].tolist())
                element = where[values.ndim - low.ndim :]
                name = f"{key}{list(element)}" if low.size > 1 else key
                self._ranges = {}
                warnings.warn(
                    f"An observation is far outside the range met in training: {name} is {values[where]:.4g}, and was "
                    f"between {low[element]:.4g} and {high[element]:.4g}. The model may act badly here. Check the "
                    "env's arguments and units, or train on these conditions too.",
                    stacklevel=self._stacklevel,
                )
                return


def _part(observations: Any, key: str) -> Any:
    """The part that a key names. A model of a raw env takes nested observations, and joins their keys with "/"."""
    if not isinstance(observations, Mapping | tuple):
        return observations if key == "observation" else ()
    items = observations.items() if isinstance(observations, Mapping) else enumerate(observations)
    parts = {str(name): part for name, part in items}
    first, _, rest = key.partition("/")
    return parts.get(key, ()) if key in parts or not rest else _part(parts.get(first, ()), rest)
