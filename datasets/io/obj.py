"""Wavefront OBJ. Lines carry no shape and are passed over."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError

from .columns import unit_colors
from .geometry import Authoring, Geometry, Group, ReadOptions
from .materials import Appearance, Material, TiledTexture
from .mtl import read_libraries, without_comment
from .polygons import triangle_corners, triangulate
from .text import as_indices, clean_text, leading_columns, parse_numbers, parse_rows

# Patterns that open with a literal are searched several times faster than ones that open with ^.
_VERTEX, _NORMAL, _UV, _FACE, _LIBRARY, _MATERIAL = (
    re.compile(rb"\n" + key + rb"(?![^ \t\n])([^\n]*)") for key in (b"v", b"vn", b"vt", b"f", b"mtllib", b"usemtl")
)
_OBJECT, _GROUP = (re.compile(rb"\n" + key + rb"(?![^ \t\n])([^\n]*)") for key in (b"o", b"g"))
_COMMENT = re.compile(rb"(\n[ \t]*(?:usemtl|mtllib|[og] )[^\n]*)|#(?!IND|QNAN|INF)[^\n]*")  # names may hold a #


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
        geometry.polygon_sizes = counts
        normals = _corner_normals(text, lines, corners, counts)
        geometry.normals = None if normals is None else _vertex_normals(normals, corners, len(table))
        if path is not None and len(geometry.faces):
            geometry.authoring = _authoring(text, path.stem, counts)
            if normals is not None:
                geometry.authoring.normals = normals[triangle_corners(geometry.points, corners, counts)]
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


def _corner_normals(text: bytes, faces: list[bytes], corners: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
    """One for each of `corners`, if all have one. The shape is still good if they are damaged."""
    if not (lines := _NORMAL.findall(text)):
        return None
    try:
        table = np.nan_to_num(leading_columns(*parse_rows(lines), 3, "normal")[:, :3], posinf=0, neginf=0)
        rows = _corner_indices(text, faces, 2, _NORMAL, counts)
    except DataError:
        return None
    if len(rows) != len(corners) or not len(rows) or rows.min() < 0 or rows.max() >= len(table):
        return None
    return table[rows]


def _vertex_normals(normals: np.ndarray, corners: np.ndarray, vertices: int) -> np.ndarray:
    sums = np.stack([np.bincount(corners, axis, vertices) for axis in normals.T], 1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-300)).astype(np.float32)


def _of_triangles(text: bytes, kind: re.Pattern, chosen: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[F]: what the last line of `kind` before each triangle has `chosen`. The first entry holds before any."""
    polygons = np.searchsorted(_starts(text, kind), _starts(text, _FACE)) if len(chosen) > 1 else 0 * counts
    return chosen[polygons].repeat(np.maximum(counts - 2, 0))


def _authoring(text: bytes, stem: str, counts: np.ndarray) -> Authoring:
    """Its objects, or its groups where it has no more than one object."""
    kind = _GROUP if len(_OBJECT.findall(text)) < 2 and _GROUP.search(text) else _OBJECT
    if kind is _GROUP and len(set(_GROUP.findall(text))) < 2 and _OBJECT.search(text):
        kind = _OBJECT
    names = [stem, *(without_comment(line.decode()) or stem for line in kind.findall(text))]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    chosen = _of_triangles(text, kind, np.array([numbers[name] for name in names]), counts)
    used, face_groups = np.unique(chosen, return_inverse=True)
    distinct = list(numbers)
    return Authoring([Group(distinct[number]) for number in used], face_groups)


def _add_materials(
    geometry: Geometry, path: Path, text: bytes, faces: list[bytes], corners: np.ndarray, counts: np.ndarray
) -> None:
    libraries, names = (
        [without_comment(line.decode()) for line in kind.findall(text)] for kind in (_LIBRARY, _MATERIAL)
    )
    known = read_libraries(path, [line for line in libraries if line], geometry.warnings)
    unknown = [name for name in dict.fromkeys(names) if name not in (*known, "", "(null)", "None")]
    if known and unknown:
        geometry.warnings.append(f"its material {min(unknown)!r} is in none of its libraries; export it again")
    # Faces before the first `usemtl` have no material, unless there is only one to be had.
    before_any = list(known) if len(known) == 1 and not names else [None]
    unplaced = np.ones(2), np.zeros(2)
    entries = [*known.values(), *((Material(name=name), unplaced) for name in unknown), (Material(), unplaced)]
    numbers = {material.name: number for number, (material, _) in enumerate(entries[:-1])}
    chosen = np.array([numbers.get(name, -1) % len(entries) for name in [*before_any, *names]])  # type: ignore[arg-type]
    owners = _of_triangles(text, _MATERIAL, chosen, counts)
    plain = [replace(material, texture=None) for material, _ in entries]
    appearance = Appearance(plain, owners, np.zeros((len(owners), 3, 2), np.float32))
    assert geometry.authoring is not None
    geometry.authoring.appearance = appearance
    if geometry.colors is None:  # beside vertex colours, a material's own is only the exporter's default grey
        geometry.appearance = appearance
    if not (lines := _UV.findall(text)):
        return
    table = leading_columns(*parse_rows(lines), 2, "texture coordinate")[:, :2]
    rows = _corner_indices(text, faces, 1, _UV, counts)[triangle_corners(geometry.points, corners, counts)]
    if rows.max() >= len(table):
        raise DataError("a face uses a texture coordinate that is not in the file; export it again")
    scales, offsets = (np.array([placement[i] for _, placement in entries])[owners, None] for i in (0, 1))
    appearance.uvs[:] = (table[rows.clip(0)] * scales + offsets) * (1, -1) + (0, 1)
    # A texture replaces Kd, as in Blender and MeshLab; Kd stays for faces without coordinates, and if it is missing.
    mapped = (rows >= 0).all(1)
    for number, (material, _) in enumerate(entries):
        if material.texture is not None and (own := mapped & (owners == number)).any():
            if not isinstance(material.texture, TiledTexture) and material.texture.pixels is None:
                geometry.warnings.append(material.texture.problem)
                continue
            owners[own] = len(plain)
            geometry.appearance = appearance
            plain.append(replace(material, color=(1.0, 1.0, 1.0)))
