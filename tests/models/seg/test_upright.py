"""The shipped models find which way is up, where no setting tells them."""

import box_room
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tercet
from tercet.datasets.io import read_geometry
from tercet.models.seg.upright import find_floor

Z = np.array([0.0, 0.0, 1.0])
TURNS = {"z": np.eye(3), "y": Rotation.from_euler("x", 90, degrees=True).as_matrix()}


@pytest.fixture(scope="module")
def model():
    return tercet.load("pretrained/rooms").model


def found_up(model, points, turn):
    """In the scan's first axes."""
    return turn @ find_floor(model, points @ turn, None, None, Z, is_stated=False).normal


@pytest.mark.parametrize("axis", TURNS)
def test_a_room_stands_on_its_floor(model, axis):
    assert found_up(model, box_room.scan(0.05)[0], TURNS[axis]) == pytest.approx(Z, abs=0.02)


def test_a_whole_storey_is_not_stood_on_its_edge(model):
    room = box_room.scan(0.06)[0]
    storey = np.concatenate([room + (4.7 * x, 3.8 * y, 0) for x in range(3) for y in range(2)])
    assert found_up(model, storey, TURNS["z"]) == pytest.approx(Z, abs=0.02)


@pytest.mark.parametrize(("name", "axis"), [("hololens-apartment_kitchen", "z"), ("quest-living_room", "y")])
def test_so_does_a_fitted_kitchen_and_a_tall_room(model, real_rooms, name, axis):
    points = read_geometry(real_rooms / f"val/{name}.ply").points
    assert found_up(model, points, TURNS[axis]) == pytest.approx(Z, abs=0.03)
