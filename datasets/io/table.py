"""Text clouds (XYZ, PTS, TXT, CSV), as scanners, CloudCompare and spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator

import numpy as np

from tercet.common.errors import DataError

from .columns import FIELDS, canonical, from_columns, from_table, label_columns, names_positions
from .geometry import Geometry, ReadOptions
from .text import clean_text, quote

_CELL_ERROR = r"#n/a|#(value|ref|num|div/0)!"  # a spreadsheet's, and no comment
_MISSING = re.compile(rf"|[-?.]|--|n/?a|{_CELL_ERROR}|null|none|[-+]?nan(\(\w*\))?|-?1[.,]#(ind|qnan|inf)\d*", re.I)
_NUMERIC = re.compile(r"[-+]?(\d[\d.,' ]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.I)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark}' ]\d{{3}})+") for mark in ".,"}
_COMMENT = re.compile(rf"\s*(?!{_CELL_ERROR})(#|//|%|```)", re.I)
_TRAILING_COMMENT = re.compile(rf"\s(?!{_CELL_ERROR})#", re.I)
_PLAIN = str.maketrans({"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'", "\ufeff": None})
_PLAIN |= {wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}  # full-width digits, signs and letters
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|min|max):?", re.I)  # a spreadsheet's last rows
_UNNAMED = re.compile(r"(v|col|column|field)?\d+")  # what pandas, R and spreadsheets call a column
_PREAMBLE_LINES = 200


def read_table(data: bytes, options: ReadOptions, is_pts: bool = False) -> Geometry:
    text = clean_text(data).decode()
    if not text.isascii():
        text = text.translate(_PLAIN).replace("\u200b", "")
    lines = text.split("\n", 2 * _PREAMBLE_LINES)[: 2 * _PREAMBLE_LINES]
    first, delimiter = _first_data_row(lines)
    names, declared = _read_preamble(lines[:first], delimiter)
    body = text[sum(len(line) + 1 for line in lines[:first]) :]
    decimal = _decimal_mark(lines[first:], delimiter, options)

    try:  # the common case, at C speed: nothing but equally long rows of plain numbers
        if decimal == "," and ("." in body or delimiter == ","):
            raise ValueError
        plain = io.BytesIO((body.replace(",", ".") if decimal == "," else body).encode())
        columns = list(np.loadtxt(plain, delimiter=delimiter, comments=None, ndmin=2).T)
    except ValueError:
        columns, later_counts = _read_carefully(body, first + 1, delimiter, names, options, declared is not None)
        declared = None if declared is None else declared + later_counts
    # Only PTS promises a count; elsewhere a lone number above the data may be a title, unless rows are missing.
    if declared is not None and (declared > len(columns[0]) or (is_pts and declared != len(columns[0]))):
        raise DataError(
            f"declares {declared:,} points but holds {len(columns[0]):,}; "
            "it is truncated or was edited, so copy it again or remove the count line"
        )
    if names is None or options.columns is not None:
        return from_table(columns, options, intensity_first=is_pts)
    if len(names) == len(columns) - 1 > 2 and _counts_rows(columns[0]):  # R leaves the row numbers without a head
        names = ["", *names]
    if len(names) != len(columns):
        raise DataError(
            f"has {len(names)} column names over {len(columns)} columns; if commas are both the separator "
            "and the decimal mark, export it with semicolons; otherwise set data.read.columns"
        )
    indexed = len(names) > 3 and not _UNNAMED.fullmatch(canonical(names[0]))
    if not names_positions(names) and all(_UNNAMED.fullmatch(canonical(name)) for name in names[indexed:]):
        return from_table(columns[indexed:], options)
    return from_columns(label_columns(names, columns), options)


def _counts_rows(column: np.ndarray) -> bool:
    return np.array_equal(column, np.arange(1, len(column) + 1))


def _cells(line: str, delimiter: str | None) -> list[str]:
    if '"' in line:
        line = line if delimiter else line.replace("\t", " ").strip()
        try:
            cells = next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))
        except csv.Error:
            cells = [line]
    else:
        cells = line.split(delimiter)
    return [cell.strip().strip("'").removeprefix("=").strip('"') for cell in cells]


def _first_data_row(lines: list[str]) -> tuple[int, str | None]:
    """The first line with three numbers, and what separates them (None for any white space)."""
    for number, line in enumerate(lines[:_PREAMBLE_LINES]):
        if _COMMENT.match(line):
            continue
        line = _TRAILING_COMMENT.split(line)[0]
        for delimiter in (";", "|", "\t", None, ","):
            cells = _cells(line, delimiter)
            if delimiter is None and any(cell.endswith(",") or cell.startswith(",") for cell in cells):
                continue
            numbers = sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells)
            if numbers >= 3 and (delimiter or 2 * numbers > len(cells) or _has_header(lines[:number], None)):
                if _is_default_header(cells, lines[number + 1 :], delimiter):
                    break
                headed = _has_header(lines[:number], delimiter) or (number and lines[number - 1].startswith("\t0\t"))
                aligned = delimiter == "\t" and not headed and '"' not in line
                return number, None if aligned and not any(" " in cell for cell in cells) else delimiter
            below = _cells("".join(lines[number + 1 : number + 2]), delimiter)
            if len(cells) == len(below) > 3 and numbers == 2 and below[0] and not _NUMERIC.fullmatch(below[0]):
                cells = cells[1:]  # its points have names
            gappy = len(cells) >= 3 and all(_MISSING.fullmatch(cell) or _NUMERIC.fullmatch(cell) for cell in cells)
            if gappy and sum(map(bool, cells)) > 1 and not set(line) <= set("-|, \t;"):
                return number, delimiter
    raise DataError("has no rows of at least three numbers (x, y, z); check that it is a point cloud")


def _count_up(cells: list[str]) -> bool:
    cells = cells[:-1] if cells and not cells[-1] else cells
    return len(cells) > 2 and all(re.fullmatch(rf"{i}([.,]0*)?(e\+?0+)?", cell, re.I) for i, cell in enumerate(cells))


def _is_default_header(cells: list[str], following: list[str], delimiter: str | None) -> bool:
    """pandas heads unnamed columns 0,1,2. That is a point too, unless all others are written with decimals."""
    rows = [_cells(line, delimiter) for line in following[:20] if line.strip()]
    if not rows or delimiter is None:
        return False
    if _count_up(cells[1:]) and not _NUMERIC.fullmatch(cells[0]):  # after the head of its index
        return not cells[0] or all(row[0].isdigit() for row in rows)
    plain = _count_up(cells) and "".join(cells).isdigit()
    return plain and (len(cells) > 5 or all(re.search("[.,]", cell) for row in rows for cell in row[:3]))


def _header_cells(line: str, delimiter: str | None) -> list[str]:
    line = line.strip(" ").lstrip("#/% ")
    options = [_cells(line, delimiter), re.split(r"[\s,;]+", re.sub(r"\s*(\(.*?\)|\[.*?\])", "", line).strip())]
    if delimiter is None:
        options.reverse()
    return next((cells for cells in options if names_positions(cells)), _cells(line, delimiter))


def _has_header(lines: list[str], delimiter: str | None) -> bool:
    return any(names_positions(_header_cells(line, delimiter)) for line in lines)


def _read_preamble(lines: list[str], delimiter: str | None) -> tuple[list[str] | None, int | None]:
    """Column names and point count, from the titles, comments and units above the data."""
    names, declared = None, None
    for line in lines:
        cells = _header_cells(line, delimiter)
        while cells and not cells[-1]:
            cells.pop()
        is_comment = bool(_COMMENT.match(line))
        if names_positions(cells):
            while canonical(cells[0]) in ("columns", "fields", "format"):
                cells.pop(0)
            names = cells
        elif is_comment or not any(cells):
            continue
        elif _count_up(cells) or _count_up(cells[1:]):
            names = cells
        elif len(cells) == 1 and re.fullmatch(r"[0-9]{1,30}", cells[0]):
            declared = int(cells[0])
        elif sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells) >= 2 and not _is_title(cells):
            raise DataError(f"the row {quote(line)} lacks a number for x, y or z; correct or remove it")
        elif delimiter and sum(map(bool, cells)) >= 3 and not (names and names_positions(names)):
            names = cells
    return names, declared


def _is_title(cells: list[str]) -> bool:
    return len(cells) > 3 or not _NUMERIC.fullmatch(cells[0]) and len(cells[0]) > 3


def _decimal_mark(lines: list[str], delimiter: str | None, options: ReadOptions) -> str:
    if options.decimal != "auto":
        return "," if options.decimal == "comma" else "."
    rows = (_cells(line, delimiter) for line in lines if not _COMMENT.match(line))
    cells = [cell for row in rows for cell in row if _NUMERIC.fullmatch(cell)]
    marked = {mark: [cell for cell in cells if mark in cell] for mark in ".,"}
    # A mark is surely the decimal one where it cannot be grouping thousands.
    sure = {
        mark: [c for c in marked[mark] if c.rfind(mark) > c.rfind(other) and not _GROUPED[mark].fullmatch(c)]
        for mark, other in (".,", ",.")
    }
    if bool(sure["."]) != bool(sure[","]):
        return "." if sure["."] else ","
    if not marked[","]:
        return "."
    if not marked["."] and delimiter == ";":
        return ","
    raise DataError(
        f"the comma in {quote(marked[','][0])} may mark decimals or thousands; set data.read.decimal to comma or point"
    )


def _number(cell: str, decimal: str) -> float:
    thousands = "," if decimal == "." else "."
    if thousands not in cell and "_" not in cell:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            pass
    if _MISSING.fullmatch(cell):
        return np.nan
    whole, _, fraction = cell.partition(decimal)
    if not _GROUPED[thousands].fullmatch(whole):
        raise ValueError(cell)
    return float(re.sub(r"[.,' ]", "", whole) + "." + fraction)


def _rows(body: str, first: int, delimiter: str | None) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(body.split("\n"), first):
        if _COMMENT.match(line):
            continue
        cells = _cells(line if '"' in line else _TRAILING_COMMENT.split(line)[0], delimiter)
        if any(cells) and not (len(cells) > 3 and _SUMMARY.fullmatch(cells[0])):
            yield number, cells


def _read_carefully(
    body: str, first: int, delimiter: str | None, names: list[str] | None, options: ReadOptions, counted: bool
) -> tuple[list[np.ndarray], int]:
    """Row by row: quotes, gaps, text columns, repeated headers. Also sums the count lines of further PTS scans."""
    numbers, rows, counts = [], [], 0
    for number, cells in _rows(body, first, delimiter):
        if counted and len(cells) == 1 and re.fullmatch(r"[0-9]{1,30}", cells[0]):
            counts += int(cells[0])
        elif not (names and cells[: len(names)] == names):
            numbers.append(number)
            rows.append(cells)
    if not rows:
        raise DataError("has no rows of at least three numbers (x, y, z); check that it is a point cloud")
    width = max(max(i for i, cell in enumerate(row, 1) if cell) for row in rows)
    width = max(width, min(len(names or ()), len(rows[0])))
    for number, row in zip(numbers, rows, strict=True):
        if len(row) < width:
            raise DataError(
                f"line {number} ({quote(' '.join(row))}) has {len(row)} values where others have {width}; "
                "the file is truncated or the line is not a point, so correct or remove it"
            )
    decimal = _decimal_mark(body.split("\n", 100_000)[:100_000], delimiter, options)
    given = options.columns or names
    needed = set(" ".join([*FIELDS.values(), "x y z nx ny nz r g b red green blue easting northing elevation"]).split())
    columns = []
    for i in range(width):
        values, failures = np.empty(len(rows)), []
        for k, row in enumerate(rows):
            try:
                values[k] = _number(row[i], decimal)
            except ValueError:
                failures.append(k)
        matters = canonical(given[i]) in needed if given and i < len(given) else i < 3
        if failures and i == 0 and not given and width > 3:  # surveyors number most points and name a few
            numbered = np.delete(values, failures)
            matters = not ((numbered == np.rint(numbered)).all() and len(np.unique(numbered)) == len(numbered))
        if failures and matters and len(failures) < len(rows):
            raise DataError(
                f"line {numbers[failures[0]]} has {quote(rows[failures[0]][i])} where a number is expected; "
                "correct it, or set data.read.decimal if the decimal mark was misjudged"
            )
        columns.append(np.array([row[i] for row in rows], object) if failures else values)
    return columns, counts
