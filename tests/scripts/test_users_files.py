"""What a user's own files, typos and interruptions do to all three scripts."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.launch import ROOT, launch
from tercet.common.weights import find_weights, read_weights, write_weights
from tercet.datasets.io import write_mesh
from tercet.datasets.shapes import make_shape

RELEASE = ROOT / "tests/fixtures/format-1/aa68dc0"
SCANS = {"mesh": RELEASE / "table.npy", "cls": RELEASE / "table.npy", "seg": RELEASE / "room.ply"}
RESULTS = {"mesh": ["table.glb"], "cls": ["predictions.csv"], "seg": ["room.ply", "room.json"]}
QUICK = {"mesh": ["predict.format=glb", "predict.candidates=1", "predict.clean=false"], "cls": [], "seg": []}
every_task = pytest.mark.parametrize("task", SCANS)


def run(task, *words, status=0, **options):
    output = launch(task, words, **options).finish(status)
    assert "Traceback" not in output
    return output


def predict(task, out, *more, given=None, **options):
    words = ["--weights", RELEASE / task, "--input", given or SCANS[task], "--out", out, *QUICK[task]]
    return run(task, "predict", *words, *more, **options)


def tiny(task):
    return ["--config", ROOT / f"tests/configs/{task}.yaml", "train.max_steps=1", "eval.mode=none"]


@every_task
def test_predict_replaces_its_own_results_but_not_a_users_file(task, tmp_path):
    for name in RESULTS[task]:
        out = tmp_path / name
        out.mkdir()
        (out / name).write_text("mine")
        assert f"{name} would be replaced" in predict(task, out, status=2)
        assert [path.read_text() for path in out.glob("[!.]*")] == ["mine"]
    output = predict(task, out, "--overwrite")
    assert task == "cls" or f"{SCANS[task]} -> {out}" in output
    predict(task, out)


@every_task
def test_predict_can_be_repeated_into_its_input_folder_and_keeps_another_inputs_result(task, tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        shutil.copy(SCANS[task], tmp_path / day)
    out, split = tmp_path / "monday/out", ["predict.split=true"] * (task == "seg")
    predict(task, out, *split, given=tmp_path / "monday")
    written = sorted(out.rglob("*"))
    predict(task, out, *split, given=tmp_path / "monday")
    assert sorted(out.rglob("*")) == written
    predict(task, out, given=tmp_path / "tuesday")
    table = next(out.glob("*.csv")).read_text()
    assert "monday" in table and "tuesday" in table
    assert task == "cls" or (out / RESULTS[task][0].replace(".", "-2.")).exists()


def test_inspect_does_not_replace_an_artists_mesh(tmp_path):
    shape = make_shape("chair", np.random.default_rng(0))
    for path in (tmp_path / "chair.ply", tmp_path / "out/chair.obj"):
        write_mesh(path, shape.vertices, shape.faces)
    mine, words = path.read_bytes(), ["inspect", "--input", tmp_path / "chair.ply", "--out", tmp_path / "out"]
    assert "--overwrite" in run("mesh", *words, status=2) and path.read_bytes() == mine
    run("mesh", *words, "--overwrite")
    run("mesh", *words)
    assert path.read_bytes() != mine


@every_task
def test_eval_says_what_it_scored_and_replaces_only_its_own(task, tmp_path):
    words = ["eval", "--weights", RELEASE / task, "--out"]
    other = shutil.copytree(RELEASE / ("seg" if task == "mesh" else "mesh"), tmp_path / "other")
    assert "holds a run of train_" in run(task, *words, other, status=2) and not (other / "eval.json").exists()
    picture = {"mesh": "eval/0-chair.png", "cls": "mistakes-0.ply", "seg": "scene-0.ply"}[task]
    for mine in (tmp_path / "a/samples" / picture, tmp_path / "b/eval.json"):
        mine.parent.mkdir(parents=True)
        mine.write_text('{"samples": 3, "accuracy": 1}')
        out = tmp_path / mine.relative_to(tmp_path).parts[0]
        assert f"{mine} would be replaced" in run(task, *words, out, status=2)
        assert [path for path in out.rglob("*") if path.is_file()] == [mine]
    run(task, *words, out, "--overwrite", *["eval.samples=1"] * (task == "seg"))
    run(task, *words, out)
    scores = json.loads((out / "eval.json").read_text())
    assert (scores["weights"], scores["data"]) == (str(find_weights(RELEASE / task)), "built-in")


@every_task
def test_a_run_resumes_with_the_weights_it_began_with_and_with_no_others(task, tmp_path):
    cold, warm = [*tiny(task), "--out", tmp_path / "cold"], [*tiny(task), "--out", tmp_path / "warm"]
    run(task, *cold)
    assert "did not start from --weights" in run(task, *cold, "--weights", RELEASE / task, status=2)
    run(task, *warm, "--weights", tmp_path / "cold")
    assert "resumed from" in run(task, *warm, "--weights", tmp_path / "cold")
    assert "did not start from --weights" in run(task, *warm, "--weights", RELEASE / task, status=2)


@every_task
def test_another_tasks_weights_and_runs_are_called_that(task, tmp_path):
    other = "seg" if task == "mesh" else "mesh"
    given = ["--weights", RELEASE / other, "--out", tmp_path / "out"]
    for words in (tiny(task), ["eval"], ["predict", "--input", SCANS[task], *tiny(task)[:2]]):
        assert f"holds weights of train_{other}.py" in run(task, *words, *given, status=2)
    copy = shutil.copytree(RELEASE / other, tmp_path / "copy")
    assert f"holds a run of train_{other}.py" in run(task, "--out", copy, status=2)


@every_task
def test_a_link_that_leads_to_itself_is_named(task, tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    for flag in ("--data", "--weights", "--out"):
        assert "loop" in run(task, *tiny(task), "--out", tmp_path / flag[2:], flag, loop, status=2)


def named(out):
    rows = csv.DictReader((out / "predictions.csv").read_text().splitlines())
    return [[name for column, name in row.items() if re.fullmatch(r"label(_\d+)?", column)] for row in rows]


def test_class_names_come_from_a_file_and_stored_nulls_are_no_class(tmp_path):
    (tmp_path / "names.txt").write_text("mug\ntea pot\n")
    predict("cls", tmp_path, f"predict.classes={tmp_path / 'names.txt'}")
    assert sorted(named(tmp_path)[0]) == ["mug", "tea pot"]
    for typo in ("nmaes.txt", "mug,drill"):
        assert "no such file" in predict("cls", tmp_path, f"predict.classes={typo}", status=2)

    weights = read_weights(shutil.copytree(RELEASE / "cls", tmp_path / "run"))
    weights.config["predict"]["classes"] = weights.config["data"]["read"]["columns"] = ["null"]
    write_weights(weights.path, {name: tensor.clone() for name, tensor in weights.tensors.items()}, weights.metadata)
    np.savetxt(tmp_path / "table.xyz", np.load(SCANS["cls"]))
    run("cls", "predict", "--weights", weights.path, "--input", tmp_path / "table.xyz", "--out", tmp_path / "b")
    assert named(tmp_path / "b") == [list(json.loads((RELEASE / "cls.json").read_text())["prediction"])]


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_keeps_the_rows_that_are_done(ranks, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(6):
        shutil.copy(SCANS["cls"], tmp_path / f"in/{number}.npy")
    interrupt = """
