"""Exact turns between up axes, the same as the data readers make."""

import numpy as np

from ..errors import ModelError


def turn_up(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """Rotate [..., 3] a quarter turn so that axis `source` becomes axis `target`. Swapping the two undoes it."""
    if source not in ("x", "y", "z"):
        raise ModelError(f"up is {source!r}, but must be x, y or z")
    old, new = "xyz".index(source), "xyz".index(target)
    if old == new:
        return points
    turned = points.copy()
    turned[..., new], turned[..., old] = points[..., old], -points[..., new]
    return turned
