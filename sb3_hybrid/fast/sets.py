""":mod:`sb3_hybrid.distributions.sets` in the engine, for one observation at a time."""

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
    Room for the tables of all sets.

    Bit ``b`` of set ``s`` is the choice ``first[s] + b * step[s]``, and has their row ``start[s] + b``.
    """

    choice_set: Indices  # or -1
    choice_bit: Indices
    first: Indices
    step: Indices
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
        self.first = np.array([bits.numbers.start for bits in layout.sets], np.int64)
        self.step = np.array([bits.numbers.step for bits in layout.sets], np.int64)
        self.size = np.array([bits.size for bits in layout.sets], np.int64)
        self.widest = np.array([min(bits.most, bits.size) for bits in layout.sets], np.int64)
        self.start, self.counted = np.cumsum(self.size + 1) - self.size - 1, np.zeros_like(self.size)
        self.column = np.arange(len(layout.sums), len(layout.totals))
        self.declared = np.ascontiguousarray(layout.declared_totals[:, self.column], np.float64)
        self.choice_set, self.choice_bit = np.full((2, layout.routing.n_choices), -1)
        for number, bits in enumerate(layout.sets):
            self.choice_set[bits.columns], self.choice_bit[bits.columns] = number, np.arange(bits.size)
        n_rows = int((self.size + 1).sum())
        self.state, self.before = np.zeros((2, n_rows), np.int64)
        self.gains, (self.ways, self.slopes) = np.zeros(n_rows), np.zeros((2, n_rows, self.widest.max() + 2))


@inline
def _log_sum(first: float, second: float, best_only: bool) -> float:
    high, gap = max(first, second), abs(first - second)
    return max(high if best_only or gap > 30 else high + math.log1p(math.exp(-gap)), MASKED)


@inline
def starts_at(sets: Sets | None, choice: int) -> bool:
    return sets is not None and choice == sets.first[0]


@routine
def prepare(
    sets: Sets | None, logits: Vector, inputs: Inputs, row: int, actions: Actions, setting: int, best_only: bool
) -> None:
    """
    Fill the tables, once the choices outside the sets are in ``actions``.

    :param best_only: Count only the best way to finish, so that taking each bit's best option gives the best set.
    """
    if sets is None:
        return
    for number in range(len(sets.first)):
        start, size, n_forced, n_free = sets.start[number], sets.size[number], 0, 0
        for bit in range(size):
            choice = sets.first[number] + bit * sets.step[number]
            option = actions.tables.choice_first_option[choice]
            masked = option < inputs.flags.shape[1]
            allows_0 = not masked or inputs.flags[row, option] != 0
            allows_1 = not masked or inputs.flags[row, option + 1] != 0
            state = OFF if not (allows_1 and is_active(actions, setting, choice)) else FREE if allows_0 else ON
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
def read_logits(sets: Sets | None, choice: int, actions: Actions, row: int, logits: Vector) -> bool:
    """If a choice is a bit of a set, score its two options, given the bits before it in ``actions``."""
    if sets is None or sets.choice_set[choice] < 0:
        return False
    number = sets.choice_set[choice]
    first, start, own = sets.first[number], sets.start[number], sets.choice_bit[choice]
    for bit in range(sets.counted[number], own):
        raised = sets.state[start + bit] == FREE and actions.choices[row, first + bit * sets.step[number]] == 1
        sets.before[start + bit + 1] = min(sets.before[start + bit] + raised, sets.widest[number])
    sets.counted[number], at = max(sets.counted[number], own), start + own
    if sets.state[at] == FREE:
        rests, rises = sets.ways[at + 1, sets.before[at]], sets.ways[at + 1, sets.before[at] + 1] + sets.gains[at]
        highest = max(rests, rises)  # before they are rounded to float32
        logits[0], logits[1] = max(rests - highest, MASKED), max(rises - highest, MASKED)
    else:
        logits[sets.state[at]], logits[1 - sets.state[at]] = 0, MASKED
    return True


@routine
def add_slope(sets: Sets | None, choice: int, slopes: Vector) -> bool:
    """Take in the gradient by a choice's scores. Return whether those depend on its own logits."""
    if sets is None or sets.choice_set[choice] < 0:
        return True
    number, slope = sets.choice_set[choice], slopes[1]
    at = sets.start[number] + sets.choice_bit[choice]
    if sets.state[at] == FREE:
        sets.slopes[at + 1, sets.before[at] + 1] += slope
        sets.slopes[at + 1, sets.before[at]] -= slope
    return sets.state[at] == FREE


@routine
def backward(sets: Sets | None, actions: Actions, logit_gradients: Vector) -> None:
    """Backpropagate the tables' gradients to the logits, and clear them."""
    if sets is None:
        return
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
            option = actions.tables.choice_first_option[sets.first[number] + bit * sets.step[number]]
            logit_gradients[option] -= by_gain
            logit_gradients[option + 1] += by_gain
        for count in range(widest + 2):
            slopes[sets.size[number], count] = 0
