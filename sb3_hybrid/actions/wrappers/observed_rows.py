"""What an ``entities`` declaration says about an env's observations and infos."""

import difflib
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.entities import (
    MAX_EDGES,
    Declaration,
    Entities,
    Kind,
    describe_kinds,
    has_rows,
    parse_kinds,
)
from sb3_hybrid.actions.layout.schema import BoundedGraph, BoundedSequence
from sb3_hybrid.actions.layout.tree import slice_path, sliced, split_part
from sb3_hybrid.actions.wrappers.lists import EDGES, LINKS, LISTS, PRESENT, ROWS, has_lists, map_leaves
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY, ObservationAdapter
from sb3_hybrid.utils.infos import read_info

EDGES_PER_NODE = 16


def resolve_entities(declaration: Declaration, space: spaces.Space) -> tuple[dict[str, Any], spaces.Space]:
    """
    Check a declaration against an env's observation space.

    :return: The declaration with every count, and with the converted observation's keys in place of paths. And the
        space, in which each Sequence or Graph that is declared knows the most that it holds.
    """
    kinds = parse_kinds(declaration)
    if not kinds:
        return {}, space
    lists: dict[str, tuple[Any, ...]] = {}

    def bound(leaf: Any, address: tuple[Any, ...]) -> Any:
        for name, kind in kinds.items() if isinstance(leaf, LISTS) else ():
            rows = "/".join(map(str, (*address, ROWS)))
            if any(_leads_to(part, address) or f"{part}/".startswith(f"{rows}/") for part in kind.observation):
                if kind.count is None:
                    raise ValueError(f"entities[{name!r}] is a list. Give the most that it can hold: 'count': 50.")
                lists[name] = address
                if isinstance(leaf, spaces.Sequence):
                    kinds[name] = replace(kind, ordered=True)
                    return BoundedSequence(leaf.feature_space, kind.count, stack=leaf.stack)
                max_edges = kind.max_edges or min(EDGES_PER_NODE * kind.count, MAX_EDGES)
                kinds[name] = replace(kind, max_edges=max_edges)
                return BoundedGraph(leaf.node_space, leaf.edge_space, kind.count, max_edges)
        return leaf

    bounded = map_leaves(space, bound)
    adapter = ObservationAdapter(bounded if has_lists(bounded) else space)
    kinds = {name: _resolve(name, kind, adapter, lists.get(name)) for name, kind in kinds.items()}
    counts = _counts(kinds, adapter)
    kinds = {name: _check_shapes(name, kind, counts, adapter) for name, kind in kinds.items()}
    _check_overlaps(kinds, adapter)
    return describe_kinds(kinds), adapter.native_space


def _leads_to(path: str, address: tuple[Any, ...]) -> bool:
    """Whether a path names this part of the observation, or one that holds it."""
    return any(path == ".".join(map(str, address[:depth])) for depth in range(len(address) + 1))


def _resolve(name: str, kind: Kind, adapter: ObservationAdapter, list_address: tuple[Any, ...] | None) -> Kind:
    """The kind with converted keys in place of paths."""
    argument, keys = f"entities[{name!r}]", {address: key for key, address in adapter.addresses.items()}
    of_list = [None if list_address is None else keys.get((*list_address, key)) for key in (PRESENT, LINKS, EDGES)]
    flags, links, edges = of_list
    if flags is not None and kind.present not in (None, flags):
        raise ValueError(f"{argument} is a list, which shows by itself what is there. Leave 'present' out.")
    if kind.max_edges and links is None:
        raise ValueError(f"{argument} has max_edges, but no Graph in its 'observation'. List one, or leave it out.")
    if flags is None and kind.present is not None:
        flags, *others = _find(kind.present, adapter, argument)
        if others:
            raise ValueError(f"{argument}: {kind.present!r} has several parts. 'present' needs one, of flags.")

    def found(paths: list[str]) -> list[str]:
        return [part for path in paths for part in _find(path, adapter, argument) if part not in of_list]

    pairs = {other: parts | {"observation": found(parts["observation"])} for other, parts in kind.pairs.items()}
    return replace(kind, observation=found(kind.observation), pairs=pairs, present=flags, links=links, edges=edges)


