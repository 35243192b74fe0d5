"""Time the first `predict` with empty caches, and the next, as multiples of `python -c "import torch"`.

python -m benchmarks.first_minute [SCAN]    default: 20,000 noisy points on a built-in mug
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tercet.datasets.io import write_cloud
from tercet.datasets.seg.simulated.library import BUILT_IN
from tercet.datasets.shapes.household import make_thing
from tercet.models.geometry.triangles import Mesh, spread_points

from .launch import ROOT


def write_mug(path: Path) -> Path:
    things = map(make_thing, BUILT_IN["test"])
    mug = next(Mesh(one.points, one.faces) for kind, one in things if kind == "mug" and one.faces is not None)
    points = spread_points(mug, 20_000)[0]
    write_cloud(path, points + np.random.default_rng(0).normal(0, 0.002 * np.ptp(points), points.shape))
    return path


def main(folder: Path) -> None:
    scan = Path(sys.argv[1]).resolve() if sys.argv[1:] else write_mug(folder / "scan.ply")
    caches = {"NUMBA_CACHE_DIR": str(folder / "numba"), "TERCET_CACHE": str(folder / "cache")}

    def seconds(*words: object) -> float:
        began, command = time.perf_counter(), [sys.executable, *map(str, words)]
        subprocess.run(command, check=True, cwd=folder, env=os.environ | caches, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    unit = statistics.median(seconds("-c", "import torch") for _ in range(5))
    print(f"import torch: {unit:.2f} s")
    predict = [ROOT / "train_mesh.py", "predict", "--input", scan, "--out"]
    load = f"import tercet; from tercet.datasets.io import read_geometry as read; scan = read({str(scan)!r}); "
    for name, words in (
        ("the first predict", [*predict, "first"]),
        ("the next", [*predict, "next"]),
        ("then tercet.load", ["-c", load + "tercet.load('pretrained/mesh').predict(scan.points)"]),
    ):
        took = seconds(*words)
        print(f"{name}: {took:.1f} s, {took / unit:.1f} times that", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
