"""Working through the files of `--input`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from .distributed import World
from .errors import UserError
from .exits import Stopped, signals_held
from .files import to_json, unique_stems
from .logs import log

T = TypeVar("T")


def list_inputs(paths: Sequence[Path], find: Callable[[Path], list[Path]]) -> list[Path]:
    """The named files, and those that `find` sees in the named folders."""
    files = [file for path in paths for file in (find(path) if path.is_dir() else [path])]
    if not files:
        where = f"no usable file in {', '.join(map(str, paths))}" if paths else "this stage needs --input"
        raise UserError(f"{where}; name files, or folders that hold them")
    return files


def for_each_input(
    files: Sequence[Path], world: World, work: Callable[[Path, str], T], finish: Callable[[list[T]], None] | None = None
) -> tuple[list[T], int]:
    """Call `work(path, output stem)` on each file, shared among the ranks. A bad file does not stop the others.

    Returns the results of the good files in order, and the exit status: 2 if there were bad ones, which are listed.
    Rank 0 first hands the results to `finish`; after a signal it still does, with those that are done.
    """
    results, failures, stops = [], [], []
    try:
        for number, (path, stem) in list(enumerate(zip(files, unique_stems(files), strict=True)))[
            world.rank :: world.size
        ]:
            try:
                results.append((number, work(path, stem)))
            except ValueError as error:
                if not hasattr(error, "exit_status"):
                    raise
                failures.append((number, str(error) if str(path) in str(error) else f"{path}: {error}"))
    except Stopped as stop:
        stops.append(stop.reason)
    with signals_held():
        done = [result for _, result in sorted(world.concatenate(results), key=lambda result: result[0])]
        failures, stops = sorted(world.concatenate(failures)), world.concatenate(stops)
        for _, message in failures if world.is_main else []:
            log.error(f"error: {message}")
        if finish and (done or not stops):
            world.on_main(lambda: finish(done))
    if stops:
        raise Stopped(min(stops), f" after {len(done) + len(failures)} of {len(files)} files, whose results are kept")
    return done, 2 if failures else 0


def print_lines(lines: Iterable[dict[str, Any]]) -> int:
    """The inspect stage's JSON, each line as soon as it is known. Returns the exit status."""
    status = 0
    for line in lines:
        print(to_json(line), flush=True)
        status = 2 if "error" in line else status
    return status
