"""Partial scans of one object, as cameras and a segmenter leave them: few views, neighbours, ragged masks."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tercet.common.errors import DataError
from tercet.datasets.scanner import SENSORS, Sensor, blotches, measure_depth
from tercet.datasets.shapes.household import KINDS, make_thing
from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.triangles import Mesh, joined
from tercet.models.mesh.completion.grid import Surroundings

FEWEST_POINTS = 40
ATTEMPTS = 6
FIELD = 0.62  # the radius that a picture takes in, in diagonals: the object, and the space round its outline
WHOLE_FRAME = 0.85  # how often known cameras come with the other points, and those with a known support
NEIGHBOUR_KINDS = 44
CARTON = KINDS.index("box")
CAN = KINDS.index("can")
TABLE = Mesh(3.0 * np.array([[-1, 0, -1], [1, 0, -1], [1, 0, 1], [-1, 0, 1]]), np.array([[0, 2, 1], [0, 3, 2]]))


@dataclass
class ScanConfig:
    """Lengths are shares of the object's diagonal."""

    single: float = 0.6  # share of scans that have one view; the others have 2 to `views`
    views: int = 8  # the most views
    all_round: float = 0.12  # share of the scans with several views that also show the underside
    elevation: tuple[float, float] = (10.0, 65.0)  # of a camera, in degrees
    pixels: tuple[int, int] = (32, 128)  # across the diagonal, in a single view; several share them out
    noise: tuple[float, float] = (0.001, 0.012)  # deviation of the depth
    faulty: float = 0.6  # share of scans by a structured-light, stereo or time-of-flight camera; the others only jitter
    neighbours: float = 0.3  # share of scans with other things beside the object, which may hide a part of it
    stacked: float = 0.3  # share of the scans with other points in which it lies on another thing, above the support
    loaded: float = 0.3  # share of the scans with other points in which another thing lies on it
    ragged: float = 0.4  # share whose mask loses some of the outline and the foot, and takes in some background
    upright: float = 0.55  # share of objects that stand as in their file; the others lie as they would fall
    support: float = 0.5  # share of the scans without other points whose support is known
    cameras: float = 0.4  # share whose cameras are known, and most of those come with the scan's other points
    askew: float = 0.25  # share of the scans without a known support whose up axis is not y

    def __post_init__(self) -> None:
        for key in (
            "single",
            "all_round",
            "faulty",
            "neighbours",
            "stacked",
            "loaded",
            "ragged",
            "upright",
            "support",
            "cameras",
            "askew",
        ):
            if not 0 <= getattr(self, key) <= 1:
                raise DataError(f"data.scan.{key} is {getattr(self, key)}, but must be between 0 and 1")
        for key, least, most in (("elevation", -90, 90), ("pixels", 16, 1024), ("noise", 1e-6, 0.1)):
            low, high = getattr(self, key)
            if not least <= low <= high <= most:
                raise DataError(f"data.scan.{key} is [{low}, {high}], but must be a range within {least} to {most}")
        if not 2 <= self.views <= 64:
            raise DataError(f"data.scan.views is {self.views}, but must be 2 to 64; data.scan.single=1 gives one view")


def partial_scan(mesh: Mesh, config: ScanConfig, rng: np.random.Generator) -> tuple[np.ndarray, Surroundings]:
    """The points [N, 3] in random order, and what else is known. `mesh` stands on y = 0 and has a diagonal of 1."""
    for attempt in range(ATTEMPTS):  # a neighbour may hide it all, and a slim thing needs more pixels
        points, around = _scan(mesh, config, 1.5**attempt, rng)
        if len(points) >= FEWEST_POINTS:
            return rng.permutation(points), around
    raise DataError("the simulated camera sees next to nothing of this mesh; does it have a surface?")


