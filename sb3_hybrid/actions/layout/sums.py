"""
The ``sums_to`` option: leaves whose active elements add up to a total.

Functions that take ``xp`` work on NumPy arrays or on torch tensors, given that module.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from sb3_hybrid.actions.layout.active_when import Rules
from sb3_hybrid.actions.layout.bounds import FLOAT_LIMIT, is_spent, parse_pair
from sb3_hybrid.actions.layout.routing import take_in_rows
from sb3_hybrid.actions.layout.tree import Node, Tree, as_slice

SumsTo = Mapping[str, float | Sequence[float] | Mapping[str, Any]] | None

# A slot's weight rises from 0 to 1 as this power of its place in [-EDGE, EDGE]. Near the middle that is like a softmax.
POWER = 2
# The slots beyond it decode alike, so that a whole region of flat actions, and not one point, reaches each corner
EDGE = 0.9
# In place of a weight of 0, so that such elements share what the others cannot take
LEAST_WEIGHT = 1e-20
TINY = 1e-30
# Drawing a set of bits takes a table of their number times their total
MAX_COUNTS = 1_000_000


class Limits(NamedTuple):
    """What binds a sum: ``(..., size)`` for its elements, and ``(..., 1)`` for the total."""

    low: Any
    high: Any
    active: Any
    least: Any
    most: Any

    def room(self, xp: Any) -> tuple[Any, Any]:
        """The start and width of what each element can be, given that the others have to make up the total."""
        counted = self.active | ~self.active.any(-1)[..., None]  # an inactive leaf still meets its total, if it can
        low, high = self.low * counted, self.high * counted
        start = _clip(xp, self.least - (_total(high) - high), low, high)
        return start, _clip(xp, self.most - (_total(low) - low), start, high) - start


@dataclass(frozen=True)
class Sum:
    """
    A leaf, a slice of one or a line of one, whose active elements add up to between ``least`` and ``most``.

    :param path: Its key in ``sums_to``, which the lines along an ``axis`` share.
    :param numbers: Those of its elements among the parameters, in rising order.
    """

    node: Node
    path: str
    numbers: range
    axis: int | None
    least: float
    most: float

    @property
    def columns(self) -> slice:
        return as_slice(self.numbers)

    @property
    def size(self) -> int:
        return len(self.numbers)

    @property
    def name(self) -> str:
        return ("" if self.axis is None else "a line of ") + (repr(self.path) if self.path else "the action")

    @property
    def declared(self) -> Any:
        """Its value in ``sums_to``."""
        return [self.least, self.most] if self.axis is None else {"total": [self.least, self.most], "axis": self.axis}

    @property
    def is_integer(self) -> bool:
        return self.node.space.dtype.kind != "f"

    def decode(self, xp: Any, slots: Any, limits: Limits) -> Any:
        """Each element asks for its weight times its range. Scale the requests together until the total is met."""
        start, width = limits.room(xp)
        weight = (((slots / EDGE + 1) / 2).clip(0, 1) ** POWER).clip(min=LEAST_WEIGHT)
        total = _clip(xp, _total(start + width * weight), limits.least, limits.most)
        total = total.round() if self.is_integer else total
        share = (weight * _factor_for(xp, total - _total(start), weight, width)).clip(max=1)
        values = start + width * share * (share > 1e6 * LEAST_WEIGHT)
        values = _apportion(xp, values, total) if self.is_integer else values
        # An inactive element is as near 0 as it can be, so that an env may simply add up the whole Box
        return _clip(xp, values if self.axis is None else values * limits.active, limits.low, limits.high)

    def encode(self, values: np.ndarray, limits: Limits) -> np.ndarray:
        """The slots that decode to ``values``, if those meet the total."""
        start, width = limits.room(np)
        place = ((values - start) / np.maximum(width, TINY)).clip(0, 1) ** (1 / POWER) * (width > 0)
        # Only ratios count when the total is fixed. Centre the slots, where a new policy starts.
        typical = _total(place) / np.maximum(_total(place > 0), 1)
        scale = np.maximum(np.maximum(2 * typical, place.max(-1, keepdims=True)), TINY)
        place = np.where(limits.least == limits.most, place / scale, place)
        return np.where(place > 0, EDGE * (2 * place - 1), -1)

    def check_reach(self, limits: Limits) -> None:
        """Refuse limits within which the active elements cannot meet the total."""
        low, high, active = limits.low * limits.active, limits.high * limits.active, limits.active
        rounding = 0 if self.is_integer else 2 * np.finfo(self.node.space.dtype).eps
        too_high = _total(low - rounding * abs(low)) > limits.most
        too_low = _total(high + rounding * abs(high)) < limits.least
        for row in map(tuple, np.argwhere((too_high | too_low)[..., 0] & active.any(-1))):
            least, most = (np.broadcast_to(end, too_low.shape)[row][0] for end in (limits.least, limits.most))
            raise ValueError(
                f"sums_to: {self.name} must add up to {range_text(least, most)}, but the limits of its "
                f"{active[row].sum()} active element(s) allow only {low[row].sum():g} to {high[row].sum():g}. "
                "Widen the limits or the total."
            )

    def check_values(self, values: np.ndarray, active: np.ndarray, least: float, most: float) -> None:
        """Refuse one action's values if they miss the total by more than rounding."""
        total = values[active].sum()
        rounding = 0 if self.is_integer else max(1e-5, 4 * np.finfo(self.node.space.dtype).eps)
        slack = rounding * max(abs(values[active]).sum(), TINY)
        if active.any() and not least - slack <= total <= most + slack:
            raise ValueError(
                f"The values of {self.name} add up to {total:g}, and must add up to {range_text(least, most)}."
            )


