from itertools import product

import numpy as np
import pytest

from tercet.common.errors import UserError
from tercet.datasets import io
from tercet.models.geometry.axes import turn_up


@pytest.mark.parametrize(("source", "target"), list(product("xyz", repeat=2)))
def test_models_and_readers_make_the_same_proper_turn(source, target):
    turn = turn_up(np.eye(3), source, target)
    assert np.array_equal(turn, io.turn_up(np.eye(3), source, target))
    assert np.linalg.det(turn) == 1 and turn["xyz".index(source), "xyz".index(target)] == 1


def test_an_unknown_axis_is_named():
    with pytest.raises(UserError, match="'xy'"):
        turn_up(np.eye(3), "xy", "y")
