"""New plants from a few: organs are turned about their stalk, and those of other plants are grafted on."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from .augment import join
from .scene import Scene

STALK = 0.07  # in object sizes: the stuff this near to where an organ starts is the stalk that it turns about
UNTOUCHED = 0.2  # share of plants that stay as they were scanned


def regrow(scene: Scene, donors: list[Scene], grafts: float, object_size: float, rng: np.random.Generator) -> Scene:
    organs = _organs(scene, object_size)
    if not organs or rng.random() < UNTOUCHED:
        return scene
    points, kept, wild = scene.points.copy(), np.ones(len(scene.points), bool), rng.random()
    for rows, pivot in organs:
        angle = rng.uniform(-np.pi, np.pi) if rng.random() < 0.4 * wild else rng.normal(0, 0.3 * wild)
        points[rows] = _bend(points[rows] - pivot, angle, wild, rng) + pivot
        kept[rows] = rng.random() > 0.1
    scene = replace(scene, points=points).take(np.flatnonzero(kept)) if kept.any() else scene
    offered = [(donor, *organ) for donor in donors for organ in _organs(donor, object_size)]
    for number in rng.permutation(len(offered))[: round(2 * rng.random() * grafts * wild)]:
        # It replaces nothing, and starts beside an organ that stood about as high among its own.
        donor, rows, pivot = offered[number]
        heights = np.array([own[2] for _, own in organs]) - scene.points[:, 2].min()
        share = (pivot[2] - donor.points[:, 2].min()) / np.ptp(donor.points[:, 2])
        beside = np.abs(heights / np.ptp(scene.points[:, 2]) - share + rng.normal(0, 0.1, len(heights))).argmin()
        piece, place = donor.take(rows), organs[beside][1] + (0, 0, rng.normal(0, 0.08 * object_size))
        scene = join(
            scene, replace(piece, points=_bend(piece.points - pivot, rng.uniform(0, 2 * np.pi), 1, rng) + place)
        )
    return scene


def _organs(scene: Scene, object_size: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each object's rows, and the middle of the stalk where it starts."""
    stuff = scene.points[(scene.instances < 0) & (scene.labels >= 0)]
    if not len(stuff):
        return []
    stuff = stuff[:: len(stuff) // 600 + 1]
    tree, found = cKDTree(stuff, balanced_tree=False), []
    for number in np.unique(scene.instances[scene.instances >= 0]):
        rows = np.flatnonzero(scene.instances == number)
        distances, nearest = tree.query(scene.points[rows[:: len(rows) // 40 + 1]])
        around = tree.query_ball_point(stuff[nearest[distances.argmin()]], STALK * object_size)
        found.append((rows, stuff[around].mean(0)))
    return found


def _bend(local: np.ndarray, angle: float, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Resize an organ that starts at the origin, let its far end rise or droop, and turn it about the vertical."""
    reach = np.linalg.norm(local, axis=1, keepdims=True)
    axis = rng.normal(0, 0.3 * strength, 3) * reach / max(reach.max(), 1e-30)  # its base stays where it is
    turned = np.cross(axis, local)
    local = (local + turned + np.cross(axis, turned) / 2) * rng.lognormal(0, 0.12 * strength)
    return local @ Rotation.from_rotvec([0, 0, angle]).as_matrix()
