from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

from tercet.common.config.schedules import Clock
from tercet.datasets.seg.augment import AugmentConfig, crop, crop_to_box, paste, transform
from tercet.datasets.seg.contact import distance_to_touch, hidden_from
from tercet.datasets.seg.dataset import TrainingScenes, open_source
from tercet.datasets.seg.rooms import make_room
from tercet.datasets.seg.scene import DataConfig
from tercet.datasets.seg.survey import some_scenes, survey
from tercet.models.seg.config import ModelConfig, SuperpointConfig

ROOM = make_room((0, 1), 8000)
ROOM.superpoints = ROOM.instances + 1
CUBE = np.mgrid[:5, :5, :5].reshape(3, -1).T / 4


def gap(scene, instance):
    others = scene.points[(scene.instances >= 0) & (scene.instances != instance)]
    return cKDTree(others).query(scene.points[scene.instances == instance])[0].min()


def test_rooms_are_seeded_occluded_and_have_touching_twins():
    np.testing.assert_array_equal(make_room((0, 1), 8000).points, ROOM.points)
    assert 4000 < len(ROOM.points) < 7000
    chairs = make_room((0, 1), 40_000)
    chairs = chairs.take(np.flatnonzero(chairs.labels == 2))
    assert min(gap(chairs, instance) for instance in set(chairs.instances)) < 0.05


def test_contact_and_shadow_of_two_cubes():
    assert distance_to_touch(CUBE + (7, 0, 0), CUBE, np.array([1.0, 0, 0]), 0.3) == pytest.approx(-6)
    assert distance_to_touch(CUBE + (0, 5, 0), CUBE, np.array([0, 0, 1.0]), 0.3) == -np.inf
    below, beside, above = hidden_from(
        np.array([[0.5, 0.5, -2], [3, 0.5, -2], [0.5, 0.5, 2]]), CUBE, np.eye(3)[2], 0.3, 0.1
    )
    assert below and not beside and not above


@pytest.mark.parametrize("onto", [0, 1])
def test_pasted_objects_touch_and_get_ids_of_their_own(onto):
    piece, gaps = ROOM.take(np.flatnonzero(ROOM.instances == 0)), []
    for seed in range(20):
        scene = paste(ROOM, [piece], AugmentConfig(paste_onto=onto, paste_shadow=0), 0.06, np.random.default_rng(seed))
        new = scene.instances == ROOM.instances.max() + 1
        assert new.sum() == len(piece.points) and not set(scene.superpoints[new]) & set(scene.superpoints[~new])
        assert onto or abs(scene.points[new, 2].min()) < 0.1
        gaps.append(gap(scene, ROOM.instances.max() + 1))
    assert np.median(gaps) < 0.15


@given(st.integers(1, 6000), st.integers(0, 99))
def test_a_crop_keeps_labels_with_their_points(count, seed):
    scene = crop(ROOM, count, 0.85, np.random.default_rng(seed))
    rows = cKDTree(ROOM.points).query(scene.points)[1]
    assert len(set(rows)) == min(count, len(ROOM.points)) and (ROOM.instances[rows] == scene.instances).all()


@given(st.integers(1, 6000), st.integers(0, 99))
def test_a_box_crop_keeps_all_that_is_in_its_box(count, seed):
    scene = crop_to_box(ROOM, count, 10.0, np.random.default_rng(seed))
    assert 0 < len(scene.points) <= count
    if count > 500:
        inside = (ROOM.points >= scene.points.min(0)) & (ROOM.points <= scene.points.max(0))
        assert inside.all(1).sum() == len(scene.points)


def test_flips_and_turns_are_rigid_and_elastic_distortion_is_not():
    scene, rigid = ROOM.take(np.arange(100)), AugmentConfig(scale=0, jitter=0, elastic=0)
    turned = transform(scene, rigid, 1, np.random.default_rng(0)).points
    np.testing.assert_allclose(pdist(turned), pdist(scene.points))
    np.testing.assert_allclose(turned[:, 2], scene.points[:, 2])
    bent = transform(scene, replace(rigid, elastic=0.05), 1, np.random.default_rng(0)).points
    assert 0.01 < np.abs(bent - turned).mean() < 0.1


def test_derived_lengths_follow_the_scale():
    near, far = (survey(iter([replace(ROOM, points=points)])) for points in (ROOM.points, ROOM.points * 100 + 5e6))
    assert far["voxel_size"] == pytest.approx(100 * near["voxel_size"], rel=0.05)
    assert far["object_size"] == pytest.approx(100 * near["object_size"]) and near["paste_onto"] == 0


def test_real_table_tops_have_stacked_objects(real_scenes):
    derived = survey(some_scenes(open_source(DataConfig(str(real_scenes))).splits["train"]))
    assert derived["paste_onto"] > 0.2 and 0.006 < derived["voxel_size"] < 0.015


def training_scenes(augment, superpoints=None):
    data = DataConfig(rooms=(2, 0, 0), room_points=2000)
    return TrainingScenes(open_source(data), data, augment, ModelConfig(0.1, 1), superpoints or SuperpointConfig(), 0)


def test_a_sample_depends_on_its_key_its_step_and_the_settings_alone():
    def sample(key, step=10, max_points=32):
        dataset = training_scenes(AugmentConfig(paste=[0, 0, 6, 10]), SuperpointConfig(max_points=max_points))
        dataset.update_step(Clock(step))
        return dataset[key]["positions"].tobytes(), dataset[key]["superpoints"].tobytes()

    assert sample((3, 0)) == sample((3, 0)) != sample((4, 0))
    assert sample((3, 0), step=0) != sample((3, 0))
    assert sample((3, 0), max_points=8) != sample((3, 0))  # and not the cached ones


def test_a_tumbled_sample_knows_which_way_is_up():
    dataset = training_scenes(AugmentConfig(tumble=1, jitter=0, elastic=0))
    samples = [dataset[epoch, 0] for epoch in range(4)]
    assert np.ptp([sample["ups"][0, 2] for sample in samples]) > 0.3
    for sample in samples:
        heights = sample["positions"] @ sample["ups"][0]
        floor = heights[sample["labels"] == 0]
        assert floor.std() < 0.02 and np.median(heights[sample["instances"] >= 0]) > floor.mean() + 0.1
