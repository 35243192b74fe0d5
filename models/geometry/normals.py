"""Normals, of either sign, for a cloud that has none.

There are three estimators because each is an input of one task's stored weights: `pca_normals` of the classifier's,
`sharp_normals` of the mesh model's, and `normal_products` of the scene model's. New code should take `pca_normals`.
"""

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.jit import jit
from tercet.models.kernels.lanes import LANES, load_vectors, total

from .blocks import nearest_neighbours
from .vectors import cross, dot, length, put, row, unit


def pca_normals(points: np.ndarray, neighbours: int = 10) -> np.ndarray:
    """The direction in which each point's neighbours spread least. Its sign is arbitrary."""
    near = points[cKDTree(points).query(points, min(neighbours, len(points)))[1]]
    near -= near.mean(1, keepdims=True)
    return np.linalg.eigh(near.transpose(0, 2, 1) @ near)[1][:, :, 0]


def sharp_normals(points: np.ndarray, boxes: np.ndarray, spacing: float) -> np.ndarray:
    """Unit normals of either sign that stay sharp at creases."""
    normals, residuals = _best_planes(points, nearest_neighbours(points, boxes, LANES))
    noise = 2.5 * np.median(np.sort(residuals[::8])[:, 6])
    if noise > 0.01 * spacing:  # no plane fits exactly: average the neighbours that lie near the best one
        offsets = points[nearest_neighbours(points, boxes, min(32, len(points)))] - points[:, None]
        weights = np.exp(-((np.einsum("nkc,nc->nk", offsets, normals) / (4 * noise)) ** 2))[..., None]
        offsets -= (weights * offsets).sum(1, keepdims=True) / weights.sum(1, keepdims=True)
        normals = np.ascontiguousarray(np.linalg.eigh((weights * offsets).transpose(0, 2, 1) @ offsets)[1][..., 0])
    return normals


@jit
def _best_planes(points: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the plane through it and two neighbours that most others lie on, and their distances."""
    size, k = neighbours.shape
    normals, residuals = np.zeros((size, 3)), np.zeros((size, k))
    normals[:, 1] = 1
    offsets, columns = np.empty((k, 3)), np.empty((3, LANES), np.float32)
    for i in range(size):
        for j in range(k):
            for axis in range(3):
                offsets[j, axis] = columns[axis, j] = points[neighbours[i, j], axis] - points[i, axis]
        voters = load_vectors(columns, 0, 0)
        best = -1.0
        soft = (0.03 * length(row(offsets, k - 1))) ** 2 + 1e-12
        for first in range(1, min(k, 7)):
            for second in range(first + 1, min(k, 10)):
                one, other = row(offsets, first), row(offsets, second)
                normal = cross(one, other)
                square = dot(normal, normal)
                if square > 0.04 * dot(one, one) * dot(other, other):
                    heights = dot(voters, normal)
                    votes = total(soft / (soft + heights * heights * (1 / square)))
                    if votes > best:
                        best = votes
                        put(normals[i], unit(normal))
            if best > k - 0.1:
                break
        for j in range(k):
            residuals[i, j] = abs(dot(row(normals, i), row(offsets, j)))
    return normals, residuals


@jit
def normal_products(points: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """n n^T of the plane through each point's `neighbours` [N, K] (-1 for none), as xx yy zz xy xz yz.

    A normal's sign is arbitrary, and the product has none. Where there is no clear plane, it blurs.
    """
    products = np.zeros((len(points), 6), np.float32)
    for own in range(len(points)):
        count = sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        for other in neighbours[own]:
            if other >= 0:
                x = points[other, 0] - points[own, 0]
                y = points[other, 1] - points[own, 1]
                z = points[other, 2] - points[own, 2]
                count = count + 1
                sx = sx + x
                sy = sy + y
                sz = sz + z
                xx = xx + x * x
                yy = yy + y * y
                zz = zz + z * z
                xy = xy + x * y
                xz = xz + x * z
                yz = yz + y * z
        if count < 3:
            continue
        xx = xx - sx * sx / count
        yy = yy - sy * sy / count
        zz = zz - sz * sz / count
        xy = xy - sx * sy / count
        xz = xz - sx * sz / count
        yz = yz - sy * sz / count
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
            a = a * scale
            b = b * scale
            c = c * scale
            d = d * scale
            e = e * scale
            f = f * scale
        for column, value in enumerate((a, b, c, d, e, f)):
            products[own, column] = value
    return products


def unit_normals(products: np.ndarray) -> np.ndarray:
    """The normals behind `normal_products`, with either sign; zero where there is none."""
    columns = np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])[products[:, :3].argmax(1)]
    normals = np.take_along_axis(products, columns, 1)
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
