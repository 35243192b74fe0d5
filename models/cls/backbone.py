"""A point encoder and a text tower that share one embedding space."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.common.errors import UserError
from tercet.models.precision import full_precision

from .config import ModelConfig
from .encoders import build_encoder, pointmlp, pointnet2, pointnext
from .hub import HubTower
from .prompts import spoken
from .text import ClipTower, TextTower
from .tokenizer import learn_merges, read_merges
from .transformer import Block
from .views import ViewEncoder

BLOCKS = (Block, pointmlp.Stage, pointnet2.SetAbstraction, pointnext.Stage)  # sharded and compiled one by one
MAX_LOG_SCALE = 4.6052  # ln 100


class Backbone(nn.Module):
    def __init__(self, config: ModelConfig, known: dict[str, Any] | None = None) -> None:
        """With `known`, an earlier `TextTower.describe()`, a Hugging Face tower is loaded only if `text` is used."""
        super().__init__()
        if "{}" not in config.template:
            raise UserError(f"model.template is {config.template!r}; put {{}} where the class name goes")
        if config.points < 8:
            raise UserError(f"model.points is {config.points}; it must be at least 8")
        self.config = config
        self.sees_views = config.encoder.name == "views"
        if self.sees_views and config.text.name == "own":
            raise UserError("model.encoder.name=views needs a SigLIP model as model.text.name, as in --config cls/open")
        if not self.sees_views:
            self.encoder = build_encoder(config.encoder)
        self.tower: TextTower | None = None
        if config.text.name == "own":
            self.tower = ClipTower(config.text, config.embedding)
        elif known is None:
            self.tower = HubTower(config.text)
        self.known: dict[str, Any] = self.tower.describe() if self.tower is not None else dict(known or {})
        self.width: int = self.known["width"]
        if self.sees_views:  # they lie in the text's space already
            self.encoder = ViewEncoder(config.encoder, self.width)
        self.encoder.up = "xyz".index(config.up)
        self.encoder.checkpointing = config.checkpointing
        self.projection = nn.Identity() if self.sees_views else nn.Linear(self.encoder.width, self.width, bias=False)
        self.log_scale = nn.Parameter(torch.tensor([MAX_LOG_SCALE if self.sees_views else math.log(1 / 0.07)]))
        if words := config.text.words:
            if config.text.name == "own":
                raise UserError("model.text.words needs a pretrained tower as model.text.name; the own one changes")
            self.register_buffer("word_embeddings", torch.zeros(len(words), self.width))
            self.register_buffer("word_keys", torch.zeros(len(words), dtype=torch.long))  # of their sentences

    @property
    def text(self) -> TextTower:
        if self.tower is None:
            tower = HubTower(self.config.text)
            if tower.describe() != self.known:
                raise UserError(
                    f"{self.config.text.name} is not the text tower that these weights were trained with; "
                    "set model.text.name to a folder with the original"
                )
            self.tower = tower.to(self.log_scale.device)
        return self.tower

    def learn_vocabulary(self, names: Sequence[str], captions: Sequence[str]) -> None:
        """Give a fresh own tower its byte-pair merges."""
        if not isinstance(self.tower, ClipTower):
            return
        text = self.config.text
        if text.vocabulary:
            self.tower.set_merges(read_merges(text.vocabulary, text.merges))
        else:
            self.tower.set_merges(learn_merges([*map(self.sentence, names), *captions], text.merges))

    def load_vocabulary(self, tensors: dict[str, Tensor]) -> None:
        """Ahead of the other weights: the length of a prompt that starts from words depends on it."""
        merges = tensors.get("backbone.tower.merges")
        if isinstance(self.tower, ClipTower) and merges is not None:
            self.tower.set_merges([(left, right) for left, right in merges[: self.config.text.merges].tolist()])

    def sentence(self, name: str) -> str:
        return self.config.template.replace("{}", spoken(name))

    def embed_names(self, names: Sequence[str]) -> Tensor:
        """[names, width]. The text tower is loaded only if some name is not among the stored words."""
        sentences = [self.sentence(name) for name in names]
        if not self.config.text.words:
            return self.text.embed(sentences)
        stored = dict(zip(self.get_buffer("word_keys").tolist(), self.get_buffer("word_embeddings"), strict=True))
        if new := [sentence for sentence in sentences if _key(sentence) not in stored]:
            try:
                stored.update(zip(map(_key, new), self.text.embed(new).float(), strict=True))
            except UserError as error:
                name = names[sentences.index(new[0])]
                raise UserError(f"{name!r} is not among the stored model.text.words, and {error}") from None
        return torch.stack([stored[_key(sentence)] for sentence in sentences])

    def store_words(self, embeddings: Tensor) -> None:
        """`embeddings` [words, width] are the tower's, of each word in the template."""
        self.get_buffer("word_embeddings").copy_(embeddings)
        self.get_buffer("word_keys").copy_(torch.tensor([_key(self.sentence(word)) for word in self.config.text.words]))

    def scale(self) -> Tensor:
        # The gradient passes through the clamp, or a scale that touched a bound would stay there for good.
        return (self.log_scale + (self.log_scale.clamp(0, MAX_LOG_SCALE) - self.log_scale).detach()).exp()

    def logits(self, points: Tensor, texts: Tensor) -> Tensor:
        """Point embeddings [..., D] against text embeddings [C, D], in float32: cosines differ by very little."""
        with full_precision(points.device):
            points = F.normalize(points.float(), dim=-1) if self.config.normalize else points.float()
            return self.scale() * points @ F.normalize(texts.float(), dim=-1).T


def _key(sentence: str) -> int:
    return zlib.crc32(sentence.casefold().encode(errors="replace"))
