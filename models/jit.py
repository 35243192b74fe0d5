"""Compiled loops, cached on disk."""

import hashlib
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

from .compiler import Loop

_RELATIVE_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    if numba.config.DISABLE_JIT:
        return function
    # numba freezes callees and constants into a loop, so its cache entry gets a stamp of the files imported.
    function.__qualname__ += f"_{_stamp(Path(function.__code__.co_filename))}"
    return Loop(function, **options)


@cache
def _stamp(path: Path) -> str:
    files = [path]
    for file in files:  # grows until it holds every file that is imported, directly or not
        files += [other for other in _imported_files(file) if other not in files]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


@cache
def _imported_files(path: Path) -> list[Path]:
    found = set()
    for dots, module, names in _RELATIVE_IMPORT.findall(path.read_text(encoding="utf-8")):
        home = path.parents[len(dots) - 1].joinpath(*module.split("."))
        for name in re.findall(r"\w+", names):
            places = home / f"{name}.py", home / name / "__init__.py", home / "__init__.py", home.with_suffix(".py")
            found.update([place for place in places if place.exists()][:1])
    return sorted(found)


# For inner loops that allocate nothing: no reference counting, no division checks, and sums may be vectorised.
kernel = partial(jit, _nrt=False, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})
