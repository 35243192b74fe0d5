"""The networks that judge the tree: where to split, what to prune, and how good a proposal is."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .config import ModelConfig
from .nodes import OWN_MEASURES, PAIR_MEASURES, Nodes, group_sum, on_device
from .sparse.grid import Grid
from .sparse.norm import NormReLU
from .sparse.unet import UNet


def mlp(widths: Sequence[int], out: int | None = None, eps: float = 1e-5) -> nn.Sequential:
    """Linear, BatchNorm and ReLU from each width to the next, then a plain Linear to `out`."""
    layers: list[nn.Module] = []
    for width_in, width in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(width_in, width), NormReLU(width, eps)]
    return nn.Sequential(*layers, *([] if out is None else [nn.Linear(widths[-1], out)]))


def node_width(config: ModelConfig, classes: int) -> int:
    return config.widths[0] + classes + (OWN_MEASURES if config.relative else 6)


class SplitClassifier(nn.Module):
    """Whether a node's two children are one object. Asked in both orders: logits [M, 2]."""

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.relative = config.relative
        extra = PAIR_MEASURES + config.widths[0] + 2 if config.relative else 0
        self.layers = mlp([2 * node_width(config, classes) + extra, *config.split_widths], 1)

    def forward(self, left: Nodes, right: Nodes, seam_features: Tensor, seam_joins: Tensor) -> Tensor:
        """`seam_features` [K, width] are those of the voxels where the children of join `seam_joins` [K] touch."""
        if self.relative:
            length = group_sum(torch.ones_like(seam_features[:, :1]), seam_joins, len(left.sizes))
            mean = group_sum(seam_features, seam_joins, len(length)) / length.clamp(min=1)
            seam = torch.cat([mean, length.log1p() / 2, (length / left.sizes.minimum(right.sizes).sqrt()).log1p()], 1)
            a, b = left.relative(), right.relative()
            rows = [torch.cat([a, b, left.compare(right), seam], 1), torch.cat([b, a, right.compare(left), seam], 1)]
        else:
            a, b = left.absolute(), right.absolute()
            rows = [torch.cat([a, b], 1), torch.cat([b, a], 1)]
        return self.layers(torch.cat(rows)).float().reshape(2, len(a)).T


class Refiner(nn.Module):
    """Three graph convolutions on a star, a proposal at the centre and its superpoints around: a logit for each."""

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.relative = config.relative
        widths = [node_width(config, classes) + PAIR_MEASURES * config.relative, *[config.refine_width] * 2, 1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in zip(widths, widths[1:], strict=False))

    def forward(self, proposals: Nodes, members: Nodes, owners: Tensor) -> Tensor:
        if self.relative:
            rim = torch.cat([members.relative(), members.compare(proposals.take(owners))], 1)
            centre = torch.cat([proposals.relative(), proposals.compare(proposals)], 1)
        else:
            rim = members.absolute()
            centre = proposals.absolute()
        degree = 1 + group_sum(torch.ones_like(rim[:, :1]), owners, len(centre))
        for layer in self.layers[:-1]:
            mixed = (centre + group_sum(rim, owners, len(centre))) / degree
            rim = layer((rim + centre.index_select(0, owners)) / 2).relu().float()
            centre = layer(mixed).relu().float()
        return self.layers[-1]((rim + centre.index_select(0, owners)) / 2).float()[:, 0]


class Scorer(nn.Module):
    """A logit for each proposal, from a small U-Net over its points on a grid of their own."""

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        width = config.widths[0]
        voxel_size, object_size = config.lengths
        self.cells = config.score_grid
        self.finest = object_size / voxel_size  # cells an object size, so that none is smaller than a voxel
        self.unet = UNet([width, 2 * width], config.blocks)
        self.norm = NormReLU(width)
        self.linear = nn.Linear(width, 1)
        # The mask alone does not show what a proposal has left out. The tree's verdicts around it do.
        self.context = mlp([width + node_width(config, classes) + 3, 4 * width], 1) if config.relative else None

    def forward(
        self, features: Tensor, positions: Tensor, owners: Tensor, proposals: Nodes, verdicts: Tensor
    ) -> Tensor:
        """`features` [Q, width] and `positions` [Q, 3] of the points that belong to the proposals `owners` [Q]."""
        count = len(verdicts)
        positions = positions - _extreme(positions, owners, count, "amin").index_select(0, owners)
        longest = _extreme(positions, owners, count, "amax").amax(1, keepdim=True)
        scale = (self.cells / longest - 0.01).clamp(min=0, max=self.finest)
        cells = (positions * scale.index_select(0, owners)).long().clamp(0, self.cells)
        side = self.cells + 1
        keys = ((owners * side + cells[:, 0]) * side + cells[:, 1]) * side + cells[:, 2]
        keys, voxels = keys.unique(return_inverse=True)
        x = group_sum(features, voxels, len(keys)) / group_sum(torch.ones_like(features[:, :1]), voxels, len(keys))
        # These voxels are few, so the host lists their neighbours in less time than it would wait for a GPU to.
        coords = np.stack(np.unravel_index(keys.cpu().numpy(), (max(count, 1), side, side, side)), 1)
        tables = [on_device(table.numpy(), x) for table in Grid(torch.from_numpy(coords)).tables(2)]
        pooled = _extreme(self.norm(self.unet(x, Grid.from_tables(tables))), keys // side**3, count, "amax")
        logits = self.linear(pooled)
        if self.context is not None:
            logits = logits + self.context(torch.cat([pooled, proposals.relative(), verdicts], 1))
        return logits.float()[:, 0]


def _extreme(values: Tensor, groups: Tensor, count: int, which: str) -> Tensor:
    out = values.new_zeros(count, values.shape[1])
    return out.scatter_reduce(0, groups[:, None].expand_as(values), values, which, include_self=False)
