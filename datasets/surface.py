"""Points on the surface of a triangle mesh."""

import numpy as np

from tercet.common.errors import DataError


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw uniformly by area. Returns points [count, 3], unit normals [count, 3] and each point's face [count]."""
    corners = vertices[faces]  # [F, 3, 3]
    first, second = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    normals = np.cross(first, second)
    areas = np.linalg.norm(normals, axis=1)
    if not areas.sum() > 0:
        raise DataError("the mesh has no surface: all of its faces have zero area")
    cumulative = np.cumsum(areas)
    face = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")
    weights = rng.random((count, 2))
    outside = weights.sum(1) > 1  # fold the far half of the parallelogram back onto the triangle
    weights[outside] = 1 - weights[outside]
    points = corners[face, 0] + weights[:, :1] * first[face] + weights[:, 1:] * second[face]
    return points, normals[face] / areas[face, None], face
