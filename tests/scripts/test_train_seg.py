import csv
import json
import shutil
import signal
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch
import trimesh
from plyfile import PlyData
from safetensors.torch import load_file

import train_seg
from benchmarks.launch import launch
from tercet.common.config.cli import parse_args
from tercet.common.errors import UserError
from tercet.common.exits import Stopped
from tercet.common.state import TrainState
from tercet.datasets.io import write_cloud
from tercet.datasets.seg.predictions import find_predictions
from tercet.datasets.seg.rooms import make_room

ROOT = Path(__file__).resolve().parents[2]
TINY = ["--config", ROOT / "tests/configs/seg.yaml"]
QUERIES = [
    "model.decoder=queries",
    "model.graph_width=12",
    "model.calibrated=true",
    "group.min_score=auto",
    "optim.name=muon",
]
FAR = np.array([512_345.678, 5_412_345.678, 345.678])
NAMES = ["floor stuff", "wall stuff", '<b>&"', "=A1", "no", "1", "shelf", "lamp"]


def seg(*words):
    return train_seg.main(parse_args("seg", None, [str(word) for word in words]))


def metrics(run, split="train"):
    return [row for row in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()) if row["split"] == split]


def scores(folder):
    return json.loads((folder / "eval.json").read_text())


def same_weights(first, second):
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (first, second)), atol=0, rtol=0)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Rooms as a user's survey: far from the origin, with labels 10, 20, ..."""
    root = tmp_path_factory.mktemp("scans")
    for number, split in enumerate(["train"] * 4 + ["val", "test", "test"]):
        room = make_room((7, number), 2500)
        fields = {"label": 10 * room.labels + 10, "instance": room.instances}
        write_cloud(root / split / f"room.{number}.ply", room.points + FAR, room.colors, fields)
    (root / "classes.txt").write_text("\n".join(NAMES))
    return root


