"""How well the input points support a proposed edge or face. Lengths are in grid cells.

Points are spread evenly, so a face that lies on the surface holds about area / spacing^2 of them.
"""

import math
from typing import NamedTuple

import numpy as np

from tercet.models.geometry.blocks import BLOCK, blocks_near
from tercet.models.geometry.vectors import Vector, cross, distance, dot, length, minus, row, scaled, to_segment, unit
from tercet.models.jit import kernel
from tercet.models.kernels.lanes import LANES, bits, count, load, load_vectors, spread, store, total, where

from . import columns as col
from .surface import Surface

BARE, FRINGE, COVERED = 0, 1, 2  # an input point and the faces so far
STRIP = 1.5  # width, in spacings, of the strips beside an edge
HINGES = 4


class Coverage(NamedTuple):
    """How much of the input one growing mesh covers, and its scratch space."""

    cover: np.ndarray  # [N] BARE, FRINGE or COVERED
    blocks: np.ndarray  # the blocks that the last search found


def new_coverage(surface: Surface) -> Coverage:
    return Coverage(np.zeros(surface.points.shape[1], np.float32), np.zeros(surface.blocks.shape[1], np.int32))


@kernel
def _point(points: np.ndarray, index: int) -> tuple[Vector, Vector]:
    place = points[0, index], points[1, index], points[2, index]
    return place, (points[3, index], points[4, index], points[5, index])


@kernel
def _ratio(found: float, expected: float) -> float:
    return math.log((found + 0.5) / (expected + 0.5))


@kernel
def _shortfall(found: float, expected: float) -> float:
    """How surprising it is to find so few points, in nats. Zero from half of those expected upwards."""
    floor = 0.5 * expected
    return floor - found - found * math.log(floor / max(found, 1e-9)) if found < floor else 0.0


