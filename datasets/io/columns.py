"""From named or bare columns to a Geometry: the one place that knows what exporters call things."""

import re

import numpy as np

from tercet.common.errors import DataError

from .geometry import Geometry, ReadOptions
from .headerless import guess_names

Columns = dict[str, np.ndarray]

POSITIONS = ["x y z", "easting northing elevation", "easting northing height", "easting northing z", "east north up"]
POSITIONS += ["x y elevation", "x y height", "e n h", "e n z", "posx posy posz", "positionx positiony positionz"]
POSITIONS += ["coordx coordy coordz", "xcoord ycoord zcoord", "pointx pointy pointz", "points0 points1 points2"]
POSITIONS += ["pointsmxyz0 pointsmxyz1 pointsmxyz2", "pointsxyz0 pointsxyz1 pointsxyz2", "xyz0 xyz1 xyz2"]
NORMALS = ["nx ny nz", "normalx normaly normalz", "normals0 normals1 normals2"]
COLORS = ["red green blue", "r g b", "rf gf bf", "diffusered diffusegreen diffuseblue", "colorr colorg colorb"]
SPLAT_COLORS = ["fdc0 fdc1 fdc2"]  # the constant term of spherical harmonics
FIELDS = {  # the first name wins over the others
    "label": "label labels class classes classid classification category semantic semantics semanticlabel "
    "semanticlabels semanticid semlabel semclass semanticseg labelid segment20 part partid partlabel seg",
    "instance": "instance instances instanceid instanceids instancelabel instancelabels inst instid instlabel "
    "inslabel object objectid treeid",
    "superpoint": "superpoint superpoints superpointid supervoxel supervoxelid",
}


def canonical(name: str) -> str:
    """`scalar_Class_ID` gives `classid`; `//X (m)` gives `x`."""
    name = re.sub(r"\(.*?\)|\[.*?\]", "", name.lower()).strip()
    name = re.sub(r"^scalar[_ ]|[_ ](m|mm|cm|ft)$", "", name)
    return re.sub(r"[\W_]", "", name)


def names_positions(names: list[str]) -> bool:
    known = set(map(canonical, names))
    return any(known.issuperset(triple.split()) for triple in POSITIONS)


def label_columns(names: list[str], values: list[np.ndarray]) -> Columns:
    """Pair names with columns. A repeated name is an error only if it is one that gets used."""
    used = set(" ".join([*POSITIONS, *NORMALS, *COLORS, *FIELDS.values()]).split())
    columns: Columns = {}
    seen: Columns = {}
    for number, (name, column) in enumerate(zip(names, values, strict=True), 1):
        key = canonical(name)
        if key in used and key in seen and not np.array_equal(seen[key], column):
            raise DataError(f"two different columns are named {name!r}; rename one, or set data.read.columns")
        if name != "_":
            columns[name if key and key not in seen else f"column{number}"] = column
        seen.setdefault(key, column)
    return columns


def from_columns(columns: Columns, options: ReadOptions) -> Geometry:
    unused = {canonical(name): name for name in columns}

    def take(triples: list[str]) -> np.ndarray | None:
        for triple in triples:
            if all(key in unused for key in triple.split()):
                return np.stack([_numeric(columns, unused.pop(key)) for key in triple.split()], 1)
        return None

    points = take(POSITIONS)
    if points is None:
        raise DataError(
            f"has no x, y and z among its columns ({', '.join(map(repr, list(columns)[:12]))}); "
            "rename them, or for a text or NPY file set data.read.columns"
        )
    geometry = Geometry(points.astype(np.float64, copy=False))
    if (normals := take(NORMALS)) is not None:
        geometry.normals = np.nan_to_num(normals.astype(np.float32), posinf=0, neginf=0)
    if (colors := take(COLORS)) is not None:
        geometry.colors = unit_colors(colors, options)
    elif (harmonics := take(SPLAT_COLORS)) is not None:
        geometry.colors = np.nan_to_num(0.5 + harmonics / (2 * np.pi**0.5)).clip(0, 1).astype(np.float32)
    geometry.fields = take_fields(columns, unused, options)
    for key in ("score", "confidence"):  # of a prediction
        if key in unused and columns[unused[key]].dtype.kind in "fiu" and "score" not in geometry.fields:
            geometry.fields["score"] = columns[unused.pop(key)].astype(np.float64)
    geometry.unused_columns = list(unused.values())
    return geometry


