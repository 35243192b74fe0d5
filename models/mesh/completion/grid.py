"""What the completion network is shown: a grid round the seen points, and what is known of each of its cells."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.raster import rasterise_points

CHANNELS = 9
FACTS = 5
# Each side of the box is the seen extent with this much more, so flat and long things get finer cells across.
GROWTH = 1.1
ROOM = 0.42  # of the longest extent: enough for the far half of a ball, and for what a neighbour hides
HEADINGS = np.radians(np.arange(0, 90, 1.5))
OUTLINE_POINTS = 1500  # that the heading is found from
DEPTH_PIXELS = 64  # across the box, in the depth image that shows where space is free
MOST_CAMERAS = 8


@dataclass
class Surroundings:
    """What may be known beside an object's own points, in their coordinates. y is up."""

    support: float | None = None  # the height of the plane that it stands on
    cameras: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # [K, 3] where they stood
    others: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # [M, 3] the scan's other points


class Box(NamedTuple):
    """Places in the box run from -1 to 1 on each axis: `(points - centre) @ matrix`."""

    centre: np.ndarray  # [3]
    turn: np.ndarray  # [3, 3] about y
    halves: np.ndarray  # [3] half of each side

    @classmethod
    def around(cls, points: np.ndarray, support: float | None = None) -> "Box":
        turn = _tightest_turn(points[:: len(points) // OUTLINE_POINTS + 1])
        turned = points @ turn
        low, high = turned.min(0), turned.max(0)
        if support is not None:  # a support far below holds something else, on which this stands
            low[1] = np.clip(support, low[1] - (high - low).max(), low[1])
        return cls((low + high) / 2 @ turn.T, turn, (GROWTH * (high - low) + ROOM * (high - low).max()) / 2)

    @property
    def matrix(self) -> np.ndarray:
        return self.turn / self.halves

    def to_places(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.matrix

    def to_points(self, places: np.ndarray) -> np.ndarray:
        return places @ (self.turn * self.halves).T + self.centre


def describe(points: np.ndarray, around: Surroundings, box: Box, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The grid, float32 [cells, cells, cells, CHANNELS], and FACTS numbers about the scan as a whole."""
    grid = np.zeros((cells**3, CHANNELS), np.float32)
    index, offsets = _cells_of(box.to_places(points), cells)
    counts = np.bincount(index, minlength=cells**3)
    filled = np.flatnonzero(counts)
    grid[filled, 0] = 1
    grid[filled, 1] = np.tanh(counts[filled] / counts[filled].mean())
    for axis in range(3):  # where in its cell the surface lies
        grid[filled, 2 + axis] = 2 * np.bincount(index, offsets[:, axis], cells**3)[filled] / counts[filled]

    cell = 2 * box.halves / cells
    if around.support is not None:
        heights = cell_centres(cells)[:, 1] * box.halves[1] + box.centre[1] - around.support
        grid[:, 6] = np.clip(heights / (2 * cell[1]), -1, 1)
    cameras = around.cameras[:: -(-len(around.cameras) // MOST_CAMERAS) or 1]
    if len(cameras):  # training shows the other points only together with their cameras
        grid[_cells_of(box.to_places(around.others), cells)[0], 5] = 1
        grid[:, 7], grid[:, 8] = _free_and_shadowed(points, around.others, cameras, box, cells)

    proportions = np.log(box.halves[[1, 2]] / box.halves[0])
    density = np.log(len(points) / len(filled)) / 2
    facts = [*proportions, min(density, 1.0), around.support is not None, len(cameras) > 0]
    return grid.reshape(cells, cells, cells, CHANNELS), np.array(facts, np.float32)


@cache
def cell_centres(cells: int) -> np.ndarray:
    """[cells^3, 3] as places."""
    return (np.indices((cells,) * 3).reshape(3, -1).T + 0.5) * (2 / cells) - 1


def _cells_of(places: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat cell of each place inside the box, and its offset from that cell's centre, in cells."""
    inside = (places[np.einsum("nc->n", (np.abs(places) >= 1).astype(np.int8)) == 0] + 1) * (cells / 2)
    whole = inside.astype(np.int64).clip(max=cells - 1)
    return whole @ (cells * cells, cells, 1), inside - whole - 0.5


def _tightest_turn(points: np.ndarray) -> np.ndarray:
    """The turn about y that gives the least footprint, with its longer side along x. It squares a box up."""
    cos, sin = np.cos(HEADINGS), np.sin(HEADINGS)
    flat = points[:, [0, 2]].T
    along, across = (np.ptp(np.stack(axis, 1) @ flat, axis=1) for axis in ((cos, sin), (-sin, cos)))
    best = (along * across).argmin()
    angle = HEADINGS[best] + (np.pi / 2 if across[best] > along[best] else 0)
    return np.array([[np.cos(angle), 0, -np.sin(angle)], [0, 1, 0], [np.sin(angle), 0, np.cos(angle)]])


def _free_and_shadowed(
    points: np.ndarray, others: np.ndarray, cameras: np.ndarray, box: Box, cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """[cells^3] each: whether some camera saw through a cell, and the share of those from which the object hides it."""
    everything = np.concatenate([points, others])
    centres = box.to_points(cell_centres(cells))
    margin = 2 * float(box.halves.mean()) / cells
    free, shadowed = np.zeros((2, cells**3), np.float32)
    for position in cameras:
        camera = Pinhole.framing(position, box.centre, 1.2 * float(box.halves.max()), DEPTH_PIXELS)
        pixels = camera.project(everything)
        pixels[pixels[:, 2] <= 0, :2] = -DEPTH_PIXELS  # behind the camera
        owners = rasterise_points(pixels, camera.shape)
        # Each point speaks for its neighbours too, or what lies behind would show between the points.
        depths = ndimage.minimum_filter(np.where(owners >= 0, 1 / pixels[owners, 2], np.inf), 3)
        is_own = ndimage.binary_closing((owners >= 0) & (owners < len(points)), np.ones((3, 3)))
        # A ray without a return says nothing: it may have met a dark surface, or its point was cropped away.
        depths = np.pad(np.where(np.isinf(depths), 0, depths), 1).ravel()
        x, y, nearness = camera.project(centres).T
        column, row = ((along + 1).clip(0, DEPTH_PIXELS + 1).astype(np.int64) for along in (x, y))
        pixel = (row * (DEPTH_PIXELS + 2) + column) * (nearness > 0)
        clearance = (depths[pixel] - np.abs(1 / nearness)) / margin
        free = np.maximum(free, (clearance - 0.5).clip(0, 1))
        shadowed += np.pad(is_own, 1).ravel()[pixel] & (clearance < 0)
    return free, shadowed / len(cameras)
