import numpy as np
import pytest
from solids import BALL, BOX, cloud

from tercet.models.geometry.strays import find_floaters, find_strays

FAR = np.array([[30.0, 0, 0], [0, -2.5, 0], [1e9, 1e9, 3], [30.01, 0, 0]])


@pytest.mark.parametrize("count", [200, 30_000])
@pytest.mark.parametrize("zeros", [0, 3, 40_000])
def test_far_points_and_zeros_are_found_and_nothing_else(count, zeros):
    points = np.concatenate([np.vstack([cloud(BOX, count)[0], FAR]) + [0, 0, 2], np.zeros((zeros, 3))])
    assert np.flatnonzero(find_strays(points)).tolist() == list(range(count, len(points)))


def test_parts_of_a_shape_stay():
    box, pole = cloud(BOX, 8000)[0], np.linspace([0, 0.5, 0], [0, 2, 0], 20)
    moon, twin = 0.05 * cloud(BALL, 30)[0] + [1.5, 0, 0], cloud(BALL, 900)[0] + 20
    assert not any(find_strays(np.vstack([box, part])).any() for part in (pole, moon, twin))
    unwelded = (BALL.vertices - BALL.vertices[0])[BALL.faces].reshape(-1, 3)
    assert (~unwelded.any(1)).sum() > 1 and not find_strays(unwelded).any()


def test_floaters_go_and_a_thinly_scanned_side_stays():
    points, normals = cloud(BALL, 20_000)
    points = points[(points[:, 0] > 0) | (np.arange(20_000) % 12 == 0)]
    found = find_floaters(np.vstack([points, 1.3 * normals[:40]]))
    assert found[len(points) :].mean() > 0.9 and found[: len(points)].mean() < 0.001
