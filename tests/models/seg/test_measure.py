"""Shapes of known size, seen by the simulated scanner with its noise."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from tercet.common.errors import UserError
from tercet.datasets.io import turn_up
from tercet.datasets.scanner import scan_mesh
from tercet.models.seg.measure import measure
from tercet.models.seg.segmentation import COLUMNS, Segmentation, Source

AROUND = np.array(
    [[1, 0.7, 0.2], [-0.6, 0.7, 0.9], [-0.5, 0.7, -0.9], [-1, -0.7, -0.2], [0.6, -0.7, -0.9], [0.5, -0.7, 0.9]]
)


def scanned(mesh, count=4000, noise=0.002):
    cameras = mesh.bounds.mean(0) + 2 * mesh.scale * AROUND
    return scan_mesh(mesh.vertices, mesh.faces, np.random.default_rng(0), count, cameras, noise, 0).points


def arched_strip(radius, angle, width):
    turns, sides = np.meshgrid(np.linspace(0, angle, 60), [-width / 2, width / 2], indexing="ij")
    vertices = np.stack([radius * np.cos(turns), sides, radius * np.sin(turns)], 2).reshape(-1, 3)
    return trimesh.Trimesh(vertices, (2 * np.arange(59)[:, None, None] + [[0, 1, 2], [1, 3, 2]]).reshape(-1, 3))


SOLIDS = {
    "box": (trimesh.creation.box([0.08, 0.12, 0.25]), [0.25, 0.12, 0.08]),
    "can": (trimesh.creation.cylinder(0.04, 0.2, sections=64), [0.2, 0.08, 0.08]),
    "ball": (trimesh.creation.icosphere(4, 0.05), [0.1, 0.1, 0.1]),
}


@pytest.mark.parametrize("count", [1500, 20000])
@pytest.mark.parametrize("tilt", [0, 35])
@pytest.mark.parametrize("name", SOLIDS)
def test_a_solid_is_measured_within_five_percent(name, tilt, count):
    mesh, sides = SOLIDS[name]
    turn = Rotation.from_euler("xz", [tilt, 25], degrees=True).as_matrix()
    found = measure(scanned(mesh, count) @ turn.T + (5e5, 4e6, 300))
    assert [*found.sides, found.length, found.area, found.hull_volume] == pytest.approx(
        [*sides, sides[0], mesh.area, mesh.volume], rel=0.05
    )
    assert found.centre == pytest.approx([5e5, 4e6, 300], abs=0.003)
    assert name == "ball" or found.tilt == pytest.approx(tilt, abs=2)


@pytest.mark.parametrize(
    "angle, width, gap", [(np.pi, 0.06, False), (4.5, 0.04, False), (2, 0.1, False), (np.pi, 0.06, True)]
)
def test_a_bent_leaf_is_measured_along_itself(angle, width, gap):
    points = scanned(arched_strip(0.2, angle, width), 1500)
    found = measure(points[np.abs(points[:, 0]) > 0.02] if gap else points)
    assert found.length == pytest.approx(0.2 * angle, rel=0.03)
    assert found.area == pytest.approx((0.2 * angle - 0.04 * gap) * width, rel=0.05)


@pytest.mark.parametrize(
    "points", [np.ones((1, 3)), np.eye(3), np.outer(np.arange(50.0), [1, 0, 0]), np.zeros((40, 3))]
)
def test_points_without_a_surface_are_measured_too(points):
    found = measure(points)
    assert np.isfinite(np.hstack([*found[:2], *found[3:]])).all() and found.hull_volume == 0
    assert found.length == pytest.approx(np.linalg.norm(points - points[0], axis=1).max(), rel=0.02)


@pytest.mark.parametrize("up", "zy")
def test_a_result_gives_heights_over_the_ground_in_the_files_own_axes(up):
    rng = np.random.default_rng(0)
    table = np.column_stack([rng.uniform(-0.4, 0.4, (8000, 2)), rng.normal(0, 0.001, 8000)])
    box = scanned(SOLIDS["box"][0], 1500)
    points = np.vstack([table, box + (0.1, 0, 0.125), box + (0.1, 0, 0.375)]) * 1000 + (0, 0, 700)
    instances = np.repeat([-1, 1, 0], [8000, 1500, 1500])
    found = Segmentation((instances >= 0) * 1, instances, np.array([1, 1]), np.array([0.9, 0.8]))
    with pytest.raises(UserError, match="predict"):
        found.measurements()
    found.source = Source(turn_up(points, "z", up), turn_up(np.eye(3), up, "z"), ["table", "box"])
    upper, lower = found.measurements()
    assert list(upper) == COLUMNS and (upper["class"], upper["points"], lower["id"]) == ("box", 1500, 1)
    heights = [row[key] for row in (upper, lower) for key in ("height", "base_height", up)]
    assert heights == pytest.approx([500, 250, 1075, 250, 0, 825], abs=4)
