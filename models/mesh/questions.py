"""Each step as a local question: a shortlist of vertices, and numbers that describe every one of them.

Half of the "new" vertices of a mesh exist already, and most others are corners that the cloud shows. Choosing
among a few of these is learned in minutes, where absolute coordinates take days.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import jit, kernel
from . import corners
from .blocks import cheapest
from .evidence import BARE, EDGE_EVIDENCE, FACE_EVIDENCE, HINGES, weigh_edge, weigh_face
from .front import CLOSED, FACES, STACKED, find_edge, following
from .scaffold import Scaffold
from .site import (
    GATE,
    IDLE_STEPS,
    LAST_WAS_NEW,
    PLACED,
    POINTS_COVERED,
    QUESTION,
    RETIRED,
    VERTICES,
    A,
    B,
    Site,
    is_allowed,
)
from .vectors import Vector, cross, distance, dot, length, minus, plus, row, unit
from .walk import FIRST, SECOND, TIP

SHORTLIST = 16
# A step's choices: a listed vertex as it is; a listed proposal nudged elsewhere; then these four.
FREE, SKIP_GATE, LEAVE_PIECE, STOP_MESH = range(2 * SHORTLIST, 2 * SHORTLIST + 4)
CHOICES = 2 * SHORTLIST + 4

# Where each group of numbers starts in a listed vertex's description.
_EDGE_AC, _EDGE_BC, _SHAPE, _FACE_POINTS = 13, 19, 25, 39
_EDGE_POINTS = _FACE_POINTS + FACE_EVIDENCE
VERTEX_FEATURES = _EDGE_POINTS + EDGE_EVIDENCE
STEP_FEATURES = 20 + EDGE_EVIDENCE
SHORTFALL, GAIN, OVERLAP, CONFLICT = range(4)  # columns of Questions.checks


class Questions(NamedTuple):
    """One row for each step."""

    vertices: np.ndarray  # [S, SHORTLIST] ids on the site, or -1
    cells: np.ndarray  # [S, SHORTLIST, 3]
    features: np.ndarray  # [S, SHORTLIST, VERTEX_FEATURES]
    step: np.ndarray  # [S, STEP_FEATURES]
    gate: np.ndarray  # [S, 3, 3] cells of a, b and the vertex behind the gate
    allowed: np.ndarray  # [S, CHOICES]
    checks: np.ndarray  # [S, SHORTLIST, 4] what generation needs to keep to the surface


@jit
def blank_questions(steps: int) -> Questions:
    return Questions(
        np.zeros((steps, SHORTLIST), np.int64),
        np.zeros((steps, SHORTLIST, 3), np.int64),
        np.zeros((steps, SHORTLIST, VERTEX_FEATURES), np.float32),
        np.zeros((steps, STEP_FEATURES), np.float32),
        np.zeros((steps, 3, 3), np.int64),
        np.zeros((steps, CHOICES), np.bool_),
        np.zeros((steps, SHORTLIST, 4), np.float32),
    )


@jit
def ask(scaffold: Scaffold, site: Site, out: Questions, index: int) -> None:
    """Write the site's present question to row `index`."""
    question, a, b, gate = site.now[QUESTION], site.now[A], site.now[B], site.now[GATE]
    out.vertices[index], out.cells[index], out.features[index], out.step[index] = -1, 0, 0, 0
    out.gate[index], out.allowed[index], out.checks[index] = 0, False, 0
    hinges = np.zeros((HINGES, 4))
    if question == FIRST:
        ranked = _lowest_bare(scaffold, site)
    else:
        b = b if b >= 0 else a
        behind = site.front.corners[following(following(gate))] if gate >= 0 else a
        for corner, vertex in enumerate((a, b, np.int64(behind))):
            for axis in range(3):
                out.gate[index, corner, axis] = site.cells[vertex, axis]
        weigh_edge(scaffold, site.survey, row(site.cells, a), row(site.cells, b), out.step[index, 20:], hinges)
        ranked = _nearest_on_hinges(scaffold, site, a, b, hinges)
    _describe_step(scaffold, site, row(out.gate[index], 0), row(out.gate[index], 1), hinges, out.step[index])

    for rank, vertex in enumerate(ranked[:SHORTLIST]):
        features, checks, c = out.features[index, rank], out.checks[index, rank], row(site.cells, vertex)
        out.vertices[index, rank], out.cells[index, rank] = vertex, (int(c[0]), int(c[1]), int(c[2]))
        out.allowed[index, rank], out.allowed[index, SHORTLIST + rank] = True, site.state[vertex] != PLACED
        _describe_vertex(scaffold, site, vertex, rank, features)
        if question == FIRST:
            features[12] = math.log1p(c[1] - site.cells[ranked[0], 1])
            checks[GAIN] = features[9]
            continue
        _describe_edge(scaffold, site, vertex, a, features[_EDGE_AC:])
        start = row(site.cells, a)
        if question == SECOND:
            evidence = features[_EDGE_POINTS:]
            checks[SHORTFALL], checks[GAIN] = weigh_edge(scaffold, site.survey, start, c, evidence, hinges)
            continue
        _describe_edge(scaffold, site, b, vertex, features[_EDGE_BC:])
        _describe_shape(scaffold, site, vertex, row(out.gate[index], 2), ranked, features[_SHAPE:])
        checks[SHORTFALL], checks[GAIN], checks[OVERLAP] = weigh_face(
            scaffold, site.survey, start, row(site.cells, b), c, features[_FACE_POINTS:]
        )
        checks[CONFLICT] = features[_EDGE_AC + 4] + features[_EDGE_BC + 4]
    out.allowed[index, FREE] = True
    out.allowed[index, SKIP_GATE] = out.allowed[index, LEAVE_PIECE] = gate >= 0
    out.allowed[index, STOP_MESH] = question == FIRST and site.front.counts[FACES] > 0


