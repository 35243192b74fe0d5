"""Collapse the edges of all of an asset's parts in one order, so that its faces go where pictures need them."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import grow
from tercet.models.geometry.edges import CROWDED, OPEN, twin_edges
from tercet.models.geometry.simplify.collapse import Tick, vanishing_faces
from tercet.models.geometry.simplify.guard import Patch, added_slivers, gather, open_patch
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import Vector, cross, distance, dot, minus, plus, put, row, scaled
from tercet.models.jit import kernel

from .contacts import ALL_OTHERS, pokes
from .quadrics import Wedges, add_variance, merge

EVENNESS = 1e-9  # times an edge's squared length: where collapses cost nothing, the short edges go first


class Work(NamedTuple):
    """All parts as one mesh in the unit cube."""

    vertices: np.ndarray  # [V, 3]
    quadrics: np.ndarray  # [V, 4, 4]
    pieces: np.ndarray  # [V]
    contacts: np.ndarray  # [V] see contacts.py
    origins: np.ndarray  # [V] the input's vertex that each stands for
    faces: np.ndarray  # [F, 3]
    parts: np.ndarray  # [F]
    wedges: Wedges
    copies: np.ndarray  # [parts] how often each is drawn
    piece_costs: np.ndarray  # [pieces] of leaving each out

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.vertices, self.faces)

    @property
    def drawn(self) -> int:
        return int(self.copies[self.parts].sum())

    def keeping(self, alive: np.ndarray) -> "Work":
        """Only the faces that are `alive` [F], and their vertices."""
        faces = self.faces[alive]
        used = np.zeros(len(self.vertices), bool)
        used[faces] = True
        return self._replace(
            **{name: getattr(self, name)[used] for name in ("vertices", "quadrics", "pieces", "contacts", "origins")},
            faces=(np.cumsum(used) - 1)[faces],
            parts=self.parts[alive],
            wedges=self.wedges._replace(corners=self.wedges.corners[alive]),
        )


class Round(NamedTuple):
    edges: np.ndarray  # [E] half-edges, the cheapest first
    places: np.ndarray  # [E, 3]
    twins: np.ndarray  # [3F]
    on_border: np.ndarray  # [V]
    locked: np.ndarray  # [V] by a collapse of this round
    left: np.ndarray  # [parts] faces
    quadric: np.ndarray  # [4, 4] scratch


def collapse_parts(work: Work, faces: int, most_cost: float = np.inf, tick: Tick = None) -> Work:
    """Down to `faces` drawn faces, unless the rest cost over `most_cost` or are a part's last. Spoils `work`."""
    while work.drawn > faces:
        before = len(work.faces)
        work = _one_round(work, faces, most_cost)
        if tick:
            tick(work.drawn)
        if len(work.faces) == before:
            if most_cost < np.inf or (work.contacts & ALL_OTHERS == ALL_OTHERS).all():
                break
            work.contacts[:] |= ALL_OTHERS  # the budget comes first
    return work


