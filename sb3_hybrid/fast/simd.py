"""
A register of floats as one value in a kernel, with ``+`` and ``*``, and a product of narrow matrices made of those.

LLVM's own vectoriser checks and sets up each loop, which costs more than a row of 32 numbers does.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from sb3_hybrid.fast.compiler import inline, intrinsic, routine
from sb3_hybrid.fast.structs import Matrix

LANES = 16 if "+avx512f" in binding.get_host_cpu_features().flatten() else 8
# The rows of the second factor of a product that fit the first cache together
BLOCK = 128
INTEGER, FLOATS = ir.IntType(32), ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


VECTOR = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: types.Type):
        super().__init__(manager, kind, FLOATS)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, INTEGER(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(INTEGER, LANES), None))


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each plain number in every lane."""
    return [
        value if kind == VECTOR else _repeated(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


@intrinsic
def full(typing_context: Any, number: Any) -> Any:
    return VECTOR(number), lambda *arguments: _vectors(*arguments)[0]


@intrinsic
def sum_of(typing_context: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        prototype = ir.FunctionType(FLOATS.element, [FLOATS.element, FLOATS])
        function = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(function, [FLOATS.element(-0.0), values[0]], fastmath=["reassoc"])

    return types.float32(VECTOR), build


def _define(function: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing_context: Any, a: Any, b: Any) -> Any:
        def build(context: Any, builder: Any, *rest: Any) -> Any:
            return getattr(builder, instruction)(*_vectors(context, builder, *rest), flags=["contract"])

        return VECTOR(a, b), build

    overload(function, inline="always")(lambda a, b: (lambda a, b: apply(a, b)) if VECTOR in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


def _select(comparison: str) -> Any:
    def build(context: Any, builder: Any, *rest: Any) -> Any:
        a, b, then, otherwise = _vectors(context, builder, *rest)
        return builder.select(builder.fcmp_ordered(comparison, a, b), then, otherwise)

    return build


@intrinsic
def if_greater(typing_context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return VECTOR(a, b, then, otherwise), _select(">")


@intrinsic
def if_equal(typing_context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return VECTOR(a, b, then, otherwise), _select("==")


def _access(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Load, or store if there is a fifth argument."""
    matrix, (row, start, stop) = context.make_array(signature.args[0])(context, builder, values[0]), values[1:4]
    offset, stored = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), start), values[4:]
    pointer = builder.bitcast(builder.gep(matrix.data, [offset]), FLOATS.as_pointer())
    length, result = builder.trunc(builder.sub(stop, start), INTEGER), cgutils.alloca_once(builder, FLOATS)
    # Masks cost nothing with AVX-512. Elsewhere only a last, partial vector has one.
    is_whole = builder.icmp_signed(">=", length, INTEGER(LANES)) if LANES < 16 else cgutils.false_bit
    with builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            builder.store(*((stored[0], pointer) if stored else (builder.load(pointer, align=4), result)), align=4)
        with partial:
            lanes = ir.VectorType(INTEGER, LANES)(list(range(LANES)))
            mask = builder.icmp_signed("<", lanes, _repeated(builder, length))
            arguments = [*stored, pointer, INTEGER(4), mask, *[FLOATS(None)] * (not stored)]
            prototype = ir.FunctionType(ir.VoidType() if stored else FLOATS, [each.type for each in arguments])
            name = f"llvm.masked.{'store' if stored else 'load'}.v{LANES}f32.p0"
            loaded = builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)
            builder.store(stored[0] if stored else loaded, result)
    return builder.load(result)


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, start: Any, stop: Any) -> Any:
    """The first lanes of ``matrix[row, start:stop]``, filled up with 0."""
    return VECTOR(matrix, types.int64, types.int64, types.int64), _access


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, start: Any, stop: Any, vector: Any) -> Any:
    return VECTOR(matrix, types.int64, types.int64, types.int64, VECTOR), _access


@inline
def add_to(matrix: Matrix, row: int, start: int, stop: int, vector: Any) -> None:
    store(matrix, row, start, stop, load(matrix, row, start, stop) + vector)


@inline
def _start(out: Matrix, row: int, j: int, n: int, adds: bool) -> tuple[Any, Any]:
    return (load(out, row, j, n), load(out, row, j + LANES, n)) if adds else (full(0), full(0))


@inline
def _four(numbers: Any, rows: Any, stride: int, start: int) -> Any:
    def at(row: int) -> Any:
        return numbers[np.uint64(start + row * stride)]  # unsigned, or Numba would look for negative indices

    return at(rows[0]), at(rows[1]), at(rows[2]), at(rows[3])


@routine
def product(a: Matrix, flip_a: Any, b: Matrix, out: Matrix, m: int, n: int, k: int, adds: Any) -> None:
    """``maths.multiply`` with ``b`` as it is, which may add to ``out``. On narrow matrices, BLAS is slower."""
    numbers, (across, along) = a.ravel(), (1, a.shape[1]) if flip_a else (a.shape[1], 1)
    for first in range(0, max(k, 1), BLOCK):
        for i in range(0, m, 4):
            # Four rows by two vectors stay in registers. Past the last row, that one is repeated.
            rows = i, min(i + 1, m - 1), min(i + 2, m - 1), min(i + 3, m - 1)
            for j in range(0, n, 2 * LANES):
                keeps = adds or first > 0
                (c0, d0), (c1, d1) = _start(out, rows[0], j, n, keeps), _start(out, rows[1], j, n, keeps)
                (c2, d2), (c3, d3) = _start(out, rows[2], j, n, keeps), _start(out, rows[3], j, n, keeps)
                for p in range(first, min(first + BLOCK, k)):
                    left, right = load(b, p, j, n), load(b, p, j + LANES, n)
                    x0, x1, x2, x3 = _four(numbers, rows, across, p * along)
                    c0, c1, c2, c3 = c0 + left * x0, c1 + left * x1, c2 + left * x2, c3 + left * x3
                    d0, d1, d2, d3 = d0 + right * x0, d1 + right * x1, d2 + right * x2, d3 + right * x3
                for row, left, right in (rows[0], c0, d0), (rows[1], c1, d1), (rows[2], c2, d2), (rows[3], c3, d3):
                    store(out, row, j, n, left)
                    store(out, row, j + LANES, n, right)
