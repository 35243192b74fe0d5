"""What `train.compile` gains: each script's bare step with it, against the same without."""

from collections.abc import Callable
from functools import partial

import torch

from . import cls, mesh, seg
from .harness import Row, compare, seconds

STEPS = 4


def bare_steps(task: str, device: torch.device, word: str) -> Callable[[], object]:
    if task == "cls":
        return partial(cls.alignment_steps([*cls.SMALL, word], device), STEPS)
    if task == "seg":
        return partial(seg.ready_steps(device, [*seg.STEADY, word], STEPS)[2], STEPS)
    training = mesh.Training([*mesh.SMALL, word], device)
    batches = [training.batch(number) for number in range(STEPS)]
    return lambda: list(map(training.step, batches))


def gain(task: str, device: torch.device) -> list[Row]:
    plain, compiled = (bare_steps(task, device, f"train.compile={value}") for value in ("false", "true"))
    plain()
    first = seconds(compiled, device)
    row = compare(f"{task} training step with train.compile, against without", None, compiled, plain, device)
    row.details["first_seconds"] = first
    return [row]


ROWS: dict[str, Callable[[torch.device], list[Row]]] = {
    f"{task}-compile": partial(gain, task) for task in ("mesh", "cls", "seg")
}
