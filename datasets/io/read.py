"""One entry point for every format."""

import re
from pathlib import Path

import numpy as np

from ..errors import DataError, reading
from .arrays import read_npy, read_npz
from .geometry import MAX_FILE_BYTES, Geometry, ReadOptions, validated
from .gltf import read_gltf
from .las import read_las
from .obj import read_obj
from .off import read_off
from .pcd import read_pcd
from .ply import read_ply
from .stl import read_stl
from .table import read_table

MESH_SUFFIXES = (".obj", ".ply", ".stl", ".off", ".gltf", ".glb")
CLOUD_SUFFIXES = (".ply", ".pcd", ".xyz", ".pts", ".txt", ".csv", ".npy", ".npz", ".las", ".laz")

_READERS = {".obj": read_obj, ".ply": read_ply, ".stl": read_stl, ".off": read_off, ".pcd": read_pcd}
_READERS |= {".npy": read_npy, ".npz": read_npz}
_SIGNATURES = {  # what a file really is: its opening bytes, and the suffixes that may go with them
    "a PLY file": (rb"ply\r?\nformat ", ".ply"),
    "a PCD file": (rb"# \.PCD v", ".pcd"),
    "a GLB file": (rb"glTF", ".glb .gltf"),
    "a LAS file": (rb"LASF", ".las .laz"),
    "an NPY file": (rb"\x93NUMPY", ".npy"),
    "an OFF file": (rb"C?N?OFF\s+\d+ \d+", ".off"),
    "a ZIP archive": (rb"PK\x03\x04", ".npz"),
    "an image": (rb"\x89PNG|\xff\xd8\xff", ""),
    "a gzip archive": (rb"\x1f\x8b\x08", ""),
    "a web page": (rb"(?i)\s*<(!doctype html|html)", ""),
    "a Git LFS pointer (run `git lfs pull`)": (rb"version https://git-lfs", ""),
}


def read_geometry(path: str | Path, options: ReadOptions | None = None) -> Geometry:
    """Read a mesh or a cloud. Whatever is wrong with the file is a DataError that starts with its path."""
    with reading(path), np.errstate(all="ignore"):  # NaN and overflow are found by `validated`, not warned about
        return validated(_read(Path(path), options or ReadOptions()))


def describe(path: str | Path, options: ReadOptions | None = None) -> dict:
    """The line that `inspect` prints for a file."""
    try:
        geometry = read_geometry(path, options)
    except DataError as error:
        return {"file": str(path), "error": str(error)}
    line = {
        "file": str(path),
        "kind": geometry.kind,
        "points": len(geometry.points),
        "triangles": 0 if geometry.faces is None else len(geometry.faces),
        "min": geometry.points.min(0).tolist(),
        "max": geometry.points.max(0).tolist(),
    }
    attributes = [name for name in ("normals", "colors") if getattr(geometry, name) is not None]
    notes = {
        "attributes": attributes + list(geometry.fields),
        "unused_columns": geometry.unused_columns,
        "dropped_rows": geometry.dropped,
    }
    return line | {key: value for key, value in notes.items() if value}


def _read(path: Path, options: ReadOptions) -> Geometry:
    suffix, size = path.suffix.lower(), path.stat().st_size
    if not path.is_file():
        raise DataError("is not a plain file; name a mesh or cloud file")
    if suffix not in MESH_SUFFIXES + CLOUD_SUFFIXES:
        known = ", ".join(dict.fromkeys(MESH_SUFFIXES + CLOUD_SUFFIXES))
        raise DataError(f"is not of a known mesh or cloud format; export it as one of {known}")
    if size == 0:
        raise DataError("is empty; copy or export it again")
    if size > MAX_FILE_BYTES:
        raise DataError(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")
    if suffix in (".las", ".laz"):
        return read_las(path, options)
    data = path.read_bytes()
    for what, (pattern, suffixes) in _SIGNATURES.items():
        # The first 80 bytes of a binary STL are free text.
        if suffix not in suffixes.split() and re.match(pattern, data[:64]) and (suffix != ".stl" or size % 50 != 34):
            raise DataError(f"is {what}, not {suffix[1:].upper()}; give it the right extension or export it again")
    if suffix in (".gltf", ".glb"):
        return read_gltf(data, path.parent)
    if suffix in _READERS:
        return _READERS[suffix](data, options)
    return read_table(data, options, is_pts=suffix == ".pts")
