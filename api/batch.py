"""Many inputs into one `--out`: each has its own stem, and the tables keep a row for every result that is there.

Beside the files' hashes, the ledger has two kinds of entry. A reservation gives a stem to an input while a command
runs. A result holds its input, its stem and its summary, from which any later command writes the tables again.
"""

import csv
import itertools
import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tercet.common.errors import UserError
from tercet.common.exits import signals_held
from tercet.common.files import unique_stems
from tercet.common.logs import log
from tercet.datasets.io import write_csv

from .inputs import Done, for_each_input
from .outputs import Entry, Outputs

LONGEST_STEM = 220  # bytes. A file's name has at most 255, and a stem gets endings such as -2.lod1000.normal.png

Summary = dict[str, Any]  # JSON values that describe one result. Its "rows" are its lines of the table, as dicts
Maker = Callable[[Path, Path, str], Summary]  # (input, folder to write to, stem)
TableWriter = Callable[[Path, list[Summary]], None]  # (folder to write to, the summaries of all results)


class Batch:
    """All ranks make one together, which refuses before any work what would replace a user's file.

    Each input gets a file for each of `endings`, of which the first is its result. With no endings, its rows are.
    `tables` are the files about all results; the first is the CSV.
    """

    def __init__(
        self, outputs: Outputs, files: Sequence[Path], endings: Sequence[str], tables: Sequence[str] = ()
    ) -> None:
        self.outputs = outputs
        self.endings = endings
        self.tables = tables
        self.files = list({os.path.realpath(path): path for path in reversed(files)}.values())[::-1]  # each once
        self.command = outputs.world.on_main(lambda: uuid.uuid4().hex)
        themselves = [path.name for path in files if path.suffix in endings and _lies_in(path, outputs.out)]
        outputs.claim([*tables, *themselves], files)
        self.stems = outputs.world.on_main(self._reserve_stems)

    def run(self, make: Maker, write_tables: TableWriter | None = None) -> Done[Summary]:
        """Make every input's result. Then write the tables, also after a signal."""
        outputs = self.outputs

        def make_and_publish(path: Path) -> Summary:
            stem = self.stems[path]
            with outputs.draft() as draft:
                summary = make(path, draft, stem)
                main = stem + self.endings[0] if self.endings and (draft / (stem + self.endings[0])).exists() else None
                entry = {**self._origin(path), "stem": stem, "result": main, "summary": summary}
                with outputs.locked():
                    pieces = {f"{stem}/{piece.name}" for piece in (draft / stem).glob("*")}
                    outputs.publish(draft, [entry])
                    if (draft / stem).is_dir():
                        self._remove_earlier_pieces(stem, pieces)
            return summary

        done = for_each_input(self.files, outputs.world, make_and_publish)
        with signals_held():
            outputs.world.on_main(lambda: self._finish(write_tables))
        return done

    def _remove_earlier_pieces(self, stem: str, pieces: set[str]) -> None:
        """A result may have a folder of its stem. What an earlier one left there would pass for this one's."""
        for path in list((self.outputs.out / stem).glob("*")):
            name = f"{stem}/{path.name}"
            if name not in pieces and self.outputs.is_ours(name):
                path.unlink()

    def _origin(self, path: Path) -> Entry:
        source = os.path.realpath(path)
        try:
            return {"source": source, "from_out": os.path.relpath(source, os.path.realpath(self.outputs.out))}
        except ValueError:  # on another of Windows' drives
            return {"source": source, "from_out": source}

    def _reserve_stems(self) -> dict[Path, str]:
        outputs = self.outputs
        with outputs.locked():
            entries = self._current(outputs.read_ledger())
            entries += self._rows_without_entries(entries)
            own = [entry for entry in entries if entry["task"] == outputs.task and "stem" in entry]
            stems = self._choose_stems(own)
            outputs.refuse_others(stem + ending for stem in stems.values() for ending in self.endings)
            outputs.rewrite_ledger(entries)
            outputs.append([{**self._origin(path), "stem": stems[path], "command": self.command} for path in stems])
        return stems

    def _choose_stems(self, entries: list[Entry]) -> dict[Path, str]:
        """An input keeps the stem that it had. A new one gets its own, or the first free of `-2`, `-3`..."""
        had = {entry["source"]: entry["stem"] for entry in entries}
        taken = {entry["stem"].casefold() for entry in entries}
        # An earlier release recorded files without their inputs. They may be any input's, so they stay.
        taken |= {Path(name).stem.casefold() for name in self._unattributed(entries)}
        stems = {path: had[source] for path in self.files if (source := os.path.realpath(path)) in had}
        new = [path for path in self.files if path not in stems]
        named = [_shortened(path) for path in new]
        return stems | dict(zip(new, unique_stems(named, taken), strict=True))

    def _unattributed(self, entries: list[Entry]) -> list[str]:
        results = {entry.get("result") for entry in entries}
        ending = self.endings[0] if self.endings else None
        names = [name for name in self.outputs.hashes if Path(name).suffix == ending and name not in results]
        return [name for name in names if "/" not in name and (self.outputs.out / name).exists()]

    def _current(self, entries: list[Entry]) -> list[Entry]:
        """The ledger without what has been replaced or deleted, in the order of first appearance."""
        out, task = self.outputs.out, self.outputs.task
        has_table = bool(self.tables) and (out / self.tables[0]).exists()
        latest: dict[Any, Entry] = {}
        for entry in entries:
            if "source" in entry and not os.path.exists(entry["source"]):  # it may have moved together with `out`
                moved = os.path.realpath(out / entry["from_out"])
                entry = entry | {"source": moved} if os.path.exists(moved) else entry
            latest[tuple(map(entry.get, ("task", "file", "sha256", "source", "result", "command")))] = entry

        def is_there(entry: Entry) -> bool:
            if name := entry.get("file") or entry.get("result"):
                return os.path.lexists(out / name)
            # A result without a file is gone with the table that listed it.
            return not (entry.get("listed") and entry["task"] == task and self.tables and not has_table)

        return list(filter(is_there, latest.values()))

    def _rows_without_entries(self, entries: list[Entry]) -> list[Entry]:
        """Results for the rows of a table that an earlier release wrote, which kept no summaries."""
        outputs = self.outputs
        known = any(entry["task"] == outputs.task and "summary" in entry for entry in entries)
        if known or not self.tables or not outputs.is_ours(self.tables[0]):
            return []
        with (outputs.out / self.tables[0]).open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            rows = [{name: _as_written(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
        by_file = {Path(name): list(own) for name, own in itertools.groupby(rows, lambda row: str(row["file"]))}
        found = []
        for (path, own), stem in zip(by_file.items(), unique_stems(list(by_file)), strict=True):
            result = None
            if self.endings:
                result = Path(own[0]["output"]).name if "output" in own[0] else stem + self.endings[0]
            entry = {"stem": Path(result).stem if result else stem, "result": result, "summary": {"rows": own}}
            found.append({"task": outputs.task, **self._origin(path), **entry, "listed": True})
        return self._current(found)

    def _finish(self, write_tables: TableWriter | None) -> None:
        outputs = self.outputs
        with outputs.locked():
            entries = [entry for entry in self._current(outputs.read_ledger()) if entry.get("command") != self.command]
            results = [entry for entry in entries if entry["task"] == outputs.task and "summary" in entry]
            outputs.rewrite_ledger(entries)
            if write_tables is None or not results:
                return
            with outputs.draft() as draft:
                write_tables(draft, [entry["summary"] for entry in results])
                for name in self.tables:
                    self._step_aside_if_edited(draft, name)
                outputs.publish(draft, [entry | {"listed": True} for entry in results if entry["result"] is None])

    def _step_aside_if_edited(self, draft: Path, name: str) -> None:
        try:
            self.outputs.refuse_others([name])
        except UserError:
            path = self.outputs.out / name
            others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
            free = next(other for other in others if not os.path.lexists(other))
            (draft / name).rename(draft / free.name)
            log.warning(f"{path} was changed while this command ran, and is left as it is; the new one is {free}")


def write_rows(path: Path, summaries: Sequence[Summary], columns: Sequence[str] = ()) -> None:
    """All results' rows as one CSV: `columns`, then any others that some row has."""
    rows = [row for summary in summaries for row in summary.get("rows", [])]
    header = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    write_csv(path, [header, *([row.get(name) for name in header] for row in rows)])


def _shortened(path: Path) -> Path:
    stem = os.fsencode(path.stem)
    return path if len(stem) <= LONGEST_STEM else path.with_stem(stem[:LONGEST_STEM].decode(errors="ignore"))


def _lies_in(path: Path, folder: Path) -> bool:
    return os.path.realpath(path.parent) == os.path.realpath(folder)


def _as_written(cell: str) -> Any:
    """A negative number as a number again, as text that starts with a minus would be marked for spreadsheets."""
    try:
        return (float(cell) if "." in cell or "e" in cell else int(cell)) if cell.startswith("-") else cell
    except ValueError:
        return cell
