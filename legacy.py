"""COMPATIBILITY ONLY: released functions and classes that Tercet itself no longer needs, built on today's pieces.

Only moved.py imports this, and only when a program asks for one of these names under its old path.
"""

from importlib import import_module
from typing import Any

import numpy as np


def _module(name: str) -> Any:
    """One of Tercet's modules, whether that is installed or a checkout."""
    return import_module(f"{__package__}.{name}" if __package__ else name)


TO_Y_UP = {up: _module("models.geometry.axes").turn_up(np.eye(3, dtype=int), up, "y").tolist() for up in "xyz"}


@_module("models.jit").kernel
def narrow(u: tuple) -> tuple:
    return np.float32(u[0]), np.float32(u[1]), np.float32(u[2])
