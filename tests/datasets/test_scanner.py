import numpy as np
import pytest
import trimesh
from solids import BALL, BOX

from tercet.common.errors import DataError
from tercet.datasets.scanner import scan_mesh


def test_a_scan_holds_only_what_its_cameras_see_with_noise_along_the_ray():
    scan = scan_mesh(*BOX, np.random.default_rng(0), 4000)
    real, diagonal = scan.faces >= 0, np.linalg.norm([1.5, 1, 0.5])
    assert scan.points.shape == (4000, 3) and (~real).sum() == 20 and set(scan.views) == set(range(8))
    hits = np.einsum("nk,nkc->nc", scan.weights, BOX.vertices[BOX.faces[scan.faces]])[real]
    rays, errors = hits - scan.cameras[scan.views[real]], scan.points[real] - hits
    np.testing.assert_allclose(np.cross(rays, errors), 0, atol=1e-9)
    assert errors.var(0).sum() ** 0.5 == pytest.approx(0.002 * diagonal, 0.1)  # it grows with the depth
    outward = trimesh.Trimesh(*BOX).face_normals[scan.faces[real]]
    assert ((outward * rays).sum(1) < 0).all() and outward[:, 1].min() > -0.5
    np.testing.assert_allclose(scan.normals[real], outward, atol=1e-12)


def test_one_camera_sees_a_cap_of_a_ball_and_must_stand_outside():
    scan = scan_mesh(*BALL, np.random.default_rng(0), 2000, np.array([[0, 9, 0]]), noise=0, strays=0)
    assert 0.09 < scan.points[:, 1].min() < 0.25 and np.ptp(np.linalg.norm(scan.points, axis=1)) < 0.002
    with pytest.raises(DataError, match="further away"):
        scan_mesh(*BALL, np.random.default_rng(0), views=np.array([[0, 0.5, 0]]))
