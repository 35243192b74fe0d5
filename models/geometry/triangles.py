"""Triangle meshes: normals, points on the surface, welding and watertightness."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from tercet.common.errors import DataError

R2_STEPS = np.array([0.7548776662466927, 0.5698402909980532])  # Roberts' low-discrepancy sequence in the unit square


class Mesh(NamedTuple):
    vertices: np.ndarray  # [V, 3]: floats, or integer cells on the grid
    faces: np.ndarray  # [F, 3]


def face_normals(mesh: Mesh) -> np.ndarray:
    """[F, 3], each as long as twice its face's area."""
    corners = mesh.vertices[mesh.faces].astype(np.float64)
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def has_surface(mesh: Mesh) -> bool:
    return bool(face_normals(mesh).any())


def sample_surface(
    vertices: np.ndarray,
    faces: np.ndarray,
    count: int,
    rng: np.random.Generator | None,
    density: np.ndarray | float = 1.0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points [count, 3] that are uniform by area, their unit normals [count, 3] and their faces [count].

    Without `rng` there is no chance in them: each face gets its share, evenly laid out. `density` [F] gives
    some faces more than their share.
    """
    corners = vertices[faces]  # [F, 3, 3]
    first = corners[:, 1] - corners[:, 0]
    second = corners[:, 2] - corners[:, 0]
    normals = np.cross(first, second)
    areas = np.linalg.norm(normals, axis=1)
    if not areas.sum() > 0:
        raise DataError("the mesh has no surface: all of its faces have zero area")
    cumulative = np.cumsum(areas * density)
    shares = (np.arange(count) + 0.5) / count if rng is None else rng.random(count)
    face = np.searchsorted(cumulative, shares * cumulative[-1], side="right")
    weights = triangle_weights(count, rng)
    points = corners[face, 0] + weights[:, :1] * first[face] + weights[:, 1:] * second[face]
    return points, normals[face] / areas[face, None], face


def spread_points(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly laid out points and their unit normals."""
    return sample_surface(np.asarray(mesh.vertices, np.float64), mesh.faces, count, None)[:2]


def triangle_weights(count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """[count, 2]: the weights of a triangle's second and third corner, uniform over its area."""
    weights = (0.5 + np.arange(count)[:, None] * R2_STEPS) % 1 if rng is None else rng.random((count, 2))
    beyond = weights.sum(1, keepdims=True) > 1  # the far half of the parallelogram is folded back
    return np.where(beyond, 1 - weights, weights)


def joined(parts: list[Mesh]) -> Mesh:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + start for part, start in zip(parts, starts, strict=False)]
    return Mesh(np.concatenate([part.vertices for part in parts]), np.concatenate(faces))


def inside_out(mesh: Mesh) -> Mesh:
    return Mesh(mesh.vertices, mesh.faces[:, ::-1].copy())


def weld(mesh: Mesh) -> Mesh:
    """Join vertices at one place, and drop the faces that this collapses."""
    vertices, welded = np.unique(mesh.vertices + 0.0, axis=0, return_inverse=True)
    faces = welded.ravel()[mesh.faces]
    return Mesh(vertices, faces[(faces != np.roll(faces, 1, 1)).all(1)])


def unpaired_edges(faces: np.ndarray) -> np.ndarray:
    """[3F]: the half-edges that do not have exactly one reverse and no double."""
    starts = faces.astype(np.int64).ravel()
    ends = np.roll(faces, -1, 1).astype(np.int64).ravel()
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
