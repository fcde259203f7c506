"""The ``entities`` option: which choices, options and parameters belong to each of many similar things."""

import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.tree import Node, Part, Tree, split_part

Declaration = Mapping[str, Mapping[str, Any]] | None

# Past these, the observations of one rollout take gigabytes
MAX_ROWS, MAX_PAIRS, MAX_EDGES = 100_000, 250_000, 250_000
EXAMPLE = '{"user": {"observation": ["queue"], "action": ["watts"]}}'
PAIRS_EXAMPLE = '{"server": {"observation": ["gains"], "action": ["shares"]}}'
KEYS = ["observation", "action", "chosen_by", "pairs", "count", "max_edges", "present", "reward", "identity"]


@dataclass(frozen=True)
class Kind:
    """
    One kind of entity, as ``docs/entities.md`` describes it. The wrappers fill in what is not among the ``KEYS``.

    :param ordered: Whether each row sees its place in the list.
    :param links: For a graph, the observation's key for the two ends of each edge. ``edges`` is that of its features.
    :param agents: In a game, the path of each row's action. Such a row acts on its own observation alone.
    :param agent_space: Their observation space, described in JSON.
    """

    observation: list[str] = field(default_factory=list)
    action: list[str] = field(default_factory=list)
    chosen_by: dict[str, int | None] = field(default_factory=dict)
    pairs: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    count: Any = None
    max_edges: int | None = None
    present: str | None = None
    reward: str | None = None
    identity: bool = False
    ordered: bool = False
    links: str | None = None
    edges: str | None = None
    agents: list[str] = field(default_factory=list)
    agent_space: Any = None

    def observed_parts(self) -> list[tuple[str, tuple[str, ...]]]:
        """Each part of the observation that it lists, with the other kind if that part is of pairs."""
        of_pairs = [(part, (other,)) for other, parts in self.pairs.items() for part in parts["observation"]]
        return [*((part, ()) for part in self.observation), *of_pairs]


def parse_kinds(declaration: Declaration) -> dict[str, Kind]:
    """Check the form of a declaration, but not yet its paths."""
    if not isinstance(declaration, Mapping | None):
        raise TypeError(f"entities is {declaration!r}. Describe each kind, as in {EXAMPLE}.")
    kinds, names = {}, list(map(str, declaration or ()))
    for name, given in (declaration or {}).items():
        argument = f"entities[{name!r}]"
        values = _checked_keys(given, argument, KEYS, EXAMPLE, also=Kind.__dataclass_fields__)
        values |= {key: list(_paths(values, key, argument)) for key in ("observation", "action")}
        chosen_by = _paths(values, "chosen_by", argument)
        values["chosen_by"] = dict(chosen_by) if isinstance(chosen_by, Mapping) else dict.fromkeys(chosen_by)
        values["pairs"] = _parse_pairs(values.get("pairs", {}), f"{argument}['pairs']", names)
        types = {"present": str, "reward": str, "identity": bool, "count": Integral, "max_edges": Integral}
        for key, kind in types.items():
            if key in values and not isinstance(values[key], kind):
                advice = {str: "one name", bool: "True or False", Integral: "a whole number"}[kind]
                raise TypeError(f"{argument}[{key!r}] is {values[key]!r}. Give {advice}.")
        for key, limit in ("count", MAX_ROWS), ("max_edges", MAX_EDGES):
            if not 0 < values.get(key, 1) <= limit:
                raise ValueError(f"{argument} has a {key} of {values[key]}. Give one from 1 to {limit:,}.")
        kinds[str(name)] = Kind(**values)
    return dict(sorted(kinds.items()))


def _parse_pairs(given: Any, argument: str, names: list[str]) -> dict[str, dict[str, list[str]]]:
    pairs, keys = {}, ["observation", "action"]
    for other, parts in sorted(_checked_keys(given, argument, names, PAIRS_EXAMPLE).items()):
        parts = _checked_keys(parts, inner := f"{argument}[{other!r}]", keys, '{"observation": ["gains"]}')
        pairs[other] = {key: list(_paths(parts, key, inner)) for key in keys}
    return pairs


def _checked_keys(given: Any, argument: str, known: list[str], example: str, also: Any = ()) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} is {given!r}. Describe each kind, as in {example}.")
    for key in given.keys() - {*known, *also}:
        nearest = difflib.get_close_matches(str(key), known, n=1, cutoff=0)[0]
        raise ValueError(f"{argument} has no key {key!r}. Did you mean {nearest!r}? The keys are {known}.")
    return {key: value for key, value in given.items() if value is not None}


