"""The walls and the floor of a level scan, as a few flat solids. Lengths are in metres, and the floor is z = 0."""

from typing import NamedTuple

import numpy as np
from manifold3d import CrossSection, Manifold
from scipy import ndimage
from scipy.spatial import cKDTree
from skimage.measure import find_contours

from .convex import as_mesh
from .triangles import Mesh, convex_hull
from .voxels import group_means, thin

CELL = 0.05  # of the plan, in which walls are looked for
LEAST_HEIGHT = 0.4  # of wall over a cell: less is a skirting board, or a mistake
ON_LINE = 0.06
IN_WALL = 0.2  # frames, ledges and recessed windows are within this of their wall
ALONG = np.cos(np.radians(25))
WIDEST_GAP = 1.0  # within one wall: a doorway, or the shadow of a wardrobe
SHORTEST = 0.3
CORNER_REACH = 0.35  # by which a wall's end is moved to meet another wall
TRIALS = 120
THICKNESS = 0.05
FLOOR_CELL = 0.05
FLOOR_GAP = 0.5  # narrower gaps in the floor are shadows


class Wall(NamedTuple):
    """The room is on its left, going from `start` to `end`."""

    start: np.ndarray  # [2]
    end: np.ndarray  # [2]
    height: float

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.end - self.start))

    @property
    def along(self) -> np.ndarray:
        return (self.end - self.start) / self.length

    @property
    def inwards(self) -> np.ndarray:
        return _left_of(self.along)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """[N]: which of `points` [N, 3] are near enough to be part of it."""
        along, across = ((points[:, :2] - self.start) @ np.stack([self.along, self.inwards], 1)).T
        return (np.abs(across) < IN_WALL) & (along > 0) & (along < self.length)

    def mesh(self) -> Mesh:
        behind = -THICKNESS * self.inwards
        corners = np.array([self.start, self.end, self.end + behind, self.start + behind])
        return convex_hull(np.vstack([np.insert(corners, 2, z, axis=1) for z in (0, self.height)]))


def find_walls(points: np.ndarray, inside: np.ndarray) -> list[Wall]:
    """Longest first, from the `points` [N, 3] on walls. `inside` [M, 2] are places in the rooms."""
    if not len(points):
        return []
    places, areas, tops = _columns(points)
    if len(places) < SHORTEST / CELL:
        return []
    directions = _directions(places)
    rng = np.random.default_rng(0)
    walls = []
    free = np.arange(len(places))
    while len(free) >= SHORTEST / CELL:
        run, centre, along = _best_run(places[free], directions[free], areas[free], rng)
        reach = (places[free] - centre) @ along
        start, end = reach[run].min() - CELL / 2, reach[run].max() + CELL / 2
        taken = np.zeros(len(free), bool)
        taken[run] = True
        if end - start >= SHORTEST and len(run) >= SHORTEST / CELL:
            height = float(np.quantile(tops[free[run]], 0.8))
            walls.append(Wall(centre + start * along, centre + end * along, height))
            taken |= walls[-1].holds(places[free])
        free = free[~taken]
    rooms = cKDTree(inside) if len(inside) else None
    walls = [_facing_in(wall, rooms) for wall in _cornered(walls)]
    return sorted(walls, key=lambda wall: -wall.length)


def floor_slab(places: np.ndarray, walls: list[Wall]) -> Mesh:
    """Under `places` [N, 2] and out to the `walls`, with the holes and the shadows between them filled."""
    along_walls = [np.linspace(wall.start, wall.end, int(2 * wall.length / FLOOR_CELL) + 2) for wall in walls]
    # Its cells lie square to the longest wall, so that most of its edges come out straight.
    turn = np.stack([walls[0].along, walls[0].inwards], 1) if walls else np.eye(2)
    places = np.concatenate([places, *along_walls]) @ turn
    rim = int(FLOOR_GAP / FLOOR_CELL)
    low = places.min(0) - rim * FLOOR_CELL
    cells = ((places - low) / FLOOR_CELL).astype(np.int64)
    taken = np.zeros(cells.max(0) + rim + 1, bool)
    taken[tuple(cells.T)] = True
    taken = ndimage.minimum_filter(ndimage.binary_fill_holes(ndimage.maximum_filter(taken, rim + 1)), rim + 1)
    opened = ndimage.binary_opening(taken, np.ones((5, 5)))  # a wall that stands alone has no floor
    contours = find_contours(opened if opened.any() else taken, 0.5, positive_orientation="high")  # anticlockwise
    rings = [(ring[:-1] + 0.5) * FLOOR_CELL + low for ring in contours]
    outline = CrossSection([ring @ turn.T for ring in rings]).simplify(1.2 * FLOOR_CELL)
    if outline.is_empty():
        outline = CrossSection.hull_points(np.concatenate(rings) @ turn.T)
    return as_mesh(Manifold.extrude(outline, THICKNESS).translate((0, 0, -THICKNESS)))


