"""CPU loops of the sparse convolution. They fuse gather, product and scatter, and skip absent neighbours.

A rulebook's pairs are grouped by block of output rows and then by tap, so that a block's rows and one tap's weights
stay in cache. `starts[block, tap]` to `starts[block, tap + 1]` is one group. The plain version is
`convolve_gathered` in `models/seg/sparse/backends.py`.
"""

import numpy as np

from tercet.models.jit import jit

from .simd import LANES, ROWS, STEPS, add_outer, load, store, tile_rows

BLOCK = 512
RUN = 32  # pairs that the weight gradient takes at a time: it reads their rows often, from the nearest cache


@jit
def list_pairs(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, taps = table.shape
    sources = np.empty((table >= 0).sum() + 1, np.int32)
    targets = np.empty_like(sources)
    starts = np.empty(((count + BLOCK - 1) // BLOCK, taps + 1), np.int64)
    at = 0
    for block in range(len(starts)):
        for tap in range(taps):
            starts[block, tap] = at
            for row in range(block * BLOCK, min(count, (block + 1) * BLOCK)):
                sources[at] = table[row, tap]
                targets[at] = row
                at += table[row, tap] >= 0  # no branch to mispredict
        starts[block, taps] = at
    return sources, targets, starts


@jit
def _paired_lanes(width: int) -> int:
    """Two tiles at once share their reads, if there are registers for both."""
    return width - width % (2 * LANES) if ROWS == 8 else 0


@jit
def add_products(
    starts: np.ndarray, sources: np.ndarray, targets: np.ndarray, x: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """out[target] += x[source] @ weight[tap]. weight is [taps, in, out], and out a multiple of 16."""
    taps, width_in, width_out = weight.shape
    paired = _paired_lanes(width_out)
    for block in range(len(starts)):
        for tap in range(taps):
            end = starts[block, tap + 1]
            for pair in range(starts[block, tap], end, ROWS):
                reads = tile_rows(sources, pair, end - 1, width_in)
                writes = tile_rows(targets, pair, end - 1, width_out)
                for lane in range(0, paired, 2 * LANES):
                    tile, other = load(out, writes, lane), load(out, writes, lane + LANES)
                    for channel in range(width_in):
                        at = (tap * width_in + channel) * width_out + lane
                        tile = add_outer(tile, x, reads, channel, weight, at)
                        other = add_outer(other, x, reads, channel, weight, at + LANES)
                    store(out, writes, lane, tile)
                    store(out, writes, lane + LANES, other)
                for lane in range(paired, width_out, LANES):
                    tile = load(out, writes, lane)
                    for channel in range(width_in):
                        tile = add_outer(tile, x, reads, channel, weight, (tap * width_in + channel) * width_out + lane)
                    store(out, writes, lane, tile)


@jit
def sum_outer_products(
    starts: np.ndarray, sources: np.ndarray, targets: np.ndarray, x: np.ndarray, grad: np.ndarray, taps: int
) -> np.ndarray:
    """The weight gradient [taps, in, out]: sum of outer(x[source], grad[target]). Widths are multiples of 16."""
    width_in = x.shape[1]
    width_out = grad.shape[1]
    total = np.zeros((taps, width_in, width_out), np.float32)
    rows = tile_rows(np.arange(ROWS), 0, ROWS, width_out)
    paired = _paired_lanes(width_out)
    reads, writes = np.empty(RUN, np.int64), np.empty(RUN, np.int64)
    for block in range(len(starts)):
        for tap in range(taps):
            for first in range(starts[block, tap], starts[block, tap + 1], RUN):
                count = min(RUN, starts[block, tap + 1] - first)
                for pair in range(count):
                    reads[pair], writes[pair] = sources[first + pair] * width_in, targets[first + pair] * width_out
                for channel in range(0, width_in, ROWS):
                    corner = (tap * width_in + channel) * width_out
                    for lane in range(0, paired, 2 * LANES):
                        tile = load(total, rows, corner + lane)
                        other = load(total, rows, corner + lane + LANES)
                        for slot in range(np.uint64(count)):
                            read = reads[slot] + channel
                            write = writes[slot] + lane
                            tile = add_outer(tile, x, STEPS, read, grad, write)
                            other = add_outer(other, x, STEPS, read, grad, write + LANES)
                        store(total, rows, corner + lane, tile)
                        store(total, rows, corner + lane + LANES, other)
                    for lane in range(paired, width_out, LANES):
                        tile = load(total, rows, corner + lane)
                        for slot in range(np.uint64(count)):
                            tile = add_outer(tile, x, STEPS, reads[slot] + channel, grad, writes[slot] + lane)
                        store(total, rows, corner + lane, tile)
    return total
