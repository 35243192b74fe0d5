"""Make a scene with the shipped weights; then train all three scripts on built-in data, and score them on one page."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tercet.common.report import write_report
from tercet.datasets.io import write_cloud
from tercet.datasets.seg.simulated.compose import compose
from tercet.datasets.seg.simulated.config import SimulateConfig
from tercet.datasets.seg.simulated.library import Library

from .launch import ROOT

OUT = Path("runs/demo")
SCORES = {"mesh": ("chamfer", "watertight", "completed"), "cls": ("accuracy",), "seg": ("ap50", "ap", "miou")}
EVALUATION = {"mesh": ["eval.mode=generate", "eval.limit=60"]}


def first_scene() -> int:
    """One simulated depth image of built-in things that the shipped weights were not trained on."""
    config = SimulateConfig(objects=(5, 5), views=(1, 1), stacked=0.15, touching=0.3)
    scan = compose(Library(split="test"), config, np.random.default_rng(0)).scene
    write_cloud(path := OUT / "table.ply", scan.points, scan.colors)
    words = ["scene", "--input", str(path), "--out", str(OUT / "scene")]
    print(f"$ tercet {' '.join(words)}", flush=True)
    return subprocess.call([sys.executable, "-c", "from tercet.console import main; main()", *words])


def main() -> None:
    began = time.monotonic()
    if status := first_scene():
        sys.exit(status)
    print(f"The first scene, after {time.monotonic() - began:.0f} s: {(OUT / 'scene/table.html').resolve()}")
    for task in SCORES:
        script, out = [sys.executable, str(ROOT / f"train_{task}.py")], str(OUT / task)
        for words in (["--out", out], ["eval", "--weights", out, *EVALUATION.get(task, [])]):
            print(f"\n$ python train_{task}.py {' '.join(words)}", flush=True)
            if status := subprocess.call([*script, *words]):
                sys.exit(status)
    print(f"\nScores on built-in test data, after {(time.monotonic() - began) / 60:.1f} minutes:")
    for task, names in SCORES.items():
        scores = json.loads((OUT / task / "eval.json").read_text())
        print(f"  {task:<5}" + "  ".join(f"{name} {scores[name]:.3g}" for name in names))
    print(f"All three on one page: {write_report(OUT, [OUT / task for task in SCORES]).resolve()}")


if __name__ == "__main__":
    main()
