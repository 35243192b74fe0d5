"""The pre-norm transformer block of both PointBERT and CLIP's text tower."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError


class QuickGELU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


class Block(nn.Module):
    """For text it is causal, with CLIP's activation and a bias on q, k and v; PointBERT has none of the three."""

    def __init__(self, width: int, text: bool, drop_path: float = 0.0) -> None:
        super().__init__()
        self.heads = max(width // 64, 2)
        self.causal = text
        self.drop_path = drop_path
        if width % self.heads:
            raise UserError(f"a transformer of width {width} cannot have {self.heads} heads; use a multiple of 64")
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=text)
        self.proj = nn.Linear(width, width)
        activation = QuickGELU() if text else nn.GELU()
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width))

    def forward(self, x: Tensor, shared: int = 0, rows: int = 0) -> Tensor:
        """x is [B, T, C]. With `shared`, it is [1, shared + rows * T, C]: one opening, then each row's own tokens."""
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        if shared:
            mixed = _attend_after_opening(qkv[:, :shared], qkv[0, shared:].unflatten(0, (rows, -1)))
        else:
            mixed = _attend(qkv, self.causal)
        x = x + self.drop(self.proj(mixed))
        return x + self.drop(self.mlp(self.norm2(x)))

    def drop(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1), self.drop_path)


def _attend(qkv: Tensor, causal: bool) -> Tensor:
    q, k, v = qkv.permute(2, 0, 3, 1, 4)  # [B, T, 3, H, D] to three of [B, H, T, D]
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)


def _attend_after_opening(opening: Tensor, own: Tensor) -> Tensor:
    rows, length = own.shape[:2]
    k, v = torch.cat([opening[:, :, 1:].expand(rows, -1, -1, -1, -1), own[:, :, 1:]], 1).permute(2, 0, 3, 1, 4)
    visible = torch.ones(length, k.shape[2], dtype=torch.bool, device=own.device).tril(opening.shape[1])
    mixed = F.scaled_dot_product_attention(own[:, :, 0].transpose(1, 2), k, v, visible)
    return torch.cat([_attend(opening, True), mixed.transpose(1, 2).reshape(1, rows * length, -1)], 1)
