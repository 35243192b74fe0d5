"""The files on either side of a prediction: its input, and results made earlier that are to be scored."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.io import ReadOptions, read_asset, read_geometry
from tercet.datasets.io.assets import polygons_of

from .photos import read_image

log = logging.getLogger("tercet")


def read_input(path: Path, is_image: bool, options: ReadOptions) -> dict[str, Any]:
    """A predictor's arguments."""
    if is_image:
        return {"image": read_image(path)}
    given = read_geometry(path, options)
    given.refuse_flat(path, options)
    if (asset := read_asset(path, given)) is not None:
        return {"asset": asset}
    colors = given.appearance.color_at if given.appearance and given.appearance.has_color else given.colors
    arguments: dict[str, Any] = {
        "points": given.points,
        "normals": given.normals,
        "faces": given.faces,
        "colors": colors,
    }
    if given.faces is not None:
        arguments["polygons"] = polygons_of(given.faces, given.polygon_sizes)
    if given.cameras:
        arguments["cameras"] = np.array([camera.position for camera in given.cameras])
    return arguments


def match_predictions(files: list[Path], names: list[str], split: str, where: str) -> tuple[dict[Path, int], int]:
    """For each file that shares its stem with one of `names`, that one's index; and how many names have no file."""
    stems = [Path(name).stem for name in names]
    truths = {stem: index for index, stem in enumerate(stems)}
    counts = Counter(stems)
    matched = [path for path in files if path.stem in truths]
    found = {path.stem for path in matched}
    if not matched or len(found) < len(matched):
        problem = "two predictions share a stem" if matched else f"no file has the stem of a {split} mesh"
        raise DataError(f"{where}: {problem}; name each prediction after its mesh in --data")
    if shared := [stem for stem in found if counts[stem] > 1]:
        raise DataError(f"several {split} meshes are named {min(shared)}; give each its own name")
    if missing := truths.keys() - found:
        log.warning(
            f"{len(missing)} of {len(truths)} meshes have no prediction and are not scored, such as {min(missing)}"
        )
    return {path: truths[path.stem] for path in matched}, len(missing)
