"""Where the objects of a scene stand: apart, against each other, or on top. A map of heights stands in for physics."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from tercet.models.geometry.raster import draw_over

from .config import SimulateConfig
from .props import Prop

CELLS_A_UNIT = 36  # of the map of heights, along a typical object
MOST_CELLS = 600
SETTLING = (0.5, 0.25, 0.1, 0.04)  # deviations of the tilts that a dropped object tries, round by round
TRIES = 10
MOST_TILT = 0.5  # the cosine: an object that would tip further falls off


class Placed(NamedTuple):
    prop: Prop
    label: int
    matrix: np.ndarray  # [3, 3] the prop's points lie at `points @ matrix + offset`
    offset: np.ndarray  # [3]
    heading: float

    @property
    def vertices(self) -> np.ndarray:
        return self.prop.vertices @ self.matrix + self.offset


class Heights:
    """The top of everything so far, over a square about the origin. The surface is z = 0."""

    def __init__(self, radius: float, unit: float) -> None:
        self.side = min(int(2 * radius / unit * CELLS_A_UNIT) + 2, MOST_CELLS)
        self.radius = radius
        self.cell = 2 * radius / (self.side - 1)
        self.tops = np.zeros((self.side, self.side), np.float32)

    def add(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        draw_over(self.tops, np.column_stack([self._pixels(vertices), vertices[:, 2]])[faces])

    def lift(self, points: np.ndarray) -> np.ndarray:
        """By how much each set of points [..., K, 3] must rise to lie on top."""
        cells = self._pixels(points).astype(np.int64).clip(0, self.side - 1)
        return (self.tops[cells[..., 1], cells[..., 0]] - points[..., 2]).max(-1)

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return (points[..., :2] + self.radius) / self.cell + 0.5


def arrange(
    props: list[tuple[Prop, int]],
    config: SimulateConfig,
    unit: float,
    bin_side: float | None,
    azimuth: float,
    rng: np.random.Generator,
) -> list[Placed]:
    """`unit` is a typical object's longest side. In a bin, whose inside is a square, all of them are dropped.

    Those that stand apart often do so towards `azimuth`, the camera's side, where they cut others in two.
    """
    shapes: list[np.ndarray] = []
    for number, (prop, _) in enumerate(props):
        twin = number and prop is props[number - 1][0]
        shapes.append(shapes[-1] if twin and rng.random() < 0.7 else _resting_shape(prop, config, rng))
    spans = [np.ptp(prop.outline @ shape, axis=0) for (prop, _), shape in zip(props, shapes, strict=True)]
    longest = float(np.max(spans))
    heights, tidy = Heights(longest * (1.5 + 0.6 * np.sqrt(len(props))), unit), rng.random()
    placed: list[Placed] = []
    for number in np.argsort([-span[:2].prod() * rng.lognormal(0, 0.7) for span in spans]):  # large ones first, mostly
        (prop, label), way = props[number], rng.random()
        anchor = placed[rng.integers(len(placed))] if placed else None
        heading = rng.uniform(0, 2 * np.pi)
        in_line = anchor is not None and rng.random() < 0.7 * tidy  # people set boxes down square to each other
        if anchor is not None and in_line:
            heading = anchor.heading + rng.integers(4) * np.pi / 2 + rng.normal(0, 0.04)
        matrix = shapes[number] @ turn_about_z(heading)
        points, pose = prop.outline @ matrix, None
        if bin_side is not None:
            room = (bin_side - np.ptp(points[:, :2], axis=0)).clip(0) / 2
            spots = rng.uniform(-room, room, (6, 2)) - (points.min(0) + points.max(0))[:2] / 2
            spot = min(spots, key=lambda spot: _above(points, spot, heights)[2])  # it would slide off a heap
            pose = _drop(points, spot, heights, rng) or (np.eye(3), _above(points, spot, heights))
        elif anchor is None:
            pose = np.eye(3), _above(points, np.zeros(2), heights)
        elif way < config.stacked:
            extent = np.ptp(anchor.prop.outline @ anchor.matrix, axis=0)[:2]
            pose = _drop(points, anchor.offset[:2] + rng.normal(0, 0.4 * (1.1 - tidy), 2) * extent, heights, rng)
            pose = pose if pose is not None and pose[1][2] < 1.1 * longest else None
        if pose is None:
            assert anchor is not None
            along = anchor.heading + rng.integers(4) * np.pi / 2 if in_line else rng.uniform(0, 2 * np.pi)
            gap = 0.0 if way < config.stacked + config.touching else unit * rng.uniform(0.05, 0.6)
            along = azimuth + rng.normal(0, 0.15) if gap and rng.random() < 0.6 else along
            start = anchor.offset[:2] + rng.normal(0, 0.15 * unit, 2)
            if (offset := _slide(points, start, turn_about_z(along)[0], gap, heights)) is None:
                continue  # no room in that direction
            pose = np.eye(3), offset
        placed.append(Placed(prop, label, matrix @ pose[0], pose[1], heading))
        heights.add(placed[-1].vertices, prop.faces)
    return placed


def _resting_shape(prop: Prop, config: SimulateConfig, rng: np.random.Generator) -> np.ndarray:
    """[3, 3]: sizes it, and lays it on one of its sides."""
    sizes = np.full(3, prop.size)
    if config.size is not None:
        sizes = 1 + config.stretch * rng.uniform(-1, 1, 3)
        sizes[1] = sizes[0] if rng.random() < 0.6 else sizes[1]  # round things stay round
        sizes *= np.exp(rng.uniform(*np.log(config.size))) / (np.ptp(prop.vertices, axis=0) * sizes).max()
    if rng.random() < config.upright:
        return np.diag(sizes)
    # Dropped, a box lands flat. People also set it on a narrow side, where that is firm enough.
    chances = prop.chances if rng.random() < 0.5 else prop.chances.clip(max=0.02)
    down = prop.downs[rng.choice(len(chances), p=chances / chances.sum())] / sizes
    down /= np.linalg.norm(down)
    hint = np.eye(3)[np.abs(down).argmin()]  # keeps a box's edges along x and y
    x = hint - down * (hint @ down)
    x /= np.linalg.norm(x)
    return sizes[:, None] * np.stack([x, np.cross(x, down), -down], 1)


def _above(points: np.ndarray, spot: np.ndarray, heights: Heights) -> np.ndarray:
    return np.append(spot, heights.lift(points + np.append(spot, 0)))


def _drop(
    points: np.ndarray, spot: np.ndarray, heights: Heights, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """The tilt and the offset at which its centre comes lowest over `spot`. None if it would topple."""
    tilt, lowest = np.eye(3), _above(points, spot, heights)[2] - heights.cell  # a smaller gain is the map's rounding
    for deviation in SETTLING:
        tilts = tilt @ Rotation.from_rotvec(rng.normal(0, deviation, (TRIES, 3)) * (1, 1, 0)).as_matrix()
        lifts = heights.lift(points @ tilts + np.append(spot, 0))
        if lifts.min() < lowest:
            tilt, lowest = tilts[lifts.argmin()], lifts.min()
    return (tilt, _above(points @ tilt, spot, heights)) if tilt[2, 2] > MOST_TILT else None


def _slide(
    points: np.ndarray, start: np.ndarray, direction: np.ndarray, gap: float, heights: Heights
) -> np.ndarray | None:
    """The offset at which it first stands free on the surface, going out from `start`, and `gap` further."""
    origin, reach = np.append(start, -points[:, 2].min()), np.abs(points[:, :2]).max()

    def first_free(distances: np.ndarray) -> float | None:
        offsets = origin + distances[:, None] * direction
        free = heights.lift(points + offsets[:, None]) < heights.cell / 4
        free &= np.abs(offsets[:, :2]).max(1) + reach < heights.radius
        return float(distances[free.argmax()]) if free.any() else None

    stride = 8 * heights.cell
    if (distance := first_free(np.arange(0, heights.radius, stride))) is None:
        return None
    distance = first_free(distance + np.linspace(-stride, 0, 12)) or distance
    return origin + (first_free(np.array([distance + gap])) or distance) * direction


def turn_about_z(angle: float) -> np.ndarray:
    """[3, 3], applied from the right."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