@pytest.fixture(scope="module")
def trained(scans, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    settings = "train.max_steps=70 train.eval_every=0 train.save_every=0 model.widths=[16,16] eval.samples=1"
    assert seg(*TINY, "--data", scans, "--out", run, "train.sample_every=35", *settings.split()) == 0
    return run


def test_training_passes_three_stages_and_learns(trained):
    rows = metrics(trained)
    assert [min(r["step"] for r in rows if f"loss_{name}" in r) for name in ("dice", "split", "score")] == [1, 25, 50]
    assert rows[-1]["loss_semantic"] < rows[0]["loss_semantic"] / 2
    stages = [
        int(load_file(trained / f"{name}.safetensors")["stage"]) for name in ("after-heads", "after-tree", "best")
    ]
    assert stages == [0, 1, 2]
    assert {"scene-0.png", "scene-0.ply", "step-000035-rank-0.png"} <= {p.name for p in (trained / "samples").iterdir()}
    report = (trained / "report.html").read_text()
    assert "predicted objects" in report and "baseline" in report and "<b>&" not in report


def test_written_predictions_score_as_the_model_does(trained, scans, tmp_path):
    seg("eval", "--weights", trained, "--out", tmp_path / "direct", "eval.submission=true")
    seg("predict", "--weights", trained, "--input", scans / "test", "--out", tmp_path / "files")
    direct = scores(tmp_path / "direct")
    assert direct["samples"] == 2 and direct["ap25"] > 0 and list(direct["per_class"])[2:6] == NAMES[2:6]
    for folder in ("files", "direct/submission"):
        seg("eval", "--input", tmp_path / folder, "--data", scans, "--out", tmp_path / "again", "eval.min_points=10")
        assert scores(tmp_path / "again")["per_class"] == direct["per_class"]


def test_the_truth_scores_one_and_a_missing_file_is_named(scans, tmp_path):
    seg("eval", "--input", scans / "test", "--data", scans, "--out", tmp_path)
    assert [scores(tmp_path)[key] for key in ("ap", "ap50", "miou", "coverage", "recall")] == [1] * 5
    with pytest.raises(UserError, match="room.5"):
        seg("eval", "--input", scans / "val", "--data", scans, "--out", tmp_path)


def test_predict_keeps_order_millimetres_and_las_and_lists_bad_files(trained, tmp_path):
    room, inputs, out = make_room((8, 0), 2500), tmp_path / "in", tmp_path / "out"
    points = (room.points + FAR).round(3)
    write_cloud(inputs / "a/scan.ply", points, room.colors)
    header = laspy.LasHeader(point_format=3)
    header.scales, header.offsets = [0.001] * 3, FAR.round()
    survey = laspy.LasData(header)
    survey.xyz = points
    survey.intensity = np.arange(len(points))
    survey.write(inputs / "scan.las")
    trimesh.creation.icosphere().export(inputs / "ball.stl")
    (inputs / "broken.ply").write_text("ply\n")
    write_cloud(inputs / "flat.ply", points * (1, 1, 0))
    assert seg("predict", "--weights", trained, "--input", inputs, "--out", out) == 2
    expected = "ball.json ball.ply objects.csv scan-2.json scan-2.las scan-2.ply scan.json scan.ply"
    assert sorted(path.name for path in out.glob("[!.]*")) == expected.split()

    cloud, objects = PlyData.read(out / "scan.ply")["vertex"], json.loads((out / "scan.json").read_text())["objects"]
    np.testing.assert_array_equal(np.column_stack([cloud[axis] for axis in "xyz"]), points)
    assert set(cloud["label"]) <= set(range(10, 90, 10)) and len(objects) == cloud["instance"].max() + 1 > 0
    inside = cloud["instance"] == 0
    assert objects[0]["box"]["max"] == points[inside].max(0).tolist() and set(cloud["score"][inside]) == {
        objects[0]["score"]
    }
    back = laspy.read(out / "scan-2.las")
    assert (back.X == survey.X).all() and (back.intensity == survey.intensity).all()
    np.testing.assert_array_equal(back["instance"], PlyData.read(out / "scan-2.ply")["vertex"]["instance"])

    before = (inputs / "a/scan.ply").read_bytes()
    with pytest.raises(UserError, match="is an input"):
        seg("predict", "--weights", trained, "--input", inputs / "a", "--out", inputs / "a", "--overwrite")
    assert (inputs / "a/scan.ply").read_bytes() == before


def test_inspect_reports_superpoints_and_problems(scans, tmp_path, capsys):
    shutil.copytree(scans, tmp_path / "copy")
    (tmp_path / "copy/train/empty.ply").touch()
    seg("inspect", "--data", tmp_path / "copy")
    summary = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert summary["scenes"] == {"train": 5, "val": 1, "test": 2} and 0.05 < summary["voxel_size"] < 0.3
    assert summary["superpoint_purity"] > 0.8 and summary["best_ap50"] > 0.8
    assert any("empty.ply" in problem for problem in summary["problems"])


def test_labels_alone_train_the_class_head_past_a_bad_file(tmp_path):
    for number, split in enumerate(["train"] * 3 + ["val"]):
        room = make_room((7, number), 1500)
        write_cloud(tmp_path / "data" / split / f"{number}.ply", room.points, None, {"label": room.labels})
    (tmp_path / "data/train/bad.ply").write_text("ply\n")
    words = [
        "train.max_steps=40",
        "train.max_unreadable=0.5",
        "model.widths=[8,8]",
        "optim.lr=0.03",
        "train.eval_every=99",
    ]
    seg(*TINY, "--data", tmp_path / "data", "--out", tmp_path / "run", *words)
    assert {key for key in metrics(tmp_path / "run")[-1] if "loss_" in key} == {"loss_semantic", "loss_dice"}
    shares = np.unique(room.labels, return_counts=True)[1] / len(room.labels)
    assert scores(tmp_path / "run")["ap"] is None
    assert scores(tmp_path / "run")["miou"] > 2 * shares.max() / len(shares)  # twice what one class for all would get


@pytest.mark.parametrize("stop_after", [3, 4, 8, 9])
def test_a_resume_across_a_stage_boundary_is_exact(stop_after, tmp_path, monkeypatch):
    settings = [*TINY, *(QUERIES if stop_after == 9 else ["eval.mode=none"]), "train.save_every=0"]
    seg(*settings, "--out", tmp_path / "whole")
    count_step = TrainState.count_step

    def count_and_stop(state):
        count_step(state)
        if state.step == stop_after:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(TrainState, "count_step", count_and_stop)
        seg(*settings, "--out", tmp_path / "parts")
    seg(*settings, "--out", tmp_path / "parts")
    same_weights(tmp_path / "whole", tmp_path / "parts")
    assert (tmp_path / "parts/after-heads.safetensors").exists() != (stop_after == 9)


def test_two_processes_resume_exactly_with_a_scene_of_nothing_but_floor(scans, tmp_path):
    shutil.copytree(scans, tmp_path / "data")
    floor = np.random.default_rng(0).random((300, 3)) * (3, 3, 0)
    write_cloud(tmp_path / "data/train/floor.ply", floor, None, {"label": np.full(300, 10)})
    settings = [*TINY, "--data", tmp_path / "data", "train.batch_size=1", "train.save_every=7", "train.eval_every=9"]
    launch("seg", [*settings, "--out", tmp_path / "whole"], ranks=2).finish()
    assert "loss_score" in metrics(tmp_path / "whole")[-1]

    shutil.copytree(tmp_path / "whole", tmp_path / "parts")
    shutil.rmtree(max((tmp_path / "parts/checkpoints").iterdir()))  # leaves step 7, in the tree's stage
    launch("seg", [*settings, "--out", tmp_path / "parts"], ranks=2).finish()
    assert "at step 7" in (tmp_path / "parts/log.txt").read_text()
    same_weights(tmp_path / "whole", tmp_path / "parts")


def test_six_runs_score_all_of_s3dis_and_their_val_split_chooses_nothing(tmp_path):
    """With two areas, for short."""
    for area, number in [(1, 0), (1, 1), (2, 0), (2, 1)]:
        room, folder = make_room((area, number), 1500), tmp_path / f"s3dis/Area_{area}/office_{number}"
        folder.mkdir(parents=True)
        arrays = {"coord": room.points, "color": 255 * room.colors, "segment": room.labels, "instance": room.instances}
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)
    data, runs = ["--data", tmp_path / "s3dis"], [tmp_path / "area1", tmp_path / "area2"]
    for area, run in enumerate(runs, 1):
        seg(*TINY, *data, "--out", run, f"data.test_area={area}", "train.max_steps=3", "train.keep_best=false")
        seg("eval", "--weights", run, "data.split=test", "eval.submission=true")
        assert not (run / "best.safetensors").exists() and scores(run)["samples"] == 2
    seg("eval", *TINY, *data, "--out", tmp_path / "all", "data.split=all", "--input", *(r / "submission" for r in runs))
    assert scores(tmp_path / "all")["samples"] == 4


