"""Colour from materials and textures, and what places a glTF's meshes."""

import base64
import json
import pickle

import DracoPy
import numpy as np
import pytest
import trimesh
from PIL import Image
from scanner_files import QUARTERS, textured_square

from tercet.datasets.io import Material, Texture, describe, read_geometry

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], "<f4")
FACES = np.array([[0, 1, 2], [0, 2, 3]], "<u4")
CORNERS = QUARTERS[[1, 1, 0, 0], [0, 1, 1, 0]] / 255  # of a square that shows QUARTERS upright
VERTICES = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
OBJ = f"mtllib my things.mtl\n{VERTICES}vt 1 1\nvt 0 1\nvt 0 0\nvt 1 0\nusemtl a\nf 1/3 2/-1 3/1/1 4/2\n"


def save_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(QUARTERS.repeat(8, 0).repeat(8, 1)).save(path)


def obj_with(folder, mtl, obj=OBJ):
    (folder / "my things.mtl").write_text(mtl)
    (folder / "a.obj").write_text(obj)
    return folder / "a.obj"


def gltf_with(folder, arrays, primitive=(), **tree):
    """Accessors 0 and 1 are the square's points and indices; `arrays` follow."""
    tree = {"nodes": [{"mesh": 0}], "accessors": [], "bufferViews": [], "buffers": []} | tree
    for number, array in enumerate((SQUARE, FACES.reshape(-1, 1), *arrays)):
        array = array if isinstance(array, np.ndarray) else np.array(array, "<f4")
        kind = {1: "SCALAR", 16: "MAT4"}.get(array.shape[1], f"VEC{array.shape[1]}")
        component = {"f4": 5126, "u4": 5125, "u1": 5121}[array.dtype.str[1:]]
        tree["buffers"].append({"uri": "data:;base64," + base64.b64encode(array.tobytes()).decode()})
        tree["bufferViews"].append({"buffer": number, "byteLength": array.nbytes})
        tree["accessors"].append({"bufferView": number, "count": len(array), "type": kind, "componentType": component})
    primitive = dict(primitive)
    primitive |= {"indices": 1, "attributes": {"POSITION": 0, **primitive.get("attributes", {})}}
    (folder / "a.gltf").write_text(json.dumps(tree | {"meshes": [{"primitives": [primitive]}]}))
    return folder / "a.gltf"


def textured(uri, **use):
    material = {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0, **use}}}
    return {"materials": [material], "textures": [{"source": 0}], "images": [{"uri": uri}]}


@pytest.mark.parametrize("suffix", ["obj", "glb"])
def test_a_texture_written_by_trimesh_stands_upright(tmp_path, suffix):
    textured_square().export(tmp_path / f"a.{suffix}")
    mesh = pickle.loads(pickle.dumps(read_geometry(tmp_path / f"a.{suffix}")))
    np.testing.assert_allclose(mesh.colors, CORNERS, atol=1e-6)
    inside = mesh.appearance.color_at(np.array([0, 0]), np.array([[0.25, 0.5, 0.25], [0.5, 0.25, 0.25]]))
    np.testing.assert_allclose(inside, [[1, 1, 0], [0.5, 0.5, 0.5]], atol=1e-6)  # the second is between blue and yellow
    bare = read_geometry(tmp_path / f"a.{suffix}", materials=False)
    assert bare.colors is None and bare.appearance is None and np.array_equal(bare.faces, mesh.faces)


@pytest.mark.parametrize(
    "named",
    [
        "Textures/my skin.png",
        "textures\\MY SKIN.PNG",
        "-bm 0.5 -blendu on my skin.png",
        "C:\\Users\\me\\textures\\my skin.png",
    ],
)
def test_a_texture_is_found_as_exporters_name_it_and_replaces_kd(tmp_path, named):
    save_image(tmp_path / "Textures/my skin.png")
    mesh = read_geometry(obj_with(tmp_path, f"newmtl a\nKd 0.8 0.8 0.8\n\tmap_Kd {named}\n"))
    np.testing.assert_allclose(mesh.colors, CORNERS, atol=1e-6)


