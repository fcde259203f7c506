"""Arithmetic for kernels: BLAS's matrix product, an exp and a tanh that vectorise, and random numbers."""

import math
from typing import Any

import numpy as np
import torch as th
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from sb3_hybrid.fast.compiler import inline, intrinsic, routine
from sb3_hybrid.fast.structs import Indices, Matrix, Struct

ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
# Arguments of multiply. As NumPy integers, they do not make Numba compile it once for each.
PLAIN, FLIPPED = np.int64(0), np.int64(1)
# exp stops here, at 1e-26, well short of the subnormal numbers on which processors are slow
LOWEST_EXPONENT = np.float32(-60)

binding.add_symbol("sb3_hybrid_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


@intrinsic
def _sgemm(typing_context: Any, arguments: Any) -> Any:
    """Call BLAS with a tuple of Fortran's arguments, which all go by address. Unlike np.dot, it takes a few rows."""

    def call(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else cgutils.alloca_once_value(builder, value)
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[0]), strict=True)
        ]
        prototype = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, "sb3_hybrid_sgemm"), pointers)

    return types.none(arguments), call


@inline
def _step(matrix: Matrix) -> np.int32:
    return np.int32(max(matrix.shape[1], 1))  # BLAS refuses 0, even for an empty matrix


@routine
def multiply(a: Matrix, flip_a: Any, b: Matrix, flip_b: Any, out: Matrix, m: int, n: int, k: int) -> None:
    """``out[:m, :n] = A @ B``, where A is ``a[:m, :k]`` or, flipped, ``a[:k, :m].T``, and B likewise."""
    # BLAS reads by columns, so it is asked for the transposed product
    how_a, how_b = np.uint8(84 if flip_a else 78), np.uint8(84 if flip_b else 78)  # "T" or "N"
    _sgemm((how_b, how_a, np.int32(n), np.int32(m), np.int32(k), ONE, b, _step(b), a, _step(a), ZERO, out, _step(out)))


@intrinsic
def _power_of_two(typing_context: Any, exponent: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(32)
        biased = builder.add(builder.fptosi(values[0], integer), integer(127))
        return builder.bitcast(builder.shl(biased, integer(23)), ir.FloatType())

    return types.float32(types.float32), build


LOG2_E, LN_2 = np.float32(1 / math.log(2)), np.float32(math.log(2))
C2, C3, C4, C5, C6 = (np.float32(1 / math.factorial(n)) for n in range(2, 7))


@inline
def _split_exp(x: np.float32) -> tuple[np.float32, np.float32]:
    """2ⁿ and q such that exp(x) = 2ⁿ·(1 + q), with q from the Taylor series."""
    n = np.floor(x * LOG2_E + HALF)
    r = x - n * LN_2
    return _power_of_two(n), r + r * r * (C2 + r * (C3 + r * (C4 + r * (C5 + r * C6))))


@inline
def exp(x: np.float32) -> np.float32:
    """Right to about 1e-6 of its value, from -60 to 60. Below that it is 0, and above it stops growing."""
    scale, q = _split_exp(clip(x, LOWEST_EXPONENT, -LOWEST_EXPONENT))
    return ZERO if x < LOWEST_EXPONENT else scale + scale * q


@inline
def tanh(x: np.float32) -> np.float32:
    """Right to about 3e-7."""
    scale, q = _split_exp(TWO * clip(x, np.float32(-10), np.float32(10)))
    grown = scale * q + (scale - ONE)  # exp(2x) - 1
    return grown / (grown + TWO)


@inline
def clip(x: Any, low: Any, high: Any) -> np.float32:
    """A NaN stays one."""
    x = low if x < low else x
    return high if x > high else x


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
