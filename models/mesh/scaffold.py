"""What the face decoder knows of an input cloud: its points, ready for local questions, and proposed vertices."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from . import corners
from .grid import unit_to_grid
from .planes import estimate_normals, find_regions, turn_outwards

BLOCK = 16  # points that share a bounding box
MIN_POINTS = 16


class Scaffold(NamedTuple):
    """All lengths are in grid cells."""

    points: np.ndarray  # [N, 6] place and normal, in k-d tree order
    blocks: np.ndarray  # [N / BLOCK, 6] centre and half-size of each block's box
    proposals: np.ndarray  # [C, corners.COLUMNS]
    witnesses: np.ndarray  # [C, corners.WITNESSES] point indices
    spacing: float  # the side of the square that one point stands for
    tolerance: float  # how far a point may lie from a face that covers it
    signed: bool  # whether the normals were given, so that their sign can be trusted


def empty_scaffold(bins: int) -> Scaffold:
    """For conditions that come with no surface."""
    witnesses = np.zeros((0, corners.WITNESSES), np.int64)
    return Scaffold(np.zeros((0, 6)), np.zeros((0, 6)), np.zeros((0, corners.COLUMNS)), witnesses, bins / 64, 1.0, False)


def build_scaffold(points: np.ndarray, normals: np.ndarray | None, bins: int, max_regions: int) -> Scaffold:
    """`points` [N, 3] lie in the unit cube, about evenly spread over the surface."""
    points, signed = unit_to_grid(points.astype(np.float64), bins), normals is not None
    order = cKDTree(points, BLOCK).indices
    points = points[order]
    tree = cKDTree(points, BLOCK, balanced_tree=False, compact_nodes=False)
    reach, neighbours = tree.query(points, 12, eps=0.5)
    spacing = max(float(np.median(reach[:, -1])) * (np.pi / 11) ** 0.5, 1e-3)
    normals = estimate_normals(tree, spacing) if normals is None else normals[order].astype(np.float64)

    regions, planes, tolerance, exact = find_regions(points, normals, neighbours, spacing, signed, max_regions)
    if not signed:
        turn_outwards(points, regions, planes, spacing)
    normals[regions >= 0] = planes[regions[regions >= 0], :3]
    shape = corners.outline_regions(points, regions, planes)
    spacing = _spacing_on_regions(shape) or spacing

    touching = corners.touching_regions(regions, neighbours, len(planes))
    meetings, witnesses = corners.plane_meetings(shape, touching, spacing, tolerance, 0.002 if exact else 0.15)
    kept = corners.merge_meetings(meetings, witnesses, 0.7 if exact else max(tolerance, spacing), spacing)
    kept = kept[: 2 * len(planes) + 64]
    meetings, witnesses = meetings[kept], witnesses[kept]
    sure = meetings[meetings[:, corners.OVERSHOOT] < 1]
    turns, turn_witnesses = corners.outline_corners(shape, sure, spacing, tolerance + 0.5)
    proposals = np.concatenate([meetings, turns])
    proposals[:, :3] = np.rint(proposals[:, :3]).clip(0, bins - 1)
    distinct = np.sort(np.unique(proposals[:, :3] @ [1, bins, bins**2], return_index=True)[1])

    firsts = np.arange(0, len(points), BLOCK)
    low, high = np.minimum.reduceat(points, firsts), np.maximum.reduceat(points, firsts)
    return Scaffold(
        np.hstack([points, normals]),
        np.hstack([low + high, high - low]) / 2,
        proposals[distinct],
        np.concatenate([witnesses, turn_witnesses])[distinct],
        spacing,
        0.8 + tolerance,  # a vertex is up to 0.87 cells from where the artist put it
        signed,
    )


def _spacing_on_regions(shape: corners.Regions) -> float | None:
    """Neighbour distances mislead on thin parts. Outlines only err upwards, where they are concave."""
    sizes, on_hull = np.diff(shape.member_starts), np.diff(shape.hull_starts)
    large = (sizes >= 12) & (sizes > on_hull) & (shape.areas > 0)
    if sizes[large].sum() < 0.2 * len(shape.points):
        return None
    areas = shape.areas[large] / (sizes - on_hull)[large]
    return float(np.quantile(np.repeat(areas, sizes[large]), 0.3)) ** 0.5
