"""Colour for what a source does not show, spread from what it does. It spreads in space, so it crosses seams."""

import numpy as np
from scipy import ndimage

CELLS = 64  # along the unit cube


class ColorField:
    """Collects known colours in a grid, and gives a smooth one anywhere: each empty cell takes after a coarser grid."""

    def __init__(self) -> None:
        self.sums = np.zeros((4, CELLS, CELLS, CELLS))  # weighted red, green and blue, and the weight

    def add(self, places: np.ndarray, colors: np.ndarray, weights: np.ndarray) -> None:
        cells = np.ravel_multi_index(((places.T + 1) * CELLS / 2).astype(int), self.sums.shape[1:], mode="clip")
        for sums, values in zip(self.sums, [*(colors.T * weights), weights], strict=True):
            np.add.at(sums.reshape(-1), cells, values)

    def spread(self) -> np.ndarray:
        """[3, CELLS, CELLS, CELLS]."""
        return _spread(self.sums / np.maximum(self.sums[3], 1))


def colors_in(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    where = (places.T + 1) * CELLS / 2 - 0.5
    return np.stack([ndimage.map_coordinates(channel, where, order=1, mode="nearest") for channel in field], 1)


def _spread(sums: np.ndarray) -> np.ndarray:
    half = sums.shape[1] // 2
    if half == 0:
        return sums[:3] / sums[3] if sums[3].item() > 0 else np.full((3, 1, 1, 1), 0.8)
    coarse = sums.reshape(4, half, 2, half, 2, half, 2).sum((2, 4, 6)) / 2
    coarse = _spread(coarse / np.maximum(coarse[3], 1)).repeat(2, 1).repeat(2, 2).repeat(2, 3)
    smooth = (0, 1, 1, 1)
    sums = ndimage.gaussian_filter(sums, smooth, truncate=2)
    return (sums[:3] + 0.03 * ndimage.gaussian_filter(coarse, smooth, truncate=2)) / (sums[3] + 0.03)
