"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

import codecs
import re
import struct

import numpy as np

from tercet.common.errors import DataError
from tercet.common.text import decode
from tercet.models.jit import jit

from .columns import from_columns, label_columns
from .geometry import Geometry, ReadOptions, add_grid_camera, check_count
from .text import clean_text, parse_numbers, quote

_LZF_MAX_RATIO = 88  # three bytes expand to at most 264


def read_pcd(data: bytes, options: ReadOptions) -> Geometry:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = clean_text(data)
    end = re.search(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r\n|\n|\r|\Z)", data[: 1 << 20], re.I)
    if not end:
        raise DataError("has no PCD header that ends in a `DATA` line; it is truncated or of another format")
    names, types, widths, count = _parse_header(data[: end.start()].removeprefix(codecs.BOM_UTF8))
    encoding, body = end[1].lower(), data[end.end() :]
    sizes = [kind.itemsize * width for kind, width in zip(types, widths, strict=True)]
    offsets = np.cumsum([0, *sizes])

    if encoding == b"ascii":
        values = parse_numbers(body := clean_text(body))
        check_count(count, sum(widths), len(values), "points")
        if len(values) > count * sum(widths):
            raise DataError("holds more values than its header declares; correct the header or export it again")
        columns = [values[start :: sum(widths)] for start in np.cumsum([0, *widths[:-1]])]
    elif encoding == b"binary":
        check_count(count, sum(sizes), len(body), "points")
        columns = [np.ndarray(count, kind, body, offsets[i], (sum(sizes),)) for i, kind in enumerate(types)]
    elif encoding == b"binary_compressed":  # one field after another, not one point after another
        raw = _decompress(body, count, sum(sizes))
        columns = [np.ndarray(count, kind, raw, offsets[i] * count, (sizes[i],)) for i, kind in enumerate(types)]
    else:
        raise DataError(f"has the unknown encoding {quote(encoding)}; save it as ascii, binary or binary_compressed")

    for i, name in enumerate(names):
        if name.lower() in ("rgb", "rgba") and types[i].itemsize == 4:
            if encoding == b"ascii":
                spelled = b"".join(body[:100_000].split()[sum(widths[:i]) :: sum(widths)])
                packed = _color_from_text(columns[i], types[i].kind == "f" and bool(re.search(rb"[.eE]", spelled)))
            else:
                packed = np.ascontiguousarray(columns[i]).view("<u4")
            names[i : i + 1] = ["red", "green", "blue"]
            columns[i : i + 1] = [(packed >> shift).astype(np.uint8) for shift in (16, 8, 0)]
            break
    geometry = from_columns(label_columns(names, columns), options)
    if (rows := re.search(rb"(?im)^\s*HEIGHT[ \t]+([1-9][0-9]{0,8})", data[: end.start()])) is not None:
        add_grid_camera(geometry, int(rows[1]), count // int(rows[1]))
    return geometry


def _parse_header(text: bytes) -> tuple[list[str], list[np.dtype], list[int], int]:
    header = {words[0].upper(): words[1:] for line in decode(text).splitlines() if (words := line.split())}
    try:
        names = header.get("FIELDS") or header["COLUMNS"]
        codes = [kind.lower() + size for kind, size in zip(header["TYPE"], header["SIZE"], strict=True)]
        widths = [int(width) for width in header.get("COUNT", ["1"] * len(names))]
        if "POINTS" in header:
            count = int(header["POINTS"][0])
        else:
            count = int(header["WIDTH"][0]) * int(header.get("HEIGHT", ["1"])[0])
        valid = len(names) == len(codes) == len(widths) and min(widths) > 0 and max(widths) < 1 << 20
    except (KeyError, IndexError, ValueError):
        valid = False
    if not valid or not all(re.fullmatch("[iu][1248]|f[48]", code) for code in codes):
        raise DataError("its header lacks matching FIELDS, SIZE, TYPE, COUNT and POINTS lines; export it again")
    if count == 0:
        raise DataError("holds no points; export it again")
    return names, [np.dtype("<" + code) for code in codes], widths, count


def _color_from_text(column: np.ndarray, spelled_as_float: bool) -> np.ndarray:
    """0xAARRGGBB. Text holds it either as that integer or as the float that has its bits.

    Such a float may happen to be whole; but then its exponent is the alpha, which all points share.
    """
    column = np.nan_to_num(column)
    bits = column.astype(np.float32).view(np.uint32)
    whole = ((column == np.rint(column)) & (np.abs(column) < 2**32)).all()
    alphas = np.unique(bits[bits > 0] >> 24)
    return bits if not whole or (spelled_as_float and len(alphas) == 1) else column.astype(np.int64)


def _decompress(body: bytes, count: int, point_bytes: int) -> np.ndarray:
    packed, size = struct.unpack("<II", body[:8].ljust(8, b"\0"))
    check_count(count, point_bytes, min(size, _LZF_MAX_RATIO * (len(body) - 8)), "points")
    raw = np.empty(count * point_bytes, np.uint8)
    if packed > len(body) - 8 or _lzf(np.frombuffer(body, np.uint8, packed, 8), raw) != size:
        raise DataError("its compressed data is truncated or damaged; copy or export it again")
    return raw


@jit
def _lzf(source: np.ndarray, out: np.ndarray) -> int:
    """Returns the number of bytes written, or -1 if the stream points outside either buffer."""
    read = written = np.int64(0)
    while read < len(source):
        control = np.int64(source[read])
        read += 1
        if control < 32:  # a run of literal bytes
            length = control + 1
            if read + length > len(source) or written + length > len(out):
                return -1
            for i in range(length):
                out[written + i] = source[read + i]
            read += length
        else:  # a copy of earlier output, which it may overlap
            length = (control >> 5) + 2
            if read + (length == 9) >= len(source):
                return -1
            if length == 9:
                length += np.int64(source[read])
                read += 1
            start = written - ((control & 31) << 8) - np.int64(source[read]) - 1
            read += 1
            if start < 0 or written + length > len(out):
                return -1
            for i in range(length):
                out[written + i] = out[start + i]
        written += length
    return int(written)
