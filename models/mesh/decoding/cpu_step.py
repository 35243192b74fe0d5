"""A decoding step of the transformer as a single compiled loop.

For a few sequences on a CPU, torch spends longer starting a block's twenty small operations than running them.
`Transformer.step` holds the plain version, which the tests compare this with.
"""

from typing import Any, NamedTuple

import numpy as np

from tercet.models.jit import jit
from tercet.models.kernels.lanes import LANES
from tercet.models.kernels.layers import add_to, attend, linear, normalize, pack_linear, pack_norm, relu

MAX_WIDTH = 512  # beyond this the products dominate, and torch can give them more threads
MAX_SEQUENCES = 32  # and likewise beyond this


class StepWeights(NamedTuple):
    """Flat arrays, because numba takes long to recognise nested ones at every call."""

    norms: np.ndarray  # [2 * depth + 1, 2, width]
    qkv: np.ndarray  # each [depth, ...] of `pack_linear`
    out: np.ndarray
    up: np.ndarray
    down: np.ndarray
    frequencies: np.ndarray  # [head width]
    positions: np.ndarray  # [max_positions, width] if they are learned, else no rows


def pack_transformer(model: Any) -> StepWeights:
    norms = [norm for block in model.blocks for norm in (block.attention_norm, block.mlp_norm)] + [model.norm]
    names = "qkv", "out", "up", "down"
    qkv, out, up, down = (pack_linear(*(getattr(block, name) for block in model.blocks)) for name in names)
    positions = np.zeros((0, 0), np.float32) if model.positions is None else model.positions.detach().numpy()
    return StepWeights(np.stack(list(map(pack_norm, norms))), qkv, out, up, down, model.frequencies.numpy(), positions)


@jit
def transformer_step(
    inputs: np.ndarray, weights: StepWeights, memory: np.ndarray, rows: np.ndarray, position: int, slot: int
) -> np.ndarray:
    """[B, width or more] -> [B, width]. `rows` [B] say where each sequence is in the cache's `memory`."""
    x = inputs[:, : weights.norms.shape[2]].copy()
    angles = weights.frequencies * np.float32(position)
    if len(weights.positions):
        x += weights.positions[position]
        angles[:] = 0
    normed = np.empty_like(x)
    turn = (np.cos(angles), np.sin(angles))
    filled = min(position + 1, memory.shape[4])
    for block in range(len(memory)):
        normalize(weights.norms[2 * block], x, normed)
        mixed = _remember_and_attend(linear(weights.qkv[block], normed), memory[block], rows, slot, filled, turn)
        add_to(x, linear(weights.out[block], mixed))
        normalize(weights.norms[2 * block + 1], x, normed)
        hidden = linear(weights.up[block], normed)
        relu(hidden)
        add_to(x, linear(weights.down[block], hidden))
    normalize(weights.norms[-1], x, normed)
    return normed


@jit
def _remember_and_attend(
    qkv: np.ndarray, memory: np.ndarray, rows: np.ndarray, slot: int, filled: int, turn: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    _, _, heads, _, size = memory.shape
    cos, sin = turn
    mixed = np.empty((len(rows), heads * size), np.float32)
    query = np.empty(size, np.float32)
    scores = np.empty(filled + -filled % LANES, np.float32)
    for sequence, row in enumerate(rows):
        for head in range(heads):
            q = head * size
            k = (heads + head) * size
            v = (2 * heads + head) * size
            keys = memory[0, row, head]
            values = memory[1, row, head]
            own = qkv[sequence]
            for column in range(size):
                partner = column + size // 2 if column < size // 2 else column - size // 2
                query[column] = own[q + column] * cos[column] + own[q + partner] * sin[column]
                keys[slot, column] = own[k + column] * cos[column] + own[k + partner] * sin[column]
                values[slot, column] = own[v + column]
            attend(query, keys, values, filled, scores, mixed[sequence, q : q + size])
    return mixed
