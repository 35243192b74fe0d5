"""Fewer faces by collapsing edges in the order of their quadric error (Garland and Heckbert)."""

import numpy as np

from tercet.models.jit import jit

from .triangles import Mesh, face_normals, unpaired_edges, weld
from .vectors import cross, dot, minus, row, unit


def decimate(mesh: tuple[np.ndarray, np.ndarray], max_faces: int) -> Mesh:
    """At most `max_faces` faces. Open borders are held in place as far as the budget allows."""
    vertices, faces = weld(Mesh(*mesh))
    centre = vertices.mean(0)
    vertices = vertices - centre
    quadrics, careful = _quadrics(Mesh(vertices, faces)), True
    while len(faces) > max_faces:
        pairs = np.sort(np.stack([faces, np.roll(faces, -1, 1)], -1).reshape(-1, 2), 1)
        edges = np.stack(np.divmod(np.unique(pairs[:, 0] * len(vertices) + pairs[:, 1]), len(vertices)), 1)
        summed, middles = quadrics[edges].sum(1), vertices[edges].mean(1)
        pull = 1e-4 * np.trace(summed[:, :3, :3], axis1=1, axis2=2)[:, None] + 1e-30  # to the middle, where it is flat
        system = summed[:, :3, :3] + pull[..., None] * np.eye(3)
        places = np.linalg.solve(system, (pull * middles - summed[:, :3, 3])[..., None])[..., 0]
        lifted = np.hstack([places, np.ones((len(places), 1))])
        costs = np.einsum("ei,eij,ej->e", lifted, summed, lifted)
        costs += 0.01 * pull[:, 0] * np.square(vertices[edges[:, 0]] - middles).sum(1)
        order = np.argsort(costs, kind="stable")[: len(edges) // 6 + 8]  # the cheapest only; then costs are renewed
        around = np.argsort(faces.ravel(), kind="stable")
        starts = np.searchsorted(faces.ravel()[around], np.arange(len(vertices) + 1))
        excess = len(faces) - max_faces
        merged = _collapse(vertices, quadrics, faces, around // 3, starts, edges[order], places[order], excess, careful)
        remaining = merged[faces]
        remaining = remaining[(remaining != np.roll(remaining, 1, 1)).all(1)]
        careful, faces = len(remaining) < len(faces), remaining  # when stuck, one round may turn faces over
    used, faces = np.unique(faces, return_inverse=True)
    return Mesh(vertices[used] + centre, faces.reshape(-1, 3))


def _quadrics(mesh: Mesh) -> np.ndarray:
    """[V, 4, 4]: squared distance to the planes of a vertex's faces, and to walls along open edges."""
    normals = face_normals(mesh)
    areas = np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    border = unpaired_edges(mesh.faces)
    starts, ends = mesh.faces.ravel()[border], np.roll(mesh.faces, -1, 1).ravel()[border]
    walls = np.cross(mesh.vertices[ends] - mesh.vertices[starts], np.repeat(normals / areas, 3, 0)[border])
    quadrics = np.zeros((len(mesh.vertices), 4, 4))
    for owners, scaled in [
        *((corner, normals / areas**0.5) for corner in mesh.faces.T),
        (starts, walls),
        (ends, walls),
    ]:
        planes = np.hstack([scaled, -(scaled * mesh.vertices[owners]).sum(1, keepdims=True)])
        np.add.at(quadrics, owners, planes[:, :, None] * planes[:, None])
    return quadrics


@jit
def _collapse(
    vertices: np.ndarray,
    quadrics: np.ndarray,
    faces: np.ndarray,
    around: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    places: np.ndarray,
    excess: int,
    careful: bool,
) -> np.ndarray:
    """Collapse edges that do not touch each other's faces, until `excess` faces are gone. Returns old -> new vertex."""
    merged, locked = np.arange(len(vertices)), np.zeros(len(vertices), np.bool_)
    for index, (kept, lost) in enumerate(edges):
        if excess <= 0 or locked[kept] or locked[lost]:
            continue
        touched = np.concatenate((around[starts[kept] : starts[kept + 1]], around[starts[lost] : starts[lost + 1]]))
        vanishing, turns_over = 0, False
        for face in touched:
            if kept in faces[face] and lost in faces[face]:
                vanishing += 1
                continue
            old = [row(vertices, vertex) for vertex in faces[face]]
            new = [row(places, index) if vertex in (kept, lost) else row(vertices, vertex) for vertex in faces[face]]
            before = unit(cross(minus(old[1], old[0]), minus(old[2], old[0])))
            turns_over |= dot(before, unit(cross(minus(new[1], new[0]), minus(new[2], new[0])))) < 0
        if not (careful and turns_over):
            vertices[kept], merged[lost], excess = places[index], kept, excess - vanishing // 2
            quadrics[kept] += quadrics[lost]
            locked[faces[touched].ravel()] = True
    return merged
