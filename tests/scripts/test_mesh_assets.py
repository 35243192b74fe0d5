"""predict with textures and levels of detail, as a user runs it."""

import csv
import json
import re

import numpy as np
import pytest
import trimesh
from mesh_examples import SMALL, TOKENIZER
from PIL import Image

from benchmarks.launch import ROOT, launch
from tercet.datasets import io
from tercet.models.geometry.triangles import Mesh, is_watertight
from tercet.models.mesh import MeshModel, MeshPredictor, PredictConfig

CLASSICAL = ["predict.route=classical", "predict.faces=120"]


def mesh(*words, status=0):
    output = launch("mesh", words, 1).finish(status)
    assert "Traceback" not in output
    return output


def paint(points):
    return 0.5 + 0.4 * points / np.linalg.norm(points, axis=1, keepdims=True)


def page_rows(out):
    return json.loads(re.search(r'json">(.*)</script>', (out / "meshes.html").read_text())[1])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    mesh("--config", ROOT / "tests/configs/mesh.yaml", "--out", out, "train.max_steps=1", "eval.mode=none")
    return out


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A coloured cloud, a mesh of two materials, and one whose texture lies outside its folder."""
    folder, ball = tmp_path_factory.mktemp("scans") / "in", trimesh.creation.icosphere(3)
    points = trimesh.creation.icosphere(4).vertices
    io.write_cloud(folder / "cloud.ply", points, paint(points))
    lines = [f"v {x} {y} {z}" for x, y, z in ball.vertices] + ["vt 0.5 0.5"]
    for name, upper in (("top", True), ("bottom", False)):
        faces = ball.faces[(ball.triangles_center[:, 1] > 0) == upper] + 1
        lines += [f"usemtl {name}", *(f"f {a}/1 {b}/1 {c}/1" for a, b, c in faces)]
    for stem, bottom, texture in (("two", "0 0 1", "red.png"), ("bare", "1 1 1", "../secret.png")):
        (folder / f"{stem}.obj").write_text("\n".join([f"mtllib {stem}.mtl", *lines]))
        (folder / f"{stem}.mtl").write_text(f"newmtl top\nKd 1 1 1\nmap_Kd {texture}\nnewmtl bottom\nKd {bottom}\n")
    for path in (folder / "red.png", folder.parent / "secret.png"):
        Image.new("RGB", (4, 4), "red").save(path)
    return folder


@pytest.mark.slow
def test_each_level_is_closed_textured_and_within_its_budget(run, scans, tmp_path):
    words = ["predict", "--weights", run, "--input", scans, "--out", tmp_path, *CLASSICAL, "predict.texture=64"]
    words.append("predict.parts=merge")
    output = mesh(*words, "predict.lods=[200,40]")
    assert "secret.png' lies outside" in output and "predict.texture" not in output
    for ending, budget in (("", 120), (".lod200", 200), (".lod40", 40)):
        cloud, two, bare = (io.read_geometry(tmp_path / f"{stem}{ending}.obj") for stem in ("cloud", "two", "bare"))
        assert all(budget / 2 < len(one.faces) <= budget for one in (cloud, two, bare))
        assert all(is_watertight(Mesh(one.points, one.faces)) for one in (cloud, two, bare))
        assert np.abs(cloud.colors - paint(cloud.points)).mean() < 0.03
        assert two.colors[two.points[:, 1] > 0.4, 0].min() > 0.9 and two.colors[two.points[:, 1] < -0.4, 2].min() > 0.9
        assert {path.name for path in tmp_path.glob(f"bare{ending}.[cn]*.png")} == {f"bare{ending}.normal.png"}
    assert [list(row["pictures"]) for row in page_rows(tmp_path)] == [["input", "result", "wireframe"]] * 3

    (tmp_path / "two.lod40.color.png").write_bytes(b"painted over")
    assert "two.lod40.color.png would be replaced" in mesh(*words, "predict.lods=[40]", status=2)


def test_looks_stay_with_no_setting_or_their_loss_gets_one_line(run, scans, tmp_path):
    words = ["predict", "--weights", run, "--input", scans, *CLASSICAL]
    mesh(*words, "--out", tmp_path)
    cloud, two = (io.read_geometry(tmp_path / f"{stem}.obj") for stem in ("cloud", "two"))
    assert np.abs(cloud.colors - paint(cloud.points)).mean() < 0.03
    assert two.colors[two.points[:, 1] > 0.4, 0].min() > 0.9 and two.colors[two.points[:, 1] < -0.4, 2].min() > 0.9
    assert (tmp_path / "two.0.red.png").read_bytes() == (scans / "red.png").read_bytes()
    rows = list(csv.DictReader((tmp_path / "meshes.csv").read_text().splitlines()))
    assert [(row["parts"], bool(row["difference"])) for row in rows] == [("2", True), ("1", False), ("2", True)]
    assert page_rows(tmp_path)[2]["figures"]["outline differs, %"] == pytest.approx(
        100 * float(rows[2]["outline"]), 0.01
    )

    output = mesh(*words, "--out", tmp_path / "bare", "predict.format=stl")
    lines = [line for line in output.splitlines() if "has colour" in line]
    assert len(lines) == 2 and "cloud" in lines[0] and "two" in lines[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"texture": 100_000}, "64 to 8192"),
        ({"texture": 64, "format": "stl"}, "holds no colour"),
        ({"lods": [100, 100]}, "predict.lods"),
        ({"lods": [2]}, "predict.lods"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(settings, message):
    with pytest.raises(ValueError, match=message):
        PredictConfig(**settings)


def test_a_program_gets_maps_and_levels_in_its_own_coordinates():
    ball, settings = trimesh.creation.icosphere(3), {"route": "classical", "faces": 100, "texture": 64, "lods": [30]}
    predictor = MeshPredictor(MeshModel(SMALL, TOKENIZER), PredictConfig(**settings), 1024, 16)
    result = predictor.predict(ball.vertices * 5 + 100, faces=ball.faces, colors=paint(ball.vertices), up="z")
    for level in (result, result.lods[30]):
        where = np.arange(len(level.faces)), np.full((len(level.faces), 3), 1 / 3)
        middles = level.vertices[level.faces].mean(1) - 100
        assert np.abs(level.maps.color_at(*where) - paint(middles)).max() < 0.04
        assert (level.maps.normal_at(*where) * middles).sum(1).min() > 4
