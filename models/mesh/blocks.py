"""Spatial searches on points that are sorted into small blocks, laid out so that the loops vectorise."""

import numpy as np

from ..jit import jit, kernel
from .vectors import Vector, cross, dot, minus, narrow, unit

BLOCK = 16  # points that share a bounding box


def block_boxes(points: np.ndarray) -> np.ndarray:
    """[6, N / BLOCK]: the centre and half-size of each block's box."""
    firsts = np.arange(0, len(points), BLOCK)
    low, high = np.minimum.reduceat(points, firsts), np.maximum.reduceat(points, firsts)
    return np.ascontiguousarray(np.hstack([low + high, high - low]).T / 2, np.float32)


@kernel
def blocks_near(boxes: np.ndarray, a: Vector, b: Vector, c: Vector, reach: float, found: np.ndarray) -> int:
    """Fill `found` with the blocks that may hold a point within `reach` of the triangle; return how many."""
    low = min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2])
    high = max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2])
    middle = narrow(((low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2))
    half = narrow((high[0] - middle[0] + reach, high[1] - middle[1] + reach, high[2] - middle[2] + reach))
    normal = narrow(unit(cross(minus(b, a), minus(c, a))))
    level, margin = dot(normal, narrow(a)), np.float32(reach)
    for block in range(boxes.shape[1]):
        x, y, z = boxes[0, block], boxes[1, block], boxes[2, block]
        dx, dy, dz = boxes[3, block], boxes[4, block], boxes[5, block]
        found[block] = (
            (abs(x - middle[0]) <= half[0] + dx)
            & (abs(y - middle[1]) <= half[1] + dy)
            & (abs(z - middle[2]) <= half[2] + dz)
            & (
                abs(dot(normal, (x, y, z)) - level)
                <= abs(normal[0]) * dx + abs(normal[1]) * dy + abs(normal[2]) * dz + margin
            )
        )
    count = 0
    for block in range(boxes.shape[1]):
        hit = found[block]
        found[count] = block
        count += hit
    return count


@kernel
def cheapest(costs: np.ndarray, best: np.ndarray) -> int:
    """Fill `best` with the indices of the lowest finite costs, in order; return how many there are."""
    size, bound = 0, np.inf
    for index in range(len(costs)):
        if costs[index] < bound:
            size = min(size + 1, len(best))
            slot = size - 1
            while slot > 0 and costs[best[slot - 1]] > costs[index]:
                best[slot], slot = best[slot - 1], slot - 1
            best[slot] = index
            if size == len(best):
                bound = costs[best[size - 1]]
    return size


@jit
def nearest_neighbours(points: np.ndarray, boxes: np.ndarray, k: int) -> np.ndarray:
    """[N, k], nearest first, itself included. Only the closest blocks are searched, which misses very few."""
    neighbours = np.empty((len(points), k), np.int64)
    gaps, close = np.empty(boxes.shape[1]), np.empty(k + 4, np.int64)
    columns = np.empty((3, len(close) * BLOCK), np.float32)
    ids, squared = np.empty(len(close) * BLOCK, np.int64), np.empty(len(close) * BLOCK, np.float32)
    inside, inside_squared = np.empty(len(ids), np.int64), np.empty(len(ids), np.float32)
    for block in range(len(gaps)):
        gaps[:] = 0
        for axis in range(3):
            for other in range(len(gaps)):
                apart = abs(boxes[axis, other] - boxes[axis, block])
                gaps[other] += max(apart - boxes[3 + axis, other] - boxes[3 + axis, block], 0) ** 2 + 0.01 * apart**2
        count = 0
        for other in close[: cheapest(gaps, close)]:
            for point in range(other * BLOCK, min((other + 1) * BLOCK, len(points))):
                columns[0, count], columns[1, count], columns[2, count] = (
                    points[point, 0],
                    points[point, 1],
                    points[point, 2],
                )
                ids[count], count = point, count + 1
        bound = np.float32(1.0)
        for point in range(block * BLOCK, min((block + 1) * BLOCK, len(points))):
            x, y, z = narrow((points[point, 0], points[point, 1], points[point, 2]))
            for j in range(count):
                offset = columns[0, j] - x, columns[1, j] - y, columns[2, j] - z
                squared[j] = dot(offset, offset)
            size = 0
            while size < k:  # the last point's radius is a good guess, and leaves few to sort
                size = 0
                for j in range(count):
                    inside[size], inside_squared[size] = ids[j], squared[j]
                    size += squared[j] <= bound
                bound *= np.float32(2)
            for j in range(size):  # ranking by counting has no branch to mispredict
                rank = 0
                for other in range(size):
                    rank += (inside_squared[other] < inside_squared[j]) | (
                        (inside_squared[other] == inside_squared[j]) & (other < j)
                    )
                if rank < k:
                    neighbours[point, rank] = inside[j]
                if rank == k - 1:
                    bound = inside_squared[j] * np.float32(1.5) + np.float32(1e-6)
    return neighbours
