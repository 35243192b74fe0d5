"""cls/open on scanned household objects, among their names: as textured meshes, and as coloured or bare scans.

python -m benchmarks.cls_open scans val test [key=value ...]

The names are model-labelled, from the files' names and from thumbnails.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np

import train_cls
from tercet.api.cls.predict import load_predictor
from tercet.api.cls.start import trained_weights
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.distributed import keep_freed_memory
from tercet.common.intervals import proportion, supported
from tercet.datasets.cls.items import look_at, scan_of
from tercet.datasets.io import read_geometry

NAMES = {  # the first pattern that a file's name holds
    "b_toy_airplane": "toy drill", "[cde]_toy_airplane": "screwdriver bit", "airplane": "toy airplane",
    "breyer": "horse", "unicorn": "unicorn", "hereford": "cow", "hammer": "hammer", "scissors": "scissors",
    "granimals": "can opener", "magnifying": "magnifying glass", "headset": "headphones", "mug": "mug",
    "sperry|shoe": "shoe", "spiderman|turtles": "action figure", "caddy": "plastic caddy", "wrench": "wrench",
    "multi_13|bleach|mustard": "bottle", "fork": "fork", "knife": "knife", "spoon": "spoon", "android": "toy robot",
    "plate": "plate", "bowl": "bowl", "clamp": "clamp", "marker": "marker pen", "dragon": "dragon",
    "dino|saurus": "dinosaur", "screwdriver": "screwdriver", "crayons|_box|nescafe": "food box", "usb": "USB stick",
    "cups|utensil": "cup", "duplo": "lego brick", "marbles": "marble", "apple": "apple", "lemon": "lemon",
    "orange": "orange", "peach": "peach", "plum": "plum", "ball": "ball", "chain": "chain", "dice": "dice",
    "_can": "tin can", "rubiks": "Rubik's cube", "block|riser|peg": "wooden block",
}  # fmt: skip


def main(root: Path, words: list[str]) -> None:
    keep_freed_memory()
    files = [path for split in words if "=" not in split for path in sorted((root / split).glob("*.glb"))]
    truth = [next(name for pattern, name in NAMES.items() if re.search(pattern, path.stem.lower())) for path in files]
    overrides, classes = [word for word in words if "=" in word], sorted(set(truth))
    config = resolve_config(train_cls.Config, parse_args("cls", None, ["predict", "--config", "cls/open", *overrides]))
    config.predict.classes = classes
    predictor = load_predictor(trained_weights(None, config, []), config, "cpu")
    rng = np.random.default_rng(0)
    for kind in ("textured mesh", "coloured scan, 8 views", "bare scan, 8 views"):
        guesses, seconds = [], []
        for path in files:
            began, geometry = time.process_time(), read_geometry(path)
            look = look_at(geometry, predictor.pool) if "mesh" in kind else scan_of(geometry, "y", 8, 30_000, rng)
            began = began if "mesh" in kind else time.process_time()
            guesses.append(
                predictor.predict(look.points, look.normals, colors=None if "bare" in kind else look.colors)["label"]
            )
            seconds.append(time.process_time() - began)
        right = proportion([guess == name for guess, name in zip(guesses, truth, strict=True)])
        print(f"{kind}, {len(classes)} names: {supported(right)}, {np.median(seconds):.2f} CPU-seconds an object")
        print(
            "  wrong:",
            ", ".join(f"{name} as {guess}" for guess, name in zip(guesses, truth, strict=True) if guess != name),
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
