"""Pictures of a cloud as a solid surface, for an image model to look at.

Stored classifiers hold probes that were fitted to these pictures, so their framing, colour and light must stay.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from .raster import rasterise_points
from .views import camera_axes

CLAY = np.array([0.72, 0.72, 0.74], np.float32)
LIGHT = np.array([-0.35, 0.55, 0.76], np.float32)  # in the camera's frame: from the upper left, in front
FILL = 0.88  # of the frame, by the object's longer side
MOST_POINTS = 120_000


def splat_views(
    points: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None, angles: np.ndarray, size: int
) -> np.ndarray:
    """RGBA uint8 [views, size, size, 4] of a y-up cloud, from `angles` [views, 2]: azimuth and elevation in degrees."""
    rows = np.random.default_rng(0).permutation(len(points))[:MOST_POINTS] if len(points) > MOST_POINTS else slice(None)
    points = (points[rows] - points[rows].mean(0)).astype(np.float32)
    normals, colors = (None if values is None else values[rows] for values in (normals, colors))
    probes = points[:: len(points) // 200 + 1]
    tree = cKDTree(points, 512, balanced_tree=False, compact_nodes=False)  # large leaves: so few probes repay no more
    spacing = float(np.median(tree.query(probes, [min(5, len(points))])[0]))
    images = []
    for azimuth, elevation in angles:
        camera = (camera_axes(azimuth, elevation) * (1, -1, 1)).T.astype(np.float32)
        images.append(_splat(camera @ points.T, None if normals is None else normals @ camera.T, colors, spacing, size))
    return np.stack(images)


def _splat(
    xyz: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None, spacing: float, size: int
) -> np.ndarray:
    """`xyz` [3, N] has x to the right, y up and z towards the viewer."""
    low, high = xyz.min(1), xyz.max(1)
    scale = FILL * size / max((high - low)[:2].max(), 1e-30)
    x, y, z = (xyz - ((low + high) / 2)[:, None]) * scale
    winner = rasterise_points(np.stack([size / 2 + x, size / 2 - y, z], 1), (size, size))
    depth = np.where(winner < 0, -4 * size, z[winner])
    # Closing the depth image fills the gaps between points, through which the far side would show.
    side = 2 * int(np.clip(round(1.3 * spacing * scale), 1, size // 16)) + 1
    closed = ndimage.grey_closing(depth, side)
    seen = (winner >= 0) & (depth >= closed - 0.6 * side)
    gap, nearest = ndimage.distance_transform_edt(~seen, return_indices=True)
    covered = (closed > -4 * size) | (gap <= side / 6)
    shown = winner[nearest[0], nearest[1]]
    down, across = np.gradient(ndimage.gaussian_filter(z[shown], 0.3 * side))
    facing = np.stack([-across, down, np.ones_like(down)], -1)
    if normals is not None:  # both sides of a face are lit alike; some programs write zeros where they know no normal
        given = normals[shown] * np.where(normals[shown, 2:] < 0, -1, 1)
        facing = np.where(given.any(-1, keepdims=True), given, facing)
    light = (facing @ LIGHT / np.linalg.norm(facing, axis=-1).clip(1e-12)).clip(0, 1)[..., None]
    rgb = CLAY * (0.3 + 0.8 * light) if colors is None else colors[shown] * (0.7 + 0.45 * light)
    rgba = np.dstack([rgb * covered[..., None] + ~covered[..., None], np.ones((size, size))])
    return (255 * ndimage.gaussian_filter(rgba, (0.5, 0.5, 0))).clip(0, 255).round().astype(np.uint8)
