"""Timing two pieces of work side by side."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

MATMUL_SHARE = 0.55  # the target of a training step


@dataclass
class Row:
    work: str
    ratio: float  # higher is better
    target: float | None = None  # None for a figure that is only reported
    spread: tuple[float, float] | None = None  # lowest and highest ratio over the rounds
    details: dict[str, Any] = field(default_factory=dict)
    peak_memory_gb: float | None = None  # if the work ran in another process


def seconds(work: Callable[[], Any], device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    # On one thread, CPU time is the same figure without other programs' interruptions.
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    start = clock()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return clock() - start


def compare(
    work: str,
    target: float | None,
    ours: Callable[[], Any],
    peer: Callable[[], Any],
    device: torch.device,
    rounds: int = 5,
    scale: float = 1.0,
) -> Row:
    """The peer's time over ours, interleaved. `scale` is how many times more of the work one call of ours does.

    The caller has already run both once, to check that they agree; that is also the warm-up.
    """
    pairs = [(seconds(ours, device), seconds(peer, device)) for _ in range(rounds)]
    ratios = [scale * theirs / mine for mine, theirs in pairs]
    mine, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    details = {"seconds": mine, "peer_seconds": theirs}
    return Row(work, statistics.median(ratios), target, (min(ratios), max(ratios)), details)


def autocast_to(precision: torch.dtype, device: torch.device) -> Callable[[], torch.autocast]:
    return lambda: torch.autocast(device.type, precision, enabled=precision != torch.float32)


def descend(loss: torch.Tensor, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


@cache
def matmul_rate(device: torch.device, dtype: torch.dtype = torch.float32) -> float:
    """Floating-point operations a second of a large matrix product."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(seconds(lambda: matrix @ matrix, device) for _ in range(6))


def count_operations(work: Callable[[], object]) -> FlopCounterMode:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter


def saved_bytes(work: Callable[[], object]) -> int:
    """The memory that `work` keeps for its backward pass."""
    storages: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        work()
    return sum(storages.values())
