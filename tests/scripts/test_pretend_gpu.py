"""Every stage of every script on a pretend GPU: no tensor on the wrong device, and few waits for it."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import torch
from pretend_gpu import CUDA, pretend_gpu

from common.config.cli import parse_args

TESTS = Path(__file__).resolve().parents[1]
INPUTS = TESTS / "fixtures/format-1/aa68dc0"
MOST_SYNCS = {"mesh": 2, "cls": 2, "seg": 80}
BRIEF = {
    "mesh": ["train.max_steps=3", "train.accumulate=2", "predict.max_faces=6", "predict.clean=false"],
    "cls": ["train.max_steps=3", "train.accumulate=2"],
    "seg": ["train.max_steps=6", "data.rooms=[6,1,1]"],
}


def run(task, *words):
    assert not import_module(f"train_{task}").main(parse_args(task, None, list(map(str, words))))


def train(task, out, *words):
    run(task, "--config", TESTS / f"configs/{task}.yaml", "--out", out, *BRIEF[task], "train.log_every=1", *words)
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if line["split"] == "train"]


@pytest.mark.parametrize(
    "recipe",
    [
        "mesh",
        "mesh model.decoder=token model.window=200 model.checkpointing=true",
        "mesh model.condition=image model.outline_bins=2",
        "cls data.describe=true",
        "cls model.encoder.name=pointbert model.encoder.width=4 prompt.cached_views=0 prompt.linear=1",
        "cls task=parts prompt.part_width=4",
        "seg",
    ],
)
def test_every_stage_keeps_to_the_device_and_a_step_rarely_waits(recipe, tmp_path):
    task, *words = recipe.split()
    expected = train(task, tmp_path / "cpu", "--device", "cpu", *words)
    given = INPUTS / ("room.ply" if task == "seg" else "table.npy")
    if "model.condition=image" in words:
        pytest.importorskip("PIL.Image").radial_gradient("L").save(given := tmp_path / "photo.png")
    with pretend_gpu() as (steps, _):
        losses = train(task, tmp_path / "run", *words)
        run(task, "eval", "--weights", tmp_path / "run", "--out", tmp_path / "eval")
        run(task, "predict", "--weights", tmp_path / "run", "--input", given, "--out", tmp_path / "out")
    assert losses[0] == pytest.approx(expected[0], rel=1e-2)
    assert steps[-1].calls > 50 and steps[-1].syncs.total() <= MOST_SYNCS[task], steps[-1].syncs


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
