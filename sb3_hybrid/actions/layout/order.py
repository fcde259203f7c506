"""The ``drawn_after`` option: which choices are drawn knowing the values of others."""

import graphlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from sb3_hybrid.actions.layout.active_when import Rules
from sb3_hybrid.actions.layout.entities import Entities
from sb3_hybrid.actions.layout.tree import Tree

DrawnAfter = Mapping[str, str | Sequence[str]] | None
AllDifferent = Sequence[str] | str | None

MAX_TABLE_FLAGS = 2**24


class DrawOrder:
    """
    The order in which choices are drawn. A *follower* sees the options that its *leaders* took.

    A choice may have more leaders than were declared, so that drawing never meets a dead end. If ``target`` follows
    ``unit`` and ``weapon``, a pair of those may leave no target, so ``weapon`` follows ``unit`` too. The choices in
    a follower's ``active_when`` rule count in the same way.

    A follower's mask is a *table* with an axis for each leader and one for its options. All tables are packed into
    one array of bytes. The flag of option ``o`` of ``followers[f]`` is ``packed[i >> 3] >> (i & 7) & 1``, where
    ``i = offsets[f] + (strides[f] * choices[leaders[f]]).sum() + o``.

    :ivar declared: Each declared follower's leaders, in the user's order. Choices are given by number.
    :ivar leaders_of: Each follower's leaders, declared or not, in the order of drawing.
    :ivar linked: The followers and their leaders, in the order of drawing.
    :ivar order: All choices, in the order of drawing.
    :ivar followers: The followers, in the order of drawing. The next four arrays have a row for each.
    :ivar n_leaders: How many leaders it has.
    :ivar leaders: Its leaders, padded with 0.
    :ivar strides: Its table's strides in bits, padded with 0.
    :ivar offsets: The bit at which its table starts.
    :ivar depth: The number of followers in the longest chain.
    """

    def __init__(self, tree: Tree, rules: Rules, drawn_after: DrawnAfter, entities: Entities):
        self._tree, self._rules = tree, rules
        self.declared = _parse(tree, drawn_after, entities)
        order = self._sort()
        self.leaders_of = self._add_leaders(order)
        linked = set(self.leaders_of).union(*self.leaders_of.values())
        self.linked = [choice for choice in order if choice in linked]
        self.depth = max(_depths(self.leaders_of).values(), default=0)

        self.order = np.array(order or [0], np.int64)
        self.followers = np.array(list(self.leaders_of), np.int64)
        self.n_leaders = np.array([len(leaders) for leaders in self.leaders_of.values()], np.int64)
        self.leaders = np.zeros((len(self.followers), self.n_leaders.max(initial=0)), np.int64)
        self.strides, self.offsets = np.zeros_like(self.leaders), np.zeros_like(self.followers)
        self.n_bytes = 0
        for row, (follower, leaders) in enumerate(self.leaders_of.items()):
            self.leaders[row, : len(leaders)] = leaders
            shape, start = self.table_shape(follower), self.n_bytes
            self.n_bytes += (math.prod(shape) + 7) // 8
            if 8 * self.n_bytes <= MAX_TABLE_FLAGS:  # larger ones are refused by check_size, if they are needed
                self.offsets[row] = 8 * start
                self.strides[row, : len(leaders)] = np.cumprod(shape[:0:-1])[::-1]

    def table_shape(self, choice: int) -> tuple[int, ...]:
        return tuple(self._tree.choices[each].n for each in (*self.leaders_of.get(choice, ()), choice))

    def check_size(self, use: str) -> None:
        """Refuse to list every combination of leaders when there are too many. ``use`` says what needed it."""
        if 8 * self.n_bytes > MAX_TABLE_FLAGS:
            largest = max(self.leaders_of, key=lambda follower: math.prod(self.table_shape(follower)))
            leaders = ", ".join(self._tree.choices[leader].name for leader in self.leaders_of[largest])
            raise ValueError(
                f"drawn_after: {use} would pass the limit of {MAX_TABLE_FLAGS:,} combinations. "
                f"{self._tree.choices[largest].name} has {self.table_shape(largest)} with {leaders}. Use fewer leaders."
            )

    def explicit(self) -> dict[str, list[str]]:
        """The declaration as a ``drawn_after`` dict, in one standard form however it was written."""
        choices = self._tree.choices
        return {choices[f].path: [choices[each].path for each in self.declared[f]] for f in sorted(self.declared)}

    def _sort(self) -> list[int]:
        if not self.declared:
            return list(range(len(self._tree.choices)))
        earlier = {
            choice: [*self.declared.get(choice, ()), *dict(rule)] for choice, rule in enumerate(self._rules.of_choice)
        }
        try:
            depths = _depths(earlier)
        except graphlib.CycleError as error:
            cycle = " -> ".join(self._tree.choices[choice].name for choice in error.args[1])
            raise ValueError(
                f"drawn_after has a cycle: {cycle}. A choice is drawn after its leaders and after the choices in its "
                "active_when rule. Remove one of these entries."
            ) from None
        # A choice that many depend on goes first: last, it would have to follow all their other leaders.
        # Saved weights were trained for this order.
        dependants = Counter(other for others in earlier.values() for other in others)
        return sorted(earlier, key=lambda choice: (depths[choice], -dependants[choice], choice))

    def _add_leaders(self, order: list[int]) -> dict[int, tuple[int, ...]]:
        """Bucket elimination (Dechter and Pearl, 1987): the last choice that a follower depends on sees the others."""
        position = {choice: index for index, choice in enumerate(order)}
        leaders = {follower: set(declared) for follower, declared in self.declared.items()}
        for choice in reversed(order):
            if choice not in leaders:
                continue
            rule = self._rules.conditions(choice)
            for leader in list(leaders[choice]):
                # A follower that can be active without its leader has to know when that is so
                needs = self._rules.conditions(leader)
                if not all(other in rule and set(rule[other]) <= set(needs[other]) for other in needs):
                    leaders[choice] |= set(needs)
            if depends_on := leaders[choice] | set(rule):
                last = max(depends_on, key=position.__getitem__)
                leaders.setdefault(last, set()).update(depends_on - {last}, self._rules.conditions(last))
        return {c: tuple(sorted(leaders[c], key=position.__getitem__)) for c in order if leaders.get(c)}


