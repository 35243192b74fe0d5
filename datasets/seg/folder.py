"""A user's folder of clouds or meshes with per-point `label` and `instance`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.common.files import stem_of
from tercet.datasets.cache import cached, digest, file_digest
from tercet.datasets.folders import split_files
from tercet.datasets.io import CLOUD_SUFFIXES, MESH_SUFFIXES, read_geometry, turn_up
from tercet.datasets.io.class_names import read_classes
from tercet.datasets.io.read import source_files
from tercet.models.seg.config import Classes

from .scene import DataConfig, Entry, Scene, Source, index_labels, make_scene

SUFFIXES = tuple(dict.fromkeys(CLOUD_SUFFIXES + MESH_SUFFIXES))
MAX_CLASSES = 2000


def open_folder(root: Path, config: DataConfig, trained: Classes | None) -> Source:
    """`trained` are a model's classes. The folder's are matched to them by name or, with no classes.txt, by id."""
    splits = {
        split: [path for path in paths if not {"unlabelled", "unlabeled"} & set(path.relative_to(root).parts)]
        for split, paths in split_files(root, SUFFIXES, config.split_by).items()
    }
    listing = next((path for path in sorted(root.iterdir()) if path.name.lower() == "classes.txt"), None)
    notes: list[str] = []
    if trained is not None and listing is None:
        classes = trained
    else:
        classes = _find_classes([path for paths in splits.values() for path in paths], listing, config, notes, trained)
    in_files = dict(zip(classes.names, classes.ids, strict=True))
    if trained is not None:
        if unknown := [name for name in classes.names if name not in trained.names]:
            raise DataError(f"{listing}: the model knows {trained.names}, but not {unknown}; use the names it knows")
        classes = trained
    ids = [in_files.get(name) for name in classes.names]

    def entry(path: Path) -> Entry:
        read = partial(_read, path, config, classes, ids)
        return Entry(path.relative_to(root).as_posix(), stem_of(path), source_files(path), read)

    entries = {split: [entry(path) for path in paths] for split, paths in splits.items()}
    return Source("folder", classes, entries, notes)


def _read(path: Path, config: DataConfig, classes: Classes, ids: list) -> Scene:
    geometry = read_geometry(path, config.read)
    raw = geometry.require("label", path)
    labels = index_labels(raw, ids)
    if strays := sorted(set(np.unique(raw[labels < 0]).tolist()) - set(config.ignore_labels)):
        raise DataError(f"{path}: has labels {strays[:10]} that belong to no class; add them to data.ignore_labels")
    labels[np.isin(raw, config.ignore_labels)] = -1
    instances = geometry.fields.get("instance", np.full(len(raw), -1))
    instances = np.where(instances == config.no_instance, -1, instances)
    points = turn_up(geometry.points, config.up, "z") * config.scale
    superpoints = geometry.fields.get("superpoint")
    return make_scene(path, classes, points, geometry.colors, labels, instances, geometry.faces, superpoints)


def _find_classes(
    files: list[Path], listing: Path | None, config: DataConfig, notes: list[str], trained: Classes | None
) -> Classes:
    highest: dict[int, int] = {}  # each label's highest instance id
    errors = []
    for path in files:
        try:
            key = digest(2, [file_digest(file) for file in source_files(path)], asdict(config.read))
            found = cached("scene-labels", key, partial(_list_labels, path, config))
        except (DataError, OSError) as error:  # it is named when its turn comes
            errors.append(error)
            continue
        for label, instance in zip(found["labels"].tolist(), found["highest"].tolist(), strict=True):
            highest[label] = max(highest.get(label, -1), -1 if instance == config.no_instance else instance)
    ids = sorted(highest.keys() - set(config.ignore_labels))
    if not ids:
        raise DataError(str(errors[0]) if errors else f"{config.path}: no point has a label outside data.ignore_labels")
    if listing is None:
        if len(ids) > MAX_CLASSES:
            raise DataError(f"{config.path}: has {len(ids):,} different labels; is data.read.label_field the class?")
        # Where other classes count their objects, a class that only ever has id 0 is the background.
        least = int(max(highest.values()) > 0)
        names, stuff = [str(label) for label in ids], [highest[label] < least for label in ids]
        without = [label for label in ids if highest[label] < least]
        notes.append(f"no classes.txt: the classes are the labels {ids}, of which {without} are taken for stuff")
    else:
        names, stuff, listed = read_classes(listing)
        if trained is not None and trained.names == names and set(ids) <= set(trained.ids):
            ids = trained.ids
        elif listed is not None and config.label_ids is None:
            ids = listed
        else:
            ids = _match_lines(listing, names, ids, config, notes)
    if max(highest.values()) < 0 and trained is None:
        notes.append("no point has an instance, so only classes are learned (see data.read.instance_field)")
        stuff = [True] * len(names)
    return Classes(names, stuff, ids)


def _list_labels(path: Path, config: DataConfig) -> dict[str, np.ndarray]:
    geometry = read_geometry(path, config.read)
    labels, inverse = np.unique(geometry.require("label", path), return_inverse=True)
    highest = np.full(len(labels), -1)
    np.maximum.at(highest, inverse, geometry.fields.get("instance", -1))
    return {"labels": labels, "highest": highest}


def _match_lines(listing: Path, names: list[str], seen: list[int], config: DataConfig, notes: list[str]) -> list[int]:
    if config.label_ids is not None:
        if not len(config.label_ids) == len(set(config.label_ids)) == len(names):
            raise DataError(f"data.label_ids must give a different id for each of the {len(names)} lines of {listing}")
        return config.label_ids
    if seen[0] >= 0 and seen[-1] < len(names):
        return list(range(len(names)))
    if len(seen) == len(names):
        pairs = ", ".join(f"{label} = {name}" for label, name in zip(seen, names, strict=True))
        notes.append(f"labels are matched to classes.txt in ascending order ({pairs}); data.label_ids changes that")
        return seen
    raise DataError(
        f"{listing}: names {len(names)} classes, but the files have the labels {seen[:30]}; give each line's label "
        "with data.label_ids=[...], and those that mean nothing with data.ignore_labels=[...]"
    )
