"""A mesh that grows over the input surface, one step at a time. Training and generation share it."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.vectors import Vector, distance, put, row
from tercet.models.jit import jit, kernel
from tercet.models.mesh.sequence.front import (
    Front,
    add_face,
    current_gate,
    find_edge,
    following,
    give_up,
    leave_piece,
    new_front,
)
from tercet.models.mesh.sequence.walk import FIRST, LEAVE, SECOND, TIP

from .support import Coverage, mark_covered, new_coverage
from .surface import Surface

PROPOSED, PLACED, RETIRED = 0, 1, 2  # a vertex
CORNER, A, B, GATE, VERTICES, POINTS_COVERED, LAST_WAS_NEW, IDLE_STEPS = range(8)  # entries of PartialMesh.now


class PartialMesh(NamedTuple):
    front: Front
    cells: np.ndarray  # [V, 3] the surface's proposals, then vertices placed freely
    state: np.ndarray  # [V] PROPOSED, PLACED or RETIRED
    starts: np.ndarray  # [V] how often a piece was begun here
    partner: np.ndarray  # [V] the second vertex of the last such piece
    coverage: Coverage
    now: np.ndarray


def new_partial_mesh(surface: Surface, max_steps: int) -> PartialMesh:
    proposals = len(surface.proposals)
    size = proposals + max_steps
    cells, now = np.zeros((size, 3)), np.zeros(8, np.int64)
    cells[:proposals] = surface.proposals[:, :3]
    now[A] = -1
    now[B] = -1
    now[GATE] = -1
    now[VERTICES] = proposals
    return PartialMesh(
        new_front(max_steps, size),
        cells,
        np.zeros(size, np.int8),
        np.zeros(size, np.int32),
        np.full(size, -1, np.int32),
        new_coverage(surface),
        now,
    )


@kernel
def placed_at(partial: PartialMesh, cell: Vector) -> int:
    for vertex in range(partial.now[VERTICES]):
        if partial.state[vertex] == PLACED and row(partial.cells, vertex) == cell:
            return vertex
    return -1


@kernel
def is_allowed(partial: PartialMesh, vertex: int) -> bool:
    """False if this vertex would make a collapsed or a repeated face."""
    a, b = partial.now[A], partial.now[B]
    if vertex < 0 or partial.state[vertex] != PLACED:
        return True
    return vertex != a and vertex != b and (b < 0 or find_edge(partial.front, a, b, False, vertex) < 0)


@jit
def add_vertex(surface: Surface, partial: PartialMesh, cell: Vector, proposal: int) -> None:
    """Go on with the vertex at `cell`. If there is none yet, `proposal` moves there, or a new one is made (-1)."""
    now = partial.now
    vertex = placed_at(partial, cell)
    now[LAST_WAS_NEW] = vertex < 0
    if vertex < 0:
        vertex = proposal if proposal >= 0 else now[VERTICES]
        now[VERTICES] += proposal < 0
        put(partial.cells[vertex], cell)
        partial.state[vertex] = PLACED
        for other in range(len(surface.proposals)):
            if partial.state[other] == PROPOSED and distance(row(partial.cells, other), cell) < 0.5:
                partial.state[other] = RETIRED
    if now[CORNER] == FIRST:
        now[CORNER], now[A] = SECOND, vertex
        partial.starts[vertex] += 1
    elif now[CORNER] == SECOND:
        now[CORNER], now[B], partial.partner[now[A]] = TIP, vertex, vertex
    else:
        add_face(partial.front, now[A], now[B], vertex, now[GATE])
        a, b = row(partial.cells, now[A]), row(partial.cells, now[B])
        fresh = mark_covered(surface, partial.coverage, a, b, cell)
        now[POINTS_COVERED] += fresh
        now[IDLE_STEPS] = 0 if fresh else now[IDLE_STEPS] + 1
        _next_gate(partial)


@jit
def skip_gate(partial: PartialMesh, action: int) -> None:
    """SKIP or LEAVE. Before a piece has a face, either abandons it."""
    if action == LEAVE:
        leave_piece(partial.front)
    elif partial.now[GATE] >= 0:
        give_up(partial.front, partial.now[GATE])
    partial.now[LAST_WAS_NEW] = -1
    _next_gate(partial)


@jit
def _next_gate(partial: PartialMesh) -> None:
    now = partial.now
    gate = current_gate(partial.front)
    now[CORNER] = FIRST
    now[GATE] = gate
    now[A] = -1
    now[B] = -1
    if gate >= 0:
        now[CORNER] = TIP
        now[A] = partial.front.corners[following(gate)]
        now[B] = partial.front.corners[gate]
