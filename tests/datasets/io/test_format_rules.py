"""What formats say beyond positions: what is hidden, what a colour means, and where its picture lies."""

import base64
import gzip
import json
import struct

import laspy
import numpy as np
import pye57
import pytest
import trimesh
from PIL import Image
from scanner_files import ply_of

from tercet.common.errors import DataError
from tercet.datasets.io import read_geometry, write_las
from tercet.datasets.io.class_names import read_classes
from tercet.datasets.seg.scene import DataConfig
from tercet.datasets.seg.sources import open_source

RNG = np.random.default_rng(0)
CORNERS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], "<f4")
TWO_FACES = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nv 1 0 1\nv 0 1 1\n"
ORANGE = np.array([200, 110, 50])
LINEAR_ORANGE = np.array([0.5776, 0.1559, 0.0319])


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_geometry(tmp_path / name)


def face_colors(mesh):
    faces = np.arange(len(mesh.faces))
    return np.rint(255 * mesh.appearance.color_at(faces, np.full((len(faces), 3), 1 / 3))).tolist()


def gltf(arrays, primitive=None, nodes=({"mesh": 0},), **tree):
    """One triangle, with `arrays` by attribute."""
    arrays = {"POSITION": CORNERS} | {name: np.array(values, "<f4") for name, values in arrays.items()}
    uris = ["data:;base64," + base64.b64encode(values.tobytes()).decode() for values in arrays.values()]
    plain = {
        "nodes": nodes,
        "meshes": [{"primitives": [{"attributes": {name: i for i, name in enumerate(arrays)}, **(primitive or {})}]}],
        "buffers": [{"uri": uri} for uri in uris],
        "bufferViews": [{"buffer": i, "byteLength": values.nbytes} for i, values in enumerate(arrays.values())],
        "accessors": [
            {"bufferView": i, "componentType": 5126, "count": 3, "type": f"VEC{values.shape[1]}"}
            for i, values in enumerate(arrays.values())
        ],
    }
    return json.dumps(plain | tree)


def test_a_hidden_node_hides_its_children_and_normals_follow_a_mirroring_stretch(tmp_path):
    hidden = {"mesh": 0, "children": [2], "extensions": {"KHR_node_visibility": {"visible": False}}}
    nodes = [{"mesh": 0, "scale": [1, -3, 4]}, hidden, {"mesh": 0}]
    mesh = read(tmp_path, "a.gltf", gltf({"NORMAL": [[0, 0.6, 0.8]] * 3}, nodes=nodes))
    assert len(mesh.faces) == 1
    np.testing.assert_allclose(mesh.normals, [[0, -(0.5**0.5), 0.5**0.5]] * 3, atol=1e-6)


