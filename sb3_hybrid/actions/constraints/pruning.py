"""Masks for choices that are drawn in turn: no option is left legal that leads to a dead end."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout


class Pruner:
    """
    Works from the last choice drawn to the first. Each tells the last choice that it depends on which combinations
    leave it a legal option.

    An inactive leader is left one option, the first that works, so that it adds nothing random to what follows.
    """

    def __init__(self, layout: Layout):
        layout.draw_order.check_size("the followers' masks")
        self._layout, self._order = layout, layout.draw_order
        self._position = {choice: index for index, choice in enumerate(self._order.linked)}
        self._scopes: dict[int, tuple[int, ...]] = {}
        self._active: dict[int, np.ndarray] = {}
        for choice in self._order.linked:
            conditions = layout.rules.conditions(choice)
            depends_on = {*self._order.leaders_of.get(choice, ()), *conditions}
            scope = self._scopes[choice] = tuple(sorted(depends_on, key=self._position.__getitem__))
            holds = [
                _spread(np.isin(np.arange(layout.tree.choices[other].n), options), (other,), scope)
                for other, options in conditions.items()
            ]
            if holds:
                self._active[choice] = reduce(np.logical_and, holds)

    def __call__(self, flags: np.ndarray, tables: Mapping[int, np.ndarray]) -> np.ndarray:
        """
        Prune one env's flags in place, and return the followers' tables, packed.

        :param flags: A bool for each option. A follower's come out true where any row of its table is.
        :param tables: The tables that the env gave, with an axis for each declared leader.
        """
        order, packed = self._order, []
        needs: dict[int, list[np.ndarray]] = defaultdict(list)
        for choice in reversed(order.linked):
            leaders, scope = order.leaders_of.get(choice, ()), self._scopes[choice]
            axes, own = (*leaders, choice), flags[self._layout.options_of(choice)]
            legal = _spread(own, (choice,), axes)
            if choice in tables:
                legal = legal & _spread(tables[choice], (*order.declared[choice], choice), axes)
            active = self._active.get(choice)
            if choice in needs:
                viable = reduce(np.logical_and, needs[choice])
                legal = legal & viable
                if active is not None:
                    usable = np.where(legal.any(-1, keepdims=True), legal, viable)
                    legal, active = np.where(active[..., None], legal, usable & (usable.cumsum(-1) == 1)), None
            own[:] = legal.reshape(-1, len(own)).any(0)
            if leaders:
                packed.append(np.packbits(np.broadcast_to(legal, order.table_shape(choice)), bitorder="little"))
            if scope:
                possible = _spread(np.asarray(legal.any(-1)), leaders, scope)
                last = scope[-1]
                need = possible if active is None else possible | ~active
                needs[last].append(_spread(need, scope, (*order.leaders_of.get(last, ()), last)))
        return np.concatenate(packed[::-1])

    def allowed(self, packed: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """Whether each follower's table allows its option, ``(batch, n_followers)``."""
        order = self._order
        rows = order.offsets + (choices[:, order.leaders] * order.strides).sum(2)
        return _read_bits(packed, rows + choices[:, order.followers])

    def choose_followers(self, packed: np.ndarray, scores: np.ndarray, choices: np.ndarray) -> None:
        """Give each follower in ``choices``, in turn, the best option that its table allows."""
        order = self._order
        tables = zip(order.followers.tolist(), order.leaders, order.strides, order.offsets, strict=True)
        for follower, leaders, strides, offset in tables:
            own = scores[:, self._layout.options_of(follower)]
            bits = offset + (choices[:, leaders] @ strides)[:, None] + np.arange(own.shape[1])
            choices[:, follower] = np.where(_read_bits(packed, bits), own, -np.inf).argmax(1)


def _read_bits(packed: np.ndarray, bits: np.ndarray) -> np.ndarray:
    return (packed[np.arange(len(packed))[:, None], bits >> 3] >> (bits & 7)) & 1 == 1


def _spread(table: np.ndarray, axes: Sequence[int], wanted: Sequence[int]) -> np.ndarray:
    """Arrange a table with an axis for each choice in ``axes`` to broadcast against one for ``wanted``."""
    if axes == wanted:
        return table
    shape = [table.shape[axes.index(choice)] if choice in axes else 1 for choice in wanted]
    return table.transpose([axes.index(choice) for choice in wanted if choice in axes]).reshape(shape)
