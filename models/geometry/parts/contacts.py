"""Which pieces of an asset may cross. Authors push one piece into another; an edit may not do so anywhere else.

Each vertex has a bit for the pieces that its faces cross in the input, and hands them on when it is collapsed.
"""

import numpy as np

from tercet.models.geometry.bvh import Tree, bounds, build_tree, corners_of
from tercet.models.geometry.crossings import Ids, boxes_meet, faces_in_box, ids_of, meet
from tercet.models.geometry.simplify.guard import CLEARANCE, Patch, edited, looks_along
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import Vector, cross, minus, plus, unit
from tercet.models.jit import kernel

OWN_BIT = 62  # for a vertex's own piece; the other pieces share the bits below it
ALL_OTHERS = (1 << OWN_BIT) - 1


def find_contacts(mesh: Mesh, pieces: np.ndarray) -> np.ndarray:
    """[V] bits. `pieces` [V] numbers each vertex's piece."""
    contacts = np.zeros(len(mesh.vertices), np.int64)
    _mark_contacts(build_tree(mesh), pieces, np.empty(len(mesh.faces), np.int64), contacts)
    return contacts


@kernel
def _bit(piece: int, seen_from: int) -> int:
    return 1 << (OWN_BIT if piece == seen_from else piece % OWN_BIT)


@kernel
def _may_cross(contacts: np.ndarray, pieces: np.ndarray, one: Ids, other: Ids) -> bool:
    own = contacts[one[0]] | contacts[one[1]] | contacts[one[2]]
    theirs = contacts[other[0]] | contacts[other[1]] | contacts[other[2]]
    return (own & _bit(pieces[other[0]], pieces[one[0]])) | (theirs & _bit(pieces[one[0]], pieces[other[0]])) != 0


@kernel
def _mark_contacts(tree: Tree, pieces: np.ndarray, found: np.ndarray, contacts: np.ndarray) -> None:
    for face in tree.order:
        own, ids = corners_of(tree, face), ids_of(tree, face)
        low, high = bounds(*own)
        for rank in range(faces_in_box(tree, low, high, CLEARANCE, found)):
            others = ids_of(tree, found[rank])
            if found[rank] > face and meet(own, ids, corners_of(tree, found[rank]), others, CLEARANCE):
                for corner in range(3):
                    contacts[ids[corner]] |= _bit(pieces[others[0]], pieces[ids[0]])
                    contacts[others[corner]] |= _bit(pieces[ids[0]], pieces[others[0]])


@kernel
def pokes(patch: Patch, size: int, vertex: int, place: Vector, pieces: np.ndarray, contacts: np.ndarray) -> bool:
    """Whether the edit in `patch`, whose faces are marked, makes faces cross that may not."""
    tree, becomes, boxes = patch.tree, patch.becomes, patch.boxes
    low = high = place
    facing = (0.0, 0.0, 0.0)
    for slot in range(size):
        if becomes[slot, 0] >= 0:
            own = edited(patch, slot, vertex, place)
            own_low, own_high = bounds(*own)
            low = bounds(low, own_low, own_low)[0]
            high = bounds(high, own_high, own_high)[1]
            facing = plus(facing, cross(minus(own[1], own[0]), minus(own[2], own[0])), 1.0)
            for axis in range(3):
                boxes[slot, axis] = own_low[axis]
                boxes[slot, 3 + axis] = own_high[axis]
    count = faces_in_box(tree, low, high, CLEARANCE, patch.found)

    # Where all of a piece's faces in the box look one way, they are taken for one layer, which cannot cross itself.
    facing = unit(facing)
    one_layer = True
    for rank in range(count):
        if pieces[tree.faces[patch.found[rank], 0]] == pieces[vertex]:
            one_layer = one_layer and looks_along(corners_of(tree, patch.found[rank]), facing)
    for slot in range(size):
        one_layer = one_layer and (becomes[slot, 0] < 0 or looks_along(edited(patch, slot, vertex, place), facing))

    for slot in range(0 if one_layer else size):
        ids = becomes[slot, 0], becomes[slot, 1], becomes[slot, 2]
        for earlier in range(slot if ids[0] >= 0 else 0):
            others = becomes[earlier, 0], becomes[earlier, 1], becomes[earlier, 2]
            if others[0] < 0 or _may_cross(contacts, pieces, ids, others):
                continue
            if meet(edited(patch, slot, vertex, place), ids, edited(patch, earlier, vertex, place), others, CLEARANCE):
                return True
    for rank in range(count):
        face = patch.found[rank]
        others = ids_of(tree, face)
        if patch.marked[face] or (one_layer and pieces[others[0]] == pieces[vertex]):
            continue
        other = corners_of(tree, face)
        low, high = bounds(*other)
        for slot in range(size):
            box = boxes[slot]
            ids = becomes[slot, 0], becomes[slot, 1], becomes[slot, 2]
            if ids[0] < 0 or not boxes_meet(low, high, (box[0], box[1], box[2]), (box[3], box[4], box[5]), CLEARANCE):
                continue
            if not _may_cross(contacts, pieces, ids, others) and meet(
                edited(patch, slot, vertex, place), ids, other, others, CLEARANCE
            ):
                return True
    return False
