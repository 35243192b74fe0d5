"""Move vertices so that a mesh lies closer to its target, measured in both directions."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix, csr_matrix, diags
from scipy.sparse.linalg import cg

from tercet.models.geometry.bvh import Nearest, Tree, corners_of, nearest
from tercet.models.geometry.edges import twin_edges
from tercet.models.geometry.triangles import Mesh, face_normals, triangle_weights
from tercet.models.geometry.vectors import cross, dot, minus, plus, row, unit
from tercet.models.jit import kernel

from .guard import Patch, added_slivers, gather, open_patch, try_edit
from .target import Loss, Target, weight_of

DAMPING = 0.003  # share of a pull that also resists sliding along the surface
TAIL = 0.03  # the weight of large misses, which keeps the largest error down
CORNER_WEIGHT = 0.02  # of a vertex, beside the area round it
PRIOR = 0.5  # a vertex holds its place as firmly as this many noisy points pull


class Pulls(NamedTuple):
    """Places on the mesh, each drawn towards a place on the target."""

    faces: np.ndarray  # [N]
    weights: np.ndarray  # [N, 3] of the face's corners
    offsets: np.ndarray  # [N, 3] to where it should be
    areas: np.ndarray  # [N]


def fit_vertices(mesh: Mesh, target: Target, found: Nearest, keep_shapes: bool = True) -> Mesh:
    """One round of reweighted point-to-plane least squares. With `keep_shapes`, no move makes a sliver.

    `found` are the places on the mesh that are nearest to the target's points.
    """
    patch = open_patch(mesh, twin_edges(mesh.faces))
    system, wanted = fitting_system(mesh, target, found, patch.tree)
    stiffness = system.diagonal()
    still = 1e-3 * np.median(stiffness) + 1e-30  # holds a vertex that nothing pulls
    if target.noise:  # a vertex with few points would follow their noise, and crumple the surface
        still += PRIOR * np.mean(target.areas) / loss_for(found, target).soft
    system = system + diags(np.full(len(wanted), still))
    moves = cg(system, wanted, maxiter=20, M=diags(1 / (stiffness + still)), atol=1e-3 * np.linalg.norm(wanted))[0]
    _move(patch, patch.tree.vertices + moves.reshape(-1, 3), keep_shapes)
    return Mesh(patch.tree.vertices, patch.tree.faces)


def fitting_system(mesh: Mesh, target: Target, found: Nearest, tree: Tree) -> tuple[csr_matrix, np.ndarray]:
    """The normal equations [3V, 3V] and [3V] for the vertices' moves. `tree` is the mesh's."""
    loss = loss_for(found, target)
    blocks = np.zeros((len(mesh.faces), 9, 9))
    forces = np.zeros((len(mesh.faces), 9))
    for pulls in (pulls_to_points(found, target), pulls_to_surface(mesh, target)):
        _add_pulls(tree, pulls, loss, blocks, forces)
    unknowns = (3 * tree.faces[:, :, None] + np.arange(3)).reshape(-1, 9)
    size = mesh.vertices.size
    entries = np.repeat(unknowns, 9, 1).ravel(), np.tile(unknowns, 9).ravel()
    system = coo_matrix((blocks.ravel(), entries), (size, size)).tocsr()
    return system, np.bincount(unknowns.ravel(), forces.ravel(), size)


def move_vertices(mesh: Mesh, goals: np.ndarray, keep_shapes: bool) -> Mesh:
    patch = open_patch(mesh, twin_edges(mesh.faces))
    _move(patch, goals, keep_shapes)
    return Mesh(patch.tree.vertices, patch.tree.faces)


def loss_for(found: Nearest, target: Target) -> Loss:
    mean = max(float(np.average(found.distances, weights=target.areas)), 1e-6)
    return Loss(max(0.3 * mean, 1.5 * target.noise), max(mean, 2 * target.noise), TAIL)


def pulls_to_points(found: Nearest, target: Target) -> Pulls:
    return Pulls(found.faces, found.weights, target.points - found.places, target.areas)


def pulls_to_surface(mesh: Mesh, target: Target) -> Pulls:
    """From places spread over each face, and from its corners, which stick out furthest."""
    areas = np.linalg.norm(face_normals(mesh), axis=1) / 2
    counts = np.ceil(areas * (len(target.points) / 4 / areas.sum()) + 1e-9).astype(np.int64)
    faces = np.repeat(np.arange(len(areas)), counts)
    u, v = triangle_weights(len(faces)).T
    corners = np.zeros(len(mesh.vertices), np.int64)
    corners[mesh.faces.ravel()] = np.arange(mesh.faces.size)
    weights = np.concatenate([np.stack([1 - u - v, u, v], 1), np.eye(3)[corners % 3]])
    shares = CORNER_WEIGHT * np.bincount(mesh.faces.ravel(), np.repeat(areas, 3))
    faces, shares = np.concatenate([faces, corners // 3]), np.concatenate([(areas / counts)[faces], shares])
    places = np.einsum("nk,nkc->nc", weights, mesh.vertices[mesh.faces[faces]])
    found = nearest(target.surface, places, near=target.slack)
    beyond = 1 - target.slack / np.maximum(found.distances, max(target.slack, 1e-300))
    return Pulls(faces, weights, (found.places - places) * beyond[:, None], shares * (beyond > 0))


@kernel
def _add_pulls(tree: Tree, pulls: Pulls, loss: Loss, blocks: np.ndarray, forces: np.ndarray) -> None:
    for index, face in enumerate(pulls.faces):
        offset, (a, b, c) = row(pulls.offsets, index), corners_of(tree, face)
        squared = dot(offset, offset)
        direction = unit(offset if squared > 1e-18 else cross(minus(b, a), minus(c, a)))
        weight = pulls.areas[index] * weight_of(loss, squared)
        for i in range(3):
            for x in range(3):
                own = weight * pulls.weights[index, i]
                forces[face, 3 * i + x] += own * offset[x]
                blocks[face, 3 * i + x, 3 * i + x] += own * DAMPING
                for j in range(3):
                    both = own * direction[x] * pulls.weights[index, j]
                    for y in range(3):
                        blocks[face, 3 * i + x, 3 * j + y] += both * direction[y]


@kernel
def _move(patch: Patch, goals: np.ndarray, keep_shapes: bool) -> None:
    """Each vertex goes as far as the guard lets it. One that is in another's way may have moved by the next pass."""
    for share in (1.0, 1.0, 0.5, 0.25):
        for vertex in range(len(goals)):
            start = row(patch.tree.vertices, vertex)
            step = minus(row(goals, vertex), start)
            if dot(step, step) > 1e-14:
                size, place = gather(patch, np.int64(0), vertex, vertex, vertex), plus(start, step, share)
                if added_slivers(patch, size, vertex, place) < (1 if keep_shapes else np.inf):
                    try_edit(patch, size, vertex, place)
