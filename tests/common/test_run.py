"""The run's bookkeeping around a toy model. Signals and ranks are in tests/scripts/test_faults.py."""

import io
import multiprocessing
import os
import shutil
import sys
import zipfile
from contextlib import closing
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tercet.common.checkpoints import RunInfo, load_checkpoint, save_before_stopping, save_checkpoint, save_weights
from tercet.common.compiling import compiler
from tercet.common.config.schedules import update_step
from tercet.common.config.settings import LogConfig, TrainConfig
from tercet.common.distributed import World
from tercet.common.errors import RunError, UserError
from tercet.common.evaluation import EvaluationBatches, write_validation
from tercet.common.guard import NonFiniteGuard, count_unreadable, name_unused_parameters
from tercet.common.inputs import for_each_input, list_inputs
from tercet.common.loader import Steps, loader_options
from tercet.common.logs import read_metrics, start_logging
from tercet.common.meters import AverageMeter, ProgressMeter
from tercet.common.optim import OptimConfig, build_optimizer, choose_precision, clip_grad_norm_, lr_array
from tercet.common.run_folder import open_metrics, open_run, starting_weights
from tercet.common.sampler import ResumableSampler, StepSampler
from tercet.common.state import TrainState
from tercet.common.weights import read_weights


@dataclass
class Section:
    workers: int = 0
    mode: str = "loss"


@dataclass
class Config:
    train: TrainConfig
    optim: OptimConfig = field(default_factory=OptimConfig)
    log: LogConfig = field(default_factory=lambda: LogConfig(copy_source=False))
    data: Section = field(default_factory=Section)
    eval: Section = field(default_factory=Section)
    seed: int = 0


class Data:
    def __init__(self, bad=(), poisoned=()):
        self.bad, self.poisoned = bad, poisoned

    def __len__(self):
        return 8

    def name(self, index):
        return f"sample-{index}"

    def __getitem__(self, key):
        if key[1] in self.bad:
            raise UserError("cut short")
        return torch.tensor([1.0, torch.nan if key[1] in self.poisoned else key[1]])


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 1))
        self.idle, self.clocks = nn.Parameter(torch.zeros(1)), []

    def update_step(self, clock):
        self.clocks.append(clock)


def with_the_pieces(out, config, data, merits):
    world, model = World(), Model()
    with open_run(out, "toy", world) as checkpoint:
        sampler, state = ResumableSampler(data, world, config.train.batch_size), TrainState(config.train, 8, 4)
        loader = DataLoader(
            Steps(data, torch.stack), sampler=StepSampler(sampler, state), **loader_options(config.data.workers)
        )
        optimizer, dtype = build_optimizer(model, config.optim), choose_precision(config.train, world.device)
        scaler, rates = (
            torch.amp.GradScaler("cpu", enabled=dtype == torch.float16),
            lr_array(config.optim, state.total_steps, 2),
        )
        run = RunInfo(out, "toy", config, {}), {"model": model, "optimizer": optimizer, "scaler": scaler}, state, world
        load_checkpoint(checkpoint, *run)
        guard = NonFiniteGuard(model, state, world)
        with closing(open_metrics(out, config, state, world)) as metrics, save_before_stopping(*run):
            while not state.finished:
                sampler.set_epoch(state.epoch)
                for step in loader:
                    state.clock = step.clock
                    update_step(state.clock, model)
                    for group in optimizer.param_groups:
                        group["lr"] = float(rates[state.schedule_step])
                    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                        loss = (model(step.parts[0].batch).float() - 3).square().mean()
                    scaler.scale(loss).backward()
                    if config.train.debug_gradients:
                        name_unused_parameters(model)
                    scaler.unscale_(optimizer)
                    if guard.finite_on_all_ranks(clip_grad_norm_(model.parameters(), config.optim.clip), [loss]):
                        scaler.step(optimizer)
                        scaler.update()
                    else:
                        guard.skip(step, scaler)
                    optimizer.zero_grad()
                    state.count_step()
                    count_unreadable(step, state, world)
                    metrics.write(state.step, state.epoch, "train", {"loss": loss.item()})
                    if state.every(config.train.save_every):
                        save_checkpoint(*run)
                write_validation({"samples": 1}, run[0], state, metrics, world)
                if state.beats_best(merits.pop(0) if merits else 0):
                    save_weights("best.safetensors", model, run[0], state, world)
                state.close_epoch()
                save_checkpoint(*run)
    return SimpleNamespace(model=model, progress=state, scaler=scaler)


