"""Simplify in stages, fitting vertices and flipping edges between them."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.triangles import Mesh

from .collapse import Tick, collapse_edges
from .fit import fit_vertices
from .handles import cut_handles, plainer_topology
from .reconnect import flip_edges, split_edges
from .target import Target

ALL_POINTS = 30_000  # that the last fit uses; earlier ones use fewer
FIRST_FIT = 3000  # faces; a denser mesh is close enough to its target as it is
STEP = 0.55  # the share of the faces that a stage keeps
EXCHANGES = (0.12, 0.08, 0.05)  # shares of the faces that are moved to where the error is largest
FACES_PER_HANDLE = 16  # a smaller budget than this for each handle and piece is not spent on keeping them all
TINY_PART = 1e4  # the weight of a part that is a twentieth of the whole across
EXACT = 1e-6  # a mesh this close to its target needs no fitting


class Style(NamedTuple):
    """What a sliver costs: in a collapse, in a flip, and whether a vertex may move so as to make one."""

    collapse: float
    flip: float
    keep_shapes: bool


EVEN = Style(3.0, 1.0, True)  # for a budget
STRICT = Style(20.0, 6.0, True)  # for a budget on an exact surface, where the fit has accuracy to spare
SPARE = Style(0.2, 0.02, False)  # for the fewest faces: a plank is two long triangles a side


def simplify(mesh: Mesh, target: Target, faces: int | None, free: float, tick: Tick = None) -> Mesh:
    """At most `faces` faces, unless no sound edit is left. Collapses cheaper than `free` are made in any case.

    A budget goes to where the distance gains most. Only what counts as free follows the size of each part.
    """
    style = (EVEN if target.noise else STRICT) if faces else SPARE
    budget = faces or len(mesh.faces)

    def for_free(mesh: Mesh, least: int, toll: float = style.collapse) -> Mesh:
        return collapse_edges(mesh, least, free, toll, tick, weights=target.face_weights(mesh))

    def forced(mesh: Mesh, least: int, toll: float = style.collapse) -> Mesh:
        if len(mesh.faces) <= least:
            return mesh
        weights = target.face_weights(mesh)
        return collapse_edges(mesh, least, np.inf, toll, tick, weights=None if weights is None else weights.clip(max=1))

    if not faces:
        mesh = for_free(mesh, FIRST_FIT, EVEN.collapse)
    else:
        if (
            target.weights is not None and target.weights.max() > TINY_PART
        ):  # or it would go before a large plane's faces
            mesh = for_free(mesh, faces)
        mesh = forced(mesh, max(FIRST_FIT, 2 * faces), EVEN.collapse)
    stuck = False
    while True:
        before = len(mesh.faces)
        mesh = cut_handles(mesh, target)
        if budget < before and (before < 4 * budget or stuck):
            mesh = plainer_topology(mesh, target, 0 if stuck else budget // FACES_PER_HANDLE)
        least = int(STEP * before)
        mesh = forced(polish(mesh, target, 1, style), max(least, budget))
        if len(mesh.faces) <= budget:
            mesh = for_free(mesh, least)
        if 0.97 * before < len(mesh.faces) <= budget or (stuck and len(mesh.faces) >= before):
            break
        stuck = len(mesh.faces) >= before
    if nearest(build_tree(mesh), target.thinned(2000).points).distances.mean() < EXACT:
        return mesh

    for share in EXCHANGES:
        count = len(mesh.faces)
        trial = split_edges(mesh, _thinned(target, mesh), int(share * count / 2) + 1)
        trial = polish(trial, target, 2, style)
        weights = target.face_weights(trial)
        if faces and count >= 0.9 * budget and weights is not None:
            weights = weights.clip(max=1)
        trial = collapse_edges(trial, count, sliver_toll=style.collapse, weights=weights)
        if len(trial.faces) <= count:
            mesh = polish(trial, target, 1, style)
        if len(mesh.faces) < 0.9 * budget:
            mesh = for_free(mesh, 4)
        if tick:
            tick(len(mesh.faces))
    return polish(mesh, target, 2, style, ALL_POINTS)


def prune(mesh: Mesh, target: Target, worth: float) -> Mesh:
    """Go on removing vertices, and keep the mesh with the least squared error if each vertex counts as `worth`.

    A collapse's own cost overrates this error on large faces, where a slight tilt reaches far.
    """
    best = mesh
    least = squared_error(mesh, target) + worth * len(mesh.vertices)
    while True:
        fewer = collapse_edges(mesh, max(int(0.87 * len(mesh.faces)), 4), weights=target.face_weights(mesh))
        if len(fewer.faces) == len(mesh.faces):
            return best
        mesh = polish(polish(fewer, target, 2, SPARE), target, 1, SPARE, ALL_POINTS)
        cost = squared_error(mesh, target) + worth * len(mesh.vertices)
        if cost < least:
            best, least = mesh, cost
        elif cost > least + 10 * worth:
            return best


def squared_error(mesh: Mesh, target: Target) -> float:
    """Area times weight times squared distance, summed over the target's points."""
    target = _thinned(target, mesh, ALL_POINTS)
    squares = nearest(build_tree(mesh), target.points).distances ** 2
    areas = target.areas
    if target.noise:  # a point is one piece of evidence, however lonely
        areas = np.full(len(areas), np.median(areas[~target.guessed]))
    return float(squares @ (areas if target.weights is None else areas * target.weights))


def _thinned(target: Target, mesh: Mesh, points: int = 10_000) -> Target:
    return target.thinned(max(points, (4 if target.noise else 6) * len(mesh.faces)))


def polish(mesh: Mesh, target: Target, rounds: int, style: Style, points: int = 10_000) -> Mesh:
    target = _thinned(target, mesh, points)
    for _ in range(rounds):
        found = nearest(build_tree(mesh), target.points, target.sides)
        mesh = fit_vertices(flip_edges(mesh, target, found, style.flip), target, found, style.keep_shapes)
    return mesh
