"""Random changes to a training scene. Scenes here are z-up, near the origin, and have colours and superpoints."""

from dataclasses import dataclass, replace

import numpy as np

from tercet.common.errors import DataError
from tercet.models.geometry.support import levelling

from .contact import distance_to_touch, hidden_from
from .scene import Scene

Strength = float | list[int | float]
STRENGTHS = ("paste", "jitter", "elastic", "color_shift", "cut")
UP = np.array([0.0, 0.0, 1.0])
PATCH = 150  # points that a plane is fitted to
UPSIDE_DOWN = 0.35  # of tumbled scenes; the others lie on a side


@dataclass
class AugmentConfig:
    crop_points: int = 250_000  # most points of a training crop
    crop_voxels: int | None = None  # and most voxels, which is what a step costs
    crop_box: float | None = None  # crop to a box of at most this side, and neither paste, cut, focus nor tumble
    flip: bool = True  # mirror half of the scenes
    rotate: bool = True  # turn by any angle about the vertical
    scale: float = 0.1  # largest change of size, as a share
    jitter: Strength = 0.04  # deviation of a random matrix that is added to the identity
    elastic: Strength = 0.02  # amplitude of a smooth distortion, in object sizes
    color_shift: Strength = 0.05  # deviation of one colour shift for the whole scene
    color_drop: float = 0.1  # share of scenes that lose their colour
    paste: Strength = 0.0  # mean number of objects from other scenes that are set against or onto this one's
    paste_onto: float | None = None  # share that are set on top, or tilted; default: by how often the data has that
    paste_scale: float = 0.3  # largest change of a pasted object's size, as a share
    paste_shadow: float = 0.6  # share of scenes in which pasted objects hide what is behind them, as in a single view
    attached: bool | None = False  # objects grow on something, as leaves do, and turn about it; null: by the data
    thin_out: float = 0.0  # largest share of a labelled scan's points that are dropped; its superpoints are then redone
    focus: float = 0.0  # share of crops that leave out the stuff far from any object, and so hold more objects
    cut: Strength = 0.0  # mean number of objects, unless attached, that a strip of shadow cuts in two
    on_objects: float = 0.85  # share of crops that are centred on an object; the rest on any class of stuff
    tumble: float = 0.0  # share of scenes that are laid on a wall or turned upside down, for model.finds_up

    def __post_init__(self) -> None:
        shares = ("scale", "color_drop", "paste_onto", "paste_scale", "paste_shadow", "thin_out", "focus")
        for key in (*shares, "on_objects", "tumble"):
            if not 0 <= (getattr(self, key) or 0) <= 1:
                raise DataError(f"augment.{key} is {getattr(self, key)}, but must be between 0 and 1")
        for key in STRENGTHS:
            if np.min(getattr(self, key), initial=0) < 0:
                raise DataError(f"augment.{key} is {getattr(self, key)}, but must be 0 or more")
        if min(self.crop_points, 1 if self.crop_voxels is None else self.crop_voxels) < 1:
            raise DataError("augment.crop_points and augment.crop_voxels must be above 0")


def crop(scene: Scene, count: int, on_objects: float, rng: np.random.Generator) -> Scene:
    """An upright cylinder of `count` points. `on_objects` is the chance that it is around a point of some object."""
    if len(scene.points) <= count:
        return scene
    is_centre = scene.instances >= 0
    if not is_centre.all() and (not is_centre.any() or rng.random() >= on_objects):
        # Each class alike, or the floor would leave few turns to what could be taken for an object.
        is_centre = ~is_centre & (scene.labels == rng.choice(np.unique(scene.labels[~is_centre])))
    centre = rng.choice(np.flatnonzero(is_centre))
    x, y, _ = scene.points[centre]
    distances = (scene.points[:, 0] - x) ** 2 + (scene.points[:, 1] - y) ** 2
    return scene.take(np.sort(np.argpartition(distances, count)[:count]))


def crop_to_box(scene: Scene, count: int, side: float, rng: np.random.Generator) -> Scene:
    """At most `count` points in a box at a random place, which gets narrower by sixteenths of `side` until it fits."""
    if len(scene.points) <= count:
        return scene
    low, extent = scene.points.min(0), np.ptp(scene.points, axis=0)
    for width in side * np.arange(16, 0, -1) / 16:
        box = np.array([width, width, side])
        inside = scene.points - low - (extent - box).clip(min=0) * rng.random(3)
        rows = np.flatnonzero(((inside >= 0) & (inside < box)).all(1))
        if 0 < len(rows) <= count:
            return scene.take(rows)
    return crop(scene, count, 0.0, rng)


