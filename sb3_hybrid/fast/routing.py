"""The layout's tables for kernels, and the lookup of what a setting of the choices makes active."""

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.fast.compiler import inline, kernel, routine
from sb3_hybrid.fast.network import zeros
from sb3_hybrid.fast.structs import IndexMatrix, Indices, Matrix, Struct


class Tables(Struct):
    """:class:`~sb3_hybrid.actions.layout.routing.Routing` for kernels. That class explains the names."""

    n_slots: int
    n_choices: int
    n_options: int
    n_heads: int
    n_columns: int
    choice_size: Indices
    choice_first_option: Indices
    choice_rule: Indices
    option_slot: Indices
    option_first_head: Indices
    option_head_count: Indices
    head_slot: Indices
    head_rule: Indices
    column_choice: Indices
    column_follows: Indices
    column_first_option: Indices
    column_rank: Indices
    rule_size: Indices
    rule_last_term: Indices
    term_choice: Indices
    term_option: Indices
    # These are those of :class:`~sb3_hybrid.actions.layout.order.DrawOrder`
    order: Indices  # with the entries that differ, and then the sets of bits, last
    n_leaders: Indices
    leaders: IndexMatrix
    strides: IndexMatrix
    offsets: Indices
    choice_follower: Indices  # a choice's row in the last four, or -1

    def __init__(self, layout: Layout):
        self.layout = layout
        self.choice_follower = np.full(layout.routing.n_choices, -1, np.int64)
        self.choice_follower[layout.draw_order.followers] = np.arange(len(layout.draw_order.followers))
        for name in self._numba_type_.fields.keys() - {"choice_follower"}:
            table = getattr(layout.routing if hasattr(layout.routing, name) else layout.draw_order, name)
            setattr(self, name, table if isinstance(table, int) else np.ascontiguousarray(table, np.int64))
        late = [choice for each in layout.all_different for choice in each.choices]
        late += [bit for total in layout.sets for bit in total.numbers]
        self.order = np.concatenate([self.order[~np.isin(self.order, late)], np.array(late, np.int64)])


class Actions(Struct):
    """Rows of compact actions, with what :func:`look_up` found for their choices."""

    tables: Tables
    choices: IndexMatrix
    parameters: Matrix
    active: IndexMatrix  # whether each choice counts
    heads: IndexMatrix  # each column's head, or -1 where it is inactive

    def __init__(self, tables: Tables, n: int):
        self.tables = tables
        self.choices, self.active = np.zeros((2, n, tables.n_choices), np.int64)
        self.parameters, self.heads = zeros(n, tables.n_columns), np.zeros((n, tables.n_columns), np.int64)


@routine
def _holds(actions: Actions, row: int, rule: int) -> bool:
    tables, n_true = actions.tables, 0
    for term in range(tables.rule_last_term[rule] + 1, tables.rule_last_term[rule + 1] + 1):
        n_true += actions.choices[row, tables.term_choice[term]] == tables.term_option[term]
    return n_true == tables.rule_size[rule]


@inline
def is_active(actions: Actions, row: int, choice: int) -> bool:
    """Whether a choice counts. It needs only the choices that are drawn before it."""
    rule = actions.tables.choice_rule[choice]
    return rule == 0 or _holds(actions, row, rule)


@routine
def look_up(actions: Actions, row: int) -> None:
    """Fill a row's ``active`` and ``heads`` from its ``choices``."""
    tables = actions.tables
    for choice in range(tables.n_choices):
        actions.active[row, choice] = is_active(actions, row, choice)
    for column in range(tables.n_columns):
        taken = actions.choices[row, tables.column_choice[column]] * tables.column_follows[column]
        option, rank = tables.column_first_option[column] + taken, tables.column_rank[column]
        head = tables.option_first_head[option] + rank
        active = rank < tables.option_head_count[option]
        active = active and (tables.head_rule[head] == 0 or _holds(actions, row, tables.head_rule[head]))
        actions.heads[row, column] = head if active else -1


@kernel
def look_up_all(actions: Actions, n: int) -> None:
    for row in range(n):
        look_up(actions, row)
