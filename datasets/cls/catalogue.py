"""From `--data` to the list of its objects, classes and splits."""

import dataclasses
import logging
import math
import re
import unicodedata
from collections import Counter
from pathlib import Path, PurePath

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import cached, digest
from tercet.datasets.folders import SPLIT_FOLDERS, SPLITS, SplitBy, hash_share, hash_split, named_split, split_keys
from tercet.datasets.io import CLOUD_SUFFIXES, MESH_SUFFIXES, ReadOptions, find_files, read_class_names
from tercet.datasets.shapes import CLASSES, PARTS

from .benchmarks import read_benchmark
from .captions import read_captions
from .config import DataConfig
from .items import Catalogue, Item, surface_cloud

SUFFIXES = MESH_SUFFIXES + CLOUD_SUFFIXES
UNLABELLED = ("unlabelled", "unlabeled")
MAX_PARTS = 256  # of one class
FEW = 20  # validation objects
LOPSIDED = 0.15  # the skewness of points along an axis, from which it looks like the vertical
THIN = 0.25  # of the longest side. A door is lopsided through its thickness, which says nothing about up
ON_THE_GROUND = 0.02  # of the longest side: how near to 0 an object's lowest coordinate is

log = logging.getLogger("tercet")


def open_catalogue(config: DataConfig, parts: bool = False) -> Catalogue:
    if config.path is None:
        catalogue = _builtin(config)
    else:
        root = Path(config.path)
        if not root.is_dir():
            raise DataError(f"{root}: no such folder; --data takes a folder with one sub-folder a class")
        catalogue = read_benchmark(root, config) or _folder(root, parts, config.split_by)
        catalogue.read = dataclasses.replace(config.read, columns=config.read.columns or catalogue.read.columns)
        if not parts:  # a column that is not needed must not get a file refused
            catalogue.read = without_fields(catalogue.read)
        elif not catalogue.parts:
            catalogue.parts = _find_parts(root, catalogue)
        if config.captions or (root / "captions.csv").exists():
            read_captions(Path(config.captions or root / "captions.csv"), catalogue)
        catalogue.up = config.up or catalogue.up
    if config.fold is not None:
        catalogue.splits = _hold_out_fold(catalogue, config.fold, config.folds)
    if "val" not in catalogue.splits:
        catalogue.splits |= _set_val_aside(catalogue.splits.get("train", []), config.val_share)
    catalogue.splits = {split: catalogue.splits.get(split, []) for split in (*SPLITS, "unlabelled")}
    trained = {item.label for item in catalogue.splits["train"]}
    if trained and (untrained := [name for i, name in enumerate(catalogue.classes) if i not in trained]):
        catalogue.problems.append(f"no training object for {', '.join(untrained)}; add some")
    return catalogue


def _set_val_aside(items: list[Item], share: float) -> dict[str, list[Item]]:
    """By hash, so that adding files moves none. A class keeps its objects if it would lose them all."""
    trained = {item.label for item in items if hash_share(f"val/{item.key}") >= share}
    splits: dict[str, list[Item]] = {"train": [], "val": []}
    for item in items:
        aside = hash_share(f"val/{item.key}") < share and item.label in trained
        splits["val" if aside else "train"].append(item)
    return splits


def _hold_out_fold(catalogue: Catalogue, fold: int, folds: int) -> dict[str, list[Item]]:
    """All labelled objects are dealt into the folds class by class, so that each fold has its share of each."""
    items = [item for split in SPLITS for item in catalogue.splits.get(split, [])]
    if len(items) < folds:
        raise DataError(f"data.folds is {folds}, but there are only {len(items)} labelled objects; lower it")
    ordered = sorted(items, key=lambda item: (item.label, hash_share(f"fold/{item.key}")))
    held = set(list(dict.fromkeys(item.key for item in ordered))[fold::folds])  # copies share a key
    return {
        "train": [item for item in items if item.key not in held],
        "test": [item for item in items if item.key in held],
        "unlabelled": catalogue.splits.get("unlabelled", []),
    }


