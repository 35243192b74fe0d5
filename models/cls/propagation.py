"""The part head of Point-BERT (arXiv 2111.14819, appendix), which PPT trains: 5.2 M parameters at width 384."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError
from tercet.models.geometry.sampling import farthest_points, gather, interpolate, nearest_neighbours

from .encoders.base import BatchNorm, Level

NEIGHBOURS = 4
NORM_GROUPS = 4


def shared_mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), BatchNorm(after), nn.ReLU()]
    return nn.Sequential(*layers)


class EdgeConvolution(nn.Module):
    """DGCNN's layer, from the points of one level to those of another."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * channels, width, bias=False)
        self.norm = nn.GroupNorm(NORM_GROUPS, width)

    def forward(self, source: Level, target: Level) -> Tensor:
        neighbours = gather(source[1], nearest_neighbours(source[0], target[0], NEIGHBOURS))  # [B, M, K, C]
        own = target[1][:, :, None].expand_as(neighbours)
        edges = self.linear(torch.cat([neighbours - own, own], -1))
        edges = self.norm(edges.movedim(-1, 1)).movedim(1, -1)
        return F.leaky_relu(edges, 0.2).max(2).values


class Upsampling(nn.Module):
    """A level's points take in one block's features, then those of the level above, then each other's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = NORM_GROUPS * round(width / 3)  # 512 for 384
        self.from_block = shared_mlp(3 + width, 4 * width, width)
        self.from_above = EdgeConvolution(width, hidden)
        self.within = EdgeConvolution(hidden, width)

    def forward(self, positions: Tensor, block: Level, above: Level) -> Level:
        features = self.from_block(torch.cat([positions, interpolate(block[1], block[0], positions)], -1))
        level = positions, self.from_above(above, (positions, features))
        return positions, self.within(level, level)


class PropagationHead(nn.Module):
    """From three blocks' features at the groups' centres to [B, N, width], given each object's category."""

    def __init__(self, level_widths: Sequence[int], categories: int, width: int) -> None:
        super().__init__()
        tokens = level_widths[0]
        if list(level_widths) != [tokens] * 3 or tokens % NORM_GROUPS:
            raise UserError("prompt.part_head=propagation needs a pointbert of 3 blocks or more, and a width in 4s")
        self.categories = categories
        self.coarse = Upsampling(tokens)
        self.fine = Upsampling(tokens)
        self.to_points = shared_mlp(categories + 3 + tokens, 4 * tokens, tokens)
        self.out = nn.Sequential(*shared_mlp(tokens, width), nn.Dropout(0.5))

    def forward(self, points: Tensor, levels: list[Level], categories: Tensor) -> Tensor:
        early, middle, last = levels
        groups = last[0].shape[1]
        coarse = self.coarse(_spread(points, max(groups // 2, 1), start=2), middle, last)
        positions, features = self.fine(_spread(points, groups, start=1), early, coarse)
        one_hot = categories[:, None] == torch.arange(self.categories, device=categories.device)
        told = one_hot[:, None].expand(-1, points.shape[1], -1).to(points.dtype)
        return self.out(self.to_points(torch.cat([told, points, interpolate(features, positions, points)], -1)))


def _spread(points: Tensor, count: int, start: int) -> Tensor:
    """Farthest points. From another start than the groups' centres, so that they lie between those."""
    rolled = points.roll(-start, 1)
    return gather(rolled, farthest_points(rolled, count))
