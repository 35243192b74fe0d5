"""How a rigid body comes to lie on a plane."""

import numpy as np
from scipy.spatial import ConvexHull


def resting_poses(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The downward directions [R, 3] in which a body with its centre of mass at the origin rests, and their chances.

    It lands on a triangle of its hull as often as that fills the view from the centre, and tips over the edge that the
    centre overhangs most until there is none.
    """
    thick = np.concatenate([points, 1e-3 * np.eye(3), -1e-3 * np.eye(3)])  # a sheet has no hull
    hull = ConvexHull(thick, qhull_options="QJ")
    corners, normals = thick[hull.simplices], hull.equations[:, :3]  # [T, 3, 3], [T, 3]
    starts, ends = np.roll(corners, -1, 1), np.roll(corners, -2, 1)  # of the edge that lies opposite each corner
    outwards = np.cross(ends - starts, normals[:, None])
    outwards *= np.sign(((starts - corners) * outwards).sum(2, keepdims=True))
    overhang = -(starts * outwards).sum(2) / np.linalg.norm(outwards, axis=2).clip(1e-300)
    rows = np.arange(len(corners))
    target = np.where(overhang.max(1) > 0, hull.neighbors[rows, overhang.argmax(1)], rows)
    for _ in range(12):
        target = target[target]
    a, b, c = (corners / np.linalg.norm(corners, axis=2, keepdims=True)).transpose(1, 0, 2)
    solid_angles = 2 * np.arctan2(np.abs((a * np.cross(b, c)).sum(1)), 1 + (a * b + b * c + c * a).sum(1))
    rests, basin = np.unique(target, return_inverse=True)
    chances = np.bincount(basin, solid_angles)
    return normals[rests], chances / chances.sum()
