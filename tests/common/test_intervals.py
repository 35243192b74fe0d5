import numpy as np
import pytest
from scipy import stats

from tercet.common.intervals import across_draws, intervals, supported, wilson, yes_or_no


def mean(items):
    return {"loss": float(np.mean(items)), "per_class": {"a": float(np.mean(np.array(items) > 5))}}


@pytest.mark.parametrize(("right", "count"), [(200, 249), (12, 12), (0, 3)])
def test_wilsons_interval_is_scipys(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson(right / count, count) == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("size", [4, 60])
def test_the_interval_of_a_mean_is_students(size):
    items = np.random.default_rng(size).normal(10, 1, size).tolist()
    found = intervals(items, mean)
    low, high = stats.ttest_1samp(items, 0).confidence_interval()
    assert (found["loss"]["low"], found["loss"]["high"]) == pytest.approx((low, high), abs=0.06 * (high - low))
    assert found["per_class.a"] == {"value": 1, "low": wilson(1, size)[0], "high": pytest.approx(1), "count": size}


def test_one_item_gives_no_interval_and_equal_draws_give_no_certainty():
    assert supported(intervals([7.123], mean)["loss"]) == "7.1 (n=1)"
    assert supported({"value": 1 + 2e-16, "low": 1.0, "high": 1 + 4e-16, "count": 7}) == "1 (n=7)"
    draw = intervals([6] * 11 + [0], mean, {"per_class.a": 12})
    assert across_draws([draw] * 5)["per_class.a"] == pytest.approx(draw["per_class.a"])
    assert supported(draw["per_class.a"]) == "0.9 (0.6 to 1.0, n=12)"
    assert yes_or_no([{"closed": 1.0, "chamfer": 0.0, "fit": 0.5}, {"closed": 0.0, "chamfer": 0.0, "fit": 1}]) == {
        "closed": 2
    }
