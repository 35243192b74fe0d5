"""The plane that a scene stands on, and the turn that makes it level."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

PROBES = 3000  # points that the trial planes are counted on
TRIALS = 600
THICKNESS = 0.004  # of the scan's diagonal: a point that near a trial plane lies on it
LEAST_SHARE = 0.04  # of the points, for a plane to count
LEAST_OF_LARGEST = 0.2  # of the largest plane's points: a smaller level one is only some box's side
MOST_PLANES = 5
ONE_DIRECTION = 30.0  # degrees


class Plane(NamedTuple):
    normal: np.ndarray  # [3] unit, upwards
    offset: float  # points on it have `point @ normal == offset`
    noise: float  # deviation of its points from it

    def flipped(self) -> "Plane":
        return Plane(-self.normal, -self.offset, self.noise)


def find_planes(points: np.ndarray) -> list[Plane]:
    """The largest plane in each of the scan's main directions, such as a table's and two walls'."""
    points = points[:: len(points) // (8 * PROBES) + 1]
    fewest = max(LEAST_SHARE * len(points), 3)
    planes: list[Plane] = []
    for _ in range(MOST_PLANES):
        if len(points) < fewest or (plane := find_support(points)) is None:
            break
        on_it = np.abs(points @ plane.normal - plane.offset) <= 4 * plane.noise + 1e-4 * np.ptp(points, axis=0).max()
        is_new = all(abs(plane.normal @ other.normal) < np.cos(np.radians(ONE_DIRECTION)) for other in planes)
        if is_new and on_it.sum() >= fewest:
            planes.append(plane)
        points = points[~on_it]
    return planes[:3]


def find_support(points: np.ndarray, up: np.ndarray | None = None, lean: float = 20.0) -> Plane | None:
    """The largest plane whose normal is within `lean` degrees of `up` [3]; without that, the largest of all."""
    rng = np.random.default_rng(0)
    points = points[rng.choice(len(points), min(len(points), 8 * PROBES), replace=False)]
    probes = points[:PROBES]
    size = float(np.linalg.norm(np.subtract(*np.quantile(points, [0.98, 0.02], axis=0))))
    thickness = THICKNESS * size

    # Three random points are seldom all on a small plane, so the second and third are the nearest of a few.
    anchors = probes[rng.integers(len(probes), size=TRIALS)]
    others = probes[rng.integers(len(probes), size=(2, TRIALS, 6))] - anchors[:, None]
    nearest = np.linalg.norm(others, axis=3).argmin(2)
    normals = np.cross(*np.take_along_axis(others, nearest[..., None, None], 2)[:, :, 0])
    lengths = np.linalg.norm(normals, axis=1)
    normals /= lengths.clip(1e-300)[:, None]
    heights = normals @ probes.T - (normals * anchors).sum(1, keepdims=True)  # [planes, probes]
    shares = (np.abs(heights) < thickness).mean(1) * (lengths > 1e-6 * size**2)
    least = max(LEAST_SHARE, LEAST_OF_LARGEST * shares.max())
    if up is not None:
        shares *= np.abs(normals @ up) > np.cos(np.radians(lean))
    best = shares.argmax()
    if shares[best] < least:
        return None

    normal = normals[best]
    centre = anchors[best]
    noise = thickness / 2
    for _ in range(4):
        near = points[np.abs((points - centre) @ normal) <= max(3 * noise, 1e-3 * thickness)]
        centre = near.mean(0)
        normal = np.linalg.svd(near - centre, full_matrices=False)[2][-1]
        noise = min(1.48 * float(np.median(np.abs((near - centre) @ normal))), thickness)  # as a Gaussian's deviation
    if up is None:
        # Objects stand close above it. What lies below, such as the floor round a table, is further off.
        rises = (points - centre) @ normal
        upwards = np.sign(rises) @ ((np.abs(rises) > 4 * noise) * np.exp(-np.abs(rises) / (0.08 * size)))
    else:
        upwards = normal @ up
    normal = normal if upwards >= 0 else -normal
    return Plane(normal, float(centre @ normal), noise)


def levelling(normal: np.ndarray) -> np.ndarray:
    """[3, 3], applied from the right: the least turn that makes `normal` the z axis."""
    axis = np.cross(normal, [0, 0, 1.0])
    sine = np.linalg.norm(axis)
    axis = axis / sine if sine > 1e-12 else np.array([1.0, 0, 0])
    return Rotation.from_rotvec(axis * np.arctan2(sine, normal[2])).as_matrix().T
