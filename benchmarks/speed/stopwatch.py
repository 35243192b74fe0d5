"""Runs inside a training script: times its steps, then a bare loop on the same model and batches, in turns."""

import json
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from common.loader import Step
from common.meters import peak_memory_gb
from common.run import Run

from .harness import descend

GO = signal.SIGUSR2
LOSSES: dict[str, Callable[[Any, Any, Any], torch.Tensor]] = {
    "mesh": lambda model, batch, _: model(batch)["ce"] / sum(batch.lengths),
    "cls": lambda model, batch, _: model(batch)["loss"],
    "seg": lambda model, batch, config: torch.stack(list(model(batch, config.loss.score_ramp).values())).sum(),
}


def attach(skipped: int, timed: int, with_bare_loop: bool) -> None:
    """A turn skips some steps, times the next, prints the seconds that one takes, and waits for GO."""
    epoch_steps, stamps, batches = Run.epoch_steps, [], []
    signal.pthread_sigmask(signal.SIG_BLOCK, [GO])

    def watched(run: Run, collate: Any) -> Iterator[Step]:
        for step in epoch_steps(run, collate):
            yield step
            stamps.append(_now(run))
            batches.append(step.parts[0].batch)
            if len(stamps) < skipped + timed:
                continue
            run.save()  # and count a step's share of that
            saving = (_now(run) - stamps[-1]) / (run.config.train.save_every or run.total_steps)
            result = {
                "script": (stamps[-1] - stamps[skipped - 1]) / timed + saving,
                "bare": _bare_loop(run, batches[skipped:]) if with_bare_loop else None,
                "samples": [run.sampler.samples_per_step * count for count in (skipped, timed)],
                "peak_memory_gb": peak_memory_gb(run.world.device),
                "workers": run.world.workers(run.config.data.workers),
            }
            if run.world.is_main:
                print("stopwatch:", json.dumps(result), flush=True)
            stamps.clear()
            batches.clear()
            signal.sigwait([GO])

    Run.epoch_steps = watched  # type: ignore[method-assign, assignment]


def _bare_loop(run: Run, batches: list[Any]) -> float:
    began = _now(run)
    for batch in batches:
        with run.precision.autocast():
            loss = LOSSES[run.task](run.model, batch, run.config)
        descend(loss, run.model, run.optimizer)
    return (_now(run) - began) / len(batches)


def _now(run: Run) -> float:
    if run.world.device.type == "cuda":
        torch.cuda.synchronize(run.world.device)
    return time.perf_counter()
