import copy
import importlib.util
import itertools
import os
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F

from benchmarks.launch import ROOT
from tercet.common.errors import UserError
from tercet.datasets.seg.rooms import CLASSES, make_room
from tercet.models.seg.backbones import BACKBONES
from tercet.models.seg.batch import collate, encode_scene
from tercet.models.seg.config import GroupingConfig, ModelConfig, SuperpointConfig, TileConfig
from tercet.models.seg.loss import best_iou, class_losses
from tercet.models.seg.metrics import judge, summarise
from tercet.models.seg.mismatch import measure_scene, mismatches
from tercet.models.seg.network import SCORES, SSTNet
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.segmenter import suppress
from tercet.models.seg.sparse import probe
from tercet.models.seg.sparse.norm import NormReLU, synchronise_norms
from tercet.models.seg.superpoints import find_superpoints
from tercet.models.seg.tiles import split_into_tiles

CONFIG = ModelConfig(0.12, 1.3, widths=[16, 16, 32], split_widths=[32], refine_width=8, score_grid=6, backend="torch")
CONFIG = replace(CONFIG, decoder="tree", with_refine=True, calibrated=False)
ROOM = make_room((0, 1), 4000)


def encode(scene, config=CONFIG):
    ids = find_superpoints(scene.points, scene.colors, None, None, SuperpointConfig())
    return encode_scene(config, scene.points, scene.colors, ids, scene.labels, scene.instances)


@pytest.fixture(scope="module")
def memorised():
    """The arguments of a Predictor that has learned one room."""
    torch.manual_seed(0)
    model, batch = SSTNet(CONFIG, GroupingConfig(), CLASSES.stuff), collate([encode(ROOM)])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(150):
        model.stage.fill_((step >= 60) + (step >= 110))
        optimizer.zero_grad()
        sum(model(batch, (0.25, 1)).values()).backward()
        optimizer.step()
    sections = {
        "model": CONFIG,
        "group": GroupingConfig(turns=1, min_score=0.1),  # it has memorised one grid of voxels
        "superpoints": SuperpointConfig(thin=0),
        "tile": TileConfig(),
    }
    metadata = {"classes": CLASSES._asdict(), "trained_on": {**measure_scene(ROOM.points), "colors": True}}
    config = {name: asdict(section) for name, section in sections.items()} | {"data": {"up": "z", "scale": 1}}
    return config, model.state_dict(), metadata


def predictor(memorised, section="model", device="cpu", **changes):
    config, *rest = memorised
    return Predictor({**config, section: config[section] | changes}, *rest, device)


@pytest.mark.parametrize(
    "changes", [{}, {"method": "radius"}, {"refine": False}, {"score": False}, {"linkage": "average"}]
)
def test_a_memorised_room_is_found_again(memorised, changes):
    found = predictor(memorised, "group", **changes).predict(ROOM.points, ROOM.colors)
    scores = summarise([judge(found.masks, ROOM.labels, ROOM.instances, 8)], *CLASSES[:2], min_points=25)
    assert scores["recall" if changes else "ap50"] > (0.4 if changes else 0.7)
    assert (np.diff(found.scores) <= 0).all() and (found.labels == found.classes[found.instances])[
        found.instances >= 0
    ].all()


def test_strays_and_zeros_change_nothing_and_still_get_a_row(memorised, caplog):
    points, extra = ROOM.points + 9, np.vstack([np.zeros((300, 3)), [[400, 9, 9]]])
    plain = predictor(memorised).predict(points, ROOM.colors)
    found = predictor(memorised).predict(np.vstack([extra, points]), np.vstack([ROOM.colors[:301], ROOM.colors]))
    assert (plain.dropped, found.dropped) == (0, 301) and "301 stray points" in caplog.text
    assert (found.instances[:301] == -1).all() and (found.instances[301:] == plain.instances).all()
    assert (found.labels[301:] == plain.labels).all() and found.labels[:301].min() >= 0


def test_place_unit_and_up_axis_change_nothing(memorised):
    x, y, z = ROOM.points.T
    moved = np.column_stack([x, z, -y]) * 1000 + (5e8, 1e5, 6e9)
    plain = predictor(memorised).predict(ROOM.points, ROOM.colors)
    found = predictor(memorised).predict(moved, ROOM.colors, up="y", scale=0.001)
    assert (found.instances == plain.instances).mean() > 0.99


def test_a_wrong_unit_axis_or_missing_colour_draws_a_warning(memorised, caplog, monkeypatch):
    monkeypatch.setattr(probe.logging.getLogger("tercet"), "propagate", True)
    model = predictor(memorised)
    model.predict(ROOM.points, ROOM.colors)
    assert not caplog.text
    with pytest.raises(UserError, match="set data.scale"):
        model.predict(ROOM.points * 1000)
    model.predict(ROOM.points[:, [0, 2, 1]] * 12)
    assert all(words in caplog.text for words in ("data.scale", "data.up", "no colour"))


