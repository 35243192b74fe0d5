"""STL, binary and text. Binary files may also begin with `solid`, so the size decides."""

import re

import numpy as np

from tercet.common.errors import DataError

from .geometry import Geometry, ReadOptions, check_count
from .text import clean_text, leading_columns, parse_rows

FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(data: bytes, options: ReadOptions) -> Geometry:
    count = int.from_bytes(data[80:84], "little")
    is_text = b"\0" not in data[:4096] or data.startswith((b"\xff\xfe", b"\xfe\xff"))
    if len(data) != 84 + count * FACET.itemsize and is_text:
        points = _text_corners(clean_text(data).lower())
    else:
        check_count(count, FACET.itemsize, len(data) - 84, "triangles")
        if data[84 + count * FACET.itemsize :].strip(b"\0 \r\n")[FACET.itemsize - 1 :]:
            raise DataError("holds more triangles than its header declares; export it again")
        points = np.frombuffer(data, FACET, count, 84)["corners"].reshape(-1, 3).astype(np.float64)
    return Geometry(points, np.arange(len(points)).reshape(-1, 3))


def _text_corners(text: bytes) -> np.ndarray:
    if not text.lstrip().startswith(b"solid"):
        raise DataError("is neither binary STL nor text that starts with `solid`; check its format")
    body = re.sub(rb"solid[^\n]*", b"", text)  # a solid's name may contain any keyword
    lines = re.findall(rb"vertex[ \t]([^\n]*)", body)
    if len(lines) != 3 * body.count(b"endfacet") or b"endsolid" not in text[text.rfind(b"endfacet") + 1 :]:
        raise DataError("has an unfinished facet or no `endsolid`; it is truncated, so copy or export it again")
    return np.ascontiguousarray(leading_columns(*parse_rows(lines), 3, "vertex")[:, :3])