def without_fields(options: ReadOptions) -> ReadOptions:
    return dataclasses.replace(options, label_field="ignore", instance_field="ignore", superpoint_field="ignore")


def divide(catalogue: Catalogue, config: DataConfig) -> tuple[Catalogue, Catalogue]:
    """What alignment may see, and what is tuned and scored. Alignment never sees more of a tuned class than tuning."""
    holdout = config.holdout
    if config.path is None and not holdout:
        holdout = [name for name in config.builtin_holdout if name in catalogue.classes]
    if unknown := [name for name in holdout if name not in catalogue.classes]:
        raise DataError(f"data.holdout names {', '.join(unknown)}, which is not among {', '.join(catalogue.classes)}")
    tuned = catalogue.with_classes([name for name in catalogue.classes if name in holdout or not holdout])
    chosen = []
    for label in range(len(tuned.classes)):
        items = [item for item in tuned.splits["train"] if item.label == label]
        count = min(config.shots or len(items), max(round(config.fraction * len(items)), 1))
        chosen += sorted(items, key=lambda item: hash_share(f"{config.draw}/{item.key}"))[:count]
    names = {item.name for item in chosen}
    tuned.splits["train"] = [item for item in tuned.splits["train"] if item.name in names]
    others = [name for name in catalogue.classes if name not in holdout]
    return catalogue.with_classes(others) if holdout else tuned, tuned


def open_for_training(config: DataConfig, task: str, validates: bool) -> tuple[Catalogue, Catalogue]:
    """As `divide`, after warning of whatever will hurt training or its scores."""
    catalogue = open_catalogue(config, task == "parts")
    for_alignment, for_tuning = divide(catalogue, config)
    problems = catalogue.problems + up_axis_problems(catalogue)
    if not config.folds:
        problems += unscored_classes(catalogue, ("val", "test") if config.val_share else ("test",))
    if validates and 0 < (count := len(for_tuning.splits["val"])) < FEW:
        problems.append(f"the best weights are chosen on only {count} val objects, so mostly by chance; add more")
    for problem in problems:
        log.warning(problem)
    if task != "align" and len(for_tuning.classes) < (1 if task == "parts" else 2):
        raise DataError(f"{config.path or 'data.holdout'}: needs at least two classes to tell apart")
    return for_alignment, for_tuning


def open_for_scoring(config: DataConfig, trained: dict | None) -> tuple[Catalogue, list[Item]]:
    """The objects of `config.split`, numbered as in `trained`, a tuned model's metadata."""
    parts = "part_names" in (trained or {})
    catalogue = divide(open_catalogue(config, parts), config)[1]
    if trained is not None:
        if new := [name for name in catalogue.classes if name not in trained["class_names"]]:
            raise DataError(f"the weights were not tuned on {', '.join(new)}; tune on this data, or set mode=zero_shot")
        catalogue = catalogue.with_classes(trained["class_names"])
        if parts:
            catalogue.set_parts(trained)
    everything = [item for split in SPLITS for item in catalogue.splits[split]]
    items = everything if config.split == "all" else catalogue.splits[config.split]
    log.info(f"{config.split}: {len(items)} of {len(everything)} objects (data.split)")
    if not items:
        raise DataError(f"{config.path}: its {config.split} split is empty; add files, or choose another data.split")
    for problem in up_axis_problems(catalogue):
        log.warning(problem)
    return catalogue, items


