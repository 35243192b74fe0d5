"""A point encoder and a text tower that share one embedding space."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import ModelError
from .config import ModelConfig
from .encoders import build_encoder
from .hub import HubTower
from .prompts import spoken
from .text import ClipTower, TextTower

MAX_LOG_SCALE = 4.6052  # ln 100


class Backbone(nn.Module):
    def __init__(self, config: ModelConfig, hub_width: int | None = None) -> None:
        """With `hub_width`, a Hugging Face tower is not loaded until `text` is first used."""
        super().__init__()
        if "{}" not in config.template:
            raise ModelError(f"model.template is {config.template!r}; put {{}} where the class name goes")
        if config.points < 8:
            raise ModelError(f"model.points is {config.points}; it must be at least 8")
        self.config = config
        self.encoder = build_encoder(config.encoder)
        self.encoder.up = "xyz".index(config.up)
        self.tower: TextTower | None = None
        if config.text.name == "own":
            self.tower = ClipTower(config.text, config.embedding)
        elif hub_width is None:
            self.tower = HubTower(config.text)
        self.width = self.tower.width if self.tower is not None else int(hub_width or 0)
        self.projection = nn.Linear(self.encoder.width, self.width, bias=False)
        self.log_scale = nn.Parameter(torch.tensor([math.log(1 / 0.07)]))

    @property
    def text(self) -> TextTower:
        if self.tower is None:
            self.tower = HubTower(self.config.text).to(self.log_scale.device)
        return self.tower

    def sentence(self, name: str) -> str:
        return self.config.template.replace("{}", spoken(name))

    def embed_names(self, names: Sequence[str]) -> Tensor:
        return self.text.embed([self.sentence(name) for name in names])

    def scale(self) -> Tensor:
        # The gradient passes through the clamp, or a scale that touched a bound would stay there for good.
        return (self.log_scale + (self.log_scale.clamp(0, MAX_LOG_SCALE) - self.log_scale).detach()).exp()

    def logits(self, points: Tensor, texts: Tensor) -> Tensor:
        """Point embeddings [..., D] against text embeddings [C, D], in float32: cosines differ by very little."""
        with torch.autocast(points.device.type, enabled=False):
            points = F.normalize(points.float(), dim=-1) if self.config.normalize else points.float()
            return self.scale() * points @ F.normalize(texts.float(), dim=-1).T
