"""Fewer faces by collapsing edges in the order of their quadric error (Garland and Heckbert), under the guard."""

from collections.abc import Callable

import numpy as np

from tercet.models.geometry.bvh import Tree, build_tree, corners_of
from tercet.models.geometry.crossings import crossing_faces, ids_of
from tercet.models.geometry.edges import CROWDED, OPEN, twin_edges
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import Vector, cross, dot, length, minus, plus, row, scaled, unit
from tercet.models.jit import kernel

from .guard import CLEARANCE, Patch, added_slivers, gather, open_patch, try_edit

EVENNESS = 1e-6  # where collapses cost nothing, this makes the short edges go first

Tick = Callable[[int], None] | None  # told the number of faces, as it falls


def collapse_edges(
    mesh: Mesh,
    faces: int,
    most_cost: float = np.inf,
    sliver_toll: float = 0.0,
    tick: Tick = None,
    untangle: bool = False,
    weights: np.ndarray | None = None,
) -> Mesh:
    """Down to `faces` faces, unless every collapse left is unsound or dearer than `most_cost`.

    A cost is area times squared distance to `mesh`, times the `weights` [F] of the faces.
    A new sliver adds `sliver_toll` times the round's usual cost.
    With `untangle`, faces that cross or nearly touch are collapsed unguarded, which mostly frees them.
    """
    if len(mesh.faces) <= faces:
        return mesh
    weights = np.ones(len(mesh.faces)) if weights is None else weights
    if len(mesh.faces) > 200_000:  # neighbours in space become neighbours in memory
        by_place = build_tree(mesh).order
        ordered, weights = mesh.faces[by_place], weights[by_place]
        used = ordered.ravel()[np.sort(np.unique(ordered, return_index=True)[1])]
        numbers = np.empty(len(mesh.vertices), np.int64)
        numbers[used] = np.arange(len(used))
        mesh = Mesh(mesh.vertices[used], numbers[ordered])
    twins, quadrics = twin_edges(mesh.faces), np.zeros((len(mesh.vertices), 4, 4))
    patch = open_patch(mesh, twins)
    _add_planes(patch.tree, twins, np.sqrt(weights), quadrics)
    while len(mesh.faces) > faces:
        tree, count = patch.tree, len(mesh.faces)
        edges = np.stack([tree.faces.ravel(), tree.faces[:, [1, 2, 0]].ravel()], 1)
        if untangle:
            patch.lenient[:] = crossing_faces(mesh, CLEARANCE)
        on_border, locked = np.zeros((2, len(quadrics)), bool)
        on_border[edges[twins == OPEN]], locked[edges[twins == CROWDED]] = True, True
        edges = edges[(twins > np.arange(len(twins))) | (twins == OPEN)]
        costs, places = priced(tree.vertices, quadrics, edges)
        # A round takes the cheapest edges that share no vertex; then costs are renewed.
        quota = min(len(edges) // (3 if count > 2 * faces + 4000 else 8), count - faces) + 1
        order = np.argsort(costs)
        order, gone = order[costs[order] <= most_cost], 0
        toll = sliver_toll * costs[order[:quota]].max(initial=0)
        while len(order):
            allowed = min(2 * costs[order[:quota]].max() if quota < 2 * len(order) else np.inf, most_cost)
            turn = order[costs[order] <= allowed]
            rules = quota, count - faces - gone, allowed, toll
            gone += collapse_these(patch, quadrics, edges[turn], places[turn], *rules, on_border, locked)
            if gone >= min(count - faces, 1 + quota // 8) or allowed == most_cost:
                break
            quota *= 2
        alive, used = tree.faces[:, 0] >= 0, np.zeros(len(quadrics), bool)
        if alive.all():
            break
        used[tree.faces[alive]] = True
        mesh, quadrics = Mesh(tree.vertices[used], (np.cumsum(used) - 1)[tree.faces[alive]]), quadrics[used]
        twins = twin_edges(mesh.faces)
        patch = open_patch(mesh, twins)
        if tick:
            tick(len(mesh.faces))
    return mesh


def plane_quadrics(mesh: Mesh, twins: np.ndarray) -> np.ndarray:
    """[V, 4, 4]"""
    quadrics = np.zeros((len(mesh.vertices), 4, 4))
    _add_planes(build_tree(mesh), twins, np.ones(len(mesh.faces)), quadrics)
    return quadrics


def priced(vertices: np.ndarray, quadrics: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost [E] of collapsing each of `edges` [E, 2], and the best place [E, 3] for its vertex."""
    costs = np.empty(len(edges))
    places = np.empty((len(edges), 3))
    _price(vertices, quadrics, edges, costs, places)
    return costs, places


@kernel
def _add_planes(tree: Tree, twins: np.ndarray, scales: np.ndarray, quadrics: np.ndarray) -> None:
    """Each vertex gets the planes of its faces, and walls along open edges and the rims of thin parts."""
    for face in range(len(tree.faces)):
        corners = corners_of(tree, face)
        normal = cross(minus(corners[1], corners[0]), minus(corners[2], corners[0]))
        area = max(length(normal), 1e-300)
        for corner in range(3):
            vertex, following = tree.faces[face, corner], (corner + 1) % 3
            add_plane(quadrics, vertex, scaled(normal, scales[face] * (6 * area) ** -0.5), corners[corner])
            twin = twins[3 * face + corner]
            a, b, c = corners_of(tree, max(twin, 0) // 3)
            if twin == OPEN or (twin >= 0 and dot(unit(cross(minus(b, a), minus(c, a))), normal) < -0.8 * area):
                firmness = scales[face] * (1 if twin == OPEN else 0.2)
                wall = cross(minus(corners[following], corners[corner]), scaled(normal, firmness / area))
                add_plane(quadrics, vertex, wall, corners[corner])
                add_plane(quadrics, tree.faces[face, following], wall, corners[corner])


@kernel
def add_plane(quadrics: np.ndarray, vertex: int, normal: Vector, through: Vector) -> None:
    plane = normal[0], normal[1], normal[2], -dot(normal, through)
    for i in range(4):
        for j in range(4):
            quadrics[vertex, i, j] += plane[i] * plane[j]


@kernel
def _summed(quadrics: np.ndarray, a: int, b: int, i: int) -> Vector:
    return plus(row(quadrics[a], i), row(quadrics[b], i), 1.0)


@kernel
def _cost(vertices: np.ndarray, quadrics: np.ndarray, a: int, b: int, place: Vector) -> float:
    x, y, z = _summed(quadrics, a, b, 0), _summed(quadrics, a, b, 1), _summed(quadrics, a, b, 2)
    pushed = plus((dot(x, place), dot(y, place), dot(z, place)), _summed(quadrics, a, b, 3), 2.0)
    edge = minus(row(vertices, a), row(vertices, b))
    error = max(dot(pushed, place) + quadrics[a, 3, 3] + quadrics[b, 3, 3], 0.0)
    return error + EVENNESS * min(x[0] + y[1] + z[2], 0.001) * min(dot(edge, edge), 0.01)


@kernel
def _price(
    vertices: np.ndarray, quadrics: np.ndarray, edges: np.ndarray, costs: np.ndarray, places: np.ndarray
) -> None:
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        x, y, z = _summed(quadrics, a, b, 0), _summed(quadrics, a, b, 1), _summed(quadrics, a, b, 2)
        pull = 1e-4 * (x[0] + y[1] + z[2]) + 1e-30  # to the middle of the edge, where the planes leave it free
        x, y, z = (x[0] + pull, x[1], x[2]), (y[0], y[1] + pull, y[2]), (z[0], z[1], z[2] + pull)
        place = scaled(plus(row(vertices, a), row(vertices, b), 1.0), 0.5)
        for _ in range(2):  # the second solve takes out the pull's bias at a sharp corner
            wanted = minus(scaled(place, pull), _summed(quadrics, a, b, 3))
            place = dot(wanted, cross(y, z)), dot(wanted, cross(z, x)), dot(wanted, cross(x, y))
            place = scaled(place, 1 / dot(x, cross(y, z)))
        costs[edge] = _cost(vertices, quadrics, a, b, place)
        places[edge, 0], places[edge, 1], places[edge, 2] = place


@kernel
def collapse_these(
    patch: Patch,
    quadrics: np.ndarray,
    edges: np.ndarray,
    places: np.ndarray,
    quota: int,
    excess: int,
    allowed: float,
    toll: float,
    on_border: np.ndarray,
    locked: np.ndarray,
) -> int:
    """Returns how many faces went. An edge that must stay is not counted in the `quota`, so dearer ones get a turn."""
    vertices, gone = patch.tree.vertices, 0
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        if gone >= excess or quota <= 0:
            break
        if locked[a] or locked[b]:
            quota -= 1
            continue
        size = gather(patch, gather(patch, np.int64(0), a, a, b), b, a, b)
        vanishing = vanishing_faces(patch, size, a, b, on_border[a] and on_border[b])
        for attempt in range(3 if vanishing else 0):
            place = row(places, edge) if attempt == 0 else row(vertices, a if attempt == 1 else b)
            cost, slivers = _cost(vertices, quadrics, a, b, place), added_slivers(patch, size, a, place)
            if slivers < np.inf and cost + toll * max(slivers, 0.0) <= allowed and try_edit(patch, size, a, place):
                for entry in range(16):
                    quadrics[a, entry // 4, entry % 4] += quadrics[b, entry // 4, entry % 4]
                locked[a], locked[b], gone, quota = True, True, gone + vanishing, quota - 1
                break
    return gone


@kernel
def vanishing_faces(patch: Patch, size: int, a: int, b: int, both_on_border: bool) -> int:
    """The faces that a collapse removes; 0 if it would pinch the surface, close a hole, or remove a piece."""
    beside_a, vanishing, shared = patch.marked_vertices, 0, 0
    for end in (a, b, a):  # mark the neighbours of a; count those that b has too; clear the marks
        marking = vanishing == 0
        for slot in range(size):
            ids = ids_of(patch.tree, patch.changed[slot])
            vanishing += marking and patch.becomes[slot, 0] < 0
            if end in ids:
                for vertex in ids:
                    shared += end == b and beside_a[vertex] and vertex != a and vertex != b
                    beside_a[vertex] = marking
    return vanishing if shared == vanishing < size and not (both_on_border and vanishing == 2) else 0
