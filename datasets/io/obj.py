"""Wavefront OBJ. Materials, textures, groups and lines carry no shape and are passed over."""

import re

import numpy as np

from ..errors import DataError
from .columns import unit_colors
from .geometry import Geometry, ReadOptions
from .polygons import triangulate
from .text import as_indices, clean_text, leading_columns, parse_rows

# Patterns that open with a literal are searched several times faster than ones that open with ^.
_VERTEX, _NORMAL, _FACE = (re.compile(rb"\n" + key + rb"(?![^ \t\n])([^\n]*)") for key in (b"v", b"vn", b"f"))


def read_obj(data: bytes, options: ReadOptions) -> Geometry:
    text = b"\n" + clean_text(data)
    if b"#" in text:
        text = re.sub(rb"#(?!IND|QNAN|INF)[^\n]*", b"", text)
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
        corners = as_indices(values)
        if (corners < 0).any():  # counted back from the last vertex before the face
            vertex_at, face_at = ([m.start() for m in pattern.finditer(text)] for pattern in (_VERTEX, _FACE))
            so_far = np.repeat(np.searchsorted(vertex_at, face_at), counts)
            corners = np.where(corners < 0, corners + so_far + 1, corners)
        geometry.faces = triangulate(geometry.points, corners - 1, counts)
    elif len(lines := _NORMAL.findall(text)) == len(table):
        geometry.normals = leading_columns(*parse_rows(lines), 3, "normal")[:, :3].astype(np.float32)
    return geometry
