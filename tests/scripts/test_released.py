"""What users have: runs stored by a release (tests/fixtures, never to be regenerated), and the installed package."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.launch import ROOT, launch
from common.logs import read_metrics
from datasets.io import write_cloud
from datasets.shapes import make_shape
from datasets.surface import sample_surface

FIXTURES = ROOT / "tests/fixtures/format-1"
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
    assert (tmp_path / "out" / RESULTS[task]).stat().st_size > 0
    stored = read_metrics(run)
    assert "resumed from" in launch(task, ["--out", run]).finish()
    # The fixture's metrics go on past its checkpoint: today's code must retrace them.
    losses = [
        [record["loss"] for record in records if record["split"] == "train"] for records in (read_metrics(run), stored)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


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
    shutil.copytree(FIXTURES, tmp_path / "runs")
    # Interpreted, these tiny models finish sooner than a second copy of every loop would compile.
    environment = {**os.environ, "PYTHONPATH": str(site), "NUMBA_DISABLE_JIT": "1", "OMP_NUM_THREADS": "1"}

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
    mesh, cls, seg = examples
    start = f"import numpy, tercet; points = numpy.load('scan.npy'); assert tercet.__file__.startswith({str(site)!r})"
    run("-c", "\n".join([start, mesh, cls, "assert mesh.faces.shape[1] == 3 and 0 < named['probability'] <= 1"]))
    del environment["NUMBA_DISABLE_JIT"]  # the sparse convolution exists only compiled
    run("-c", "\n".join([start, seg, "assert len(found.labels) == 1000"]))
