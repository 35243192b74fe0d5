"""Which way is up in a scan, by a network that was trained with `model.finds_up`."""

from typing import NamedTuple

import numpy as np
import torch

from tercet.models.geometry.support import Plane, find_planes, levelling
from tercet.models.geometry.voxels import thin

from .batch import collate, encode_scene
from .network import SSTNet
from .superpoints import rows_of

MOST_POINTS = 30_000  # round the middle of the scan
CAMERA_SAY = 0.7  # beside the network's 1, which so prevails over a camera on its side


class Viewer(NamedTuple):
    """A known camera."""

    position: np.ndarray  # [3]
    up: np.ndarray  # [3] towards the top of its image


def find_level(
    model: SSTNet, points: np.ndarray, colors: np.ndarray | None, viewer: Viewer | None = None
) -> Plane | None:
    """The plane that the scan's objects stand on, or None if it has no plane.

    The scan is levelled by each side of each of its planes in turn, and every time the objects say which way is up.
    A camera is above that plane, and is likelier to have been held upright than not.
    """
    sides = [side for plane in find_planes(points) for side in (plane, plane.flipped())]
    up = np.zeros(3)
    if model.config.finds_up:
        rows = thin(points, 0.6 * model.config.lengths[0])[0]
        if len(rows) > MOST_POINTS:
            middle = np.median(points[:: len(points) // 10_000 + 1], axis=0)
            rows = rows[np.argpartition(np.linalg.norm(points[rows] - middle, axis=1), MOST_POINTS)[:MOST_POINTS]]
        for side in sides:
            turn = levelling(side.normal)
            up += vote_up(model, points[rows] @ turn, rows_of(colors, rows)) @ turn.T
        up /= max(np.linalg.norm(up), 1e-30)
    if viewer is not None:
        sides = [side for side in sides if viewer.position @ side.normal > side.offset]
        up += CAMERA_SAY * viewer.up
    return max(sides, key=lambda side: side.normal @ up, default=None)


@torch.no_grad()
def vote_up(model: SSTNet, points: np.ndarray, colors: np.ndarray | None) -> np.ndarray:
    """[3]: the sum of the votes of the voxels on objects. A bare wall looks like a table, and has no say."""
    assert model.up_head is not None
    scene = encode_scene(model.config, points, colors, np.zeros(len(points), np.int64))
    features = model.eval().voxel_features(collate([scene]).to(model.stage.device))
    on_object = (model.class_head(features).softmax(1) * ~model.is_stuff).sum(1)
    return (on_object.square() @ model.up_head(features)).cpu().numpy()
