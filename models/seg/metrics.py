"""Scores of a segmentation: ScanNet's instance AP, S3DIS's coverage, precision and recall, and mean IoU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

THRESHOLDS = np.append(np.arange(0.5, 0.95, 0.05), 0.25)  # the benchmark's own floats: nine, without 0.95


class Overlaps(NamedTuple):
    """One scene's P predictions against its G true objects, in points. This is all that the scores need."""

    classes: np.ndarray  # [P]
    scores: np.ndarray  # [P]
    sizes: np.ndarray  # [P]
    true_classes: np.ndarray  # [G]
    true_sizes: np.ndarray  # [G]
    shared: np.ndarray  # [P, G]
    confusion: np.ndarray  # [true class, predicted class]; an extra last column counts points that got no class

    def of_class(self, label: int, min_points: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The predictions and true objects of a class, and their IoUs."""
        rows = np.flatnonzero((self.classes == label) & (self.sizes >= min_points))
        columns = np.flatnonzero(self.true_classes == label)
        shared = self.shared[np.ix_(rows, columns)]
        return rows, columns, shared / (self.sizes[rows, None] + self.true_sizes[columns] - shared)

    def right(self) -> np.ndarray:
        """[P]: whether each prediction has the class of a true object, and an IoU above a half with it."""
        iou = self.shared / np.maximum(self.sizes[:, None] + self.true_sizes - self.shared, 1)
        return ((iou > 0.5) & (self.classes[:, None] == self.true_classes)).any(1)


def judge(masks: Sequence[np.ndarray], labels: np.ndarray, instances: np.ndarray, class_count: int) -> Overlaps:
    """Compare a prediction with a scene's true `labels` and `instances` [N], where -1 is unlabelled and void.

    `masks` are the predicted labels [N], (object, point) pairs as two arrays [Q], and classes and scores [P].
    Objects may overlap.
    """
    predicted, owners, points, classes, scores = masks
    objects = int(instances.max(initial=-1)) + 1
    true_classes = np.full(objects + 1, -1)
    true_classes[instances + 1] = labels
    table = np.bincount(owners * (objects + 1) + instances[points] + 1, minlength=len(classes) * (objects + 1))
    table = table.reshape(len(classes), objects + 1)
    true_sizes = np.bincount(instances + 1, minlength=objects + 1)[1:]
    cells = (labels * (class_count + 1) + predicted % (class_count + 1))[labels >= 0]
    confusion = np.bincount(cells, minlength=class_count * (class_count + 1)).reshape(class_count, -1)
    return Overlaps(classes, scores, table.sum(1), true_classes[1:], true_sizes, table[:, 1:], confusion)


def average_precisions(scenes: Sequence[Overlaps], label: int, min_points: int = 100) -> np.ndarray:
    """A class's AP at each of THRESHOLDS, by ScanNet's protocol. NaN if it has no true object of `min_points`."""
    entries: list[list[tuple[float, bool]]] = [[] for _ in THRESHOLDS]
    objects = 0
    for scene in scenes:
        rows, columns, iou = scene.of_class(label, min_points)
        kept = scene.true_sizes[columns] >= min_points
        objects += int(kept.sum())
        void = scene.sizes[rows] - scene.shared[rows].sum(1)
        excused = (void + scene.shared[np.ix_(rows, columns[~kept])].sum(1)) / scene.sizes[rows]
        scores = scene.scores[rows]
        for found, threshold in zip(entries, THRESHOLDS, strict=True):
            free = np.ones(len(rows), bool)
            for column in np.flatnonzero(kept):
                matches = np.flatnonzero(free & (iou[:, column] > threshold))
                free[matches[:1]] = False  # the first in input order is claimed, yet the highest score is the true one
                found += [(score, rank == 0) for rank, score in enumerate(np.sort(scores[matches])[::-1])]
            strays = ~(iou > threshold).any(1) & (excused <= threshold)
            found += [(score, False) for score in scores[strays]]
    return np.array([_area(found, objects) if objects else np.nan for found in entries])


def _area(entries: list[tuple[float, bool]], objects: int) -> float:
    if not entries:
        return 0.0
    scores, true = np.array(sorted(entries), np.float64).T
    firsts = np.unique(scores, return_index=True)[1]  # tied scores make one point of the curve
    hits = true[::-1].cumsum()[::-1][firsts]
    precision, recall = np.append(hits / (len(scores) - firsts), 1), np.append(hits / objects, 0)
    padded = np.concatenate([recall[:1], recall, [0]])
    return float(precision @ (padded[:-2] - padded[2:]) / 2)


def coverage_scores(scenes: Sequence[Overlaps], label: int) -> dict[str, float]:
    """A class's Cov, WCov, Prec and Rec, as they are reported on S3DIS. No object is too small for these."""
    plain, weighted, hits, predictions, objects = [], [], 0, 0, 0
    for scene in scenes:
        rows, columns, iou = scene.of_class(label)
        if len(columns):
            best = iou.max(0, initial=0)
            plain.append(best.mean())
            weighted.append(np.average(best, weights=scene.true_sizes[columns]))
        hits += int((iou.max(1, initial=0) >= 0.5).sum())
        predictions, objects = predictions + len(rows), objects + len(columns)
    values = (_mean(plain), _mean(weighted), hits / max(predictions, 1), hits / objects) if objects else [np.nan] * 4
    return dict(zip(("coverage", "weighted_coverage", "precision", "recall"), values, strict=True))


def summarise(
    scenes: Sequence[Overlaps], names: Sequence[str], stuff: Sequence[bool], min_points: int = 100
) -> dict[str, Any]:
    """The contents of eval.json. A class that is absent from the truth is NaN, and left out of the means."""
    confusion = np.sum([scene.confusion for scene in scenes], axis=0)
    correct = confusion.diagonal()
    union = confusion.sum(1) + confusion.sum(0)[:-1] - correct
    per_class: dict[str, dict[str, float]] = {}
    for label, name in enumerate(names):
        per_class[name] = {"iou": float(correct[label] / union[label]) if confusion[label].any() else np.nan}
        if not stuff[label]:
            ap = average_precisions(scenes, label, min_points)
            per_class[name] |= {"ap": float(ap[:-1].mean()), "ap50": float(ap[0]), "ap25": float(ap[-1])}
            per_class[name] |= coverage_scores(scenes, label)
    keys = ("ap", "ap50", "ap25", "iou", "coverage", "weighted_coverage", "precision", "recall")
    means = {key: _mean([scores.get(key, np.nan) for scores in per_class.values()]) for key in keys}
    return {"samples": len(scenes), **{key.replace("iou", "miou"): means[key] for key in keys}, "per_class": per_class}


def count_scores(scenes: Sequence[Overlaps]) -> dict[str, float]:
    """How well objects are counted, and how far their scores are from the share that is right, over five bins."""
    errors = np.array([abs(len(scene.scores) - len(scene.true_sizes)) for scene in scenes])
    scores = np.nan_to_num(np.concatenate([scene.scores for scene in scenes])).clip(0, 1)
    gaps = np.bincount((scores * 5).astype(np.int64).clip(max=4), scores - np.concatenate([s.right() for s in scenes]))
    error = float(np.abs(gaps).sum() / len(scores)) if len(scores) else np.nan
    return {
        "count_error": float(errors.mean()),
        "exact_counts": float((errors == 0).mean()),
        "calibration_error": error,
    }


def scan_scores(scene: Overlaps) -> dict[str, Any]:
    """One scan's row. `quality` is panoptic quality: the right objects' IoUs, over the mean of the two counts."""
    true, found, right = len(scene.true_sizes), len(scene.scores), scene.right()
    iou = (scene.shared / np.maximum(scene.sizes[:, None] + scene.true_sizes - scene.shared, 1)).max(1, initial=0)
    quality = min(2 * iou[right].sum() / (true + found), 1) if true + found else 1
    accuracy = scene.confusion.trace() / max(scene.confusion.sum(), 1)
    counts = {"true": true, "found": found, "right": int(right.sum())}
    return counts | {"quality": round(float(quality), 4), "point_accuracy": round(float(accuracy), 4)}


def _mean(values: Sequence[float]) -> float:
    known = [value for value in values if not np.isnan(value)]
    return float(np.mean(known)) if known else np.nan


def badness(scan: dict[str, Any]) -> tuple[float, float]:
    """Sorts the rows of `scan_scores` with the worst first."""
    return scan["quality"], scan["point_accuracy"]
