"""From a scan's own coordinates to level ones: metres, z up, and the support at z = 0."""

from typing import NamedTuple

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.completion.ground import find_ground, levelling

LEVEL = 3.0  # degrees; a scan that leans less is not turned in the GLB
FAR = 100.0  # metres from the origin, beyond which a physics engine's contacts suffer
UNITS = {0.01: "centimetres", 0.001: "millimetres"}


class Transform(NamedTuple):
    scale: float
    turn: np.ndarray  # [3, 3], applied from the right
    shift: np.ndarray  # [3]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale @ self.turn + self.shift

    def undo(self, points: np.ndarray) -> np.ndarray:
        return (points - self.shift) @ self.turn.T / self.scale

    @property
    def matrix(self) -> np.ndarray:
        """[4, 4], applied from the left."""
        return np.vstack([np.column_stack([self.scale * self.turn.T, self.shift]), [0, 0, 0, 1]])


class Frame(NamedTuple):
    to_level: Transform
    to_gltf: Transform  # metres, y up
    noise: float  # of the support's points, in metres
    warnings: list[str]


def find_frame(points: np.ndarray, up: str | None, scale: float | None, usual_up: str, object_size: float) -> Frame:
    """`up` and `scale` are the user's, or None. The others are what the seg model was trained on."""
    axis, warnings = np.eye(3)["xyz".index(up or usual_up)], []
    ground = find_ground(points, axis)
    if ground is not None and up is not None and ground.normal @ axis < 0.5:
        warnings.append(f"its largest plane does not face {up}; if the objects stand on that, leave out data.up")
        ground = None
    elif ground is None:
        warnings.append(f"it shows no table or floor, so {up or usual_up} is taken to be up; if not, set data.up")
    normal, offset, noise = ground or (axis, float(np.quantile(points @ axis, 0.001)), 0.0)

    heights = points @ normal - offset
    raised = heights[heights > 5 * noise + 0.02 * max(heights.max(), 0)]
    height = float(np.quantile(raised, 0.9)) if len(raised) >= 20 else object_size
    if scale is None:
        fitting = min(UNITS, key=lambda unit: abs(np.log(height * unit / object_size)))
        scale = fitting if height > 25 * object_size else 1.0
        if scale != 1:
            warnings.append(f"things stand {height:.3g} high, so it is read as {UNITS[scale]}; if not, set data.scale")
    if not object_size / 50 < height * scale < 50 * object_size:
        raise UserError(
            f"things stand {height * scale:.3g} high, and the seg model knows objects of about {object_size:.3g}; "
            "set data.scale to what turns the scan's unit into metres (0.001 for millimetres), or give your own --seg"
        )

    nearest = "xyz"[int(normal.argmax())]
    upright = turn_up(np.eye(3), nearest, "z")
    turn = upright @ levelling(normal @ upright)
    middle = np.median(points, axis=0) * scale @ turn
    to_level = Transform(scale, turn, np.append(-middle[:2] * (np.abs(middle[:2]).max() > FAR), -offset * scale))
    if (lean := np.degrees(np.arccos(min(normal.max(), 1)))) < LEVEL:
        return Frame(to_level, Transform(scale, turn_up(np.eye(3), nearest, "y"), np.zeros(3)), noise * scale, warnings)
    warnings.append(f"its support leans {lean:.0f}° from the {nearest} axis, so the scene is turned to stand level")
    return Frame(
        to_level, Transform(scale, *(turn_up(part, "z", "y") for part in to_level[1:])), noise * scale, warnings
    )
