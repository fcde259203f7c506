"""Observations that hold lists or graphs, as arrays of a fixed length with a flag for each row that is there."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.schema import BoundedGraph, BoundedSequence
from sb3_hybrid.actions.wrappers.adapters.base import take_row

#: A list becomes the first two. A graph also has the two ends of each edge, or -1, and the edges' features if any.
ROWS, PRESENT, LINKS, EDGES = "rows", "present", "links", "edges"
LISTS = spaces.Sequence, spaces.Graph
_NO_LINK = spaces.Box(-1, -1, (2,), np.int32)


def map_leaves(space: Any, function: Callable[[Any, tuple[Any, ...]], Any], address: tuple[Any, ...] = ()) -> Any:
    """The space with ``function(leaf, the keys that lead to it)`` in place of each leaf. A list is a leaf."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_leaves(part, function, (*address, key))) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map_leaves(part, function, (*address, key)) for key, part in enumerate(space))
    return function(space, address)


def has_lists(space: Any) -> bool:
    parts = space.spaces if isinstance(space, spaces.Dict | spaces.Tuple) else ()
    return isinstance(space, LISTS) or any(map(has_lists, parts.values() if isinstance(parts, dict) else parts))


def padded_space(space: spaces.Space) -> spaces.Space:
    def pad_list(leaf: Any, _: Any) -> Any:
        if not isinstance(leaf, BoundedSequence | BoundedGraph):
            return leaf
        items = leaf.node_space if isinstance(leaf, BoundedGraph) else leaf.feature_space
        rows = map_leaves(items, lambda part, _: _repeated(part, leaf.count))
        parts = [(ROWS, rows), (PRESENT, spaces.MultiBinary(leaf.count))]
        if isinstance(leaf, BoundedGraph):
            parts.append((LINKS, spaces.Box(-1, leaf.count - 1, (leaf.max_edges, 2), np.int32)))
            if isinstance(leaf.edge_space, spaces.Discrete):  # one-hot here, as SB3 would loop over the edges
                parts.append((EDGES, spaces.MultiBinary((leaf.max_edges, int(leaf.edge_space.n)))))
            elif leaf.edge_space is not None:
                parts.append((EDGES, _repeated(leaf.edge_space, leaf.max_edges)))
        return spaces.Dict(parts)

    return map_leaves(space, pad_list) if has_lists(space) else space


def pad(space: Any, value: Any, batched: bool | None = None, name: str = "observation") -> Any:
    """
    An observation, or a batch, in :func:`padded_space`.

    :param batched: By default, a batch of lists is known by being an array of objects, as a VecEnv gives it.
    """
    if isinstance(space, BoundedSequence):
        is_batch = isinstance(value, np.ndarray) and value.dtype == object if batched is None else batched
        padded = _pad_sequences(space, value if is_batch else [value], name)
    elif isinstance(space, BoundedGraph):
        is_batch = not isinstance(value, spaces.GraphInstance) if batched is None else batched
        padded = _pad_graphs(space, [spaces.GraphInstance(*each) for each in (value if is_batch else [value])], name)
    elif space.shape is not None or not has_lists(space):
        return value
    elif isinstance(space, spaces.Tuple):
        return tuple(pad(part, value[key], batched, f"{name}[{key}]") for key, part in enumerate(space))
    else:
        return {**value, **{key: pad(part, value[key], batched, f"{name}[{key!r}]") for key, part in space.items()}}
    return padded if is_batch else take_row(padded, 0)


def _pad_sequences(space: BoundedSequence, lists: Any, name: str) -> dict[str, Any]:
    lengths: list[int] = []

    def fill(feature: Any, lists: Any) -> Any:
        """:param lists: What each list has of this part of its items."""
        if feature.shape is not None:
            lengths[:] = map(len, lists)
            return _stacked(feature, lists, space.count, f"The list in the {name}", "items", "count")
        parts = {
            key: fill(part, [each[key] if space.stack else [item[key] for item in each] for each in lists])
            for key, part in (feature.items() if isinstance(feature, spaces.Dict) else enumerate(feature))
        }
        return parts if isinstance(feature, spaces.Dict) else tuple(parts.values())

    return {ROWS: fill(space.feature_space, lists), PRESENT: _flags(lengths, space.count)}


def _pad_graphs(space: BoundedGraph, graphs: Any, name: str) -> dict[str, np.ndarray]:
    subject, nodes = f"The graph in the {name}", [graph.nodes for graph in graphs]
    links = [np.reshape(() if graph.edge_links is None else graph.edge_links, (-1, 2)) for graph in graphs]
    edges = [() if graph.edges is None else graph.edges for graph in graphs]
    for own_nodes, ends, features in zip(nodes, links, edges, strict=True):
        if len(ends) and not 0 <= ends.min() <= ends.max() < len(own_nodes):
            raise ValueError(f"{subject} links a node that is not among its {len(own_nodes)}. Count nodes from 0.")
        if space.edge_space is not None and len(features) != len(ends):
            raise ValueError(f"{subject} has {len(features)} edges and {len(ends)} edge_links. Give one for each.")
    padded = {
        ROWS: _stacked(space.node_space, nodes, space.count, subject, "nodes", "count"),
        PRESENT: _flags(list(map(len, nodes)), space.count),
        LINKS: _stacked(_NO_LINK, links, space.max_edges, subject, "edges", "max_edges"),
    }
    if (feature := space.edge_space) is not None:
        padded[EDGES] = _stacked(feature, edges, space.max_edges, subject, "edges", "max_edges")
    if isinstance(feature, spaces.Discrete):
        padded[EDGES] = (padded[EDGES][..., None] == feature.start + np.arange(feature.n)).astype(np.int8)
    return padded


def _stacked(feature: Any, lists: list[Any], count: int, subject: str, items: str, key: str) -> np.ndarray:
    """Each list, filled up to ``count`` with the member of ``feature`` that is nearest to 0."""
    rows, is_box = np.empty((len(lists), count, *feature.shape), feature.dtype), hasattr(feature, "low")
    rows[:] = np.minimum(np.maximum(feature.low, 0), feature.high) if is_box else getattr(feature, "start", 0)
    for own, values in zip(rows, lists, strict=True):
        if len(values) > count:
            raise ValueError(
                f"{subject} has {len(values)} {items}, and its entities allow at most {count}. Raise their {key}."
            )
        try:
            own[: len(values)] = np.asarray(values).reshape(len(values), *feature.shape)
        except ValueError:
            raise ValueError(f"{subject} has {items} of another shape than their space's, {feature.shape}.") from None
    return rows


def _flags(lengths: list[int], count: int) -> np.ndarray:
    return np.greater.outer(lengths, np.arange(count)).view(np.int8)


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
