"""Which way is up in a scan, by a network that was trained with `model.finds_up`."""

from typing import NamedTuple

import numpy as np
import torch

from tercet.models.geometry.support import Plane, find_planes, find_support, levelling
from tercet.models.geometry.voxels import thin

from .batch import collate, encode_scene
from .network import SSTNet
from .superpoints import rows_of

MOST_POINTS = 30_000  # round the middle of the scan
ROOM_POINTS = 200_000  # so that they reach the furniture on the floor of a tall room
TALLEST_STOREY = 6.0  # metres; a direction in which a scan is longer than this is no way up
LOWEST_SHARE = 0.35  # of a room's height, in which its floor is looked for
HABIT = np.array([0, 0.15, 0.15])  # rooms are mostly saved with y or z up; votes that all agree have a length of 1
CAMERA_SAY = 0.7  # beside the network's 1, which so prevails over a camera on its side


class Viewer(NamedTuple):
    """A known camera."""

    position: np.ndarray  # [3]
    up: np.ndarray  # [3] towards the top of its image


def find_floor(
    model: SSTNet, points: np.ndarray, colors: np.ndarray | None, viewer: Viewer | None, up: np.ndarray, is_stated: bool
) -> Plane | None:
    """A room's floor. Its walls and its ceiling are as large, so unless `up` [3] is stated, the furniture decides."""
    if not is_stated and (model.config.finds_up or viewer is not None):
        if (side := find_level(model, points, colors, viewer, is_room=True)) is None:
            return None
        up = side.normal
    heights = points @ up
    low, high = np.quantile(heights, [0.002, 0.998])
    return find_support(points[heights <= low + LOWEST_SHARE * (high - low)], up, lean=35)


def find_level(
    model: SSTNet, points: np.ndarray, colors: np.ndarray | None, viewer: Viewer | None = None, is_room: bool = False
) -> Plane | None:
    """The plane that the scan's objects stand on, or None if it has no plane.

    The scan is levelled by each side of each of its planes in turn, and every time the objects say which way is up.
    A camera is above that plane, and is likelier to have been held upright than not.
    """
    planes = find_planes(points)
    if is_room:
        heights = [np.ptp(np.quantile(points @ plane.normal, [0.01, 0.99])) for plane in planes]
        planes = [plane for plane, height in zip(planes, heights, strict=True) if height < TALLEST_STOREY] or planes
    sides = [side for plane in planes for side in (plane, plane.flipped())]
    votes = np.zeros((len(sides), 3))
    if model.config.finds_up:
        rows = thin(points, 0.6 * model.config.lengths[0])[0]
        most_points = ROOM_POINTS if is_room else MOST_POINTS
        if len(rows) > most_points:
            middle = np.median(points[:: len(points) // 10_000 + 1], axis=0)
            rows = rows[np.argpartition(np.linalg.norm(points[rows] - middle, axis=1), most_points)[:most_points]]
        for number, side in enumerate(sides):
            turn = levelling(side.normal)
            votes[number] = vote_up(model, points[rows] @ turn, rows_of(colors, rows)) @ turn.T
    up = votes.sum(0)
    if viewer is not None:
        sides = [side for side in sides if viewer.position @ side.normal > side.offset]
        up = up / np.linalg.norm(up).clip(1e-30) + CAMERA_SAY * viewer.up
    elif is_room:
        up += HABIT * np.linalg.norm(votes, axis=1).sum()
    else:
        sides = planes  # each faces the side on which things stand close to it
    return max(sides, key=lambda side: side.normal @ up, default=None)


@torch.no_grad()
def vote_up(model: SSTNet, points: np.ndarray, colors: np.ndarray | None) -> np.ndarray:
    """[3]: the sum of the votes of the voxels on objects. A bare wall looks like a table, and has no say."""
    assert model.up_head is not None
    scene = encode_scene(model.config, points, colors, np.zeros(len(points), np.int64))
    features = model.eval().voxel_features(collate([scene]).to(model.stage.device))
    on_object = (model.class_head(features).softmax(1) * ~model.is_stuff).sum(1)
    return (on_object.square() @ model.up_head(features)).cpu().numpy()
