"""Proposals for vertices: where three planes meet, and where a region's outline turns. Lengths are in grid cells."""

import math
from typing import NamedTuple

import numpy as np

from tercet.models.geometry.vectors import (
    Vector,
    cross,
    distance,
    dot,
    in_box,
    length,
    minus,
    plus,
    put,
    row,
    scaled,
    unit,
)
from tercet.models.jit import jit, kernel

# Columns of a proposal, after x, y, z.
IS_OUTLINE, GAP, OVERSHOOT, MEETINGS, SMALLEST, SURROUNDED = range(3, 9)
COLUMNS = 9
WITNESSES = 4  # input points that stand for a proposal: while one is uncovered, a face is still missing there
MAX_GAP = 10.0
ASKEW = (0.31, 0.83, 0.46)  # a direction that no artist uses


class Regions(NamedTuple):
    points: np.ndarray  # [N, 3]
    planes: np.ndarray  # [R, 4]
    members: np.ndarray  # point indices, region after region
    member_starts: np.ndarray  # [R + 1]
    hulls: np.ndarray  # point indices of each convex outline, counter-clockwise
    hull_starts: np.ndarray  # [R + 1]
    areas: np.ndarray  # [R] of the outlines


def outline_regions(points: np.ndarray, regions: np.ndarray, planes: np.ndarray) -> Regions:
    members = np.argsort(regions, kind="stable")
    count = len(planes)
    starts = np.searchsorted(regions[members], np.arange(count + 1))
    hulls = np.zeros(len(points) + 1, np.int64)
    hull_starts = np.zeros(count + 1, np.int64)
    shape = Regions(points, planes, members, starts, hulls, hull_starts, np.zeros(count))
    if count:
        sweeps = np.cross(planes[:, :3], ASKEW).take(regions, 0)
        along = np.argsort(np.einsum("nc,nc->n", sweeps, points))
        _outline(shape, along[np.argsort(regions[along].astype(np.min_scalar_type(-count)), kind="stable")])
    return shape


@jit
def _outline(shape: Regions, swept: np.ndarray) -> None:
    """Andrew's monotone chain. `swept` is `members` with each region in order along a line in its plane."""
    points, hulls, hull_starts = shape.points, shape.hulls, shape.hull_starts
    for region in range(len(shape.planes)):
        first = shape.member_starts[region]
        end = shape.member_starts[region + 1]
        normal = row(shape.planes, region)
        size = hull_starts[region]
        for backwards in range(2):
            floor = size
            for step in range(end - first):
                i = swept[end - 1 - step if backwards else first + step]
                while size > floor + 1 and _turn(points, hulls[size - 2], hulls[size - 1], i, normal) <= 0:
                    size -= 1
                hulls[size], size = i, size + 1
            size -= 1
        hull_starts[region + 1] = max(size, hull_starts[region] + 1)
        for k in range(hull_starts[region] + 2, size):
            shape.areas[region] += _turn(points, hulls[hull_starts[region]], hulls[k - 1], hulls[k], normal)


@kernel
def _turn(points: np.ndarray, a: int, b: int, c: int, normal: Vector) -> float:
    """The signed area of a triangle, seen along `normal`."""
    return dot(cross(minus(row(points, b), row(points, a)), minus(row(points, c), row(points, a))), normal) / 2


@jit
def touching_regions(regions: np.ndarray, neighbours: np.ndarray, count: int) -> np.ndarray:
    """[R, R]: whether two regions hold neighbouring points, directly or across a point of no region."""
    touching = np.zeros((count, count), np.bool_)
    for i in range(len(regions)):
        own = regions[i]
        for j in neighbours[i]:
            if own < 0:
                own = regions[j]
            elif regions[j] >= 0 and regions[j] != own:
                touching[own, regions[j]] = touching[regions[j], own] = True
    return touching


