"""The ``active_when`` option: under which choices each element matters."""

import graphlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.entities import Entities
from sb3_hybrid.actions.layout.positional import ExplicitRules
from sb3_hybrid.actions.layout.tree import Node, Part, Tree

ActiveWhen = Mapping[str, Mapping[str, Any]] | str | None
# Conditions that must all hold, each a choice's number and the options (from 0) that it may take
Rule = tuple[tuple[int, tuple[int, ...]], ...]


class Rules:
    """
    One checked rule for every choice and parameter.

    :param tree: The action space.
    :param active_when: The user's rules, with ``"by_position"`` spelt out.
    :param entities: The rows of the action space, if it has any.
    """

    def __init__(self, tree: Tree, active_when: ActiveWhen, entities: Entities):
        self._tree = tree
        self.of_choice: list[Rule] = [()] * len(tree.choices)
        self.of_parameter: list[Rule] = [()] * tree.n_parameters

        for node in tree.of_kind("choice"):
            for branch, child in node.children.items():
                self._restrict(tree.find(child.path, ""), ((node.first, (branch,)),))
        if not isinstance(active_when, Mapping | None):
            raise (ValueError if isinstance(active_when, str) else TypeError)(
                f'active_when is {active_when!r}. Give "by_position", or a dict such as {{"power": {{"verb": [1]}}}}.'
            )
        for path, conditions in (active_when or {}).items():
            if not isinstance(conditions, Mapping):
                raise TypeError(
                    f'active_when[{path!r}] is {conditions!r}. Name the choice and its values: {{"verb": [1, 2]}}.'
                )
            for part, named in entities.row_by_row(path, list(conditions), "active_when"):
                rule = self._parse(part, dict(zip(named, conditions.values(), strict=True)))
                self._restrict(tree.find(part, "active_when"), rule)
        for parameter, bits in enumerate(entities.presence_of(entities.parameter_rows).tolist() if entities else ()):
            self.of_parameter[parameter] += tuple((bit, (1,)) for bit in sorted(set(bits) - {-1}))

        self._inherited: dict[int, Rule] = {}
        parents = {choice: [parent for parent, _ in rule] for choice, rule in enumerate(self.of_choice) if rule}
        try:
            for choice in graphlib.TopologicalSorter(parents).static_order():
                self._inherited[choice] = self.complete(self.of_choice[choice])
        except graphlib.CycleError as error:
            cycle = " -> ".join(tree.choices[choice].name for choice in error.args[1])
            raise ValueError(f"active_when has a cycle: {cycle}. Remove one of these rules.") from None

    def complete(self, rule: Rule) -> Rule:
        """Add the conditions under which the rule's own choices are active."""
        for choice, _ in rule:
            rule = self._both(rule, self._inherited.get(choice, ()))
        return rule

    def conditions(self, choice: int) -> dict[int, tuple[int, ...]]:
        """The options that other choices must take for a choice to be active, inherited conditions included."""
        return dict(self.complete(self.of_choice[choice]))

    def of_node(self, node: Node) -> list[Rule]:
        """The rule of each of a node's elements."""
        rules = self.of_parameter if node.kind == "parameter" else self.of_choice
        return rules[node.first : node.first + node.size]

    def in_native_terms(self, rule: Rule) -> dict[str, list[int]]:
        choices = self._tree.choices
        return {choices[c].path: [choices[c].start + i for i in options] for c, options in self.visible(rule)}

    def visible(self, rule: Rule) -> Rule:
        """A rule without its conditions on hidden bits."""
        return tuple(condition for condition in rule if condition[0] < self._tree.n_visible)

    def explicit(self) -> ExplicitRules:
        """The same rules as an ``active_when`` dict, in one standard form however they were written."""
        explicit = {}
        for node in self._tree.nodes.values():
            rules = list(map(self.visible, self.of_node(node)))
            if len(set(rules)) == 1:
                explicit[node.path] = rules[0]
            else:
                explicit.update({node.element_path(i): rule for i, rule in enumerate(rules)})
        return {path: self.in_native_terms(rule) for path, rule in explicit.items() if rule}

    def _parse(self, path: str, conditions: Any) -> Rule:
        argument = f"active_when[{path!r}]"
        rule: Rule = ()
        for choice_path, values in conditions.items():
            named = self._tree.find_choices(choice_path, argument)
            if len(named) != 1:
                raise ValueError(
                    f"{argument}: {choice_path!r} holds {len(named)} choices. Name one: '{choice_path}[0]'. "
                    "For a rule that holds row by row, declare both leaves as one kind of entities."
                )
            index = named[0]
            choice = self._tree.choices[index]
            values = list(values) if isinstance(values, list | tuple | set | range | np.ndarray) else [values]
            allowed = range(choice.start, choice.start + choice.n)
            wrong = [v for v in values if not isinstance(v, int | np.integer | np.bool_) or int(v) not in allowed]
            if wrong or not values:
                raise ValueError(
                    f"{argument}: {(wrong or [values])[0]!r} is not an option of {choice.name}. "
                    f"List integers in the range {allowed[0]} to {allowed[-1]}."
                )
            rule = self._both(rule, ((index, tuple(sorted({int(v) - choice.start for v in values}))),))
        return rule

    def _restrict(self, part: Part, rule: Rule) -> None:
        for node in part.node.descendants():
            rules = self.of_parameter if node.kind == "parameter" else self.of_choice
            for i in part.elements if node is part.node else range(node.size):
                rules[node.first + i] = self._both(rules[node.first + i], rule)

    def _both(self, first: Rule, second: Rule) -> Rule:
        if not first or not second:
            return first or second
        merged = dict(first)
        for choice, options in second:
            merged[choice] = tuple(sorted(set(options).intersection(merged.get(choice, options))))
            if not merged[choice]:
                raise ValueError(
                    f"active_when asks for both {self.in_native_terms(first)} and {self.in_native_terms(second)} for "
                    "one leaf, which could then never be active. Change one of these rules."
                )
        return tuple(sorted(merged.items()))
