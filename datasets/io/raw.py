"""Clouds that are known by their content: COLMAP's points, and lidar sweeps of bare float32 rows."""

import re
import struct
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from tercet.common.errors import DataError

from .columns import FIELDS, from_columns, from_table
from .geometry import Geometry, ReadOptions, check_count
from .text import clean_text, leading_columns, parse_rows

_COLMAP = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track", "<u8")])
_SWEEPS = {4: ["x", "y", "z", "intensity"], 5: ["x", "y", "z", "intensity", "ring"]}  # KITTI's and nuScenes'
_SNIFFED_BYTES = 4000  # a whole number of rows of either


def is_colmap_text(path: Path, data: bytes) -> bool:
    return b"POINT3D_ID, X, Y, Z" in data[:1000].replace(b"\0", b"") or path.name == "points3D.txt"


def read_colmap_text(data: bytes, options: ReadOptions) -> Geometry:
    text = clean_text(data)
    lines = [line for line in text.split(b"\n") if line.strip() and not line.lstrip().startswith(b"#")]
    if declared := re.search(rb"# Number of points: (\d{1,18})", text[:1000]):
        check_count(int(declared[1]), 1, len(lines), "points")
    table = leading_columns(*parse_rows([b" ".join(line.split()[:8]) for line in lines]), 8, "point")
    return from_columns(dict(zip("xyzrgb", (*table.T[1:4], *table.T[4:7].astype(np.int64)), strict=True)), options)


def read_bin(path: Path, data: bytes, options: ReadOptions) -> Geometry:
    if owner := _gltf_that_uses(path, path.parent):
        raise DataError(f"is the buffer of {owner}; name that file instead")
    if _is_colmap_binary(path, data, len(data)):
        return _read_colmap_binary(data, options)
    # A model keeps the columns of its labelled training files, which say nothing of a sweep.
    given, names = options.columns or [], _sweep_columns(data, len(data))
    if given and (names is None or not FIELDS.keys() & set(given)):
        names = given
    if names is None:
        raise DataError(
            "is neither COLMAP's points nor whole float32 rows of x y z reflectance; if it is a cloud, name its "
            "float32 columns with data.read.columns"
        )
    if len(data) % (4 * len(names)):
        raise DataError(f"is not whole rows of {len(names)} float32 values; copy it again, or set data.read.columns")
    table = np.frombuffer(data, "<f4").reshape(-1, len(names))
    return from_table(list(table.T), replace(options, columns=names))


def is_cloud_bin(path: Path, root: Path) -> bool:
    """Of all that is called .bin under `root`, what starts as a cloud does and is no glTF's buffer."""
    try:
        with path.open("rb") as file:
            head, size = file.read(_SNIFFED_BYTES), path.stat().st_size
    except OSError:
        return True  # the reader will name it
    if not (_is_colmap_binary(path, head, size) or _sweep_columns(head) or path.parent.name == "velodyne"):
        return False
    return not any(_gltf_that_uses(path, folder) for folder in path.parents if folder.is_relative_to(root))


def _sweep_columns(data: bytes, size: int = 0) -> list[str] | None:
    """Read at another width, coordinates fall into the later columns, which hold 0..1 or whole numbers to 255."""
    for width, names in _SWEEPS.items():
        table = np.frombuffer(data, "<f4", min(len(data) // (4 * width), 100_000) * width).reshape(-1, width)
        table = table[~np.isnan(table[:, :3]).all(1)]
        lengths, rest = np.abs(table[:, :3]), table[:, 3:]
        if size % (4 * width) or len(table) < 3 or not (lengths.max() < 1e8 and lengths.max() > 1e-6):
            continue
        if rest.min() >= 0 and all(c.max() <= 1 or (c.max() <= 255 and (c == np.rint(c)).all()) for c in rest.T):
            return names
    return None


def _is_colmap_binary(path: Path, head: bytes, size: int) -> bool:
    """By its name, or by a count and a first track that both fit its size."""
    if path.stem.lower() == "points3d" or len(head) < 8 + _COLMAP.itemsize:
        return path.stem.lower() == "points3d"
    count, track = (struct.unpack_from("<Q", head, at)[0] for at in (0, _COLMAP.itemsize))
    tracks = size - 8 - count * _COLMAP.itemsize
    return count > 0 and tracks % 8 == 0 and 0 < 8 * track <= tracks and not any(head[13:16])


def _read_colmap_binary(data: bytes, options: ReadOptions) -> Geometry:
    count, at, rows = int.from_bytes(data[:8], "little"), 8, []
    check_count(count, _COLMAP.itemsize, len(data) - 8, "points")
    for _ in range(count):  # each is followed by a track of its own length
        rows.append(data[at : at + _COLMAP.itemsize])
        at += _COLMAP.itemsize + 8 * int.from_bytes(rows[-1][-8:], "little")
    if at != len(data):
        raise DataError(f"does not hold the {count:,} COLMAP points that it declares; copy or export it again")
    table = np.frombuffer(b"".join(rows), _COLMAP)
    return from_columns(dict(zip("xyzrgb", (*table["xyz"].T, *table["rgb"].T), strict=True)), options)


def _gltf_that_uses(path: Path, folder: Path) -> str | None:
    return _buffers(folder.absolute(), folder.stat().st_mtime_ns).get(path.absolute())


@lru_cache(64)
def _buffers(folder: Path, changed: int) -> dict[Path, str]:
    """The .bin files that the folder's glTF files name. Remembered, since a folder may hold thousands of sweeps."""
    found: dict[Path, str] = {}
    for gltf in folder.glob("*.[gG][lL][tT][fF]"):
        try:
            uris = re.findall(rb'(?i)"uri"\s*:\s*"([^"]{0,1000}\.bin)"', gltf.read_bytes())
        except OSError:
            continue  # it is named when it is read
        found |= {folder / re.sub(r"\\+/?", "/", unquote(uri.decode(errors="replace"))): gltf.name for uri in uris}
    return found
