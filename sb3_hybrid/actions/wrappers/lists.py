"""Observations that hold lists, as arrays of a fixed length with a flag for each row that is there."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.schema import BoundedSequence

ROWS, PRESENT = "rows", "present"


def map_leaves(space: Any, function: Callable[[Any, tuple[Any, ...]], Any], address: tuple[Any, ...] = ()) -> Any:
    """The space with ``function(leaf, the keys that lead to it)`` in place of each leaf. A Sequence is a leaf."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_leaves(part, function, (*address, key))) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map_leaves(part, function, (*address, key)) for key, part in enumerate(space))
    return function(space, address)


def has_lists(space: Any, kind: type = BoundedSequence) -> bool:
    parts = space.values() if isinstance(space, spaces.Dict) else space if isinstance(space, spaces.Tuple) else ()
    return isinstance(space, kind) or any(has_lists(part, kind) for part in parts)


def padded_space(space: spaces.Space) -> spaces.Space:
    def pad_list(leaf: Any, _: Any) -> Any:
        if not isinstance(leaf, BoundedSequence):
            return leaf
        rows = map_leaves(leaf.feature_space, lambda part, _: _repeated(part, leaf.count))
        return spaces.Dict([(ROWS, rows), (PRESENT, spaces.MultiBinary(leaf.count))])

    return map_leaves(space, pad_list) if has_lists(space) else space


def pad(space: Any, value: Any, batched: bool | None = None, name: str = "observation") -> Any:
    """
    An observation, or a batch, in :func:`padded_space`.

    :param batched: By default, a batch of lists is known by being an array of objects, as a VecEnv gives it.
    """
    if not has_lists(space):
        return value
    if isinstance(space, spaces.Dict):
        return {**value, **{key: pad(part, value[key], batched, f"{name}[{key!r}]") for key, part in space.items()}}
    if isinstance(space, spaces.Tuple):
        return tuple(pad(part, value[key], batched, f"{name}[{key}]") for key, part in enumerate(space))
    is_batch = isinstance(value, np.ndarray) and value.dtype == object if batched is None else batched
    lists = value if is_batch else [value]
    lengths: list[int] = []

    def fill(feature: Any, address: tuple[Any, ...]) -> Any:
        if isinstance(feature, spaces.Dict):
            return {key: fill(part, (*address, key)) for key, part in feature.items()}
        if isinstance(feature, spaces.Tuple):
            return tuple(fill(part, (*address, key)) for key, part in enumerate(feature))
        rows = np.empty((len(lists), space.count, *feature.shape), feature.dtype)
        rows[:] = np.clip(0, feature.low, feature.high) if hasattr(feature, "low") else getattr(feature, "start", 0)
        lengths.clear()
        for own, items in zip(rows, lists, strict=True):
            values = _follow(items, address) if space.stack else [_follow(item, address) for item in items]
            if len(values) > space.count:
                raise ValueError(
                    f"The list in the {name} has {len(values)} items, and its entities allow at most {space.count}. "
                    "Raise their count."
                )
            own[: len(values)] = np.reshape(values, (len(values), *feature.shape))
            lengths.append(len(values))
        return rows if is_batch else rows[0]

    padded = fill(space.feature_space, ())
    present = (np.arange(space.count) < np.array(lengths)[:, None]).astype(np.int8)
    return {ROWS: padded, PRESENT: present if is_batch else present[0]}


def _follow(value: Any, address: tuple[Any, ...]) -> Any:
    for key in address:
        value = value[key]
    return value


def _repeated(space: Any, count: int) -> spaces.Space:
    def tile(array: Any) -> np.ndarray:
        return np.broadcast_to(array, (count, *space.shape)).copy()

    if isinstance(space, spaces.Box):
        return spaces.Box(tile(space.low), tile(space.high), dtype=space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary((count, *space.shape))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return spaces.MultiDiscrete(tile(sizes), start=tile(space.start))
    raise TypeError(f"The items of a Sequence cannot hold a {type(space).__name__}. Use Box and discrete spaces.")
