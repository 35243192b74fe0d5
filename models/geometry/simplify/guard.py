"""The check behind every edit of a mesh: no face may turn over, lose its area, or come to cross another."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import Tree, bounds, build_tree, corners_of, grow
from tercet.models.geometry.crossings import Triangle, boxes_meet, faces_in_box, ids_of, meet
from tercet.models.geometry.edges import corners_by_vertex
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import Vector, cross, dot, minus, plus, row, unit
from tercet.models.jit import kernel

CLEARANCE = 1e-5  # kept between faces in the unit cube, so that rounding in a file brings none together
SLIVER = 0.1737  # the sine of 10 degrees
NEEDLE = 0.002  # no edit makes an angle with a smaller sine
MOST_FACES = 256  # that one edit may change


class Patch(NamedTuple):
    """A mesh under edit, and the edit in question: some faces get new corners, and one vertex a new place."""

    tree: Tree
    starts: np.ndarray  # with `corners`, as `corners_by_vertex` gave them before the first edit
    corners: np.ndarray
    changed: np.ndarray  # [MOST_FACES] faces
    becomes: np.ndarray  # [MOST_FACES, 3] their new corners; -1 first for a face that goes
    boxes: np.ndarray  # [MOST_FACES, 6] scratch
    found: np.ndarray  # [F] scratch
    marked: np.ndarray  # [F] scratch, all false between edits
    marked_vertices: np.ndarray  # [V] likewise
    solid: bool  # closed, and so free of crossings
    lenient: np.ndarray  # [F] faces so small or tangled that any edit of them is allowed


def open_patch(mesh: Mesh, twins: np.ndarray) -> Patch:
    tree, count = build_tree(mesh), len(mesh.faces)
    return Patch(
        tree,
        *corners_by_vertex(tree.faces, len(tree.vertices)),
        np.empty(MOST_FACES, np.int64),
        np.empty((MOST_FACES, 3), np.int64),
        np.empty((MOST_FACES, 6)),
        np.empty(count, np.int64),
        np.zeros(count, bool),
        np.zeros(len(tree.vertices), bool),
        bool((twins >= 0).all()),
        np.zeros(count, bool),
    )


@kernel
def smallest_sine(a: Vector, b: Vector, c: Vector) -> float:
    """Of a triangle's smallest angle."""
    first, second, third = minus(b, a), minus(c, a), minus(c, b)
    normal, x, y, z = cross(first, second), dot(first, first), dot(second, second), dot(third, third)
    return (dot(normal, normal) / max(x * y, y * z, z * x, 1e-300)) ** 0.5


@kernel
def gather(patch: Patch, size: int, vertex: int, kept: int, lost: int) -> int:
    """Add the faces round `vertex` to an edit of `size` faces that turns `lost` into `kept`. Returns the new size."""
    faces = patch.tree.faces
    for place in range(patch.starts[vertex], patch.starts[vertex + 1]):
        face = patch.corners[place] // 3
        a, b, c = ids_of(patch.tree, face)
        on_edge = kept != lost and (a in (kept, lost)) + (b in (kept, lost)) + (c in (kept, lost)) == 2
        if a < 0 or (on_edge and vertex == lost) or size == MOST_FACES:
            continue
        patch.changed[size] = face
        for corner in range(3):
            patch.becomes[size, corner] = kept if faces[face, corner] == lost else faces[face, corner]
        if on_edge:
            patch.becomes[size, 0] = -1
        size += 1
    return size


@kernel
def edited(patch: Patch, slot: int, vertex: int, place: Vector) -> Triangle:
    vertices, a, b, c = patch.tree.vertices, patch.becomes[slot, 0], patch.becomes[slot, 1], patch.becomes[slot, 2]
    return (
        place if a == vertex else row(vertices, a),
        place if b == vertex else row(vertices, b),
        place if c == vertex else row(vertices, c),
    )


