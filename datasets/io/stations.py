"""Terrestrial scanners' PTX and E57. A file holds several scans, each placed by its own pose."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from tercet.common.errors import DataError

from .columns import Columns, from_columns, unit_colors
from .geometry import Geometry, ReadOptions, check_count
from .text import clean_text, leading_columns, parse_rows, quote

_CHUNK = 1 << 20
_XYZ, _RGB = ("x", "y", "z"), ("red", "green", "blue")
_CARTESIAN = "cartesianX", "cartesianY", "cartesianZ"
_SPHERICAL = "sphericalRange", "sphericalAzimuth", "sphericalElevation"
_COLORS = "colorRed", "colorGreen", "colorBlue"


def read_ptx(data: bytes, options: ReadOptions) -> Geometry:
    """Each scan: its grid's two sizes, four lines of position and axes, a 4 x 4 pose, and a line for each ray."""
    lines, scans, at = [line for line in clean_text(data).split(b"\n") if line.strip()], [], 0
    while at < len(lines):
        header, widths = parse_rows(lines[at : at + 10])
        sized = all(re.fullmatch(rb"\s*\d{1,12}\s*", line) for line in lines[at : at + 2])
        if widths.tolist() != [1, 1, 3, 3, 3, 3, 4, 4, 4, 4] or not sized:
            raise DataError(f"has {quote(lines[at])} where a PTX scan's ten header lines should start; export it again")
        count, pose = int(header[0]) * int(header[1]), header[14:].reshape(4, 4)
        check_count(count, 1, len(lines) - at - 10, "points")
        values, widths = parse_rows(lines[at + 10 : at + 10 + count])
        starts, at = np.cumsum(widths) - widths, at + 10 + count
        points = leading_columns(values, widths, 3, "point")[:, :3]
        returned = points.any(1)  # a ray without a return is 0 0 0, and some programs give it no colour
        scan = dict(zip(_XYZ, np.where(returned, (points @ pose[:3, :3] + pose[3, :3]).T, np.nan), strict=True))
        if returned.any() and (widths[returned] >= 7).all():
            channels = [values[np.where(returned, starts + 4 + i, starts)] for i in range(3)]
            scan |= dict(zip(_RGB, unit_colors(np.array(channels), options), strict=True))
        scans.append(scan)
    return _join(scans)


def read_e57(path: Path, options: ReadOptions) -> Geometry:
    try:
        import pye57
    except ImportError:
        raise DataError("E57 files need pye57: pip install pye57") from None
    try:
        with pye57.E57(str(path)) as file:
            headers = [file.get_header(number) for number in range(file.scan_count)]
            check_count(sum(header.point_count for header in headers), 1, 8 * path.stat().st_size, "points")
            scans = [_e57_scan(pye57.libe57, file, header, options) for header in headers if header.point_count]
    except (DataError, MemoryError):
        raise
    except Exception as error:  # its own class, and whatever C++ throws
        cause = str(error).strip().partition("\n")[0][:200]
        raise DataError(f"cannot be read as E57 ({cause}); copy or export it again") from None
    return _join(scans)


def _e57_scan(library: Any, file: Any, header: Any, options: ReadOptions) -> Columns:
    axes = next((names for names in (_CARTESIAN, _SPHERICAL) if set(names) <= set(header.point_fields)), None)
    if axes is None:
        raise DataError("one of its scans has no coordinates; export it again")
    state = "cartesianInvalidState" if axes == _CARTESIAN else "sphericalInvalidState"
    names = [name for name in (*axes, *_COLORS, state, "isColorInvalid") if name in header.point_fields]
    fields = _e57_fields(library, file, header, names)
    x, y, z = (fields[name] for name in axes)
    if axes == _SPHERICAL:
        x, y, z = x * np.cos(z) * np.cos(y), x * np.cos(z) * np.sin(y), x * np.sin(z)
    points = np.stack([x, y, z], 1)
    if header.node.isDefined("pose/rotation"):  # by name: writers differ in the order of these members
        from scipy.spatial.transform import Rotation

        points = Rotation.from_quat([header.node["pose"]["rotation"][name].value() for name in "xyzw"]).apply(points)
    if header.node.isDefined("pose/translation"):
        points += [header.node["pose"]["translation"][name].value() for name in _XYZ]
    scan = dict(zip(_XYZ, np.where(fields.get(state, 0) == 0, points.T, np.nan), strict=True))
    has_color = np.broadcast_to(fields.get("isColorInvalid", 0) == 0, len(points))
    if set(_COLORS) <= fields.keys() and has_color.any():
        colors = _e57_colors(header.node, np.array([fields[name][has_color] for name in _COLORS]), options)
        sources = np.cumsum(has_color) - 1
        if not has_color.all():  # what the scanner's camera missed takes the nearest colour that it saw
            places = np.nan_to_num(points, posinf=0, neginf=0)
            sources[~has_color] = cKDTree(places[has_color]).query(places[~has_color])[1]
        scan |= dict(zip(_RGB, colors[:, sources], strict=True))
    return scan


def _e57_colors(scan: Any, values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """[3, N] in 0..1, by the scan's `colorLimits` if its values keep to them."""
    keys = [name + end for name in _COLORS for end in ("Minimum", "Maximum")]
    if options.color_max is None and all(scan.isDefined(f"colorLimits/{key}") for key in keys):
        nodes = [scan["colorLimits"][key] for key in keys]
        limits = np.array([node.scaledValue() if hasattr(node, "scaledValue") else node.value() for node in nodes])
        low, high = limits[0::2].min(), limits[1::2].max()
        # Some writers state the range of the values, and not of the sensor, which ends at a power of two.
        is_sensors = high == 1 or (high >= 255 and np.log2(high + 1).is_integer())
        if is_sensors and low <= values.min() and values.max() <= high:
            return (values / high).clip(0, 1).astype(np.float32)
    return unit_colors(values, options)


def _e57_fields(library: Any, file: Any, header: Any, names: list[str]) -> Columns:
    """In float64, since pye57's own buffers cannot hold 16-bit colours; in chunks, since a count may be overstated."""
    block, buffers, chunks = (
        np.empty((len(names), min(header.point_count, _CHUNK))),
        library.VectorSourceDestBuffer(),
        [],
    )
    for name, row in zip(names, block, strict=True):
        buffers.append(library.SourceDestBuffer(file.image_file, name, row, len(row), True, True))
    reader = header.points.reader(buffers)
    try:
        while count := reader.read():
            chunks.append(block[:, :count].copy())
    finally:
        reader.close()
    check_count(header.point_count, 1, sum(chunk.shape[1] for chunk in chunks), "points")
    return dict(zip(names, np.concatenate(chunks, 1), strict=True))


def _join(scans: list[Columns]) -> Geometry:
    """Scans without colour are grey beside those that have it."""
    if not scans:
        raise DataError("holds no scan; export it again")
    names = _XYZ + _RGB * any("red" in scan for scan in scans)
    columns = {name: np.concatenate([scan.get(name, np.full(len(scan["x"]), 0.5)) for scan in scans]) for name in names}
    return from_columns(columns, ReadOptions(color_max=1))
