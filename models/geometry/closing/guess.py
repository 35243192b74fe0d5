"""A network's guess at the whole solid, as the closing of a cloud reads it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

PROBE = 0.6  # cells to each side of a disc, at which the guess is asked which side is inside
ANCHOR_REACH = 0.7  # cells over which the guess is bent to meet the seen surface
# In cells. Where the guess is unsure its depths are all near zero, so that raising them would add much volume.
MOST_RAISED = 0.15
MOST_LOWERED = 0.5


class Guess(NamedTuple):
    """A grid in a turned box, which runs from -1 to 1 in `(points - centre) @ matrix`. y is up."""

    depths: np.ndarray  # [n, n, n] below the surface, in cells; negative outside
    centre: np.ndarray  # [3]
    matrix: np.ndarray  # [3, 3]
    cells: int  # of the network, along each side; `depths` may be finer
    floor: float | None = None  # the height below which nothing reaches

    @property
    def cell(self) -> float:
        """The side of a cube as large as a cell."""
        return 2 / self.cells / abs(float(np.linalg.det(self.matrix))) ** (1 / 3)

    def at(self, points: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self.depths, self._indices(points).T, order=1, mode="nearest")

    def on_grid(self, origin: np.ndarray, voxel: float, shape: tuple[int, ...]) -> np.ndarray:
        """The depths, as lengths, at `origin + voxel * index`."""
        matrix = voxel * len(self.depths) / 2 * self.matrix.T
        return self.cell * ndimage.affine_transform(
            self.depths, matrix, self._indices(origin), shape, order=1, mode="constant", cval=-self.cells
        )

    def beside(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The depths a little in front of discs, and a little behind."""
        steps = normals * (2 * PROBE / self.cells / np.linalg.norm(normals @ self.matrix, axis=1, keepdims=True))
        return self.at(points + steps), self.at(points - steps)

    def inside(self) -> np.ndarray:
        """[N, 3]: the points of the grid that lie in the solid."""
        places = (np.argwhere(self.depths > 0) + 0.5) * (2 / len(self.depths)) - 1
        return places @ np.linalg.inv(self.matrix) + self.centre

    def through(self, points: np.ndarray) -> "Guess":
        """Bent so that its surface passes through seen `points`, which leaves no step where they end."""
        side = len(self.depths)
        nearest = tuple(np.rint(self._indices(points)).astype(int).clip(0, side - 1).T)
        sums, counts = np.zeros((2, side, side, side), np.float32)
        np.add.at(sums, nearest, self.at(points).clip(-MOST_RAISED, MOST_LOWERED))
        np.add.at(counts, nearest, 1)
        reach = ANCHOR_REACH * side / self.cells
        misses = ndimage.gaussian_filter(sums / counts.clip(1), reach, truncate=3)
        weights = ndimage.gaussian_filter(counts.clip(max=1), reach, truncate=3)
        fading = 0.05 / reach  # an eighth of the weight that a wall of points has in its own plane
        # The thin, unseen wall beside a seen one must not be lowered away.
        thickness = ndimage.maximum_filter(self.depths, 5).clip(0)
        return self._replace(depths=self.depths - np.minimum(misses / (weights + fading), thickness / 2))

    def _indices(self, points: np.ndarray) -> np.ndarray:
        return ((points - self.centre) @ self.matrix + 1) * (len(self.depths) / 2) - 0.5
