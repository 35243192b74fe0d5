"""Each script against a bare loop on ready batches, and two processes against one. Every process has one thread."""

import importlib
import re
import statistics
import tempfile
from collections.abc import Callable
from functools import partial

import torch

from ..launch import launch
from .harness import Row, seconds

WARM_UP, STEPS, ROUNDS = 3, 20, 3
# Runs inside the script: time some steps, add a checkpoint's share, and leave.
STOPWATCH = f"""
import os, time, common.run
end_step, stamps = common.run.Run.end_step, []
def timed(run, lr):
    end_step(run, lr)
    stamps.append(time.perf_counter())
    if len(stamps) == {WARM_UP + STEPS}:
        run.save()
        saving = (time.perf_counter() - stamps[-1]) / (run.config.train.save_every or run.total_steps)
        print("seconds a step:", (stamps[-1] - stamps[{WARM_UP - 1}]) / {STEPS} + saving, flush=True)
        os._exit(0)
common.run.Run.end_step = timed
"""


def script_step_seconds(task: str, words: list[str], ranks: int, device: torch.device) -> float:
    with tempfile.TemporaryDirectory() as out:
        output = launch(
            task, [*words, "--out", out, "--device", device.type, "eval.mode=none"], ranks, STOPWATCH
        ).finish()
    return float(re.findall(r"seconds a step: (\S+)", output)[0])


def script_rows(task: str, device: torch.device) -> list[Row]:
    torch.set_num_threads(1)
    words, bare = importlib.import_module(f".{task}", __package__).bare_steps(device)
    bare(WARM_UP)
    has_two = device.type == "cpu" or torch.cuda.device_count() > 1
    shares, gains = [], []
    for _ in range(ROUNDS):
        alone = script_step_seconds(task, words, 1, device)
        shares.append(seconds(lambda: bare(STEPS), device) / STEPS / alone)
        if has_two:  # the batch is per process, so a step of two does twice the work
            gains.append(2 * alone / script_step_seconds(task, words, 2, device))
    rows = [
        (f"train_{task}.py's step, against a bare loop", shares, 1 / 1.1),
        (f"train_{task}.py on 2 processes", gains, 1.7),
    ]
    return [Row(work, statistics.median(some), target, (min(some), max(some))) for work, some, target in rows if some]


ROWS: dict[str, Callable[[torch.device], list[Row]]] = {
    f"{task}-script": partial(script_rows, task) for task in ("mesh", "cls", "seg")
}
