"""How the mesh script behaves at size. Each part prints its figures.

python -m benchmarks.scale shard     memory of a rank with and without train.shard, at 300 M parameters
python -m benchmarks.scale folder    start-up time and memory with 1,000 and with 100,000 files
python -m benchmarks.scale long      one mesh of 20,000 faces: training steps, then generation
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tercet.common.logs import read_metrics
from tercet.datasets.io import write_mesh
from tercet.datasets.shapes import make_shape

from .launch import ROOT, launch
from .speed.mesh import sheet

TINY = ["--config", ROOT / "tests/configs/mesh.yaml", "eval.mode=none", "train.log_every=1"]
LEAVE_UNSAVED = "import tercet.common.checkpoints as saving; saving.save_checkpoint = lambda *_: None"


def shard(folder: Path) -> None:
    large = [
        "model.width=1024",
        "model.depth=24",
        "model.heads=16",
        "train.max_steps=2",
        "train.batch_size=1",
        "data.shapes=2",
    ]
    for setting in ("false", "true"):
        out = folder / setting
        output = launch("mesh", [*TINY, *large, f"train.shard={setting}", "--out", out], 2, LEAVE_UNSAVED).finish(
            timeout=1800
        )
        last = read_metrics(out)[-1]
        print(
            f"{output.split(';')[0]}; train.shard={setting}: "
            f"peak {last['memory_gb']:.2f} GB on rank 0 of 2, loss {last['loss']:.5f}"
        )


def large_folder(folder: Path) -> None:
    os.environ["TERCET_CACHE"] = str(folder / "cache")
    shape = make_shape("table", np.random.default_rng(0))
    write_mesh(folder / "table.obj", shape.vertices, shape.faces)
    text = (folder / "table.obj").read_text()
    for count in (1000, 100_000):
        data = folder / str(count)
        for number in range(count):
            (data / str(number % 100)).mkdir(parents=True, exist_ok=True)
            (data / str(number % 100) / f"{number}.obj").write_text(f"# {number}\n{text}")
        for state in ("first time", "indexed"):
            began, out = time.monotonic(), folder / f"run {count} {state}"
            launch("mesh", [*TINY, "--data", data, "--out", out, "train.max_steps=1"]).finish(timeout=3600)
            memory = read_metrics(out)[0]["memory_gb"]
            print(
                f"{count} files, {state}: {time.monotonic() - began:.0f} s to the end of step 1, peak {memory:.2f} GB",
                flush=True,
            )


def long_mesh(folder: Path) -> None:
    write_mesh(folder / "data/train/sheet.obj", *sheet(20_000))
    settings = [
        "data.max_faces=20000",
        "tokenizer.bins=1024",
        "model.window=256",
        "train.batch_size=1",
        "train.max_steps=3",
    ]
    launch(
        "mesh", ["--config", "mesh/small", "--data", folder / "data", "--out", folder / "run", *TINY[2:], *settings]
    ).finish()
    last = read_metrics(folder / "run")[-1]
    print(f"training: {last['step_time']:.1f} s a step, peak {last['memory_gb']:.2f} GB", flush=True)
    # Three steps teach nothing, so all but the last faces are given: every one of them passes through the decoder.
    words = [
        "--input",
        folder / "data/train/sheet.obj",
        f"predict.start={folder / 'data/train/sheet.obj'}",
        "predict.max_faces=100",
        "predict.clean=false",
    ]
    began = time.monotonic()
    output = launch(
        "mesh", ["predict", "--weights", folder / "run", "--out", folder, "predict.candidates=1", *words]
    ).finish()
    print(f"generation: {time.monotonic() - began:.0f} s\n{output}")


if __name__ == "__main__":
    parts = {"shard": shard, "folder": large_folder, "long": long_mesh}
    if len(sys.argv) != 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        parts[sys.argv[1]](Path(temporary))
