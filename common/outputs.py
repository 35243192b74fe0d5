"""The files that predict, inspect and eval write, and the promise that they replace none of a user's.

A hidden ledger in `--out` keeps the hash of each file written, so a result that was edited since is the user's too.
"""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from .distributed import World
from .errors import UserError
from .files import run_task, sha256, unique_stems

FORMAT_VERSION = 1
LEDGER = ".tercet-outputs-"  # and the rank
SCORE_KEYS = {"mesh": {"skipped_as_too_large", "missing"}, "cls": {"accuracy"}, "seg": {"ap50"}}  # of one task alone
EVAL_PICTURES = {
    "mesh": ["samples/eval/*"],
    "cls": ["samples/mistakes.png", "samples/mistakes-[0-9]*.ply", "samples/nearest_words.json"],
    "seg": ["samples/scene-[0-9]*", "submission/**/*.txt"],
}


class Outputs:
    """One command's files in `out`. With `overwrite`, it may replace anything but its own inputs."""

    def __init__(self, out: Path, task: str, world: World, overwrite: bool = False) -> None:
        self.out, self.task, self.world, self.overwrite = out, task, world, overwrite
        self.written: dict[str, list[str]] = {}  # name -> task and hash, for each time that it was written
        if out.exists() and not out.is_dir():
            raise UserError(f"--out {out} is a file; give a folder")
        for line in (line for path in out.glob(f"{LEDGER}*") for line in path.read_bytes().splitlines()):
            with suppress(ValueError, KeyError, TypeError):  # a kill may have cut it
                entry = json.loads(line)
                self.written.setdefault(entry["file"], []).append(f"{entry['task']} {entry['sha256']}")

    def without_results(self, files: list[Path]) -> list[Path]:
        """Of the files found in an input folder, those that are not earlier results, as when it holds `--out`."""
        out = self.out.resolve()
        earlier = (path for path in files if path.name in self.written and path.parent.resolve() == out)
        results = {path for path in earlier if self._is_ours(self.out / path.name)}
        return [path for path in files if path not in results] or files

    def claim(self, targets: Iterable[Path], inputs: Sequence[Path] = ()) -> None:
        """Before any work: refuse if a target is an input, or a file that this script did not write."""

        def check() -> None:
            present = [path for path in targets if path.exists() or path.is_symlink()]
            sources = {_identity(path) for path in inputs} - {None}
            if both := [path for path in present if _identity(path) in sources]:
                raise UserError(f"{both[0]} is an input, and its result would overwrite it; choose another --out")
            if folders := [path for path in present if path.is_dir()]:
                raise UserError(f"{folders[0]} is a folder, where a result would go; choose another --out")
            self._refuse([] if self.overwrite else [path for path in present if not self._is_ours(path)])

        self.world.on_main(check)

    @contextmanager
    def writing(self, *paths: Path) -> Iterator[None]:
        """Enter into the ledger those of `paths` that the block writes, even if it is then cut short."""
        before = [_version(path) for path in paths]
        try:
            yield
        finally:
            self._record(path for path, old in zip(paths, before, strict=True) if _version(path) != old)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Around the eval stage, which writes eval.json and pictures."""

        def pictures() -> dict[Path, object]:
            return {path: _version(path) for pattern in EVAL_PICTURES[self.task] for path in self.out.glob(pattern)}

        def check() -> None:
            scores, run = self.out / "eval.json", run_task(self.out)
            if run not in (None, self.task):
                raise UserError(f"{self.out} holds a run of train_{run}.py; choose another --out, or add --overwrite")
            # Training, and the first release, wrote pictures without a ledger.
            ours = _holds_keys(scores, {"samples", "split", "unreadable"}, SCORE_KEYS[self.task])
            unknown = [path for path in before if (self._name(path) in self.written or not ours) and not run]
            self._refuse([scores] * (scores.exists() and not ours) + [p for p in unknown if not self._is_ours(p)])

        before = pictures()
        if not self.overwrite:
            self.world.on_main(check)
        try:
            yield
        finally:
            if self.world.is_main and not run_task(self.out):
                self._record(path for path, version in pictures().items() if version != before.get(path))

    def _refuse(self, files: list[Path]) -> None:
        if files:
            more = f" and {len(files) - 1} more" * (len(files) > 1)
            writer = "tercet scene" if self.task == "scene" else f"train_{self.task}.py"
            raise UserError(
                f"{files[0]}{more} would be replaced, and {writer} did not write that, or it has been "
                "changed since; choose another --out, or add --overwrite"
            )

    def _record(self, paths: Iterable[Path]) -> None:
        for path in filter(Path.is_file, paths):
            entry = {
                "format_version": FORMAT_VERSION,
                "task": self.task,
                "file": self._name(path),
                "sha256": sha256(path),
            }
            with (self.out / f"{LEDGER}{self.world.rank}").open("a") as ledger:
                ledger.write("\n" + json.dumps(entry))

    def _is_ours(self, path: Path) -> bool:
        if self._name(path) in self.written:
            return path.is_file() and f"{self.task} {sha256(path)}" in self.written[self._name(path)]
        return self.task != "scene" and self._from_first_release(path)

    def _from_first_release(self, path: Path) -> bool:
        """It kept no ledger, so the content has to tell. A mesh's OBJ or PLY cannot: it holds nothing but the mesh."""
        head = _head(path)
        if self.task == "mesh":
            return head.startswith(b"Tercet\0") or b'"generator": "Tercet"' in head
        if self.task == "seg":  # <stem>.json vouches for the clouds beside it
            marks = {".json": b"", ".ply": b"int instance\nproperty float score\nend_header"}
            summary = re.match(rb'{\n "file": .*,\n "points": \d+,\n "objects": \[', _head(path.with_suffix(".json")))
            return bool(summary) and marks.get(path.suffix, b"score\0") in head
        if path.suffix == ".ply":
            return b"uchar blue\nproperty int label\nend_header" in head and path.stem in self._stems_with_parts
        return bool(re.match(rb"(file,label,probability(,label_\d+,probability_\d+)*|class,label,part)\r\n", head))

    @cached_property
    def _stems_with_parts(self) -> set[str]:
        tables = [self.out / "predictions.csv", self.out / "parts.csv"]
        if any(table.name in self.written or not self._from_first_release(table) for table in tables):
            return set()
        rows = csv.DictReader(tables[0].read_text("utf-8", "surrogateescape").splitlines())
        return set(unique_stems([Path(row["file"]) for row in rows]))

    def _name(self, path: Path) -> str:
        return path.relative_to(self.out).as_posix()


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(8192)
    return b""


def _holds_keys(path: Path, all_of: set[str], one_of: set[str]) -> bool:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        keys = json.loads(path.read_bytes()).keys()
        return all_of <= keys and bool(one_of & keys)
    return False


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def _version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
