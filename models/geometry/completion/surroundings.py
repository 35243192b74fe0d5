"""What is known of the space round one object: its seen surface, and where it cannot be."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.triangles import Mesh, face_normals, spread_points

from .views import View, seen_through


class Shell(NamedTuple):
    """A surface as discs that know their outside."""

    centres: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3] unit, outwards
    spacings: np.ndarray  # [N] the side of the square that each stands for
    thin: np.ndarray  # [N] both sides are outside

    def take(self, rows: np.ndarray) -> "Shell":
        return Shell(*(values[rows] for values in self))

    def plus(self, other: "Shell") -> "Shell":
        return Shell(*map(np.concatenate, zip(self, other, strict=True)))


class Columns:
    """A finished object as the lowest and the highest place that it has over each cell of the floor."""

    def __init__(self, mesh: Mesh, spacing: float) -> None:
        area = np.linalg.norm(face_normals(mesh), axis=1).sum() / 2
        self.cell = max(spacing / 2, (area / 20_000) ** 0.5)
        points = spread_points(mesh, int(6 * area / self.cell**2) + 1)[0]
        self.corner = points[:, :2].min(0) - self.cell
        cells = tuple(((points[:, :2] - self.corner) / self.cell).astype(np.int64).T)
        shape = cells[0].max() + 2, cells[1].max() + 2
        self.low, self.high = np.full(shape, np.inf), np.full(shape, -np.inf)
        np.minimum.at(self.low, cells, points[:, 2])
        np.maximum.at(self.high, cells, points[:, 2])

    def span(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = ((places[:, :2] - self.corner) / self.cell).clip(0, np.array(self.low.shape) - 1).astype(np.int64)
        return self.low[cells[:, 0], cells[:, 1]], self.high[cells[:, 0], cells[:, 1]]


@dataclass
class Surroundings:
    views: list[View]
    neighbours: list[Columns]  # the objects that are finished
    foreign: np.ndarray  # [M, 3] nearby points of the others, and of walls
    base: float  # the height of what it stands on
    spacing: float
    tolerance: float  # how far a point may lie from the true surface

    def inside_neighbours(self, places: np.ndarray) -> np.ndarray:
        """[N]: how far above or below the nearest way out of another object; negative outside all."""
        depth = np.full(len(places), -np.inf)
        for low, high in (neighbour.span(places) for neighbour in self.neighbours):
            depth = np.maximum(depth, np.minimum(places[:, 2] - low, high - places[:, 2]))
        return depth

    def unlikely(self, places: np.ndarray) -> np.ndarray:
        """[N] in 0..1: how strongly the scan speaks against the object having surface there."""
        clearance, nothing = seen_through(self.views, places)
        taken = np.maximum(self.inside_neighbours(places), self.base - places[:, 2]) > 1.5 * self.tolerance
        return np.where(taken | (clearance > 2 * self.tolerance), 1, 0.4 * nothing)

    @cached_property
    def foreign_tree(self) -> cKDTree:
        return cKDTree(self.foreign)
