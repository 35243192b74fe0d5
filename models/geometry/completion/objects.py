"""Complete the objects of one scan, from the bottom up, so that each knows what it stands on."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.closing.surfels import Surfels, cloud_surfels
from tercet.models.geometry.components import components
from tercet.models.geometry.triangles import Mesh

from .boxes import fit_box
from .solid import fill_solid, reach_down
from .surroundings import Columns, Shell, Surroundings
from .symmetry import add_hidden_sides
from .views import Discs, View, find_views

FEWEST_POINTS = 20
MOST_POINTS = 12_000  # of one object
MOST_BACKGROUND = 60_000


class Completed(NamedTuple):
    mesh: Mesh  # sound, and dense unless it is a box
    base: float  # the height of what it stands on
    level: float  # of the background under it
    below: int | None  # the object that it stands on, if any
    method: str  # `box`, or the symmetries that were used, or `filled` for none


class Completer:
    """`instances` [N] numbers the objects from 0, with -1 for the background. The ground is z = 0.

    `noise` is the deviation of the points from a true surface, and `origin` that of the scan's file.
    """

    def __init__(self, points: np.ndarray, instances: np.ndarray, noise: float, origin: np.ndarray) -> None:
        self.noise, self.finished, self.views, self.spacing = noise, dict[int, Columns](), list[View](), 0.0
        self.surfels = {
            int(number): found
            for number in np.unique(instances[instances >= 0])
            if (found := _surfels(points[instances == number])) is not None
        }
        if not self.surfels:
            return
        self.spacing, parts = float(np.median([one.spacing for one in self.surfels.values()])), [*self.surfels.values()]
        self.background = thinned(points[instances < 0], MOST_BACKGROUND, 0.7 * self.spacing)
        if len(self.background) >= FEWEST_POINTS:
            parts.append(cloud_surfels(self.background))
        self.discs = Discs(
            *(np.concatenate([getattr(one, key) for one in parts]) for key in ("centres", "normals", "spacings"))
        )
        self.owners = np.repeat([*self.surfels, -1][: len(parts)], [len(one.centres) for one in parts])
        self.views = find_views(self.discs, self.owners >= 0, origin)

    def order(self, count: int) -> list[int]:
        """The numbers below `count`, those of low objects first."""
        heights = {number: np.quantile(one.centres[:, 2], [0.02, 0.5]) for number, one in self.surfels.items()}
        return sorted(range(count), key=lambda number: heights[number] @ (1, 0.3) if number in heights else 0.0)

    def complete(self, number: int) -> Completed:
        if number not in self.surfels:
            raise UserError(f"it has fewer than {FEWEST_POINTS} points that form a surface")
        shell, spacing = self._shell(number), self.surfels[number].spacing
        tolerance = max(0.5 * spacing, 2.5 * max(self.noise, self.surfels[number].noise))
        base, level, below = self._base(shell, spacing, tolerance)
        low, high = shell.centres.min(0), shell.centres.max(0)
        near = (np.abs(self.discs.centres - (low + high) / 2) < 1.5 * (high - low).max()).all(1)
        foreign = self.discs.centres[near & (self.owners != number) & (self.discs.centres[:, 2] > base + 2 * tolerance)]
        around = Surroundings(self.views, [*self.finished.values()], foreign, base, spacing, tolerance)
        if (box := fit_box(shell, around)) is not None:
            return Completed(box, base, level, below, "box")
        shell, used = add_hidden_sides(shell, around)
        mesh = fill_solid(reach_down(shell, around), around, convex=len(self.views) == 1 and "revolution" not in used)
        return Completed(mesh, base, level, below, ", ".join(used) or "filled")

    def settle(self, number: int, mesh: Mesh, completed: Completed) -> Mesh:
        """Simplifying leaves an underside uneven; this lays it flat on the support again, if the mesh stays sound."""
        for reach in (0.4, 0.15, 0.0) if completed.method != "box" else ():
            vertices = mesh.vertices.copy()
            low = vertices[:, 2] < max(completed.base, vertices[:, 2].min()) + reach * self.surfels[number].spacing
            vertices[low, 2] = completed.base
            if is_sound(Mesh(vertices, mesh.faces)):
                return Mesh(vertices, mesh.faces)
        return mesh

    def place(self, number: int, mesh: Mesh) -> None:
        """Later objects stand on this mesh, and keep out of it."""
        self.finished[number] = Columns(mesh, self.surfels[number].spacing)

    def _shell(self, number: int) -> Shell:
        """Outside is the side that a camera saw."""
        surfels, facing = self.surfels[number], np.array([view.facing[self.owners == number] for view in self.views])
        front, back = facing.clip(0, 0.5).sum(0), (-facing).clip(0, 0.5).sum(0)
        outward = surfels.centres - surfels.centres.mean(0) * (1, 1, 0.5)
        front += 0.05 * ((outward * surfels.normals).sum(1) > 0)
        back += 0.05 * ((outward * surfels.normals).sum(1) < 0)
        cosines = np.einsum("nkc,nc->nk", surfels.normals[surfels.neighbours], surfels.normals)
        same, opposite = cosines.clip(0) ** 2, cosines.clip(None, 0) ** 2
        front, back = (
            (same * one[surfels.neighbours] + opposite * other[surfels.neighbours]).mean(1)
            for one, other in ((front, back), (back, front))
        )
        thin = np.minimum(front, back) > 0.2
        thin &= thin[surfels.neighbours].mean(1) > 0.6
        return Shell(surfels.centres, surfels.normals * np.where(back > front, -1, 1)[:, None], surfels.spacings, thin)

    def _base(self, shell: Shell, spacing: float, tolerance: float) -> tuple[float, float, int | None]:
        """The height below which the object cannot reach, the level of the background, and the object below."""
        points, lowest = shell.centres, float(np.quantile(shell.centres[:, 2], 0.01))
        low, high = points[:, :2].min(0) - 8 * spacing, points[:, :2].max(0) + 8 * spacing
        centres, flat = self.discs.centres, (self.owners < 0) & (np.abs(self.discs.normals[:, 2]) > 0.95)
        heights = centres[flat & ((centres[:, :2] > low) & (centres[:, :2] < high)).all(1), 2]
        heights, level = heights[heights < lowest + tolerance], 0.0
        if len(heights) > 50 and abs(middle := float(np.median(heights))) > 4 * tolerance:  # a shelf, or a table
            level = middle
        below, most, base = None, 0.15 * len(points), level
        for number, other in self.finished.items() if lowest > level + 3 * tolerance else ():
            tops = other.span(points)[1]
            tops = tops[(tops > base + tolerance) & (tops < lowest + 2 * tolerance)]
            if len(tops) > most:
                below, base = number, float(np.quantile(tops, 0.75))
        return base, level, below


def thinned(points: np.ndarray, most: int, cell: float = 0.0) -> np.ndarray:
    """At most `most` different points, one in each cube of a grid at least as coarse as `cell`."""
    if len(points) > 20 * most:
        points = points[np.random.default_rng(0).permutation(len(points))[: 20 * most]]
    cell = max(cell, 1e-6 * float(np.ptp(points, axis=0).max()) + 1e-30) if len(points) else 1.0
    while True:
        cells = np.floor((points - points[:1]) / cell).astype(np.int64) @ (1 << 42, 1 << 21, 1)
        if len(kept := np.unique(cells, return_index=True)[1]) <= most:
            return points[np.sort(kept)]
        cell = max(cell * max(1.1, (len(kept) / most) ** 0.5), float(np.ptp(points, axis=0).max()) / most**0.5 / 8)


def _surfels(points: np.ndarray) -> Surfels | None:
    """Without the crumbs that a segmentation leaves, and the points that a depth camera puts in the air at an edge."""
    points = thinned(points, MOST_POINTS)
    if len(points) < FEWEST_POINTS:
        return None
    distances, near = cKDTree(points).query(points, 7)
    usual = np.median(distances[:, -1])
    points = points[distances[:, -1] < 2.2 * usual]
    distances, near = cKDTree(points).query(points, min(7, len(points)))
    rows, ranks = np.nonzero(distances < 2 * usual)
    pieces = components(len(points), rows, near[rows, ranks])
    sizes = np.bincount(pieces)
    points = points[sizes[pieces] >= min(0.04 * len(points), sizes.max())]
    if len(points) < FEWEST_POINTS or np.linalg.svd(points - points.mean(0), compute_uv=False)[1] < 1e-3 * usual:
        return None
    most = int(np.clip(len(points) ** 0.5 / 1.8, 9, 24))  # a small object's parts are only a few points wide
    return cloud_surfels(points[np.random.default_rng(0).permutation(len(points))], most=most)
