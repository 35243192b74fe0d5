"""Mesh readers against trimesh's and plyfile's writers, and against files worked out by hand."""

import base64
import json
import struct

import numpy as np
import plyfile
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from tercet.common.errors import DataError
from tercet.datasets.io import describe, read_geometry, write_mesh
from tercet.datasets.io.polygons import triangulate

U_SHAPE = np.array([(0, 0), (4, 0), (4, 4), (3, 4), (3, 1), (1, 1), (1, 4), (0, 4)], float)
SPHERE = trimesh.creation.icosphere(1).apply_scale([1, 2, 3]).apply_translation([5, -1, 0.25])
SQUARE = "v 0 0 0\nv 2 0 0\nv 2 1 0\nv 0 1 0\nf 1 2 3 4\n"


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_geometry(path)


def signed_areas(points, faces):
    a, b, c = points[faces].transpose(1, 0, 2)
    return np.cross(b - a, c - a)[:, 2] / 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.obj", {}),
        ("a.PLY", {"encoding": "ascii"}),
        ("a.ply", {"encoding": "binary"}),
        ("é è.Stl", {}),
        ("a.stl", {"file_type": "stl_ascii"}),
        ("a.off", {}),
        ("a.glb", {}),
        ("a.gltf", {}),
    ],
)
def test_files_written_by_trimesh(tmp_path, name, options):
    SPHERE.export(tmp_path / name, **options)
    mesh = read_geometry(tmp_path / name)
    assert mesh.kind == "mesh"
    np.testing.assert_allclose(mesh.points[mesh.faces], SPHERE.triangles, atol=1e-5)


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "glb"])
@pytest.mark.parametrize("offset", [0, 5_432_100.123])
def test_written_meshes_open_in_trimesh_and_keep_their_millimetres(tmp_path, suffix, offset):
    path = tmp_path / f"out.{suffix}"
    write_mesh(path, SPHERE.vertices + offset, SPHERE.faces)
    ours, theirs = read_geometry(path), trimesh.load(path, force="mesh", process=False)
    for triangles in (ours.points[ours.faces], theirs.triangles):
        np.testing.assert_allclose(triangles, SPHERE.triangles + offset, rtol=0, atol=1e-5)


@pytest.mark.parametrize("start", range(8))
@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
def test_a_concave_polygon_keeps_its_area(tmp_path, suffix, start):
    rows, order = [f"{x} {y} 0\n" for x, y in U_SHAPE], np.roll(np.arange(8), start)
    face = " ".join(map(str, order))
    header = "ply\nformat ascii 1.0\nelement vertex 8\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    text = {
        "obj": "".join(f"v {row}" for row in rows) + "f " + " ".join(map(str, order + 1)),
        "off": f"OFF8 1 0\n{''.join(rows)}8 {face} 255 0 0\n",
        "ply": f"{header}element face 1\nproperty list uchar int vertex_index\nend_header\n{''.join(rows)}8 {face}\n",
    }[suffix]
    mesh = read(tmp_path, f"u.{suffix}", text)
    areas = signed_areas(mesh.points, mesh.faces)
    assert areas.sum() == 10 and (areas > 0).all()


