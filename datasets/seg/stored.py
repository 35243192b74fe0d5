"""Scenes as other projects preprocess them: a folder of .npy files, or a tuple in a .pth file."""

from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.common.pickles import load_torch
from tercet.models.seg.config import Classes

from .scene import Scene, make_scene


def array_files(folder: Path, label_name: str) -> list[Path]:
    return [path for name in ("coord", "color", label_name, "instance") if (path := folder / f"{name}.npy").exists()]


def read_arrays(folder: Path, label_name: str, classes: Classes) -> Scene:
    """Pointcept's layout."""
    try:
        arrays = {path.stem: np.load(path, allow_pickle=False) for path in array_files(folder, label_name)}
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"{folder}: holds a damaged .npy file ({error}); preprocess it again") from None
    colors = arrays["color"] / 255 if "color" in arrays else None
    return make_scene(folder, classes, arrays["coord"], colors, arrays.get(label_name), arrays.get("instance"))


def read_tuple(path: Path, least: int = 2) -> list[np.ndarray]:
    """The arrays of a stored tuple, without its names."""
    content = load_torch(path)
    members = content if isinstance(content, tuple | list) else []
    arrays = [np.asarray(member) for member in members if hasattr(member, "shape") and member.ndim]
    if len(arrays) < least:
        raise DataError(f"{path}: is not a tuple of points, colours and labels; preprocess it again")
    return arrays
