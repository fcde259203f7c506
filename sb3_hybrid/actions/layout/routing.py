"""
Index tables that say, for a batch of choices, which parameters count and which network outputs describe them.

- An *option* is one value of one choice. A bit is a choice with two.
- A *head* is one parameter under one option of the choice it follows. It has its own mean and standard deviation.
- A *column* is a place for one parameter's value. Options of one choice share columns, since only one is taken.

Every table grows in proportion to the space, and every lookup handles all choices at once.
"""

import functools
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from sb3_hybrid.actions.layout.active_when import Rule, Rules
from sb3_hybrid.actions.layout.entities import Entities
from sb3_hybrid.actions.layout.tree import Tree

Array = TypeVar("Array", bound=Any)  # NumPy arrays, or torch tensors

# Heads allowed beyond eight a slot. Without a limit, K options sharing K parameters would need K² of them.
SPARE_HEADS = 32_768


class CompactActions(NamedTuple):
    """A batch of actions as ``(batch, n_choices)`` option indices and ``(batch, n_columns)`` values, 0 if inactive."""

    choices: Any
    parameters: Any


@dataclass(frozen=True, eq=False)
class RuleTable(Generic[Array]):
    """``active_when`` rules as tables, to test them all at once."""

    # A rule is a run of conditions, and a condition a run of terms "this choice takes this option". Rule 0 is empty.
    rule_size: Array
    rule_last_term: Array
    condition_rule: Array
    term_condition: Array
    term_choice: Array
    term_option: Array

    @staticmethod
    def build(rules: list[Rule]) -> tuple["RuleTable[np.ndarray]", np.ndarray]:
        """A table of the distinct rules, and the number of each given rule in it."""
        numbers = {rule: number for number, rule in enumerate(dict.fromkeys([(), *rules]))}
        return RuleTable(**_rule_tables(list(numbers))), np.array([numbers[rule] for rule in rules], np.int64)

    def convert(self, function: Callable[[Array], Any]) -> Any:
        """Return a copy with ``function`` applied to each table."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: function(v) for name, v in values.items() if not isinstance(v, int)})

    def rules_hold(self, choices: Array) -> Array:
        """Which rules hold, ``(batch, n_rules)``."""
        # At most one term of a condition is true, so a rule holds when it has as many true terms as conditions
        true_so_far = (choices[:, self.term_choice] == self.term_option).cumsum(1)
        at_ends = true_so_far[:, self.rule_last_term]
        return at_ends[:, 1:] - at_ends[:, :-1] == self.rule_size


@dataclass(frozen=True, eq=False)
class Routing(RuleTable[Array]):
    """
    The tables. The lookups use only what arrays and tensors have in common, so they serve both.

    To spare callers empty arrays, there is always a choice (with one option, if need be), a head and a column.
    Slot ``n_slots`` is a scratch slot for options and heads that have none.
    """

    n_slots: int
    equal_choices: bool  # all choices have the same number of options
    conditional_choices: bool  # some choice has a rule
    conditional_heads: bool  # some head has a rule beyond its option

    choice_size: Array
    choice_first_option: Array
    choice_rule: Array
    option_choice: Array
    option_slot: Array
    option_score_slot: Array  # an option's score in a flat action is this slot...
    option_score_sign: Array  # ...times this sign
    # These two have an extra last entry, for the parameters that follow no choice
    option_first_head: Array
    option_head_count: Array
    head_option: Array
    head_slot: Array
    head_rule: Array
    column_choice: Array
    column_follows: Array
    column_first_option: Array
    column_rank: Array

    @property
    def n_choices(self) -> int:
        return len(self.choice_size)

    @property
    def n_options(self) -> int:
        return len(self.option_choice)

    @property
    def n_heads(self) -> int:
        return len(self.head_slot)

    @property
    def n_columns(self) -> int:
        return len(self.column_rank)

    def active_choices(self, choices: Array) -> Array:
        """Which choices count, ``(batch, n_choices)``."""
        return self.rules_hold(choices)[:, self.choice_rule] if self.conditional_choices else choices >= 0

    def heads(self, choices: Array) -> tuple[Array, Array]:
        """The head behind each column, and whether it counts, both ``(batch, n_columns)``."""
        option = self.column_first_option + choices[:, self.column_choice] * self.column_follows
        active = self.column_rank < self.option_head_count[option]
        head = (self.option_first_head[option] + self.column_rank) * active
        if self.conditional_heads:
            active = active & take_in_rows(self.rules_hold(choices), self.head_rule[head])
        return head, active

    def column_values(self, flat: Array, head: Array, active: Array) -> Array:
        """Each column's value in flat actions. That of an inactive column means nothing."""
        return take_in_rows(flat, self.head_slot[head] * active)

    def parameter_slots(self, head: Array, active: Array) -> Array:
        """Each column's slot in a flat action; the scratch slot where it is inactive."""
        return (self.head_slot[head] - self.n_slots) * active + self.n_slots


def take_in_rows(values: Array, index: Array) -> Array:
    return np.take_along_axis(values, index, -1) if isinstance(values, np.ndarray) else values.gather(-1, index)  # type: ignore[return-value]


