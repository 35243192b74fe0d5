import numpy as np
import pytest
import trimesh

from tercet.common.errors import DataError
from tercet.datasets.shapes import CLASSES, PARTS, make_shape


def members(name, count=12):
    return [make_shape(name, np.random.default_rng(seed)) for seed in range(count)]


@pytest.mark.parametrize("name", CLASSES)
def test_every_piece_is_an_outward_solid_and_survives_a_128_bin_grid(name):
    for vertices, faces, _ in members(name):
        assert 16 <= len(faces) <= 300
        assert vertices[:, 1].min() == 0
        mesh = trimesh.Trimesh(vertices, faces, process=False)
        for piece in trimesh.graph.connected_components(mesh.face_adjacency):
            assert np.linalg.det(vertices[faces[piece]]).sum() > 0
        snapped = np.round((vertices - vertices.min(0)) / np.ptp(vertices, axis=0).max() * 127)
        welded = trimesh.Trimesh(snapped, faces)
        assert len(welded.vertices) == len(vertices)
        assert welded.is_watertight and welded.is_winding_consistent


@pytest.mark.parametrize("name", CLASSES)
def test_no_face_lies_on_another(name):
    weights = np.random.default_rng(0).dirichlet([1, 1, 1], 8)
    for vertices, faces, _ in members(name, 6):
        corners = vertices[faces] / np.ptp(vertices, axis=0).max()
        edges = corners[:, 1:] - corners[:, :1]
        frames = np.concatenate([edges, trimesh.unitize(np.cross(edges[:, 0], edges[:, 1]))[:, None]], axis=1)
        probes = (weights @ corners).reshape(-1, 3)
        u, v, height = np.moveaxis((probes[None] - corners[:, :1]) @ np.linalg.inv(frames), -1, 0)
        on_face = (np.abs(height) < 1e-9) & (u > 0) & (v > 0) & (u + v < 1)
        assert (on_face.sum(0) == 1).all()


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_is_varied_and_uses_all_its_parts(name):
    shapes = members(name, 30)
    assert set(np.concatenate([shape.face_parts for shape in shapes])) == set(range(len(PARTS[name])))
    assert all(len(set(shape.face_parts)) >= 2 for shape in shapes)
    assert len({len(shape.faces) for shape in shapes}) >= 3


def test_a_seed_fixes_the_shape():
    np.testing.assert_array_equal(members("chair", 1)[0].vertices, members("chair", 1)[0].vertices)


def test_an_unknown_class_lists_the_known_ones():
    with pytest.raises(DataError, match="chair"):
        make_shape("throne", np.random.default_rng(0))
