"""Authored assets through the predictor and back into files."""

import numpy as np
import pytest
import trimesh
from authored import ORANGE, WHITE, Gltf, grid, image, write_arm, write_gate, write_labelled_box
from mesh_examples import SMALL, TOKENIZER
from PIL import Image

from benchmarks import clients
from tercet.common.errors import UserError
from tercet.datasets import io
from tercet.datasets.io.gltf_buffers import Document
from tercet.datasets.io.write_asset import left_out
from tercet.datasets.mesh.predictions import read_input
from tercet.datasets.mesh.results import write_result
from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.parts.surface import Surface, placed_part
from tercet.models.geometry.triangles import Mesh, face_normals, spread_points, weld
from tercet.models.mesh import MeshModel, MeshPredictor, PredictConfig


def predict(path, **settings):
    config = PredictConfig(**{"format": "glb", "route": "classical"} | settings)
    predictor = MeshPredictor(MeshModel(SMALL, TOKENIZER), config, 1024, 16)
    return predictor.predict(**read_input(path, False, io.ReadOptions()))


def read(path):
    return io.read_asset(path, io.read_geometry(path))


def tree_of(path):
    return Document(path.read_bytes(), path.parent).tree


def shown_at(path, channel, places):
    surface = Surface(read(path))
    found = nearest(build_tree(surface.mesh), np.array(places, float))
    return surface.channel_at(channel, found.faces, found.weights)


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return write_gate(tmp_path_factory.mktemp("gate") / "gate.gltf")


@pytest.fixture(scope="module")
def reduced(gate):
    return predict(gate, faces=600, lods=[200])


def test_a_glb_keeps_nodes_materials_images_and_animation(gate, reduced, tmp_path):
    write_result(tmp_path / "gate.glb", reduced)
    files = [tmp_path / "gate.glb", tmp_path / "gate.lod200.glb"]
    for path, budget in zip(files, (600, 200), strict=True):
        assert all(tree_of(path)[table] == tree_of(gate)[table] for table in ("nodes", "materials", "textures"))
        assert [one.load() for one in read(path).document.images] == [one.load() for one in read(gate).document.images]
        document = Document(path.read_bytes(), tmp_path)
        assert document.accessor(document.tree["animations"][0]["samplers"][0]["output"])[1].tolist() == [0, 1, 0, 0]
        scene = trimesh.load(path)
        assert 0.95 * budget < len(scene.triangles) <= budget
        assert np.abs(scene.bounds - trimesh.load(gate).bounds).max() < 0.12
    assert (reduced.route, reduced.parts, reduced.warnings) == ("parts", 4, [])
    if clients.has_validator():
        assert [report["numErrors"] for report in clients.validate(files)] == [0, 0]


def test_solids_stay_sound_sheets_stay_sheets_and_uvs_follow(reduced):
    post, knob, flag = reduced.asset.parts
    assert all(is_sound(weld(placed_part(*one)[0])) for one in ((post, 0), (knob, 0), (knob, 1)))
    assert np.abs(post.attributes["TEXCOORD_0"] - 0.5 - 0.5 * post.attributes["POSITION"][:, :2]).max() < 0.02
    assert np.linalg.norm(face_normals(placed_part(flag, 0)[0]), axis=1).sum() / 2 == pytest.approx(1.05, abs=0.03)
    assert np.abs(flag.attributes["TEXCOORD_0"] - flag.attributes["POSITION"][:, :2]).max() < 0.03


def test_an_obj_keeps_objects_and_maps_and_its_levels_share_them(gate, reduced, tmp_path):
    write_result(tmp_path / "gate.obj", reduced)
    assert len(list(tmp_path.glob("*.mtl"))) == 1 and len(list(tmp_path.glob("*.png"))) == 3
    assert left_out(reduced.asset, ".obj") == ["hierarchy and pivots", "animations", "occlusion maps"]
    back = read(tmp_path / "gate.lod200.obj")
    assert [node["name"] for node in back.document.tree["nodes"]] == ["post", "knob", "mirrored knob", "flag"]
    assert {spec["name"] for spec in back.document.tree["materials"]} == {"paint", "steel", "cloth"}
    assert all(is_sound(weld(placed_part(part, 0)[0])) for part in back.parts[:3])
    places = spread_points(Surface(read(gate)).mesh, 300)[0]
    for channel in ("color", "alpha", "rough_metal", "emission", "normal"):
        assert np.abs(shown_at(tmp_path / "gate.obj", channel, places) - shown_at(gate, channel, places)).mean() < 0.01


def test_the_budget_goes_to_what_is_seen_and_close_layers_do_not_cross(tmp_path):
    gltf = Gltf()
    for turn, radius in ((0, 1), (0.3, 0.99), (0.6, 0.98)):
        ball = trimesh.creation.icosphere(3, radius).apply_transform(trimesh.transformations.euler_matrix(turn, 1, 0))
        gltf.mesh(ball.faces, 0, POSITION=ball.vertices)
    result = predict(gltf.save(tmp_path / "layers.gltf", materials=[{}]), faces=1500)
    outer, _, inner = (len(part.faces) for part in result.asset.parts)
    assert len(result.faces) <= 1500 and outer > 1.5 * inner
    assert not crossing_faces(weld(result.mesh)).any()


