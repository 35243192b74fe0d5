"""`nn.Linear`, with its three training products as compiled loops where those are faster than torch's.

That is on AMD's cores with AVX-512, of which torch's BLAS uses only half the width.
"""

from typing import Any

import numpy as np
import torch
from numba.core.codegen import get_host_cpu_features
from numba.cpython.unsafe.tuple import tuple_setitem
from torch import Tensor, nn

from tercet.models.jit import kernel

from . import lanes
from .simd import LANES, ROWS, STEPS, add_outer, load, store

IS_FASTER = all(f"+{feature}" in get_host_cpu_features() for feature in ("avx512f", "sse4a"))  # only AMD has SSE4a
MAX_THREADS = 1  # the loops use one
LEAST_PRODUCTS = 2_000_000  # fewer do not pay for the way through Python
BLOCK = 256  # rows, and terms of a sum, that are taken at a time, so that they stay in the cache


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        plain = not (IS_FASTER and self.training and x.is_cpu) or torch.compiler.is_compiling()
        if plain or torch.is_autocast_enabled("cpu") or torch.get_num_threads() > MAX_THREADS:
            return super().forward(x)
        large = min(self.weight.shape) >= LANES and x.numel() * self.out_features >= LEAST_PRODUCTS
        if not (large and x.shape[-1] == self.in_features and x.dtype == self.weight.dtype == torch.float32):
            return super().forward(x)
        return _Linear.apply(x, self.weight, self.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        out = x.new_empty(*x.shape[:-1], len(weight))
        # Of the parameters only copies: FSDP cannot free one that NumPy has seen.
        start = weight.new_zeros(len(weight)) if bias is None else bias.clone()
        multiply(
            x.reshape(-1, x.shape[-1]).contiguous(), weight.T.clone(memory_format=torch.contiguous_format), start, out
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows, grad = x.reshape(-1, x.shape[-1]).contiguous(), grad.reshape(-1, len(weight)).contiguous()
        grad_x = _product(grad, weight.clone()).view(x.shape) if wanted[0] else None
        return grad_x, _product(grad.T, rows) if wanted[1] else None, grad.sum(0) if wanted[2] else None


def _product(left: Tensor, right: Tensor) -> Tensor:
    if torch.is_grad_enabled():  # for a second derivative
        return left @ right
    out = right.new_empty(len(left), right.shape[1])
    multiply(left, right, right.new_zeros(right.shape[1]), out)
    return out


def multiply(left: Tensor, right: Tensor, start: Tensor, out: Tensor) -> None:
    """out = start + left @ right. `right` is contiguous and at least 16 wide; `left` may be transposed."""
    stored, width = left if left.is_contiguous() else left.T, right.shape[1]
    strides = (left.shape[1], 1) if stored is left else (1, len(left))
    panels = torch.empty(-(-width // LANES) * BLOCK * LANES, dtype=torch.float32)
    arrays = (tensor.detach().view(-1).numpy() for tensor in (stored, right, start, panels, out))
    _multiply(*arrays, len(left), len(right), width, *strides)


@kernel
def _offsets(first: int, last: int, stride: int) -> tuple[int, ...]:
    rows = STEPS
    for row in range(ROWS):
        rows = tuple_setitem(rows, row, min(first + row, last) * stride)
    return rows


@kernel
def _multiply(
    left: np.ndarray,
    right: np.ndarray,
    start: np.ndarray,
    panels: np.ndarray,
    out: np.ndarray,
    count: int,
    terms: int,
    width: int,
    row_stride: int,
    term_stride: int,
) -> None:
    """Two panels of 16 columns at a time. If 16 does not divide the width, the first two overlap."""
    nowhere, total = _offsets(0, 0, 0), (width + LANES - 1) // LANES
    for first in range(0, terms, BLOCK):
        size = min(BLOCK, terms - first)
        for term in range(size):
            for panel in range(total):
                values = lanes.load(right, (first + term) * width + max((panel - total) * LANES + width, 0))
                lanes.store(panels, (panel * size + term) * LANES, values)
        for top in range(0, count, BLOCK):
            for panel in range(0, total, 2):
                near = max((panel - total) * LANES + width, 0)
                far = (panel + 1 - total) * LANES + width
                for row in range(top, min(top + BLOCK, count), ROWS):
                    reads, writes = _offsets(row, count - 1, row_stride), _offsets(row, count - 1, width)
                    source, places = (out, writes) if first else (start, nowhere)
                    one, at = load(source, places, near), panel * size * LANES
                    if panel + 1 < total:
                        other = load(source, places, far)
                        for term in range(size):
                            offset = (first + term) * term_stride
                            one = add_outer(one, left, reads, offset, panels, at + term * LANES)
                            other = add_outer(other, left, reads, offset, panels, at + (size + term) * LANES)
                        store(out, writes, far, other)
                    else:
                        for term in range(size):
                            one = add_outer(one, left, reads, (first + term) * term_stride, panels, at + term * LANES)
                    store(out, writes, near, one)
