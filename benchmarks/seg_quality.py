"""Score a scene run beside its ablations, connected pieces, and plane removal with Euclidean clustering.

    python -m benchmarks.seg_quality runs/s [test [FOLDER]]

Without FOLDER, the run's own data is used. Radii are tuned on the val split, and plane removal on train and val.
"""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tercet.common.config import apply_overrides, from_dict, to_dict
from tercet.common.weights import read_weights
from tercet.datasets.seg.dataset import open_source
from tercet.datasets.seg.scene import Scene
from tercet.models.geometry.components import euclidean_clusters
from tercet.models.seg.config import Classes, GroupingConfig
from tercet.models.seg.metrics import count_scores, judge, summarise
from tercet.models.seg.mismatch import measure_scene
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.references import cluster_classes
from tercet.models.seg.segmentation import Segmentation, finish
from train_seg import Config

VARIANTS = {
    "tree": ["", "group.score=false", "group.linkage=average"],
    "queries": ["", "group.turns=1", "group.turns=1 group.score=false group.min_score=0"],
}
SHOWN = ("ap", "ap50", "ap25", "miou", "exact_counts", "calibration_error")


def remove_plane_and_cluster(points: np.ndarray, thickness: float, radius: float) -> Segmentation:
    """For data with one plane of stuff (class 0) and one class of objects (class 1)."""
    rng = np.random.default_rng(0)
    a, b, c = points[rng.integers(len(points), size=(3, 200))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    offsets = (a * normals).sum(1)
    best = ((np.abs(points[::20] @ normals.T - offsets) < thickness / 2).sum(0) * normals.any(1)).argmax()
    plane = points[np.abs(points @ normals[best] - offsets[best]) < thickness]
    normal = np.linalg.eigh(np.cov(plane.T))[1][:, 0]
    labels = ((points - plane.mean(0)) @ (normal * np.sign(normal[2])) > thickness).astype(np.int64)
    instances = np.full(len(points), -1)
    instances[labels == 1] = euclidean_clusters(points[labels == 1], radius)
    sizes = np.bincount(instances + 1)[1:]
    pieces = Segmentation(labels, instances, np.ones(len(sizes), np.int64), sizes / len(points))
    return finish(pieces, np.arange(len(sizes)), GroupingConfig(min_score=0))


def main(run: str, split: str = "test", folder: str | None = None) -> None:
    weights = read_weights(Path(run), "seg")
    config = from_dict(Config, weights.config)
    config.data.path = folder or config.data.path
    source, voxel = open_source(config.data, Classes(**weights.metadata["classes"])), config.model.lengths[0]
    names, stuff, _ = source.classes
    scenes = [entry.read() for entry in source.splits[split]]

    def score(scenes: list[Scene], found: list[Segmentation]) -> dict:
        pairs = zip(scenes, found, strict=True)
        judged = [judge(f.masks, s.labels, s.instances, len(names)) for s, f in pairs]
        return summarise(judged, names, stuff) | count_scores(judged)

    def report(name: str, method: Callable[[Scene], Segmentation]) -> None:
        scores = score(scenes, [method(scene) for scene in scenes])
        print(f"| {name or 'as trained'} | " + " | ".join(f"{scores[key]:.3f}" for key in SHOWN) + " |", flush=True)

    def model(variant: str) -> Callable[[Scene], Segmentation]:
        values = apply_overrides(weights.config, ["model.backend=torch", *variant.split()])
        predictor = Predictor(to_dict(from_dict(Config, values)), weights.tensors, weights.metadata)
        return lambda scene: predictor.segment(scene.points, scene.colors, scene.faces, scene.superpoints)

    validation = [entry.read() for entry in source.splits["val"]]
    radii = [
        f"group.turns=1 group.min_score=0 group.method=radius group.radius={radius}"
        for radius in (0.04, 0.06, 0.08, 0.11, 0.15, 0.2)
    ]
    by_radius = max(radii, key=lambda variant: score(validation, list(map(model(variant), validation)))["ap"])
    print(f"| {len(scenes)} {split} scenes | {' | '.join(SHOWN)} |")
    refined = config.model.decoder == "tree" and config.model.with_refine
    for variant in (*VARIANTS[config.model.decoder], *["group.refine=false"] * refined, by_radius):
        report(variant, model(variant))
    report("connected pieces of the true classes", lambda s: cluster_classes(s.points, s.labels, stuff, voxel))

    if stuff == [True, False] and measure_scene(scenes[0].points)["tallness"] < 1:  # a plant has no plane
        known = [entry.read() for entry in source.splits["train"]] + validation
        grid = itertools.product(voxel * np.array([0.3, 0.5, 0.75, 1]), voxel * np.array([0.8, 0.9, 1, 1.2, 1.5, 2]))
        best = max(
            grid, key=lambda pair: score(known, [remove_plane_and_cluster(s.points, *pair) for s in known])["ap"]
        )
        report(
            f"plane removal {best[0]:.3g}, clusters {best[1]:.3g}", lambda s: remove_plane_and_cluster(s.points, *best)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
