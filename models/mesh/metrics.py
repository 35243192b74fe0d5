"""Distances between surfaces, and what makes a mesh watertight."""

import numpy as np
from scipy.spatial import ConvexHull, cKDTree

from ..jit import jit, kernel
from .grid import Mesh
from .vectors import Vector, cross, dot, length, minus, row, to_segment, unit

SAMPLES = 4096


def face_normals(mesh: Mesh) -> np.ndarray:
    """[F, 3], each as long as twice its face's area."""
    corners = mesh.vertices[mesh.faces].astype(np.float64)
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def has_surface(mesh: Mesh) -> bool:
    return bool(face_normals(mesh).any())


def spread_points(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and unit normals with no chance in them: each face gets its share by area, evenly laid out."""
    normals = face_normals(mesh)
    areas = np.linalg.norm(normals, axis=1)
    face = np.searchsorted(np.cumsum(areas), (np.arange(count) + 0.5) * areas.sum() / count)
    weights = (0.5 + np.arange(count)[:, None] * [0.7548776662466927, 0.5698402909980532]) % 1  # the R2 sequence
    weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
    a, b, c = mesh.vertices[mesh.faces[face]].transpose(1, 0, 2)
    return a + weights[:, :1] * (b - a) + weights[:, 1:] * (c - a), normals[face] / areas[face, None]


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


def compare(result: Mesh, truth: Mesh) -> dict[str, float]:
    """Distances are shares of the truth's box diagonal. A result with no surface is one diagonal away."""
    scores = {"chamfer": 1.0, "hausdorff": 1.0, "normal_consistency": 0.0}
    if has_surface(result):
        diagonal = np.linalg.norm(np.ptp(truth.vertices[truth.faces].reshape(-1, 3), axis=0))
        distances, agreements = [], []
        for source, target in ((result, truth), (truth, result)):
            points, normals = spread_points(source, SAMPLES)
            theirs = face_normals(target)
            solid = theirs.any(1)
            away, nearest = distances_to(Mesh(target.vertices, target.faces[solid]), points)
            theirs = theirs[solid][nearest]
            distances.append(away / diagonal)
            agreements.append(np.abs((normals * theirs).sum(1)) / np.linalg.norm(theirs, axis=1))
        scores = {
            "chamfer": np.mean(distances),
            "hausdorff": np.max(distances),
            "normal_consistency": np.mean(agreements),
        }
    counts = {"faces": float(len(result.faces)), "watertight": float(is_watertight(result))}
    return {name: float(value) for name, value in scores.items()} | counts


def distance_to_cloud(mesh: Mesh, tree: cKDTree) -> float:
    """Like the chamfer distance, where the other surface is known only by points in random order."""
    if not has_surface(mesh):
        return 1.0
    cloud, (samples, _) = tree.data, spread_points(mesh, SAMPLES // 2)
    spacing = np.median(tree.query(cloud[:256], 2)[0][:, 1])  # a true surface is this far from its own points
    away = np.maximum(tree.query(samples)[0] - 2 * spacing, 0)
    missed = distances_to(mesh, cloud[: SAMPLES // 2])[0]
    return float((away.mean() + missed.mean()) / 2 / np.linalg.norm(tree.maxes - tree.mins))


def summarize(records: list[dict[str, float]]) -> dict[str, float]:
    """Means over meshes; the median for the ratio of face counts, and watertightness where the truth has it."""
    if not records:
        return {}
    scores = {name: float(np.mean([record[name] for record in records])) for name in records[0]}
    scores["face_ratio"] = float(np.median([record["face_ratio"] for record in records]))
    closed = [record for record in records if record["truth_watertight"]]
    for name in ("watertight", "raw_watertight"):
        if closed and name in scores:
            scores[f"{name}_where_truth_is"] = float(np.mean([record[name] for record in closed]))
    return scores


def score_against(result: Mesh, truth: Mesh) -> dict[str, float]:
    ratio = len(result.faces) / len(truth.faces)
    return {**compare(result, truth), "face_ratio": ratio, "truth_watertight": float(is_watertight(truth))}


def convex_hull(points: np.ndarray) -> Mesh:
    """The simplest baseline, wound outwards."""
    hull = ConvexHull(points, qhull_options="QJ")
    inward = (face_normals(Mesh(points, hull.simplices)) * hull.equations[:, :3]).sum(1, keepdims=True) < 0
    return Mesh(points, np.where(inward, hull.simplices[:, ::-1], hull.simplices))