@given(st.lists(st.integers(1, 20), min_size=4, max_size=40), st.booleans())
def test_star_shaped_polygons_are_covered_exactly_once(radii, clockwise):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) * (-1 if clockwise else 1)
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles), 0 * angles], 1)
    x, y = points[:, 0], points[:, 1]
    shoelace = (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2
    areas = signed_areas(points, triangulate(points, np.arange(len(radii)), np.array([len(radii)])))
    assert len(areas) == len(radii) - 2
    assert areas.sum() == pytest.approx(shoelace) and np.abs(areas).sum() == pytest.approx(abs(shoelace))


def test_a_polygon_with_a_bridged_hole():
    ring = [(0, 0), (4, 0), (4, 4), (0, 4), (0, 0), (1, 1), (1, 3), (3, 3), (3, 1), (1, 1)]
    points = np.pad(np.array(ring, float), [(0, 0), (0, 1)])
    assert np.abs(signed_areas(points, triangulate(points, np.arange(10), np.array([10])))).sum() == 12


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + SQUARE.replace("\n", "\r\n").encode(),
        SQUARE.encode("utf-16"),
        SQUARE.replace("\n", "\r").replace(" ", "\t"),
        ("# caf\xe9\nmtllib gone.mtl\nusemtl \xe9\n" + SQUARE).encode("latin-1"),
        "mtllib C:\\models\\\n" + SQUARE.replace("f 1 2", "  f 1 \\\n 2"),
        SQUARE.replace("f 1 2 3 4", "vt 0 0\nvn 0 0 1\nf 1/1/1 2//1 3/1 4 # quad"),
        SQUARE.replace("f 1 2 3 4", "f -4 -3 -2 -1\nv 9 9 9"),
        SQUARE.replace("v 2 0 0", "v 2,0 0,0 0,0 1,0"),
        SQUARE + "v nan nan nan\nl 1 2\n",
    ],
)
def test_obj_as_it_is_really_saved(tmp_path, content):
    mesh = read(tmp_path, "a.obj", content)
    assert mesh.points[mesh.faces].tolist() == [[[0, 0, 0], [2, 0, 0], [2, 1, 0]], [[0, 0, 0], [2, 1, 0], [0, 1, 0]]]


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}])
def test_ply_with_mixed_polygons_and_other_elements(tmp_path, options):
    vertices = np.array([(0, 0, 0), (2, 0, 0), (2, 1, 0), (0, 1, 0), (1, 3, 0)], [(axis, "f8") for axis in "xyz"])
    faces = np.array([(7, [3, 2, 4], 1), (8, [0, 1, 2, 3], 2)], [("flags", "u2"), ("vertex_indices", "O"), ("q", "f4")])
    camera = np.array([(1.5,)], [("focal", "f4")])
    parts = [plyfile.PlyElement.describe(*pair) for pair in ((camera, "camera"), (vertices, "vertex"), (faces, "face"))]
    plyfile.PlyData(parts, comments=["cafe"], **options).write(tmp_path / "a.ply")
    content = (tmp_path / "a.ply").read_bytes().replace(b"cafe", b"caf\xe9")
    assert read(tmp_path, "b.ply", content).faces.tolist() == [[3, 2, 4], [0, 1, 2], [0, 2, 3]]


def test_a_binary_stl_may_start_with_solid(tmp_path):
    content = b"solid by an exporter".ljust(80) + SPHERE.export(file_type="stl")[80:]
    assert len(read(tmp_path, "a.stl", content).faces) == len(SPHERE.faces)


def test_scene_transforms_nest_and_a_mirror_keeps_faces_outward(tmp_path):
    scene, box = trimesh.Scene(), trimesh.creation.box([1, 2, 3])
    scene.graph.update("parent", matrix=trimesh.transformations.translation_matrix([10, 0, 0]))
    scene.add_geometry(box, node_name="child", parent_node_name="parent", transform=np.diag([-2.0, 1, 1, 1]))
    scene.export(tmp_path / "a.glb")
    mesh = read_geometry(tmp_path / "a.glb")
    assert (mesh.points.min(0).tolist(), mesh.points.max(0).tolist()) == ([9, -1, -1.5], [11, 1, 1.5])
    assert trimesh.Trimesh(mesh.points, mesh.faces, process=False).volume == pytest.approx(12)


def gltf(**changes):
    data = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]], "<f4").tobytes()
    tree = {
        "nodes": [{"mesh": 0, "rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [2, 1, 1], "translation": [0, 0, 7]}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 5}]}],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"}],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "buffers": [{"uri": "data:;base64," + base64.b64encode(data).decode()}],
    }
    return json.dumps(tree | changes)


def test_a_gltf_strip_under_rotation_and_scale(tmp_path):
    mesh = read(tmp_path, "a.gltf", gltf())
    np.testing.assert_allclose(mesh.points, [[0, 0, 7], [0, 2, 7], [-1, 0, 7], [-1, 2, 7]], atol=1e-12)
    np.testing.assert_allclose(signed_areas(mesh.points, mesh.faces), [1, 1])


