"""A scene's classes and objects, and the tables made of them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.strays import find_strays

from .config import Classes, GroupingConfig
from .measure import Ground, measure

STRAY_GAP = 0.3  # of the diagonal: a scene, unlike an object, has real things that stand apart
COLUMNS = ["id", "class", "score", "points", "x", "y", "z", "side_1", "side_2", "side_3", "height", "base_height"]
COLUMNS += ["length", "area", "hull_volume", "tilt"]


class Source(NamedTuple):
    """What `predict` was given, which measurements need."""

    points: np.ndarray
    upright: np.ndarray  # [3, 3] turns them, from the right, so that z is up
    class_names: list[str]


@dataclass
class Segmentation:
    """Objects do not overlap, and are numbered by falling score."""

    labels: np.ndarray  # [N] index into the class names
    instances: np.ndarray  # [N] -1 outside any object
    classes: np.ndarray  # [P]
    scores: np.ndarray  # [P] in 0..1
    dropped: int = 0  # stray points, which the network did not see
    source: Source | None = field(default=None, repr=False, compare=False)

    @property
    def point_scores(self) -> np.ndarray:
        return np.append(self.scores, np.float32(0))[self.instances]

    @property
    def masks(self) -> tuple[np.ndarray, ...]:
        """Labels, then (object, point) pairs, classes and scores: what `metrics.judge` takes."""
        points = np.flatnonzero(self.instances >= 0)
        return self.labels, self.instances[points], points, self.classes, self.scores

    def objects(self, points: np.ndarray, classes: Classes) -> list[dict[str, Any]]:
        """Each object's class, score, size and box, in the coordinates of `points`."""
        found = []
        for number, (label, score, rows) in enumerate(
            zip(self.classes, self.scores.tolist(), self.split(), strict=True)
        ):
            own = points[rows]
            names = {"instance": number, "class": classes.names[label], "label": classes.ids[label]}
            box = {"min": own.min(0).tolist(), "max": own.max(0).tolist()}
            found.append({**names, "score": score, "points": len(own), "box": box})
        return found

    def split(self) -> list[np.ndarray]:
        """The rows of each object's points."""
        order = np.argsort(self.instances, kind="stable")
        return np.split(order, np.searchsorted(self.instances[order], np.arange(len(self.scores))))[1:]

    def measurements(self) -> list[dict[str, Any]]:
        """A row of objects.csv for each object, in the coordinates and the unit of the points that `predict` got."""
        if self.source is None:
            raise UserError("only a result of `predict` knows its points, and can be measured")
        points, upright, names = self.source
        points = points @ upright
        free = self.instances < 0
        if self.dropped:
            free &= ~find_strays(np.ascontiguousarray(points), STRAY_GAP)
        ground = Ground(points[free] if free.any() else points)
        table = []
        for number, rows in enumerate(self.split()):
            found = measure(points[rows])
            level = ground.under(found)
            table.append(
                {
                    "id": number,
                    "class": names[self.classes[number]],
                    "score": float(self.scores[number]),
                    "points": len(rows),
                    **dict(zip("xyz", (found.centre @ upright.T).tolist(), strict=True)),
                    **dict(zip(("side_1", "side_2", "side_3"), found.sides.tolist(), strict=True)),
                    "height": found.top - level,
                    "base_height": max(found.bottom - level, 0.0),
                    "length": found.length,
                    "area": found.area,
                    "hull_volume": found.hull_volume,
                    "tilt": found.tilt,
                }
            )
        return table


def finish(pieces: Segmentation, groups: np.ndarray, config: GroupingConfig, relabel: bool = True) -> Segmentation:
    """Make one object of each group of pieces, with the class of its largest piece; drop the small and the weak."""
    sizes = np.bincount(pieces.instances + 1, minlength=len(groups) + 1)[1:]
    totals = np.bincount(groups, sizes)
    scores = (np.bincount(groups, sizes * pieces.scores) / np.maximum(totals, 1)).astype(np.float32)
    classes = np.empty(len(totals), np.int64)
    by_size = np.argsort(sizes, kind="stable")
    classes[groups[by_size]] = pieces.classes[by_size]
    ranking = np.argsort(-scores, kind="stable")
    ranking = ranking[(totals[ranking] >= config.min_points) & (scores[ranking] >= float(config.min_score))]
    numbers = np.full(len(totals), -1)
    numbers[ranking] = np.arange(len(ranking))
    instances = np.append(numbers[groups], -1)[pieces.instances]
    labels = np.where((instances < 0) | (not relabel), pieces.labels, np.append(classes[ranking], 0)[instances])
    return Segmentation(labels, instances, classes[ranking], scores[ranking])
