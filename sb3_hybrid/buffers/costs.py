"""Reading the costs that ``cost_limits`` names from a step's infos."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_hybrid.utils.infos import read_info


def read_costs(infos: Sequence[dict[str, Any]], keys: Sequence[str]) -> np.ndarray:
    """Return ``(n_envs, n_keys)``. A missing key or None costs 0, and a bool 0 or 1."""
    return np.array([[_number(read_info(info, key), key, index) for key in keys] for index, info in enumerate(infos)])


def _number(value: Any, key: str, index: int) -> float:
    if value is None:
        return 0.0
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"Env {index} gave info[{key!r}] = {value!r}. A cost must be one finite number, or a bool.")
    return number
