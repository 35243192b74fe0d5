"""COMPATIBILITY ONLY: released functions and classes that Tercet itself no longer needs, built on today's pieces.

Only moved.py imports this, and only when a program asks for one of these names under its old path.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


def _module(name: str) -> Any:
    """One of Tercet's modules, whether that is installed or a checkout."""
    return import_module(f"{__package__}.{name}" if __package__ else name)


TO_Y_UP = {up: _module("models.geometry.axes").turn_up(np.eye(3, dtype=int), up, "y").tolist() for up in "xyz"}


@_module("models.jit").kernel
def narrow(u: tuple) -> tuple:
    return np.float32(u[0]), np.float32(u[1]), np.float32(u[2])


def init_distributed(device_name: str = "auto", threads: int = 0, workers: Any = 0) -> Any:
    ranks = _module("common.distributed")
    world = ranks.find_world(device_name, threads, workers)
    if world.size > 1:
        if not torch.distributed.is_initialized():
            backend, store = "nccl" if world.device.type == "cuda" else "gloo", ranks.meet_ranks(world)
            torch.distributed.init_process_group(backend, None, ranks.TIMEOUT, world.size, world.rank, store)
        world.connect()
    return world


def parallelize(model: Any, world: Any, config: Any, blocks: tuple[type, ...] = (), uses_all: bool = False) -> Any:
    _module("common.parallel").shard_and_compile(model, blocks, config, world)
    if world.size == 1 or config.shard:
        return model
    search = not uses_all or world.size > 2
    parallel = DistributedDataParallel(model, find_unused_parameters=search, gradient_as_bucket_view=True)
    parallel.broadcast_buffers = False
    return parallel


def set_lr(optimizer: torch.optim.Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = float(lr) * group["lr_scale"]


def refuse_overwriting(target: Path, inputs: Any) -> Path:
    if target.exists() and any(path.exists() and target.samefile(path) for path in inputs):
        raise _module("common.errors").UserError(
            f"{target} is an input, and its result would overwrite it; choose another --out"
        )
    return target


ALIGNMENT = 64


def load_steps(dataset: Any, collate: Any, requests: Any, device: Any, workers: int, training: bool) -> Iterator[Any]:
    loading = _module("common.loader")
    steps = loading.Steps(dataset, collate, training)
    for step in DataLoader(steps, sampler=requests, **loading.loader_options(workers)):
        step.to(device)
        yield step


def training_tensors(model: Any, weights: dict[str, torch.Tensor], optimizer: Any) -> dict[str, torch.Tensor]:
    slots = _module("common.checkpoint_files").named_tensors(
        {"model": model, "optimizer": optimizer}, model.state_dict()
    )
    return {f"model/{name}": tensor for name, tensor in weights.items()} | slots


def load_checkpoint(folder: Path, state: dict[str, Any], model: Any, optimizer: Any, world: Any) -> None:
    _module("common.checkpoint_files").read_checkpoint(folder, state, {"model": model, "optimizer": optimizer}, world)


class Precision:
    def __init__(self, config: Any, device: torch.device) -> None:
        self.device, self.dtype = device, _module("common.optim").choose_precision(config, device)
        self.name = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}[self.dtype]
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.name == "fp16")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.name != "fp32")


class StopRequest:
    def __init__(self, minutes: float | None = None) -> None:
        self._signals = _module("common.exits").StopSignals(minutes, SimpleNamespace(step=0), SimpleNamespace(size=0))
        self._listening = ExitStack()

    deadline = property(lambda self: self._signals.deadline, lambda self, at: setattr(self._signals, "deadline", at))
    signal = property(lambda self: self._signals.signal, lambda self, number: setattr(self._signals, "signal", number))

    def listen(self) -> None:
        self._listening.enter_context(self._signals)

    def close(self) -> None:
        self._listening.close()

    def reason(self, timed: bool = True) -> int:
        self._signals.state.step = int(timed)
        return self._signals.reason()


