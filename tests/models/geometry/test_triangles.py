import numpy as np
import pytest
import trimesh
from solids import BALL, BOX, as_mesh, cloud

from tercet.models.geometry.cleanup import clean
from tercet.models.geometry.decimate import decimate
from tercet.models.geometry.distances import distances_to
from tercet.models.geometry.triangles import convex_hull, face_normals, is_watertight
from tercet.models.mesh import Mesh, metrics


def test_distances_match_a_brute_force_search():
    rng = np.random.default_rng(0)
    mesh, points = Mesh(rng.normal(size=(60, 3)), np.arange(60).reshape(20, 3)), 2 * rng.normal(size=(200, 3))
    pairs = np.tile(mesh.vertices[mesh.faces], (200, 1, 1)), np.repeat(points, 20, 0)
    expected = np.linalg.norm(trimesh.triangles.closest_point(*pairs) - pairs[1], axis=1).reshape(200, 20).min(1)
    np.testing.assert_allclose(distances_to(mesh, points)[0], expected, atol=1e-9)


def test_watertight_needs_closed_and_consistent_faces():
    flipped = np.concatenate([BOX.faces[:1, ::-1], BOX.faces[1:]])
    loose = Mesh(BOX.vertices[BOX.faces].reshape(-1, 3), np.arange(36).reshape(12, 3))
    meshes = [
        BOX,
        loose,
        convex_hull(cloud(BALL, 99)[0]),
        Mesh(BOX.vertices, BOX.faces[1:]),
        Mesh(BOX.vertices, flipped),
    ]
    assert list(map(is_watertight, meshes)) == [True, True, True, False, False]


def test_decimation_keeps_the_shape_within_its_budget():
    box = decimate(as_mesh(trimesh.Trimesh(*BOX).subdivide().subdivide()), 12)
    assert len(box.faces) == 12 and metrics.compare(box, BOX)["chamfer"] < 1e-3
    ball = decimate(BALL, 200)
    assert 190 <= len(ball.faces) <= 200 and is_watertight(ball) and metrics.compare(ball, BALL)["chamfer"] < 0.004


def test_clean_up_closes_holes_only_on_the_input_and_drops_scraps():
    vertices = np.concatenate([BOX.vertices, 2 + 0.01 * np.eye(3)])
    holed = Mesh(vertices, np.concatenate([BOX.faces[face_normals(BOX)[:, 1] <= 0], [[8, 9, 10]]]))
    mended, done = clean(holed, lambda patch: True)
    assert done == {"scrap_faces_dropped": 1, "holes_filled": 1} and trimesh.Trimesh(*mended).volume == pytest.approx(
        0.75
    )
    assert len(clean(holed, lambda patch: False)[0].faces) == 10
