"""Loops that numba compiles on first use, and caches on disk."""

import hashlib
import pickle
import re
from collections.abc import Callable
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numba
from numba.extending import overload

ROOT = Path(__file__).resolve().parents[1]
IMPORT = re.compile(r"^ *from (\.+|tercet\.)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# What numba raises for a cache file that was cut short or overwritten.
DAMAGED_CACHE = (EOFError, pickle.UnpicklingError)


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` for calls from Python, and let other compiled loops call it."""
    if numba.config.DISABLE_JIT:
        return function
    # numba freezes callees and constants into a loop but checks only the loop's own file, so the name covers the rest.
    function.__qualname__ += f"_{_stamp(Path(function.__code__.co_filename).resolve())}"
    options["no_cfunc_wrapper"] = True
    try:
        loop = numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # a read-only install and no home folder: there is nowhere to keep it
        loop = numba.njit(function, nogil=True, **options)

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            return loop(*args, **keywords)
        except DAMAGED_CACHE:
            loop.recompile()  # empties the cache
            return loop(*args, **keywords)

    call.__qualname__ = function.__name__  # pickle finds it by this
    overload(call, jit_options=options, strict=False)(wraps(function)(lambda *args, **keywords: function))
    return call


# For inner loops that allocate nothing: no reference counting, no division checks, and sums may be vectorised.
kernel = partial(jit, _nrt=False, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})


@cache
def _stamp(path: Path) -> str:
    """A hash of a file and of every file with loops or constants that it imports, directly or not."""
    files = [path]
    for file in files:  # the list grows as it is read
        files += [other for other in _imported_files(file) if other not in files]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


@cache
def _imported_files(path: Path) -> list[Path]:
    found = set()
    for start, module, names in IMPORT.findall(path.read_text(encoding="utf-8")):
        if module.startswith("common"):  # no loop reads from it
            continue
        package = ROOT if start == "tercet." else path.parents[len(start) - 1]
        home = package.joinpath(*module.split("."))
        for name in re.findall(r"\w+", names):
            places = home / f"{name}.py", home / name / "__init__.py", home / "__init__.py", home.with_suffix(".py")
            found.update([place for place in places if place.exists()][:1])
    return sorted(found)
