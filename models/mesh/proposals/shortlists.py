"""Each step as a local choice: a shortlist of vertices, and numbers that describe every one of them.

Half of the "new" vertices of a mesh exist already, and most others are corners that the cloud shows. Choosing
among a few of these is learned in minutes, where absolute coordinates take days.
"""

import math
from typing import NamedTuple

import numpy as np

from tercet.models.geometry.blocks import cheapest
from tercet.models.geometry.vectors import Vector, cross, distance, dot, length, minus, plus, put, row, unit
from tercet.models.jit import jit, kernel
from tercet.models.mesh.sequence.front import CLOSED, FACES, STACKED, find_edge, following
from tercet.models.mesh.sequence.walk import FIRST, SECOND, TIP

from . import columns as col
from . import corners
from .partial import (
    CORNER,
    GATE,
    IDLE_STEPS,
    LAST_WAS_NEW,
    PLACED,
    POINTS_COVERED,
    RETIRED,
    VERTICES,
    A,
    B,
    PartialMesh,
    is_allowed,
)
from .support import BARE, HINGES, edge_support, face_support
from .surface import Surface

SHORTLIST = 16
# A step's choices: a listed vertex as it is; a listed proposal nudged elsewhere; then these four.
FREE, SKIP_GATE, LEAVE_PIECE, STOP_MESH = range(2 * SHORTLIST, 2 * SHORTLIST + 4)
CHOICES = 2 * SHORTLIST + 4
SHORTFALL, GAIN, OVERLAP, CONFLICT = range(4)  # columns of Shortlists.checks


class Shortlists(NamedTuple):
    """One row for each step."""

    vertices: np.ndarray  # [S, SHORTLIST] ids in the partial mesh, or -1
    cells: np.ndarray  # [S, SHORTLIST, 3]
    features: np.ndarray  # [S, SHORTLIST, VERTEX_FEATURES]
    step: np.ndarray  # [S, STEP_FEATURES]
    gate: np.ndarray  # [S, 3, 3] cells of a, b and the vertex behind the gate
    allowed: np.ndarray  # [S, CHOICES]
    checks: np.ndarray  # [S, SHORTLIST, 4] what generation needs to keep to the surface


def blank_shortlists(steps: int) -> Shortlists:
    return Shortlists(
        np.zeros((steps, SHORTLIST), np.int64),
        np.zeros((steps, SHORTLIST, 3), np.int64),
        np.zeros((steps, SHORTLIST, col.VERTEX_FEATURES), np.float32),
        np.zeros((steps, col.STEP_FEATURES), np.float32),
        np.zeros((steps, 3, 3), np.int64),
        np.zeros((steps, CHOICES), np.bool_),
        np.zeros((steps, SHORTLIST, 4), np.float32),
    )


