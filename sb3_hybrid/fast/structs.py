"""
Bundles of arrays and numbers that a kernel reaches through one pointer.

Numba spends about 0.1 µs on each array that it is handed, and a step needs dozens. A :class:`Struct` writes down where
its fields are when they are set, so a call costs the same however many there are.
"""

import functools
import hashlib
import typing
from typing import Annotated, Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from sb3_hybrid.fast.compiler import intrinsic

Vector = Annotated[np.ndarray, np.float32, 1]
Matrix = Annotated[np.ndarray, np.float32, 2]
Doubles = Annotated[np.ndarray, np.float64, 1]
DoubleMatrix = Annotated[np.ndarray, np.float64, 2]
Indices = Annotated[np.ndarray, np.int64, 1]
IndexMatrix = Annotated[np.ndarray, np.int64, 2]
# Numba checks a signed index for counting from the end, which is much of the work in a loop that gathers
Positions = Annotated[np.ndarray, np.uint32, 1]
PositionMatrix = Annotated[np.ndarray, np.uint32, 2]
Bytes = Annotated[np.ndarray, np.uint8, 2]

WORD = ir.IntType(64)
NUMBERS = {int: types.int64, bool: types.int64, float: types.float32}


class Struct:
    """
    A subclass annotates the fields that kernels read: ``int``, ``bool``, ``float`` (32 bits there), the array types
    above, another Struct, or a ``list`` of one kind of Struct. Kernels can write into arrays, but cannot set fields.
    Attributes without an annotation stay in Python.

    A Struct field may be None. That is part of its holders' types, so Numba compiles no code for what is not there.
    """

    _numba_type_: "_StructType"
    _n_words: ClassVar[int]

    def __init_subclass__(cls) -> None:
        fields, cls._n_words = {}, 0
        for name, hint in typing.get_type_hints(cls, include_extras=True).items():
            if name not in Struct.__annotations__:
                kind = _numba_type(hint)
                fields[name] = cls._n_words, kind
                cls._n_words += 1 + getattr(kind, "ndim", 0)  # an array's address, then its shape
        cls._numba_type_ = _StructType(f"{cls.__module__}.{cls.__name__}", fields)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        words = np.zeros(cls._n_words, np.int64)
        vars(self).update(_words=words, _address=words.ctypes.data)
        return self

    def __init__(self, **fields: Any):
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        words, (start, kind) = state["_words"], self._numba_type_.fields.get(name, (0, None))
        if kind is types.float32:
            words.view(np.float64)[start] = value
        elif kind is types.int64:
            words[start] = value
        elif isinstance(kind, types.Array):
            # Kernels check nothing, so this is where a wrong array must stop
            assert from_dtype(value.dtype) == kind.dtype and value.ndim == kind.ndim and value.flags.c_contiguous, name
            words[start : start + 1 + value.ndim] = value.ctypes.data, *value.shape
        elif isinstance(kind, _ListType):
            state[f"_{name}_table"] = table = np.array([len(value), *(item._address for item in value)], np.int64)
            words[start] = table.ctypes.data
        elif kind is not None:
            words[start], own = (0, types.none) if value is None else (value._address, value._numba_type_)
            state["_numba_type_"] = _with_field(self._numba_type_, name, own)
        state[name] = value

    def __reduce__(self) -> Any:
        raise TypeError(f"A {type(self).__name__} holds memory addresses, so it cannot be copied.")


class _StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]):
        self.class_name, self.fields = name, fields
        # The cache knows a type by its name, so that must change with the layout
        layout = repr([(field, start, str(kind)) for field, (start, kind) in fields.items()])
        super().__init__(f"{name}_{hashlib.sha256(layout.encode()).hexdigest()[:16]}")


@functools.cache
def _with_field(owner: _StructType, name: str, kind: Any) -> _StructType:
    return _StructType(owner.class_name, owner.fields | {name: (owner.fields[name][0], kind)})


class _ListType(types.Type):
    def __init__(self, item: _StructType):
        self.item = item
        super().__init__(f"list[{item}]")


def _numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        dtype, ndim = hint.__metadata__
        return types.Array(from_dtype(np.dtype(dtype)), ndim, "C")
    if typing.get_origin(hint) is list:
        return _ListType(_numba_type(*typing.get_args(hint)))
    return NUMBERS.get(hint) or (typing.get_args(hint) or [hint])[0]._numba_type_


# The rest teaches Numba these two types. In compiled code each is the address of its words.


@register_model(_StructType)
@register_model(_ListType)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: types.Type):
        super().__init__(manager, kind, WORD)


@unbox(_StructType)
def _unbox(kind: _StructType, struct: Any, context: Any) -> NativeValue:
    address = context.pyapi.object_getattr_string(struct, "_address")
    value = context.pyapi.long_as_longlong(address)
    context.pyapi.decref(address)
    return NativeValue(value)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> Any:  # type: ignore[override]
        return kind.fields[name][1] if name in kind.fields else None


def _load(builder: Any, address: Any, index: Any) -> Any:
    word = builder.load(builder.gep(builder.inttoptr(address, WORD.as_pointer()), [index]))
    word.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets LLVM hoist it out of loops
    return word


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, owner: _StructType, address: Any, name: str) -> Any:
    start, kind = owner.fields[name]
    if kind == types.none:
        return context.get_dummy_value()
    word, *shape = (_load(builder, address, WORD(start + i)) for i in range(1 + getattr(kind, "ndim", 0)))
    if kind == types.float32:
        return builder.fptrunc(builder.bitcast(word, ir.DoubleType()), ir.FloatType())
    if not isinstance(kind, types.Array):
        return word
    return array_at(context, builder, kind, builder.inttoptr(word, WORD.as_pointer()), shape)


def array_at(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """The machine code for an array on memory that something else owns."""
    model, item_size = context.data_model_manager[kind], WORD(kind.dtype.bitwidth // 8)
    array, size = model.get_value_type()(None), WORD(1)
    for axis in reversed(range(kind.ndim)):
        array = builder.insert_value(array, shape[axis], [model.get_field_position("shape"), axis])
        array = builder.insert_value(array, builder.mul(size, item_size), [model.get_field_position("strides"), axis])
        size = builder.mul(size, shape[axis])
    data = builder.bitcast(data, context.get_data_type(kind.dtype).as_pointer())
    for name, value in ("data", data), ("nitems", size), ("itemsize", item_size):
        array = builder.insert_value(array, value, model.get_field_position(name))
    return array


@intrinsic
def raveled(typing_context: Any, matrix: Any) -> Any:
    """``matrix.ravel()`` in a kernel."""
    kind = matrix.copy(ndim=1)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        return array_at(context, builder, kind, array.data, [array.nitems])

    return kind(matrix), build


@intrinsic
def item(typing_context: Any, structs: Any, index: Any) -> Any:
    """``structs[index]`` in a kernel, for an index from 0."""

    def read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], builder.add(arguments[1], WORD(1)))

    return structs.item(structs, types.int64), read


@intrinsic
def count(typing_context: Any, structs: Any) -> Any:
    """``len(structs)`` in a kernel."""
    return types.int64(structs), lambda context, builder, signature, arguments: _load(builder, arguments[0], WORD(0))