def _paths(values: Mapping[str, Any], key: str, argument: str) -> Any:
    given = values.get(key, [])
    paths = given if isinstance(given, Mapping | list | tuple) else [given]
    if not all(isinstance(path, str) for path in paths):
        raise TypeError(f"{argument}[{key!r}] is {given!r}. Give a list of paths, each in quotes.")
    return paths


def describe_kinds(kinds: Mapping[str, Kind]) -> dict[str, Any]:
    return {name: {key: value for key, value in asdict(kind).items() if value} for name, kind in kinds.items()}


class Entities:
    """
    Numbers the rows of all kinds in turn, and says which row each part of an action belongs to, or -1 for none.

    A kind with ``present`` gets a hidden bit for each row, which the mask sets. Its parameters are active only when
    that is 1, so all that knows of ``active_when`` leaves an absent row out. False if there is no kind.

    :param tree: The action space, which is given those bits.
    :param kinds: Each with its count.
    :param all_different: The parts whose entries differ. Those that choose among rows, and are no rows themselves,
        are *rankings*: all their entries go by one score for each row.
    """

    def __init__(self, tree: Tree, kinds: Mapping[str, Kind], all_different: Sequence[Part] = ()):
        self._tree, self.kinds = tree, dict(kinds)
        #: The key and the slice of an observation that hold each kind's flags, if it has any.
        self._flags = [split_part(kind.present) for kind in kinds.values() if kind.present is not None]
        self.has_presence = bool(self._flags)
        if missing := [name for name, kind in kinds.items() if kind.count is None]:
            raise ValueError(f"entities[{missing[0]!r}] needs a count here. The wrappers take it from the observation.")
        counts = np.array([kind.count for kind in kinds.values()], np.int64)
        self.first_row: dict[str, int] = dict(zip(kinds, (np.cumsum(counts) - counts).tolist(), strict=True))
        #: Each row's kind, by number.
        self.row_kind = np.repeat(np.arange(len(kinds)), counts)
        #: Each row's hidden bit, or -1.
        self.row_presence = np.full(counts.sum(), -1)
        for name, kind in kinds.items():
            if kind.present is not None:
                self.row_presence[self.rows_of(name)] = tree.add_hidden_bits(f"({name} is present)", kind.count)

        #: The row of each choice and parameter, and then the second row if it belongs to a pair.
        self.choice_rows = np.full((max(len(tree.choices), 1), 2), -1)
        self.parameter_rows = np.full((tree.n_parameters, 2), -1)
        self.choice_row, self.parameter_row = self.choice_rows[:, 0], self.parameter_rows[:, 0]
        #: What each choice and parameter is to its row, or to all, whatever the counts.
        self.choice_names: list[Any] = [""] * len(self.choice_row)
        self.parameter_names: list[Any] = [""] * len(self.parameter_row)
        #: For each choice among rows: the option that is the first row, that row, and their number.
        self.targets: dict[int, tuple[int, int, int]] = {}
        for name, kind in kinds.items():
            for number, path in enumerate(kind.action):
                self._add_action([name], path, number, f"entities[{name!r}]['action']")
            for other, parts in kind.pairs.items():
                self._check_pairs(name, other)
                for number, path in enumerate(parts["action"]):
                    self._add_action([name, other], path, number, f"entities[{name!r}]['pairs'][{other!r}]['action']")
            for number, path in enumerate(kind.agents):
                self._add_row(self._tree.nodes[path], self.first_row[name] + number, name, f"The agent {path!r}")
        for name, kind in kinds.items():
            for path, first in kind.chosen_by.items():
                self._add_choice(name, path, first)
        for node in tree.nodes.values():
            rows, names = self._tables(node)
            for rank, index in enumerate(node.first + np.flatnonzero(rows[node.first :][: node.size, 0] < 0)):
                names[index] = (node.path, rank) if node.kind == "parameter" else node.element_path(rank)
        for row in np.flatnonzero(self.row_presence >= 0):
            self.choice_row[self.row_presence[row]], self.choice_names[self.row_presence[row]] = row, "(present)"
        self._rankings = [
            part.numbers
            for part in all_different
            if all(choice in self.targets and self.choice_row[choice] < 0 for choice in part.numbers)
        ]
        for choices in self._rankings:
            for choice in choices:
                self.choice_names[choice] = self.choice_names[choices[0]]

    def __bool__(self) -> bool:
        return bool(self.kinds)

    @property
    def n_rows(self) -> int:
        return len(self.row_kind)

    @property
    def has_pairs(self) -> bool:
        return any(kind.pairs or kind.links for kind in self.kinds.values())

    @property
    def link_keys(self) -> list[str]:
        """The parts of an observation that hold the numbers of rows, which must not be scaled."""
        return [kind.links for kind in self.kinds.values() if kind.links is not None]

    @property
    def is_team(self) -> bool:
        return any(kind.agents for kind in self.kinds.values())

    def name_of(self, row: int) -> str:
        return list(self.kinds)[self.row_kind[row]]

    def rows_of(self, name: str) -> slice:
        return slice(self.first_row[name], self.first_row[name] + self.kinds[name].count)

    def option_rows(self) -> np.ndarray:
        """The row that each option of each choice stands for."""
        rows = [np.full(choice.n, -1) for choice in self._tree.choices] or [np.full(1, -1)]
        for choice, (option, row, count) in self.targets.items():
            rows[choice][option : option + count] = np.arange(row, row + count)
        return np.concatenate(rows)

    def presence(self, observations: Any, xp: Any = np) -> Any:
        """The value of each hidden bit, from a batch of converted observations in NumPy or in torch."""
        flags = []
        for key, numbers in self._flags:
            values = observations[key].reshape(observations[key].shape[0], -1)
            is_reversed = (numbers.step or 1) < 0  # which torch cannot slice
            flags.append(values[:, list(range(values.shape[1])[numbers]) if is_reversed else numbers] != 0)
        return xp.concatenate(flags, 1)

    def presence_of(self, rows: np.ndarray) -> np.ndarray:
        """The hidden bit of each of these rows, or -1."""
        return np.append(self.row_presence, -1)[rows]

    def presence_tables(self) -> tuple[np.ndarray, ...]:
        """
        For each option: the hidden bits of the row that it stands for and of the two whose choice it belongs to, where
        one past the last stands for none; whether a row that is there may take it; and whether it is the first of its
        choice, which an absent row takes. Then the options of each ranking, with a row for each entry.
        """
        sizes, n_visible = np.array([choice.n for choice in self._tree.choices]), self._tree.n_visible
        bits = np.append(np.where(self.row_presence < 0, len(sizes), self.row_presence), len(sizes)) - n_visible
        rows = np.vstack([self.option_rows(), self.choice_rows.repeat(sizes, 0).T])
        firsts, options = np.cumsum(sizes) - sizes, np.arange(sizes.sum())
        rankings = [firsts[choices, None] + np.arange(sizes[choices[0]]) for choices in self._rankings]
        return bits[rows], ~np.isin(options, firsts[n_visible:]), np.isin(options, firsts), *rankings

    def row_by_row(self, path: Any, others: Sequence[Any], argument: str) -> Iterator[tuple[Any, list[Any]]]:
        """
        Split a declaration about ``path`` that names ``others``, if some of those have rows of its kinds.

        Each element of the leaf then comes with the others' elements in its own pair or row.
        """
        own = self._elements_by_rows(path, argument)
        columns = []
        for other in others:
            theirs = self._elements_by_rows(other, argument) if own else {}
            theirs.pop((-1, -1), None)
            found = [theirs.get(rows) or theirs.get((rows[0], -1)) or theirs.get((rows[1], -1)) for rows in own]
            if any(len(each) > 1 for each in found if each):
                raise ValueError(f"{argument}: each row has several choices in {other!r}. Give each its own leaf.")
            columns.append([each[0] if each else other for each in found])
        if all(set(column) <= {other} for column, other in zip(columns, others, strict=True)):
            yield path, list(others)
            return
        for elements, *named in zip(own.values(), *columns, strict=True):
            yield from ((element, named) for element in elements)

    def followed_choices(self, is_conditional: Sequence[Any]) -> np.ndarray:
        """
        For each parameter, the choice for whose every option it learns a value, unless a rule names one; or -1.

        That is the only choice of its row or pair. Or else the only choice of all, or the first among rows, which it
        then sees.
        """
        tree, rows, no_row = self._tree, list(map(tuple, self.choice_rows.tolist())), (-1, -1)
        real: dict[tuple[int, ...], list[int]] = {}
        # Bits count only in rows with no other choice
        for group in range(tree.n_k_way), range(tree.n_k_way, tree.n_visible):
            taken = set(real)
            for choice in group:
                if rows[choice] not in taken and (tree.choices[choice].n > 1 or choice in self.targets):
                    real.setdefault(rows[choice], []).append(choice)
        only = {row: found[0] for row, found in real.items() if len(found) == 1 and not is_conditional[found[0]]}
        among_rows = [each for each in real.get(no_row, ()) if each in self.targets and not is_conditional[each]]
        for_rows = -1 if among_rows else only.get(no_row, -1)
        only.setdefault(no_row, among_rows[0] if among_rows else -1)
        owners = map(tuple, self.parameter_rows.tolist())
        return np.array([only.get(own, -1 if own in real else for_rows) for own in owners], int)

    def _tables(self, node: Node) -> tuple[np.ndarray, list[Any]]:
        if node.kind == "parameter":
            return self.parameter_rows, self.parameter_names
        return self.choice_rows, self.choice_names

    def _elements_by_rows(self, path: Any, argument: str) -> dict[tuple[int, ...], list[str]]:
        """The paths of a part's elements in each row or pair. It is empty unless some have rows."""
        part = self._tree.find(path, argument) if self else None
        if part is None or not part.shape or (rows := self._tables(part.node)[0][part.numbers]).max(initial=-1) < 0:
            return {}
        elements: dict[tuple[int, ...], list[str]] = {}
        for own, element in zip(rows.tolist(), part.elements, strict=True):
            elements.setdefault(tuple(own), []).append(part.node.element_path(element))
        return elements

    def _check_pairs(self, name: str, other: str) -> None:
        if (n_pairs := self.kinds[name].count * self.kinds[other].count) > MAX_PAIRS:
            raise ValueError(
                f"entities[{name!r}] has {n_pairs:,} pairs with {other!r}, past the limit of {MAX_PAIRS:,}. "
                "Use fewer rows, or observe only the pairs that matter, as the edges of a Graph."
            )

    def _add_action(self, kinds: list[str], path: str, number: int, argument: str) -> None:
        """Give a part to the rows of one kind, or to the pairs of two."""
        part, counts = self._tree.find(path, argument), tuple(self.kinds[name].count for name in kinds)
        node, firsts = part.node, [self.first_row[name] for name in kinds]
        is_tuple = isinstance(node.space, spaces.Tuple) and all(each == node.space[0] for each in node.space)
        if is_tuple and counts == (len(node.children),):
            for row, child in node.children.items():
                self._add_row(child, firsts[0] + row, path, argument)
            return
        if not has_rows(part.shape, counts, is_slice=not part.is_whole):
            raise ValueError(
                f"{argument}: {path!r} is {node.space if part.is_whole else f'{len(part.elements)} numbers'}, which "
                f"does not have a row for each of {' by '.join(map(str, counts))}. Name a Box, MultiDiscrete or "
                f"MultiBinary whose shape starts with {counts}, or a slice of a flat one, or correct the count."
            )
        *rows, columns = np.indices((*counts, len(part.elements) // math.prod(counts))).reshape(len(kinds) + 1, -1)
        name = path if part.is_whole else (node.path, *kinds, number)  # a slice's ends change with the counts
        self._own(node, part.numbers, np.transpose(rows) + firsts, [(name, i) for i in columns.tolist()], argument)

    def _add_row(self, node: Node, row: int, name: str, argument: str) -> None:
        for number, part in enumerate(node.descendants()):
            self._own(part, part.numbers, np.array([[row]]), [(name, number, i) for i in range(part.size)], argument)

    def _own(self, node: Node, numbers: range, rows: np.ndarray, names: list[Any], argument: str) -> None:
        all_rows, all_names = self._tables(node)
        if (all_rows[numbers] >= 0).any():
            raise ValueError(f"{argument}: {node.name} is listed twice. List each of its numbers once.")
        all_rows[numbers, : rows.shape[1]] = rows
        for number, name in zip(numbers, names, strict=True):
            all_names[number] = name

    def _add_choice(self, name: str, path: str, first: int | None) -> None:
        argument, count = f"entities[{name!r}]['chosen_by']", self.kinds[name].count
        for index in self._tree.find_choices(path, argument):
            choice = self._tree.choices[index]
            if index >= self._tree.n_k_way or index in self.targets:
                raise ValueError(f"{argument}: {choice.name} is a bit, or is listed twice. List bits under 'action'.")
            if self.choice_rows[index, 1] >= 0:
                raise ValueError(f"{argument}: {choice.name} belongs to a pair, which cannot choose a third row.")
            option = 0 if first is None else first - choice.start if isinstance(first, Integral) else -1
            if not (choice.n == count if first is None else 0 <= option <= choice.n - count):
                raise ValueError(
                    f"{argument}: {choice.name} has {choice.n} options from {choice.start}, and there are {count} rows"
                    f"{'' if first is None else f' from {first!r}'}. Correct the count, or say which option is the "
                    f"first row: {{{path!r}: {choice.start + max(choice.n - count, 0)}}}."
                )
            self.targets[index] = int(option), self.first_row[name], count


def has_rows(shape: tuple[int, ...], counts: tuple[int, ...], is_slice: bool) -> bool:
    """Whether a part's first axes have these lengths. A slice is flat, and is read in that shape."""
    return bool(shape) and (shape[0] % math.prod(counts) == 0 if is_slice else shape[: len(counts)] == counts)
