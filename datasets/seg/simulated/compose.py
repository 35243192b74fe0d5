"""One labelled scan, from objects to points."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tercet.datasets.seg.scene import Scene

from .arrange import Placed, arrange
from .camera import take_picture
from .config import SimulateConfig
from .library import Library

GRID = 8  # squares along the surface, so that those behind a camera can be left out
TWINS = 0.15  # chance that an object is another copy of the last


class Simulated(NamedTuple):
    scene: Scene  # z up, with the surface at z = 0; instance i is objects[i], even if none of it is seen
    objects: list[Placed]
    cameras: np.ndarray  # [views, 3]


def compose(library: Library, config: SimulateConfig, rng: np.random.Generator) -> Simulated:
    unit, surface = library.unit(config), rng.choice(config.surface)
    azimuth = rng.uniform(0, 2 * np.pi)
    blocky = config.blocky + min(config.blocky, 1 - config.blocky) * rng.uniform(-1, 1)
    props = [library.draw(rng, rng.random() < blocky)]
    for _ in range(rng.integers(*config.objects, endpoint=True) - 1):
        props.append(props[-1] if rng.random() < TWINS else library.draw(rng, rng.random() < blocky))
    longest = max(prop.size for prop, _ in props) if config.size is None else config.size[1]
    bin_side = max(1.2 * longest, unit * np.sqrt(len(props)) * rng.uniform(0.95, 1.35)) if surface == "bin" else None
    objects = arrange(props, config, unit, bin_side, azimuth, rng)

    meshes = [(one.vertices, one.prop.faces) for one in objects]
    outline = np.concatenate([one.prop.outline @ one.matrix + one.offset for one in objects])
    target = (outline.min(0) + outline.max(0)) / 2 * (1, 1, 0.7)
    radius = max(np.linalg.norm(outline - target, axis=1).max(), 0.75 * (bin_side or 0)) + unit * rng.uniform(0.1, 0.5)
    views = rng.integers(*config.views, size=3, endpoint=True).min()
    meshes += _surroundings(surface, outline, radius, bin_side, unit, azimuth, rng)
    starts = np.cumsum([0, *(len(vertices) for vertices, _ in meshes)])
    vertices = np.concatenate([vertices for vertices, _ in meshes])
    faces = np.concatenate([faces + start for (_, faces), start in zip(meshes, starts, strict=False)])
    first_faces = np.cumsum([0, *(len(faces) for _, faces in meshes)])

    azimuths = azimuth + 2 * np.pi * np.arange(views) / views + rng.normal(0, 0.2, views)
    rise = np.radians(rng.uniform(50 if surface == "bin" else 25, 80 if surface == "bin" else 65, views))
    directions = np.stack([np.cos(rise) * np.cos(azimuths), np.cos(rise) * np.sin(azimuths), np.sin(rise)], 1)
    cameras = target + directions * max(unit * rng.uniform(4, 7), 2 * radius)
    spacing, paint = unit * rng.uniform(*config.spacing), None
    spacing = max(spacing, min(radius / 65, unit * config.spacing[1]))  # a wide scene is seen from further away
    if library.colored:
        coats = [_coat(one.prop.appearance is not None, unit, rng) for one in objects]
        for number in range(1, len(objects)):
            if objects[number].prop is objects[number - 1].prop:
                coats[number] = coats[number - 1]
        coats += [_coat(False, 3 * unit, rng, plain=True) for _ in meshes[len(objects) :]]
        paint = partial(_paint, objects, coats, first_faces)
    pixel = spacing * 0.6 * min(np.sqrt(views), 1.3)
    pictures = [take_picture(vertices, faces, at, target, radius, pixel, config.noise, paint, rng) for at in cameras]

    # Views are never registered perfectly. Then one point is kept in each cell, as scanning software does.
    points = np.concatenate([one.points + rng.normal(0, 2 * config.noise * unit, 3) for one in pictures])
    order = rng.permutation(np.flatnonzero(np.square(points - target)[:, :2] @ np.ones(2) < (radius + 0.2 * unit) ** 2))
    cells = np.floor((points[order] - target) / spacing + rng.random(3)).astype(np.int64) @ (1 << 40, 1 << 20, 1)
    kept = order[np.unique(cells, return_index=True)[1]]
    owners = np.searchsorted(first_faces, np.concatenate([one.faces for one in pictures])[kept], side="right") - 1
    instances = np.where(owners < len(objects), owners, -1)
    labels = np.array([*(one.label for one in objects), library.surface_label])[instances]
    colors = np.concatenate([one.colors for one in pictures])[kept] if library.colored else None  # type: ignore[misc]
    return Simulated(Scene(points[kept], colors, labels, instances), objects, cameras)


def _surroundings(
    surface: str,
    outline: np.ndarray,
    radius: float,
    bin_side: float | None,
    unit: float,
    azimuth: float,
    rng: np.random.Generator,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The surface, with a bin's sides or, now and then, a wall behind the objects on a floor."""
    x, y, z = np.eye(3)
    centre = (outline.min(0) + outline.max(0)) / 2 * (1, 1, 0)
    half = np.full(2, 1.7 * radius)
    if surface == "table" and rng.random() < 0.4:  # its edge is in view
        half = np.ptp(outline[:, :2], axis=0) / 2 + unit * rng.uniform(0.1, 1, 2)
    sheets = [_sheet(centre - half[0] * x - half[1] * y, 2 * half[0] * x, 2 * half[1] * y)]
    if bin_side is not None:
        height, reach = unit * rng.uniform(0.5, 1.2), np.abs(outline[:, :2]).max(0).clip(bin_side / 2)
        corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * np.append(reach, 0)
        sheets += [_sheet(corners[i - 1], corners[i] - corners[i - 1], height * z) for i in range(4)]
    elif surface == "floor" and rng.random() < 0.5:
        away = -np.cos(angle := azimuth + rng.uniform(-0.9, 0.9)) * x - np.sin(angle) * y
        foot, along = (
            centre + away * (((outline - centre) @ away).max() + unit * rng.uniform(0, 0.6)),
            np.cross(away, z),
        )
        sheets.append(_sheet(foot - 1.7 * radius * along, 3.4 * radius * along, 1.5 * radius * z))
    return sheets


