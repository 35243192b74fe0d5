"""The files on either side of a prediction."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.io import ReadOptions, read_class_names, read_geometry, write_cloud, write_csv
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


def write_tables(paths: list[Path], results: list[dict[str, Any]], places: np.ndarray | None, parts: list[Any]) -> None:
    """predictions.csv, with each file's place in the order in which to label them; for a part model also parts.csv."""
    ranks = range(2, len(results[0]["top"]) + 1) if results else ()
    rows = [["file", "label", "probability", *(f"{word}_{k}" for k in ranks for word in ("label", "probability"))]]
    rows[0] += [] if places is None else ["guess", "novelty", "label_next"]
    for number, result in enumerate(results):
        guess, *cells = (cell for name, share in result["top"] for cell in (name, round(share, 6)))
        novelty = round(result["novelty"], 3) if "novelty" in result else ""
        rows.append(
            [
                str(result["file"]),
                result["label"],
                *cells,
                *([] if places is None else [guess, novelty, places[number]]),
            ]
        )
    write_csv(paths[0], rows)
    if parts:
        write_csv(paths[1], [("class", "label", "part"), *parts])