def _one_round(work: Work, faces: int, most_cost: float) -> Work:
    """Takes the cheapest edges that share no vertex, and the pieces that are cheaper still."""
    twins = twin_edges(work.faces)
    patch = open_patch(work.mesh, twins)
    work = work._replace(vertices=patch.tree.vertices, faces=patch.tree.faces)
    ends = np.stack([work.faces.ravel(), work.faces[:, [1, 2, 0]].ravel()], 1)
    on_border, locked = np.zeros((2, len(work.vertices)), bool)
    on_border[ends[twins == OPEN]] = True
    locked[ends[twins == CROWDED]] = True
    edges = np.flatnonzero((twins > np.arange(len(twins))) | (twins == OPEN))
    left = np.bincount(work.parts, minlength=len(work.copies))
    whole = Round(edges, np.empty((len(edges), 3)), twins, on_border, locked, left, np.empty((4, 4)))
    costs = np.empty(len(edges))
    _price(work, whole, costs)

    excess = work.drawn - faces
    quota = min(len(edges) // (5 if excess > faces else 12), excess) + 1
    order = np.argsort(costs)
    order = order[costs[order] <= most_cost]
    gone = tried = 0
    allowed = most_cost
    # Edges that must stay are cheap again in every round, so dearer ones get a turn until some have gone.
    while tried < len(order) and gone < min(excess, 1 + quota // 4):
        turn = order[tried : tried + quota]
        tried += quota
        allowed = costs[turn[-1]]
        some = whole._replace(edges=edges[turn], places=whole.places[turn])
        gone += _collapse(patch, work, some, excess - gone, min(2 * allowed, most_cost))
    work = work.keeping(work.faces[:, 0] >= 0)
    return _without_cheap_pieces(work, allowed if gone else most_cost, excess - gone, gone == 0)


def _without_cheap_pieces(work: Work, allowed: float, excess: int, only_one: bool) -> Work:
    """Leave out pieces that cost less than `allowed` for each pair of their faces. Every part keeps some faces."""
    pieces = work.pieces[work.faces[:, 0]]
    sizes = np.bincount(pieces, minlength=len(work.piece_costs))
    costs = np.where(sizes > 0, work.piece_costs / sizes.clip(1) * 2, np.inf)
    cheap = np.argsort(costs)[: np.count_nonzero(costs < allowed)]
    if not len(cheap) or excess <= 0:
        return work
    by_piece = np.argsort(pieces, kind="stable")
    starts = np.cumsum(sizes) - sizes
    left = np.bincount(work.parts, minlength=len(work.copies))
    alive = np.ones(len(pieces), bool)
    for piece in cheap:
        own = by_piece[starts[piece] : starts[piece] + sizes[piece]]
        lost = np.bincount(work.parts[own], minlength=len(left))
        if (lost < left).all():
            alive[own] = False
            left -= lost
            excess -= lost @ work.copies
            if excess <= 0 or only_one:
                break
    return work.keeping(alive)


@kernel
def _wedges_at(work: Work, edge: int, number: int) -> tuple[int, int]:
    """At the start and the end of a half-edge."""
    corners = work.wedges.corners
    return corners[edge // 3, edge % 3, number], corners[edge // 3, (edge + 1) % 3, number]


@kernel
def _sum_quadrics(work: Work, edge: int, twin: int, quadric: np.ndarray) -> None:
    """Of the edge's ends, and of the wedges that its collapse merges."""
    a, b = work.faces[edge // 3, edge % 3], work.faces[edge // 3, (edge + 1) % 3]
    for i in range(4):
        for j in range(4):
            quadric[i, j] = work.quadrics[a, i, j] + work.quadrics[b, i, j]
    for number, width in enumerate(work.wedges.widths):
        at_a, at_b = _wedges_at(work, edge, number)
        add_variance(work.wedges, at_a, at_b, width, quadric)
        if twin >= 0:
            other_b, other_a = _wedges_at(work, twin, number)
            if other_a != at_a or other_b != at_b:
                add_variance(work.wedges, other_a, other_b, width, quadric)


@kernel
def _cost(quadric: np.ndarray, place: Vector) -> float:
    pushed = dot(row(quadric, 0), place), dot(row(quadric, 1), place), dot(row(quadric, 2), place)
    return max(dot(plus(pushed, row(quadric, 3), 2.0), place) + quadric[3, 3], 0.0)


@kernel
def _price(work: Work, whole: Round, costs: np.ndarray) -> None:
    quadric = whole.quadric
    for index, edge in enumerate(whole.edges):
        _sum_quadrics(work, edge, whole.twins[edge], quadric)
        a = row(work.vertices, work.faces[edge // 3, edge % 3])
        b = row(work.vertices, work.faces[edge // 3, (edge + 1) % 3])
        x, y, z = row(quadric, 0), row(quadric, 1), row(quadric, 2)
        pull = 1e-4 * (x[0] + y[1] + z[2]) + 1e-30  # to the middle of the edge, where the quadric leaves it free
        x, y, z = (x[0] + pull, x[1], x[2]), (y[0], y[1] + pull, y[2]), (z[0], z[1], z[2] + pull)
        place = scaled(plus(a, b, 1.0), 0.5)
        for _ in range(2):  # the second solve takes out the pull's bias at a sharp corner
            wanted = minus(scaled(place, pull), row(quadric, 3))
            place = dot(wanted, cross(y, z)), dot(wanted, cross(z, x)), dot(wanted, cross(x, y))
            place = scaled(place, 1 / dot(x, cross(y, z)))
        for end in (a, b):  # the author's own vertex, where that is as good
            if _cost(quadric, end) <= _cost(quadric, place) + 1e-14:
                place = end
        costs[index] = _cost(quadric, place) + EVENNESS * dot(minus(a, b), minus(a, b))
        put(whole.places[index], place)


@kernel
def _collapse(patch: Patch, work: Work, turn: Round, excess: int, allowed: float) -> int:
    """Returns how many drawn faces went."""
    gone = 0
    for index, edge in enumerate(turn.edges):
        face, twin = edge // 3, turn.twins[edge]
        a, b = work.faces[face, edge % 3], work.faces[face, (edge + 1) % 3]
        if gone >= excess:
            break
        if work.faces[face, 0] < 0 or turn.locked[a] or turn.locked[b]:
            continue
        part, other_part = work.parts[face], work.parts[twin // 3 if twin >= 0 else face]
        if min(turn.left[part], turn.left[other_part]) <= 2:
            continue
        size = gather(patch, gather(patch, np.int64(0), a, a, b), b, a, b)
        if not vanishing_faces(patch, size, a, b, turn.on_border[a] and turn.on_border[b]):
            continue
        _sum_quadrics(work, edge, twin, turn.quadric)
        for attempt in range(3):
            place = row(turn.places, index) if attempt == 0 else row(work.vertices, a if attempt == 1 else b)
            if attempt and (place == row(turn.places, index) or _cost(turn.quadric, place) > allowed):
                continue
            if added_slivers(patch, size, a, place) < np.inf and _is_clear(patch, work, size, a, b, place):
                _merge_wedges(patch, work, size, edge, twin)
                _merge_vertices(patch, work, size, a, b, place, turn.quadric)
                turn.locked[a] = turn.locked[b] = True
                turn.left[part] -= 1
                turn.left[other_part] -= twin >= 0
                gone += work.copies[part] + (twin >= 0) * work.copies[other_part]
                break
    return gone


@kernel
def _is_clear(patch: Patch, work: Work, size: int, a: int, b: int, place: Vector) -> bool:
    """If so, `a` has taken over the contacts of `b`."""
    own = work.contacts[a]
    work.contacts[a] |= work.contacts[b]
    for slot in range(size):
        patch.marked[patch.changed[slot]] = True
    crosses = pokes(patch, size, a, place, work.pieces, work.contacts)
    for slot in range(size):
        patch.marked[patch.changed[slot]] = False
    if crosses:
        work.contacts[a] = own
    return not crosses


@kernel
def _merge_wedges(patch: Patch, work: Work, size: int, edge: int, twin: int) -> None:
    corners = work.wedges.corners
    for number, width in enumerate(work.wedges.widths):
        for half in (edge, twin if twin >= 0 else edge):
            kept, lost = _wedges_at(work, half, number)
            if kept != lost:
                merge(work.wedges, kept, lost, width)
                for slot in range(size):
                    for corner in range(3):
                        if corners[patch.changed[slot], corner, number] == lost:
                            corners[patch.changed[slot], corner, number] = kept


@kernel
def _merge_vertices(patch: Patch, work: Work, size: int, a: int, b: int, place: Vector, quadric: np.ndarray) -> None:
    if distance(place, row(work.vertices, b)) < distance(place, row(work.vertices, a)):
        work.origins[a] = work.origins[b]
    put(work.vertices[a], place)
    for i in range(4):
        for j in range(4):
            work.quadrics[a, i, j] = quadric[i, j]
    for slot in range(size):
        face = patch.changed[slot]
        for corner in range(3):
            work.faces[face, corner] = patch.becomes[slot, corner]
        if work.faces[face, 0] >= 0:
            grow(patch.tree, face)