@jit
def fill_shortlist(surface: Surface, partial: PartialMesh, out: Shortlists, index: int) -> None:
    """Describe the mesh's next step in row `index`."""
    corner = partial.now[CORNER]
    a = partial.now[A]
    b = partial.now[B]
    gate = partial.now[GATE]
    out.vertices[index] = -1
    out.cells[index] = 0
    out.features[index] = 0
    out.step[index] = 0
    out.gate[index], out.allowed[index], out.checks[index] = 0, False, 0
    hinges = np.zeros((HINGES, 4))
    if corner == FIRST:
        ranked = _lowest_bare(surface, partial)
    else:
        b = b if b >= 0 else a
        behind = partial.front.corners[following(following(gate))] if gate >= 0 else a
        for place, vertex in enumerate((a, b, np.int64(behind))):
            for axis in range(3):
                out.gate[index, place, axis] = partial.cells[vertex, axis]
        support = out.step[index, col.GATE_POINTS :]
        edge_support(surface, partial.coverage, row(partial.cells, a), row(partial.cells, b), support, hinges)
        ranked = _nearest_on_hinges(surface, partial, a, b, hinges)
    _describe_step(surface, partial, row(out.gate[index], 0), row(out.gate[index], 1), hinges, out.step[index])

    for rank, vertex in enumerate(ranked[:SHORTLIST]):
        features = out.features[index, rank]
        checks = out.checks[index, rank]
        c = row(partial.cells, vertex)
        out.vertices[index, rank] = vertex
        put(out.cells[index, rank], c)
        out.allowed[index, rank] = True
        out.allowed[index, SHORTLIST + rank] = partial.state[vertex] != PLACED
        _describe_vertex(surface, partial, vertex, rank, features)
        if corner == FIRST:
            features[col.ABOVE_LOWEST] = math.log1p(c[1] - partial.cells[ranked[0], 1])
            checks[GAIN] = features[col.BARE_WITNESSES]
            continue
        _describe_edge(surface, partial, vertex, a, features[col.EDGE_AC :])
        start = row(partial.cells, a)
        if corner == SECOND:
            support = features[col.EDGE_POINTS :]
            checks[SHORTFALL], checks[GAIN] = edge_support(surface, partial.coverage, start, c, support, hinges)
            continue
        _describe_edge(surface, partial, b, vertex, features[col.EDGE_BC :])
        _describe_shape(surface, partial, vertex, row(out.gate[index], 2), ranked, features[col.SHAPE :])
        checks[SHORTFALL], checks[GAIN], checks[OVERLAP] = face_support(
            surface, partial.coverage, start, row(partial.cells, b), c, features[col.FACE_POINTS :]
        )
        checks[CONFLICT] = features[col.EDGE_AC + col.REPEATS_EDGE] + features[col.EDGE_BC + col.REPEATS_EDGE]
    out.allowed[index, FREE] = True
    out.allowed[index, SKIP_GATE] = out.allowed[index, LEAVE_PIECE] = gate >= 0
    out.allowed[index, STOP_MESH] = corner == FIRST and partial.front.counts[FACES] > 0


@kernel
def _bare_share(surface: Surface, partial: PartialMesh, vertex: int) -> float:
    bare = 0
    if vertex < len(surface.witnesses):
        for slot in range(corners.WITNESSES):
            bare += partial.coverage.cover[surface.witnesses[vertex, slot]] == BARE
    return bare / corners.WITNESSES


@jit
def _cheapest(costs: np.ndarray, count: int) -> np.ndarray:
    best = np.empty(count, np.int64)
    return best[: cheapest(costs, best)]


@jit
def _lowest_bare(surface: Surface, partial: PartialMesh) -> np.ndarray:
    """A piece starts at its lowest vertex."""
    costs = np.full(len(surface.proposals), np.inf)
    for vertex in range(len(costs)):
        if (
            partial.state[vertex] != RETIRED
            and partial.starts[vertex] < 2
            and _bare_share(surface, partial, vertex) > 0
        ):
            x, y, z = row(partial.cells, vertex)
            costs[vertex] = (y * 65536 + z) * 65536 + x
    return _cheapest(costs, SHORTLIST)


@kernel
def _has_open_edge(partial: PartialMesh, vertex: int) -> tuple[bool, int]:
    """And how many faces hold the vertex."""
    edge = partial.front.leaving[vertex]
    found = False
    faces = 0
    while edge >= 0 and faces < 64:
        found |= partial.front.status[edge] != CLOSED
        edge = partial.front.same_start[edge]
        faces = faces + 1
    return found, faces