@pytest.mark.parametrize("name", ["default", "small", "scannet", "s3dis"])
def test_every_config_takes_a_step(name, scans, tmp_path):
    settings = "train.max_steps=1 train.batch_size=1 model.backend=torch eval.mode=none data.workers=0"
    settings += " model.fusion_epochs=0 model.score_epochs=0 augment.crop_points=300 log.tensorboard=false"
    seg("--config", name, "--data", scans, "--out", tmp_path, "log.copy_source=false", *settings.split())
    assert np.isfinite(metrics(tmp_path)[0]["loss_score"])


def test_meshes_alone_train_a_model_that_measures_and_splits_what_it_finds(tmp_path):
    (meshes := tmp_path / "meshes").mkdir()
    trimesh.creation.box([1, 2, 3]).export(meshes / "box.stl")
    run, out, seen = tmp_path / "run", tmp_path / "out", tmp_path / "seen"
    words = "data.simulate.scenes=[8,2,2] data.simulate.objects=[2,3] data.simulate.spacing=[0.07,0.07] data.workers=0"
    given = ["--config", "seg/simulated", "--data", meshes, *words.split()]
    brief = "train.max_steps=100 model.widths=[16,16] model.backend=torch group.turns=2 train.eval_every=99"
    seg(*given, "--out", run, *brief.split(), "eval.samples=0", "log.copy_source=false")
    assert load_file(run / "best.safetensors")["calibration"][:2].tolist() != [1, 0]
    seg("eval", "--weights", run, "--out", tmp_path / "val", "data.split=val", "eval.samples=1")
    calibrated = scores(tmp_path / "val")
    assert calibrated["count_error"] <= scores(run)["count_error"] and scores(run)["ap25"] > 0.5
    rows = list(csv.DictReader((tmp_path / "val/eval.csv").open()))
    assert np.mean([abs(int(row["true"]) - int(row["found"])) for row in rows]) == calibrated["count_error"]
    worst = min(rows, key=lambda row: float(row["quality"]))["file"]
    assert f"{worst}: true objects" in (tmp_path / "val/report.html").read_text()

    seg("inspect", *given, "--out", seen)
    assert len(list(seen.glob("scene-*.png"))) == 6
    inputs = [
        "--weights",
        run,
        "--input",
        seen / "scene-0.ply",
        seen / "scene-1.ply",
        "--out",
        out,
        "predict.split=true",
    ]
    seg("predict", *inputs, "group.min_score=0")
    rows = list(csv.DictReader((out / "objects.csv").open()))
    assert {Path(row["file"]).name for row in rows} == {"scene-0.ply", "scene-1.ply"}
    for row in rows:
        piece = PlyData.read(out / Path(row["file"]).stem / f"{row['id']}.ply")["vertex"]
        assert len(piece) == int(row["points"]) and float(row["height"]) == pytest.approx(piece["z"].max(), abs=0.015)
    assert {"scene-0", "scene-1"} <= find_predictions([out]).keys() and "0" not in find_predictions([out])
    seg("predict", *inputs, "group.min_score=1")
    assert not list(out.glob("scene-*/*.ply")) and len((out / "objects.csv").read_text().splitlines()) == 1
    (out / "scene-0/0.ply").write_text("mine")
    assert seg("predict", *inputs, "group.min_score=0") == 2 and (out / "scene-0/0.ply").read_text() == "mine"
