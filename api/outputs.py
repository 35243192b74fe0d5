"""The promise that `predict`, `inspect` and `eval` replace none of a user's files.

Everything is written as a draft, entered into a hidden ledger in `--out` with its hash, and only then moved into
place. So Tercet knows its own files after any crash, and a result that was edited since is the user's.
"""

import json
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.files import run_task, sha256, sync, to_json, write_text
from tercet.common.locks import Lock
from tercet.common.logs import log
from tercet.common.report import write_report

LEDGER = ".tercet-outputs-0"  # an earlier release kept one for each rank
DRAFT = ".tercet-draft-"
ABANDONED_SECONDS = 7 * 24 * 3600  # after which a draft is a killed command's
LOCK_PATIENCE = 600.0

Entry = dict[str, Any]  # a line of the ledger


class Outputs:
    """One command's files in `out`. With `overwrite`, it may replace anything but its own inputs.

    A file's name is its path within `out`, with forward slashes.
    """

    def __init__(self, out: Path, task: str, world: World, overwrite: bool = False) -> None:
        if out.exists() and not out.is_dir():
            raise UserError(f"--out {out} is a file; give a folder")
        self.out = out
        self.task = task
        self.world = world
        self.overwrite = overwrite
        self.inputs: set[tuple[int, int] | None] = set()
        self.hashes: dict[str, set[str]] = {}  # by name: all that this task has written under it
        self.read_ledger()

    def find_inputs(self, files: list[Path]) -> list[Path]:
        """Of the files found in an input folder, those that are not earlier results, as when it holds `--out`."""
        out = self.out.resolve()

        def is_result(path: Path) -> bool:
            path = path.parent.resolve() / path.name
            return path.is_relative_to(out) and self.is_ours(path.relative_to(out).as_posix())

        return [path for path in files if not (self.hashes and is_result(path))] or files

    def claim(self, names: Iterable[str], inputs: Sequence[Path] = ()) -> None:
        """Before any work: refuse if `out` cannot be written to, or a name is an input's or a user's file."""
        self.inputs |= {_identity(path) for path in inputs} - {None}

        def check() -> None:
            self.refuse_others(names)
            try:
                with self.draft():
                    pass
            except OSError as error:
                raise UserError(f"--out {self.out} cannot be written to ({error.strerror}); choose another") from None
            for draft in self.out.glob(f"{DRAFT}*"):
                with suppress(OSError):
                    if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                        shutil.rmtree(draft)

        self.world.on_main(check)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder. What the block writes there moves into `out`, if the block ends well."""
        with self.draft() as draft:
            yield draft
            with self.locked():
                self.publish(draft)

    @contextmanager
    def evaluating(self, patterns: Sequence[str]) -> Iterator[Path]:
        """`writing` for the eval stage, which all ranks enter together. `patterns` match what it may write."""
        run = run_task(self.out)
        if run not in (None, self.task) and not self.overwrite:
            raise UserError(f"{self.out} holds a run of train_{run}.py; choose another --out, or add --overwrite")
        present = [path for pattern in ("eval.json", *patterns) for path in self.out.glob(pattern)]
        self.claim(path.relative_to(self.out).as_posix() for path in present)
        with self.draft(self.world.on_main(lambda: uuid.uuid4().hex)) as draft:
            yield draft
            self.world.gather(None)  # every rank has written its pictures

            def publish() -> None:
                with self.locked():
                    self.publish(draft)
                write_report(self.out)

            self.world.on_main(publish)
        log.info(f"wrote {self.out / 'eval.json'}")

    @contextmanager
    def draft(self, name: str | None = None) -> Iterator[Path]:
        folder = self.out / f"{DRAFT}{name or uuid.uuid4().hex}"
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other ranks and other commands from the ledger and from the names."""
        try:
            lock = Lock(self.out / ".tercet-lock", LOCK_PATIENCE)
        except TimeoutError as error:
            raise UserError(f"{self.out} is held by another command{error}; end it, or choose another --out") from None
        try:
            yield
        finally:
            lock.release()

    def publish(self, draft: Path, entries: Sequence[Entry] = ()) -> None:
        """Under the lock: move a draft's files into `out`, and add further `entries` to the ledger."""
        files = {path.relative_to(draft).as_posix(): path for path in sorted(draft.rglob("*")) if path.is_file()}
        self.refuse_others(files)  # again, as a result may have been edited while the command ran
        hashes = {name: sha256(path) for name, path in files.items()}
        self.append([*({"file": name, "sha256": digest} for name, digest in hashes.items()), *entries])
        for name, path in files.items():
            self.hashes.setdefault(name, set()).add(hashes[name])
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            sync(path)
            os.replace(path, self.out / name)

    def is_ours(self, name: str) -> bool:
        path = self.out / name
        return name in self.hashes and path.is_file() and sha256(path) in self.hashes[name]

    def refuse_others(self, names: Iterable[str]) -> None:
        present = [name for name in names if os.path.lexists(self.out / name)]
        for path in (self.out / name for name in present):
            if _identity(path) in self.inputs:
                raise UserError(f"{path} is an input, and its result would overwrite it; choose another --out")
            if path.is_dir():
                raise UserError(f"{path} is a folder, where a result would go; choose another --out")
        others = [name for name in present if not self._may_replace(name)]
        if others:
            self.read_ledger()  # another command may have written them since
            others = [name for name in others if not self._may_replace(name)]
        if others:
            more = f" and {len(others) - 1} more" if len(others) > 1 else ""
            writer = "tercet scene" if self.task == "scene" else f"train_{self.task}.py"
            raise UserError(
                f"{self.out / others[0]}{more} would be replaced, and {writer} did not write that, or it has been "
                "changed since; choose another --out, or add --overwrite"
            )

    def _may_replace(self, name: str) -> bool:
        # Training writes these too, and keeps no ledger.
        of_the_run = (name == "eval.json" or name.startswith(("samples/", "submission/"))) and run_task(self.out)
        return self.overwrite or bool(of_the_run) or name.endswith(".section.json") or self.is_ours(name)

    def read_ledger(self) -> list[Entry]:
        """The entries of all tasks, oldest first."""
        entries = []
        for path in sorted(self.out.glob(".tercet-outputs-*")):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a kill may have cut it
                    entries.append(json.loads(line))
        entries = [entry for entry in entries if isinstance(entry, dict) and "task" in entry]
        for entry in entries:
            if entry["task"] == self.task and "sha256" in entry:
                self.hashes.setdefault(entry["file"], set()).add(entry["sha256"])
        return entries

    def append(self, entries: Sequence[Entry]) -> None:
        """Under the lock."""
        with (self.out / LEDGER).open("a") as ledger:
            ledger.writelines("\n" + to_json({"format_version": 1, "task": self.task, **entry}) for entry in entries)

    def rewrite_ledger(self, entries: Sequence[Entry]) -> None:
        """Under the lock: keep these entries alone, each once."""
        write_text(self.out / LEDGER, "\n".join(dict.fromkeys(map(to_json, entries))))
        for path in self.out.glob(".tercet-outputs-*"):
            if path.name != LEDGER:
                path.unlink()


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
