"""What the face decoder knows of an input cloud: its points, sorted for local searches, and proposed vertices."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.blocks import BLOCK, as_columns, block_boxes, nearest_neighbours
from tercet.models.geometry.normals import sharp_normals
from tercet.models.geometry.planes import adopt_planes, find_regions, turn_outwards
from tercet.models.mesh.sequence.grid import unit_to_grid

from . import corners

MIN_POINTS = 16


class Surface(NamedTuple):
    """All lengths are in grid cells."""

    points: np.ndarray  # [6, N] float32 place and normal, in k-d tree order
    blocks: np.ndarray  # [6, N / BLOCK] centre and half-size of each block's box
    proposals: np.ndarray  # [C, corners.COLUMNS]
    witnesses: np.ndarray  # [C, corners.WITNESSES] point indices
    size: int  # points, without the filling
    spacing: float  # the side of the square that one point stands for
    tolerance: float  # how far a point may lie from a face that covers it
    signed: bool  # whether the normals were given, so that their sign can be trusted


def empty_surface(bins: int) -> Surface:
    """For conditions that come with no surface."""
    witnesses = np.zeros((0, corners.WITNESSES), np.int64)
    nothing = np.zeros((6, 0), np.float32)
    return Surface(nothing, nothing, np.zeros((0, corners.COLUMNS)), witnesses, 0, bins / 64, 1.0, False)


def analyse_surface(points: np.ndarray, normals: np.ndarray | None, bins: int, max_regions: int) -> Surface:
    """`points` [N, 3] lie in the unit cube, about evenly spread over the surface."""
    points = unit_to_grid(points.astype(np.float64), bins)
    signed = normals is not None
    order = cKDTree(points, BLOCK, compact_nodes=False).indices
    points = points.take(order, 0)
    boxes = block_boxes(points)
    neighbours = nearest_neighbours(points, boxes, 12)
    reach = np.linalg.norm(points[neighbours[::4, -1]] - points[::4], axis=1)
    spacing = max(float(np.median(reach)) * (np.pi / 11) ** 0.5, 1e-3)
    normals = sharp_normals(points, boxes, spacing) if normals is None else normals.take(order, 0).astype(np.float64)

    regions, planes, tolerance, exact = find_regions(points, normals, neighbours, spacing, signed, max_regions)
    if not signed:
        turn_outwards(points, regions, planes, spacing)
    surplus = adopt_planes(normals, regions, planes, signed)
    shape = corners.outline_regions(points, regions, planes)
    spacing = _spacing_on_regions(shape, surplus) or spacing

    touching = corners.touching_regions(regions, neighbours, len(planes))
    meetings, witnesses = corners.plane_meetings(shape, touching, spacing, tolerance, 0.002 if exact else 0.15)
    kept = corners.merge_meetings(meetings, witnesses, 0.7 if exact else max(tolerance, spacing), spacing)
    kept = kept[: 2 * len(planes) + 64]
    meetings = meetings[kept]
    witnesses = witnesses[kept]
    sure = meetings[meetings[:, corners.OVERSHOOT] < 1]
    turns, turn_witnesses = corners.outline_corners(shape, sure, spacing, tolerance + 0.5)
    proposals = np.concatenate([meetings, turns])
    proposals[:, :3] = np.rint(proposals[:, :3]).clip(0, bins - 1)
    distinct = np.sort(np.unique(proposals[:, :3] @ [1, bins, bins**2], return_index=True)[1])

    return Surface(
        as_columns(np.hstack([points, normals])),
        boxes,
        proposals[distinct],
        np.concatenate([witnesses, turn_witnesses])[distinct],
        len(points),
        spacing,
        0.8 + tolerance,  # a vertex is up to 0.87 cells from where the artist put it
        signed,
    )


def _spacing_on_regions(shape: corners.Regions, surplus: np.ndarray) -> float | None:
    """Neighbour distances mislead on thin parts. Outlines only err upwards, where they are concave.

    `surplus` is how many more points of each region face one way than the other.
    """
    sizes, on_hull = np.diff(shape.member_starts), np.diff(shape.hull_starts)
    large = (sizes >= 12) & (sizes > on_hull) & (shape.areas > 0)
    if sizes[large].sum() < 0.2 * len(shape.points):
        return None
    areas = shape.areas[large] / (sizes - on_hull)[large] * 2 / (1 + surplus / sizes)[large]
    return float(np.quantile(np.repeat(areas, sizes[large]), 0.3)) ** 0.5
