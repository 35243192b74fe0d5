"""Kill each script at random times until it has been killed often enough, and compare with an undisturbed run.

python -m benchmarks.kills [--kills 50] [--tasks mesh cls seg] [--ranks 1 2]
"""

import argparse
import random
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from tercet.common.files import PARTIAL
from tercet.common.logs import read_metrics

from .launch import ROOT, Job, launch

TIMINGS = ("data_time", "step_time", "memory_gb", "seconds")


def outcome(out: Path) -> tuple[dict[str, bytes], list[dict[str, Any]]]:
    """Every weights file's tensors as bytes, and every line of metrics without its timings."""
    tensors = {
        f"{path.relative_to(out)}:{name}": tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
        for path in sorted(out.rglob("*.safetensors"))
        if "checkpoints" not in path.parts
        for name, tensor in load_file(path).items()
    }
    records = [record for path in sorted(out.rglob("metrics.jsonl")) for record in read_metrics(path.parent)]
    return tensors, [{name: value for name, value in record.items() if name not in TIMINGS} for record in records]


def wait_for_training(job: Job, steps: int) -> None:
    while all(process.is_alive() for process in job.processes) and job.output.count("  step ") < steps:
        time.sleep(0.002)


def kill_series(task: str, ranks: int, kills: int, folder: Path, rng: random.Random) -> str:
    # A checkpoint at every step makes saves a large share of the time, so many kills land inside one.
    settings = [
        "--config",
        ROOT / f"tests/configs/{task}.yaml",
        "train.max_steps=40",
        "train.save_every=1",
        "train.log_every=1",
    ]
    launch(task, [*settings, "--out", folder / "undisturbed"], ranks).finish()
    expected, done, in_saves, runs = outcome(folder / "undisturbed"), 0, 0, 0
    while done < kills:
        out, runs = folder / f"run-{runs}", runs + 1
        while True:
            job = launch(task, [*settings, "--out", out], ranks)
            if done < kills:
                steps = rng.randrange(5)  # 0 strikes during start-up
                wait_for_training(job, steps)
                time.sleep(rng.uniform(0, 0.1 if steps else 1.0))
                job.send(signal.SIGKILL)
            statuses = job.wait()
            if -signal.SIGKILL not in statuses:
                job.finish()
                break
            done, in_saves = done + 1, in_saves + any(out.rglob(f".*{PARTIAL}"))
        if outcome(out) != expected:
            raise SystemExit(f"{task} on {ranks}: {out} differs from the undisturbed run")
    return f"{task}, {ranks} process(es): {done} kills ({in_saves} left a partial file), {runs} run(s), all identical"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--tasks", nargs="+", default=["mesh", "cls", "seg"])
    parser.add_argument("--ranks", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    for task in args.tasks:
        for ranks in args.ranks:
            with tempfile.TemporaryDirectory() as folder:
                print(kill_series(task, ranks, args.kills, Path(folder), random.Random(ranks)), flush=True)


if __name__ == "__main__":
    main()
