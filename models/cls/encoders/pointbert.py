"""PointBERT's transformer over groups of points (arXiv 2111.14819).

Width 384, depth 12, 512 groups, 32 neighbours and patch width 256 give the encoder of ULIP's checkpoints.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.models.cls.config import EncoderConfig
from tercet.models.cls.transformer import Block
from tercet.models.geometry.sampling import gather, nearest_neighbours

from .base import BatchNorm, Encoder, Level, first_centres


class PatchEmbedding(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        half = (width + 1) // 2
        self.first = nn.Sequential(nn.Linear(channels, half), BatchNorm(half), nn.ReLU(), nn.Linear(half, width))
        self.join = nn.Linear(2 * width, 2 * width)
        self.second = nn.Sequential(BatchNorm(2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def forward(self, groups: Tensor) -> Tensor:
        x = self.first(groups)  # [B, M, K, C]
        # `join` reads the group's max, then the point's own feature. The first half is the same for all K points.
        of_group, of_point = self.join.weight.chunk(2, 1)
        x = F.linear(x.max(2, keepdim=True).values, of_group, self.join.bias) + F.linear(x, of_point)
        return self.second(x).max(2).values


class PointBERT(Encoder):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        width, depth = config.width, config.depth
        self.sampled_centres = max(config.groups, 2)
        self.patches = PatchEmbedding(self.channels, config.patch_width)
        self.reduce = nn.Linear(config.patch_width, width)
        self.position = nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, width))
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.cls_pos = nn.Parameter(torch.randn(1, 1, width))
        rates = [config.dropout * i / max(depth - 1, 1) for i in range(depth)]
        self.blocks = nn.ModuleList(Block(width, text=False, drop_path=rate) for rate in rates)
        self.norm = nn.LayerNorm(width)
        self.taps = sorted({max(depth * third // 3 - 1, 0) for third in (1, 2, 3)})  # blocks 3, 7 and 11 of 12
        self.width = 2 * width
        self.level_widths = [width] * len(self.taps)

    def embed(self, clouds: Tensor, centres: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Centres [B, M, 3], then tokens and their positions, both [B, 1 + M, C]."""
        points = clouds[..., :3]
        count = self.config.groups
        centres = gather(points, first_centres(clouds, count) if centres is None else centres[:, :count])
        groups = gather(self.point_features(clouds), nearest_neighbours(points, centres, self.config.neighbours))
        groups = groups - F.pad(centres, (0, self.channels - 3))[:, :, None]
        tokens = torch.cat([self.cls_token.expand(len(clouds), 1, -1), self.reduce(self.run(self.patches, groups))], 1)
        return centres, tokens, torch.cat([self.cls_pos.expand(len(clouds), 1, -1), self.position(centres)], 1)

    def trunk(self, clouds: Tensor, centres: Tensor | None = None) -> Tensor:
        _, x, positions = self.embed(clouds, centres)
        for block in list(self.blocks)[:-1]:
            x = self.run(block, x + positions)  # positions are added again before every block
        return x + positions

    def tail(self, tokens: Tensor) -> Tensor:
        x = self.norm(self.blocks[-1](tokens))
        return torch.cat([x[:, 0], x[:, 1:].max(1).values], -1)

    def levels(self, clouds: Tensor, centres: Tensor | None = None) -> list[Level]:
        centres, x, positions = self.embed(clouds, centres)
        levels = []
        for i, block in enumerate(self.blocks):
            x = self.run(block, x + positions)
            if i in self.taps:
                levels.append((centres, self.norm(x[:, 1:])))
        return levels

    def adapter(self, kind: str) -> list[nn.Module]:
        """PPT's head types 1, 2 and 3."""
        names = {"linear": ["norm2", "mlp.2"], "ffn": ["norm1", "norm2", "mlp"], "block": [""]}
        return [self.blocks[-1].get_submodule(name) for name in names[kind]]
