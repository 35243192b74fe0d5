"""The plane that a scene stands on, however the scan is turned, and the level surfaces that hold its objects."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from tercet.models.geometry.triangles import Mesh, convex_hull

PROBES, TRIALS = 3000, 600
LEAST_SHARE = 0.08  # of the points, for a plane to count
LEAN = np.cos(np.radians(20))  # a plane that leans less from the stated up axis is preferred to a larger one


class Ground(NamedTuple):
    normal: np.ndarray  # [3] unit, towards the objects
    offset: float  # points on it have `point @ normal == offset`
    noise: float  # deviation of its points from it


def find_ground(points: np.ndarray, up: np.ndarray) -> Ground | None:
    """The largest plane, if it is a good part of the scan. `up` [3] tells a floor from a wall, and else is a hint."""
    rng = np.random.default_rng(0)
    points = points[rng.permutation(len(points))[: 8 * PROBES]]
    probes, size = points[:PROBES], np.linalg.norm(np.subtract(*np.quantile(points, [0.98, 0.02], axis=0)))
    a, b, c = probes[rng.integers(len(probes), size=(3, TRIALS))]
    normals = np.concatenate([np.cross(b - a, c - a), np.tile(up, (TRIALS, 1))])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    normals, anchors, thickness = normals / lengths.clip(1e-300), np.concatenate([a, a]), 0.004 * size
    heights = normals @ probes.T - (normals * anchors).sum(1, keepdims=True)  # [planes, probes]
    shares = (np.abs(heights) < thickness).mean(1) * (lengths[:, 0] > 1e-6 * min(size**2, 1))
    above, below = (heights > 3 * thickness).mean(1), (heights < -3 * thickness).mean(1)
    level, under = np.abs(normals @ up) > LEAN, np.where(normals @ up > 0, below, above)
    floors = shares * level * (under < 0.05)
    if floors.max() < max(LEAST_SHARE, 0.3 * shares.max()):
        floors = shares * np.where(level | (np.minimum(above, below) < 0.05), 1, 0.5)
    if shares[best := floors.argmax()] < LEAST_SHARE:
        return None
    normal, centre, noise = normals[best], anchors[best], thickness / 2
    for _ in range(4):
        near = points[np.abs((points - centre) @ normal) <= max(3 * noise, 1e-3 * thickness)]
        centre = near.mean(0)
        normal = np.linalg.svd(near - centre, full_matrices=False)[2][-1]
        noise = min(1.48 * float(np.median(np.abs((near - centre) @ normal))), thickness)
    # Objects stand close above it. What lies below, such as the floor round a table, is further off.
    rise = (points - centre) @ normal
    nearness = np.sign(rise) * (np.abs(rise) > 3 * thickness) * np.exp(-np.abs(rise) / (0.08 * size))
    lopsided = abs(nearness.sum()) > 0.8 * np.abs(nearness).sum()
    normal = normal * (
        np.sign(normal @ up) if abs(normal @ up) > LEAN and not lopsided else np.sign(nearness.sum()) or 1
    )
    return Ground(normal, float(centre @ normal), noise)


def levelling(normal: np.ndarray) -> np.ndarray:
    """[3, 3], applied from the right: the least turn that makes `normal` the z axis."""
    axis = np.cross(normal, [0, 0, 1.0])
    sine = np.linalg.norm(axis)
    axis = axis / sine if sine > 1e-12 else np.array([1.0, 0, 0])
    return Rotation.from_rotvec(axis * np.arctan2(sine, normal[2])).as_matrix().T


def slab(outline: np.ndarray, top: float, thickness: float) -> Mesh:
    """A convex plate under the points `outline` [N, 2], with at most 32 sides."""
    angles = np.arange(32) * np.pi / 16
    corners = outline[np.unique((outline @ np.array([np.cos(angles), np.sin(angles)])).argmax(0))]
    return convex_hull(
        np.vstack([np.column_stack([corners, np.full(len(corners), z)]) for z in (top, top - thickness)])
    )
