"""BatchNorm and ReLU in training, as four compiled passes over float32 rows. `NormReLU` holds the plain version.

Rows are narrow, so each loop runs over REPEAT of them at once, against per-channel numbers that are repeated too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.models.jit import jit

REPEAT = 16


class CompiledNormReLU(torch.autograd.Function):
    """`share` adds a float64 array up over the ranks, in place."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: Any, share: Callable[[np.ndarray], None]
    ) -> Tensor:
        x, out = x.detach().contiguous(), x.new_empty(x.shape)
        sums = _moments(x.numpy())
        share(sums)
        weight, bias = weight.clone(), bias.clone()  # FSDP cannot free a parameter that NumPy has seen
        state = (tensor.numpy() for tensor in (weight, bias, layer.running_mean, layer.running_var))
        ctx.channels = _normalize(x.numpy(), sums, *state, layer.momentum, layer.eps, out.numpy())
        ctx.count, ctx.share = max(sums[-1], 1), share
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, grad = ctx.saved_tensors[0].numpy(), grad.contiguous()
        sums = _gradient_sums(x, grad.numpy(), ctx.channels)
        grad_weight, grad_bias = torch.from_numpy(sums.astype(np.float32))  # this rank's part only
        ctx.share(sums)
        grad_x = torch.empty_like(grad)
        _input_gradient(x, grad.numpy(), ctx.channels, sums / ctx.count, grad_x.numpy())
        return grad_x, grad_weight, grad_bias, None, None


@jit
def _repeated(values: np.ndarray) -> np.ndarray:
    out = np.empty((REPEAT, len(values)), np.float32)
    for row in range(REPEAT):
        for channel in range(len(values)):
            out[row, channel] = values[channel]
    return out.ravel()


@jit
def _folded(sums: np.ndarray) -> np.ndarray:
    width = sums.shape[1] // REPEAT
    out = np.zeros((len(sums), width))
    for kind in range(len(sums)):
        for start in range(0, sums.shape[1], width):
            for channel in range(width):
                out[kind, channel] += sums[kind, start + channel]
    return out


@jit
def _moments(x: np.ndarray) -> np.ndarray:
    """Each channel's sum, each channel's sum of squares, and the number of rows."""
    flat, sums = x.ravel(), np.zeros((2, REPEAT * x.shape[1]))
    for start in range(0, len(flat), sums.shape[1]):
        values, plain, squares = flat[start : start + sums.shape[1]], sums[0], sums[1]
        for index in range(len(values)):
            plain[index] += values[index]
            squares[index] += np.float64(values[index]) * values[index]
    return np.append(_folded(sums), len(x))


@jit
def _normalize(
    x: np.ndarray,
    sums: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    running_mean: np.ndarray,
    running_var: np.ndarray,
    momentum: float,
    eps: float,
    out: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Returns what the backward pass needs, repeated: mean, one over the deviation, gain and bias."""
    width, count = len(weight), max(sums[-1], 1)
    means, scales, gains = np.empty(width), np.empty(width), np.empty(width)
    for channel in range(width):
        means[channel] = sums[channel] / count
        variance = max(sums[width + channel] / count - means[channel] ** 2, 0)
        scales[channel] = (variance + eps) ** -0.5
        gains[channel] = scales[channel] * weight[channel]
        if count > 1:
            running_mean[channel] += momentum * (means[channel] - running_mean[channel])
            running_var[channel] += momentum * (variance * count / (count - 1) - running_var[channel])
    mean, scale, gain, shift = _repeated(means), _repeated(scales), _repeated(gains), _repeated(bias)
    for start in range(0, x.size, len(mean)):
        values, results = x.ravel()[start : start + len(mean)], out.ravel()[start:]
        for index in range(len(values)):
            value = (values[index] - mean[index]) * gain[index] + shift[index]
            results[index] = np.float32(0) if value < 0 else value  # a NaN stays one
    return mean, scale, gain, shift


@jit
def _gradient_sums(x: np.ndarray, grad: np.ndarray, channels: tuple[np.ndarray, ...]) -> np.ndarray:
    """[2, width]: the gradients of the weight and of the bias."""
    mean, scale, gain, shift = channels
    sums = np.zeros((2, len(mean)))
    along, across = sums[0], sums[1]
    for start in range(0, x.size, len(mean)):
        values, grads = x.ravel()[start : start + len(mean)], grad.ravel()[start:]
        for index in range(len(values)):
            centred = values[index] - mean[index]
            passed = grads[index] * np.float32(centred * gain[index] + shift[index] > 0)
            along[index] += passed * centred * scale[index]
            across[index] += passed
    return _folded(sums)


@jit
def _input_gradient(
    x: np.ndarray, grad: np.ndarray, channels: tuple[np.ndarray, ...], means: np.ndarray, out: np.ndarray
) -> None:
    mean, scale, gain, shift = channels
    along, across = _repeated(means[0]) * scale, _repeated(means[1])
    for start in range(0, x.size, len(mean)):
        values, grads, results = x.ravel()[start : start + len(mean)], grad.ravel()[start:], out.ravel()[start:]
        for index in range(len(values)):
            centred = values[index] - mean[index]
            passed = grads[index] * np.float32(centred * gain[index] + shift[index] > 0)
            results[index] = gain[index] * (passed - across[index] - centred * along[index])
