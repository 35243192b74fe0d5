"""How the faces of a mesh hang together. Half-edge 3 f + k runs from corner k of face f to the next."""

import numpy as np

from tercet.models.jit import kernel

from .components import components
from .triangles import Mesh

OPEN, CROWDED = -1, -2  # the twin of a half-edge that has no reverse; that has several, or a double


def corners_by_vertex(faces: np.ndarray, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """`corners[starts[v] : starts[v + 1]]` are the half-edges that leave vertex v."""
    starts = np.concatenate([[0, 0], np.cumsum(np.bincount(faces.ravel(), minlength=vertices))])
    corners = np.empty(faces.size, np.int64)
    _deal(faces.ravel(), starts, corners)
    return starts[:-1], corners


@kernel
def _deal(owners: np.ndarray, starts: np.ndarray, corners: np.ndarray) -> None:
    for corner in range(len(owners)):
        corners[starts[owners[corner] + 1]] = corner
        starts[owners[corner] + 1] += 1


def twin_edges(faces: np.ndarray) -> np.ndarray:
    """[3F]: each half-edge's reverse, or OPEN or CROWDED."""
    faces, twins = np.ascontiguousarray(faces, np.int64), np.full(faces.size, OPEN)
    _pair(faces, *corners_by_vertex(faces, 0), twins)
    return twins


@kernel
def _pair(faces: np.ndarray, starts: np.ndarray, corners: np.ndarray, twins: np.ndarray) -> None:
    for edge in range(len(twins)):
        start, end = faces[edge // 3, edge % 3], faces[edge // 3, (edge + 1) % 3]
        for place in range(starts[start], starts[start + 1]):
            face, corner = divmod(corners[place], 3)
            if faces[face, (corner + 1) % 3] == end and corners[place] != edge:
                twins[edge] = CROWDED
            if faces[face, (corner + 2) % 3] == end:
                twins[edge] = 3 * face + (corner + 2) % 3 if twins[edge] == OPEN else CROWDED


def pieces_of(faces: np.ndarray) -> np.ndarray:
    """[F]: the piece of each face. Faces belong together across an edge that only they share."""
    twins = twin_edges(faces)
    paired = np.flatnonzero(twins >= 0)
    return components(len(faces), paired // 3, twins[paired] // 3)


def fans_of(faces: np.ndarray) -> np.ndarray:
    """[F, 3]: a number for each fan of faces round a vertex. A vertex with two fans pinches the surface."""
    twins = twin_edges(faces)
    paired = np.flatnonzero(twins >= 0)
    return components(faces.size, paired, twins[paired] // 3 * 3 + (twins[paired] + 1) % 3).reshape(-1, 3)


def keep_faces(mesh: Mesh, kept: np.ndarray | slice = slice(None)) -> Mesh:
    """Some faces, and only the vertices that they use."""
    faces = mesh.faces[kept]
    used = np.zeros(len(mesh.vertices), bool)
    used[faces] = True
    return Mesh(mesh.vertices[used], (np.cumsum(used) - 1)[faces])


def piece_volumes(mesh: Mesh, pieces: np.ndarray) -> np.ndarray:
    """Negative for a closed piece that faces inwards."""
    a, b, c = (mesh.vertices - mesh.vertices.mean(0))[mesh.faces].transpose(1, 0, 2)
    return np.bincount(pieces, np.einsum("fc,fc->f", a, np.cross(b, c))) / 6


def signed_volume(mesh: Mesh) -> float:
    return float(piece_volumes(mesh, np.zeros(len(mesh.faces), int))[0])
