"""``Sum.decode`` as one loop. On a few actions, NumPy's forty calls take longer than the network does."""

import numpy as np

from sb3_hybrid.actions.layout.sums import EDGE, LEAST_WEIGHT, POWER, TINY
from sb3_hybrid.utils.compiling import compile_cached


@compile_cached
def decode_lines(
    values: np.ndarray,
    slots: np.ndarray,
    bounds: np.ndarray,
    totals: np.ndarray,
    columns: np.ndarray,
    active: np.ndarray,
    first_total: int,
    is_integer: bool,
    has_axis: bool,
) -> bool:
    """
    Write the lines that are the rows of ``columns`` into ``values``. Return whether all their totals are in reach.

    ``bounds``, ``totals`` and ``active``, which has a batch axis and then that shape, may each be a batch of one.
    """
    size, is_in_reach = columns.shape[1], True
    start, width, weight, result = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for row, line in np.ndindex(len(values), len(columns)):
        low, high, flags = bounds[row % len(bounds), 0], bounds[row % len(bounds), 1], active[row % len(active), line]
        least, most = totals[row % len(totals), 0, first_total + line], totals[row % len(totals), 1, first_total + line]
        is_idle, lowest, highest, asked, base = not flags.any(), 0.0, 0.0, 0.0, 0.0
        for j, column in enumerate(columns[line]):
            counts = flags[j] or is_idle
            lowest, highest = lowest + low[column] * counts, highest + high[column] * counts
        is_in_reach &= is_idle or (lowest <= most and least <= highest)
        for j, column in enumerate(columns[line]):
            floor, ceiling = (low[column], high[column]) if flags[j] or is_idle else (0.0, 0.0)
            start[j] = min(max(least - (highest - ceiling), floor), ceiling)
            width[j] = min(max(most - (lowest - floor), start[j]), ceiling) - start[j]
            weight[j] = max(min(max((slots[row, column] / EDGE + 1) / 2, 0.0), 1.0) ** POWER, LEAST_WEIGHT)
            asked, base = asked + start[j] + width[j] * weight[j], base + start[j]
        total = min(max(asked, least), most)
        total = np.rint(total) if is_integer else total
        order, factor, room, widths, requests, left = np.argsort(weight), 0.0, 0.0, 0.0, 0.0, total
        for j in order:
            room += width[j]
        for j in order:
            widths, requests = widths + width[j], requests + width[j] * weight[j]
            factor = max(factor, (total - base - (room - widths)) / max(requests, TINY))
        for j in range(size):
            share = min(weight[j] * factor, 1.0)
            result[j] = start[j] + width[j] * share * (share > 1e6 * LEAST_WEIGHT)
            if is_integer:
                weight[j], result[j] = np.floor(result[j]) - result[j] + 1e-6 / size * (j + 1), np.floor(result[j])
                left -= result[j]
        if is_integer:
            for j in np.argsort(weight)[: max(int(left), 0)]:
                result[j] += 1
        for j, column in enumerate(columns[line]):
            values[row, column] = min(max(result[j] * (flags[j] or not has_axis), low[column]), high[column])
    return is_in_reach
