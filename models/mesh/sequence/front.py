"""A mesh under construction, and its open edges. The encoder and both decoders share these rules.

Half-edge 3f + i runs from corner i of face f to the next corner. It is open until a face holds its reverse.
The newest open one that has not been given up is the *gate*: the next face (a, b, c) has a -> b as its reverse.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from tercet.models.jit import kernel

CLOSED, OPEN, GIVEN_UP = 0, 1, 2
FACES, STACKED = 0, 1  # entries of Front.counts


class Front(NamedTuple):
    corners: np.ndarray  # [3F] where each half-edge starts; also the faces, flat
    status: np.ndarray  # [3F] CLOSED, OPEN or GIVEN_UP
    stack: np.ndarray  # [3F] half-edges that wait to be the gate
    buckets: np.ndarray  # hash of (start, end) -> the newest such half-edge, or -1
    same_bucket: np.ndarray  # [3F] the next older half-edge of that bucket
    leaving: np.ndarray  # [V] the newest half-edge from each vertex, or -1
    same_start: np.ndarray  # [3F] the next older half-edge from that vertex
    counts: np.ndarray


@register_jitable  # plain Python, unless a loop calls it
def new_front(max_faces: int, max_vertices: int) -> Front:
    edges = 3 * max_faces
    return Front(
        np.zeros(edges, np.int32),
        np.zeros(edges, np.int8),
        np.zeros(edges, np.int32),
        np.full(2 * edges + 1, -1, np.int32),
        np.zeros(edges, np.int32),
        np.full(max_vertices, -1, np.int32),
        np.zeros(edges, np.int32),
        np.zeros(2, np.int64),
    )


@kernel
def following(edge: int) -> int:
    return edge - 2 if edge % 3 == 2 else edge + 1


@kernel
def _bucket(front: Front, start: int, end: int) -> int:
    return (start * 7919 + end * 104729 + start * end) % len(front.buckets)


@kernel
def find_edge(front: Front, start: int, end: int, only_open: bool = False, tip: int = -1) -> int:
    """A half-edge from `start` to `end`, or -1. With `tip`, it must belong to the face (start, end, tip)."""
    edge = front.buckets[_bucket(front, start, end)]
    while edge >= 0:
        if front.corners[edge] == start and front.corners[following(edge)] == end:
            tip_fits = tip < 0 or front.corners[following(following(edge))] == tip
            if tip_fits and not (only_open and front.status[edge] == CLOSED):
                return edge
        edge = front.same_bucket[edge]
    return -1


@kernel
def add_face(front: Front, a: int, b: int, c: int, gate: int) -> None:
    """Add (a, b, c) across `gate`, or as the start of a piece if that is -1."""
    first = 3 * front.counts[FACES]
    front.counts[FACES] += 1
    front.corners[first] = a
    front.corners[first + 1] = b
    front.corners[first + 2] = c
    for edge in (first, first + 2, first + 1):  # b -> c ends on top, so the walk winds around b
        start, end = front.corners[edge], front.corners[following(edge)]
        reverse = gate if edge == first and gate >= 0 else find_edge(front, end, start, True, -1)
        if reverse >= 0:
            front.status[reverse] = CLOSED
        else:
            front.status[edge] = OPEN
            front.stack[front.counts[STACKED]] = edge
            front.counts[STACKED] += 1
        bucket = _bucket(front, start, end)
        front.same_bucket[edge], front.buckets[bucket] = front.buckets[bucket], edge
        front.same_start[edge], front.leaving[start] = front.leaving[start], edge


@kernel
def current_gate(front: Front) -> int:
    """The gate, or -1 when the piece is finished."""
    while front.counts[STACKED]:
        edge = front.stack[front.counts[STACKED] - 1]
        if front.status[edge] == OPEN:
            return edge
        front.counts[STACKED] -= 1
    return -1


@kernel
def give_up(front: Front, edge: int) -> None:
    if front.status[edge] == OPEN:
        front.status[edge] = GIVEN_UP


@kernel
def leave_piece(front: Front) -> None:
    for depth in range(front.counts[STACKED]):
        give_up(front, front.stack[depth])
    front.counts[STACKED] = 0
