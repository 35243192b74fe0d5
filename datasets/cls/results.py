"""A model's results on a data set, as tables and pictures."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import DataError
from ..io import read_class_names, write_cloud
from ..render import palette, render_points, save_sheet
from .objects import Objects, Sample

Picture = dict[str, Any]  # caption, points, colors, up


def score_tables(scores: dict[str, Any], classes: list[str]) -> list[tuple[str, str, list[str], list, bool]]:
    """Name, title, header, rows, and whether the cells are shaded."""
    key = "instance_miou" if "instance_miou" in scores else "accuracy"
    rivals = {
        "this model": key,
        "zero-shot, before tuning": f"zero_shot_{key}",
        "the commonest answer": f"majority_{key}",
    }
    rows = [(title, scores[name]) for title, name in rivals.items() if name in scores]
    tables: list = [("1-baselines", "Against baselines", ["", key], rows, False)]
    if "confusion" in scores:
        counts = [(name, *row) for name, row in zip(classes, scores["confusion"], strict=True)]
        tables.append(("2-confusion", "Confusion (rows are the truth)", ["", *classes], counts, True))
    return [*tables, ("4-classes", "By class", ["class", key], list(scores["per_class"].items()), False)]


def pictures(dataset: Objects, outcome: Any) -> list[Picture]:
    """An object with its true and its guessed class, or twice, coloured by its true and its guessed parts."""
    sample, name, classes = dataset[0, outcome.index], dataset.name(outcome.index), dataset.catalogue.classes
    shown = {"points": sample["cloud"][:, :3], "colors": None, "up": dataset.preparer.up}
    if not dataset.parts:
        return [{**shown, "caption": f"{name}: {classes[outcome.label]} as {classes[int(outcome.guess)]}"}]
    return [
        {**shown, "caption": f"{name}: truth", "colors": palette(sample["parts"])},
        {**shown, "caption": f"{name}: IoU {outcome.merit:.2f}", "colors": palette(outcome.guess)},
    ]


def worst_mistakes(folder: Path, dataset: Objects, outcomes: list[Any]) -> list[list[Picture]]:
    """Rows for the report. The pictures are also saved in `folder`."""
    worst = sorted((outcome for outcome in outcomes if outcome.wrong), key=lambda outcome: outcome.merit)[:8]
    shown = [picture for outcome in worst for picture in pictures(dataset, outcome)]
    save_pictures(folder, "mistakes", shown)
    return [shown[i : i + 4] for i in range(0, len(shown), 4)]


def some_labelled(dataset: Objects, rank: int, ranks: int) -> Iterator[Sample]:
    labelled = [index for index, item in enumerate(dataset.items) if item.label >= 0][rank::ranks]
    for index in labelled[:: len(labelled) // 4 + 1]:
        with suppress(DataError):  # the loader names it
            yield dataset[0, index]


def class_list(setting: str) -> list[str]:
    """`predict.classes` given as one word: a file with a name a line, or else the only name."""
    if os.path.isfile(os.path.expanduser(setting)):
        return read_class_names(os.path.expanduser(setting))[0]
    if re.search(r"[,/\\]|\.\w{1,4}$", setting):
        raise DataError(
            f"predict.classes is {setting!r}, but there is no such file; name one, or write a list: [mug,drill]"
        )
    return [setting]


def prediction_table(named: list[tuple[Path, list[tuple[str, float]]]]) -> list[list[Any]]:
    """The rows of predictions.csv, from each file's likeliest names and their probabilities."""
    ranks = range(2, len(named[0][1]) + 1) if named else ()
    header = ["file", "label", "probability", *(f"{word}_{k}" for k in ranks for word in ("label", "probability"))]
    return [header, *([str(path), *(cell for name, p in top for cell in (name, round(p, 6)))] for path, top in named)]


def save_pictures(folder: Path, stem: str, shown: list[Picture]) -> None:
    """One PLY each, and one PNG of all, in place of the earlier ones of that stem."""
    for stale in (*folder.glob(f"{stem}-[0-9]*.ply"), *folder.glob(f"{stem}.png")):
        stale.unlink()
    for i, picture in enumerate(shown):
        write_cloud(folder / f"{stem}-{i}.ply", picture["points"], picture["colors"])
    if shown:
        images = [render_points(picture["points"], picture["colors"], 160, up=picture["up"]) for picture in shown]
        save_sheet(folder / f"{stem}.png", [images], [picture["caption"].rpartition(": ")[2] for picture in shown])
