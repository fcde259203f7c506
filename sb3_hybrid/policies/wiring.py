"""
Which of a policy's features each row of an entity sees, and which row gives each of its outputs.

These are index tables, shared by the entity network in torch and in the engine. The weights that they lead to do
not depend on the counts.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.sums import Sum
from sb3_hybrid.actions.layout.tree import split_part

#: The rows that a number belongs to, none if it belongs to all; and a name that is the same in every such row
Place = tuple[tuple[int, ...], Any]
#: Indices that stand for a feature that is always 0, or always 1
ALWAYS_0, ALWAYS_1, N_CONSTANTS = -1, -2, 2


def option_places(layout: Layout) -> list[Place]:
    entities = layout.entities
    places: list[Place] = []
    for choice, size in enumerate(layout.routing.choice_size.tolist()):
        own, name = _rows(entities.choice_rows[choice]), entities.choice_names[choice]
        first, row, count = entities.targets.get(choice, (size, 0, 0))
        places += [(own, (name, option)) for option in range(first)]
        places += [((*own, row + offset), (name, "row")) for offset in range(count)]
        places += [(own, (name, option - count)) for option in range(first + count, size)]
    return places


def head_places(layout: Layout) -> list[Place]:
    """A head belongs to its parameter's row, and to the row that its option stands for."""
    options, places = [*option_places(layout), ((), None)], []
    parameters = dict(zip(layout.parameter_slot.tolist(), range(len(layout.parameter_slot)), strict=True))
    for option, slot in zip(layout.routing.head_option.tolist(), layout.routing.head_slot.tolist(), strict=True):
        rows, name = options[option]
        if (parameter := parameters.get(slot)) is not None:
            own = _rows(layout.entities.parameter_rows[parameter])
            rows = (*own, *rows[-1:])[:2] if own and own != rows[: len(own)] else rows
            name = layout.entities.parameter_names[parameter], name
        places.append((rows, name))
    return places


def number_places(space: spaces.Space, constraints: Constraints) -> dict[str, list[Place]]:
    """The place of each number in each key of an observation."""
    layout, entities = constraints.layout, constraints.layout.entities
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    places: dict[str, list[Any]] = {key: [None] * math.prod(part.shape) for key, part in parts.items()}
    for name, kind in entities.kinds.items():
        for number, (part, others) in enumerate(
            [*kind.observed_parts(), *[(kind.present or "", ())] * bool(kind.present)]
        ):
            key, numbers = split_part(part)
            indices = range(len(places.get(key, ())))[numbers]
            axes = [range(entities.n_rows)[entities.rows_of(each)] for each in (name, *others)]
            width, rest = divmod(len(indices), math.prod(map(len, axes)))
            if rest or not width:
                raise ValueError(
                    f"entities[{name!r}]: the policy's observations have no {part!r} with a row for each of "
                    f"{kind.count}. Put wrappers that change observations inside HybridActionWrapper."
                )
            for index, (*rows, column) in zip(indices, itertools.product(*axes, range(width)), strict=True):
                # What a row has with itself, such as a link's own gain, is of another nature than the rest
                places[key][index] = tuple(dict.fromkeys(rows)), (number, column)
        for key in filter(None, (kind.links, kind.edges)):
            width = len(places[key]) // (kind.max_edges or 1)
            places[key] = [((), (key, column)) for column in range(width)] * (kind.max_edges or 1)
    if constraints.masks is not None:
        places[MASK_KEY] = [(rows, (MASK_KEY, name)) for rows, name in option_places(layout)[: constraints.masks.size]]
    parameters = zip(map(_rows, entities.parameter_rows), entities.parameter_names, strict=True)
    if constraints.moving_bounds:
        places[BOUNDS_KEY] = _for_both_ends(BOUNDS_KEY, list(parameters))
    if constraints.moving_totals:
        places[TOTALS_KEY] = _for_both_ends(TOTALS_KEY, [_total_place(layout, total) for total in layout.totals])
    for key, own in places.items():
        for rank, index in enumerate([index for index, place in enumerate(own) if place is None]):
            own[index] = (), (key, rank)
    return places


def _for_both_ends(key: str, places: list[Place]) -> list[Place]:
    return [(rows, (key, end, name)) for end in (0, 1) for rows, name in places]


def _total_place(layout: Layout, total: Sum) -> Place:
    """A total belongs to the rows that all its elements have in common."""
    entities, is_set = layout.entities, total.node.kind == "bit"
    rows = (entities.choice_rows if is_set else entities.parameter_rows)[total.columns]
    name = (entities.choice_names if is_set else entities.parameter_names)[total.numbers[0]]
    if total.axis is None and total.path == total.node.path and len(name) != 3:  # a whole leaf, and not one row's own
        return (), total.path
    return _rows(rows[0, (rows == rows[0]).all(0)]), name