def take_fields(columns: Columns, unused: dict[str, str], options: ReadOptions) -> Columns:
    """Labels and ids by role. `unused` maps canonical names to those of `columns`, and loses the ones taken."""
    fields = {}
    for role in FIELDS:
        if key := _choose_field(role, unused, columns, getattr(options, f"{role}_field")):
            fields[role] = _whole_numbers(columns, unused.pop(key), role)
    return fields


def from_table(values: list[np.ndarray], options: ReadOptions, intensity_first: bool = False) -> Geometry:
    """Columns without a header. Only what the values themselves show is assumed; labels never are."""
    names = options.columns
    if names is not None and len(names) != len(values):
        # A model keeps the columns of its training files, and is then given scans that have no labels.
        names = [name for name in names if name not in FIELDS]
        if len(names) != len(values):
            raise DataError(f"has {len(values)} columns, but data.read.columns names {len(options.columns or [])}")
    if len(values) < 3:
        raise DataError(f"has {len(values)} column(s) where x, y and z are needed; export it with all three")
    taken = tuple(getattr(options, f"{role}_field") for role in FIELDS)
    return from_columns(label_columns(names or guess_names(values, intensity_first, taken), values), options)


def unit_colors(colors: np.ndarray, options: ReadOptions) -> np.ndarray:
    full = options.color_max
    if full is not None and not full > 0:
        raise DataError(f"data.read.color_max is {full}; it must be positive, such as 255")
    values = np.nan_to_num(colors.astype(np.float32), posinf=0, neginf=0)
    top = float(values.max(initial=0))
    if full is None:
        # 16-bit fields often hold 8-bit values, so the range decides and not the type.
        full = 1 if top <= 1.001 and colors.dtype.kind == "f" else 255 if top <= 255 else 65535
    if options.color_max is None and (top > full * 1.001 or values.min(initial=0) < -0.001 * full):
        raise DataError(
            f"has colours from {values.min():g} to {top:g}, outside 0..1, 0..255 and 0..65535; "
            "set data.read.color_max to scale and clip them"
        )
    return np.clip(values / np.float32(full), 0, 1)


def _numeric(columns: Columns, name: str) -> np.ndarray:
    if columns[name].dtype.kind not in "fiub":
        raise DataError(f"column {name!r} does not hold numbers; export it as numbers, or set data.read.columns")
    return columns[name]


def _choose_field(role: str, unused: dict[str, str], columns: Columns, wanted: str | None) -> str | None:
    if wanted == "ignore":
        return None
    if wanted is not None:  # may be absent: the files given to `predict` have no labels
        return canonical(wanted) if canonical(wanted) in unused else None
    found = [key for key in FIELDS[role].split() if key in unused]
    if found and found[0] != role:
        for other in found[1:]:
            if not np.array_equal(columns[unused[found[0]]], columns[unused[other]]):
                raise DataError(
                    f"both {unused[found[0]]!r} and {unused[other]!r} could be the {role}; "
                    f"choose one with data.read.{role}_field"
                )
    return found[0] if found else None


def _whole_numbers(columns: Columns, name: str, role: str) -> np.ndarray:
    values = columns[name]
    remedy = f"store whole numbers there, or set data.read.{role}_field to another column or to ignore"
    if values.dtype.kind not in "fiub":
        raise DataError(f"the {role} column {name!r} holds text; {remedy}")
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), -1, values)  # CloudCompare marks unlabelled points with NaN
        wrong = ~(np.abs(values - np.rint(values)) < 1e-3) | (np.abs(values) > 2**53)
        if wrong.any():
            raise DataError(f"the {role} column {name!r} holds {values[wrong][0]:g}; {remedy}")
        values = np.rint(values)
    return np.where(values == 2**32 - 1, -1, values.astype(np.int64))  # -1 in an unsigned field
