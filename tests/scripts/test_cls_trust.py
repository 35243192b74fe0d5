"""train_cls.py on rendered views and scans, and what it says of its own answers."""

import csv
import json
import logging
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from cls_runs import run, scores
from safetensors.torch import load_file
from tiny_models import hub_models  # noqa: F401

import tercet
import train_cls
from benchmarks.launch import ROOT, launch
from tercet.common.exits import Stopped
from tercet.common.weights import read_weights
from tercet.datasets.cls.catalogue import open_catalogue
from tercet.datasets.cls.config import AugmentConfig, DataConfig
from tercet.datasets.cls.objects import Objects
from tercet.datasets.io import read_geometry, write_cloud, write_mesh
from tercet.datasets.shapes import make_shape
from tercet.models.cls import hub, views
from tercet.models.cls.config import ModelConfig
from tercet.models.cls.prepare import Preparer
from tercet.models.geometry.triangles import sample_surface

TINY = ["--config", ROOT / "tests/configs/cls.yaml", "train.eval_every=99", "train.save_every=0"]
COLORS = {"chair": (0.9, 0.1, 0.1), "lamp": (0.1, 0.8, 0.1), "mug": (0.1, 0.1, 0.9)}


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(autouse=True)
def messages(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tercet"), "handlers", [caplog.handler])
    return caplog


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """Bowls that only their colour tells apart, under names that the tiny towers know."""
    root, rng = tmp_path_factory.mktemp("painted"), np.random.default_rng(0)
    for name, color in COLORS.items():
        for number, split in enumerate(["train"] * 6 + ["val"] * 7 + ["test"] * 2):
            shape = make_shape("bowl", rng)
            points = sample_surface(shape.vertices, shape.faces, 400, rng)[0]
            write_cloud(
                root / split / name / f"{number}.ply", points, np.tile(color, (400, 1)) + rng.uniform(-0.05, 0.05, 3)
            )
    return root


@pytest.fixture
def open_config(hub_models):  # noqa: F811
    sizes = ["model.encoder.view_size=32", "train.precision=fp32", "log.copy_source=false", "train.eval_every=99"]
    return [
        "--config",
        "cls/open",
        f"model.text.name={hub_models['siglip']}",
        "model.template=a {}.",
        "prompt.init=a",
        *sizes,
    ]


def test_any_word_needs_no_weights_and_predict_names_what_eval_scores(open_config, painted, tmp_path, messages):
    assert (
        run("predict", *open_config, "--input", painted / "test", "--out", tmp_path, "predict.classes=[chair,lamp,mug]")
        == 0
    )
    run("eval", *open_config, "--data", painted, "--out", tmp_path)
    rows = table(tmp_path / "predictions.csv")
    assert np.mean([row["label"] == Path(row["file"]).parent.name for row in rows]) == scores(tmp_path)["accuracy"]
    assert sorted(int(row["label_next"]) for row in rows) == [1, 2, 3, 4, 5, 6] and "chance" not in messages.text
    with pytest.raises(ValueError, match="needs --weights"):
        run("predict", *TINY, "--input", painted / "test", "--out", tmp_path)


@pytest.mark.parametrize("setting", ["mode=prompt", "mode=linear", "prompt.adapter=block"])
def test_tuning_on_views_sees_colour_and_embeds_each_object_once(setting, open_config, painted, tmp_path, monkeypatch):
    words = [
        *open_config,
        "--data",
        painted,
        setting,
        "trust.calibrate=false",
        "train.batch_size=18",
        "optim.lr=0.05",
        "prompt.anchor=0",
    ]
    run(*words, "--out", tmp_path / "first")
    assert scores(tmp_path / "first")["accuracy"] == 1 and not (tmp_path / "first/align").exists()
    monkeypatch.setattr(views, "splat_views", None)
    run(*words, "--out", tmp_path / "again", "data.shots=2", "data.draws=2", "data.split=val")
    low, count = (scores(tmp_path / "again")["intervals"]["accuracy"][key] for key in ("low", "count"))
    assert count == 21 and low < 0.85  # 21 of 21 in both draws is still no certainty


def test_calibration_uses_colour_survives_a_copy_and_declines_what_it_does_not_know(painted, tmp_path, messages):
    words = [*TINY, "--data", painted, "--out", tmp_path, "trust.calibrate=true"]
    run(*words)
    stored = (tmp_path / "best.safetensors").read_bytes()
    assert scores(tmp_path)["split"] == "test"  # not the one that calibrated it
    run(*words)
    result = scores(tmp_path)
    assert (tmp_path / "best.safetensors").read_bytes() == stored and "color" in read_weights(tmp_path).metadata[
        "trust"
    ]["mixes"][0]
    assert result["accuracy"] == 1 > max(result["network_accuracy"], result["simple_accuracy"])
    assert "simple shape and size features" in (tmp_path / "report.html").read_text()

    write_cloud(
        tmp_path / "pole.ply",
        np.random.default_rng(0).random((400, 3)) * (0.02, 1, 0.02),
        np.tile(COLORS["mug"], (400, 1)),
    )
    predict = [
        "predict",
        "--weights",
        tmp_path,
        "--input",
        painted / "train/mug/0.ply",
        tmp_path / "pole.ply",
        "--out",
        tmp_path / "out",
    ]
    labels = []
    for setting in ("predict.min_probability=0", "predict.min_probability=1", "predict.classes=[mug,teapot]"):
        run(*predict, setting)
        labels.append([(row["label"], row["guess"]) for row in table(tmp_path / "out/predictions.csv")])
    assert labels[:2] == [[("mug", "mug"), ("unknown", "mug")], [("unknown", "mug")] * 2]
    assert "what it says of teapot is little better than chance" in messages.text


@pytest.mark.slow
def test_two_ranks_calibrate_as_one_and_views_are_left_out_where_the_tower_is_missing(
    hub_models,  # noqa: F811
    painted,
    tmp_path,
    monkeypatch,
    messages,
):
    trust = [
        "trust.calibrate=true",
        "trust.color=false",
        "trust.views=2",
        "trust.view_size=32",
        f"trust.image_tower={hub_models['siglip']}",
    ]
    words = [*TINY, "--data", painted, "--out", tmp_path, *trust]
    run(*words)
    run("eval", "--weights", tmp_path, "data.split=val")
    alone, result = read_weights(tmp_path).metadata["trust"], scores(tmp_path)
    assert [list(mix) for mix in alone["mixes"]] == [["network", "views"], ["network"]] and result[
        "views_accuracy"
    ] == 1
    launch("cls", [*words, "trust.novelty=0.03"], ranks=2).finish()
    again = read_weights(tmp_path).metadata["trust"]
    assert again["config"]["novelty"] == 0.03 and again["mixes"][0] == pytest.approx(alone["mixes"][0], rel=1e-3)
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(hub, "_load", hub._load.__wrapped__)
    run("eval", "--weights", tmp_path, "data.split=val")
    assert (
        "doing without rendered views" in messages.text and scores(tmp_path)["accuracy"] == result["network_accuracy"]
    )


def test_folds_score_every_object_once_find_a_wrong_label_and_resume(open_config, painted, tmp_path, monkeypatch):
    for path in painted.rglob("*.ply"):
        name = "lamp" if path.parts[-2:] == ("mug", "3.ply") else path.parent.name
        (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name / f"{path.parent.name}-{path.name}").symlink_to(path)
    words = [
        *open_config,
        "--data",
        tmp_path / "data",
        "mode=linear",
        "optim.lr=0.05",
        "train.batch_size=32",
        "data.folds=3",
    ]
    run(*words, "--out", tmp_path / "whole")
    rows = table(tmp_path / "whole/suspects.csv")
    assert len({row["file"] for row in rows}) == len(rows) == scores(tmp_path / "whole")["samples"] == 45
    assert list(rows[0].values())[:3] == ["lamp/mug-3.ply", "lamp", "mug"] and float(rows[0]["score"]) > 0.5 > float(
        rows[len(rows) // 4]["score"]
    )
    assert "lamp/mug-3.ply: lamp, or mug?" in (tmp_path / "whole/report.html").read_text()

    epoch = train_cls.train_one_epoch

    def interrupted(*arguments):
        if arguments[5].out.name == "fold-1" and arguments[5].state.step == 3:
            os.kill(os.getpid(), signal.SIGTERM)
        epoch(*arguments)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(train_cls, "train_one_epoch", interrupted)
        run(*words, "--out", tmp_path / "cut")
    run("--out", tmp_path / "cut")
    assert table(tmp_path / "cut/suspects.csv") == rows
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "cut")))


