"""Split edges without moving the surface: to refine it, and to cut it at a plane."""

import numpy as np

from tercet.models.geometry.edges import keep_faces
from tercet.models.geometry.triangles import Mesh

ON_PLANE = 1e-4  # in the unit cube: a vertex this close to a cut is moved onto it


def distinct_edges(faces: np.ndarray) -> np.ndarray:
    """[E, 2] in ascending order."""
    keys = np.unique(_keys(faces, np.roll(faces, -1, 1)))
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], 1)


def split_at(mesh: Mesh, edges: np.ndarray, places: np.ndarray) -> Mesh:
    """Put a vertex at each of `places` into `edges` [E, 2], which are some of `distinct_edges`. Old vertices stay."""
    vertices = np.concatenate([mesh.vertices, places])
    faces = mesh.faces
    keys = np.append(_keys(*edges.T), np.iinfo(np.int64).max)
    for _ in range(3):  # each face's longest edge goes first, which gives the better shapes
        own = _keys(faces, np.roll(faces, -1, 1))
        found = np.searchsorted(keys, own)
        lengths = np.linalg.norm(vertices[faces] - vertices[np.roll(faces, -1, 1)], axis=2)
        lengths[keys[found] != own] = -1
        rows = np.flatnonzero(lengths.max(1) >= 0)
        corner = lengths[rows].argmax(1)
        a, b, c = (faces[rows, (corner + step) % 3] for step in range(3))
        middles = len(mesh.vertices) + found[rows, corner]
        faces = np.concatenate([np.delete(faces, rows, 0), np.stack([a, middles, c], 1), np.stack([middles, b, c], 1)])
    return Mesh(vertices, faces)


def positive_half(mesh: Mesh, axis: int) -> Mesh:
    vertices = mesh.vertices.copy()
    vertices[np.abs(vertices[:, axis]) < ON_PLANE, axis] = 0
    edges = distinct_edges(mesh.faces)
    edges = edges[vertices[edges, axis].prod(1) < 0]
    start, end = vertices[edges.T]
    places = start + (end - start) * (start[:, axis] / (start - end)[:, axis])[:, None]
    places[:, axis] = 0
    cut = split_at(Mesh(vertices, mesh.faces), edges, places)
    return keep_faces(cut, cut.vertices[cut.faces, axis].max(1) > 0)


def _keys(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.minimum(one, other) << 32 | np.maximum(one, other)
