"""Exact turns between up axes."""

from typing import Literal, get_args

import numpy as np

from tercet.common.errors import DataError

UpAxis = Literal["x", "y", "z", "-x", "-y", "-z"]
UP_AXES = get_args(UpAxis)


def axis_vector(axis: str) -> np.ndarray:
    """[3]: the unit vector of a signed axis, such as `-y`."""
    if axis not in UP_AXES:
        raise DataError(f"an up axis is one of {', '.join(UP_AXES)}, not {axis!r}")
    vector = np.zeros(3)
    vector["xyz".index(axis[-1])] = -1 if axis.startswith("-") else 1
    return vector


def turn_up(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """Rotate [..., 3] so that axis `source` becomes axis `target`; z to y gives (x, z, -y).

    Swapping the two arguments undoes it exactly.
    """
    sign = int(axis_vector(source).sum() * axis_vector(target).sum())
    if source == target:
        return points
    old = "xyz".index(source[-1])
    new = "xyz".index(target[-1])
    turned = points.copy()
    if old == new:  # upside down: half a turn about the axis before it
        turned[..., [old, (old + 1) % 3]] *= -1
    else:
        turned[..., new] = sign * points[..., old]
        turned[..., old] = -sign * points[..., new]
    return turned
