"""Gymnasium spaces as strict JSON, so that files can hold them without pickle."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces


class BoundedSequence(spaces.Sequence):
    """A list of at most ``count`` items."""

    def __init__(self, space: spaces.Space, count: int, stack: bool = False):
        super().__init__(space, stack=stack)
        self.count = int(count)


class BoundedGraph(spaces.Graph):
    """A graph of at most ``count`` nodes and ``max_edges`` edges."""

    def __init__(self, node_space: Any, edge_space: Any, count: int, max_edges: int):
        super().__init__(node_space, edge_space)
        self.count, self.max_edges = int(count), int(max_edges)


def describe_space(space: spaces.Space) -> dict[str, Any]:
    """Return the JSON values from which :func:`build_space` rebuilds ``space``, with Dict keys in the same order."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "items": [[key, describe_space(child)] for key, child in space.spaces.items()]}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"type": kind, "spaces": [describe_space(child) for child in space.spaces]}
    if isinstance(space, BoundedSequence):
        items = describe_space(space.feature_space)
        return {"type": "Sequence", "space": items, "count": space.count, "stack": space.stack}
    if isinstance(space, BoundedGraph):
        nodes, edges = (part and describe_space(part) for part in (space.node_space, space.edge_space))
        return {"type": "Graph", "nodes": nodes, "edges": edges, "count": space.count, "max_edges": space.max_edges}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        nvec, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Box):
        low, high = _describe_bound(space.low), _describe_bound(space.high)
        return {"type": "Box", "low": low, "high": high, "shape": list(space.shape), "dtype": str(space.dtype)}
    raise TypeError(f"A {type(space).__name__} space cannot be described in JSON. Use Box and discrete spaces.")


def build_space(description: dict[str, Any]) -> spaces.Space:
    """Rebuild a space from :func:`describe_space`'s result."""
    kind = description["type"]
    if kind == "Dict":
        return spaces.Dict([(key, build_space(child)) for key, child in description["items"]])
    if kind in ("Tuple", "OneOf"):
        children = [build_space(child) for child in description["spaces"]]
        return spaces.Tuple(children) if kind == "Tuple" else spaces.OneOf(children)
    if kind == "Sequence":
        return BoundedSequence(build_space(description["space"]), description["count"], description["stack"])
    if kind == "Graph":
        nodes, edges = (description[part] and build_space(description[part]) for part in ("nodes", "edges"))
        return BoundedGraph(nodes, edges, description["count"], description["max_edges"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(description["n"])
    if kind not in ("Discrete", "MultiDiscrete", "Box"):
        raise ValueError(f"Unknown space type {kind!r}. The file is damaged, or needs a newer sb3-hybrid.")
    dtype = np.dtype(description["dtype"])
    if kind == "Discrete":
        # Older Gymnasium releases have no such argument
        options: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
        return spaces.Discrete(description["n"], start=description["start"], **options)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(description["nvec"], dtype=dtype.type, start=description["start"])
    shape = tuple(description["shape"])
    low, high = (_build_bound(description[end], shape, dtype) for end in ("low", "high"))
    return spaces.Box(low, high, shape, dtype.type)


def _describe_bound(bound: np.ndarray) -> list[Any]:
    """One value if all are the same, as for an image. Infinities become strings, since JSON has none."""
    values = bound.ravel()
    if (values == values[:1]).all():
        values = values[:1]
    return [str(value) if math.isinf(value) else value for value in values.tolist()]


def _build_bound(values: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    bound = np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    return np.full(shape, bound[0]) if len(bound) == 1 else bound.reshape(shape)