def with_the_first_releases_run(out, config, data, merits):
    from tercet.common.optim import set_lr
    from tercet.common.run import Run

    with Run(out, "toy", config, World()) as run:
        model, sampler = Model(), ResumableSampler(data, World(), config.train.batch_size)
        optimizer = build_optimizer(model, config.optim)
        run.start(model, optimizer, sampler, {})
        rates = lr_array(config.optim, run.total_steps, sampler.steps_per_epoch)
        while not run.finished:
            for step in run.epoch_steps(torch.stack):
                set_lr(optimizer, rates[run.schedule_step])
                with run.precision.autocast():
                    loss = (model(step.parts[0].batch).float() - 3).square().mean()
                run.guard.backward(loss, step.parts[0])
                if run.optimizer_step():
                    run.meters.update({"loss": loss})
                run.end_step(rates[run.schedule_step])
            run.end_epoch({"samples": 1}, merits.pop(0) if merits else 0)
    return SimpleNamespace(model=model, progress=run.progress, scaler=run.precision.scaler)


@pytest.fixture(params=[with_the_pieces, with_the_first_releases_run])
def train(request):
    def train(out, data=None, merits=(), log=None, optim=None, workers=0, **settings):
        config = Config(TrainConfig(**{"epochs": 2, "batch_size": 4, "log_every": 1, "eval_every": 1, **settings}))
        config.log, config.optim, config.data.workers = log or config.log, optim or config.optim, workers
        start_logging()
        torch.manual_seed(0)
        return request.param(out, config, data or Data(), list(merits))

    return train


def test_a_run_keeps_two_checkpoints_its_best_weights_and_its_source(train, tmp_path):
    train(tmp_path, merits=[1, 5, 2], epochs=3, log=LogConfig())
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == [
        "step-00000004-closed",
        "step-00000006-closed",
    ]
    assert [read_weights(tmp_path / name).metadata["step"] for name in ("best.safetensors", "model.safetensors")] == [
        4,
        6,
    ]
    assert "common/checkpoints.py" in zipfile.ZipFile(tmp_path / "source.zip").namelist()
    assert f"torch {torch.__version__}" in (tmp_path / "log.txt").read_text().splitlines()[0]
    assert {"step", "epoch", "split", "loss"} <= read_metrics(tmp_path)[0].keys()


def test_one_worker_serves_every_epoch_and_ends_with_the_run(train, tmp_path):
    class Signed(Data):
        def __getitem__(self, key):
            (tmp_path / f"read-by-{os.getpid()}").touch()
            return super().__getitem__(key)

    runs = [train(tmp_path / "worker", Signed(), workers=1, epochs=4), train(tmp_path / "plain", epochs=4)]
    [reader] = (int(path.name.split("-")[-1]) for path in tmp_path.glob("read-by-*"))
    assert reader != os.getpid() and reader not in [child.pid for child in multiprocessing.active_children()]
    assert runs[0].model.clocks == runs[1].model.clocks
    torch.testing.assert_close(runs[0].model.state_dict(), runs[1].model.state_dict(), atol=0, rtol=0)


def test_modules_see_the_clock_in_training_and_after_loading(train, tmp_path):
    clocks = train(tmp_path, progress_offset=0.4).model.clocks
    assert [(clock.step, clock.epoch, round(clock.progress, 6)) for clock in clocks] == [
        (0, 0, 0.4),
        (1, 0.5, 0.6),
        (2, 1, 0.8),
        (3, 1.5, 1),
    ]
    assert train(tmp_path, progress_offset=0.4).model.clocks == [clocks[-1]] == [read_weights(tmp_path).clock]


def test_a_nan_sample_reaches_neither_weights_nor_batch_statistics(train, tmp_path, capsys):
    run = train(tmp_path, Data(poisoned=[3]))
    assert all(tensor.isfinite().all() for tensor in run.model.state_dict().values())
    assert run.model[1].num_batches_tracked == 2 and capsys.readouterr().err.count("sample-3") == 2


def test_weights_that_overflow_are_not_saved(train, tmp_path):
    with pytest.raises(RunError, match="lower optim.lr"):
        train(tmp_path, optim=OptimConfig(name="sgd", lr=3e38, clip=0), save_every=1)
    assert not (tmp_path / "model.safetensors").exists()


def test_clipping_bounds_the_update(train, tmp_path):
    moved = train(tmp_path, optim=OptimConfig(name="sgd", lr=1.0, clip=0.01, weight_decay=0), max_steps=1).model
    torch.manual_seed(0)
    steps = [(after - before).flatten() for after, before in zip(moved.parameters(), Model().parameters(), strict=True)]
    assert torch.cat(steps).norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_and_its_scaler_is_resumed(train, tmp_path, precision):
    settings = {"precision": precision, "epochs": 15, "eval_every": 15, "optim": OptimConfig(lr=0.3)}
    scale = train(tmp_path, **settings).scaler.get_scale()
    losses = [record["loss"] for record in read_metrics(tmp_path) if "loss" in record]
    assert losses[-1] < losses[0] / 10 and (1 < scale < 65536 if precision == "fp16" else scale == 1)
    assert train(tmp_path, **settings).scaler.get_scale() == scale


