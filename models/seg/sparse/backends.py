"""The back ends. Each is `convolve(x [inputs, in], weight [out, k, k, k, in], rulebook) -> [outputs, out]`."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tercet.models.kernels.simd import LANES
from tercet.models.kernels.sparse_conv import add_products, sum_outer_products

from .grid import Rulebook

TILE_ELEMENTS = 2**25  # gathered at a time on a GPU: bounds the memory, and is still one large product
PRODUCTS_PER_THREAD = 50_000_000  # about a millisecond: less is not worth waking a thread for


def convolve_torch(x: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    """The built-in back end: compiled float32 loops on a CPU, gathers and matrix products anywhere else."""
    if x.device.type == "cpu" and x.dtype != torch.float64:
        return convolve_compiled(x.float(), weight.float(), rulebook)
    return convolve_gathered(x, weight, rulebook)


def convolve_spconv(x: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    """spconv's native algorithm, the only one that it has on both CPU and GPU."""
    if not rulebook.outputs or not rulebook.inputs:  # spconv refuses empty tensors
        return convolve_torch(x, weight, rulebook)
    functional, native = import_spconv()
    run = functional.indice_subm_conv if rulebook.submanifold else functional.indice_conv
    dtype = torch.float16 if x.is_cuda and x.dtype == torch.float16 else torch.float32  # it has no bfloat16
    with torch.autocast(x.device.type, enabled=False):
        out = run(x.to(dtype).contiguous(), weight.to(dtype), *rulebook.pairs_by_tap, rulebook.outputs, native)
    return out


BACKENDS = {"torch": convolve_torch, "spconv": convolve_spconv}


@cache
def import_spconv() -> tuple[Any, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it uses decorators that torch has deprecated
        from spconv.core import ConvAlgo
        from spconv.pytorch import functional
    return functional, ConvAlgo.Native


def convolve_compiled(x: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    matrices = weight.flatten(1, 3).permute(1, 2, 0)  # [taps, in, out]
    spare_in, spare_out = -matrices.shape[1] % LANES, -matrices.shape[2] % LANES
    if spare_in or spare_out:
        x, matrices = F.pad(x, (0, spare_in)), F.pad(matrices, (0, spare_out, 0, spare_in))
    out = _Convolution.apply(x, matrices, rulebook, _multiply_compiled, _weight_gradient_compiled)
    return out[:, : len(weight)] if spare_out else out


def convolve_gathered(x: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    matrices = weight.flatten(1, 3).permute(1, 2, 0).to(dtype)
    return _Convolution.apply(x.to(dtype), matrices, rulebook, _multiply_gathered, _weight_gradient_gathered)


class _Convolution(torch.autograd.Function):
    """Keeps only the input for the backward pass, where autograd would keep it gathered 27 times."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor, rulebook: Rulebook, multiply: Any, gradient: Any) -> Tensor:
        ctx.save_for_backward(x, matrices)
        ctx.rulebook = rulebook
        ctx.multiply = multiply
        ctx.gradient = gradient
        return multiply(x, matrices, rulebook)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, matrices = ctx.saved_tensors
        rulebook = ctx.rulebook
        grad = grad.contiguous()
        grad_x = None
        if ctx.needs_input_grad[0] and rulebook.submanifold:  # its own transpose, with the taps reversed
            grad_x = ctx.multiply(grad, matrices.mT.flip(0), rulebook)
        elif ctx.needs_input_grad[0]:
            grad_x = ctx.multiply(grad, matrices.mT, rulebook.transposed)
        return grad_x, ctx.gradient(x, grad, rulebook) if ctx.needs_input_grad[1] else None, None, None, None


def _multiply_compiled(x: Tensor, matrices: Tensor, rulebook: Rulebook) -> Tensor:
    if x.shape != (rulebook.inputs, matrices.shape[1]) or len(matrices) != rulebook.taps:  # the loops check nothing
        raise ValueError(f"features {tuple(x.shape)} and weights {tuple(matrices.shape)} do not fit the rulebook")
    out = x.new_zeros(rulebook.outputs, matrices.shape[2])
    _over_blocks(add_products, rulebook, matrices[0].numel(), _array(x), _array(matrices), out.numpy())
    return out


def _weight_gradient_compiled(x: Tensor, grad: Tensor, rulebook: Rulebook) -> Tensor:
    cost = x.shape[1] * grad.shape[1]
    first, *others = _over_blocks(sum_outer_products, rulebook, cost, _array(x), _array(grad), rulebook.taps)
    return torch.from_numpy(sum(others, first))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _over_blocks(kernel: Callable[..., Any], rulebook: Rulebook, cost_per_pair: int, *arguments: Any) -> list[Any]:
    """Share the blocks among torch's number of threads. Blocks write to different rows."""
    sources, targets, starts = rulebook.blocked_pairs
    threads = min(torch.get_num_threads(), len(starts), len(sources) * cost_per_pair // PRODUCTS_PER_THREAD)
    if threads <= 1:
        return [kernel(starts, sources, targets, *arguments)]
    first, *others = np.array_split(starts, threads)
    jobs = [_pool(torch.get_num_threads()).submit(kernel, share, sources, targets, *arguments) for share in others]
    return [kernel(first, sources, targets, *arguments), *(job.result() for job in jobs)]


_pool = cache(ThreadPoolExecutor)


def _gathered_tiles(x: Tensor, rulebook: Rulebook) -> Any:
    padded = F.pad(x, (0, 0, 0, 1))  # row -1 is zeros
    step = max(1, TILE_ELEMENTS // (rulebook.taps * x.shape[1]))
    for start in range(0, rulebook.outputs, step):
        rows = slice(start, start + step)
        yield rows, padded[rulebook.table[rows]].flatten(1)  # [rows, taps * in]


def _multiply_gathered(x: Tensor, matrices: Tensor, rulebook: Rulebook) -> Tensor:
    out, stacked = x.new_empty(rulebook.outputs, matrices.shape[2]), matrices.flatten(0, 1)
    for rows, tile in _gathered_tiles(x, rulebook):
        torch.mm(tile, stacked, out=out[rows])
    return out


def _weight_gradient_gathered(x: Tensor, grad: Tensor, rulebook: Rulebook) -> Tensor:
    total = x.new_zeros(rulebook.taps * x.shape[1], grad.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
    for rows, tile in _gathered_tiles(x, rulebook):
        total += tile.T @ grad[rows]
    return total.unflatten(0, (rulebook.taps, -1)).to(x.dtype)
