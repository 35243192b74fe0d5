import copy
from dataclasses import asdict

import numpy as np
import pytest
import torch
from scipy.special import expit

from tercet.datasets.seg.rooms import CLASSES, make_room
from tercet.models.seg.batch import collate, encode_scene
from tercet.models.seg.calibration import apply_calibration, calibrate, fit_calibration
from tercet.models.seg.config import GroupingConfig, ModelConfig, SuperpointConfig, TileConfig
from tercet.models.seg.consensus import vote_on_labels, vote_on_objects
from tercet.models.seg.metrics import Overlaps, count_scores, judge, scan_scores, summarise
from tercet.models.seg.network import SSTNet
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.queries import FARTHEST, Outline, place_queries
from tercet.models.seg.superpoints import find_superpoints

CONFIG = ModelConfig(0.12, 1.3, widths=[16, 16, 32], backend="torch", decoder="queries", graph_width=24, queries=16)
ROOM = make_room((0, 1), 4000)


def encode(scene):
    ids = find_superpoints(scene.points, scene.colors, None, None, SuperpointConfig())
    return encode_scene(CONFIG, scene.points, scene.colors, ids, scene.labels, scene.instances)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model, batch = SSTNet(CONFIG, GroupingConfig(), CLASSES.stuff), collate([encode(ROOM)])
    optimizer = torch.optim.Adam(model.parameters(), 0.007)
    for _ in range(90):
        optimizer.zero_grad()
        sum(model(batch, (0.25, 1)).values()).backward()
        optimizer.step()
    return model


def predictor(model, tile=10**6, **group):
    sections = {
        "model": CONFIG,
        "group": GroupingConfig(**{"turns": 1, "min_score": 0.1} | group),  # it has memorised one grid of voxels
        "superpoints": SuperpointConfig(thin=0),
        "tile": TileConfig(tile),
    }
    config = {name: asdict(section) for name, section in sections.items()} | {"data": {"up": "z", "scale": 1}}
    return Predictor(config, model.state_dict(), {"classes": CLASSES._asdict()})


def test_a_memorised_room_is_found_again(model):
    found = predictor(model).predict(ROOM.points, ROOM.colors)
    assert summarise([judge(found.masks, ROOM.labels, ROOM.instances, 8)], *CLASSES[:2], min_points=25)["ap50"] > 0.7
    assert [len(rows) for rows in found.split()] == np.bincount(found.instances + 1)[1:].tolist()


@pytest.mark.parametrize("settings", [{"turns": 3}, {"tile": 500}, {"method": "radius"}, {"score": False}])
@pytest.mark.parametrize("count", [1, 30, 1500])
def test_any_way_of_reading_it_out_labels_any_number_of_points(model, settings, count):
    found = predictor(model, **settings).predict(ROOM.points[:count], ROOM.colors[:count])
    assert len(found.labels) == count and found.instances.max() + 1 == len(found.scores) == len(found.measurements())
    assert (np.diff(found.scores) <= 0).all() and (count < 100 or len(found.scores))


def test_scenes_of_a_batch_do_not_see_each_other(model):
    with torch.no_grad():
        alone, second = (
            model.eval().infer(collate([*others, encode(ROOM)])) for others in ([], [encode(make_room((0, 2), 2000))])
        )
    torch.testing.assert_close(alone.score_logits, second.score_logits[-len(alone.score_logits) :], atol=0.01, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("others", [0, 1])
def test_a_scene_without_objects_gives_every_weight_a_finite_gradient(model, dtype, others):
    floor = ROOM.take(np.flatnonzero(ROOM.labels == 0))
    model = copy.deepcopy(model)
    model.grouper.graph.node_out.bias.data[0] = 1000  # no candidate at all
    model.zero_grad()
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        terms = model.train()(collate([encode(floor), *[encode(ROOM)] * others]), (0.25, 1))
    sum(terms.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_paths_go_only_through_candidates():
    outline = Outline(
        np.array([[0, 1], [1, 2], [2, 4], [0, 3], [3, 4]]), np.array([[1, 0], [2, 5], [3, 1], [0, 0], [0, 0.0]])
    )
    queries = place_queries(outline, [np.array([0, 1, 2, 4, 5])], [np.array([0])], torch.zeros(0))
    np.testing.assert_allclose(queries.paths[0, 0].T, [[0, 1, 3, 6, FARTHEST], [0, 0, 5, 6, FARTHEST]], atol=1e-3)


def test_turns_outvote_one_that_joined_two_objects():
    instances = np.array([[0, 0, 0, 0, 0, 0, 0, 0, -1], [1, 1, 1, 1, 0, 0, 0, 0, -1], [0, 0, 0, 0, 1, 1, 1, 1, 1]])
    joined, scores, leaders = vote_on_objects(instances, [np.ones(1), np.ones(2), np.ones(2)])
    first, second = joined[[0, 4]]
    assert joined.tolist() == [first] * 4 + [second] * 4 + [-1] and leaders[first] in (2, 3)
    assert scores[[first, second]] == pytest.approx([(0.5 + 1 + 1) / 3, (0.5 + 1 + 0.8) / 3])
    assert vote_on_labels(np.array([[0, 1, 2], [1, 1, 0], [1, 0, 1]])).tolist() == [1, 1, 2]
    nothing = vote_on_objects(np.full((2, 3), -1), [np.empty(0)] * 2)
    assert nothing[0].tolist() == [-1] * 3 and not len(nothing[1])


def scan(scores, right, true):
    shared = np.zeros((len(scores), true), int)
    shared[np.flatnonzero(right), np.arange(sum(right))] = 90
    classes = np.ones(len(scores), int)
    return Overlaps(
        classes, np.array(scores), 100 * classes, np.ones(true, int), np.full(true, 90), shared, np.eye(2, 3)
    )


def test_calibrated_scores_are_the_share_that_is_right_on_other_scans():
    rng = np.random.default_rng(0)

    def draw():
        logits = rng.normal(0, 1.5, 20)
        right = rng.random(20) < expit(2 * logits - 2)
        return scan(expit(logits), right, right.sum())

    fitted, others = fit_calibration([draw() for _ in range(100)]), [draw() for _ in range(100)]
    assert fitted[:2] == pytest.approx((2, -2), abs=0.3) and count_scores(others)["calibration_error"] > 0.15
    calibrated = [apply_calibration(one, fitted, GroupingConfig(min_score=0)) for one in others]
    assert count_scores(calibrated)["calibration_error"] < 0.03


def test_the_threshold_is_the_one_that_counts_best():
    scans = [scan([0.9, 0.8, 0.7, 0.3], [True, True, False, False], 2)] * 3
    fitted = fit_calibration(scans)
    assert (calibrate(scans[0].scores, fitted) >= fitted[2]).tolist() == [True, True, False, False]
    row = scan_scores(apply_calibration(scans[0], fitted, GroupingConfig(min_score="auto")))
    assert row == {"true": 2, "found": 2, "right": 2, "quality": 0.9, "point_accuracy": 1}
    assert count_scores(scans)["count_error"] == 2 and scan_scores(scans[0])["quality"] == 0.6
