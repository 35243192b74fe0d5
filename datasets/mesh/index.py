"""What a folder of meshes holds, found once and cached. Only files that changed are read again."""

import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import digest, file_digest, file_stamp, read_entry, write_entry
from tercet.datasets.folders import SPLITS, SplitBy, split_files
from tercet.datasets.io import MESH_SUFFIXES, Geometry, ReadOptions, read_geometry

UNREADABLE = -1


@dataclass
class Index:
    """Flat arrays, so that 100,000 files cost a few megabytes, which loader workers share."""

    root: Path
    names: np.ndarray  # paths relative to the root, as bytes
    splits: np.ndarray  # positions in SPLITS
    faces: np.ndarray  # triangles as read, or UNREADABLE
    contents: np.ndarray  # hash of each file

    def path(self, row: int) -> Path:
        return self.root / os.fsdecode(self.names[row])


def read_mesh(path: Path, options: ReadOptions | None = None) -> Geometry:
    geometry = read_geometry(path, options, materials=False)
    if geometry.faces is None:
        raise DataError(f"{path}: holds points but no faces, where a mesh is needed")
    return geometry


def index_folder(root: Path, options: ReadOptions, split_by: SplitBy = "content") -> Index:
    found = split_files(root, MESH_SUFFIXES, split_by)
    paths = [path for split in SPLITS for path in found[split]]
    names = [os.fsencode("/".join(path.parts[len(root.parts) :])) for path in paths]
    stamps = np.array([file_stamp(path) for path in paths], np.uint64)
    key = digest("mesh index 1", str(root.resolve()), asdict(options))
    known = read_entry("index", key)
    rows = {} if known is None else {stamp: row for row, stamp in enumerate(known["stamps"].tolist())}
    faces = np.full(len(paths), UNREADABLE)
    contents = np.zeros(len(paths), "S32")
    fresh = []
    for position, stamp in enumerate(stamps.tolist()):
        if known is not None and stamp in rows and known["faces"][rows[stamp]] != UNREADABLE:
            faces[position] = known["faces"][rows[stamp]]
            contents[position] = known["contents"][rows[stamp]]
        else:
            fresh.append(position)
    if fresh:
        logging.getLogger("tercet").info(f"indexing {len(fresh)} files in {root}")
        for position in fresh:
            try:
                contents[position] = file_digest(paths[position])
                faces[position] = len(read_mesh(paths[position], options).faces)  # type: ignore[arg-type]
            except (DataError, OSError):
                pass  # it stays in the data set, where the loader names and counts it
        write_entry("index", key, {"stamps": stamps, "faces": faces, "contents": contents})
    splits = np.repeat(np.arange(len(SPLITS), dtype=np.int8), [len(found[split]) for split in SPLITS])
    return Index(root, np.array(names), splits, faces, contents)
