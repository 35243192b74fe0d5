"""The published baseline: one pass of the transformer for each token."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tercet.models.mesh.config import ModelConfig
from tercet.models.mesh.decoding.sampler import Sampler
from tercet.models.mesh.sequence.tokenizer import BEGIN, END, Tokenizer

from .transformer import Transformer

CHECK_EVERY = 16  # steps between looks at which sequences have ended; each look waits for the device


class TokenDecoder(nn.Module):
    grammar: Tensor

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, prefix: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(tokenizer.vocabulary, config.width)
        self.transformer = Transformer(config, prefix)
        self.head = nn.Linear(config.width, tokenizer.vocabulary, bias=False)
        self.register_buffer("grammar", torch.from_numpy(tokenizer.grammar()), persistent=False)

    def forward(self, condition: Tensor, steps: dict[str, Tensor], lengths: list[int]) -> Tensor:
        """The negative log-likelihood of each token [T]."""
        tokens = steps["tokens"]
        previous = tokens.roll(1)
        hidden = self.transformer(condition, self.embed(previous.masked_fill(previous == END, BEGIN)), lengths)
        return F.cross_entropy(self.head(hidden).float(), tokens, reduction="none")

    def generate(
        self,
        condition: Tensor,
        sampler: Sampler,
        max_tokens: int,
        start: np.ndarray | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> list[np.ndarray]:
        """One stream for each condition. It begins with `start`, and ends in END unless it was cut off."""
        count = len(condition)
        device = condition.device
        max_tokens = min(max_tokens, self.transformer.longest)
        cache = self.transformer.begin_decoding(condition, max_tokens, dtype)
        streams = torch.full((count, max_tokens), -1, device=device)
        rows = torch.arange(count, device=device)
        token = torch.full_like(rows, BEGIN)
        state = torch.zeros_like(rows)
        ended = torch.zeros_like(rows).bool()
        for position in range(max_tokens):
            logits = self.head(self.transformer.step(self.embed(token), cache)).float()
            if start is not None and position < len(start):
                token = torch.full_like(rows, int(start[position]))
            else:
                token = sampler(logits.masked_fill(self.grammar[state] < 0, -torch.inf), rows)
            streams[rows, position] = token.masked_fill(ended, -1)
            state = self.grammar[state, token]
            ended = ended | (token == END)
            if position % CHECK_EVERY == CHECK_EVERY - 1:
                going = (~ended).nonzero()[:, 0]
                if len(going) == 0 or sampler.interrupted():
                    break
                if len(going) < len(rows):
                    cache.keep(going)
                    rows = rows[going]
                    token = token[going]
                    state = state[going]
                    ended = ended[going]
        return [stream[stream >= 0] for stream in streams.cpu().numpy()]
