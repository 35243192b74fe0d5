"""The meshes that scenes are made of: a user's folders, or built-in things."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import cached, digest, file_stamp
from tercet.datasets.folders import SPLIT_FOLDERS, named_split
from tercet.datasets.io import MESH_SUFFIXES, ReadOptions, find_files, read_geometry
from tercet.datasets.shapes.household import make_thing

from .config import SimulateConfig
from .props import Prop, blockiness, make_prop

BUILT_IN = {"train": range(1100), "val": range(1100, 1320), "test": range(1320, 1540)}
FACTS = ("size", "colored", "blockiness")
UNLABELLED = ("unlabelled", "unlabeled")


class MeshFile(NamedTuple):
    path: Path
    split: str | None  # None where the folder has no splits
    kind: str | None  # the name of its class folder
    size: float  # its longest side
    colored: bool
    blockiness: float


@dataclass
class Library:
    """Each group of (mesh, label) is drawn from equally often, so a few good scans are not lost among many models."""

    groups: list[list[tuple[MeshFile, int]]] = field(default_factory=list)  # none: only built-in things
    split: str = "train"  # of the built-in things
    builtin: float = 0.0  # their share
    builtin_label: int = 1
    surface_label: int = 0
    background_label: int = 0  # of whatever else stands still
    up: str = "y"
    scale: float = 1.0

    @property
    def colored(self) -> bool:
        return not self.groups or any(file.colored for group in self.groups for file, _ in group)

    @cached_property
    def blocky_chances(self) -> list[np.ndarray]:
        weights = [np.array([file.blockiness for file, _ in group]) ** 1.3 + 0.005 for group in self.groups]
        return [own / own.sum() for own in weights]

    def unit(self, config: SimulateConfig) -> float:
        """A typical object's longest side."""
        if config.size is not None:
            return float(np.sqrt(np.prod(config.size)))
        sizes = [np.median([file.size for file, _ in group]) * self.scale for group in self.groups]
        return float(np.median(sizes)) if sizes else 0.15

    def draw(self, rng: np.random.Generator, blocky: bool = False) -> tuple[Prop, int]:
        if not self.groups or rng.random() < self.builtin:
            return _built_in(int(rng.choice(BUILT_IN[self.split]))), self.builtin_label
        group = self.groups[number := rng.integers(len(self.groups))]
        file, label = group[rng.choice(len(group), p=self.blocky_chances[number] if blocky else None)]
        return _from_file(file.path, file_stamp(file.path), self.up, self.scale), label


def holds_meshes(root: Path, options: ReadOptions) -> bool:
    """Whether this is a folder of objects, and not of labelled scenes. Its first readable mesh file decides."""
    if not root.is_dir():
        raise DataError(f"{root}: no such folder; --data takes a folder")
    if any(path.name.lower() == "classes.txt" for path in root.iterdir()):
        return False
    for path in find_files(root, MESH_SUFFIXES)[:20]:
        try:
            geometry = read_geometry(path, options)
        except DataError:
            continue
        return geometry.faces is not None and "label" not in geometry.fields
    return False


def list_meshes(root: Path, notes: list[str]) -> list[MeshFile]:
    """Every mesh is read once now, so that no scene fails later. Those that cannot be used are named in `notes`."""
    paths = find_files(root, MESH_SUFFIXES)
    key = digest(2, [file_stamp(path.absolute()) for path in paths])
    facts = cached("scene-meshes", key, lambda: _measure(paths))
    notes += [f"{problem} (it is left out of the scenes)" for problem in facts["problems"] if problem]
    relatives = [path.relative_to(root) for path in paths]
    has_splits, files = any(map(named_split, relatives)), []
    for row in np.flatnonzero(facts["problems"] == ""):
        folders = [part for part in relatives[row].parts[:-1] if part.lower() not in SPLIT_FOLDERS]
        split = (named_split(relatives[row]) or "train") if has_splits else None
        kind = folders[0] if folders else None
        files.append(MeshFile(paths[row], split, kind, *(facts[name][row].item() for name in FACTS)))
    return files


def class_folders(folders: Sequence[list[MeshFile]]) -> list[str]:
    """Their names; none unless every mesh lies in one, or in `unlabelled`."""
    kinds = {file.kind for files in folders for file in files}
    return [] if None in kinds else sorted(str(kind) for kind in kinds if str(kind).lower() not in UNLABELLED)


def _measure(paths: list[Path]) -> dict[str, np.ndarray]:
    rows = []
    for path in paths:
        try:
            prop = read_prop(path, "z", 1.0)
            rows.append((prop.size, prop.appearance is not None, blockiness(prop), ""))
        except DataError as error:
            rows.append((0.0, False, 0.0, str(error)))
    return dict(zip((*FACTS, "problems"), map(np.array, zip(*rows, strict=True)), strict=True))


def read_prop(path: Path, up: str, scale: float) -> Prop:
    geometry = read_geometry(path, ReadOptions(label_field="ignore", instance_field="ignore"), materials=True)
    if geometry.faces is None:
        raise DataError(f"{path}: has no faces; scenes are composed of meshes")
    geometry.points = geometry.points * scale
    return make_prop(str(path), geometry, up)


@lru_cache(maxsize=3000)  # about 1 GB at most
def _from_file(path: Path, stamp: int, up: str, scale: float) -> Prop:
    return read_prop(path, up, scale)


@cache
def _built_in(number: int) -> Prop:
    return make_prop(*make_thing(number), "y")