def plane_meetings(
    shape: Regions, touching: np.ndarray, spacing: float, tolerance: float, min_volume: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every place where three touching planes meet close to the points of all three: [M, COLUMNS] and witnesses."""
    proposals = np.empty((0, COLUMNS))
    witnesses = np.empty((0, WITNESSES), np.int64)
    count = 32 * len(touching)
    if count:
        hulls = shape.points[shape.hulls[: shape.hull_starts[-1]]]
        firsts = shape.hull_starts[:-1]
        low = np.minimum.reduceat(hulls, firsts)
        high = np.maximum.reduceat(hulls, firsts)
        boxes = np.stack([low - 10 * spacing, high + 10 * spacing], 1)
        pairs = np.nonzero(touching)
        others = np.ascontiguousarray(pairs[1]), np.searchsorted(pairs[0], np.arange(len(touching) + 1))
        _find_sides(shape, *others, tolerance, sides := np.zeros(touching.shape, np.int8))
    while count > len(proposals):  # again, if there was too little room
        proposals = np.empty((count, COLUMNS))
        witnesses = np.empty((count, WITNESSES), np.int64)
        count = _meet(shape, touching, *others, sides, boxes, spacing, tolerance, min_volume, proposals, witnesses)
    return proposals[:count], witnesses[:count]


@jit
def _meet(
    shape: Regions,
    touching: np.ndarray,
    others: np.ndarray,
    starts: np.ndarray,
    sides: np.ndarray,
    boxes: np.ndarray,
    spacing: float,
    tolerance: float,
    min_volume: float,
    proposals: np.ndarray,
    witnesses: np.ndarray,
) -> int:
    """Region r touches `others[starts[r] : starts[r + 1]]`. Returns the number of meetings, written or not."""
    count = 0
    for r in range(len(touching)):
        for position in range(starts[r], starts[r + 1]):
            s = others[position]
            line = cross(row(shape.planes, r), row(shape.planes, s))
            for t in others[position + 1 : starts[r + 1]]:
                volume = dot(line, row(shape.planes, t))
                if abs(volume) < min_volume or (touching[s, t] and r > s):  # a full triangle is taken once
                    continue
                place = scaled(line, shape.planes[t, 3])
                place = plus(place, cross(row(shape.planes, s), row(shape.planes, t)), shape.planes[r, 3])
                place = plus(place, cross(row(shape.planes, t), row(shape.planes, r)), shape.planes[s, 3])
                place = scaled(place, 1 / volume)
                if not (in_box(place, boxes[s]) and in_box(place, boxes[t]) and in_box(place, boxes[r])):
                    continue
                if max(_added_area(shape, s, place), _added_area(shape, t, place)) > 3 * MAX_GAP * spacing**2:
                    continue
                gap_s, near_s, fill_s = _gap(shape, s, place, spacing)
                if gap_s > MAX_GAP:
                    continue
                gap_t, near_t, fill_t = _gap(shape, t, place, spacing)
                if gap_t > MAX_GAP:
                    continue
                gap_r, near_r, fill_r = _gap(shape, r, place, spacing)
                if gap_r > MAX_GAP:
                    continue
                overshoot = 0.0
                smallest = len(shape.points)
                for own in (r, s, t):
                    size = shape.member_starts[own + 1] - shape.member_starts[own]
                    smallest = min(smallest, size)
                    beyond = 0.0
                    for other in others[starts[own] : starts[own + 1]]:  # a bounding plane should not cut the corner
                        height = dot(row(shape.planes, other), place) - shape.planes[other, 3]
                        beyond = max(beyond, -sides[own, other] * height - tolerance)
                    overshoot += min(beyond / (0.2 * spacing), 1.0) * size / (size + 3)
                gap = gap_r + gap_s + gap_t
                fill = max(fill_r, fill_s, fill_t)
                if count < len(proposals):
                    put(proposals[count], (*place, 0.0, gap, overshoot, 1.0, float(smallest), fill))
                    put(witnesses[count], (near_r, near_s, near_t, near_r))
                count += 1
    return count


@jit
def _find_sides(shape: Regions, others: np.ndarray, starts: np.ndarray, tolerance: float, sides: np.ndarray) -> None:
    """[R, R]: +1 or -1 where a region lies wholly on that side of a touching plane, else 0."""
    for region in range(len(sides)):
        for other in others[starts[region] : starts[region + 1]]:
            above = below = False
            for k in range(shape.hull_starts[region], shape.hull_starts[region + 1]):
                height = dot(row(shape.planes, other), row(shape.points, shape.hulls[k])) - shape.planes[other, 3]
                above, below = above or height > tolerance, below or height < -tolerance
            sides[region, other] = int(above) - int(below)


@kernel
def _added_area(shape: Regions, region: int, place: Vector) -> float:
    """How much the region's outline would grow to reach `place`."""
    first, end = shape.hull_starts[region], shape.hull_starts[region + 1]
    area = 0.0
    previous = minus(row(shape.points, shape.hulls[end - 1]), place)
    for k in range(first, end):
        current = minus(row(shape.points, shape.hulls[k]), place)
        area += max(dot(cross(current, previous), row(shape.planes, region)), 0.0) / 2
        previous = current
    return area


@kernel
def _gap(shape: Regions, region: int, place: Vector, spacing: float) -> tuple[float, int, float]:
    """About how many points are missing if the region does reach `place`; its nearest point; how it surrounds it."""
    nearest = 0
    closest = np.inf
    pull = (0.0, 0.0, 0.0)
    around = 0
    for k in range(shape.member_starts[region], shape.member_starts[region + 1]):
        offset = minus(row(shape.points, shape.members[k]), place)
        squared = dot(offset, offset)
        if squared < closest:
            nearest = shape.members[k]
            closest = squared
        if squared < 9 * spacing**2:
            pull = plus(pull, unit(offset), 1.0)
            around = around + 1
    added = _added_area(shape, region, place) / spacing**2
    away = math.sqrt(closest) / spacing
    outside = added > 0 or shape.areas[region] == 0
    return added / 3 + 0.8 * away if outside else 0.6 * away**2, nearest, (around - length(pull)) / 28


def doubt(proposals: np.ndarray) -> np.ndarray:
    """A rough ranking, lower is better. The network makes the real choice."""
    support = np.log(proposals[:, MEETINGS])
    return 0.08 * proposals[:, GAP] + proposals[:, OVERSHOOT] + proposals[:, IS_OUTLINE] - 0.3 * support


def merge_meetings(proposals: np.ndarray, witnesses: np.ndarray, radius: float, spacing: float) -> np.ndarray:
    """The indices to keep, best first. A keeper counts the others at its place, and ousts much worse ones nearby."""
    doubts = doubt(proposals)
    kept = np.argsort(doubts, kind="stable")
    return kept[: _merge(proposals, witnesses, doubts, radius, spacing, kept)]


@jit
def _merge(
    proposals: np.ndarray, witnesses: np.ndarray, doubts: np.ndarray, radius: float, spacing: float, kept: np.ndarray
) -> int:
    """`kept` comes with all indices, best first. Returns how many stay, at its start."""
    size = 0
    for index in kept:
        place = row(proposals, index)
        fresh = True
        for keeper in kept[:size]:
            offset = minus(place, row(proposals, keeper))
            if dot(offset, offset) < radius**2:
                proposals[keeper, MEETINGS] += 1
                for witness in witnesses[index]:
                    if witness not in witnesses[keeper]:
                        witnesses[keeper, -1] = witness
                fresh = False
                break
            if dot(offset, offset) < (1.5 * spacing) ** 2 and doubts[index] > doubts[keeper] + 1.5:
                fresh = False
        if fresh:
            kept[size], size = index, size + 1
    return size


def outline_corners(
    shape: Regions, known: np.ndarray, spacing: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Turns of the regions' outlines that no `known` proposal explains: open borders, and patches of curved surfaces.

    Turns of several regions at one place become one proposal, as near to all their planes as it can be.
    """
    sums = np.zeros((len(shape.hulls), 3))
    counts = np.zeros(len(shape.hulls), np.int64)
    witnesses = np.zeros((len(sums), WITNESSES), np.int64)
    owners = np.zeros((len(sums), WITNESSES), np.int64)
    proposals = np.zeros((len(sums), COLUMNS))
    scratch = (np.empty(len(sums), np.int64), np.empty((len(known), 3)))
    size = _group_turns(shape, known, spacing, tolerance, sums, counts, witnesses, owners, *scratch)
    _place_groups(shape, sums, counts[:size], owners, proposals)
    proposals[:size, SMALLEST] = np.diff(shape.member_starts)[owners[:size]].min(1)
    proposals[:size, IS_OUTLINE], proposals[:size, MEETINGS] = 1, counts[:size]
    return proposals[:size], witnesses[:size]


@jit
def _group_turns(
    shape: Regions,
    known: np.ndarray,
    spacing: float,
    tolerance: float,
    sums: np.ndarray,
    counts: np.ndarray,
    witnesses: np.ndarray,
    owners: np.ndarray,
    hull: np.ndarray,
    on_plane: np.ndarray,
) -> int:
    """Returns the number of groups. `hull` and `on_plane` are scratch."""
    size = 0
    for region in range(len(shape.planes)):
        if shape.member_starts[region + 1] - shape.member_starts[region] < 4:
            continue
        normal = row(shape.planes, region)
        turns = hull[: _turns(shape, region, spacing, hull)]
        first, end = shape.hull_starts[region], shape.hull_starts[region + 1]
        across = row(shape.points, shape.hulls[first + (end - first) // 2])
        middle = scaled(plus(row(shape.points, shape.hulls[first]), across, 1.0), 0.5)
        radius = 0.0
        near = 0
        for point in turns:
            radius = max(radius, distance(middle, row(shape.points, point)) + 10 * spacing)
        for k in range(len(known)):
            place = row(known, k)
            if abs(dot(normal, place) - shape.planes[region, 3]) < tolerance and distance(place, middle) < radius:
                put(on_plane[near], place)
                near += 1
        for point in turns:
            place = row(shape.points, point)
            if _is_enclosed(place, normal, on_plane[:near], 2 * spacing):
                continue
            group = size
            closest = 3 * spacing
            for other in range(size):
                away = distance(place, scaled(row(sums, other), 1 / counts[other]))
                if (
                    away < closest
                    and owners[other, -1] != region
                    and dot(normal, row(shape.planes, owners[other, 0])) > -0.7
                ):
                    group, closest = other, away
            size = max(size, group + 1)
            for slot in range(min(counts[group], WITNESSES - 1), WITNESSES):
                witnesses[group, slot], owners[group, slot] = point, region
            put(sums[group], plus(row(sums, group), place, 1.0))
            counts[group] += 1
    return size


@jit
def _place_groups(
    shape: Regions, sums: np.ndarray, counts: np.ndarray, owners: np.ndarray, proposals: np.ndarray
) -> None:
    for group in range(len(counts)):
        place = scaled(row(sums, group), 1 / counts[group])
        for _ in range(3):
            for region in owners[group]:
                normal = row(shape.planes, region)
                place = plus(place, normal, 0.7 * (shape.planes[region, 3] - dot(normal, place)))
        put(proposals[group], place)


@jit
def _turns(shape: Regions, region: int, spacing: float, hull: np.ndarray) -> int:
    """Fill `hull` with the outline, without the points that add little area to it; return how many are left."""
    first = shape.hull_starts[region]
    normal = row(shape.planes, region)
    size = shape.hull_starts[region + 1] - first
    for k in range(size):
        hull[k] = shape.hulls[first + k]
    least = min(5 * spacing**2 + 0.01 * shape.areas[region], 0.15 * shape.areas[region])
    while size > 3:
        flattest = 0
        smallest = np.inf
        for k in range(size):
            area = _turn(shape.points, hull[(k - 2) % size], hull[(k - 1) % size], hull[k], normal)
            if area < smallest:
                flattest = (k - 1) % size
                smallest = area
        if smallest > least:
            break
        size -= 1
        for k in range(flattest, size):
            hull[k] = hull[k + 1]
    return size


@jit
def _is_enclosed(place: Vector, normal: Vector, others: np.ndarray, near: float) -> bool:
    """Whether `place` is near one of `others`, or inside their convex outline."""
    east = unit(cross(normal, ASKEW))
    north = cross(normal, east)
    first = 0.0
    low = 0.0
    high = 0.0
    for k in range(len(others)):
        offset = minus(row(others, k), place)
        if length(offset) < near:
            return True
        bearing = math.atan2(dot(offset, north), dot(offset, east))
        first = first if k else bearing
        turn = (bearing - first + np.pi) % (2 * np.pi) - np.pi
        low, high = min(low, turn), max(high, turn)
    return len(others) > 2 and high - low > np.pi  # they lie in no half-plane
