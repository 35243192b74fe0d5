"""Depth images fused into one surface, as scanning apps and headsets do: by truncated signed distances on a grid."""

import numpy as np

from tercet.models.jit import kernel


class Volume:
    """Distances are in units of `truncation`, and positive in free space."""

    def __init__(self, low: np.ndarray, high: np.ndarray, cell: float, truncation: float) -> None:
        self.low = low
        self.cell = cell
        self.truncation = truncation
        self.sums = np.zeros(np.ceil((high - low) / cell).astype(int) + 1, np.float32)
        self.weights = np.zeros_like(self.sums)

    def add(self, depth: np.ndarray, position: np.ndarray, axes: np.ndarray, focal: float) -> None:
        """`depth` [H, W] is 0 where nothing came back. The other arguments are those of its `Pinhole`."""
        steps = np.ascontiguousarray(axes * self.cell)
        corner = (self.low - position) @ axes
        _integrate(self.sums, self.weights, depth.astype(np.float32), corner, steps, float(focal), self.truncation)

    def distances(self) -> np.ndarray:
        """What no camera has seen counts as solid."""
        return np.where(self.weights > 0, self.sums / self.weights.clip(1e-6), np.float32(-1))


@kernel
def _integrate(
    sums: np.ndarray,
    weights: np.ndarray,
    depth: np.ndarray,
    corner: np.ndarray,
    steps: np.ndarray,
    focal: float,
    truncation: float,
) -> None:
    """`corner` [3] is the first voxel in the camera's frame, and `steps` [3, 3] lead to the next along each axis."""
    half_height = depth.shape[0] / 2
    half_width = depth.shape[1] / 2
    for i in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            x = corner[0] + i * steps[0, 0] + j * steps[1, 0] - steps[2, 0]
            y = corner[1] + i * steps[0, 1] + j * steps[1, 1] - steps[2, 1]
            z = corner[2] + i * steps[0, 2] + j * steps[1, 2] - steps[2, 2]
            for k in range(sums.shape[2]):
                x += steps[2, 0]
                y += steps[2, 1]
                z += steps[2, 2]
                if abs(x) * focal >= (half_width - 0.01) * z or abs(y) * focal >= (half_height - 0.01) * z:
                    continue
                scale = focal / z
                measured = depth[int(y * scale + half_height), int(x * scale + half_width)]
                if measured > 0 and measured - z > -truncation:
                    # A view from behind a thin board must not outweigh those that see its face.
                    weight = 1.0 if measured >= z else 1 + 0.8 * (measured - z) / truncation
                    sums[i, j, k] += weight * min((measured - z) / truncation, 1.0)
                    weights[i, j, k] += weight
