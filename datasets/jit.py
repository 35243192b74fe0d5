"""Compiled loops, cached on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# numba freezes callees and constants into a loop, but checks only the loop's own file, and an entry loads only under
# the import name that wrote it. These loops compile in seconds, so any change to the package may renew them all.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py")))
_STAMP = hashlib.sha256(__name__.encode() + _SOURCES).hexdigest()[:12]


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__qualname__ += f"_{_STAMP}"
    try:
        return numba.njit(cache=True, nogil=True)(function)
    except RuntimeError:  # a read-only install and no home folder: there is nowhere to keep it
        return numba.njit(nogil=True)(function)