def test_an_mtl_moves_its_texture(tmp_path):
    save_image(tmp_path / "2.png")
    mesh = read_geometry(obj_with(tmp_path, "newmtl a\nmap_Kd -s 0.5 0.5 1 -o 0.5 0 2.png\n"))
    np.testing.assert_allclose(mesh.colors, [[1, 1, 0]] * 4, atol=1e-6)


def test_faces_keep_their_own_materials(tmp_path):
    obj = f"mtllib my things.mtl\n{VERTICES}usemtl b\nf 1 2 3\nusemtl a\nf 1 3 4\n"
    mesh = read_geometry(obj_with(tmp_path, "newmtl a\nKd 1 0 0\nnewmtl b\nKd 0 0 0,5\n", obj))
    np.testing.assert_allclose(mesh.colors, [[0.5, 0, 0.25], [0, 0, 0.5], [0.5, 0, 0.25], [1, 0, 0]])
    np.testing.assert_allclose(mesh.appearance.color_at(np.arange(2), np.eye(3)[[0, 0]]), [[0, 0, 0.5], [1, 0, 0]])


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ("gone.png", "is missing"),
        ("a.obj", "is not a readable image"),
        ("../skin.png", "lies outside"),
        ("{}/skin.png", "lies outside"),
        ("link.png", "lies outside"),
    ],
)
def test_a_texture_that_cannot_be_had_is_named_and_the_mesh_is_read(tmp_path, caplog, named, cause):
    folder, named = tmp_path / "model", named.format(tmp_path)
    folder.mkdir()
    save_image(tmp_path / "skin.png")
    (folder / "link.png").symlink_to(tmp_path / "skin.png")
    mesh = read_geometry(obj_with(folder, f"newmtl a\nKd 0 0.5 0\nmap_Kd {named}\n"))
    assert len(mesh.faces) == 2 and mesh.colors.tolist() == [[0, 0.5, 0]] * 4 and f"{named}' {cause}" in caplog.text
    line = describe(
        gltf_with(folder, [SQUARE[:, :2]], {"material": 0, "attributes": {"TEXCOORD_0": 2}}, **textured(named))
    )
    assert line["triangles"] == 2 and "attributes" not in line and cause in line["warnings"][0]


def test_a_ply_as_meshlab_textures_it(tmp_path):
    save_image(tmp_path / "skin.png")
    (tmp_path / "a.ply").write_text(
        "ply\nformat ascii 1.0\ncomment TextureFile skin.png\nelement vertex 4\nproperty float x\nproperty float y\n"
        "property float z\nelement face 1\nproperty list uchar int vertex_indices\nproperty list uchar float texcoord\n"
        f"end_header\n{VERTICES.replace('v ', '')}4 1 2 3 0 8 1 0 1 1 0 1 0 0\n"
    )
    np.testing.assert_allclose(read_geometry(tmp_path / "a.ply").colors, CORNERS, atol=1e-6)


def test_a_gltf_factor_is_linear_and_multiplies_vertex_colours(tmp_path):
    material = {"pbrMetallicRoughness": {"baseColorFactor": [0.2140, 1, 0, 1]}}
    path = gltf_with(
        tmp_path, [[[1, 0.25, 1]] * 4], {"material": 0, "attributes": {"COLOR_0": 2}}, materials=[material]
    )
    np.testing.assert_allclose(read_geometry(path).colors, [[0.5, 0.537, 0]] * 4, atol=1e-3)


def test_a_gltf_texture_follows_its_transform_and_its_set_of_coordinates(tmp_path):
    save_image(tmp_path / "my skin.png")
    # The extension's own example: this shows the image's lower left quarter.
    moved = {"KHR_texture_transform": {"offset": [0, 1], "rotation": np.pi / 2, "scale": [0.5, 0.5]}}
    tree = textured("my%20skin.png", texCoord=1, extensions=moved)
    path = gltf_with(tmp_path, [SQUARE[:, :2]], {"material": 0, "attributes": {"TEXCOORD_1": 2}}, **tree)
    np.testing.assert_allclose(read_geometry(path).colors, [[0, 0, 1]] * 4, atol=1e-6)


