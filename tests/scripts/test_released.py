"""What users have: runs stored by a release (tests/fixtures, never to be regenerated), and the installed package."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.launch import ROOT, launch
from tercet.common.logs import read_metrics
from tercet.datasets.io import read_geometry, write_cloud
from tercet.datasets.shapes import make_shape
from tercet.models.geometry.triangles import sample_surface

FIXTURES = ROOT / "tests/fixtures/format-1"
RELEASE = FIXTURES / "aa68dc0"  # runs stopped in the middle, and what they went on to do
LAST = FIXTURES / "a34f21a"  # finished runs, their data without split folders, their results and their scores
RESULTS = {"mesh": "scan.obj", "cls": "predictions.csv", "seg": "scan.ply"}


@pytest.fixture
def scan(tmp_path):
    shape = make_shape("table", np.random.default_rng(0))
    points = sample_surface(shape.vertices, shape.faces, 1000, np.random.default_rng(0))[0]
    write_cloud(tmp_path / "scan.ply", points)
    np.save(tmp_path / "scan.npy", points)
    return tmp_path / "scan.ply"


@pytest.mark.parametrize("task", RESULTS)
def test_a_released_run_predicts_and_resumes(task, scan, tmp_path):
    run = shutil.copytree(FIXTURES / task, tmp_path / "run")
    launch(task, ["predict", "--weights", run, "--input", scan, "--out", tmp_path / "out"]).finish()
    result = tmp_path / "out" / RESULTS[task]
    if task == "cls":
        row = list(csv.reader(result.read_text().splitlines()))[1][:11]
        assert sorted(row[1::2]) == ["chair", "lamp", "mug", "table", "tree"]
        assert sum(map(float, row[2::2])) == pytest.approx(1, abs=1e-4)
    else:  # in the input's own coordinates
        made, given = read_geometry(result).points, read_geometry(scan).points
        assert np.abs(made - np.clip(made, given.min(0), given.max(0))).max() < 0.1 * np.ptp(given)
        assert np.ptp(made, axis=0).max() > 0.5 * np.ptp(given, axis=0).max()
    stored = read_metrics(run)
    assert "resumed from" in launch(task, ["--out", run]).finish()
    # The fixture's metrics go on past its checkpoint: today's code must retrace them.
    losses = [
        [record["loss"] for record in records if record["split"] == "train"] for records in (read_metrics(run), stored)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


@pytest.mark.parametrize("task", RESULTS)
def test_a_run_of_the_first_release_resumes_to_its_losses_and_predicts_as_it_did(task, tmp_path):
    expected, run = (
        json.loads((RELEASE / f"{task}.json").read_text()),
        shutil.copytree(RELEASE / task, tmp_path / "run"),
    )
    given = RELEASE / ("room.ply" if task == "seg" else "table.npy")
    untouched = ["predict.clean=false", "predict.candidates=1"] * (task == "mesh")
    launch(task, ["predict", "--weights", run, "--input", given, "--out", tmp_path, *untouched]).finish()
    if task == "mesh":
        mesh = read_geometry(tmp_path / "table.obj")
        assert mesh.points[mesh.faces].ravel() == pytest.approx(expected["prediction"], abs=1e-4)
    elif task == "cls":
        row = list(csv.reader((tmp_path / "predictions.csv").read_text().splitlines()))[1][:11]
        assert dict(zip(row[1::2], map(float, row[2::2]), strict=True)) == pytest.approx(
            expected["prediction"], abs=1e-4
        )
    else:
        fields = read_geometry(tmp_path / "room.ply").fields
        assert np.mean(np.concatenate([fields["label"], fields["instance"]]) == expected["prediction"]) > 0.99
    launch(task, ["--out", run]).finish()
    losses = {str(record["step"]): record["loss"] for record in read_metrics(run) if record["split"] == "train"}
    assert {step: losses[step] for step in expected["losses"]} == pytest.approx(expected["losses"], rel=2e-3)


@pytest.mark.parametrize("task", RESULTS)
def test_a_run_of_the_last_release_keeps_its_split_its_scores_its_results_and_its_recipe(task, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(LAST, tmp_path / "copy"))
    data = ["--data", tmp_path / "copy" / ("scans" if task == "seg" else "objects")]
    here = f"import os; os.chdir({os.getcwd()!r})"
    launch(task, ["eval", "--weights", task, *data, "--out", "scored"], before=here).finish()
    now, then = (json.loads(Path(name).read_text()) for name in ("scored/eval.json", f"{task}.json"))
    for key in ("samples", "miou" if task == "seg" else "loss"):
        assert now[key] == pytest.approx(then[key], rel=0.02)

    table = Path("results", {"mesh": "meshes.csv", "cls": "predictions.csv", "seg": "objects.csv"}[task])
    before = {path: path.read_bytes() for path in table.parent.glob("*0.*")}, list(csv.DictReader(table.open()))
    quick = ["predict.clean=false", "predict.candidates=1"] * (task == "mesh")
    given = "scans/room-1.ply" if task == "seg" else "objects/bottle/0.ply"
    launch(task, ["predict", "--weights", task, "--input", given, "--out", "results", *quick], before=here).finish()
    assert all(path.read_bytes() == content for path, content in before[0].items())
    for old, kept in zip(before[1], list(csv.DictReader(table.open()))[: len(before[1])], strict=True):
        assert old.items() <= kept.items()

    longer = ["--config", f"{task}/small", *data, "--out", task, "train.max_steps=42"]
    assert "resumed from" in launch(task, longer, before=here).finish()
    assert read_metrics(Path(task))[-1]["step"] == 42


def test_a_checkout_runs_its_own_code_beside_another_installed_copy(tmp_path):
    (tmp_path / "tercet").mkdir()
    (tmp_path / "tercet/__init__.py").write_text("raise ImportError('the installed copy was imported')")
    command = [sys.executable, ROOT / "train_seg.py", "--help"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)}, check=True)


def test_the_wheel_works_outside_the_checkout_beside_another_datasets_package(scan, tmp_path):
    litter = shutil.ignore_patterns(".*", "__pycache__", "runs", "out", "build", "*.egg-info")
    source, site = shutil.copytree(ROOT, tmp_path / "source", ignore=litter), tmp_path / "site"
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--no-compile",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"tercet", "bin"}
    (site / "datasets.py").write_text("raise ImportError('the other datasets package was imported')")
    for extra in ("spconv", "transformers", "h5py", "laspy", "tensorboard", "wandb"):
        (site / f"{extra}.py").write_text("raise ImportError('not installed')")
    shutil.copytree(FIXTURES, tmp_path / "runs", ignore=shutil.ignore_patterns("a*[0-9]*"))
    for folder in {path.parent.relative_to(ROOT) for path in (ROOT / "models").rglob("*.py")}:
        (ROOT / folder / "__pycache__").mkdir(exist_ok=True)  # with the loops that other tests compile anyway
        (site / "tercet" / folder / "__pycache__").symlink_to(ROOT / folder / "__pycache__")
    environment = {**os.environ, "PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1"}

    def run(*command):
        done = subprocess.run([sys.executable, *command], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert all(f"{task}/small" in run(site / "bin/tercet", task, "--help") for task in RESULTS)
    run(
        site / "bin/tercet",
        "mesh",
        "--config",
        ROOT / "tests/configs/mesh.yaml",
        "--out",
        "new",
        "train.max_steps=1",
        "eval.mode=none",
    )
    assert (tmp_path / "new/report.html").exists()
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)
    start = f"import numpy, tercet; points = numpy.load('scan.npy'); assert tercet.__file__.startswith({str(site)!r})"
    end = "assert mesh.faces.shape[1] == 3 and 0 < named['probability'] <= 1 and len(found.labels) == 1000"
    run("-c", "\n".join([start, *examples, end]))
    run(shutil.copy(ROOT / "tests/host_program.py", tmp_path), RELEASE, "mesh", "cls", "seg")
