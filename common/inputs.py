"""Working through the files of `--input`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from .distributed import World
from .errors import UserError
from .files import unique_stems
from .logs import log

T = TypeVar("T")


def list_inputs(paths: Sequence[Path], find: Callable[[Path], list[Path]]) -> list[Path]:
    """The named files, and those that `find` sees in the named folders."""
    files = [file for path in paths for file in (find(path) if path.is_dir() else [path])]
    if not files:
        where = f"no usable file in {', '.join(map(str, paths))}" if paths else "this stage needs --input"
        raise UserError(f"{where}; name files, or folders that hold them")
    return files


def for_each_input(files: Sequence[Path], world: World, work: Callable[[Path, str], T]) -> tuple[list[T], int]:
    """Call `work(path, output stem)` on each file, shared among the ranks. A bad file does not stop the others.

    Returns the results of the good files in order, and the exit status: 2 if there were bad ones, which are listed.
    """
    results, failures = [], []
    for number, (path, stem) in list(enumerate(zip(files, unique_stems(files), strict=True)))[world.rank :: world.size]:
        try:
            results.append((number, work(path, stem)))
        except ValueError as error:
            if not hasattr(error, "exit_status"):
                raise
            failures.append((number, str(error) if str(path) in str(error) else f"{path}: {error}"))
    results = sorted(world.concatenate(results), key=lambda result: result[0])
    failures = sorted(world.concatenate(failures))
    if world.is_main:
        for _, message in failures:
            log.error(f"error: {message}")
    return [result for _, result in results], 2 if failures else 0


def refuse_overwriting(target: Path, inputs: Sequence[Path]) -> Path:
    """`target`, unless it is one of the inputs."""
    if target.exists() and any(path.exists() and target.samefile(path) for path in inputs):
        raise UserError(f"{target} is an input, and its result would overwrite it; choose another --out")
    return target
