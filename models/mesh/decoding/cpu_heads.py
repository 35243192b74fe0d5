"""The face decoder's small heads for one step, as compiled CPU loops.

Each function repeats one method of `FaceDecoder`, which is the plain version that the tests compare it with.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tercet.models.jit import jit
from tercet.models.kernels.layers import inner, linear, pack_linear, relu
from tercet.models.mesh.networks.face_decoder import ECHOES, REACH, WAVES
from tercet.models.mesh.proposals.columns import STEP_FEATURES
from tercet.models.mesh.proposals.shortlists import CHOICES, FREE, SHORTLIST, Shortlists


class HeadWeights(NamedTuple):
    describe_in: np.ndarray
    describe_out: np.ndarray
    embed: np.ndarray
    query: np.ndarray
    score: np.ndarray  # [2, head width], not packed
    score_bias: np.ndarray
    table: np.ndarray  # [bins, WAVES]


class CoordinateWeights(NamedTuple):
    from_step: np.ndarray
    from_choice: np.ndarray
    from_earlier: np.ndarray
    hidden: np.ndarray
    out: np.ndarray
    table: np.ndarray


def pack_heads(decoder: Any) -> tuple[HeadWeights, CoordinateWeights]:
    spelling = decoder.coordinates
    table = decoder.table.numpy()
    score = decoder.score
    heads = *decoder.describe[::2], decoder.embed, decoder.query
    coordinates = spelling.from_step, spelling.from_choice, spelling.from_earlier, *spelling.out[1][::2]
    first, second = ([pack_linear(layer)[0] for layer in layers] for layers in (heads, coordinates))
    unpacked = score.weight.detach().numpy(), score.bias.detach().numpy(), table
    return HeadWeights(*first, *unpacked), CoordinateWeights(*second, table)  # type: ignore[call-arg]


@jit
def _mlp(first: np.ndarray, second: np.ndarray, x: np.ndarray) -> np.ndarray:
    hidden = linear(first, x)
    relu(hidden)
    return linear(second, hidden)


@jit
def read(weights: HeadWeights, shortlists: Shortlists) -> tuple[np.ndarray, np.ndarray]:
    """As `FaceDecoder.read`, but both results are filled up to whole lanes."""
    count = len(shortlists.step)
    small = weights.score.shape[1]
    features = shortlists.features.reshape(count * SHORTLIST, -1)
    listed = _mlp(weights.describe_in, weights.describe_out, features).reshape(count, SHORTLIST, -1)
    inputs = np.full((count, STEP_FEATURES + 9 * WAVES + small), -np.inf, np.float32)
    for slot in range(count):
        for column in range(STEP_FEATURES):
            inputs[slot, column] = shortlists.step[slot, column]
        for index, cell in enumerate(shortlists.gate[slot].flat):
            for wave in range(WAVES):
                inputs[slot, STEP_FEATURES + index * WAVES + wave] = weights.table[cell, wave] / 2
        summary = inputs[slot, -small:]
        for rank in range(SHORTLIST):
            for column in range(small):
                summary[column] = max(summary[column], listed[slot, rank, column])
    return linear(weights.embed, inputs), listed


@jit
def choice_logits(weights: HeadWeights, hidden: np.ndarray, listed: np.ndarray, shortlists: Shortlists) -> np.ndarray:
    small = weights.score.shape[1]
    queries = linear(weights.query, hidden)
    logits = np.empty((len(hidden), CHOICES), np.float32)
    mixed = np.empty(small, np.float32)
    for slot, query in enumerate(queries):
        for rank in range(SHORTLIST):
            for column in range(small):
                mixed[column] = max(listed[slot, rank, column] + query[column], np.float32(0))
            taken = 3 * (inner(mixed, weights.score[0]) + weights.score_bias[0])
            for axis in range(3):
                taken += inner(weights.table[shortlists.cells[slot, rank, axis]], query[small + axis * WAVES :]) / 4
            logits[slot, rank] = taken
            logits[slot, SHORTLIST + rank] = taken + inner(mixed, weights.score[1]) + weights.score_bias[1]
        for choice in range(CHOICES):
            if not shortlists.allowed[slot, choice]:
                logits[slot, choice] = -np.inf
            elif choice >= FREE:
                logits[slot, choice] = query[small + 3 * WAVES + choice - FREE]
    return logits


@jit
def coordinate_logits(
    weights: CoordinateWeights,
    hidden: np.ndarray,
    listed: np.ndarray,
    shortlists: Shortlists,
    slots: np.ndarray,
    choices: np.ndarray,
    cells: np.ndarray,
    axis: int,
) -> np.ndarray:
    """One axis of `CoordinateHead.forward`, [len(slots), bins]. `choices` and `cells` have a row for each slot."""
    count = len(slots)
    width = hidden.shape[1]
    bins = len(weights.table)
    small = weights.from_choice.shape[1] - 2
    chosen = np.zeros((count, small + 1), np.float32)
    earlier = np.zeros((count, 2, WAVES + ECHOES + 1), np.float32)
    echoes = np.empty((count, 3, ECHOES), np.int64)
    for index, slot in enumerate(slots):
        rank = choices[index] % SHORTLIST
        free = choices[index] == FREE
        chosen[index, small] = free
        for column in range(0 if free else small):
            chosen[index, column] = listed[slot, rank, column]
        for known in range(3):
            a = shortlists.gate[slot, 0, known]
            b = shortlists.gate[slot, 1, known]
            behind = shortlists.gate[slot, 2, known]
            anchor = a if free else shortlists.cells[slot, rank, known]
            cell = cells[index, known]
            for echo, value in enumerate((anchor, a, b, behind, a + b - behind, bins - a, bins - b)):
                echoes[index, known, echo] = value
            if known < axis:
                for wave in range(WAVES):
                    earlier[index, known, wave] = weights.table[cell, wave]
                for echo in range(ECHOES):
                    earlier[index, known, WAVES + echo] = echoes[index, known, echo] == cell
                earlier[index, known, -1] = math.tanh((cell - anchor) / REACH)

    state = linear(weights.from_choice, chosen)
    from_step = linear(weights.from_step, hidden)
    from_earlier = linear(weights.from_earlier, earlier.reshape(count, -1))
    for index in range(count):
        for column in range(width):
            state[index, column] += from_step[index, axis * width + column] + from_earlier[index, column]
    relu(state)
    outputs = _mlp(weights.hidden, weights.out, state)
    logits = np.empty((count, bins), np.float32)
    relative, repeat = bins + WAVES + REACH, bins + WAVES + 2 * REACH + 1  # where offset 0, and echo 0, have theirs
    for index, slot in enumerate(slots):
        out = outputs[index]
        for cell in range(bins):
            offset = min(max(cell - echoes[index, axis, 0], -REACH), REACH)
            logits[index, cell] = out[cell] + inner(weights.table[cell], out[bins:]) + out[relative + offset]
        for echo in range(ECHOES):
            logits[index, min(max(echoes[index, axis, echo], 0), bins - 1)] += 3 * out[repeat + echo]
        for rank in range(SHORTLIST):
            if shortlists.allowed[slot, rank]:
                borrowed = inner(listed[slot, rank, :small], out[repeat + ECHOES :]) / 4
                logits[index, shortlists.cells[slot, rank, axis]] += borrowed
    return logits
