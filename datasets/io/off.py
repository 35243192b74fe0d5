"""Object File Format, with its C and N variants and ModelNet's fused first line."""

import re

import numpy as np

from tercet.common.errors import DataError

from .columns import unit_colors
from .geometry import Geometry, ReadOptions, check_count
from .polygons import triangulate
from .text import as_indices, clean_text, leading_columns, parse_rows, ranges

_HEADER = re.compile(rb"\s*(?:(?:ST)?(C?)(N?)OFF\s*)?(\d{1,18})[ \t]+(\d{1,18})(?:[ \t]+\d+)?[ \t]*(?:\n|\Z)", re.I)


def read_off(data: bytes, options: ReadOptions) -> Geometry:
    text = re.sub(rb"#[^\n]*", b"", clean_text(data))
    header = _HEADER.match(text)
    if not header:
        raise DataError("does not start with `OFF` and the vertex and face counts; check that it is a text OFF file")
    has_colors, has_normals, vertices, faces = bool(header[1]), bool(header[2]), int(header[3]), int(header[4])
    lines = [line for line in text[header.end() :].split(b"\n") if line.strip()]
    check_count(vertices, 1, len(lines), "vertices")
    check_count(faces, 1, len(lines) - vertices, "faces")
    if any(len(line.split()) > 2 for line in lines[vertices + faces :]):  # pairs would be the optional edges
        raise DataError("holds more rows than its header declares; correct the counts or export it again")

    table = leading_columns(*parse_rows(lines[:vertices]), 3 + 3 * has_normals + 3 * has_colors, "vertex")
    geometry = Geometry(np.ascontiguousarray(table[:, :3]))
    if has_normals:
        geometry.normals = table[:, 3:6].astype(np.float32)
    if has_colors:
        geometry.colors = unit_colors(table[:, 3 + 3 * has_normals :][:, :3], options)
    values, lengths = parse_rows(lines[vertices : vertices + faces])
    starts = np.cumsum(lengths) - lengths
    counts = as_indices(values[starts])  # a face's colour may follow its corners
    if (short := (counts < 0) | (counts >= lengths)).any():
        raise DataError(f"face {short.argmax() + 1} has fewer corners than it declares; export the file again")
    geometry.faces = triangulate(geometry.points, as_indices(values[ranges(starts + 1, counts)]), counts)
    geometry.polygon_sizes = counts
    return geometry
