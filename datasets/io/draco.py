"""Draco's compressed meshes and clouds, through DracoPy."""

from typing import Any

import numpy as np

from tercet.common.errors import DataError

from .columns import unit_colors
from .geometry import Geometry, ReadOptions


def read_draco(data: bytes, options: ReadOptions) -> Geometry:
    decoded = decode_draco(data)
    if np.shape(decoded.points)[1:] != (3,):
        raise DataError("its Draco data has no 3D positions; export it again")
    geometry = Geometry(np.array(decoded.points, np.float64))
    if hasattr(decoded, "faces"):
        geometry.faces = np.array(decoded.faces, np.int64).reshape(-1, 3)
    by_kind = {attribute["attribute_type"]: attribute["data"] for attribute in reversed(decoded.attributes)}
    normals, colors = (by_kind.get(kind, np.empty((0, 0))) for kind in (1, 2))  # Draco's numbers for the two
    if normals.shape == geometry.points.shape:
        geometry.normals = np.nan_to_num(normals.astype(np.float32), posinf=0, neginf=0)
    if colors[:, :3].shape == geometry.points.shape:
        geometry.colors = unit_colors(colors[:, :3], options)
    return geometry


def decode_draco(data: bytes) -> Any:
    try:
        import DracoPy
    except ImportError:
        raise DataError("is compressed with Draco, which needs DracoPy: pip install DracoPy") from None
    try:
        return DracoPy.decode(data)
    except Exception as error:  # its own classes, and whatever C++ throws
        raise DataError(f"its Draco data is truncated or damaged ({error}); copy or export it again") from None
