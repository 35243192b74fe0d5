"""PointNet++ (arXiv 1706.02413), with single-scale or multi-scale grouping.

Width 64, 512 groups, 32 neighbours and radius 0.2 give the published sizes.
"""

import torch
from torch import Tensor, nn

from tercet.models.cls.config import EncoderConfig
from tercet.models.geometry.sampling import gather

from .base import BallPool, Pyramid, dense_head, mlp


class SetAbstraction(nn.Module):
    def __init__(self, channels: int, scales: list[tuple[list[int], float, int]]) -> None:
        super().__init__()
        self.scales = nn.ModuleList(BallPool(channels, *scale) for scale in scales)
        self.width = sum(widths[-1] for widths, _, _ in scales)

    def forward(self, positions: Tensor, features: Tensor, index: Tensor) -> Tensor:
        centres = gather(positions, index)
        return torch.cat([scale(positions, features, centres) for scale in self.scales], -1)


class PointNet2(Pyramid):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        w = config.width
        r = config.radius
        k = config.neighbours
        narrow = [w, w, 2 * w]
        wide = [2 * w, 2 * w, 4 * w]
        fine = [(narrow, r, k)]
        coarse = [(wide, 2 * r, 2 * k)]
        if config.name == "pointnet2_msg":
            half = (w + 1) // 2
            fine = [([half, half, w], r / 2, (k + 1) // 2), *fine, ([w, w + half, 2 * w], 2 * r, 4 * k)]
            coarse = [(narrow, r, k), *coarse, (wide, 4 * r, 4 * k)]
        first = SetAbstraction(self.channels, fine)
        second = SetAbstraction(first.width, coarse)
        self.stem = nn.Identity()
        self.stages = nn.ModuleList([first, second])
        self.centres = [config.groups, max(config.groups // 4, 2)]
        self.level_widths = [first.width, second.width]
        self.pool = mlp(3 + second.width, 4 * w, 8 * w, 16 * w)
        self.head = dense_head(16 * w, 8 * w, 4 * w, dropout=config.dropout)
        self.width = 4 * w