@kernel
def _bare_share(scaffold: Scaffold, site: Site, vertex: int) -> float:
    bare = 0
    if vertex < len(scaffold.witnesses):
        for slot in range(corners.WITNESSES):
            bare += site.survey.cover[scaffold.witnesses[vertex, slot]] == BARE
    return bare / corners.WITNESSES


@jit
def _cheapest(costs: np.ndarray, count: int) -> np.ndarray:
    best = np.empty(count, np.int64)
    return best[: cheapest(costs, best)]


@jit
def _lowest_bare(scaffold: Scaffold, site: Site) -> np.ndarray:
    """A piece starts at its lowest vertex."""
    costs = np.full(len(scaffold.proposals), np.inf)
    for vertex in range(len(costs)):
        if site.state[vertex] != RETIRED and site.starts[vertex] < 2 and _bare_share(scaffold, site, vertex) > 0:
            x, y, z = row(site.cells, vertex)
            costs[vertex] = (y * 65536 + z) * 65536 + x
    return _cheapest(costs, SHORTLIST)


@kernel
def _has_open_edge(site: Site, vertex: int) -> tuple[bool, int]:
    """And how many faces hold the vertex."""
    edge, found, faces = site.front.leaving[vertex], False, 0
    while edge >= 0 and faces < 64:
        found |= site.front.status[edge] != CLOSED
        edge, faces = site.front.same_start[edge], faces + 1
    return found, faces


@jit
def _nearest_on_hinges(scaffold: Scaffold, site: Site, a: int, b: int, hinges: np.ndarray) -> np.ndarray:
    """Rank vertices by nearness to the gate and to a plane that starts at it. Those along the open rim come first."""
    start, end, front = row(site.cells, a), row(site.cells, b), site.front
    costs = np.full(site.now[VERTICES], np.inf)
    for vertex in range(len(costs)):
        if site.state[vertex] == RETIRED or vertex in (a, b):
            continue
        c = row(site.cells, vertex)
        least = second = 30.0
        for hinge in range(HINGES):
            if hinges[hinge, 3] > 0:
                normal = row(hinges, hinge)
                misfit = 1 + 2 / hinges[hinge, 3] + (dot(normal, minus(c, start)) / scaffold.tolerance) ** 4
                if a != b and dot(cross(minus(end, start), minus(c, start)), normal) <= 0:
                    misfit = 30.0
                least, second = min(least, misfit), min(second, max(least, misfit))
        cost = (distance(c, start) + distance(c, end) - 0.7 * distance(start, end) + scaffold.spacing) * least
        cost *= math.sqrt(second) if a == b else 1.0  # a first edge likes a crease
        if site.state[vertex] == PLACED:
            cost *= 0.7 if front.leaving[vertex] < 0 or _has_open_edge(site, vertex)[0] else 6.0
        else:
            cost *= 1 + scaffold.proposals[vertex, corners.OVERSHOOT] + scaffold.proposals[vertex, corners.IS_OUTLINE]
        costs[vertex] = cost
    for around, leaving in ((a, True), (b, False)):
        edge = front.leaving[around]
        while edge >= 0 and a != b:
            rim = edge if leaving else following(following(edge))
            other = front.corners[following(rim)] if leaving else front.corners[rim]
            if front.status[rim] != CLOSED:
                costs[other] *= 1e-3
            edge = front.same_start[edge]
    if a == b and site.partner[a] >= 0:
        costs[site.partner[a]] = np.inf
    ranked = _cheapest(costs, 2 * SHORTLIST)
    return ranked[np.array([is_allowed(site, vertex) for vertex in ranked], np.bool_)]