PLY_HEAD = (
    "ply\nformat binary_little_endian 1.0\nelement vertex {}\nproperty float x\nproperty float y\nproperty float z\n"
)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", "", "is empty"),
        ("a.obj", "just some words", "no vertex"),
        ("a.obj", "v 1 2 3\n", "single point"),
        ("a.obj", "v 0 0 0\nv 1 1 1\nv 2 2 2\nf 1 2 3\n", "zero area"),
        ("a.obj", SQUARE + "f 1 2 9\n", "not among"),
        ("a.obj", SQUARE + "f 0 1 2\n", "not among"),
        ("a.obj", SQUARE + "f 1 2", "truncated"),
        ("a.obj", SQUARE + "v 1 2", "truncated"),
        ("a.obj", SQUARE.replace("v 2 0 0", "v nan 0 0"), "NaN"),
        ("a.obj", b"\x89PNG\r\n\x1a\n\0\0", "is an image"),
        ("a.stl", "ply\nformat ascii 1.0\n", "is a PLY file"),
        ("a.glb", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.step", "anything", "known mesh or cloud format"),
        *((f"a.{suffix}", "anything", "Blender, and export it as GLB") for suffix in ("FBX", "dae", "blend")),
        ("a.gltf", '{"asset": {"version": "1.0"}, "meshes": {"box": {}}}', "is glTF 1"),
        ("a.glb", b"glTF" + struct.pack("<IIII", 1, 22, 2, 0) + b"{}", "is glTF 1"),
        ("a.drc", b"DRACO\2\2\1\1 and no more", "truncated or damaged"),
        ("a.ply", PLY_HEAD.format(10**15) + "end_header\n", "declares 1,000,000,000,000,000"),
        ("a.ply", (PLY_HEAD.format(1) + "end_header\n").encode() + b"\1" * 24, "more data than"),
        ("a.off", "OFF\n999999999999 1 0\n0 0 0\n", "declares"),
        ("a.stl", b"\0" * 80 + struct.pack("<I", 2**32 - 1), "declares"),
        ("a.stl", SPHERE.export(file_type="stl_ascii")[:900], "truncated"),
        ("a.glb", SPHERE.export(file_type="glb")[:-50], "truncated"),
        ("a.gltf", gltf(nodes=[{"children": [0]}], scenes=[{"nodes": [0]}]), "contains itself"),
        ("a.gltf", gltf(buffers=[{"uri": "../other.bin"}]), "outside its folder"),
        ("a.gltf", gltf(buffers=[{"uri": "gone.bin"}]), "missing"),
        ("a.gltf", gltf(extensionsRequired=["EXT_other_compression"]), "without mesh compression"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_bad_files_get_one_line_with_path_and_cause(tmp_path, name, content, cause):
    with pytest.raises(DataError, match=cause) as caught:
        read(tmp_path, name, content)
    assert str(caught.value).startswith(str(tmp_path / name)) and "\n" not in str(caught.value)
    assert set(describe(tmp_path / name)) == {"file", "error"}


def test_real_meshes_have_the_triangle_count_of_their_polygons(real_meshes):
    for path in sorted(real_meshes.rglob("*.obj"))[::25]:
        lines = path.read_text().splitlines()
        expected = sum(len(line.split()) - 3 for line in lines if line.startswith("f "))
        assert describe(path)["triangles"] == expected


@pytest.mark.parametrize("suffix", ["obj", "ply", "stl", "glb"])
def test_polygons_are_written_where_the_format_has_them(tmp_path, suffix):
    vertices = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]])
    path, faces = tmp_path / f"mixed.{suffix}", np.array([[0, 1, 2], [0, 2, 3], [0, 4, 1]])
    write_mesh(path, vertices, faces, [[0, 1, 2, 3], [0, 4, 1]])
    read = read_geometry(path)
    assert np.array_equal(read.points[read.faces], vertices[faces])
    assert {"obj": b"f 1 2 3 4\n", "ply": b"element face 2\n"}.get(suffix, b"") in path.read_bytes()
    write_mesh(path, vertices[:0], faces[:0])
