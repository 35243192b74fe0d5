"""What every source of scenes yields."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tercet.common.errors import DataError, reading
from tercet.datasets.cache import digest, file_digest
from tercet.datasets.folders import SplitBy
from tercet.datasets.io import ReadOptions
from tercet.models.geometry.axes import UpAxis
from tercet.models.seg.config import Classes

from .simulated.config import SimulateConfig


@dataclass
class DataConfig:
    path: str | list[str] | None = None  # labelled scenes, ScanNet or S3DIS, and folders of meshes; default: built in
    split: Literal["train", "val", "test", "all"] = "test"  # what eval scores
    split_by: SplitBy = "content"  # what is hashed to split files without split folders; path may part copies
    workers: int | Literal["auto"] = 0  # loader processes of each rank; auto gives them up to half of its cores
    up: UpAxis = "z"  # the up axis of the files
    scale: float = 1.0  # multiplies the files' coordinates: 0.001 turns millimetres into metres
    label_ids: list[int] | None = None  # the label of each line of classes.txt, if they do not count from 0
    ignore_labels: list[int] = field(default_factory=lambda: [-1, -100])  # labels that mean "not labelled"
    no_instance: int = -1  # an instance id that means "none", as negative ones do; forestry tools often use 0
    unlabelled_objects: bool = False  # objects of no known class teach the tree's offsets and splits too, as in SSTNet
    rooms: tuple[int, int, int] = (300, 12, 60)  # built-in rooms in train, val and test
    room_points: int = 14_000  # surface samples of a built-in room, before occlusion
    test_area: int = 5  # the area of S3DIS that is held out
    read: ReadOptions = field(default_factory=ReadOptions)
    val: list[str] = field(default_factory=list)  # more folders to validate on: labelled scans, or meshes to compose
    simulate: SimulateConfig = field(default_factory=SimulateConfig)

    def __post_init__(self) -> None:
        if not self.scale > 0:
            raise DataError(f"data.scale is {self.scale}, but must be above 0")
        if min(self.rooms) < 0 or self.room_points < 200:
            raise DataError("data.rooms must be 0 or more, and data.room_points 200 or more")


@dataclass
class Scene:
    points: np.ndarray  # [N, 3] float64
    colors: np.ndarray | None  # [N, 3] float32 in 0..1
    labels: np.ndarray  # [N] index into the classes; -1 where unlabelled
    instances: np.ndarray  # [N] from 0, each of one class; -1 on stuff and where unknown
    faces: np.ndarray | None = None  # [F, 3]
    superpoints: np.ndarray | None = None  # [N]
    unlabelled: np.ndarray | None = None  # [N] from 0 on objects of no known class, else -1; None if there is none

    def take(self, rows: np.ndarray) -> Scene:
        """Some of the points, by row number and without faces."""
        colors, superpoints = (None if v is None else v.take(rows, 0) for v in (self.colors, self.superpoints))
        return Scene(self.points.take(rows, 0), colors, self.labels[rows], self.instances[rows], None, superpoints)


class Entry(NamedTuple):
    """A scene that has not been read yet."""

    name: str  # unique in its source
    stem: str  # of files made from it
    files: list[Path]
    read: Callable[[], Scene]

    def content(self) -> str:
        with reading(self.name):
            return digest([file_digest(path) for path in self.files] or self.name)


@dataclass
class Source:
    layout: str
    classes: Classes
    splits: dict[str, list[Entry]]
    notes: list[str] = field(default_factory=list)  # what was assumed, for the log
    simulated: int = 0  # so many of the training scenes, the last ones

    def entries(self, split: str) -> list[Entry]:
        return [entry for name, entries in self.splits.items() if split in (name, "all") for entry in entries]

    def sample(self, simulated: int) -> list[Entry]:
        """Every scan, and so many of each split's simulated scenes, which are all alike."""
        if "simulated" not in self.layout:
            return self.entries("all")
        made = [[entry for entry in entries if not entry.files] for entries in self.splits.values()]
        return [entry for entry in self.entries("all") if entry.files] + [e for some in made for e in some[:simulated]]


def make_scene(
    where: object,
    classes: Classes,
    points: np.ndarray,
    colors: np.ndarray | None,
    labels: np.ndarray | None,
    instances: np.ndarray | None,
    faces: np.ndarray | None = None,
    superpoints: np.ndarray | None = None,
) -> Scene:
    """Check the arrays against each other, and number the objects: one for each (class, id) outside stuff."""
    count = len(points)
    labels, instances = (np.full(count, -1) if v is None else np.ravel(v).astype(np.int64) for v in (labels, instances))
    lengths = {len(values) for values in (colors, labels, instances, superpoints) if values is not None}
    if np.shape(points)[1:] != (3,) or not count or lengths != {count} or not np.isfinite(points).all():
        raise DataError(f"{where}: its arrays are not finite [N, 3] points with one value for each; make it again")
    if labels.max() >= len(classes.names):
        raise DataError(f"{where}: has label {labels.max()}, but this layout has {len(classes.names)} classes")
    labels = labels.clip(min=-1)
    on_unlabelled = (instances >= 0) & (labels < 0)
    unlabelled = None
    if on_unlabelled.any():
        unlabelled = np.full(count, -1)
        unlabelled[on_unlabelled] = np.unique(instances[on_unlabelled], return_inverse=True)[1]
    on_object = (instances >= 0) & ~np.array([*classes.stuff, True])[labels]
    ids = np.unique(instances[on_object], return_inverse=True)[1]
    instances = np.full(count, -1)
    instances[on_object] = np.unique(ids * len(classes.names) + labels[on_object], return_inverse=True)[1]
    colors = None if colors is None else np.asarray(colors, np.float32)
    return Scene(np.ascontiguousarray(points, np.float64), colors, labels, instances, faces, superpoints, unlabelled)


def index_labels(raw: np.ndarray, ids: list[int]) -> np.ndarray:
    """The place of each raw label in `ids`, or -1."""
    distinct, inverse = np.unique(raw, return_inverse=True)
    places = {value: place for place, value in enumerate(ids)}
    return np.array([places.get(value, -1) for value in distinct.tolist()], np.int64)[inverse]
