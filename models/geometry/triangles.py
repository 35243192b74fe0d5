"""Triangle meshes: normals, points on the surface, welding and watertightness."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull


class Mesh(NamedTuple):
    vertices: np.ndarray  # [V, 3]: floats, or integer cells on the grid
    faces: np.ndarray  # [F, 3]


def face_normals(mesh: Mesh) -> np.ndarray:
    """[F, 3], each as long as twice its face's area."""
    corners = mesh.vertices[mesh.faces].astype(np.float64)
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def has_surface(mesh: Mesh) -> bool:
    return bool(face_normals(mesh).any())


def spread_points(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and unit normals with no chance in them: each face gets its share by area, evenly laid out.

    Training data is drawn at random instead, by the sampler in datasets/.
    """
    normals = face_normals(mesh)
    areas = np.linalg.norm(normals, axis=1)
    face = np.searchsorted(np.cumsum(areas), (np.arange(count) + 0.5) * areas.sum() / count)
    weights = (0.5 + np.arange(count)[:, None] * [0.7548776662466927, 0.5698402909980532]) % 1  # the R2 sequence
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    a, b, c = mesh.vertices[mesh.faces[face]].transpose(1, 0, 2)
    return a + weights[:, :1] * (b - a) + weights[:, 1:] * (c - a), normals[face] / areas[face, None]


def weld(mesh: Mesh) -> Mesh:
    """Join vertices at one place, and drop the faces that this collapses."""
    vertices, welded = np.unique(mesh.vertices + 0.0, axis=0, return_inverse=True)
    faces = welded.ravel()[mesh.faces]
    return Mesh(vertices, faces[(faces != np.roll(faces, 1, 1)).all(1)])


def unpaired_edges(faces: np.ndarray) -> np.ndarray:
    """[3F]: the half-edges that do not have exactly one reverse and no double."""
    starts, ends = faces.astype(np.int64).ravel(), np.roll(faces, -1, 1).astype(np.int64).ravel()
    _, edge, counts = np.unique(
        np.minimum(starts, ends) << 32 | np.maximum(starts, ends), return_inverse=True, return_counts=True
    )
    return ((counts != 2) | (np.bincount(edge, np.sign(ends - starts), len(counts)) != 0))[edge]


def is_watertight(mesh: Mesh) -> bool:
    """After welding, every edge lies between exactly two faces that agree in winding."""
    faces = weld(mesh).faces
    return len(faces) > 0 and not unpaired_edges(faces).any()


def convex_hull(points: np.ndarray) -> Mesh:
    """The simplest baseline, wound outwards."""
    hull = ConvexHull(points, qhull_options="QJ")
    inward = (face_normals(Mesh(points, hull.simplices)) * hull.equations[:, :3]).sum(1, keepdims=True) < 0
    return Mesh(points, np.where(inward, hull.simplices[:, ::-1], hull.simplices))
