"""ScanNet v2: as released, and as PointGroup, SSTNet and Pointcept store it."""

import csv
import json
from functools import cache, partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.folders import SPLITS, hash_share
from tercet.datasets.io import read_geometry
from tercet.datasets.io.text import read_text
from tercet.models.seg.config import Classes

from .scene import Entry, Scene, Source, index_labels, make_scene
from .stored import array_files, read_arrays, read_tuple

_NYU40 = {"wall": 1, "floor": 2, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7, "door": 8, "window": 9}
_NYU40 |= {"bookshelf": 10, "picture": 11, "counter": 12, "desk": 14, "curtain": 16, "refrigerator": 24}
_NYU40 |= {"shower curtain": 28, "toilet": 33, "sink": 34, "bathtub": 36, "otherfurniture": 39}
CLASSES = Classes(list(_NYU40), [name in ("wall", "floor") for name in _NYU40], list(_NYU40.values()))
PTH_ENDING = "_inst_nostuff.pth"


def open_scannet(root: Path) -> Source | None:
    if any(root.glob("scans*/scene*/*_vh_clean_2.ply")):
        return _open_release(root)
    tuples = {split: sorted(root.glob(f"{split}/*{PTH_ENDING}")) for split in SPLITS}
    folders = {split: sorted(path.parent for path in root.glob(f"{split}/scene*/coord.npy")) for split in SPLITS}
    if any(root.glob("*/scene*/segment.npy")):  # a user's own, in the same layout
        return None
    splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
    for split, entries in splits.items():
        for path in tuples[split]:
            name = path.name.removesuffix(PTH_ENDING)
            entries.append(Entry(name, name, [path], partial(_read_tuple, path)))
        for folder in [] if entries else folders[split]:
            read = partial(read_arrays, folder, "segment20", CLASSES)
            entries.append(Entry(folder.name, folder.name, array_files(folder, "segment20"), read))
    return Source("scannet", CLASSES, splits) if any(splits.values()) else None


def _open_release(root: Path) -> Source:
    lists = {split: next(root.glob(f"scannetv2_{split}.txt"), None) for split in SPLITS}
    listed = {name: split for split, path in lists.items() if path for name in read_text(path).split()}
    source = Source("scannet", CLASSES, {split: [] for split in SPLITS})
    if not listed:
        source.notes.append(f"no scannetv2_train.txt in {root}: a fifth of the places are val, unlike the benchmark's")
    for mesh in sorted(root.glob("scans*/scene*/*_vh_clean_2.ply")):
        folder, name = mesh.parent, mesh.parent.name
        by_place = "val" if hash_share(name.partition("_")[0]) < 0.2 else "train"  # rescans of a place stay together
        split = "test" if folder.parent.name == "scans_test" else listed.get(name) if listed else by_place
        if split is None:
            continue
        files = [mesh, folder / f"{name}_vh_clean_2.0.010000.segs.json", folder / f"{name}.aggregation.json"]
        table = root / "scannetv2-labels.combined.tsv"
        files.append(table if table.exists() else folder / f"{name}_vh_clean_2.labels.ply")
        files = files[: 1 + files[1].exists()] if split == "test" and not files[2].exists() else files
        source.splits[split].append(Entry(name, name, files, partial(_read_release, *files)))
    return source


def _read_release(
    mesh: Path, segments_file: Path | None = None, objects_file: Path | None = None, labels_file: Path | None = None
) -> Scene:
    """The release's own segments, which its labels were painted on, serve as superpoints."""
    geometry = read_geometry(mesh)
    segments = labels = instances = None
    try:
        if segments_file is not None:
            segments = np.array(json.loads(segments_file.read_bytes())["segIndices"], np.int64)
        if segments is not None and objects_file is not None and labels_file is not None:
            groups = json.loads(objects_file.read_bytes())["segGroups"]
            distinct, inverse = np.unique(segments, return_inverse=True)
            owner = np.full(len(distinct), -1)
            for number, group in enumerate(groups):  # an object that is listed twice just replaces itself
                owner[np.isin(distinct, group["segments"])] = number
            instances = owner[inverse]
            if labels_file.suffix == ".tsv":
                nyu40 = np.array([*(_nyu40_ids(labels_file).get(group["label"], 0) for group in groups), 0])[instances]
            else:
                nyu40 = read_geometry(labels_file).require("label", labels_file)
            labels = index_labels(nyu40, CLASSES.ids)
    except DataError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{mesh.parent}: an annotation is missing or damaged ({error}); download it again") from None
    return make_scene(mesh, CLASSES, geometry.points, geometry.colors, labels, instances, geometry.faces, segments)


@cache
def _nyu40_ids(table: Path) -> dict[str, int]:
    rows = csv.DictReader(read_text(table).split("\n"), delimiter="\t")
    return {row["raw_category"]: int(row["nyu40id"] or 0) for row in rows}


def _read_tuple(path: Path) -> Scene:
    """PointGroup: (xyz, rgb[, semantic, instance]). SSTNet puts faces third, and its shift after the labels."""
    points, colors, *rest = read_tuple(path)
    faces = rest.pop(0).astype(np.int64) if rest and rest[0].ndim == 2 else None
    labels, instances = rest[:2] if len(rest) >= 2 else (None, None)
    return make_scene(path, CLASSES, points, (colors + 1) / 2, labels, instances, faces)


def write_submission(
    folder: Path, name: str, ids: list[int], labels: np.ndarray, instances: np.ndarray, scores: np.ndarray
) -> None:
    """The benchmark's files for one scene, under `instance/` and `semantic/`. `ids` are the classes' own numbers."""
    masks, semantic = folder / "instance" / "predicted_masks", folder / "semantic"
    masks.mkdir(parents=True, exist_ok=True)
    semantic.mkdir(exist_ok=True)
    numbers, stem, rows = np.array(ids)[labels], "_".join(name.split()), []  # a row's fields are split at spaces
    text = np.full((len(labels), 2), ord("\n"), np.uint8)
    for instance, score in enumerate(scores):
        inside = instances == instance
        text[:, 0] = ord("0") + inside
        (masks / f"{stem}_{instance:03d}.txt").write_bytes(text.tobytes())
        rows.append(f"predicted_masks/{stem}_{instance:03d}.txt {numbers[inside.argmax()]} {score:.9g}\n")
    (masks.parent / f"{name}.txt").write_text("".join(rows), encoding="utf-8")
    (semantic / f"{name}.txt").write_text("".join(f"{number}\n" for number in numbers.tolist()))
