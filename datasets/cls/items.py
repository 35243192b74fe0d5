"""One object, wherever it is stored, and a data set's list of them."""

import dataclasses
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tercet.common.errors import DataError, reading
from tercet.datasets.cache import digest, file_digest
from tercet.datasets.folders import hash_share
from tercet.datasets.io import MESH_SUFFIXES, Geometry, ReadOptions, read_geometry, turn_up
from tercet.datasets.scanner import scan_mesh
from tercet.datasets.shapes import CLASSES, make_shape
from tercet.models.geometry.strays import find_strays
from tercet.models.geometry.triangles import sample_surface


class Cloud(NamedTuple):
    points: np.ndarray  # [N, 3]
    normals: np.ndarray | None
    labels: np.ndarray | None  # [N], as the file numbers its parts


def surface_cloud(geometry: Geometry, count: int) -> Cloud:
    """A cloud as it is; of a mesh, `count` points, the same ones every time."""
    labels = geometry.fields.get("label")
    if geometry.faces is None:
        return Cloud(geometry.points, geometry.normals, labels)
    points, normals, face = sample_surface(geometry.points, geometry.faces, count, np.random.default_rng(0))
    if labels is not None:
        corners = geometry.faces[face]
        nearest = np.square(geometry.points[corners] - points[:, None]).sum(-1).argmin(1)
        labels = labels[corners[np.arange(count), nearest]]
    return Cloud(points, normals, labels)


class Look(NamedTuple):
    """A surface as a dense cloud in the file's own coordinates, with all that can be seen of it."""

    points: np.ndarray  # [N, 3]
    normals: np.ndarray | None
    colors: np.ndarray | None  # [N, 3] in 0..1


def look_at(geometry: Geometry, count: int) -> Look:
    """A cloud as it is; of a mesh, `count` points with their colours."""
    if geometry.faces is None:
        return Look(geometry.points, geometry.normals, geometry.colors)
    points, normals, face = sample_surface(geometry.points, geometry.faces, count, np.random.default_rng(0))
    if geometry.appearance is None and geometry.colors is None:
        return Look(points, normals, None)
    offsets = geometry.points[geometry.faces[face]] - points[:, None]
    areas = np.linalg.norm(np.cross(np.roll(offsets, -1, 1), np.roll(offsets, -2, 1)), axis=2) + 1e-300
    return Look(points, normals, colors_at(geometry, face, areas / areas.sum(1, keepdims=True)))


def scan_of(geometry: Geometry, up: str, views: int, count: int, rng: np.random.Generator) -> Look:
    """What a noisy depth camera sees of a mesh from so many sides. A cloud is a scan already."""
    if geometry.faces is None:
        return look_at(geometry, count)
    take = partial(scan_mesh, turn_up(geometry.points, up, "y"), geometry.faces, rng, count, views, strays=0)
    for _ in range(8):  # one camera may meet a flat shape edge-on
        with suppress(DataError):
            scan = take()
            break
    else:
        scan = take()
    return Look(turn_up(scan.points, "y", up), None, colors_at(geometry, scan.faces, scan.weights))


