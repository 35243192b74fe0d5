"""The pre-norm transformer block of both PointBERT and CLIP's text tower."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import ModelError


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class Block(nn.Module):
    """For text it is causal, with CLIP's activation and a bias on q, k and v; PointBERT has none of the three."""

    def __init__(self, width: int, text: bool, drop_path: float = 0.0) -> None:
        super().__init__()
        self.heads, self.causal, self.drop_path = max(width // 64, 2), text, drop_path
        if width % self.heads:
            raise ModelError(f"a transformer of width {width} cannot have {self.heads} heads; use a multiple of 64")
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias=text), nn.Linear(width, width)
        activation = QuickGELU() if text else nn.GELU()
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # [B, H, T, D]
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2)
        x = x + self.drop(self.proj(mixed))
        return x + self.drop(self.mlp(self.norm2(x)))

    def drop(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1), self.drop_path)
