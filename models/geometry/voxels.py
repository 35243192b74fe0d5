"""A cloud on a regular grid of cells."""

import numpy as np

from tercet.common.errors import UserError
from tercet.models.jit import jit


def cell_keys(points: np.ndarray, size: float) -> tuple[np.ndarray, list[int]]:
    """An integer for each point's cell, ascending with (x, y, z), and the three strides."""
    low, high = bounds(points)
    extent = np.floor((high - low) / size) + 2
    if not extent.prod() < 2.0**62:
        raise UserError(f"the scene spans {extent.max():.3g} voxels; remove its stray points, or check its unit")
    strides = [int(extent[1]) * int(extent[2]), int(extent[2]), 1]
    return _keys(points, low, size, strides[0], strides[1]), strides


def thin(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The first point of each cell, in cell order, and for every point the place of its cell's first among them."""
    _, kept, inverse = np.unique(cell_keys(points, size)[0], return_index=True, return_inverse=True)
    return kept, inverse


@jit
def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """numpy's min(0) is ten times slower on three columns."""
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for point in points:
        for axis in range(3):
            low[axis], high[axis] = min(low[axis], point[axis]), max(high[axis], point[axis])
    return low, high


@jit
def _keys(points: np.ndarray, low: np.ndarray, size: float, x_stride: int, y_stride: int) -> np.ndarray:
    keys = np.empty(len(points), np.int64)
    for row, (x, y, z) in enumerate(points):
        keys[row] = int((x - low[0]) / size) * x_stride + int((y - low[1]) / size) * y_stride + int((z - low[2]) / size)
    return keys


@jit
def group_means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    sums, sizes = np.zeros((count, values.shape[1])), np.zeros((count, 1))
    for row in range(len(groups)):
        sizes[groups[row], 0] += 1
        for column in range(values.shape[1]):
            sums[groups[row], column] += values[row, column]
    return sums / np.maximum(sizes, 1)