def colors_at(geometry: Geometry, faces: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    assert geometry.faces is not None
    if geometry.appearance is not None and geometry.appearance.has_color:
        return geometry.appearance.color_at(faces, weights, smooth=False)
    return None if geometry.colors is None else np.einsum("nk,nkc->nc", weights, geometry.colors[geometry.faces[faces]])


@dataclass(slots=True)
class Item:
    name: str
    label: int  # -1 for an unlabelled object
    source: Path | np.ndarray | tuple[str, int, int]  # a file, rows of xyz (and normals), or a built-in shape's seed
    ordered: bool = False  # its points are stored farthest first, or otherwise meant to be taken from the front
    key: str = ""  # what its split, fold and draw are hashed from; default: its name

    def __post_init__(self) -> None:
        self.key = self.key or self.name

    def geometry(self, options: ReadOptions, materials: bool = False) -> Geometry:
        if isinstance(self.source, Path):
            return read_geometry(self.source, options, materials=materials)
        if isinstance(self.source, np.ndarray):
            if not np.isfinite(self.source).all():
                raise DataError(f"{self.name}: has NaN or infinite values; get a fresh copy of the data set")
            normals = self.source[:, 3:6] if self.source.shape[1] >= 6 else None
            return Geometry(self.source[:, :3].astype(np.float64), normals=normals)
        kind, split, number = self.source
        shape = make_shape(kind, np.random.default_rng([CLASSES.index(kind), split, number]))
        corners = shape.vertices[shape.faces].reshape(-1, 3)  # unwelded, so that each corner has its face's part
        return Geometry(corners, np.arange(len(corners)).reshape(-1, 3), fields={"label": shape.face_parts.repeat(3)})

    def content(self) -> str:
        """A hash of what is stored."""
        if not isinstance(self.source, Path):
            return digest(self.source)
        with reading(self.source):
            sidecars = sorted(self.source.parent.glob("*.bin")) if self.source.suffix.lower() == ".gltf" else []
            own = file_digest(self.source) + self.source.suffix.lower()
            return digest(own, [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sidecars])

    @property
    def may_be_mesh(self) -> bool:
        if isinstance(self.source, Path):
            return self.source.suffix.lower() in MESH_SUFFIXES
        return isinstance(self.source, tuple)

    def size(self) -> int:
        if isinstance(self.source, Path):
            return self.source.stat().st_size if self.source.exists() else 0
        return len(self.source)


@dataclass
class Catalogue:
    layout: str
    classes: list[str]
    splits: dict[str, list[Item]]  # train, val, test and unlabelled
    up: str = "y"
    parts: list[dict[int, str]] = field(default_factory=list)  # for each class, its parts' names by stored label
    captions: dict[str, list[str]] = field(default_factory=dict)  # by item name
    problems: list[str] = field(default_factory=list)
    read: ReadOptions = field(default_factory=ReadOptions)
    drops_strays: bool = False  # of a user's clouds, as `predict` does; a benchmark's points all count

    def geometry(self, item: Item, materials: bool = False) -> Geometry:
        shape = item.geometry(self.read, materials)
        if shape.faces is not None or not self.drops_strays:
            return shape
        kept = ~find_strays(shape.points)
        if kept.all():
            return shape
        logging.getLogger("tercet").info(f"{item.name}: {(~kept).sum():,} stray points or rows of zeros are left out")
        return dataclasses.replace(
            shape,
            points=shape.points[kept],
            normals=None if shape.normals is None else shape.normals[kept],
            colors=None if shape.colors is None else shape.colors[kept],
            fields={name: values[kept] for name, values in shape.fields.items()},
        )

    def with_classes(self, classes: list[str]) -> "Catalogue":
        """Renumbered to `classes`, without the objects of any other class."""
        new = {-1: -1} | {i: classes.index(name) for i, name in enumerate(self.classes) if name in classes}
        splits = {
            split: [dataclasses.replace(item, label=new[item.label]) for item in items if item.label in new]
            for split, items in self.splits.items()
        }
        parts = dict(zip(self.classes, self.parts, strict=False))
        kept = [parts.get(name, {}) for name in classes] if parts else []
        return dataclasses.replace(self, classes=classes, splits=splits, parts=kept)

    def some(self, split: str, most: int = 3000) -> list[Item]:
        """A split's objects, or as many of them as a probe has use for."""
        return sorted(self.splits[split], key=lambda item: hash_share(item.name))[:most]

    def part_metadata(self) -> dict[str, list]:
        """The parts of all classes in one list: each one's name, class and stored label."""
        rows = [
            (f"{self.classes[i]} {name}", i, label)
            for i, parts in enumerate(self.parts)
            for label, name in parts.items()
        ]
        keys = ("part_names", "part_categories", "part_labels")
        return {key: [row[i] for row in rows] for i, key in enumerate(keys)}

    def set_parts(self, metadata: dict[str, list]) -> None:
        """Take over a trained model's parts. The classes must be the model's already."""
        self.parts = [{} for _ in self.classes]
        for name, i, label in zip(*(metadata[key] for key in self.part_metadata()), strict=True):
            self.parts[i][label] = name[len(self.classes[i]) + 1 :]
