"""Compiled loops, cached on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# numba freezes callees and constants into a loop, but checks only the loop's own file. These loops compile in seconds,
# so any change to the package may renew them all.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py")))
_STAMP = hashlib.sha256(_SOURCES).hexdigest()[:12]


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__qualname__ += f"_{_STAMP}"
    # An entry imports its function's module, which is `datasets.x` in a script and `tercet.datasets.x` in a program.
    module, function.__module__ = function.__module__, "builtins"
    try:
        loop = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True)(function)
    except RuntimeError:  # a read-only install and no home folder: there is nowhere to keep it
        loop = numba.njit(nogil=True)(function)
    loop.__module__ = module
    return loop
