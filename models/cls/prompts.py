"""Learned context vectors around each class name."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..errors import ModelError
from .config import PromptConfig
from .text import TextTower


def spoken(name: str) -> str:
    return name.replace("_", " ")


class Prompts(nn.Module):
    """Names stay token ids and are embedded on every pass, so they always match the tower's current weights."""

    def __init__(self, config: PromptConfig, tower: TextTower, classes: int) -> None:
        super().__init__()
        self.position = config.position
        words = tower.tokenize(config.init or "")
        if not words and config.tokens < 1:
            raise ModelError(f"prompt.tokens is {config.tokens}; it must be at least 1")
        start = tower.vectors(words).detach().clone()
        self.context = nn.Parameter(start if words else 0.02 * torch.randn(config.tokens, start.shape[1]).to(start))
        self.offsets = nn.Parameter(start.new_zeros(classes, *self.context.shape)) if config.per_class else None
        self._tokenized: dict[str, list[int]] = {}

    def forward(self, tower: TextTower, names: Sequence[str], own_classes: bool = True) -> Tensor:
        """Embeddings [len(names), width]. Names other than the trained ones get the shared context alone."""
        count, context, separate = len(self.context), self.context, own_classes and self.offsets is not None
        if separate and self.offsets is not None:
            context = (context + self.offsets).flatten(0, 1)
        before = {"front": 0, "middle": count // 2, "end": count}[self.position]
        rows = []
        for i, name in enumerate(names):
            slots = [-1 - (k + i * count * separate) for k in range(count)]
            rows.append(slots[:before] + self.tokenize(tower, spoken(name)) + slots[before:] + self.tokenize(tower, "."))
            if len(rows[-1]) > tower.room:
                raise ModelError(
                    f"the prompt for {name!r} has {len(rows[-1])} tokens, and the text tower takes {tower.room}; "
                    "lower prompt.tokens or shorten the name"
                )
        return tower(rows, context)

    def tokenize(self, tower: TextTower, text: str) -> list[int]:
        if text not in self._tokenized:
            self._tokenized[text] = tower.tokenize(text)
        return self._tokenized[text]

    @torch.no_grad()
    def nearest_words(self, tower: TextTower, count: int = 5) -> list[list[tuple[str, float]]]:
        """For each context vector, the closest tokens of the vocabulary and their distances."""
        words, table = tower.vocabulary()
        distances, ids = torch.cdist(self.context.float(), table.float()).topk(count, largest=False)
        return [
            [(words[i], round(distance, 4)) for i, distance in zip(row, row_distances, strict=True)]
            for row, row_distances in zip(ids.tolist(), distances.tolist(), strict=True)
        ]
