"""NumPy's NPY and NPZ. Pickled content is refused, so loading runs no code."""

import io
import math
import re
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError, reading

from .columns import Columns, canonical, from_columns, from_table, label_columns
from .geometry import MAX_FILE_BYTES, Geometry, ReadOptions, add_grid_camera, check_count
from .text import as_indices

_TRIPLES = {
    "x y z": "points point xyz coord coords coordinates vertices verts pos positions pc pointcloud data arr0",
    "nx ny nz": "normals normal",
    "red green blue": "colors color colours colour rgb rgba",
}


def read_npy(data: bytes, options: ReadOptions) -> Geometry:
    return _from_array(_parse(data), options)


def is_scene_array(name: str) -> bool:
    """Whether a file of this name is a column of the `coord.npy` beside it, as in Pointcept's folders."""
    return bool(re.fullmatch(r"(color|normal|strength|segment[0-9]*|instance|superpoint)\.npy", name))


def scene_arrays(coord: Path) -> list[Path]:
    return sorted(path for path in coord.parent.iterdir() if is_scene_array(path.name))


def read_scene_arrays(coord: Path, options: ReadOptions) -> Geometry:
    arrays = {}
    for path in (coord, *scene_arrays(coord)):
        with reading(path.name):
            arrays["label" if path.stem == "segment" else path.stem] = _parse(path.read_bytes())
    return _from_named(arrays, options)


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
    return _from_named(arrays, options)


def _from_named(arrays: dict[str, np.ndarray], options: ReadOptions) -> Geometry:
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
    if _is_grid(array):
        array = array.reshape(-1, array.shape[2])
    if array.ndim == 2 and 3 <= array.shape[0] <= 16 < array.shape[1]:  # channels first
        array = array.T
    if array.ndim != 2 or not 3 <= array.shape[1] <= 64 or array.dtype.kind not in "fiu":
        raise DataError(f"holds a {array.dtype} array of shape {array.shape}; save one cloud as numbers [N, 3 or more]")
    return array


def _is_grid(array: np.ndarray) -> bool:
    """[H, W, 3 or more], a point for each pixel. A stack of clouds, [B, N, 3], is far from a picture's proportions."""
    if array.ndim != 3 or not 3 <= array.shape[2] <= 7 or array.dtype.kind not in "fi":
        return False
    return max(array.shape[:2]) <= 4 * min(array.shape[:2])


def _from_array(array: np.ndarray, options: ReadOptions) -> Geometry:
    if array.dtype.names:
        names = [name for name in array.dtype.names if not array.dtype[name].shape]
        columns = [array[name].reshape(-1) for name in names]
        is_unnamed = names == [f"f{number}" for number in range(len(names))]  # numpy's own, as from RealSense
        geometry = from_table(columns, options) if is_unnamed else from_columns(label_columns(names, columns), options)
    else:
        table = _as_table(array)
        geometry = from_table(list(table.T), options)
        if table.shape[1] == 4 and options.columns is None:
            geometry.colors = _packed_colors(table)
    if array.ndim == (2 if array.dtype.names else 3) and len(array) > 1:
        add_grid_camera(geometry, *array.shape[:2])
    return geometry


def _packed_colors(table: np.ndarray) -> np.ndarray | None:
    """ZED's fourth float has the bytes R, G, B and 255. No measurement does: it would be NaN, or below -1e38."""
    if table.dtype != np.dtype("<f4"):
        return None
    channels = np.ascontiguousarray(table[:, 3:]).view(np.uint8)
    alphas = channels[np.isfinite(table[:, :3]).all(1), 3]
    return channels[:, :3] / np.float32(255) if len(alphas) and (alphas == 255).all() else None