@jit
def _nearest_on_hinges(surface: Surface, partial: PartialMesh, a: int, b: int, hinges: np.ndarray) -> np.ndarray:
    """Rank vertices by nearness to the gate and to a plane that starts at it. Those along the open rim come first."""
    start = row(partial.cells, a)
    end = row(partial.cells, b)
    front = partial.front
    costs = np.full(partial.now[VERTICES], np.inf)
    for vertex in range(len(costs)):
        if partial.state[vertex] == RETIRED or vertex in (a, b):
            continue
        c = row(partial.cells, vertex)
        least = second = 30.0
        for hinge in range(HINGES):
            if hinges[hinge, 3] > 0:
                normal = row(hinges, hinge)
                misfit = 1 + 2 / hinges[hinge, 3] + (dot(normal, minus(c, start)) / surface.tolerance) ** 4
                if a != b and dot(cross(minus(end, start), minus(c, start)), normal) <= 0:
                    misfit = 30.0
                least, second = min(least, misfit), min(second, max(least, misfit))
        cost = (distance(c, start) + distance(c, end) - 0.7 * distance(start, end) + surface.spacing) * least
        cost *= math.sqrt(second) if a == b else 1.0  # a first edge likes a crease
        if partial.state[vertex] == PLACED:
            cost *= 0.7 if front.leaving[vertex] < 0 or _has_open_edge(partial, vertex)[0] else 6.0
        else:
            cost *= 1 + surface.proposals[vertex, corners.OVERSHOOT] + surface.proposals[vertex, corners.IS_OUTLINE]
        costs[vertex] = cost
    for around, leaving in ((a, True), (b, False)):
        edge = front.leaving[around]
        while edge >= 0 and a != b:
            rim = edge if leaving else following(following(edge))
            other = front.corners[following(rim)] if leaving else front.corners[rim]
            if front.status[rim] != CLOSED:
                costs[other] *= 1e-3
            edge = front.same_start[edge]
    if a == b and partial.partner[a] >= 0:
        costs[partial.partner[a]] = np.inf
    ranked = _cheapest(costs, 2 * SHORTLIST)
    allowed = 0
    for vertex in ranked:
        ranked[allowed] = vertex
        allowed += is_allowed(partial, vertex)
    return ranked[:allowed]


@jit
def _describe_step(
    surface: Surface, partial: PartialMesh, a: Vector, b: Vector, hinges: np.ndarray, out: np.ndarray
) -> None:
    now = partial.now
    points = surface.size
    bare = points - now[POINTS_COVERED]
    counts = partial.front.counts
    out[col.WHICH_CORNER + now[CORNER]] = 1
    out[col.NEW_PIECE] = now[CORNER] == TIP and now[GATE] < 0
    out[col.AFTER_NEW_VERTEX] = now[LAST_WAS_NEW]
    out[col.GATE_LENGTH] = math.log1p(distance(a, b)) / 3
    out[col.IDLE] = math.log1p(now[IDLE_STEPS]) / 2
    likeliest = 0
    for hinge in range(HINGES):
        likeliest = hinge if hinges[hinge, 3] > hinges[likeliest, 3] else likeliest
    put(out[col.GATE_DIRECTION :], unit(minus(b, a)))
    put(out[col.GATE_PLANE :], row(hinges, likeliest))
    out[col.BARE_SHARE] = bare / max(points, 1)
    out[col.BARE_POINTS] = math.log1p(bare) / 5
    out[col.FACES_SO_FAR] = math.log1p(counts[FACES]) / 5
    out[col.OPEN_EDGES] = math.log1p(counts[STACKED]) / 4
    out[col.SIGNED] = surface.signed
    out[col.SPACING] = math.log(surface.spacing)
    out[col.TOLERANCE] = math.log(surface.tolerance)


@kernel
def _describe_vertex(surface: Surface, partial: PartialMesh, vertex: int, rank: int, out: np.ndarray) -> None:
    is_open, faces = _has_open_edge(partial, vertex)
    out[col.IS_PLACED] = partial.state[vertex] == PLACED
    out[col.HAS_OPEN_EDGE] = is_open
    out[col.VALENCE] = math.log1p(faces)
    out[col.RANK] = math.log1p(rank) / 2
    out[col.BARE_WITNESSES] = _bare_share(surface, partial, vertex)
    out[col.NORMALS_SIGNED] = surface.signed
    if vertex < len(surface.proposals):
        proposal = surface.proposals[vertex]
        out[col.IS_OUTLINE] = proposal[corners.IS_OUTLINE]
        out[col.GAP] = proposal[corners.GAP] / 8
        out[col.OVERSHOOT] = proposal[corners.OVERSHOOT]
        out[col.SURROUNDED] = 2 * proposal[corners.SURROUNDED]
        out[col.MEETINGS] = math.log(proposal[corners.MEETINGS]) / 2
        out[col.SMALLEST] = math.log(proposal[corners.SMALLEST]) / 3