@pytest.mark.parametrize("points", [np.zeros((0, 3)), np.zeros((5, 2)), np.full((5, 3), np.nan), np.eye(3) * 1e20])
def test_bad_arrays_are_refused(memorised, points):
    with pytest.raises(UserError):
        predictor(memorised).predict(points)


@pytest.mark.parametrize("count", [1, 2, 30])
def test_a_few_points_get_labels(memorised, count):
    assert len(predictor(memorised).predict(ROOM.points[:count]).labels) == count


@pytest.mark.skipif(not importlib.util.find_spec("spconv"), reason="spconv is not installed")
@pytest.mark.slow  # importing spconv takes seconds, here and in its trial
def test_both_back_ends_predict_alike(memorised):
    ours, theirs = (
        predictor(memorised, backend=name).predict(ROOM.points, ROOM.colors) for name in ("torch", "spconv")
    )
    np.testing.assert_array_equal(ours.instances, theirs.instances)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_predicts_as_the_cpu_does(memorised):
    cpu, gpu = (predictor(memorised, device=name).predict(ROOM.points, ROOM.colors) for name in ("cpu", "cuda"))
    assert (cpu.labels == gpu.labels).mean() > 0.99


def test_a_spconv_that_kills_its_process_is_passed_over(tmp_path, monkeypatch):
    killer = tmp_path / "python"
    killer.write_text("#!/bin/sh\nkill -FPE $$\n")
    killer.chmod(0o755)
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path))
    monkeypatch.setattr(probe.sys, "executable", str(killer))
    assert probe.choose_backend("auto", torch.device("cpu")) == "torch"
    with pytest.raises(UserError, match="signal 8|not installed"):
        probe.choose_backend("spconv", torch.device("cpu"))


def test_tiles_cover_each_point_once_with_a_full_rim():
    points, seen = np.random.default_rng(0).random((5000, 3)) * (10, 6, 1), []
    for core, rim in split_into_tiles(points, 700, 0.5):
        near = ((points > points[core].min(0) - 0.49) & (points < points[core].max(0) + 0.49)).all(1)
        assert len(core) <= 700 and set(np.flatnonzero(near)) <= {*core, *rim} and not set(core) & set(rim)
        seen += list(core)
    assert sorted(seen) == list(range(5000))


def test_objects_cut_by_tiles_are_joined(memorised, monkeypatch):
    """With a perfect model in each tile, the whole must be perfect too, also where objects touch."""
    model, truth = predictor(memorised, "tile", points=200, margin=0.3), ROOM.instances
    model.model.grouping.min_points = 1

    def perfect(points, colors, rows):
        ids, found = np.unique(np.append(truth[rows], -1), return_inverse=True)
        kind = type(predictor(memorised).predict(points[:1]))
        return kind(ROOM.labels[rows], found[:-1] - 1, np.full(len(ids) - 1, 2), np.ones(len(ids) - 1))

    monkeypatch.setattr(model, "_segment_tile", perfect)
    found = model.predict(ROOM.points, ROOM.colors, superpoints=np.arange(len(truth))).instances
    assert len(set(zip(found, truth, strict=True))) == len(set(truth)) == len(set(found))


