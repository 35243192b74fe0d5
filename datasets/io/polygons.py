"""Polygons to triangles. A fan is wrong for a concave polygon, so those are cut ear by ear."""

import numpy as np

from tercet.common.errors import DataError
from tercet.models.jit import jit

from .geometry import MAX_POLYGON_CORNERS


def triangulate(points: np.ndarray, corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`corners` holds the vertex indices of all polygons in a row, `counts` their lengths. Returns [F, 3].

    A polygon of n corners gives n - 2 triangles of its own winding; one of fewer than 3 gives none.
    """
    if len(corners) and (corners.min() < 0 or corners.max() >= len(points)):
        raise DataError(
            f"a face uses a vertex that is not among the file's {len(points):,}; "
            "it is truncated or damaged, so export it again"
        )
    if (counts == 3).all():
        return corners.reshape(-1, 3)
    if counts.max() > MAX_POLYGON_CORNERS:
        raise DataError(f"a polygon has over {MAX_POLYGON_CORNERS:,} corners; triangulate the mesh on export")
    faces = np.empty((np.maximum(counts - 2, 0).sum(), 3), np.int64)
    _triangulate(np.array(points, np.float64, order="C"), np.array(corners), np.array(counts), faces)
    return faces


def triangle_corners(points: np.ndarray, corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[F, 3]: where in `corners` each corner of `triangulate`'s triangles stands."""
    return triangulate(points[corners], np.arange(len(corners)), counts)


@jit
def _triangulate(points: np.ndarray, corners: np.ndarray, counts: np.ndarray, faces: np.ndarray) -> None:
    start = done = 0
    for count in counts:
        if count >= 3:
            ring = corners[start : start + count]
            _clip_ears(_flatten(points, ring), ring, faces[done : done + count - 2])
            done += count - 2
        start += count


@jit
def _flatten(points: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """Drop the axis nearest the polygon's normal, so that it runs counter-clockwise in the other two."""
    origin, normal = points[ring[0]], np.zeros(3)
    for i in range(1, len(ring) - 1):
        p, q = points[ring[i]], points[ring[i + 1]]
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            normal[axis] += (p[u] - origin[u]) * (q[v] - origin[v]) - (p[v] - origin[v]) * (q[u] - origin[u])
    axis = 0
    for other in (1, 2):
        if abs(normal[other]) > abs(normal[axis]):
            axis = other
    u, v = (axis + 1) % 3, (axis + 2) % 3
    if normal[axis] < 0:
        u, v = v, u
    flat = np.empty((len(ring), 2))
    for i in range(len(ring)):
        flat[i, 0], flat[i, 1] = points[ring[i], u] - origin[u], points[ring[i], v] - origin[v]
    return flat


@jit
def _turn(flat: np.ndarray, a: int, b: int, c: int) -> float:
    """Positive for a left turn, and exactly 0 where the three are in line up to rounding."""
    left = (flat[b, 0] - flat[a, 0]) * (flat[c, 1] - flat[a, 1])
    right = (flat[b, 1] - flat[a, 1]) * (flat[c, 0] - flat[a, 0])
    return left - right if abs(left - right) > 1e-11 * (abs(left) + abs(right)) else 0.0


@jit
def _coincide(flat: np.ndarray, a: int, b: int) -> bool:
    return flat[a, 0] == flat[b, 0] and flat[a, 1] == flat[b, 1]


@jit
def _is_ear(flat: np.ndarray, after: np.ndarray, a: int, b: int, c: int) -> bool:
    if _coincide(flat, a, b) or _coincide(flat, b, c) or _coincide(flat, a, c):
        return True  # a repeated corner or a spike: cutting it changes no area
    if not _turn(flat, a, b, c) > 0:
        return False
    p = after[c]
    while p != a:
        # The bridge to a hole visits its two ends twice; those copies do not block an ear.
        copy = _coincide(flat, p, a) or _coincide(flat, p, b) or _coincide(flat, p, c)
        if not copy and _turn(flat, a, b, p) >= 0 and _turn(flat, b, c, p) >= 0 and _turn(flat, c, a, p) >= 0:
            return False
        p = after[p]
    return True


@jit
def _clip_ears(flat: np.ndarray, ring: np.ndarray, faces: np.ndarray) -> None:
    count = len(ring)
    before, after = np.empty(count, np.int64), np.empty(count, np.int64)
    for i in range(count):
        before[i], after[i] = (i + count - 1) % count, (i + 1) % count
    b, forced = 1, 0  # starting at corner 1 turns a convex polygon into the usual fan about corner 0
    for face in range(count - 2):
        left = count - face
        if left > 3 and forced < 8:  # an outline that crosses itself may have no ear: stop searching in the end
            for _ in range(left):
                if _is_ear(flat, after, before[b], b, after[b]):
                    break
                b = after[b]
            else:
                forced += 1
        a, c = before[b], after[b]
        faces[face, 0], faces[face, 1], faces[face, 2] = ring[a], ring[b], ring[c]
        after[a], before[c], b = c, a, c
