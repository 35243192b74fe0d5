"""Test and time Tercet on a GPU. Writes runs/gpu/results.json, and a profile of each recipe beside it.

python -m benchmarks.gpu
python -m benchmarks.gpu "mesh --config mesh/small --data meshes train.batch_size=32"    only time these recipes
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from tercet.common.files import write_json
from tercet.common.logs import read_metrics

from ..launch import ROOT, Job, launch
from ..speed.scripts import Player
from .generation import time_generation

OWN_TEXT = "model.text.name=own model.text.merges=1024"  # nothing is downloaded
RECIPES = {
    "mesh/small": "mesh --config mesh/small",
    "mesh/complete": "mesh --config mesh/complete",
    "mesh/edgerunner": "mesh --config mesh/edgerunner",
    "cls/small": f"cls --config cls/small task=align {OWN_TEXT} data.augment.scans=0",
    "cls/ulip": f"cls --config cls/ulip {OWN_TEXT} align.max_steps=1 data.builtin_count=200",
    "cls/shapenetpart": f"cls --config cls/shapenetpart {OWN_TEXT} align.max_steps=1 data.builtin_count=200",
    "seg/small": "seg --config seg/small model.stage_shares=[0,0] data.rooms=[64,0,0]",
    "seg/frames": "seg --config seg/frames data.simulate.scenes=[32,0,0]",
    "seg/rooms": "seg --config seg/rooms data.simulate.scenes=[16,0,0]",
    "seg/scannet": "seg --config seg/scannet model.fusion_epochs=0 model.score_epochs=0 log.tensorboard=false "
    "data.rooms=[64,0,0] data.room_points=150000",
}
COMPARED = {"mesh": [], "cls": ["task=align"], "seg": ["data.rooms=[8,0,0]", "model.backend=torch"]}
COMPARED_STEPS, TOLERANCE = 5, 0.01
COLUMNS = ["step_ms", "data_ms", "samples_per_s", "busy", "kernels", "syncs", "memory_gb"]


def start_tests(out: Path, processes: int) -> subprocess.Popen:
    files = [str(path) for path in sorted((ROOT / "tests").rglob("test_*.py")) if "cuda" in path.read_text()]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-k",
        "cuda or test_a_gpu",
        "-n",
        str(processes),
        *files,
    ]
    with open(out / "tests.txt", "w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env={**os.environ, "OMP_NUM_THREADS": "1"})


def start_short_runs(folder: Path) -> dict[tuple[str, str], Job]:
    """The default recipes for a few steps, in full float32, on both devices."""
    words = [f"train.max_steps={COMPARED_STEPS}", "train.log_every=1", "train.tf32=false", "train.precision=fp32"]
    words += ["eval.mode=none", "data.workers=0"]
    return {
        (task, device): launch(task, [*words, *own, "--device", device, "--out", folder / f"{task}-{device}"])
        for task, own in COMPARED.items()
        for device in ("cpu", "cuda")
    }


def compare_losses(jobs: dict[tuple[str, str], Job], folder: Path) -> dict[str, float]:
    """For each script, the largest difference between the devices' losses, as a share of the loss."""
    differences = {}
    for task in COMPARED:
        try:
            jobs[task, "cpu"].finish()
            jobs[task, "cuda"].finish()
        except (AssertionError, TimeoutError) as error:  # the other checks are still wanted
            print(f"{task}: FAILED: {str(error)[-1500:]}", flush=True)
            continue
        cpu, cuda = ([line["loss"] for line in read_metrics(folder / f"{task}-{name}")] for name in ("cpu", "cuda"))
        differences[task] = max(abs(a / b - 1) for a, b in zip(cuda, cpu, strict=True))
        print(f"{task}: losses of {len(cpu)} steps are within {differences[task]:.1e} of the CPU's", flush=True)
    return differences


def start_recipe(stack: ExitStack, name: str, recipe: str, out: Path) -> Player:
    task, *words = recipe.split()
    profile = out / f"{''.join(letter if letter.isalnum() else '-' for letter in name)[:99]}.txt"
    watch = f"from benchmarks.gpu.watch import attach; attach({str(profile)!r})"
    return Player(stack, task, [*words, "--device", "cuda", "train.save_every=0"], watch)


def time_recipes(players: dict[str, Player]) -> dict[str, Any]:
    """All have to be warm before the first is timed, so that each has the GPU and the cores to itself."""
    results: dict[str, Any] = {}
    for timed in (False, True):
        for name in [name for name in players if name not in results]:
            try:
                row = (players[name].start() if timed else players[name]).result()
            except RuntimeError as error:
                results[name] = {"error": str(error)}
                print(f"{name}: FAILED: {str(error)[-1500:]}", flush=True)
            else:
                if timed:
                    results[name] = row
                    print(f"{name:<18}", *(f"{key} {row[key]:<8.4g}" for key in COLUMNS), flush=True)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", help="each a task and its script's arguments, in one pair of quotes")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        print("error: there is no GPU here that torch can use; `make bench` times the CPU", file=sys.stderr)
        return 2
    args.out.mkdir(parents=True, exist_ok=True)
    gpu, cores = torch.cuda.get_device_properties(0), os.cpu_count() or 1
    results: dict[str, Any] = {"gpu": gpu.name, "torch": torch.__version__, "cores": cores, "training": {}}
    print(f"{gpu.name}, torch {torch.__version__}, {cores} cores", flush=True)
    recipes, passed = {recipe: recipe for recipe in args.recipes} or RECIPES, True
    roomy = gpu.total_memory > 70e9 and cores >= 16  # then everything starts up side by side
    with ExitStack() as stack:
        early = {name: start_recipe(stack, name, recipe, args.out) for name, recipe in recipes.items() if roomy}
        if not args.recipes:
            tests, folder = (
                start_tests(args.out, max(cores // 3, 1)),
                stack.enter_context(tempfile.TemporaryDirectory()),
            )
            stack.callback(tests.kill)
            results["losses"] = compare_losses(start_short_runs(Path(folder)), Path(folder))
            passed = tests.wait() == 0 and all(results["losses"].get(task, 1) < TOLERANCE for task in COMPARED)
            print(f"CUDA tests: {(args.out / 'tests.txt').read_text().splitlines()[-1]}", flush=True)
        results["training"] = time_recipes(early)
    for name in [name for name in recipes if name not in early]:
        with ExitStack() as stack:
            results["training"] |= time_recipes({name: start_recipe(stack, name, recipes[name], args.out)})
    write_json(args.out / "results.json", results)
    if not args.recipes:
        write_json(args.out / "results.json", results | {"generation_ms": time_generation(torch.device("cuda"))})
    return 0 if passed and not any("error" in row for row in results["training"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
