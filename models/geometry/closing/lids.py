"""The shape of what was not seen: a film across the gap, which sags only where its rim is already curving under."""

import numpy as np
from scipy.sparse import coo_matrix, diags
from scipy.sparse.linalg import cg
from scipy.spatial import cKDTree

from tercet.models.geometry.triangles import Mesh, face_normals

NEAR = 50  # of about 8,000 points, those that a curvature is judged from
WIDEST_CURVE = 1.3  # radius in the unit cube; a flatter side is taken to end in an edge
TRUST = 0.45  # share of the sag that is applied, since a thing that stands has a flattened base


def span(mesh: Mesh, free: np.ndarray, points: np.ndarray, normals: np.ndarray) -> Mesh:
    """Draw the `free` vertices tight between the others. `points` and their outward `normals` are the seen surface."""
    vertices, faces = mesh.vertices.copy(), mesh.faces
    if free.all() or not free.any():
        return mesh
    links = coo_matrix((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel()))).tocsr()[free]
    degrees, rim = np.asarray(links.sum(1)).ravel(), np.unique(links.indices[~free[links.indices]])
    system = (diags(degrees + 1e-6) - links[:, free]).tocsr()

    def spread(values: np.ndarray) -> np.ndarray:
        """From [V] values on the rim and a guess inside it, the smoothest ones inside."""
        pulls = links @ values - degrees * values[free]
        return values[free] + cg(system, pulls, maxiter=200, atol=1e-3 * np.linalg.norm(pulls))[0]

    for axis in range(3):
        vertices[free, axis] = spread(vertices[:, axis])
    depths, widths = np.zeros((2, len(vertices)))
    depths[rim], widths[rim] = _rest_of_curve(vertices[rim], points, normals)
    along = np.minimum(cKDTree(vertices[rim]).query(vertices[free])[0] / (spread(widths) + 1e-9).clip(1e-9), 1)
    own = face_normals(Mesh(vertices, faces))
    down = links @ np.bincount(faces.ravel(), np.repeat(-own[:, 1], 3))
    down /= links @ np.bincount(faces.ravel(), np.repeat(np.linalg.norm(own, axis=1), 3)) + 1e-30
    vertices[free, 1] -= TRUST * spread(depths) * along * (2 - along) * down.clip(0)
    return Mesh(vertices, faces)


def _rest_of_curve(rim: np.ndarray, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much further down and inwards the surface at each place would go, if it kept its curvature until level."""
    some = slice(None, None, 1 + len(points) // 8000)
    points, under = points[some], -normals[some, 1]
    near = cKDTree(points).query(rim, min(NEAR, len(points)))[1]
    drops, under = rim[:, 1:2] - points[near, 1], under[near]
    centred = drops - drops.mean(1, keepdims=True)
    curvature = (centred * under).mean(1) / (centred.var(1) + 1e-9)  # on a circle, `under` grows evenly with depth
    reached = (under.mean(1) - curvature * drops.mean(1)).clip(0, 1)
    radius = np.where((curvature > 1 / WIDEST_CURVE) & (reached > 0.3), 1 / curvature.clip(1e-9), 0)
    return radius * (1 - reached), radius * np.sqrt(1 - reached**2)