class Group(NamedTuple):
    """
    Numbers that share their weights: those of all, those of one kind's rows, or those of two kinds' pairs of rows.

    :param kinds: None, one or two, by number.
    :param indices: Which number each row or pair has under each name, or -1. Of several, it is the first.
    :param numbers: All of them, and ``positions`` where each belongs in ``indices.ravel()``.
    """

    kinds: tuple[int, ...]
    names: list[Any]
    indices: np.ndarray
    numbers: np.ndarray
    positions: np.ndarray


def group_places(layout: Layout, places: Sequence[Place]) -> dict[tuple[int, ...], Group]:
    """Sort numbers into groups, in an order that does not depend on the counts."""
    entities, found = layout.entities, {}  # type: ignore[var-annotated]
    counts, firsts = [kind.count for kind in entities.kinds.values()], list(entities.first_row.values())
    row_kind = entities.row_kind.tolist()
    for index, (rows, name) in enumerate(places):
        kinds, member = tuple(row_kind[row] for row in rows), 0
        for row, kind in zip(rows, kinds, strict=True):
            member = member * counts[kind] + row - firsts[kind]
        found.setdefault(kinds, {}).setdefault(name, []).append((member, index))
    groups = {}
    for kinds, by_name in sorted(found.items()):
        names = sorted(by_name, key=repr)
        indices = np.full((math.prod(counts[kind] for kind in kinds), len(names)), -1)
        members, numbers = np.array([each for name in names for each in by_name[name]]).T
        positions = members * len(names) + np.arange(len(names)).repeat([len(by_name[name]) for name in names])
        indices.flat[positions[::-1]] = numbers[::-1]
        groups[kinds] = Group(kinds, names, indices, numbers, positions)
    return groups


def shared_numbers(layout: Layout, places: Sequence[Place]) -> np.ndarray:
    """For each place, a number that it shares with the same place in the other rows."""
    numbers, n_names = np.zeros(len(places), np.int64), 0
    for group in group_places(layout, places).values():
        numbers[group.numbers] = n_names + group.positions % len(group.names)
        n_names += len(group.names)
    return numbers


@dataclass(frozen=True)
class Presence:
    """
    Says which of the numbers in some parts of an observation are there: those of present rows, pairs and edges.

    :param flags: For each number, where the flags of its two rows are: in the mask, then among the edges; or -1.
    """

    flags: np.ndarray
    link_keys: list[str]

    @classmethod
    def of(cls, layout: Layout, parts: Mapping[str, Any], places: Sequence[Place]) -> "Presence | None":
        entities, start = layout.entities, layout.routing.n_options
        bits = entities.presence_of(np.array([(*rows, -1, -1)[:2] for rows, _ in places], np.int64).reshape(-1, 2))
        flags = np.where(bits < 0, -1, layout.routing.choice_first_option[bits] + 1)
        keys = np.repeat(list(parts), [part.low.size for part in parts.values()])
        for kind in (kind for kind in entities.kinds.values() if kind.max_edges):
            if kind.edges and kind.edges in parts:
                flags[keys == kind.edges, 0] = start + np.indices(parts[kind.edges].shape)[0].ravel()
            start += kind.max_edges or 0
        return cls(flags, entities.link_keys) if flags.max(initial=-1) >= 0 else None

    def __call__(self, observations: Any) -> np.ndarray:
        mask, edges = observations[MASK_KEY] != 0, [observations[key][..., 0] >= 0 for key in self.link_keys]
        is_there = np.hstack([mask, *edges, mask[:, :1] | True])
        return is_there[:, self.flags[:, 0]] & is_there[:, self.flags[:, 1]]


class Link(NamedTuple):
    """
    The way from the rows of kind ``source`` to those of kind ``target``: every pair of them, or a graph's edges.

    The arrays hold indices of features, and have a row for each pair, by target and then by source, or for each edge.

    :param flags: Whether the pair is linked at all.
    :param ends: For a graph, each edge's target and source, which are negative if there is no edge.
    """

    target: int
    source: int
    features: np.ndarray
    flags: np.ndarray
    ends: np.ndarray | None = None


