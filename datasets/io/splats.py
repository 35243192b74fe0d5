"""Gaussian splats as a cloud of their centres. Plain ones are PLY files with `f_dc` columns; these are packed."""

import struct
import zlib

import numpy as np
from scipy.special import expit

from tercet.common.errors import DataError

from .columns import Columns, from_columns
from .geometry import MAX_FILE_BYTES, Geometry, ReadOptions, check_count

FAINT = 0.05  # of the opacity of a file's most solid splats: a fainter one is haze, and no surface
SKY_DISTANCE = 10  # times the radius of the scene inside it, at least
_CHUNK = 256
_SPLAT = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("color", "u1", 4), ("rotation", "u1", 4)])
_SPZ_HEADER = struct.Struct("<4sIIBBBB")  # magic, version, splats, degree of the harmonics, bits of a fraction, flags
_SPZ_COLOR_SCALE = 0.15
_BITS = {  # the lowest bit and the width of each channel
    "packed_position": {"x": (21, 11), "y": (11, 10), "z": (0, 11)},
    "packed_color": {"r": (24, 8), "g": (16, 8), "b": (8, 8), "alpha": (0, 8)},
}


def from_splats(columns: Columns, options: ReadOptions) -> Geometry:
    """Splats that show no surface lose their position, and so are dropped and counted.

    The opacity is the column `alpha`, or `opacity` as a logit.
    """
    geometry = from_columns(columns, options)
    alpha = expit(columns["opacity"]) if "opacity" in columns else columns.get("alpha", np.ones(len(geometry.points)))
    shown = np.isfinite(geometry.points).all(1)
    if shown.any():
        shown &= ~(alpha < FAINT * np.nanmax(alpha))
        shown[shown] = ~_is_sky(geometry.points[shown])
    geometry.points = np.where(shown[:, None], geometry.points, np.nan)
    return geometry


def _is_sky(points: np.ndarray) -> np.ndarray:
    """[N]: the dome that phone apps paint the distance on. It is a thin shell, far off, that arches over the scene."""
    nothing = np.zeros(len(points), bool)
    if len(points) < 100:
        return nothing
    offsets = points - np.median(points, axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    radius = np.quantile(distances, 0.995)
    sky = distances > 0.8 * radius
    inner = distances < 0.5 * radius
    if inner.mean() < 0.05 or np.median(distances[inner]) > radius / SKY_DISTANCE:
        return nothing
    is_thin = (~sky & ~inner).sum() < 0.1 * sky.sum()
    is_arched = np.linalg.norm((offsets[sky] / distances[sky, None]).mean(0)) < 0.8  # half a sphere has 0.5
    spread = np.linalg.eigvalsh(np.cov(offsets[sky].T, bias=True))
    is_round = spread[0] > 0.05 * spread[2]  # and not two far objects, or a ring of them
    return sky if is_thin and is_arched and is_round else nothing


def unpack_splats(splats: Columns, chunks: Columns) -> Columns:
    """A compressed PLY. Each channel is a share of the bounds of its chunk, if that has any."""
    owners = np.arange(len(splats["packed_position"])) // _CHUNK
    if len(owners) > _CHUNK * len(chunks.get("min_x", ())) or not {f"min_{axis}" for axis in "xyz"} <= chunks.keys():
        raise DataError("has packed splats without a `chunk` for each 256 of them; export it again")
    columns = {}
    for packed in _BITS.keys() & splats.keys():
        for name, (lowest, width) in _BITS[packed].items():
            share = (splats[packed].astype(np.int64) >> lowest & 2**width - 1) / (2**width - 1)
            if f"min_{name}" in chunks:
                low = chunks[f"min_{name}"][owners]
                high = chunks.get(f"max_{name}", chunks[f"min_{name}"])[owners]
                share = low * (1 - share) + high * share
            columns[name] = share if name in "xyz" else share.clip(0, 1)
    return columns


def read_splat(data: bytes, options: ReadOptions) -> Geometry:
    """The web viewers' .splat, which has no header."""
    if len(data) % _SPLAT.itemsize:
        raise DataError("is not a whole number of 32-byte splats; it is truncated, so copy or export it again")
    rows = np.frombuffer(data, _SPLAT)
    columns = (*rows["position"].T, *rows["color"].T)
    return from_splats(dict(zip((*"xyzrgb", "alpha"), columns, strict=True)), options)


def read_spz(data: bytes, options: ReadOptions) -> Geometry:
    """Niantic's SPZ 2 and 3: in gzip, a header, then all positions in 24 bits, all opacities, and all colours."""
    if data.startswith(b"NGSP"):
        raise DataError("is SPZ of version 4 or later; export it as version 3, or as PLY")
    stream = zlib.decompressobj(wbits=31)
    try:
        magic, version, count, _, fraction_bits, _, _ = _SPZ_HEADER.unpack(stream.decompress(data, _SPZ_HEADER.size))
        if magic != b"NGSP" or version not in (2, 3):
            raise DataError("is not SPZ of version 2 or 3; export it as one of those, or as PLY")
        check_count(count, 13, min(MAX_FILE_BYTES, 1100 * len(data)), "splats")  # the most that gzip can pack
        body = np.frombuffer(stream.decompress(stream.unconsumed_tail, 13 * count + 1), np.uint8)
    except (zlib.error, struct.error):
        raise DataError("is not whole gzip data, as SPZ is; copy or export it again") from None
    check_count(count, 13, len(body), "splats")
    positions, alpha, colors = np.split(body[: 13 * count], [9 * count, 10 * count])
    fixed = positions.reshape(count, 3, 3) @ np.array([1, 1 << 8, 1 << 16])
    points = ((fixed ^ 1 << 23) - (1 << 23)) / 2.0**fraction_bits
    harmonics = (colors.reshape(count, 3) / 255 - 0.5) / _SPZ_COLOR_SCALE
    names = (*"xyz", "f_dc_0", "f_dc_1", "f_dc_2", "alpha")
    return from_splats(dict(zip(names, (*points.T, *harmonics.T, alpha), strict=True)), options)
