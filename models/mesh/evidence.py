"""What the input points say about a proposed edge or face. Lengths are in grid cells.

Points are spread evenly, so a face that lies on the surface holds about area / spacing^2 of them.
"""

import math

import numpy as np

from ..jit import jit
from .scaffold import BLOCK, Scaffold
from .vectors import Vector, cross, distance, dot, length, minus, plus, row, scaled, to_segment, unit

BARE, FRINGE, COVERED = 0, 1, 2  # an input point and the faces so far
STRIP = 1.5  # width, in spacings, of the strips beside an edge
HINGES = 4
FACE_EVIDENCE, EDGE_EVIDENCE = 19, 9  # numbers written by weigh_face and weigh_edge


@jit
def _normal(scaffold: Scaffold, point: int) -> Vector:
    return scaffold.points[point, 3], scaffold.points[point, 4], scaffold.points[point, 5]


@jit
def blocks_near(scaffold: Scaffold, a: Vector, b: Vector, c: Vector, reach: float, found: np.ndarray) -> int:
    """Fill `found` with the blocks that may hold a point within `reach` of the triangle; return how many."""
    low = min(a[0], b[0], c[0]) - reach, min(a[1], b[1], c[1]) - reach, min(a[2], b[2], c[2]) - reach
    high = max(a[0], b[0], c[0]) + reach, max(a[1], b[1], c[1]) + reach, max(a[2], b[2], c[2]) + reach
    middle, half = scaled(plus(low, high, 1.0), 0.5), scaled(minus(high, low), 0.5)
    normal, boxes, count = unit(cross(minus(b, a), minus(c, a))), scaffold.blocks, 0
    for block in range(len(boxes)):
        if (
            (abs(boxes[block, 0] - middle[0]) <= half[0] + boxes[block, 3])
            & (abs(boxes[block, 1] - middle[1]) <= half[1] + boxes[block, 4])
            & (abs(boxes[block, 2] - middle[2]) <= half[2] + boxes[block, 5])
        ):
            extent = abs(normal[0]) * boxes[block, 3] + abs(normal[1]) * boxes[block, 4] + abs(normal[2]) * boxes[block, 5]
            if abs(dot(normal, minus(row(boxes, block), a))) <= extent + reach:
                found[count], count = block, count + 1
    return count


@jit
def _ratio(found: float, expected: float) -> float:
    return math.log((found + 0.5) / (expected + 0.5))


@jit
def _shortfall(found: float, expected: float) -> float:
    """How surprising it is to find so few points, in nats. Zero from half of those expected upwards."""
    floor = 0.5 * expected
    return floor - found - found * math.log(floor / max(found, 1e-9)) if found < floor else 0.0


@jit
def _holds(scaffold: Scaffold, point: int, vertex: Vector) -> bool:
    """Whether the point's own plane passes through `vertex`."""
    return abs(dot(_normal(scaffold, point), minus(vertex, row(scaffold.points, point)))) < scaffold.tolerance


