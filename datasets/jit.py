"""Compiled loops, cached on disk. The cache watches only a loop's own file, so it must call none from another."""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    # Scripts import this package by its own name and programs as `tercet.*`. A numba cache entry
    # loads only under the name that wrote it, so each name gets its own.
    function.__qualname__ = f"{function.__module__}.{function.__qualname__}"
    return numba.njit(cache=True, nogil=True)(function)
