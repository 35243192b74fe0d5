"""A tile of ROWS x 16 floats that stays in vector registers, for compiled loops.

numba will not keep a matrix product's sums in registers by itself, and runs ten times slower for it. Arrays are flat
float32, and `rows` is a tuple of ROWS offsets into one. Nothing checks bounds.
"""

from typing import Any

from llvmlite.binding import get_host_cpu_features
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lanes import FLOATS, LANES, VECTOR, broadcast

__all__ = ["LANES", "ROWS", "STEPS", "add_outer", "load", "store", "tile_rows"]

# Eight sums in flight keep a core busy. Without AVX-512 a row takes two registers or more, and more rows would spill.
ROWS = 8 if get_host_cpu_features().get("avx512f") else 4
STEPS = tuple(range(ROWS))
_TILE = types.UniTuple(FLOATS, ROWS)


@intrinsic
def tile_rows(_: Any, index: Any, at: Any, last: Any, width: Any) -> Any:
    """Offsets of the rows `index[at:]`. Past `last` that row repeats, which stores the same sum twice."""
    if index.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, first, final, stride = args
        start = context.make_array(index)(context, builder, array).data
        offsets = []
        for step in STEPS:
            place = builder.add(first, first.type(step))
            place = builder.select(builder.icmp_signed("<", place, final), place, final)
            row = context.cast(builder, builder.load(builder.gep(start, [place])), index.dtype, types.int64)
            offsets.append(builder.mul(row, stride))
        return cgutils.pack_array(builder, offsets)

    return types.UniTuple(types.int64, ROWS)(index, types.int64, types.int64, types.int64), emit


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, rows: Any, offset: Any) -> list[Any]:
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    return [builder.gep(start, [row]) for row in cgutils.unpack_tuple(builder, rows)]


def _load_vector(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)


@intrinsic
def load(_: Any, array: Any, rows: Any, offset: Any) -> Any:
    """tile[r] = array[rows[r] + offset :][:16]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, array, *args)
        return cgutils.pack_array(builder, [_load_vector(builder, address) for address in addresses])

    return _TILE(array, rows, types.int64), emit


@intrinsic
def store(_: Any, array: Any, rows: Any, offset: Any, tile: Any) -> Any:
    """array[rows[r] + offset :][:16] = tile[r]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, address in enumerate(_addresses(context, builder, array, *args[:3])):
            builder.store(builder.extract_value(args[3], row), builder.bitcast(address, VECTOR.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(array, rows, types.int64, tile), emit


@intrinsic
def add_outer(_: Any, tile: Any, left: Any, rows: Any, offset: Any, right: Any, start: Any) -> Any:
    """Returns tile[r] + left[rows[r] + offset] * right[start:][:16]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _load_vector(
            builder, builder.gep(context.make_array(right)(context, builder, args[4]).data, [args[5]])
        )
        sums = []
        for row, address in enumerate(_addresses(context, builder, left, *args[1:4])):
            product = builder.fmul(broadcast(builder, builder.load(address)), vector, flags=["contract"])
            sums.append(builder.fadd(builder.extract_value(args[0], row), product, flags=["contract"]))
        return cgutils.pack_array(builder, sums)

    return _TILE(tile, left, rows, types.int64, right, types.int64), emit
