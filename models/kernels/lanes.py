"""Sixteen floats as one value in compiled loops, which LLVM keeps in AVX-512, AVX2 or NEON registers.

numba vectorises only the plainest loops by itself. Lanes take + - * / and `abs`, with each other or with a number;
< and > give a mask, which takes & | ~. Each function's body is its definition in NumPy, and is what runs when numba
is turned off. Arrays are contiguous float32, offsets count from their first element, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from tercet.models.jit import kernel

LANES = 16
TAGS = 1024
Lanes = Any  # in annotations: lanes or a mask
_FLOAT, _BITS = ir.FloatType(), ir.IntType(LANES)
VECTOR = ir.VectorType(_FLOAT, LANES)


class _LanesType(types.Type):
    pass


FLOATS, _MASK = _LanesType("float_lanes"), _LanesType("mask_lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR if kind == FLOATS else ir.VectorType(ir.IntType(1), LANES))


def load(array: np.ndarray, offset: int) -> Lanes:
    return array.reshape(-1)[offset : offset + LANES].copy()


def store(array: np.ndarray, offset: int, values: Lanes) -> None:
    array.reshape(-1)[offset : offset + LANES] = values


def prefetch(array: np.ndarray, offset: int) -> None:
    """Start fetching what will be loaded soon. The offset may lie past the array's end."""


def spread(value: float) -> Lanes:
    return np.full(LANES, value, np.float32)


def where(mask: Lanes, chosen: Lanes, other: Lanes) -> Lanes:
    return np.asarray(np.where(mask, chosen, other), np.float32)


def tagged(values: Lanes, tag: int) -> Lanes:
    """Positive values with their lowest bits replaced by `tag`, below TAGS. They then sort as pairs would."""
    return (values.view(np.int32) & -TAGS | tag).view(np.float32)


def total(values: Lanes) -> float:
    return values.sum()


def highest(values: Lanes) -> float:
    return values.max()


def count(mask: Lanes) -> int:
    return int(mask.sum())


def bits(mask: Lanes) -> int:
    """Bit i is lane i."""
    return int(mask @ (1 << np.arange(LANES)))


# How each of them compiles.


def broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _compile(function: Any, result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    """`emit(builder, *arguments)` gets a number as lanes, a truth value as a mask, and an array as its address."""
    scalars = {FLOATS: types.float32, _MASK: types.boolean}
    accepted = {FLOATS: (types.Float, types.Integer), _MASK: types.Boolean, types.int64: types.Integer}

    def fits(given: Any, kind: Any) -> bool:
        if kind is types.Array:
            return isinstance(given, types.Array) and given.dtype == types.float32 and given.layout == "C"
        return given == kind or isinstance(given, accepted[kind])

    def convert(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
        if kind is types.Array:
            return context.make_array(given)(context, builder, value).data
        if given != kind and kind in scalars:
            return broadcast(builder, context.cast(builder, value, given, scalars[kind]))
        return context.cast(builder, value, given, kind)

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        made = emit(builder, *map(partial(convert, context, builder), values, call.args, kinds))
        return context.get_dummy_value() if result == types.none else made

    is_ours = function.__module__ == __name__  # an operator on two plain numbers stays numba's

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, given: tuple[Any, ...], _: Any) -> Any:
            known = is_ours or any(isinstance(kind, _LanesType) for kind in given)
            return signature(result, *given) if known and all(map(fits, given, kinds)) else None

    if is_ours:
        lower_builtin(function, types.VarArg(types.Any))(lower)
    elif len(kinds) == 1:
        lower_builtin(function, _LanesType)(lower)
    else:
        for other in (types.Number, types.Boolean):
            lower_builtin(function, _LanesType, other)(lower)
            lower_builtin(function, other, _LanesType)(lower)
        lower_builtin(function, _LanesType, _LanesType)(lower)


def _at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), VECTOR.as_pointer())


def _call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values, **options)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, _BITS), ir.IntType(64))


def _tagged(builder: Any, values: Any, tag: Any) -> Any:
    tags = broadcast(builder, builder.trunc(tag, ir.IntType(32)))
    return builder.bitcast(
        builder.or_(builder.and_(builder.bitcast(values, tags.type), tags.type(-TAGS)), tags), VECTOR
    )


def _prefetch(builder: Any, data: Any, offset: Any) -> None:
    address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
    word = ir.IntType(32)
    _call(builder, "prefetch.p0", ir.VoidType(), address, word(0), word(2), word(1))  # to read, into L2, data


def _total(builder: Any, values: Any) -> Any:
    return _call(builder, f"vector.reduce.fadd.v{LANES}f32", _FLOAT, _FLOAT(-0.0), values, fastmath=("reassoc",))


_ONE = (FLOATS,)
_TWO = (FLOATS, FLOATS)
_PLACE = (types.Array, types.int64)
for _name, _emit in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _compile(_function, FLOATS, _TWO, partial(getattr(ir.IRBuilder, _emit), flags=["contract"]))
_compile(abs, FLOATS, _ONE, lambda builder, values: _call(builder, f"fabs.v{LANES}f32", VECTOR, values))
_compile(operator.lt, _MASK, _TWO, lambda builder, left, right: builder.fcmp_ordered("<", left, right))
_compile(operator.gt, _MASK, _TWO, lambda builder, left, right: builder.fcmp_ordered(">", left, right))
_compile(operator.and_, _MASK, (_MASK, _MASK), ir.IRBuilder.and_)
_compile(operator.or_, _MASK, (_MASK, _MASK), ir.IRBuilder.or_)
_compile(operator.invert, _MASK, (_MASK,), ir.IRBuilder.not_)
_compile(load, FLOATS, _PLACE, lambda builder, *place: builder.load(_at(builder, *place), align=4))
_compile(store, types.none, _PLACE + _ONE, lambda b, data, offset, values: b.store(values, _at(b, data, offset), 4))
_compile(prefetch, types.none, _PLACE, _prefetch)
_compile(spread, FLOATS, _ONE, lambda _, values: values)
_compile(where, FLOATS, (_MASK, *_TWO), ir.IRBuilder.select)
_compile(tagged, FLOATS, (FLOATS, types.int64), _tagged)
_compile(total, types.float32, _ONE, _total)
_compile(highest, types.float32, _ONE, lambda b, values: _call(b, f"vector.reduce.fmax.v{LANES}f32", _FLOAT, values))
_compile(count, types.int64, (_MASK,), lambda builder, mask: builder.ctpop(_bits(builder, mask)))
_compile(bits, types.int64, (_MASK,), _bits)


@kernel
def load_vectors(columns: np.ndarray, first_row: int, offset: int) -> tuple[Lanes, Lanes, Lanes]:
    """Sixteen 3-vectors from three rows of `columns` [rows, N]."""
    start = first_row * columns.shape[1] + offset
    stride = columns.shape[1]
    return load(columns, start), load(columns, start + stride), load(columns, start + 2 * stride)
