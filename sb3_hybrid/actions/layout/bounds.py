"""The ``bounds`` option: finite limits for every parameter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.tree import Node, Tree, as_slice

Bounds = Sequence[Any] | Mapping[str, Sequence[Any]] | None

# Beyond these, a limit stands for "none". Larger integers would not survive decoding in double precision.
FLOAT_LIMIT = 1e30
INTEGER_LIMIT = 2.0**53
# The share of a limit that float32 may add or lose
ROUNDING = 1e-6


def bounded_space(tree: Tree, bounds: Bounds) -> spaces.Space:
    """Return the tree's space with ``bounds`` applied and its Dict keys in layout order."""
    limits = {node: _native_limits(node) for node in tree.of_kind("parameter")}
    if isinstance(bounds, Mapping):
        for path, pair in bounds.items():
            _narrow(limits, tree, path, pair)
    elif bounds is not None:
        fill = parse_pair(bounds, "bounds")
        for node_limits in limits.values():
            np.copyto(node_limits, fill[:, None], where=np.isinf(node_limits))

    def rebuild(node: Node) -> spaces.Space:
        children = {key: rebuild(child) for key, child in node.children.items()}
        if isinstance(node.space, spaces.Dict):
            return spaces.Dict(list(children.items()))
        if isinstance(node.space, spaces.Tuple):
            return spaces.Tuple(children.values())
        if isinstance(node.space, spaces.OneOf):
            return spaces.OneOf(children.values())
        return _make_box(node, limits[node]) if node in limits else node.space

    return rebuild(tree.root)


def _native_limits(node: Node) -> np.ndarray:
    """Rows of lows and of highs, infinite where the space has no real limit."""
    box = node.space
    limits = np.array([box.low.ravel(), box.high.ravel()], np.float64)
    bounded = np.array([box.bounded_below.ravel(), box.bounded_above.ravel()])
    bounded &= np.abs(limits) <= (FLOAT_LIMIT if box.dtype.kind == "f" else INTEGER_LIMIT)
    return np.where(bounded, limits, [[-np.inf], [np.inf]])


def parse_pair(pair: Any, argument: str) -> np.ndarray:
    try:
        parsed = np.array(pair, np.float64)  # also reads "1e5", which YAML leaves as a string
    except (TypeError, ValueError):
        parsed = np.empty(0)
    if parsed.shape != (2,) or not (np.abs(parsed) <= FLOAT_LIMIT).all() or parsed[0] > parsed[1]:
        raise ValueError(f"{argument} is {pair!r}. Give a pair of finite numbers (low, high), with low <= high.")
    return parsed


def is_spent(budget: Any, most: Any) -> Any:
    """Whether a budget of up to ``most`` is below 0 only by rounding, as after an action that used all of it."""
    return (budget < 0) & (budget >= -ROUNDING * most)


def _narrow(limits: dict[Node, np.ndarray], tree: Tree, path: str, pair: Any) -> None:
    part = tree.find(path, "bounds")
    low, high = parse_pair(pair, f"bounds[{path!r}]")
    columns = slice(None) if part.is_whole else as_slice(part.elements)
    views = [limits[node][:, columns] for node in part.node.descendants() if node in limits and node.size]
    if not views:
        raise ValueError(f"bounds: {path!r} holds no numeric Box. Only those take bounds; remove this entry.")
    lowest, highest = min(view.min() for view in views), max(view.max() for view in views)
    slack = ROUNDING * max(abs(low), abs(high))  # a float32 limit is not quite the number that was typed
    if np.isfinite([lowest, highest]).all() and (low < lowest - slack or high > highest + slack):
        raise ValueError(
            f"bounds: ({low:g}, {high:g}) goes beyond the range of {path!r}, [{lowest:g}, {highest:g}]. "
            "Bounds can only narrow a finite range."
        )
    for view in views:
        view[0], view[1] = np.maximum(view[0], low), np.minimum(view[1], high)


def _make_box(node: Node, limits: np.ndarray) -> spaces.Box:
    box = node.space
    if np.isinf(limits).any():
        raise ValueError(
            f"No finite range for {node.name}, {box}, so it cannot be scaled. Give one to the wrapper: "
            f"HybridActionWrapper(env, bounds={{{node.path!r}: (-10, 10)}}), or bounds=(-10, 10) for all such leaves."
        )
    integer = box.dtype.kind != "f"
    low, high = (np.ceil(limits[0]), np.floor(limits[1])) if integer else limits
    largest = np.iinfo(box.dtype).max if integer else np.finfo(box.dtype).max
    low, high = np.maximum(low, box.low.ravel()), np.minimum(high, box.high.ravel())
    low, high = np.maximum(low, -float(largest)), np.minimum(high, float(largest))
    if (low > high).any():
        raise ValueError(f"bounds leave no value for {node.name}, {box}. Give a pair that overlaps its range.")
    low, high = (end.astype(box.dtype).reshape(box.shape) for end in (low, high))
    return spaces.Box(low, high, box.shape, box.dtype)
