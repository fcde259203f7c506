"""
The ``sums_to`` option: Boxes whose active elements add up to a total.

Functions that take ``xp`` work on NumPy arrays or on torch tensors, given that module.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.active_when import Rules
from sb3_hybrid.actions.layout.bounds import parse_pair
from sb3_hybrid.actions.layout.routing import take_in_rows
from sb3_hybrid.actions.layout.tree import Node, Tree

SumsTo = Mapping[str, float | Sequence[float]] | None

# Slots reach beyond their ranges, so that a whole region of flat actions, and not one point, decodes to each corner
STRETCH = 1.5
TINY = 1e-30


@dataclass(frozen=True)
class Sum:
    """
    A Box whose active elements add up to between ``least`` and ``most``.

    In the methods, ``low`` and ``high`` are the elements' current limits and ``active`` says which count. Each is
    ``(batch, node.size)``.
    """

    node: Node
    least: float
    most: float

    @property
    def columns(self) -> slice:
        """Its place among the parameters."""
        return slice(self.node.first, self.node.first + self.node.size)

    @property
    def text(self) -> str:
        return f"{self.least:g}" if self.least == self.most else f"between {self.least:g} and {self.most:g}"

    def decode(self, xp: Any, slots: Any, low: Any, high: Any, active: Any) -> Any:
        """Move all elements by the same share of their ranges, stopping each at its limits, until the total is met."""
        counted = _counted(active)
        start, width = self._feasible_ranges(xp, low, high, counted)
        share = (STRETCH * slots + 1) / 2
        base = _total(start)
        rise = (base + _total(width * share.clip(0, 1))).clip(self.least, self.most) - base
        values = start + width * (share + _shift_for(xp, rise, share, width)).clip(0, 1)
        # An inactive element is as near 0 as it can be, so that an env may simply add up the whole Box
        return xp.minimum(xp.maximum(values, low), high)

    def encode(self, values: np.ndarray, low: np.ndarray, high: np.ndarray, active: np.ndarray) -> np.ndarray:
        """The slots that decode to ``values``, if those meet the total."""
        start, width = self._feasible_ranges(np, low, high, _counted(active))
        return (2 * (values - start) - width) / np.maximum(STRETCH * width, TINY)

    def check_reach(self, low: np.ndarray, high: np.ndarray, active: np.ndarray) -> None:
        """Refuse limits within which the active elements cannot meet the total."""
        rounding = 2 * np.finfo(self.node.space.dtype).eps
        least, most = _total(low * active), _total(high * active)
        too_high = least - rounding * _total(abs(low) * active) > self.most
        too_low = most + rounding * _total(abs(high) * active) < self.least
        for row in np.flatnonzero((too_high | too_low)[:, 0] & active.any(1)):
            raise ValueError(
                f"sums_to: {self.node.name} must add up to {self.text}, but the limits of its {active[row].sum()} "
                f"active element(s) allow only {least[row, 0]:g} to {most[row, 0]:g}. Widen the limits or the total."
            )

    def check_values(self, values: np.ndarray, active: np.ndarray) -> None:
        """Refuse one action's values if they miss the total by more than rounding."""
        total = values[active].sum()
        slack = max(1e-5, 4 * np.finfo(self.node.space.dtype).eps) * max(abs(values[active]).sum(), TINY)
        if active.any() and not self.least - slack <= total <= self.most + slack:
            raise ValueError(f"The values of {self.node.name} add up to {total:g}, and must add up to {self.text}.")

    def _feasible_ranges(self, xp: Any, low: Any, high: Any, counted: Any) -> tuple[Any, Any]:
        """The start and width of what each element can be, given that the others have to make up the total."""
        low, high = low * counted, high * counted
        start = xp.minimum(xp.maximum(low, self.least - (_total(high) - high)), high)
        stop = xp.maximum(xp.minimum(high, self.most - (_total(low) - low)), start)
        return start, stop - start


def _total(values: Any) -> Any:
    return values.sum(1)[:, None]


def _counted(active: Any) -> Any:
    """A Box that is wholly inactive still meets its total, if it can."""
    return active | ~active.any(1)[:, None]


def _shift_for(xp: Any, rise: Any, share: Any, width: Any) -> Any:
    """Solve ``sum(width * clip(share + shift, 0, 1)) = rise``. The sum is piecewise linear in the shift."""
    kinks = xp.concatenate([-share, 1 - share], 1)
    order = kinks.argsort(1)
    kinks = take_in_rows(kinks, order)
    slopes = take_in_rows(xp.concatenate([width, -width], 1), order).cumsum(1)[:, :-1]
    gaps = kinks[:, 1:] - kinks[:, :-1]
    gains = (slopes * gaps).clip(min=TINY)
    crossed = xp.minimum((rise - gains.cumsum(1) + gains).clip(min=0), gains) / gains
    return kinks[:, :1] + _total(gaps * crossed)


def parse_sums(tree: Tree, rules: Rules, sums_to: SumsTo) -> list[Sum]:
    if not isinstance(sums_to, Mapping | None):
        raise TypeError(f'sums_to is {sums_to!r}. Give each Box its total, as in {{"shares": 1.0}}.')
    sums = []
    for path, given in (sums_to or {}).items():
        node, element = tree.find(path, "sums_to")
        if node.kind != "parameter" or node.space.dtype.kind != "f" or element is not None or not node.size:
            raise ValueError(f"sums_to: {path!r} is not a whole float Box. Put the values to add up in one.")
        pair = given if isinstance(given, list | tuple) or np.ndim(given) else (given, given)
        total = Sum(node, *parse_pair(pair, f"sums_to[{path!r}]").tolist())
        low, high = (np.ravel(end).astype(np.float64)[None] for end in (node.space.low, node.space.high))
        if len(set(rules.of_node(node))) > 1:  # any element may be left out, until an action says which
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        total.check_reach(low, high, np.ones(low.shape, bool))
        sums.append(total)
    return sorted(sums, key=lambda total: total.node.first)