class GuardedStep:
    def __init__(self, model: Any, optimizer: Any, scaler: Any, world: Any, clip: float, debug: bool = False) -> None:
        self.optimizer, self.scaler, self.world, self.clip, self.debug = optimizer, scaler, world, clip, debug
        self._model, self._guard = (
            model,
            _module("common.guard").NonFiniteGuard(model, SimpleNamespace(bad_steps=0), world),
        )
        self.passes: list[tuple[torch.Tensor, list[str]]] = []
        self.norm = 0.0
        self.culprits: list[str] | None = None

    def backward(self, loss: torch.Tensor, part: Any) -> None:
        loss = loss * part.weight
        self.passes.append((loss.detach(), part.names))
        self.scaler.scale(loss).backward()

    def apply(self) -> bool:
        if self.debug:
            _module("common.guard").name_unused_parameters(self._model)
        self.scaler.unscale_(self.optimizer)
        self.norm, self.culprits = _module("common.optim").clip_grad_norm_(self._model.parameters(), self.clip), None
        if good := self._guard.finite_on_all_ranks(self.norm, [loss for loss, _ in self.passes]):
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.culprits = self._guard.back_off([names for _, names in self.passes], self.scaler)
        self.optimizer.zero_grad()
        self.passes.clear()
        return good


