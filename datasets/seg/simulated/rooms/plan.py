"""An empty room: its outline, what is let into its walls, and a map of the space that is still free."""

from typing import NamedTuple

import numpy as np
from skimage.measure import points_in_poly

from tercet.models.geometry.triangles import Mesh, joined

from .catalogue import Piece, cuboid

CELL = 0.05  # of the map
OUTSIDE = 9.0  # the height that the map has beyond the walls


class Opening(NamedTuple):
    start: float  # along its wall
    end: float
    bottom: float
    top: float
    depth: float  # into the wall
    back: str | None  # the class of what closes it; None for clear glass


class Wall(NamedTuple):
    """In its own frame it runs along x from 0 to `length`, and the room lies towards -y."""

    origin: np.ndarray  # [2]
    heading: float
    length: float
    openings: list[Opening]

    def holding(self, pieces: list[Piece]) -> list[Piece]:
        """From its own frame to the room's."""
        return [piece.moved(self.origin[0], self.origin[1], heading=self.heading) for piece in pieces]

    def is_blank(self, start: float, end: float) -> bool:
        return all(end + 0.05 < other.start or other.end + 0.05 < start for other in self.openings)

    def pieces(self, height: float) -> list[Piece]:
        sheets = []
        backs = []
        reached = 0.0
        for start, end, bottom, top, depth, back in sorted(self.openings, key=lambda opening: opening.start):
            sheets += [
                _sheet(reached, start, 0, height),
                _sheet(start, end, 0, bottom),
                _sheet(start, end, top, height),
            ]
            rim = np.array([[start, 0, bottom], [start, 0, top], [end, 0, top], [end, 0, bottom]])
            reveals = [_quad(rim[i - 1], rim[i], rim[i] + (0, depth, 0), rim[i - 1] + (0, depth, 0)) for i in range(4)]
            sheets += reveals if bottom else reveals[1:]
            if back is not None:
                backs.append(Piece(_sheet(start, end, bottom, top), back).moved(y=depth))
            reached = end
        sheets.append(_sheet(reached, self.length, 0, height))
        return self.holding([Piece(joined(sheets), "wall"), *backs])


class Plan:
    def __init__(self, size: np.ndarray, rng: np.random.Generator) -> None:
        self.size = size
        self.height = rng.uniform(2.3, 3.1) if rng.random() < 0.85 else rng.uniform(3.1, 4)
        corners = _outline(size, rng)
        steps = np.roll(corners, -1, 0) - corners
        self.walls = [
            Wall(corner, float(np.arctan2(y, x)), float(np.hypot(x, y)), [])
            for corner, (x, y) in zip(corners, steps, strict=True)
        ]
        shape = np.ceil(size / CELL).astype(int) + 2
        centres = (np.indices(shape).reshape(2, -1).T - 0.5) * CELL
        self.tops = np.where(points_in_poly(centres, corners), 0.0, OUTSIDE).reshape(shape)  # of what stands there

    def draw_wall(self, length: float, rng: np.random.Generator) -> tuple[Wall, float] | None:
        """A wall, and where on it something so long starts: often in a corner."""
        spare = np.array([wall.length - length for wall in self.walls])
        if spare.max() <= 0:
            return None
        chances = (spare > 0) * (spare + 1)
        number = rng.choice(len(spare), p=chances / chances.sum())
        return self.walls[number], float(spare[number] * np.clip(rng.uniform(-0.25, 1.25), 0.01, 0.99))

    def claim(self, pieces: list[Piece], footprints: list[np.ndarray]) -> bool:
        """Marks the space of `pieces` as taken, unless some of it is. `footprints` are [K, 2] places under each."""
        cells = [
            tuple((places / CELL + 1).astype(int).clip(0, np.array(self.tops.shape) - 1).T) for places in footprints
        ]
        heights = [piece.mesh.vertices[:, 2] for piece in pieces]
        if any(
            self.tops[own].max() > z.min() + 1e-3 or z.max() > self.height
            for own, z in zip(cells, heights, strict=True)
        ):
            return False
        for own, z in zip(cells, heights, strict=True):
            self.tops[own] = np.maximum(self.tops[own], z.max())
        return True

    def shell(self, rng: np.random.Generator) -> list[Piece]:
        """The floor, the ceiling and the walls. The first two reach under and over whatever is let into those."""
        low = -1.5
        right, far = self.size + 1.5
        level = _quad(*np.array([[low, low, 0], [right, low, 0], [right, far, 0], [low, far, 0]]))
        ceiling = [Piece(level, "ceiling").moved(z=self.height)]
        for _ in range(rng.poisson(0.7)):  # beams and ducts
            drop = rng.uniform(0.08, 0.35)
            beam = cuboid("ceiling", self.size[0], rng.uniform(0.15, 0.9), drop)
            ceiling.append(beam.moved(self.size[0] / 2, rng.uniform(0, self.size[1]), self.height - drop))
        if self.height > 2.9 and rng.random() < 0.4:  # under a roof
            eaves = rng.uniform(2.2, 2.6)
            ridge = rng.uniform(0.3, 1) * self.size[1]
            slope = [[low, 0, eaves], [right, 0, eaves], [right, ridge, self.height], [low, ridge, self.height]]
            ceiling.append(Piece(_quad(*np.array(slope)), "ceiling"))
        return [Piece(level, "floor"), *ceiling, *(piece for wall in self.walls for piece in wall.pieces(self.height))]


def footprint(piece: Piece) -> np.ndarray:
    """[K, 2]: places all over its box, a little inside, so that pieces may touch."""
    low = piece.mesh.vertices[:, :2].min(0)
    high = piece.mesh.vertices[:, :2].max(0)
    inset = np.minimum(0.8 * CELL, (high - low) / 2)
    counts = ((high - low) / CELL * 1.5).astype(int) + 1
    along = map(np.linspace, low + inset, high - inset, counts)
    return np.stack(np.meshgrid(*along), -1).reshape(-1, 2)


def _outline(size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[K, 2] clockwise: a rectangle, some of whose corners are cut off or taken out, for a pillar or an L."""
    box = np.array([[0, 0], [0, 1], [1, 1], [1, 0]]) * size
    corners = []
    for number, corner in enumerate(box):
        back = box[number - 1] - corner
        ahead = box[(number + 1) % 4] - corner
        shares = rng.uniform(0.2, 0.45, 2) if rng.random() < 0.4 else rng.uniform(0.05, 0.15, 2)
        before = corner + shares[0] * back
        after = corner + shares[1] * ahead
        shapes = ([corner], [before, before + after - corner, after], [before, after])
        corners += shapes[rng.choice(3, p=[0.7, 0.25, 0.05])]
    return np.array(corners)


def _quad(*corners: np.ndarray) -> Mesh:
    return Mesh(np.array(corners, float), np.array([[0, 1, 2], [0, 2, 3]]))


def _sheet(start: float, end: float, bottom: float, top: float) -> Mesh:
    return _quad(*np.array([[start, 0, bottom], [end, 0, bottom], [end, 0, top], [start, 0, top]]))