def test_unreadable_samples_are_named_once_and_too_many_stop_the_run(train, tmp_path, capsys):
    assert train(tmp_path / "few", Data(bad=[2]), max_unreadable=0.2).progress.unreadable == ["sample-2"]
    assert capsys.readouterr().err.count("sample-2") == 1
    with pytest.raises(UserError, match="2 of 8 samples cannot be read"):
        train(tmp_path / "many", Data(bad=[2, 5]), max_unreadable=0.2)
    batches = EvaluationBatches(
        Data(bad=[0, 1, 7]), torch.stack, Config(TrainConfig(batch_size=2, free_memory=True)), World()
    )
    assert torch.cat(list(batches))[:, 1].tolist() == [2, 3, 4, 5, 6] and batches.unreadable == 3


def test_debug_switch_names_idle_parameters(train, tmp_path, capsys):
    train(tmp_path, debug_gradients=True)
    assert capsys.readouterr().err == "warning: parameters without a gradient: idle\n"


def test_a_users_files_are_never_overwritten(train, tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(UserError, match="holds model.safetensors"):
        train(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_weights_whose_checkpoints_are_gone_are_not_trained_over(train, tmp_path):
    train(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(UserError, match="no checkpoint to resume"):
        train(tmp_path)
    assert read_weights(tmp_path).metadata["step"] == 4 and len(read_metrics(tmp_path)) == 6


def test_a_warm_start_is_remembered_until_the_first_checkpoint(tmp_path):
    assert starting_weights(tmp_path, tmp_path / "w.pt", False, World()) == tmp_path / "w.pt"
    assert starting_weights(tmp_path, None, False, World()) is None  # that start had failed
    starting_weights(tmp_path, tmp_path / "w.pt", False, World())
    (tmp_path / "config.yaml").touch()  # this one succeeded
    assert starting_weights(tmp_path, None, False, World()) == tmp_path / "w.pt"


def test_no_sound_checkpoint_is_an_error_not_a_fresh_start(train, tmp_path):
    train(tmp_path)
    for path in tmp_path.glob("checkpoints/*/state.json"):
        path.write_text(path.read_text().replace('"bad_steps": 0', '"bad_steps": 1'))
    with pytest.raises(UserError, match="every checkpoint is damaged"):
        train(tmp_path)


def test_tensorboard_and_wandb_get_the_curves(train, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    sent = []

    class FakeWandb:
        init = staticmethod(lambda **settings: sent.append(settings["project"]) or FakeWandb)
        log = staticmethod(lambda curves, step: sent.append((step, curves.get("train/loss"))))
        finish = staticmethod(lambda: sent.append("finished"))

    monkeypatch.setitem(sys.modules, "wandb", FakeWandb)
    train(tmp_path, log=LogConfig(tensorboard=True, wandb="project", copy_source=False), max_steps=1)
    loss = read_metrics(tmp_path)[0]["loss"]
    assert sent == ["project", (1, loss), (1, None), "finished"]
    assert events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/loss")[
        0
    ].value == pytest.approx(loss)
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match="pip install wandb"):
        train(tmp_path / "other", log=LogConfig(wandb="project"))


@pytest.mark.parametrize("terminal", [False, True])
def test_meters_weigh_by_count_and_draw_a_bar_only_on_a_terminal(terminal, monkeypatch):
    meter = AverageMeter()
    meter.update(torch.tensor(1.0), 3)
    meter.update(5.0)
    assert meter.average == 2
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", screen)
    start_logging()
    progress = ProgressMeter(World())
    progress.begin(0, 10)
    progress.display(1, 10, 0, {})
    progress.update({"loss": 0.5})
    progress.display(5, 10, 0, progress.averages())
    progress.close()
    assert ("\r" in screen.getvalue()) == terminal == ("step 5/10  loss 0.5  eta" not in screen.getvalue())


def test_the_time_left_leaves_out_the_start_and_any_compiling(monkeypatch, capsys):
    start_logging()
    progress, clock = ProgressMeter(World()), [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr(compiler, "last_busy", -1)
    progress.begin(0, 100)
    for step, clock[0], compiler.last_busy in ((10, 90, 80), (20, 100, 80), (30, 170, 160), (40, 180, 160)):
        progress.display(step, 100, 0, {})
    assert [line.partition("eta ")[2] for line in capsys.readouterr().out.splitlines()] == [
        "",
        "01:20",
        "01:10",
        "01:00",
    ]


def test_a_bad_input_does_not_stop_the_others(tmp_path, capsys):
    start_logging()

    def work(path, stem):
        if path.suffix == ".bad":
            raise UserError("no points")
        return stem

    files = list_inputs([tmp_path / "a.bad", tmp_path], lambda folder: [folder / "a.ply"])
    assert for_each_input(files, World(), work) == (["a-2"], 2)
    assert capsys.readouterr().err == f"error: {files[0]}: no points\n"
