"""Arithmetic for kernels: an exp and a tanh of numbers or vectors, and random numbers."""

import math
from typing import Any

import numpy as np
import torch as th

from sb3_hybrid.fast.compiler import inline, routine
from sb3_hybrid.fast.simd import floor, if_greater, power_of_two
from sb3_hybrid.fast.structs import Indices, Struct

ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
# exp stops here, at 1e-26, well short of the subnormal numbers on which processors are slow
LOWEST_EXPONENT = np.float32(-60)
LOG2_E, LN_2 = np.float32(1 / math.log(2)), np.float32(math.log(2))
C2, C3, C4, C5, C6 = (np.float32(1 / math.factorial(n)) for n in range(2, 7))


@inline
def _split_exp(x: Any) -> tuple[Any, Any]:
    """2ⁿ and q such that exp(x) = 2ⁿ·(1 + q), with q from the Taylor series."""
    n = floor(x * LOG2_E + HALF)
    r = x - n * LN_2
    return power_of_two(n), r + r * r * (C2 + r * (C3 + r * (C4 + r * (C5 + r * C6))))


@inline
def exp(x: Any) -> Any:
    """Right to about 1e-6 of its value, from -60 to 60. Below that it is 0, and above it stops growing."""
    scale, q = _split_exp(clip(x, LOWEST_EXPONENT, -LOWEST_EXPONENT))
    return if_greater(LOWEST_EXPONENT, x, ZERO, scale + scale * q)


@inline
def tanh(x: Any) -> Any:
    """Right to about 3e-7."""
    scale, q = _split_exp(TWO * clip(x, np.float32(-10), np.float32(10)))
    grown = scale * q + (scale - ONE)  # exp(2x) - 1
    return grown / (grown + TWO)


@inline
def clip(x: Any, low: Any, high: Any) -> Any:
    """A NaN stays one."""
    x = if_greater(low, x, low, x)
    return if_greater(x, high, high, x)


class Generator(Struct):
    """The state of a SplitMix64 generator. It starts from torch's global one, so seeding torch seeds it."""

    state: Indices

    def __init__(self) -> None:
        self._tensor = th.zeros(1, dtype=th.int64, device="cpu")
        self.state = self._tensor.numpy()

    def reseed(self) -> None:
        self._tensor.random_()


STRIDE, MIX_1, MIX_2 = (np.uint64(n) for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@routine
def uniform(generator: Generator) -> float:
    """A draw from (0, 1)."""
    z = np.uint64(generator.state[0]) + STRIDE
    generator.state[0] = np.int64(z)
    z = (z ^ (z >> np.uint64(30))) * MIX_1
    z = (z ^ (z >> np.uint64(27))) * MIX_2
    return (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@routine
def normal(generator: Generator) -> np.float32:
    """A standard normal draw, by the Box-Muller transform."""
    radius = math.sqrt(-TWO * math.log(np.float32(uniform(generator))))
    return np.float32(radius * math.cos(np.float32(math.tau * uniform(generator))))
