"""The image stage as EdgeRunner publishes it: a diffusion transformer on the point encoder's latent.

Its blocks share one modulation by time, as in PixArt-α (arXiv 2310.00426). It predicts v (arXiv 2202.00512) on Stable
Diffusion's noise levels, with the min-SNR weights (arXiv 2303.09556), and samples by DDIM.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tercet.models.mesh.config import ModelConfig

from .encoders import Attention, GatedMLP, ImageFeatures

LEVELS = 1000  # of noise
BETAS = (0.00085, 0.012)  # the variance that the first and the last level add
MAX_SNR = 5.0  # cleaner levels count as this one does
TIME_WAVES = 128


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


class DiffusionBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.randn(6, width) * width**-0.5)  # this block's own part of the modulation
        self.attention = Attention(width, heads)
        self.cross_attention = Attention(width, heads)
        self.mlp = GatedMLP(width)

    def forward(self, x: Tensor, context: Tensor, modulation: Tensor) -> Tensor:
        """x: [B, L, width]; context: [B, N, width]; modulation: [B, 6, width]. The residual is taken after the norm."""
        before, after = (modulation + self.offsets)[:, :, None].split(3, 1)  # each a shift, a scale and a gate
        x = modulated(x, before[:, 0], before[:, 1])
        x = x + before[:, 2] * self.attention(x, x)
        x = modulated(x + self.cross_attention(x, context), after[:, 0], after[:, 1])
        return x + after[:, 2] * self.mlp(x)


class LatentDiffusion(nn.Module):
    """In place of `LatentFlow`, with the same methods."""

    signal: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.flow.width
        self.shape = (config.encoder.latents, config.encoder.latent_width)
        self.checkpointing = config.checkpointing
        self.features = nn.Sequential(ImageFeatures(config.encoder.tower, width), nn.LayerNorm(width))
        self.embed = nn.Linear(self.shape[1], width)
        self.slots = nn.Parameter(torch.randn(self.shape[0], width) * width**-0.5)
        self.time = nn.Sequential(nn.Linear(2 * TIME_WAVES, width), nn.SiLU(), nn.Linear(width, width))
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))
        self.blocks = nn.ModuleList(DiffusionBlock(width, config.flow.heads) for _ in range(config.flow.depth))
        self.offsets = nn.Parameter(torch.randn(2, width) * width**-0.5)
        self.out = nn.Linear(width, self.shape[1])
        betas = torch.linspace(BETAS[0] ** 0.5, BETAS[1] ** 0.5, LEVELS) ** 2
        self.register_buffer("signal", (1 - betas).cumprod(0), persistent=False)  # each level's share of the variance

    def velocity(self, x: Tensor, level: Tensor, context: Tensor) -> Tensor:
        angles = level[:, None] * 10_000 ** -(torch.arange(TIME_WAVES, device=x.device) / TIME_WAVES)
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))  # [B, width]
        modulation = self.modulation(time).unflatten(1, (6, -1))
        x = self.embed(x) + self.slots
        for block in self.blocks:
            if self.checkpointing and self.training:
                x = checkpoint(block, x, context, modulation, use_reentrant=False)
            else:
                x = block(x, context, modulation)
        return self.out(modulated(x, *(time[:, None] + self.offsets).chunk(2, 1))).float()

    def forward(self, latent: Tensor, images: Tensor, hidden: Tensor, noise: Tensor, time: Tensor) -> Tensor:
        """The weighted squared error of each sample [B]. noise: [B, draws, L, D]; time: [B, draws] in 0..1."""
        context = self.features(images) * ~hidden[:, None, None]
        level = (time * LEVELS).long().clamp(max=LEVELS - 1)
        signal = self.signal[level]
        kept, added = (share.sqrt()[..., None, None] for share in (signal, 1 - signal))
        noisy = kept * latent[:, None] + added * noise
        predicted = self.velocity(noisy.flatten(0, 1), level.flatten(), context.repeat_interleave(time.shape[1], 0))
        errors = (predicted.view_as(noise) - (kept * noise - added * latent[:, None])).square().mean((2, 3))
        snr = signal / (1 - signal)
        return (errors * snr.clamp(max=MAX_SNR) / (snr + 1)).mean(1)

    def sample(self, images: Tensor, noise: Tensor, steps: int, guidance: float) -> Tensor:
        """One latent for each image, from noise [B, L, D], with classifier-free guidance."""
        context = self.features(images).float()
        context = torch.cat([context, torch.zeros_like(context)])
        steps = min(steps, LEVELS // 2)
        stride = LEVELS // steps
        x = noise
        for level in range(stride * (steps - 1) + 1, 0, -stride):
            seeing, blind = self.velocity(x.repeat(2, 1, 1), x.new_full((len(context),), level), context).chunk(2)
            # The latent and its noise span a plane, in which a step of DDIM is a turn towards the latent.
            now, then = (self.signal[one].sqrt().acos() for one in (level, max(level - stride, 0)))
            x = x * (now - then).cos() - torch.lerp(blind, seeing, guidance) * (now - then).sin()
        return x
