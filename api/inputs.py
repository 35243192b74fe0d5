"""Working through the files of `--input`."""

import errno
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.exits import Stopped, signals_held
from tercet.common.files import to_json
from tercet.common.logs import log
from tercet.datasets.io import find_files

from .outputs import Outputs

T = TypeVar("T")


@dataclass
class Done(Generic[T]):
    """What all ranks made of the inputs."""

    results: list[T]  # of the good files, in order
    failures: int
    total: int
    signals: list[int]  # that stopped a rank

    def exit_status(self) -> int:
        if self.signals:
            tried = len(self.results) + self.failures
            kept = ", whose results are kept" if self.results else "; nothing was written"
            raise Stopped(min(self.signals), f" after {tried} of {self.total} files{kept}")
        return 2 if self.failures else 0


def list_inputs(paths: Sequence[Path], suffixes: Collection[str], outputs: Outputs | None = None) -> list[Path]:
    """The named files, and those in the named folders, but for the earlier results among `outputs`."""
    files: list[Path] = []
    for path in paths:
        if os.path.isdir(path):
            found = find_files(path, suffixes)
            files += outputs.find_inputs(found) if outputs else found
        else:
            files.append(path)
    if not files:
        where = f"no usable file in {', '.join(map(str, paths))}" if paths else "this stage needs --input"
        raise UserError(f"{where}; name files, or folders that hold them")
    return files


def for_each_input(files: Sequence[Path], world: World, work: Callable[[Path], T]) -> Done[T]:
    """Call `work` on each file, shared among the ranks. A bad file is named, and does not stop the others."""
    results, failures, signals = [], [], []
    try:
        for number in range(world.rank, len(files), world.size):
            path = files[number]
            try:
                results.append((number, work(path)))
            except UserError as error:
                failures.append((number, str(error) if str(path) in str(error) else f"{path}: {error}"))
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
                failures.append((number, f"{path}: {error.strerror}; give it a shorter name"))
    except Stopped as stop:
        signals.append(stop.reason)
    with signals_held():
        results = sorted(world.concatenate(results), key=lambda numbered: numbered[0])
        failures = sorted(world.concatenate(failures))
        if world.is_main:
            for _, message in failures:
                log.error(f"error: {message}")
        return Done([result for _, result in results], len(failures), len(files), world.concatenate(signals))


def print_lines(lines: Iterable[dict[str, Any]]) -> int:
    """The inspect stage's JSON, each line as soon as it is known. Returns the exit status."""
    status = 0
    for line in lines:
        print(to_json(line), flush=True)
        if "error" in line:
            status = 2
    return status
