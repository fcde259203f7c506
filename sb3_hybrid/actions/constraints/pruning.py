"""Masks for choices that are drawn in turn: no option is left legal that leads to a dead end."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout

# On small arrays, ndarray.any spends as long again in Python
_any = np.logical_or.reduce


class _Link(NamedTuple):
    """
    A follower or a leader.

    :param scope: The choices that it depends on, as leaders or through ``active_when``, in the order of drawing.
    :param index: Takes its options from a batch of flags, with an axis for each leader.
    :param shape: That of its table.
    :param active: Under which options of the ``scope`` it is active, or None for all.
    """

    choice: int
    leaders: tuple[int, ...]
    scope: tuple[int, ...]
    index: Any
    shape: tuple[int, ...]
    active: np.ndarray | None

    @classmethod
    def of(cls, choice: int, layout: Layout, position: Mapping[int, int]) -> "_Link":
        order, conditions = layout.draw_order, layout.rules.conditions(choice)
        leaders = order.leaders_of.get(choice, ())
        scope = tuple(sorted({*leaders, *conditions}, key=position.__getitem__))
        holds = [
            _spread(np.isin(np.arange(layout.tree.choices[other].n), options)[None], (other,), scope)
            for other, options in conditions.items()
        ]
        index = slice(None), *[None] * len(leaders), layout.options_of(choice)
        active = reduce(np.logical_and, holds) if holds else None
        return cls(choice, leaders, scope, index, order.table_shape(choice), active)


class Pruner:
    """
    Works from the last choice drawn to the first. Each tells the last choice that it depends on which combinations
    leave it a legal option.

    An inactive leader is left one option, the first that works, so that it adds nothing random to what follows.
    """

    def __init__(self, layout: Layout):
        layout.draw_order.check_size("the followers' masks")
        self._layout, self._order = layout, layout.draw_order
        position = {choice: index for index, choice in enumerate(self._order.linked)}
        self._links = [_Link.of(choice, layout, position) for choice in reversed(self._order.linked)]

    def __call__(self, flags: np.ndarray, tables: Mapping[int, np.ndarray]) -> np.ndarray:
        """
        Prune a batch of flags in place, and return the followers' tables, packed.

        :param flags: A bool for each option. A follower's come out true where any row of its table is.
        :param tables: The tables that the envs gave, with an axis for each declared leader.
        """
        order, packed = self._order, []
        needs: dict[int, list[np.ndarray]] = defaultdict(list)
        for choice, leaders, scope, index, shape, active in self._links:
            legal = np.empty((len(flags), *shape), bool)
            legal[:] = flags[index]
            if choice in tables:
                legal &= _spread(tables[choice], (*order.declared[choice], choice), (*leaders, choice))
            if choice in needs:
                viable = reduce(np.logical_and, needs[choice])
                legal &= viable
                if active is not None:
                    usable = np.where(legal.any(-1, keepdims=True), legal, viable)
                    legal, active = np.where(active[..., None], legal, usable & (usable.cumsum(-1) == 1)), None
            flags[index] = _any(legal, tuple(range(1, 1 + len(leaders))), keepdims=True) if leaders else legal
            if leaders:
                packed.append(np.packbits(legal.reshape(len(legal), -1), 1, "little"))
            if scope:
                possible, last = _spread(_any(legal, -1), leaders, scope), scope[-1]
                need = possible if active is None else possible | ~active
                needs[last].append(_spread(need, scope, (*order.leaders_of.get(last, ()), last)))
        return np.concatenate(packed[::-1], 1)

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
    """Arrange a batch of tables with an axis for each choice in ``axes`` to broadcast against one for ``wanted``."""
    if axes == wanted:
        return table
    shape = [table.shape[1 + axes.index(choice)] if choice in axes else 1 for choice in wanted]
    return table.transpose(0, *(1 + axes.index(choice) for choice in wanted if choice in axes)).reshape(-1, *shape)
