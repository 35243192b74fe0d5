from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge

from tercet.models.cls.config import TrustConfig
from tercet.models.cls.descriptors import color_features, shape_features, size_features
from tercet.models.cls.labelling import labelling_order, suspicion
from tercet.models.cls.metrics import outcome_of, score
from tercet.models.cls.predictor import Predictor
from tercet.models.cls.probes import PENALTY, Probe
from tercet.models.cls.trust import Trust
from tercet.models.geometry.splat import splat_views


def objects(count, seed, size_tells=False, sharpen=3.0):
    """Outcomes of a network whose logits are the true ones times `sharpen`. Only `size` may know more."""
    rng, found = np.random.default_rng(seed), []
    for index in range(count):
        logits = 1.5 * rng.normal(size=4)
        label = rng.choice(4, p=softmax(logits))
        seen = {name: rng.normal(size=(1, 6)) for name in ("features", "shape", "size")}
        seen["size"][0, :3] += 3 * label * size_tells
        found.append(outcome_of(index, label, softmax(sharpen * logits), {**seen, "color": np.full((1, 16), np.nan)}))
    return found


def fit(train, val, config):
    return Trust.fit(train, val, config, list("abcd"))


def scored(outcomes):
    return score(outcomes, list("abcd"))


def test_the_probe_is_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    rows, labels, new = rng.normal(size=(40, 5)), rng.integers(3, size=40), rng.normal(size=(1, 5))
    probe = Probe.fit(rows, labels, 3)
    peer = KernelRidge(PENALTY, kernel="laplacian", gamma=1).fit(
        (rows - probe.mean) * probe.scale, np.eye(3)[labels] - 1 / 3
    )
    assert probe.scores(new) == pytest.approx(peer.predict((new - probe.mean) * probe.scale)[0], abs=5e-3)


def test_calibration_finds_the_temperature_and_takes_no_probe_that_knows_nothing():
    trust, test = fit(objects(200, 0), objects(600, 1), TrustConfig()), objects(3000, 2)
    assert trust.mixes == [{"network": pytest.approx(1 / 3, abs=0.04)}]
    judged = scored([trust.apply(outcome, 0) for outcome in test])
    assert scored(test)["calibration_error"] > 0.2 and judged["calibration_error"] < 0.04
    assert 0.005 < judged["unknown"] < 0.05


def test_size_is_used_where_it_is_allowed_and_helps():
    train, val, test = (objects(200, seed, size_tells=True) for seed in range(3))
    trusts = fit(train, val, TrustConfig()), fit(train, val, TrustConfig(size=True))
    without, with_size = (scored([trust.apply(one, 0) for one in test])["accuracy"] for trust in trusts)
    assert without < 0.75 and with_size > 0.95


def test_a_few_right_answers_give_no_certainty_and_a_far_object_is_unknown():
    val = [outcome_of(i, 0, np.array([0.7, 0.1, 0.1, 0.1]), one.seen) for i, one in enumerate(objects(3, 1))]
    trust = fit(objects(50, 0), val, TrustConfig())
    assert trust.apply(val[0], 0).merit == pytest.approx(0.85, abs=0.01)
    assert [trust.apply(val[0], least).unknown for least in (0.8, 0.9)] == [False, True]
    assert trust.judge(val[0].shares, {"features": np.full((1, 6), 9.0)})[1] > 1


def test_the_calibration_error_by_hand():
    given = [(0, 0.95), (1, 0.95), (0, 0.65), (0, 0.65)]
    scores = score([outcome_of(0, label, np.array([p, 1 - p]), {}) for label, p in given], ["a", "b"])
    assert (scores["calibration_error"], scores["sure"], scores["sure_accuracy"]) == pytest.approx((0.4, 0.5, 0.5))


def test_labelling_starts_with_one_of_each_uncertain_kind():
    kinds, rng = np.repeat(np.arange(4), [12, 8, 4, 20]), np.random.default_rng(0)
    embeddings = np.eye(9)[kinds] + 0.01 * rng.normal(size=(len(kinds), 9))
    uncertainty = np.where(kinds == 3, 0.001, 0.6)
    places = labelling_order(embeddings, uncertainty)
    assert sorted(places) == list(range(1, 45)) and kinds[np.argsort(places)[:3]].tolist() == [0, 1, 2]
    assert labelling_order(embeddings[:1], uncertainty[:1]).tolist() == [1]
    assert [suspicion(outcome_of(0, label, np.array([0.7, 0.2, 0.1]), {})) for label in (0, 2)] == pytest.approx(
        [0.25, 0.8]
    )


def test_only_the_size_features_follow_the_scale_and_colours_fall_into_their_hues():
    points = np.random.default_rng(0).random((500, 3)) * (1, 2, 3)
    assert shape_features(1000 * points + 7) == pytest.approx(shape_features(points), abs=0.02)
    assert size_features(10 * points) - size_features(points) == pytest.approx(np.log(10))
    assert np.flatnonzero(color_features(np.array([[1, 0, 0], [0, 0, 1], [1, 1, 1.0]]))).tolist() == [0, 8, 15]


@pytest.mark.parametrize("length", [1, 0, None])
def test_a_splatted_ball_is_a_full_disc_that_hides_its_far_side(length):
    ball = np.random.default_rng(0).normal(size=(8000, 3))
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    colors = np.where(ball[:, 2:] > 0, [1.0, 0, 0], [0, 0, 1.0])
    front, back = splat_views(
        ball + 1e6, None if length is None else length * ball, colors, np.array([[0, 0], [180, 0]]), 96
    )
    radius = np.hypot(*(np.mgrid[:96, :96] - 47.5)) / (0.44 * 96)
    assert (front[radius < 0.9][:, 1:3] < 10).all() and (back[radius < 0.9][:, :2] < 10).all()
    assert (front[radius > 1.1] == 255).all() and front[30, 35, 0] > front[75, 70, 0] > 100  # lit from the upper left


def test_the_up_axis_is_doubted_only_if_several_inputs_agree():
    doubt = partial(Predictor.up_axis_warning, SimpleNamespace(up="y", up_candidates=["x", "y", "z"]))
    on_its_side, upright = [0.2, 0.1, 1.0], [0.5, 0.6, 0.6]
    assert doubt([on_its_side]) is None and doubt([on_its_side, upright, upright, upright]) is None
    assert "as if z were up" in doubt([on_its_side] * 4)
