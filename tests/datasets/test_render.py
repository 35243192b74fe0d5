import numpy as np
import pytest
import trimesh
from PIL import Image

from tercet.datasets.render import palette, render_mesh, render_points, save_sheet

RED, BLUE = (1.0, 0, 0), (0, 0, 1.0)


def test_a_sphere_covers_the_area_of_its_disc():
    sphere = trimesh.creation.icosphere(4)
    image = render_mesh(sphere.vertices + 5e6, sphere.faces, size=100)
    assert (image[..., 3] > 0).sum() == pytest.approx(np.pi * 48**2, rel=0.01)


@pytest.mark.parametrize("azimuth, channel", [(0, 0), (180, 2)])
def test_the_nearer_surface_hides_the_farther(azimuth, channel):
    triangle = np.array([[-1.0, -1, 0], [1, -1, 0], [0, 1, 0]])
    vertices, colors = np.concatenate([triangle + (0, 0, 1), triangle]), np.array([RED, BLUE])
    mesh = render_mesh(vertices, np.arange(6).reshape(2, 3), 33, azimuth, 0, face_colors=colors)
    cloud = render_points(np.array([[0, 0, 1.0], [0, 0, 0]]), colors, 33, azimuth, 0)
    assert mesh[16, 16, :3].argmax() == cloud[16, 16, :3].argmax() == channel


@pytest.mark.parametrize("up", "xyz")
def test_up_is_at_the_top(up):
    points = np.stack([np.eye(3)["xyz".index(up)], np.zeros(3)])
    image = render_points(points, np.array([RED, BLUE]), 32, up=up)
    assert image[:8, :, 0].any() and image[24:, :, 2].any() and not image[:8, :, 2].any()


def test_a_wireframe_darkens_edges_only():
    box = trimesh.creation.box()
    plain, wired = (render_mesh(box.vertices, box.faces, wireframe=wire) for wire in (False, True))
    assert 0.01 < (plain != wired).any(-1).mean() < 0.1


def test_a_sheet_is_white_where_nothing_was_drawn(tmp_path):
    nothing = render_mesh(np.zeros((0, 3)), np.zeros((0, 3), int), 16)
    save_sheet(tmp_path / "sheet.png", [[nothing, render_points(np.zeros((1, 3)), size=16)], [nothing]], ["a", "b"])
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (52, 32, 3) and (sheet[20:, :16] == 255).all() and (sheet[20:36, 16:] < 255).any()


def test_palette_depends_on_the_id_alone():
    np.testing.assert_array_equal(palette([7, 3, -1])[0], palette([7])[0])
    assert len(np.unique(palette(np.arange(-1, 50)), axis=0)) == 51
