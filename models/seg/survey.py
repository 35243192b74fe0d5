"""How a data set suits the method: its classes and objects, and the best that its superpoints allow."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .config import SuperpointConfig
from .metrics import judge, summarise
from .references import best_possible
from .superpoints import prepare_scene


def describe_scenes(
    scenes: Iterable[Any],
    classes: Any,
    lengths: tuple[float, float],
    config: SuperpointConfig,
    min_points: int,
    problems: list[str],
) -> dict[str, Any]:
    """The figures that `inspect` prints. What will hurt training or AP is added to `problems`."""
    judged, purities, counts = [], [], []
    for scene in scenes:
        _, superpoints, inverse = prepare_scene(
            lengths[0], config, scene.points, scene.colors, scene.faces, scene.superpoints
        )
        ceiling, purity = best_possible(superpoints[inverse], scene.labels, scene.instances)
        judged.append(judge(ceiling.masks, scene.labels, scene.instances, len(classes.names)))
        purities.append(purity)
        counts.append((len(scene.points), superpoints.max() + 1))
    best = summarise(judged, classes.names, classes.stuff, min_points)
    points = np.sum([scene.confusion.sum(1) for scene in judged], axis=0)
    objects = np.bincount(np.concatenate([scene.true_classes for scene in judged]), minlength=len(points))
    sizes = np.concatenate([scene.true_sizes for scene in judged])
    problems += [f"class '{name}' has no point" for name, count in zip(classes.names, points, strict=True) if not count]
    if small := (sizes < min_points).sum():
        problems.append(f"AP ignores {small} of {len(sizes)} objects, which have fewer points than eval.min_points")
    rows = zip(*classes, points, objects, strict=True)
    return {
        "classes": [dict(zip(("name", "stuff", "label", "points", "objects"), row, strict=True)) for row in rows],
        **dict(zip(("median_points", "median_superpoints"), np.median(counts, axis=0), strict=True)),
        **dict(zip(("voxel_size", "object_size"), lengths, strict=True)),
        "superpoint_purity": np.mean(purities),
        **{f"best_{key}": best[key] for key in ("ap", "ap50", "miou")},
    }
