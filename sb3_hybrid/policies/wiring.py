"""
Which of a policy's features each row of an entity sees, and which row gives each of its outputs.

These are index tables, shared by the entity network in torch and its twin in the engine. The weights that they lead
to do not depend on the counts.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY
from sb3_hybrid.actions.layout.entities import split_part
from sb3_hybrid.actions.layout.layout import Layout

#: The rows that a number belongs to, none if it belongs to all; and a name that is the same in every such row
Place = tuple[tuple[int, ...], Any]


def option_places(layout: Layout) -> list[Place]:
    entities = layout.entities
    places: list[Place] = []
    for choice, size in enumerate(layout.routing.choice_size.tolist()):
        own, name = _rows(entities.choice_row[choice]), entities.choice_names[choice]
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
            own = _rows(layout.entities.parameter_row[parameter])
            rows = own + rows[-1:] if own and own != rows[:1] else rows
            name = layout.entities.parameter_names[parameter], name
        places.append((rows, name))
    return places


def number_places(space: spaces.Space, constraints: Constraints) -> dict[str, list[Place]]:
    """The place of each number in each key of an observation."""
    layout, entities = constraints.layout, constraints.layout.entities
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
    places: dict[str, list[Any]] = {key: [None] * math.prod(part.shape) for key, part in parts.items()}
    for name, kind in entities.kinds.items():
        for number, part in enumerate([*kind.observation, *([kind.present] if kind.present else [])]):
            key, numbers = split_part(part)
            indices = range(len(places.get(key, ())))[numbers]
            if not indices or len(indices) % kind.count:
                raise ValueError(
                    f"entities[{name!r}]: the policy's observations have no {part!r} with a row for each of "
                    f"{kind.count}. Put wrappers that change observations inside HybridActionWrapper."
                )
            for place, index in enumerate(indices):
                row, column = divmod(place, len(indices) // kind.count)
                places[key][index] = (entities.first_row[name] + row,), (number, column)
    if constraints.masks is not None:
        places[MASK_KEY] = [(rows, (MASK_KEY, name)) for rows, name in option_places(layout)[: constraints.masks.size]]
    parameters = list(zip(entities.parameter_row, entities.parameter_names, strict=True))
    if constraints.moving_bounds:
        places[BOUNDS_KEY] = [(_rows(row), (BOUNDS_KEY, end, name)) for end in (0, 1) for row, name in parameters]
    if constraints.moving_totals:
        choices = list(zip(entities.choice_row, entities.choice_names, strict=True))
        firsts = [(choices if total in layout.sets else parameters)[total.node.first] for total in layout.totals]
        # A leaf that is one row's own has a total for that row. One with a row for each has a total for all.
        owners = [
            (_rows(row), name) if len(name) == 3 else ((), total.node.path)
            for (row, name), total in zip(firsts, layout.totals, strict=True)
        ]
        places[TOTALS_KEY] = [(rows, (TOTALS_KEY, end, name)) for end in (0, 1) for rows, name in owners]
    for key, own in places.items():
        for rank, index in enumerate([index for index, place in enumerate(own) if place is None]):
            own[index] = (), (key, rank)
    return places


class Group(NamedTuple):
    """
    Numbers that share their weights: those of all, those of one kind's rows, or those of two kinds' pairs of rows.

    :param kinds: None, one or two, by number.
    :param indices: Which number each row or pair has under each name, or -1.
    """

    kinds: tuple[int, ...]
    names: list[Any]
    indices: np.ndarray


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
        for column, name in enumerate(names):
            members, numbers = zip(*by_name[name], strict=True)
            indices[members, column] = numbers
        groups[kinds] = Group(kinds, names, indices)
    return groups


def shared_numbers(layout: Layout, places: Sequence[Place]) -> np.ndarray:
    """For each place, a number that it shares with the same place in the other rows."""
    numbers, n_names = np.zeros(len(places), np.int64), 0
    for _, names, indices in group_places(layout, places).values():
        numbers[indices[indices >= 0]] = n_names + np.nonzero(indices >= 0)[1]
        n_names += len(names)
    return numbers


class Link(NamedTuple):
    """The rows of kind ``source`` that each row of kind ``target`` goes with: ``flags`` are among the features."""

    target: int
    source: int
    flags: np.ndarray


class Wiring:
    """
    Sorts a policy's features by row. An index of -1 stands for a feature that is always 0.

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
        numbers, starts = number_places(space, constraints), {}
        places: list[Place] = []
        for key, width in widths.items():
            starts[key] = len(places)
            places += _feature_places(space[key] if isinstance(space, spaces.Dict) else space, key, numbers[key], width)
        places += linking_flags(constraints)[1]
        #: The place of each feature.
        self.places = [*places, *extra]
        groups = group_places(layout, self.places)

        empty = Group((), [], np.zeros((1, 0), np.int64))
        self.shared = groups.get((), empty).indices[0]
        self.rows = [
            groups[(number,)].indices if (number,) in groups else np.zeros((kind.count, 0), np.int64)
            for number, kind in enumerate(self.kinds)
        ]
        self.present: list[np.ndarray | None] = []
        for name in layout.entities.kinds:
            bits = layout.entities.row_presence[layout.entities.rows_of(name)]
            self.present.append(
                None if bits[0] < 0 else starts[MASK_KEY] + layout.routing.choice_first_option[bits] + 1
            )
        self.links: list[Link] = []
        for (first, second), _, indices in (group for group in groups.values() if len(group.kinds) == 2):
            for flags in indices.T.reshape(-1, self.kinds[first].count, self.kinds[second].count):
                self.links += [Link(first, second, flags.copy()), Link(second, first, flags.T.copy())]


def _rows(row: Any) -> tuple[int, ...]:
    return () if row < 0 else (int(row),)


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
