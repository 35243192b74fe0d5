"""From a scan's own coordinates to level ones: metres, z up, and the support at z = 0."""

from typing import NamedTuple

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.axes import UP_AXES, axis_vector, turn_up
from tercet.models.geometry.support import Plane, find_support, levelling
from tercet.models.seg.fit import UNITS
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.upright import Viewer, find_floor, find_level

LEVEL = 3.0  # degrees; a scan that leans less is not turned in the GLB
FAR = 100.0  # metres from the origin, beyond which a physics engine's contacts suffer
# A scan's radius is the median distance of its points from their middle. These are in the seg model's object sizes.
USUAL_RADIUS = 2.0
LARGEST_RADIUS = 25.0  # a hall; anything larger is likelier a table top in centimetres
SMALLEST_RADIUS = 0.05


class Transform(NamedTuple):
    scale: float
    turn: np.ndarray  # [3, 3], applied from the right
    shift: np.ndarray  # [3]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale @ self.turn + self.shift

    def undo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) @ self.turn.T / self.scale

    def onto(self, plane: Plane) -> "Transform":
        """This, and then the move that makes a nearly level `plane` of its results z = 0."""
        turn = levelling(plane.normal)
        return Transform(self.scale, self.turn @ turn, self.shift @ turn - (0, 0, plane.offset))

    @property
    def matrix(self) -> np.ndarray:
        """[4, 4], applied from the left."""
        return np.vstack([np.column_stack([self.scale * self.turn.T, self.shift]), [0, 0, 0, 1]])


def find_scale(points: np.ndarray, given: float | None, object_size: float) -> float:
    """What turns the scan's unit into metres, by the size of the whole scan unless it is `given`."""
    some = points[:: len(points) // 20_000 + 1]
    radius = float(np.median(np.linalg.norm(some - np.median(some, axis=0), axis=1))) / object_size
    scale = given or 1.0
    if given is None and radius > LARGEST_RADIUS:
        scale = min(UNITS, key=lambda unit: abs(np.log(radius * unit / USUAL_RADIUS)))
    if not SMALLEST_RADIUS < radius * scale < 10 * LARGEST_RADIUS:
        raise UserError(
            f"it is about {3 * radius * object_size * scale:.3g} wide, and the seg model knows objects of about "
            f"{object_size:.3g}; set data.scale to what turns the scan's unit into metres (0.001 for millimetres), "
            "or give your own --seg"
        )
    return scale


def find_plane(
    points: np.ndarray, colors: np.ndarray | None, viewer: Viewer | None, up: str | None, seg: Predictor
) -> Plane | None:
    """The support of `points` in metres. A stated `up` decides, unless no plane faces it, as with a tilted camera."""
    if seg.knows_rooms:
        return find_floor(seg.model, points, colors, viewer, axis_vector(up or seg.up), is_stated=up is not None)
    if up is not None and (plane := find_support(points, axis_vector(up))):
        return plane
    if seg.model.config.finds_up or viewer is not None:
        return find_level(seg.model, points, colors, viewer)
    return find_support(points, axis_vector(seg.up)) or find_support(points)


def level_transform(points: np.ndarray, scale: float, plane: Plane) -> Transform:
    """`points` and `plane` are in metres. The turn is as near to an exact one between axes as it can be."""
    upright = turn_up(np.eye(3), nearest_axis(plane.normal), "z")
    transform = Transform(scale, upright, np.zeros(3)).onto(plane._replace(normal=plane.normal @ upright))
    middle = np.median(points[:: len(points) // 1000 + 1], axis=0) @ transform.turn * (1, 1, 0)
    return transform._replace(shift=transform.shift - middle) if np.abs(middle).max() > FAR else transform


def gltf_transform(to_level: Transform) -> Transform:
    """To metres with y up. A scan that is level already keeps its origin, and is turned only between axes."""
    if lean_of(to_level) < LEVEL:
        return Transform(to_level.scale, turn_up(np.eye(3), nearest_axis(to_level.turn[:, 2]), "y"), np.zeros(3))
    return Transform(to_level.scale, turn_up(to_level.turn, "z", "y"), turn_up(to_level.shift, "z", "y"))


def nearest_axis(direction: np.ndarray) -> str:
    return max(UP_AXES, key=lambda axis: direction @ axis_vector(axis))


def lean_of(to_level: Transform) -> float:
    """Degrees between the scan's true up and its nearest axis."""
    return float(np.degrees(np.arccos(min(np.abs(to_level.turn[:, 2]).max(), 1))))
