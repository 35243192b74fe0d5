"""Text as editors and exporters save it, and the numbers in it."""

import re
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError, reading
from tercet.common.text import decode

_CHUNK = 1 << 24
_WINDOWS_NAN = re.compile(rb"[-+]?(nan\(\w*\)|1\.#(ind|qnan|snan|inf)\d*)", re.I)  # as MSVC's printf spells it


def clean_text(data: bytes) -> bytes:
    """In UTF-8, without a BOM, and with plain line feeds."""
    data = decode(data).rstrip("\x1a").encode()
    if b"\0" in data:
        raise DataError("holds binary data where text is expected; check that its extension matches its format")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def read_text(path: str | Path, limit: int = 1 << 30) -> str:
    with reading(path):
        if Path(path).stat().st_size > limit:
            raise DataError(f"is larger than the limit of {limit >> 20} MiB; check that it is the right file")
        return clean_text(Path(path).read_bytes()).decode()


def quote(value: bytes | str) -> str:
    """A short, printable excerpt for a message."""
    text = decode(value) if isinstance(value, bytes) else value
    return repr(text[:40] + "..." * (len(text) > 40))


def parse_numbers(text: bytes) -> np.ndarray:
    """All whitespace-separated numbers, as float64. A comma is a decimal mark, as localised exporters write it."""
    parts, start = [np.empty(0)], 0
    while start < len(text):  # in chunks, since a list of tokens is many times the size of its text
        end = text.find(b"\n", start + _CHUNK)
        end = len(text) if end < 0 else end
        tokens = text[start:end].split()
        try:
            parts.append(np.fromiter(map(float, tokens), np.float64, len(tokens)))
        except ValueError:
            parts.append(np.fromiter(map(_unusual_number, tokens), np.float64, len(tokens)))
        start = end
    return np.concatenate(parts)


def _unusual_number(token: bytes) -> float:
    try:
        return float(token.replace(b",", b"."))
    except ValueError:
        if _WINDOWS_NAN.fullmatch(token):
            return np.nan
        raise DataError(f"{quote(token)} stands where a number is expected; correct it or export again") from None


def parse_rows(lines: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of differing length: all numbers in one array, and how many each row has."""
    counts = np.fromiter(map(len, map(bytes.split, lines)), np.int64, len(lines))
    return parse_numbers(b"\n".join(lines)), counts


def leading_columns(values: np.ndarray, counts: np.ndarray, least: int, what: str) -> np.ndarray:
    """The columns that every row of `parse_rows` has, as a table."""
    width = int(counts.min()) if len(counts) else least
    if width < least:
        raise DataError(
            f"{what} {counts.argmin() + 1} has {width} numbers where {least} are needed; "
            "the file is truncated or damaged, so export it again"
        )
    if len(values) == width * len(counts):
        return values.reshape(-1, width)
    return values[(np.cumsum(counts) - counts)[:, None] + np.arange(width)]


def as_indices(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and not ((values == np.rint(values)) & (np.abs(values) < 2**53)).all():
        raise DataError("a face has a vertex index or count that is not a whole number; export the file again")
    return values.astype(np.int64)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The concatenation of arange(start, start + count) over all pairs."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
