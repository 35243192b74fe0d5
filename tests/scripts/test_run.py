"""A run's bookkeeping, through train_cls.py's own loop on a toy data set. Signals and ranks are in test_faults.py."""

import copy
import multiprocessing
import os
import re
import shutil
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch

import train_cls
from benchmarks.launch import ROOT
from tercet.api.cls.config import Config
from tercet.api.cls.stages import alignment_stage
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.distributed import World
from tercet.common.errors import DataError, RunError, UserError
from tercet.common.logs import read_metrics, start_logging
from tercet.common.run_folder import open_run, starting_weights
from tercet.common.weights import read_weights
from tercet.datasets.cls.catalogue import open_catalogue
from tercet.models.cls.encoders import ENCODERS

TOY = "task=align data.builtin_classes=[mug,table] model.encoder.norm=batch train.epochs=2 train.log_every=1 "
TOY += "train.eval_every=1 train.save_every=0 eval.mode=none model.text.width=16"


class Blobs:
    """Flat ones and tall ones."""

    def __init__(self, bad=(), poisoned=()):
        self.bad = bad
        self.poisoned = poisoned

    def __len__(self):
        return 8

    def name(self, index):
        return f"blob-{index}"

    def fingerprint(self):
        return {}

    def __getitem__(self, key):
        index = key[1]
        if index in self.bad:
            raise DataError("cut short")
        cloud = np.random.default_rng(key).uniform(-0.5, 0.5, (32, 3)) * (1, 2 if index % 2 else 0.1, 1)
        return {"cloud": np.float32(cloud * (1e30 if index in self.poisoned else 1)), "label": index % 2}


