"""Where meshes come from: a user's folders, or the built-in generator. Both give them y-up."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import cached, digest
from tercet.datasets.folders import SPLITS
from tercet.datasets.io import turn_up
from tercet.datasets.shapes import CLASSES, make_shape
from tercet.models.geometry.decimate import decimate
from tercet.models.geometry.triangles import Mesh

from .config import DataConfig
from .index import UNREADABLE, Index, read_mesh

Arrays = tuple[np.ndarray, np.ndarray]  # vertices, faces


class BuiltInMeshes:
    weights = costs = None

    def __init__(self, config: DataConfig, split: str) -> None:
        self.split = split
        self.count = config.shapes if split == "train" else max(config.shapes // 20, 3)

    def __len__(self) -> int:
        return self.count

    def name(self, index: int) -> str:
        return f"{CLASSES[index % len(CLASSES)]}-{self.split}-{index}"

    def load(self, index: int) -> Arrays:
        shape = make_shape(CLASSES[index % len(CLASSES)], np.random.default_rng([SPLITS.index(self.split), index]))
        return shape.vertices, shape.faces

    def fingerprint(self) -> dict[str, Any]:
        return {"source": "built-in", "meshes": self.count}

    def summary(self) -> dict[str, Any]:
        return {"meshes": self.count}


class FolderMeshes:
    def __init__(self, config: DataConfig, split: str, indexes: list[Index]) -> None:
        self.config = config
        self.indexes = indexes
        limit = config.max_faces if config.oversize == "skip" else np.inf
        in_split = [index.splits == SPLITS.index(split) for index in indexes]
        rows = [np.nonzero(mask & (index.faces <= limit))[0] for index, mask in zip(indexes, in_split, strict=True)]
        self.oversize = sum(
            int((i.faces[mask] > config.max_faces).sum()) for i, mask in zip(indexes, in_split, strict=True)
        )
        sizes = [len(some) for some in rows]
        self.rows = np.concatenate(rows)
        self.folders = np.repeat(np.arange(len(rows)), sizes)
        self.faces = np.concatenate([index.faces[some] for index, some in zip(indexes, rows, strict=True)])
        self.costs = self.faces.clip(0, config.max_faces)
        self.weights = None
        if config.weights and split == "train":
            if len(config.weights) != len(indexes):
                raise DataError(f"data.weights has {len(config.weights)} entries for {len(indexes)} --data folders")
            if 0 in sizes:
                raise DataError(
                    f"{indexes[sizes.index(0)].root} has a weight, but no training mesh within data.max_faces"
                )
            self.weights = (np.array(config.weights) / sizes)[self.folders]

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, index: int) -> str:
        return str(self.indexes[self.folders[index]].path(self.rows[index]))

    def load(self, index: int) -> Arrays:
        folder = self.indexes[self.folders[index]]
        row = self.rows[index]
        config = self.config

        def read() -> dict[str, Any]:
            geometry = read_mesh(folder.path(row), config.read)
            return {"vertices": geometry.points, "faces": geometry.faces}

        def reduced() -> dict[str, Any]:
            return decimate(Mesh(**read()), config.max_faces)._asdict()

        if self.faces[index] > config.max_faces:
            key = digest("decimated 2", bytes(folder.contents[row]), config.max_faces, asdict(config.read))
            mesh = cached("decimated", key, reduced)
        else:
            mesh = read()
        return turn_up(mesh["vertices"], config.up, "y"), mesh["faces"]

    def fingerprint(self) -> dict[str, Any]:
        """Names and contents, not where the folders are: a data set may move between runs."""
        parts = [
            b"\0".join([*index.names[rows], *index.contents[rows]])
            for folder, index in enumerate(self.indexes)
            for rows in [self.rows[self.folders == folder]]
        ]
        settings = {key: getattr(self.config, key) for key in ("up", "max_faces", "oversize", "weights")}
        return {"source": "folders", "meshes": len(self), "files": digest(*parts), **settings}

    def summary(self) -> dict[str, Any]:
        good = self.faces[self.faces != UNREADABLE]
        return {
            "meshes": len(good),
            "triangles": dict(zip(("min", "median", "max"), np.quantile(good, [0, 0.5, 1]).tolist(), strict=True))
            if len(good)
            else {},
            "skipped" if self.config.oversize == "skip" else "decimated": self.oversize,
            "unreadable": [self.name(int(index)) for index in np.nonzero(self.faces == UNREADABLE)[0]],
        }


def open_source(config: DataConfig, split: str, indexes: list[Index]) -> BuiltInMeshes | FolderMeshes:
    if not config.path:
        return BuiltInMeshes(config, split)
    source = FolderMeshes(config, split, indexes)
    verb = "skipped" if config.oversize == "skip" else "decimated"
    note = f"; {source.oversize} above data.max_faces={config.max_faces} {verb}" if source.oversize else ""
    logging.getLogger("tercet").info(f"{split}: {len(source)} meshes{note}")
    return source
