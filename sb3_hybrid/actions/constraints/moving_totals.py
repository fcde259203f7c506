"""An env's ``action_totals()``: totals for ``sums_to`` that change from step to step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.sums import parse_total, range_text

TOTALS_KEY = "action_totals"


def totals_space(layout: Layout) -> spaces.Box:
    """How totals travel in an observation: a row of the least and a row of the most, for each of ``layout.totals``."""
    least, most = layout.declared_totals
    return spaces.Box(np.stack([least] * 2), np.stack([most] * 2), dtype=np.float64)


def has_totals(observation_space: spaces.Space, layout: Layout) -> bool:
    found = observation_space.spaces.get(TOTALS_KEY) if isinstance(observation_space, spaces.Dict) else None
    return found is not None and bool(layout.totals) and found == totals_space(layout)


def read_totals(layout: Layout, given: Any) -> np.ndarray:
    """
    Return one env's totals as ``(2, n_totals)``, cut to what ``sums_to`` declares.

    :param given: ``{path: total}`` or ``{path: (low, high)}``, where a total along an axis may have a number for each
        line. A missing path keeps its declared total.
    """
    if not isinstance(given, Mapping):
        raise TypeError(f'action_totals is {given!r}. Give totals by path, as in {{"ship": (0, stock)}}.')
    totals, paths = layout.declared_totals.copy(), layout.totals_by_path
    for path, asked in given.items():
        if (at := paths.get(path) or paths.get(layout.tree.find(path, "action_totals").path)) is None:
            raise ValueError(
                f"action_totals: {path!r} is not in sums_to, which has {list(paths)}. Declare its widest range there."
            )
        declared, argument = layout.totals[at.start], f"action_totals[{path!r}]"
        lines = [asked] if declared.axis is None else _for_each_line(asked, at.stop - at.start, argument)
        for index, line in enumerate(lines, at.start):
            least, most = parse_total(declared.node, line, argument, within=declared)
            totals[:, index] = max(least, declared.least), min(most, declared.most)
            if totals[0, index] > totals[1, index]:
                raise ValueError(
                    f"action_totals: {declared.name} must add up to {range_text(least, most)}, but sums_to allows only "
                    f"{range_text(declared.least, declared.most)}. Declare the widest range in sums_to, as (low, high)."
                )
    return totals


def _for_each_line(asked: Any, n_lines: int, argument: str) -> list[Any]:
    """Two numbers are a range if they are a tuple, or if there are not two lines."""
    is_range = isinstance(asked, tuple | list) and len(asked) == 2
    is_range = is_range and (isinstance(asked, tuple) or n_lines != 2 or any(map(np.ndim, asked)))
    try:
        least, most = (np.broadcast_to(np.ravel(end), n_lines).tolist() for end in (asked if is_range else [asked] * 2))
    except ValueError:
        raise ValueError(
            f"{argument} is {asked!r}. Give a total or a tuple (low, high): numbers, or arrays for the {n_lines} lines."
        ) from None
    return list(zip(least, most, strict=True))
