"""What an ``entities`` declaration says about an env's observations and infos."""

import difflib
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.entities import Declaration, Entities, Kind, describe_kinds, parse_kinds, split_part
from sb3_hybrid.actions.layout.schema import BoundedSequence
from sb3_hybrid.actions.wrappers.lists import PRESENT, ROWS, has_lists, map_leaves
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY, ObservationAdapter
from sb3_hybrid.utils.infos import read_info


def resolve_entities(declaration: Declaration, space: spaces.Space) -> tuple[dict[str, Any], spaces.Space]:
    """
    Check a declaration against an env's observation space.

    :return: The declaration with every count, and with the converted observation's keys in place of paths. And the
        space, in which each Sequence that is declared knows its most items.
    """
    kinds = parse_kinds(declaration)
    if not kinds:
        return {}, space
    lists: dict[str, tuple[Any, ...]] = {}

    def bound(leaf: Any, address: tuple[Any, ...]) -> Any:
        for name, kind in kinds.items() if isinstance(leaf, spaces.Sequence) else ():
            rows = "/".join(map(str, (*address, ROWS)))
            if any(_leads_to(part, address) or f"{part}/".startswith(f"{rows}/") for part in kind.observation):
                if kind.count is None:
                    raise ValueError(f"entities[{name!r}] is a list. Give the most that it can hold: 'count': 50.")
                lists[name] = address
                return BoundedSequence(leaf.feature_space, kind.count, stack=leaf.stack)
        return leaf

    bounded = map_leaves(space, bound)
    adapter = ObservationAdapter(bounded if has_lists(bounded) else space)
    resolved = {name: _resolve(name, kind, adapter, lists.get(name)) for name, kind in kinds.items()}
    _check_overlaps(resolved, adapter)
    return describe_kinds(resolved), adapter.native_space


def _leads_to(path: str, address: tuple[Any, ...]) -> bool:
    """Whether a path names this part of the observation, or one that holds it."""
    return any(path == ".".join(map(str, address[:depth])) for depth in range(len(address) + 1))


def _resolve(name: str, kind: Kind, adapter: ObservationAdapter, list_address: tuple[Any, ...] | None) -> Kind:
    argument, flags = f"entities[{name!r}]", None
    if list_address is not None:
        (flags,) = (key for key, address in adapter.addresses.items() if address == (*list_address, PRESENT))
        if kind.present not in (None, flags):
            raise ValueError(f"{argument} is a list, which shows by itself what is there. Leave 'present' out.")
    parts = [found for part in kind.observation for found in _find(part, adapter, argument) if found[0] != flags]
    if not parts and kind.count is None:
        raise ValueError(f"{argument} lists no part of the observation. Name those with a row for each: 'observation'.")
    count = int(kind.count or (parts[0][1] or [0])[0])
    for part, shape, is_slice in parts:
        if not shape or not shape[0] or not count or (shape[0] % count if is_slice else shape[0] != count):
            raise ValueError(
                f"{argument}: {part!r} has shape {shape}, which is not a row for each of {count}. Correct the count, "
                "or take the part out to show it to all. To read a flat part as rows, slice it: 'state[0:40]'."
            )
    if flags is None and kind.present is not None:
        (flags, shape, _), *others = _find(kind.present, adapter, argument)
        if others or math.prod(shape) != count:
            raise ValueError(f"{argument}: {kind.present!r} has shape {shape}. 'present' needs {count} flags.")
    return replace(kind, observation=[part for part, *_ in parts], count=count, present=flags)


def _find(part: str, adapter: ObservationAdapter, argument: str) -> list[tuple[str, tuple[int, ...], bool]]:
    """Each leaf that a path names: its converted key with any slice, its shape, and whether it is a slice."""
    path, numbers = split_part(part)
    addresses = adapter.addresses
    keys = [path] if path in addresses else [key for key, address in addresses.items() if _leads_to(path, address)]
    if not keys:
        known = [".".join(map(str, address)) for address in addresses.values()]
        nearest = difflib.get_close_matches(path, known, n=1, cutoff=0)[0]
        raise ValueError(f"{argument}: the observation has no part {path!r}. Did you mean {nearest!r}? It has {known}.")
    shapes = [adapter.native_shape(key) for key in keys]
    if path == part:
        return [(key, shape, False) for key, shape in zip(keys, shapes, strict=True)]
    if len(keys) > 1 or len(shapes[0]) != 1:
        raise ValueError(f"{argument}: {part!r} slices what is not one flat Box. Name a whole part, or a flat one.")
    start, stop, _ = numbers.indices(shapes[0][0])
    if (numbers.stop or 0) > shapes[0][0] or start >= stop:
        raise ValueError(f"{argument}: {part!r} does not lie within its {shapes[0][0]} numbers. Correct the slice.")
    return [(f"{keys[0]}[{start}:{stop}]", (stop - start,), True)]


def _check_overlaps(kinds: Mapping[str, Kind], adapter: ObservationAdapter) -> None:
    parts = [(name, part, *split_part(part)) for name, kind in kinds.items() for part in kind.observation]
    spans = sorted(
        (key, *numbers.indices(math.prod(adapter.native_shape(key)))[:2], name, part)
        for name, part, key, numbers in parts
    )
    for (key, _, stop, _, first), (other, start, _, name, second) in pairwise(spans):
        if key == other and start < stop:
            shown = (each.removeprefix(OBSERVATION_KEY) for each in (first, second))
            raise ValueError("entities[{!r}]: {!r} and {!r} overlap. List each number once.".format(name, *shown))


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
