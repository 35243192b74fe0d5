"""train_cls.py as a user runs it. Most commands run in this process, to save importing torch each time."""

import csv
import json
import logging
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import plyfile
import pytest
import torch
import trimesh
from cls_runs import TINY, losses, run, scores
from safetensors.torch import load_file
from tiny_models import hub_models, ulip_file, write_vocabulary  # noqa: F401

import train_cls
from benchmarks.launch import launch
from tercet.common.config import config_names
from tercet.common.errors import DataError, UserError
from tercet.common.exits import Stopped
from tercet.common.logs import read_metrics
from tercet.datasets.io import turn_up, write_cloud, write_mesh
from tercet.datasets.shapes import make_shape
from tercet.models.cls import hub
from tercet.models.geometry.triangles import sample_surface

ROOT = Path(__file__).parents[2]
ABLE = [*TINY, "model.encoder.width=8", "model.encoder.norm=batch", "model.embedding=16", "model.text.width=16"]
ABLE += [
    "model.points=64",
    "align.epochs=15",
    "prompt.init=a",
    "train.batch_size=8",
    "train.save_every=0",
    "train.eval_every=99",
]
FOLDERS = {"=car": "car", '<b>&"': "lamp", "no": "bowl"}


def on_two_ranks(*words):
    launch("cls", words, ranks=2).finish()


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tercet"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "tercet")
    return caplog


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three classes as meshes and as clouds with part labels 10, 20...; 7 test objects, which 2 does not divide."""
    root, rng = tmp_path_factory.mktemp("objects"), np.random.default_rng(0)
    for label, (name, kind) in enumerate(FOLDERS.items()):
        for split, count in (("train", 8), ("val", 1), ("test", 2 + (label == 0))):
            for i in range(count):
                shape = make_shape(kind, rng)
                write_mesh(root / "meshes" / split / name / f"{i}.obj", shape.vertices, shape.faces)
                points, _, face = sample_surface(shape.vertices, shape.faces, 100 + 50 * i, rng)
                fields = {"label": 10 + 10 * shape.face_parts[face]}
                write_cloud(root / "clouds" / split / name / f"{i}.ply", points + 5e6, fields=fields)
    return root


@pytest.fixture(scope="module")
def trained(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run") / "run"
    run(*ABLE, "--data", folder / "meshes", "--out", out)
    return out


def test_it_learns_and_saves_only_what_it_tuned(trained, tmp_path):
    run("eval", "--weights", trained, "--out", tmp_path)
    result = scores(tmp_path)
    assert result["accuracy"] > 0.85 and result["samples"] == 7 and set(result["per_class"]) == set(FOLDERS)
    assert set(load_file(trained / "model.safetensors")) == {"prompts.context", "prompts.offsets", "class_embeddings"}
    page = (tmp_path / "report.html").read_text()
    assert "Confusion" in page and "zero-shot" in page and "<b>&" not in page


def test_a_copied_run_predicts_what_eval_scored_and_lists_bad_files(trained, folder, tmp_path, messages):
    copy = shutil.copytree(trained, tmp_path / "copy", ignore=shutil.ignore_patterns("align", "checkpoints"))
    (tmp_path / "bad.obj").write_text("v 1 2")
    (tmp_path / "line.xyz").write_text("0 0 0\n1 1 1\n2 2 2\n")
    inputs = [folder / "meshes/test", tmp_path / "bad.obj", tmp_path / "line.xyz", tmp_path / "gone.ply"]
    assert run("predict", "--weights", copy, "--input", *inputs, "--out", tmp_path) == 2
    assert all(name in messages.text for name in ("bad.obj", "line.xyz: is flat", "gone.ply"))
    rows = table(tmp_path / "predictions.csv")
    assert list(rows[0])[:5] == ["file", "label", "probability", "label_2", "probability_2"] and len(rows) == 7
    assert "=car" not in {row["label"] for row in rows}
    run("eval", "--weights", copy)
    right = [row["label"].removeprefix("'") == Path(row["file"]).parent.name for row in rows]
    assert np.mean(right) == scores(copy)["accuracy"]

    shutil.copy(trained / "align/model.safetensors", copy / "frozen.safetensors")
    with pytest.raises(UserError, match="not the file that these prompts were tuned on"):
        run("predict", "--weights", copy, "--input", inputs[0], "--out", tmp_path)


def test_new_class_names_and_another_up_axis(trained, folder, tmp_path):
    mesh = trimesh.load(folder / "meshes/test/no/0.obj", process=False)
    write_mesh(tmp_path / "y.obj", mesh.vertices, mesh.faces)
    write_mesh(tmp_path / "z.obj", turn_up(mesh.vertices, "y", "z") * 1000, mesh.faces)
    for up in "yz":
        options = [f"data.up={up}", "predict.classes=[no, teapot]"]
        assert run("predict", "--weights", trained, "--input", tmp_path / f"{up}.obj", "--out", tmp_path, *options) == 0
    rows = table(tmp_path / "predictions.csv")
    assert {rows[0]["label"], rows[0]["label_2"]} == {"no", "teapot"}
    assert float(rows[0]["probability"]) == pytest.approx(float(rows[1]["probability"]), abs=1e-4)


@pytest.mark.parametrize("setting", ["mode=linear", "mode=full", "prompt.adapter=ffn", "prompt.adapter=block"])
def test_other_modes_start_from_a_run(trained, folder, tmp_path, setting):
    run(
        *TINY, "--weights", trained / "align", "--data", folder / "clouds", "--out", tmp_path, setting, "optim.lr=0.003"
    )
    run("eval", "--weights", tmp_path)
    assert scores(tmp_path)["accuracy"] > 0.7 and not (tmp_path / "align").exists()


def test_draws_give_mean_and_spread(tmp_path):
    run(*TINY, "--out", tmp_path, "data.holdout=[mug,tree]", "data.shots=1", "data.draws=2", "eval.mode=none")
    each = [scores(tmp_path / f"draw-{i}")["loss"] for i in range(2)]
    assert each[0] != each[1] and set(scores(tmp_path)["per_class"]) == {"mug", "tree"}
    assert (scores(tmp_path)["loss"], scores(tmp_path)["loss_std"]) == pytest.approx(
        (np.mean(each), np.std(each, ddof=1))
    )


def test_parts_come_back_on_every_input_point_with_the_users_ids(trained, folder, tmp_path):
    settings = ["task=parts", "prompt.part_width=16", "train.epochs=10", "train.sample_every=30", "train.eval_every=99"]
    run(*TINY, "--weights", trained, "--data", folder / "clouds", "--out", tmp_path / "run", *settings)
    run("eval", "--weights", tmp_path / "run")
    assert scores(tmp_path / "run")["instance_miou"] > scores(tmp_path / "run")["majority_instance_miou"] + 0.1
    inputs = [folder / "clouds/test/=car/2.ply", folder / "clouds/train/=car/2.ply"]
    run("predict", "--weights", tmp_path / "run", "--input", *inputs, "--out", tmp_path, "predict.category==car")
    for path, name in zip(inputs, ("2.ply", "2-2.ply"), strict=True):
        truth, guess = (plyfile.PlyData.read(file)["vertex"] for file in (path, tmp_path / name))
        assert (truth["x"] == guess["x"]).all() and (truth["label"] == guess["label"]).mean() > 0.5


def test_hub_towers_and_rendered_views(hub_models, folder, tmp_path, monkeypatch):  # noqa: F811
    data = shutil.copytree(folder / "meshes", tmp_path / "data")
    shutil.copytree(folder / "clouds/test/no", data / "unlabelled")
    views = ["align.views=2", "align.view_size=32", f"align.image_tower={hub_models['siglip']}", "train.max_steps=2"]
    for name, path in hub_models.items():
        run(*TINY, "--data", data, "--out", tmp_path / name, f"model.text.name={path}", *views)
        assert "loss_view" in (tmp_path / name / "align/metrics.jsonl").read_text()
    monkeypatch.setitem(sys.modules, "transformers", None)  # another machine, with the base install
    monkeypatch.setattr(hub, "_load", hub._load.__wrapped__)
    assert run("predict", "--weights", tmp_path / "bert", "--input", data / "unlabelled", "--out", tmp_path) == 0


def test_small_falls_back_to_its_own_tower_and_says_so(folder, tmp_path, monkeypatch, messages):
    monkeypatch.setitem(sys.modules, "transformers", None)
    command = ["--config", "cls/small", "--data", folder / "meshes", "--out", tmp_path, "model.points=32"]
    run(*command, "train.max_steps=1", "eval.mode=none")
    assert "pip install transformers" in messages.text and "text tower own" in messages.text
    run(*command, "train.max_steps=2", "eval.mode=none")
    assert len(losses(tmp_path)) == 2


@pytest.mark.parametrize(
    ("where", "call"), [("train_one_epoch", 2), ("evaluate", 1), ("cache_frozen", 2), ("evaluate", 3)]
)
def test_a_signal_in_any_stage_resumes_exactly(tmp_path, monkeypatch, where, call):
    settings = [*TINY, "model.encoder.norm=batch", "model.encoder.dropout=0.1", "prompt.adapter=ffn"]
    run(*settings, "--out", tmp_path / "whole")
    original, calls = getattr(train_cls, where), []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(*arguments)

    monkeypatch.setattr(train_cls, where, interrupted)
    with pytest.raises(Stopped, match="saved step"):
        run(*settings, "--out", tmp_path / "cut")
    run("--out", tmp_path / "cut")
    for name in ("model.safetensors", "frozen.safetensors"):
        torch.testing.assert_close(*(load_file(tmp_path / kind / name) for kind in ("whole", "cut")), rtol=0, atol=0)
    assert losses(tmp_path / "whole") == losses(tmp_path / "cut")


def test_accumulation_equals_one_large_batch(tmp_path):
    run(*TINY, "--out", tmp_path / "a", "train.batch_size=6")
    run(*TINY, "--out", tmp_path / "b", "train.batch_size=2", "train.accumulate=3")
    for stage in ("align", "."):
        assert losses(tmp_path / "a" / stage) == pytest.approx(losses(tmp_path / "b" / stage), abs=1e-4)


def test_two_processes_equal_one_with_the_contrastive_loss_gathered(tmp_path):
    settings = [*TINY, "data.describe=true", "optim.lr=0.002", "data.draws=2", "data.holdout=[mug,tree,lamp]"]
    run(*settings, "--out", tmp_path / "one", "train.batch_size=4")
    on_two_ranks(*settings, "--out", tmp_path / "two", "train.batch_size=2")
    for stage in ("draw-0/align", "draw-1"):
        assert losses(tmp_path / "one" / stage) == pytest.approx(losses(tmp_path / "two" / stage), abs=1e-4)
    run("eval", "--weights", tmp_path / "two/draw-1", "--out", tmp_path / "again")
    assert scores(tmp_path / "again") == scores(tmp_path / "two/draw-1") and scores(tmp_path / "again")["samples"] == 9


def test_sharding_an_adapter_gives_the_losses_of_replication(tmp_path):
    settings = [
        *TINY,
        "prompt.adapter=block",
        "prompt.anchor=1",
        "model.encoder.norm=batch",
        "train.max_steps=4",
        "train.sample_every=3",
    ]
    for shard in ("true", "false"):
        on_two_ranks(
            *settings, "--out", tmp_path / shard, f"train.shard={shard}", "train.log_every=1", "optim.name=sgd"
        )
    for stage in ("align", "."):
        assert losses(tmp_path / "true" / stage) == pytest.approx(losses(tmp_path / "false" / stage), abs=1e-4)
    run("eval", "--weights", tmp_path / "true", "--out", tmp_path, "data.split=val")
    assert scores(tmp_path)["loss"] == pytest.approx(scores(tmp_path / "true")["loss"], abs=1e-5)


def test_a_ulip_checkpoint_scores_and_tunes_and_is_then_no_longer_needed(folder, tmp_path):
    torch.save({"state_dict": {f"module.{name}": value for name, value in ulip_file().items()}}, tmp_path / "ulip.pt")
    sizes = ["model.encoder={width: 8, depth: 2, groups: 8, neighbours: 4, patch_width: 6}", "model.embedding=4"]
    sizes += [
        "model.text={width: 16, depth: 2, merges: 5}",
        "model.points=32",
        "data.workers=0",
        "train.precision=fp32",
    ]
    command = ["--config", "cls/modelnet40", "--weights", tmp_path / "ulip.pt", "--data", folder / "meshes", *sizes]
    with pytest.raises(UserError, match="model.text.vocabulary"):
        run("eval", *command, "--out", tmp_path / "zero")
    command.append(f"model.text.vocabulary={write_vocabulary(tmp_path)}")
    run("eval", *command, "--out", tmp_path / "zero")
    assert run("predict", *command, "--input", folder / "meshes/val", "--out", tmp_path, "predict.classes=[a,b]") == 0
    run(*command, "--out", tmp_path / "run", "train.epochs=2", "train.batch_size=8", "prompt.adapter=ffn")
    watched = [line["accuracy"] for line in read_metrics(tmp_path / "run") if line["split"] == "test"]
    for name in ("ulip.pt", "bpe.txt.gz"):
        (tmp_path / name).unlink()
    run("eval", "--weights", tmp_path / "run")
    assert scores(tmp_path / "run")["zero_shot_accuracy"] == scores(tmp_path / "zero")["accuracy"]
    assert len(watched) == 2 and scores(tmp_path / "run")["best_test_epoch_accuracy"] == max(watched)


def test_ppts_part_head_trains_and_is_told_the_category(folder, tmp_path):
    encoder = "model.encoder={name: pointbert, width: 8, depth: 3, patch_width: 4}"
    head = "prompt={part_head: propagation, part_width: 8, balance_parts: false, training_mode: true}"
    run(*TINY, "--data", folder / "clouds", "--out", tmp_path, "task=parts", encoder, head, "train.epochs=6")
    assert np.mean(losses(tmp_path)[-3:]) < np.mean(losses(tmp_path)[:3])
    predict = ["predict", "--weights", tmp_path, "--input", folder / "clouds/test/no/0.ply", "--out", tmp_path / "out"]
    assert run(*predict) == 2 and run(*predict, "predict.category=no") == 0
    labels = [set(plyfile.PlyData.read(path)["vertex"]["label"]) for path in (predict[4], tmp_path / "out/0.ply")]
    assert labels[1] <= labels[0]


def test_unreadable_samples_are_named_and_counted(folder, tmp_path, messages):
    data = shutil.copytree(folder / "meshes", tmp_path / "data")
    for split in ("train", "test"):
        (data / split / "no/broken.obj").write_text("v 1 2")
    run(*TINY, "--data", data, "--out", tmp_path / "run")
    run("eval", "--weights", tmp_path / "run")
    assert "skipping unreadable sample train/no/broken.obj" in messages.text
    assert (scores(tmp_path / "run")["samples"], scores(tmp_path / "run")["unreadable"]) == (7, 1)


def test_refusals(trained, folder, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "copy")
    for change, cause in (("model.encoder.width=4", "another model"), ("data.shots=2", "data.objects")):
        with pytest.raises(UserError, match=cause):
            run("--out", copy, change)
    with pytest.raises(UserError, match="frozen at random values"):
        run(*TINY, "--weights", trained, "--out", tmp_path / "a", "model.encoder.depth=2")
    shutil.copytree(folder / "meshes/test/no", tmp_path / "other/test/teapot")
    with pytest.raises(DataError, match="not tuned on teapot"):
        run("eval", "--weights", copy, "--data", tmp_path / "other")
    with pytest.raises(DataError, match="at least two classes"):
        run(*TINY, "--data", tmp_path / "other", "--out", tmp_path / "b")


@pytest.mark.parametrize("name", config_names("cls"))
def test_every_config_resolves(name, capsys):
    assert run("inspect", "--config", name, "--input", ROOT / "LICENSE") == 2
    assert "error" in json.loads(capsys.readouterr().out)