def test_patches_in_separate_objects_do_not_crack(tmp_path):
    ball = trimesh.creation.icosphere(3)
    lines = [f"v {x} {y} {z}" for x, y, z in ball.vertices]
    for name, is_upper in (("top", True), ("bottom", False)):
        faces = ball.faces[(ball.triangles_center[:, 1] > 0.1) == is_upper] + 1
        lines += [f"g {name}", *(f"f {a} {b} {c}" for a, b, c in faces)]
    (tmp_path / "halves.obj").write_text("\n".join(lines))
    result = predict(tmp_path / "halves.obj", faces=100)
    assert result.parts == 2 and result.closed and is_sound(weld(result.mesh))


def test_a_sheet_with_a_doubled_back_stays_whole(tmp_path):
    gltf = Gltf()
    uvs, faces = grid(15)
    gltf.mesh(np.vstack([faces, faces[:, ::-1]]), 0, POSITION=np.column_stack([uvs, 0.1 * np.sin(5 * uvs[:, 0])]))
    result = predict(gltf.save(tmp_path / "leaf.gltf", materials=[{}]), faces=60, parts="keep")
    assert len(result.faces) <= 60 and np.abs(face_normals(result.mesh)[:, 2]).sum() / 2 == pytest.approx(2, abs=0.02)


def test_a_skin_and_a_morph_target_still_move_the_result(tmp_path):
    arm = write_arm(tmp_path / "arm.gltf")
    result = predict(arm, faces=200)
    write_result(tmp_path / "out.glb", result)
    posed = io.read_geometry(tmp_path / "out.glb")
    truth = io.read_geometry(arm)
    assert len(posed.faces) <= 200 and posed.points[:, 2].max() > 0.6
    assert nearest(build_tree(Mesh(truth.points, truth.faces)), posed.points).distances.max() < 0.03
    own = read(tmp_path / "out.glb").parts[0].attributes
    assert np.abs(2 * own["POSITION:0"] - own["POSITION"])[:, ::2].max() < 0.06
    assert "skin, morph targets" in predict(arm, faces=200, parts="merge", texture=0).warnings[-1]


def test_a_merged_result_gets_every_map(gate, tmp_path):
    result = predict(gate, faces=500, closed=True, texture=256)
    assert result.asset is None and is_sound(result.mesh)
    write_result(tmp_path / "one.glb", result)
    given = Surface(read(gate))
    places = spread_points(given.mesh, 500)[0]
    for channel in ("alpha", "rough_metal", "occlusion", "emission"):
        truth = shown_at(gate, channel, places)
        assert np.abs(shown_at(tmp_path / "one.glb", channel, places) - truth).mean() < 0.2 * truth.std(0).max() + 0.002
    # The post's normal map leans every normal by 24 degrees.
    baked = Surface(read(tmp_path / "one.glb"))
    front = places[(np.linalg.norm(places, axis=1) < 1.01) & (places[:, 2] > 0.5)]
    normals = [one.normal_at(*nearest(build_tree(one.mesh), front)[:2]) for one in (given, baked)]
    assert (normals[0] * front).sum(1).max() < 0.95 and (normals[0] * normals[1]).sum(1).mean() > 0.995
    if clients.has_validator():
        assert clients.validate([tmp_path / "one.glb"])[0]["numErrors"] == 0


def test_a_decal_stays_a_cut_out_or_is_baked_onto_its_surface(tmp_path):
    box = write_labelled_box(tmp_path / "box.gltf")
    write_result(tmp_path / "kept.glb", predict(box, texture=256))
    assert shown_at(tmp_path / "kept.glb", "alpha", [(0.5, 1, 3.002), (0.2, 0.4, 3.002)]).ravel().tolist() == [1, 0]
    write_result(tmp_path / "one.glb", predict(box, texture=256, parts="merge"))
    places = [(0.5, 1, 3), (0.2, 0.4, 3), (0.5, 1, 3.01), (0.2, 0.4, 3.01)]
    assert np.abs(255 * shown_at(tmp_path / "one.glb", "color", places) - [WHITE, ORANGE] * 2).max() < 4
    assert "alphaMode" not in tree_of(tmp_path / "one.glb")["materials"][0]


