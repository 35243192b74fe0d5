"""A decoding step of one transformer block as a single compiled loop.

For a few sequences on a CPU, torch spends longer starting its twenty small operations than running them.
`Transformer.step` holds the plain version, which the tests compare this with.
"""

import math

import numpy as np

from ..jit import jit, kernel

MAX_SEQUENCES = 8  # beyond this, torch's matrix products win


@kernel
def _linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    """out += x @ weight.T + bias. Four rows at a time share each load of x; widths are multiples of 4."""
    for first in range(0, len(weight), 4):
        for sequence in range(len(x)):
            a, b, c, d = bias[first], bias[first + 1], bias[first + 2], bias[first + 3]
            for column in range(x.shape[1]):
                value = x[sequence, column]
                a += weight[first, column] * value
                b += weight[first + 1, column] * value
                c += weight[first + 2, column] * value
                d += weight[first + 3, column] * value
            for offset, total in enumerate((a, b, c, d)):
                out[sequence, first + offset] += total


@kernel
def _normalize(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, out: np.ndarray) -> None:
    for sequence, values in enumerate(x):
        mean = variance = 0.0
        for value in values:
            mean += value / len(values)
        for value in values:
            variance += (value - mean) ** 2 / len(values)
        for column, value in enumerate(values):
            out[sequence, column] = (value - mean) / math.sqrt(variance + 1e-5) * weight[column] + bias[column]


@kernel
def _attend(query: np.ndarray, keys: np.ndarray, values: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    highest, total = np.float32(-1e30), np.float32(0)
    for slot in range(len(scores)):
        score = np.float32(0)
        for column in range(len(query)):
            score += query[column] * keys[slot, column]
        scores[slot], highest = score, max(highest, score)
    for slot in range(len(scores)):
        scores[slot] = np.exp((scores[slot] - highest) * np.float32(len(query) ** -0.5))
        total += scores[slot]
    for slot in range(len(scores)):
        share = scores[slot] / total
        for column in range(len(query)):
            out[column] += share * values[slot, column]


@jit
def block_step(
    x: np.ndarray, weights: tuple[np.ndarray, ...], memory: np.ndarray, slot: int, filled: int, turn: np.ndarray
) -> None:
    """Advance x [B, width] in place. `weights` are a Block's parameters in order; turn [2, head width] is cos, sin."""
    _, count, heads, _, size = memory.shape
    normed, mixed = np.empty_like(x), np.zeros((count, heads, size), np.float32)
    qkv, hidden = np.zeros((count, 3, heads, size), np.float32), np.zeros((count, 4 * heads * size), np.float32)
    query, scores = np.empty(size, np.float32), np.empty(filled, np.float32)
    _normalize(x, weights[0], weights[1], normed)
    _linear(normed, weights[4], weights[5], qkv.reshape(count, -1))
    for sequence in range(count):
        for head in range(heads):
            q, k, v = qkv[sequence, 0, head], qkv[sequence, 1, head], qkv[sequence, 2, head]
            keys, values = memory[0, sequence, head], memory[1, sequence, head]
            for column in range(size):
                partner = column - size // 2
                query[column] = q[column] * turn[0, column] + q[partner] * turn[1, column]
                keys[slot, column] = k[column] * turn[0, column] + k[partner] * turn[1, column]
                values[slot, column] = v[column]
            _attend(query, keys, values, scores, mixed[sequence, head])
    _linear(mixed.reshape(count, -1), weights[6], weights[7], x)
    _normalize(x, weights[2], weights[3], normed)
    _linear(normed, weights[8], weights[9], hidden)
    _linear(np.maximum(hidden, np.float32(0)), weights[10], weights[11], x)
