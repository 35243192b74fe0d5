import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree
from solids import BALL, BOX, cloud

from tercet.models.geometry.blocks import BLOCK
from tercet.models.geometry.triangles import sample_surface
from tercet.models.mesh import Mesh
from tercet.models.mesh.proposals.columns import CREASE_BESIDE, EDGE_SUPPORT, FACE_SUPPORT, FLAT_BESIDE
from tercet.models.mesh.proposals.support import (
    HINGES,
    edge_support,
    face_support,
    mark_covered,
    new_coverage,
)
from tercet.models.mesh.proposals.surface import analyse_surface
from tercet.models.mesh.sequence.grid import unit_to_grid


@pytest.mark.parametrize("with_normals", [True, False])
def test_the_corners_of_a_turned_box_are_proposed(with_normals):
    turned = Mesh(BOX.vertices @ trimesh.transformations.euler_matrix(0.3, 0.5, 0.7)[:3, :3], BOX.faces)
    points, normals = cloud(turned)
    surface = analyse_surface(points, normals if with_normals else None, 256, 700)
    assert cKDTree(surface.proposals[:, :3]).query(unit_to_grid(turned.vertices, 256))[0].max() < 0.9
    assert len(surface.proposals) <= 12 and surface.spacing == pytest.approx(128 * (5.5 / 4096) ** 0.5, rel=0.1)
    outwards = ((surface.points[:3] - 128) * surface.points[3:]).sum(0) > 0
    assert outwards.mean() > 0.97


@pytest.mark.parametrize("count", [500, 2048])
def test_a_smooth_surface_gets_proposals_all_over(count):
    points, normals = cloud(BALL, count)
    proposals = analyse_surface(points, normals, 256, 700).proposals[:, :3]
    assert cKDTree(proposals).query(unit_to_grid(points, 256))[0].max() < 60


def test_both_sides_of_a_sheet_share_their_corners():
    sheet = Mesh(np.array([[-0.9, -0.9, 0], [0.9, -0.9, 0], [0, 0.9, 0]]), np.array([[0, 1, 2], [0, 2, 1]]))
    surface = analyse_surface(*cloud(sheet), 256, 700)
    assert cKDTree(surface.proposals[:, :3]).query(unit_to_grid(sheet.vertices, 256))[0].max() < 6 * surface.spacing
    assert len(surface.proposals) < 6 and surface.spacing == pytest.approx(128 * (3.24 / 4096) ** 0.5, rel=0.1)


def test_support_counts_the_points_on_a_face():
    points, normals, face = sample_surface(*BOX, 4001, np.random.default_rng(0))
    surface = analyse_surface(points, normals, 256, 700)
    coverage, out = new_coverage(surface), np.zeros(FACE_SUPPORT, np.float32)
    a, b, c = map(tuple, unit_to_grid(BOX.vertices, 256)[BOX.faces[0]])
    assert face_support(surface, coverage, a, b, c, out) == (0, (face == 0).sum(), 0)
    assert face_support(surface, coverage, a, c, b, out)[0] > 8  # inside out
    assert face_support(surface, coverage, a, b, (128.0, 128.0, 128.0), out)[0] > 8  # through the air
    assert mark_covered(surface, coverage, a, b, c) >= (face == 0).sum()
    assert face_support(surface, coverage, a, b, c, out)[1] == 0


@pytest.mark.parametrize("signed", [True, False])
def test_culling_by_blocks_changes_no_support(signed):
    points, normals = cloud(BALL, 1501)
    surface, rng = analyse_surface(points, normals if signed else None, 256, 700), np.random.default_rng(0)
    everywhere = surface.blocks.copy()
    everywhere[3:, : surface.points.shape[1] // BLOCK] = 1000
    sides = [(some, new_coverage(some)) for some in (surface, surface._replace(blocks=everywhere))]
    places = surface.points[:3, : surface.size].T.astype(np.float64)
    for around in cKDTree(places).query(places[rng.integers(len(places), size=200)], 40)[1]:
        a, b, c = map(tuple, places[rng.choice(around, 3, replace=False)])
        results = np.zeros((2, FACE_SUPPORT + EDGE_SUPPORT + 1), np.float32)
        for out, side in zip(results, sides, strict=True):
            face_support(*side, a, b, c, out)
            edge_support(*side, a, b, out[FACE_SUPPORT:], np.zeros((HINGES, 4)))
            out[-1] = mark_covered(*side, a, b, c)
        # A box may leave out the far corner of the strip beside an edge, which these four count.
        kept = np.delete(results, [FLAT_BESIDE, CREASE_BESIDE, FLAT_BESIDE + 3, CREASE_BESIDE + 3, -1], 1)
        np.testing.assert_allclose(kept[0], kept[1], atol=1e-5)
        sides[1][1].cover[:] = sides[0][1].cover
    assert sides[0][1].cover.mean() > 0.3
