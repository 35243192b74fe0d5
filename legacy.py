"""COMPATIBILITY ONLY: released functions and classes that Tercet itself no longer needs, built on today's pieces.

Only moved.py imports this, and only when a program asks for one of these names under its old path.
"""

from importlib import import_module
from typing import Any


def _module(name: str) -> Any:
    """One of Tercet's modules, whether that is installed or a checkout."""
    return import_module(f"{__package__}.{name}" if __package__ else name)
