"""The ``entities`` option: which choices, options and parameters belong to each of many similar things."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.tree import Node, Tree

Declaration = Mapping[str, Mapping[str, Any]] | None

MAX_ROWS = 100_000
EXAMPLE = '{"user": {"observation": ["queue"], "action": ["watts"]}}'


@dataclass(frozen=True)
class Kind:
    """
    One kind of entity, as ``docs/entities.md`` describes it.

    :param agents: In a game, the path of each row's action. Such a row acts on its own observation alone.
    :param agent_space: Their observation space, described in JSON.
    """

    observation: list[str] = field(default_factory=list)
    action: list[str] = field(default_factory=list)
    chosen_by: dict[str, int | None] = field(default_factory=dict)
    count: Any = None
    present: str | None = None
    reward: str | None = None
    identity: bool = False
    agents: list[str] = field(default_factory=list)
    agent_space: Any = None


def parse_kinds(declaration: Declaration) -> dict[str, Kind]:
    """Check the form of a declaration, but not yet its paths."""
    if not isinstance(declaration, Mapping | None):
        raise TypeError(f"entities is {declaration!r}. Describe each kind, as in {EXAMPLE}.")
    kinds = {}
    for name, given in (declaration or {}).items():
        argument, known = f"entities[{name!r}]", list(Kind.__dataclass_fields__)[:-2]
        if not isinstance(given, Mapping):
            raise TypeError(f"{argument} is {given!r}. Describe each kind, as in {EXAMPLE}.")
        for key in given.keys() - Kind.__dataclass_fields__.keys():
            nearest = difflib.get_close_matches(str(key), known, n=1, cutoff=0)[0]
            raise ValueError(f"{argument} has no key {key!r}. Did you mean {nearest!r}? The keys are {known}.")
        values = {key: value for key, value in given.items() if value is not None}
        for key in "observation", "action", "chosen_by":
            paths = values.get(key, [])
            values[key] = paths if isinstance(paths, Mapping | list | tuple) else [paths]
            if not all(isinstance(path, str) for path in values[key]):
                raise TypeError(f"{argument}[{key!r}] is {paths!r}. Give a list of paths, each in quotes.")
        chosen_by = values["chosen_by"]
        values["chosen_by"] = dict(chosen_by) if isinstance(chosen_by, Mapping) else dict.fromkeys(chosen_by)
        values["observation"], values["action"] = list(values["observation"]), list(values["action"])
        for key, kind in ("present", str), ("reward", str), ("identity", bool), ("count", Integral):
            if key in values and not isinstance(values[key], kind):
                advice = {str: "one name", bool: "True or False", Integral: "a whole number"}[kind]
                raise TypeError(f"{argument}[{key!r}] is {values[key]!r}. Give {advice}.")
        if not 0 < values.get("count", 1) <= MAX_ROWS:
            raise ValueError(f"{argument} has a count of {values['count']}. Give one from 1 to {MAX_ROWS:,}.")
        kinds[str(name)] = Kind(**values)
    return dict(sorted(kinds.items()))


def describe_kinds(kinds: Mapping[str, Kind]) -> dict[str, Any]:
    return {name: {key: value for key, value in asdict(kind).items() if value} for name, kind in kinds.items()}


class Entities:
    """
    Numbers the rows of all kinds in turn, and says which row each part of an action belongs to, or -1 for none.

    A kind with ``present`` gets a hidden bit for each row, which the mask sets. Its parameters are active only when
    that is 1, so all that knows of ``active_when`` leaves an absent row out. False if there is no kind.

    :param tree: The action space, which is given those bits.
    :param kinds: Each with its count.
    """

    def __init__(self, tree: Tree, kinds: Mapping[str, Kind]):
        self._tree, self.kinds = tree, dict(kinds)
        for name in (name for name, kind in kinds.items() if kind.count is None):
            raise ValueError(f"entities[{name!r}] needs a count here. The wrappers take it from the observation.")
        counts = np.array([kind.count for kind in kinds.values()], np.int64)
        self.first_row: dict[str, int] = dict(zip(kinds, (np.cumsum(counts) - counts).tolist(), strict=True))
        #: Each row's kind, by number.
        self.row_kind = np.repeat(np.arange(len(kinds)), counts)
        #: Each row's hidden bit, or -1.
        self.row_presence = np.full(counts.sum(), -1)
        for name, kind in kinds.items():
            if kind.present is not None:
                self.row_presence[self.rows_of(name)] = tree.add_hidden_bits(f"({name} is present)", kind.count)

        self.choice_row, self.parameter_row = np.full(max(len(tree.choices), 1), -1), np.full(tree.n_parameters, -1)
        #: What each choice and parameter is to its row, or to all, whatever the counts.
        self.choice_names: list[Any] = [choice.path for choice in tree.choices] or [""]
        self.parameter_names: list[Any] = [(n.path, i) for n in tree.of_kind("parameter") for i in range(n.size)]
        #: For each choice among rows: the option that is the first row, that row, and their number.
        self.targets: dict[int, tuple[int, int, int]] = {}
        for name, kind in kinds.items():
            for path in kind.action:
                self._add_action(name, path)
            for number, path in enumerate(kind.agents):
                self._add_row(self._tree.nodes[path], self.first_row[name] + number, name, f"The agent {path!r}")
            for path, first in kind.chosen_by.items():
                self._add_choice(name, path, first)
        for row in np.flatnonzero(self.row_presence >= 0):
            self.choice_row[self.row_presence[row]], self.choice_names[self.row_presence[row]] = row, "(present)"

    def __bool__(self) -> bool:
        return bool(self.kinds)

    @property
    def n_rows(self) -> int:
        return len(self.row_kind)

    @property
    def has_presence(self) -> bool:
        return any(kind.present is not None for kind in self.kinds.values())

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
        parts = (split_part(kind.present) for kind in self.kinds.values() if kind.present is not None)
        flags = [(observations[key], numbers) for key, numbers in parts]
        return xp.concatenate([each.reshape(each.shape[0], -1)[:, numbers] != 0 for each, numbers in flags], 1)

    def presence_tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """
        For each option: the hidden bit of the row that it stands for; that of the row whose choice it belongs to; and
        whether it is the first of its choice, which an absent row takes. One past the last bit stands for none.
        """
        sizes, n_visible = np.array([choice.n for choice in self._tree.choices]), self._tree.n_visible
        bits = np.append(np.where(self.row_presence < 0, len(sizes), self.row_presence), len(sizes)) - n_visible
        is_first = np.isin(np.arange(sizes.sum()), np.cumsum(sizes) - sizes)
        return bits[self.option_rows()], bits[self.choice_row.repeat(sizes)], is_first

    def row_by_row(self, path: Any, others: Sequence[Any], argument: str) -> Iterator[tuple[Any, list[Any]]]:
        """
        Split a declaration about ``path`` that names ``others``, if some of those have rows of its kind.

        Each element of the leaf then comes with the others' elements in its own row.
        """
        node, element = self._tree.find(path, argument) if self else (None, None)
        own = None if node is None or element is not None else self._rows_in(node)
        leaves = [None if own is None else self._tree.find(other, argument) for other in others]
        rows = [leaf and leaf[1] is None and self._rows_in(leaf[0]) for leaf in leaves]
        alike = [isinstance(each, np.ndarray) and own is not None and each[0] == own[0] for each in rows]
        if not any(alike):
            yield path, list(others)
            return
        assert node is not None and own is not None
        for other, each, same in zip(others, rows, alike, strict=True):
            if same and np.size(cast(np.ndarray, each)) != own[-1] - own[0] + 1:
                raise ValueError(f"{argument}: each row has several choices in {other!r}. Give each its own leaf.")
        for index, row in enumerate((own - own[0]).tolist()):
            yield f"{path}[{index}]", [f"{o}[{row}]" if same else o for o, same in zip(others, alike, strict=True)]

    def followed_choices(self, is_conditional: Sequence[Any]) -> np.ndarray:
        """
        For each parameter, the choice for whose every option it learns a value, unless a rule names one; or -1.

        That is its row's only choice. Or else the only choice of all, or the first among rows, which it then sees.
        """
        tree, rows = self._tree, self.choice_row.tolist()
        real: dict[int, list[int]] = {}
        for group in (
            range(tree.n_k_way),
            range(tree.n_k_way, tree.n_visible),
        ):  # bits only in rows with no other choice
            taken = set(real)
            for choice in group:
                if rows[choice] not in taken and (tree.choices[choice].n > 1 or choice in self.targets):
                    real.setdefault(rows[choice], []).append(choice)
        only = {row: found[0] for row, found in real.items() if len(found) == 1 and not is_conditional[found[0]]}
        among_rows = [choice for choice in real.get(-1, ()) if choice in self.targets and not is_conditional[choice]]
        for_rows = -1 if among_rows else only.get(-1, -1)
        only.setdefault(-1, among_rows[0] if among_rows else -1)
        return np.array([only.get(row, -1 if row in real else for_rows) for row in self.parameter_row.tolist()], int)

    def _rows_in(self, node: Node) -> np.ndarray | None:
        """The row of each element of a leaf, if it has rows."""
        rows = (self.parameter_row if node.kind == "parameter" else self.choice_row)[node.first :][: node.size]
        return rows if len(rows) and rows[0] >= 0 and node.space.shape else None

    def _add_action(self, name: str, path: str) -> None:
        argument, count = f"entities[{name!r}]['action']", self.kinds[name].count
        node, element = self._tree.find(path, argument)
        is_tuple = isinstance(node.space, spaces.Tuple) and all(part == node.space[0] for part in node.space)
        if element is not None or (len(node.children) if is_tuple else (node.space.shape or [0])[0]) != count:
            raise ValueError(
                f"{argument}: {path!r} is {node.space}, which does not have a row for each of {count}. Name a Box, "
                f"MultiDiscrete or MultiBinary whose first axis has length {count}, or correct the count."
            )
        first = self.first_row[name]
        if not is_tuple:
            rows, places = np.divmod(np.arange(node.size), node.size // count or 1)
            self._own(node, first + rows, [(path, place) for place in places.tolist()], argument)
        for row, child in node.children.items():
            self._add_row(child, first + row, path, argument)

    def _add_row(self, node: Node, row: int, name: str, argument: str) -> None:
        for number, part in enumerate(node.descendants()):
            self._own(part, row, [(name, number, i) for i in range(part.size)], argument)

    def _own(self, node: Node, rows: Any, names: list[Any], argument: str) -> None:
        is_parameter, elements = node.kind == "parameter", slice(node.first, node.first + node.size)
        owners = self.parameter_row if is_parameter else self.choice_row
        if (owners[elements] >= 0).any():
            raise ValueError(f"{argument}: {node.name} is listed twice. A leaf has the rows of one kind.")
        owners[elements] = rows
        (self.parameter_names if is_parameter else self.choice_names)[elements] = names

    def _add_choice(self, name: str, path: str, first: int | None) -> None:
        argument, count = f"entities[{name!r}]['chosen_by']", self.kinds[name].count
        for index in self._tree.find_choices(path, argument):
            choice = self._tree.choices[index]
            if index >= self._tree.n_k_way or index in self.targets:
                raise ValueError(f"{argument}: {choice.name} is a bit, or is listed twice. List bits under 'action'.")
            option = 0 if first is None else first - choice.start if isinstance(first, Integral) else -1
            if not (choice.n == count if first is None else 0 <= option <= choice.n - count):
                raise ValueError(
                    f"{argument}: {choice.name} has {choice.n} options from {choice.start}, and there are {count} rows"
                    f"{'' if first is None else f' from {first!r}'}. Correct the count, or say which option is the "
                    f"first row: {{{path!r}: {choice.start + max(choice.n - count, 0)}}}."
                )
            self.targets[index] = int(option), self.first_row[name], count


def split_part(part: str) -> tuple[str, slice]:
    """The observation's key, and the slice of it, in ``"key"`` or ``"key[20:60]"``."""
    key, bracket, rest = part.rpartition("[")
    start, colon, stop = rest.removesuffix("]").replace(" ", "").partition(":")
    if not (
        bracket and colon and part.endswith("]") and all(not end or end.lstrip("-").isdigit() for end in (start, stop))
    ):
        return part, slice(None)
    return key, slice(int(start) if start else None, int(stop) if stop else None)