def footprint(points: np.ndarray) -> np.ndarray:
    """[4, 2]: the corners of the smallest rectangle round `points` [N, 3] from above. Its first side is the longer."""
    angles = np.radians(np.arange(0, 180, 1.0))
    reaches = points[:, :2] @ np.array([np.cos(angles), np.sin(angles)])
    low = reaches.min(0)
    high = reaches.max(0)
    sides = high - low
    first = int((sides[:90] * sides[90:]).argmin())
    axes = [first, first + 90] if sides[first] >= sides[first + 90] else [first + 90, first]
    shares = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return (low[axes] + shares * sides[axes]) @ np.stack([np.cos(angles[axes]), np.sin(angles[axes])], 1)


def _columns(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each cell of the plan with enough wall over it: its place [K, 2], that wall's area, and its top."""
    points = points[thin(points, CELL)[0]]
    kept, column = thin(points * (1, 1, 0), CELL)
    heights = np.bincount(column) * CELL
    tops = np.zeros(len(kept))
    np.maximum.at(tops, column, points[:, 2])
    is_tall = heights >= LEAST_HEIGHT
    return group_means(points, column, len(kept))[is_tall, :2], CELL * heights[is_tall], tops[is_tall]


def _directions(places: np.ndarray) -> np.ndarray:
    """[K, 2]: the way in which each one's neighbours run."""
    near = places[cKDTree(places).query(places, min(9, len(places)))[1]]
    near = near - near.mean(1, keepdims=True)
    return np.linalg.eigh(np.einsum("kni,knj->kij", near, near))[1][:, :, 1]


def _best_run(
    places: np.ndarray, directions: np.ndarray, areas: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the largest unbroken stretch along one line, and that line's centre and direction."""
    trials = rng.integers(len(places), size=TRIALS)
    normals = _left_of(directions[trials])
    distances = np.abs(normals @ places.T - (normals * places[trials]).sum(1, keepdims=True))
    on_line = (distances < ON_LINE) & (np.abs(directions[trials] @ directions.T) > ALONG)
    best = trials[(on_line @ areas).argmax()]
    centre = places[best]
    along = directions[best]
    run = np.array([best])
    for _ in range(3):
        rows = np.flatnonzero(
            (np.abs((places - centre) @ _left_of(along)) < ON_LINE) & (np.abs(directions @ along) > ALONG)
        )
        if len(rows) < 2:
            break
        rows = rows[np.argsort(places[rows] @ along)]
        breaks = np.flatnonzero(np.diff(places[rows] @ along) > WIDEST_GAP) + 1
        run = max(np.split(rows, breaks), key=lambda part: areas[part].sum())
        centre = np.average(places[run], axis=0, weights=areas[run])
        if len(run) > 2:
            along = np.linalg.eigh(np.cov(places[run].T, aweights=areas[run]))[1][:, 1]
    return run, centre, along


def _cornered(walls: list[Wall]) -> list[Wall]:
    """Each end that is near its crossing with another wall is moved there."""
    if not walls:
        return walls
    starts = np.array([wall.start for wall in walls])
    alongs = np.array([wall.along for wall in walls])
    lengths = np.array([wall.length for wall in walls])
    moved = []
    for wall in walls:
        sines = _left_of(alongs) @ wall.along
        is_across = np.abs(sines) > 0.3
        crossings = (_left_of(alongs) * (starts - wall.start)).sum(1) / np.where(is_across, sines, 1)
        on_other = ((wall.start + crossings[:, None] * wall.along - starts) * alongs).sum(1)
        crossings = crossings[is_across & (on_other > -CORNER_REACH) & (on_other < lengths + CORNER_REACH)]
        ends = []
        for end in (0.0, wall.length):
            near = crossings[np.abs(crossings - end) < min(CORNER_REACH, 0.45 * wall.length)]
            ends.append(wall.start + wall.along * (near[np.abs(near - end).argmin()] if len(near) else end))
        moved.append(Wall(ends[0], ends[1], wall.height))
    return moved


def _facing_in(wall: Wall, rooms: cKDTree | None) -> Wall:
    if rooms is None:
        return wall
    places = np.linspace(wall.start, wall.end, 7)[1:-1]
    left, right = (rooms.query(places + side * 0.5 * wall.inwards)[0].sum() for side in (1, -1))
    return wall if left <= right else Wall(wall.end, wall.start, wall.height)


def _left_of(directions: np.ndarray) -> np.ndarray:
    return directions[..., ::-1] * (-1, 1)
