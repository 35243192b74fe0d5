"""Voxels and normals of a cloud, in numpy."""

import numpy as np

from ..errors import ModelError
from ..jit import jit


def cell_keys(points: np.ndarray, size: float) -> tuple[np.ndarray, list[int]]:
    """An integer for each point's cell, ascending with (x, y, z), and the three strides. See `sparse.grid.pack`."""
    low, high = bounds(points)
    extent = np.floor((high - low) / size) + 2
    if not extent.prod() < 2.0**62:
        raise ModelError(f"the scene spans {extent.max():.3g} voxels; remove its stray points, or check its unit")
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


@jit
def normal_products(points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """n n^T of the plane through each point's `neighbours` [N, K] (-1 for none), as xx yy zz xy xz yz.

    A normal's sign is arbitrary, and the product has none. Where there is no clear plane, it blurs.
    """
    products = np.zeros((len(points), 6), np.float32)
    for row in range(len(points)):
        count = sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        for other in neighbours[row]:
            if other >= 0:
                x, y = points[other, 0] - points[row, 0], points[other, 1] - points[row, 1]
                z = points[other, 2] - points[row, 2]
                count, sx, sy, sz = count + 1, sx + x, sy + y, sz + z
                xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
        if count < 3:
            continue
        xx, yy, zz = xx - sx * sx / count, yy - sy * sy / count, zz - sz * sz / count
        xy, xz, yz = xy - sx * sy / count, xz - sx * sz / count, yz - sy * sz / count
        # The covariance's adjugate is largest along the normal, and squaring it fades the other two directions.
        a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        d, e, f = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
        if not a + b + c > 1e-9 * (xx + yy + zz) ** 2:
            continue
        for _ in range(2):
            a, b, c, d, e, f = (
                a * a + d * d + e * e,
                d * d + b * b + f * f,
                e * e + f * f + c * c,
                a * d + d * b + e * f,
                a * e + d * f + e * c,
                d * e + b * f + f * c,
            )
            scale = 1 / max(a + b + c, 1e-300)
            a, b, c, d, e, f = a * scale, b * scale, c * scale, d * scale, e * scale, f * scale
        for column, value in enumerate((a, b, c, d, e, f)):
            products[row, column] = value
    return products


def unit_normals(products: np.ndarray) -> np.ndarray:
    """The normals behind `normal_products`, with either sign; zero where there is none."""
    columns = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])[products[:, :3].argmax(1)]
    normals = np.take_along_axis(products, columns, 1)
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