def summarize(catalogue: Catalogue) -> dict:
    """What `inspect --data` prints. Every object is read."""
    problems = list(catalogue.problems)
    sizes = []
    contents: dict[str, tuple[str, Item]] = {}
    for split, items in catalogue.splits.items():
        for item in items:
            try:
                sizes.append(len(item.geometry(catalogue.read).points))
                other_split, other = contents.setdefault(item.content(), (split, item))
            except DataError as error:
                problems.append(str(error))
                continue
            if (other_split, other.label) != (split, item.label):
                problems.append(f"{item.name} ({split}) is a copy of {other.name} ({other_split}); remove one")
    counts = {split: Counter(item.label for item in catalogue.splits[split]) for split in SPLITS}
    return {
        "layout": catalogue.layout,
        "up": catalogue.up,
        "samples": {split: len(items) for split, items in catalogue.splits.items()},
        "classes": {name: {split: counts[split][i] for split in SPLITS} for i, name in enumerate(catalogue.classes)},
        "points": dict(zip(("min", "median", "max"), np.percentile(sizes or [0], [0, 50, 100]).tolist(), strict=True)),
        "problems": problems + unscored_classes(catalogue) + up_axis_problems(catalogue),
    }


def unscored_classes(catalogue: Catalogue, splits: tuple[str, ...] = ("val", "test")) -> list[str]:
    """A problem for each of `splits` in which a class that is trained has no object."""
    present = {split: {item.label for item in catalogue.splits[split]} for split in SPLITS}
    problems = []
    for split in splits:
        if absent := [catalogue.classes[label] for label in sorted(present["train"] - present[split])]:
            problems.append(f"no {split} object for {', '.join(absent)}; add some, or set data.folds=5")
    return problems


