"""Arithmetic on plain floats, shared by the tasks' dynamics."""

import math

import numpy as np


def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def norm(x: float, y: float) -> float:
    # Not math.hypot, which rounds differently in Python and in Numba.
    return math.sqrt(x * x + y * y)


def uniform(rng: np.random.Generator, low: float, high: float) -> float:
    # Several times faster than rng.uniform for one number.
    return low + (high - low) * rng.random()
