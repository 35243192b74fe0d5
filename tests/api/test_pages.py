"""The commands of the users' pages, as they stand there, with settings added that make them short."""

import csv
import json
import re
import shlex

import box_room
import numpy as np
import pytest
import trimesh
from authored import write_gate
from table_top import save_frame, scan, solids

import tercet
from benchmarks.launch import ROOT, launch
from tercet.datasets.io import read_geometry, turn_up, write_cloud, write_mesh
from tercet.datasets.seg.rooms import CLASSES, make_room

TRAINING = ["train.max_steps=2", "train.batch_size=1", "eval.mode=none", "data.workers=0", "log.copy_source=false"]
SHORTER = {
    "mesh train": [*TRAINING, "eval.pictures=0", "data.points=512"],
    "mesh predict": ["predict.candidates=1", "predict.max_faces=30"],
    "seg train": [*TRAINING, "data.simulate.scenes=[4,1,1]", "data.simulate.objects=[2,2]"],
    "seg eval": ["group.turns=1", "eval.samples=0"],
    "seg predict": ["group.turns=1"],
    "scene": ["predict.texture=0", "predict.faces=100", "predict.route=classical"],
}
# `tercet scene` is no script, so it takes the place of the one that `launch` is about to run.
CONSOLE = "import sys, tercet.console; sys.argv = ['tercet', 'scene', *sys.argv[1:]]; tercet.console.main()"


@pytest.fixture
def files(tmp_path):
    points, colors, instances = scan()
    kept = (instances < 0) | (instances > 2) | (instances == 0)
    write_cloud(tmp_path / "table.ply", points[kept], colors[kept])
    statue = trimesh.sample.sample_surface(solids()["can"], 1500, seed=0)[0]
    write_cloud(tmp_path / "statue.ply", statue, np.full(statue.shape, 0.5))
    for name, solid in solids().items():
        for folder in ("models/train", f"parts/{name}"):
            write_mesh(tmp_path / folder / f"{name}.obj", solid.vertices, solid.faces)
    for number, folder in enumerate(("plants/train", "plants/val", "plants/test", "new_plants")):
        room = make_room((7, number), 1500)
        fields = {"label": room.labels, "instance": room.instances}
        write_cloud(tmp_path / folder / f"{number}.ply", room.points, room.colors, fields)
    (tmp_path / "plants/classes.txt").write_text("\n".join(CLASSES.names))
    return tmp_path


def follow(page, folder):
    text = (ROOT / "docs" / page).read_text()
    said = ""
    for _, task, *words in (shlex.split(line) for line in re.findall(r"^tercet .*", text, re.MULTILINE)):
        stage = task if task == "scene" else f"{task} {'train' if words[0].startswith('-') else words[0]}"
        before = f"import os; os.chdir({str(folder)!r}); " + CONSOLE * (task == "scene")
        said += launch(task, [*words, *SHORTER.get(stage, [])], before=before).finish()
    return said


@pytest.mark.slow
def test_an_artist_gets_assets_with_the_shipped_weights(files):
    write_gate(files / "helmet.gltf")
    trimesh.creation.icosphere(4).apply_scale((1, 0.7, 0.5)).export(files / "cat.ply")
    assert "no --weights, so the shipped pretrained ones are used" in follow("artists.md", files)
    for name, most in (("assets/statue.glb", 800), ("assets/statue.lod200.glb", 200), ("styled/statue.obj", 2000)):
        assert 0 < len(trimesh.load(files / name, force="mesh").faces) <= most
    assert len(trimesh.load(files / "assets/helmet.glb").geometry) > 1
    corners = [len(line.split()) - 1 for line in (files / "assets/cat.obj").open() if line.startswith("f ")]
    assert np.mean(np.equal(corners, 4)) > 0.9
    assert len(trimesh.load(files / "props/table.glb").geometry) >= 3


@pytest.mark.slow
def test_a_roboticist_gets_a_simulation(files):
    camera = save_frame(files / "frame")
    follow("robotics.md", files)
    rows = [row for row in csv.DictReader((files / "sim/0.csv").read_text().splitlines()) if row["name"]]
    can = max(rows, key=lambda row: np.array([float(row[axis]) for axis in "xyz"]) @ camera.axes[0])
    assert float(can["mass"]) == pytest.approx(300 * solids()["can"].volume, rel=0.25)
    assert f'<body name="{can["name"]}"' in (files / "sim/0.xml").read_text() and (files / "own/0.xml").exists()


def test_a_plant_scientist_gets_tables(files):
    follow("plants.md", files)
    assert {"true", "found"} <= set((files / "runs/leaves/eval.csv").read_text().splitlines()[0].split(","))
    assert {"length", "area", "tilt"} <= set((files / "leaves/objects.csv").read_text().splitlines()[0].split(","))


def test_someone_with_a_phones_mesh_of_a_room_gets_an_inventory_a_plan_and_a_model_of_their_own(tmp_path):
    meshes = box_room.meshes()
    room = trimesh.util.concatenate(list(meshes.values()))
    write_mesh(tmp_path / "room.glb", turn_up(room.vertices, "z", "y"), room.faces)
    write_mesh(tmp_path / "furniture/bench/a.obj", turn_up(meshes["sofa"].vertices, "z", "y"), meshes["sofa"].faces)
    points, kinds = box_room.scan(0.04)
    names, labels = np.unique(kinds, return_inverse=True)
    write_cloud(tmp_path / "labelled/train/a.ply", points, fields={"label": labels, "instance": labels})
    lines = [name if name in ("sofa", "table") else f"{name} stuff" for name in names]
    (tmp_path / "labelled/classes.txt").write_text("\n".join(lines))

    said = follow("rooms.md", tmp_path)
    assert said.count("it seems to be a room, so pretrained/rooms is used") == 2
    rows = {row["label"]: row for row in csv.DictReader((tmp_path / "flat/objects.csv").read_text().splitlines())}
    for name, sizes in (("table", [1.4, 0.8, 0.74]), ("sofa", [2.0, 0.85, 0.85])):
        measured = [float(rows[name][key]) for key in ("footprint_length", "footprint_width", "height")]
        assert measured == pytest.approx(sizes, abs=0.08) and rows[name]["rests_on"] == "floor"
    nodes = set(trimesh.load(tmp_path / "flat/room.glb").graph.nodes_geometry)
    assert nodes == {"floor", "table_1", "sofa_1", "wall", *(f"wall {number}" for number in range(2, 7))}
    (page,) = json.loads(re.search(r'application/json">(.*?)</script>', (tmp_path / "flat/room.html").read_text())[1])
    assert page["plan"]["area"] == pytest.approx(box_room.AREA, rel=0.05) and len(page["plan"]["objects"]) == 2

    labelled = read_geometry(tmp_path / "points/room.ply")
    assert len(labelled.points) == len(read_geometry(tmp_path / "room.glb").points)
    assert labelled.fields["instance"].max() == 1
    # Two steps from the shipped weights leave a model that knows the user's classes, in the user's order.
    found = tercet.load(tmp_path / "runs/mine", group={"turns": 1}).predict(points)
    assert np.mean(found.labels == labels) > 0.85