def focus(scene: Scene, cell: float) -> Scene:
    """Only what lies, seen from above, in or beside a cell that holds some object."""
    cells = np.floor((scene.points[:, :2] - scene.points[0, :2]) / cell).astype(np.int64) @ (1 << 31, 1)
    taken = np.unique(cells[scene.instances >= 0])
    near = (taken[:, None, None] + np.arange(-1, 2)[:, None] * (1 << 31) + np.arange(-1, 2)).ravel()
    return scene.take(np.flatnonzero(np.isin(cells, near))) if len(taken) else scene


def cut(scene: Scene, count: int, rng: np.random.Generator) -> Scene:
    """Take an upright slab out of some objects, and out of the ground under them, as if something stood in front."""
    kept, on_objects = np.ones(len(scene.points), bool), scene.instances[scene.instances >= 0]
    for number in np.unique(rng.choice(on_objects, count)) if len(on_objects) else []:
        own = scene.points[scene.instances == number, :2]
        spread = np.cov(own.T, bias=True)
        across = np.linalg.eigh(spread)[1][:, 1] if rng.random() < 0.5 else np.zeros(2)  # its long side, or any
        across = across + 0.4 * _heading(rng)[:2]
        frame = np.array([across, (-across[1], across[0])]).T / np.linalg.norm(across)
        low, high = (own @ frame).min(0), (own @ frame).max(0)
        middle, sides = (low + high) / 2, high - low
        away = np.abs(scene.points[:, :2] @ frame - middle - (sides[0] * rng.uniform(-0.15, 0.15), 0))
        inside = (away[:, 0] < sides[0] * rng.uniform(0.05, 0.22)) & (away[:, 1] < sides[1] / 2 + sides[0] / 2)
        kept &= ~(inside & ((scene.instances == number) | (scene.instances < 0)))
    return scene.take(np.flatnonzero(kept)) if kept.any() else scene


