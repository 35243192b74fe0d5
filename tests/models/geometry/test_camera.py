import numpy as np
import pytest

from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.triangles import Mesh


@pytest.mark.parametrize("seed", range(5))
def test_a_floor_that_reaches_behind_the_camera_is_seen_where_the_rays_meet_it(seed):
    rng = np.random.default_rng(seed)
    floor = Mesh(50.0 * np.array([[-1, 0, -1], [1, 0, -1], [1, 0, 1], [-1, 0, 1]]), np.array([[0, 1, 2], [0, 2, 3]]))
    camera = Pinhole.looking_at(np.array([0, 1.5, 0]), rng.normal(size=3) * (1, 0, 1), 60.0, (24, 32))
    view = camera.look(floor)
    points = camera.unproject(view.depth)
    assert (view.faces >= 0).all() and np.abs(points[..., 1]).max() < 1e-3
    np.testing.assert_allclose(camera.project(points)[3, 7, :2], [7.5, 3.5])
    weights = camera.corner_weights(floor, view.faces)
    np.testing.assert_allclose((weights[..., None] * floor.vertices[floor.faces[view.faces]]).sum(2), points, atol=1e-3)
