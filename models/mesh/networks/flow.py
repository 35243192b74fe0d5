"""A rectified flow from an image to the latent that a trained point encoder would give its shape."""

import torch
from torch import Tensor, nn

from tercet.models.mesh.config import ModelConfig

from .encoders import Attention, ImageFeatures, mlp, waves


class FlowBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.modulation = nn.Linear(width, 6 * width)
        nn.init.zeros_(self.modulation.weight)
        self.attention = Attention(width, heads)
        self.cross_attention = Attention(width, heads)
        self.mlp = mlp(width, 4 * width, width)

    def forward(self, x: Tensor, context: Tensor, summary: Tensor) -> Tensor:
        """x: [B, L, width]; context: [B, N, width]; summary [B, 1, width], of time and image, steers the norms."""
        shifts, scales = self.modulation(summary).unflatten(-1, (2, 3, -1)).permute(2, 3, 0, 1, 4)
        normed = self.norm(x) * (1 + scales[0]) + shifts[0]
        x = x + self.attention(normed, normed)
        x = x + self.cross_attention(self.norm(x) * (1 + scales[1]) + shifts[1], context)
        return x + self.mlp(self.norm(x) * (1 + scales[2]) + shifts[2])


class LatentFlow(nn.Module):
    """Time runs from noise at 0 to the latent at 1. The network predicts the velocity."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.flow.width
        self.shape = (config.encoder.latents, config.encoder.latent_width)
        self.features = ImageFeatures(config.encoder.tower, width)
        self.no_image = nn.Parameter(torch.zeros(1, 1, width))
        self.embed, self.slots = nn.Linear(self.shape[1], width), nn.Parameter(torch.randn(self.shape[0], width) / 2)
        self.time = mlp(12, width, width)
        self.blocks = nn.ModuleList(FlowBlock(width, config.flow.heads) for _ in range(config.flow.depth))
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.shape[1]))
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("deviation", torch.ones(1))

    def calibrate(self, latents: Tensor) -> None:
        """Set the scale on which the flow works from a sample of latents [B, L, D]."""
        self.mean.copy_(latents.mean(0))
        self.deviation.copy_((latents - self.mean).square().mean().sqrt().clamp(min=1e-3))

    def velocity(self, x: Tensor, time: Tensor, context: Tensor) -> Tensor:
        summary = (self.time(waves(time[:, None, None], 6)) + context.mean(1, keepdim=True)).relu()
        x = self.embed(x) + self.slots
        for block in self.blocks:
            x = block(x, context, summary)
        return self.out(x).float()

    def forward(self, latent: Tensor, images: Tensor, hidden: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        """The mean squared error of each sample [B]. noise: [B, draws, L, D]; time: [B, draws]; hidden: [B]."""
        context = torch.where(hidden[:, None, None], self.no_image, self.features(images))
        target = ((latent - self.mean) / self.deviation)[:, None]
        mixed = torch.lerp(noise, target, time[:, :, None, None])
        predicted = self.velocity(mixed.flatten(0, 1), time.flatten(), context.repeat_interleave(time.shape[1], 0))
        return (predicted.view_as(noise) - (target - noise)).square().mean((1, 2, 3))

    def sample(self, images: Tensor, noise: Tensor, steps: int, guidance: float) -> Tensor:
        """One latent for each image, from noise [B, L, D], with classifier-free guidance."""
        context = self.features(images).float()
        context = torch.cat([context, self.no_image.expand_as(context)])
        x = noise
        for step in range(steps):
            seeing, blind = self.velocity(x.repeat(2, 1, 1), x.new_full((len(context),), step / steps), context).chunk(
                2
            )
            x = x + torch.lerp(blind, seeing, guidance) / steps
        return x * self.deviation + self.mean