def up_axis_problems(catalogue: Catalogue, sample: int = 48) -> list[str]:
    """Things are lopsided from top to bottom, and seldom from left to right. A warning if that points elsewhere."""
    items = [item for items in catalogue.splits.values() for item in items]
    skews, sizes, lows = [], [], []
    for item in items[:: len(items) // sample + 1]:
        try:
            points = surface_cloud(item.geometry(catalogue.read), 1024).points
        except DataError:
            continue  # named where it is used
        size = np.ptp(points, axis=0)
        centred = points - points.mean(0)
        skews.append(np.abs((centred**3).mean(0)) / np.maximum(centred.std(0), 1e-3 * centred.std()) ** 3)
        sizes.append(size / size.max())
        lows.append(points.min(0) / size.max())
    if len(skews) < 8:
        return []
    skew = np.median(skews, axis=0)
    grounded = (np.abs(lows) < ON_THE_GROUND).mean(0)
    up = "xyz".index(catalogue.up[-1])
    other = skew.argmax()
    seems_right = skew[up] >= LOPSIDED or grounded[up] > max(0.5, grounded[other])
    other_stands_out = skew[other] >= max(2 * skew[up], LOPSIDED) and np.median(sizes, axis=0)[other] > THIN
    if seems_right or not other_stands_out:
        return []
    return [f"the objects look as if {'xyz'[other]} were up, not {catalogue.up}; if so, set data.up"]


def _builtin(config: DataConfig) -> Catalogue:
    classes = config.builtin_classes or list(CLASSES)
    if unknown := [name for name in classes if name not in CLASSES]:
        raise DataError(f"data.builtin_classes names {unknown[0]!r}; choose from {', '.join(CLASSES)}")
    count = config.builtin_count
    sizes = {"train": count, "val": math.ceil(count / 5), "test": math.ceil(count / 2)}
    splits = {}
    for seed, (split, size) in enumerate(sizes.items()):
        splits[split] = [
            Item(f"{split}/{name}/{i}", label, (name, seed, i))
            for label, name in enumerate(classes)
            for i in range(size)
        ]
    return Catalogue("built-in shapes", classes, splits, parts=[dict(enumerate(PARTS[name])) for name in classes])


def _folder(root: Path, parts: bool, split_by: SplitBy) -> Catalogue:
    files = find_files(root, SUFFIXES)
    if not files:
        raise DataError(f"{root}: holds no mesh or cloud; put them in one sub-folder a class")
    paths = [PurePath(*path.parts[len(root.parts) :]) for path in files]
    kinds = [[name for name in path.parts[:-1] if name.lower() not in SPLIT_FOLDERS] for path in paths]
    by_split = _reclaim_class_folders(paths, kinds)
    while len({tuple(kind[:1]) for kind in kinds}) == 1 and all(len(kind) > 1 for kind in kinds):
        if kinds[0][0].lower() in UNLABELLED:
            break
        kinds = [kind[1:] for kind in kinds]  # a folder around everything, as unpacking an archive leaves
    names = [unicodedata.normalize("NFC", kind[0]) if kind else "" for kind in kinds]
    if not any(names) and not parts:
        raise DataError(f"{root}: has no class folders; lay it out as <class>/<file> or <split>/<class>/<file>")
    names = names if any(names) else ["object"] * len(names)
    classes = sorted({name for name in names if name and name.lower() not in UNLABELLED})
    labels = {name: label for label, name in enumerate(classes)}
    catalogue = Catalogue("class folders", classes, {}, drops_strays=True)
    by_folder = any(by_split)
    keys = split_keys(root, files, split_by)
    for file, path, name, named, key in zip(files, paths, names, by_split, keys, strict=True):
        split = (named or "train") if by_folder else hash_split(key)
        if name:
            item = Item(path.as_posix(), labels.get(name, -1), file, key=key)
            catalogue.splits.setdefault(split if name in labels else "unlabelled", []).append(item)
    if not by_folder:
        catalogue.splits.setdefault("val", [])
    if loose := [path for path, name in zip(paths, names, strict=True) if not name]:
        catalogue.problems.append(f"{len(loose)} file(s) outside every class folder are not used, such as {loose[0]}")
    if twins := [name for name, count in Counter(name.casefold() for name in classes).items() if count > 1]:
        catalogue.problems.append(f"class folders differ only in case ({', '.join(twins)}); merge or rename them")
    if all(re.fullmatch(r"(\w+)/(train|test)/\1_\d{4}\.off", "/".join(path.parts[-3:])) for path in paths):
        catalogue.layout = "ModelNet (OFF)"
        catalogue.up = "z"
    return catalogue


def _reclaim_class_folders(paths: list[PurePath], kinds: list[list[str]]) -> list[str | None]:
    """Each path's named split. A folder `train` that stands where the others have their class is the vehicle."""
    classed = [(path, kind[0]) for path, kind in zip(paths, kinds, strict=True) if kind]
    depths = {path.parts.index(name) for path, name in classed if name.lower() not in UNLABELLED}
    splits = []
    for path, kind in zip(paths, kinds, strict=True):
        parts = list(path.parts)
        if not kind and len(depths) == 1 and len(parts) > min(depths) + 1:
            kind.append(parts.pop(min(depths)))
        splits.append(named_split(PurePath(*parts)))
    return splits


def _find_parts(root: Path, catalogue: Catalogue) -> list[dict[int, str]]:
    """Each class's parts are the labels that its files use. classes.txt names them, line by line from label 0."""
    names = read_class_names(root / "classes.txt")[0] if (root / "classes.txt").exists() else []
    found: list[set[int]] = [set() for _ in catalogue.classes]
    first_error = None
    for item in (item for split in SPLITS for item in catalogue.splits.get(split, [])):

        def labels(item: Item = item) -> dict[str, np.ndarray]:
            return {"labels": np.unique(item.geometry(catalogue.read).require("label", item.source))}

        try:
            key = digest(item.content(), dataclasses.asdict(catalogue.read))
            found[item.label] |= {int(label) for label in cached("part-labels", key, labels)["labels"] if label >= 0}
        except DataError as error:  # the loader names and counts it
            first_error = first_error or error
    for name, used in zip(catalogue.classes, found, strict=True):
        if not used:
            raise first_error or DataError(f"{root}: no point of {name} has a part label of 0 or more")
        if len(used) > MAX_PARTS:
            raise DataError(f"{root}: {name} has over {MAX_PARTS} part labels; check data.read.label_field")
    return [{i: names[i] if i < len(names) else f"part {i}" for i in sorted(used)} for used in found]
