"""Whether a copy of an object's seen surface agrees with the scan."""

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from .surroundings import Shell, Surroundings

MOST_CONFLICT = 0.04  # the share of a copy that may land where it cannot be
GAP = 1.2  # spacings from the nearest seen point at which a copy adds something


class Evidence:
    """On a grid, for speed: how near the seen surface is, its normal there, and what speaks against a copy."""

    def __init__(self, shell: Shell, around: Surroundings) -> None:
        low, high = shell.centres.min(0), shell.centres.max(0)
        room = np.append([0.6 * (high - low)[:2].max()] * 2, 0) + 3 * around.spacing
        self.corner = np.append(low[:2], min(low[2], around.base)) - room
        extent = high + room - self.corner
        self.cell = max(0.7 * around.spacing, float(extent.prod() / 150_000) ** (1 / 3))
        self.shape = np.ceil(extent / self.cell).astype(np.int64)
        owners = np.full(self.shape.prod(), -1)
        owners[self._cells(shell.centres)] = np.arange(len(shell.centres))
        nearest = ndimage.distance_transform_edt(owners.reshape(self.shape) < 0, None, False, True)
        owners = owners[np.ravel_multi_index(nearest.reshape(3, -1), self.shape)]
        places = self.corner + (np.indices(self.shape).reshape(3, -1).T + 0.5) * self.cell
        offsets, self.normals, self.thin = places - shell.centres[owners], shell.normals[owners], shell.thin[owners]
        height, away = np.einsum("nc,nc->n", offsets, self.normals), np.linalg.norm(offsets, axis=1)
        slack = max(around.tolerance, 0.7 * self.cell)
        self.near = np.exp(-((height / slack) ** 2) - (away / (2 * max(around.spacing, self.cell))) ** 4)
        self.against = around.unlikely(places) * (away > 1.5 * slack)

    def _cells(self, places: np.ndarray) -> np.ndarray:
        cells = ((places - self.corner) / self.cell).astype(np.int64).clip(0, self.shape - 1)
        return cells @ (self.shape[1] * self.shape[2], self.shape[2], 1)

    def judge(self, places: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For copied points [..., 3]: how well each lands on the seen surface, and how much it conflicts."""
        cells = self._cells(places)
        agreement = (self.normals[cells] * normals).sum(-1)
        agreement = np.where(self.thin[cells], np.abs(agreement), agreement)
        return self.near[cells] * (2 * agreement).clip(0, 1), self.against[cells]


def unseen_part(copy: Shell, shell: Shell, around: Surroundings) -> Shell:
    """The part of a copy that lies where nothing was seen, and where the object can be."""
    away = cKDTree(shell.centres).query(copy.centres)[0]
    return copy.take((away > GAP * np.maximum(copy.spacings, around.tolerance)) & (around.unlikely(copy.centres) < 1))
