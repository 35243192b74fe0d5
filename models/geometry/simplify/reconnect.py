"""Change which vertices are joined: flip the edges that fit better the other way, and split where the fit is worst."""

import numpy as np

from tercet.models.geometry.bvh import NO_SIDE, Nearest, Tree, build_tree, nearest, nearest_face, nearest_in_triangle
from tercet.models.geometry.edges import corners_by_vertex, twin_edges
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import Vector, cross, dot, length, minus, plus, row, scaled
from tercet.models.jit import kernel

from .fit import loss_for, pulls_to_points, pulls_to_surface
from .guard import NEEDLE, SLIVER, Patch, open_patch, smallest_sine, try_edit
from .target import Loss, Target, loss_of

SHAPE_COST = 0.02  # of a face's distance from the equilateral


def flip_edges(mesh: Mesh, target: Target, found: Nearest, sliver_cost: float) -> Mesh:
    """One pass, in which each face takes part in at most one flip. `found`, as `fit_vertices` takes it, is renewed."""
    twins = twin_edges(mesh.faces)
    patch, flipped = open_patch(mesh, twins), np.zeros(len(mesh.faces), bool)
    loss, edges = loss_for(found, target), np.flatnonzero(twins > np.arange(len(twins)))
    starts, members = corners_by_vertex(found.faces, len(mesh.faces))  # the points of each face
    face_error = max(found.distances @ target.areas, 1e-5 * target.areas.sum()) / len(mesh.faces)
    gains = np.zeros(len(edges))
    _gains(patch.tree, twins, edges, target, found.distances, starts, members, loss, face_error, sliver_cost, gains)
    order = np.argsort(-gains)[: np.count_nonzero(gains > 0)]
    _flip(patch, twins, edges[order], flipped, np.zeros(len(mesh.vertices), bool))
    stale = flipped[found.faces]
    for kept, renewed in zip(found, nearest(patch.tree, target.points[stale], target.sides[stale]), strict=True):
        kept[stale] = renewed
    return Mesh(patch.tree.vertices, patch.tree.faces)


def flip_these(mesh: Mesh, twins: np.ndarray, edges: np.ndarray) -> Mesh:
    """Those of the half-edges that the guard allows, and that share no face with an earlier one."""
    patch = open_patch(mesh, twins)
    _flip(patch, twins, edges, np.zeros(len(mesh.faces), bool), np.zeros(len(mesh.vertices), bool))
    return Mesh(patch.tree.vertices, patch.tree.faces)


