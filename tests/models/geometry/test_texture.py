import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy import ndimage

from tercet.common.errors import UserError
from tercet.datasets.io import Appearance, Material, Texture
from tercet.datasets.render import render_mesh
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.raster import rasterise, sample
from tercet.models.geometry.texture.pack import areas
from tercet.models.geometry.texture.photo import find_view
from tercet.models.geometry.texture.shading import corner_normals, units
from tercet.models.geometry.texture.transfer import Original, Photo, texture_mesh
from tercet.models.geometry.texture.unwrap import unwrap
from tercet.models.geometry.triangles import Mesh, face_normals, spread_points

RED, BLUE = np.eye(3)[[0, 2]]


def ball(subdivisions, radius=1.0):
    made = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(made.vertices), np.array(made.faces))


def box(*extents):
    made = trimesh.creation.box(extents)
    return Mesh(np.array(made.vertices), np.array(made.faces))


def probes(mesh, count=4000):
    """Faces, weights, and the places that they mean."""
    rng = np.random.default_rng(0)
    faces, weights = rng.integers(len(mesh.faces), size=count), rng.dirichlet(np.ones(3), count)
    return faces, weights, np.einsum("nk,nkc->nc", weights, mesh.vertices[mesh.faces[faces]])


def paint(places):
    return 0.5 + 0.4 * np.sin(3 * units(places))


def degrees(one, other):
    return np.degrees(np.arccos((units(one) * units(other)).sum(-1).clip(-1, 1)))


@pytest.mark.parametrize("kind", ["vertex colours", "bytes", "function", "inside out", "cloud", "cloud with normals"])
def test_every_kind_of_colour_and_the_true_normals_reach_the_atlas(kind):
    dense, low, far = ball(4), ball(1, 1.03), np.array([5e5, 4e6, 100])
    points = spread_points(dense, 20_000)[0] if "cloud" in kind else dense.vertices
    faces = None if "cloud" in kind else dense.faces[:, ::-1] if kind == "inside out" else dense.faces
    colors = (paint(points) * 255).astype(np.uint8) if kind == "bytes" else paint(points)
    if kind in ("function", "inside out"):
        colors = lambda at, weights: paint(np.einsum("nk,nkc->nc", weights, points[faces[at]]))  # noqa: E731
    given = Original(points * 7 + far, points if "normals" in kind else None, faces, colors)
    maps = texture_mesh(Mesh(low.vertices * 7 + far, low.faces), given, 128)
    at, weights, places = probes(low)
    assert np.abs(maps.color_at(at, weights) - paint(places)).mean() < 0.006
    assert degrees(maps.normal_at(at, weights), places).mean() < 1.2
    assert maps.filled == 0


@pytest.mark.parametrize("kind", ["mesh", "mixed winding", "cloud"])
def test_each_side_of_a_wall_thinner_than_the_error_keeps_its_colour(kind):
    outer, inner, low = ball(3), ball(3, 0.985), ball(1, 1.04)
    wall = Mesh(np.r_[outer.vertices, inner.vertices], np.r_[outer.faces, inner.faces[:, ::-1] + len(outer.vertices)])
    if kind == "cloud":
        points, normals = spread_points(wall, 20_000)
        given = Original(points, normals, None, np.where((points * normals).sum(1, keepdims=True) > 0, RED, BLUE))
    else:
        faces = wall.faces.copy()
        if kind == "mixed winding":
            faces[: len(outer.faces) : 2] = faces[: len(outer.faces) : 2, ::-1]
        given = Original(wall.vertices, None, faces, np.repeat([RED, BLUE], len(outer.vertices), 0))
    at, weights, places = probes(low)
    assert (np.linalg.norm(places, axis=1) < 0.985).mean() > 0.1  # there the inner side is the nearer
    hollow = Mesh(np.r_[low.vertices, low.vertices * 0.985], np.r_[low.faces, low.faces[:, ::-1] + len(low.vertices)])
    maps = texture_mesh(hollow, given, 128)
    assert maps.color_at(at, weights)[:, 0].min() > 0.9 and maps.color_at(at + 80, weights)[:, 2].min() > 0.9


