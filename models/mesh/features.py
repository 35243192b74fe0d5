"""Whether a result has its truth's corners and creases, where a scan shows them."""

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.triangles import Mesh, face_normals, weld

CREASE_ANGLE = np.radians(10)  # an edge that bends by more is a crease; a corner is where three of those meet
# In shares of the truth's diagonal.
CREASE_TOLERANCE = 0.005
CORNER_TOLERANCE = 0.01
REACH = 0.015  # a feature counts if a point of the input is this near
STEP = 0.002  # between the points that stand for a crease


def feature_scores(result: Mesh, truth: Mesh, seen: np.ndarray | None = None) -> dict[str, float]:
    """The F-scores `corners` and `creases`. `seen` [N, 3] are the input's points, if it did not show everything."""
    diagonal = float(np.linalg.norm(np.ptp(truth.vertices[truth.faces.ravel()], axis=0)))
    made, wanted = (_features(weld(mesh), STEP * diagonal) for mesh in (result, truth))
    tree = None if seen is None else cKDTree(seen)

    def share_found(points: np.ndarray, among: np.ndarray, tolerance: float) -> float:
        if tree is not None:
            points = points[np.isfinite(tree.query(points, distance_upper_bound=REACH * diagonal)[0])]
        if len(points) == 0:
            return 1.0
        return float(np.mean(cKDTree(among).query(points)[0] <= tolerance * diagonal))

    scores = {}
    for name, tolerance in (("corners", CORNER_TOLERANCE), ("creases", CREASE_TOLERANCE)):
        precision = share_found(made[name], wanted[name], tolerance)
        recall = share_found(wanted[name], made[name], tolerance)
        scores[name] = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return scores


def _features(mesh: Mesh, step: float) -> dict[str, np.ndarray]:
    """[n, 3] each: the corners, and points along the creases. An open edge is a crease too."""
    normals = face_normals(mesh)
    faces = mesh.faces[normals.any(1)]
    normals = normals[normals.any(1)]
    normals = np.repeat(normals / np.linalg.norm(normals, axis=1, keepdims=True), 3, 0)
    ends = np.sort(np.stack([faces, np.roll(faces, -1, 1)], -1).reshape(-1, 2), 1)
    edges, first, edge_of, counts = np.unique(ends, return_index=True, return_inverse=True, return_counts=True, axis=0)
    edge_of = edge_of.ravel()
    bends = np.abs(np.einsum("nc,nc->n", normals, normals[first][edge_of])) < np.cos(CREASE_ANGLE)
    creases = edges[(np.bincount(edge_of, bends, len(edges)) > 0) | (counts == 1)]

    starts, stops = mesh.vertices[creases[:, 0]], mesh.vertices[creases[:, 1]]
    pieces = np.ceil(np.linalg.norm(stops - starts, axis=1) / step).astype(int)
    crease_of = np.repeat(np.arange(len(creases)), pieces)
    along = (np.arange(len(crease_of)) - (np.cumsum(pieces) - pieces)[crease_of] + 0.5) / pieces[crease_of]
    meetings = np.bincount(creases.ravel(), minlength=len(mesh.vertices))
    return {
        "corners": mesh.vertices[meetings >= 3],
        "creases": starts[crease_of] + along[:, None] * (stops - starts)[crease_of],
    }
