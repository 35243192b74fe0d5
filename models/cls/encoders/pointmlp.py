"""PointMLP (arXiv 2202.07123). Width 64, depth 2, 4 stages of stride 2 and 24 neighbours give the published size."""

import torch
from torch import Tensor, nn

from tercet.models.cls.config import EncoderConfig
from tercet.models.geometry.sampling import gather, nearest_neighbours

from .base import Pyramid, dense_head, mlp


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = mlp(width, width, width, last_relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.branch(x)).relu()


class Stage(nn.Module):
    def __init__(self, channels: int, config: EncoderConfig) -> None:
        super().__init__()
        width = 2 * channels
        self.neighbours = config.neighbours
        self.gain = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.before_max = nn.Sequential(mlp(2 * channels, width), *(Residual(width) for _ in range(config.depth)))
        self.after_max = nn.Sequential(*(Residual(width) for _ in range(config.depth)))

    def forward(self, positions: Tensor, features: Tensor, index: Tensor) -> Tensor:
        anchors = gather(features, index)[:, :, None]  # [B, M, 1, C]
        offsets = gather(features, nearest_neighbours(positions, gather(positions, index), self.neighbours)) - anchors
        spread = (offsets.float().square().mean((1, 2, 3), keepdim=True) + 1e-10).sqrt()
        affine = self.gain * offsets / spread + self.shift  # the paper's geometric affine module
        return self.after_max(self.before_max(torch.cat([affine, anchors.expand_as(affine)], -1)).max(2).values)


class PointMLP(Pyramid):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        stages = range(config.stages)
        self.stem = mlp(self.channels, config.width)
        self.stages = nn.ModuleList(Stage(config.width * 2**i, config) for i in stages)
        self.centres = [max(config.groups // config.stride**i, 2) for i in stages]
        self.level_widths = [config.width * 2 ** (i + 1) for i in stages]
        self.width = top = self.level_widths[-1]
        self.pool = mlp(3 + top, top)
        self.head = dense_head(top, top, dropout=config.dropout)