@kernel
def face_support(
    surface: Surface, coverage: Coverage, a: Vector, b: Vector, c: Vector, out: np.ndarray
) -> tuple[float, float, float]:
    """Write the support for the face (a, b, c) to `out`.

    Returns how badly it lacks points (nats), how many bare points it would cover, and how many are covered already.
    """
    normal = cross(minus(b, a), minus(c, a))
    area = length(normal) / 2
    cell = surface.spacing**2
    if area < 1e-9:
        return 0.0, 0.0, 0.0
    strip = STRIP * surface.spacing
    near = 1.5 * surface.tolerance
    tolerance = surface.tolerance
    sides = distance(b, c), distance(c, a), distance(a, b)
    half_heights = area / sides[0], area / sides[1], area / sides[2]
    up = unit(normal)
    along_bc = unit(minus(c, b))
    along_ca = unit(minus(a, c))
    inward = cross(up, along_bc), cross(up, along_ca), cross(up, unit(minus(b, a)))

    on_face = near_a = near_b = near_c = exact = covered = bare = reverse = other = 0
    flat_bc = flat_ca = crease_bc = crease_ca = rim_bc = rim_ca = 0
    heights = spread(0)
    for slot in range(blocks_near(surface.blocks, a, b, c, max(strip, near), coverage.blocks)):
        first = coverage.blocks[slot] * BLOCK
        place = load_vectors(surface.points, 0, first)
        facing = load_vectors(surface.points, 3, first)
        from_a, from_b, from_c = minus(place, a), minus(place, b), minus(place, c)
        height = abs(dot(from_a, up))
        cosine = dot(facing, up)
        depth_bc = dot(from_c, inward[0])
        depth_ca = dot(from_c, inward[1])
        depth_ab = dot(from_a, inward[2])
        # Does the point's own plane pass through each corner?
        holds_a = abs(dot(facing, from_a)) < tolerance
        holds_b = abs(dot(facing, from_b)) < tolerance
        holds_c = abs(dot(facing, from_c)) < tolerance
        on_plane = holds_a & holds_b & holds_c
        same_side = (cosine > 0) | (not surface.signed)
        inside = counts = ~((depth_bc < 0) | (depth_ca < 0) | (depth_ab < 0)) & (height < near)
        if bits(inside):
            parallel = on_plane | (abs(cosine) > 0.85)
            cover = load(coverage.cover, first)
            counts = inside & parallel & same_side
            other += count(inside & ~parallel)
            reverse += count(inside & parallel & ~same_side)
            on_face += count(counts)
            heights = heights + where(counts, height, 0)
            exact += count(counts & on_plane)
            covered += count(counts & (cover > FRINGE))
            bare += count(counts & (cover < FRINGE))
            near_a += count(counts & (depth_bc > half_heights[0]))
            near_b += count(counts & (depth_ca > half_heights[1]))
            near_c += count(counts & (depth_ab > half_heights[2]))
        # Beside each new edge: does the plane go on, or does another one start there?
        close = (height < strip) & (depth_bc > -strip) & (depth_ca > -strip) & (depth_ab > -strip)
        beside_bc = close & (depth_bc < strip) & (dot(from_b, along_bc) > 0) & (dot(from_c, along_bc) < 0)
        beside_ca = close & (depth_ca < strip) & (dot(from_c, along_ca) > 0) & (dot(from_a, along_ca) < 0)
        flat_bc += count(beside_bc & on_plane & same_side & (depth_bc < 0))
        flat_ca += count(beside_ca & on_plane & same_side & (depth_ca < 0))
        crease_bc += count(beside_bc & holds_b & holds_c & ~holds_a)
        crease_ca += count(beside_ca & holds_c & holds_a & ~holds_b)
        rim_bc += count(beside_bc & counts)
        rim_ca += count(beside_ca & counts)

    expected = area / cell
    shortfall = 0.0
    for index, found in enumerate((near_a, near_b, near_c, on_face - near_a - near_b - near_c)):
        out[col.IN_QUARTERS + index] = _ratio(found, expected / 4)
        shortfall += _shortfall(found, expected / 4)
    for column, found in ((col.ON_FACE, on_face), (col.ON_PLANE, exact), (col.STILL_BARE, bare)):
        out[column] = _ratio(found, expected)
    out[col.OVERLAPPING] = covered / (on_face + 1)
    out[col.REVERSED] = reverse / (expected + reverse + 1)
    out[col.CROSSING] = other / (expected + other + 1)
    out[col.HEIGHT] = total(heights) / near / (on_face + 1)
    out[col.EXPECTED] = math.log(1 + expected) / 3
    out[col.LACKING] = math.log(1 + shortfall)
    for index, (flat, crease, rim) in enumerate(((flat_bc, crease_bc, rim_bc), (flat_ca, crease_ca, rim_ca))):
        beside = sides[index] * strip / cell
        beyond = max(1 - strip / (2 * half_heights[index]), 0.0) ** 2  # the share of the face outside the strip
        out[col.FLAT_BESIDE + 3 * index] = _ratio(flat, beside) / 2
        out[col.CREASE_BESIDE + 3 * index] = _ratio(crease, beside) / 2
        out[col.RIM_BESIDE + 3 * index] = _ratio(rim, expected * (1 - beyond))
    return shortfall, float(bare), float(covered)