@pytest.mark.parametrize("cloud", [False, True])
def test_a_hole_is_filled_smoothly_from_all_round_it(cloud):
    dense, low = ball(4), ball(2)
    faces = dense.faces[dense.vertices[dense.faces, 1].min(1) > -0.7]
    used, faces = np.unique(faces, return_inverse=True)
    points = dense.vertices[used]
    given = Original(points, None, None if cloud else faces.reshape(-1, 3), np.where(points[:, :1] > 0, RED, BLUE))
    maps = texture_mesh(low, given, 128)
    at, weights, places = probes(low, 20_000)
    colors = maps.color_at(at, weights)
    assert 0.03 < maps.filled < 0.16  # the hole is 15% of the ball
    assert np.abs(colors[places[:, 1] < -0.99] - [0.5, 0, 0.5]).max() < 0.25  # the nearest point is red or blue
    assert colors[(places[:, 1] < -0.7) & (places[:, 0] > 0.5), 0].min() > 0.8


def test_a_layer_under_the_surface_does_not_show_through():
    skin, core, low = ball(3), ball(3, 0.95), ball(1)
    points, faces = np.r_[core.vertices, skin.vertices], np.r_[core.faces, skin.faces + len(core.vertices)]
    colors = lambda at, weights: np.where(at[:, None] < len(core.faces), BLUE, RED)  # noqa: E731
    assert (texture_mesh(low, Original(points, None, faces, colors), 64).base_color == RED * 255).all()


def test_a_crease_stays_sharp_in_colour_and_shading():
    cube = box(2, 2, 2)
    normals = units(face_normals(cube))
    maps = texture_mesh(cube, Original(cube.vertices, None, cube.faces, lambda at, weights: np.abs(normals[at])), 256)
    at, weights, _ = probes(cube)
    assert degrees(maps.normal_at(at, weights), normals[at]).max() < 1
    assert np.abs(maps.color_at(at, weights) - np.abs(normals[at])).max() < 0.01


def test_no_seam_shows_in_mipmaps():
    mesh = ball(2)
    maps = texture_mesh(mesh, Original(mesh.vertices, None, mesh.faces, paint(mesh.vertices)), 1024)
    at, weights, _ = probes(mesh)
    weights = np.c_[weights[:, :2] / weights[:, :2].sum(1, keepdims=True), np.zeros(len(at))]  # on the edges
    uvs, wanted = (np.einsum("nk,nkc->nc", weights, one[at]) for one in (maps.uvs, paint(mesh.vertices)[mesh.faces]))
    for level, most in enumerate((0.006, 0.01, 0.05)):
        mipmap = np.asarray(Image.fromarray(maps.base_color).reduce(2**level)) / 255
        assert np.quantile(np.abs(sample(mipmap, uvs * len(mipmap)) - wanted), 0.999) < most
    assert maps.base_color.min() > 20  # no texel is left blank


def test_the_atlas_is_well_filled_with_even_texels_and_no_overlap():
    torus = trimesh.creation.torus(0.7, 0.3, 20, 10)
    mesh = Mesh(np.array(torus.vertices), np.array(torus.faces))
    uvs = unwrap(mesh, 1024)
    covered = rasterise(np.pad(uvs * 1024, ((0, 0), (0, 0), (0, 1))), 1024) >= 0
    assert 0 < uvs.min() < uvs.max() < 1 and covered.mean() > 0.6
    assert covered.mean() == pytest.approx(areas(uvs).sum(), abs=0.002)
    density = areas(uvs) / torus.area_faces
    assert density.min() > 0.4 * np.median(density)
    assert ndimage.label(ndimage.binary_dilation(covered))[1] == ndimage.label(covered, np.ones((3, 3)))[1]


