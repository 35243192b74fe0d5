"""Whether triangles cross, touch or lie on each other, beyond the corners and sides that they share."""

import numpy as np

from tercet.models.jit import kernel

from .bvh import Tree, bounds, build_tree, corners_of, visit
from .triangles import Mesh
from .vectors import Vector, cross, dot, minus, plus

Triangle = tuple[Vector, Vector, Vector]
Ids = tuple[int, int, int]

TOUCH = 1e-7  # faces closer than this share of the diagonal count as crossing


def crossing_faces(mesh: Mesh, gap: float | None = None) -> np.ndarray:
    """[F]: the faces that meet another one where they should not. Vertices must be welded."""
    crossing = np.zeros(len(mesh.faces), bool)
    if len(mesh.faces):
        tree = build_tree(mesh)
        gap = gap or TOUCH * np.linalg.norm(tree.boxes[0, 3:] - tree.boxes[0, :3])
        _mark_crossings(tree, gap, np.empty(len(crossing), np.int64), crossing)
    return crossing


@kernel
def _mark_crossings(tree: Tree, gap: float, found: np.ndarray, crossing: np.ndarray) -> None:
    for face in tree.order:
        own = corners_of(tree, face)
        low, high = bounds(*own)
        for rank in range(faces_in_box(tree, low, high, gap, found)):
            other = found[rank]
            if other > face and meet(own, ids_of(tree, face), corners_of(tree, other), ids_of(tree, other), gap):
                crossing[face] = crossing[other] = True


@kernel
def ids_of(tree: Tree, face: int) -> Ids:
    return tree.faces[face, 0], tree.faces[face, 1], tree.faces[face, 2]


@kernel
def faces_in_box(tree: Tree, low: Vector, high: Vector, gap: float, found: np.ndarray) -> int:
    """Writes the faces whose boxes come within `gap` of this one into `found`, and returns their number."""
    tree.stack[0], size, count = 0, 1, 0
    while size:
        box = tree.boxes[tree.stack[size - 1]]
        wanted = boxes_meet(low, high, (box[0], box[1], box[2]), (box[3], box[4], box[5]), gap)
        size, start, end = visit(tree, size, wanted, 0)
        for place in range(start, end):
            face = tree.order[place]
            if tree.faces[face, 0] >= 0:
                own_low, own_high = bounds(*corners_of(tree, face))
                found[count] = face
                count += boxes_meet(low, high, own_low, own_high, gap)
    return count


@kernel
def boxes_meet(low: Vector, high: Vector, other_low: Vector, other_high: Vector, gap: float) -> bool:
    one, other = minus(low, other_high), minus(other_low, high)
    return max(one[0], one[1], one[2], other[0], other[1], other[2]) <= gap


@kernel
def meet(one: Triangle, ids: Ids, other: Triangle, other_ids: Ids, gap: float) -> bool:
    """Whether two faces come within about `gap` of each other, away from the vertices that they share."""
    shared, i, j, lone_i, lone_j = 0, 0, 0, 3, 3
    for own in range(3):
        for theirs in range(3):
            if ids[own] == other_ids[theirs]:
                shared = shared + 1
                i = own
                j = theirs
                lone_i = lone_i - own
                lone_j = lone_j - theirs
    if shared == 0:
        return not _are_apart(one, other, gap)
    if shared == 1:  # they meet only if the far side of one reaches the other
        a = one[(i + 1) % 3]
        b = one[(i + 2) % 3]
        c = other[(j + 1) % 3]
        d = other[(j + 2) % 3]
        between = minus(plus(a, b, 1.0), plus(c, d, 1.0))
        level = dot(one[i], between)
        ahead = min(min(dot(a, between), dot(b, between)) - level, level - max(dot(c, between), dot(d, between)))
        if ahead > 0 and ahead**2 > gap**2 * dot(between, between):
            return False
        return not (_are_apart(other, (a, b, b), gap) and _are_apart(one, (c, d, d), gap))
    if shared == 2:  # only if they are folded flat
        hinge = minus(one[(lone_i + 2) % 3], one[(lone_i + 1) % 3])
        first = cross(hinge, minus(one[lone_i], one[i]))
        second = cross(hinge, minus(other[lone_j], one[i]))
        opening = cross(first, second)
        longer = max(dot(first, first), dot(second, second))
        return dot(first, second) > 0 and dot(opening, opening) <= gap**2 * dot(hinge, hinge) * longer
    return True


@kernel
def _are_apart(one: Triangle, other: Triangle, gap: float) -> bool:
    """By the separating axis theorem, with the axes that two triangles in one plane need."""
    sides = minus(one[1], one[0]), minus(one[2], one[1]), minus(one[0], one[2])
    other_sides = minus(other[1], other[0]), minus(other[2], other[1]), minus(other[0], other[2])
    normal = cross(sides[0], sides[1])
    other_normal = cross(other_sides[0], other_sides[1])
    for i in range(3):
        if _separates(cross(normal, sides[i]), one, other, gap):
            return True
        if _separates(cross(normal, other_sides[i]), one, other, gap):
            return True
    if _separates(normal, one, other, gap) or _separates(other_normal, one, other, gap):
        return True
    for side in sides:
        for other_side in other_sides:
            if _separates(cross(side, other_side), one, other, gap):
                return True
    return False


@kernel
def _separates(axis: Vector, one: Triangle, other: Triangle, gap: float) -> bool:
    a, b, c = dot(one[0], axis), dot(one[1], axis), dot(one[2], axis)
    d, e, f = dot(other[0], axis), dot(other[1], axis), dot(other[2], axis)
    apart = max(min(a, b, c) - max(d, e, f), min(d, e, f) - max(a, b, c))
    return apart > 0 and apart**2 > gap**2 * dot(axis, axis)
