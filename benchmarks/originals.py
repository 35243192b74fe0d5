"""What the comparisons with the originals' own code share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tercet.common.distributed import World
from tercet.common.optim import lr_array
from tercet.common.sampler import ResumableSampler, StepSampler
from tercet.common.state import TrainState

STEPS = 3  # of the optimisers
TOLERANCE = 1e-3  # float32 sums in another order stay well below it
# Rounding can flip a ReLU or a max, which moves a gradient. Adam turns it, in a gradient near 0, into a whole step.
LOOSER = {"gradients": 1e-2, "their change": 1e-1}


def stand_in(name: str, folder: Path | None = None, **members: Any) -> ModuleType:
    """A module in place of one that is not installed. With `folder`, a package whose `__init__` is not run."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __path__=[str(folder)] if folder else [])
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)
    return module


def gap(ours: dict[str, Tensor] | Tensor, theirs: dict[str, Tensor] | Tensor) -> float:
    """The length of the difference, over that of theirs."""
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        return gap({"": ours}, {"": theirs})
    assert isinstance(ours, dict) and isinstance(theirs, dict)
    assert ours.keys() == theirs.keys(), set(ours) ^ set(theirs)
    flat = [torch.cat([side[name].detach().double().flatten() for name in ours]) for side in (ours, theirs)]
    return float((flat[0] - flat[1]).norm() / flat[1].norm())


def gradients(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value.grad for name, value in model.named_parameters() if value.grad is not None}


def our_rates(config: Any, samples: int, gpus: int = 1) -> list[float]:
    """The rate of each step that a whole run takes."""
    sampler = ResumableSampler(range(samples), World(size=gpus), config)
    state = TrainState(config.train, samples, sampler.samples_per_step)
    schedule, rates = lr_array(config.optim, state.total_steps, state.steps_per_epoch), []
    while not state.finished:
        for _ in StepSampler(sampler, state):
            rates.append(float(schedule[state.schedule_step]))
            state.count_step()
        state.close_epoch()
    return rates


def rate_gap(ours: list[float], theirs: list[float]) -> float:
    return max(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / max(theirs)


def take_step(optimizers: Iterable[torch.optim.Optimizer], rates: Iterable[float]) -> None:
    for optimizer, rate in zip(optimizers, rates, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()


def report(title: str, gaps: dict[str, float]) -> bool:
    """Whether all are within the tolerance."""
    figures = ", ".join(f"{name} {value:.0e}" for name, value in gaps.items())
    print(f"{title}; relative gaps: {figures}", file=sys.stderr, flush=True)
    return all(value <= LOOSER.get(name, TOLERANCE) for name, value in gaps.items())
