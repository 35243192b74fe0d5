import box_room
import numpy as np
import pytest
import table_top
import trimesh
from scipy.spatial.transform import Rotation

from tercet.common.errors import UserError
from tercet.models.seg.fit import fitting_model, fitting_unit, survey_scan
from tercet.models.seg.mismatch import measure_scene, mismatches

RNG = np.random.default_rng(0)
ROOM = box_room.scan(0.05)[0]


def survey(points):
    return survey_scan(Rotation.random(random_state=0).apply(points), np.empty((0, 3)))


def ground(width, depth, count):
    return RNG.uniform(0, (width, depth, 0.02), (count, 3))


def street(height):
    blocks = [trimesh.creation.box(bounds=[(x, y, 0), (x + 12, y + 8, height)]) for x in (0, 16, 32) for y in (-8, 18)]
    return np.vstack(
        [ground(45, 18, 9000), trimesh.sample.sample_surface(trimesh.util.concatenate(blocks), 20_000, seed=0)[0]]
    )


def crowns(count, spread):
    return (RNG.uniform((0, 0, 3), (spread, spread, 4), (count, 1, 3)) + RNG.normal(0, 1, (count, 800, 3))).reshape(
        -1, 3
    )


@pytest.mark.parametrize("scale", [1, 0.01, 0.001])
def test_a_table_top_and_a_room_get_their_models_in_any_unit_and_at_any_tilt(scale):
    assert fitting_unit(survey(table_top.scan()[0] / scale)) == ("seg", scale)
    assert fitting_unit(survey(ROOM / scale)) == ("rooms", scale)


def test_a_whole_floor_is_for_the_model_of_rooms():
    floor = np.concatenate([ROOM + (4.6 * x, 3.7 * y, 0) for x in range(5) for y in range(3)])
    assert fitting_unit(survey(floor)) == ("rooms", 1)


@pytest.mark.parametrize("kind", ["street", "wood", "bush"])
def test_a_scan_that_fits_neither_is_refused_with_the_way_to_train_for_it(kind):
    points = {
        "street": street(14),
        "wood": np.vstack([ground(30, 30, 6000), 3 * crowns(25, 10)]),
        "bush": crowns(12, 2) / 8,
    }[kind]
    with pytest.raises(UserError, match="fits no shipped model.*--config seg/small"):
        fitting_unit(survey(points))


def test_open_ground_is_no_room():
    with pytest.raises(UserError, match="mostly open ground"):
        fitting_model(survey(np.vstack([ground(60, 60, 30_000), crowns(3, 50) * (1, 1, 0.4)])), 1.0)


def test_a_run_warns_of_a_scan_of_another_kind():
    trained_on = measure_scene(table_top.scan()[0]) | {"colors": False}
    assert mismatches(table_top.scan()[0][::2], None, trained_on) == []
    for other in (box_room.scan(0.02)[0], crowns(12, 2) / 25):
        assert "unlike the training scans" in mismatches(other, None, trained_on, is_level=True)[0]
