"""The centres and colours of packed Gaussian splats. Plain ones are PLY files with `f_dc` columns."""

import numpy as np

from tercet.common.errors import DataError

from .columns import Columns, from_columns
from .geometry import Geometry, ReadOptions

_CHUNK = 256
_SPLAT = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("color", "u1", 4), ("rotation", "u1", 4)])
_BITS = {  # the lowest bit and the width of each channel
    "packed_position": {"x": (21, 11), "y": (11, 10), "z": (0, 11)},
    "packed_color": {"r": (24, 8), "g": (16, 8), "b": (8, 8)},
}


def unpack_splats(splats: Columns, chunks: Columns) -> Columns:
    """A compressed PLY. Each channel is a share of the bounds of its chunk, if that has any."""
    owners, columns = np.arange(len(splats["packed_position"])) // _CHUNK, {}
    if len(owners) > _CHUNK * len(chunks.get("min_x", ())) or not {f"min_{axis}" for axis in "xyz"} <= chunks.keys():
        raise DataError("has packed splats without a `chunk` for each 256 of them; export it again")
    for packed in _BITS.keys() & splats.keys():
        for name, (lowest, width) in _BITS[packed].items():
            share = (splats[packed].astype(np.int64) >> lowest & 2**width - 1) / (2**width - 1)
            if f"min_{name}" in chunks:
                low, high = chunks[f"min_{name}"][owners], chunks.get(f"max_{name}", chunks[f"min_{name}"])[owners]
                share = low * (1 - share) + high * share
            columns[name] = share if name in "xyz" else share.clip(0, 1)
    return columns


def read_splat(data: bytes, options: ReadOptions) -> Geometry:
    """The web viewers' .splat, which has no header."""
    if len(data) % _SPLAT.itemsize:
        raise DataError("is not a whole number of 32-byte splats; it is truncated, so copy or export it again")
    rows = np.frombuffer(data, _SPLAT)
    return from_columns(dict(zip("xyzrgb", (*rows["position"].T, *rows["color"].T), strict=False)), options)
