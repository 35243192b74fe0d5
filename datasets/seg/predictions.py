"""Segmentations on disk: samples beside their truth, and any method's predictions read back for scoring."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.io import CLOUD_SUFFIXES, Geometry, ReadOptions, find_files, read_geometry, write_cloud, write_las
from tercet.datasets.io.text import read_text
from tercet.datasets.render import palette, render_points, save_sheet
from tercet.models.seg.config import Classes

from .scene import Scene, index_labels

SAMPLE_POINTS = 100_000


class Masks(NamedTuple):
    """Predicted objects as (object, point) pairs, so that they may overlap."""

    labels: np.ndarray  # [N] class of each point, or -1
    owners: np.ndarray  # [Q]
    points: np.ndarray  # [Q]
    classes: np.ndarray  # [P]
    scores: np.ndarray  # [P]


def write_sample(
    base: Path, scene: Scene, masks: tuple[np.ndarray, ...], classes: Classes
) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Truth beside prediction, as `<base>.ply` and `<base>.png`. Returns each view's caption, points and colours."""
    labels, owners, points, *_ = masks
    instances = np.full(len(labels), -1)
    instances[points] = owners
    rows = np.sort(np.random.default_rng(0).permutation(len(labels))[:SAMPLE_POINTS])
    scene, labels, instances, ids = scene.take(rows), labels[rows], instances[rows], np.array([*classes.ids, -1])
    fields = {"label": ids[labels], "instance": instances}
    fields |= {"true_label": ids[scene.labels], "true_instance": scene.instances}
    write_cloud(base.with_suffix(".ply"), scene.points, palette(instances), fields)
    views = {"true classes": scene.labels, "predicted classes": labels}
    views |= {"true objects": scene.instances, "predicted objects": _recolor(instances, scene.instances)}
    painted = [(caption, scene.points, palette(values)) for caption, values in views.items()]
    pictures = [render_points(points, colors, 360, 60, 40, "z") for _, points, colors in painted]
    save_sheet(base.with_suffix(".png"), [pictures], list(views))
    return painted


def _recolor(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Renumber predicted objects so that each true object's best match has its number, and with it its colour."""
    both = (predicted >= 0) & (true >= 0)
    pairs, counts = np.unique(np.stack([predicted[both], true[both]], 1), axis=0, return_counts=True)
    spare = true.max() + 1
    numbers, taken = np.append(np.arange(predicted.max() + 1) + spare, -1), set()
    for own, other in pairs[np.argsort(-counts)].tolist():
        if numbers[own] >= spare and other not in taken:
            numbers[own] = other
            taken.add(other)
    return numbers[predicted]


def read_scan(path: Path, options: ReadOptions) -> Geometry:
    """An input of `predict`. Whatever labels it has are not looked at."""
    scan = read_geometry(path, replace(options, label_field="ignore", instance_field="ignore"))
    scan.refuse_flat(path, options)
    if scan.dropped:
        logging.getLogger("tercet").warning(
            f"{path}: {scan.dropped:,} rows without a position, or that show nothing, are left out"
        )
    return scan


def write_prediction(
    cloud: Path, surveys: list[Path], source: Path, scan: Geometry, found: Any, ids: list[int]
) -> None:
    """Every point with its label, instance and score: as PLY, and in a copy of a LAS or LAZ `source`."""
    fields = {"label": np.array(ids)[found.labels], "instance": found.instances, "score": found.point_scores}
    write_cloud(cloud, scan.points, scan.colors, fields)
    for target in surveys:
        write_las(target, source, fields)


def find_predictions(inputs: list[Path]) -> dict[str, Path]:
    """By stem: clouds with `label`, `instance` and `score`, or the index files of a ScanNet submission."""
    found: dict[str, Path] = {}
    for root in inputs:
        if not root.exists():
            raise DataError(f"{root}: no such file or folder")
        indexes = [path for folder in sorted(root.glob("**/predicted_masks")) for path in folder.parent.glob("*.txt")]
        for path in indexes or find_files(root, CLOUD_SUFFIXES):
            if path.stem.isdecimal() and path.parent != root and Path(f"{path.parent}.json").exists():
                continue  # one object, from predict.split
            other = found.setdefault(path.stem, path)
            if other != path and {other.suffix, path.suffix} not in ({".ply", ".las"}, {".ply", ".laz"}):
                raise DataError(f"{other} and {path} are both predictions for '{path.stem}'; keep one")
    return found


def read_prediction(path: Path, count: int, classes: Classes) -> Masks:
    if (path.parent / "predicted_masks").is_dir():
        return _read_submission(path, count, classes)
    geometry = read_geometry(path)
    if len(geometry.points) != count:
        raise DataError(
            f"{path}: has {len(geometry.points):,} points, its scene {count:,}; label every point, in order"
        )
    labels = index_labels(geometry.require("label", path), classes.ids)
    instances = geometry.fields.get("instance", np.full(count, -1))
    points = np.flatnonzero(instances >= 0)
    ids, owners = np.unique(instances[points], return_inverse=True)
    votes = np.zeros((len(ids), len(classes.ids) + 1), np.int64)
    np.add.at(votes, (owners, labels[points] + 1), 1)
    scores = np.full(len(ids), -np.inf)
    np.maximum.at(scores, owners, geometry.fields.get("score", np.ones(count))[points])
    return Masks(labels, owners, points, votes.argmax(1) - 1, scores)


def _read_submission(path: Path, count: int, classes: Classes) -> Masks:
    labels, masks, ids, scores = np.full(count, -1), [np.empty(0, np.int64)], [], []
    try:
        for row in filter(None, map(str.split, read_text(path).splitlines())):
            file, label, score = row
            if not (path.parent / file).resolve().is_relative_to(path.parent.resolve()):
                raise ValueError(f"{file} lies outside its folder")
            mask = np.loadtxt(path.parent / file, ndmin=1)
            if mask.shape != (count,):
                raise ValueError(f"{file} has {len(mask):,} rows, its scene {count:,} points")
            masks.append(np.flatnonzero(mask))
            ids.append(int(label))
            scores.append(float(score))
        kinds = index_labels(np.array(ids, np.int64), classes.ids)
        for number in np.argsort(scores):
            labels[masks[number + 1]] = kinds[number]
        if (semantic := path.parent.parent / "semantic" / path.name).exists():
            labels = index_labels(np.loadtxt(semantic, np.int64, ndmin=1).reshape(count), classes.ids)
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: is not a ScanNet submission of `mask class score` rows ({error})") from None
    owners = np.repeat(np.arange(len(ids)), [len(mask) for mask in masks[1:]])
    return Masks(labels, owners, np.concatenate(masks), kinds, np.array(scores))
