"""
The ``all_different`` option: entries of a MultiDiscrete that take their options in turn, each from those left.

With masks, an entry may not take what the later ones cannot do without. So those hold a matching, and an option is open
if an alternating path frees it (Régin, AAAI 1994). Functions that take ``xp`` serve NumPy, torch and exported graphs.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.entities import Entities
from sb3_hybrid.actions.layout.order import AllDifferent
from sb3_hybrid.actions.layout.tree import Part, Tree


class Distinct(NamedTuple):
    """
    Entries that all differ. One that is inactive, or whose row is absent, takes no option from the others.

    :param choices: Their numbers, in the order of drawing.
    :param options: ``(n_entries, n_options)``.
    :param presence: The hidden bits of each entry's rows, or -1, ``(n_entries, 2)``.
    """

    path: str
    choices: Any
    options: Any
    presence: Any

    @classmethod
    def of(cls, part: Part, tree: Tree, entities: Entities) -> "Distinct":
        choices, sizes = np.sort(part.numbers), np.array([choice.n for choice in tree.choices])
        options = (np.cumsum(sizes) - sizes)[choices, None] + np.arange(sizes[choices[0]])
        self = cls(part.path, choices, options, entities.presence_of(entities.choice_rows[choices]))
        if (self.presence < 0).all(1).sum() > options.shape[1]:
            raise ValueError(
                f"all_different: {self.name} has {len(choices)} entries and only {options.shape[1]} options, so they "
                "cannot all differ. Add options, or let the other side choose."
            )
        return self

    @property
    def name(self) -> str:
        return repr(self.path) if self.path else "the action"

    def convert(self, function: Callable[[np.ndarray], Any]) -> "Distinct":
        return Distinct(self.path, *map(function, self[1:]))

    def counted(self, choices: Any, routing: Any) -> Any:
        """Which entries have to differ in each action, ``(batch, n_entries)``."""
        is_there = (choices[:, self.presence.clip(min=0)] == 1) | (self.presence < 0)
        return routing.active_choices(choices)[:, self.choices] & is_there[..., 0] & is_there[..., 1]

    def has_repeats(self, choices: np.ndarray, routing: Any) -> bool:
        taken = np.where(self.counted(choices, routing), choices[:, self.choices], -1 - self.choices)
        return not np.diff(np.sort(taken, 1), axis=1).all()

    def take_turns(
        self, xp: Any, choices: Any, routing: Any, scores: Any, mask: Any, looks_ahead: bool, unrolled: bool = False
    ) -> tuple[Any, Any]:
        """
        Give each entry in turn its best legal option.

        :param choices: A batch in which the other choices are made. ``scores`` and ``mask`` cover all their options.
        :param looks_ahead: Whether the mask can lead to a dead end.
        :param unrolled: Do not branch on any value, as for an exported graph.
        :return: The option of each entry, and those that it could have had, ``(batch, n_entries, n_options)``.
        """
        counted, scores, ranks = self.counted(choices, routing), scores[:, self.options], self.options[0]
        allowed = xp.ones_like(scores) > 0 if mask is None else mask[:, self.options] != 0
        looks_ahead = looks_ahead and (unrolled or not allowed.all())
        n_entries, left, held = len(self.choices), allowed[:, 0] | True, allowed & False
        for entry in reversed(range(n_entries * looks_ahead)):
            is_open, moves = _free_up(allowed, held, left, n_entries - 1 - entry, unrolled)
            taken = _first(allowed[:, entry] & is_open & counted[:, entry, None])
            held = _move_aside(held, moves, taken, n_entries - 1 - entry, unrolled)
            held = held | (taken[:, None] & (self.choices == self.choices[entry])[:, None])
        picks, legal = [], []
        for entry in range(n_entries):
            is_open = left
            if looks_ahead:
                held = held & (self.choices != self.choices[entry])[:, None]
                is_open, moves = _free_up(allowed, held, left, n_entries - 1 - entry, unrolled)
            legal.append(allowed[:, entry] & (is_open | ~counted[:, entry, None]))
            picks.append(xp.where(legal[-1], scores[:, entry].clip(min=-1e30), -math.inf).argmax(1))
            taken = (ranks == ranks[0] + picks[-1][:, None]) & counted[:, entry, None]
            left = left & ~taken
            if looks_ahead:
                held = _move_aside(held, moves, taken, n_entries - 1 - entry, unrolled)
        return xp.stack(picks, 1), xp.stack(legal, 1)


def _first(flags: Any) -> Any:
    return flags & (flags.cumsum(-1) == 1)


def _free_up(allowed: Any, held: Any, left: Any, n_holders: int, unrolled: bool) -> tuple[Any, Any]:
    """The options ``left`` that the entries can do without, and where each entry would move to give up its own."""
    is_open, moves = left & ~held.any(1), held & False
    for _ in range(n_holders):
        ways_out = allowed & is_open[:, None] & (held & ~is_open[:, None]).any(2)[..., None]
        if not unrolled and not ways_out.any():
            break
        is_open, moves = is_open | (held & ways_out.any(2)[..., None]).any(1), moves | _first(ways_out)
    return is_open, moves


def _move_aside(held: Any, moves: Any, taken: Any, n_holders: int, unrolled: bool) -> Any:
    """The matching once the holder of the option ``taken`` has moved, and whoever held the option that it moved to."""
    result = held
    for _ in range(n_holders):
        displaced = (held & taken[:, None]).any(2)[..., None]
        if not unrolled and not displaced.any():
            break
        result, taken = (result & ~displaced) | (moves & displaced), (moves & displaced).any(1)
    return result


def parse_all_different(tree: Tree, all_different: AllDifferent) -> list[Part]:
    paths = [all_different] if isinstance(all_different, str) else [] if all_different is None else all_different
    if not isinstance(paths, list | tuple):
        raise TypeError(f'all_different is {all_different!r}. List the paths of MultiDiscretes, as in ["order"].')
    parts = [tree.find(path, "all_different") for path in paths]
    for index, part in enumerate(parts):
        if not (isinstance(part.node.space, spaces.MultiDiscrete) and part.shape and part.elements):
            raise ValueError(f"all_different: {part.path!r} is not a MultiDiscrete. Put the choices in one.")
        if len({(tree.choices[choice].n, tree.choices[choice].start) for choice in part.numbers}) > 1:
            raise ValueError(f"all_different: the entries of {part.path!r} have different ranges. Use one, and masks.")
        if any(set(part.numbers) & set(other.numbers) for other in parts[:index]):
            raise ValueError(f"all_different: {part.path!r} overlaps another of its paths. List each entry once.")
    return sorted(parts, key=lambda part: min(part.numbers))
