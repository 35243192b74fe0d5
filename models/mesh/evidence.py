"""What the input points say about a proposed edge or face. Lengths are in grid cells.

Points are spread evenly, so a face that lies on the surface holds about area / spacing^2 of them.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit import jit, kernel
from .blocks import BLOCK, blocks_near
from .scaffold import Scaffold
from .vectors import Vector, cross, distance, dot, length, minus, narrow, row, scaled, to_segment, unit

BARE, FRINGE, COVERED = 0, 1, 2  # an input point and the faces so far
STRIP = 1.5  # width, in spacings, of the strips beside an edge
HINGES = 4
FACE_EVIDENCE, EDGE_EVIDENCE = 19, 9  # numbers written by weigh_face and weigh_edge


class Survey(NamedTuple):
    """How much of the input one growing mesh covers, and its scratch space."""

    cover: np.ndarray  # [N] BARE, FRINGE or COVERED
    blocks: np.ndarray  # the blocks that the last search found
    nearby: np.ndarray  # [7, N] their points side by side: place, normal, cover


@jit
def new_survey(scaffold: Scaffold) -> Survey:
    size = scaffold.points.shape[1]
    # Rows a multiple of 4096 bytes apart would fight over the same cache lines.
    return Survey(
        np.zeros(size, np.float32), np.zeros(size // BLOCK, np.int32), np.empty((7, size + 5 * BLOCK), np.float32)
    )


@kernel
def _point(points: np.ndarray, index: int) -> tuple[Vector, Vector]:
    return (points[0, index], points[1, index], points[2, index]), (
        points[3, index],
        points[4, index],
        points[5, index],
    )


@kernel
def _ratio(found: float, expected: float) -> float:
    return math.log((found + 0.5) / (expected + 0.5))


@kernel
def _shortfall(found: float, expected: float) -> float:
    """How surprising it is to find so few points, in nats. Zero from half of those expected upwards."""
    floor = 0.5 * expected
    return floor - found - found * math.log(floor / max(found, 1e-9)) if found < floor else 0.0


@kernel
def _gather(scaffold: Scaffold, survey: Survey, a: Vector, b: Vector, c: Vector, reach: float) -> int:
    """Copy the points near a triangle to `survey.nearby`; return how many."""
    count = blocks_near(scaffold.blocks, a, b, c, reach, survey.blocks)
    for slot in range(count):
        source, target = (
            np.uint64(survey.blocks[slot] * BLOCK),
            np.uint64(slot * BLOCK),
        )  # unsigned: no wrap-around test
        for column in range(6):
            for lane in range(BLOCK):
                survey.nearby[column, target + np.uint64(lane)] = scaffold.points[column, source + np.uint64(lane)]
        for lane in range(BLOCK):
            survey.nearby[6, target + np.uint64(lane)] = survey.cover[source + np.uint64(lane)]
    return count * BLOCK


@kernel
def weigh_face(
    scaffold: Scaffold, survey: Survey, a: Vector, b: Vector, c: Vector, out: np.ndarray
) -> tuple[float, float, float]:
    """Write the evidence for the face (a, b, c) to `out`.

    Returns how badly it lacks points (nats), how many bare points it would cover, and how many are covered already.
    """
    normal = cross(minus(b, a), minus(c, a))
    area, cell = length(normal) / 2, scaffold.spacing**2
    if area < 1e-9:
        return 0.0, 0.0, 0.0
    strip, near, tolerance = narrow((STRIP * scaffold.spacing, 1.5 * scaffold.tolerance, scaffold.tolerance))
    count = _gather(scaffold, survey, a, b, c, max(strip, near))
    sides = narrow((distance(b, c), distance(c, a), distance(a, b)))
    half_heights = narrow((area / sides[0], area / sides[1], area / sides[2]))
    up, along_bc, along_ca = narrow(unit(normal)), narrow(unit(minus(c, b))), narrow(unit(minus(a, c)))
    inward = cross(up, along_bc), cross(up, along_ca), cross(up, narrow(unit(minus(b, a))))
    corners, points, unsigned = (narrow(a), narrow(b), narrow(c)), survey.nearby, not scaffold.signed

    zero, one, steep = narrow((0.0, 1.0, 0.85))
    total = near_a = near_b = near_c = exact = covered = bare = reverse = other = heights = zero
    flat_bc = flat_ca = crease_bc = crease_ca = rim_bc = rim_ca = zero
    for index in range(count):  # free of branches, so that it runs on eight points at once
        place, facing = _point(points, index)
        from_a, from_b, from_c = minus(place, corners[0]), minus(place, corners[1]), minus(place, corners[2])
        height, cosine = abs(dot(from_a, up)), dot(facing, up)
        depth_bc, depth_ca, depth_ab = dot(from_c, inward[0]), dot(from_c, inward[1]), dot(from_a, inward[2])
        # Does the point's own plane pass through each corner?
        holds_a, holds_b = abs(dot(facing, from_a)) < tolerance, abs(dot(facing, from_b)) < tolerance
        holds_c = abs(dot(facing, from_c)) < tolerance
        on_plane, same_side = holds_a & holds_b & holds_c, (cosine > zero) | unsigned
        inside = (depth_bc >= zero) & (depth_ca >= zero) & (depth_ab >= zero) & (height < near)
        parallel = on_plane | (abs(cosine) > steep)
        other += one if inside & (not parallel) else zero
        reverse += one if inside & parallel & (not same_side) else zero
        counts = one if inside & parallel & same_side else zero
        total += counts
        heights += counts * height
        exact += counts if on_plane else zero
        covered += counts if points[6, index] > one else zero
        bare += counts if points[6, index] < one else zero
        near_a += counts if depth_bc > half_heights[0] else zero
        near_b += counts if depth_ca > half_heights[1] else zero
        near_c += counts if depth_ab > half_heights[2] else zero
        # Beside each new edge: does the plane go on, or does another one start there?
        close = (height < strip) & (depth_bc > -strip) & (depth_ca > -strip) & (depth_ab > -strip)
        beside_bc = close & (depth_bc < strip) & (dot(from_b, along_bc) > zero) & (dot(from_c, along_bc) < zero)
        beside_ca = close & (depth_ca < strip) & (dot(from_c, along_ca) > zero) & (dot(from_a, along_ca) < zero)
        flat_bc += one if beside_bc & on_plane & same_side & (depth_bc < zero) else zero
        flat_ca += one if beside_ca & on_plane & same_side & (depth_ca < zero) else zero
        crease_bc += one if beside_bc & holds_b & holds_c & (not holds_a) else zero
        crease_ca += one if beside_ca & holds_c & holds_a & (not holds_b) else zero
        rim_bc += counts if beside_bc else zero
        rim_ca += counts if beside_ca else zero

    expected, shortfall = area / cell, 0.0
    for index, found in enumerate((near_a, near_b, near_c, total - near_a - near_b - near_c)):
        out[index] = _ratio(found, expected / 4)
        shortfall += _shortfall(found, expected / 4)
    for index, found in enumerate((total, exact, bare)):
        out[4 + index] = _ratio(found, expected)
    out[7], out[8], out[9] = covered / (total + 1), reverse / (expected + reverse + 1), other / (expected + other + 1)
    out[10], out[11], out[12] = heights / near / (total + 1), math.log(1 + expected) / 3, math.log(1 + shortfall)
    for index, (flat, crease, rim) in enumerate(((flat_bc, crease_bc, rim_bc), (flat_ca, crease_ca, rim_ca))):
        beside = sides[index] * strip / cell
        beyond = max(1 - strip / (2 * half_heights[index]), 0.0) ** 2  # the share of the face outside the strip
        out[13 + 3 * index], out[14 + 3 * index] = _ratio(flat, beside) / 2, _ratio(crease, beside) / 2
        out[15 + 3 * index] = _ratio(rim, expected * (1 - beyond))
    return shortfall, float(bare), float(covered)


@kernel
def weigh_edge(
    scaffold: Scaffold, survey: Survey, a: Vector, b: Vector, out: np.ndarray, hinges: np.ndarray
) -> tuple[float, float]:
    """Write the evidence for a face with the edge a -> b to `out`; `a` may equal `b`.

    `hinges` [HINGES, 4] gets the normal and the number of points of each plane such a face could lie in.
    Returns how badly the edge lacks points (nats), and how many bare ones lie beside it.
    """
    strip, size, along = 2 * STRIP * scaffold.spacing, distance(a, b), unit(minus(b, a))
    hinges[:] = 0
    out[:6] = 0  # first counts of bare points: on the left and on the right, in thirds of the edge
    covered = 0.0
    for slot in range(blocks_near(scaffold.blocks, a, b, b, strip, survey.blocks)):
        for point in range(survey.blocks[slot] * BLOCK, (survey.blocks[slot] + 1) * BLOCK):
            place, facing = _point(scaffold.points, point)
            gap = to_segment(place, a, b)
            astray = max(abs(dot(facing, minus(place, a))), abs(dot(facing, minus(place, b))))
            if (dot(gap, gap) > strip**2) | (astray > scaffold.tolerance):
                continue
            side, share = dot(cross(along, minus(place, a)), facing), dot(minus(place, a), along) / max(size, 1e-9)
            if size > 0 and 4 * side**2 < dot(gap, gap):  # beyond an end, not beside the edge
                continue
            left = side >= 0 or not scaffold.signed
            if survey.cover[point] == COVERED:
                covered += left
                continue
            out[3 * (side < 0) + min(max(int(3 * share), 0), 2)] += 1
            normal = scaled(facing, -1.0 if side < 0 else 1.0)
            for hinge in range(HINGES * left):
                if hinges[hinge, 3] == 0:
                    hinges[hinge, 0], hinges[hinge, 1], hinges[hinge, 2] = normal
                if dot(normal, row(hinges, hinge)) > 0.998:
                    hinges[hinge, 3] += 1
                    break
    expected, shortfall, bare, planes = (size + strip / 2) * strip / scaffold.spacing**2, 0.0, 0.0, 0
    for third in range(3):
        shortfall += _shortfall(out[third] + out[3 + third], expected / 15)
        out[third], out[3 + third] = _ratio(out[third], expected / 3) / 2, _ratio(out[3 + third], expected / 3) / 2
    for hinge in range(HINGES):
        bare, planes = bare + hinges[hinge, 3], planes + (hinges[hinge, 3] > 0)
    out[6], out[7], out[8] = _ratio(covered, expected) / 2, math.log(1 + expected) / 3, planes / 2
    return shortfall, bare


@kernel
def mark_covered(scaffold: Scaffold, survey: Survey, a: Vector, b: Vector, c: Vector) -> int:
    """Note the points that the new face (a, b, c) accounts for. Returns how many of them were bare."""
    up, near, fresh = unit(cross(minus(b, a), minus(c, a))), 2 * scaffold.tolerance, 0
    inward = cross(up, unit(minus(c, b))), cross(up, unit(minus(a, c))), cross(up, unit(minus(b, a)))
    if length(up) == 0:
        return 0
    for slot in range(blocks_near(scaffold.blocks, a, b, c, near, survey.blocks)):
        for point in range(survey.blocks[slot] * BLOCK, (survey.blocks[slot] + 1) * BLOCK):
            place, facing = _point(scaffold.points, point)
            from_a, from_b, from_c = minus(place, a), minus(place, b), minus(place, c)
            depth = min(dot(from_c, inward[0]), dot(from_c, inward[1]), dot(from_a, inward[2]))
            if (depth < -scaffold.tolerance) | (abs(dot(from_a, up)) > near):
                continue
            astray = max(abs(dot(facing, from_a)), abs(dot(facing, from_b)), abs(dot(facing, from_c)))
            cosine = dot(facing, up)
            if (astray < scaffold.tolerance or abs(cosine) > 0.8) and (cosine > 0 or not scaffold.signed):
                fresh += survey.cover[point] == BARE
                survey.cover[point] = max(survey.cover[point], COVERED if depth > 0.4 else FRINGE)
    return fresh
