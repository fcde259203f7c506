"""Parameters from their slots in [-1, 1] to native units, and back."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sb3_hybrid.actions.layout.active_when import Rules
from sb3_hybrid.actions.layout.routing import RuleTable
from sb3_hybrid.actions.layout.sums import Limits, Sum, by_path


class _Lines(NamedTuple):
    """The sums of one key of ``sums_to``, which are worked out together. ``at`` is their place among the totals."""

    total: Sum
    at: slice
    columns: Any
    table: RuleTable[Any]
    rule: Any

    @classmethod
    def of(cls, sums: list[Sum], at: slice, rules: Rules) -> "_Lines":
        numbers = np.array([total.numbers for total in sums])
        table, rule = RuleTable.build([rules.complete(rules.of_parameter[each]) for each in numbers.flat])
        return cls(sums[0], at, numbers, table, rule.reshape(numbers.shape))

    def convert(self, function: Callable[[np.ndarray], Any]) -> "_Lines":
        return self._replace(
            columns=function(self.columns), table=self.table.convert(function), rule=function(self.rule)
        )

    def limits(self, low: Any, high: Any, active: Any, totals: Any) -> Limits:
        least, most = totals[:, 0, self.at, None], totals[:, 1, self.at, None]
        return Limits(low[:, self.columns], high[:, self.columns], active, least, most)


class Scaling:
    """
    Scales slots onto the declared or the current ranges, and makes sums meet their totals.

    :meth:`decode` serves NumPy and torch, so that an exported graph computes what the wrapper does. ``bounds`` is
    always None or ``(batch, 2, n_parameters)``: the current lows and highs, within the declared ranges. So is
    ``totals``, with a column for each sum.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, is_integer: np.ndarray, sums: list[Sum], rules: Rules):
        # An integer i owns [i, i + 1), which gives the ends the same share as the rest
        half_range = (high + is_integer - low) / 2
        middle = low + half_range
        # Where rounding would leave ±1 short of an end, scale by a few ulps more; clipping then lands on it
        short = (middle + half_range < high) | (middle - half_range > low)
        scale = half_range + 4 * np.spacing(np.maximum(np.abs(low), np.abs(high))) * short
        scale[scale == 0] = np.finfo(np.float64).tiny  # 0 * inf would be NaN
        # As rows: NumPy is twice as quick on a single action when it need not broadcast
        self.rows: tuple[Any, ...] = tuple(row[None] for row in (scale, middle, low, high, is_integer))
        self._has_integers = bool(is_integer.any())
        self._sums = [_Lines.of(sums[at], at, rules) for at in by_path(sums).values()]
        self._bounds = np.array([[low, high]])
        self._totals = np.array([[[total.least for total in sums], [total.most for total in sums]]])

    def convert(self, function: Callable[[np.ndarray], Any]) -> "Scaling":
        """Return a copy with ``function`` applied to each array."""
        converted = copy.copy(self)
        converted.rows = tuple(map(function, self.rows))
        converted._sums = [lines.convert(function) for lines in self._sums]
        converted._totals = function(self._totals)
        return converted

    def decode(self, xp: Any, slots: Any, choices: Any, bounds: Any = None, totals: Any = None) -> Any:
        """
        Return ``(batch, n_parameters)`` values in native units.

        :param xp: ``numpy`` or ``torch``. Only NumPy refuses a total that is out of reach; a graph cannot raise.
        :param slots: The parameters' slots, in the precision to compute in.
        """
        scale, middle, low, high, is_integer = self.rows
        if bounds is None:
            values = slots * scale + middle
        else:
            low, high = bounds[:, 0], bounds[:, 1]
            share = (slots.clip(-1, 1) + 1) / 2
            values = low * (1 - share) + (high + is_integer) * share
        if self._has_integers:
            values = xp.where(is_integer, xp.floor(values), values)
        values = xp.minimum(xp.maximum(values, low), high)
        if xp is np and self._sums and self._decode_sums(values, slots, choices, bounds, totals):
            return values
        for (total, _, columns, *_), limits in self._limits(choices, low, high, totals):
            if xp is np:
                total.check_reach(limits)
            values[:, columns] = total.decode(xp, slots[:, columns].clip(-1, 1), limits)
        return values

    def _decode_sums(self, values: np.ndarray, slots: np.ndarray, choices: np.ndarray, *limits: Any) -> bool:
        """Decode them in compiled code. False leaves it to NumPy, which also says what is out of reach."""
        if (decode := _compiled_decoding()) is None or any(type(lines.total) is not Sum for lines in self._sums):
            return False
        bounds, totals = (
            own if each is None else each for each, own in zip(limits, (self._bounds, self._totals), strict=True)
        )
        arrays = [values, *(np.ascontiguousarray(each, np.float64) for each in (slots, bounds, totals))]
        for total, at, columns, table, rule in self._sums:
            active = table.rules_hold(choices).take(rule, 1) if len(table.rule_size) > 1 else rule[None] == 0
            if not decode(*arrays, columns, active, at.start, total.is_integer, total.axis is not None):
                return False
        return True

    def encode(self, values: np.ndarray, choices: np.ndarray, bounds: Any = None, totals: Any = None) -> np.ndarray:
        """Return the slots that decode to ``values``, or to the nearest values in range."""
        *_, low, high, is_integer = self.rows
        if bounds is not None:
            low, high = bounds[:, 0], bounds[:, 1]
        half_range = (high + is_integer - low) / 2
        offsets = np.clip(values, low, high) + is_integer / 2 - (low + half_range)
        slots = offsets / np.where(half_range > 0, half_range, 1)
        for (total, _, columns, *_), limits in self._limits(choices, low, high, totals):
            slots[:, columns] = total.encode(values[:, columns], limits)
        return slots.clip(-1, 1)

    def check_reach(self, bounds: Any, totals: Any) -> None:
        """Refuse totals that are out of reach. Those of elements with rules have to wait for an action."""
        low, high = self.rows[2:4] if bounds is None else (bounds[:, 0], bounds[:, 1])
        totals = self._totals if totals is None else totals
        for lines in (lines for lines in self._sums if not lines.rule.any()):
            active = np.ones((max(len(low), len(totals)), *lines.rule.shape), bool)
            lines.total.check_reach(lines.limits(low, high, active, totals))

    def _limits(self, choices: Any, low: Any, high: Any, totals: Any) -> Iterator[tuple[_Lines, Limits]]:
        for lines in self._sums:
            active = lines.table.rules_hold(choices)[:, lines.rule]
            yield lines, lines.limits(low, high, active, self._totals if totals is None else totals)


@functools.cache
def _compiled_decoding() -> Any:
    try:
        from sb3_hybrid.actions.layout.compiled_sums import decode_lines
    except ImportError:  # of Numba
        return None
    return decode_lines
