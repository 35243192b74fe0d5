"""Train the shipped weights, and pack each into one file that names none of this machine's folders.

python -m benchmarks.pretrained train NAME DATA RUNS    NAME is a file's in pretrained/; DATA has the credited sets
python -m benchmarks.pretrained pack RUN               writes pretrained/<name>.safetensors
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tercet.common.weights import read_weights, write_weights
from tercet.datasets.io import write_mesh
from tercet.datasets.seg.simulated.library import BUILT_IN
from tercet.datasets.shapes.household import make_thing
from tercet.models.cls.frozen import frozen_tensors

ROOT = Path(__file__).resolve().parents[1]
HOUSEHOLD = {"box": "box", "book": "box", "can": "can", "bottle": "bottle", "bowl": "bowl", "cup": "cup", "mug": "cup"}
THINGS = {"train": 220, "val": 33, "test": 66}
SOLID_WEIGHTS = "data.weights=[0.55,0.3,0.15]"
FOR_SCENES = ["train.max_steps=1600", "optim.lr=1e-3", "data.scan.cameras=0.55", "seed=1"]  # a second, shorter stage
# These very objects stand in the real camera frames on which completion is scored.
IN_THE_FRAMES = (
    "cracker_box",
    "sugar_box",
    "pudding_box",
    "gelatin_box",
    "master_chef_can",
    "tomato_soup_can",
    "tuna_fish_can",
)


def add_household(meshes: Path, folder: Path) -> None:
    """The labelled meshes, and built-in things under the names that a table top needs."""
    for split, count in THINGS.items():
        shutil.copytree(meshes / split, folder / split, dirs_exist_ok=True)
        for number in BUILT_IN[split][:count]:
            kind, thing = make_thing(number)
            if kind in HOUSEHOLD and thing.faces is not None:
                write_mesh(folder / split / HOUSEHOLD[kind] / f"builtin-{number}.obj", thing.points, thing.faces)


def completion_folders(data: Path, folder: Path) -> list[Path]:
    """Real and modelled objects, artists' models, and built-in things, in the order of SOLID_WEIGHTS."""
    for name in ("things", "scans", "dense"):
        for split in ("train", "val"):
            unseen = shutil.ignore_patterns(*(f"ycb-{name}.*" for name in IN_THE_FRAMES))
            shutil.copytree(data / name / split, folder / "objects" / split, ignore=unseen, dirs_exist_ok=True)
    shutil.copytree(data / "meshes/train", folder / "artists/train", dirs_exist_ok=True)
    for number in BUILT_IN["train"][: THINGS["train"]]:
        thing = make_thing(number)[1]
        write_mesh(folder / "household/train" / f"builtin-{number}.obj", thing.points, np.asarray(thing.faces))
    return [folder / name for name in ("objects", "artists", "household")]


def encoder_folder(data: Path, folder: Path) -> Path:
    """Every mesh that may be trained on, without its label."""
    sets = ["meshes/train", "meshes/unlabelled", "things/train", "scans/train", "dense/train"]
    for name in sets:
        shutil.copytree(data / name, folder / "unlabelled" / name.replace("/", "-"), dirs_exist_ok=True)
    return folder


def train(task: str, data: Path, runs: Path) -> None:
    script = {"complete": "mesh", "encoder": "cls", "rooms": "seg"}.get(task, task)

    def run(out: str, *arguments: object) -> None:
        command = [sys.executable, ROOT / f"train_{script}.py", "--out", runs / out, *arguments]
        subprocess.run(list(map(str, command)), check=True)

    if task == "mesh":
        run("mesh", "--config", "mesh/small", "--data", data / "meshes", "train.batch_size=8")
    elif task == "complete":
        words: list[object] = [
            "--config",
            "mesh/complete",
            "--data",
            *completion_folders(data, runs / "solids"),
            SOLID_WEIGHTS,
        ]
        run("unloaded", *words, "data.scan.loaded=0")
        run("complete", *words, "--weights", runs / "unloaded", *FOR_SCENES)
    elif task == "encoder":
        run("encoder", "--config", "cls/encoder", "--data", encoder_folder(data, runs / "unnamed"))
    elif task == "cls":
        add_household(data / "meshes", runs / "objects")
        run("cls", "--config", "cls/pretrained", "--data", runs / "objects")
    elif task == "rooms":  # it starts from the table tops' second stage, and benchmarks/furniture.py makes its data
        words = ["--data", data / "furniture", "model.backend=torch", "--weights", runs / "table-tops"]
        run("rooms", "--config", "seg/rooms", *words, "data.simulate.scenes=[600,12,40]", "train.max_steps=11500")
    else:
        words = ["--data", data / "scans", data / "meshes", "model.backend=torch"]
        run("simulated", "--config", "seg/simulated", *words)
        run("table-tops", "--config", "seg/pretrained", *words, "--weights", runs / "simulated")
        unseen = shutil.ignore_patterns(*(f"ycb-{name}.*" for name in IN_THE_FRAMES))
        shutil.copytree(data / "scans", runs / "scans", ignore=unseen, dirs_exist_ok=True)
        words = ["--data", data / "osd", runs / "scans", data / "meshes", "model.backend=torch"]
        run("seg", "--config", "seg/pretrained_frames", *words, "--weights", runs / "table-tops")


def pack(run: Path) -> None:
    weights = read_weights(run)
    metadata = {key: value for key, value in weights.metadata.items() if key not in ("frozen_hash", "format_version")}
    data = metadata["config"]["data"]
    data["path"] = [] if metadata["task"] == "mesh" else None
    if metadata["task"] == "seg":
        data["val"] = []
    tensors = frozen_tensors(weights.path.parent, weights.metadata) | weights.tensors
    name = metadata["task"]
    if metadata["config"].get("task") == "complete":
        name = "complete"
        data["weights"] = []
    elif metadata["config"].get("task") == "align":
        name = "encoder"
    elif name == "seg" and data["simulate"].get("kind") == "rooms":
        name = "rooms"
    write_weights(ROOT / "pretrained" / f"{name}.safetensors", tensors, metadata)


if __name__ == "__main__":
    if sys.argv[1:2] == ["train"] and len(sys.argv) == 5:
        train(sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
    elif sys.argv[1:2] == ["pack"] and len(sys.argv) == 3:
        pack(Path(sys.argv[2]))
    else:
        sys.exit(__doc__)
