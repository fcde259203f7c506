"""
Sixteen floats as one value in a kernel, with ``+`` and ``*``. LLVM fits them to the processor's registers.

Its own vectoriser checks and sets up each loop, which costs more than a row of 32 numbers does.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from sb3_hybrid.fast.compiler import inline, intrinsic
from sb3_hybrid.fast.structs import Matrix

LANES = 16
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
    """Load, or store if there is a fifth argument. Only a last, partial vector pays for a mask."""
    matrix, (row, start, stop), stored = (
        context.make_array(signature.args[0])(context, builder, values[0]),
        values[1:4],
        values[4:],
    )
    offset = builder.add(builder.mul(row, builder.extract_value(matrix.shape, 1)), start)
    pointer = builder.bitcast(builder.gep(matrix.data, [offset]), FLOATS.as_pointer())
    length, result = builder.trunc(builder.sub(stop, start), INTEGER), cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed(">=", length, INTEGER(LANES)), likely=True) as (whole, partial):
        with whole:
            builder.store(*((stored[0], pointer) if stored else (builder.load(pointer, align=4), result)), align=4)
        with partial:
            mask = builder.icmp_signed(
                "<", ir.VectorType(INTEGER, LANES)(list(range(LANES))), _repeated(builder, length)
            )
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