def paste(scene: Scene, objects: list[Scene], config: AugmentConfig, voxel: float, rng: np.random.Generator) -> Scene:
    """Slide each of `objects` against one of the scene's, or drop it from above, until it touches."""
    cell, onto_share = 1.5 * voxel, config.paste_onto or 0.0
    view = _heading(rng) + UP * rng.uniform(0.6, 1.8) if rng.random() < config.paste_shadow else None
    for piece in objects:
        on_objects = np.flatnonzero(scene.instances >= 0)
        if not len(on_objects):
            break
        obstacles = scene.points.take(on_objects, 0)
        anchor = obstacles[scene.instances[on_objects] == scene.instances[rng.choice(on_objects)]]
        centre, extent = anchor.mean(0), np.ptp(anchor, axis=0)
        points = _reshape(piece.points, config.paste_scale, rng.random() < onto_share, rng)
        points[:, :2] += centre[:2] + rng.uniform(-0.4, 0.4, 2) * extent[:2]
        near = np.abs(scene.points[:, 0] - centre[0]) + np.abs(scene.points[:, 1] - centre[1]) <= extent.sum()
        heights = np.append(scene.points[near, 2], anchor[:, 2].min())
        ground = np.partition(heights, len(heights) // 10)[len(heights) // 10]
        points[:, 2] += min(ground, anchor[:, 2].min()) + 0.5 * voxel - points[:, 2].min()

        # Piles are seldom much higher than their pieces are long.
        onto = rng.random() < onto_share and distance_to_touch(points, obstacles, UP, cell) < 0.8 * extent.max()
        direction = UP if onto else _heading(rng)
        distance = distance_to_touch(points, obstacles, direction, cell)
        if np.isfinite(distance):
            gap = voxel * (rng.uniform(-0.5, 0.7) if onto or rng.random() < 0.7 else rng.uniform(1, 6))
            points += direction * (max(distance + gap, 0) if onto else distance + gap)
        covered = hidden_from(scene.points, points, UP, cell, -voxel, np.ptp(points[:, 2]) + voxel)
        visible = np.ones(len(points), bool)
        if view is not None:
            covered |= hidden_from(scene.points, points, view, cell, cell)
            visible = ~hidden_from(points, obstacles, view, cell, cell)
        if visible.mean() > 0.3 and not covered.all():
            piece = replace(piece, points=points, colors=_repaint(piece.colors, rng))
            scene = join(scene.take(np.flatnonzero(~covered)), piece.take(np.flatnonzero(visible)))
    return scene


def transform(scene: Scene, config: AugmentConfig, object_size: float, rng: np.random.Generator) -> Scene:
    """Flip, turn, scale, shear and bend the whole scene, and shift its colours. Strengths must be plain numbers."""
    matrix = np.eye(3) + rng.normal(size=(3, 3)) * config.jitter
    matrix[0] *= -1 if config.flip and rng.random() < 0.5 else 1
    matrix = matrix @ _turn(rng.uniform(0, 2 * np.pi) * config.rotate, 0, 1)
    points = scene.points @ (matrix * (1 + rng.uniform(-1, 1) * config.scale))
    if config.elastic:  # a few plane waves, each about two objects long
        phases = (points @ rng.normal(0, 2 / object_size, (3, 4)) + rng.uniform(0, 2 * np.pi, 4)).astype(np.float32)
        points += np.sin(phases) @ (rng.normal(0, 0.7 * object_size, (4, 3)) * config.elastic)
    colors = None
    if scene.colors is not None and rng.random() >= config.color_drop and scene.colors.std() > 0:
        colors = scene.colors + (rng.normal(size=3) * config.color_shift).astype(np.float32)
    return replace(scene, points=points, colors=colors)


def tumble(scene: Scene, rng: np.random.Generator) -> tuple[Scene, np.ndarray]:
    """The scene levelled by a wrong plane, as a search for its support might try; and which way is then up."""
    stuff = scene.points[scene.instances < 0] if (scene.instances < 0).sum() > PATCH else scene.points
    normal = _heading(rng)
    for centre in stuff[rng.integers(len(stuff), size=4)]:  # a wall is likelier than its share of the points
        distances = np.square(stuff - centre).sum(1)
        patch = stuff[distances <= np.partition(distances, min(PATCH, len(stuff) - 1))[min(PATCH, len(stuff) - 1)]]
        found = np.linalg.eigh(np.cov(patch.T, bias=True))[1][:, 0]
        normal = found if abs(found[2]) < 0.7 else normal
    normal = -UP if rng.random() < UPSIDE_DOWN else normal * rng.choice([-1, 1])
    turn = levelling(normal) @ _turn(rng.uniform(0, 2 * np.pi), 0, 1)
    return replace(scene, points=scene.points @ turn), UP @ turn


def _turn(angle: float, first: int, second: int) -> np.ndarray:
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[first, second], matrix[second, first] = np.sin(angle), -np.sin(angle)
    return matrix


def _heading(rng: np.random.Generator) -> np.ndarray:
    return _turn(rng.uniform(0, 2 * np.pi), 0, 1)[0]


def _reshape(points: np.ndarray, change: float, tilted: bool, rng: np.random.Generator) -> np.ndarray:
    """A centred, resized and slightly turned copy. It keeps its facing: a scan may show only the scanner's side."""
    sizes = 1 + change * (0.7 * rng.uniform(-1, 0.6) + 0.4 * rng.uniform(-1, 1, 3))
    matrix = np.diag(sizes.clip(0.2) * (rng.choice([-1, 1]), 1, 1)) @ _turn(rng.normal(0, 0.5), 0, 1)
    if tilted:
        matrix = matrix @ _turn(rng.normal(0, 0.35), 0, 2) @ _turn(rng.normal(0, 0.35), 1, 2)
    return (points - points.mean(0)) @ matrix


def _repaint(colors: np.ndarray | None, rng: np.random.Generator) -> np.ndarray | None:
    if colors is None or (colors == colors[0, 0]).all():  # plain grey stands for no colour
        return colors
    channels = rng.permutation(3) if rng.random() < 0.5 else np.arange(3)
    return (colors[:, channels] * (rng.uniform(0.7, 1.3) * rng.uniform(0.9, 1.1, 3))).clip(0, 1).astype(np.float32)


def join(scene: Scene, piece: Scene) -> Scene:
    assert scene.superpoints is not None and piece.superpoints is not None
    superpoints = np.unique(piece.superpoints, return_inverse=True)[1] + scene.superpoints.max() + 1
    piece = replace(piece, instances=np.full(len(superpoints), scene.instances.max() + 1), superpoints=superpoints)
    names = ("points", "colors", "labels", "instances", "superpoints")
    return Scene(**{name: np.concatenate([getattr(scene, name), getattr(piece, name)]) for name in names})
