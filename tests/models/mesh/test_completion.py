"""The shipped completion network, on shapes whose whole is known."""

import numpy as np
import pytest
import trimesh
from solids import BOX, as_mesh, cloud, joined

import tercet
from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.triangles import Mesh, convex_hull
from tercet.models.mesh.features import feature_scores
from tercet.models.mesh.metrics import outer_distances

CAMERA = np.array([[2.5, 2.5, 3.0]])


def upright(shape):
    return Mesh(np.array(shape.vertices)[:, [1, 2, 0]], np.array(shape.faces))


CAN = upright(trimesh.creation.cylinder(0.4, 1.0, 48))
BOWL = upright(
    trimesh.creation.revolve(
        [[0, 0], [0.4, 0], [0.7, 0.25], [0.8, 0.6], [0.76, 0.6], [0.66, 0.27], [0.39, 0.04], [0, 0.04]]
    )
)


@pytest.fixture(scope="module")
def predictor():
    return tercet.load("pretrained/mesh", predict={"route": "classical"})


def volume(result):
    assert is_sound(result.mesh)
    return trimesh.Trimesh(*result.mesh).volume


def scanned(mesh, count, views=CAMERA):
    return scan_mesh(*mesh, np.random.default_rng(0), count, views, strays=0).points


@pytest.mark.parametrize("known", [{}, {"support": -0.5, "cameras": CAMERA}])
def test_one_view_of_a_can_gives_the_whole_can(predictor, known):
    points = scanned(CAN, 2000)
    result = predictor.predict(points, **known)
    assert result.route == "completion+classical" and 0.3 < result.unseen < 0.7
    assert volume(result) == pytest.approx(np.pi * 0.16, rel=0.12)
    assert outer_distances(result.mesh, CAN)[0] < 0.5 * outer_distances(convex_hull(points), CAN)[0]


@pytest.mark.parametrize(("views", "count"), [(CAMERA, 3000), (8, 12_000)])
def test_a_box_comes_back_as_a_box(predictor, views, count):
    scans = [scan_mesh(*BOX, np.random.default_rng(seed), count, views, strays=0) for seed in range(5)]
    results = [predictor.predict(scan.points, support=-0.5) for scan in scans]
    faces = [len(result.faces) for result in results]
    assert min(faces) == 12 and np.median(faces) <= 16  # the noise leaves some a spare vertex or two
    assert [*map(volume, results)] == pytest.approx([0.75] * 5, rel=0.04)


def test_a_bowl_stays_hollow(predictor):
    result = predictor.predict(scanned(BOWL, 3000), support=0.0, cameras=CAMERA)
    assert volume(result) < 0.3 * trimesh.Trimesh(*BOWL).convex_hull.volume
    assert outer_distances(result.mesh, BOWL)[0] < 0.012 and result.vertices[:, 1].max() < 0.64


def test_a_fin_with_no_thickness_survives(predictor):
    corners = np.array([[-0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, 0.9, 0], [-0.5, 0.9, 0]])
    finned = joined(BOX, Mesh(corners, np.array([[0, 1, 2], [0, 2, 3]])))
    result = predictor.predict(scanned(finned, 8000, 8))
    assert volume(result) == pytest.approx(0.75, rel=0.05) and outer_distances(result.mesh, finned)[1] < 0.02


def test_the_air_between_slim_legs_stays_air_in_a_scan_from_all_round(predictor):
    def block(sides, centre):
        return as_mesh(trimesh.creation.box(sides).apply_translation(centre))

    legs = [block([0.04, 0.5, 0.04], [x, 0.25, z]) for x in (-0.22, 0.22) for z in (-0.22, 0.22)]
    chair = joined(*legs, block([0.5, 0.04, 0.5], [0, 0.52, 0]), block([0.5, 0.5, 0.04], [0, 0.79, -0.23]))
    result = predictor.predict(scanned(chair, 12_000, 8))
    assert is_sound(result.mesh) and outer_distances(result.mesh, chair)[0] < 0.003


def test_a_low_cone_seen_from_above_is_a_solid_and_no_terrain(predictor):
    result = predictor.predict(scanned(upright(trimesh.creation.cone(0.9, 0.6)), 8000, 8))
    assert volume(result) == pytest.approx(np.pi * 0.81 * 0.6 / 3, rel=0.08)


def test_neither_the_up_axis_nor_the_signs_of_the_normals_decide_what_is_inside(predictor):
    on_its_side = scanned(CAN, 6000, 8)[:, [2, 0, 1]]
    assert volume(predictor.predict(on_its_side)) == pytest.approx(np.pi * 0.16, rel=0.08)  # its end is guessed
    points, normals = cloud(CAN, 5000)
    towards_one_camera = normals * np.sign(((CAMERA - points) * normals).sum(1, keepdims=True))
    assert volume(predictor.predict(points, towards_one_camera)) == pytest.approx(np.pi * 0.16, rel=0.03)


def test_the_decoder_cannot_win_with_a_hollow_skin():
    can = upright(trimesh.creation.cylinder(0.1, 0.4, 48))
    points, normals = cloud(can, 3500)
    towards_one_camera = normals * np.sign(((CAMERA - points) * normals).sum(1, keepdims=True))
    result = tercet.load("pretrained/mesh").predict(points, towards_one_camera)
    assert volume(result) == pytest.approx(np.pi * 0.004, rel=0.03)


def test_a_noisy_pipe_whose_wall_is_thinner_than_its_points_are_apart_keeps_its_bore(predictor):
    pipe = trimesh.creation.annulus(0.9, 1.0, 60, 48)
    points = cloud(as_mesh(pipe), 20_000)[0] + np.random.default_rng(0).normal(0, 0.02, (20_000, 3))
    assert volume(predictor.predict(points)) == pytest.approx(pipe.volume, rel=0.2)


def test_faces_may_be_floats_only_if_they_are_whole(predictor):
    assert len(predictor.predict(BOX.vertices, faces=BOX.faces.astype(float)).faces) == 12
    with pytest.raises(ValueError, match="whole numbers"):
        predictor.predict(BOX.vertices, faces=BOX.faces * 0.9)
    with pytest.raises(ValueError, match="cameras must be"):
        predictor.predict(cloud(BOX)[0], cameras=np.zeros(4))


def test_corners_and_creases_count_where_they_were_seen():
    divided = as_mesh(trimesh.Trimesh(*BOX).subdivide())
    assert feature_scores(divided, BOX) == {"corners": 1, "creases": 1}
    two = joined(BOX, Mesh(BOX.vertices + [3, 0, 0], BOX.faces))
    assert feature_scores(BOX, two) == pytest.approx({"corners": 2 / 3, "creases": 2 / 3})
    assert feature_scores(BOX, two, cloud(BOX)[0]) == {"corners": 1, "creases": 1}
