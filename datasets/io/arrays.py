"""NumPy's NPY and NPZ. Pickled content is refused, so loading runs no code."""

import io
import math
import tokenize
import zipfile
import zlib

import numpy as np

from tercet.common.errors import DataError

from .columns import Columns, canonical, from_columns, from_table, label_columns
from .geometry import MAX_FILE_BYTES, Geometry, ReadOptions, check_count
from .text import as_indices

_TRIPLES = {
    "x y z": "points point xyz coord coords coordinates vertices verts pos positions pc pointcloud data arr0",
    "nx ny nz": "normals normal",
    "red green blue": "colors color colours colour rgb rgba",
}


def read_npy(data: bytes, options: ReadOptions) -> Geometry:
    return _from_array(_parse(data), options)


def read_npz(data: bytes, options: ReadOptions) -> Geometry:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            if sum(member.file_size for member in members) > MAX_FILE_BYTES:
                raise DataError(f"unpacks to more than {MAX_FILE_BYTES >> 30} GiB; split it")
            arrays = {member.filename[:-4]: _parse(archive.read(member)) for member in members}
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
        raise DataError(f"is not a whole NPZ archive ({error}); save it again with numpy.savez") from None
    if len(arrays) == 1:
        return _from_array(arrays.popitem()[1], options)

    faces = next((arrays.pop(key) for key in list(arrays) if canonical(key) in ("faces", "triangles")), None)
    columns: Columns = {}
    wide = None
    for names, aliases in _TRIPLES.items():
        key = next((key for alias in aliases.split() for key in arrays if canonical(key) == alias), None)
        if key is not None:
            table = _as_table(arrays.pop(key))
            columns |= dict(zip(names.split(), table.T, strict=False))
            wide = table if names == "x y z" and table.shape[1] > 3 else wide
    count = len(columns["x"]) if "x" in columns else max((array.size for array in arrays.values()), default=0)
    for key, array in arrays.items():
        if array.shape in ((count,), (count, 1)):
            columns[key] = array.reshape(-1)
        elif canonical(key) in ("label", "labels", "instance", "instances") and array.size > 1:
            raise DataError(f"{key!r} has shape {array.shape} for {count:,} points; save one value a point")
    if any(len(column) != count for column in columns.values()):
        raise DataError("its points, normals and colours differ in length; save one row a point in each")
    geometry = from_columns(label_columns(list(columns), list(columns.values())), options)
    if wide is not None:
        packed = from_table(list(wide.T), options)
        geometry.normals = packed.normals if geometry.normals is None else geometry.normals
        geometry.colors = packed.colors if geometry.colors is None else geometry.colors
        geometry.fields = packed.fields | geometry.fields
    if faces is not None:
        if faces.ndim != 2 or faces.shape[1] != 3 or faces.dtype.kind not in "fiu":
            raise DataError(f"its faces have shape {faces.shape}; save triangles as integers [F, 3]")
        geometry.faces = as_indices(faces)
    return geometry


def _parse(data: bytes) -> np.ndarray:
    stream, npy = io.BytesIO(data), np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise DataError("has no valid NPY header; save it again with numpy.save") from None
    if dtype.hasobject or not dtype.itemsize or dtype.shape:
        raise DataError("holds pickled Python objects, which could run code; save a plain numeric array")
    count = math.prod(shape) if min(shape, default=0) >= 0 else -1
    if count == 0:
        return np.empty((0, 3))
    check_count(shape[0] if shape and count > 0 else count, 1, len(data), "rows")
    if count * dtype.itemsize > len(data) - stream.tell():
        check_count(count, dtype.itemsize, len(data) - stream.tell(), "values")
    return np.frombuffer(data, dtype, count, stream.tell()).reshape(shape, order="F" if fortran else "C")


def _as_table(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3 and len(array) == 1:
        array = array[0]
    if array.ndim == 2 and 3 <= array.shape[0] <= 16 < array.shape[1]:  # channels first
        array = array.T
    if array.ndim != 2 or not 3 <= array.shape[1] <= 64 or array.dtype.kind not in "fiu":
        raise DataError(f"holds a {array.dtype} array of shape {array.shape}; save one cloud as numbers [N, 3 or more]")
    return array


def _from_array(array: np.ndarray, options: ReadOptions) -> Geometry:
    if array.dtype.names:
        names = [name for name in array.dtype.names if not array.dtype[name].shape]
        return from_columns(label_columns(names, [array[name].reshape(-1) for name in names]), options)
    return from_table(list(_as_table(array).T), options)