def test_one_textured_part_keeps_its_uvs_unless_it_is_a_scan_with_holes(tmp_path):
    ball = trimesh.creation.icosphere(3)
    tables = {"materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}], "textures": [{"source": 0}]}
    for faces, route in ((ball.faces, "parts"), (ball.faces[ball.triangles_center[:, 1] > -0.9], "classical")):
        gltf = Gltf()
        gltf.mesh(faces, 0, POSITION=ball.vertices, TEXCOORD_0=0.5 + 0.5 * ball.vertices[:, :2])
        result = predict(gltf.save(tmp_path / "ball.gltf", images=[image([[ORANGE]])], **tables), faces=800)
        assert result.route == route and result.closed and result.difference.color < 0.01


def test_damage_is_measured_and_warned_of(gate, reduced):
    assert predict(gate, faces=10_000).difference == pytest.approx((0, 0, 0, 0), abs=1e-4)
    coarse = predict(gate, faces=30)
    assert all(more > 2 * less for more, less in zip(coarse.difference, reduced.difference, strict=True))
    assert any("visibly damaged" in warning for warning in coarse.warnings)


def test_a_budget_below_the_parts_merges_them_unless_they_must_be_kept(gate):
    merged = predict(gate, faces=8, texture=0)
    assert len(merged.faces) <= 8 and any("were merged" in warning for warning in merged.warnings)
    with pytest.raises(UserError, match="over the budget of 8"):
        predict(gate, faces=8, parts="keep")
    with pytest.raises(UserError, match=r"predict\.closed=true"):
        PredictConfig(parts="keep", closed=True)


def test_an_mtl_goes_into_gltf_and_a_missing_image_is_named(tmp_path, caplog):
    Image.new("L", (4, 4), 51).save(tmp_path / "rough.tga")
    Image.new("RGB", (4, 4), (128, 128, 255)).save(tmp_path / "bumps.png")
    lines = "newmtl glass\nKd 1 0 0\nd 0.25\nKs 1 1 0\nmap_Pr rough.tga\nmap_Bump -bm 1 bumps.png\nmap_Pm gone.png\n"
    (tmp_path / "a.mtl").write_text(lines + "map_Ks bumps.png\n")
    corners = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 0 0 1\nvt 0 0\nvt 1 1\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{corners}o pane\nusemtl glass\nf 1/1 2/1 3/2 4/2\no fin\nf 1 2 5\n")
    result = predict(tmp_path / "a.obj", format="obj", quads=True)
    assert "gone.png" in caplog.text and left_out(result.asset, ".glb") == ["map_Ks"]
    for name in ("b.obj", "b.glb"):
        write_result(tmp_path / name, result)
        assert shown_at(tmp_path / name, "alpha", [(0.5, 0.5, 0)]) == 0.25
        assert shown_at(tmp_path / name, "rough_metal", [(0.5, 0.5, 0)])[0, 1:] == pytest.approx([0.2, 0])
        assert "normal" in read(tmp_path / name).channels
    assert io.read_geometry(tmp_path / "b.obj").polygon_sizes.tolist() == [4, 3]
    assert "Ks 1 1 0\nmap_Ks " in (tmp_path / "b.mtl").read_text()


def test_a_usd_stage_keeps_its_hierarchy_and_pivots(tmp_path):
    pytest.importorskip("pxr")
    mesh = "point3f[] points = [(0,0,0), (1,0,1), (0,1,1)]\nint[] faceVertexCounts = [3]\n"
    mesh += "int[] faceVertexIndices = [0,1,2]\n"
    moved = 'double3 xformOp:translate = (5,0,0)\nuniform token[] xformOpOrder = ["xformOp:translate"]\n'
    meshes = f'def Mesh "post" {{\n{mesh}}}\ndef Mesh "leaf" {{\n{moved}{mesh}}}\n'
    stage = f'#usda 1.0\ndef Xform "gate" {{\n{moved}{meshes}}}\n'
    (tmp_path / "a.usda").write_text(stage)
    write_result(tmp_path / "a.glb", predict(tmp_path / "a.usda"))
    nodes = tree_of(tmp_path / "a.glb")["nodes"]
    assert [(node["name"], node.get("children")) for node in nodes] == [
        ("gate", [1, 2]),
        ("post", None),
        ("leaf", None),
    ]
    assert nodes[2]["matrix"][12] == 5 and trimesh.load(tmp_path / "a.glb").bounds[:, 0].tolist() == [5, 11]


def test_udim_tiles_are_kept_or_baked_into_the_one_atlas_that_is_asked_for(tmp_path):
    for number, color in ((1001, "red"), (1002, "blue")):
        Image.new("RGB", (2, 2), color).save(tmp_path / f"skin.{number}.png")
    (tmp_path / "a.mtl").write_text("newmtl skin\nmap_Kd skin.<UDIM>.png\n")
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nvt 0.5 0.5\nvt 1.5 0.5\n"
    faces = "f 1/1 3/1 2/1\nf 1/1 2/1 4/1\nf 1/2 4/2 3/2\nf 2/2 3/2 4/2\n"
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{corners}usemtl skin\n{faces}")
    for texture, parts in ((None, 2), (64, 1)):
        write_result(tmp_path / "b.glb", predict(tmp_path / "a.obj", texture=texture))
        colors = shown_at(tmp_path / "b.glb", "color", [(0.3, 0.3, 0), (0, 0.3, 0.3)])
        assert len(read(tmp_path / "b.glb").parts) == parts and np.abs(colors - np.eye(3)[::2]).max() < 0.02
