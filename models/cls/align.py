"""Alignment: train the point encoder into the text tower's space. Its result is a zero-shot classifier."""

import zlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.models.precision import full_precision

from .backbone import Backbone
from .classifier import Classifier
from .config import AlignConfig
from .hub import ImageTower
from .losses import contrastive_loss
from .text import ClipTower

MAX_REMEMBERED_TEXTS = 100_000
TEACHER_SCALE = 100.0  # of the logits between views and words; near SigLIP's own


class Aligner(Classifier):
    def __init__(self, backbone: Backbone, names: list[str], config: AlignConfig) -> None:
        super().__init__(backbone, names, "zero_shot")
        self.config = config
        self.trains_encoder = True
        backbone.requires_grad_(True)
        # Views lie in the text's space only if both towers are one model. Otherwise they get a head of their own.
        self.view_head = None
        if config.views and config.image_tower != backbone.config.text.name:
            self.view_head = nn.Linear(backbone.encoder.width, ImageTower(config.image_tower).width)
        self.weights: dict[str, float] = {}
        self._texts: dict[str, Tensor] = {}

    def tuned_names(self) -> set[str]:
        return set(self.state_dict())

    def update_step(self, clock: Any) -> None:
        for term in ("name", "caption", "view", "word"):
            self.weights[term] = clock.value(getattr(self.config, f"{term}_weight"))

    def embed_texts(self, texts: list[str]) -> Tensor:
        tower = self.backbone.text
        if isinstance(tower, ClipTower):  # trained along with the encoder
            return tower([tower.tokenize(text)[: tower.room] for text in texts])
        rows = []
        for text in texts:
            row = self._texts.get(text)
            if row is None:
                with torch.no_grad():  # alone, so that its last bits do not depend on when it was first seen
                    row = tower.embed([text])[0].float()
                if len(self._texts) < MAX_REMEMBERED_TEXTS:
                    self._texts[text] = row
            rows.append(row)
        return torch.stack(rows)

    def forward(self, batch: dict[str, Any], smoothing: float = 0.0) -> dict[str, Tensor]:
        self.get_buffer("class_embeddings").zero_()
        backbone = self.backbone
        labels = batch["label"]
        features = backbone.encoder(batch["cloud"], batch.get("centres"))
        points = backbone.projection(features)
        terms = {}
        if self.names:
            logits = backbone.logits(points, self.embed_texts([backbone.sentence(name) for name in self.names]))
            total = F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum", label_smoothing=smoothing)
            terms["name"] = total / len(labels)
        if "caption" in batch:
            keys = [zlib.crc32(text.encode(errors="replace")) if text else -1 for text in batch["caption"]]
            texts = self.embed_texts(batch["caption"])
            sent = torch.tensor(keys).to(labels.device, non_blocking=True)
            terms["caption"] = contrastive_loss(points, texts, sent, backbone.logits)
        if "view" in batch:
            seen = points if self.view_head is None else self.view_head(features)
            terms["view"] = contrastive_loss(seen, batch["view"], batch["index"], backbone.logits)
            if self.view_head is None and backbone.config.text.words:
                terms["word"] = self.word_loss(points, batch["view"])
        loss = torch.stack([self.weights[name] * term for name, term in terms.items()]).sum()
        return {"loss": loss, **{f"loss_{name}": term for name, term in terms.items()}}

    def word_loss(self, points: Tensor, views: Tensor) -> Tensor:
        """Distillation: the points [B, D] are to rank the stored words as the image tower's `views` [B, D] do."""
        words = self.backbone.get_buffer("word_embeddings")
        with full_precision(points.device):
            taught = (TEACHER_SCALE * F.normalize(views, dim=-1) @ F.normalize(words, dim=-1).T).softmax(-1)
        return F.kl_div(self.backbone.logits(points, words).log_softmax(-1), taught, reduction="batchmean")