def build_routing(
    tree: Tree, rules: Rules, n_slots: int, parameter_slot: np.ndarray, varies: np.ndarray, entities: Entities
) -> Routing[np.ndarray]:
    """
    :param parameter_slot: Each parameter's slot.
    :param varies: False for a parameter whose range is one value. It gets no head, so it is never active.
    """
    rule_numbers: dict[Rule, int] = defaultdict(lambda: len(rule_numbers))
    rule_numbers[()] = 0
    sizes = np.array([choice.n for choice in tree.choices] or [1])
    first_option = np.cumsum(sizes) - sizes
    choice_rule = np.array([rule_numbers[rules.complete(rule)] for rule in rules.of_choice] or [0])

    heads = [np.empty((3, 0), np.int64)]
    for choice, options, rule, parameters in _parameter_groups(tree, rules, varies, entities):
        owners = np.array([sizes.sum()]) if choice is None else first_option[choice] + np.array(options)
        option, slot = np.meshgrid(owners, parameter_slot[parameters])
        heads.append(np.stack([option.ravel(), slot.ravel(), np.full(slot.size, rule_numbers[rule])]))
    head_table = np.concatenate(heads, axis=1)
    head_count = np.bincount(head_table[0], minlength=sizes.sum() + 1)
    head_table = head_table[:, np.lexsort(head_table[1::-1])]
    head_option, head_slot, head_rule = head_table if head_table.size else np.array([[sizes.sum()], [n_slots], [0]])

    # Each choice needs as many columns as its busiest option; the last group follows no choice
    group_start = np.append(first_option, sizes.sum())
    widths = np.maximum.reduceat(head_count, group_start)
    widths[-1] += widths.sum() == 0
    column_group = np.repeat(np.arange(len(widths)), widths)
    follows = (column_group < len(sizes)).astype(np.int64)

    return Routing(
        n_slots=n_slots,
        equal_choices=bool((sizes == sizes[0]).all()),
        conditional_choices=bool(choice_rule.any()),
        conditional_heads=bool(head_rule.any()),
        choice_size=sizes,
        choice_first_option=first_option,
        choice_rule=choice_rule,
        option_choice=np.repeat(np.arange(len(sizes)), sizes),
        option_first_head=np.cumsum(head_count) - head_count,
        option_head_count=head_count,
        head_option=head_option,
        head_slot=head_slot,
        head_rule=head_rule,
        column_choice=column_group * follows,
        column_follows=follows,
        column_first_option=group_start[column_group],
        column_rank=np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths),
        **_option_tables(tree, n_slots),
        **_rule_tables(list(rule_numbers)),
    )


def _parameter_groups(
    tree: Tree, rules: Rules, varies: np.ndarray, entities: Entities
) -> list[tuple[int | None, tuple[int, ...], Rule, list[int]]]:
    """Group parameters as (the choice they follow, the options they serve, the rest of their rule, parameters)."""
    by_rule, every_option = defaultdict(list), functools.cache(lambda n: tuple(range(n)))
    followed, of_pair = entities.followed_choices(rules.of_choice), (entities.parameter_rows[:, 1] >= 0).tolist()
    for parameter in np.flatnonzero(varies).tolist():
        rule, usual = rules.of_parameter[parameter], int(followed[parameter])
        if not rules.visible(rule) and usual >= 0:
            rule = ((usual, every_option(tree.choices[usual].n)), *rule)
        by_rule[rules.of_parameter[parameter], rule, of_pair[parameter]].append(parameter)

    groups: list[tuple[int | None, tuple[int, ...], Rule, list[int]]] = []
    spare = SPARE_HEADS + 8 * tree.n_slots
    for (own_rule, named, is_pair), parameters in by_rule.items():
        complete = dict(rules.complete(named))
        # A pair's parameter has no head for each row that a choice may pick, as that would be a third
        leaders = [choice for choice, _ in rules.visible(named) if not (is_pair and choice in entities.targets)]
        choice = max(leaders, key=lambda choice: len(complete[choice]), default=None)
        copies = 0 if choice is None else (len(complete[choice]) - 1) * len(parameters)
        if choice is not None and copies <= spare:
            spare -= copies
            options = complete.pop(choice)
            groups.append((choice, options, tuple(complete.items()), parameters))
            continue
        if choice is not None:
            warnings.warn(
                f"{len(parameters)} parameters each serve {len(complete[choice])} options of "
                f"{tree.choices[choice].name}: too many to learn a value for every pair, so each learns one value for "
                "all options. If an option uses only some of them, say so with active_when.",
                stacklevel=2,
            )
        groups.append((None, (), rules.complete(own_rule), parameters))
    return groups


def _option_tables(tree: Tree, n_slots: int) -> dict[str, np.ndarray]:
    """A k-way option is scored by its own slot. A bit's two options are scored by one slot, with opposite signs."""
    slots = [node.first_slot + np.arange(node.option_counts.sum()) for node in tree.of_kind("choice")]
    signs = [np.ones(len(part)) for part in slots]
    for node in sorted(tree.of_kind("bit") + tree.hidden, key=lambda node: node.first):
        slots.append(node.first_slot + np.arange(2 * node.size) // 2)
        signs.append(np.tile([-1, 1], node.size))
    slot, sign = (np.concatenate(slots), np.concatenate(signs)) if tree.choices else (np.array([0]), np.array([0]))
    return {
        "option_slot": np.where(sign > 0, slot, n_slots),
        "option_score_slot": slot,
        "option_score_sign": sign.astype(np.float32),
    }


def _rule_tables(rules: list[Rule]) -> dict[str, np.ndarray]:
    # A leading term that is never true gives the running count a zero to start from
    terms, last_terms = [(0, 0, -1)], [0]
    condition_rule: list[int] = []
    for number, rule in enumerate(rules):
        for choice, options in rule:
            terms += [(len(condition_rule), choice, option) for option in options]
            condition_rule.append(number)
        last_terms.append(len(terms) - 1)
    term_condition, term_choice, term_option = np.array(terms).T.copy()
    return {
        "rule_size": np.array([len(rule) for rule in rules]),
        "rule_last_term": np.array(last_terms),
        "condition_rule": np.array(condition_rule, np.int64),
        "term_condition": term_condition,
        "term_choice": term_choice,
        "term_option": term_option,
    }
