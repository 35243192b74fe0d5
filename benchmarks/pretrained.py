"""Train the shipped weights, and pack each into one file that names none of this machine's folders.

python -m benchmarks.pretrained train mesh|cls|seg DATA RUNS    DATA holds meshes/ and scans/ of pretrained/CREDITS.md
python -m benchmarks.pretrained pack RUN                        writes pretrained/<task>.safetensors
"""

import shutil
import subprocess
import sys
from pathlib import Path

from tercet.common.weights import read_weights, write_weights
from tercet.datasets.io import write_mesh
from tercet.datasets.seg.simulated.household import make_thing
from tercet.datasets.seg.simulated.library import BUILT_IN
from tercet.models.cls.frozen import frozen_tensors

ROOT = Path(__file__).resolve().parents[1]
HOUSEHOLD = {"box": "box", "book": "box", "can": "can", "bottle": "bottle", "bowl": "bowl", "cup": "cup", "mug": "cup"}
THINGS = {"train": 220, "val": 33, "test": 66}


def add_household(meshes: Path, folder: Path) -> None:
    """The labelled meshes, and built-in things under the names that a table top needs."""
    for split, count in THINGS.items():
        shutil.copytree(meshes / split, folder / split, dirs_exist_ok=True)
        for number in BUILT_IN[split][:count]:
            kind, thing = make_thing(number)
            if kind in HOUSEHOLD and thing.faces is not None:
                write_mesh(folder / split / HOUSEHOLD[kind] / f"builtin-{number}.obj", thing.points, thing.faces)


def train(task: str, data: Path, runs: Path) -> None:
    def run(out: str, *arguments: object) -> None:
        command = [sys.executable, ROOT / f"train_{task}.py", "--out", runs / out, *arguments]
        subprocess.run(list(map(str, command)), check=True)

    if task == "mesh":
        run("mesh", "--config", "mesh/small", "--data", data / "meshes", "train.batch_size=8")
    elif task == "cls":
        add_household(data / "meshes", runs / "objects")
        run("cls", "--config", "cls/pretrained", "--data", runs / "objects")
    else:
        words = ["--data", data / "scans", data / "meshes", "model.backend=torch"]
        run("simulated", "--config", "seg/simulated", *words)
        run("seg", "--config", "seg/pretrained", *words, "--weights", runs / "simulated")


def pack(run: Path) -> None:
    weights = read_weights(run)
    metadata = {key: value for key, value in weights.metadata.items() if key not in ("frozen_hash", "format_version")}
    data = metadata["config"]["data"]
    data["path"] = [] if metadata["task"] == "mesh" else None
    if metadata["task"] == "seg":
        data["val"] = []
    tensors = frozen_tensors(weights.path.parent, weights.metadata) | weights.tensors
    write_weights(ROOT / "pretrained" / f"{metadata['task']}.safetensors", tensors, metadata)


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"] and len(sys.argv) == 5:
        train(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    elif sys.argv[1:2] == ["pack"] and len(sys.argv) == 3:
        pack(Path(sys.argv[2]))
    else:
        sys.exit(__doc__)