@jit
def weigh_face(
    scaffold: Scaffold, cover: np.ndarray, a: Vector, b: Vector, c: Vector, blocks: np.ndarray, out: np.ndarray
) -> tuple[float, float, float]:
    """Write the evidence for the face (a, b, c) to `out`.

    Returns how badly it lacks points (nats), how many bare points it would cover, and how many are covered already.
    """
    normal = cross(minus(b, a), minus(c, a))
    twice_area, cell = length(normal), scaffold.spacing**2
    if twice_area < 1e-9:
        return 0.0, 0.0, 0.0
    normal, strip, near = unit(normal), STRIP * scaffold.spacing, 1.5 * scaffold.tolerance
    sides = distance(b, c), distance(c, a), distance(a, b)
    along = unit(minus(c, b)), unit(minus(a, c))
    inward = cross(normal, along[0]), cross(normal, along[1]), cross(normal, unit(minus(b, a)))
    expected = twice_area / 2 / cell
    stride = 1 + int(expected > 150) + 2 * int(expected > 500)  # a large face needs no census
    quarter_a = quarter_b = quarter_c = quarter_middle = exact = covered = bare = reverse = other = height_sum = 0.0
    flat_bc = flat_ca = crease_bc = crease_ca = rim_bc = rim_ca = 0.0
    for block in blocks[: blocks_near(scaffold, a, b, c, max(strip, near), blocks)]:
        for point in range(block * BLOCK, min((block + 1) * BLOCK, len(cover)), stride):
            from_c = minus(row(scaffold.points, point), c)
            from_a = minus(row(scaffold.points, point), a)
            height = abs(dot(from_a, normal))
            depth_bc, depth_ca, depth_ab = dot(from_c, inward[0]), dot(from_c, inward[1]), dot(from_a, inward[2])
            if height > max(strip, near) or min(depth_bc, depth_ca, depth_ab) < -strip:
                continue
            cosine = dot(_normal(scaffold, point), normal)
            holds_a, holds_b, holds_c = _holds(scaffold, point, a), _holds(scaffold, point, b), _holds(scaffold, point, c)
            on_plane = holds_a and holds_b and holds_c
            facing = cosine > 0 or not scaffold.signed
            inside = min(depth_bc, depth_ca, depth_ab) >= 0 and height < near
            if inside and not (on_plane or abs(cosine) > 0.85):
                other += 1
            elif inside and not facing:
                reverse += 1
            elif inside:
                exact, height_sum = exact + on_plane, height_sum + height
                covered, bare = covered + (cover[point] == COVERED), bare + (cover[point] == BARE)
                if depth_bc * sides[0] > twice_area / 2:
                    quarter_a += 1
                elif depth_ca * sides[1] > twice_area / 2:
                    quarter_b += 1
                elif depth_ab * sides[2] > twice_area / 2:
                    quarter_c += 1
                else:
                    quarter_middle += 1
            # Beside each new edge: does the plane go on, or does another one start there?
            if depth_bc < strip and 0 < -dot(from_c, along[0]) < sides[0]:
                if on_plane and facing:
                    flat_bc, rim_bc = flat_bc + (depth_bc < 0), rim_bc + inside
                elif holds_b and holds_c and not holds_a:
                    crease_bc += 1
            if depth_ca < strip and 0 < dot(from_c, along[1]) < sides[1]:
                if on_plane and facing:
                    flat_ca, rim_ca = flat_ca + (depth_ca < 0), rim_ca + inside
                elif holds_c and holds_a and not holds_b:
                    crease_ca += 1
    expected /= stride
    total, shortfall = quarter_a + quarter_b + quarter_c + quarter_middle, 0.0
    for index, found in enumerate((quarter_a, quarter_b, quarter_c, quarter_middle)):
        out[index] = _ratio(found, expected / 4)
        shortfall += _shortfall(found, expected / 4)
    for index, found in enumerate((total, exact, bare)):
        out[4 + index] = _ratio(found, expected)
    out[7], out[8], out[9] = covered / (total + 1), reverse / (expected + reverse + 1), other / (expected + other + 1)
    out[10], out[11], out[12] = height_sum / near / (total + 1), math.log1p(expected) / 3, math.log1p(shortfall)
    for index, (flat, crease, rim) in enumerate(((flat_bc, crease_bc, rim_bc), (flat_ca, crease_ca, rim_ca))):
        beside = sides[index] * strip / cell / stride
        lost = max(1 - strip * sides[index] / twice_area, 0.0) ** 2  # the share of the face beyond the strip
        out[13 + 3 * index], out[14 + 3 * index] = _ratio(flat, beside) / 2, _ratio(crease, beside) / 2
        out[15 + 3 * index] = _ratio(rim, expected * (1 - lost))
    return shortfall, bare * stride, covered * stride


