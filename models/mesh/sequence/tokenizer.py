"""Meshes as token streams, for the token-level decoder. Both tokenizers are lossless on a tidy mesh.

edge   PIECE and nine coordinates make a face (a, b, c). LEFT or RIGHT and three coordinates add a face
       across its edge b-c or c-a. BACK does so at the newest open edge of an older face; PASS gives that up.
plain  nine coordinates a face.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.triangles import Mesh
from tercet.models.jit import jit

from .front import FACES, add_face, current_gate, following, give_up, leave_piece, new_front
from .grid import tidy
from .walk import FIRST, LEAVE, SKIP, TIP, walk

BEGIN, END, PIECE, LEFT, RIGHT, BACK, PASS = range(7)
COORDINATE = 7  # the token of cell q is COORDINATE + q


@dataclass
class TokenizerConfig:
    bins: int = 512  # cells along each axis of the grid
    kind: Literal["edge", "plain"] = "edge"  # token stream of the token-level decoder; plain is 9 coordinates a face

    def __post_init__(self) -> None:
        if not 8 <= self.bins <= 65536:
            raise UserError(f"tokenizer.bins is {self.bins}, but must be between 8 and 65536")


class Tokenizer:
    def __init__(self, config: TokenizerConfig) -> None:
        self.bins = config.bins
        self.plain = config.kind == "plain"
        self.vocabulary = COORDINATE + config.bins

    def encode(self, mesh: Mesh) -> np.ndarray:
        """The tokens of a tidy mesh, ending in END."""
        if self.plain:
            return np.append(mesh.vertices[mesh.faces].ravel() + COORDINATE, END).astype(np.int32)
        return _spell(walk(mesh), mesh.vertices)

    def decode(self, tokens: np.ndarray) -> Mesh:
        """The tidy mesh of any stream that follows the grammar. An unfinished last face is dropped."""
        tokens = np.asarray(tokens, np.int64)
        tokens = tokens[: np.append(tokens == END, True).argmax()]
        numbers = tokens[tokens >= COORDINATE] - COORDINATE
        cells = numbers[: len(numbers) // 3 * 3].reshape(-1, 3)
        if self.plain:
            return tidy(cells, np.arange(len(cells) // 3 * 3).reshape(-1, 3))
        distinct, spelled = np.unique(cells, axis=0, return_inverse=True)
        return tidy(distinct, _read(tokens[tokens < COORDINATE], spelled.ravel()))

    def grammar(self) -> np.ndarray:
        """[state, token] -> next state, or -1 where the token is forbidden. State 0 is the start.

        States 1..9 count the coordinates still owed; 10 comes after a whole face, 11 after PASS.
        """
        table = np.full((12, self.vocabulary), -1)
        for owed in range(1, 10):
            table[owed, COORDINATE:] = owed - 1 or 10
        table[10, END] = 10
        if self.plain:
            table[[0, 10], COORDINATE:] = 8
        else:
            table[[0, 10], PIECE] = 9
            table[10, [LEFT, RIGHT]] = table[10:, BACK] = 3
            table[10:, PASS] = 11
        return table


@jit
def _spell(steps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    tokens = np.empty(4 * len(steps), np.int32)
    size = faces = passes = 0
    for corner, action, gate in steps[:-1]:
        side = gate - 3 * (faces - 1)  # 1 or 2 for the two new edges of the last face
        if action in (SKIP, LEAVE):
            passes += side < 1  # giving up an edge of the last face is implied by the next move
            continue
        if corner == FIRST:
            tokens[size] = PIECE
            size += 1
        elif gate >= 0:
            tokens[size : size + passes] = PASS
            tokens[size + passes] = LEFT if side == 1 else RIGHT if side == 2 else BACK
            size += passes + 1
        for axis in range(3):
            tokens[size + axis] = COORDINATE + cells[action, axis]
        size = size + 3
        faces = faces + (corner == TIP)
        passes = 0
    tokens[size] = END
    return tokens[: size + 1].copy()


@jit
def _read(moves: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    front = new_front(len(moves), len(vertices))
    used = 0
    for move in moves:
        last = 3 * (front.counts[FACES] - 1)
        needed = 3 if move == PIECE else 0 if move == PASS else 1
        if used + needed > len(vertices) or (move != PIECE and last < 0):
            break
        used += needed
        if move == PIECE:
            leave_piece(front)
            add_face(front, vertices[used - 3], vertices[used - 2], vertices[used - 1], -1)
            continue
        if move != LEFT:
            give_up(front, last + 1)
        if move in (BACK, PASS):
            give_up(front, last + 2)
        gate = last + 1 if move == LEFT else last + 2 if move == RIGHT else current_gate(front)
        if gate >= 0 and move == PASS:
            give_up(front, gate)
        elif gate >= 0:
            add_face(front, front.corners[following(gate)], front.corners[gate], vertices[used - 1], gate)
    return front.corners[: 3 * front.counts[FACES]].reshape(-1, 3)
