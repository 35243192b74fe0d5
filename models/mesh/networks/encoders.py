"""From a cloud or an image to a latent of fixed length."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError
from tercet.models.hub import load_frozen
from tercet.models.mesh.config import EncoderConfig


def waves(values: Tensor, octaves: int) -> Tensor:
    """Sines and cosines of values in -1..1: [..., n] -> [..., n * 2 * octaves]."""
    angles = values[..., None] * (torch.pi / 2 * 2 ** torch.arange(octaves, device=values.device))
    return torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """[B, L, width] reads [B, N, width]."""
        parts = (self.query(x), *self.key_value(context).chunk(2, -1))
        mixed = F.scaled_dot_product_attention(
            *(part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class Resampler(nn.Module):
    """Learned queries read any number of vectors: [B, N, width] -> [B, latents, latent_width]."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(config.latents, config.width))
        self.context_norm = nn.LayerNorm(config.width)
        self.norm = nn.LayerNorm(config.width)
        self.attention = Attention(config.width, config.heads)
        self.mlp = mlp(config.width, 4 * config.width, config.width)
        self.out = nn.Linear(config.width, config.latent_width)

    def forward(self, context: Tensor) -> Tensor:
        queries = self.queries.expand(len(context), -1, -1)
        x = 0.1 * queries + self.attention(queries, self.context_norm(context))  # or the queries drown the input
        return self.out(x + self.mlp(self.norm(x)))


class PointEncoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.used = 6 if config.normals else 3
        self.embed = mlp(self.used + 3 * 12, config.width, config.width)
        self.resampler = Resampler(config)

    def forward(self, cloud: Tensor) -> Tensor:
        """cloud: [B, N, 6], places in the unit cube and normals (zero where unknown)."""
        return self.resampler(self.embed(torch.cat([cloud[..., : self.used], waves(cloud[..., :3], 6)], -1)))


class GatedMLP(nn.Module):
    """GEGLU (arXiv 2002.05202)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 8 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        values, gates = self.up(x).chunk(2, -1)
        return self.down(values * F.gelu(gates))


class VecSetEncoder(nn.Module):
    """3DShape2VecSet's encoder with learned queries (arXiv 2301.11445), which EdgeRunner takes over."""

    OCTAVES = 8

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width = config.width
        self.used = 6 if config.normals else 3
        self.embed = nn.Sequential(nn.Linear(6 * self.OCTAVES + self.used, width), nn.LayerNorm(width))
        self.queries = nn.Parameter(torch.randn(config.latents, width) * width**-0.5)
        self.query_norm = nn.LayerNorm(width)
        self.attention = Attention(width, config.heads)
        self.norm = nn.LayerNorm(width)
        self.mlp = GatedMLP(width)
        self.out = nn.Linear(width, config.latent_width)

    def forward(self, cloud: Tensor) -> Tensor:
        """cloud: [B, N, 6] -> [B, latents, latent_width]."""
        angles = (cloud[..., :3, None] * (torch.pi * 2 ** torch.arange(self.OCTAVES, device=cloud.device))).flatten(2)
        points = self.embed(torch.cat([angles.sin(), angles.cos(), cloud[..., : self.used]], -1))
        x = self.queries.expand(len(cloud), -1, -1)
        x = x + self.attention(self.query_norm(x), points)
        return self.out(x + self.mlp(self.norm(x)))


class SmallTower(nn.Module):
    """A convolutional image encoder that is trained along, and needs no download."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in ((5, 16, 2), (16, 32, 2), (32, 64, 2), (64, 64, 1), (64, width, 2)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        self.width = width

    def forward(self, images: Tensor) -> Tensor:
        ramp = torch.linspace(-1, 1, images.shape[-1], device=images.device)
        where = torch.stack(torch.meshgrid(ramp, ramp, indexing="ij")).expand(len(images), -1, -1, -1)
        return self.layers(torch.cat([2 - 2 * images, where], 1)).flatten(2).transpose(1, 2)


class FrozenTower(nn.Module):
    """A Hugging Face vision model. Its weights are fetched by name, and are not stored with a run."""

    def __init__(self, name: str) -> None:
        super().__init__()
        whole = load_frozen(name)
        statistics = {
            "dinov2": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            "siglip": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
            "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
        }
        family = next((key for key in statistics if whole.config.model_type.startswith(key)), None)
        if family is None:
            raise UserError(f"model.encoder.tower: '{name}' is a {whole.config.model_type}, not DINOv2, SigLIP or CLIP")
        self.frozen = getattr(whole, "vision_model", whole).requires_grad_(False)
        settings = getattr(whole.config, "vision_config", whole.config)
        self.width = settings.hidden_size
        self.size = 224 if family == "dinov2" else settings.image_size
        self.statistics = statistics[family]

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        mean, deviation = torch.tensor(self.statistics).to(images.device, non_blocking=True)[:, :, None, None]
        images = F.interpolate(images, self.size, mode="bilinear", antialias=True)
        return self.frozen.eval()(pixel_values=(images - mean) / deviation).last_hidden_state


class ImageFeatures(nn.Module):
    """uint8 [B, H, W, 3] on white -> [B, N, width]."""

    def __init__(self, tower: str, width: int) -> None:
        super().__init__()
        self.tower = SmallTower(128) if tower == "builtin" else FrozenTower(tower)
        self.out = nn.Linear(self.tower.width, width)

    def forward(self, images: Tensor) -> Tensor:
        return self.out(self.tower(images.permute(0, 3, 1, 2) / 255))


def is_stored(name: str) -> bool:
    """Whether a tensor belongs in weights files and checkpoints."""
    return ".tower.frozen." not in name
