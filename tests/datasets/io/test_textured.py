import numpy as np
import pytest
import trimesh

from benchmarks import clients
from tercet.common.errors import DataError
from tercet.datasets import io
from tercet.datasets.io.textured import companions
from tercet.models.geometry.simplify.quads import pair_triangles
from tercet.models.geometry.texture.shading import units
from tercet.models.geometry.texture.transfer import Original, texture_mesh
from tercet.models.geometry.triangles import Mesh, is_watertight


def paint(places):
    return 0.5 + 0.4 * np.sin(2 * units(places))


def bumps(places):
    return units(units(places) + 0.35 * np.sin(4 * units(places)[..., [1, 2, 0]]))


@pytest.fixture(scope="module")
def asset():
    dense, low = (trimesh.creation.icosphere(level) for level in (4, 1))
    mesh, points = Mesh(np.array(low.vertices), np.array(low.faces)), np.array(dense.vertices)
    return mesh, texture_mesh(mesh, Original(points, bumps(points), dense.faces, paint(points)), 256)


@pytest.mark.parametrize("name", ["a.glb", "a.obj", "-s 1 #ü\n.obj", "a.ply"])
@pytest.mark.parametrize("offset", [0, 4e6])
def test_the_file_is_closed_and_has_the_colour(asset, tmp_path, name, offset):
    (vertices, faces), maps = asset
    io.write_textured(tmp_path / name, vertices + offset, faces, maps)
    assert set(tmp_path.iterdir()) == {tmp_path / name, *companions(tmp_path / name)}
    read = io.read_geometry(tmp_path / name)
    assert is_watertight(Mesh(read.points, read.faces)) and not read.warnings
    assert np.abs(read.points[read.faces] - offset - vertices[faces]).max() < 1e-6
    assert np.abs(read.colors - paint(read.points - offset)).max() < (0.06 if name == "a.ply" else 0.02)


@pytest.mark.parametrize("suffix", ["glb", "obj"])
def test_trimesh_finds_the_same_colours(asset, tmp_path, suffix):
    io.write_textured(tmp_path / f"a.{suffix}", *asset[0], asset[1])
    read = trimesh.load(tmp_path / f"a.{suffix}", force="mesh", process=False)
    assert np.abs(read.visual.to_color().vertex_colors[:, :3] / 255 - paint(read.vertices)).max() < 0.03


def test_quads_keep_their_texture(asset, tmp_path):
    mesh, maps = asset
    io.write_textured(tmp_path / "a.obj", *mesh, maps, pair_triangles(mesh))
    lines = [line.split() for line in (tmp_path / "a.obj").read_text().splitlines()]
    assert sum(line[0] == "f" and len(line) == 5 for line in lines) > 20
    read = io.read_geometry(tmp_path / "a.obj")
    middles = read.appearance.color_at(np.arange(80), np.full((80, 3), 1 / 3))
    assert is_watertight(Mesh(read.points, read.faces))
    assert np.abs(middles - paint(read.points[read.faces].mean(1))).max() < 0.02


def test_stl_is_refused(asset, tmp_path):
    with pytest.raises(DataError, match="colour is written as"):
        io.write_textured(tmp_path / "a.stl", *asset[0], asset[1])


@pytest.mark.skipif(not clients.has_validator(), reason="needs node and `npm install --prefix .venv gltf-validator`")
def test_khronos_finds_no_fault(asset, tmp_path):
    mesh, maps = asset
    broken = Mesh(mesh.vertices + 4e6, np.r_[mesh.faces[9:], [[0, 0, 1]]])
    io.write_textured(tmp_path / "a.glb", *mesh, maps)
    io.write_textured(
        tmp_path / "b.glb", *broken, texture_mesh(broken, Original(broken.vertices, None, broken.faces), 64)
    )
    (tmp_path / "c.glb").write_bytes((tmp_path / "a.glb").read_bytes().replace(b'"VEC4"', b'"VEC3"'))
    good, bare, spoilt = clients.validate(sorted(tmp_path.iterdir()))
    assert [one["numErrors"] + one["numWarnings"] for one in (good, bare)] == [0, 0] and spoilt["numErrors"]


@pytest.mark.skipif(not clients.has_blender(), reason="needs Blender, with NumPy in its Python")
def test_blender_shades_both_formats_as_the_original(asset, tmp_path):
    files = [tmp_path / "a.glb", tmp_path / "my scan.obj"]
    for file in files:
        io.write_textured(file, *asset[0], asset[1])
    view = {"centre": [0, 0, 0], "radius": 1, "towards": [0, 0, 1], "size": 48}
    found = clients.blender([{"file": file, "render": f"{file}.npz", **view} for file in files])
    assert found == [{"faces": 80, "images": [[256, 256]] * 2}] * 2
    y, x = (np.mgrid[:48, :48] + 0.5) / 24 - 1
    inner = x**2 + y**2 < 0.5
    places = np.stack([x[inner], -y[inner], np.sqrt(0.9 - x[inner] ** 2 - y[inner] ** 2)], 1)
    for file in files:
        seen = np.load(f"{file}.npz")
        mapped, plain = ((seen[name][inner, :3] * bumps(places)).sum(1).mean() for name in ("Normal", "Plain"))
        assert mapped > np.cos(np.radians(2)) and plain < np.cos(np.radians(15))
        assert np.abs(seen["Base Color"][inner, :3] ** (1 / 2.2) - paint(places)).mean() < 0.015
