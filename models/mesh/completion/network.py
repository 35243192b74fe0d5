"""A 3D U-Net whose features are read at any place, as in convolutional occupancy networks (Peng et al., 2020)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError
from tercet.models.mesh.examples import Batch

from .grid import CHANNELS, FACTS

SOFTNESS = 0.25  # cells: a place's label is sigmoid(depth / SOFTNESS), so that a logit also tells the depth


@dataclass
class CompletionConfig:
    cells: int = 32  # on each side of the grid round the seen points; a multiple of 8
    width: int = 32  # channels at half that resolution; each of the two coarser levels has twice as many
    depth: int = 3  # attention blocks at the coarsest level, which relate the far sides of a shape

    def __post_init__(self) -> None:
        for key in ("cells", "width"):
            if getattr(self, key) < 8 or getattr(self, key) % 8:
                raise UserError(f"completion.{key} is {getattr(self, key)}, but must be a multiple of 8")
        if self.depth < 1:
            raise UserError(f"completion.depth is {self.depth}, but must be at least 1")


class ConvBlock(nn.Module):
    """Mixes neighbouring cells, then channels. Grids are [B, X, Y, Z, C] throughout, which is fastest on a CPU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv3d(width, width, 3, padding=1)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.out(F.relu(self.conv(self.norm(x).movedim(-1, 1)).movedim(1, -1)))


class CompletionNetwork(nn.Module):
    def __init__(self, config: CompletionConfig) -> None:
        super().__init__()
        self.config = config
        fine, middle, coarse = config.width, 2 * config.width, 4 * config.width
        self.stem = nn.Sequential(nn.Linear(8 * CHANNELS, middle), nn.ReLU(), nn.Linear(middle, fine))
        self.facts = nn.Sequential(nn.Linear(FACTS, middle), nn.ReLU(), nn.Linear(middle, fine))
        self.down_fine = ConvBlock(fine)
        self.to_middle = nn.Linear(8 * fine, middle)
        self.down_middle = nn.Sequential(ConvBlock(middle), ConvBlock(middle))
        self.to_coarse = nn.Linear(8 * middle, coarse)
        self.positions = nn.Parameter(0.2 * torch.randn((config.cells // 8) ** 3, coarse))
        layers = [
            nn.TransformerEncoderLayer(coarse, 4, 3 * coarse, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(config.depth)
        ]
        self.attention = nn.Sequential(*layers, nn.LayerNorm(coarse))
        self.from_coarse = nn.Linear(coarse, 8 * middle)
        self.up_middle = nn.Sequential(ConvBlock(middle), ConvBlock(middle), nn.LayerNorm(middle))
        self.from_middle = nn.Linear(middle, 8 * fine)
        self.up_fine = nn.Sequential(ConvBlock(fine), ConvBlock(fine), nn.LayerNorm(fine))
        self.head = nn.Sequential(
            nn.Linear(fine, middle), nn.SiLU(), nn.Linear(middle, fine), nn.SiLU(), nn.Linear(fine, 1)
        )

    def encode(self, grid: Tensor, facts: Tensor) -> Tensor:
        """[B, cells, cells, cells, CHANNELS] and [B, FACTS] -> features at half that resolution."""
        fine = self.down_fine(self.stem(_fold(grid)) + self.facts(facts)[:, None, None, None])
        middle = self.down_middle(self.to_middle(_fold(fine)))
        coarse = self.to_coarse(_fold(middle))
        coarse = self.attention(coarse.flatten(1, 3) + self.positions).view(coarse.shape)
        middle = self.up_middle(middle + _unfold(self.from_coarse(coarse)))
        return self.up_fine(fine + _unfold(self.from_middle(middle)))

    def logits(self, features: Tensor, places: Tensor) -> Tensor:
        """[B, N]: of being inside, at `places` [B, N, 3] in -1..1."""
        # grid_sample takes its coordinates in the order of the last axis first.
        where = places.flip(-1)[:, None, None]
        sampled = F.grid_sample(features.movedim(-1, 1).float(), where, padding_mode="border", align_corners=False)
        return self.head(sampled.flatten(2).transpose(1, 2))[..., 0].float()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The loss, summed over the samples. It is zero for a perfect answer."""
        whole = batch.whole
        logits = self.logits(self.encode(whole["grid"], whole["facts"]), whole["places"])
        truth = whole["depths"] / SOFTNESS
        labels = truth.sigmoid()
        errors = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        least = F.binary_cross_entropy_with_logits(truth, labels, reduction="none")
        return {"occupancy": (errors - least).mean(1).sum()}


def _fold(x: Tensor) -> Tensor:
    """[B, 2X, 2Y, 2Z, C] -> [B, X, Y, Z, 8C]"""
    batch, side, channels = len(x), x.shape[1] // 2, x.shape[-1]
    x = x.reshape(batch, side, 2, side, 2, side, 2 * channels)
    return x.permute(0, 1, 3, 5, 2, 4, 6).reshape(batch, side, side, side, 8 * channels)


def _unfold(x: Tensor) -> Tensor:
    """[B, X, Y, Z, 8C] -> [B, 2X, 2Y, 2Z, C]"""
    batch, side, channels = len(x), x.shape[1], x.shape[-1] // 8
    x = x.reshape(batch, side, side, side, 2, 2, 2 * channels)
    return x.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch, 2 * side, 2 * side, 2 * side, channels)
