"""Simulated scenes as a data set's entries, alone or beside labelled scans."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import contents_digest, digest
from tercet.datasets.folders import SPLITS
from tercet.datasets.seg.scene import DataConfig, Entry, Scene, make_scene
from tercet.models.seg.config import Classes

from .compose import compose
from .config import SimulateConfig
from .library import UNLABELLED, Library, MeshFile, class_folders, list_meshes
from .rooms.source import room_splits

VERSION = 1  # of the names of scenes, by which a stored run knows its data
BACKGROUND = "background"
NOT_IN_A_SCENE = ("scenes", "share", "enabled", "classes", "kind", "devices")
FEWEST_POINTS = 20  # an object of which less is seen is left unlabelled


def simulated_splits(
    roots: list[Path], config: DataConfig, classes: Classes | None, notes: list[str]
) -> tuple[Classes, dict[str, list[Entry]]]:
    """Without `roots`, of built-in things. `classes` are those of the scans or the model that these scenes join."""
    settings = config.simulate
    if settings.kind == "rooms":
        return room_splits(roots, settings, classes, notes)
    folders = [list_meshes(root, notes) for root in roots]
    for root, files in zip(roots, folders, strict=True):
        if not files:
            raise DataError(f"{root}: holds no readable mesh")
        if files[0].split is None:
            notes.append(f"{root} has no train/, val/ and test/, so it is validated on its own meshes, in other scenes")
    kinds = class_folders(folders) if settings.classes else []
    if classes is None:
        if settings.classes and not kinds and any(file.kind for files in folders for file in files):
            notes.append("not every mesh lies in a class folder, so all are of one class, `object`")
        names = [settings.surface[0], *kinds, *["object"] * (not kinds or settings.builtin > 0)]
        if len(set(names)) < len(names):  # a class folder may be called `table`
            names = list(dict.fromkeys(["surface", *names[1:]]))
        stuff = [True] + [False] * (len(names) - 1)
        if settings.room and BACKGROUND not in names:
            names.append(BACKGROUND)
            stuff.append(True)
        classes = Classes(names, stuff, list(range(len(names))))
    things = {name: label for label, name in enumerate(classes.names) if not classes.stuff[label]}
    surfaces = [label for label, name in enumerate(classes.names) if classes.stuff[label]]
    if not things or not surfaces:
        raise DataError(
            f"simulated scenes need a class of objects and one of stuff, but the classes are {classes.names}"
        )
    surface = next((label for label in surfaces if classes.names[label] in settings.surface), surfaces[0])
    background = next((label for label in surfaces if classes.names[label] == BACKGROUND), surface)

    def label_of(kind: str | None) -> int:
        if len(things) == 1:
            return next(iter(things.values()))
        if (kind or "object") not in things:
            raise DataError(
                f"meshes of the class '{kind or 'object'}' fit none of {list(things)}; name their folder so"
            )
        return things[kind or "object"]

    def members(files: list[MeshFile], split: str) -> list[tuple[MeshFile, int]]:
        usable = [file for file in files if len(things) == 1 or str(file.kind).lower() not in UNLABELLED]
        chosen = [file for file in usable if (file.split or "train") == split]
        if not chosen and usable and split == "val":  # a test score is never from meshes that were trained on
            if usable[0].split is not None:
                notes.append(f"no mesh of {usable[0].path.parent} and its like is in val, so the training ones serve")
            return members(files, "train")
        return [(file, label_of(file.kind)) for file in chosen]

    splits: dict[str, list[Entry]] = {}
    for number, (split, count) in enumerate(zip(SPLITS, settings.scenes, strict=True)):
        groups = [group for files in folders if (group := members(files, split))]
        if roots and not groups and split == "test":
            splits[split] = []
            continue
        if roots and not groups:
            raise DataError(f"{', '.join(map(str, roots))}: no mesh is in train; put some in a folder of that name")
        builtin = label_of(None) if settings.builtin or not roots else -1
        library = Library(groups, split, settings.builtin, builtin, surface, background, settings.up, settings.scale)
        paths, labels = (
            [file.path for group in groups for file, _ in group],
            [[label for _, label in g] for g in groups],
        )
        recipe = {key: value for key, value in asdict(settings).items() if key not in NOT_IN_A_SCENE}
        for key in ("room", "sensors"):  # the names of a run that was stored without these must stay as they were
            if recipe[key] == getattr(SimulateConfig(), key):
                del recipe[key]
        made_of = digest(VERSION, recipe, contents_digest(paths), labels)
        splits[split] = [
            Entry(f"{stem} ({made_of[:12]})", stem, [], partial(_simulate, library, settings, classes, (number, index)))
            for index in range(count)
            for stem in [f"{split}-scene-{index}"]
        ]
    return classes, splits


def _simulate(library: Library, config: SimulateConfig, classes: Classes, seed: tuple[int, int]) -> Scene:
    scene = compose(library, config, np.random.default_rng(seed)).scene
    glimpsed = (scene.instances >= 0) & (np.bincount(scene.instances + 1)[scene.instances + 1] < FEWEST_POINTS)
    labels = np.where(glimpsed, -1, scene.labels)
    return make_scene(f"scene {seed}", classes, scene.points, scene.colors, labels, scene.instances)
