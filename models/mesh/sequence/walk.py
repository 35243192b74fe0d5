"""A mesh as a walk: a list of steps, about one for each face.

A piece begins with its FIRST and SECOND vertex. From then on each step gives the TIP of the face across
the gate. A face is entered only through an edge that it holds in the opposite direction, so winding is never
guessed, and any triangle soup comes back as it was.
"""

import numpy as np

from tercet.models.geometry.triangles import Mesh
from tercet.models.jit import jit

from .front import OPEN, STACKED, Front, add_face, current_gate, following, give_up, leave_piece, new_front

FIRST, SECOND, TIP = 0, 1, 2  # the corner that a step gives
SKIP, LEAVE, STOP = -1, -2, -3  # actions other than a vertex: give up this gate, all gates, or end the mesh


def walk(mesh: Mesh) -> np.ndarray:
    """[S, 3] rows of (corner, vertex or action, gate) for a tidy mesh."""
    faces = mesh.faces.astype(np.int64)
    keys = (faces * len(mesh.vertices) + faces[:, [1, 2, 0]]).ravel()
    by_key = np.argsort(keys, kind="stable")
    starts = np.searchsorted(keys[by_key], np.arange(len(mesh.vertices) + 1) * len(mesh.vertices))
    return _walk(faces.ravel(), by_key, faces[:, [1, 2, 0]].ravel()[by_key], starts, mesh.vertices.astype(np.float64))


@jit
def _walk(corners: np.ndarray, by_key: np.ndarray, ends: np.ndarray, starts: np.ndarray, at: np.ndarray) -> np.ndarray:
    count = len(corners) // 3
    front = new_front(count, len(at))
    visited = np.zeros(count, np.bool_)
    steps = np.empty((6 * count + 1, 3), np.int64)
    size = 0
    for seed in range(count):
        if visited[seed]:
            continue
        visited[seed] = True
        for corner in (FIRST, SECOND, TIP):
            steps[size] = corner, corners[3 * seed + corner], -1
            size += 1
        add_face(front, corners[3 * seed], corners[3 * seed + 1], corners[3 * seed + 2], -1)
        while current_gate(front) >= 0:
            edge = -1
            before = size
            for depth in range(front.counts[STACKED] - 1, -1, -1):
                gate = front.stack[depth]
                if front.status[gate] == OPEN:
                    edge = _face_across(front, gate, corners, by_key, ends, starts, at, visited)
                    if edge >= 0:
                        break
                    steps[size] = TIP, SKIP, np.int64(gate)
                    size += 1
                    give_up(front, gate)
            if edge < 0:
                if size > before + 1:
                    steps[before, 1], size = LEAVE, before + 1
                leave_piece(front)
            else:
                visited[edge // 3] = True
                tip = corners[following(following(edge))]
                steps[size] = TIP, tip, np.int64(current_gate(front))
                add_face(front, corners[edge], corners[following(edge)], tip, steps[size, 2])
                size += 1
    steps[size] = FIRST, STOP, -1
    return steps[: size + 1].copy()


@jit
def _face_across(
    front: Front,
    gate: int,
    corners: np.ndarray,
    by_key: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    at: np.ndarray,
    visited: np.ndarray,
) -> int:
    """The gate's reverse in an unvisited face, or -1. Of several, the face that bends least."""
    b = front.corners[gate]
    a = front.corners[following(gate)]
    behind = front.corners[following(following(gate))]
    slot = starts[a] + np.searchsorted(ends[starts[a] : starts[a + 1]], b)
    best = -1
    while slot < starts[a + 1] and ends[slot] == b:
        edge = by_key[slot]
        slot += 1
        if visited[edge // 3]:
            continue
        if best < 0:
            best = edge
        else:
            tips = corners[following(following(edge))], corners[following(following(best))]
            if _flatness(at[a], at[b], at[behind], at[tips[0]]) > _flatness(at[a], at[b], at[behind], at[tips[1]]):
                best = edge
    return best


@jit
def _flatness(a: np.ndarray, b: np.ndarray, behind: np.ndarray, tip: np.ndarray) -> float:
    old, new = np.cross(behind - a, b - a), np.cross(b - a, tip - a)
    return (old * new).sum() / np.sqrt((old * old).sum() * (new * new).sum() + 1e-9)