@kernel
def added_slivers(patch: Patch, size: int, vertex: int, place: Vector) -> float:
    """How many more slivers there are after the edit; infinite if a face turns over or becomes a needle."""
    added, thinnest, thinnest_before = 0.0, 1.0, NEEDLE
    for slot in range(size):
        a, b, c = corners_of(patch.tree, patch.changed[slot])
        before, old = cross(minus(b, a), minus(c, a)), smallest_sine(a, b, c)
        added, thinnest_before = (
            added - (old < SLIVER),
            0.0 if patch.lenient[patch.changed[slot]] else min(thinnest_before, old),
        )
        if patch.becomes[slot, 0] >= 0:
            a, b, c = edited(patch, slot, vertex, place)
            new = smallest_sine(a, b, c)
            added, thinnest = added + (new < SLIVER), min(thinnest, new)
            if (
                dot(before, cross(minus(b, a), minus(c, a))) <= 0
                and old > NEEDLE
                and not patch.lenient[patch.changed[slot]]
            ):
                return np.inf
    return np.inf if thinnest < thinnest_before or size == MOST_FACES else added


@kernel
def try_edit(patch: Patch, size: int, vertex: int, place: Vector) -> bool:
    """Make the edit, unless faces would cross."""
    tree, lenient = patch.tree, False
    for slot in range(size):
        patch.marked[patch.changed[slot]] = True
        lenient |= patch.lenient[patch.changed[slot]]
    crosses = not lenient and _crosses(patch, size, vertex, place)
    for slot in range(size):
        patch.marked[patch.changed[slot]] = False
    if crosses:
        return False
    for axis in range(3):
        tree.vertices[vertex, axis] = place[axis]
    for slot in range(size):
        face = patch.changed[slot]
        for corner in range(3):
            tree.faces[face, corner] = patch.becomes[slot, corner]
        if tree.faces[face, 0] >= 0:
            grow(tree, face)
    return True


@kernel
def _crosses(patch: Patch, size: int, vertex: int, place: Vector) -> bool:
    tree, becomes, boxes, low, high, facing = patch.tree, patch.becomes, patch.boxes, place, place, (0.0, 0.0, 0.0)
    for slot in range(size):
        if becomes[slot, 0] >= 0:
            own = edited(patch, slot, vertex, place)
            own_low, own_high = bounds(*own)
            low, high = bounds(low, own_low, own_low)[0], bounds(high, own_high, own_high)[1]
            facing = plus(facing, cross(minus(own[1], own[0]), minus(own[2], own[0])), 1.0)
            for axis in range(3):
                boxes[slot, axis], boxes[slot, 3 + axis] = own_low[axis], own_high[axis]
    count = faces_in_box(tree, low, high, CLEARANCE, patch.found)

    # A solid's faces look in and out by turns along any line. So where all in a box look one way, before and after,
    # they form one layer, which cannot cross itself. This spares most edits of a dense mesh the tests below.
    one_layer, facing = patch.solid, unit(facing)
    for rank in range(count):
        one_layer = one_layer and looks_along(corners_of(tree, patch.found[rank]), facing)
    for slot in range(size):
        one_layer = one_layer and (becomes[slot, 0] < 0 or looks_along(edited(patch, slot, vertex, place), facing))
    if one_layer:
        return False

    for slot in range(size):
        if becomes[slot, 0] < 0:
            continue
        own, ids = edited(patch, slot, vertex, place), (becomes[slot, 0], becomes[slot, 1], becomes[slot, 2])
        for earlier in range(slot):
            others = becomes[earlier, 0], becomes[earlier, 1], becomes[earlier, 2]
            if others[0] >= 0 and meet(own, ids, edited(patch, earlier, vertex, place), others, CLEARANCE):
                return True
    for rank in range(count):
        face = patch.found[rank]
        if patch.marked[face]:
            continue
        other = corners_of(tree, face)
        low, high = bounds(*other)
        for slot in range(size):
            box, ids = boxes[slot], (becomes[slot, 0], becomes[slot, 1], becomes[slot, 2])
            near = ids[0] >= 0 and boxes_meet(low, high, (box[0], box[1], box[2]), (box[3], box[4], box[5]), CLEARANCE)
            if near and meet(edited(patch, slot, vertex, place), ids, other, ids_of(tree, face), CLEARANCE):
                return True
    return False


@kernel
def looks_along(triangle: Triangle, direction: Vector) -> bool:
    """With room to spare: seen from there, it is no needle."""
    first, second = minus(triangle[1], triangle[0]), minus(triangle[2], triangle[0])
    shown = dot(cross(first, second), direction)
    return shown > 0 and shown**2 > (10 * CLEARANCE) ** 2 * (dot(first, first) + dot(second, second))
