"""The flat regions of a cloud, and which way each faces."""

import math

import numpy as np

from tercet.models.jit import jit
from tercet.models.kernels.lanes import LANES, bits, count, load, load_vectors

from .blocks import as_columns
from .vectors import cross, dot, minus, plus, put, row, scaled, unit

# Largest angle (degrees) and distance (point spacings) from a region's plane, from exact facets to coarse patches.
LEVELS = ((0.5, 0.02), (4, 0.08), (8, 0.15), (12, 0.25), (17, 0.4), (24, 0.7), (33, 1.2), (45, 2.0), (60, 4.0))


def find_regions(
    points: np.ndarray, normals: np.ndarray, neighbours: np.ndarray, spacing: float, signed: bool, most: int
) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """The finest division into at most about `most` flat regions.

    Returns each point's region (-1 for none), the planes [R, 4] as normal and offset, the distance within which
    points count as on their plane, and whether the regions are exact facets.
    """
    probes = np.arange(0, len(points), 8)
    heights = np.einsum("nkc,nc->nk", points[neighbours[probes, 1:7]] - points[probes, None], normals[probes])
    noise = float(np.quantile(np.abs(heights), 0.25)) / 0.45  # the lower quartile ignores creases
    order = np.argsort(_bends(normals, neighbours), kind="stable")  # the flattest first
    for level, (angle, reach) in enumerate(LEVELS):
        tolerance = max(reach * spacing, 3 * noise)
        exact = level == 0 and noise < 0.01 * spacing
        by_side = signed and not exact  # both sides of a double-sided facet are one region
        regions = _grow(points, normals, neighbours, order, math.cos(math.radians(angle)), tolerance, by_side)
        sizes = np.bincount(regions)
        smallest = 1 if exact and signed else 5  # only a given, exact normal lets one point vouch for a plane
        few_enough = (sizes >= smallest).sum() + sizes[sizes < smallest].sum() / smallest <= most
        if few_enough and sizes[sizes < max(smallest, 3)].sum() < (0.5 if exact else 0.25) * len(points):
            break
    kept = sizes >= smallest
    regions = np.where(kept, np.cumsum(kept) - 1, -1)[regions]
    return regions, _fit_planes(points, normals, regions, kept.sum()), tolerance, exact


@jit
def _bends(normals: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    bend = np.zeros(len(normals))
    for i in range(len(normals)):
        normal = row(normals, i)
        own = 0.0
        for rank in range(neighbours.shape[1]):
            own += 1 - abs(dot(normal, row(normals, neighbours[i, rank])))
        bend[i] = own
    return bend


@jit
def _grow(
    points: np.ndarray,
    normals: np.ndarray,
    neighbours: np.ndarray,
    order: np.ndarray,
    cosine: float,
    tolerance: float,
    signed: bool,
) -> np.ndarray:
    regions = np.full(len(points), -1)
    queue = np.empty(len(points), np.int64)
    made = 0
    for seed in order:
        if regions[seed] >= 0:
            continue
        regions[seed], queue[0], done, size = made, seed, 0, 1
        normal_sum, point_sum = row(normals, seed), row(points, seed)
        while done < size:
            normal = unit(normal_sum)
            centre = scaled(point_sum, 1 / size)
            for j in neighbours[queue[done]]:
                if regions[j] < 0:
                    agreement = dot(normal, row(normals, j))
                    close = abs(dot(normal, minus(row(points, j), centre))) < tolerance
                    if close and (agreement if signed else abs(agreement)) > cosine:
                        regions[j], queue[size], size = made, j, size + 1
                        normal_sum = plus(normal_sum, row(normals, j), math.copysign(1.0, agreement))
                        point_sum = plus(point_sum, row(points, j), 1.0)
            done += 1
        made += 1
    return regions


@jit
def _fit_planes(points: np.ndarray, normals: np.ndarray, regions: np.ndarray, size: int) -> np.ndarray:
    normal_sums = np.zeros((size, 3))
    point_sums = np.zeros((size, 3))
    sizes = np.zeros(size)
    signs = np.zeros(size)
    for i, region in enumerate(regions):
        if region >= 0:
            sign = math.copysign(1.0, dot(row(normal_sums, region), row(normals, i))) if sizes[region] else 1.0
            put(normal_sums[region], plus(row(normal_sums, region), row(normals, i), sign))
            put(point_sums[region], plus(row(point_sums, region), row(points, i), 1.0))
            sizes[region], signs[region] = sizes[region] + 1, signs[region] + sign
    planes = np.empty((size, 4))
    for region in range(size):
        normal = unit(row(normal_sums, region))
        two_sided = abs(signs[region]) < sizes[region] / 2  # these follow one rule, so that neighbours agree
        normal = scaled(normal, math.copysign(1.0, dot(normal, (0.46, 0.83, 0.31)) if two_sided else signs[region]))
        put(planes[region], (*normal, dot(normal, row(point_sums, region)) / sizes[region]))
    return planes


@jit
def adopt_planes(normals: np.ndarray, regions: np.ndarray, planes: np.ndarray, signed: bool) -> np.ndarray:
    """Give each point its region's normal. Returns how many more points of each face one way than the other."""
    surplus = np.zeros(len(planes))
    for i, region in enumerate(regions):
        if region >= 0:
            side = np.sign(dot(row(normals, i), row(planes, region))) if signed else 1.0
            normals[i, 0], normals[i, 1], normals[i, 2] = scaled(row(planes, region), side)
            surplus[region] += side
    return np.abs(surplus)


def turn_outwards(points: np.ndarray, regions: np.ndarray, planes: np.ndarray, spacing: float) -> None:
    """Guess each plane's sign: outside is the side on which rays from it meet fewer points."""
    planes[_inward_votes(as_columns(np.column_stack([points, regions])), regions, planes, spacing) > 0] *= -1


@jit
def _inward_votes(columns: np.ndarray, regions: np.ndarray, planes: np.ndarray, spacing: float) -> np.ndarray:
    """`columns` [4, N] are the points and their regions."""
    votes = np.zeros(len(planes))
    rays = np.zeros(len(planes))
    seen = np.zeros(len(planes))
    for i, region in enumerate(regions):
        if region < 0:
            continue
        seen[region] += 1
        if seen[region] < 4 ** rays[region]:  # a few rays a region, spread over it
            continue
        rays[region] += 1
        origin = row(columns.T, i)
        normal = row(planes, region)
        ahead = 0
        behind = 0
        for first in range(0, columns.shape[1], LANES):
            offset = minus(load_vectors(columns, 0, first), origin)
            height = dot(offset, normal)
            aside = cross(offset, normal)
            apart = abs(load(columns, 3 * columns.shape[1] + first) - region)
            met = (dot(aside, aside) < 2 * spacing**2) & (apart > 0) & (apart < len(planes) + 1)  # not the filling
            if bits(met):
                ahead = ahead + count(met & (height > 0))
                behind = behind + count(met & (height < 0))
        votes[region] += min(ahead, 3) - min(behind, 3) + 0.01 * (ahead - behind)
    return votes
