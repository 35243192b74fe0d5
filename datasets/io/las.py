"""LAS and LAZ surveys, through laspy."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import DataError

from .columns import FIELDS, canonical, from_columns
from .geometry import Geometry, ReadOptions, check_count

_CHUNK = 1 << 20


def read_las(path: Path, options: ReadOptions) -> Geometry:
    _check_header(path)
    with _laspy() as laspy, laspy.open(path, read_evlrs=False, laz_backend=_serial_backends(laspy)) as reader:
        layout = reader.header.point_format
        extra = [d.name for d in layout.extra_dimensions if d.num_elements == 1]
        wanted = {"red", "green", "blue", "classification", "withheld"}
        wanted |= {canonical(getattr(options, f"{role}_field") or "") for role in FIELDS}
        names = [
            "x",
            "y",
            "z",
            *(name for name in layout.standard_dimension_names if canonical(name) in wanted),
            *extra,
        ]
        described = [one for record in reader.header.vlrs.get("ExtraBytesVlr") for one in record.extra_bytes_structs]
        absent = {one.format_name(): one.no_data[0] for one in described if one.data_type and one.no_data is not None}
        # Chunk by chunk, so that a compressed file which overstates its size fails before it fills memory.
        chunks = [[_column(chunk, name, absent.get(name)) for name in names] for chunk in reader.chunk_iterator(_CHUNK)]
        check_count(reader.header.point_count, 1, sum(len(chunk[0]) for chunk in chunks), "points")
    if not chunks:
        raise DataError("holds no points; export it again")
    columns = {name: np.concatenate([chunk[i] for chunk in chunks]) for i, name in enumerate(names)}
    columns["x"] = np.where(columns.pop("withheld"), np.nan, columns["x"])  # the standard's word for deleted
    # These fields exist in every file of a point format, filled in or not.
    has_own_label = any(canonical(name) in FIELDS["label"].split() for name in extra)
    if options.label_field is None and (has_own_label or not columns["classification"].any()):
        del columns["classification"]
    if "red" in columns and not any(columns[name].any() for name in ("red", "green", "blue")):
        del columns["red"], columns["green"], columns["blue"]
    return from_columns(columns, options)


def _column(chunk: Any, name: str, no_data: Any) -> np.ndarray:
    """`no_data` is compared with the stored value, before its scale and offset."""
    values = np.array(chunk[name])
    if no_data is None:
        return values
    stored = chunk.array[name]
    missing = stored == np.array(no_data).astype(stored.dtype)
    return (
        np.where(missing, np.nan, values)
        if values.dtype.kind == "f"
        else np.where(missing, -1, values.astype(np.int64))
    )


def write_las(path: str | Path, source: str | Path, fields: dict[str, np.ndarray]) -> None:
    """Copy the LAS or LAZ file `source`, with its header and every attribute, and add `fields` as extra dimensions."""
    with _laspy() as laspy:
        survey = laspy.read(source)
        in_use = ~np.array(survey.withheld, bool)
        for name, values in fields.items():
            if len(values) != in_use.sum():
                raise DataError(f"{source}: has {in_use.sum():,} points, but {name} has {len(values):,} values")
            if name in survey.point_format.extra_dimension_names:
                survey.remove_extra_dim(name)
            kind = "f4" if values.dtype.kind == "f" else "i4" if np.abs(values).max() < 2**31 else "i8"
            survey.add_extra_dim(laspy.ExtraBytesParams(name, kind))
            column = np.full(len(in_use), 0 if kind == "f4" else -1, kind)  # a withheld point has no value
            column[in_use] = values
            survey[name] = column
    survey.write(str(path))


def _serial_backends(laspy: Any) -> list:
    """The parallel decoder's thread pool does not survive the fork into a loader's workers."""
    return [backend for backend in laspy.LazBackend.detect_available() if backend != laspy.LazBackend.LazrsParallel]


def _check_header(path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(375)
        if head[:4] != b"LASF" or len(head) < 227:
            raise DataError("has no LAS header; it is truncated or of another format")
        start, records, layout, length, count = struct.unpack_from("<IIBHI", head, 96)
        if head[25] >= 4 and len(head) == 375:
            count = struct.unpack_from("<Q", head, 247)[0] or count
        check_count(start, 1, size, "bytes of header")
        check_count(records, 54, start, "header records")
        if not layout & 0x80:
            check_count(count, length, size - start, "points")
            return
        check_count(count, 1, 1000 * size, "points")
        file.seek(start)  # LAZ: the decoder allocates its table of chunks on trust
        table = int.from_bytes(file.read(8), "little", signed=True)
        if table != -1:
            check_count(table + 8, 1, size, "bytes of points")
            file.seek(table + 4)
            check_count(int.from_bytes(file.read(4), "little"), 1, size, "chunks")


@contextmanager
def _laspy() -> Iterator[Any]:
    try:
        import laspy
    except ImportError:
        raise DataError("LAS and LAZ files need laspy: pip install 'laspy[lazrs]'") from None
    try:
        yield laspy
    except (DataError, MemoryError):
        raise
    except BaseException as error:  # a panic in the Rust decoder is not an Exception
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        remedy = "pip install 'laspy[lazrs]'" if "backend" in str(error).lower() else "copy or export it again"
        raise DataError(f"cannot be read as LAS ({' '.join(str(error).split())[:200]}); {remedy}") from None
