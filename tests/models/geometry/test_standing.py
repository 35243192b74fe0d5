"""Level ground, convex pieces, and bodies that stand."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from table_top import CAMERA, box, scan, solids

from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.convex import convex_pieces, mass_properties
from tercet.models.geometry.standing import make_bodies
from tercet.models.geometry.support import find_planes, find_support
from tercet.models.geometry.triangles import Mesh, spread_points
from tercet.models.geometry.viewpoint import camera_frame_up, find_viewpoint


def as_mesh(solid):
    return Mesh(np.array(solid.vertices), np.array(solid.faces))


TABLE = as_mesh(box((1, 1, 0.02), (0, 0, -0.02)))


@pytest.mark.parametrize("angles", [(0, 0, 0), (125, 10, 0), (180, 0, 0), (90, 0, 30)])
def test_the_support_faces_its_objects_however_the_scan_is_turned(angles):
    turn = Rotation.from_euler("xyz", angles, degrees=True)
    plane = find_support(turn.apply(scan()[0] + (0, 0, 2)))
    assert plane.normal == pytest.approx(turn.apply([0, 0, 1]), abs=0.002) and abs(plane.offset - 2) < 0.001


def test_a_larger_wall_is_one_more_plane_and_not_the_support():
    wall = np.random.default_rng(0).uniform((-1, 0.3, 0), (1, 0.301, 1), (30_000, 3))
    points = np.vstack([scan()[0], wall])
    assert [np.abs(plane.normal).argmax() for plane in find_planes(points)[:2]] == [1, 2]
    assert find_support(points, np.array([0, 0.1, 1.0])).normal[2] > 0.9999


def test_one_view_gives_its_camera_away_and_a_scan_from_all_round_does_not():
    points = scan()[0]
    axes = Pinhole.looking_at(CAMERA, np.zeros(3), 1, (1, 1), up="z").axes
    assert camera_frame_up((points - CAMERA) @ axes).tolist() == [0, -1, 0]
    assert camera_frame_up(points) is None and camera_frame_up(points + (0, 0, 0.75)) is None
    found = find_viewpoint(points)
    assert trimesh.unitize(found) @ trimesh.unitize(CAMERA) > np.cos(np.radians(20))
    whole = trimesh.sample.sample_surface(trimesh.util.concatenate(list(solids().values())), 9000, seed=0)[0]
    assert find_viewpoint(whole) is None


@pytest.mark.parametrize("radii, height", [((0.04, 0.04), 0.1), ((0.035, 0.07), 0.06)])
def test_convex_pieces_cover_a_vessel_and_leave_it_hollow_down_to_its_floor(radii, height):
    foot, rim = radii
    profile = [(0, 0), (foot, 0), (rim, height), (rim - 0.004, height), (foot - 0.004, 0.004), (0, 0.004)]
    vessel = as_mesh(trimesh.creation.revolve(np.array(profile)))
    hulls = [ConvexHull(piece).equations for piece in convex_pieces(vessel)]

    def covered(points):
        return np.any([(points @ hull[:, :3].T + hull[:, 3] < 1e-7).all(1) for hull in hulls], axis=0)

    inside = np.random.default_rng(0).uniform((-0.02, -0.02, 0.005), (0.02, 0.02, height), (500, 3))
    assert covered(spread_points(vessel, 500)[0]).mean() > 0.99 and not covered(inside).any()
    assert len(convex_pieces(as_mesh(solids()["can"]))) == 1


def test_mass_properties_are_trimeshs():
    solid = solids()["bowl"].apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    volume, centre, inertia = mass_properties(as_mesh(solid))
    assert volume == pytest.approx(solid.volume) and centre == pytest.approx(solid.center_mass)
    assert inertia == pytest.approx(solid.moment_inertia, rel=1e-6)


def test_only_a_box_that_would_topple_has_its_mass_moved_over_what_holds_it():
    lower = as_mesh(box((0.2, 0.2, 0.1), (0, 0, 0)))  # too tall for a pad to reach the table
    for x, low, high in ((0.0, 0, 0), (0.11, 0.06, 0.095)):  # the edge is at 0.1
        _, under, over = make_bodies([TABLE], [lower, as_mesh(box((0.16, 0.1, 0.05), (x, 0, 0.1)))])
        assert low - 1e-9 <= over.centre[0] <= high + 1e-9 and under.centre == pytest.approx([0, 0, 0.05])


def test_bodies_that_overlap_or_hover_come_out_touching():
    sunk, beside, hovering = ((0, 0, -0.004), (0.09, 0, 0), (0, 0, 0.102))
    bodies = make_bodies([TABLE], [as_mesh(box((0.1, 0.1, 0.1), place)) for place in (sunk, beside, hovering)])
    corners = [np.concatenate([piece.corners for piece in body.pieces]) for body in bodies[1:]]
    assert corners[0][:, 2].min() == pytest.approx(0, abs=1e-6) and corners[1][:, 0].min() > 0.05 - 1e-6
    assert corners[2][:, 2].min() == pytest.approx(0.096, abs=1e-6) and set(bodies[3].holders) >= {1}