def test_folds_align_on_their_own_and_few_val_objects_calibrate_nothing(painted, tmp_path, messages):
    words = [
        *TINY,
        "--data",
        painted,
        "data.folds=2",
        "train.max_steps=1",
        "trust.calibrate=true",
        "data.val_share=0.3",
    ]
    run(*words, "--out", tmp_path / "a")
    assert (
        "trust" not in read_weights(tmp_path / "a/fold-0").metadata and "trust" in read_weights(tmp_path / "a").metadata
    )
    assert "chosen on only" in messages.text and "not calibrated" in messages.text
    with pytest.raises(ValueError, match="did not start from --weights"):
        run(*words, "--out", tmp_path / "a", "--weights", tmp_path / "a/align")
    with pytest.raises(ValueError, match="has learned these labels"):
        run(*words, "--out", tmp_path / "b", "--weights", tmp_path / "a/align")


def test_strays_change_no_score_and_the_time_limit_holds_in_calibration(painted, tmp_path):
    words = [*TINY, "--data", painted, "--out", tmp_path / "run", "train.max_steps=1"]
    run(*words)
    with pytest.raises(Stopped, match="time_limit"):
        run(*words, "trust.calibrate=true", "train.time_limit=1e-6")
    for path in painted.glob("test/*/*.ply"):
        write_cloud(
            tmp_path / "data" / path.relative_to(painted), np.vstack([read_geometry(path).points, [[90, 0, 0]]])
        )
    for name, data in (("clean", painted), ("stray", tmp_path / "data")):
        run("eval", "--weights", tmp_path / "run", "--data", data, "--out", tmp_path / name)
    assert scores(tmp_path / "stray")["loss"] == pytest.approx(scores(tmp_path / "clean")["loss"], rel=1e-4)


