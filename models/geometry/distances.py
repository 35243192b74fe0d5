"""Distances from points to a surface."""

import numpy as np
from scipy.spatial import cKDTree

from .bvh import build_tree, nearest
from .triangles import Mesh, has_surface, spread_points

SAMPLES = 4096  # points that stand for a surface


def distances_to(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact distance from each point to the surface, and the nearest face."""
    found = nearest(build_tree(mesh), points)
    return found.distances, found.faces


def distance_to_cloud(mesh: Mesh, tree: cKDTree) -> float:
    """A quick score that ranks meshes by a cloud in random order. It forgives two spacings, so it is no distance."""
    if not has_surface(mesh):
        return 1.0
    cloud = tree.data
    samples, _ = spread_points(mesh, SAMPLES // 2)
    spacing = np.median(tree.query(cloud[:256], 2)[0][:, 1])  # a true surface is this far from its own points
    away = np.maximum(tree.query(samples)[0] - 2 * spacing, 0)
    missed = distances_to(mesh, cloud[: SAMPLES // 2])[0]
    return float((away.mean() + missed.mean()) / 2 / np.linalg.norm(tree.maxes - tree.mins))
