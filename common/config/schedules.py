"""Values that change during training, and the hooks that tell modules and data sets where training stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tercet.common.errors import UserError


@dataclass(frozen=True)
class Clock:
    step: int = 0  # optimiser steps finished before this one
    epoch: float = 0.0  # epochs finished, with the fraction of the current one
    progress: float = 0.0  # train.progress_offset at the first step, 1 at the end

    def value(self, setting: float | Sequence[int | float]) -> float:
        """A constant, or the present value of `[start, v0, v1, end]`: v0 until start, then linear to v1 at end.

        An integer `end` counts steps, a float counts epochs.
        """
        if isinstance(setting, int | float):
            return float(setting)
        check_schedule("a schedule", setting)
        start, first, last, end = setting
        now = self.step if isinstance(end, int) else self.epoch
        if now >= end:
            return float(last)
        return float(first if now <= start else first + (last - first) * (now - start) / (end - start))


def check_schedule(key: str, setting: float | Sequence[int | float]) -> None:
    if isinstance(setting, int | float):
        return
    if len(setting) != 4 or setting[3] < setting[0]:
        raise UserError(f"{key} is {list(setting)}, but must be a number or [start, v0, v1, end] with start <= end")
    if setting[0] != 0 and type(setting[0]) is not type(setting[3]):
        raise UserError(f"{key} is {list(setting)}: write start and end both as integers (steps) or floats (epochs)")


def update_step(clock: Clock, *owners: Any) -> None:
    """Call `update_step(clock)` on each data set or module (sub-modules too) that defines it."""
    _call("update_step", clock, owners)


def update_step_end(clock: Clock, *owners: Any) -> None:
    _call("update_step_end", clock, owners)


def restore_clock(clock: Clock, *owners: Any) -> None:
    """After weights are loaded: put modules and data sets in the state of the step that was trained."""
    update_step(clock, *owners)
    update_step_end(clock, *owners)


def _call(hook: str, clock: Clock, owners: Sequence[Any]) -> None:
    for owner in owners:
        for part in owner.modules() if hasattr(owner, "modules") else [owner]:
            if hasattr(type(part), hook):
                getattr(part, hook)(clock)
