"""Conversion between flat actions and the nested values that an env takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout import Layout
from sb3_hybrid.actions.tree import Node

# From option indices and parameter values to one node's native value for each row
Builder = Callable[[np.ndarray, np.ndarray], list[Any]]


def make_builder(node: Node) -> Builder:
    """Look at the types once, so that each step only slices arrays, for all envs at a time."""
    space, columns = node.space, slice(node.first, node.first + node.size)
    children = [make_builder(child) for child in node.children.values()]

    def gather(choices: np.ndarray, values: np.ndarray) -> list[Any]:
        parts = [child(choices, values) for child in children]
        return list(zip(*parts, strict=True)) if parts else [()] * len(choices)

    if isinstance(space, spaces.Tuple):
        return gather
    if isinstance(space, spaces.Dict):
        return lambda c, v: [dict(zip(node.children, row, strict=True)) for row in gather(c, v)]
    if isinstance(space, spaces.OneOf):
        return lambda c, v: [(i, row[i]) for i, row in zip(c[:, node.first], gather(c, v), strict=True)]
    if isinstance(space, spaces.Discrete):
        scalar, start = np.dtype(space.dtype).type, int(space.start)
        return lambda c, v: [scalar(start + i) for i in c[:, node.first].tolist()]

    dtype, shape = space.dtype, space.shape
    if node.kind == "parameter":
        return lambda c, v: _rows(v[:, columns].astype(dtype), shape)
    starts = node.option_starts
    if isinstance(space, spaces.Box):  # a bool Box may pin an element
        low, high = space.low.ravel(), space.high.ravel()
        return lambda c, v: _rows(c[:, columns].clip(low, high).astype(dtype), shape)
    return lambda c, v: _rows((c[:, columns] + starts).astype(dtype), shape)


def _rows(array: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    if len(shape) == 1:
        return [array[i] for i in range(len(array))]  # faster than list(array), which ends on an exception
    return [row.reshape(shape) for row in array]


def encode(layout: Layout, native: Any, check_ranges: bool = True) -> np.ndarray:
    """
    Return the flat action for one native action.

    :param check_ranges: Refuse a parameter outside its range, instead of clipping it.
    """
    choices = np.zeros(layout.routing.n_choices, np.int64)
    values = layout.middle - layout.is_integer / 2

    def read(node: Node, value: Any) -> None:
        if isinstance(node.space, spaces.OneOf):
            index, branch = _parts(node, value, range(2))
            choices[node.first] = chosen = _read_options(node, index)[0]
            read(node.children[chosen], branch)
        elif node.kind == "container":
            for child, part in zip(node.children.values(), _parts(node, value, list(node.children)), strict=True):
                read(child, part)
        elif node.kind == "parameter":
            values[node.first : node.first + node.size] = _read_parameters(node, value, check_ranges)
        else:
            choices[node.first : node.first + node.size] = _read_options(node, value)

    read(layout.tree.root, native)
    flat = np.full(layout.n_slots + 1, -1, np.float32)
    flat[layout.routing.option_slot[choices + layout.routing.choice_first_option]] = 1
    offsets = values + layout.is_integer / 2 - layout.middle
    flat[layout.parameter_slot] = (offsets / np.where(layout.half_range > 0, layout.half_range, 1)).clip(-1, 1)
    return flat[:-1]


def _parts(node: Node, value: Any, keys: Sequence[Any]) -> list[Any]:
    if isinstance(node.space, spaces.Dict):
        if not isinstance(value, Mapping) or set(value) != set(keys):
            raise ValueError(f"Expected a dict with the keys {list(keys)} for {node.name}, got {value!r}.")
    elif not isinstance(value, tuple | list) or len(value) != len(keys):
        raise ValueError(f"Expected a tuple of {len(keys)} values for {node.name}, got {value!r}.")
    return [value[key] for key in keys]


def _read_numbers(node: Node, value: Any) -> np.ndarray:
    try:
        numbers = np.asarray(value, np.float64).reshape(node.size)
    except (TypeError, ValueError):
        raise ValueError(f"Expected {node.size} number(s) for {node.name}, got {value!r}.") from None
    if np.isnan(numbers).any():
        raise ValueError(f"The action has a NaN for {node.name}. Give a value in {node.space}.")
    return numbers


def _read_options(node: Node, value: Any) -> np.ndarray:
    options = _read_numbers(node, value) - node.option_starts
    if ((options < 0) | (options >= node.option_counts) | (options != options.round())).any():
        raise ValueError(f"The option {value} is out of range for {node.name}. Give a value in {node.space}.")
    return options.astype(np.int64)


def _read_parameters(node: Node, value: Any, check_range: bool) -> np.ndarray:
    numbers = _read_numbers(node, value)
    clipped = numbers.clip(node.space.low.ravel(), node.space.high.ravel())
    if check_range and not np.allclose(numbers, clipped):
        raise ValueError(f"The value {value} is out of range for {node.name}. Give a value in {node.space}.")
    return clipped
