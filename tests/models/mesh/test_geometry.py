import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree

from datasets.surface import sample_surface
from models.errors import ModelError
from models.mesh import Mesh, metrics
from models.mesh.blocks import BLOCK, block_boxes, nearest_neighbours
from models.mesh.cleanup import clean
from models.mesh.decimate import decimate
from models.mesh.evidence import EDGE_EVIDENCE, FACE_EVIDENCE, HINGES, mark_covered, new_survey, weigh_edge, weigh_face
from models.mesh.grid import unit_to_grid
from models.mesh.images import frame_image
from models.mesh.scaffold import build_scaffold


def as_mesh(shape):
    return Mesh(np.array(shape.vertices), np.array(shape.faces))


BOX = as_mesh(trimesh.creation.box([1.5, 1.0, 0.5]))
BALL = as_mesh(trimesh.creation.icosphere(4, 0.9))


def cloud(mesh, count=4096):
    return sample_surface(*mesh, count, np.random.default_rng(0))[:2]


@pytest.mark.parametrize("with_normals", [True, False])
def test_the_corners_of_a_turned_box_are_proposed(with_normals):
    turned = Mesh(BOX.vertices @ trimesh.transformations.euler_matrix(0.3, 0.5, 0.7)[:3, :3], BOX.faces)
    points, normals = cloud(turned)
    scaffold = build_scaffold(points, normals if with_normals else None, 256, 700)
    assert cKDTree(scaffold.proposals[:, :3]).query(unit_to_grid(turned.vertices, 256))[0].max() < 0.9
    assert len(scaffold.proposals) <= 12 and scaffold.spacing == pytest.approx(128 * (5.5 / 4096) ** 0.5, rel=0.1)
    outwards = ((scaffold.points[:3] - 128) * scaffold.points[3:]).sum(0) > 0
    assert outwards.mean() > 0.97


@pytest.mark.parametrize("count", [500, 2048])
def test_a_smooth_surface_gets_proposals_all_over(count):
    points, normals = cloud(BALL, count)
    proposals = build_scaffold(points, normals, 256, 700).proposals[:, :3]
    assert cKDTree(proposals).query(unit_to_grid(points, 256))[0].max() < 60


def test_both_sides_of_a_sheet_share_their_corners():
    sheet = Mesh(np.array([[-0.9, -0.9, 0], [0.9, -0.9, 0], [0, 0.9, 0]]), np.array([[0, 1, 2], [0, 2, 1]]))
    scaffold = build_scaffold(*cloud(sheet), 256, 700)
    assert cKDTree(scaffold.proposals[:, :3]).query(unit_to_grid(sheet.vertices, 256))[0].max() < 6 * scaffold.spacing
    assert len(scaffold.proposals) < 6 and scaffold.spacing == pytest.approx(128 * (3.24 / 4096) ** 0.5, rel=0.1)


def test_evidence_counts_the_points_on_a_face():
    points, normals, face = sample_surface(*BOX, 4001, np.random.default_rng(0))
    scaffold = build_scaffold(points, normals, 256, 700)
    survey, out = new_survey(scaffold), np.zeros(FACE_EVIDENCE, np.float32)
    a, b, c = map(tuple, unit_to_grid(BOX.vertices, 256)[BOX.faces[0]])
    assert weigh_face(scaffold, survey, a, b, c, out) == (0, (face == 0).sum(), 0)
    assert weigh_face(scaffold, survey, a, c, b, out)[0] > 8  # inside out
    assert weigh_face(scaffold, survey, a, b, (128.0, 128.0, 128.0), out)[0] > 8  # through the air
    assert mark_covered(scaffold, survey, a, b, c) >= (face == 0).sum()
    assert weigh_face(scaffold, survey, a, b, c, out)[1] == 0


