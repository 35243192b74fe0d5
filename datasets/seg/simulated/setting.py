"""Where a scene's objects stand: on a bare surface, as in a tidied scan, or in a room, as in a camera's raw frame."""

from typing import NamedTuple

import numpy as np

from . import fixtures
from .arrange import turn_about_z
from .fixtures import Fixture

OBJECT_METRES = 0.15  # a typical object's longest side, beside which the furniture has its true size
FLOOR = np.full(2, 8.0)  # metres from the middle to each edge: further than a camera sees


class Site(NamedTuple):
    """What a setting has to hold, in the scene's unit. The objects stand on z = 0."""

    surface: str
    outline: np.ndarray  # [K, 3] points of the objects
    bin_half: np.ndarray | None  # [2] from the origin to the sides of their bin
    unit: float  # a typical object's longest side
    azimuth: float  # of the camera


class Setting(NamedTuple):
    fixtures: list[Fixture]
    spots: list[np.ndarray]  # [3] each: free places on the floor, where more objects may lie


def bare_setting(site: Site, radius: float, rng: np.random.Generator) -> Setting:
    """The surface out to `radius`, with a bin's sides or, now and then, a wall behind the objects on a floor."""
    outline = site.outline
    centre = (outline.min(0) + outline.max(0)) / 2 * (1, 1, 0)
    half = np.full(2, 1.7 * radius)
    if site.surface not in ("floor", "bin") and rng.random() < 0.4:  # its edge is in view
        half = np.ptp(outline[:, :2], axis=0) / 2 + site.unit * rng.uniform(0.1, 1, 2)
    pieces = [fixtures.level_sheet(half).moved(centre)]
    if site.bin_half is not None:
        pieces += fixtures.bin_sides(site.bin_half, site.unit * rng.uniform(0.5, 1.2))
    elif site.surface == "floor" and rng.random() < 0.5:
        away = -turn_about_z(site.azimuth + rng.uniform(-0.9, 0.9))[0]
        clearance = ((outline - centre) @ away).max() + site.unit * rng.uniform(0, 0.6)
        pieces.append(_wall(centre + away * clearance, away, 1.7 * radius))
    return Setting(pieces, [])


def room_setting(site: Site, rng: np.random.Generator) -> Setting:
    """It is laid out in metres about the objects' middle, with the camera roughly towards -y."""
    metre = site.unit / OBJECT_METRES
    skew = rng.uniform(-1, 1) * (0.3 if site.surface == "shelf" else 0.7)  # above 0, the camera is on the left
    heading = site.azimuth + np.pi / 2 + skew
    outline = site.outline @ turn_about_z(-heading) / metre
    pieces = []
    if site.bin_half is not None:
        sides = fixtures.bin_sides(site.bin_half / metre, OBJECT_METRES * rng.uniform(0.5, 1.2))
        pieces += [side.moved(np.zeros(3), -heading) for side in sides]
        outline = np.concatenate([outline, *(side.mesh.vertices for side in pieces)])

    supports, low, high, floor = _supports(site.surface, outline, rng)
    pieces += supports
    pieces.append(fixtures.level_sheet(FLOOR, floor))
    for _ in range(rng.poisson(3.0)):
        piece = fixtures.furniture(rng).moved(np.zeros(3), rng.uniform(0, 2 * np.pi))
        half = np.abs(piece.mesh.vertices[:, :2]).max(0)
        tucked = 0.15 if site.surface == "table" else 0.0  # a chair is pushed under it
        pieces.append(piece.moved(np.append(_beside(low - half, high + half, rng.uniform(-tucked, 0.35), rng), floor)))
    far_side = (np.array([1.0, 0, 0]), high[0]) if skew > 0 else (np.array([-1.0, 0, 0]), -low[0])
    for away, edge in ((np.array([0, 1.0, 0]), high[1]), far_side):
        if rng.random() < (0.6 if away[1] else 0.25):
            gap = rng.uniform(0, 0.05) if rng.random() < 0.5 else rng.uniform(0, 1.2)
            pieces.append(_wall(away * (edge + gap) + (0, 0, floor), away, FLOOR[0]))
    spots = [np.append(_beside(low, high, rng.uniform(0.25, 0.7), rng), floor) for _ in range(rng.poisson(0.5))]
    if rng.random() < 0.3:
        place = np.append(_beside(low, high, rng.uniform(0.1, 0.5), rng), floor)
        pieces.append(fixtures.cable(rng).moved(place, rng.uniform(0, np.pi)))

    placed = [piece.moved(np.zeros(3), heading, metre) for piece in pieces]
    return Setting(placed, [spot @ turn_about_z(heading) * metre for spot in spots])


def _supports(
    surface: str, outline: np.ndarray, rng: np.random.Generator
) -> tuple[list[Fixture], np.ndarray, np.ndarray, float]:
    """From what holds the objects down to the floor. Also the corners [2] of the room that takes, and the floor's z."""
    low = outline[:, :2].min(0)
    high = outline[:, :2].max(0)
    pieces = []
    level = 0.0

    def widen(least: float, most: float, narrowest: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Makes room round what is there so far; returns its half sides [2] and its middle [3]."""
        shortfall = (narrowest - (high - low)).clip(0) / 2
        low[:] -= np.maximum(rng.uniform(least, most, 2), shortfall)
        high[:] += np.maximum(rng.uniform(least, most, 2), shortfall)
        return (high - low) / 2, np.append((low + high) / 2, level)

    if surface == "shelf":
        half, middle = widen(0.01, 0.12, narrowest=0.3)
        height = rng.uniform(0.1, 1.2)
        headroom = max(outline[:, 2].max() + rng.uniform(0.08, 0.25), 0.3)
        return [fixtures.shelves(half, headroom, height, rng).moved(middle)], low, high, -height

    if surface == "box" or (surface == "table" and rng.random() < 0.2):  # a carton, or a board on the table
        half, middle = widen(0.01, 0.12, narrowest=0.42)  # wider than anything that counts as an object
        height = rng.uniform(0.08, 0.4) if surface == "box" else rng.uniform(0.004, 0.04)
        pieces.append(fixtures.block(half, height, rng).moved(middle))
        level -= height

    for make, chance in ((fixtures.monitor, 0.2), (fixtures.robot, 0.2), (fixtures.cable, 0.2)):
        if rng.random() < chance:
            gap = rng.uniform(0.13, 0.25)
            place = np.array([rng.uniform(low[0], high[0]), high[1] + gap, level])
            pieces.append(make(rng).moved(place, rng.normal(0, 0.3)))
            high[1] += gap + 0.12

    if surface == "table" or (surface != "floor" and rng.random() < 0.4):
        half, middle = widen(0.01, 0.1 if rng.random() < 0.4 else 0.5, narrowest=0.5)
        height = rng.uniform(0.35, 0.8)
        pieces.append(fixtures.table(half, height, rng).moved(middle))
        level -= height
    return pieces, low, high, level


def _beside(low: np.ndarray, high: np.ndarray, gap: float, rng: np.random.Generator) -> np.ndarray:
    """[2]: `gap` outside a rectangle, on any side but the camera's."""
    place = rng.uniform(low, high)
    side = rng.choice(["behind", "behind", "left", "right"])
    if side == "behind":
        place[1] = high[1] + gap
    else:
        place[0] = low[0] - gap if side == "left" else high[0] + gap
    return place


def _wall(foot: np.ndarray, away: np.ndarray, reach: float) -> Fixture:
    along = np.cross(away, [0, 0, 1.0]) * reach
    return fixtures.sheet(foot - along, 2 * along, np.array([0, 0, reach]))
