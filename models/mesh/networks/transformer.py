"""A causal transformer over packed sequences, with a key-value cache for decoding.

Every sequence starts with `prefix` condition vectors, which stay visible however far the window slides.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tercet.common.errors import UserError
from tercet.models.mesh.config import ModelConfig
from tercet.models.mesh.decoding.cpu_step import (
    MAX_SEQUENCES,
    MAX_WIDTH,
    StepWeights,
    pack_transformer,
    transformer_step,
)
from tercet.models.mesh.decoding.gpu_step import GraphedCache

Rotation = tuple[Tensor, Tensor]


class Cache:
    """Keys and values, allocated once. With a window, the slots after the prefix are reused in a ring."""

    def __init__(self, layers: int, shape: tuple[int, int, int, int], like: Tensor, static: bool) -> None:
        # Only a static step reads free slots. Elsewhere they stay untouched, and so cost no memory.
        allocate = like.new_zeros if static else like.new_empty
        self.memory = allocate(layers, 2, *shape)  # [layers, 2, B, heads, slots, head width]
        self.length = 0
        self.weights: StepWeights | None = None  # if the compiled step is used
        self.rows = np.arange(shape[0])  # where that step finds each sequence in the memory
        # A static step reads its position from a tensor and masks the free slots, so a CUDA graph can capture it.
        self.position = torch.zeros(1, dtype=torch.long, device=like.device) if static else None

    def keep(self, rows: Tensor) -> None:
        """Drop finished sequences, or repeat some."""
        if self.weights is not None and len(rows.unique()) == len(rows):  # nothing has to move
            self.rows = self.rows[rows.numpy()]
            return
        if self.weights is not None:
            rows, self.rows = torch.from_numpy(self.rows)[rows], np.arange(len(rows))
        old = self.memory
        self.memory = old.new_zeros(len(old), 2, len(rows), *old.shape[3:])
        self.memory[..., : self.length, :] = old[:, :, rows, :, : self.length]


class Block(nn.Module):
    def __init__(self, config: ModelConfig, prefix: int) -> None:
        super().__init__()
        self.heads = config.heads
        self.window = config.window
        self.prefix = prefix
        self.dropout = config.dropout
        self.attention_norm = nn.LayerNorm(config.width)
        self.mlp_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.up = nn.Linear(config.width, 4 * config.width)
        self.down = nn.Linear(4 * config.width, config.width)
        self.around_attention = Block.project, Block.finish

    def compile(self, **options: Any) -> None:  # type: ignore[override]
        """Not the attention: its list of lengths would have every batch compiled anew."""
        self.around_attention = torch.compile(Block.project, **options), torch.compile(Block.finish, **options)

    def forward(self, x: Tensor, lengths: list[int], rotation: Rotation | None) -> Tensor:
        """x: [T, width], sequence after sequence, with no padding."""
        project, finish = self.around_attention
        pieces = zip(*(part.split(lengths) for part in project(self, x, rotation)), strict=True)
        mixed = torch.cat([self._attend(*(part.transpose(0, 1)[None] for part in piece)) for piece in pieces])
        return finish(self, x, mixed)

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
            spans = (0, self.prefix), (start - self.window, start + len(rows))
            seen = torch.cat([torch.arange(*span, device=q.device) for span in spans])
            mask = (seen < self.prefix) | ((seen <= rows[:, None]) & (seen > rows[:, None] - self.window))
            mixed.append(F.scaled_dot_product_attention(q[:, :, rows], k[:, :, seen], v[:, :, seen], mask))
        return (torch.cat(mixed, 2) if len(mixed) > 1 else mixed[0])[0].transpose(0, 1)


class Transformer(nn.Module):
    frequencies: Tensor
    blocks: Any  # of Block

    def __init__(self, config: ModelConfig, prefix: int) -> None:
        super().__init__()
        self.config = config
        self.prefix = prefix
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
            raise UserError(
                f"a mesh needs {steps + self.prefix} positions, but model.max_positions is "
                f"{self.config.max_positions}; raise it, lower data.max_faces or use model.positions=rotary"
            )

    @property
    def longest(self) -> int:
        return 2**31 if self.positions is None else len(self.positions) - self.prefix

    def begin(self, condition: Tensor, max_steps: int, static: bool = False) -> Cache:
        """Read the condition [B, prefix, width] into a new cache."""
        count = len(condition)
        config = self.config
        position = torch.arange(self.prefix, device=condition.device).repeat(count)
        x, rotation = self._place(condition.flatten(0, 1).float(), position)
        projected = []
        for block in self.blocks:
            q, k, v = (part.unflatten(0, (count, -1)).transpose(1, 2) for part in block.project(x, rotation))
            x = block.finish(x, F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(0, 1))
            projected.append(torch.stack([k, v]))
        slots = self.prefix + min(max_steps, config.window or max_steps)
        cache = Cache(config.depth, (count, config.heads, slots, config.width // config.heads), projected[0], static)
        cache.memory[..., : self.prefix, :] = torch.stack(projected)
        cache.length = self.prefix
        if cache.position is not None:
            cache.position.fill_(self.prefix)
        elif self.can_compile(condition):
            cache.weights = pack_transformer(self)
        return cache

    def begin_decoding(self, condition: Tensor, max_steps: int, dtype: torch.dtype = torch.float32) -> Any:
        """`begin`, with the quickest kind of cache for the device. `dtype` is that of a GPU's products."""
        if not condition.is_cuda:
            return self.begin(condition, max_steps)
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            prefix = self.begin(condition, 0).memory
        return GraphedCache(self, prefix, self.prefix + min(max_steps, self.config.window or max_steps), dtype)

    def can_compile(self, condition: Tensor) -> bool:
        """Whether the compiled step suits this model and this many sequences."""
        plain = self.norm.weight.dtype == torch.float32 and not (self.training or torch.is_autocast_enabled("cpu"))
        return plain and condition.is_cpu and self.config.width <= MAX_WIDTH and len(condition) <= MAX_SEQUENCES

    def step(self, x: Tensor, cache: Cache | GraphedCache) -> Tensor:
        """One more step of every sequence: [B, width] -> [B, width]."""
        if isinstance(cache, GraphedCache):
            return cache.step(x)
        if cache.weights is not None:
            return torch.from_numpy(self.compiled_step(x.detach().numpy(), cache))
        position = cache.position if cache.position is not None else torch.full((1,), cache.length, device=x.device)
        slots = cache.memory.shape[4]
        slot = self._slot(position, cache)
        cache.length += 1
        mask = None if cache.position is None else (torch.arange(slots, device=x.device) <= position)[None]
        x, rotation = self._place(x.float(), position)
        for layer, block in enumerate(self.blocks):
            (q, k, v) = block.project(x, rotation)
            memory = cache.memory[layer]
            memory.index_copy_(3, slot, torch.stack([k, v]).unsqueeze(3))
            keys, values = memory if mask is not None else memory[:, :, :, : cache.length]
            x = block.finish(x, F.scaled_dot_product_attention(q.unsqueeze(2), keys, values, mask))
        position += 1
        return self.norm(x)

    def compiled_step(self, x: np.ndarray, cache: Cache) -> np.ndarray:
        """`step` on arrays, for a cache that has `weights`."""
        position = cache.length
        cache.length = cache.length + 1
        slot = self._slot(position, cache)
        return transformer_step(x, cache.weights, cache.memory.numpy(), cache.rows, position, slot)

    def _slot(self, position: Any, cache: Cache) -> Any:
        return self.prefix + (position - self.prefix) % (cache.memory.shape[4] - self.prefix)

    def _place(self, x: Tensor, position: Tensor) -> tuple[Tensor, Rotation | None]:
        if self.positions is not None:
            return x + self.positions[position], None
        angles = position[:, None, None] * self.frequencies
        # The prefix uses only the part of a head that does not turn, so it looks the same from every step.
        used = (position[:, None, None] >= self.prefix) | (self.frequencies == 0)
        return x, (angles.cos() * used, angles.sin() * used)
