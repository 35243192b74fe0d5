"""Meshes and clouds out. Survey coordinates keep their millimetres in every format."""

import csv
import io
import struct
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.common.files import replacing

_PLY_TYPES = {"|u1": "uchar", "<i4": "int", "<f4": "float", "<f8": "double"}


def write_mesh(
    path: str | Path,
    vertices: np.ndarray,
    faces: np.ndarray,
    polygons: list[list[int]] | None = None,
    colors: np.ndarray | None = None,
) -> None:
    """OBJ, PLY, STL or GLB, by suffix. OBJ and PLY hold `polygons`, if given, in place of the triangles `faces`.

    PLY also holds `colors`, one a vertex.
    """
    encoders: dict[str, Any] = {".obj": _obj, ".ply": partial(_ply_mesh, colors=colors), ".stl": _stl, ".glb": _glb}
    path, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in encoders:
        raise DataError(f"{path}: meshes are written as {', '.join(encoders)}; choose one of those")
    vertices, faces = np.asarray(vertices, np.float64).reshape(-1, 3), np.asarray(faces, np.int64).reshape(-1, 3)
    save(path, encoders[suffix](vertices, (polygons or faces.tolist()) if suffix in (".obj", ".ply") else faces))


def write_cloud(
    path: str | Path, points: np.ndarray, colors: np.ndarray | None = None, fields: dict[str, np.ndarray] | None = None
) -> None:
    """Binary PLY. `colors` are floats in 0..1 or uint8; `fields` has one value a point under each name."""
    columns = _coordinates(np.asarray(points).reshape(-1, 3)) | _channels(colors)
    for name, values in (fields or {}).items():
        values = np.asarray(values)
        fits = values.dtype.kind == "f" or not len(values) or -(2**31) <= int(values.min()) <= int(values.max()) < 2**31
        columns[name] = values.astype("<f8" if not fits else "<f4" if values.dtype.kind == "f" else "<i4")
    save(Path(path), _ply(columns, None))


def write_csv(path: str | Path, rows: Iterable[Iterable[object]]) -> None:
    """UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    for row in rows:
        risky = ("=", "+", "-", "@", "\t", "\r")
        csv.writer(text).writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(risky) else cell for cell in row
        )
    save(Path(path), [text.getvalue().encode(errors="surrogateescape")])


def save(path: Path, parts: list) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(parts)


def _fits_float32(points: np.ndarray) -> bool:
    if points.dtype == np.float32 or not len(points):
        return True
    return bool(np.abs(points.astype(np.float32) - points).max() <= min(1e-5, 1e-6 * np.ptp(points, axis=0).max()))


def _coordinates(points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("xyz", points.astype("<f4" if _fits_float32(points) else "<f8", copy=False).T, strict=True))


def _channels(colors: np.ndarray | None) -> dict[str, np.ndarray]:
    if colors is None:
        return {}
    colors = colors if colors.dtype == np.uint8 else np.rint(np.clip(colors, 0, 1) * 255).astype(np.uint8)
    return dict(zip(("red", "green", "blue"), colors.T, strict=False))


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


def _ply_mesh(vertices: np.ndarray, faces: list[list[int]], colors: np.ndarray | None) -> list:
    return _ply(_coordinates(vertices) | _channels(colors), faces)


def vertex_lines(vertices: np.ndarray) -> list[str]:
    return [f"v {' '.join(map(repr, numbers))}\n" for numbers in vertices.tolist()]


def _obj(vertices: np.ndarray, faces: list[list[int]]) -> list:
    lines = vertex_lines(vertices)
    return ["".join(lines + [f"f {' '.join(str(corner + 1) for corner in face)}\n" for face in faces]).encode()]


def _stl(vertices: np.ndarray, faces: np.ndarray) -> list:
    import trimesh  # only now: it takes a third of a second

    mesh = trimesh.Trimesh(vertices, faces, process=False)  # text has no limit on its digits
    return [mesh.export(file_type="stl") if _fits_float32(vertices) else mesh.export(file_type="stl_ascii").encode()]


def float32_centre(vertices: np.ndarray) -> np.ndarray:
    """glTF's positions are float32, so a far-away mesh is stored about this centre and moved by its node."""
    return np.zeros(3) if _fits_float32(vertices) else (vertices.min(0) + vertices.max(0)) / 2


def _glb(vertices: np.ndarray, faces: np.ndarray) -> list:
    import trimesh

    centre = float32_centre(vertices)
    scene, placement = trimesh.Scene(), trimesh.transformations.translation_matrix(centre)
    scene.add_geometry(trimesh.Trimesh(vertices - centre, faces, process=False), transform=placement)
    return [scene.export(file_type="glb")]
