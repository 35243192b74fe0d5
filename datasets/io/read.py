"""One entry point for every format."""

import logging
import re
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError, reading

from . import usd
from .arrays import read_npy, read_npz, read_scene_arrays, scene_arrays
from .cameras import CAMERA_FILES
from .depth import frame_files, posed_frames, read_depth, read_frames, sequence_images
from .draco import read_draco
from .geometry import MAX_FILE_BYTES, Geometry, ReadOptions, validated
from .gltf import read_gltf
from .las import read_las
from .obj import read_obj
from .off import read_off
from .pcd import read_pcd
from .ply import read_ply
from .raw import is_colmap_text, read_bin, read_colmap_text
from .splats import read_splat, read_spz
from .stations import read_e57, read_ptx
from .stl import read_stl
from .table import read_table

MESH_SUFFIXES = (".obj", ".ply", ".stl", ".off", ".gltf", ".glb", ".drc", *usd.SUFFIXES)
CLOUD_SUFFIXES = (
    *(".ply", ".pcd", ".xyz", ".pts", ".txt", ".csv", ".npy", ".npz", ".las", ".laz"),
    *(".e57", ".ptx", ".asc", ".xyzrgb", ".xyzn", ".xyzi", ".bin", ".drc", ".splat", ".spz", ".png"),
)
_IN_BLENDER = "import it into Blender, and export it as GLB (File > Export > glTF 2.0)"
TO_CONVERT = {  # formats that are not read, and the way to one that is
    **dict.fromkeys((".fbx", ".dae", ".abc"), _IN_BLENDER),
    ".blend": "open it in Blender, and export it as GLB (File > Export > glTF 2.0)",
    **dict.fromkeys((".sog", ".ksplat"), "export the splats as PLY, for example from SuperSplat"),
}

_READERS = {".stl": read_stl, ".off": read_off, ".pcd": read_pcd, ".npy": read_npy, ".npz": read_npz}
_READERS |= {".ptx": read_ptx, ".drc": read_draco, ".splat": read_splat, ".spz": read_spz}
_SIGNATURES = {  # what a file really is: its opening bytes, and the suffixes that may go with them
    "a PLY file": (rb"ply\r?\nformat ", ".ply"),
    "a PCD file": (rb"# \.PCD v", ".pcd"),
    "a GLB file": (rb"glTF", ".glb .gltf"),
    "a LAS file": (rb"LASF", ".las .laz"),
    "an E57 file": (rb"ASTM-E57", ".e57"),
    "a Draco file": (rb"DRACO[\x01\x02]", ".drc"),
    "an ESRI height grid": (rb"(?i)\s*ncols\s+\d+\s+nrows", ""),
    "an NPY file": (rb"\x93NUMPY", ".npy"),
    "an OFF file": (rb"C?N?OFF\s+\d+ \d+", ".off"),
    "a ZIP archive": (rb"PK\x03\x04", ".npz"),
    "an image": (rb"\x89PNG|\xff\xd8\xff", ""),
    "a gzip archive": (rb"\x1f\x8b\x08", ".spz"),
    "a web page": (rb"(?i)\s*<(!doctype html|html)", ""),
    "a Git LFS pointer (run `git lfs pull`)": (rb"version https://git-lfs", ""),
}


def read_geometry(path: str | Path, options: ReadOptions | None = None, materials: bool = True) -> Geometry:
    """Read a mesh or a cloud. Whatever is wrong with the file is a DataError that starts with its path.

    Without `materials`, no material library or image is opened, and `colors` are only those of the vertices.
    """
    geometry = _read_whole(path, options, materials)
    for warning in geometry.warnings:
        logging.getLogger("tercet").warning(f"{path}: {warning}")
    return geometry


def describe(path: str | Path, options: ReadOptions | None = None) -> dict:
    """The line that `inspect` prints for a file."""
    try:
        geometry = _read_whole(path, options, True)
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
        "warnings": geometry.warnings,
    }
    return line | {key: value for key, value in notes.items() if value}


def source_files(path: Path) -> list[Path]:
    """`path`, and the files beside it that its points and their fields are read from."""
    if path.name == "coord.npy":
        return [path, *scene_arrays(path)]
    if path.suffix.lower() == ".png":
        return [path, *frame_files(path)]
    return [path, *sequence_images(path.parent)] if _is_camera_file(path) else [path]


def _is_camera_file(path: Path) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in CAMERA_FILES)


def _read_whole(path: str | Path, options: ReadOptions | None, materials: bool) -> Geometry:
    with reading(path), np.errstate(all="ignore"):  # NaN and overflow are found by `validated`, not warned about
        geometry = validated(_read(Path(path), options or ReadOptions(), materials))
        if geometry.appearance is not None and geometry.faces is not None:
            geometry.appearance.split_tiles()
            geometry.warnings = list(dict.fromkeys(geometry.warnings + geometry.appearance.problems()))
            if not geometry.appearance.has_color:
                geometry.appearance = None
            elif geometry.colors is None:
                geometry.colors = geometry.appearance.vertex_colors(geometry.faces, len(geometry.points))
    return geometry


def _read(path: Path, options: ReadOptions, materials: bool) -> Geometry:
    if path.is_dir():
        path = posed_frames(path) or (path / "coord.npy" if (path / "coord.npy").is_file() else path)
    suffix = path.suffix.lower()
    size = path.stat().st_size
    if not path.is_file():
        raise DataError("is not a plain file; name a mesh or cloud file")
    if _is_camera_file(path):
        return read_frames(path, options)
    if suffix in TO_CONVERT:
        raise DataError(f"{suffix[1:].upper()} files are not read; {TO_CONVERT[suffix]}")
    if suffix not in MESH_SUFFIXES + CLOUD_SUFFIXES:
        known = ", ".join(dict.fromkeys(MESH_SUFFIXES + CLOUD_SUFFIXES))
        raise DataError(f"is not of a known mesh or cloud format; export it as one of {known}")
    if size == 0:
        raise DataError("is empty; copy or export it again")
    if size > MAX_FILE_BYTES:
        raise DataError(f"is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")
    if suffix in (".las", ".laz"):
        return read_las(path, options)
    if suffix == ".e57":
        return read_e57(path, options)
    if suffix in usd.SUFFIXES:
        return usd.read_usd(path, materials)
    if suffix == ".png":
        return read_depth(path, options)
    if path.name == "coord.npy":
        return read_scene_arrays(path, options)
    data = path.read_bytes()
    for what, (pattern, suffixes) in _SIGNATURES.items():
        # The first 80 bytes of a binary STL are free text.
        if suffix not in suffixes.split() and re.match(pattern, data[:64]) and (suffix != ".stl" or size % 50 != 34):
            raise DataError(f"is {what}, not {suffix[1:].upper()}; give it the right extension or export it again")
    if suffix in (".gltf", ".glb"):
        return read_gltf(data, path.parent, path.name if materials else None)
    if suffix in (".obj", ".ply"):
        return (read_obj if suffix == ".obj" else read_ply)(data, options, path if materials else None)
    if suffix == ".bin":
        return read_bin(path, data, options)
    if suffix in _READERS:
        return _READERS[suffix](data, options)
    if is_colmap_text(path, data):
        return read_colmap_text(data, options)
    return read_table(data, options, is_pts=suffix == ".pts")