@kernel
def edge_support(
    surface: Surface, coverage: Coverage, a: Vector, b: Vector, out: np.ndarray, hinges: np.ndarray
) -> tuple[float, float]:
    """Write the support for a face with the edge a -> b to `out`; `a` may equal `b`.

    `hinges` [HINGES, 4] gets the normal and the number of points of each plane such a face could lie in.
    Returns how badly the edge lacks points (nats), and how many bare ones lie beside it.
    """
    strip = 2 * STRIP * surface.spacing
    size = distance(a, b)
    along = unit(minus(b, a))
    hinges[:] = 0
    out[: col.COVERED_BESIDE] = 0  # these hold counts at first
    covered = 0.0
    for slot in range(blocks_near(surface.blocks, a, b, b, strip, coverage.blocks)):
        first = coverage.blocks[slot] * BLOCK
        places = load_vectors(surface.points, 0, first)
        facings = load_vectors(surface.points, 3, first)
        from_a = minus(places, a)
        from_b = minus(places, b)
        aside = cross(minus(places, a), along)
        holds = (abs(dot(facings, from_a)) < surface.tolerance) & (abs(dot(facings, from_b)) < surface.tolerance)
        worth_a_look = bits(holds & (dot(aside, aside) < strip**2))
        for lane in range(LANES if worth_a_look else 0):
            if not worth_a_look >> lane & 1:
                continue
            point = first + lane
            place, facing = _point(surface.points, point)
            gap = to_segment(place, a, b)
            if dot(gap, gap) > strip**2:
                continue
            side = dot(cross(along, minus(place, a)), facing)
            share = dot(minus(place, a), along) / max(size, 1e-9)
            if size > 0 and 4 * side**2 < dot(gap, gap):  # beyond an end, not beside the edge
                continue
            left = side >= 0 or not surface.signed
            if coverage.cover[point] == COVERED:
                covered += left
                continue
            out[(col.BARE_RIGHT if side < 0 else col.BARE_LEFT) + min(max(int(3 * share), 0), 2)] += 1
            normal = scaled(facing, -1.0 if side < 0 else 1.0)
            for hinge in range(HINGES * left):
                if hinges[hinge, 3] == 0:
                    hinges[hinge, 0], hinges[hinge, 1], hinges[hinge, 2] = normal
                if dot(normal, row(hinges, hinge)) > 0.998:
                    hinges[hinge, 3] += 1
                    break
    expected = (size + strip / 2) * strip / surface.spacing**2
    shortfall = 0.0
    bare = 0.0
    planes = 0
    for third in range(3):
        one, other = col.BARE_LEFT + third, col.BARE_RIGHT + third
        shortfall += _shortfall(out[one] + out[other], expected / 15)
        out[one], out[other] = _ratio(out[one], expected / 3) / 2, _ratio(out[other], expected / 3) / 2
    for hinge in range(HINGES):
        bare = bare + hinges[hinge, 3]
        planes = planes + (hinges[hinge, 3] > 0)
    out[col.COVERED_BESIDE] = _ratio(covered, expected) / 2
    out[col.EXPECTED_BESIDE] = math.log(1 + expected) / 3
    out[col.PLANES_BESIDE] = planes / 2
    return shortfall, bare


@kernel
def mark_covered(surface: Surface, coverage: Coverage, a: Vector, b: Vector, c: Vector) -> int:
    """Note the points that the new face (a, b, c) accounts for. Returns how many of them were bare."""
    up = unit(cross(minus(b, a), minus(c, a)))
    near = 2 * surface.tolerance
    fresh = 0
    inward = cross(up, unit(minus(c, b))), cross(up, unit(minus(a, c))), cross(up, unit(minus(b, a)))
    if length(up) == 0:
        return 0
    for slot in range(blocks_near(surface.blocks, a, b, c, near, coverage.blocks)):
        first = coverage.blocks[slot] * BLOCK
        tolerance = surface.tolerance
        place = load_vectors(surface.points, 0, first)
        facing = load_vectors(surface.points, 3, first)
        from_a, from_b, from_c = minus(place, a), minus(place, b), minus(place, c)
        depth_bc = dot(from_c, inward[0])
        depth_ca = dot(from_c, inward[1])
        depth_ab = dot(from_a, inward[2])
        within = (depth_bc > -tolerance) & (depth_ca > -tolerance) & (depth_ab > -tolerance)
        holds_ab = (abs(dot(facing, from_a)) < tolerance) & (abs(dot(facing, from_b)) < tolerance)
        cosine = dot(facing, up)
        cover = load(coverage.cover, first)
        parallel = (holds_ab & (abs(dot(facing, from_c)) < tolerance)) | (abs(cosine) > 0.8)
        reached = within & (abs(dot(from_a, up)) < near) & parallel & ((cosine > 0) | (not surface.signed))
        earned = where((depth_bc > 0.4) & (depth_ca > 0.4) & (depth_ab > 0.4), COVERED, FRINGE)
        fresh += count(reached & (cover < FRINGE))
        store(coverage.cover, first, where(reached & (earned > cover), earned, cover))
    return fresh
