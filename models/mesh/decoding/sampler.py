"""Choosing from logits: greedy, temperature, top-k and top-p."""

from collections.abc import Callable

import torch
from torch import Tensor


class Sampler:
    """`temperatures` [B] has one entry for each sequence; 0 is greedy. `interrupted` can cut generation short."""

    def __init__(
        self,
        temperatures: Tensor,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        self.temperatures = temperatures
        self.top_k = top_k
        self.top_p = top_p
        self.interrupted = interrupted
        self.all_greedy = not bool(temperatures.any())
        self.generator = torch.Generator(temperatures.device).manual_seed(seed)

    def on_host(self) -> "Sampler":
        if self.temperatures.is_cpu:
            return self
        return Sampler(self.temperatures.cpu(), self.top_k, self.top_p, self.generator.initial_seed(), self.interrupted)

    def __call__(self, logits: Tensor, rows: Tensor) -> Tensor:
        """logits: [len(rows), V], with -inf where forbidden -> [len(rows)]."""
        if self.all_greedy:
            return logits.argmax(-1)
        logits, order = logits.topk(min(self.top_k or logits.shape[-1], logits.shape[-1]))
        shares = ((logits - logits[:, :1]) / self.temperatures[rows, None].clamp(min=1e-9)).softmax(-1)
        shares = shares * (shares.cumsum(-1) - shares < self.top_p)
        race = torch.empty_like(shares).exponential_(generator=self.generator)  # multinomial, without its host sync
        return order.gather(1, (shares / race.clamp(min=1e-30)).argmax(-1, keepdim=True))[:, 0]
