"""Exact turns between up axes."""

import numpy as np

from tercet.common.errors import DataError


def turn_up(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """Rotate [..., 3] a quarter turn so that axis `source` becomes axis `target`; z to y gives (x, z, -y).

    Swapping the two arguments undoes it exactly.
    """
    if not {source, target} <= {"x", "y", "z"}:
        raise DataError(f"an up axis is x, y or z, not {source!r} and {target!r}")
    if source == target:
        return points
    old, new = "xyz".index(source), "xyz".index(target)
    turned = points.copy()
    turned[..., new], turned[..., old] = points[..., old], -points[..., new]
    return turned
