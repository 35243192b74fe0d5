"""The baseline without a network: a random forest on box ratios and on histograms of distance, height and normals.

python -m benchmarks.cls_forest meshes
python -m benchmarks.cls_forest species size    on absolute sizes and heights, without and with those
"""

import sys
from collections.abc import Callable

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from tercet.datasets.cls.catalogue import open_catalogue
from tercet.datasets.cls.config import DataConfig
from tercet.datasets.cls.items import surface_cloud
from tercet.datasets.io import Geometry
from tercet.models.cls.descriptors import size_features
from tercet.models.geometry.normals import pca_normals


def shape_features(geometry: Geometry) -> np.ndarray:
    """For a shape with y up; the same after a quarter turn."""
    points, normals, _ = surface_cloud(geometry, 4096)
    normals = np.abs(pca_normals(points) if normals is None else normals)
    points = points - points.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    size = np.ptp(points, axis=0) + 1e-3
    narrow, wide = sorted(size[[0, 2]])
    height, sideways = (points[:, 1] - points[:, 1].min()) / size[1], np.hypot(points[:, 0], points[:, 2])
    distances = np.linalg.norm(points - np.roll(points, 1, 0), axis=1) / 2
    values = (distances, np.linalg.norm(points, axis=1), sideways, height, normals[:, 1], normals.max(1))
    histograms = [np.histogram(value.clip(0, 1), 12, (0, 1))[0] / len(points) for value in values]
    ratios = [narrow, wide, size[1], narrow / wide, size[1] / wide, size[1] / narrow]
    return np.concatenate([ratios, np.linalg.eigvalsh(np.cov(points.T)), *histograms])


def sizes(geometry: Geometry) -> np.ndarray:
    return size_features(surface_cloud(geometry, 4096).points)


def main(folder: str, *kinds: Callable[[Geometry], np.ndarray]) -> None:
    catalogue = open_catalogue(DataConfig(path=folder))
    data = {}
    for split in ("train", "val", "test"):
        items = catalogue.splits[split]
        shapes = (item.geometry(catalogue.read) for item in items)
        data[split] = (
            [np.concatenate([kind(shape) for kind in kinds]) for shape in shapes],
            [item.label for item in items],
        )
    forests = [RandomForestClassifier(500, random_state=seed).fit(*data["train"]) for seed in range(3)]
    for split in ("val", "test"):
        scores = [forest.score(*data[split]) for forest in forests]
        print(f"{split}: accuracy {np.mean(scores):.3f} +- {np.std(scores, ddof=1):.3f} over 3 seeds")


if __name__ == "__main__":
    for kinds in ([sizes], [sizes, shape_features]) if sys.argv[2:] else ([shape_features],):
        print(", ".join(kind.__name__ for kind in kinds))
        main(sys.argv[1], *kinds)
