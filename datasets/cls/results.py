"""A model's results on a data set, as tables and pictures."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.io import write_cloud, write_csv
from tercet.datasets.render import palette, render_mesh, render_points, save_sheet

from .items import Catalogue, Item, colors_at, look_at
from .objects import Objects, Sample

Picture = dict[str, Any]  # caption, points, colors, up; of a mesh also an image
SHOWN_POINTS = 6000


def score_tables(scores: dict[str, Any], classes: list[str]) -> list[tuple[str, str, list[str], list, bool]]:
    """Name, title, header, rows, and whether the cells are shaded."""
    key = "instance_miou" if "instance_miou" in scores else "accuracy"
    cells = scores.get("intervals", {})
    rivals = {
        "this model": key,
        "its network alone": f"network_{key}",
        "its probe on rendered views alone": f"views_{key}",
        "zero-shot, before tuning": f"zero_shot_{key}",
        "a probe on simple shape and size features": f"simple_{key}",
        "the commonest answer": f"majority_{key}",
    }
    rows = [(title, cells.get(name, scores[name])) for title, name in rivals.items() if name in scores]
    tables: list = [("1-baselines", "Against baselines", ["", key], rows, False)]
    if "confusion" in scores:
        counts = [(name, *row) for name, row in zip(classes, scores["confusion"], strict=True)]
        tables.append(("2-confusion", "Confusion (rows are the truth)", ["", *classes], counts, True))
    rows = [(name, cells.get(f"per_class.{name}", value)) for name, value in scores["per_class"].items()]
    return [*tables, ("4-classes", "By class", ["class", key], rows, False)]


def pictures(dataset: Objects, outcome: Any) -> list[Picture]:
    """An object with its true and its guessed class, or twice, coloured by its true and its guessed parts."""
    name = dataset.name(outcome.index)
    classes = dataset.catalogue.classes
    if not dataset.parts:
        return [
            portrait(
                dataset.items[outcome.index],
                dataset.catalogue,
                f"{classes[outcome.label]} as {classes[int(outcome.guess)]}",
            )
        ]
    sample = dataset[0, outcome.index]
    shown = {"points": sample["cloud"][:, :3], "up": dataset.preparer.up}
    return [
        {**shown, "caption": f"{name}: truth", "colors": palette(sample["parts"])},
        {**shown, "caption": f"{name}: IoU {outcome.merit:.2f}", "colors": palette(outcome.guess)},
    ]


def portrait(item: Item, catalogue: Catalogue, verdict: str) -> Picture:
    """The object as its owner knows it: a mesh shaded and in its colours, a cloud to be turned."""
    shape = catalogue.geometry(item, materials=True)
    caption = f"{item.name}: {verdict}"
    points, _, colors = look_at(shape, SHOWN_POINTS)
    rows = np.random.default_rng(0).permutation(len(points))[:SHOWN_POINTS]
    picture = {
        "caption": caption,
        "points": points[rows],
        "colors": None if colors is None else colors[rows],
        "up": catalogue.up,
    }
    if shape.faces is not None:
        paint = colors_at(shape, np.arange(len(shape.faces)), np.full((len(shape.faces), 3), 1 / 3))
        picture["image"] = render_mesh(shape.points, shape.faces, 280, face_colors=paint, up=catalogue.up)
    return picture


def suspects(out: Path, catalogue: Catalogue, judged: list[tuple[Item, Any, float]]) -> list[list[Picture]]:
    """Write suspects.csv from each object, its outcome and its score. Returns the likeliest as rows for the report."""
    judged = sorted(judged, key=lambda row: -row[2])
    names = catalogue.classes
    rows = [
        (item.name, names[item.label], names[int(outcome.guess)], round(score, 4)) for item, outcome, score in judged
    ]
    write_csv(out / "suspects.csv", [("file", "label", "suggested", "score"), *rows])
    shown = [
        portrait(item, catalogue, f"{row[1]}, or {row[2]}?")
        for (item, _, score), row in zip(judged[:24], rows, strict=False)
        if score > 0.5
    ]
    return _report_rows(shown)


def _report_rows(shown: list[Picture]) -> list[list[Picture]]:
    shown = [{**picture, "points": None} if "image" in picture else picture for picture in shown]
    for picture in (picture for picture in shown if picture["points"] is not None):  # a row shares one frame
        centred = picture["points"] - picture["points"].mean(0)
        picture["points"] = centred / max(np.linalg.norm(centred, axis=1).max(), 1e-30)
    return [shown[i : i + 4] for i in range(0, len(shown), 4)]


def worst_mistakes(folder: Path, dataset: Objects, outcomes: list[Any]) -> list[list[Picture]]:
    """Rows for the report. The pictures are also saved in `folder`."""
    worst = sorted((outcome for outcome in outcomes if outcome.wrong), key=lambda outcome: outcome.merit)[:8]
    shown = [picture for outcome in worst for picture in pictures(dataset, outcome)]
    save_pictures(folder, "mistakes", shown)
    return _report_rows([dict(picture) for picture in shown])


def some_labelled(dataset: Objects, rank: int, ranks: int) -> Iterator[Sample]:
    labelled = [index for index, item in enumerate(dataset.items) if item.label >= 0][rank::ranks]
    for index in labelled[:: len(labelled) // 4 + 1]:
        with suppress(DataError):  # the loader names it
            yield dataset[0, index]


def save_pictures(folder: Path, stem: str, shown: list[Picture]) -> None:
    """One PLY each, and one PNG of all, in place of the earlier ones of that stem."""
    for stale in (*folder.glob(f"{stem}-[0-9]*.ply"), *folder.glob(f"{stem}.png")):
        stale.unlink()
    for i, picture in enumerate(shown):
        write_cloud(folder / f"{stem}-{i}.ply", picture["points"], picture["colors"])
    if shown:
        images = [
            one["image"] if "image" in one else render_points(one["points"], one["colors"], 280, up=one["up"])
            for one in shown
        ]
        save_sheet(folder / f"{stem}.png", [images], [picture["caption"].rpartition(": ")[2] for picture in shown])