def test_vertex_colours_are_linear_and_an_emissive_picture_shows(tmp_path):
    np.testing.assert_allclose(
        read(tmp_path, "a.gltf", gltf({"COLOR_0": [LINEAR_ORANGE] * 3})).colors[0] * 255, ORANGE, atol=0.5
    )
    Image.fromarray(np.array([[[0, 0, 9], ORANGE]], np.uint8).repeat(8, 1)).save(tmp_path / "glow.png")
    material = {"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 0, 1]}, "emissiveFactor": [1, 1, 1]}
    material["emissiveTexture"] = {"index": 0, "texCoord": 1}
    tree = {"materials": [material], "textures": [{"source": 0}], "images": [{"uri": "glow.png"}]}
    mesh = read(tmp_path, "b.gltf", gltf({"TEXCOORD_1": [[0.75, 0.5]] * 3}, {"material": 0}, **tree))
    assert face_colors(mesh) == [ORANGE.tolist()]


def test_meshopt_buffers_are_decoded(tmp_path):
    meshoptimizer = pytest.importorskip("meshoptimizer")
    packed = meshoptimizer.encode_vertex_buffer(CORNERS, 3, 12)
    spec = {"buffer": 0, "byteLength": len(packed), "byteStride": 12, "count": 3, "mode": "ATTRIBUTES"}

    def compressed(**changes):
        views = [{"buffer": 1, "byteLength": 36, "extensions": {"EXT_meshopt_compression": spec | changes}}]
        buffers = [{"uri": "data:;base64," + base64.b64encode(packed).decode()}, {}]
        return gltf({}, bufferViews=views, buffers=buffers, extensionsRequired=["EXT_meshopt_compression"])

    assert read(tmp_path, "a.gltf", compressed()).points.tolist() == CORNERS.tolist()
    for changes in ({"byteStride": 13}, {"byteLength": 20}, {"count": 10**9}, {"filter": "OCTAHEDRAL"}):
        with pytest.raises(DataError, match="again"):
            read(tmp_path, "a.gltf", compressed(**changes))


@pytest.mark.parametrize(
    "first, second", [("Material_#25", "Material_#26"), ("Material #1", "Material #2"), ("a", "b")]
)
def test_material_names_may_hold_a_hash_and_a_colour_may_be_in_xyz(tmp_path, first, second):
    (tmp_path / "a.mtl").write_text(f"newmtl {first}\nKd xyz 0.4124 0.2126 0.0193\nnewmtl {second} # blue\nKd 0 0 1\n")
    text = f"mtllib a.mtl\n{TWO_FACES}vn 0 .6 .8\nusemtl {first}\nf 1//1 2//1 3//1\n"
    text += f"usemtl {second}\nf 4//1 5//1 6//-1 # x\n"
    mesh = read(tmp_path, "a.obj", text)
    assert face_colors(mesh) == [[255, 0, 0], [0, 0, 255]]
    np.testing.assert_allclose(mesh.normals, [[0, 0.6, 0.8]] * 6, atol=1e-6)


def test_udim_tiles_in_exr(tmp_path):
    OpenEXR = pytest.importorskip("OpenEXR")
    for number, color in ((1002, LINEAR_ORANGE), (1011, (0, 0, 1))):
        OpenEXR.File({}, {"RGB": np.tile(np.float16(color), (4, 4, 1))}).write(str(tmp_path / f"skin.{number}.exr"))
    (tmp_path / "a.mtl").write_text("newmtl m\nmap_Kd skin.<UDIM>.exr\n")
    uvs = "vt 1 0\nvt 2 0\nvt 1 1\nvt 0 1\nvt 1 1\nvt 0 2\n"
    mesh = read(tmp_path, "a.obj", f"mtllib a.mtl\n{TWO_FACES}{uvs}f 1/1 2/2 3/3\nf 4/4 5/5 6/6\n")
    assert face_colors(mesh) == [ORANGE.tolist(), [0, 0, 255]] and not mesh.warnings


USD = """#usda 1.0
def Xform "Scan" {
    double3 xformOp:translate = (5, 0, 0)
    uniform token[] xformOpOrder = ["xformOp:translate"]
    def Mesh "Shown" (prepend apiSchemas = ["MaterialBindingAPI"]) {
        int[] faceVertexCounts = [4]
        int[] faceVertexIndices = [0, 1, 2, 3]
        point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
        texCoord2f[] primvars:st = [(0.5, 0.75)] (interpolation = "faceVarying")
        int[] primvars:st:indices = [0, 0, 0, 0]
        rel material:binding = </Scan/Paint>
    }
    def Mesh "Hidden" {
        token visibility = "invisible"
        int[] faceVertexCounts = [3]
        int[] faceVertexIndices = [0, 1, 2]
        point3f[] points = [(0, 0, 9), (1, 0, 9), (1, 1, 9)]
    }
    def Material "Paint" {
        token outputs:surface.connect = </Scan/Paint/Surface.outputs:surface>
        def Shader "Surface" {
            uniform token info:id = "UsdPreviewSurface"
            color3f inputs:diffuseColor.connect = </Scan/Paint/Image.outputs:rgb>
            token outputs:surface
        }
        def Shader "Image" {
            uniform token info:id = "UsdUVTexture"
            asset inputs:file = @./paint.png@
            float3 outputs:rgb
        }
    }
}
"""


def test_a_usd_stage_plain_and_packaged(tmp_path):
    UsdUtils = pytest.importorskip("pxr.UsdUtils")
    Image.fromarray(np.array([[ORANGE], [[0, 0, 9]]], np.uint8).repeat(8, 0)).save(tmp_path / "paint.png")
    plain = read(tmp_path, "a.usda", USD)
    UsdUtils.CreateNewUsdzPackage(str(tmp_path / "a.usda"), str(tmp_path / "a.usdz"))
    (tmp_path / "paint.png").unlink()
    for mesh in (plain, read_geometry(tmp_path / "a.usdz")):
        assert mesh.points.max(0).tolist() == [6, 1, 0] and face_colors(mesh) == [ORANGE.tolist()] * 2
    (tmp_path / "inner").mkdir()
    with pytest.raises(DataError, match="outside its folder"):
        read(tmp_path, "inner/b.usda", "#usda 1.0\n(subLayers = [@../a.usda@])\n")


def splat_file(points, opacities):
    columns = [*points.T, np.log(opacities / (1 - opacities)), 0 * opacities]
    return ply_of(vertex=np.rec.fromarrays(columns, names="x,y,z,opacity,scale_0"))


def test_haze_and_a_sky_dome_go_but_far_things_stay(tmp_path):
    egg, sky = (trimesh.unitize(RNG.normal(size=(count, 3))) for count in (800, 200))
    sky[:, 1] = np.abs(sky[:, 1])
    points = np.vstack([egg * (0.3, 0.2, 0.15), egg[:100] + (0, 1, 0), 100 * sky])
    cloud = read(tmp_path, "a.ply", splat_file(points, np.repeat([0.9, 0.004, 0.9], [800, 100, 200])))
    assert cloud.dropped == 300 and np.abs(cloud.points).max() <= 0.3
    for others in (sky + (100, 0, 0), sky * np.geomspace(1, 100, 200)[:, None], 3 * sky):
        assert read(tmp_path, "a.ply", splat_file(np.vstack([egg, others]), np.full(1000, 0.03))).dropped == 0


def test_spz(tmp_path):
    points = np.array([[1.5, -2.25, 0], [-100, 3, 7], [9, 9, 9]])
    positions = b"".join(int(value * 4096).to_bytes(3, "little", signed=True) for value in points.ravel())
    colors = bytes(np.rint(((ORANGE / 255 - 0.5) / 0.28209 * 0.15 + 0.5) * 255).astype(np.uint8)) * 3
    data = struct.pack("<4sII4B", b"NGSP", 2, 3, 0, 12, 0, 0) + positions + bytes([255, 200, 1]) + colors + bytes(18)
    cloud = read(tmp_path, "a.spz", gzip.compress(data))
    assert cloud.points.tolist() == points[:2].tolist() and np.abs(cloud.colors * 255 - ORANGE).max() < 1
    with pytest.raises(DataError, match="truncated"):
        read(tmp_path, "a.spz", gzip.compress(data[:30]))


def test_a_withheld_point_is_left_out_and_comes_back_without_a_label(tmp_path):
    survey = laspy.create(point_format=6)
    survey.x, survey.y, survey.z = np.array([[0, 0, 0], [900, 0, 0], [1, 2, 3.0]]).T
    survey.withheld = [0, 1, 0]
    survey.write(tmp_path / "a.las")
    assert read_geometry(tmp_path / "a.las").points.tolist() == [[0, 0, 0], [1, 2, 3]]
    write_las(tmp_path / "b.las", tmp_path / "a.las", {"label": np.array([4, 5])})
    assert laspy.read(tmp_path / "b.las").label.tolist() == [4, -1, 5]


def test_e57_colours_have_limits_and_may_be_invalid(tmp_path):
    names = ["cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue", "isColorInvalid"]
    columns = np.array([[0, 1, 1.1], [0, 0, 1], [0, 0, 0], *[[4095, 2055, 0]] * 3, [0, 0, 1]])
    library = pye57.libe57
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        image, buffers = file.image_file, library.VectorSourceDestBuffer()
        scan, prototype, limits = (library.StructureNode(image) for _ in range(3))
        for name, column in zip(names, columns, strict=True):
            prototype.set(name, library.FloatNode(image, 0.0))
            buffers.append(library.SourceDestBuffer(image, name, column, 3, True, True))
        for name in names[3:6]:
            limits.set(f"{name}Minimum", library.IntegerNode(image, 0))
            limits.set(f"{name}Maximum", library.IntegerNode(image, 4095))
        scan.set("colorLimits", limits)
        scan.set("points", points := library.CompressedVectorNode(image, prototype, library.VectorNode(image, True)))
        file.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(3)
        writer.close()
    assert np.rint(read_geometry(tmp_path / "a.e57").colors[:, 0] * 255).tolist() == [255, 128, 128]


def test_whole_millimetres_are_no_row_number_and_ids_are_no_colour(tmp_path):
    points = np.column_stack([RNG.permutation(4000)[:60], RNG.uniform(0, 4000, (60, 2))])
    ids = RNG.integers(0, (5, 20, 900), (60, 3))
    for table in (
        np.column_stack([points, RNG.uniform(0, 4000, 60)]),
        np.hstack([points, ids]),
        np.hstack([points, ids % 9]),
    ):
        np.savetxt(tmp_path / "a.xyz", table)
        cloud = read_geometry(tmp_path / "a.xyz")
        assert np.allclose(cloud.points, points) and cloud.colors is None


@pytest.mark.parametrize(
    ("text", "names", "ids"),
    [
        ("Class names\nfloor stuff\nchair", ["floor", "chair"], None),
        ("0 floor stuff\n1 chair", ["floor", "chair"], [0, 1]),
        ("id,name\n5,chair\n2,floor stuff", ["floor", "chair"], [2, 5]),
        ('Report;\n\n"Class ID";Name;Note\n"2,0";floor stuff;\n;;\n5;"chair";soft', ["floor", "chair"], [2, 5]),
        ("name\tid\nfloor stuff\t1\nchair\t2", ["floor", "chair"], [1, 2]),
        ("1 euro stuff\n2 euro stuff", ["1 euro", "2 euro"], None),
        ('"label" stuff\n"3 wood"', ["label", "3 wood"], None),
    ],
)
def test_a_class_list_may_have_a_header_and_ids(tmp_path, text, names, ids):
    (tmp_path / "classes.txt").write_text(text)
    found = read_classes(tmp_path / "classes.txt")
    assert (found.names, found.ids, found.stuff[0]) == (names, ids, True)


@pytest.mark.parametrize("text", ["3 wood\n5 iron", "label\nbox"])
def test_a_class_list_that_could_mean_two_things_is_refused(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(DataError, match="may be"):
        read_classes(tmp_path / "classes.txt")


@pytest.mark.parametrize("name", ["room", "scene0"])
def test_pointcepts_folders_are_scenes_under_any_name(tmp_path, name):
    (folder := tmp_path / "train" / name).mkdir(parents=True)
    arrays = {"coord": RNG.random((9, 3)), "color": np.tile(ORANGE, (9, 1)), "segment": np.repeat([2, 5, 5], 3)}
    for stem, values in (arrays | {"instance": np.repeat([-1, 0, 1], 3)}).items():
        np.save(folder / f"{stem}.npy", values)
    (tmp_path / "classes.txt").write_text("5: chair\n2: floor stuff\n9: lamp")
    (entry,) = open_source(DataConfig(str(tmp_path))).splits["train"]
    scene, content = entry.read(), entry.content()
    assert entry.stem == name and scene.labels.tolist() == [0] * 3 + [1] * 6 and scene.instances.max() == 1
    np.testing.assert_allclose(scene.colors[0] * 255, ORANGE)
    np.save(folder / "segment.npy", np.full(9, 2))
    assert entry.content() != content  # or a cache would serve the old labels
