"""Teacher forcing: the shortlists that the face decoder meets along an artist's mesh, with the right choices."""

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import distance, row
from tercet.models.jit import jit
from tercet.models.mesh.sequence.walk import LEAVE, SKIP, STOP, walk

from .partial import PLACED, PartialMesh, add_vertex, new_partial_mesh, placed_at, skip_gate
from .shortlists import FREE, LEAVE_PIECE, SHORTLIST, SKIP_GATE, STOP_MESH, Shortlists, blank_shortlists, fill_shortlist
from .surface import Surface


def training_targets(mesh: Mesh, surface: Surface) -> tuple[Shortlists, np.ndarray, np.ndarray]:
    """The shortlists of a tidy mesh, the choice for each [S], and the cell that it leads to [S, 3]."""
    actions = walk(mesh)[:, 1].copy()
    owners = cKDTree(mesh.vertices).query(surface.proposals[:, :3])[1]  # a proposal serves only its nearest vertex
    shortlists = blank_shortlists(len(actions))
    cells = mesh.vertices[actions.clip(0)].astype(np.int64)
    choices = _follow(surface, new_partial_mesh(surface, len(actions)), shortlists, actions, cells, owners)
    return shortlists, choices, cells


@jit
def _follow(
    surface: Surface,
    partial: PartialMesh,
    shortlists: Shortlists,
    actions: np.ndarray,
    cells: np.ndarray,
    owners: np.ndarray,
) -> np.ndarray:
    choices = np.empty(len(actions), np.int64)
    for index, action in enumerate(actions):
        fill_shortlist(surface, partial, shortlists, index)
        if action < 0:
            choices[index] = SKIP_GATE if action == SKIP else LEAVE_PIECE if action == LEAVE else STOP_MESH
            if action != STOP:
                skip_gate(partial, action)
            continue
        cell = row(cells, index)
        existing = placed_at(partial, cell)
        choice = FREE
        proposal = -1
        closest = 3 * surface.spacing
        for rank, vertex in enumerate(shortlists.vertices[index]):
            if vertex >= 0 and vertex == existing:
                choice = rank
            elif vertex >= 0 and existing < 0 and partial.state[vertex] != PLACED and owners[vertex] == action:
                away = distance(row(partial.cells, vertex), cell)
                if away < closest:
                    choice = rank + SHORTLIST * (away > 0)
                    proposal = vertex
                    closest = away
        choices[index] = choice
        add_vertex(surface, partial, cell, proposal)
    return choices