class Wiring:
    """
    Sorts a policy's features by row. An index may also be ``ALWAYS_0`` or ``ALWAYS_1``.

    :param widths: How many features each key of the observation becomes, in their order.
    :param extra: The places of any features that follow those, such as a critic's actions.
    :ivar shared: The features of all.
    :ivar rows: For each kind, its rows' features, ``(count, width)``.
    :ivar present: For each kind, the feature that flags each row, or None if all are always there.
    """

    def __init__(
        self, space: spaces.Space, constraints: Constraints, widths: Mapping[str, int], extra: Sequence[Place] = ()
    ):
        self.layout = layout = constraints.layout
        self.kinds = list(layout.entities.kinds.values())
        numbers, features = number_places(space, constraints), {}
        places: list[Place] = []
        for key, width in widths.items():
            features[key] = len(places) + np.arange(width)
            places += _feature_places(space[key] if isinstance(space, spaces.Dict) else space, key, numbers[key], width)
        places += linking_flags(constraints)[1]
        #: The place of each feature.
        self.places = [*places, *extra]
        groups = {kinds: group.indices for kinds, group in group_places(layout, self.places).items()}

        of_edges = [features[key] for kind in self.kinds for key in (kind.links, kind.edges) if key]
        self.shared = groups.get((), np.zeros((1, 0), np.int64))[0]
        self.shared = self.shared[~np.isin(self.shared, np.concatenate([[], *of_edges]))]
        self.rows = [groups.get((n,), np.zeros((kind.count, 0), np.int64)) for n, kind in enumerate(self.kinds)]
        self.present: list[np.ndarray | None] = []
        for name in layout.entities.kinds:
            bits = layout.entities.row_presence[layout.entities.rows_of(name)]
            self.present.append(
                None if bits[0] < 0 else features[MASK_KEY][layout.routing.choice_first_option[bits] + 1]
            )
        self.links = self._links_of_pairs({kinds: each for kinds, each in groups.items() if len(kinds) == 2})
        for number, kind in ((number, kind) for number, kind in enumerate(self.kinds) if kind.links):
            ends = features[kind.links or ""].reshape(-1, 2)
            own = features[kind.edges].reshape(len(ends), -1) if kind.edges else ends[:, :0]
            own = np.pad(own, ((0, 0), (0, 1)), constant_values=ALWAYS_1)
            # An edge leads both ways, with weights of its own for each
            both = np.block([[own, np.full_like(own, ALWAYS_0)], [np.full_like(own, ALWAYS_0), own]])
            self.links.append(
                Link(number, number, both, np.full(len(both), ALWAYS_1), np.vstack([ends, ends[:, ::-1]]))
            )

    def _links_of_pairs(self, groups: Mapping[tuple[int, ...], np.ndarray]) -> list[Link]:
        """Where pairs are declared, all that is known of a pair is its features. Elsewhere, masks link rows."""
        names, links = list(self.layout.entities.kinds), []
        matrices: dict[tuple[int, int], list[np.ndarray]] = {}
        for (first, second), indices in groups.items():
            matrix = indices.reshape(self.kinds[first].count, self.kinds[second].count, -1)
            ways = [((first, second), matrix), ((second, first), matrix.swapaxes(0, 1))]
            if names[second] in self.kinds[first].pairs or names[first] in self.kinds[second].pairs:
                for kinds, way in ways:
                    matrices.setdefault(kinds, []).append(way)
                continue
            for column in range(matrix.shape[2]):
                links += [Link(*kinds, indices[:, :0], way[..., column].ravel()) for kinds, way in ways]
        for (target, source), parts in matrices.items():
            is_itself = np.eye(len(parts[0]), parts[0].shape[1]).ravel() * (target == source)
            features = np.concatenate(parts, 2).reshape(len(is_itself), -1)
            links.append(Link(target, source, features, np.where(is_itself, ALWAYS_0, ALWAYS_1)))
        return links


def _rows(rows: np.ndarray) -> tuple[int, ...]:
    return tuple(row for row in rows.tolist() if row >= 0)


def _feature_places(space: Any, key: str, numbers: list[Place], width: int) -> list[Place]:
    """A discrete number becomes a feature for each of its values, and an image whatever its extractor gives."""
    classes = np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else getattr(space, "n", 1)).tolist()
    classes = [1] * len(numbers) if isinstance(space, spaces.Box | spaces.MultiBinary) else classes
    if sum(classes) == width:
        return [(rows, (name, value)) for (rows, name), n in zip(numbers, classes, strict=True) for value in range(n)]
    if any(rows for rows, _ in numbers):
        raise ValueError(f"entities: {key!r} is taken for an image, which has no rows. Make it a float Box.")
    return [((), (key, feature)) for feature in range(width)]


def linking_flags(constraints: Constraints) -> tuple[np.ndarray, list[Place]]:
    """
    The bits of the followers' tables that say which rows go with which of their leader's, and their places.

    They follow a policy's other features.
    """
    layout, bits = constraints.layout, []
    places: list[Place] = []
    order, targets = layout.draw_order, layout.entities.targets
    for number, (follower, leaders) in enumerate(order.leaders_of.items() if TABLES_KEY in constraints.spaces else ()):
        if len(leaders) == 1 and {follower, *leaders} <= targets.keys() and layout.entities.choice_row[follower] < 0:
            (lead_option, lead_row, n_lead), (option, row, count) = targets[leaders[0]], targets[follower]
            for first, second in itertools.product(range(n_lead), range(count)):
                bits.append(order.offsets[number] + (lead_option + first) * order.strides[number, 0] + option + second)
                places.append(((lead_row + first, row + second), (TABLES_KEY, layout.tree.choices[follower].path)))
    return np.array(bits, np.int64), places
