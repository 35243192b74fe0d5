"""Lay charts into a square. xatlas's own packer leaves an oblong of no fixed size, often under 60% full.

Each chart gets to itself every cell of a grid whose centre is within one cell of it. So down to the mipmap in which
a cell is one texel, a chart is filtered almost wholly from its own padding.
"""

import numpy as np

from tercet.models.geometry.raster import rasterise
from tercet.models.jit import kernel

TURNS = np.radians([0, 90, 180, 270])
SHRINKS = (1.0, 0.9, 0.8)  # a chart that finds no room may be made this much smaller than the others
MOST_SQUEEZE = 1.6  # along a chart that is longer than the square
ROUNDS = 6


def pack(corners: np.ndarray, charts: np.ndarray, cells: int) -> np.ndarray | None:
    """`corners` [F, 3, 2], with each face's chart, moved into 0..1; None if the grid is too coarse for so many."""
    members = [np.flatnonzero(charts == chart) for chart in np.unique(charts)]
    members.sort(key=lambda faces: -np.prod(np.ptp(corners[faces], axis=(0, 1)) + 1e-9))
    turns = np.array([[np.cos(TURNS), np.sin(TURNS)], [-np.sin(TURNS), np.cos(TURNS)]]).transpose(2, 0, 1)
    poses = [corners[faces] @ turns[:, None] for faces in members]  # [turns, f, 3, 2] each
    poses = [pose - pose.min((1, 2), keepdims=True) for pose in poses]
    whole, layouts = cells / areas(corners).sum() ** 0.5, []
    fits, fails = 0.4, 1.1  # scales, where 1 would fill the square
    for _ in range(ROUNDS):
        scale = (fits + fails) / 2
        placed = _arrange([pose * scale * whole for pose in poses], cells)
        if placed is None:
            fails = scale
        else:
            fits = scale
            layouts.append(np.concatenate(placed)[np.argsort(np.concatenate(members))] / cells)
    return max(layouts, key=lambda uvs: areas(uvs).sum(), default=None)


def areas(corners: np.ndarray) -> np.ndarray:
    """[F, 3, 2] -> [F]."""
    (ax, ay), (bx, by) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 0]).T
    return np.abs(ax * by - ay * bx) / 2


def _arrange(poses: list[np.ndarray], cells: int) -> list[np.ndarray] | None:
    free, placed = np.tile(np.arange(cells, 0, -1, dtype=np.int32), (cells, 1)), []
    for turned in poses:
        attempts = (_place(free, turned * shrink) for shrink in SHRINKS)
        if (pose := next((pose for pose in attempts if pose is not None), None)) is None:
            return None
        placed.append(pose)
    return placed


def _place(free: np.ndarray, turned: np.ndarray) -> np.ndarray | None:
    """Take the pose and the place that end nearest the top."""
    best, bottom, extents = None, len(free) + 1, turned.max((1, 2))
    squeezes = np.maximum(extents / (len(free) - 2), 1)
    if squeezes.max() > MOST_SQUEEZE:
        return None
    sizes = (extents / squeezes + 2.5).astype(int).tolist()
    for pose, (width, height) in zip(turned / squeezes[:, None, None] + 1, sizes, strict=True):
        runs = _runs(pose, width, height)
        left, top = _first_place(free, runs, width, bottom - height)
        if top >= 0:
            best, bottom = (pose, runs, left, top), top + height
    if best is None:
        return None
    pose, runs, left, top = best
    _occupy(free, runs, left, top)
    return pose + (left, top)


def _runs(pose: np.ndarray, width: int, height: int) -> np.ndarray:
    """[R, 3]: row, first column and length of each stretch of cells that a chart needs, the longest first."""
    corners, mask = np.zeros((len(pose), 3, 3)), np.zeros((height, width + 2), bool)
    corners[..., :2] = pose
    mask[:, 1:-1] = rasterise(corners, (height, width), 1.0) >= 0
    rows, columns = np.nonzero(mask[:, 1:] != mask[:, :-1])
    runs = np.array([rows[::2], columns[::2], columns[1::2] - columns[::2]]).T
    return runs[np.argsort(-runs[:, 2], kind="stable")]


@kernel
def _first_place(free: np.ndarray, runs: np.ndarray, width: int, rows: int) -> tuple[int, int]:
    """`free` holds the number of free cells from each cell to the right, or minus the number of taken ones."""
    for top in range(rows):
        left, run = 0, 0
        while left + width <= len(free):
            room = free[top + runs[run, 0], left + runs[run, 1]]
            if room < runs[run, 2]:
                left, run = left + abs(room), 0
            elif run == len(runs) - 1:
                return left, top
            else:
                run += 1
    return -1, -1


@kernel
def _occupy(free: np.ndarray, runs: np.ndarray, left: int, top: int) -> None:
    for run in range(len(runs)):
        row, start, count = top + runs[run, 0], left + runs[run, 1], 0
        for column in range(len(free) - 1, -1, -1):
            taken = free[row, column] < 0 or start <= column < start + runs[run, 2]
            count = min(count, 0) - 1 if taken else max(count, 0) + 1
            free[row, column] = count