@kernel
def _quad(faces: np.ndarray, edge: int, twin: int) -> tuple[int, int, int, int]:
    """The edge runs from a to b; c is opposite on its left and d on its right."""
    face = faces[edge // 3]
    return face[edge % 3], face[(edge + 1) % 3], face[(edge + 2) % 3], faces[twin // 3, (twin + 2) % 3]


@kernel
def _shape_cost(a: Vector, b: Vector, c: Vector, sliver_cost: float) -> float:
    sine = smallest_sine(a, b, c)
    return sliver_cost * (sine < SLIVER) + SHAPE_COST * (1 - sine) + 1e3 * (sine < NEEDLE)


@kernel
def _off_surface(target: Target, loss: Loss, one: Vector, other: Vector) -> float:
    middle = scaled(plus(one, other, 1.0), 0.5)
    squared = nearest_face(target.surface, middle, NO_SIDE, np.int64(0), target.slack, 0.0)[1]
    return loss_of(loss, max(squared**0.5 - target.slack, 0.0) ** 2)


@kernel
def _gains(
    tree: Tree,
    twins: np.ndarray,
    edges: np.ndarray,
    target: Target,
    distances: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    loss: Loss,
    face_error: float,
    sliver_cost: float,
    gains: np.ndarray,
) -> None:
    for index, edge in enumerate(edges):
        ids = _quad(tree.faces, edge, twins[edge])
        a, b = row(tree.vertices, ids[0]), row(tree.vertices, ids[1])
        c, d = row(tree.vertices, ids[2]), row(tree.vertices, ids[3])
        left, right = cross(minus(b, a), minus(c, a)), cross(minus(d, a), minus(b, a))
        first, second = cross(minus(d, a), minus(c, a)), cross(minus(c, b), minus(d, b))
        bend = dot(first, second) / (length(first) * length(second))
        if not bend > min(dot(left, right) / (length(left) * length(right) + 1e-300), 0.0):
            continue  # it would fold the surface
        gain = _shape_cost(a, b, c, sliver_cost) + _shape_cost(b, a, d, sliver_cost)
        gain = face_error * (gain - _shape_cost(a, d, c, sliver_cost) - _shape_cost(b, c, d, sliver_cost))
        for face in (edge // 3, twins[edge] // 3):
            for member in members[starts[face] : starts[face + 1]]:
                point = row(target.points, member)
                squared = min(nearest_in_triangle(point, a, d, c)[0], nearest_in_triangle(point, b, c, d)[0])
                gain += target.areas[member] * (loss_of(loss, distances[member] ** 2) - loss_of(loss, squared))
        if gain > -0.2 * face_error:
            before = (length(left) + length(right)) * _off_surface(target, loss, a, b)
            gains[index] = gain + 0.1 * (before - (length(first) + length(second)) * _off_surface(target, loss, c, d))


@kernel
def _flip(patch: Patch, twins: np.ndarray, edges: np.ndarray, flipped: np.ndarray, touched: np.ndarray) -> None:
    faces = patch.tree.faces
    for edge in edges:
        left, right = edge // 3, twins[edge] // 3
        a, b, c, d = _quad(faces, edge, twins[edge])
        if flipped[left] or flipped[right] or c == d or (touched[c] and touched[d]):
            continue
        known, sought, joined = d if touched[c] else c, c if touched[c] else d, False  # `known` has its first faces
        for corner in patch.corners[patch.starts[known] : patch.starts[known + 1]]:
            joined |= sought in (faces[corner // 3, 0], faces[corner // 3, 1], faces[corner // 3, 2])
        patch.changed[0], patch.changed[1] = left, right
        patch.becomes[0, 0], patch.becomes[0, 1], patch.becomes[0, 2] = a, d, c
        patch.becomes[1, 0], patch.becomes[1, 1], patch.becomes[1, 2] = b, c, d
        if not joined and try_edit(patch, np.int64(2), a, row(patch.tree.vertices, a)):
            flipped[left] = flipped[right] = touched[a] = touched[b] = touched[c] = touched[d] = True


def split_edges(mesh: Mesh, target: Target, count: int) -> Mesh:
    """Halve up to `count` edges, those beside which the error is largest. The surface stays where it is."""
    found = nearest(build_tree(mesh), target.points, target.sides)
    loss, errors = loss_for(found, target), np.zeros(mesh.faces.size)
    for pulls in (pulls_to_points(found, target), pulls_to_surface(mesh, target)):
        distances = np.linalg.norm(pulls.offsets, axis=1)
        misses = pulls.areas * distances * (1 + loss.tail * (distances / loss.scale) ** 2)
        shares = pulls.weights * np.roll(pulls.weights, -1, 1)  # largest at the middle of each side
        errors += np.bincount(
            (3 * pulls.faces[:, None] + np.arange(3)).ravel(), (shares * misses[:, None]).ravel(), len(errors)
        )
    twins, faces = twin_edges(mesh.faces), mesh.faces.copy()
    edges = np.flatnonzero(twins > np.arange(len(twins)))
    taken: set[int] = set()
    chosen: list[int] = []
    for edge in edges[np.argsort(-(errors[edges] + errors[twins[edges]]))[: 2 * count]].tolist():
        if len(chosen) < count and not taken & (pair := {edge // 3, twins[edge] // 3}):
            taken |= pair
            chosen.append(edge)
    face, corner = np.divmod(np.concatenate([chosen, twins[chosen]]).astype(np.int64), 3)
    following, middles = (corner + 1) % 3, len(mesh.vertices) + np.tile(np.arange(len(chosen)), 2)
    places = (mesh.vertices[faces[face, corner]] + mesh.vertices[faces[face, following]])[: len(chosen)] / 2
    halves = np.stack([middles, faces[face, following], faces[face, (corner + 2) % 3]], 1)
    faces[face, following] = middles
    return Mesh(np.concatenate([mesh.vertices, places]), np.concatenate([faces, halves]))
