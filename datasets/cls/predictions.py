"""The files on either side of a prediction."""

import os
import re
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.io import ReadOptions, read_class_names, read_geometry, write_cloud
from tercet.datasets.render import palette

from .catalogue import without_fields
from .items import Look, look_at


def class_list(setting: str) -> list[str]:
    """`predict.classes` given as one word: a file with a name a line, or else the only name."""
    if os.path.isfile(os.path.expanduser(setting)):
        return read_class_names(os.path.expanduser(setting))[0]
    if re.search(r"[,/\\]|\.\w{1,4}$", setting):
        raise DataError(
            f"predict.classes is {setting!r}, but there is no such file; name one, or write a list: [mug,drill]"
        )
    return [setting]


def read_object(path: Path, options: ReadOptions, count: int, materials: bool) -> tuple[np.ndarray, Look]:
    """The file's own points, and its surface as a cloud, of `count` points if it is a mesh."""
    geometry = read_geometry(path, without_fields(options), materials=materials)
    geometry.refuse_flat(path, options)
    return geometry.points, look_at(geometry, count)


def write_parts(path: Path, points: np.ndarray, parts: np.ndarray, labels: np.ndarray) -> None:
    write_cloud(path, points, palette(parts), {"label": labels})
