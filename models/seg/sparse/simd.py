"""A tile of 8 x 16 floats that stays in vector registers, for compiled loops.

numba will not keep a matrix product's sums in registers by itself, and runs ten times slower for it. These three
operations are written in LLVM's portable vector types, which it lowers to AVX-512, AVX2 or NEON. Arrays are flat
float32, and `rows` is a tuple of 8 offsets into one. Nothing checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

ROWS, LANES = 8, 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_TILE = types.UniTuple(_VectorType(f"{__name__}.vector"), ROWS)


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, rows: Any, offset: Any) -> list[Any]:
    start = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    return [builder.gep(start, [row]) for row in cgutils.unpack_tuple(builder, rows)]


def _load_vector(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)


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
            builder.store(builder.extract_value(args[3], row), builder.bitcast(address, _VECTOR.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(array, rows, types.int64, tile), emit


@intrinsic
def add_outer(_: Any, tile: Any, left: Any, rows: Any, offset: Any, right: Any, start: Any) -> Any:
    """Returns tile[r] + left[rows[r] + offset] * right[start:][:16]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _load_vector(
            builder, builder.gep(context.make_array(right)(context, builder, args[4]).data, [args[5]])
        )
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
        sums = []
        for row, address in enumerate(_addresses(context, builder, left, *args[1:4])):
            scalar = builder.insert_element(_VECTOR(ir.Undefined), builder.load(address), ir.IntType(32)(0))
            product = builder.fmul(builder.shuffle_vector(scalar, scalar, first_lane), vector, flags=["contract"])
            sums.append(builder.fadd(builder.extract_value(args[0], row), product, flags=["contract"]))
        return cgutils.pack_array(builder, sums)

    return _TILE(tile, left, rows, types.int64, right, types.int64), emit