class Run:
    """The first release's bookkeeping. Today each script does these steps itself."""

    def __init__(self, out: Path, task: str, config: Any, world: Any) -> None:
        self.out, self.task, self.config, self.world = out, task, config, world
        self.precision, self.stop = Precision(config.train, world.device), StopRequest(config.train.time_limit)
        self.progress, self.meters = (
            _module("common.state").TrainState(config.train, 1, 1),
            _module("common.meters").ProgressMeter(world),
        )
        self.metrics: Any = None
        self.started = self._stepped = False
        self._held, self._loaders = ExitStack(), {}  # type: ignore[var-annotated]
        self.found = self._held.enter_context(_module("common.run_folder").open_run(out, task, world))
        self._held.callback(self.stop.close)
        self._held.callback(self.meters.close)
        self._held.callback(self._loaders.clear)  # ends the workers

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *failure: Any) -> None:
        self._held.__exit__(*failure)

    clock = property(lambda self: self.progress.clock, lambda self, clock: setattr(self.progress, "clock", clock))
    resuming = property(lambda self: self.found is not None)
    schedule_step = property(lambda self: self.progress.schedule_step)
    at_end = property(lambda self: self.progress.at_end)
    finished = property(lambda self: self.progress.finished)
    samples_due = property(lambda self: self.progress.every(self.config.train.sample_every))
    evaluation_due = property(lambda self: self.progress.evaluation_due and self.config.eval.mode != "none")

    def starting_weights(self, given: Path | None) -> Path | None:
        return _module("common.run_folder").starting_weights(self.out, given, self.resuming, self.world)

    def start(
        self,
        model: Any,
        optimizer: Any,
        sampler: Any,
        identity: dict[str, Any],
        metadata: dict[str, Any] | None = None,
        keep: Callable[[str], bool] = lambda name: True,
    ) -> None:
        config, checkpoints, scaler = self.config, _module("common.checkpoints"), self.precision.scaler
        self.model, self.optimizer, self.sampler, self.keep, self.metadata = (
            model,
            optimizer,
            sampler,
            keep,
            metadata or {},
        )
        self.progress = _module("common.state").TrainState(config.train, sampler.epoch_size, sampler.samples_per_step)
        self._info = checkpoints.RunInfo(self.out, self.task, config, identity, self.metadata, keep)
        self._parts = {"model": model, "optimizer": optimizer, "scaler": scaler, "meters": self.meters}
        self.total_steps, self.identity = self.progress.total_steps, self._info.identity
        self.settings = _module("common.config").to_dict(config)
        checkpoints.load_checkpoint(self.found, self._info, self._parts, self.progress, self.world)
        if self.found:
            _module("common.config.schedules").restore_clock(self.clock, sampler.dataset)
        self.guard = GuardedStep(model, optimizer, scaler, self.world, config.optim.clip, config.train.debug_gradients)
        self.metrics = _module("common.run_folder").open_metrics(self.out, config, self.progress, self.world)
        self._held.callback(self.metrics.close)
        self.started = True
        self.stop.listen()
        self.meters.begin(self.schedule_step, self.total_steps)

    def epoch_steps(self, collate: Any) -> Iterator[Any]:
        loading, sampling, sampler = _module("common.loader"), _module("common.sampler"), self.sampler
        sampler.set_epoch(self.progress.epoch)
        if (collate, sampler) not in self._loaders:
            options = loading.loader_options(self.world.workers(self.config.data.workers))
            steps, order = loading.Steps(sampler.dataset, collate), sampling.StepSampler(sampler, self.progress)
            self._loaders.clear()
            self._loaders[collate, sampler] = DataLoader(steps, sampler=order, **options)
        self._began = time.perf_counter()
        for step in self._loaders[collate, sampler]:
            self._step = step
            self._step.to(self.world.device)
            self.meters.update({"data_time": time.perf_counter() - self._began})
            self.clock = self._step.clock
            sampling.seed_torch(self.world.device, self.config.seed, self.progress.step, self.world.rank)
            _module("common.config.schedules").update_step(self.clock, self.model, sampler.dataset)
            yield self._step
            self._began = time.perf_counter()

    def optimizer_step(self) -> bool:
        if good := self.guard.apply():
            self.progress.bad_steps = 0
            self.meters.update({"grad_norm": self.guard.norm})
        elif self.guard.culprits is not None:
            with self._saving():
                _module("common.guard").count_bad_step(self.guard.culprits, self.progress)
        return good

    def end_step(self, lr: float) -> None:
        state, train = self.progress, self.config.train
        _module("common.config.schedules").update_step_end(self.clock, self.model, self.sampler.dataset)
        state.count_step()
        self._stepped = True
        stopping, unreadable = self.world.sum([self.stop_reason(), len(self._step.unreadable)])
        if unreadable:
            with self._saving():
                _module("common.guard").count_unreadable(self._step, state, self.world)
        self.meters.update({"step_time": time.perf_counter() - self._began})
        if state.every(train.log_every) or self.at_end:
            memory = _module("common.meters").peak_memory_gb(self.world.device)
            values = self.meters.averages() | {"lr": float(lr), "memory_gb": memory}
            self.meters.display(self.schedule_step, self.total_steps, state.epoch, values)
            self.write_metrics("train", values)
        if stopping:
            self.poll()
        if state.every(train.save_every):
            self.save()

    def whole_model(self) -> Any:
        return _module("common.parallel").whole_model(self.model, self.clock)

    def end_epoch(self, scores: dict[str, Any] | None = None, merit: float | None = None) -> None:
        if scores is not None:
            _module("common.evaluation").write_validation(scores, self._info, self.progress, self.metrics, self.world)
            if merit is not None and self.progress.beats_best(merit):
                self.save_weights("best.safetensors")
        self.progress.close_epoch()
        if scores is not None or self.finished:
            self.save()

    def write_metrics(self, split: str, values: dict[str, Any]) -> None:
        if self.metrics:
            self.metrics.write(self.progress.step, self.progress.epoch, split, values)

    def stop_reason(self) -> int:
        return self.stop.reason(timed=self._stepped)

    def poll(self) -> None:
        if reasons := list(filter(None, self.world.gather(self.stop_reason()))):
            if self.started:
                self.save()
            detail = f": saved step {self.progress.step}; the same command resumes" * self.started
            raise _module("common.exits").Stopped(min(reasons), detail)

    def save(self) -> None:
        _module("common.checkpoints").save_checkpoint(self._info, self._parts, self.progress, self.world)

    def save_weights(self, name: str) -> None:
        _module("common.checkpoints").save_weights(name, self.model, self._info, self.progress, self.world)

    def _saving(self) -> Any:
        return _module("common.checkpoints").save_before_stopping(self._info, self._parts, self.progress, self.world)
