"""Segmentations to measure a model against: a floor from plain clustering, and the ceiling that superpoints set."""

import numpy as np

from tercet.models.geometry.components import euclidean_clusters
from tercet.models.geometry.voxels import thin

from .config import GroupingConfig
from .segmentation import Segmentation, finish


def cluster_classes(points: np.ndarray, labels: np.ndarray, stuff: list[bool], voxel_size: float) -> Segmentation:
    """Objects are the connected pieces of each class, ranked by size."""
    instances = np.full(len(points), -1)
    classes: list[int | np.integer] = []
    for label in np.flatnonzero(np.logical_not(stuff)):
        if len(rows := np.flatnonzero(labels == label)):
            kept, inverse = thin(points[rows], 0.7 * voxel_size)
            clusters = euclidean_clusters(points[rows[kept]], 1.5 * voxel_size)
            instances[rows] = clusters[inverse] + len(classes)
            classes += [label] * (clusters.max() + 1)
    sizes = np.bincount(instances + 1, minlength=len(classes) + 1)[1:]
    pieces = Segmentation(labels, instances, np.array(classes, np.int64), sizes / len(points))
    return finish(pieces, np.arange(len(classes)), GroupingConfig(min_score=0))


def best_possible(superpoints: np.ndarray, labels: np.ndarray, instances: np.ndarray) -> tuple[Segmentation, float]:
    """Give each superpoint to the object or class that most of its points are on, and score objects by their IoU.

    Also returns the purity: the share of points that this puts right.
    """
    segments = np.where(instances >= 0, instances + labels.max() + 2, labels + 1)
    _, example, counts = np.unique(superpoints * (segments.max() + 1) + segments, return_index=True, return_counts=True)
    example = example[np.argsort(counts, kind="stable")]
    majority = np.empty(superpoints.max() + 1, np.int64)  # a point that stands for each superpoint's largest share
    majority[superpoints[example]] = example
    found, objects = instances[majority[superpoints]], instances.max() + 2
    shared, own, true = (
        np.bincount(v + 1, minlength=objects)[1:] for v in (found[found == instances], found, instances)
    )
    classes = np.zeros(objects, np.int64)
    classes[instances + 1] = labels
    result = Segmentation(
        labels[majority[superpoints]], found, classes[1:], shared / np.maximum(own + true - shared, 1)
    )
    return result, float((segments[majority[superpoints]] == segments).mean())
