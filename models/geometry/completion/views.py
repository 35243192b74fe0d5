"""Where the cameras of a scan stood, guessed from its points, and what they saw through.

From the true place of a camera, none of the points that it measured hides another. So cameras are chosen one by one,
each to see as many as it can of the points that no earlier one sees.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tercet.models.geometry.vectors import dot, row
from tercet.models.jit import kernel

MOST_CAMERAS = 6
LEAST_GAIN = 0.04  # the share of the objects' points that one more camera must explain
MOST_UNSEEN = 0.09  # noise hides this share of them from the one camera of a single view
BACKS = 1.0  # the cost of seeing the back of a disc, which a true camera does only on a thin wall
MOST_PIXELS = 1024
SEARCHED = 12_000  # discs that the search draws
OBLIQUE = 0.6  # the cosine below which a view of a disc counts less


class Discs(NamedTuple):
    centres: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3] unit, of either sign
    radii: np.ndarray  # [N] with which they leave no gaps


class View:
    """A depth image of `discs`, from a camera that looks at the ball of `radius` about `target`."""

    def __init__(self, discs: Discs, camera: np.ndarray, target: np.ndarray, radius: float) -> None:
        distance, self.reach = float(np.linalg.norm(target - camera)), float(np.median(discs.radii[::16]))
        ahead = (target - camera) / distance
        right = np.cross(ahead, [1e-6, 0, 1])
        right /= np.linalg.norm(right)
        self.camera, self.frame = camera, np.stack([right, np.cross(ahead, right), ahead], 1)
        side = int(min(2.4 * radius / (0.8 * self.reach) + 2, MOST_PIXELS))
        self.focal, self.depths = side * distance / (2.4 * radius), np.full((side, side), np.inf)
        self.facing = np.zeros(len(discs.radii))  # the cosine towards the camera, or 0 for a disc that is hidden
        places, normals = (discs.centres - camera) @ self.frame, discs.normals @ self.frame
        _draw(places, normals, discs.radii, self.focal, self.depths, self.facing)

    def clearance(self, places: np.ndarray) -> np.ndarray:
        """[N]: how far in front of what the camera saw; infinite where it saw nothing, and negative behind."""
        x, y, z = ((places - self.camera) @ self.frame).T
        side, zoom = len(self.depths), self.focal / z.clip(1e-9)
        i, j = ((side / 2 + along * zoom).clip(0, side - 1).astype(np.int64) for along in (x, y))
        return ndimage.minimum_filter(self.depths, 2)[i, j] - z


@kernel
def _draw(
    places: np.ndarray, normals: np.ndarray, radii: np.ndarray, focal: float, depths: np.ndarray, facing: np.ndarray
) -> None:
    side = len(depths)
    for judging in range(2):
        for index in range(len(places)):
            place, normal, radius = row(places, index), row(normals, index), radii[index]
            if place[2] < 8 * radius:
                continue
            x, y = side / 2 + focal * place[0] / place[2], side / 2 + focal * place[1] / place[2]
            reach, level = 0.0 if judging else focal * radius / place[2], dot(normal, place)
            for i in range(max(int(x - reach), 0), min(int(x + reach) + 1, side)):
                for j in range(max(int(y - reach), 0), min(int(y + reach) + 1, side)):
                    ray = (i + 0.5 - side / 2) / focal, (j + 0.5 - side / 2) / focal, 1.0
                    depth = level / (dot(normal, ray) + 1e-30)
                    offset = depth * ray[0] - place[0], depth * ray[1] - place[1], depth - place[2]
                    if judging:
                        cosine = -level / dot(place, place) ** 0.5
                        facing[index] = cosine * ((depth - depths[i, j]) * abs(cosine) < radius)
                    elif dot(offset, offset) < radius**2:
                        depths[i, j] = min(depths[i, j], depth)


def find_views(discs: Discs, on_objects: np.ndarray, origin: np.ndarray) -> list[View]:
    """`on_objects` [N] marks the discs that are not background. `origin` is the file's own, where a camera often is."""
    low, high = discs.centres[on_objects].min(0), discs.centres[on_objects].max(0)
    target, radius = (low + high) / 2, float(np.linalg.norm(high - low) / 2 + 0.7 * (high - low)[2])
    near = np.flatnonzero(np.linalg.norm(discs.centres - target, axis=1) < radius)
    rows = np.sort(np.random.default_rng(0).permutation(near)[:SEARCHED])
    some = Discs(discs.centres[rows], discs.normals[rows], discs.radii[rows] * (len(near) / len(rows)) ** 0.5)
    wanted, sides, own = np.ones(len(rows)), np.zeros(len(rows)), on_objects[rows]

    def camera_at(angles: np.ndarray) -> np.ndarray:
        azimuth, rise, zoom = angles[0], np.clip(angles[1], 0.1, 1.5), np.exp(np.clip(angles[2], 0.3, 2.5))
        return target + zoom * radius * np.array(
            [np.cos(rise) * np.cos(azimuth), np.cos(rise) * np.sin(azimuth), np.sin(rise)]
        )

    def seen_from(camera: np.ndarray) -> np.ndarray:
        return (View(some, camera, target, radius).facing / OBLIQUE).clip(-1, 1)

    def worth(seen: np.ndarray) -> np.ndarray:
        return np.abs(seen) @ wanted + BACKS * (seen * sides).clip(None, 0).sum(-1)

    starts = [np.array([turn * np.pi / 6, rise, 1.1]) for turn, rise in product(range(12), (0.45, 0.8, 1.15))]
    away = origin - target
    if np.linalg.norm(away) > 1.3 * radius and away[2] > 0:
        rise, zoom = np.arctan2(away[2], np.hypot(*away[:2])), np.log(np.linalg.norm(away) / radius)
        starts.append(np.array([np.arctan2(away[1], away[0]), rise, zoom]))
    sights, cameras = np.array([seen_from(camera_at(start)) for start in starts]), list[np.ndarray]()
    while len(cameras) < MOST_CAMERAS:
        angles, seen = starts[best := worth(sights).argmax()], sights[best]
        for step in (0.26, 0.13, 0.13, 0.065):
            for move in np.concatenate([np.eye(3), -np.eye(3)]) * (step, 0.7 * step, 2 * step):
                if worth(trial := seen_from(camera_at(angles + move))) > worth(seen):
                    angles, seen = angles + move, trial
        sides, seen = np.where(np.abs(seen) > np.abs(sides), seen, sides), np.abs(seen)
        if cameras and np.mean((seen * wanted)[own] > 0.5) < LEAST_GAIN:
            break
        cameras.append(camera_at(angles))
        if len(cameras) == 1 and np.mean(seen[own] * OBLIQUE < 0.08) < MOST_UNSEEN:
            break
        wanted = wanted * (seen < 0.7) * np.where(own, 1, 0.5)
    return [View(discs, camera, target, radius) for camera in cameras]


def seen_through(views: list[View], places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N] each: the most by which a place lies in front of a measured surface, and whether no camera's view is blocked.

    The second is weaker evidence: a ray that returned nothing may have met a dark or shiny surface.
    """
    clearances = np.array([view.clearance(places) for view in views])
    nothing = np.isinf(clearances)
    return np.where(nothing, -np.inf, clearances).max(0), nothing.all(0)