@pytest.mark.parametrize("signed", [True, False])
def test_culling_by_blocks_changes_no_evidence(signed):
    points, normals = cloud(BALL, 1501)
    scaffold, rng = build_scaffold(points, normals if signed else None, 256, 700), np.random.default_rng(0)
    everywhere = scaffold.blocks.copy()
    everywhere[3:, : scaffold.points.shape[1] // BLOCK] = 1000
    sides = [(some, new_survey(some)) for some in (scaffold, scaffold._replace(blocks=everywhere))]
    places = scaffold.points[:3, : scaffold.size].T.astype(np.float64)
    for around in cKDTree(places).query(places[rng.integers(len(places), size=200)], 40)[1]:
        a, b, c = map(tuple, places[rng.choice(around, 3, replace=False)])
        results = np.zeros((2, FACE_EVIDENCE + EDGE_EVIDENCE + 1), np.float32)
        for out, side in zip(results, sides, strict=True):
            weigh_face(*side, a, b, c, out)
            weigh_edge(*side, a, b, out[FACE_EVIDENCE:], np.zeros((HINGES, 4)))
            out[-1] = mark_covered(*side, a, b, c)
        # A box may leave out the far corner of the strip beside an edge, which these four count.
        kept = np.delete(results, [13, 14, 16, 17, -1], 1)
        np.testing.assert_allclose(kept[0], kept[1], atol=1e-5)
        sides[1][1].cover[:] = sides[0][1].cover
    assert sides[0][1].cover.mean() > 0.3


@pytest.mark.parametrize("count", [16, 17, 100])
def test_neighbours_in_a_small_cloud_are_exact(count):
    points = cloud(BOX, count)[0] * 128
    assert np.array_equal(
        nearest_neighbours(points, block_boxes(points), 16)[:, :3], cKDTree(points).query(points, 3)[1]
    )
    assert nearest_neighbours(points, block_boxes(points), 16).max() == count - 1


def test_neighbours_agree_with_an_exact_search():
    points = cloud(BOX, 3001)[0]
    points = points[cKDTree(points, 16).indices] * 128
    found, exact = nearest_neighbours(points, block_boxes(points), 12), cKDTree(points).query(points, 12)[1]
    assert (found[:, None] == exact[..., None]).any(2).mean() > 0.95 and (found[:, 0] == np.arange(3001)).all()


def test_distances_match_a_brute_force_search():
    rng = np.random.default_rng(0)
    mesh, points = Mesh(rng.normal(size=(60, 3)), np.arange(60).reshape(20, 3)), 2 * rng.normal(size=(200, 3))
    pairs = np.tile(mesh.vertices[mesh.faces], (200, 1, 1)), np.repeat(points, 20, 0)
    expected = np.linalg.norm(trimesh.triangles.closest_point(*pairs) - pairs[1], axis=1).reshape(200, 20).min(1)
    np.testing.assert_allclose(metrics.distances_to(mesh, points)[0], expected, atol=1e-9)


def test_scores_worked_by_hand():
    square = Mesh(np.array([[0, 0, 0], [3, 0, 0], [3, 4, 0], [0, 4, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    scores = metrics.compare(Mesh(square.vertices + [0, 0, 0.5], square.faces), square)
    assert scores == pytest.approx(
        {"chamfer": 0.1, "hausdorff": 0.1, "normal_consistency": 1, "faces": 2, "watertight": 0}
    )
    # Half of the truth is missing; its points lie a third of the height, 2.4, from the diagonal.
    assert metrics.compare(Mesh(square.vertices, square.faces[:1]), square)["chamfer"] == pytest.approx(0.04, rel=0.02)
    assert metrics.compare(Mesh(square.vertices, square.faces[:0]), square)["chamfer"] == 1


def test_watertight_needs_closed_and_consistent_faces():
    flipped = np.concatenate([BOX.faces[:1, ::-1], BOX.faces[1:]])
    loose = Mesh(BOX.vertices[BOX.faces].reshape(-1, 3), np.arange(36).reshape(12, 3))
    meshes = [
        BOX,
        loose,
        metrics.convex_hull(cloud(BALL, 99)[0]),
        Mesh(BOX.vertices, BOX.faces[1:]),
        Mesh(BOX.vertices, flipped),
    ]
    assert list(map(metrics.is_watertight, meshes)) == [True, True, True, False, False]


def test_decimation_keeps_the_shape_within_its_budget():
    box = decimate(as_mesh(trimesh.Trimesh(*BOX).subdivide().subdivide()), 12)
    assert len(box.faces) == 12 and metrics.compare(box, BOX)["chamfer"] < 1e-3
    ball = decimate(BALL, 200)
    assert (
        190 <= len(ball.faces) <= 200 and metrics.is_watertight(ball) and metrics.compare(ball, BALL)["chamfer"] < 0.004
    )


def test_clean_up_closes_holes_only_on_the_input_and_drops_scraps():
    vertices = np.concatenate([BOX.vertices, 2 + 0.01 * np.eye(3)])
    holed = Mesh(vertices, np.concatenate([BOX.faces[metrics.face_normals(BOX)[:, 1] <= 0], [[8, 9, 10]]]))
    mended, done = clean(holed, lambda patch: True)
    assert done == {"scrap_faces_dropped": 1, "holes_filled": 1} and trimesh.Trimesh(*mended).volume == pytest.approx(
        0.75
    )
    assert len(clean(holed, lambda patch: False)[0].faces) == 10


def test_alpha_and_a_plain_background_give_one_framing():
    cutout, photo = np.zeros((60, 90, 4), np.uint8), np.full((200, 100, 3), (30, 160, 40), np.uint8)
    cutout[10:50, 60:80], photo[100:140, 20:40] = (90, 90, 200, 255), (90, 90, 200)
    framed = frame_image(cutout, 22)
    assert np.array_equal(framed, frame_image(photo, 22))
    assert framed[11, 11].tolist() == [90, 90, 200] and framed[11, 2].tolist() == [255] * 3
    with pytest.raises(ModelError, match="nothing but its background"):
        frame_image(photo[:50], 22)
