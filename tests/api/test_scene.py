import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from table_top import COLORS, save_frame, scan, solids

from benchmarks.clients import has_validator, validate
from benchmarks.launch import ROOT
from tercet.api.scene import SceneMaker
from tercet.api.scene.naming import photo_crop, unique_name
from tercet.common.exits import Stopped
from tercet.datasets.io import read_geometry

RUNS = {task: ROOT / "tests/fixtures/format-1/aa68dc0" / task for task in ("cls", "mesh")}


@pytest.fixture(scope="module")
def maker():
    return SceneMaker(**RUNS, predict={"route": "classical", "faces": 200, "texture": 64, "min_probability": 1})


@pytest.fixture(scope="module")
def scene(maker):
    """In millimetres and as a camera saw it, with one cluster that is too small to make anything of."""
    points, colors, instances = scan()
    instances = np.where(np.cumsum(instances < 0) * (instances < 0) % 4000 == 7, 9, instances)
    made = maker.make(1000 * TURN.apply(points - (0, -0.8, 0.75)), colors, instances, progress=False)
    made.objects[0].name = HOSTILE
    return made


TURN, HOSTILE = Rotation.from_euler("x", 130, degrees=True), '=<img src=x onerror="1">&_1'


def truth_of(one):
    number = scan()[2][one.rows[0]]
    return list(solids().values())[number], COLORS[number]


def test_a_tilted_scan_in_millimetres_gives_closed_coloured_objects_where_they_stood(scene):
    assert len(scene.objects) == 4 and len(scene.supports) == 1 and len(scene.failures) == 1
    said = " ".join(scene.warnings)
    assert "read as millimetres" in said and "leans" in said and "is left out: it has fewer than 20 points" in said
    for one in scene.objects:
        (solid, color), back = truth_of(one), TURN.inv().apply(one.vertices / 1000) + (0, -0.8, 0.75)
        assert trimesh.Trimesh(one.vertices, one.faces).is_volume and len(one.faces) <= 200 and one.label == "object"
        assert np.array([back.min(0), back.max(0)]) == pytest.approx(solid.bounds, abs=0.012)  # far sides are guessed
        assert one.maps.base_color.mean((0, 1)) / 255 == pytest.approx(color, abs=0.02)
        assert one.measures["height"] == pytest.approx(1000 * solid.extents[2], abs=7)
    upper = scene.objects[-1]
    assert upper.measures["mass"] == pytest.approx(400 * 0.08 * 0.05 * 0.07, rel=0.12)
    assert upper.rests_on.startswith("object_") and {one.rests_on for one in scene.objects[:-1]} == {"support"}


def test_the_glb_has_y_up_metres_and_a_named_node_for_each_object(scene, tmp_path):
    scene.write(tmp_path / "scene.glb")
    loaded = trimesh.load(tmp_path / "scene.glb")
    assert set(loaded.graph.nodes_geometry) == {"support", *(one.name for one in scene.objects)}
    for one in scene.objects:
        mesh = loaded.geometry[loaded.graph[one.name][1]]
        assert mesh.bounds[:, 1] == pytest.approx(truth_of(one)[0].bounds[:, 2], abs=0.007)
        assert mesh.visual.material.baseColorTexture.size == (64, 64)
    if has_validator():
        assert validate([tmp_path / "scene.glb"])[0]["messages"] == []


