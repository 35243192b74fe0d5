import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from tercet.datasets.seg.rooms import make_room
from tercet.models.geometry.normals import normal_products, unit_normals
from tercet.models.seg.config import SuperpointConfig
from tercet.models.seg.references import best_possible
from tercet.models.seg.superpoints import find_superpoints, prepare_scene

UNBOUNDED = SuperpointConfig(max_points=None)
SHEET = np.column_stack([np.mgrid[:30, :30].reshape(2, -1).T, np.zeros(900)])


def test_normals_match_an_eigendecomposition():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 3)) * (1, 0.7, 0.1) @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    normal = unit_normals(normal_products(points, np.tile(np.arange(30), (30, 1))))[0]
    assert abs(normal @ np.linalg.eigh(np.cov(points.T))[1][:, 0]) > 0.9999


def test_a_colour_edge_and_a_gap_part_a_plane():
    colors = (SHEET[:, :1] < 15) * np.ones(3, np.float32)
    ids = find_superpoints(SHEET, colors, None, None, UNBOUNDED)
    assert ids.max() == 1 and len(set(ids[:450])) == 1
    ids = find_superpoints(np.vstack([SHEET, SHEET + (40, 0, 0)]), None, None, None, UNBOUNDED)
    assert ids.max() == 1 and len(set(ids[:900])) == 1


def test_a_mesh_is_parted_by_its_edges_where_a_cloud_could_not_be():
    sphere = trimesh.creation.icosphere(2)
    points, count = np.vstack([sphere.vertices, sphere.vertices * 1.001]), len(sphere.vertices)
    ids = find_superpoints(points, None, np.vstack([sphere.faces, sphere.faces + count]), None, UNBOUNDED)
    assert not set(ids[:count]) & set(ids[count:])


def test_given_ids_are_kept_and_missing_ones_computed():
    given_ids = np.repeat([7_000_000_000, 3, -1], 300)
    kept, ids, _ = prepare_scene(100.0, UNBOUNDED, SHEET, None, None, given_ids)
    assert len(kept) == 900 and ids.tolist() == np.repeat([2, 1, 0], 300).tolist()


def test_superpoints_follow_objects_at_any_place_and_scale():
    room = make_room((9, 9), 14_000)
    for points in (room.points, room.points * 1000 + 5e9):
        ids = find_superpoints(points, room.colors, None, None, SuperpointConfig())
        assert best_possible(ids, room.labels, room.instances)[1] > 0.95 and len(ids) / ids.max() > 8


def test_purity_worked_by_hand():
    ceiling, purity = best_possible(np.array([0, 0, 0, 1]), np.array([1, 1, 0, 0]), np.array([0, 0, -1, -1]))
    assert purity == 0.75 and ceiling.instances.tolist() == [0, 0, 0, -1]
    assert ceiling.scores == pytest.approx([2 / 3])


@given(st.integers(1, 40), st.integers(1, 4), st.integers(0, 99))
def test_any_cloud_gets_ids_without_gaps(count, values, seed):
    points = np.random.default_rng(seed).integers(values, size=(count, 3)).astype(float)
    ids = find_superpoints(points, None, None, None, SuperpointConfig())
    assert len(ids) == count and set(ids) == set(range(ids.max() + 1))
