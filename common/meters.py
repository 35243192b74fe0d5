"""Running averages, and the progress line."""

import sys
import time
from typing import Any

import torch
from tqdm import tqdm

from .compiling import compiler
from .distributed import World
from .intervals import supported
from .logs import FILE_ONLY, log

BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"  # without tqdm's own estimate


class AverageMeter:
    """A weighted mean. Tensors are added where they live, so an update never waits for a GPU."""

    def __init__(self, total: float = 0.0, count: float = 0.0) -> None:
        self.total: Any = total
        self.count: Any = count

    def update(self, value: float | torch.Tensor, count: float | torch.Tensor = 1) -> None:
        self.total = self.total + (value.detach().double() if isinstance(value, torch.Tensor) else value) * count
        self.count = self.count + count

    @property
    def average(self) -> float:
        return float(self.total) / float(self.count) if self.count else float("nan")


class ProgressMeter:
    """Named AverageMeters, summed over ranks and shown as a bar on a terminal or as lines in a file."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.meters: dict[str, AverageMeter] = {}
        self._bar: tqdm | None = None
        self._shown: tuple[int, float] | None = None  # the step and the time of the last line
        self._pace = AverageMeter()  # seconds a step

    def update(self, values: dict[str, Any], count: float | torch.Tensor = 1) -> None:
        for name, value in values.items():
            self.meters.setdefault(name, AverageMeter()).update(value, count)

    def totals(self) -> dict[str, list[float]]:
        """name -> [total, count] over all ranks, which need not know the same names."""
        local = {name: (float(meter.total), float(meter.count)) for name, meter in self.meters.items()}
        totals: dict[str, list[float]] = {}
        for sums in self.world.gather(local):
            for name, (total, count) in sums.items():
                before = totals.get(name, [0.0, 0.0])
                totals[name] = [before[0] + total, before[1] + count]
        return totals

    def averages(self) -> dict[str, float]:
        """The means over all ranks since the last call, losses first."""
        totals = sorted(self.totals().items(), key=lambda item: not item[0].startswith("loss"))
        for meter in self.meters.values():
            meter.total = meter.count = 0.0
        return {name: total / count for name, (total, count) in totals if count}

    state_dict = totals

    def load_state_dict(self, totals: dict[str, list[float]]) -> None:
        if self.world.is_main:
            self.meters = {name: AverageMeter(*sums) for name, sums in totals.items()}

    def begin(self, step: int, total: int) -> None:
        self.close()
        self._shown = None
        if self.world.is_main and sys.stdout.isatty():
            self._bar = tqdm(
                total=total, initial=step, file=sys.stdout, dynamic_ncols=True, leave=False, bar_format=BAR
            )

    def display(self, step: int, total: int, epoch: int, values: dict[str, float]) -> None:
        text = format_values(values)
        # The estimate leaves out the steps up to the first line, and any others during which loops were compiled.
        if self._shown and step > self._shown[0] and not compiler.busy_since(self._shown[1]):
            steps = step - self._shown[0]
            self._pace.update((time.monotonic() - self._shown[1]) / steps, steps)
        self._shown = step, time.monotonic()
        if self._pace.count:
            text += f"  eta {tqdm.format_interval(self._pace.average * (total - step))}"
        log.info(f"epoch {epoch}  step {step}/{total}  {text}", extra=FILE_ONLY if self._bar else None)
        if self._bar:
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update(step - self._bar.n)

    def close(self) -> None:
        if self._bar:
            self._bar.close()


def format_values(values: dict[str, Any]) -> str:
    """The numbers among `values`; scores that have `intervals` with those, and to the digits that they support."""
    doubt = values.get("intervals", {})
    numbers = {name: value for name, value in values.items() if isinstance(value, int | float)}
    texts = {name: str(value) if isinstance(value, int) else f"{value:.4g}" for name, value in numbers.items()}
    return "  ".join(f"{name} {supported(doubt[name]) if name in doubt else text}" for name, text in texts.items())


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
