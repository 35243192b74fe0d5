"""Naming an object: zero-shot, by tuned prompts, by a linear probe, or after full fine-tuning."""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError

from .backbone import Backbone
from .config import PromptConfig
from .prompts import Prompts

LINEAR_ANCHOR = 0.02  # the pull on the linear term, beside that on the prompts; chosen on validation at 1 to 16 shots


class Classifier(nn.Module):
    def __init__(self, backbone: Backbone, names: list[str], mode: str, config: PromptConfig | None = None) -> None:
        super().__init__()
        config = config or PromptConfig()
        self.backbone = backbone.requires_grad_(False)
        self.names = names
        self.mode = mode
        self.trains_encoder = mode == "full"
        self.training_mode = config.training_mode  # of a frozen encoder
        self.adapter: list[nn.Module] = []
        if mode == "prompt" and config.adapter != "none":
            self.adapter = backbone.encoder.adapter(config.adapter)
        self.prompts = None
        self.probe = None
        self.anchor_weight = 0.0
        self._anchors: Tensor | None = None
        if mode == "linear":
            self.probe = nn.Linear(backbone.encoder.width, len(names))
            nn.init.zeros_(self.probe.weight)
            nn.init.zeros_(self.probe.bias)
        elif mode != "zero_shot":
            self.prompts = self.fresh_prompts(config)
        # A few steps through a frozen tower move the logits little. A linear term beside them moves them directly.
        self.linear_scale = config.linear
        has_linear_term = bool(config.linear) and self.prompts is not None
        extra = backbone.encoder.width if has_linear_term else 0
        self.linear = nn.Parameter(torch.zeros(len(names), extra)) if has_linear_term else None
        if self.trains_encoder:
            for part in (backbone.encoder, backbone.projection, backbone.log_scale):
                part.requires_grad_(True)
        for module in self.adapter:
            module.requires_grad_(True)
        # Saved with the weights, so that prediction needs no text tower. All zero while out of date.
        rows = 0 if mode == "linear" else len(names)
        self.register_buffer("class_embeddings", torch.zeros(rows, backbone.width + extra))

    @property
    def has_adapter(self) -> bool:
        return bool(self.adapter)

    def reset_adapter(self) -> None:
        for layer in (layer for module in self.adapter for layer in module.modules()):
            if isinstance(layer, nn.Linear | nn.LayerNorm):
                layer.reset_parameters()

    def fresh_prompts(self, config: PromptConfig) -> Prompts:
        if config.init and config.init.strip():
            start = self.backbone.text.vectors(self.backbone.text.tokenize(config.init))
        else:
            start = 0.02 * torch.randn(config.tokens, self.backbone.known["channels"])
        return Prompts(config, start, len(self.names))

    def train(self, mode: bool = True) -> "Classifier":
        super().train(mode)
        self.backbone.train(mode and (self.trains_encoder or self.training_mode))
        return self

    def tuned_names(self) -> set[str]:
        """The entries of the state dict that training can change."""
        moving = {name for name, parameter in self.named_parameters() if parameter.requires_grad}
        if self.trains_encoder or self.training_mode:  # BatchNorm's statistics
            moving |= {name for name, _ in self.backbone.encoder.named_buffers("backbone.encoder")}
        return moving | {name for name in self.state_dict() if not name.startswith("backbone.")}

    def frozen_features(self, clouds: Tensor, centres: Tensor | None = None) -> Tensor:
        """As far as the encoder is frozen: this is what can be cached."""
        if self.trains_encoder:
            return clouds
        if self.has_adapter:
            return self.backbone.encoder.trunk(clouds, centres)
        return self.backbone.encoder(clouds, centres)

    @torch.no_grad()
    def views_that_fit(self, objects: int, config: PromptConfig) -> int:
        """How many augmented views of each object to cache the `frozen_features` of."""
        if self.trains_encoder or self.training_mode or self.backbone.sees_views:  # the data set keeps those of views
            return 0
        sizes = self.backbone.config
        cloud = torch.rand(1, sizes.points, 6 if sizes.encoder.normals else 3)
        size = self.eval().frozen_features(cloud).nbytes
        views = min(config.cached_views, int(config.cache_gb * 1e9 / (size * max(objects, 1))))
        return views if views > 1 or config.cached_views == 1 else 0  # a single view would mean no augmentation

    def share_statistics(self) -> None:
        """Give every rank the BatchNorm statistics of rank 0, which are the ones that get saved."""
        if not dist.is_initialized():
            return
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                for buffer in module.buffers():
                    dist.broadcast(buffer, 0)

    def text_embeddings(self, names: list[str] | None = None) -> Tensor:
        """[classes, width]; with `prompt.linear`, each row goes on with its class's weights for that term."""
        own = names is None or names == self.names
        names = names or self.names
        remembered = self.get_buffer("class_embeddings")
        if self.probe is not None and not own:
            raise UserError("a linear probe knows only the classes it was trained on; use mode=zero_shot for others")
        if self.probe is not None or (own and not self.training and remembered.any()):
            return remembered
        if self.prompts is None:
            return self.backbone.embed_names(names)
        texts = self.prompts(self.backbone.text, names, self.names)
        if self.linear is None:
            return texts
        rows = [self.names.index(name) if name in self.names else -1 for name in names]  # a new name gets zeros
        linear = self.linear if own else F.pad(self.linear, (0, 0, 0, 1))[rows]
        return torch.cat([texts.float(), self.linear_scale * linear], 1)

    @torch.no_grad()
    def remember_classes(self) -> None:
        if self.names:
            self.get_buffer("class_embeddings").copy_(self.eval().text_embeddings())

    def logits(self, features: Tensor, texts: Tensor, centres: Tensor | None = None) -> Tensor:
        """From `frozen_features` on."""
        backbone = self.backbone
        if self.trains_encoder:
            features = backbone.encoder(features, centres)
        elif self.has_adapter:
            features = backbone.encoder.tail(features)
        if self.probe is not None:
            return self.probe(features).float()
        logits = backbone.logits(backbone.projection(features), texts[:, : backbone.width])
        return logits if self.linear is None else logits + F.linear(features, texts[:, backbone.width :]).float()

    def probabilities(self, clouds: Tensor, texts: Tensor, votes: int = 1) -> Tensor:
        """The mean over `votes` quarter turns about the up axis; the fifth to eighth are mirrored."""
        if self.backbone.sees_views:
            copies = [clouds]
        else:
            copies = [quarter_turn(clouds, self.backbone.encoder.up, vote) for vote in range(votes)]
        return torch.stack([self.logits(self.frozen_features(copy), texts).softmax(-1) for copy in copies]).mean(0)

    def forward(self, batch: dict[str, Any], smoothing: float = 0.0) -> dict[str, Tensor]:
        self.get_buffer("class_embeddings").zero_()
        centres = batch.get("centres")
        texts = self.text_embeddings()
        features = batch["features"] if "features" in batch else self.frozen_features(batch["cloud"], centres)
        logits = self.logits(features, texts, centres)
        terms = {"loss": F.cross_entropy(logits, batch["label"], label_smoothing=smoothing)}
        if self.anchor_weight and self.prompts is not None:
            terms["loss_anchor"] = self.anchor_loss(texts)
            terms["loss"] = terms["loss"] + self.anchor_weight * terms["loss_anchor"]
        return {**terms, "accuracy": (logits.argmax(-1) == batch["label"]).float().mean()}

    def anchor_loss(self, texts: Tensor) -> Tensor:
        """A few objects can be fitted in many ways. This prefers the one nearest to what the names already say."""
        if self._anchors is None:
            with torch.no_grad():
                self._anchors = F.normalize(self.backbone.embed_names(self.names).float(), dim=-1)
        tuned = F.normalize(texts[:, : self.backbone.width].float(), dim=-1)
        linear = texts[:, self.backbone.width :]
        return ((tuned - self._anchors).square().sum(1) + LINEAR_ANCHOR * linear.square().sum(1)).mean()


def quarter_turn(clouds: Tensor, up: int, vote: int) -> Tensor:
    vectors = clouds.unflatten(-1, (-1, 3)).clone()  # positions and normals turn alike
    a, b = (up + 1) % 3, (up + 2) % 3
    for _ in range(vote % 4):
        vectors[..., a], vectors[..., b] = vectors[..., b].clone(), -vectors[..., a]
    if vote >= 4:
        vectors[..., a] *= -1
    return vectors.flatten(-2)
