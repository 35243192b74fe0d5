"""From a user's coordinates to the unit cube, and from there to a grid of integer cells."""

from dataclasses import dataclass

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.triangles import Mesh

EXTENT = 0.95  # the longest side spans -EXTENT..EXTENT


@dataclass(frozen=True)
class Frame:
    """Centres a shape on its box and scales it into the unit cube, in float64."""

    centre: np.ndarray
    scale: float

    @classmethod
    def around(cls, points: np.ndarray) -> "Frame":
        low, high = points.min(0), points.max(0)
        if not (high > low).any():
            raise UserError("all points lie in one place, so there is no shape")
        return cls((low + high) / 2, 2 * EXTENT / float((high - low).max()))

    def to_unit(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) * self.scale

    def to_own(self, points: np.ndarray) -> np.ndarray:
        return points / self.scale + self.centre


def unit_to_grid(points: np.ndarray, bins: int) -> np.ndarray:
    """The centre is a cell's middle, not a border, so that rounding never tears a plane of symmetry."""
    return (points + 1) * (bins / 2)


def grid_to_unit(cells: np.ndarray, bins: int) -> np.ndarray:
    return cells * (2 / bins) - 1


def snap(vertices: np.ndarray, faces: np.ndarray, bins: int) -> Mesh:
    """Quantise vertices in the unit cube, and tidy."""
    return tidy(np.rint(unit_to_grid(vertices, bins)).clip(0, bins - 1).astype(np.int64), faces)


def tidy(cells: np.ndarray, faces: np.ndarray) -> Mesh:
    """Weld equal cells; drop collapsed and repeated faces and unused vertices. The back of a face is no repeat.

    The result does not depend on the input's order: vertices rise by (y, z, x), and faces by their vertices.
    """
    cells = cells.astype(np.int64, copy=False)
    keys, welded = np.unique(cells[:, 1] << 40 | cells[:, 2] << 20 | cells[:, 0], return_inverse=True)
    faces = welded[faces].reshape(-1, 3)
    faces = faces[(faces[:, 0] != faces[:, 1]) & (faces[:, 1] != faces[:, 2]) & (faces[:, 2] != faces[:, 0])]
    faces = np.take_along_axis(faces, (faces.argmin(1)[:, None] + np.arange(3)) % 3, 1)
    faces = faces[np.lexsort((faces[:, 2], faces[:, 0] * len(keys) + faces[:, 1]))]
    faces = faces[(np.diff(faces, axis=0, prepend=-1) != 0).any(1)]
    used = np.zeros(len(keys), bool)
    used[faces] = True
    keys = keys[used]
    cells = np.stack([keys & 0xFFFFF, keys >> 40, keys >> 20 & 0xFFFFF], 1)
    return Mesh(cells.astype(np.int32), (np.cumsum(used) - 1)[faces].astype(np.int32))
