"""Linear layers, norms and attention for a few rows at a time, as compiled CPU loops in float32."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tercet.models.jit import jit, kernel
from tercet.models.kernels.lanes import LANES, Lanes, highest, load, prefetch, spread, store, total, where


def pack_linear(*layers: nn.Linear) -> np.ndarray:
    """Layers of one size in the order in which `linear` reads them: [layers, outputs / LANES, inputs + 1, LANES].

    The last input is the bias. Outputs are filled up to whole lanes.
    """
    outputs, inputs = layers[0].weight.shape
    packed = torch.empty(len(layers), math.ceil(outputs / LANES), inputs + 1, LANES)  # aligned, as NumPy's are not
    for panels, layer in zip(packed, layers, strict=True):
        for target, source in ((panels[:, :-1], layer.weight), (panels[:, -1:], layer.bias[:, None])):
            source = F.pad(source, (0, 0, 0, -outputs % LANES)) if outputs % LANES else source
            target.copy_(source.detach().unflatten(0, (-1, LANES)).mT)
    return packed.numpy()


def pack_norm(layer: nn.LayerNorm) -> np.ndarray:
    return torch.stack([layer.weight, layer.bias]).detach().numpy()


@jit
def linear(layer: np.ndarray, x: np.ndarray) -> np.ndarray:
    """x [rows, inputs or more] -> [rows, outputs, filled up]."""
    out = np.empty((len(x), len(layer) * LANES), np.float32)
    _multiply(layer, x, out)
    return out


@kernel
def _weights(layer: np.ndarray, panel: int, column: int) -> Lanes:
    return load(layer, (panel * layer.shape[1] + column) * LANES)


@kernel
def _multiply(layer: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Four sums at a time keep a core busy: those of four rows, or of four panels for a row that is left over."""
    panels = len(layer)
    inputs = layer.shape[1] - 1
    outputs = out.shape[1]
    lone = len(x) % 4 == 1
    stride = -(-LANES // max((len(x) + 2) // 4, 1))
    for panel in range(panels):
        for first in range(0, len(x) - lone, 4):
            rows = first, first + 1, min(first + 2, len(x) - 1), min(first + 3, len(x) - 1)  # the last may repeat
            ahead = (panel + 1) * layer[0].size + first // 4 * inputs * stride  # each pass fetches its part of the next
            u, v, w, z = x[rows[0]], x[rows[1]], x[rows[2]], x[rows[3]]
            a = b = c = d = _weights(layer, panel, inputs)
            for column in range(inputs):
                weights = _weights(layer, panel, column)
                prefetch(layer, ahead + column * stride)
                a = a + weights * u[column]
                b = b + weights * v[column]
                c = c + weights * w[column]
                d = d + weights * z[column]
            for index, sums in enumerate((a, b, c, d)):
                store(out, rows[index] * outputs + panel * LANES, sums)
    for first in range(0, panels * lone, 4):
        p = first
        q = min(first + 1, panels - 1)
        r = min(first + 2, panels - 1)
        s = min(first + 3, panels - 1)
        a, b = _weights(layer, p, inputs), _weights(layer, q, inputs)
        c, d = _weights(layer, r, inputs), _weights(layer, s, inputs)
        for column in range(inputs):
            value = x[len(x) - 1, column]
            a = a + value * _weights(layer, p, column)
            b = b + value * _weights(layer, q, column)
            c = c + value * _weights(layer, r, column)
            d = d + value * _weights(layer, s, column)
        for panel, sums in ((p, a), (q, b), (r, c), (s, d)):
            store(out, (len(x) - 1) * outputs + panel * LANES, sums)


@kernel
def relu(x: np.ndarray) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            x[row, column] = max(x[row, column], np.float32(0))


@kernel
def add_to(x: np.ndarray, other: np.ndarray) -> None:
    """`other` may be wider."""
    for row in range(len(x)):
        for column in range(x.shape[1]):
            x[row, column] += other[row, column]


@kernel
def normalize(norm: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        mean = variance = np.float32(0)
        for column in range(width):
            mean += x[row, column] * np.float32(1 / width)
        for column in range(width):
            variance += (x[row, column] - mean) * (x[row, column] - mean)
        scale = np.float32(1 / math.sqrt(variance / width + 1e-5))
        for column in range(width):
            out[row, column] = (x[row, column] - mean) * scale * norm[0, column] + norm[1, column]


@kernel
def inner(left: np.ndarray, right: np.ndarray) -> float:
    """`right` may be longer."""
    product = np.float32(0)
    for index in range(len(left)):
        product += left[index] * right[index]
    return product  # type: ignore[return-value]


@kernel
def _falling_exp(x: Lanes) -> Lanes:
    """exp(x) for x <= 0, to 1e-5: a Taylor series of exp(x / 32), squared five times."""
    step = where(x < -30, -30, x) * (1 / 32)
    value = spread(1)
    for order in (6, 5, 4, 3, 2, 1):
        value = 1 + value * (step * (1 / order))
    for _ in range(5):
        value = value * value
    return where(x < -30, 0, value)


@kernel
def _exponentiate(scores: np.ndarray, scale: float) -> float:
    """The numerators of a softmax, in place; returns their sum."""
    peaks = load(scores, 0)
    sums = spread(0)
    for first in range(0, len(scores), LANES):
        peaks = where(load(scores, first) > peaks, load(scores, first), peaks)
    peak = highest(peaks)
    for first in range(0, len(scores), LANES):
        shares = _falling_exp((load(scores, first) - peak) * scale)
        store(scores, first, shares)
        sums = sums + shares
    return total(sums)


@kernel
def attend(
    query: np.ndarray, keys: np.ndarray, values: np.ndarray, filled: int, scores: np.ndarray, out: np.ndarray
) -> None:
    """One head reads `filled` rows of `keys` and `values` [slots, size]. `scores` is scratch space, in whole lanes."""
    size = len(query)
    whole = len(query) - len(query) % LANES
    for slot in range(len(scores)):
        scores[slot] = 0 if slot < filled else -1e30
    for first in range(0, whole, LANES):
        part = load(query, first)
        for slot in range(filled):
            scores[slot] += total(part * load(keys, slot * size + first))
            prefetch(values, slot * size + first)
    for column in range(whole, size):
        for slot in range(filled):
            scores[slot] += query[column] * keys[slot, column]
    weight = _exponentiate(scores, size**-0.5)
    for first in range(0, whole, LANES):
        mixed = spread(0)
        for slot in range(filled):
            mixed = mixed + scores[slot] * load(values, slot * size + first)
            prefetch(keys, keys.size + slot * size + first)  # the next head's
        store(out, first, mixed / weight)
    for column in range(whole, size):
        out[column] = inner(values[:filled, column], scores) / weight
