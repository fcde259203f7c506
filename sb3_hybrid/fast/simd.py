"""
A register of floats as one value in a kernel, with ``+``, ``-``, ``*`` and ``/``.

LLVM's own vectoriser checks and sets up each loop, which costs more than a row of 32 numbers does. Where a function
here takes plain numbers beside a vector, each stands in every lane. Given only numbers, it returns a float32.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from sb3_hybrid.fast.compiler import inline, intrinsic
from sb3_hybrid.fast.structs import WORD, Matrix, array_at

LANES = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
INTEGER, FLOATS = ir.IntType(32), ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(INTEGER, LANES)


class _VectorType(types.Type):
    pass


VECTOR = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: types.Type):
        super().__init__(manager, kind, FLOATS)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INTEGER(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    prototype = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments, **flags)


def _by_lane(build: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's lowering for ``build(builder, *operands)``, whose operands all have the result's type."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = list(values)
        for index, kind in enumerate(signature.args):
            if kind != VECTOR:
                number = context.cast(builder, values[index], kind, types.float32)
                operands[index] = _repeated(builder, number) if signature.return_type == VECTOR else number
        return build(builder, *operands)

    return lower


def _signature(*kinds: Any) -> Any:
    return (VECTOR if VECTOR in kinds else types.float32)(*kinds)


def _define(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: VECTOR if VECTOR in (a, b) else None)
    lower = _by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for kinds in (VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR):
        lower_builtin(function, *kinds)(lower)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def full(typing_context: Any, number: Any) -> Any:
    return VECTOR(number), _by_lane(lambda builder, vector: vector)


@intrinsic
def sum_of(typing_context: Any, vector: Any) -> Any:
    name, start = f"llvm.vector.reduce.fadd.v{LANES}f32", FLOATS.element(-0.0)
    lower = _by_lane(lambda builder, vector: _call(builder, name, start.type, start, vector, fastmath=["reassoc"]))
    return types.float32(VECTOR), lower


def _select(comparison: str) -> Any:
    return _by_lane(lambda builder, a, b, *options: builder.select(builder.fcmp_ordered(comparison, a, b), *options))


@intrinsic
def if_greater(typing_context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _signature(a, b, then, otherwise), _select(">")


@intrinsic
def if_equal(typing_context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _signature(a, b, then, otherwise), _select("==")


@intrinsic
def floor(typing_context: Any, x: Any) -> Any:
    name = f"llvm.floor.v{LANES}f32" if x == VECTOR else "llvm.floor.f32"
    return _signature(x), _by_lane(lambda builder, x: _call(builder, name, x.type, x))


@intrinsic
def power_of_two(typing_context: Any, exponent: Any) -> Any:
    """For whole exponents from -126 to 127."""

    def build(builder: Any, x: Any) -> Any:
        integer = INTEGERS if exponent == VECTOR else INTEGER
        return builder.bitcast(builder.shl(builder.add(builder.fptosi(x, integer), integer(127)), integer(23)), x.type)

    return _signature(exponent), _by_lane(build)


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
            mask = builder.icmp_signed("<", INTEGERS(list(range(LANES))), _repeated(builder, length))
            if stored:
                _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *stored, pointer, INTEGER(4), mask)
            else:
                name = f"llvm.masked.load.v{LANES}f32.p0"
                builder.store(_call(builder, name, FLOATS, pointer, INTEGER(4), mask, FLOATS(None)), result)
    return context.get_dummy_value() if stored else builder.load(result)


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, start: Any, stop: Any) -> Any:
    """The first lanes of ``matrix[row, start:stop]``, filled up with 0."""
    return VECTOR(matrix, types.int64, types.int64, types.int64), _access


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, start: Any, stop: Any, vector: Any) -> Any:
    return types.none(matrix, types.int64, types.int64, types.int64, VECTOR), _access


@inline
def add_to(matrix: Matrix, row: int, start: int, stop: int, vector: Any) -> None:
    store(matrix, row, start, stop, load(matrix, row, start, stop) + vector)


@intrinsic
def registers(typing_context: Any) -> Any:
    """A matrix of ``LANES`` rows by two vectors, on the stack. LLVM keeps in registers what constant loops index."""
    kind = types.Array(types.float32, 2, "C")

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.alloca_once(builder, FLOATS, 2 * LANES)
        return array_at(context, builder, kind, data, [WORD(LANES), WORD(2 * LANES)])

    return kind(), build


@intrinsic
def interleave(typing_context: Any, a: Any, b: Any) -> Any:
    """The lanes of two vectors in turns, as two vectors."""
    kind, turns = types.UniTuple(VECTOR, 2), [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [builder.shuffle_vector(*values, INTEGERS(lanes)) for lanes in (turns[:LANES], turns[LANES:])]
        return context.make_tuple(builder, kind, halves)

    return kind(VECTOR, VECTOR), build
