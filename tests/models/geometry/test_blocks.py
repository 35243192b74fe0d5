import numpy as np
import pytest
from scipy.spatial import cKDTree
from solids import BOX, cloud

from tercet.models.geometry.blocks import block_boxes, nearest_neighbours


@pytest.mark.parametrize("count", [16, 17, 100])
def test_neighbours_in_a_small_cloud_are_exact(count):
    points = cloud(BOX, count)[0] * 128
    assert np.array_equal(
        nearest_neighbours(points, block_boxes(points), 16)[:, :3], cKDTree(points).query(points, 3)[1]
    )
    assert nearest_neighbours(points, block_boxes(points), 16).max() == count - 1


def test_neighbours_agree_with_an_exact_search():
    points = cloud(BOX, 3001)[0]
    points = points[cKDTree(points, 16).indices] * 128
    found, exact = nearest_neighbours(points, block_boxes(points), 12), cKDTree(points).query(points, 12)[1]
    assert (found[:, None] == exact[..., None]).any(2).mean() > 0.95 and (found[:, 0] == np.arange(3001)).all()
