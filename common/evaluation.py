"""Evaluation's side of the bookkeeping: each sample exactly once, and the scores in eval.json."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from .checkpoints import Run
from .distributed import World
from .errors import UserError
from .exits import StopSignals
from .files import write_json
from .loader import Collate, Steps, loader_options
from .logs import log
from .meters import format_values
from .sampler import evaluation_requests


class NothingReadable(UserError):
    pass


@contextmanager
def warn_if_nothing_readable(loss: str = "training goes on without val scores") -> Iterator[None]:
    """Around an evaluation that is not worth losing the rest for."""
    try:
        yield
    except NothingReadable as error:
        log.warning(f"{loss}: {error}")


class EvaluationBatches:
    """This rank's batches of a data set, each sample exactly once over all ranks.

    Afterwards `unreadable` is the number of samples that could not be read. A run's `stop` is polled after each round.
    """

    def __init__(
        self,
        dataset: Any,
        collate: Collate,
        config: Any,
        world: World,
        stop: StopSignals | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.dataset = dataset
        self.collate = collate
        self.config = config
        self.world = world
        self.stop = stop
        self.requests = evaluation_requests(len(dataset), batch_size or config.train.batch_size, world)
        self.unreadable = 0

    def __iter__(self) -> Iterator[Any]:
        causes: dict[str, str] = {}
        workers = self.world.workers(self.config.data.workers, self.dataset) if self.requests else 0
        options = loader_options(workers, self.world.device)
        for step in DataLoader(Steps(self.dataset, self.collate, training=False), sampler=self.requests, **options):
            step.to(self.world.device)
            causes.update(step.unreadable)
            for part in step.parts:
                yield part.batch
            if self.config.train.free_memory:
                gc.collect()
                torch.cuda.empty_cache()
            if self.stop:
                self.stop.poll()
        causes = dict(self.world.concatenate(list(causes.items())))
        self.unreadable = len(causes)
        named = self.dataset.__dict__.setdefault("_named_unreadable", set())
        for name in sorted(causes.keys() - named):
            log.warning(f"evaluation skips unreadable sample {name}: {causes[name]}")
        named.update(causes)
        if causes and len(causes) == len(self.dataset):
            raise NothingReadable(f"none of the {len(causes)} samples to evaluate can be read; mend those named above")


def write_validation(scores: dict[str, Any], run: Run) -> None:
    """The end of an evaluation during training."""
    log.info(f"val after step {run.state.step}: {format_values(scores)}")
    numbers = {name: value for name, value in scores.items() if np.isscalar(value)}
    run.metrics.write(run.state.step, run.state.epoch, "val", numbers)
    scored = what_was_scored(run.config, run.out.resolve() / "model.safetensors")
    run.world.on_main(lambda: write_json(run.out / "eval.json", {**scores, "split": "val", **scored}))


def what_was_scored(config: Any, weights: Path | None, predictions: Sequence[Path] = ()) -> dict[str, Any]:
    """`weights` and `data` for eval.json, and `input` if predictions were scored. Several paths make a list."""

    def paths(given: Any) -> Any:
        found = [
            os.path.realpath(path) if os.path.exists(path) else str(path)
            for path in (given if isinstance(given, list) else [given])
            if path
        ]
        return found if len(found) > 1 else next(iter(found), None)

    scored = {"weights": paths(weights), "data": paths(getattr(config.data, "path", None)) or "built-in"}
    return scored | ({"input": paths(list(predictions))} if predictions else {})


def write_evaluation(out: Path, scores: dict[str, Any], split: str, world: World) -> None:
    """The end of the `eval` stage."""
    world.on_main(lambda: write_json(out / "eval.json", {**scores, "split": split}))
    log.info(f"{split}: {format_values(scores)}")
