"""What the encoders have in common. Channels are last throughout, so every shared MLP is one matmul."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tercet.common.errors import UserError
from tercet.models.cls.config import EncoderConfig
from tercet.models.geometry.sampling import ball_neighbours, farthest_points, gather, neighbour_max

Level = tuple[Tensor, Tensor]  # positions [B, M, 3] and their features [B, M, C]


def first_centres(clouds: Tensor, count: int) -> Tensor:
    return farthest_points(clouds[..., :3], min(count, clouds.shape[1]))


class Encoder(nn.Module):
    """Clouds [B, N, 3] in the unit ball (or [B, N, 6], with normals) to features [B, width].

    An encoder sets `width` and defines `trunk`. The rest is optional: `tail` and `adapter` for prompt.adapter, `levels`
    and `level_widths` for task=parts, and `sampled_centres` to have the loader pick its farthest points.
    """

    width: int
    level_widths: Sequence[int] = ()
    sampled_centres = 0
    checkpointing = False  # recompute each block's activations in the backward pass

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.up = 1
        self.channels = 3 + (6 if config.normals else 0) + (1 if config.height else 0)  # of `point_features`

    def forward(self, clouds: Tensor, centres: Tensor | None = None) -> Tensor:
        return self.tail(self.trunk(clouds, centres))

    def trunk(self, clouds: Tensor, centres: Tensor | None = None) -> Tensor:
        """All that stays frozen even with an adapter, so that it can be cached.

        `centres` [B, sampled_centres] index the clouds' farthest points, if a loader has picked them.
        """
        raise NotImplementedError

    def tail(self, tokens: Tensor) -> Tensor:
        """The last block."""
        return tokens

    def levels(self, clouds: Tensor, centres: Tensor | None = None) -> list[Level]:
        """Features at several depths, for part segmentation."""
        raise NotImplementedError

    def adapter(self, kind: str) -> list[nn.Module]:
        """The modules of `tail` that `prompt.adapter` tunes."""
        raise UserError(f"model.encoder.name={self.config.name} has no adapter; set prompt.adapter=none")

    def point_features(self, clouds: Tensor) -> Tensor:
        features = [clouds[..., :3]]
        if self.config.normals:
            # Products of components are the same for n and -n: scans and double-sided meshes have no reliable sign.
            normals = clouds[..., 3:6]
            features += [normals * normals, 2 * normals * normals.roll(1, -1)]
        if self.config.height:
            height = clouds[..., self.up, None]
            features.append(height - height.amin(1, keepdim=True))
        return torch.cat(features, -1)

    def run(self, block: nn.Module, *inputs: Tensor) -> Tensor:
        if self.checkpointing and self.training:
            return checkpoint(block, *inputs, use_reentrant=False)
        return block(*inputs)


class Pyramid(Encoder):
    """Stages on ever fewer centres. The last block is an MLP on each remaining centre, a max, and a dense head."""

    stem: nn.Module
    stages: nn.ModuleList  # each maps (positions, features, its centres' indices) to the centres' features
    centres: list[int]
    pool: nn.Module
    head: nn.Module

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.sampled_centres = max(config.groups, 2)

    def levels(self, clouds: Tensor, centres: Tensor | None = None) -> list[Level]:
        positions = clouds[..., :3]
        features = self.stem(self.point_features(clouds))
        # Any prefix of a farthest-point order is such an order itself, so only the first stage samples.
        index = first_centres(clouds, self.centres[0]) if centres is None else centres
        levels = []
        for stage, count in zip(self.stages, self.centres, strict=True):
            index = index[:, :count]
            features = self.run(stage, positions, features, index)
            positions = gather(positions, index)
            index = torch.arange(index.shape[1], device=index.device).expand_as(index)
            levels.append((positions, features))
        return levels

    def trunk(self, clouds: Tensor, centres: Tensor | None = None) -> Tensor:
        return torch.cat(self.levels(clouds, centres)[-1], -1)

    def tail(self, tokens: Tensor) -> Tensor:
        return self.head(self.pool(tokens).max(1).values)

    def adapter(self, kind: str) -> list[nn.Module]:
        return [self.pool, self.head] if kind == "block" else [self.head]


class BatchNorm(nn.BatchNorm1d):
    """Over every axis but the last."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(-1, x.shape[-1])).view(x.shape)


def use_layer_norm(encoder: nn.Module) -> None:
    for parent in list(encoder.modules()):
        for name, child in parent.named_children():
            if isinstance(child, BatchNorm):
                setattr(parent, name, nn.LayerNorm(child.num_features))


def mlp(*widths: int, last_relu: bool = True) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after, bias=False), BatchNorm(after), nn.ReLU()]
    return nn.Sequential(*(layers if last_relu else layers[:-1]))


def dense_head(*widths: int, dropout: float) -> nn.Sequential:
    """LayerNorm where the papers have BatchNorm: here a batch of one object would have no variance."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Dropout(dropout), nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU()]
    return nn.Sequential(*layers)


class BallPool(nn.Module):
    """An MLP on each neighbour's features and offset from its centre, then the max over the ball.

    The first layer is linear, so it runs once a point and not once a neighbour: W [f_j, p_j - p_i] = u_j - v_i.
    If it is the only layer, the max commutes with subtracting v_i, and no tensor of neighbours is made at all.
    """

    def __init__(self, channels: int, widths: list[int], radius: float, neighbours: int) -> None:
        super().__init__()
        self.radius = radius
        self.neighbours = neighbours
        self.first = nn.Linear(channels + 3, widths[0], bias=False)
        nn.init.uniform_(self.first.weight[:, -3:], -0.5, 0.5)  # or many channels would drown the three offsets
        self.norm = BatchNorm(widths[0])
        self.rest = mlp(*widths, last_relu=False)

    def forward(self, positions: Tensor, features: Tensor, centres: Tensor) -> Tensor:
        index = ball_neighbours(positions, centres, self.radius, self.neighbours)
        u = self.first(torch.cat([features, (positions / self.radius).to(features.dtype)], -1))
        v = F.linear(centres / self.radius, self.first.weight[:, -3:])
        if not len(self.rest):
            return self.norm(neighbour_max(u, index) - v).relu()
        return self.rest(self.norm(gather(u, index) - v[:, :, None]).relu()).max(2).values.relu()
