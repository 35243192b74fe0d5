"""The bookkeeping of a training run: where it stands, and what it has saved. The loop itself is the script's."""

import copy
import dataclasses
import itertools
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from . import checkpoint
from .config import differences, flatten, to_dict
from .distributed import World
from .errors import RunError, UserError
from .evaluation import EvaluationBatches, write_evaluation
from .files import to_json, write_json
from .guard import GuardedStep
from .loader import Collate, Request, ResumableSampler, Step, load_steps
from .logs import MetricsWriter, describe_software, log, log_to_file
from .meters import AverageMeter, ProgressMeter, format_values, peak_memory_gb
from .optim import describe_parameters
from .parallel import is_sharded, whole, whole_model
from .precision import Precision
from .report import write_report
from .run_folder import claim_folder, copy_source, write_config
from .schedules import Clock, restore_clock, update_step, update_step_end
from .stopping import Stopped, StopRequest
from .weights import write_weights

__all__ = ["Collate", "EvaluationBatches", "Progress", "Run", "check_unreadable", "seed_torch", "write_evaluation"]

REPORT_SECONDS = 30


@dataclass
class Progress:
    step: int = 0  # optimiser steps finished, skipped ones included
    epoch: int = 0
    position: int = 0  # samples of this epoch used so far, over all ranks
    closed_step: int = 0  # the last step after which nothing is owed: no evaluation, no change of epoch
    best: float | None = None
    bad_steps: int = 0
    unreadable: list[str] = field(default_factory=list)


