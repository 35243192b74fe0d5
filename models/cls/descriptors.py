"""What is known of an object beside the network's opinion: its proportions, size, colour and rendered views."""

import colorsys

import numpy as np
import torch

from tercet.models.geometry.normals import pca_normals

from .config import TrustConfig
from .views import MOST_POINTS, Viewer

POINTS = 2048
HUES = 12
GREYS = 4
COLOR_BINS = HUES + GREYS
SIZE_FEATURES = 26  # the last of `size`, after those of `shape`


class Describer:
    """From a y-up cloud to rows of features [rows, width] by name. `color` is NaN for a cloud without any."""

    def __init__(self, config: TrustConfig | None = None, device: torch.device | str = "cpu") -> None:
        self.views = config.views if config else 0
        self.viewer = Viewer(config.image_tower, config.view_size, device) if config and self.views else None
        self.pool = MOST_POINTS if self.viewer else POINTS  # of a mesh
        self.settings = self.viewer and [self.viewer.tower, self.viewer.size]  # what a cached result depends on

    def __call__(
        self, points: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None, view: int | None = None
    ) -> dict[str, np.ndarray]:
        """With `view`, only that one is rendered."""
        rows = np.random.default_rng(0).permutation(len(points))[:POINTS]
        shape = shape_features(points[rows])
        found = {"shape": shape, "size": np.append(shape, size_features(points[rows]))}
        found["color"] = np.full(COLOR_BINS, np.nan) if colors is None else color_features(colors[rows])
        found = {name: values[None].astype(np.float32) for name, values in found.items()}
        if self.viewer and view is None:
            found["views"] = self.viewer(points, normals, colors, self.views)
        elif self.viewer and view is not None:
            found["views"] = self.viewer(points, normals, colors, views=1, first=view)
        return found


def shape_features(points: np.ndarray) -> np.ndarray:
    """Box ratios, and histograms of distance, height and normals. They ignore scale and quarter turns."""
    points = points - points.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    normals = np.abs(pca_normals(points))
    size = np.ptp(points, axis=0) + 1e-2
    narrow, wide = sorted(size[[0, 2]])
    height = (points[:, 1] - points[:, 1].min()) / size[1]
    sideways = np.hypot(points[:, 0], points[:, 2])
    distances = np.linalg.norm(points - np.roll(points, 1, 0), axis=1) / 2
    values = (distances, np.linalg.norm(points, axis=1), sideways, height, normals[:, 1], normals.max(1))
    histograms = [np.sqrt(np.histogram(value.clip(0, 1), 8, (0, 1))[0] / len(points)) for value in values]
    ratios = np.log([narrow, wide, size[1], narrow / wide, size[1] / wide, size[1] / narrow])
    return np.concatenate([ratios, np.linalg.eigvalsh(np.cov(points.T)).clip(0) ** 0.5, *histograms])


def size_features(points: np.ndarray) -> np.ndarray:
    """Logarithms of lengths in the file's unit: the box, and the heights under which shares of the points lie."""
    size = np.ptp(points, axis=0)
    heights = points[:, 1] - points[:, 1].min()
    lengths = [*sorted(size[[0, 2]]), size[1], heights.std(), *np.quantile(heights, np.arange(1, 10) / 10)]
    return np.tile(np.log(np.add(lengths, 0.02 * size.max())), 2)  # twice, to count beside the many shape features


def longest_side(features: np.ndarray) -> np.ndarray:
    """[rows] in the file's unit, from rows of `size` features."""
    return np.exp(features[:, -SIZE_FEATURES:].max(1))


def rescaled(features: np.ndarray, factor: float) -> np.ndarray:
    """The `size` features of the same object with its lengths multiplied by `factor`."""
    return np.hstack([features[:, :-SIZE_FEATURES], features[:, -SIZE_FEATURES:] + np.float32(np.log(factor))])


def color_features(colors: np.ndarray) -> np.ndarray:
    """How much of the surface has each hue, and each grey."""
    hue, saturation, value = np.array([colorsys.rgb_to_hsv(*color) for color in colors[:512, :3].tolist()]).T
    has_hue = (saturation > 0.2) & (value > 0.15)
    hue_bins = (HUES * hue + 0.5) % HUES
    grey_bins = HUES + np.minimum(GREYS * value, GREYS - 1)
    bins = np.where(has_hue, hue_bins, grey_bins)
    return np.sqrt(np.bincount(bins.astype(int), minlength=COLOR_BINS) / len(bins))
