"""Lists of class names, as people type and export them."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from tercet.common.errors import DataError

from .text import read_text

MAX_CLASS_FILE_BYTES = 16 << 20
_HEAD = r"#?(class(es)?|names?|labels?|categor(y|ies)|ids?|index|value|code)"
_HEADER = re.compile(rf'"?{_HEAD}([\s_,;:|"]+{_HEAD})*"?:?', re.I)
_ID_FIRST = re.compile(r"(?P<id>[0-9]{1,18})(?P<mark> *[,;:=|\t]\s*|[.)] +| +- +| +)(?P<name>\S.*)")
_ID_LAST = re.compile(r"(?P<name>.*\S)(?P<mark> *[,;:=|\t]\s*)(?P<id>[0-9]{1,18})")
_ID_HEAD = re.compile(r"#?((class|label|category)[ _]?)?(id|index|value|code)", re.I)
_NAME_HEAD = re.compile(r"((class|label|category)[ _]?)?name|class|label|category", re.I)


class ClassNames(NamedTuple):
    names: list[str]
    stuff: list[bool]  # whether each is marked ` stuff`
    ids: list[int] | None  # if the lines give them; the names are then in their order


def read_class_names(path: str | Path) -> tuple[list[str], list[bool]]:
    return read_classes(path)[:2]


def read_classes(path: str | Path) -> ClassNames:
    """One name a line, perhaps with its id, and under a header. Lines that start with `# ` are comments.

    Names stay text (`no`, `1`, `=A1`). One in double quotes is never taken for a header or an id.
    """
    text = unicodedata.normalize("NFC", read_text(path, MAX_CLASS_FILE_BYTES))
    text = text.replace("\ufeff", "").replace("\u200b", "")
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    lines = {number: line for number, line in lines.items() if not re.match(r"#\s|```", line)}
    lines = _table_rows(path, lines) or _filled_lines(path, lines)
    ids = None
    for pattern in (_ID_FIRST, _ID_LAST):
        matches = {number: match for number, line in lines.items() if (match := pattern.fullmatch(line))}
        if len(matches) == len(lines) and _are_ids(path, list(matches.values())):
            by_id = sorted(matches.items(), key=lambda item: int(item[1]["id"]))
            ids = [int(match["id"]) for _, match in by_id]
            lines = {number: match["name"] for number, match in by_id}
            break

    first_seen: dict[str, int] = {}
    stuff = []
    for number, line in lines.items():
        line = " ".join(line.split())
        stuff.append(line.lower().endswith(" stuff"))
        name = line[: -len(" stuff")] if stuff[-1] else line
        name = name[1:-1] if re.fullmatch('".+"', name) else name
        if name in first_seen:
            raise DataError(
                f"{path}: {name!r} is on lines {first_seen[name]} and {number}; give each class its own name"
            )
        first_seen[name] = number
    return ClassNames(list(first_seen), stuff, ids)


def _table_rows(path: str | Path, lines: dict[int, str]) -> dict[int, str] | None:
    """A spreadsheet's rows as `id: name`, if some line near the top heads those two among any other columns."""
    for top, line in list(lines.items())[:10]:
        delimiter = max(",;\t|", key=line.count)
        heads = [head.strip(' "') for head in line.split(delimiter)]
        columns = [[i for i, head in enumerate(heads) if kind.fullmatch(head)] for kind in (_ID_HEAD, _NAME_HEAD)]
        if not all(columns):
            continue
        rows = {}
        for number in (number for number in lines if number > top and lines[number].strip(f' "{delimiter}')):
            cells = next(csv.reader([lines[number][:10_000]], delimiter=delimiter)) + [""] * len(heads)
            whole = re.fullmatch(r"([0-9]{1,18})([.,]0*)?", cells[columns[0][0]].strip())
            name = cells[columns[1][0]].strip()
            if not whole or not name:
                raise DataError(f"{path}: line {number} lacks a whole id or a name; give each class both")
            rows[number] = f"{whole[1]}: {name}"
        if not rows or any(len({row.split(": ", 1)[part] for row in rows.values()}) < len(rows) for part in (0, 1)):
            raise DataError(f"{path}: has no rows, or repeats an id or a name; give each class its own of both")
        return rows
    return None


def _filled_lines(path: str | Path, lines: dict[int, str]) -> dict[int, str]:
    """Without a header, and without the blank lines round them."""
    filled = [number for number, line in lines.items() if line]
    if len(filled) > 1 and _HEADER.fullmatch(first := lines[filled[0]]) and not re.fullmatch('"[^"]+"', first):
        if first.lower() in ("label", "index", "code"):  # each is also a thing
            raise DataError(f'{path}: {first!r} may be a header or a class; remove it, or write it as "{first}"')
        filled = filled[1:]
    if not filled:
        raise DataError(f"{path}: names no class; write one name a line")
    if blank := [number for number, line in lines.items() if not line and filled[0] < number < filled[-1]]:
        raise DataError(
            f"{path}: line {blank[0]} is blank, so the ids of the classes below it are unclear; "
            "remove it, or put a name there"
        )
    return {number: lines[number] for number in filled}


def _are_ids(path: str | Path, matches: list[re.Match]) -> bool:
    """Each line has a number. In `1 euro` and `2 euro`, those are a part of the names."""
    ids = [int(match["id"]) for match in matches]
    if len(set(ids)) < len(ids) or len({match["name"] for match in matches}) < len(ids):
        return False
    counts_lines = ids[0] <= 1 and ids == list(range(ids[0], ids[0] + len(ids)))
    if counts_lines or all(match["mark"].strip(" ") for match in matches):
        return True
    number, name = matches[0]["id"], matches[0]["name"]
    raise DataError(
        f"{path}: the {number} of {matches[0][0]!r} may be an id or a part of the name; "
        f'write each line as {number}: {name}, or as "{number} {name}"'
    )