@jit
def _describe_step(scaffold: Scaffold, site: Site, a: Vector, b: Vector, hinges: np.ndarray, out: np.ndarray) -> None:
    now, points = site.now, scaffold.size
    out[now[QUESTION]] = 1
    out[3], out[4], out[5] = now[QUESTION] == TIP and now[GATE] < 0, now[LAST_WAS_NEW], math.log1p(distance(a, b)) / 3
    out[6:9] = unit(minus(b, a))
    out[9:12] = row(hinges, hinges[:, 3].argmax())
    bare = points - now[POINTS_COVERED]
    out[12], out[13], out[14] = bare / max(points, 1), math.log1p(bare) / 5, math.log1p(now[IDLE_STEPS]) / 2
    out[15], out[16] = math.log1p(site.front.counts[FACES]) / 5, math.log1p(site.front.counts[STACKED]) / 4
    out[17], out[18], out[19] = scaffold.signed, math.log(scaffold.spacing), math.log(scaffold.tolerance)


@kernel
def _describe_vertex(scaffold: Scaffold, site: Site, vertex: int, rank: int, out: np.ndarray) -> None:
    is_open, faces = _has_open_edge(site, vertex)
    out[0], out[1], out[2] = site.state[vertex] == PLACED, is_open, math.log1p(faces)
    out[9], out[10], out[11] = _bare_share(scaffold, site, vertex), math.log1p(rank) / 2, scaffold.signed
    if vertex < len(scaffold.proposals):
        proposal = scaffold.proposals[vertex]
        out[3], out[4], out[5] = proposal[corners.IS_OUTLINE], proposal[corners.GAP] / 8, proposal[corners.OVERSHOOT]
        out[6], out[7] = math.log(proposal[corners.MEETINGS]) / 2, math.log(proposal[corners.SMALLEST]) / 3
        out[8] = 2 * proposal[corners.SURROUNDED]


@kernel
def _describe_edge(scaffold: Scaffold, site: Site, start: int, end: int, out: np.ndarray) -> None:
    step = minus(row(site.cells, end), row(site.cells, start))
    out[0], out[1] = math.log(length(step) / scaffold.spacing + 0.1) / 2, unit(step)[1]
    out[2], out[3] = (step[0] == 0) + (step[1] == 0) + (step[2] == 0), step[1] == 0
    out[4] = find_edge(site.front, start, end, False, -1) >= 0  # a second face on the same side of this edge
    out[5] = find_edge(site.front, end, start, True, -1) >= 0  # it would close an open edge


@kernel
def _describe_shape(
    scaffold: Scaffold, site: Site, tip: int, behind: Vector, others: np.ndarray, out: np.ndarray
) -> None:
    ids = site.now[A], site.now[B], tip
    a, b, c = row(site.cells, ids[0]), row(site.cells, ids[1]), row(site.cells, tip)
    ab, bc, ca = unit(minus(b, a)), unit(minus(c, b)), unit(minus(a, c))
    area = cross(minus(b, a), minus(c, a))
    normal, old = unit(area), unit(cross(minus(behind, a), minus(b, a)))
    out[0], out[1], out[2] = -dot(ab, ca), -dot(ab, bc), -dot(bc, ca)
    out[3] = math.log(0.1 + length(area) / max(distance(a, b), distance(b, c), distance(c, a))) / 2  # its width
    out[4], out[5] = dot(normal, old), dot(cross(old, normal), ab)
    out[6], out[7] = max(abs(normal[0]), abs(normal[1]), abs(normal[2])) > 0.9999, normal[1]
    out[8] = 1 / (1 + distance(c, minus(plus(a, b, 1.0), behind)))  # does it finish a parallelogram?
    out[9] = min(abs(out[0]), abs(out[1]), abs(out[2])) < 0.03
    inward = cross(normal, bc), cross(normal, ca), cross(normal, ab)
    for other in others:  # vertices that the face would swallow, or pass with an edge
        place = row(site.cells, other)
        if other != tip and abs(dot(minus(place, a), normal)) < scaffold.tolerance:
            depth = min(dot(minus(place, c), inward[0]), dot(minus(place, c), inward[1]))
            if min(depth, dot(minus(place, a), inward[2])) > -0.6 and distance(place, c) > 1.5:
                if site.state[other] == PLACED:
                    out[10] = min(out[10] + 1, 2)
                else:
                    doubt = (
                        scaffold.proposals[other, corners.OVERSHOOT] + 2 * scaffold.proposals[other, corners.IS_OUTLINE]
                    )
                    sure = math.exp(-doubt - 3 * scaffold.proposals[other, corners.SURROUNDED])
                    out[11 + (depth > 0.6)] = max(out[11 + (depth > 0.6)], 2 * sure)
    for corner in range(3):  # edges of earlier faces that run into this one
        edge, origin = site.front.leaving[ids[corner]], row(site.cells, ids[corner])
        while edge >= 0:
            for other in (site.front.corners[following(edge)], site.front.corners[following(following(edge))]):
                offset = minus(row(site.cells, other), origin)
                within = min(dot(offset, inward[(corner + 1) % 3]), dot(offset, inward[(corner + 2) % 3])) > 0.6
                out[13] = max(out[13], within and abs(dot(offset, normal)) < scaffold.tolerance)
            edge = site.front.same_start[edge]
