"""Walls that were scanned from both sides and are thinner than the points are apart, so that they look like noise."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

PATCH = 36  # points to which the middle of a wall is fitted
PROBES = 600
# Of the heights over a patch, 27% lie within MIDDLE deviations if they are normal noise, and 20% if it is uniform.
MIDDLE = 0.35
HOLLOW = 0.17  # with fewer there, they are two layers
THINNEST = 0.1  # of the spacing; a smaller gap is the patch's own misfit
EVEN = 0.3  # the most by which a wall's thickness varies. Two scans out of register are as far apart only in places


class Patches(NamedTuple):
    heights: np.ndarray  # [N, K] of each patch's points over its curved fit
    normals: np.ndarray  # [N, 3] along which those are measured
    widths: np.ndarray  # [N] the lesser deviation of its points along it


def fit_patches(around: np.ndarray) -> Patches:
    """A quadric through each set of points [N, K, 3]."""
    offsets = around - around.mean(1, keepdims=True)
    spreads, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets / around.shape[1])
    scales = spreads[:, None, 2:] ** 0.5
    height, x, y = (offsets @ axes / scales).transpose(2, 0, 1)
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 2)
    moments = terms.transpose(0, 2, 1)
    fitted = terms @ np.linalg.solve(moments @ terms + 1e-9 * np.eye(6), moments @ height[..., None])
    return Patches((height - fitted[..., 0]) * scales[..., 0], axes[..., 0], spreads[:, 1].clip(0) ** 0.5)


def find_walls(points: np.ndarray, tree: cKDTree, spacing: float) -> Patches | None:
    """A patch for each point, whose first height is its own, if the cloud is mostly such a wall."""
    if len(points) < PROBES:
        return None
    heights = fit_patches(points[tree.query(points[:PROBES], PATCH)[1]]).heights
    deviations = heights.std(1, keepdims=True)
    low, usual, high = np.quantile(deviations, [0.2, 0.5, 0.8])
    in_the_middle = np.mean(np.abs(heights) < MIDDLE * deviations)
    if in_the_middle > HOLLOW or usual < THINNEST * spacing or high - low > EVEN * usual:
        return None
    return fit_patches(points[tree.query(points, PATCH)[1]])
