"""Tercet: train 3D models on your own files. `tercet.load(run).predict(...)` uses one from a program."""

from pathlib import Path
from typing import Any

__version__ = Path(__file__).with_name("VERSION").read_text().strip()


def load(run: str | Path, device: str = "cpu", **settings: Any) -> Any:
    """The predictor of a run folder or weights file, whichever script trained it.

    `settings` change stored ones by section, as in `predict={"faces": 500}`.
    """
    from .api import load_predictor  # torch is imported only now, so the console command starts at once

    return load_predictor(Path(run), device, settings)
