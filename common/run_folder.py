"""Claiming a run folder: one run at a time, and none of a user's files overwritten."""

import json
import os
import sys
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .checkpoint_files import FORMAT_VERSION, Checkpoint, newest_checkpoint
from .distributed import World
from .errors import UserError
from .files import PARTIAL, RECIPES, read_marker, replacing, write_json
from .locks import Lock
from .logs import ROOT, describe_software, log, log_to_file

OWN_NAMES = ["config.yaml", "log.txt", "metrics.jsonl", "model.safetensors", "best.safetensors", "checkpoints"]
OWN_NAMES += ["samples", "eval.json", "report.html", "source.zip", "run.json"]
LOCK_PATIENCE = 3.0  # seconds for the processes of a killed run to disappear


class FolderLock:
    """Each rank locks one byte of `<out>/.lock`, so the others can tell which of them has died.

    A file system may have no locks, or keep them to one node. So rank 0 also holds a lease.
    """

    held: "list[FolderLock]" = []

    def __init__(self, out: Path, world: World) -> None:
        self.world = world
        try:
            self.lock = Lock(out / ".lock", LOCK_PATIENCE, world.rank, lease="always" if world.is_main else "never")
        except TimeoutError as error:
            raise UserError(f"{out} is in use by another run{error}; wait for it, or choose another --out") from None
        FolderLock.held.append(self)

    def dead_ranks(self) -> list[int]:
        return [rank for rank in range(self.world.size) if rank != self.world.rank and self.lock.is_free(rank)]

    def release(self) -> None:
        FolderLock.held.remove(self)
        self.lock.release()


@contextmanager
def open_run(out: Path, task: str, world: World) -> Iterator[Checkpoint | None]:
    """Hold `out` and log into it. Yields the checkpoint to resume from, if there is one."""
    lock = claim_folder(out, task, world)
    log_to_file(out / "log.txt", describe_software() if world.is_main else None)
    try:
        yield world.on_main(lambda: newest_checkpoint(out / "checkpoints"))
    finally:
        if world.size == 1 or sys.exc_info()[0] is None:
            lock.release()
        else:  # the locks still have to tell who died
            lock.lock.end_lease()


def starting_weights(out: Path, given: Path | None, resuming: bool, world: World) -> Path | None:
    """`--weights`, remembered: a command may leave them out later, but a resume cannot take others."""
    note = out / "warm_start.json"

    def recall() -> Path | None:
        first = Path(json.loads(note.read_text())) if note.exists() and (out / "config.yaml").exists() else None
        path = given and Path(os.path.realpath(given))
        if not resuming:
            if path:
                write_json(note, str(path))
            elif not first:
                note.unlink(missing_ok=True)
            return given or first
        if path and first and path != first and not first.exists():  # all may have been moved
            log.warning(f"{out} resumes from its checkpoint; it began with {first}, so --weights {given} is not loaded")
        elif path and path not in (first, out.resolve()):
            raise UserError(
                f"{out} holds a run that did not start from --weights {given}; "
                "leave out --weights to resume it, or choose another --out to start from them"
            )
        return given

    return world.on_main(recall)


def claim_folder(out: Path, task: str, world: World) -> FolderLock:
    locks = []

    def claim() -> str:
        if out.exists() and not out.is_dir():
            raise UserError(f"--out {out} is a file; give a folder")
        marker = read_marker(out)
        if marker is None and (taken := [name for name in OWN_NAMES if (out / name).exists()]):
            raise UserError(f"{out} holds {', '.join(taken)}, which a new run would overwrite; choose another --out")
        if marker is not None and marker["task"] != task:
            raise UserError(f"{out} holds a run of train_{marker['task']}.py; choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        locks.append(FolderLock(out, world))
        for leftover in out.glob(f".*{PARTIAL}"):
            leftover.unlink()
        if marker is None:
            marker = {"format_version": FORMAT_VERSION, "task": task, "id": uuid.uuid4().hex, "recipes": RECIPES}
            write_json(out / "run.json", marker)
        return marker["id"]

    def join() -> None:
        if not world.is_main:
            deadline = time.monotonic() + 20  # a network file system shows new files late
            while (read_marker(out) or {}).get("id") != run_id:
                if time.monotonic() > deadline:
                    raise UserError(f"rank {world.rank} does not see {out}; put --out on storage that all nodes share")
                time.sleep(0.5)
            locks.append(FolderLock(out, world))

    run_id = world.on_main(claim)
    world.together(join)
    return locks[0]


def copy_source(out: Path) -> None:
    packages = [
        path for name in ("common", "models", "datasets", "api", "configs") for path in (ROOT / name).rglob("*.*")
    ]
    with replacing(out / "source.zip") as temporary, zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted([*ROOT.glob("*.py"), ROOT / "VERSION", *packages]):
            if "__pycache__" not in path.parts:
                archive.writestr(path.relative_to(ROOT).as_posix(), path.read_bytes())
