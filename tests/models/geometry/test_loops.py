from collections import Counter

import numpy as np
import pytest
import trimesh
from mesh_examples import SMALL, TOKENIZER
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tercet.datasets import io
from tercet.datasets.mesh.predictions import read_input
from tercet.datasets.mesh.results import write_result
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.triangles import Mesh, face_normals
from tercet.models.mesh import MeshModel, MeshPredictor, PredictConfig


def predictor(**settings):
    return MeshPredictor(
        MeshModel(SMALL, TOKENIZER), PredictConfig(route="classical", quads=True, **settings), 1024, 16
    )


def edges_of(polygons):
    return np.array([(ids[k - 1], ids[k]) for ids in polygons for k in range(len(ids))])


def regular_share(polygons):
    return np.mean(np.array(list(Counter(edges_of(polygons)[:, 0]).values())) == 4)


def test_loops_run_round_a_ring_and_through_its_hole(tmp_path):
    ring = trimesh.creation.torus(1, 0.35, 60, 30)
    ring.vertices[:, 2] *= 1 + 0.2 * ring.vertices[:, 0] + 0.1 * np.sin(3 * ring.vertices[:, 1] + ring.vertices[:, 2])
    result = predictor(faces=1200).predict(ring.vertices, faces=ring.faces)
    write_result(tmp_path / "ring.obj", result)
    back = io.read_geometry(tmp_path / "ring.obj")
    assert result.route == "loops" and 1000 < len(back.faces) <= 1200 and is_sound(Mesh(back.points, back.faces))
    assert (
        (back.polygon_sizes == 4).mean() > 0.98 and regular_share(result.polygons) > 0.88 and result.distance < 1.2e-3
    )
    start, end = result.vertices[edges_of(result.polygons).T]
    round_it = np.cross([0, 0, 1], start + end)
    cosines = (
        np.abs(((end - start) * round_it).sum(1))
        / np.linalg.norm(end - start, axis=1)
        / np.linalg.norm(round_it, axis=1)
    )
    assert np.mean((cosines > 0.94) | (cosines < 0.34)) > 0.8  # within 20 degrees of either; by chance, 0.44


def test_a_symmetric_shape_is_mirrored_exactly_wherever_it_stands_and_finer_at_its_nose():
    ball = trimesh.creation.icosphere(4)
    x, y, z = ball.vertices.T
    nose = np.exp(-20 * (x**2 + (y - 0.6) ** 2 + (z - 0.8) ** 2))
    points = ball.vertices * (1 + 0.5 * nose + 0.2 * y * z + 0.2 * z)[:, None] * (0.7, 1, 1.3)
    turn = Rotation.from_euler("xyz", (20, 30, 40), degrees=True)
    result = predictor(faces=1000).predict(turn.apply(points) + 5, faces=ball.faces)
    vertices = turn.inv().apply(result.vertices - 5)
    assert result.mirrors == 1 and is_sound(result.mesh)
    assert cKDTree(vertices).query(vertices * (-1, 1, 1))[0].max() < 1e-3
    areas = np.linalg.norm(face_normals(result.mesh), axis=1)
    on_nose = np.linalg.norm(vertices[result.faces].mean(1) - points[nose.argmax()], axis=1) < 0.5
    assert areas[on_nose].mean() < 0.8 * areas.mean()


def test_creases_become_edges_and_a_sheet_stays_open():
    can = trimesh.creation.cylinder(1, 2, sections=300)
    result = predictor(faces=1000).predict(can.vertices, faces=can.faces)
    made = trimesh.Trimesh(*result.mesh)
    slopes = np.abs(made.face_normals[:, 2])
    assert result.route == "loops" and is_sound(result.mesh)
    assert np.average((slopes < 0.1) | (slopes > 0.99), weights=made.area_faces) > 0.95

    ball = trimesh.creation.icosphere(4)
    cap = predictor(faces=600, closed=False).predict(ball.vertices, faces=ball.faces[ball.triangles_center[:, 1] > 0.3])
    assert cap.route == "loops" and not cap.closed and not cap.crossing and cap.distance < 1e-3


@pytest.mark.parametrize(("budget", "is_kept"), [(None, True), (400, True), (100, False)])
def test_an_artists_quads_stay_within_the_budget(tmp_path, budget, is_kept):
    round_it, through = np.meshgrid(np.arange(16) * np.pi / 8, np.arange(8) * np.pi / 4, indexing="ij")
    radii = 1 + 0.3 * np.cos(through)
    points = np.stack([radii * np.cos(round_it), radii * np.sin(round_it), 0.3 * np.sin(through)], 2).reshape(-1, 3)
    ids = np.arange(128).reshape(16, 8)
    quads = np.stack([ids, np.roll(ids, -1, 0), np.roll(ids, (-1, -1), (0, 1)), np.roll(ids, -1, 1)], 2).reshape(-1, 4)
    io.write_mesh(tmp_path / "ring.obj", points, quads[:, :3], quads.tolist())
    result = predictor(faces=budget).predict(**read_input(tmp_path / "ring.obj", False, io.ReadOptions()))
    own = cKDTree(points).query(result.vertices)[1]
    assert ([own[ids].tolist() for ids in result.polygons] == quads.tolist()) == is_kept
    assert len(result.faces) <= (budget or 256)
    if is_kept:
        from_triangles = predictor(faces=budget).predict(result.vertices, faces=result.faces)
        assert set(map(frozenset, from_triangles.polygons)) == set(map(frozenset, result.polygons))
