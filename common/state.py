"""Where a run stands in its data and its schedule."""

import math
from dataclasses import dataclass, field

from .config.schedules import Clock
from .config.settings import TrainConfig


@dataclass
class Progress:
    step: int = 0  # optimiser steps finished, skipped ones included
    epoch: int = 0
    position: int = 0  # samples of this epoch used so far, over all ranks
    closed_step: int = 0  # the last step after which nothing is owed: no evaluation, no change of epoch
    best: float | None = None
    bad_steps: int = 0
    unreadable: list[str] = field(default_factory=list)


class TrainState(Progress):
    """The counters that a checkpoint keeps, and what follows from them at the present batch size."""

    def __init__(self, config: TrainConfig, epoch_size: int, samples_per_step: int) -> None:
        super().__init__()
        self.config = config
        self.epoch_size = epoch_size
        self.samples_per_step = samples_per_step
        self.steps_per_epoch = math.ceil(epoch_size / samples_per_step)
        taken = math.floor(config.epoch_share * self.steps_per_epoch) + 1  # counted as by PPT's data_ratio
        self.epoch_end = min(epoch_size, taken * samples_per_step)  # the position at which an epoch is over
        self.total_steps: int = config.max_steps or config.epochs * self.steps_per_epoch
        self.clock = Clock()  # of the step that is being trained, or was trained last
        self.metric_lines = 0  # in metrics.jsonl when the resumed checkpoint was saved
        self.saved = ""  # the name of the newest checkpoint

    @property
    def schedule_step(self) -> int:
        """The index into the LR array. It follows the data, so it stays in place when the batch size changes."""
        if self.config.max_steps:
            return self.step
        if self.position >= self.epoch_end:
            return (self.epoch + 1) * self.steps_per_epoch
        return self.epoch * self.steps_per_epoch + math.ceil(self.position / self.samples_per_step)

    @property
    def at_end(self) -> bool:
        return self.schedule_step >= self.total_steps

    @property
    def finished(self) -> bool:
        return self.at_end and self.closed_step == self.step

    @property
    def evaluation_due(self) -> bool:
        every = self.config.eval_every or math.ceil(self.total_steps / self.steps_per_epoch / 5)
        return self.at_end or (self.epoch + 1) % every == 0

    def every(self, steps: int) -> bool:
        """Whether the step just finished is a multiple of `steps`; 0 means never."""
        return steps > 0 and self.step % steps == 0

    def count_step(self) -> None:
        self.step += 1
        self.position += self.samples_per_step

    def close_epoch(self) -> None:
        if self.position >= self.epoch_end:  # else train.max_steps ended it early, and a longer run goes on in it
            self.epoch += 1
            self.position = 0
        self.closed_step = self.step

    def beats_best(self, merit: float) -> bool:
        """Whether this is the highest validation score so far, which it then becomes."""
        if not self.config.keep_best or not math.isfinite(merit) or (self.best is not None and merit < self.best):
            return False
        self.best = merit
        return True
