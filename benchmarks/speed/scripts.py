"""Each script against a bare loop on ready batches, and two processes against one. Every process has one thread.

The runs that are compared stay alive and take short turns, so that a machine whose speed drifts treats them alike.
"""

import json
import re
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from ..launch import launch
from . import cls, mesh, seg
from .harness import Row
from .stopwatch import GO

# The classifier's scans are made once and then kept, which a short turn would mistake for the cost of a step.
WORDS = {"mesh": mesh.SMALL, "cls": [*cls.SMALL, "data.augment.scans=0"], "seg": seg.STEADY}
TURNS, STEPS = 9, 16
READ_AHEAD = 10  # steps that do not count: a loader process has read them while the script stood still
LONG_TURNS, LONG_STEPS = 5, 48  # so that this head start hides little


class Player:
    """A training script that runs a turn at a time."""

    def __init__(self, stack: ExitStack, task: str, words: list[str], watch: str, ranks: int = 1) -> None:
        """`watch` is the source that attaches a stopwatch."""
        out = stack.enter_context(tempfile.TemporaryDirectory())
        self.job = launch(task, [*words, "--out", out, "eval.mode=none", "train.max_steps=9999"], ranks, watch)
        stack.callback(self.job.wait)
        stack.callback(self.job.send, signal.SIGKILL)
        self.turns = 0

    def start(self) -> "Player":
        self.job.send(GO)
        return self

    def result(self) -> dict[str, Any]:
        while len(lines := re.findall(r"stopwatch: (.*})", self.job.output)) == self.turns:
            if not self.job.running:
                raise RuntimeError(f"the script has ended:\n{self.job.output}")
            time.sleep(0.2)
        self.turns += 1
        return json.loads(lines[-1])


def warm_player(stack: ExitStack, task: str, device: torch.device, ranks: int, *words: str, **turn: int) -> Player:
    watch = f"from benchmarks.speed.stopwatch import attach; attach(**{turn})"
    player = Player(stack, task, [*WORDS[task], *words, "--device", device.type], watch, ranks)
    player.result()  # the first turn compiles, and fills the caches
    return player


def as_row(work: str, target: float | None, ratios: list[float], turn: dict[str, Any], **details: Any) -> Row:
    return Row(work, statistics.median(ratios), target, (min(ratios), max(ratios)), details, turn["peak_memory_gb"])


def against_a_bare_loop(task: str, device: torch.device) -> list[Row]:
    """As the recipe runs. If that gives its loader a core of its own, also without."""
    rows, work = [], f"train_{task}.py's step, against a bare loop"
    for name, target, words in ((work, 1 / 1.1, []), (f"{work}, with no loader process", None, ["data.workers=0"])):
        with ExitStack() as stack:
            timed = LONG_STEPS if target else STEPS
            player = warm_player(stack, task, device, 1, *words, skipped=READ_AHEAD, timed=timed, with_bare_loop=True)
            turns = [player.start().result() for _ in range(LONG_TURNS if target else 3)]
        seconds, workers = statistics.median(turn["script"] for turn in turns), turns[0]["workers"]
        shares = [turn["bare"] / turn["script"] for turn in turns]
        rows.append(as_row(name, target, shares, turns[-1], seconds=seconds, loader_processes=workers))
        if not workers:
            break
    return rows


def two_processes(task: str, device: torch.device) -> list[Row]:
    """The batch is per process, so one process takes twice the steps to get through the same samples.

    Two runs that never talk to each other show what the machine itself gains from its second core.
    """
    if device.type == "cuda" and torch.cuda.device_count() < 2:
        return []
    gains, ceilings = [], []
    with ExitStack() as stack:
        player = partial(warm_player, stack, task, device, with_bare_loop=False)
        words = ["data.workers=0", *["data.alike=2"] * (task == "mesh")]
        pair = player(2, *words, skipped=1, timed=STEPS // 2)
        alone, *strangers = (player(1, *words, skipped=2, timed=STEPS) for _ in range(3 if device.type == "cpu" else 1))
        for _ in range(TURNS):
            two, one = pair.start().result(), alone.start().result()
            if one["samples"] != two["samples"]:
                raise AssertionError("the two sides trained on different samples")
            gains.append(2 * one["script"] / two["script"])
            if started := [stranger.start() for stranger in strangers]:
                ceilings.append(2 * one["script"] / max(stranger.result()["script"] for stranger in started))
    rows = [as_row(f"train_{task}.py on 2 processes, against one", None, gains, two)]
    if ceilings:
        shares = [gain / ceiling for gain, ceiling in zip(gains, ceilings, strict=True)]
        rows.append(as_row(f"two separate runs of train_{task}.py at once, against one", None, ceilings, one))
        rows.append(as_row(f"train_{task}.py on 2 processes, against two separate runs", 0.92, shares, two))
    return rows


ROWS: dict[str, Callable[[torch.device], list[Row]]] = {
    f"{task}-{name}": partial(measure, task)
    for name, measure in (("script", against_a_bare_loop), ("ranks", two_processes))
    for task in WORDS
}