@pytest.mark.parametrize(("wrap", "columns"), [("repeat", [1, 0, 1]), ("clamp", [0, 1, 1]), ("mirror", [0, 1, 0])])
def test_coordinates_beyond_the_image(tmp_path, wrap, columns):
    save_image(tmp_path / "a.png")
    material = Material(texture=Texture("a", (tmp_path / "a.png").read_bytes), wrap=(wrap, wrap))
    found = material.color_at(np.array([[-0.25, 0.25], [1.25, 0.25], [1.75, 0.25]]))
    np.testing.assert_allclose(found, QUARTERS[0, columns] / 255, atol=1e-6)


def test_joints_place_a_skinned_mesh_and_its_own_node_does_not(tmp_path):
    nodes = [
        {"mesh": 0, "skin": 0, "scale": [0.01] * 3},
        {"translation": [0, 0, 4], "children": [2]},
        {"scale": [3] * 3},
    ]
    binds = [trimesh.transformations.translation_matrix([0, 0, -4]).T.ravel(), np.eye(4).ravel()]
    weights = [[1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0.5, 0, 0], [1, 0, 0, 0]]
    arrays, attributes = [np.array([[0, 1, 0, 0]] * 4, "u1"), weights, binds], {"JOINTS_0": 2, "WEIGHTS_0": 3}
    tree = {"nodes": nodes, "scenes": [{"nodes": [0]}], "skins": [{"joints": [1, 2], "inverseBindMatrices": 4}]}
    mesh = read_geometry(gltf_with(tmp_path, arrays, {"attributes": attributes}, **tree))
    np.testing.assert_allclose(mesh.points, [[0, 0, 0], [3, 0, 4], [2, 2, 2], [0, 1, 0]])


def test_instances_are_placed_under_their_node_and_a_mirrored_one_keeps_its_side(tmp_path):
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 2, "SCALE": 3}}}
    nodes = [{"mesh": 0, "scale": [2, 2, 2], "extensions": instancing}]
    mesh = read_geometry(gltf_with(tmp_path, [[[0, 0, 1], [5, 0, 0]], [[1, 1, 1], [-1, 1, 1]]], nodes=nodes))
    np.testing.assert_allclose(mesh.points, 2 * np.vstack([SQUARE + [0, 0, 1], SQUARE * [-1, 1, 1] + [5, 0, 0]]))
    assert trimesh.Trimesh(mesh.points, mesh.faces).face_normals.tolist() == [[0, 0, 1]] * 4


def test_a_morph_has_its_default_weight(tmp_path):
    path = gltf_with(tmp_path, [SQUARE], {"targets": [{"POSITION": 2}]}, nodes=[{"mesh": 0, "weights": [0.5]}])
    np.testing.assert_allclose(read_geometry(path).points, 1.5 * SQUARE)


def test_a_draco_primitive_keeps_its_texture(tmp_path):
    save_image(tmp_path / "skin.png")
    packed = DracoPy.encode(SQUARE, FACES, tex_coord=SQUARE[:, :2] * [1.0, -1] + [0, 1], preserve_order=True)
    ids = {
        {0: "POSITION", 3: "TEXCOORD_0"}[a["attribute_type"]]: a["unique_id"] for a in DracoPy.decode(packed).attributes
    }
    draco = {"KHR_draco_mesh_compression": {"bufferView": 3, "attributes": ids}}
    primitive = {"material": 0, "attributes": {"TEXCOORD_0": 2}, "extensions": draco}
    path = gltf_with(tmp_path, [[[0, 0]] * 4, np.frombuffer(packed, "u1")[:, None]], primitive, **textured("skin.png"))
    tree = json.loads(path.read_text())
    for accessor in tree["accessors"]:
        del accessor["bufferView"]
    path.write_text(json.dumps(tree | {"extensionsRequired": list(draco)}))
    mesh = read_geometry(path)
    np.testing.assert_allclose(np.hstack([mesh.points, mesh.colors]), np.hstack([SQUARE, CORNERS]), atol=1e-3)