class ShiftedSum(Sum):
    """The decoding of format 2, for models saved with it: all elements move by the same share of their ranges."""

    STRETCH = 1.5

    def decode(self, xp: Any, slots: Any, limits: Limits) -> Any:
        start, width = limits.room(xp)
        share = (self.STRETCH * slots + 1) / 2
        base = _total(start)
        rise = _clip(xp, base + _total(width * share.clip(0, 1)), limits.least, limits.most) - base
        # Solve sum(width * clip(share + shift, 0, 1)) = rise, which is piecewise linear in the shift
        kinks = xp.concatenate([-share, 1 - share], -1)
        order = kinks.argsort(-1)
        kinks = take_in_rows(kinks, order)
        slopes = take_in_rows(xp.concatenate([width, -width], -1), order).cumsum(-1)[..., :-1]
        gaps = kinks[..., 1:] - kinks[..., :-1]
        gains = (slopes * gaps).clip(min=TINY)
        crossed = xp.minimum((rise - gains.cumsum(-1) + gains).clip(min=0), gains) / gains
        shift = kinks[..., :1] + _total(gaps * crossed)
        return _clip(xp, start + width * (share + shift).clip(0, 1), limits.low, limits.high)

    def encode(self, values: np.ndarray, limits: Limits) -> np.ndarray:
        start, width = limits.room(np)
        return (2 * (values - start) - width) / np.maximum(self.STRETCH * width, TINY)


class BitSum(Sum):
    """Bits, of whose active ones between ``least`` and ``most`` are 1. Their ``numbers`` are among the choices."""

    def pick(self, xp: Any, gains: Any, active: Any, least: Any, most: Any) -> Any:
        """The legal set with the greatest sum of ``gains``, as flags. If none is legal, the nearest."""
        gains = xp.where(active, gains, -1 / TINY)
        count = _clip(xp, _total(gains > 0), least, most)
        return ((-gains).argsort(1).argsort(1) < count) & active


def range_text(least: float, most: float) -> str:
    return f"{least:g}" if least == most else f"between {least:g} and {most:g}"


def _total(values: Any) -> Any:
    return values.sum(-1)[..., None]


def _clip(xp: Any, values: Any, low: Any, high: Any) -> Any:
    return xp.minimum(xp.maximum(values, low), high)


def _factor_for(xp: Any, rise: Any, weight: Any, width: Any) -> Any:
    """Solve ``sum(width * min(factor * weight, 1)) = rise``, by trying each number of the heaviest as full."""
    order = weight.argsort(-1)
    width = take_in_rows(width, order)
    widths, requests = width.cumsum(-1), (width * take_in_rows(weight, order)).cumsum(-1)
    return xp.amax((rise - (widths[..., -1:] - widths)) / requests.clip(min=TINY), -1)[..., None].clip(min=0)


def _apportion(xp: Any, values: Any, total: Any) -> Any:
    """Round down, and give what is left of the total to the largest remainders."""
    whole = xp.floor(values)
    # The tilt gives ties to the first, however a backend sorts
    tilted = whole - values + 1e-6 / values.shape[-1] * xp.ones_like(values).cumsum(-1)
    return whole + (tilted.argsort(-1).argsort(-1) < total - _total(whole))


