"""Meshes and clouds out. Survey coordinates keep their millimetres in every format."""

import csv
import io
import struct
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import DataError

_PLY_TYPES = {"|u1": "uchar", "<i4": "int", "<f4": "float", "<f8": "double"}


def write_mesh(
    path: str | Path, vertices: np.ndarray, faces: np.ndarray, polygons: list[list[int]] | None = None
) -> None:
    """OBJ, PLY, STL or GLB, by suffix. OBJ and PLY hold `polygons`, if given, in place of the triangles `faces`."""
    encoders: dict[str, Any] = {".obj": _obj, ".ply": _ply_mesh, ".stl": _stl, ".glb": _glb}
    path, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in encoders:
        raise DataError(f"{path}: meshes are written as {', '.join(encoders)}; choose one of those")
    vertices, faces = np.asarray(vertices, np.float64).reshape(-1, 3), np.asarray(faces, np.int64).reshape(-1, 3)
    _save(path, encoders[suffix](vertices, (polygons or faces.tolist()) if suffix in (".obj", ".ply") else faces))


def write_cloud(
    path: str | Path, points: np.ndarray, colors: np.ndarray | None = None, fields: dict[str, np.ndarray] | None = None
) -> None:
    """Binary PLY. `colors` are floats in 0..1 or uint8; `fields` has one value a point under each name."""
    columns = _coordinates(np.asarray(points).reshape(-1, 3))
    if colors is not None:
        colors = colors if colors.dtype == np.uint8 else np.rint(np.clip(colors, 0, 1) * 255).astype(np.uint8)
        columns |= dict(zip(("red", "green", "blue"), colors.T, strict=False))
    for name, values in (fields or {}).items():
        values = np.asarray(values)
        fits = values.dtype.kind == "f" or not len(values) or -(2**31) <= int(values.min()) <= int(values.max()) < 2**31
        columns[name] = values.astype("<f8" if not fits else "<f4" if values.dtype.kind == "f" else "<i4")
    _save(Path(path), _ply(columns, None))


def write_csv(path: str | Path, rows: Iterable[Iterable[object]]) -> None:
    """UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    for row in rows:
        risky = ("=", "+", "-", "@", "\t", "\r")
        csv.writer(text).writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in row
        )
    _save(Path(path), [text.getvalue().encode(errors="surrogateescape")])


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` only when it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _save(path: Path, parts: list) -> None:
    with replacing(path) as file:
        file.writelines(parts)


def _fits_float32(points: np.ndarray) -> bool:
    if points.dtype == np.float32 or not len(points):
        return True
    return bool(np.abs(points.astype(np.float32) - points).max() <= min(1e-5, 1e-6 * np.ptp(points, axis=0).max()))


def _coordinates(points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("xyz", points.astype("<f4" if _fits_float32(points) else "<f8", copy=False).T, strict=True))


def _ply(columns: dict[str, np.ndarray], faces: list[list[int]] | None) -> list:
    rows = np.empty(len(columns["x"]), [(name, values.dtype) for name, values in columns.items()])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    for name, values in columns.items():
        rows[name] = values
        header.append(f"property {_PLY_TYPES[values.dtype.str]} {name}")
    body: list = [rows.view(np.uint8)]
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += [struct.pack(f"<B{len(face)}i", len(face), *face) for face in faces]
    return ["\n".join([*header, "end_header\n"]).encode(), *body]


def _ply_mesh(vertices: np.ndarray, faces: list[list[int]]) -> list:
    return _ply(_coordinates(vertices), faces)


def _obj(vertices: np.ndarray, faces: list[list[int]]) -> list:
    lines = [f"v {x!r} {y!r} {z!r}\n" for x, y, z in vertices.tolist()]
    return ["".join(lines + [f"f {' '.join(str(corner + 1) for corner in face)}\n" for face in faces]).encode()]


def _stl(vertices: np.ndarray, faces: np.ndarray) -> list:
    import trimesh  # only now: it takes a third of a second

    mesh = trimesh.Trimesh(vertices, faces, process=False)  # text has no limit on its digits
    return [mesh.export(file_type="stl") if _fits_float32(vertices) else mesh.export(file_type="stl_ascii").encode()]


def _glb(vertices: np.ndarray, faces: np.ndarray) -> list:
    import trimesh

    # Positions are float32, so a far-away mesh is stored about its centre and moved by its node.
    centre = np.zeros(3) if _fits_float32(vertices) else (vertices.min(0) + vertices.max(0)) / 2
    scene, placement = trimesh.Scene(), trimesh.transformations.translation_matrix(centre)
    scene.add_geometry(trimesh.Trimesh(vertices - centre, faces, process=False), transform=placement)
    return [scene.export(file_type="glb")]
