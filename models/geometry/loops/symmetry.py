"""The planes in which a shape is its own mirror image."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import nearest
from tercet.models.geometry.simplify.target import Target
from tercet.models.geometry.texture.shading import dots, units
from tercet.models.geometry.triangles import Mesh, face_normals

PROBES = 3000
# How far a shape's mirror image may be from it, in shares of the diagonal and beside the input's noise.
WORTH_FITTING = 0.01  # on average, before the plane is fitted
MEAN_MISS = 0.001
MOST_MISS = 0.008  # or a feature on one side would be lost or doubled
EXACT = 1e-5  # on average: such a plane needs no fitting
WORTH_TILTING = 0.7  # unless fitting gains this, a plane stays in the middle of the box, where tools mirror


class Mirrors(NamedTuple):
    """A frame in which the first `planes` coordinates may change their signs."""

    origin: np.ndarray  # [3]
    axes: np.ndarray  # [3, 3] a rotation, applied from the right
    planes: int

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.axes

    def from_frame(self, points: np.ndarray) -> np.ndarray:
        return points @ self.axes.T + self.origin


NO_MIRRORS = Mirrors(np.zeros(3), np.eye(3), 0)


def find_mirrors(target: Target) -> Mirrors:
    """Up to three planes at right angles. They are sought across the coordinate axes and the principal ones."""
    probes = target.thinned(PROBES)
    vertices = target.surface.vertices[target.surface.faces.ravel()]
    diagonal = np.linalg.norm(np.ptp(vertices, axis=0))
    principal = np.linalg.eigh(np.cov(target.points.T, aweights=target.areas))[1].T
    normals: list[np.ndarray] = []
    origin = np.zeros(3)
    for normal in (*np.eye(3), *principal):
        if any(abs(normal @ other) > 0.1 for other in normals):
            continue
        heights = vertices @ normal
        offset = (heights.min() + heights.max()) / 2
        first = _misses(target.thinned(PROBES // 10), normal, offset).mean() / diagonal
        if first > WORTH_FITTING:
            continue
        misses = _misses(probes, normal, offset)
        if first > EXACT:
            plane = _fitted(probes, normal, offset, normals)
            if (closer := _misses(probes, *plane)).mean() < WORTH_TILTING * misses.mean():
                normal, offset = plane
                misses = closer
        misses = (misses - target.noise) / diagonal
        if misses.mean() < MEAN_MISS and np.quantile(misses, 0.99 if target.noise else 1) < MOST_MISS:
            normals.append(units(normal - sum((normal @ other) * other for other in normals)))
            origin += offset * normals[-1]
    if not normals:
        return NO_MIRRORS
    first = normals[0]
    second = normals[1] if len(normals) > 1 else units(np.cross(first, np.eye(3)[np.abs(first).argmin()]))
    return Mirrors(origin, np.stack([first, second, np.cross(first, second)], 1), len(normals))


def _reflected(points: np.ndarray, normal: np.ndarray, offset: float) -> np.ndarray:
    return points - 2 * np.outer(points @ normal - offset, normal)


def _misses(probes: Target, normal: np.ndarray, offset: float) -> np.ndarray:
    return nearest(probes.surface, _reflected(probes.points, normal, offset)).distances


def _fitted(probes: Target, normal: np.ndarray, offset: float, others: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Gauss-Newton on the distances from the mirrored points to the surface, at right angles to the `others`."""
    points, surface = probes.points, probes.surface
    for _ in range(5):
        images = _reflected(points, normal, offset)
        found = nearest(surface, images)
        sides = units(face_normals(Mesh(surface.vertices, surface.faces[found.faces])))
        tilts = np.linalg.svd(np.array([normal, *others]))[2][1 + len(others) :]  # [T, 3]
        along = (sides @ normal)[:, None]
        slopes = -2 * ((points @ tilts.T) * along + (points @ normal - offset)[:, None] * (sides @ tilts.T))
        step = np.linalg.lstsq(np.hstack([slopes, 2 * along]), dots(found.places - images, sides), rcond=1e-3)[0]
        normal = units(normal + step[:-1] @ tilts)
        offset += step[-1]
    return normal, offset
