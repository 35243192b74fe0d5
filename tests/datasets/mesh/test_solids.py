import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from solids import BOX, as_mesh, joined

from tercet.common.config.schedules import Clock
from tercet.datasets.mesh import DataConfig, index_folder, open_source
from tercet.datasets.mesh.config import SampleConfig
from tercet.datasets.mesh.solids import SolidDataset
from tercet.models.geometry.interior import depths_in
from tercet.models.geometry.triangles import Mesh, inside_out
from tercet.models.mesh.completion.grid import Box, cell_centres


@pytest.fixture(scope="module")
def wedges(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wedges")
    (folder / "train").mkdir()
    trimesh.convex.convex_hull(np.random.default_rng(0).normal(size=(12, 3)) * [3, 2, 1]).export(folder / "train/a.obj")
    config = DataConfig(path=[str(folder)])
    data = SolidDataset(
        open_source(config, "train", [index_folder(folder, config.read)]), SampleConfig(data=config), True
    )
    data.update_step(Clock())
    return data


@settings(max_examples=25)
@given(epoch=st.integers(0, 10**6))
def test_labels_points_and_free_space_agree_with_the_posed_solid(wedges, epoch):
    example = wedges[epoch, 0]
    shape, whole = example.shape, example.whole
    solid, box = trimesh.Trimesh(shape.vertices, shape.faces), Box.around(shape.points, shape.around.support)

    def heights(points):  # over a convex solid
        return (points @ solid.face_normals.T - (solid.triangles_center * solid.face_normals).sum(1)).max(1)

    assert solid.volume > 0 and np.median(np.abs(heights(shape.points))) < 0.02
    outside = heights(box.to_points(whole["places"]))
    clear = np.abs(outside) > 0.005
    assert np.mean((whole["depths"] < 0)[clear] == (outside > 0)[clear]) > 0.99
    free = whole["grid"][..., 7].ravel() == 1
    assert free.any() == bool(len(shape.around.cameras))
    assert np.sum(heights(box.to_points(cell_centres(32)[free])) < -0.03) <= 0.02 * free.sum()
    assert np.array_equal(wedges[epoch, 0].whole["grid"], whole["grid"])


@pytest.mark.parametrize("flaw", ["none", "turned", "no bottom", "a piece inside"])
def test_depths_are_those_of_the_solid_that_a_flawed_mesh_stands_for(flaw):
    mesh = {
        "none": BOX,
        "turned": inside_out(BOX),
        "no bottom": Mesh(BOX.vertices, BOX.faces[(BOX.vertices[BOX.faces][..., 1] > 0).any(1)]),
        "a piece inside": joined(BOX, as_mesh(trimesh.creation.box([0.3] * 3))),
    }[flaw]
    points = np.random.default_rng(0).uniform([-1, -0.2, -0.5], [1, 0.8, 0.5], (500, 3))
    beyond = np.abs(points) - [0.75, 0.5, 0.25]
    expected = -np.linalg.norm(beyond.clip(0), axis=1) - beyond.max(1).clip(max=0)
    np.testing.assert_allclose(depths_in(mesh, points).depths, expected, atol=0.01)
