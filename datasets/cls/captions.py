"""captions.csv, as people and spreadsheets write it."""

import csv
import io
import re
import unicodedata
from collections import Counter
from pathlib import Path

from tercet.common.errors import DataError
from tercet.datasets.io.columns import canonical
from tercet.datasets.io.text import read_text

from .items import Catalogue

_FILE_HEADS = re.compile(r"(file|path|name|model|object|mesh|cloud|id|uid)(name|path)?")
_CAPTION_HEADS = re.compile(r"(caption|text|description|prompt|sentence)s?(text)?\d*")
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b")


def read_captions(path: Path, catalogue: Catalogue) -> None:
    """A file may have several rows. Its column is told by the names in it, the caption's by the header."""
    known = {_as_name(item.name): item.name for items in catalogue.splits.values() for item in items}
    text = unicodedata.normalize("NFC", read_text(path)).translate(_INVISIBLE)
    try:
        tables = {mark: _rows(text, mark) for mark in ",;\t|"}
    except csv.Error as error:
        raise DataError(f"{path}: cannot be read as CSV ({error}); check its quotes") from None
    hits = Counter(
        (mark, column)
        for mark, rows in tables.items()
        for row in rows
        for column, cell in enumerate(row)
        if len(row) > 1 and _as_name(cell) in known
    )
    if not hits:
        raise DataError(
            f"{path}: captions none of the files; write rows like `{next(iter(known), 'a.ply')},a red chair`"
        )
    (mark, file_column), _ = hits.most_common(1)[0]
    rows = [row + [""] * (file_column + 1 - len(row)) for row in tables[mark]]
    first = next(number for number, row in enumerate(rows) if _as_name(row[file_column]) in known)
    heads = [number for number in range(first) if _is_header(rows[number], file_column)]
    header, rows = (rows[heads[-1]], rows[heads[-1] + 1 :]) if heads else ([], rows)
    rows = [row for row in rows if row != header]
    captioned = [row for row in rows if _as_name(row[file_column]) in known and len(row) > 1]
    columns, width = _caption_columns(path, header, captioned, file_column)
    strangers = []
    for row in rows:
        if (surplus := len(row) - width) > 0:  # a caption with the separator in it, and no quotes
            at = columns[-1]
            row = [*row[:at], mark.join(row[at : at + surplus + 1]).strip(mark + " "), *row[at + surplus + 1 :]]
        captions = [row[column].strip() for column in columns if column < len(row) and row[column].strip()]
        if (name := known.get(_as_name(row[file_column]))) and captions:
            catalogue.captions.setdefault(name, []).extend(captions)
        else:
            strangers.append(row[file_column])
    if not catalogue.captions:
        raise DataError(f"{path}: has no caption for any of the files; write each beside its file's name")
    if strangers:
        catalogue.problems.append(
            f"{path}: {len(strangers)} row(s) lack a known file or a caption, such as {strangers[0]!r}"
        )


def _rows(text: str, mark: str) -> list[list[str]]:
    """Without empty rows, comments, and the empty cells that end a row."""
    rows = []
    for row in csv.reader(io.StringIO(re.sub(rf'(^|{re.escape(mark)}) +"', r'\1"', text, flags=re.M)), delimiter=mark):
        while row and not row[-1].strip():
            row.pop()
        if row and not row[0].startswith(("# ", "```", "sep=")):
            rows.append(row)
    return rows


def _as_name(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().replace("\\", "/").removeprefix("./"))


def _is_header(row: list[str], file_column: int) -> bool:
    """A row of several cells that has no file's name where the others have one."""
    is_named = _FILE_HEADS.fullmatch(canonical(row[file_column])) or not re.search(r"[/\\]|\.\w+$", row[file_column])
    return len(row) > 1 and bool(is_named)


def _caption_columns(path: Path, header: list[str], rows: list[list[str]], file_column: int) -> tuple[list[int], int]:
    """And how many cells a row has, unless its caption holds the separator."""
    if named := [i for i, head in enumerate(header) if i != file_column and _CAPTION_HEADS.fullmatch(canonical(head))]:
        return named, len(header)
    width = len(header) or min(map(len, rows))
    # A space after each separator but the first is a sentence that goes on.
    if (
        not header
        and file_column == 0
        and all(row[1][:1] != " " and all(c[:1] == " " for c in row[2:width]) for row in rows)
    ):
        width = 2
    cells = [(i, cell) for row in rows for i, cell in enumerate(row[:width]) if i != file_column]
    columns = sorted({i for i, cell in cells if re.search(r"[^\W\d_]", cell)})  # those with letters
    if len(columns) > 1:
        raise DataError(f"{path}: has several columns of text; give it a header, and name one of them `caption`")
    return columns or [file_column + 1], width
