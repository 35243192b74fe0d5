"""Small repairs of a mesh: drop loose scraps, and close small holes."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np

from .components import components
from .triangles import Mesh, face_normals

MAX_HOLE_EDGES = 12
SCRAP_FACES, SCRAP_AREA = 3, 0.002  # a scrap has at most this many faces, and this share of the surface


def clean(mesh: Mesh, is_on_input: Callable[[Mesh], bool]) -> tuple[Mesh, dict[str, int]]:
    """The repaired mesh, and what was done. A hole is closed only where `is_on_input` accepts the patch."""
    faces = _without_scraps(mesh)
    done = {"scrap_faces_dropped": len(mesh.faces) - len(faces), "holes_filled": 0}
    edges = {(a, b) for face in faces.tolist() for a, b in zip(face, face[1:] + face[:1], strict=True)}
    known = {frozenset(face) for face in faces.tolist()}
    for loop in _holes(edges):
        patch = _least_area_patch(mesh.vertices, loop, edges)
        if (
            patch
            and not any(frozenset(face) in known for face in patch)
            and is_on_input(Mesh(mesh.vertices, np.array(patch)))
        ):
            faces = np.concatenate([faces, patch])
            edges |= {(face[k - 1], face[k]) for face in patch for k in range(3)}
            done["holes_filled"] += 1
    used, faces = np.unique(faces, return_inverse=True)
    return Mesh(mesh.vertices[used], faces.reshape(-1, 3)), done


def _without_scraps(mesh: Mesh) -> np.ndarray:
    faces = mesh.faces.astype(np.int64)
    following = np.roll(faces, -1, 1)
    _, edge = np.unique(np.minimum(faces, following) << 32 | np.maximum(faces, following), return_inverse=True)
    piece = components(len(faces) + edge.max() + 1, np.arange(faces.size) // 3, len(faces) + edge.ravel())[: len(faces)]
    areas = np.linalg.norm(face_normals(mesh), axis=1)
    scrap = (np.bincount(piece) <= SCRAP_FACES) & (np.bincount(piece, areas) < SCRAP_AREA * areas.sum())
    return faces if scrap.all() else faces[~scrap[piece]]


def _holes(edges: set[tuple[int, int]]) -> list[list[int]]:
    """Simple loops of the half-edges that are missing."""
    missing = defaultdict(list)
    for start, end in sorted(edges):
        if (end, start) not in edges:
            missing[end].append(start)
    loops = []
    for first in list(missing):
        path = [first]
        while missing[path[-1]]:
            following = missing[path[-1]].pop()
            if following in path:
                loops.append(path[path.index(following) :])
                del path[path.index(following) :]
            path.append(following)
    return [loop for loop in loops if 3 <= len(loop) <= MAX_HOLE_EDGES]


def _least_area_patch(vertices: np.ndarray, loop: list[int], edges: set[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Empty if every triangulation would use an edge twice."""
    corners = vertices[loop]
    offsets = corners[None] - corners[:, None]
    areas = np.linalg.norm(np.cross(offsets[:, :, None], offsets[:, None]), axis=-1)  # [i, j, k]

    @cache
    def best(first: int, last: int) -> tuple[float, list[tuple[int, int, int]]]:
        if last == first + 1:
            return 0.0, []
        if last - first < len(loop) - 1 and {(loop[first], loop[last]), (loop[last], loop[first])} & edges:
            return np.inf, []
        splits = [(middle, best(first, middle), best(middle, last)) for middle in range(first + 1, last)]
        return min(
            (
                left[0] + right[0] + areas[first, middle, last],
                [*left[1], *right[1], (loop[first], loop[middle], loop[last])],
            )
            for middle, left, right in splits
        )

    area, patch = best(0, len(loop) - 1)
    return patch if np.isfinite(area) else []
