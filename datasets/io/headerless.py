"""What the columns of a table without a header are, as far as its values show it. Labels are never guessed."""

import numpy as np

from tercet.common.errors import DataError

_SAMPLED_ROWS = 10_000
_DIM = 100  # of 255: channels that stay below it, and do not go together, could as well be ids
_CLEAR_MARGIN = 0.7  # by which three columns must look more like one colour than any other three


def guess_names(values: list[np.ndarray], intensity_first: bool = False, taken: tuple[str, ...] = ()) -> list[str]:
    """Columns without a meaning are `column4` and so on. Those of them that are `taken` stay so."""
    names = [f"column{i + 1}" for i in range(len(values))]
    first = int(len(values) > 3 and names_points(values))
    names[first : first + 3] = ["x", "y", "z"]

    def triple(start: int) -> np.ndarray:
        part, free = values[start : start + 3], names[start : start + 3]
        if any(column.dtype.kind not in "fiu" for column in part) or any(n[:6] != "column" or n in taken for n in free):
            return np.empty((0, 3))
        table = np.stack([column[:: len(column) // _SAMPLED_ROWS + 1] for column in part], 1).astype(np.float64)
        return table[np.isfinite(table).all(1)]

    starts = range(first + 3, min(len(values), 12) - 2)
    if (start := next((s for s in starts if _is_normal(triple(s))), None)) is not None:
        names[start : start + 3] = ["nx", "ny", "nz"]
    fits = {start: table for start in starts if _is_color(table := triple(start)) and not _are_ids(table)}
    if fits:
        start = 4 if intensity_first and 4 in fits else _likeliest_color(fits)  # PTS is x y z intensity r g b
        if _is_whole(fits[start]) and 1 < fits[start].max() < _DIM and _togetherness(fits[start]) < 0.5:
            raise DataError(
                f"has no header, and columns {start + 1} to {start + 3} may be a colour or ids; name the columns "
                "with data.read.columns, such as [x,y,z,r,g,b] or [x,y,z,label,instance,_]"
            )
        names[start : start + 3] = ["red", "green", "blue"]
    return names


def names_points(values: list[np.ndarray]) -> bool:
    """Whether the first column is a name or a running number, with x, y and z after it."""
    first, others = values[0], values[1:4]
    if any(column.dtype.kind not in "fiu" for column in others):
        return False
    if first.dtype.kind not in "fiu":
        return True
    first = first[~np.isnan(first)]
    if len(first) < 3 or not _is_whole(first[:100]) or not _is_whole(first) or len(np.unique(first)) < len(first):
        return False
    steps = np.diff(first.astype(np.float64))
    beside_measurements = not any(map(_is_whole, others[:2]))
    if len(first) < 8:
        return bool(beside_measurements and (steps == 1).all())
    span = float(np.ptp(first.astype(np.float64)))
    if (steps == 1).all() or (beside_measurements and span == len(first) - 1):  # every number, in order or shuffled
        return True
    # Whole millimetres may happen to differ too. Those are in no order, and reach about as far as y or z.
    reaches = [np.nanmax(column) - np.nanmin(column) for column in others[:2]]
    is_like_x = any(reach / 5 < span < 5 * reach for reach in reaches)
    if (steps > 0).all() or (beside_measurements and not is_like_x):
        raise DataError(
            "has no header, and its first column may be x or a point's number; "
            "name the columns with data.read.columns, such as [_,x,y,z] or [x,y,z,_]"
        )
    return False


def _is_whole(column: np.ndarray) -> bool:
    return bool(((column == np.rint(column)) | np.isnan(column)).all())


def _is_normal(table: np.ndarray) -> bool:
    length = np.linalg.norm(table, axis=1)
    return bool(length.any() and (np.abs(length[length > 0] - 1) < 0.02).mean() > 0.98)


def _is_color(table: np.ndarray) -> bool:
    return bool(len(table) and table.min() >= 0 and (table.max() <= 1 or (table.max() <= 65535 and _is_whole(table))))


def _are_ids(table: np.ndarray) -> bool:
    """Whether three columns of whole numbers are surely no colour, such as a label, an instance and a segment."""
    if not _is_whole(table) or table.max() <= 1:
        return False
    tops = table.max(0)[table.any(0)]  # pure red has two channels of zeros
    if tops.max() > 8 * tops.min() and tops.min() < 32:
        return len(np.unique(table, axis=0)) > 1 or tops.max() > 255
    is_dark = tops.max() < 32 or 255 < tops.max() < 4096 and tops.min() <= 255
    return bool(is_dark and _togetherness(table) < 0.5)


def _togetherness(table: np.ndarray) -> float:
    """The lower correlation of neighbouring columns; 1 if all rows are alike, and 0 if only some columns vary."""
    varies = np.ptp(table, axis=0) > 0
    return float(np.diagonal(np.corrcoef(table.T), 1).min()) if varies.all() else float(not varies.any())


def _likeliest_color(fits: dict[int, np.ndarray]) -> int:
    """x y z r g b label, or x y z intensity r g b?"""
    ranked = sorted((_unlikeness(table), start) for start, table in fits.items())
    least, best = ranked[0]
    for cost, other in ranked[1:]:
        if cost - least < _CLEAR_MARGIN and not np.array_equal(fits[best], fits[other]):
            one, another = sorted((best, other))
            raise DataError(
                f"has no header, and its colour may start in column {one + 1} or {another + 1}; name the columns "
                "with data.read.columns, such as [x,y,z,r,g,b,_] or [x,y,z,_,r,g,b]"
            )
    return best


def _unlikeness(table: np.ndarray) -> float:
    """The channels of a colour share their range and their number of values, and mostly rise and fall together."""
    tops, kinds = table.max(0), np.array([len(np.unique(column)) for column in table.T])
    cost = np.ptp(np.log1p(tops)) + np.ptp(np.log(kinds)) + 5 * (_is_whole(table) and tops.max() < 32)  # or it is black
    if kinds.min() > 1 and len(table) >= 8:
        cost += np.log(min(2.02 - 2 * _togetherness(table), 1))  # below 0.5 it says nothing
    return float(cost)