def test_normals_are_split_at_sharp_edges_only():
    cube, round_ = box(1, 2, 3), ball(2)
    assert degrees(corner_normals(cube), face_normals(cube)[:, None]).max() < 1e-3
    assert degrees(corner_normals(round_), round_.vertices[round_.faces]).max() < 2


def test_the_normal_map_has_green_up_and_red_right():
    sheet = Mesh(np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    leaning = units(np.array([0.3, 0.5, 1]))
    maps = texture_mesh(sheet, Original(sheet.vertices, np.tile(leaning, (4, 1)), sheet.faces), 64)
    right, down = np.linalg.solve(maps.uvs[0, 1:] - maps.uvs[0, 0], sheet.vertices[1:3])
    wanted = np.array([units(right), -units(down), [0, 0, 1]]) @ leaning
    assert maps.base_color is None and np.abs(maps.normal_map[32, 32] / 127.5 - 1 - wanted).max() < 0.01


def test_a_texture_finer_than_the_atlas_is_averaged():
    sheet = Mesh(np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    texture = Texture("noise", bytes)
    texture.pixels = np.random.default_rng(0).integers(256, size=(512, 512, 3), dtype=np.uint8)
    skin = Appearance([Material(texture=texture)], np.zeros(2, int), sheet.vertices[sheet.faces, :2])
    maps = texture_mesh(sheet, Original(sheet.vertices, None, sheet.faces, skin.color_at), 64)
    assert maps.base_color.std() < 0.6 * 255 * skin.color_at(*probes(sheet)[:2]).std()


@pytest.mark.parametrize("up", ["y", "z"])
def test_a_photograph_lands_on_the_faces_that_it_shows(up):
    body, head = box(2, 0.8, 1), box(0.5, 0.8, 0.5)
    mesh = Mesh(np.r_[body.vertices, head.vertices + [0.6, 0.8, 0.2]], np.r_[body.faces, head.faces + 8])
    normals = units(face_normals(mesh))
    picture = Image.fromarray(render_mesh(*mesh, 400, 50, 25, face_colors=np.abs(normals)))
    photo = np.asarray(picture.crop(picture.getbbox()))
    assert find_view(photo[..., 3], mesh) == (50, 25)
    maps = texture_mesh(Mesh(turn_up(mesh.vertices, "y", up), mesh.faces), Photo(photo, up), 128)
    at, weights, places = probes(mesh)
    colors, front = maps.color_at(at, weights), (normals[at].sum(1) > 0) & (np.abs(places[:, 1] - 0.4) > 1e-6)
    assert (colors.argmax(1) == normals[at].argmax(1))[front].mean() > 0.95
    assert maps.normal_map is None and 0.5 < maps.filled < 0.7 and colors.sum(1).min() > 0.3


def test_faces_without_area_and_lone_specks_give_finite_unit_frames():
    low = ball(1)
    speck = np.array([[2, 0, 0], [2, 1e-7, 0], [2, 0, 1e-7]])
    mesh = Mesh(np.r_[low.vertices, speck], np.r_[low.faces, [[0, 0, 1], [42, 43, 44], [3, 3, 3]]])
    maps = texture_mesh(mesh, Original(mesh.vertices, None, mesh.faces, np.full((45, 3), 0.6)), 64)
    assert np.allclose(np.linalg.norm([maps.normals, maps.tangents[..., :3]], axis=-1), 1)
    assert 0 <= maps.uvs.min() <= maps.uvs.max() <= 1 and (maps.base_color == 153).all()


def test_bad_arguments_are_named():
    mesh = ball(0)
    for size in (8, 100_000):
        with pytest.raises(UserError, match="64 to 8192"):
            texture_mesh(mesh, Original(mesh.vertices, None, mesh.faces), size)
    for colors, cause in ((np.ones((3, 3)), "shape"), (np.full((12, 3), 200.0), "0..1"), (max, "needs faces")):
        with pytest.raises(UserError, match=cause):
            Original(mesh.vertices, colors=colors)
