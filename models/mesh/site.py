"""The building site: a mesh that grows over a scaffold, one answer at a time. Training and generation share it."""

from typing import NamedTuple

import numpy as np

from ..jit import jit, kernel
from .evidence import Survey, mark_covered, new_survey
from .front import Front, add_face, current_gate, find_edge, following, give_up, leave_piece, new_front
from .scaffold import Scaffold
from .vectors import Vector, distance, row
from .walk import FIRST, LEAVE, SECOND, TIP

PROPOSED, PLACED, RETIRED = 0, 1, 2  # a vertex
QUESTION, A, B, GATE, VERTICES, POINTS_COVERED, LAST_WAS_NEW, IDLE_STEPS = range(8)  # entries of Site.now


class Site(NamedTuple):
    front: Front
    cells: np.ndarray  # [V, 3] the scaffold's proposals, then vertices placed freely
    state: np.ndarray  # [V] PROPOSED, PLACED or RETIRED
    starts: np.ndarray  # [V] how often a piece was begun here
    partner: np.ndarray  # [V] the second vertex of the last such piece
    survey: Survey
    now: np.ndarray


@jit
def new_site(scaffold: Scaffold, max_steps: int) -> Site:
    proposals = len(scaffold.proposals)
    size = proposals + max_steps
    cells, now = np.zeros((size, 3)), np.zeros(8, np.int64)
    cells[:proposals] = scaffold.proposals[:, :3]
    now[A], now[B], now[GATE], now[VERTICES] = -1, -1, -1, proposals
    return Site(
        new_front(max_steps, size),
        cells,
        np.zeros(size, np.int8),
        np.zeros(size, np.int32),
        np.full(size, -1, np.int32),
        new_survey(scaffold),
        now,
    )


@kernel
def placed_at(site: Site, cell: Vector) -> int:
    for vertex in range(site.now[VERTICES]):
        if site.state[vertex] == PLACED and row(site.cells, vertex) == cell:
            return vertex
    return -1


@kernel
def is_allowed(site: Site, vertex: int) -> bool:
    """False if this answer would make a collapsed or a repeated face."""
    a, b = site.now[A], site.now[B]
    if vertex < 0 or site.state[vertex] != PLACED:
        return True
    return vertex != a and vertex != b and (b < 0 or find_edge(site.front, a, b, False, vertex) < 0)


@jit
def answer_vertex(scaffold: Scaffold, site: Site, cell: Vector, proposal: int) -> None:
    """Answer with the vertex at `cell`. If there is none yet, `proposal` moves there, or a new one is made (-1)."""
    now, vertex = site.now, placed_at(site, cell)
    now[LAST_WAS_NEW] = vertex < 0
    if vertex < 0:
        vertex = proposal if proposal >= 0 else now[VERTICES]
        now[VERTICES] += proposal < 0
        site.cells[vertex], site.state[vertex] = cell, PLACED
        for other in range(len(scaffold.proposals)):
            if site.state[other] == PROPOSED and distance(row(site.cells, other), cell) < 0.5:
                site.state[other] = RETIRED
    if now[QUESTION] == FIRST:
        now[QUESTION], now[A] = SECOND, vertex
        site.starts[vertex] += 1
    elif now[QUESTION] == SECOND:
        now[QUESTION], now[B], site.partner[now[A]] = TIP, vertex, vertex
    else:
        add_face(site.front, now[A], now[B], vertex, now[GATE])
        a, b = row(site.cells, now[A]), row(site.cells, now[B])
        fresh = mark_covered(scaffold, site.survey, a, b, cell)
        now[POINTS_COVERED] += fresh
        now[IDLE_STEPS] = 0 if fresh else now[IDLE_STEPS] + 1
        _next_question(site)


@jit
def answer_none(site: Site, answer: int) -> None:
    """SKIP or LEAVE. Before a piece has a face, either abandons it."""
    if answer == LEAVE:
        leave_piece(site.front)
    elif site.now[GATE] >= 0:
        give_up(site.front, site.now[GATE])
    site.now[LAST_WAS_NEW] = -1
    _next_question(site)


@jit
def _next_question(site: Site) -> None:
    now, gate = site.now, current_gate(site.front)
    now[QUESTION], now[GATE], now[A], now[B] = FIRST, gate, -1, -1
    if gate >= 0:
        now[QUESTION], now[A], now[B] = TIP, site.front.corners[following(gate)], site.front.corners[gate]
