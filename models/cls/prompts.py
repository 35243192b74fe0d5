"""Learned context vectors around each class name."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tercet.common.errors import UserError

from .config import PromptConfig
from .text import TextTower


def spoken(name: str) -> str:
    return name.replace("_", " ")


class Prompts(nn.Module):
    """Names stay token ids and are embedded on every pass, so they always match the tower's current weights."""

    def __init__(self, config: PromptConfig, start: Tensor, classes: int) -> None:
        """`start` is the context to begin with, [tokens, channels]."""
        super().__init__()
        self.position = config.position
        self.context = nn.Parameter(start.detach().clone())
        self.offsets = nn.Parameter(start.new_zeros(classes, *self.context.shape)) if config.per_class else None
        self._tokenized: dict[str, list[int]] = {}

    def forward(self, tower: TextTower, names: Sequence[str], trained: Sequence[str]) -> Tensor:
        """Embeddings [len(names), width]. A name that is not among the `trained` ones has the shared context alone."""
        context: Tensor = self.context
        count = len(context)
        first_slot = {}
        if self.offsets is not None:
            context = torch.cat([context, (context + self.offsets).flatten(0, 1)])
            first_slot = {name: count * (i + 1) for i, name in enumerate(trained)}
        before = {"front": 0, "middle": count // 2, "end": count}[self.position]
        rows = []
        for name in names:
            slots = [-1 - k - first_slot.get(name, 0) for k in range(count)]  # the id -1 - k stands for context[k]
            row = slots[:before] + self.tokenize(tower, spoken(name)) + slots[before:] + self.tokenize(tower, ".")
            if len(row) > tower.room:
                raise UserError(
                    f"the prompt for {name!r} has {len(row)} tokens, and the text tower takes {tower.room}; "
                    "lower prompt.tokens or shorten the name"
                )
            rows.append(row)
        return tower(rows, context)

    def tokenize(self, tower: TextTower, text: str) -> list[int]:
        if text not in self._tokenized:
            self._tokenized[text] = tower.tokenize(text)
        return self._tokenized[text]

    @torch.no_grad()
    def nearest_words(self, tower: TextTower, count: int = 5) -> list[list[tuple[str, float]]]:
        """For each context vector, the closest tokens of the vocabulary and their distances."""
        words, table = tower.vocabulary()
        # Left out: a tower's marks, and tokens that are only some of a character's bytes.
        readable = [word.isprintable() and not re.search(r"^$|\ufffd|^\[.+\]$|^<.+>$", word) for word in words]
        distances = torch.cdist(self.context.float(), table.float())
        distances[:, ~torch.tensor(readable)] = torch.inf
        distances, ids = distances.topk(min(count, sum(readable)), largest=False)
        return [
            [(words[i], round(distance, 4)) for i, distance in zip(row, row_distances, strict=True)]
            for row, row_distances in zip(ids.tolist(), distances.tolist(), strict=True)
        ]
