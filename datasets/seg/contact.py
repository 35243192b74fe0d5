"""How two clouds meet along a direction, from a depth map of one of them."""

import numpy as np

from tercet.models.jit import jit

MAX_CELLS = 1000  # along a side of the depth map


def distance_to_touch(moving: np.ndarray, fixed: np.ndarray, direction: np.ndarray, cell: float) -> float:
    """The shift along `direction` at which `moving`, coming from far out there, first meets `fixed`; else -inf."""
    return float(_clearances(moving, fixed, _frame(direction), cell).max(initial=-np.inf))


def hidden_from(
    points: np.ndarray, blockers: np.ndarray, towards: np.ndarray, cell: float, slack: float, reach: float = np.inf
) -> np.ndarray:
    """Which points have a blocker between `slack` and `reach` in front of them, seen from far out along `towards`."""
    depths = _clearances(points, blockers, _frame(towards), cell)
    return (depths > slack) & (depths < reach)


def _frame(direction: np.ndarray) -> np.ndarray:
    x, y, z = direction / np.linalg.norm(direction)
    cos, sin = np.cos(angle := np.arctan2(y, x)), np.sin(angle)
    return np.array([[-sin, cos, 0], [-z * cos, -z * sin, np.hypot(x, y)], [x, y, z]])


@jit
def _project(points: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    projected, low, high = np.empty((len(points), 3)), np.full(3, np.inf), np.full(3, -np.inf)
    for row in range(len(points)):
        for axis in range(3):
            value = points[row, 0] * frame[axis, 0] + points[row, 1] * frame[axis, 1] + points[row, 2] * frame[axis, 2]
            projected[row, axis], low[axis], high[axis] = value, min(low[axis], value), max(high[axis], value)
    return projected, low, high


@jit
def _clearances(points: np.ndarray, blockers: np.ndarray, frame: np.ndarray, cell: float) -> np.ndarray:
    """How far the foremost blocker of each point's cell lies in front of it; -inf where there is none."""
    clearances = np.full(len(points), -np.inf)
    if len(blockers) == 0:
        return clearances
    (blockers, low, high), points = _project(blockers, frame), _project(points, frame)[0]
    scale = 1 / max(cell, (high[0] - low[0]) / MAX_CELLS, (high[1] - low[1]) / MAX_CELLS)
    front = np.full((int((high[0] - low[0]) * scale) + 1, int((high[1] - low[1]) * scale) + 1), -np.inf)
    for row in range(len(blockers)):
        u, v = int((blockers[row, 0] - low[0]) * scale), int((blockers[row, 1] - low[1]) * scale)
        front[u, v] = max(front[u, v], blockers[row, 2])
    for row in range(len(points)):
        if low[0] <= points[row, 0] <= high[0] and low[1] <= points[row, 1] <= high[1]:
            u, v = int((points[row, 0] - low[0]) * scale), int((points[row, 1] - low[1]) * scale)
            clearances[row] = front[u, v] - points[row, 2]
    return clearances