def by_path(totals: Sequence[Sum]) -> dict[str, slice]:
    """Where each key of ``sums_to`` lies among the totals: one, or one for each line."""
    found: dict[str, slice] = {}
    for index, total in enumerate(totals):
        found[total.path] = slice(found[total.path].start if total.path in found else index, index + 1)
    return found


def parse_sums(tree: Tree, rules: Rules, sums_to: SumsTo, weighted: bool = True) -> list[Sum]:
    """:param weighted: False for the decoding of format 2."""
    if not isinstance(sums_to, Mapping | None):
        raise TypeError(f'sums_to is {sums_to!r}. Give each leaf its total, as in {{"shares": 1.0}}.')
    sums: list[list[Sum]] = []
    for path, given in (sums_to or {}).items():
        part, argument = tree.find(path, "sums_to"), f"sums_to[{path!r}]"
        if (node := part.node).kind not in ("parameter", "bit") or not (part.is_whole or part.shape) or not node.size:
            raise ValueError(f"sums_to: {path!r} is not a whole Box or MultiBinary. Name one, or a slice of one.")
        if any(set(part.numbers) & set(line.numbers) for lines in sums if lines[0].node is node for line in lines):
            raise ValueError(f"sums_to: {path!r} overlaps another of its keys. A number can have only one total.")
        given, axis = _parse_axis(given, part.shape, argument) if isinstance(given, Mapping) else (given, None)
        numbers = np.sort(part.numbers).reshape(part.shape)
        lines = numbers.reshape(1, -1) if axis is None else np.moveaxis(numbers, axis, -1).reshape(-1, part.shape[axis])
        step, ends = int(np.diff(lines[0]).max(initial=1)), parse_total(node, given, argument)
        kind = BitSum if node.kind == "bit" else ShiftedSum if node.space.dtype.kind == "f" and not weighted else Sum
        sums.append([kind(node, part.path, range(line[0], line[-1] + 1, step), axis, *ends) for line in lines.tolist()])
        limits = getattr(node.space, "low", np.zeros(node.size)), getattr(node.space, "high", np.ones(node.size))
        low, high = (np.ravel(end).astype(np.float64)[lines - node.first] for end in limits)
        if node.kind == "bit":
            _check_bits(sums[-1][0], low < high)
        if len(set(rules.of_node(node))) > 1:  # any element may be left out, until an action says which
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        sums[-1][0].check_reach(Limits(low, high, np.ones(low.shape, bool), *ends))
    sums.sort(key=lambda lines: (lines[0].node.kind == "bit", lines[0].numbers.start))
    return [total for lines in sums for total in lines]


def _parse_axis(given: Mapping[str, Any], shape: tuple[int, ...], argument: str) -> tuple[Any, int]:
    if given.keys() != {"total", "axis"} or not isinstance(given["axis"], Integral):
        raise ValueError(f'{argument} is {given!r}. For a total on each line, give both: {{"total": 1.0, "axis": 1}}.')
    if not -len(shape) <= int(given["axis"]) < len(shape):
        raise ValueError(f"{argument} has the axis {given['axis']}, but its shape is {shape}. Count the axes from 0.")
    return given["total"], int(given["axis"]) % len(shape)


def _check_bits(total: Sum, is_free: np.ndarray) -> None:
    if not is_free.all():
        raise ValueError(f"sums_to: {total.name} has a bit that is pinned. Free it, and fix it with a mask.")
    if is_free.size * min(total.most, total.size) > MAX_COUNTS:
        raise ValueError(
            f"sums_to: {is_free.size:,} bits times a total of {total.most:,.0f} pass the limit of {MAX_COUNTS:,}. "
            f"Split {total.node.name} into several leaves."
        )


def parse_total(node: Node, given: Any, argument: str, within: Sum | None = None) -> tuple[float, float]:
    """
    The least and the most that a total may be, rounded inward for integers.

    :param within: The declaration, if this is one step's total, which may be infinite.
    """
    pair = given if isinstance(given, list | tuple) or np.size(given) > 1 else (given, given)
    if within is not None and all(isinstance(end, Real | np.ndarray) and np.asarray(end).size == 1 for end in pair):
        pair = [min(max(np.asarray(end).item(), -FLOAT_LIMIT), FLOAT_LIMIT) for end in pair]
        pair = [0 if within.least == 0 and is_spent(end, within.most) else end for end in pair]
    least, most = parse_pair(pair, argument)
    if node.space.dtype.kind != "f":
        least, most = np.ceil(least) + 0, np.floor(most)
        if least > most:
            raise ValueError(f"{argument} is {given!r}, but {node.name} adds up to whole numbers. Include one.")
    return float(least), float(most)
