"""report.html: one offline page, made from what the run folder holds.

Scripts add sections with `save_table` and `save_gallery`. Everything reaches the page as JSON, and the page
shows it as text, so no name can become markup.
"""

import base64
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError, safe_open

from tercet.common.files import to_json, write_text
from tercet.common.intervals import supported
from tercet.common.logs import log, read_metrics

from .meanings import explain

TEMPLATE = Path(__file__).with_name("page.html")
MARK = '<meta name="generator" content="Tercet">'
NO_CURVE = ("step", "epoch", "samples", "unreadable", "skipped_as_too_large", "majority_accuracy")
UPKEEP = ("grad_norm", "lr", "data_time", "step_time", "memory_gb", "seconds")  # their curves come last
MAX_POINTS = 12_000
MAX_CURVE_POINTS = 600


@dataclass
class View:
    """One picture of a gallery: a cloud or a mesh that can be turned, or an image."""

    caption: str
    points: np.ndarray | None = None  # [N, 3]
    faces: np.ndarray | None = None  # [F, 3]
    colors: np.ndarray | None = None  # [N, 3] in 0..1, for a cloud
    image: np.ndarray | None = None  # uint8 [H, W, 3 or 4]
    up: str = "y"


def save_table(
    out: Path, name: str, title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], heat: bool = False
) -> None:
    """Add or replace a table. With `heat`, numbers are shaded by their share of the row: a confusion matrix.

    A cell may be an entry of `intervals`.
    """
    _save_section(
        out, name, {"title": title, "header": list(header), "rows": [[*map(_cell, row)] for row in rows], "heat": heat}
    )


def save_gallery(out: Path, name: str, title: str, rows: Sequence[Sequence[View | dict[str, Any]]]) -> None:
    """Add or replace rows of views, or of dicts with a view's fields. A row shares one frame and turns together."""
    views = [[View(**view) if isinstance(view, dict) else view for view in row] for row in rows]
    _save_section(out, name, {"title": title, "gallery": [_encode_row(row) for row in views]})


def write_report(out: Path, runs: Sequence[Path] | None = None) -> Path:
    """Write `<out>/report.html` for the run in `out`, or for several `runs` on one page."""
    path = out / "report.html"
    if path.exists() and MARK.encode() not in path.read_bytes()[:400]:
        log.warning(f"{path} is not Tercet's, and is left as it is")
        return path
    data = to_json([_collect(folder) for folder in runs or [out]]).replace("<", "\\u003c")
    write_text(path, TEMPLATE.read_text(encoding="utf-8").replace("RUNS_AS_JSON", data))
    return path


def _collect(folder: Path) -> dict[str, Any]:
    earlier = read_metrics(folder / "align")  # the stage before this one, if the run has two
    offset = max((record["step"] for record in earlier), default=0)
    stages = _stage_starts(folder) + [[offset, "tuning starts"]] * bool(earlier)
    curves: dict[str, dict[str, list[Any]]] = {}
    for record in earlier + [{**record, "step": offset + record["step"]} for record in read_metrics(folder)]:
        for name, value in record.items():
            if name not in NO_CURVE and isinstance(value, int | float):
                curves.setdefault(name, {}).setdefault(record["split"], []).append([record["step"], value])
    for splits in curves.values():
        for split, points in splits.items():
            splits[split] = points[:: -(len(points) // MAX_CURVE_POINTS + 1)][::-1]
    names = sorted(curves, key=lambda name: (name in UPKEEP, name.startswith("loss"), "val" not in curves[name]))
    path = folder / "eval.json"
    config = folder / "config.yaml"
    scores = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    shown = {name: scores.get("intervals", {}).get(name, value) for name, value in scores.items() if np.isscalar(value)}
    return {
        "name": folder.resolve().name,
        "scores": [[name, _cell(value), explain(name)] for name, value in shown.items()],
        "curves": [{"name": name, "meaning": explain(name), "splits": curves[name]} for name in names],
        "stages": stages,
        "sections": [json.loads(path.read_text()) for path in sorted(folder.glob("samples/*.section.json"))],
        "config": config.read_text(encoding="utf-8") if config.exists() else "",
    }


def _stage_starts(folder: Path) -> list[list[Any]]:
    """From the weights that are kept at the end of each stage."""
    starts = []
    for path in folder.glob("after-*.safetensors"):
        with suppress(SafetensorError, KeyError, TypeError), safe_open(path, "np") as file:
            starts.append([int(file.metadata()["step"]), path.stem.replace("-", " ")])
    return starts


def _cell(value: Any) -> Any:
    return supported(value) if isinstance(value, dict) and "count" in value else value


def _save_section(out: Path, name: str, section: dict[str, Any]) -> None:
    write_text(out / "samples" / f"{name}.section.json", to_json(section))


def _encode_row(row: Sequence[View]) -> list[dict[str, Any]]:
    shapes = [np.asarray(view.points, np.float64) for view in row if view.points is not None and len(view.points)]
    everything = np.concatenate(shapes) if shapes else np.zeros((1, 3))
    centre = (everything.min(0) + everything.max(0)) / 2
    radius = np.linalg.norm(everything - centre, axis=1).max() or 1.0
    encoded = []
    for view in row:
        entry: dict[str, Any] = {"caption": view.caption}
        if view.image is not None:
            buffer = io.BytesIO()
            Image.fromarray(view.image).save(buffer, "PNG")
            entry["image"] = base64.b64encode(buffer.getvalue()).decode()
        elif view.points is not None:
            stride = len(view.points) // MAX_POINTS + 1 if view.faces is None else 1
            points = (np.asarray(view.points, np.float64)[::stride] - centre) / radius
            y_up = {"x": [2, 0, 1], "y": [0, 1, 2], "z": [1, 2, 0]}[view.up[-1]]
            upright = points[:, y_up] * ([1, -1, -1] if view.up.startswith("-") else 1)
            entry["points"] = _base64(np.round(upright * 32767), "<i2")
            if view.faces is not None:
                entry["faces"] = _base64(view.faces, "<u4")
            elif view.colors is not None:
                entry["colors"] = _base64(np.clip(view.colors[::stride], 0, 1) * 255, "u1")
        encoded.append(entry)
    return encoded


def _base64(array: np.ndarray, dtype: str) -> str:
    return base64.b64encode(np.ascontiguousarray(array).astype(dtype).tobytes()).decode()
