"""Meshes and clouds out. Survey coordinates keep their millimetres in every format."""

import csv
import io
import json
import os
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import DataError
from .stl import FACET

_PLY_TYPES = {"|u1": "uchar", "<i4": "int", "<f4": "float", "<f8": "double"}


def write_mesh(path: str | Path, vertices: np.ndarray, faces: np.ndarray) -> None:
    """OBJ, PLY, STL or GLB, by suffix."""
    encoders = {".obj": _obj, ".ply": _ply_mesh, ".stl": _stl, ".glb": _glb}
    path = Path(path)
    if path.suffix.lower() not in encoders:
        raise DataError(f"{path}: meshes are written as {', '.join(encoders)}; choose one of those")
    vertices, faces = np.asarray(vertices, np.float64).reshape(-1, 3), np.asarray(faces, np.int64).reshape(-1, 3)
    _save(path, encoders[path.suffix.lower()](vertices, faces))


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


def _save(path: Path, parts: list) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}-{id(parts):x}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _fits_float32(points: np.ndarray) -> bool:
    if points.dtype == np.float32 or not len(points):
        return True
    return bool(np.abs(points.astype(np.float32) - points).max() <= min(1e-5, 1e-6 * np.ptp(points, axis=0).max()))


def _coordinates(points: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("xyz", points.astype("<f4" if _fits_float32(points) else "<f8", copy=False).T, strict=True))


def _ply(columns: dict[str, np.ndarray], faces: np.ndarray | None) -> list:
    rows = np.empty(len(columns["x"]), [(name, values.dtype) for name, values in columns.items()])
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    for name, values in columns.items():
        rows[name] = values
        header.append(f"property {_PLY_TYPES[values.dtype.str]} {name}")
    body = [rows.view(np.uint8)]
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        lists = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
        lists["count"], lists["corners"] = 3, faces
        body.append(lists.view(np.uint8))
    return ["\n".join([*header, "end_header\n"]).encode(), *body]


def _ply_mesh(vertices: np.ndarray, faces: np.ndarray) -> list:
    return _ply(_coordinates(vertices), faces)


def _obj(vertices: np.ndarray, faces: np.ndarray) -> list:
    lines = [f"v {x!r} {y!r} {z!r}\n" for x, y, z in vertices.tolist()]
    return ["".join(lines + [f"f {a} {b} {c}\n" for a, b, c in (faces + 1).tolist()]).encode()]


def _stl(vertices: np.ndarray, faces: np.ndarray) -> list:
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    if _fits_float32(vertices):
        facets = np.zeros(len(faces), FACET)
        facets["normal"], facets["corners"] = normals, corners
        return [struct.pack("<80sI", b"Tercet", len(faces)), facets.tobytes()]
    facet = "facet normal {} {} {}\nouter loop\n" + "vertex {} {} {}\n" * 3 + "endloop\nendfacet\n"  # text has no limit
    rows = np.hstack([normals, corners.reshape(-1, 9)]).tolist()
    return [b"solid mesh\n", "".join(facet.format(*row) for row in rows).encode(), b"endsolid mesh\n"]


def _glb(vertices: np.ndarray, faces: np.ndarray) -> list:
    tree: dict = {"asset": {"version": "2.0", "generator": "Tercet"}, "scene": 0, "scenes": [{}]}
    binary = b""
    if len(faces):
        # Positions are float32, so a far-away mesh is stored about its centre and moved by its node.
        centre = np.zeros(3) if _fits_float32(vertices) else (vertices.min(0) + vertices.max(0)) / 2
        local, indices = (vertices - centre).astype("<f4"), faces.astype("<u4")
        binary = local.tobytes() + indices.tobytes()
        bounds = {"min": local.min(0).tolist(), "max": local.max(0).tolist()}
        tree |= {
            "scenes": [{"nodes": [0]}],
            "nodes": [{"mesh": 0, "translation": centre.tolist()}],
            "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1}]}],
            "accessors": [
                {"bufferView": 0, "componentType": 5126, "count": len(local), "type": "VEC3", **bounds},
                {"bufferView": 1, "componentType": 5125, "count": indices.size, "type": "SCALAR"},
            ],
            "bufferViews": [
                {"buffer": 0, "byteLength": local.nbytes, "target": 34962},
                {"buffer": 0, "byteOffset": local.nbytes, "byteLength": indices.nbytes, "target": 34963},
            ],
            "buffers": [{"byteLength": len(binary)}],
        }
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    chunks = [struct.pack("<I4s", len(text), b"JSON"), text]
    chunks += [struct.pack("<I4s", len(binary), b"BIN"), binary] if binary else []
    return [struct.pack("<4sII", b"glTF", 2, 12 + sum(map(len, chunks))), *chunks]
