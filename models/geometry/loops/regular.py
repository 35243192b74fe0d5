"""Fewer places where loops end: the edge between two polygons is turned or taken out where the surface is flat."""

import math
from collections import Counter
from functools import cache

import numpy as np

Polygon = tuple[int, ...]

SKEW = 0.25  # the cost of a corner for each squared radian off a right angle, beside 1 for the end of a loop
WIDEST = math.radians(170)
TEMPERATURES = (0.4, 0.35, 0.3, 0.25, 0.2, 0.15, 0.1, 0.0, 0.0)  # a triangle must wander before it meets another


def regularised(vertices: np.ndarray, polygons: list[list[int]], most_bend: float) -> list[list[int]]:
    """Triangles and quads with no more corners in all, by simulated annealing. The result may cross itself.

    Polygons are cut anew only where they, and the halves of each, meet at under `most_bend` degrees.
    """
    flat = math.cos(math.radians(most_bend))
    owners = {edge: tuple(ids) for ids in polygons for edge in _edges(tuple(ids))}
    on_border = {vertex for a, b in owners if (b, a) not in owners for vertex in (a, b)}
    excess = Counter(vertex for ids in polygons for vertex in ids)  # polygons round a vertex, beyond the regular number
    excess.subtract({vertex: 2 if vertex in on_border else 4 for vertex in excess})
    rng = np.random.default_rng(0)
    shape = cache(lambda ids: _shape(vertices[list(ids)].tolist()))

    def cost(own: tuple[Polygon, ...], ends: tuple[int, ...]) -> float:
        """Of polygons that meet at an edge with these `ends`, which `excess` does not count."""
        gain = sum(_irregularity(excess[end] + 1) - _irregularity(excess[end]) for end in ends)
        return gain + sum(shape(ids)[0] for ids in own)

    for temperature in TEMPERATURES:
        for a, b in [edge for edge in owners if edge[0] < edge[1]]:
            if (a, b) not in owners or (b, a) not in owners:
                continue
            old = owners[a, b], owners[b, a]
            ring = _from(old[0], b) + _from(old[1], a)[1:-1]
            normal = shape(old[0])[1]
            is_settled = len(ring) == 6 and not any(excess[vertex] for vertex in ring)
            if is_settled or len(set(ring)) < len(ring) or _dot(normal, shape(old[1])[1]) < flat:
                continue
            if min(shape(ids)[2] for ids in old) < flat:
                continue
            excess.subtract((a, b))
            options: list[tuple[tuple[Polygon, ...], tuple[int, ...]]] = [(old, (a, b))]
            for own, ends in _cuts(ring):
                is_new = ends not in owners and ends[::-1] not in owners
                if is_new and all(min(_dot(normal, shape(ids)[1]), shape(ids)[2]) > flat for ids in own):
                    options.append((own, ends))
            luck = temperature * rng.gumbel(size=len(options))
            new, ends = options[int(np.argmin([cost(*option) for option in options] - luck))]
            excess.update(ends)
            for edge in (edge for ids in old for edge in _edges(ids)):
                del owners[edge]
            owners |= {edge: ids for ids in new for edge in _edges(ids)}
    return [list(ids) for ids in dict.fromkeys(owners.values())]


def _irregularity(excess: int) -> float:
    return 0.0 if excess == 0 else 0.7 + 0.3 * excess**2


def _edges(ids: Polygon) -> list[tuple[int, int]]:
    return list(zip(ids, ids[1:] + ids[:1], strict=True))


def _from(ids: Polygon, first: int) -> Polygon:
    start = ids.index(first)
    return ids[start:] + ids[:start]


def _cuts(ring: Polygon) -> list[tuple[tuple[Polygon, ...], tuple[int, ...]]]:
    """The ways to fill a ring of 4, 5 or 6 vertices, each with the ends of its inner edge."""
    if len(ring) == 4:
        return [((ring,), ()), ((ring[1:] + ring[:1],), ())]
    turned = [ring[k:] + ring[:k] for k in range(5 if len(ring) == 5 else 3)]
    return [((own[:4], own[3:] + own[:1]), (own[0], own[3])) for own in turned]


def _shape(corners: list[list[float]]) -> tuple[float, list[float], float]:
    """A polygon's cost, its unit normal, and the cosine between its halves, which is -1 if it is concave."""
    sides = [_unit([b - a for a, b in zip(corners[k - 1], corners[k], strict=True)]) for k in range(len(corners))]
    pairs = list(zip(sides, sides[1:] + sides[:1], strict=True))  # that meet at each corner
    normals = [
        _unit([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]]) for u, v in pairs
    ]
    angles = [math.acos(max(-1.0, min(-_dot(u, v), 1.0))) for u, v in pairs]
    cost = (
        SKEW * sum((angle - math.pi / 2) ** 2 for angle in angles) + (len(corners) == 3) + 10 * (max(angles) > WIDEST)
    )
    if len(corners) == 3:
        return cost, normals[0], 1.0
    normal = _unit([a + b for a, b in zip(normals[1], normals[3], strict=True)])
    is_convex = min(_dot(normals[0], normal), _dot(normals[2], normal)) > 0
    return cost + 10 * (not is_convex), normal, _dot(normals[1], normals[3]) if is_convex else -1.0


def _dot(u: list[float], v: list[float]) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


def _unit(u: list[float]) -> list[float]:
    length = math.hypot(*u) or 1.0
    return [u[0] / length, u[1] / length, u[2] / length]
