import numpy as np
import pytest
import trimesh
from solids import BALL, BOX, as_mesh, cloud, joined

from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.closing.mend import mend
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.closing.surfels import cloud_surfels
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.simplify.quads import favour_quads, pair_triangles
from tercet.models.geometry.triangles import Mesh
from tercet.models.mesh.metrics import compare

RING = as_mesh(
    trimesh.creation.torus(0.65, 0.25).apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0]))
)


def scanned(mesh, count=8000, seed=0):
    return cloud_surfels(scan_mesh(*mesh, np.random.default_rng(seed), count, strays=0).points)


def solid(mesh):
    """As trimesh sees it, after checking that it is sound."""
    seen = trimesh.Trimesh(*mesh)
    assert seen.is_volume and is_sound(mesh)
    return seen


def terrain(side=40):
    x, z = np.meshgrid(*[np.linspace(-0.9, 0.9, side)] * 2)
    corner = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corner + [0, side, 1], corner + [1, side, side + 1]])
    return Mesh(np.stack([x, 0.15 * np.sin(4 * x) * np.cos(3 * z), z], 2).reshape(-1, 3), faces)


@pytest.mark.parametrize("faces", [None, 300])
def test_a_noisy_box_with_no_underside_comes_back_as_a_box(faces):
    counts = []
    for seed in range(5):
        remesher = Remesher(scanned(BOX, 30_000, seed), faces, None)
        mesh = remesher.compact()
        assert solid(mesh).volume == pytest.approx(0.75, rel=0.02)
        assert np.linalg.norm(BOX.vertices[:, None] - mesh.vertices, axis=2).min(1).max() < 0.03
        assert remesher.unseen == pytest.approx(0.75 / 5.5, abs=0.04)
        counts.append(len(mesh.faces))
    # One scan gives 12 to 34 faces, by its noise and the processor's rounding.
    assert np.median(counts) <= 24 and max(counts) <= 40


def test_a_scan_that_lies_on_its_side_is_doubted():
    points = scanned(BOX).points
    assert not Remesher(cloud_surfels(points), 100, None).warnings
    assert "data.up" in Remesher(cloud_surfels(points[:, [2, 0, 1]]), 100, None).warnings[0]


def test_a_real_hole_stays_open_and_an_unseen_side_may():
    mesh = Remesher(scanned(RING), 300, None).compact()
    assert solid(mesh).euler_number == 0 and 270 <= len(mesh.faces) <= 300
    left_open = trimesh.Trimesh(*Remesher(scanned(BOX), None, False).compact())
    assert not left_open.is_watertight and left_open.area == pytest.approx(5.5 - 0.75, rel=0.05)


def test_a_fin_with_no_thickness_survives():
    fin = Mesh(
        np.array([[-0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, 0.9, 0], [-0.5, 0.9, 0]]), np.array([[0, 1, 2], [0, 2, 3]])
    )
    mesh = Remesher(scanned(joined(BOX, fin)), 100, None).compact()
    assert solid(mesh).euler_number == 2 and compare(mesh, joined(BOX, fin))["hausdorff"] < 0.02


@pytest.mark.parametrize("given", ["scan", "mesh"])
def test_a_terrain_stays_open_unless_a_solid_is_asked_for(given):
    land = terrain()
    surface = scanned(land) if given == "scan" else land
    mesh = Remesher(surface, 400, None).compact()
    seen = trimesh.Trimesh(*mesh)
    assert (
        seen.euler_number == 1
        and seen.area_faces[seen.face_normals[:, 1] < 0].sum() < 1e-3 * seen.area
        and not crossing_faces(mesh).any()
    )
    assert compare(mesh, land)["chamfer"] < 0.001 and len(mesh.faces) <= 400
    solid(Remesher(surface, 400, True).compact())


def test_a_low_cone_seen_from_above_is_a_solid_and_no_terrain():
    cone = as_mesh(trimesh.creation.cone(0.9, 0.6))
    mesh = Remesher(scanned(Mesh(cone.vertices[:, [1, 2, 0]], cone.faces)), 100, None).compact()
    assert solid(mesh).volume == pytest.approx(np.pi * 0.81 * 0.6 / 3, rel=0.05)