@pytest.mark.parametrize("size", [[], ["trust.size=true"]], ids=["default", "size counts"])
def test_an_object_in_another_unit_gets_the_same_name(size, tmp_path):
    rng = np.random.default_rng(0)
    for name, metres in (("cup", 0.1), ("tub", 0.8)):
        for number, split in enumerate(["train"] * 6 + ["val"] * 10):
            shape = make_shape("bowl", rng)
            points = sample_surface(shape.vertices, shape.faces, 300, rng)[0]
            points *= metres * rng.uniform(0.9, 1.1) / np.ptp(points, axis=0).max()
            write_cloud(tmp_path / "data" / split / name / f"{number}.ply", points)
    run(*TINY, "--data", tmp_path / "data", "--out", tmp_path / "run", "trust.calibrate=true", *size)
    assert scores(tmp_path / "run")["split"] == "val" and "network_accuracy" not in scores(tmp_path / "run")
    predictor = tercet.load(tmp_path / "run", predict={"top_k": np.int64(2)})
    for name in ("cup", "tub"):
        points = read_geometry(tmp_path / "data/val" / name / "9.ply").points
        metres, millimetres = (dict(predictor.predict(points * unit)["top"]) for unit in (1, 1000))
        assert millimetres == pytest.approx(metres, abs=1e-2) and (metres[name] > 0.8 or not size)


def test_training_shows_a_share_of_the_meshes_as_scans_and_inspect_names_unscored_classes(tmp_path, capsys):
    box = trimesh.creation.box()
    write_mesh(tmp_path / "train/box/box.obj", box.vertices, box.faces)
    catalogue = open_catalogue(DataConfig(path=str(tmp_path)))
    still = AugmentConfig(scale=0, shift=0, jitter=0, turn="none", mirror=False, scans=0.5)
    objects = Objects(catalogue, catalogue.splits["train"], Preparer(ModelConfig(points=256)), still)
    heights = [objects[epoch, 0]["cloud"][:, 1] for epoch in range(60)]
    shows_underside = [(height < height.min() + 0.01).mean() > 0.1 for height in heights]  # no camera sees it
    assert 20 <= sum(shows_underside) <= 40
    run("inspect", "--data", tmp_path)
    assert [problem.partition(";")[0] for problem in json.loads(capsys.readouterr().out)["problems"]] == [
        "no val object for box",
        "no test object for box",
    ]


def test_nearest_words_are_whole_characters(tmp_path):
    run(*TINY, "--out", tmp_path, "prompt.tokens=12", "train.max_steps=1")
    words = [word for row in json.loads((tmp_path / "samples/nearest_words.json").read_text()) for word, _ in row]
    assert len(words) == 60 and all(word.isascii() and word.isprintable() and word for word in words)
