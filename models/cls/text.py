"""Text towers that take learned vectors in place of some of their tokens."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tercet.common.errors import UserError

from .config import TextConfig
from .tokenizer import Pair, Tokenizer
from .transformer import Block

BYTE_TOKENS = 512  # each byte, within a word and at its end


class TextTower(nn.Module):
    """Rows of token ids to embeddings [B, width]. The id -1 - k stands for row k of `context`."""

    width: int
    room: int  # tokens that fit between the start and end marks

    def tokenize(self, text: str) -> list[int]:
        raise NotImplementedError

    def vocabulary(self) -> tuple[list[str], Tensor]:
        """Every token's text, and its input vector."""
        raise NotImplementedError

    def vectors(self, ids: list[int]) -> Tensor:
        """Input vectors [len(ids), channels]."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What a weights file records of this tower."""
        return {"width": self.width, "channels": self.vectors([]).shape[1]}

    def embed(self, texts: Sequence[str]) -> Tensor:
        rows = [self.tokenize(text)[: self.room] for text in texts]
        return torch.cat([self(rows[start : start + 256]) for start in range(0, len(rows), 256)])


def pad(rows: list[list[int]], length: int, filler: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Ids [B, length] and each row's own length [B]."""
    ids = torch.tensor([row + [filler] * (length - len(row)) for row in rows])
    return ids.to(device, non_blocking=True), torch.tensor(list(map(len, rows))).to(device, non_blocking=True)


def insert_context(vectors: Tensor, ids: Tensor, context: Tensor | None) -> Tensor:
    if context is None:
        return vectors
    learned = nn.functional.embedding((-1 - ids).clamp(min=0), context)
    return torch.where(ids[..., None] < 0, learned.to(vectors.dtype), vectors)


class ClipTower(TextTower):
    """CLIP's causal transformer. Its vocabulary is a buffer, so that it travels with the weights."""

    merges: Tensor

    def __init__(self, config: TextConfig, embedding: int) -> None:
        super().__init__()
        if min(config.width, config.depth, embedding, config.positions - 2) < 1 or config.merges < 0:
            raise UserError("model.embedding and the sizes under model.text must be positive, positions at least 3")
        self.width = embedding
        self.room = config.positions - 2
        self.start = BYTE_TOKENS + config.merges
        self.end = self.start + 1
        self.register_buffer("merges", torch.full((config.merges, 2), -1, dtype=torch.int32))
        self.tokens = nn.Embedding(self.end + 1, config.width)
        self.positions = nn.Parameter(0.002 * torch.randn(config.positions, config.width))
        self.blocks = nn.ModuleList(Block(config.width, text=True) for _ in range(config.depth))
        self.norm = nn.LayerNorm(config.width)
        self.projection = nn.Linear(config.width, embedding, bias=False)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.zeros_(self.tokens.weight[self.start :])  # so that, from the first step, the words decide the output
        for name, parameter in self.blocks.named_parameters():
            if name.endswith("bias"):  # or the biases would drown the small token vectors
                nn.init.zeros_(parameter)
        # A causal tower never looks ahead: padding can be left off, and an opening that all rows share runs once.
        self.cut = True
        self._tokenizer: Tokenizer | None = None
        self.register_load_state_dict_post_hook(lambda module, _: setattr(module, "_tokenizer", None))

    def set_merges(self, merges: list[Pair]) -> None:
        self.merges.fill_(-1)[: len(merges)] = torch.tensor(merges, dtype=torch.int32).view(-1, 2)
        self._tokenizer = None

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            self._tokenizer = Tokenizer((left, right) for left, right in self.merges.tolist() if left >= 0)
        return self._tokenizer

    def tokenize(self, text: str) -> list[int]:
        return self.tokenizer.encode(text)

    def vocabulary(self) -> tuple[list[str], Tensor]:
        count = len(self.tokenizer.pieces)
        return [self.tokenizer.piece(token) for token in range(count)], self.tokens.weight[:count]

    def vectors(self, ids: list[int]) -> Tensor:
        return self.tokens.weight[ids]

    def forward(self, rows: list[list[int]], context: Tensor | None = None) -> Tensor:
        rows = [[self.start, *row, self.end] for row in rows]
        length = max(map(len, rows)) if self.cut else len(self.positions)
        ids, lengths = pad(rows, length, 0, self.merges.device)
        x = insert_context(self.tokens(ids.clamp(min=0)), ids, context) + self.positions[:length]
        shared = len(os.path.commonprefix([row[:-1] for row in rows])) if self.cut else 0  # type: ignore[arg-type]
        if shared:
            x = torch.cat([x[0, :shared], x[:, shared:].flatten(0, 1)])[None]
        for block in self.blocks:
            x = block(x, shared, len(rows))
        ends = torch.arange(len(rows), device=x.device) * (length - shared) + lengths - 1
        return self.projection(self.norm(x.flatten(0, 1)[ends]))
