"""Each script against a bare loop on ready batches, and two processes against one. Every process has one thread."""

import json
import re
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..launch import launch
from . import cls, mesh, seg
from .harness import Row
from .stopwatch import SETTLING

WORDS = {"mesh": mesh.SMALL, "cls": cls.SMALL, "seg": seg.STEADY}
STEPS, ROUNDS = 24, 5


def time_script(task: str, device: torch.device, ranks: int, *words: str, **stopwatch: int) -> list[dict[str, Any]]:
    before = f"from benchmarks.speed.stopwatch import attach; attach(**{stopwatch})"
    with tempfile.TemporaryDirectory() as out:
        arguments = [*WORDS[task], *words, "--out", out, "--device", device.type, "eval.mode=none"]
        output = launch(task, arguments, ranks, before).finish(timeout=900)
    return json.loads(re.findall(r"stopwatch: (\[.*?\])", output)[0])


def as_row(work: str, target: float | None, ratios: list[float], **details: Any) -> Row:
    return Row(work, statistics.median(ratios), target, (min(ratios), max(ratios)), details)


def against_a_bare_loop(task: str, device: torch.device) -> list[Row]:
    """As the recipe runs. If that gives its loader a core of its own, also without."""
    rows, work = [], f"train_{task}.py's step, against a bare loop"
    for name, target, words in ((work, 1 / 1.1, []), (f"{work}, with no loader process", None, ["data.workers=0"])):
        watch = {"turns": ROUNDS + 1, "skipped": SETTLING, "timed": STEPS, "with_bare_loop": True}
        turns = time_script(task, device, 1, *words, **watch)[1:]  # the first fills the caches
        seconds, workers = statistics.median(turn["script"] for turn in turns), turns[0]["workers"]
        shares = [turn["bare"] / turn["script"] for turn in turns]
        rows.append(as_row(name, target, shares, seconds=seconds, loader_processes=workers))
        if not workers:
            break
    return rows


def two_processes(task: str, device: torch.device) -> list[Row]:
    """The batch is per process, so one process takes twice the steps to get through the same samples."""
    if device.type == "cuda" and torch.cuda.device_count() < 2:
        return []
    gains = []
    for _ in range(ROUNDS):
        [one], [two] = (
            time_script(
                task, device, ranks, "data.workers=0", turns=1, skipped=steps // 2, timed=steps, with_bare_loop=False
            )
            for ranks, steps in ((1, 2 * STEPS), (2, STEPS))
        )
        if one["samples"] != two["samples"]:
            raise AssertionError("the two sides trained on different numbers of samples")
        gains.append(2 * one["script"] / two["script"])
    return [as_row(f"train_{task}.py on 2 processes", 1.7, gains)]


def script_rows(task: str, device: torch.device) -> list[Row]:
    return against_a_bare_loop(task, device) + two_processes(task, device)


ROWS: dict[str, Callable[[torch.device], list[Row]]] = {f"{task}-script": partial(script_rows, task) for task in WORDS}
