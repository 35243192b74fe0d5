"""Compiled loops, cached on disk."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba

_stamps: dict[str, str] = {}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # numba names a cache entry after the function and checks only its own file. The name gets a stamp of
    # what else matters: the files it calls into, and whether it was imported by a script or as `tercet.*`.
    module = function.__module__
    if module not in _stamps:
        homes = {
            getattr(value, "__module__", getattr(value, "__name__", "")) for value in function.__globals__.values()
        }
        callees = sorted(_stamps[home] for home in homes if home in _stamps)
        source = Path(function.__code__.co_filename).read_bytes()
        _stamps[module] = hashlib.sha256(source + repr((module, callees)).encode()).hexdigest()[:12]
    function.__qualname__ += f"_{_stamps[module]}"
    return numba.njit(cache=True, nogil=True, **options)(function)


# For inner loops that allocate nothing: no reference counting, no division checks, and sums may be vectorised.
kernel = partial(jit, _nrt=False, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})