def test_the_table_and_the_page_name_the_failure_and_keep_a_name_as_text(scene, tmp_path):
    scene.write(tmp_path / "scene.csv")
    rows = list(csv.DictReader((tmp_path / "scene.csv").read_text().splitlines()))
    assert rows[0]["name"] == f"'{HOSTILE}" and [bool(row["problem"]) for row in rows] == [False] * 4 + [True]
    scene.write(page := tmp_path / "scene.html")
    (data,) = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])
    assert data["table"][1][0] == HOSTILE and "<img src=x" not in page.read_text()
    if browser := shutil.which("chromium"):
        words = [browser, "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
        shown = subprocess.run(words, capture_output=True, text=True, timeout=120).stdout
        assert shown.count('src="data:image/webp') == 2 and "<td>=&lt;img src=x" in shown


def test_in_mujoco_everything_stays_and_a_marble_drops_into_the_bowl(scene, tmp_path):
    mujoco = pytest.importorskip("mujoco")
    scene.write(path := tmp_path / "a scene.xml")
    bowl = next(one for one in scene.objects if truth_of(one)[0].extents[2] == pytest.approx(0.06))
    x, y, _ = scene.to_level(bowl.vertices).mean(0)
    marble = f'<body pos="{x} {y} 0.09"><freejoint/><geom size="0.01"/></body></worldbody>'
    path.write_text(path.read_text().replace("</worldbody>", marble))
    model = mujoco.MjModel.from_xml_path(str(path))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    start = data.xipos.copy()
    mujoco.mj_step(model, data, 500)
    assert np.abs(data.xipos - start)[:-1].max() < 0.004 and 0.011 < data.xipos[-1, 2] < 0.03
    assert model.body(bowl.name).mass[0] == pytest.approx(bowl.measures["mass"], rel=1e-5)


def test_bad_input_is_refused_with_its_remedy(maker):
    points, colors, instances = scan()
    for given, message in (
        ((points / 1000, colors, instances), "set data.scale"),
        ((points[:, :2], None, None), "shape"),
        ((points, colors[1:], instances), "colors must have shape"),
        ((points, None, instances[1:]), "instances must be"),
    ):
        with pytest.raises(ValueError, match=message):
            maker.make(*given, progress=False)
    with pytest.raises(ValueError, match="did you mean 'scene.format'"):
        SceneMaker(scene={"formats": "mjcf"})
    with pytest.raises(ValueError, match="weights of train_cls.py"):
        SceneMaker(cls=RUNS["cls"], mesh=RUNS["cls"])


def test_names_are_unique_in_any_case():
    taken = set()
    assert [unique_name(label, taken) for label in ("mug", "Mug", "a/b")] == ["mug_1", "Mug_2", "a b_1"]


@pytest.fixture(scope="module")
def frame(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frame")
    return save_frame(folder), read_geometry(folder / "depth/0.png")


def test_a_raw_frame_with_a_wall_and_a_floor_gives_the_objects_on_their_table(maker, frame, tmp_path):
    mujoco = pytest.importorskip("mujoco")
    pinhole, seen = frame
    scene = maker.make(seen.points, seen.colors, progress=False, cameras=seen.cameras)
    assert scene.to_level.turn[:, 2] == pytest.approx(pinhole.axes[2], abs=0.01)
    assert [one.name for one in scene.supports] == ["support"] and scene.left_out > len(seen.points) / 3
    tops = sorted(scene.to_level(one.vertices)[:, 2].max() for one in scene.objects)
    assert tops == pytest.approx(sorted(solid.bounds[1, 2] for solid in solids().values()), abs=0.008)

    scene.write(tmp_path / "frame.xml")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "frame.xml"))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    assert data.contact.dist.min() > -1e-4 and data.cam_xpos[0, 2] == pytest.approx(0.4, abs=0.005)
    assert -data.cam_xmat[0].reshape(3, 3)[2, 2] == pytest.approx(pinhole.axes[2, 2], abs=0.01)  # how far it looks down
    start = data.xipos.copy()
    mujoco.mj_step(model, data, 500)
    assert np.abs(data.xipos - start).max() < 0.004

    scene.write(page := tmp_path / "frame.html")
    (content,) = json.loads(re.search(r'application/json">(.*?)</script>', page.read_text())[1])
    assert len(content["views"]) == 9 and all(0 < x < 1 and 0 < y < 1 for _, x, y in content["views"][0]["labels"])


def test_an_objects_crop_of_the_photograph_shows_it_and_fades_the_rest(frame):
    seen = frame[1]
    is_can = (seen.colors[:, 2] < 0.15) & (seen.colors[:, 0] > 0.5) & (seen.colors[:, 1] > 0.45)
    crop = photo_crop(seen.points[is_can], seen.cameras)
    assert crop[112, 112, 3] == 255 and crop[112, 5, 3] < 128
    assert crop[112, 112, :3] / 255 == pytest.approx(0.6 * COLORS[3], abs=0.02)


def test_a_scene_that_is_stopped_keeps_what_it_has_made_and_passes_on_the_meshers_warnings(maker, monkeypatch, caplog):
    predict, calls = maker.mesher.predict, []

    def one_then_a_signal(*arguments, **options):
        if calls:
            raise Stopped(15)
        calls.append(result := predict(*arguments, **options))
        result.warnings.append("it fits poorly")
        return result

    monkeypatch.setattr(maker.mesher, "predict", one_then_a_signal)
    scene = maker.make(*scan(), progress=False)
    assert len(scene.objects) == 1 and scene.stop.exit_status == 143 and scene.objects[0].rests_on == "support"
    assert "object_1: it fits poorly" in caplog.text and "stopped after 1 of 4" in scene.warnings[-1]