def _sheet(corner: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    u, v = np.indices((GRID + 1, GRID + 1)).reshape(2, -1, 1) / GRID
    low = np.arange(GRID * (GRID + 1)).reshape(GRID, -1)[:, :-1].reshape(-1, 1, 1)
    return corner + u * first + v * second, (low + [[0, GRID + 1, GRID + 2], [0, GRID + 2, 1]]).reshape(-1, 3)


class Coat(NamedTuple):
    """How an object's colours are changed, so that a few meshes give many looks."""

    mixing: np.ndarray  # [3, 3] of its own colours
    base: np.ndarray  # [3] added to them
    waves: np.ndarray  # [3, inks * 3] where the sum of three of these is high enough, an ink covers it
    levels: np.ndarray  # [inks]
    inks: np.ndarray  # [inks, 3]


def _coat(has_color: bool, unit: float, rng: np.random.Generator, plain: bool = False) -> Coat:
    def color() -> np.ndarray:
        return (rng.uniform(0.18, 0.95) + rng.normal(0, rng.uniform(0, 0.12 if plain else 0.3), 3)).clip(0.03, 1)

    own, base = has_color and rng.random() < 0.8, color()
    mixing = np.eye(3)[rng.permutation(3) if rng.random() < 0.5 else np.arange(3)] * rng.uniform(0.75, 1.25) * own
    count = rng.integers(1, 5) if rng.random() < (0.25 if own else 0.6) else 0
    waves = rng.normal(size=(3, count, 3)) * np.exp(rng.uniform(1.3, 3.4, (1, count, 1))) / unit
    inks = np.array([color() for _ in range(count)]).reshape(-1, 3)
    inks = base + (inks - base) * (0.25 if plain else 1)
    return Coat(mixing, base * (not own), waves.reshape(3, -1), rng.uniform(0.2, 1.6, count), inks)


def _paint(
    objects: list[Placed],
    coats: list[Coat],
    first_faces: np.ndarray,
    faces: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
) -> np.ndarray:
    colors, owners = np.full((len(faces), 3), 0.3, np.float32), np.searchsorted(first_faces, faces, side="right") - 1
    for number, coat in enumerate(coats):
        rows = np.flatnonzero(owners == number)
        own = np.tile(coat.base, (len(rows), 1))
        if coat.mixing.any() and len(rows) and (look := objects[number].prop.appearance):
            own = look.color_at(faces[rows] - first_faces[number], weights[rows], smooth=False) @ coat.mixing
        sums = np.sin((places[rows] @ coat.waves).astype(np.float32)).reshape(len(rows), len(coat.inks), 3) @ np.ones(3)
        for ink, covered in zip(coat.inks, (sums > coat.levels).T, strict=True):
            own[covered] = ink
        colors[rows] = own
    return colors
