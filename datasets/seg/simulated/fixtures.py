"""What stands still in a scene: supports, walls, furniture and equipment. In metres, with z up."""

from typing import NamedTuple

import numpy as np

from tercet.datasets.shapes import make_shape
from tercet.datasets.shapes.solids import Builder
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.triangles import Mesh

from .arrange import turn_about_z

FURNITURE = ("chair", "chair", "chair", "stool", "cabinet", "bookshelf", "table", "sofa", "lamp")


class Fixture(NamedTuple):
    mesh: Mesh
    holds: bool  # whether its level tops are supports, as a table's are and a monitor's are not

    def moved(self, offset: np.ndarray, heading: float = 0.0, scale: float = 1.0) -> "Fixture":
        vertices = self.mesh.vertices @ turn_about_z(heading) * scale + offset
        return Fixture(Mesh(vertices, self.mesh.faces), self.holds)


def sheet(corner: np.ndarray, first: np.ndarray, second: np.ndarray) -> Fixture:
    """A parallelogram: a floor or a wall."""
    vertices = corner + np.array([0 * first, first, first + second, second])
    return Fixture(Mesh(vertices, np.array([[0, 1, 2], [0, 2, 3]])), True)


def level_sheet(half: np.ndarray, height: float = 0.0) -> Fixture:
    return sheet(np.append(-half, height), np.array([2 * half[0], 0, 0]), np.array([0, 2 * half[1], 0]))


def bin_sides(half: np.ndarray, height: float) -> list[Fixture]:
    corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * np.append(half, 0)
    return [sheet(corners[i - 1], corners[i] - corners[i - 1], np.array([0, 0, height])) for i in range(4)]


def block(half: np.ndarray, height: float, rng: np.random.Generator) -> Fixture:
    """A carton or a board, with its top at z = 0."""
    b = Builder(rng)
    b.box(0, (0, -height, 0), (2 * half[0], height, 2 * half[1]))
    return _built(b, holds=True)


def table(half: np.ndarray, height: float, rng: np.random.Generator) -> Fixture:
    """With its top at z = 0. A round one is large enough for the same things."""
    b = Builder(rng)
    thickness = b.between(0.015, 0.05)
    if b.chance(0.2):
        radius = float(np.linalg.norm(half))
        b.lathe(0, [(radius, -thickness), (radius, 0)], 32)
        b.lathe(0, [(0.25, -height), (0.04, 0.04 - height), (0.04, -thickness)], 12)
        return _built(b, holds=True)
    b.box(0, (0, -thickness, 0), (2 * half[0], thickness, 2 * half[1]))
    x, z = half - b.between(0.03, 0.08)
    if b.chance(0.4):  # an apron, or drawers
        apron = b.between(0.05, 0.2)
        b.box(0, (0, -thickness - apron, 0), (2 * x, apron, 2 * z))
    radius = b.between(0.012, 0.035)
    sides = b.pick(4, 10)
    for corner_x, corner_z in ((x, z), (x, -z), (-x, z), (-x, -z)):
        b.rod(0, (corner_x, -height, corner_z), (corner_x, -thickness, corner_z), radius, sides)
    return _built(b, holds=True)


def shelves(half: np.ndarray, headroom: float, height: float, rng: np.random.Generator) -> Fixture:
    """Open towards -y, with the top of one board at z = 0."""
    b = Builder(rng)
    board = b.between(0.015, 0.03)
    width, depth = 2 * half
    for level in np.arange(-(height // headroom), 2) * headroom:
        b.box(0, (0, level - board, 0), (width, board, depth))
    for side in (-1, 1):
        b.box(0, (side * (half[0] + board / 2), -height, 0), (board, height + headroom, depth))
    if b.chance(0.8):
        b.box(0, (0, -height, -half[1] - board / 2), (width, height + headroom, board))
    return _built(b, holds=True)


def furniture(rng: np.random.Generator) -> Fixture:
    shape = make_shape(str(rng.choice(FURNITURE)), rng)
    return Fixture(Mesh(turn_up(shape.vertices, "y", "z"), shape.faces), False)


def monitor(rng: np.random.Generator) -> Fixture:
    b = Builder(rng)
    lift = b.between(0.05, 0.15)
    b.box(0, (0, 0, 0), (b.between(0.18, 0.28), b.between(0.008, 0.02), b.between(0.15, 0.22)))
    b.box(0, (0, 0, -0.04), (b.between(0.04, 0.1), lift + 0.15, 0.03))
    b.box(0, (0, lift, 0), (b.between(0.45, 0.65), b.between(0.3, 0.4), b.between(0.02, 0.05)), lean=(0, -0.03))
    return _built(b, holds=False)


def robot(rng: np.random.Generator) -> Fixture:
    """An arm on its base, reaching over towards -y."""
    b = Builder(rng)
    radius = b.between(0.04, 0.07)
    shoulder = b.between(0.15, 0.33)
    b.lathe(0, [(1.7 * radius, 0), (1.7 * radius, 0.02), (1.2 * radius, 0.03), (radius, shoulder)], b.pick(4, 16, 16))
    joint = np.array([0, shoulder, 0])
    for length, lean in ((0.35, b.between(-0.5, 0.3)), (0.35, b.between(0.8, 1.4)), (0.12, b.between(1.6, 2.8))):
        hinge = np.array([1.2 * radius, 0, 0])
        b.rod(0, (joint - hinge).tolist(), (joint + hinge).tolist(), radius, 14)
        end = joint + length * np.array([0, np.cos(lean), np.sin(lean)])
        b.rod(0, joint.tolist(), end.tolist(), 0.85 * radius, 14)
        joint = end
        radius *= 0.8
    return _built(b, holds=False)


def cable(rng: np.random.Generator) -> Fixture:
    b = Builder(rng)
    radius = b.between(0.002, 0.005)
    headings = np.cumsum(rng.normal(0, 0.45, 14))
    path = np.cumsum(0.04 * np.stack([np.cos(headings), 0 * headings, np.sin(headings)], 1), 0) + (0, radius, 0)
    for start, end in zip(path.tolist(), path[1:].tolist(), strict=False):
        b.rod(0, start, end, radius)
    return _built(b, holds=False)


def _built(builder: Builder, holds: bool) -> Fixture:
    """The builder has y up and faces +z."""
    return Fixture(Mesh(turn_up(np.concatenate(builder.vertices), "y", "z"), np.concatenate(builder.faces)), holds)
