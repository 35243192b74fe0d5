import tracemalloc

import numpy as np
import pytest
import trimesh
from solids import BALL, BOX, as_mesh, cloud, joined

from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.closing.mend import mend
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.closing.surfels import cloud_surfels
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.distances import distances_to
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.simplify.quads import favour_quads, pair_triangles
from tercet.models.geometry.triangles import Mesh, inside_out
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


def test_a_real_hole_stays_open_and_an_unseen_side_may():
    mesh = Remesher(scanned(RING), 300, None).compact()
    assert solid(mesh).euler_number == 0 and 270 <= len(mesh.faces) <= 300
    left_open = trimesh.Trimesh(*Remesher(scanned(BOX), None, False).compact())
    assert not left_open.is_watertight and left_open.area == pytest.approx(5.5 - 0.75, rel=0.05)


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


def box(sides, centre=(0, 0, 0)):
    return as_mesh(trimesh.creation.box(sides).apply_translation(centre))


def test_a_cavity_and_the_part_in_it_stay_and_only_a_buried_piece_goes():
    ball = as_mesh(trimesh.creation.icosphere(1, 0.2))
    case = [box([1.8] * 3), inside_out(box([1.2] * 3)), ball]
    remesher = Remesher(joined(*case, box([0.2] * 3, [0.75, 0, 0])), None, None)
    mesh = remesher.compact()
    assert solid(mesh).volume == pytest.approx(1.8**3 - 1.2**3 + solid(ball).volume, rel=1e-3)
    assert remesher.buried == pytest.approx(0.24 / (0.24 + sum(trimesh.Trimesh(*one).area for one in case)), rel=0.1)
    assert remesher.distance(mesh) < 1e-4 < 0.01 < remesher.distance(case[0])


@pytest.mark.parametrize("ceiling", [True, False])
def test_a_room_faces_inwards_and_keeps_its_furniture(ceiling):
    walls = inside_out(box([1.8, 1, 1.6]))
    if not ceiling:
        walls = Mesh(walls.vertices, walls.faces[(walls.vertices[walls.faces][..., 1] < 0).any(1)])
    room = joined(walls, box([0.4] * 3, [0.3, -0.3, 0]), box([0.2] * 3, [-0.5, 0, 0]))
    mesh = Remesher(room, None, True).compact()
    assert solid(inside_out(mesh)).volume == pytest.approx(1.8 * 1.6 - 0.4**3 - 0.2**3, rel=1e-3)


def test_no_lid_buries_what_an_open_crate_holds_and_a_model_that_is_inside_out_is_turned():
    crate, apple = box([1, 1, 1]), box([0.3] * 3, [0, -0.2, 0])
    crate = Mesh(crate.vertices, crate.faces[(crate.vertices[crate.faces][..., 1] < 0).any(1)])
    assert solid(Remesher(joined(crate, apple), None, True).compact()).volume == pytest.approx(0.027, abs=0.005)
    turned = inside_out(joined(BOX, box([0.2] * 3, [0, 0.8, 0])))
    assert solid(Remesher(turned, None, None).compact()).volume == pytest.approx(0.758, rel=1e-3)


@pytest.mark.parametrize("faces", [None, 500])
@pytest.mark.parametrize("kind", ["rod", "far apart", "on a plane", "antenna"])
def test_small_and_slender_parts_keep_their_own_shape(kind, faces):
    rod = as_mesh(trimesh.creation.cylinder(0.001, 1.8, 24))
    bead = as_mesh(trimesh.creation.icosphere(2, 0.004))
    plane = as_mesh(trimesh.creation.box([1.8, 0.02, 1.8]).subdivide().subdivide().apply_translation([0, -0.1, 0]))
    small, rest = {
        "rod": (rod, []),
        "far apart": (bead, [Mesh(bead.vertices + [1.8, 0, 0], bead.faces)]),
        "on a plane": (bead, [plane]),
        "antenna": (rod, [box([1, 1, 0.2], [0, 0, -0.9])]),
    }[kind]
    given = joined(small, *rest)
    mesh = Remesher(given, faces, None).compact()
    places = trimesh.Trimesh(*small).triangles_center
    assert is_sound(mesh) and len(mesh.faces) <= len(given.faces)
    assert np.quantile(distances_to(mesh, places[places[:, 2] > -0.7])[0], 0.9) < 1e-4


def test_a_huge_budget_costs_no_more_than_the_input_needs():
    Remesher(BOX, 100, None).compact()  # compiles
    remesher = Remesher(BOX, 2_000_000, None)
    tracemalloc.start()
    assert len(remesher.compact().faces) == 12
    assert tracemalloc.get_traced_memory()[1] < 2e8
    tracemalloc.stop()


@pytest.mark.parametrize(("bore", "noise"), [(0.06, 0), (0.11, 0.001)])  # a thick wall, and one thinner than a spacing
def test_a_pipe_keeps_a_bore_that_cannot_be_seen_into(bore, noise):
    pipe, rng = trimesh.creation.annulus(bore, 0.12, 1.8, 48), np.random.default_rng(0)
    points = cloud(as_mesh(pipe), 12_000)[0] + rng.normal(0, noise, (12_000, 3))
    made = solid(Remesher(cloud_surfels(points), 400, None).compact())
    assert made.euler_number == 0 and made.volume == pytest.approx(pipe.volume, rel=0.15)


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