def test_a_dense_ball_is_fitted_and_its_distance_is_the_true_one():
    remesher = Remesher(BALL, 320, None)
    mesh, inscribed = remesher.compact(), as_mesh(trimesh.creation.icosphere(2, 0.9))
    assert len(solid(mesh).faces) == 320 and compare(mesh, BALL)["chamfer"] < 0.3 * compare(inscribed, BALL)["chamfer"]
    assert remesher.distance(mesh) == pytest.approx(compare(mesh, BALL)["chamfer"], rel=0.03)
    shrunk = Mesh(BALL.vertices * 0.99, BALL.faces)  # far less than the distance between the points
    assert Remesher(cloud_surfels(*cloud(BALL)), None, False).distance(shrunk) == pytest.approx(0.005 / 3**0.5, rel=0.1)


@pytest.mark.parametrize("faces", [4, 30, 100])
def test_a_budget_holds_whatever_the_holes_and_pieces(faces):
    small = as_mesh(trimesh.creation.torus(0.12, 0.04, 12, 6))
    rings = joined(
        *(Mesh(small.vertices + [x, y, x * y], small.faces) for x in (-0.8, -0.3, 0.3, 0.8) for y in (-0.6, 0, 0.6))
    )
    assert len(solid(Remesher(rings, faces, None).compact()).faces) <= faces


@pytest.mark.parametrize("flaw", ["turned", "doubled", "open", "hidden", "overlapping", "touching", "pierced"])
def test_flawed_boxes_are_mended_to_their_outer_surface(flaw):
    (vertices, faces), cube = BOX, as_mesh(trimesh.creation.box().subdivide())
    pierced = np.where((cube.vertices == [0, 0.5, 0]).all(1, keepdims=True), [0.1, -0.7, 0.2], cube.vertices)
    mesh, volume = {
        "turned": (Mesh(vertices, np.vstack([faces[:8, ::-1], faces[8:]])), 0.75),
        "doubled": (Mesh(vertices, np.vstack([faces, faces[:, ::-1]])), 0.75),
        "open": (Mesh(vertices, faces[(vertices[faces][..., 1] > 0).any(1)]), 0.75),
        "hidden": (joined(BOX, Mesh(vertices / 2, faces)), 0.75),
        "overlapping": (joined(BOX, Mesh(vertices + 0.25, faces)), 1.5 - 1.25 * 0.75 * 0.25),
        "touching": (joined(BOX, Mesh(vertices + [0, 1, 0.5], faces)), 1.5),
        "pierced": (Mesh(pierced, cube.faces), None),
    }[flaw]
    mended = solid(mend(mesh))
    np.testing.assert_allclose(mended.bounds, [mesh.vertices.min(0), mesh.vertices.max(0)], atol=0.005)
    assert volume is None or mended.volume == pytest.approx(volume, rel=0.01)


def test_a_dense_soup_gets_a_skin_without_its_inside():
    rng = np.random.default_rng(0)
    corners = BALL.vertices[BALL.faces] + rng.normal(0, 1e-3, (len(BALL.faces), 3, 3))
    soup = joined(
        Mesh(corners.reshape(-1, 3), rng.permuted(np.arange(BALL.faces.size).reshape(-1, 3), axis=1)),
        BOX._replace(vertices=BOX.vertices / 2),
    )
    mesh = Remesher(soup, 500, None).compact()
    assert solid(mesh).euler_number == 2 and compare(mesh, BALL)["chamfer"] < 0.001


def test_quads_are_the_sides_of_a_box_and_cover_any_mesh_exactly():
    assert sorted(np.ptp(BOX.vertices[quad], axis=0).min() for quad in pair_triangles(BOX) if len(quad) == 4) == [0] * 6
    mesh = favour_quads(Remesher(RING, 400, None).compact(), 0.01)
    polygons = pair_triangles(mesh)
    fans = [[corners[0], *corners[k : k + 2]] for corners in polygons for k in range(1, len(corners) - 1)]
    assert solid(Mesh(mesh.vertices, np.array(fans))).volume == pytest.approx(solid(mesh).volume)
    assert len(fans) == len(mesh.faces) and np.mean([len(corners) == 4 for corners in polygons]) > 0.7
