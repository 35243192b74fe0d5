"""The contrastive loss, over the pairs of all ranks."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor


class _GatherRows(torch.autograd.Function):
    """The rows of all ranks, however many each has. Every rank's loss sends gradient back to the rows' owner."""

    @staticmethod
    def forward(context: Any, rows: Tensor, sizes: list[int]) -> Tensor:
        start = sum(sizes[: dist.get_rank()])
        context.own = slice(start, start + len(rows))
        padded = rows.new_zeros(max(sizes), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(parts, padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        gradient = gradient.contiguous().clone()
        dist.all_reduce(gradient)
        return gradient[context.own], None


def gather_rows(*tensors: Tensor) -> list[Tensor]:
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return list(tensors)
    sizes = torch.zeros(dist.get_world_size(), dtype=torch.long, device=tensors[0].device)
    sizes[dist.get_rank()].fill_(len(tensors[0]))
    dist.all_reduce(sizes)
    counts = sizes.tolist()
    return [_GatherRows.apply(tensor, counts) for tensor in tensors]


def contrastive_loss(
    points: Tensor, others: Tensor, keys: Tensor, logits: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """InfoNCE in both directions, averaged over this rank's pairs of rows [B, D].

    Rows with equal `keys` (the same caption) are all right answers for each other. A negative key is no pair.
    """
    points = points.float()
    others = others.float()
    all_points, all_others, all_keys = gather_rows(points, others, keys)
    right = ((keys[:, None] == all_keys) & (all_keys >= 0)).float()
    right = right / right.sum(1, keepdim=True).clamp(min=1)
    scores = torch.stack([logits(points, all_others), logits(all_points, others).T])  # [2, B, all]
    return -(right * F.log_softmax(scores.masked_fill(all_keys < 0, -1e4), -1)).sum(-1).mean()
