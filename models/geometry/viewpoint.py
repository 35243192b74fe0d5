"""Where the camera of a single view stood, from its points alone: seen from there, none of them hides another."""

from itertools import product

import numpy as np
from scipy import ndimage

from .camera import Pinhole
from .raster import rasterise_points

PIXELS = 96
MOST_POINTS = 20_000
MOST_HIDDEN = 0.02  # of the points, by noise and at edges. A scan from several sides hides more from any one
WIDEST = 1.5  # the tangent of half a depth camera's field of view, at most


def camera_frame_up(points: np.ndarray) -> np.ndarray | None:
    """If `points` are still in their camera's coordinates, the way [3] to the top of its image.

    That is -y if the camera looks along z, as OpenCV's does, and y if along -z, as OpenGL's.
    """
    points = points[:: len(points) // MOST_POINTS + 1]
    ahead = np.sign(np.median(points[:, 2]))
    in_view = np.abs(points[:, :2]).max(1) < WIDEST * ahead * points[:, 2]
    if in_view.mean() < 0.99:
        return None
    reach = np.abs(points[in_view, :2] / points[in_view, 2:]).max() + 1e-9
    camera = Pinhole.looking_at(np.zeros(3), np.array([0, 0, ahead]), PIXELS / 2 / reach, (PIXELS, PIXELS))
    return np.array([0, -ahead, 0]) if _hidden_share(points[in_view], camera) < MOST_HIDDEN / 2 else None


def find_viewpoint(points: np.ndarray) -> np.ndarray | None:
    """[3], or None if no one camera explains `points`, whose z is up."""
    points = points[:: len(points) // MOST_POINTS + 1]
    centre = (points.min(0) + points.max(0)) / 2
    radius = float(np.linalg.norm(points - centre, axis=1).max())

    def place_at(angles: np.ndarray) -> np.ndarray:
        azimuth, rise = angles
        direction = np.array([np.cos(rise) * np.cos(azimuth), np.cos(rise) * np.sin(azimuth), np.sin(rise)])
        return centre + 3 * radius * direction

    def hidden(angles: np.ndarray) -> float:
        return _hidden_share(points, Pinhole.framing(place_at(angles), centre, radius, PIXELS))

    starts = [np.array([turn * np.pi / 6, rise]) for turn, rise in product(range(12), (0.45, 0.85))]
    angles = min(starts, key=hidden)
    least = hidden(angles)
    for step in (0.26, 0.13, 0.13):
        for move in np.array([[1, 0], [-1, 0], [0, 0.7], [0, -0.7]]) * step:
            if (share := hidden(angles + move)) < least and 0.1 < angles[1] + move[1] < 1.3:
                least = share
                angles = angles + move
    return place_at(angles) if least < MOST_HIDDEN else None


def _hidden_share(points: np.ndarray, camera: Pinhole) -> float:
    places = camera.project(points)
    depths = 1 / places[:, 2]
    owners = rasterise_points(places, camera.shape, dot=2)
    # A point counts only if all the pixels round it show something nearer, which spares edges and slopes.
    shown = ndimage.maximum_filter(np.where(owners >= 0, depths[owners], np.inf), 3)
    columns, rows = places[:, :2].clip(0, PIXELS - 1).astype(np.int64).T
    return float(np.mean(depths > shown[rows, columns] + 3 * depths / camera.focal))
