import numpy as np
import pytest
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from table_top import CAMERA, box, scan, solids

from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.completion.balance import balanced_centres
from tercet.models.geometry.completion.ground import find_ground
from tercet.models.geometry.completion.objects import Completer
from tercet.models.geometry.convex import convex_pieces, mass_properties
from tercet.models.geometry.triangles import Mesh, spread_points


def as_mesh(solid):
    return Mesh(np.array(solid.vertices), np.array(solid.faces))


def gap(mesh, other):
    return nearest(build_tree(other), spread_points(mesh, 1000)[0]).distances.mean()


def test_objects_seen_from_one_side_come_out_whole_hollow_and_stacked():
    points, _, instances = scan()
    completer, made = Completer(points, instances, 0.0005, np.zeros(3)), {}
    (view,) = completer.views
    assert np.dot(*(place / np.linalg.norm(place) for place in (view.camera, CAMERA))) > np.cos(np.radians(15))
    for number in completer.order(4):
        made[number] = completer.complete(number)
        completer.place(number, made[number].mesh)
    for number, solid in enumerate(solids().values()):
        mesh, truth = made[number].mesh, as_mesh(solid)
        assert is_sound(mesh) and max(gap(mesh, truth), gap(truth, mesh)) < 0.002
        assert mesh.vertices[:, 2].min() == pytest.approx(solid.bounds[0, 2], abs=0.0015)
        assert mass_properties(mesh)[0] == pytest.approx(solid.volume, rel=0.5 if number == 2 else 0.12)
    assert [made[number].below for number in range(4)] == [None, 0, None, None]


@pytest.mark.parametrize("angles", [(0, 0, 0), (125, 10, 0), (180, 0, 0), (90, 0, 30)])
def test_the_ground_faces_its_objects_however_the_scan_is_turned(angles):
    turn = Rotation.from_euler("xyz", angles, degrees=True)
    ground = find_ground(turn.apply(scan()[0] + (0, 0, 2)), np.array([0, 0, 1.0]))
    assert ground.normal == pytest.approx(turn.apply([0, 0, 1]), abs=0.002) and abs(ground.offset - 2) < 0.001


def test_convex_pieces_cover_a_bowl_and_leave_it_hollow():
    bowl = as_mesh(solids()["bowl"])
    hulls = [ConvexHull(piece).equations for piece in convex_pieces(bowl)]

    def covered(points):
        return np.any([(points @ hull[:, :3].T + hull[:, 3] < 1e-9).all(1) for hull in hulls], axis=0)

    inside = np.random.default_rng(0).uniform((-0.025, -0.025, 0.022), (0.025, 0.025, 0.06), (200, 3))
    assert covered(spread_points(bowl, 500)[0]).mean() > 0.99 and not covered(inside + (0.06, -0.08, 0)).any()
    assert len(convex_pieces(as_mesh(solids()["can"]))) == 1


def test_mass_properties_are_trimeshs():
    solid = solids()["bowl"].apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    volume, centre, inertia = mass_properties(as_mesh(solid))
    assert volume == pytest.approx(solid.volume) and centre == pytest.approx(solid.center_mass)
    assert inertia == pytest.approx(solid.moment_inertia, rel=1e-6)


def test_only_a_box_that_would_topple_has_its_mass_moved_over_what_holds_it():
    lower = as_mesh(box((0.2, 0.2, 0.05), (0, 0, 0)))
    for x, low, high in ((0.0, 0, 0), (0.11, 0.07, 0.095)):  # the edge is at 0.1
        centres = balanced_centres([lower, as_mesh(box((0.16, 0.1, 0.05), (x, 0, 0.05)))], [0, 0], 0.004)
        assert low - 1e-9 <= centres[1][0] <= high + 1e-9 and centres[0] == pytest.approx([0, 0, 0.025])
