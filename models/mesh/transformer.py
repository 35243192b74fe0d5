"""A causal transformer over packed sequences, with a key-value cache for decoding.

Every sequence starts with `prefix` condition vectors, which stay visible however far the window slides.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import ModelError
from .config import ModelConfig
from .cpu_step import MAX_SEQUENCES, block_step

Rotation = tuple[Tensor, Tensor]


class Cache:
    """Keys and values, allocated once. With a window, the slots after the prefix are reused in a ring."""

    def __init__(self, layers: int, shape: tuple[int, int, int, int], like: Tensor, static: bool) -> None:
        self.memory = [like.new_zeros(2, *shape) for _ in range(layers)]  # each [2, B, heads, slots, head width]
        self.length = 0
        self.weights: list[tuple[np.ndarray, ...]] | None = None  # of each block, if the compiled step may be used
        # A static step reads its position from a tensor and masks the free slots, so a CUDA graph can capture it.
        self.position = torch.zeros(1, dtype=torch.long, device=like.device) if static else None

    def keep(self, rows: Tensor) -> None:
        """Drop finished sequences, or repeat some."""
        for layer, old in enumerate(self.memory):
            self.memory[layer] = old.new_zeros(2, len(rows), *old.shape[2:])
            self.memory[layer][:, :, :, : self.length] = old[:, rows, :, : self.length]


class Block(nn.Module):
    def __init__(self, config: ModelConfig, prefix: int) -> None:
        super().__init__()
        self.heads, self.window, self.prefix, self.dropout = config.heads, config.window, prefix, config.dropout
        self.attention_norm, self.mlp_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.qkv, self.out = nn.Linear(config.width, 3 * config.width), nn.Linear(config.width, config.width)
        self.up, self.down = nn.Linear(config.width, 4 * config.width), nn.Linear(4 * config.width, config.width)

    def forward(self, x: Tensor, lengths: list[int], rotation: Rotation | None) -> Tensor:
        """x: [T, width], sequence after sequence, with no padding."""
        pieces = zip(*(part.split(lengths) for part in self.project(x, rotation)), strict=True)
        mixed = torch.cat([self._attend(*(part.transpose(0, 1)[None] for part in piece)) for piece in pieces])
        return self.finish(x, mixed)

    def project(self, x: Tensor, rotation: Rotation | None) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [T, heads, head width]."""
        qk, v = self.qkv(self.attention_norm(x)).view(len(x), 3 * self.heads, -1).split(2 * self.heads, 1)
        if rotation is not None:
            qk = torch.addcmul(qk * rotation[0].to(qk.dtype), qk.roll(qk.shape[-1] // 2, -1), rotation[1].to(qk.dtype))
        return *qk.chunk(2, 1), v

    def finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        x = x + F.dropout(self.out(mixed.flatten(1)), self.dropout, self.training)
        return x + F.dropout(self.down(F.relu(self.up(self.mlp_norm(x)))), self.dropout, self.training)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """[1, heads, T, head width] each -> [T, heads, head width]."""
        total = q.shape[2]
        head = min(total, self.prefix + self.window) if self.window else total
        mixed = [F.scaled_dot_product_attention(q[:, :, :head], k[:, :, :head], v[:, :, :head], is_causal=True)]
        for start in range(head, total, self.window or 1):  # in chunks, so that memory is linear in the length
            rows = torch.arange(start, min(start + self.window, total), device=q.device)
            seen = torch.cat([torch.arange(self.prefix), torch.arange(start - self.window, start + len(rows))])
            seen = seen.to(q.device)
            mask = (seen < self.prefix) | ((seen <= rows[:, None]) & (seen > rows[:, None] - self.window))
            mixed.append(F.scaled_dot_product_attention(q[:, :, rows], k[:, :, seen], v[:, :, seen], mask))
        return (torch.cat(mixed, 2) if len(mixed) > 1 else mixed[0])[0].transpose(0, 1)


class Transformer(nn.Module):
    frequencies: Tensor
    blocks: Any  # of Block

    def __init__(self, config: ModelConfig, prefix: int) -> None:
        super().__init__()
        self.config, self.prefix = config, prefix
        self.blocks = nn.ModuleList(Block(config, prefix) for _ in range(config.depth))
        self.norm = nn.LayerNorm(config.width)
        self.positions = None
        if config.positions == "learned":
            self.positions = nn.Parameter(0.02 * torch.randn(config.max_positions, config.width))
        quarter = config.width // config.heads // 4  # half of each head turns; the rest knows no position
        frequencies = F.pad(1000.0 ** (-torch.arange(quarter) / quarter), (0, quarter))
        self.register_buffer("frequencies", torch.cat([-frequencies, frequencies]), persistent=False)

    def forward(self, condition: Tensor, steps: Tensor, lengths: list[int]) -> Tensor:
        """condition: [B, prefix, width]; steps: [sum(lengths), width] -> one vector for each step."""
        totals = [self.prefix + length for length in lengths]
        self.check_length(max(lengths))
        pairs = zip(condition.to(steps.dtype), steps.split(lengths), strict=True)
        position = torch.cat([torch.arange(total, device=steps.device) for total in totals])
        x, rotation = self._place(torch.cat([part for pair in pairs for part in pair]).float(), position)
        for block in self.blocks:
            if self.config.checkpointing and self.training:
                x = checkpoint(block, x, totals, rotation, use_reentrant=False)
            else:
                x = block(x, totals, rotation)
        return self.norm(torch.cat(x.split([size for length in lengths for size in (self.prefix, length)])[1::2]))

    def check_length(self, steps: int) -> None:
        if steps > self.longest:
            raise ModelError(
                f"a mesh needs {steps + self.prefix} positions, but model.max_positions is "
                f"{self.config.max_positions}; raise it, lower data.max_faces or use model.positions=rotary"
            )

    @property
    def longest(self) -> int:
        return 2**31 if self.positions is None else len(self.positions) - self.prefix

    def begin(self, condition: Tensor, max_steps: int, static: bool = False) -> Cache:
        """Read the condition [B, prefix, width] into a new cache."""
        count, config = len(condition), self.config
        position = torch.arange(self.prefix, device=condition.device).repeat(count)
        x, rotation = self._place(condition.flatten(0, 1).float(), position)
        projected = []
        for block in self.blocks:
            q, k, v = (part.unflatten(0, (count, -1)).transpose(1, 2) for part in block.project(x, rotation))
            x = block.finish(x, F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(0, 1))
            projected.append(torch.stack([k, v]))
        slots = self.prefix + min(max_steps, config.window or max_steps)
        cache = Cache(config.depth, (count, config.heads, slots, config.width // config.heads), projected[0], static)
        for memory, known in zip(cache.memory, projected, strict=True):
            memory[:, :, :, : self.prefix] = known
        cache.length = self.prefix
        if cache.position is not None:
            cache.position.fill_(self.prefix)
        elif x.is_cpu and projected[0].dtype == torch.float32 and config.width <= 512 and not self.training:
            cache.weights = [tuple(value.detach().numpy() for value in block.parameters()) for block in self.blocks]
        return cache

    def step(self, x: Tensor, cache: Cache) -> Tensor:
        """One more step of every sequence: [B, width] -> [B, width]."""
        slots = cache.memory[0].shape[3]
        if cache.weights is not None and len(x) <= MAX_SEQUENCES:
            return self._compiled_step(x, cache, cache.weights)
        position = cache.position if cache.position is not None else torch.full((1,), cache.length, device=x.device)
        slot = self.prefix + (position - self.prefix) % (slots - self.prefix)
        cache.length += 1
        mask = None if cache.position is None else (torch.arange(slots, device=x.device) <= position)[None]
        x, rotation = self._place(x.float(), position)
        for block, memory in zip(self.blocks, cache.memory, strict=True):
            q, k, v = block.project(x, rotation)
            memory.index_copy_(3, slot, torch.stack([k, v]).unsqueeze(3))
            keys, values = memory if mask is not None else memory[:, :, :, : cache.length]
            x = block.finish(x, F.scaled_dot_product_attention(q.unsqueeze(2), keys, values, mask))
        position += 1
        return self.norm(x)

    def _compiled_step(self, x: Tensor, cache: Cache, weights: list[tuple[np.ndarray, ...]]) -> Tensor:
        position, slots, frequencies = cache.length, cache.memory[0].shape[3], self.frequencies.numpy()
        x = x.detach().clone() if self.positions is None else (x + self.positions[position]).detach()
        angles = frequencies * (position if self.positions is None else 0)
        turn, slot = (
            np.array([np.cos(angles), np.sin(angles)]),
            self.prefix + (position - self.prefix) % (slots - self.prefix),
        )
        cache.length += 1
        for own, memory in zip(weights, cache.memory, strict=True):
            block_step(x.numpy(), own, memory.numpy(), slot, min(cache.length, slots), turn)
        return self.norm(x)

    def _place(self, x: Tensor, position: Tensor) -> tuple[Tensor, Rotation | None]:
        if self.positions is not None:
            return x + self.positions[position], None
        angles = position[:, None, None] * self.frequencies
        # The prefix uses only the part of a head that does not turn, so it looks the same from every step.
        used = (position[:, None, None] >= self.prefix) | (self.frequencies == 0)
        return x, (angles.cos() * used, angles.sin() * used)
