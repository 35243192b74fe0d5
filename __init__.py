"""Tercet: train 3D models on your own files. `tercet.load(run).predict(...)` uses one from a program."""

from pathlib import Path
from typing import Any

__version__ = Path(__file__).with_name("VERSION").read_text().strip()


def load(run: str | Path, device: str = "cpu", **settings: Any) -> Any:
    """The predictor of a run folder or weights file, whichever script trained it, or of `pretrained/<task>`.

    `settings` change stored ones by section, as in `predict={"faces": 500}`.
    """
    from .api.load import load_predictor  # torch is imported only now, so the console command starts at once

    return load_predictor(Path(run), device, settings)


def scene(points: Any, colors: Any = None, **options: Any) -> Any:
    """A scan [N, 3] as named, closed, textured objects, each where it stood: what `tercet scene` makes.

    `options` are `seg`, `cls` and `mesh` for one's own runs, `device`, `progress`, `instances` [N] for objects that are
    known already, the `cameras` of a depth image that `read_geometry` read, and settings by section, as in
    `predict={"faces": 300}`. `api.scene.SceneMaker` serves many scans.
    """
    from .api.scene import SceneMaker

    given = {name: options.pop(name) for name in ("instances", "progress", "cameras") if name in options}
    return SceneMaker(**options).make(points, colors, **given)
