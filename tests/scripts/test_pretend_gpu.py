"""Every stage of every script on a pretend GPU, which counts the waits for it, and on a real one if there is any."""

import json
import multiprocessing
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pretend_gpu import CUDA, pretend_gpu
from tiny_models import hub_models  # noqa: F401

from benchmarks.launch import launch
from tercet.common.config.cli import parse_args
from tercet.models.precision import full_precision
from tercet.models.seg import queries

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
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
        "mesh task=complete completion.cells=8 completion.width=8 completion.depth=1 optim.name=muon",
        "mesh model.condition=flow model.decoder=token",
        "mesh model.condition=flow model.decoder=token model.flow.kind=diffusion model.encoder.kind=vecset",
        "cls data.describe=true",
        "cls model.encoder.name=pointbert model.encoder.width=4 prompt.cached_views=0 prompt.linear=1",
        "cls task=parts prompt.part_width=4",
        "cls model.text.name={bert} align.views=1 align.view_size=32 align.image_tower={siglip} trust.calibrate=true "
        "trust.views=1 trust.view_size=32 trust.image_tower={siglip} "
        "data.builtin_classes=[mug,table] data.workers=1",
        "cls task=parts prompt.part_width=4 prompt.part_head=propagation predict.category=mug "
        "prompt.training_mode=true model.encoder.name=pointbert model.encoder.width=4 model.encoder.depth=3",
        "seg",
        "seg group.by_vote=true group.lone_superpoints=false augment.crop_box=4 model.heads_by_point=true",
        "seg model.decoder=queries model.graph_width=12 model.calibrated=true group.turns=2 optim.name=muon",
        "seg model.finds_up=true augment.tumble=0.5 data.simulate.enabled=true data.simulate.kind=rooms "
        "data.simulate.devices=[lidar] data.simulate.spacing=[0.15,0.15] data.simulate.scenes=[3,1,1]",
    ],
)
def test_every_stage_keeps_to_the_device_and_a_step_rarely_waits(recipe, device, tmp_path, request, monkeypatch):
    task, *words = recipe.format_map(request.getfixturevalue("hub_models") if "{" in recipe else {}).split()
    if "model.condition=flow" in words:
        first_stage = [*words, "model.condition=point", "eval.mode=none", "train.max_steps=12"]
        train(task, tmp_path / "latent", "--device", "cpu", *first_stage)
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
    assert losses[0] == pytest.approx(expected[0], rel=2e-2)  # TF32, in networks a few channels wide
    if device == "pretend":
        sampling = 4 * ("propagation" in recipe)  # PPT's part head picks two more sets of centres in each pass
        assert steps[-1].calls > 50 and steps[-1].syncs.total() <= MOST_SYNCS[task] + sampling, steps[-1].syncs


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


def test_the_pretend_device_has_tf32_overflows_in_fp16_and_is_lost_to_a_fork():
    with pretend_gpu():
        torch.backends.cuda.matmul.allow_tf32 = True
        x = torch.full((1, 1), 1.0002, device="cuda")
        assert (x @ x).item() == 1
        with full_precision(CUDA):
            assert (x @ x).item() > 1
        with pytest.raises(OverflowError):
            (300 * x).half() @ (300 * x).half()
        (child := multiprocessing.get_context("fork").Process(target=x.sum)).start()
        child.join()
        assert child.exitcode == 1


def test_the_query_decoder_measures_alike_in_tf32_and_in_fp16_on_large_scenes():
    torch.manual_seed(0)
    masks, neighbours = torch.rand(1, 2, 50), torch.rand(1, 2, 50, 3)
    sizes = torch.full((1, 50), 5000.0)
    positions = 8 + 0.05 * torch.rand(1, 50, 3)  # far from the origin, and close to each other
    seeds, paths = torch.eye(50)[None, :2], torch.rand(1, 2, 50, 2)

    def measures(device):
        nodes = SimpleNamespace(positions=positions.to(device), normals=neighbours[:, 0].to(device))
        of_masks = queries._measure_masks(masks.to(device), sizes.to(device), neighbours.to(device))
        return of_masks.cpu(), queries._measure_from_seeds(nodes, seeds.to(device), paths.to(device)).cpu()

    expected = measures("cpu")
    with pretend_gpu(), torch.autocast("cuda", torch.float16):
        torch.backends.cuda.matmul.allow_tf32 = True
        found = measures("cuda")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
