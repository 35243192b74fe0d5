"""Proposals for vertices: where three planes meet, and where a region's outline turns. Lengths are in grid cells."""

import math
from typing import NamedTuple

import numpy as np

from ...geometry.vectors import Vector, cross, distance, dot, in_box, length, minus, plus, row, scaled, unit
from ...jit import jit, kernel

# Columns of a proposal, after x, y, z.
IS_OUTLINE, GAP, OVERSHOOT, MEETINGS, SMALLEST, SURROUNDED = range(3, 9)
COLUMNS = 9
WITNESSES = 4  # input points that stand for a proposal: while one is uncovered, a face is still missing there
MAX_GAP = 10.0


class Regions(NamedTuple):
    points: np.ndarray  # [N, 3]
    planes: np.ndarray  # [R, 4]
    members: np.ndarray  # point indices, region after region
    member_starts: np.ndarray  # [R + 1]
    hulls: np.ndarray  # point indices of each convex outline, counter-clockwise
    hull_starts: np.ndarray  # [R + 1]
    areas: np.ndarray  # [R] of the outlines


@jit
def outline_regions(points: np.ndarray, regions: np.ndarray, planes: np.ndarray) -> Regions:
    members = np.argsort(regions, kind="mergesort")
    starts = np.searchsorted(regions[members], np.arange(len(planes) + 1))
    hulls, hull_starts = np.empty(len(points) + 1, np.int64), np.zeros(len(planes) + 1, np.int64)
    areas = np.zeros(len(planes))
    for region in range(len(planes)):
        own, normal = members[starts[region] : starts[region + 1]], row(planes, region)
        sweep = unit(cross(normal, (0.31, 0.83, 0.46)))
        own = own[np.argsort(np.array([dot(sweep, row(points, i)) for i in own]))]
        size = hull_starts[region]
        for chain in (own[::1], own[::-1]):  # Andrew's monotone chain
            floor = size
            for i in chain:
                while size > floor + 1 and _turn(points, hulls[size - 2], hulls[size - 1], i, normal) <= 0:
                    size -= 1
                hulls[size], size = i, size + 1
            size -= 1
        hull_starts[region + 1] = max(size, hull_starts[region] + 1)
        for k in range(hull_starts[region] + 2, size):
            areas[region] += _turn(points, hulls[hull_starts[region]], hulls[k - 1], hulls[k], normal)
    return Regions(points, planes, members, starts, hulls, hull_starts, areas)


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


