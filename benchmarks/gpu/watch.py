"""Runs inside a training script on a GPU: warms up, waits for GO, times its steps, then profiles a few."""

import json
import signal
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from tercet.common.distributed import MAX_WORKERS
from tercet.common.meters import ProgressMeter
from tercet.common.state import TrainState

from ..speed.stopwatch import GO

WARM_STEPS = 17
READ_AHEAD = 2 * MAX_WORKERS  # steps that the loader may have made ready during the wait
LEAST_STEPS, LEAST_SECONDS, PROFILED_STEPS = 16, 2.0, 3


def attach(profile_path: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [GO])
    count_step, begin, meters, script = TrainState.count_step, ProgressMeter.begin, [], []  # type: ignore[var-annotated]

    def begun(progress: ProgressMeter, step: int, total: int) -> None:
        begin(progress, step, total)
        meters[:], script[:] = [progress], []

    def counted(state: TrainState) -> None:
        count_step(state)
        script[:] = script or [_measure(state, meters[0], Path(profile_path))]
        next(script[0])

    TrainState.count_step, ProgressMeter.begin = counted, begun  # type: ignore[method-assign, assignment]


def _measure(state: TrainState, progress: ProgressMeter, profile_path: Path) -> Iterator[None]:
    """Each `yield` lets the script take one step."""
    yield from [None] * WARM_STEPS
    torch.cuda.empty_cache()  # for the others that are warming up
    print("stopwatch: {}", flush=True)
    signal.sigwait([GO])
    state.config.log_every = 10**9  # a line of the log would empty the meter that is read below
    yield from [None] * READ_AHEAD

    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    began, steps, waited = time.perf_counter(), 0, 0.0
    while steps < LEAST_STEPS or time.perf_counter() - began < LEAST_SECONDS:
        progress.meters["data_time"].total = 0.0
        yield
        steps, waited = steps + 1, waited + progress.meters["data_time"].total
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - began) / steps

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        yield
        torch.cuda.set_sync_debug_mode("default")
    syncs = [f"{one.filename}:{one.lineno}" for one in caught if "called a synchronizing" in str(one.message)]

    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        yield from [None] * PROFILED_STEPS
        torch.cuda.synchronize()
    kernels = [
        event for event in profiler.events() if event.device_type.name == "CUDA" and not event.is_user_annotation
    ]
    averages, orders = profiler.key_averages(), ("self_device_time_total", "self_cpu_time_total")
    profile_path.write_text("\n".join([*(averages.table(order, row_limit=25) for order in orders), *syncs]))
    result = {
        "step_ms": 1e3 * seconds,
        "data_ms": 1e3 * waited / steps,
        "samples_per_s": state.samples_per_step / seconds,
        "busy": sum(event.device_time for event in kernels) / 1e6 / PROFILED_STEPS / seconds,
        "kernels": len(kernels) / PROFILED_STEPS,
        "syncs": len(syncs),
        "memory_gb": torch.cuda.max_memory_allocated() / 1e9,
    }
    torch.cuda.empty_cache()
    print("stopwatch:", json.dumps(result), flush=True)
    signal.sigwait([GO])
