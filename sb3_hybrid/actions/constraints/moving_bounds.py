"""An env's ``action_bounds()``: limits that change from step to step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.bounds import is_spent
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import Node, as_slice

BOUNDS_KEY = "action_bounds"


def bounds_space(layout: Layout) -> spaces.Box:
    """How limits travel in an observation: a row of lows and a row of highs, for all parameters, in native units."""
    return spaces.Box(np.stack([layout.low] * 2), np.stack([layout.high] * 2), dtype=np.float64)


def has_bounds(observation_space: spaces.Space, layout: Layout) -> bool:
    """Whether observations carry this layout's limits. An env's own key of that name is an observation like any."""
    found = observation_space.spaces.get(BOUNDS_KEY) if isinstance(observation_space, spaces.Dict) else None
    return found is not None and found == bounds_space(layout)


def read_bounds(layout: Layout, given: Any) -> np.ndarray:
    """
    Return one env's limits as ``(2, n_parameters)``: cut to the declared ranges, and exact in each leaf's dtype.

    :param given: ``{path: (low, high)}``. A missing path keeps its declared range.
    """
    if not isinstance(given, Mapping):
        raise TypeError(f'action_bounds is {given!r}. Give limits by path, as in {{"spend": (0, cash)}}.')
    limits = np.array([layout.low, layout.high])
    for path, pair in given.items():
        part = layout.tree.find(path, "action_bounds")
        if (node := part.node).kind != "parameter":
            raise ValueError(f"action_bounds: {node.name} is not a float or integer Box. Limit a choice with a mask.")
        current, asked = limits[:, as_slice(part.numbers)], _parse(path, pair, part.shape)
        low, high = np.maximum(asked[0], current[0]), np.minimum(asked[1], current[1])
        if np.count_nonzero(high < low):
            high[(low == 0) & is_spent(high, current[1])] = 0
        low, high = _representable(node, low, high)
        if not (legal := low <= high).all():  # NaN fails too
            index = int(legal.argmin())
            raise ValueError(
                f"action_bounds: ({asked[0, index]:g}, {asked[1, index]:g}) leaves no value for "
                f"{node.element_path(part.elements[index]) if node.size > 1 else path!r}, whose range is "
                f"[{current[0, index]:g}, {current[1, index]:g}] in {node.space.dtype}. "
                "Give numbers with low <= high that overlap that range."
            )
        current[0], current[1] = low, high
    return limits


def _parse(path: str, pair: Any, shape: tuple[int, ...]) -> np.ndarray:
    parsed = np.empty((2, *shape))
    try:
        low, high = pair
        parsed[0], parsed[1] = low, high
    except (TypeError, ValueError):
        raise ValueError(
            f"action_bounds[{path!r}] is {pair!r}. Give (low, high), each a number or an array of shape {shape}."
        ) from None
    return parsed.reshape(2, -1)


def _representable(node: Node, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round inward, so that casting a value to the leaf's dtype cannot take it past a limit."""
    dtype = node.space.dtype
    if dtype.kind != "f":
        return np.ceil(low), np.floor(high)
    near_low, near_high = low.astype(dtype), high.astype(dtype)
    inner_low = np.where(near_low < low, np.nextafter(near_low, near_high), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, near_low), near_high)
    # Limits that are closer than the dtype can tell apart fix the value
    return np.where(near_low < near_high, np.minimum(inner_low, inner_high), near_low), inner_high
