"""Vertex normals that are split at sharp edges, tangents, and glTF's tangent space."""

import numpy as np

from tercet.models.geometry.components import components
from tercet.models.geometry.edges import twin_edges
from tercet.models.geometry.triangles import Mesh, face_normals

CREASE = np.radians(45)  # faces that meet at a larger angle do not share normals
LEAST_HEIGHT = 0.02  # of a normal in tangent space; glTF wants it above 0, since engines store x and y alone


def dots(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("...c,...c->...", one, other)


def units(vectors: np.ndarray) -> np.ndarray:
    """Zero stays zero."""
    return vectors / np.sqrt(dots(vectors, vectors)).clip(1e-150)[..., None]


def smooth_twins(mesh: Mesh) -> np.ndarray:
    """[3F]: each half-edge's reverse, after welding; negative at a crease or a border."""
    twins, flat = twin_edges(alike(mesh.vertices)[mesh.faces]), units(face_normals(mesh))
    return np.where(dots(flat.repeat(3, 0), flat[twins // 3]) > np.cos(CREASE), twins, -1)


def corner_normals(mesh: Mesh) -> np.ndarray:
    """Unit [F, 3, 3]. Faces count by area and angle, so that a large flat face stays flat beside its bevel."""
    scaled = face_normals(mesh)
    flat = np.where(scaled.any(1, keepdims=True), units(scaled), [0.0, 1.0, 0.0])
    twins = smooth_twins(mesh)
    edges = np.flatnonzero(twins >= 0)
    fans = components(twins.size, edges, twins[edges] // 3 * 3 + (twins[edges] + 1) % 3)
    normals = units(_sum_over(fans, scaled[:, None] * _angles(*_sides(mesh))[..., None]))
    return np.where(dots(normals, flat[:, None])[..., None] > 0.3, normals, flat[:, None])


def corner_tangents(mesh: Mesh, normals: np.ndarray, uvs: np.ndarray) -> np.ndarray:
    """[F, 3, 4]: along u, and the sign that turns normal x tangent to the image's top.

    Averaged as MikkTSpace does, because Blender and some engines make their own tangents by it and ignore ours.
    """
    ahead, behind = _sides(mesh)
    (u1, v1), (u2, v2) = (uvs[:, 1] - uvs[:, 0]).T, (uvs[:, 2] - uvs[:, 0]).T
    turning = np.where(u1 * v2 < u2 * v1, -1.0, 1.0)[:, None]
    signs = np.broadcast_to(-turning[..., None], (len(uvs), 3, 1))  # v runs down the image

    def flattened(vectors: np.ndarray) -> np.ndarray:
        return units(vectors - normals * dots(vectors, normals)[..., None])

    along_u = flattened((turning * (ahead[:, 0] * v2[:, None] - behind[:, 0] * v1[:, None]))[:, None])
    same = alike(np.concatenate([mesh.vertices[mesh.faces], normals, uvs, signs], 2).reshape(-1, 9))
    tangents = flattened(_sum_over(same, along_u * _angles(flattened(ahead), flattened(behind))[..., None]))
    any_tangent = units(np.cross(normals, np.eye(3)[np.abs(normals).argmin(2)]))
    usable = (dots(tangents, tangents) > 0.5) & (np.abs(dots(tangents, normals)) < 1e-4)
    return np.concatenate([np.where(usable[..., None], tangents, any_tangent), signs], 2)


def to_tangent_space(wanted: np.ndarray, normals: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    """Unit [N, 3]: what a normal map must hold to turn the interpolated `normals` and `tangents` into `wanted`."""
    along = units(tangents[:, :3])
    above = units(np.cross(normals, along)) * np.sign(tangents[:, 3:])
    x, z, skew = dots(wanted, along), dots(wanted, normals), dots(along, normals)  # inside a face they are not square
    local = [x - skew * z, dots(wanted, above) * (1 - skew**2), np.maximum(z - skew * x, LEAST_HEIGHT)]
    return units(np.stack(local, 1))


def from_tangent_space(local: np.ndarray, normals: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    along = units(tangents[:, :3])
    above = units(np.cross(normals, along)) * np.sign(tangents[:, 3:])
    return units(local[:, :1] * along + local[:, 1:2] * above + local[:, 2:] * normals)


def _sides(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """[F, 3, 3] each: from every corner to the next, and to the one before."""
    corners = mesh.vertices[mesh.faces]
    return np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners


def _angles(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.arccos(dots(units(one), units(other)).clip(-1, 1))


def alike(rows: np.ndarray) -> np.ndarray:
    """A number for each distinct row."""
    return np.unique(rows + 0.0, axis=0, return_inverse=True)[1].ravel()


def _sum_over(groups: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """[F, 3, 3]: each corner gets the sum over its group."""
    sums = np.stack([np.bincount(groups, axis) for axis in vectors.reshape(-1, 3).T], 1)
    return sums[groups].reshape(vectors.shape)
