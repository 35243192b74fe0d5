import numpy as np
import pytest

from tercet.models.seg.metrics import THRESHOLDS, average_precisions, coverage_scores, judge, summarise


def scene(objects, predictions, count=2000):
    """Objects are (start, end), all of class 1 on a class-0 ground. Predictions are (start, end, score)."""
    labels, instances, predicted = np.zeros(count, int), np.full(count, -1), np.zeros(count, int)
    for number, (start, end) in enumerate(objects):
        labels[start:end], instances[start:end] = 1, number
    masks = [np.arange(start, end) for start, end, _ in predictions]
    points = np.concatenate([np.empty(0, int), *masks])
    predicted[points] = 1
    owners = np.repeat(np.arange(len(masks)), [len(mask) for mask in masks])
    scores = np.array([score for *_, score in predictions])
    return judge((predicted, owners, points, np.ones(len(masks), int), scores), labels, instances, 2)


def ap50(objects, predictions):
    return average_precisions([scene(objects, predictions)], 1)[0]


def test_there_are_nine_thresholds_and_a_quarter():
    assert THRESHOLDS.tolist()[-3:] == [0.8500000000000003, 0.9000000000000004, 0.25]


def test_area_under_a_curve_worked_by_hand():
    # By falling score: true, false, true, with one object missed. (recall, precision) runs through
    # (0, 1), (1/3, 1), (1/3, 1/2), (2/3, 2/3), so the area is 1/3 + (1/2 + 2/3) / 6.
    found = ap50([(0, 200), (200, 400), (400, 800)], [(0, 200, 0.9), (400, 500, 0.8), (200, 400, 0.7)])
    assert found == pytest.approx(1 / 3 + 7 / 36)


def test_an_iou_must_exceed_its_threshold():
    assert average_precisions([scene([(0, 200)], [(0, 100, 1)])], 1).tolist() == [0] * 9 + [1]
    assert ap50([(0, 200)], [(0, 101, 1)]) == 1


def test_a_duplicate_is_false_at_the_lower_score():
    assert ap50([(0, 200)], [(0, 190, 0.1), (0, 200, 0.9)]) == 1
    assert ap50([(0, 200)], [(0, 190, 0.5), (0, 200, 0.5)]) == 0.75  # a tie is one point, at precision 1/2


def test_void_small_objects_and_small_predictions_cost_nothing():
    assert ap50([(0, 200), (300, 399)], [(0, 200, 0.1), (1000, 1500, 0.9), (290, 400, 0.9), (0, 99, 0.9)]) == 1
    assert np.isnan(ap50([(0, 99)], []))
    assert ap50([(0, 100)], []) == 0


def test_coverage_worked_by_hand():
    scores = coverage_scores([scene([(0, 100), (100, 400)], [(0, 50, 1), (100, 200, 1), (900, 950, 1)])], 1)
    expected = {"coverage": 5 / 12, "weighted_coverage": 3 / 8, "precision": 1 / 3, "recall": 1 / 2}
    assert scores == pytest.approx(expected)


def test_summary_pools_points_for_iou_and_gives_stuff_no_ap():
    scores = summarise([scene([(0, 200)], [(0, 300, 1)]), scene([], [])], ["ground", "box"], [True, False])
    assert scores["per_class"]["ground"] == {"iou": pytest.approx(3700 / 3800)}
    assert scores["miou"] == pytest.approx((3700 / 3800 + 2 / 3) / 2)
    assert (scores["samples"], scores["ap50"], scores["ap"]) == (2, 1, pytest.approx(4 / 9))