class Run:
    """A claimed `--out`. `config` has the sections `train`, `optim`, `log`, `data` and `eval`, and a `seed`."""

    def __init__(self, out: Path, task: str, config: Any, world: World) -> None:
        self.out, self.task, self.config, self.world = out, task, config, world
        self.precision = Precision(config.train, world.device)
        self.lock = claim_folder(out, task, world)
        log_to_file(out / "log.txt", describe_software() if world.is_main else None)
        self.progress, self.clock = Progress(), Clock()
        self.meters = ProgressMeter(world)
        self.stop = StopRequest(config.train.time_limit)
        self.metrics: MetricsWriter | None = None
        self.found = world.on_main(lambda: checkpoint.newest_checkpoint(out / "checkpoints"))
        self.started = self._stepped = False
        self._steps: Iterator[Step] = iter(())
        self._steps_serve: Any = None
        self._saved, self._reported = "", time.monotonic()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        self._steps = iter(())  # ends the workers
        self.meters.close()
        self.stop.close()
        if self.metrics:
            self.metrics.close()
        if kind is None or self.world.size == 1:  # else the locks still have to tell who died
            self.lock.release()

    @property
    def resuming(self) -> bool:
        return self.found is not None

    def starting_weights(self, given: Path | None) -> Path | None:
        """`--weights`, remembered for a command that gives `--out` alone before there is a checkpoint."""
        note = self.out / "warm_start.json"

        def recall() -> Path | None:
            if given and not self.resuming:
                write_json(note, str(given.resolve()))
            elif not self.resuming and note.exists() and (self.out / "config.yaml").exists():
                return Path(json.loads(note.read_text()))
            return given

        return self.world.on_main(recall)

    def start(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        sampler: ResumableSampler,
        identity: dict[str, Any],
        metadata: dict[str, Any] | None = None,
        keep: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """Resume if there is a checkpoint, and start listening for signals.

        A resume is refused if `identity` (the model's settings, the data's fingerprint) has changed. `metadata`
        goes into the weights files. `keep` chooses the tensors to save, by name.
        """
        train = self.config.train
        self.model, self.optimizer, self.sampler, self.keep = model, optimizer, sampler, keep
        self.metadata, self.settings = metadata or {}, to_dict(self.config)
        self.identity = json.loads(to_json({**identity, "optim.name": self.config.optim.name}))
        self.total_steps: int = train.max_steps or train.epochs * sampler.steps_per_epoch
        log.info(
            f"{describe_parameters(model)}; {self.total_steps} steps of {sampler.samples_per_step} samples on "
            f"{self.world.size} x {self.world.device.type} in {self.precision.name}"
        )
        if not self.found and self.world.on_main((self.out / "model.safetensors").exists):
            raise UserError(
                f"{self.out} holds trained weights but no checkpoint to resume from; "
                f"start a new --out, with --weights {self.out} to build on them"
            )
        metric_lines = self._resume(*self.found) if self.found else 0
        scaler = self.precision.scaler
        self.guard = GuardedStep(model, optimizer, scaler, self.world, self.config.optim.clip, train.debug_gradients)

        def open_files() -> None:
            write_config(self.out, self.settings)
            if self.config.log.copy_source and not (self.out / "source.zip").exists():
                copy_source(self.out)
            self.metrics = MetricsWriter(self.out, self.config.log, self.settings, metric_lines, self.progress.step)

        self.world.on_main(open_files)
        self.started = True
        self.stop.listen()
        self.meters.begin(self.schedule_step, self.total_steps)
        if self.found:  # a kill may have come between the checkpoint and the files that follow it
            self._publish()

    @property
    def schedule_step(self) -> int:
        """The index into the LR array. It follows the data, so it stays in place when the batch size changes."""
        if self.config.train.max_steps:
            return self.progress.step
        steps_into_epoch = math.ceil(self.progress.position / self.sampler.samples_per_step)
        return self.progress.epoch * self.sampler.steps_per_epoch + steps_into_epoch

    @property
    def at_end(self) -> bool:
        return self.schedule_step >= self.total_steps

    @property
    def finished(self) -> bool:
        return self.at_end and self.progress.closed_step == self.progress.step

    def epoch_steps(self, collate: Collate) -> Iterator[Step]:
        """What is left of this epoch. Each step comes with its random seed set and its hooks called."""
        progress, sampler = self.progress, self.sampler
        sampler.set_epoch(progress.epoch)
        # One loader serves all epochs, so its workers keep what they have loaded and read ahead across their ends.
        if self._steps_serve != (collate, progress.step, sampler):
            workers = self.world.workers(self.config.data.workers)
            self._steps = load_steps(sampler.dataset, collate, self._requests(), self.world.device, workers, True)
        in_epoch = math.ceil((sampler.epoch_size - progress.position) / sampler.samples_per_step)
        self._step_began = time.perf_counter()
        for step in itertools.islice(self._steps, max(in_epoch, 0)):
            assert step.clock is not None
            self.meters.update({"data_time": time.perf_counter() - self._step_began})
            self.clock, self._unreadable = step.clock, step.unreadable
            self._steps_serve = collate, progress.step + 1, sampler
            # Seeding each step leaves no random state to store, and none that depends on the number of ranks.
            seed_torch(self.world.device, self.config.seed, progress.step, self.world.rank)
            update_step(self.clock, self.model, sampler.dataset)
            yield step
            self._step_began = time.perf_counter()

    def _requests(self) -> Iterator[Request]:
        """The clock and the batches of every step that is left."""
        sampler, offset = copy.copy(self.sampler), self.config.train.progress_offset
        step, first, steps = self.progress.step, self.schedule_step, sampler.all_steps(self.progress.position)
        for ahead, (epoch, batches) in zip(range(self.total_steps - first), steps, strict=False):
            share = (first + ahead) / max(self.total_steps - 1, 1)
            yield Clock(step + ahead, epoch, offset + (1 - offset) * share), batches

    def optimizer_step(self) -> bool:
        """Apply the gradients of `guard.backward`. False if all ranks skipped the step."""
        good = self.guard.apply()
        if good:
            self.progress.bad_steps = 0
            self.meters.update({"grad_norm": self.guard.norm})
        elif self.guard.culprits is not None:
            self.progress.bad_steps += 1
            samples = ", ".join(self.guard.culprits)
            log.warning(f"step {self.progress.step + 1} skipped: non-finite loss or gradient in {samples}")
            if self.progress.bad_steps >= self.config.train.max_bad_steps:
                self.save()
                raise RunError(
                    f"{self.progress.bad_steps} non-finite steps in a row; the last good weights are kept in "
                    f"{self.out}. Check the samples named above, lower optim.lr, or use train.precision=fp32"
                )
        return good

    def end_step(self, lr: float) -> None:
        """Count the step, then log, save or stop if it is time to."""
        progress, train = self.progress, self.config.train
        update_step_end(self.clock, self.model, self.sampler.dataset)
        progress.step += 1
        progress.position += self.sampler.samples_per_step
        self._stepped = True
        reason = self.stop.reason()
        stopping, unreadable = self.world.sum([reason, len(self._unreadable)])
        if unreadable:
            self._count_unreadable()
        self.meters.update({"step_time": time.perf_counter() - self._step_began})
        if progress.step % train.log_every == 0 or self.at_end:
            values = {**self.meters.averages(), "lr": float(lr), "memory_gb": peak_memory_gb(self.world.device)}
            values = dict(sorted(values.items(), key=lambda item: not item[0].startswith("loss")))
            self.meters.display(self.schedule_step, self.total_steps, progress.epoch, values)
            self.write_metrics("train", values)
        if stopping:
            self._save_and_stop(reason)
        if train.save_every and progress.step % train.save_every == 0:
            self.save()

    @property
    def samples_due(self) -> bool:
        return bool(self.config.train.sample_every) and self.progress.step % self.config.train.sample_every == 0

    @property
    def evaluation_due(self) -> bool:
        every = self.config.train.eval_every or math.ceil(self.total_steps / self.sampler.steps_per_epoch / 5)
        due = self.at_end or (self.progress.epoch + 1) % every == 0
        return due and self.config.eval.mode != "none"

    def whole_model(self) -> Any:
        """The model for evaluation: unsharded, and in the state of the last step. All ranks call this together."""
        model = whole_model(self.model)
        if model is not self.model:
            restore_clock(self.clock, model)
        return model

    def end_epoch(self, scores: dict[str, Any] | None = None, merit: float | None = None) -> None:
        """Close the epoch. The weights with the highest `merit` on the validation split become the best."""
        progress = self.progress
        if scores is not None:
            log.info(f"val after step {progress.step}: {format_values(scores)}")
            self.write_metrics("val", {name: value for name, value in scores.items() if np.isscalar(value)})
            self.world.on_main(lambda: write_json(self.out / "eval.json", {**scores, "split": "val"}))
            if merit is not None and math.isfinite(merit) and (progress.best is None or merit >= progress.best):
                progress.best = merit
                self.save_weights("best.safetensors")
        if progress.position >= self.sampler.epoch_size:
            progress.epoch, progress.position = progress.epoch + 1, 0
        progress.closed_step = progress.step
        if scores is not None or self.finished:
            self.save()

    def write_metrics(self, split: str, values: dict[str, Any]) -> None:
        if self.metrics:
            self.metrics.write(self.progress.step, self.progress.epoch, split, values)

    def stop_reason(self) -> int:
        """Non-zero if this rank has been asked to stop. Long work may then cut itself short, and `poll`."""
        return self.stop.reason(timed=self._stepped)  # or a short time limit would never get past an evaluation

    def poll(self) -> None:
        """In long work between steps: save and stop if any rank was asked to. All ranks call this together."""
        reason = self.stop_reason()
        if self.world.sum([reason])[0]:
            self._save_and_stop(reason)

    def save(self) -> None:
        """Write a checkpoint, then the latest weights. All ranks call this together."""
        progress = self.progress
        name = f"step-{progress.step:08d}" + "-closed" * (progress.closed_step == progress.step)
        if name == self._saved:
            return
        tensors = checkpoint.training_tensors(self.model, self._weights(), self.optimizer)
        self._require_finite(tensors)
        state = {
            "progress": dataclasses.asdict(progress),
            "clock": dataclasses.asdict(self.clock),
            "scaler": self.precision.scaler.state_dict(),
            "meters": self.meters.totals(),
            "metric_lines": self.metrics.lines if self.metrics else 0,
            "identity": self.identity,
            "config": self.settings,
        }
        try:
            self.world.on_main(lambda: self.metrics.flush() if self.metrics else None)
            folder = self.out / "checkpoints" / name
            checkpoint.save_checkpoint(folder, tensors, state, self.world, is_sharded(self.model))
            self._saved = name
            self._publish()
        except OSError as error:
            raise RunError(
                f"could not save step {progress.step} in {self.out}: {error.strerror or error}. The last good "
                "checkpoint is whole: free some disk space, then run the same command"
            ) from None

    def save_weights(self, name: str) -> None:
        """Write the present weights as one plain file in the run folder. All ranks call this together."""
        weights = self._weights()
        self._require_finite(weights)
        tensors = {}
        for key, tensor in weights.items():
            gathered = whole(tensor)
            if self.world.is_main:
                tensors[key] = gathered.cpu()
        metadata = {
            "task": self.task,
            "config": self.settings,
            "step": self.progress.step,
            "clock": dataclasses.asdict(self.clock),
            "has_best": self.progress.best is not None and self.config.eval.mode != "none",
            **self.metadata,
        }
        self.world.on_main(lambda: write_weights(self.out / name, tensors, metadata))

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: tensor for name, tensor in self.model.state_dict().items() if self.keep(name)}

    def _require_finite(self, tensors: dict[str, Any]) -> None:
        local = [tensor.to_local() if hasattr(tensor, "to_local") else tensor for tensor in tensors.values()]
        if self.world.sum([not all(tensor.isfinite().all() for tensor in local)])[0]:
            raise RunError(f"the weights overflowed by step {self.progress.step}, and were not saved; lower optim.lr")

    def _publish(self) -> None:
        self.save_weights("model.safetensors")
        if self.world.is_main:
            checkpoint.prune_checkpoints(self.out / "checkpoints")
            settled = self.progress.closed_step == self.progress.step
            if settled or time.monotonic() - self._reported > REPORT_SECONDS or not (self.out / "report.html").exists():
                write_report(self.out)
                self._reported = time.monotonic()

    def _resume(self, folder: Path, state: dict[str, Any]) -> int:
        # A key that the stored run does not know came with a later version, whose default is the old behaviour.
        stored = flatten(state["identity"])
        present = {key: value for key, value in flatten(self.identity).items() if key in stored}
        if changed := differences(stored, present):
            raise UserError(
                f"{self.out} holds a run with another model or data set ({'; '.join(changed)}). "
                f"Restore those, or start a new run with another --out (and --weights {self.out} to build on it)"
            )
        checkpoint.load_checkpoint(folder, state, self.model, self.optimizer, self.world)
        self.progress, self.clock, self._saved = Progress(**state["progress"]), Clock(**state["clock"]), folder.name
        if state["scaler"] and self.precision.scaler.is_enabled():
            self.precision.scaler.load_state_dict(state["scaler"])
        if self.world.is_main:
            self.meters.meters = {name: AverageMeter(*sums) for name, sums in state["meters"].items()}
        restore_clock(self.clock, self.model, self.sampler.dataset)
        log.info(f"resumed from {folder} at step {self.progress.step}, epoch {self.progress.epoch}")
        for change in differences(state["config"], self.settings):
            log.info(f"  changed {change}")
            if change.startswith(("eval.mode", "eval.limit", "eval.training_limit")):
                self.progress.best = None  # scores of another kind do not compare
        if self.finished:
            log.info("this run is complete; raise train.epochs or train.max_steps to extend it")
        return state["metric_lines"]

    def _count_unreadable(self) -> None:
        known = self.progress.unreadable
        for name, cause in sorted(item for found in self.world.gather(self._unreadable) for item in found.items()):
            if name not in known:
                known.append(name)
                log.warning(f"skipping unreadable sample {name} ({len(known)} so far): {cause}")
        try:
            check_unreadable(len(known), self.sampler.epoch_size, self.config.train.max_unreadable)
        except UserError:
            self.save()
            raise

    def _save_and_stop(self, reason: int) -> None:
        reason = min(reason for reason in self.world.gather(reason) if reason)
        if not self.started:
            raise Stopped(reason)
        self.save()
        raise Stopped(reason, f": saved step {self.progress.step}; the same command resumes")


def check_unreadable(count: int, total: int, allowed_share: float) -> None:
    if count > allowed_share * total:
        raise UserError(
            f"{count} of {total} samples cannot be read, more than train.max_unreadable={allowed_share} allows; "
            "raise that share to go on, or mend the files named above and start a new --out (--weights builds on this)"
        )


def seed_torch(device: torch.device, *key: int) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