import signal, tercet.datasets.cls.predictions as io
read = io.read_geometry
io.read_geometry = lambda path, *a, **k: signal.raise_signal(2) if path.stem in "45" else read(path, *a, **k)
"""
    output = predict("cls", tmp_path, given=tmp_path / "in", status=130, before=interrupt, ranks=ranks)
    assert "after 4 of 6 files" in output and len(named(tmp_path)) == 4


@pytest.mark.parametrize("stage", ["predict", "train"])
def test_compiling_is_announced_and_ctrl_c_does_not_wait_for_it(stage, tmp_path):
    words = ["--weights", RELEASE / "mesh", "--input", SCANS["mesh"]] if stage == "predict" else tiny("mesh")
    command = [sys.executable, ROOT / "train_mesh.py", stage, *words, "--out", tmp_path / "out"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment) as job:
        assert any("compiling loops" in line for line in job.stdout)
        job.send_signal(signal.SIGINT)
        rest = job.stdout.read()
    assert job.returncode == 130 and "stopped by SIGINT" in rest and "Traceback" not in rest
    assert len(list(tmp_path.rglob("*.nbc"))) < 5 and not list(tmp_path.rglob("*.safetensors"))


def test_an_exception_that_a_callback_drops_still_stops_the_script(tmp_path):
    dropped = """
import signal, time, tercet.common.weights
class Dying:
    def __del__(self):
        signal.raise_signal(2)
tercet.common.weights.read_weights = lambda *a, **k: Dying() and [time.sleep(0.01) for _ in range(1000)]
"""
    assert predict("cls", tmp_path, status=130, before=dropped).strip() == "stopped by SIGINT"


def test_a_reader_that_leaves_ends_inspect_quietly_and_does_not_end_training(tmp_path):
    unread = "import os; read, write = os.pipe(); os.close(read); os.dup2(write, 1)"
    for task, scan in SCANS.items():
        assert run(task, "inspect", "--input", scan, status=141, before=unread) == ""
    run("cls", *tiny("cls"), "--out", tmp_path, before=unread)
    assert "step 1/1" in (tmp_path / "log.txt").read_text()


def test_another_broken_pipe_is_an_error_with_a_message():
    fault = "import os, tercet.api.inputs as i; r, w = os.pipe(); os.close(r); "
    fault += "i.print_lines = lambda _: os.write(w, b'x')"
    assert "error: BrokenPipeError" in launch("mesh", ["inspect", "--input", SCANS["mesh"]], before=fault).finish(1)
