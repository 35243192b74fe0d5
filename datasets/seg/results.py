"""What the stages show a user beside the labelled clouds: tables, single objects, and scenes to look at."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tercet.datasets.io import write_cloud, write_csv
from tercet.datasets.render import palette, render_points, save_sheet
from tercet.models.seg.config import Classes

from .scene import Scene


def rounded(row: dict[str, Any]) -> dict[str, Any]:
    """Positions keep every digit, as a survey's are far from the origin."""
    return {
        name: float(f"{value:.5g}") if isinstance(value, float) and name not in ("x", "y", "z") else value
        for name, value in row.items()
    }


def write_table(path: Path, columns: list[str], rows: list[dict[str, Any]]) -> None:
    write_csv(path, [columns, *([row[name] for name in columns] for row in map(rounded, rows))])


def write_scenes(targets: list[Path], scenes: Iterable[Scene], classes: Classes) -> None:
    """Labelled scenes as training would read them, each with a picture beside it."""
    for target, scene in zip(targets, scenes, strict=False):
        fields = {"label": np.array([*classes.ids, -1])[scene.labels], "instance": scene.instances}
        write_cloud(target, scene.points, scene.colors, fields)
        paints = {"as scanned": scene.colors, "classes": palette(scene.labels), "objects": palette(scene.instances)}
        pictures = [render_points(scene.points, colors, 480, 60, 40, "z") for colors in paints.values()]
        save_sheet(target.with_suffix(".png"), [pictures], list(paints))


def score_tables(methods: dict[str, dict], classes: Classes, worst_first: list[dict[str, Any]]) -> list[tuple]:
    """The report's tables, as name, title, header and rows. `methods` has each one's intervals, the model's first."""
    keys, own = ["ap", "ap50", "ap25", "coverage", "precision", "recall"], next(iter(methods.values()))
    overall = [[name, *map(scores.get, [*keys, "exact_counts"])] for name, scores in methods.items()]
    by_class = [[name, *(own.get(f"per_class.{name}.{key}") for key in ["iou", *keys])] for name in classes.names]
    return [
        ("1-scores", "Objects", ["", *keys, "exact_counts"], overall),
        ("2-classes", "By class", ["class", "iou", *keys], by_class),
        ("2-scans", "The worst scans", list(worst_first[0]), [list(scan.values()) for scan in worst_first[:10]]),
    ]