def _find(part: str, adapter: ObservationAdapter, argument: str) -> list[str]:
    """The converted key, with any slice, of each leaf that a path names."""
    path, addresses = split_part(part)[0], adapter.addresses
    keys = [path] if path in addresses else [key for key, address in addresses.items() if _leads_to(path, address)]
    if not keys:
        known = [".".join(map(str, address)) for address in addresses.values()]
        nearest = difflib.get_close_matches(path, known, n=1, cutoff=0)[0]
        raise ValueError(f"{argument}: the observation has no part {path!r}. Did you mean {nearest!r}? It has {known}.")
    if path == part:
        return keys
    return [slice_path(keys[0], sliced(part, adapter.native_shape(keys[0]) * len(keys), argument))]


def _shape(part: str, adapter: ObservationAdapter) -> tuple[int, ...]:
    key, numbers = split_part(part)
    return adapter.native_shape(key) if key == part else (len(range(adapter.native_shape(key)[0])[numbers]),)


def _counts(kinds: Mapping[str, Kind], adapter: ObservationAdapter) -> dict[str, int]:
    """Each kind's own count, or else the length of its first part, or else that of its axis in a matrix."""
    counts: dict[str, int] = {}
    for name, kind in kinds.items():
        for other, parts in kind.pairs.items():
            for shape in (shape for part in parts["observation"] if len(shape := _shape(part, adapter)) > 1):
                counts = {other: shape[1], name: shape[0]} | counts
    for name, kind in kinds.items():
        if kind.count or kind.observation:
            counts[name] = int(kind.count or (_shape(kind.observation[0], adapter) or [0])[0])
        if name not in counts:
            raise ValueError(
                f"entities[{name!r}] lists no part of the observation. Name those with a row for each, in "
                "'observation', or give its 'count'."
            )
    return counts


def _check_shapes(name: str, kind: Kind, counts: Mapping[str, int], adapter: ObservationAdapter) -> Kind:
    argument, count = f"entities[{name!r}]", counts[name]
    for part, others in kind.observed_parts():
        shape, wanted = _shape(part, adapter), (count, *(counts[other] for other in others))
        if not all(wanted) or not has_rows(shape, wanted, is_slice=split_part(part)[0] != part):
            fix = "take the part out to show it to all"
            if others:
                fix = f"put the axis of {name!r} first, or list the part under the kind whose axis is first"
            raise ValueError(
                f"{argument}: {part!r} has shape {shape}, which is not a row for each of "
                f"{' by '.join(map(str, wanted))}. Correct the count, or {fix}. "
                "To read a flat part as rows, slice it: 'state[0:40]'."
            )
    if kind.present is not None and math.prod(shape := _shape(kind.present, adapter)) != count:
        raise ValueError(f"{argument}: {kind.present!r} has shape {shape}. 'present' needs {count} flags.")
    return replace(kind, count=count)


def _check_overlaps(kinds: Mapping[str, Kind], adapter: ObservationAdapter) -> None:
    parts = [(name, part, *split_part(part)) for name, kind in kinds.items() for part, _ in kind.observed_parts()]
    owners = {key: np.full(math.prod(adapter.native_shape(key)), -1) for _, _, key, _ in parts}
    for index, (name, part, key, numbers) in enumerate(parts):
        if (first := owners[key][numbers].max(initial=-1)) >= 0:
            shown = (each.removeprefix(OBSERVATION_KEY) for each in (parts[first][1], part))
            raise ValueError("entities[{!r}]: {!r} and {!r} overlap. List each number once.".format(name, *shown))
        owners[key][numbers] = index


def read_own_rewards(entities: Entities, infos: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Each env's reward for each row that has its own, ``(n_envs, n_rows)``. A list may give only those that it has."""
    parts = []
    for name, kind in ((name, kind) for name, kind in entities.kinds.items() if kind.reward is not None):
        parts.append(np.zeros((len(infos), kind.count)))
        for row, info in zip(parts[-1], infos, strict=True):
            given = read_info(info, kind.reward)  # type: ignore[arg-type]
            try:
                values = np.asarray(given, np.float64).ravel()
            except (TypeError, ValueError):
                values = np.array([np.nan])
            fits = len(values) == kind.count or (kind.present is not None and len(values) < kind.count)
            if given is None or not fits or not np.isfinite(values).all():
                raise ValueError(
                    f"entities[{name!r}]['reward']: info[{kind.reward!r}] is {reprlib.repr(given)}. Every step's info "
                    f"must have a finite number there for each of the {kind.count} rows."
                )
            row[: len(values)] = values
    return np.hstack([np.zeros((len(infos), 0)), *parts])
