"""An artist's mesh as the questions that the face decoder would meet on the way, with the right choices."""

import numpy as np
from scipy.spatial import cKDTree

from ..jit import jit
from .grid import Mesh
from .questions import FREE, LEAVE_PIECE, SHORTLIST, SKIP_GATE, STOP_MESH, Questions, ask, blank_questions
from .scaffold import Scaffold
from .site import PLACED, Site, answer_none, answer_vertex, new_site, placed_at
from .vectors import distance, row
from .walk import LEAVE, SKIP, STOP, walk


def teach(mesh: Mesh, scaffold: Scaffold) -> tuple[Questions, np.ndarray, np.ndarray]:
    """The questions of a tidy mesh, the choice for each [S], and the cell that it leads to [S, 3]."""
    answers = walk(mesh)[:, 1].copy()
    owners = cKDTree(mesh.vertices).query(scaffold.proposals[:, :3])[1]  # a proposal serves only its nearest vertex
    questions = blank_questions(len(answers))
    cells = mesh.vertices[answers.clip(0)].astype(np.int64)
    choices = _teach(scaffold, new_site(scaffold, len(answers)), questions, answers, cells, owners)
    return questions, choices, cells


@jit
def _teach(
    scaffold: Scaffold, site: Site, questions: Questions, answers: np.ndarray, cells: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    choices = np.empty(len(answers), np.int64)
    for index, answer in enumerate(answers):
        ask(scaffold, site, questions, index)
        if answer < 0:
            choices[index] = SKIP_GATE if answer == SKIP else LEAVE_PIECE if answer == LEAVE else STOP_MESH
            if answer != STOP:
                answer_none(site, answer)
            continue
        cell = row(cells, index)
        existing, choice, proposal, closest = placed_at(site, cell), FREE, -1, 3 * scaffold.spacing
        for rank, vertex in enumerate(questions.vertices[index]):
            if vertex >= 0 and vertex == existing:
                choice = rank
            elif vertex >= 0 and existing < 0 and site.state[vertex] != PLACED and owners[vertex] == answer:
                away = distance(row(site.cells, vertex), cell)
                if away < closest:
                    choice, proposal, closest = rank + SHORTLIST * (away > 0), vertex, away
        choices[index] = choice
        answer_vertex(scaffold, site, cell, proposal)
    return choices
