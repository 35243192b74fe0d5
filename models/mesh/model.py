"""The whole mesh model: a condition becomes a latent, and the latent and a face count lead the decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import ModelConfig
from .examples import COUNT_BUCKETS, Batch
from .networks.diffusion import LatentDiffusion
from .networks.encoders import ImageFeatures, PointEncoder, Resampler, VecSetEncoder, mlp
from .networks.face_decoder import FaceDecoder
from .networks.flow import LatentFlow
from .networks.token_decoder import TokenDecoder
from .sequence.tokenizer import Tokenizer


class MeshModel(nn.Module):
    def __init__(self, config: ModelConfig, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.config = config
        self.tokenizer = tokenizer
        encoder = config.encoder
        conditioned = config.condition != "none"
        point_encoder = VecSetEncoder if encoder.kind == "vecset" else PointEncoder
        self.point_encoder = point_encoder(encoder) if config.condition in ("point", "flow") else None
        self.image_encoder = None
        if config.condition == "image":
            self.image_encoder = nn.Sequential(ImageFeatures(encoder.tower, encoder.width), Resampler(encoder))
        if conditioned:
            self.from_latent = nn.Sequential(nn.Linear(encoder.latent_width, config.width), nn.LayerNorm(config.width))
            self.latent_slots = nn.Parameter(torch.randn(encoder.latents, config.width) / 4)
        self.outline = None
        if conditioned and config.outline_bins:
            self.outline = mlp(encoder.latents * encoder.latent_width, config.width, config.outline_bins**3)
        self.face_count = nn.Embedding(COUNT_BUCKETS, config.width)
        nn.init.normal_(self.face_count.weight, std=0.02)  # so a count that training never saw reads as unknown
        prefix = 1 + conditioned * encoder.latents
        self.decoder: FaceDecoder | TokenDecoder = (
            FaceDecoder(config, tokenizer.bins, prefix)
            if config.decoder == "face"
            else TokenDecoder(config, tokenizer, prefix)
        )
        self.flow: LatentFlow | LatentDiffusion | None = None
        if config.condition == "flow":
            self.requires_grad_(False)  # the point model above is given; only the flow learns
            self.flow = LatentDiffusion(config) if config.flow.kind == "diffusion" else LatentFlow(config)

    def encode(self, whole: dict[str, Tensor]) -> Tensor | None:
        """The latent [B, latents, latent_width] of a `cloud` or an `image`."""
        if self.point_encoder is not None:
            return self.point_encoder(whole["cloud"]).float()
        return None if self.image_encoder is None else self.image_encoder(whole["image"]).float()

    def condition(self, latent: Tensor | None, count: Tensor) -> Tensor:
        """What the decoder reads first: [B, prefix, width]."""
        counted = self.face_count(count)[:, None]
        return counted if latent is None else torch.cat([self.from_latent(latent) + self.latent_slots, counted], 1)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Sums, not means, so that they add up over ranks and passes: `ce` over steps, the others over samples."""
        whole = batch.whole
        latent = self.encode(whole)
        if self.flow is not None:
            errors = self.flow(latent, whole["image"], whole["image_hidden"], whole["flow_noise"], whole["flow_time"])
            return {"flow": errors.sum()}
        sums = {"kl": torch.zeros((), device=whole["count"].device) if latent is None else latent.square().sum() / 2}
        if latent is not None:
            latent = latent + whole.get("latent_noise", 0)
            if self.outline is not None:
                errors = F.binary_cross_entropy_with_logits(
                    self.outline(latent.flatten(1)).float(), whole["outline"], reduction="none"
                )
                sums["outline"] = errors.mean(1).sum()
        return {"ce": self.decoder(self.condition(latent, whole["count"]), batch.steps, batch.lengths).sum(), **sums}
