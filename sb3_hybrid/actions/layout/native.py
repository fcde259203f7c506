"""Conversion between arrays of choices and parameters, and the nested values that an env takes."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import Node

# From one action's option indices and parameter values to a node's native value
Builder = Callable[[list[int], np.ndarray], Any]


class NativeBuilder:
    """Builds native actions from what ``Layout.decode_arrays`` returns. The space is walked only once, here."""

    def __init__(self, layout: Layout):
        dtypes = {node.space.dtype for node in layout.tree.of_kind("parameter")}
        self._dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.float64)
        self._build = self._builder(layout.tree.root)

    def __call__(self, choices: np.ndarray, values: np.ndarray) -> list[Any]:
        return list(map(self._build, choices.tolist(), values.astype(self._dtype)))

    def _is_plain_vector(self, node: Node) -> bool:
        return node.kind == "parameter" and node.space.dtype == self._dtype and len(node.space.shape) == 1

    def _builder(self, node: Node) -> Builder:
        space, first, elements = node.space, node.first, slice(node.first, node.first + node.size)
        children = [self._builder(child) for child in node.children.values()]
        if isinstance(space, spaces.Tuple):
            nodes = node.children.values()
            if len(nodes) > 1 and all(map(self._is_plain_vector, nodes)):  # a Box an option: slice them in one call
                take = itemgetter(*(slice(child.first, child.first + child.size) for child in nodes))
                return lambda c, v: take(v)
            return lambda c, v: tuple([child(c, v) for child in children])
        if isinstance(space, spaces.Dict):
            return lambda c, v: {key: child(c, v) for key, child in zip(node.children, children, strict=True)}
        if isinstance(space, spaces.OneOf):
            return lambda c, v: (np.int64(c[first]), children[c[first]](c, v))

        dtype, shape = np.dtype(space.dtype), space.shape
        if node.kind == "parameter":
            if self._is_plain_vector(node):
                return lambda c, v: v[elements]
            return lambda c, v: v[elements].astype(dtype).reshape(shape)
        if isinstance(space, spaces.Box):  # a bool Box may pin an element
            return lambda c, v: np.asarray(np.array(c[elements], bool).reshape(shape) & space.high | space.low)
        starts = node.option_starts
        if isinstance(space, spaces.Discrete):
            scalar, start = dtype.type, int(starts[0])
            return lambda c, v: scalar(start + c[first])
        return lambda c, v: (starts + c[elements]).astype(dtype).reshape(shape)


def read_action(
    layout: Layout, native: Any, check_ranges: bool = True, bounds: Any = None, totals: Any = None, present: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """
    Return one native action's option indices and parameter values. An action that misses a total is refused.

    :param check_ranges: Refuse a parameter outside its declared range, instead of clipping it.
    :param bounds: The current limits, ``(2, n_parameters)``. An active parameter beyond them is refused.
    :param totals: The current totals, ``(2, n_totals)``.
    :param present: The hidden bits, which say what entities are there. By default, all are.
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
    if layout.tree.hidden:
        entities, choices[layout.tree.n_visible :] = layout.entities, 1 if present is None else present
        bits = entities.presence_of(entities.choice_rows)
        choices[((bits >= 0) & (choices[bits] == 0)).any(1)] = 0  # whatever an absent row was given, it means nothing
    if names := [each.name for each in layout.all_different if each.has_repeats(choices[None], layout.routing)]:
        raise ValueError(f"The entries of {names[0]} must all differ (all_different), but the action is {native!r}.")
    if bounds is not None or layout.totals:
        active = layout.active_parameters(choices[None])[0]
        if bounds is not None:
            _check_bounds(layout, values, active, bounds)
        counted = layout.active_choices(choices[None])[0]
        for total, ends in zip(layout.totals, (layout.declared_totals if totals is None else totals).T, strict=True):
            own, used = (choices, counted) if total.node.kind == "bit" else (values, active)
            total.check_values(own[total.columns], used[total.columns], ends[0], ends[1])
    return choices, values


def _is_close(values: np.ndarray, clipped: np.ndarray, high: np.ndarray) -> np.ndarray:
    """NumPy's usual tolerance would pass any value in a range of nanowatts."""
    return np.isclose(values, clipped, atol=1e-8 * np.where(high > 0, np.minimum(high, 1.0), 1))


def _check_bounds(layout: Layout, values: np.ndarray, active: np.ndarray, bounds: np.ndarray) -> None:
    for index in np.flatnonzero(active & ~_is_close(values, values.clip(*bounds), layout.high)):
        node = [node for node in layout.tree.of_kind("parameter") if node.first <= index][-1]
        raise ValueError(
            f"The value {values[index]:g} is out of range for {node.name} on this step. "
            f"action_bounds() allows [{bounds[0, index]:g}, {bounds[1, index]:g}]."
        )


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
    if check_range and (numbers != clipped).any() and not _is_close(numbers, clipped, node.space.high.ravel()).all():
        raise ValueError(f"The value {value} is out of range for {node.name}. Give a value in {node.space}.")
    return clipped
