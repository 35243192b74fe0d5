"""Rows of a cloud that belong to no surface: a depth camera's zeros, and returns far from everything else."""

import numpy as np
from scipy.spatial import cKDTree

from .components import components

MOST_STRAYS = 0.02  # a larger share of the points is a part of the shape, however far off
CRUMB_GAP = 0.025  # of the diagonal: about what a depth camera loses at an edge
CRUMB_SHARE = 0.04  # of the points; a group with more is a part of the body
FEWEST_POINTS = 32  # a smaller cloud says too little about where its points belong


def find_strays(points: np.ndarray, gap: float = 0.1) -> np.ndarray:
    """[N]: the rows to drop. A stray is cut off from the rest by more than `gap` times their diagonal."""
    strays = np.asarray(~points.any(1))
    if len(points) - strays.sum() < FEWEST_POINTS:
        return np.zeros(len(points), bool)
    if strays.sum() < 2 or _origin_is_on(points[~strays], int(strays.sum())):
        strays[:] = False
    rest = np.flatnonzero(~strays)
    strays[rest] = _far_off(np.asarray(points[rest] if strays.any() else points, np.float64), gap)
    return strays


def _spacing(points: np.ndarray) -> float:
    """The distance to the fourth neighbour that nine in ten points keep."""
    return float(np.quantile(cKDTree(points).query(points[:: 1 + len(points) // 512], 5)[0][:, -1], 0.9))


def _origin_is_on(points: np.ndarray, repeats: int) -> bool:
    """Whether zeros are a vertex of the shape, which an unwelded mesh repeats as it does its others."""
    if repeats > 64:
        return False
    copies = np.unique(points[:100_000], axis=0, return_counts=True)[1]
    return repeats <= 2 * copies.max() and copies.mean() > 1.5


def _far_off(points: np.ndarray, gap: float) -> np.ndarray:
    some = points[np.random.default_rng(0).choice(len(points), min(len(points), 20_000), replace=False)]
    low, high = np.quantile(some, [MOST_STRAYS, 1 - MOST_STRAYS], axis=0)
    diagonal = np.linalg.norm(high - low)
    spacing = _spacing(some)
    reach = max(gap * diagonal, 3 * spacing)
    if diagonal == 0 or ((points.min(0) > low - reach / 2).all() and (points.max(0) < high + reach / 2).all()):
        return np.zeros(len(points), bool)
    # Points are grouped by way of their cells, which are few however large the cloud is.
    cells = np.floor((points - low) / (reach / 3)).clip(-(2**19), 2**19).astype(np.int64) + 2**19
    _, first, cell, counts = np.unique(cells @ [1, 2**21, 2**42], True, True, True)
    crowded = counts >= 3 if len(points) > 10 * len(counts) else np.ones(len(counts), bool)
    pairs = cKDTree(cells[first]).query_pairs(3.5, output_type="ndarray")
    group = components(len(counts), *pairs[crowded[pairs].all(1)].T)  # lone strays build no bridge
    sizes = np.bincount(group, counts)
    body = (sizes >= min(MOST_STRAYS * len(points), sizes.max()))[group]
    away = cKDTree(cells[first[body]]).query(cells[first])[0] * reach / 3
    part = (sizes[group] >= 16) & (away < max(diagonal, 2 * reach))  # small and apart, but sampled as a surface is
    near = cKDTree(cells[first[body | part]]).query(cells[first])[0] <= 3.5
    strays = ~near[cell]
    return strays if strays.mean() <= 5 * MOST_STRAYS else np.zeros(len(points), bool)


def find_floaters(points: np.ndarray) -> np.ndarray:
    """[N]: lone points near a surface but not on it. A thinly scanned stretch stays, as it lies flat or in line."""
    floaters = np.zeros(len(points), bool)
    if len(points) < 8 * FEWEST_POINTS:
        return floaters
    tree = cKDTree(points, balanced_tree=False)
    reach = tree.query(points, [4])[0][:, 0]
    usual = np.median(reach)
    lone = np.flatnonzero(reach > 2.5 * usual)
    neighbours = tree.query(points[lone], 9)[1][:, 1:]
    around = points[neighbours]
    centres = around.mean(1)
    offsets = around - centres[:, None]
    spreads, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets / 8)
    height = np.abs(np.einsum("nc,nc->n", points[lone] - centres, axes[..., 0])) + spreads[:, 0].clip(0) ** 0.5
    apart = reach[lone] > 2.5 * np.median(reach[neighbours], axis=1)
    floaters[lone] = (apart & (height > usual)) | ((reach[lone] > 5 * usual) & (height > 0.15 * reach[lone]))
    floaters[lone] |= apart & (reach[lone] > 6 * usual)
    return floaters


def find_crumbs(points: np.ndarray) -> np.ndarray:
    """[N]: small groups that lie apart from the body and beyond its box, such as the background that a mask took in."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    link = max(CRUMB_GAP * float(np.linalg.norm(high - low)), 1.5 * _spacing(points))
    cells, cell_of, counts = np.unique(np.floor(points / link), return_inverse=True, return_counts=True, axis=0)
    # Points in the air between two surfaces are few, and build no bridge.
    crowded = counts >= 0.15 * np.median(np.repeat(counts, counts))
    pairs = cKDTree(cells).query_pairs(1.8, output_type="ndarray")
    groups = components(len(cells), *pairs[crowded[pairs].all(1)].T)[cell_of.ravel()]
    sizes = np.bincount(groups)
    body = sizes[groups] >= min(CRUMB_SHARE * len(points), sizes.max())
    if body.mean() < 0.75:  # it is all crumbs, as a sparse scan of a plant is
        return np.zeros(len(points), bool)
    return ((points < points[body].min(0) - link) | (points > points[body].max(0) + link)).any(1)