def test_suppression_keeps_the_better_of_two_and_trims_a_slight_overlap():
    owners, superpoints = np.array([(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (2, 1), (2, 3)]).T
    assert suppress(owners, superpoints, np.array([9, 1, 3, 9]), np.array([0.9, 0.8, 0.7]), 0.3).tolist() == [
        0,
        0,
        -1,
        2,
    ]


def test_voxel_sums_equal_the_losses_over_points():
    batch = collate([encode(replace(ROOM, labels=np.where(np.arange(len(ROOM.labels)) % 5, ROOM.labels, -1)))] * 2)
    logits = torch.randn(len(batch.coords), 8)
    known = batch.labels >= 0
    by_point, labels = logits[batch.voxels][known], batch.labels[known]
    p, truth, terms = by_point.softmax(1), F.one_hot(labels, 8), class_losses(logits, batch)
    torch.testing.assert_close(terms["semantic"], F.cross_entropy(by_point, labels))
    torch.testing.assert_close(terms["dice"], (1 - (2 * (p * truth).sum(0) + 1) / ((p**2 + truth).sum(0) + 1)).mean())


def test_a_proposals_iou_is_with_its_own_scenes_objects():
    counts = torch.tensor([[1.0, 3], [0, 5], [0, 2]])
    assert best_iou(torch.tensor([[0, 1], [0, 2]]), 3, counts, torch.tensor([0, 0, 1])).tolist() == pytest.approx(
        [1 / 3, 1, 0]
    )


def test_scenes_of_a_batch_do_not_see_each_other(memorised):
    model = predictor(memorised).model.eval()
    alone, second = (
        model.infer(collate([*others, encode(ROOM)])) for others in ([], [encode(make_room((0, 2), 2000))])
    )
    torch.testing.assert_close(alone.logits, second.logits[-len(alone.logits) :], atol=1e-4, rtol=1e-4)
    assert all((second.score_logits - score).abs().min() < 1e-3 for score in alone.score_logits)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_gives_nearly_the_same_losses(memorised, dtype):
    model, batch = predictor(memorised).model.train(), collate([encode(ROOM)])
    with torch.autocast("cpu", dtype):
        terms = model(batch, (0.25, 1))
    sum(terms.values()).backward()
    torch.testing.assert_close(terms, model(batch, (0.25, 1)), atol=0.1, rtol=0.1)


def on_two_ranks(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x, grad = torch.randn(7, 3) + 5, torch.randn(7, 3)
    splits = [slice(0, 2), slice(2, 7)][rank], [slice(0, 0), slice(0, 7)][rank]
    for rows, dtype in itertools.product(splits, (torch.float32, torch.float64)):
        x, grad = x.to(dtype), grad.to(dtype)
        shared, plain = NormReLU(3).to(dtype), torch.nn.BatchNorm1d(3, eps=1e-4, dtype=dtype)
        own, whole = x[rows].clone(), x.clone()
        synchronise_norms(shared)
        shared(own.requires_grad_()).backward(grad[rows])
        plain(whole.requires_grad_()).relu().backward(grad)
        dist.all_reduce(shared.weight.grad)
        pairs = [(layer.weight.grad, layer.running_mean, layer.running_var) for layer in (shared, plain)]
        torch.testing.assert_close((own.grad, pairs[0]), (whole.grad[rows], pairs[1]), atol=1e-4, rtol=1e-4)

    model = SSTNet(replace(CONFIG, widths=[4, 4]), GroupingConfig(min_proposal=1), CLASSES.stuff)
    synchronise_norms(model)
    parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model), find_unused_parameters=True)
    scene = ROOM if rank == 0 else ROOM.take(np.flatnonzero(ROOM.labels == 0))  # rank 1 has no object
    parallel.module.is_stuff.fill_(bool(rank))
    parallel.broadcast_buffers = False  # so that it has no leaf and no proposal either
    for stage in range(SCORES + 1):
        parallel.module.stage.fill_(stage)
        parallel.zero_grad()
        sum(parallel(collate([encode(scene)]), (0.25, 1)).values()).backward()
        gradients = torch.cat([p.grad.flatten() for p in parallel.parameters() if p.grad is not None])
        both = [torch.empty_like(gradients) for _ in range(2)]
        dist.all_gather(both, gradients)
        assert gradients.isfinite().all() and torch.equal(*both)
    assert parallel.module.scorer.linear.weight.grad.any()
    os._exit(0)


def test_two_ranks_share_statistics_and_survive_an_empty_one(tmp_path):
    mp.start_processes(on_two_ranks, (tmp_path / "store",), 2, start_method="fork")


def test_the_up_axis_is_doubted_for_a_room_on_its_side_but_not_for_an_upright_plant():
    rng, trained_on = np.random.default_rng(0), {"spacing": 0.03, "tallness": 0.4, "colors": False}
    along, side = rng.random(3000), rng.integers(6, size=3000)  # six arched leaves in two rows, as maize has them
    plant = np.stack([along * (-1.0) ** side, rng.normal(0, 0.03, 3000), side / 3 + along - 0.7 * along**2], 1)
    room = make_room((0, 0), 5000).points
    found = [
        any("data.up" in doubt for doubt in mismatches(xyz, None, trained_on))
        for xyz in (plant, room, room[:, [0, 2, 1]])
    ]
    assert found == [False, False, True] and measure_scene(plant)["tallness"] > 5


def test_the_manuals_backbone_trains_and_an_unknown_one_is_refused(monkeypatch):
    config = replace(CONFIG, backbone="smoothing")
    with pytest.raises(UserError, match="model.backbone"):
        SSTNet(config, GroupingConfig(), CLASSES.stuff)
    monkeypatch.setitem(BACKBONES, "smoothing", None)  # so that the example's entry is taken out again
    section = (ROOT / "docs/seg.md").read_text().partition("### Another backbone")[2]
    exec(section.partition("```python")[2].partition("```")[0], {})
    model = SSTNet(config, GroupingConfig(), CLASSES.stuff)
    sum(model(collate([encode(ROOM)]), (0.25, 1)).values()).backward()
    assert model.unet.mix.weight.grad.any() and model.stem.weight.grad.any()
