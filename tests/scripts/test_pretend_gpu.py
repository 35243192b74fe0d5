"""Every stage of every script on a pretend GPU, which counts the waits for it, and on a real one if there is any."""

import json
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import pytest
import torch
from mesh_examples import cuda
from pretend_gpu import CUDA, pretend_gpu
from tiny_models import hub_models  # noqa: F401

from benchmarks.launch import launch
from tercet.common.config.cli import parse_args

TESTS = Path(__file__).resolve().parents[1]
INPUTS = TESTS / "fixtures/format-1/aa68dc0"
MOST_SYNCS = {"mesh": 2, "cls": 2, "seg": 10}
BRIEF = {
    "mesh": "train.max_steps=3 train.accumulate=2 model.dropout=0 predict.max_faces=6 predict.clean=false",
    "cls": "train.max_steps=3 train.accumulate=2",
    "seg": "train.max_steps=6 data.rooms=[6,1,1]",
}


def run(task, *words):
    assert not import_module(f"train_{task}").main(parse_args(task, None, list(map(str, words))))


def train(task, out, *words):
    words = *BRIEF[task].split(), "train.log_every=1", *words
    run(task, "--config", TESTS / f"configs/{task}.yaml", "--out", out, *words)
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if line["split"] == "train" and "loss" in line]


@pytest.mark.parametrize("device", ["pretend", pytest.param("cuda", marks=cuda)])
@pytest.mark.parametrize(
    "recipe",
    [
        "mesh",
        "mesh model.decoder=token model.window=200 model.checkpointing=true",
        "mesh model.condition=image model.outline_bins=2",
        "mesh model.condition=flow model.decoder=token",
        "cls data.describe=true",
        "cls model.encoder.name=pointbert model.encoder.width=4 prompt.cached_views=0 prompt.linear=1",
        "cls task=parts prompt.part_width=4",
        "cls model.text.name={bert} align.views=1 align.view_size=32 align.image_tower={siglip} trust.calibrate=true "
        "trust.views=1 trust.view_size=32 trust.image_tower={siglip} "
        "data.builtin_classes=[mug,table]",
        "seg",
        "seg model.decoder=queries model.graph_width=12 model.calibrated=true group.turns=2 optim.name=muon",
    ],
)
def test_every_stage_keeps_to_the_device_and_a_step_rarely_waits(recipe, device, tmp_path, request, monkeypatch):
    task, *words = recipe.format_map(request.getfixturevalue("hub_models") if "{" in recipe else {}).split()
    if "model.condition=flow" in words:
        train(
            task, tmp_path / "latent", "--device", "cpu", "model.decoder=token", "eval.mode=none", "train.max_steps=12"
        )
        words += ["--weights", tmp_path / "latent", "predict.greedy=false", "predict.top_k=0"]
    monkeypatch.setattr("tercet.datasets.cls.catalogue.FEW", 2)  # objects that calibration takes
    if "model.condition=image" in words:
        monkeypatch.setattr("tercet.models.mesh.networks.transformer.MAX_WIDTH", 0)  # too wide to decode on the host
    expected = train(task, tmp_path / "cpu", "--device", "cpu", *words)
    given = INPUTS / ("room.ply" if task == "seg" else "table.npy")
    if "model.condition" in recipe:
        pytest.importorskip("PIL.Image").radial_gradient("L").save(given := tmp_path / "photo.png")
    with pretend_gpu() if device == "pretend" else nullcontext((None, None)) as (steps, _):
        losses = train(task, tmp_path / "run", *words)
        run(task, "eval", "--weights", tmp_path / "run", "--out", tmp_path / "eval")
        run(task, "predict", "--weights", tmp_path / "run", "--input", given, "--out", tmp_path / "out")
    assert losses[0] == pytest.approx(expected[0], rel=1e-2)
    if device == "pretend":
        assert steps[-1].calls > 50 and steps[-1].syncs.total() <= MOST_SYNCS[task], steps[-1].syncs


@cuda
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("task", BRIEF)
def test_cuda_trains_in_half_precision_with_loader_processes(task, precision, tmp_path):
    words = ["train.max_steps=20", *["task=align"] * (task == "cls")]
    expected = train(task, tmp_path / "full", *words)
    losses = train(task, tmp_path / "half", *words, f"train.precision={precision}", "data.workers=1")
    assert len(losses) > 8  # fp16 skips steps until its loss scale fits
    assert min(expected) / 2 < min(losses) <= max(losses) < 2 * max(expected)


@cuda
@pytest.mark.parametrize("recipe", ["mesh train.shard=true", "cls data.describe=true", "seg"])
def test_two_cuda_ranks_train_over_nccl_and_resume(recipe, tmp_path):
    task, *words = recipe.split()
    # NCCL takes two ranks on one GPU if they pass for two nodes.
    nodes = "import os; os.environ.update(LOCAL_RANK='0', NCCL_HOSTID=f'node{RANK}', NCCL_SOCKET_IFNAME='lo')"
    words += ["--config", TESTS / f"configs/{task}.yaml", "--out", tmp_path, "--device", "cuda"]
    assert "2 x cuda" in launch(task, [*words, "train.max_steps=6"], 2, nodes).finish(timeout=120)
    if task != "cls":  # whose first stage is over, and cannot be extended
        assert "resumed from" in launch(task, [*words, "train.max_steps=8"], 2, nodes).finish(timeout=120)
    assert json.loads((tmp_path / "eval.json").read_text())["samples"] > 0


def test_the_pretend_device_counts_waits_and_refuses_what_a_real_one_does():
    with pretend_gpu() as (_, counts):
        x = torch.arange(4.0, device="cuda", requires_grad=True)
        (x * torch.ones(4).to(CUDA, non_blocking=True)).sum().backward()
        assert x.grad.is_cuda and not counts.syncs
        for wait in (
            x.cpu,
            x.tolist,
            x[0].item,
            x.nonzero,
            lambda: x[x > 1],
            lambda: x[[0]],
            lambda: x.new_tensor([1]),
        ):
            counts.syncs.clear()
            wait()
            assert counts.syncs.total() == 1
        with pytest.raises(RuntimeError, match="of the host"):
            x + torch.ones(4)
        with pytest.raises(TypeError):
            x.detach().numpy()