def _scan(mesh: Mesh, config: ScanConfig, zoom: float, rng: np.random.Generator) -> tuple[np.ndarray, Surroundings]:
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    centre = (low + high) / 2
    views = 1 if rng.random() < config.single else int(rng.integers(2, config.views + 1))
    in_the_air = views > 1 and rng.random() < config.all_round
    directions = _directions(views, (-60, 60) if in_the_air else config.elevation, rng)
    distance = _log_uniform((1.8, 6.0), rng)
    cameras = centre + distance * directions
    pixels = int(2 * FIELD * zoom * rng.uniform(*config.pixels) / views**0.3)
    noise = _log_uniform(config.noise, rng) / distance
    sensor = Sensor(jitter=noise)
    if rng.random() < config.faulty:
        sensor = SENSORS[rng.integers(len(SENSORS))](noise, rng)

    knows_cameras = rng.random() < config.cameras
    knows_others = knows_cameras and rng.random() < WHOLE_FRAME
    knows_support = not in_the_air and rng.random() < (WHOLE_FRAME if knows_others else config.support)
    ragged = rng.random() < config.ragged
    parts = [mesh]
    level = 0.0
    if not in_the_air and knows_others and rng.random() < config.stacked:
        level = -rng.uniform(0.1, 0.7)
        parts.append(_pedestal(mesh, -level, rng))
    if not in_the_air and knows_others and rng.random() < config.loaded:
        parts.append(_load(mesh, rng))
    if not in_the_air and (knows_others or ragged):
        parts.append(Mesh(TABLE.vertices + (0, level, 0), TABLE.faces))
    if not in_the_air and rng.random() < config.neighbours:
        parts += [_neighbour(mesh, directions[0], rng) for _ in range(rng.integers(1, 4))]
    scene = joined(parts)

    own = []
    others = []
    for position in cameras:
        camera = Pinhole.framing(position, centre, FIELD, pixels)
        depth, faces = measure_depth(camera.look(scene), sensor, distance, rng)
        places = camera.unproject(depth)
        mask = (faces >= 0) & (faces < len(mesh.faces))
        if ragged:
            mask = _ragged(mask, depth, rng) & (faces >= 0)
            mask &= places[..., 1] > rng.uniform(-0.02, 0.02)
        own.append(places[mask])
        others.append(places[~mask & (faces >= 0)])
    around = Surroundings(rng.normal(level, noise * distance / 2) if knows_support else None)
    if knows_cameras:
        around.cameras = cameras
    if knows_others:
        around.others = np.concatenate(others)
    return np.concatenate(own), around


def _directions(views: int, elevation: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """[views, 3] to the cameras: mostly all the way round, else along an arc."""
    arc = 2 * np.pi if rng.random() < 0.75 else rng.uniform(0.3, 1) * np.pi
    azimuth = rng.uniform(0, 2 * np.pi) + arc * np.arange(views) / views
    rise = np.radians(rng.uniform(*elevation, views))
    return np.stack([np.cos(rise) * np.sin(azimuth), np.sin(rise), np.cos(rise) * np.cos(azimuth)], 1)


def _neighbour(mesh: Mesh, towards: np.ndarray, rng: np.random.Generator) -> Mesh:
    """A household thing that touches the object or nearly does, mostly on the camera's side."""
    thing = _thing(int(rng.integers(NEIGHBOUR_KINDS)))
    turn = Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)).as_matrix()
    vertices = thing.vertices @ turn * rng.uniform(0.25, 0.9)
    azimuth = np.arctan2(towards[0], towards[2]) + rng.normal(0, 1.0)
    away = np.array([np.sin(azimuth), 0, np.cos(azimuth)])
    touching = (mesh.vertices @ away).max() - (vertices @ away).min()
    return Mesh(vertices + (touching + rng.exponential(0.05)) * away, thing.faces)


def _pedestal(mesh: Mesh, height: float, rng: np.random.Generator) -> Mesh:
    """Under the object, which may overhang it."""
    vertices, faces = _block(mesh, (0.5, 1.6), height, rng)
    return Mesh(vertices - (0, height, 0), faces)


def _load(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """On the object, of whose top it hides a part."""
    vertices, faces = _block(mesh, (0.25, 0.9), rng.uniform(0.1, 0.6), rng)
    return Mesh(vertices + (0, mesh.vertices[:, 1].max(), 0), faces)


def _block(mesh: Mesh, sides: tuple[float, float], height: float, rng: np.random.Generator) -> Mesh:
    """A carton or a can on y = 0, near the object's middle. `sides` is their range, in the object's longest sides."""
    thing = _thing(int(rng.choice([CARTON, CARTON, CAN])))
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    width, length = (high - low).max() * rng.uniform(sides[0], sides[1], 2)
    vertices = thing.vertices / np.ptp(thing.vertices, axis=0) * (width, height, length)
    shift = ((low + high) / 2 + rng.normal(0, 0.12, 3)) * (1, 0, 1)
    return Mesh(vertices @ Rotation.from_euler("y", rng.uniform(0, np.pi)).as_matrix() + shift, thing.faces)


@cache
def _thing(number: int) -> Mesh:
    geometry = make_thing(number)[1]
    points = geometry.points - geometry.points[:, 1].min() * np.array([0, 1, 0])
    return Mesh(points / np.linalg.norm(np.ptp(points, axis=0)), np.asarray(geometry.faces))


def _ragged(mask: np.ndarray, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The outline wanders by a pixel or two. Background far behind it is left out, as any clustering would."""
    wandering = ndimage.uniform_filter(mask.astype(np.float32), 3) + 0.2 * blotches(mask.shape, 5, rng)
    nearest = ndimage.minimum_filter(np.where(mask, depth, np.inf), 3)
    return (wandering > rng.uniform(0.2, 0.6)) & (mask | (np.abs(depth - nearest) < 0.06))


def _log_uniform(limits: tuple[float, float], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(limits))))
