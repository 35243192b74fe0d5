"""Wavefront OBJ. Groups and lines carry no shape and are passed over."""

import re
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError

from .columns import unit_colors
from .geometry import Geometry, ReadOptions
from .materials import Appearance, Material, TiledTexture
from .mtl import read_libraries, without_comment
from .polygons import triangle_corners, triangulate
from .text import as_indices, clean_text, leading_columns, parse_numbers, parse_rows

# Patterns that open with a literal are searched several times faster than ones that open with ^.
_VERTEX, _NORMAL, _UV, _FACE, _LIBRARY, _MATERIAL = (
    re.compile(rb"\n" + key + rb"(?![^ \t\n])([^\n]*)") for key in (b"v", b"vn", b"vt", b"f", b"mtllib", b"usemtl")
)
_COMMENT = re.compile(rb"(\n[ \t]*(?:usemtl|mtllib)[^\n]*)|#(?!IND|QNAN|INF)[^\n]*")  # names may hold a #


def read_obj(data: bytes, options: ReadOptions, path: Path | None = None) -> Geometry:
    """Materials are read only if the file's `path` is given."""
    text = b"\n" + clean_text(data)
    if b"#" in text:
        text = _COMMENT.sub(rb"\1", text)
    if b"\n " in text or b"\n\t" in text:
        text = re.sub(rb"\n[ \t]+", b"\n", text)
    if b"\\" in text:  # a continued line, unless the backslash ends a Windows path
        text = re.sub(rb"\\[ \t]*\n(?![a-z])", b" ", text)

    lines = _VERTEX.findall(text)
    if not lines:
        raise DataError("has no vertex (`v x y z`) lines; check that it is a Wavefront OBJ file")
    table = leading_columns(*parse_rows(lines), 3, "vertex")
    geometry = Geometry(np.ascontiguousarray(table[:, :3]))
    if table.shape[1] >= 6:
        geometry.colors = unit_colors(table[:, 3:6], options)

    if lines := _FACE.findall(text):
        values, counts = parse_rows(re.sub(rb"/\S*", b"", b"\n".join(lines)).split(b"\n"))
        if counts[-1] < 3 and not text.endswith(b"\n"):
            raise DataError("ends in the middle of a face; it is truncated, so copy or export it again")
        corners = _from_zero(as_indices(values), text, _VERTEX, counts)
        geometry.faces = triangulate(geometry.points, corners, counts)
        geometry.normals = _vertex_normals(text, lines, corners, counts, len(table))
        if path is not None and len(geometry.faces):
            try:
                _add_materials(geometry, path, text, lines, corners, counts)
            except DataError as error:
                geometry.warnings.append(f"its textures are left out: {error}")
    elif len(lines := _NORMAL.findall(text)) == len(table):
        geometry.normals = leading_columns(*parse_rows(lines), 3, "normal")[:, :3].astype(np.float32)
    return geometry


def _starts(text: bytes, pattern: re.Pattern) -> list[int]:
    return [match.start() for match in pattern.finditer(text)]


def _from_zero(indices: np.ndarray, text: bytes, kind: re.Pattern, counts: np.ndarray) -> np.ndarray:
    """Negative indices count back from the last line of their `kind` before the face."""
    if not (indices < 0).any():
        return indices - 1
    so_far = np.repeat(np.searchsorted(_starts(text, kind), _starts(text, _FACE)), counts)
    return np.where(indices < 0, indices + so_far, indices - 1)


def _corner_indices(text: bytes, faces: list[bytes], place: int, kind: re.Pattern, counts: np.ndarray) -> np.ndarray:
    """The second or third number of each corner's `v/vt/vn`, from 0, and -1 where it has none."""
    spelled = b" ".join((corner + b"//").split(b"/")[place] or b"0" for corner in b" ".join(faces).split())
    return _from_zero(as_indices(parse_numbers(spelled)), text, kind, counts)


def _vertex_normals(
    text: bytes, faces: list[bytes], corners: np.ndarray, counts: np.ndarray, vertices: int
) -> np.ndarray | None:
    """The mean over each vertex's corners, if all have one. The shape is still good if they are damaged."""
    if not (lines := _NORMAL.findall(text)):
        return None
    try:
        table = np.nan_to_num(leading_columns(*parse_rows(lines), 3, "normal")[:, :3], posinf=0, neginf=0)
        rows = _corner_indices(text, faces, 2, _NORMAL, counts)
    except DataError:
        return None
    if len(rows) != len(corners) or not len(rows) or rows.min() < 0 or rows.max() >= len(table):
        return None
    if corners.min() < 0 or corners.max() >= vertices:
        return None
    sums = np.stack([np.bincount(corners, axis[rows], vertices) for axis in table.T], 1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-300)).astype(np.float32)


def _add_materials(
    geometry: Geometry, path: Path, text: bytes, faces: list[bytes], corners: np.ndarray, counts: np.ndarray
) -> None:
    libraries, names = (
        [without_comment(line.decode()) for line in kind.findall(text)] for kind in (_LIBRARY, _MATERIAL)
    )
    known = read_libraries(path, [line for line in libraries if line], geometry.warnings)
    if not known:
        return
    if unknown := sorted(set(names) - {*known, "", "(null)", "None"}):
        geometry.warnings.append(f"its material {unknown[0]!r} is in none of its libraries; export it again")
    # Faces before the first `usemtl` have no material, unless there is only one to be had.
    numbers = {name: number for number, name in enumerate(known)}
    chosen = np.array(
        [0 if len(known) == 1 and not names else len(known), *(numbers.get(n, len(known)) for n in names)]
    )
    owners = chosen[np.searchsorted(_starts(text, _MATERIAL), _starts(text, _FACE))].repeat(np.maximum(counts - 2, 0))
    plain = [*(Material(material.color) for material, _ in known.values()), Material()]
    appearance = Appearance(plain, owners, np.zeros((len(owners), 3, 2), np.float32))
    if geometry.colors is None:  # beside vertex colours, a material's own is only the exporter's default grey
        geometry.appearance = appearance
    if not any(material.texture for material, _ in known.values()) or not (lines := _UV.findall(text)):
        return
    table = leading_columns(*parse_rows(lines), 2, "texture coordinate")[:, :2]
    rows = _corner_indices(text, faces, 1, _UV, counts)[triangle_corners(geometry.points, corners, counts)]
    if rows.max() >= len(table):
        raise DataError("a face uses a texture coordinate that is not in the file; export it again")
    scales, offsets = (np.array([*(placed[i] for _, placed in known.values()), (0, 0)])[owners, None] for i in (0, 1))
    appearance.uvs[:] = (table[rows.clip(0)] * scales + offsets) * (1, -1) + (0, 1)
    # A texture replaces Kd, as in Blender and MeshLab; Kd stays for faces without coordinates, and if it is missing.
    mapped = (rows >= 0).all(1)
    for number, (material, _) in enumerate(known.values()):
        if material.texture is not None and (own := mapped & (owners == number)).any():
            if not isinstance(material.texture, TiledTexture) and material.texture.pixels is None:
                geometry.warnings.append(material.texture.problem)
                continue
            owners[own], geometry.appearance = len(plain), appearance
            plain.append(Material(texture=material.texture, wrap=material.wrap))