@jit
def plane_meetings(
    shape: Regions, touching: np.ndarray, spacing: float, tolerance: float, min_volume: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every place where three touching planes meet close to the points of all three: [M, COLUMNS] and witnesses."""
    found, witnesses = [], []
    boxes = np.empty((len(touching), 2, 3))
    for region in range(len(touching)):
        hull = shape.points[shape.hulls[shape.hull_starts[region] : shape.hull_starts[region + 1]]]
        for axis in range(3):
            boxes[region, :, axis] = hull[:, axis].min() - 10 * spacing, hull[:, axis].max() + 10 * spacing
    others = [np.nonzero(flags)[0] for flags in touching]
    sides = _sides(shape, others, tolerance)
    for r in range(len(touching)):
        for position, s in enumerate(others[r]):
            line = cross(row(shape.planes, r), row(shape.planes, s))
            for t in others[r][position + 1 :]:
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
                overshoot, smallest = 0.0, len(shape.points)
                for own in (r, s, t):
                    size = shape.member_starts[own + 1] - shape.member_starts[own]
                    smallest, beyond = min(smallest, size), 0.0
                    for other in others[own]:  # a plane that bounds the region should not cut the corner off
                        height = dot(row(shape.planes, other), place) - shape.planes[other, 3]
                        beyond = max(beyond, -sides[own, other] * height - tolerance)
                    overshoot += min(beyond / (0.2 * spacing), 1.0) * size / (size + 3)
                gap, fill = gap_r + gap_s + gap_t, max(fill_r, fill_s, fill_t)
                found.append((*place, 0.0, gap, overshoot, 1.0, float(smallest), fill))
                witnesses.append((near_r, near_s, near_t, near_r))
    proposals, nearest = np.empty((len(found), COLUMNS)), np.empty((len(found), WITNESSES), np.int64)
    for index in range(len(found)):
        proposals[index], nearest[index] = found[index], witnesses[index]
    return proposals, nearest


@jit
def _sides(shape: Regions, others: list[np.ndarray], tolerance: float) -> np.ndarray:
    """[R, R]: +1 or -1 where a region lies wholly on that side of a touching plane, else 0."""
    sides = np.zeros((len(others), len(others)), np.int8)
    for region in range(len(others)):
        for other in others[region]:
            above = below = False
            for k in range(shape.hull_starts[region], shape.hull_starts[region + 1]):
                height = dot(row(shape.planes, other), row(shape.points, shape.hulls[k])) - shape.planes[other, 3]
                above, below = above or height > tolerance, below or height < -tolerance
            sides[region, other] = int(above) - int(below)
    return sides


@kernel
def _added_area(shape: Regions, region: int, place: Vector) -> float:
    """How much the region's outline would grow to reach `place`."""
    first, end = shape.hull_starts[region], shape.hull_starts[region + 1]
    area, previous = 0.0, minus(row(shape.points, shape.hulls[end - 1]), place)
    for k in range(first, end):
        current = minus(row(shape.points, shape.hulls[k]), place)
        area += max(dot(cross(current, previous), row(shape.planes, region)), 0.0) / 2
        previous = current
    return area


@kernel
def _gap(shape: Regions, region: int, place: Vector, spacing: float) -> tuple[float, int, float]:
    """About how many points are missing if the region does reach `place`; its nearest point; how it surrounds it."""
    nearest, closest, pull, around = 0, np.inf, (0.0, 0.0, 0.0), 0
    for k in range(shape.member_starts[region], shape.member_starts[region + 1]):
        offset = minus(row(shape.points, shape.members[k]), place)
        squared = dot(offset, offset)
        if squared < closest:
            nearest, closest = shape.members[k], squared
        if squared < 9 * spacing**2:
            pull, around = plus(pull, unit(offset), 1.0), around + 1
    added, away = _added_area(shape, region, place) / spacing**2, math.sqrt(closest) / spacing
    outside = added > 0 or shape.areas[region] == 0
    return added / 3 + 0.8 * away if outside else 0.6 * away**2, nearest, (around - length(pull)) / 28


@jit
def doubt(proposals: np.ndarray) -> np.ndarray:
    """A rough ranking, lower is better. The network makes the real choice."""
    support = np.log(proposals[:, MEETINGS])
    return 0.08 * proposals[:, GAP] + proposals[:, OVERSHOOT] + proposals[:, IS_OUTLINE] - 0.3 * support


@jit
def merge_meetings(proposals: np.ndarray, witnesses: np.ndarray, radius: float, spacing: float) -> np.ndarray:
    """The indices to keep, best first. A keeper counts the others at its place, and ousts much worse ones nearby."""
    doubts = doubt(proposals)
    kept, size = np.empty(len(proposals), np.int64), 0
    for index in np.argsort(doubts, kind="mergesort"):
        place, fresh = row(proposals, index), True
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
    return kept[:size]


@jit
def outline_corners(
    shape: Regions, known: np.ndarray, spacing: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Turns of the regions' outlines that no `known` proposal explains: open borders, and patches of curved surfaces.

    Turns of several regions at one place become one proposal, as near to all their planes as it can be.
    """
    sums, counts = np.zeros((len(shape.hulls), 3)), np.zeros(len(shape.hulls), np.int64)
    witnesses, owners = np.zeros((len(sums), WITNESSES), np.int64), np.zeros((len(sums), WITNESSES), np.int64)
    size = 0
    for region in range(len(shape.planes)):
        if shape.member_starts[region + 1] - shape.member_starts[region] < 4:
            continue
        normal = row(shape.planes, region)
        turns = _turns(shape, region, spacing)
        hull = shape.points[shape.hulls[shape.hull_starts[region] : shape.hull_starts[region + 1]]]
        middle, radius = scaled(plus(row(hull, 0), row(hull, len(hull) // 2), 1.0), 0.5), 0.0
        for point in turns:
            radius = max(radius, distance(middle, row(shape.points, point)) + 10 * spacing)
        on_plane = [
            row(known, k)
            for k in range(len(known))
            if abs(dot(normal, row(known, k)) - shape.planes[region, 3]) < tolerance
            and distance(row(known, k), middle) < radius
        ]
        for point in turns:
            place = row(shape.points, point)
            if _is_enclosed(place, normal, on_plane, 2 * spacing):
                continue
            group, closest = size, 3 * spacing
            for other in range(size):
                away = distance(place, scaled(row(sums, other), 1 / counts[other]))
                if (
                    away < closest
                    and owners[other, -1] != region
                    and dot(normal, row(shape.planes, owners[other, 0])) > -0.7
                ):
                    group, closest = other, away
            size = max(size, group + 1)
            slot = min(counts[group], WITNESSES - 1)
            witnesses[group, slot:], owners[group, slot:] = point, region
            sums[group], counts[group] = plus(row(sums, group), place, 1.0), counts[group] + 1
    proposals = np.zeros((size, COLUMNS))
    for group in range(size):
        place = scaled(row(sums, group), 1 / counts[group])
        for _ in range(3):
            for region in owners[group]:
                normal = row(shape.planes, region)
                place = plus(place, normal, 0.7 * (shape.planes[region, 3] - dot(normal, place)))
        smallest = (shape.member_starts[owners[group] + 1] - shape.member_starts[owners[group]]).min()
        proposals[group] = (*place, 1.0, 0.0, 0.0, float(counts[group]), float(smallest), 0.0)
    return proposals, witnesses[:size]


@jit
def _turns(shape: Regions, region: int, spacing: float) -> list[int]:
    """The outline without the points that add little area to it."""
    hull = list(shape.hulls[shape.hull_starts[region] : shape.hull_starts[region + 1]])
    normal = row(shape.planes, region)
    least = min(5 * spacing**2 + 0.01 * shape.areas[region], 0.15 * shape.areas[region])
    while len(hull) > 3:
        areas = np.array([_turn(shape.points, hull[k - 2], hull[k - 1], hull[k], normal) for k in range(len(hull))])
        if areas.min() > least:
            break
        hull.pop(areas.argmin() - 1)
    return hull


@jit
def _is_enclosed(place: Vector, normal: Vector, others: list[Vector], near: float) -> bool:
    """Whether `place` is near one of `others`, or inside their convex outline."""
    east = unit(cross(normal, (0.31, 0.83, 0.46)))
    north, bearings = cross(normal, east), np.empty(len(others))
    for k, other in enumerate(others):
        if distance(place, other) < near:
            return True
        bearings[k] = math.atan2(dot(minus(other, place), north), dot(minus(other, place), east))
    bearings.sort()
    return len(others) > 2 and max(np.diff(bearings).max(), bearings[0] + 2 * np.pi - bearings[-1]) < np.pi
