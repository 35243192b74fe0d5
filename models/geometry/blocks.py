"""Spatial searches on points that are sorted into small blocks, laid out so that the loops vectorise."""

import numpy as np

from tercet.models.jit import jit, kernel
from tercet.models.kernels.lanes import LANES, TAGS, Lanes, bits, load, load_vectors, spread, store, tagged, where

from .vectors import Vector, cross, dot, minus, unit

BLOCK = LANES  # points that share a bounding box
FAR = 1e6  # where the points and boxes lie that fill the last lanes


def as_columns(rows: np.ndarray) -> np.ndarray:
    """[N, C] -> [C, N] in float32, filled up to whole lanes."""
    columns = np.full((rows.shape[1], len(rows) + -len(rows) % LANES), FAR, np.float32)
    columns[:, : len(rows)] = rows.T
    return columns


def block_boxes(points: np.ndarray) -> np.ndarray:
    """[6, N / BLOCK, filled up]: the centre and half-size of each block's box."""
    firsts = np.arange(0, len(points), BLOCK)
    low = np.minimum.reduceat(points, firsts)
    high = np.maximum.reduceat(points, firsts)
    boxes = as_columns(np.hstack([low + high, high - low]) / 2)
    boxes[3:, len(firsts) :] = 0
    return boxes


@kernel
def _extent(half: tuple[Lanes, Lanes, Lanes], direction: Vector) -> Lanes:
    """How far boxes reach from their centres in a direction."""
    return dot(half, (abs(direction[0]), abs(direction[1]), abs(direction[2])))


@kernel
def blocks_near(boxes: np.ndarray, a: Vector, b: Vector, c: Vector, reach: float, found: np.ndarray) -> int:
    """Fill `found` with the blocks that may hold a point within `reach` of the triangle; return how many."""
    low = min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2])
    high = max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2])
    middle = (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2
    room = high[0] - middle[0] + reach, high[1] - middle[1] + reach, high[2] - middle[2] + reach
    up = unit(cross(minus(b, a), minus(c, a)))
    inward = cross(up, unit(minus(c, b))), cross(up, unit(minus(a, c))), cross(up, unit(minus(b, a)))
    count = 0
    for first in range(0, boxes.shape[1], LANES):
        centre = load_vectors(boxes, 0, first)
        half = load_vectors(boxes, 3, first)
        x, y, z = minus(centre, middle)
        near = (abs(x) < half[0] + room[0]) & (abs(y) < half[1] + room[1]) & (abs(z) < half[2] + room[2])
        if not bits(near):
            continue
        from_a, from_c = minus(centre, a), minus(centre, c)
        hits = bits(
            near
            & (abs(dot(from_a, up)) - _extent(half, up) < reach)
            & (dot(from_c, inward[0]) + _extent(half, inward[0]) > -reach)
            & (dot(from_c, inward[1]) + _extent(half, inward[1]) > -reach)
            & (dot(from_a, inward[2]) + _extent(half, inward[2]) > -reach)
        )
        for lane in range(LANES if hits else 0):  # no branch to mispredict
            found[count] = first + lane
            count += hits >> lane & 1
    return count


@kernel
def cheapest(costs: np.ndarray, best: np.ndarray, bound: float = np.inf) -> int:
    """Fill `best` with the indices of the lowest costs below `bound`, in order; return how many there are."""
    size = 0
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


def nearest_neighbours(points: np.ndarray, boxes: np.ndarray, k: int) -> np.ndarray:
    """[N, k], nearest first, itself included. Only the closest blocks are searched, which misses very few."""
    return _nearest_neighbours(as_columns(points), boxes, len(points), k)[: len(points)]


@jit
def _nearest_neighbours(columns: np.ndarray, boxes: np.ndarray, size: int, k: int) -> np.ndarray:
    neighbours = np.empty((columns.shape[1], k), np.int64)
    gaps = np.empty(boxes.shape[1], np.float32)
    close = np.empty(min(k + 4, TAGS // BLOCK), np.int64)
    squares = np.empty((k, LANES), np.float32)
    tags = squares.view(np.int32)
    for block in range(columns.shape[1] // BLOCK):
        searched = close[: _closest_blocks(boxes, block, columns.shape[1] // BLOCK, gaps, close)]
        squares[:] = np.inf
        _rank_points(columns, size, block, searched, squares)
        for lane in range(LANES):
            for rank in range(k):
                slot = tags[rank, lane] % TAGS
                neighbours[block * BLOCK + lane, rank] = close[slot // BLOCK] * BLOCK + slot % BLOCK
    return neighbours


@kernel
def _closest_blocks(boxes: np.ndarray, block: int, blocks: int, gaps: np.ndarray, close: np.ndarray) -> int:
    for first in range(0, len(gaps), LANES):
        gap = spread(0)
        for axis in range(3):
            apart = abs(load(boxes, axis * len(gaps) + first) - boxes[axis, block])
            clear = apart - load(boxes, (3 + axis) * len(gaps) + first) - boxes[3 + axis, block]
            gap = gap + where(clear > 0, clear * clear, 0) + 0.01 * apart * apart
        store(gaps, first, gap)
    # Blocks that follow each other lie close, so any few of them give a bound that leaves little to sort.
    first = max(min(block - len(close) // 2, blocks - len(close)), 0)
    bound = 0.0
    for other in range(first, min(first + len(close), blocks)):
        bound = max(bound, 1.001 * gaps[other] + 1e-9)
    return cheapest(gaps[:blocks], close, bound)


@kernel
def _rank_points(columns: np.ndarray, size: int, block: int, searched: np.ndarray, squares: np.ndarray) -> None:
    """An insertion sort in each lane, for one point of the block. Tags count through the `searched` blocks' points."""
    own = load_vectors(columns, 0, block * BLOCK)
    last = (len(squares) - 1) * LANES
    for place, other in enumerate(searched):
        for lane in range(min(BLOCK, size - other * BLOCK)):
            point = np.uint64(other * BLOCK + lane)  # unsigned: no wrap-around test
            offset = minus(own, (columns[0, point], columns[1, point], columns[2, point]))
            square = tagged(dot(offset, offset) + 1e-30, place * BLOCK + lane)  # never denormal
            if bits(square < load(squares, last)):
                for at in range(0, last + 1, LANES):
                    held = load(squares, at)
                    store(squares, at, where(square < held, square, held))
                    square = where(square > held, square, held)
