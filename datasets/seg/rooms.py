"""Built-in data: furnished rooms, seen by a few noisy scanners. Pieces of one kind often stand in touching rows."""

from functools import partial

import numpy as np

from tercet.datasets.io import turn_up
from tercet.datasets.shapes import make_shape
from tercet.models.geometry.triangles import sample_surface
from tercet.models.seg.config import Classes

from .contact import hidden_from
from .scene import DataConfig, Entry, Scene, Source, make_scene

LONGEST_ROW = {"chair": 4, "table": 2, "sofa": 1, "cabinet": 3, "bookshelf": 2, "lamp": 1}
CLASSES = Classes(["floor", "wall", *LONGEST_ROW], [True, True] + [False] * 6, list(range(8)))
WALL_HEIGHT = 1.6
NOISE = 0.006  # metres


def open_rooms(config: DataConfig) -> Source:
    splits = {}
    for number, (split, count) in enumerate(zip(("train", "val", "test"), config.rooms, strict=True)):
        splits[split] = [
            Entry(f"{split}-room-{i}", f"{split}-room-{i}", [], partial(make_room, (number, i), config.room_points))
            for i in range(count)
        ]
    return Source("rooms", CLASSES, splits)


def make_room(seed: tuple[int, ...], samples: int) -> Scene:
    rng = np.random.default_rng(seed)
    width, depth = rng.uniform(4, 5.5, 2)
    x, y, z = np.diag([width, depth, WALL_HEIGHT])
    pieces = [_sheet(0, x, y, rng), _sheet(1, z, x, rng), _sheet(1, y, z, rng), *_furnish(width, depth, rng)]
    labels, meshes, face_lists, colors = zip(*pieces, strict=True)
    starts = np.cumsum([0, *map(len, meshes)])
    faces = np.concatenate([piece + start for piece, start in zip(face_lists, starts, strict=False)])
    points, normals, face = sample_surface(np.concatenate(meshes), faces, samples, rng)
    owner = np.repeat(np.arange(len(pieces)), [len(piece) for piece in face_lists])[face]

    spacing = np.sqrt(70 / samples)  # a room has about 70 square metres of surface
    seen = np.zeros(samples, bool)
    for azimuth in np.radians([-30, 45, 120, 225]) + rng.uniform(-0.3, 0.3, 4):
        towards = np.array([np.cos(azimuth), np.sin(azimuth), rng.uniform(0.6, 1.2)])
        facing = normals @ towards > 0
        seen |= facing & ~hidden_from(points, points[facing], towards, spacing, 3 * spacing)
    points, normals, owner = points[seen], normals[seen], owner[seen]
    shade = 0.85 + 0.15 * normals @ rng.uniform(-0.7, 0.7, 3)
    paint = np.array(colors)[owner] * shade[:, None] + rng.normal(0, 0.02, points.shape)
    points += rng.normal(0, NOISE, points.shape)
    return make_scene(f"room {seed}", CLASSES, points, paint.clip(0, 1), np.array(labels)[owner], owner)


def _sheet(label: int, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> tuple:
    """A floor or a wall. Like every piece, it is (class, vertices, faces, colour)."""
    vertices = np.array([np.zeros(3), first, first + second, second])
    return label, vertices, np.array([[0, 1, 2], [0, 2, 3]]), rng.uniform(0.3, 0.8) + rng.uniform(-0.15, 0.15, 3)


def _furnish(width: float, depth: float, rng: np.random.Generator) -> list[tuple]:
    """Rows of like pieces, side by side and of one colour, wherever their footprint is still free."""
    pieces: list[tuple] = []
    taken: list[np.ndarray] = []
    for name in rng.choice(list(LONGEST_ROW), 9, p=[0.27, 0.15, 0.13, 0.17, 0.13, 0.15]):
        shape = make_shape(str(name), rng)
        vertices = turn_up(shape.vertices, "y", "z")
        pitch = np.ptp(vertices[:, 0]) + rng.uniform(0, 0.03)
        row = np.stack([vertices + (i * pitch, 0, 0) for i in range(rng.integers(LONGEST_ROW[name]) + 1)])
        for _ in range(12):
            angle = rng.integers(4) * np.pi / 2 + (rng.normal(0, 0.3) if rng.random() < 0.3 else 0)
            cos, sin = np.cos(angle), np.sin(angle)
            turned = row @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
            low, high = turned.min((0, 1))[:2], turned.max((0, 1))[:2]
            free = (width, depth) - (high - low)
            corner = 0.02 + free * rng.uniform(-0.3, 1, 2).clip(0, 0.98)  # often against a wall
            box = np.array([corner, corner + high - low])
            if free.min() > 0 and not any(((box[0] < other[1]) & (other[0] < box[1])).all() for other in taken):
                taken.append(box)
                label, color = CLASSES.names.index(name), rng.uniform(0.15, 0.9, 3)
                pieces += [(label, piece + (*(corner - low), 0), shape.faces, color) for piece in turned]
                break
    return pieces
