"""Time and memory of `predict` on 1 and 10 million points, and what tiling costs in AP.

    python -m benchmarks.seg_large_scene runs/s

The run's test scenes are laid side by side, far from the origin, until there are enough points.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tercet.common.config import from_dict
from tercet.common.weights import read_weights
from tercet.datasets.io import write_cloud
from tercet.datasets.seg.dataset import open_source
from tercet.datasets.seg.scene import Scene
from train_seg import Config

SCRIPT = Path(__file__).resolve().parents[1] / "train_seg.py"


def write_mosaic(path: Path, scenes: list[Scene], count: int, ids: list[int]) -> None:
    pitch = np.median([np.ptp(scene.points, axis=0) for scene in scenes], axis=0) * (1, 1, 0)
    side = int(np.ceil(np.sqrt(count / np.mean([len(scene.points) for scene in scenes]))))
    parts, total = [], 0
    for place, scene in enumerate(itertools.cycle(scenes[::2] + scenes[1::2])):
        shift = pitch * (place // side, place % side, 0) - scene.points.min(0) * (1, 1, 0) + (5e5, 5e6, 0)
        instances = np.where(scene.instances < 0, -1, scene.instances + 1000 * place)
        parts.append((scene.points + shift, scene.colors, np.array([*ids, -1])[scene.labels], instances))
        if (total := total + len(scene.points)) >= count:
            break
    points, colors, labels, instances = (np.concatenate(arrays)[:count] for arrays in zip(*parts, strict=True))
    write_cloud(path, points, colors, {"label": labels, "instance": instances})


def run_script(*words: object) -> tuple[float, float]:
    """CPU seconds and peak gigabytes of the whole process."""
    child = subprocess.Popen([sys.executable, str(SCRIPT), *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"train_seg.py {words[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main(run: str) -> None:
    source = open_source(from_dict(Config, read_weights(Path(run), "seg").config).data)
    scenes = [entry.read() for entry in source.splits["test"]]
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), []
        for count in (1_000, 1_000_000, 10_000_000):  # the first is all start-up
            path = folder / str(count) / "test" / "scene.ply"
            write_mosaic(path, scenes, count, source.classes.ids)
            time, memory = run_script("predict", "--weights", run, "--input", path, "--out", folder / "out")
            seconds.append(time)
            print(f"{count:>10,} points: {time:.1f} CPU-seconds, {memory:.2f} GB", flush=True)
        idle, small, large = seconds
        print(f"ratio {large / small:.1f}; without start-up {(large - idle) / (small - idle):.1f}")
        for limit in (1_000_000, 50_000):
            run_script("eval", "--weights", run, "--data", folder / "1000000", "--out", folder, f"tile.points={limit}")
            print(f"tile.points={limit}: AP {json.loads((folder / 'eval.json').read_text())['ap']:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
