import numpy as np
import pytest
from scipy.optimize import linprog
from solids import BALL, BOX, joined

from tercet.models.geometry.closing.soundness import crossing_share, inward_share, is_sound, outer_points
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.triangles import Mesh


def share_a_point(one, other):
    rows = np.vstack([np.hstack([one.T, -other.T]), [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
    return linprog(np.zeros(6), A_eq=rows, b_eq=[0, 0, 0, 1, 1]).success


@pytest.mark.parametrize("flat", [False, True])
def test_crossings_are_those_that_a_linear_program_finds(flat):
    rng = np.random.default_rng(0)
    corners = (rng.uniform(0, 1, (16, 1, 3)) + rng.normal(0, 0.2 if flat else 0.35, (16, 3, 3))) * [1, 1, not flat]
    expected = [any(share_a_point(a, b) for b in corners if b is not a and (a != b).any()) for a in corners]
    assert 0 < sum(expected) < 16
    assert crossing_faces(Mesh(corners.reshape(-1, 3), np.arange(48).reshape(-1, 3))).tolist() == expected


@pytest.mark.parametrize(
    ("face", "crosses"),
    [
        ([1, 0, 3], False),
        ([1, 0, 4], True),
        ([2, 1, 0], True),
        ([0, 5, 6], True),
        ([0, 3, 6], False),
        ([0, 4, 6], True),
    ],
)
def test_faces_that_share_corners_cross_only_elsewhere(face, crosses):
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, -1, 0], [0.3, 0.3, 0], [0.3, 0.3, -1], [0.3, 0.3, 1]])
    assert crossing_faces(Mesh(vertices, np.array([[0, 1, 2], face]))).tolist() == [crosses] * 2


def test_each_flaw_makes_a_mesh_unsound():
    assert is_sound(BOX) and is_sound(BALL) and crossing_share(BOX) == inward_share(BOX) == 0
    assert not is_sound(Mesh(BOX.vertices, BOX.faces[1:])) and not is_sound(Mesh(BOX.vertices, BOX.faces[:, ::-1]))
    assert not is_sound(joined(BOX, Mesh(BOX.vertices + 0.1, BOX.faces)))
    assert crossing_share(Mesh(BOX.vertices, BOX.faces[[0, *range(12)]])) == pytest.approx(2 / 13)
    top = (BOX.vertices[BOX.faces][..., 1] > 0).all(1, keepdims=True)
    turned = Mesh(BOX.vertices, np.where(top, BOX.faces[:, ::-1], BOX.faces))
    assert inward_share(turned) == pytest.approx(0.75 / 5.5, abs=0.005)


def test_a_hidden_piece_is_no_part_of_the_outer_surface():
    points, _ = outer_points(joined(BOX, Mesh(BOX.vertices / 2, BOX.faces)), 1000)
    assert len(points) == 800 and np.allclose(np.abs(points / [0.75, 0.5, 0.25]).max(1), 1)
