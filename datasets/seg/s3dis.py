"""S3DIS: as released, and as Pointcept and gorilla-3d store it."""

import io
import logging
import re
from functools import partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.folders import hash_share
from tercet.models.seg.config import Classes

from .scene import Entry, Scene, Source, index_labels, make_scene
from .stored import array_files, read_arrays, read_tuple

_NAMES = ["ceiling", "floor", "wall", "beam", "column", "window", "door"]
_NAMES += ["table", "chair", "sofa", "bookcase", "board", "clutter"]
CLASSES = Classes(_NAMES, [False] * len(_NAMES), list(range(len(_NAMES))))
GORILLA_IDS = [0, 1, 2, 3, 4, 5, 6, 8, 7, 10, 9, 11, 12]  # it swaps table with chair, and sofa with bookcase


def open_s3dis(root: Path, test_area: int) -> Source | None:
    """One area is the test split. A twentieth of the other rooms are val, so that the test area chooses nothing."""
    root = next(iter(sorted(root.glob("Stanford3dDataset*/Area_*"), reverse=True)), root / "_").parent
    rooms = {}
    for path in sorted(root.glob("Area_*_*.pth")):
        rooms[path.stem] = [path], partial(_read_tuple, path)
    for folder in sorted(root.glob("Area_*/*/")):
        name = f"{folder.parent.name}_{folder.name}"
        if (folder / "coord.npy").exists():
            rooms[name] = array_files(folder, "segment"), partial(read_arrays, folder, "segment", CLASSES)
        elif files := sorted(folder.glob("Annotations/[!.]*.txt")):
            rooms[name] = files, partial(_read_release, files)
    source = Source("s3dis", CLASSES, {"train": [], "val": [], "test": []})
    for name, (files, read) in rooms.items():
        split = "test" if name.startswith(f"Area_{test_area}_") else "val" if hash_share(name) < 0.05 else "train"
        source.splits[split].append(Entry(name, name, files, read))
    return source if rooms else None


def _read_release(files: list[Path]) -> Scene:
    tables = [_read_rows(path) for path in files]
    kinds = [path.stem.rpartition("_")[0] for path in files]
    labels = np.array([_NAMES.index(kind if kind in _NAMES else "clutter") for kind in kinds])
    rows, instances = np.concatenate(tables), np.repeat(np.arange(len(files)), [len(table) for table in tables])
    return make_scene(files[0].parent, CLASSES, rows[:, :3], rows[:, 3:] / 255, labels[instances], instances)


def _read_rows(path: Path) -> np.ndarray:
    """The release has a few control bytes: one in place of a space, and one in place of a digit."""
    try:
        text = path.read_bytes()
        for bad in list(re.finditer(rb"[^\x20-\x7e\t\r\n]", text))[:10]:
            start, end = text.rfind(b"\n", 0, bad.start()) + 1, (text + b"\n").find(b"\n", bad.start())
            filler = b"0" if len(text[start:end].split()) == 6 else b" "
            text = text[: bad.start()] + filler + text[bad.end() :]
            logging.getLogger("tercet").warning(f"{path}: read a damaged row as '{text[start:end].decode().strip()}'")
        return np.loadtxt(io.BytesIO(text), ndmin=2, usecols=range(6))
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: is not rows of x y z r g b ({error}); download it again") from None


def _read_tuple(path: Path) -> Scene:
    points, colors, labels, instances, *_ = read_tuple(path, 4)
    return make_scene(path, CLASSES, points, (colors + 1) / 2, index_labels(labels.ravel(), GORILLA_IDS), instances)
