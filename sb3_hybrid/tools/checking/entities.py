"""Guessing an ``entities`` declaration from the shapes of an env's spaces."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.entities import KEYS
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.tree import slice_path
from sb3_hybrid.actions.wrappers.lists import padded_space
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter

# Fewer are more likely to be coordinates
LEAST_ROWS = 4
# A flat observation may have this many numbers beside those of its rows, such as a clock
MOST_OTHERS = 3


def suggest_entities(env: Any) -> dict[str, Any]:
    """For a wrapped env: a kind for each length that its spaces share, or else pairs for the kinds that it has."""
    layout, adapter = env.action_space.layout, ObservationAdapter(env.native_observation_space)
    if layout.entities:
        is_plain = not layout.entities.is_team and padded_space(adapter.native_space) is adapter.native_space
        return _with_pairs(layout, adapter) if is_plain else {}
    paths = {key: ".".join(map(str, address)) for key, address in adapter.addresses.items()}
    shapes = {path: adapter.native_shape(key) for key, path in paths.items()}
    parts = [("observation", path, shape) for path, shape in shapes.items()]
    for node in layout.tree.nodes.values():
        parts.append(("action", node.path, node.space.shape or ()))
        if node.kind == "choice" and not node.children and len(set(node.option_counts)) == 1:
            parts.append(("chosen_by", node.path, (int(node.option_counts[0]),)))
    observed = {length for shape in shapes.values() for length in shape[:2] if length >= LEAST_ROWS}
    counts = dict.fromkeys(n for role, _, shape in parts if role != "observation" for n in shape[:2] if n in observed)
    names = {count: "item" + f"_{number}" * bool(number) for number, count in enumerate(counts)}
    kinds: dict[str, Any] = {name: {} for name in names.values()}
    for role, path, shape in (part for part in parts if part[2] and part[2][0] in names):
        own = kinds[names[shape[0]]]
        if len(shape) > 1 and shape[1] in names:
            own = own.setdefault("pairs", {}).setdefault(names[shape[1]], {})
        own.setdefault(role, []).append(path)
    if not kinds and len(shapes) == 1 and isinstance(box := adapter.space, spaces.Box) and len(box.shape) == 1:
        kinds = _on_slices(box, parts[1:])
    return {name: {key: kind[key] for key in KEYS if key in kind} for name, kind in kinds.items()}


def _with_pairs(layout: Layout, adapter: ObservationAdapter) -> dict[str, Any]:
    """The declaration, with any part of a row that has a number for each row of some kind moved to ``pairs``."""
    kinds = copy.deepcopy(declared := layout.declaration["entities"])
    names = {kind["count"]: name for name, kind in kinds.items() if kind["count"] >= LEAST_ROWS}
    shapes = {("observation", key): adapter.native_shape(key) for key in adapter.addresses}
    shapes |= {("action", path): node.space.shape or () for path, node in layout.tree.nodes.items()}
    for (role, path), shape in shapes.items():
        for name, kind in kinds.items():
            if path in kind.get(role, ()) and len(shape) > 1 and shape[1] in names:
                kind[role].remove(path)
                other = name if shape[0] == shape[1] else names[shape[1]]
                kind.setdefault("pairs", {}).setdefault(other, {}).setdefault(role, []).append(path)
    return {} if kinds == declared else kinds


def _on_slices(box: spaces.Box, parts: list[tuple[str, str, tuple[int, ...]]]) -> dict[str, Any]:
    """One kind, if a flat observation has about a whole number of values for each of something in the action."""
    size, flat = box.shape[0], [(role, path, shape[0]) for role, path, shape in parts if len(shape) == 1]
    counts = {
        length // k for role, _, length in flat for k in range(1, 4 if role == "action" else 2) if length % k == 0
    }
    if not (count := max((n for n in counts if LEAST_ROWS <= n <= size and size % n <= MOST_OTHERS), default=0)):
        return {}
    # The limits show where the rows start, and whether each thing's numbers lie together. If not, assume blocks.
    limits, width = np.column_stack([box.low, box.high]), size // count
    starts = range(size % count + 1)
    ways = [[range(start + k * count, start + (k + 1) * count) for k in range(width)] for start in starts]
    ways += [[range(start + k, start + width * count, width) for k in range(width)] for start in starts]
    slices = next((way for way in ways if all((limits[each] == limits[each[0]]).all() for each in way)), [])
    kind: dict[str, Any] = {"observation": [slice_path("", each) for each in slices], "count": count}
    for role, path, length in flat:
        if length == count or (role == "action" and length % count == 0):
            blocks = [slice_path(path, range(start, start + count)) for start in range(0, length, count)]
            kind.setdefault(role, []).extend(blocks if length > count else [path])
    return {"item": kind} if slices else {}