class Witness(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.idle = torch.nn.Parameter(torch.zeros(1))
        self.clocks = []

    def update_step(self, clock):
        self.clocks.append(clock)


def toy_stage(*settings):
    words = ["--config", str(ROOT / "tests/configs/cls.yaml"), *TOY.split(), *settings]
    config = resolve_config(Config, parse_args("cls", None, words))
    stage = alignment_stage(open_catalogue(config.data), None, config)
    stage.model.witness = Witness()
    return stage


def train(out, *settings, data=None):
    start_logging()
    stage = replace(toy_stage(*settings), train_set=data or Blobs())
    with open_run(out, "cls", World()) as checkpoint:
        return train_cls.train_stage(stage, out, checkpoint, World())


def model_of(run):
    return run.checkpointed["model"]


def test_a_run_keeps_two_checkpoints_its_best_weights_and_its_source(tmp_path, monkeypatch):
    accuracies = iter([0.1, 0.5, 0.2])
    monkeypatch.setattr(train_cls, "evaluate", lambda *_: {"accuracy": next(accuracies)})
    train(tmp_path, "train.epochs=3", "log.copy_source=true", "eval.mode=score")
    kept = sorted(path.name for path in (tmp_path / "checkpoints").iterdir())
    assert kept == ["step-00000004-closed", "step-00000006-closed"]
    assert [read_weights(tmp_path / f"{name}.safetensors").metadata["step"] for name in ("best", "model")] == [4, 6]
    assert "common/checkpoints.py" in zipfile.ZipFile(tmp_path / "source.zip").namelist()
    assert f"torch {torch.__version__}" in (tmp_path / "log.txt").read_text().splitlines()[0]
    assert {"step", "epoch", "split", "loss"} <= read_metrics(tmp_path)[0].keys()


def test_one_worker_serves_every_epoch_and_ends_with_the_run(tmp_path):
    class Signed(Blobs):
        def __getitem__(self, key):
            (tmp_path / f"read-by-{os.getpid()}").touch()
            return super().__getitem__(key)

    runs = train(tmp_path / "worker", "data.workers=1", data=Signed()), train(tmp_path / "plain")
    [reader] = (int(path.name.split("-")[-1]) for path in tmp_path.glob("read-by-*"))
    assert reader != os.getpid() and reader not in [child.pid for child in multiprocessing.active_children()]
    torch.testing.assert_close(*(model_of(run).state_dict() for run in runs), atol=0, rtol=0)


def test_modules_see_the_clock_in_training_and_after_loading(tmp_path):
    clocks = model_of(train(tmp_path, "train.progress_offset=0.4")).witness.clocks
    times = [(clock.step, clock.epoch, round(clock.progress, 6)) for clock in clocks]
    assert times == [(0, 0, 0.4), (1, 0.5, 0.6), (2, 1, 0.8), (3, 1.5, 1)]
    assert model_of(train(tmp_path)).witness.clocks == [clocks[-1]] == [read_weights(tmp_path).clock]


def test_a_short_epoch_takes_the_first_rates_of_a_whole_one_and_resumes(tmp_path):
    train(tmp_path / "whole", "train.batch_size=2")
    train(tmp_path / "short", "train.batch_size=2", "train.epoch_share=0.4")
    whole, short = ([record["lr"] for record in read_metrics(tmp_path / name)] for name in ("whole", "short"))
    assert short == whole[0:2] + whole[4:6]
    assert train(tmp_path / "short", "train.batch_size=2", "train.epoch_share=0.4", "train.epochs=3").state.step == 6


def test_a_nan_sample_reaches_neither_weights_nor_batch_statistics(tmp_path, capsys):
    tensors = model_of(train(tmp_path, data=Blobs(poisoned=[3]))).state_dict()
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert {int(tensor) for name, tensor in tensors.items() if name.endswith("num_batches_tracked")} == {2}
    assert capsys.readouterr().err.count("blob-3") == 2


def test_weights_that_overflow_are_not_saved(tmp_path):
    with pytest.raises(RunError, match="lower optim.lr"):
        train(tmp_path, "optim={name: sgd, lr: 1e38, weight_decay: 100, clip: 0}", "train.save_every=1")
    assert not (tmp_path / "model.safetensors").exists()


def test_clipping_bounds_the_update(tmp_path):
    settings = "optim={name: sgd, lr: 1, clip: 0.01, weight_decay: 0}", "train.max_steps=1", "align.text_lr_scale=1"
    pairs = zip(model_of(train(tmp_path, *settings)).parameters(), toy_stage().model.parameters(), strict=True)
    step = torch.cat([(after - before).flatten() for after, before in pairs])
    assert step.norm().item() == pytest.approx(0.01, rel=1e-2)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_learns_and_its_scaler_is_resumed(tmp_path, precision):
    settings = f"train.precision={precision}", "train.epochs=25", "optim.lr=0.01", "train.log_every=5"
    scale = train(tmp_path, *settings).checkpointed["scaler"].get_scale()
    losses = [record["loss"] for record in read_metrics(tmp_path) if "loss" in record]
    assert losses[-1] < 0.3 and (1 < scale < 65536 if precision == "fp16" else scale == 1)
    assert train(tmp_path, *settings).checkpointed["scaler"].get_scale() == scale


def test_unreadable_samples_are_named_once_and_too_many_stop_the_run(tmp_path, capsys):
    assert train(tmp_path / "few", "train.max_unreadable=0.2", data=Blobs(bad=[2])).state.unreadable == ["blob-2"]
    assert capsys.readouterr().err.count("blob-2") == 1
    with pytest.raises(UserError, match="2 of 8 samples cannot be read"):
        train(tmp_path / "many", "train.max_unreadable=0.2", data=Blobs(bad=[2, 5]))


def test_debug_switch_names_idle_parameters(tmp_path, capsys):
    train(tmp_path, "train.debug_gradients=true")
    assert capsys.readouterr().err == "warning: parameters without a gradient: witness.idle\n"


def test_a_users_files_are_never_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(UserError, match="holds model.safetensors"):
        train(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_lost_or_damaged_checkpoints_are_an_error_and_no_fresh_start(tmp_path):
    train(tmp_path)
    for path in tmp_path.glob("checkpoints/*/state.json"):
        path.write_text(path.read_text().replace('"bad_steps": 0', '"bad_steps": 1'))
    with pytest.raises(UserError, match="every checkpoint is damaged"):
        train(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(UserError, match="no checkpoint to resume"):
        train(tmp_path)
    assert read_weights(tmp_path).metadata["step"] == 4 == len(read_metrics(tmp_path))


def test_a_warm_start_is_remembered_until_the_first_checkpoint(tmp_path):
    assert starting_weights(tmp_path, tmp_path / "w.pt", False, World()) == tmp_path / "w.pt"
    assert starting_weights(tmp_path, None, False, World()) is None  # that start had failed
    starting_weights(tmp_path, tmp_path / "w.pt", False, World())
    (tmp_path / "config.yaml").touch()  # this one succeeded
    assert starting_weights(tmp_path, None, False, World()) == tmp_path / "w.pt"


def test_a_further_module_is_checkpointed_and_a_checkpoint_without_it_is_refused(tmp_path, monkeypatch):
    train(tmp_path / "plain")
    load, averages = train_cls.load_checkpoint, []

    def with_average(checkpoint, run):
        run.checkpointed["ema"] = copy.deepcopy(model_of(run))
        run.checkpointed["ema"].witness.idle.data.fill_(len(averages) + 1)
        averages.append(run.checkpointed["ema"])
        load(checkpoint, run)

    with monkeypatch.context() as patch:
        patch.setattr(train_cls, "load_checkpoint", with_average)
        train(tmp_path / "averaged")
        train(tmp_path / "averaged")
        assert averages[1].witness.idle == 1
        with pytest.raises(UserError, match="holds no 'ema'"):
            train(tmp_path / "plain")
    with pytest.raises(UserError, match="its tensor ema/"):
        train(tmp_path / "averaged")


def test_tensorboard_and_wandb_get_the_curves(tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    sent = []

    class FakeWandb:
        init = staticmethod(lambda **settings: sent.append(settings["project"]) or FakeWandb)
        log = staticmethod(lambda curves, step: sent.append((step, curves.get("train/loss"))))
        finish = staticmethod(lambda: sent.append("finished"))

    monkeypatch.setitem(sys.modules, "wandb", FakeWandb)
    train(tmp_path, "log.tensorboard=true", "log.wandb=project", "train.max_steps=1")
    loss = read_metrics(tmp_path)[0]["loss"]
    assert sent == ["project", (1, loss), "finished"]
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert board.Scalars("train/loss")[0].value == pytest.approx(loss)
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match="pip install wandb"):
        train(tmp_path / "other", "log.wandb=project")


def example(title):
    """The names that the code under this heading of docs/architecture.md defines."""
    page = (ROOT / "docs/architecture.md").read_text()
    names = {}
    exec(re.search(rf"### {title}\n.*?```python\n(.*?)```", page, re.DOTALL)[1], names)
    return names


def test_the_docs_encoder_trains_and_predicts_and_an_unknown_one_is_refused(tmp_path, monkeypatch):
    words = ["--config", ROOT / "tests/configs/cls.yaml", "--out", tmp_path, "model.encoder.name=pointnet"]
    with pytest.raises(UserError, match="'pointnet', but must be one of pointnext"):
        train_cls.main(parse_args("cls", None, list(map(str, words))))
    monkeypatch.setitem(ENCODERS, "pointnet", example("An encoder for cls")["PointNet"])
    words += ["model.encoder.width=32", "align.epochs=12", "train.eval_every=99", "train.save_every=0"]
    train_cls.main(parse_args("cls", None, list(map(str, words))))
    losses = [record["loss"] for record in read_metrics(tmp_path / "align") if record["split"] == "train"]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])
    assert "backbone.encoder.mlp.0.weight" in read_weights(tmp_path / "frozen.safetensors").tensors


def test_the_docs_data_set_trains_and_a_resume_on_other_data_is_refused(tmp_path):
    kind, blobs = example("A data set")["Arrays"], [Blobs()[0, index] for index in range(8)]
    clouds, labels = (np.array([blob[key] for blob in blobs]) for key in ("cloud", "label"))
    train(tmp_path, "train.epochs=25", "optim.lr=0.01", data=kind(clouds, labels))
    assert read_metrics(tmp_path)[-1]["loss"] < 0.3
    with pytest.raises(UserError, match="another model or data set"):
        train(tmp_path, data=kind(2 * clouds, labels))
