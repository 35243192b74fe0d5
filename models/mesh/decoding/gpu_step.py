"""A decoding step of the transformer as one CUDA graph. `Transformer.step` holds the plain version.

A graph needs fixed shapes, so attention reads free slots too, and a mask would rule out flash attention. So each head
gets one more column: 1 in the query, 0 in a filled key, and in a free key so low that its weight is exactly 0.
"""

import copy
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

GROWTH = 1024  # slots that are added at a time; each time, the step is captured anew
FREE = -3e4
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN plans for every shape


def generation_dtype(precision: str, device: torch.device) -> torch.dtype:
    has_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if precision == "auto" and has_bf16 else torch.float32


@cache  # each stream gets a workspace of its own, for good
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class GraphedCache:
    """Keys and values that grow up to `most` slots, and the graph that steps through them."""

    def __init__(self, transformer: Any, prefix: Tensor, most: int, dtype: torch.dtype) -> None:
        """prefix: the condition's keys and values, [layers, 2, B, heads, prefix, head width]."""
        self.transformer = transformer
        self.most = most
        (self.length, self.size) = prefix.shape[4:]
        self.memory = F.pad(prefix.to(dtype), (0, 8 - self.size % 8))  # the kernels take multiples of 8
        self.position = torch.full((1,), self.length, device=prefix.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        # Autocast alone would convert every weight at every step.
        linear = [layer for layer in transformer.blocks.modules() if isinstance(layer, nn.Linear)]
        cast = {id(p): nn.Parameter(p.to(dtype), False) for layer in linear for p in layer.parameters()}
        self.blocks = copy.deepcopy(transformer.blocks, cast)

    def keep(self, rows: Tensor) -> None:
        """Drop finished sequences, or repeat some."""
        self.memory = self.memory[:, :, rows.to(self.memory.device)]
        self.graph = None

    def step(self, x: Tensor) -> Tensor:
        """[B, width] -> [B, width]."""
        if self.memory.shape[4] == self.length < self.most:
            self.memory = F.pad(self.memory, (0, 0, 0, min(GROWTH, self.most - self.length)))
            self.graph = None
            self.memory[:, 0, :, :, self.length :, self.size].fill_(FREE)
        self.length += 1
        if self.graph is None:
            self.graph = self._capture(x)
        self.input.copy_(x)
        self.graph.replay()
        self.position += 1
        return self.output.clone()

    def _capture(self, x: Tensor) -> torch.cuda.CUDAGraph:
        self.input = x.float().clone()
        self.query = self.memory.new_ones(*self.memory.shape[2:4], 1, self.memory.shape[5])
        graph = torch.cuda.CUDAGraph()
        stream = _side_stream(x.device)
        dtype = self.memory.dtype
        autocast = torch.autocast("cuda", dtype, enabled=dtype != torch.float32, cache_enabled=False)
        stream.wait_stream(torch.cuda.current_stream(x.device))
        with torch.cuda.stream(stream), sdpa_kernel(KERNELS), autocast:
            self._run()  # libraries set themselves up in a first call, which cannot be captured
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # a loader may be pinning
                self.output = self._run()
        return graph

    def _run(self) -> Tensor:
        size = self.size
        slot = self.transformer._slot(self.position, self)
        self.memory[:, 0, ..., size].index_fill_(3, slot, 0)
        x, rotation = self.transformer._place(self.input, self.position)
        for block, memory in zip(self.blocks, self.memory, strict=True):
            q, k, v = block.project(x, rotation)
            memory[..., :size].index_copy_(3, slot, torch.stack([k, v]).unsqueeze(3))
            self.query[:, :, 0, :size] = q
            mixed = F.scaled_dot_product_attention(self.query, memory[0], memory[1], scale=size**-0.5)
            x = block.finish(x, mixed[..., :size])
        return self.transformer.norm(x)