@jit
def weigh_edge(
    scaffold: Scaffold, cover: np.ndarray, a: Vector, b: Vector, blocks: np.ndarray, out: np.ndarray, hinges: np.ndarray
) -> tuple[float, float]:
    """Write the evidence for a face with the edge a -> b to `out`; `a` may equal `b`.

    `hinges` [HINGES, 4] gets the normal and the number of points of each plane such a face could lie in.
    Returns how badly the edge lacks points (nats), and how many bare ones lie beside it.
    """
    strip, size, along = 2 * STRIP * scaffold.spacing, distance(a, b), unit(minus(b, a))
    hinges[:] = 0
    thirds = np.zeros((2, 3))  # bare points on the left and on the right, along the edge
    covered = 0.0
    for block in blocks[: blocks_near(scaffold, a, b, b, strip, blocks)]:
        for point in range(block * BLOCK, min((block + 1) * BLOCK, len(cover))):
            place, normal = row(scaffold.points, point), _normal(scaffold, point)
            away = length(to_segment(place, a, b))
            if away > strip or not (_holds(scaffold, point, a) and _holds(scaffold, point, b)):
                continue
            side, share = dot(cross(along, minus(place, a)), normal), dot(minus(place, a), along) / max(size, 1e-9)
            if size > 0 and abs(side) < 0.5 * away:  # beyond an end, not beside the edge
                continue
            left = side >= 0 or not scaffold.signed
            if cover[point] == COVERED:
                covered += left
                continue
            thirds[0 if side >= 0 else 1, min(max(int(3 * share), 0), 2)] += 1
            if left:
                normal = scaled(normal, math.copysign(1.0, side))
                for hinge in range(HINGES):
                    if hinges[hinge, 3] == 0:
                        hinges[hinge, :3] = normal
                    if dot(normal, row(hinges, hinge)) > 0.998:
                        hinges[hinge, 3] += 1
                        break
    expected, shortfall = (size + strip / 2) * strip / scaffold.spacing**2, 0.0
    for third in range(3):
        out[third], out[3 + third] = _ratio(thirds[0, third], expected / 3) / 2, _ratio(thirds[1, third], expected / 3) / 2
        shortfall += _shortfall(thirds[0, third] + thirds[1, third], expected / 15)
    out[6], out[7], out[8] = _ratio(covered, expected) / 2, math.log1p(expected) / 3, (hinges[:, 3] > 0).sum() / 2
    return shortfall, hinges[:, 3].sum()


@jit
def mark_covered(scaffold: Scaffold, cover: np.ndarray, a: Vector, b: Vector, c: Vector, blocks: np.ndarray) -> int:
    """Note the points that the new face (a, b, c) accounts for. Returns how many of them were bare."""
    normal, near, fresh = unit(cross(minus(b, a), minus(c, a))), 2 * scaffold.tolerance, 0
    inward = cross(normal, unit(minus(c, b))), cross(normal, unit(minus(a, c))), cross(normal, unit(minus(b, a)))
    if length(normal) == 0:
        return 0
    for block in blocks[: blocks_near(scaffold, a, b, c, near, blocks)]:
        for point in range(block * BLOCK, min((block + 1) * BLOCK, len(cover))):
            place = row(scaffold.points, point)
            from_a, from_c = minus(place, a), minus(place, c)
            depth = min(dot(from_c, inward[0]), dot(from_c, inward[1]), dot(from_a, inward[2]))
            if depth < -scaffold.tolerance or abs(dot(from_a, normal)) > near:
                continue
            cosine = dot(_normal(scaffold, point), normal)
            on_plane = _holds(scaffold, point, a) and _holds(scaffold, point, b) and _holds(scaffold, point, c)
            if (on_plane or abs(cosine) > 0.8) and (cosine > 0 or not scaffold.signed):
                fresh += cover[point] == BARE
                cover[point] = max(cover[point], COVERED if depth > 0.4 else FRINGE)
    return fresh
