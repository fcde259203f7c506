"""The twin of :mod:`sb3_hybrid.distributions.sets`, for one observation at a time."""

import math

import numpy as np

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.distributions.tensor_layout import MASKED
from sb3_hybrid.fast.compiler import inline, routine
from sb3_hybrid.fast.inputs import Inputs
from sb3_hybrid.fast.routing import Actions, is_active
from sb3_hybrid.fast.structs import DoubleMatrix, Doubles, Indices, Struct, Vector

OFF, ON, FREE = range(3)


class Sets(Struct):
    """
    Room for the tables of all sets. Bit ``choice`` of set ``s`` has the row ``choice - first[s] + start[s]`` in those.
    """

    choice_set: Indices  # or -1
    first: Indices
    size: Indices
    widest: Indices
    start: Indices
    declared: DoubleMatrix  # the least and the most
    column: Indices  # among moving totals
    state: Indices
    gains: Doubles
    before: Indices  # how many free bits before each are 1
    counted: Indices  # for each set, the bits up to which that is known
    ways: DoubleMatrix
    slopes: DoubleMatrix  # the loss's gradient by those

    def __init__(self, layout: Layout):
        self.first = np.array([bits.node.first for bits in layout.sets], np.int64)
        self.size = np.array([bits.node.size for bits in layout.sets], np.int64)
        self.widest = np.array([min(bits.most, bits.node.size) for bits in layout.sets], np.int64)
        self.start, self.counted = np.cumsum(self.size + 1) - self.size - 1, np.zeros_like(self.size)
        self.column = np.arange(len(layout.sums), len(layout.totals))
        self.declared = np.ascontiguousarray(layout.declared_totals[:, self.column], np.float64)
        self.choice_set = np.full(layout.routing.n_choices, -1)
        for number, bits in enumerate(layout.sets):
            self.choice_set[bits.columns] = number
        n_rows = int((self.size + 1).sum())
        self.state, self.before = np.zeros((2, n_rows), np.int64)
        self.gains, (self.ways, self.slopes) = np.zeros(n_rows), np.zeros((2, n_rows, self.widest.max(initial=0) + 2))


@inline
def _log_sum(first: float, second: float, best_only: bool) -> float:
    high, gap = max(first, second), abs(first - second)
    return max(high if best_only or gap > 30 else high + math.log1p(math.exp(-gap)), MASKED)


@routine
def prepare(
    sets: Sets, logits: Vector, inputs: Inputs, row: int, actions: Actions, setting: int, best_only: bool
) -> None:
    """
    Fill the tables, once the choices outside the sets are in ``actions``.

    :param best_only: Count only the best way to finish, so that taking each bit's best option gives the best set.
    """
    for number in range(len(sets.first)):
        start, size, n_forced, n_free = sets.start[number], sets.size[number], 0, 0
        for bit in range(size):
            choice = sets.first[number] + bit
            option = actions.tables.choice_first_option[choice]
            masked = option < inputs.flags.shape[1]
            may_rest, may_rise = (
                not masked or inputs.flags[row, option] != 0,
                not masked or inputs.flags[row, option + 1] != 0,
            )
            state = OFF if not (may_rise and is_active(actions, setting, choice)) else FREE if may_rest else ON
            sets.state[start + bit], sets.gains[start + bit] = state, logits[option + 1] - logits[option]
            n_forced, n_free = n_forced + (state == ON), n_free + (state == FREE)
        least, most = sets.declared[0, number], sets.declared[1, number]
        n_totals = inputs.totals.shape[1] // 2
        if n_totals:
            least, most = inputs.totals[row, sets.column[number]], inputs.totals[row, n_totals + sets.column[number]]
        least, most = min(max(least - n_forced, 0), n_free), max(most - n_forced, 0)
        ways, widest = sets.ways[start:], sets.widest[number]
        for count in range(widest + 2):
            ways[size, count] = 0.0 if least <= count <= min(most, widest) else MASKED
        for bit in range(size - 1, -1, -1):
            for count in range(widest + 2):
                ways[bit, count] = ways[bit + 1, count]
            if sets.state[start + bit] == FREE:
                for count in range(min(widest, bit) + 1):
                    raised = sets.gains[start + bit] + ways[bit + 1, count + 1]
                    ways[bit, count] = _log_sum(ways[bit + 1, count], raised, best_only)
        sets.counted[number], sets.before[start] = 0, 0


@routine
def read_logits(sets: Sets, choice: int, actions: Actions, row: int, logits: Vector) -> None:
    """Score a bit's two options, given the bits before it in ``actions``."""
    number = sets.choice_set[choice]
    first, start = sets.first[number], sets.start[number]
    for bit in range(sets.counted[number], choice - first):
        raised = sets.state[start + bit] == FREE and actions.choices[row, first + bit] == 1
        sets.before[start + bit + 1] = min(sets.before[start + bit] + raised, sets.widest[number])
    sets.counted[number], at = max(sets.counted[number], choice - first), start + choice - first
    if sets.state[at] == FREE:
        rests, rises = sets.ways[at + 1, sets.before[at]], sets.ways[at + 1, sets.before[at] + 1] + sets.gains[at]
        highest = max(rests, rises)  # before they are rounded to float32
        logits[0], logits[1] = max(rests - highest, MASKED), max(rises - highest, MASKED)
    else:
        logits[sets.state[at]], logits[1 - sets.state[at]] = 0, MASKED


@routine
def add_slope(sets: Sets, choice: int, slope: float) -> bool:
    """Take in the gradient by the lead of a bit's 1 over its 0. Return whether that depends on its own gain."""
    number = sets.choice_set[choice]
    at = sets.start[number] + choice - sets.first[number]
    if sets.state[at] == FREE:
        sets.slopes[at + 1, sets.before[at] + 1] += slope
        sets.slopes[at + 1, sets.before[at]] -= slope
    return sets.state[at] == FREE


@routine
def carry_back(sets: Sets, actions: Actions, deltas: Vector) -> None:
    """Carry the slopes through the tables to the logits' ``deltas``, and clear them."""
    for number in range(len(sets.first)):
        start, widest = sets.start[number], sets.widest[number]
        ways, slopes = sets.ways[start:], sets.slopes[start:]
        for bit in range(sets.size[number]):
            by_gain = 0.0
            for count in range(widest + 2):
                slope, slopes[bit, count], raised = slopes[bit, count], 0, 0.0
                if slope != 0 and sets.state[start + bit] == FREE and count <= widest and ways[bit, count] > MASKED / 2:
                    raised = slope * math.exp(sets.gains[start + bit] + ways[bit + 1, count + 1] - ways[bit, count])
                    slopes[bit + 1, count + 1] += raised
                slopes[bit + 1, count] += slope - raised
                by_gain += raised
            option = actions.tables.choice_first_option[sets.first[number] + bit]
            deltas[option] -= by_gain
            deltas[option + 1] += by_gain
        for count in range(widest + 2):
            slopes[sets.size[number], count] = 0
