"""The residual sparse U-Net."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .backends import BACKENDS
from .grid import Grid, Rulebook
from .norm import NormReLU


class SparseConv(nn.Module):
    """Submanifold (kernel 3), strided or inverse (kernel 2): the rulebook decides. Weights are [out, k, k, k, in]."""

    def __init__(self, width_in: int, width_out: int, kernel: int) -> None:
        super().__init__()
        bound = (width_in * kernel**3) ** -0.5
        self.weight = nn.Parameter(torch.empty(width_out, kernel, kernel, kernel, width_in).uniform_(-bound, bound))
        self.backend = "torch"

    def forward(self, x: Tensor, rulebook: Rulebook) -> Tensor:
        return BACKENDS[self.backend](x, self.weight, rulebook)


def use_backend(model: nn.Module, backend: str) -> None:
    for module in model.modules():
        if isinstance(module, SparseConv):
            module.backend = backend


class ResidualBlock(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.norm1 = NormReLU(width_in)
        self.conv1 = SparseConv(width_in, width, 3)
        self.norm2 = NormReLU(width)
        self.conv2 = SparseConv(width, width, 3)
        self.shortcut = nn.Identity() if width_in == width else nn.Linear(width_in, width, bias=False)
        self.recompute = False

    def forward(self, x: Tensor, rulebook: Rulebook) -> Tensor:
        if self.recompute and self.training:
            return checkpoint(
                self.run, x, rulebook, use_reentrant=False, context_fn=lambda: (nullcontext(), self.keep_statistics())
            )
        return self.run(x, rulebook)

    def run(self, x: Tensor, rulebook: Rulebook) -> Tensor:
        return self.conv2(self.norm2(self.conv1(self.norm1(x), rulebook)), rulebook) + self.shortcut(x)

    @contextmanager
    def keep_statistics(self) -> Iterator[None]:
        """The second pass of gradient checkpointing must not move the running statistics again."""
        momentum = self.norm1.momentum
        self.norm1.momentum = self.norm2.momentum = 0.0
        try:
            yield
        finally:
            self.norm1.momentum = self.norm2.momentum = momentum


class UNet(nn.Module):
    """One level, holding the coarser ones in `inner`. Maps [V, widths[0]] to the same shape."""

    def __init__(self, widths: Sequence[int], blocks: int) -> None:
        super().__init__()
        width = widths[0]
        self.encoder = nn.ModuleList(ResidualBlock(width, width) for _ in range(blocks))
        self.inner = UNet(widths[1:], blocks) if len(widths) > 1 else None
        if self.inner is not None:
            self.down_norm = NormReLU(width)
            self.down = SparseConv(width, widths[1], 2)
            self.up_norm = NormReLU(widths[1])
            self.up = SparseConv(widths[1], width, 2)
            self.decoder = nn.ModuleList(ResidualBlock(width if i else 2 * width, width) for i in range(blocks))

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        for block in self.encoder:
            x = block(x, grid.neighbours)
        if self.inner is None:
            return x
        coarse_grid, down = grid.coarser
        coarse = self.inner(self.down(self.down_norm(x), down), coarse_grid)
        x = torch.cat([x, self.up(self.up_norm(coarse), down.transposed)], 1)
        for block in self.decoder:
            x = block(x, grid.neighbours)
        return x