def _depths(earlier: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """The length of the longest chain that leads to each choice."""
    depths: dict[int, int] = {}
    for choice in graphlib.TopologicalSorter(earlier).static_order():
        depths[choice] = max((depths[other] + 1 for other in earlier.get(choice, ())), default=0)
    return depths


def _parse(tree: Tree, drawn_after: DrawnAfter, entities: Entities) -> dict[int, tuple[int, ...]]:
    if not isinstance(drawn_after, Mapping | None):
        raise TypeError(f'drawn_after is {drawn_after!r}. Give each follower its leader, as in {{"target": "unit"}}.')
    declared: dict[int, tuple[int, ...]] = {}
    listed = [
        (path, given if isinstance(given, list | tuple) else [given]) for path, given in (drawn_after or {}).items()
    ]
    for path, paths in (entry for each in listed for entry in entities.row_by_row(*each, "drawn_after")):
        argument = f"drawn_after[{path!r}]"
        leaders = tuple(choice for each in paths for choice in tree.find_choices(each, argument))
        if not leaders or len(set(leaders)) < len(leaders):
            raise ValueError(f"{argument} is {paths!r}. Name at least one leader, and each only once.")
        for follower in tree.find_choices(path, "drawn_after"):
            if follower in declared:
                raise ValueError(
                    f"drawn_after names {tree.choices[follower].name} twice. List its leaders in one entry."
                )
            declared[follower] = leaders
    return declared
