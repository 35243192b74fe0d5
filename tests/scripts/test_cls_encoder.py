"""The encoder that is distilled without labels, and the recipes that start from it."""

import csv
import shutil
import sys

import numpy as np
import pytest
import torch
from cls_runs import TINY, losses, run, scores
from safetensors.torch import load_file
from tiny_models import hub_models  # noqa: F401

import tercet
from tercet.common.errors import UserError
from tercet.common.logs import read_metrics
from tercet.common.shipped import FOLDER
from tercet.datasets.io import write_mesh
from tercet.datasets.shapes import make_shape
from tercet.models.cls import hub
from tercet.models.geometry.triangles import sample_surface

KINDS = ["bottle", "chair", "table", "tree"]  # procedural ones, of which the shipped encoder saw none


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    rng = np.random.default_rng(0)
    for kind in KINDS:
        for number, split in enumerate(["train"] * 2 + ["test"] * 4):
            shape = make_shape(kind, rng)
            write_mesh(folder / split / kind / f"{number}.obj", shape.vertices, shape.faces)
    return folder


@pytest.fixture
def no_transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr(hub, "_load", hub._load.__wrapped__)


def test_the_shipped_weights_take_stored_words_without_a_tower(objects, tmp_path, no_transformers):
    names = "predict.classes=[bottle,chair,table,tree,Guitar,teapot]"
    assert run("predict", "--weights", "pretrained", "--input", objects / "test", "--out", tmp_path, names) == 0
    rows = list(csv.DictReader((tmp_path / "predictions.csv").open()))
    assert np.mean([f"/{row['guess']}/" in row["file"] for row in rows]) >= 0.7

    chair = make_shape("chair", np.random.default_rng(1))
    points = sample_surface(chair.vertices, chair.faces, 2000, np.random.default_rng(0))[0]
    predictor = tercet.load("pretrained/encoder")
    assert "chair" in dict(predictor.predict(points)["top"])
    with pytest.raises(UserError, match="'theremin' is not among the stored .* pip install transformers"):
        predictor.predict(points, classes=["chair", "theremin"])


def test_a_probe_on_two_objects_a_class_needs_no_alignment(objects, tmp_path, no_transformers):
    run("--config", "cls/probe", "--data", objects, "--out", tmp_path, "data.val_share=0")
    run("eval", "--weights", tmp_path, "--out", tmp_path)
    assert scores(tmp_path)["accuracy"] >= 0.85 and not (tmp_path / "align").exists()


@pytest.mark.parametrize(("change", "starts_there"), [("seed=1", True), ("model.encoder.width=8", False)])
def test_small_starts_from_the_shipped_encoder_if_it_fits(objects, tmp_path, no_transformers, change, starts_there):
    words = ["task=align", "train.max_steps=1", "train.batch_size=4", "optim.lr=1e-9", "eval.mode=none", change]
    run("--config", "cls/small", "--data", objects, "--out", tmp_path, *words)
    name = "backbone.encoder.stem.0.weight"
    own, shipped = (load_file(path)[name] for path in (tmp_path / "model.safetensors", FOLDER / "encoder.safetensors"))
    assert (own.shape == shipped.shape and torch.allclose(own, shipped, atol=1e-5)) == starts_there


def test_distillation_needs_no_label_and_stores_the_towers_words(hub_models, objects, tmp_path):  # noqa: F811
    shutil.copytree(objects / "train", tmp_path / "data/unlabelled")
    tower = hub_models["siglip"]
    words = [f"model.text.name={tower}", f"align.image_tower={tower}", "model.text.words=[chair,lamp,mug]"]
    words += ["task=align", "align.views=1", "align.view_size=32", "align.view_weight=0", "train.max_steps=30"]
    run(*TINY, "--data", tmp_path / "data", "--out", tmp_path / "run", *words)
    assert "loss_name" not in read_metrics(tmp_path / "run")[0]
    assert np.mean(losses(tmp_path / "run")[-5:]) < 0.8 * losses(tmp_path / "run")[0]
    backbone = tercet.load(tmp_path / "run").model.backbone
    stored = backbone.embed_names(["mug", "chair"])
    assert backbone.tower is None
    assert torch.allclose(stored, backbone.text.embed(["a mug.", "a chair."]), atol=1e-5)
