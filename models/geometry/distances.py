"""Distances from points to a surface."""

import numpy as np
from scipy.spatial import cKDTree

from ..jit import jit, kernel
from .triangles import Mesh, has_surface, spread_points
from .vectors import Vector, cross, dot, length, minus, row, to_segment, unit

SAMPLES = 4096  # points that stand for a surface


def distances_to(mesh: Mesh, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact distance from each point to the surface, and the nearest face."""
    corners = mesh.vertices[mesh.faces].astype(np.float64)
    guesses = cKDTree(corners.mean(1)).query(points)[1]
    boxes = np.concatenate([corners.min(1), corners.max(1)], 1).T.copy()
    return _nearest_faces(np.ascontiguousarray(points, np.float64), corners.reshape(-1, 3), boxes, guesses)


@jit
def _nearest_faces(
    points: np.ndarray, corners: np.ndarray, boxes: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    distances, bounds = np.empty(len(points)), np.empty(boxes.shape[1])
    for index in range(len(points)):
        x, y, z = point = row(points, index)
        for face in range(len(bounds)):  # this loop is vectorised, and spares most of the exact tests
            bounds[face] = (
                max(boxes[0, face] - x, x - boxes[3, face], 0.0) ** 2
                + max(boxes[1, face] - y, y - boxes[4, face], 0.0) ** 2
                + max(boxes[2, face] - z, z - boxes[5, face], 0.0) ** 2
            )
        best = _to_face(point, corners, nearest[index])
        for face in range(len(bounds)):
            if bounds[face] < best * best:
                away = _to_face(point, corners, face)
                if away < best:
                    best, nearest[index] = away, face
        distances[index] = best
    return distances, nearest


@kernel
def _to_face(point: Vector, corners: np.ndarray, face: int) -> float:
    a, b, c = row(corners, 3 * face), row(corners, 3 * face + 1), row(corners, 3 * face + 2)
    normal = cross(minus(b, a), minus(c, a))
    above = length(normal) > 0
    for start, end in ((a, b), (b, c), (c, a)):
        above &= dot(cross(minus(end, start), minus(point, start)), normal) >= 0
    if above:
        return abs(dot(minus(point, a), unit(normal)))
    return min(length(to_segment(point, a, b)), length(to_segment(point, b, c)), length(to_segment(point, c, a)))


def distance_to_cloud(mesh: Mesh, tree: cKDTree) -> float:
    """Like the chamfer distance, where the other surface is known only by points in random order."""
    if not has_surface(mesh):
        return 1.0
    cloud, (samples, _) = tree.data, spread_points(mesh, SAMPLES // 2)
    spacing = np.median(tree.query(cloud[:256], 2)[0][:, 1])  # a true surface is this far from its own points
    away = np.maximum(tree.query(samples)[0] - 2 * spacing, 0)
    missed = distances_to(mesh, cloud[: SAMPLES // 2])[0]
    return float((away.mean() + missed.mean()) / 2 / np.linalg.norm(tree.maxes - tree.mins))
