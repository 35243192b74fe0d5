"""Runs inside a training script: times its steps, then a bare loop on the same model and batches, in turns."""

import json
import signal
import time
from collections.abc import Callable
from typing import Any

import torch

from tercet.common import checkpoints
from tercet.common.loader import Step
from tercet.common.meters import peak_memory_gb

from .harness import autocast_to, descend

GO = signal.SIGUSR2
LOSSES: dict[str, Callable[[Any, Any, Any], torch.Tensor]] = {
    "mesh": lambda model, batch, _: model(batch)["ce"] / sum(batch.lengths),
    "cls": lambda model, batch, _: model(batch)["loss"],
    "seg": lambda model, batch, config: torch.stack(list(model(batch, config.loss.score_ramp).values())).sum(),
}


def attach(skipped: int, timed: int, with_bare_loop: bool) -> None:
    """A turn skips some steps, times the next, prints the seconds that one takes, and waits for GO."""
    load = checkpoints.load_checkpoint
    to_device = Step.to
    runs: list[checkpoints.Run] = []
    stamps: list[float] = []
    batches: list[Any] = []
    signal.pthread_sigmask(signal.SIG_BLOCK, [GO])

    def loaded(checkpoint: Any, run: checkpoints.Run) -> None:
        load(checkpoint, run)
        runs.append(run)

    def arrived(step: Step, device: torch.device) -> None:
        """A step lasts from its arrival to that of the next."""
        to_device(step, device)
        stamps.append(_now(device))
        if len(stamps) > skipped + timed:
            _end_turn(
                runs[-1],
                (stamps[-1] - stamps[skipped]) / timed,
                batches[skipped:] if with_bare_loop else [],
                [skipped, timed],
            )
            signal.sigwait([GO])
            stamps[:], batches[:] = [_now(device)], []
        batches.append(step.parts[0].batch)

    checkpoints.load_checkpoint, Step.to = loaded, arrived  # type: ignore[method-assign, assignment]


def _end_turn(run: checkpoints.Run, seconds: float, batches: list[Any], steps: list[int]) -> None:
    config, state, world = run.config, run.state, run.world
    device = world.device
    began = _now(device)
    checkpoints.save_checkpoint(run)  # and count a step's share of that
    saving = (_now(device) - began) / (config.train.save_every or state.total_steps)

    autocast = autocast_to(run.precision, device)
    model = run.checkpointed["model"]
    began = _now(device)
    for batch in batches:
        with autocast():
            loss = LOSSES[run.task](model, batch, config)
        descend(loss, model, run.checkpointed["optimizer"])
    result = {
        "script": seconds + saving,
        "bare": (_now(device) - began) / len(batches) if batches else None,
        "samples": [state.samples_per_step * count for count in steps],
        "peak_memory_gb": peak_memory_gb(device),
        "workers": world.workers(config.data.workers),
    }
    if world.is_main:
        print("stopwatch:", json.dumps(result), flush=True)


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