@kernel
def _describe_edge(surface: Surface, partial: PartialMesh, start: int, end: int, out: np.ndarray) -> None:
    step = minus(row(partial.cells, end), row(partial.cells, start))
    out[col.LENGTH] = math.log(length(step) / surface.spacing + 0.1) / 2
    out[col.SLOPE] = unit(step)[1]
    out[col.AXES_KEPT] = (step[0] == 0) + (step[1] == 0) + (step[2] == 0)
    out[col.IS_LEVEL] = step[1] == 0
    out[col.REPEATS_EDGE] = find_edge(partial.front, start, end, False, -1) >= 0
    out[col.CLOSES_EDGE] = find_edge(partial.front, end, start, True, -1) >= 0


@kernel
def _describe_shape(
    surface: Surface, partial: PartialMesh, tip: int, behind: Vector, others: np.ndarray, out: np.ndarray
) -> None:
    ids = (partial.now[A], partial.now[B], tip)
    proposals = surface.proposals
    a = row(partial.cells, ids[0])
    b = row(partial.cells, ids[1])
    c = row(partial.cells, tip)
    ab, bc, ca = unit(minus(b, a)), unit(minus(c, b)), unit(minus(a, c))
    area = cross(minus(b, a), minus(c, a))
    normal, old = unit(area), unit(cross(minus(behind, a), minus(b, a)))
    out[col.COSINE_A] = -dot(ab, ca)
    out[col.COSINE_B] = -dot(ab, bc)
    out[col.COSINE_C] = -dot(bc, ca)
    out[col.WIDTH] = math.log(0.1 + length(area) / max(distance(a, b), distance(b, c), distance(c, a))) / 2
    out[col.BEND_COSINE] = dot(normal, old)
    out[col.BEND_SINE] = dot(cross(old, normal), ab)
    out[col.FACES_AN_AXIS] = max(abs(normal[0]), abs(normal[1]), abs(normal[2])) > 0.9999
    out[col.FACES_UP] = normal[1]
    out[col.PARALLELOGRAM] = 1 / (1 + distance(c, minus(plus(a, b, 1.0), behind)))
    out[col.RIGHT_ANGLE] = min(abs(out[col.COSINE_A]), abs(out[col.COSINE_B]), abs(out[col.COSINE_C])) < 0.03
    inward = cross(normal, bc), cross(normal, ca), cross(normal, ab)
    for other in others:  # vertices that the face would swallow, or pass with an edge
        place = row(partial.cells, other)
        if other != tip and abs(dot(minus(place, a), normal)) < surface.tolerance:
            depth = min(dot(minus(place, c), inward[0]), dot(minus(place, c), inward[1]))
            if min(depth, dot(minus(place, a), inward[2])) > -0.6 and distance(place, c) > 1.5:
                if partial.state[other] == PLACED:
                    out[col.HOLDS_PLACED] = min(out[col.HOLDS_PLACED] + 1, 2)
                else:
                    doubt = proposals[other, corners.OVERSHOOT] + 2 * proposals[other, corners.IS_OUTLINE]
                    column = col.HOLDS_PROPOSAL if depth > 0.6 else col.PASSES_PROPOSAL
                    out[column] = max(out[column], 2 * math.exp(-doubt - 3 * proposals[other, corners.SURROUNDED]))
    for corner in range(3):  # edges of earlier faces that run into this one
        edge = partial.front.leaving[ids[corner]]
        origin = row(partial.cells, ids[corner])
        while edge >= 0:
            for other in (partial.front.corners[following(edge)], partial.front.corners[following(following(edge))]):
                offset = minus(row(partial.cells, other), origin)
                within = min(dot(offset, inward[(corner + 1) % 3]), dot(offset, inward[(corner + 2) % 3])) > 0.6
                if within and abs(dot(offset, normal)) < surface.tolerance:
                    out[col.HOLDS_EDGE] = 1
            edge = partial.front.same_start[edge]
