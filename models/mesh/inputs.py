"""A user's arrays as the predictor needs them: checked, without strays, in the unit cube, and with y up."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.strays import find_crumbs, find_floaters, find_strays
from tercet.models.geometry.triangles import Mesh, has_surface, spread_points

from .completion.grid import Surroundings
from .proposals.surface import MIN_POINTS
from .sequence.grid import Frame

SURFACE_POINTS = 40_000  # that closing and fitting use, unless the budget calls for more
MOST_SURFACE_POINTS = 150_000
POINTS_A_VIEW = 3000
MOST_OTHERS = 400_000  # a whole frame of a depth camera


class Cloud(NamedTuple):
    points: np.ndarray  # [N, 3] in random order
    normals: np.ndarray | None  # [N, 3] unit

    def first(self, count: int) -> "Cloud":
        return Cloud(self.points[:count], None if self.normals is None else self.normals[:count])


def read_input(
    points: np.ndarray, normals: np.ndarray | None, faces: np.ndarray | None, turn: np.ndarray, count: int, seed: int
) -> tuple[Frame, Cloud, Mesh | Cloud, int]:
    """The frame, an even cloud of `count` points for the decoder, the input at large, and the number of strays."""
    points = _checked_points("points", points)
    rng = np.random.default_rng(seed)
    given: Mesh | Cloud
    if faces is not None:
        frame, mesh = _framed_mesh(points, np.asarray(faces))
        points, normals = spread_points(mesh, count)
        given = Mesh(mesh.vertices @ turn, mesh.faces)
        dropped = 0
    else:
        frame, (points, normals), dropped = _framed_cloud(points, normals, max(count, SURFACE_POINTS), rng)

    def some(number: int) -> Cloud:
        chosen = _even_subset(points, number, rng)
        return Cloud(points[chosen] @ turn, None if normals is None else normals[chosen] @ turn)

    sample = some(count)
    if faces is None:
        given = some(min(max(count, SURFACE_POINTS), MOST_SURFACE_POINTS))
    return frame, sample, given, dropped


def read_surroundings(
    support: float | None, cameras: np.ndarray | None, others: np.ndarray | None, frame: Frame, turn: np.ndarray
) -> Surroundings:
    around = Surroundings()
    if support is not None:
        if not np.isfinite(support):
            raise UserError(f"support is {support}, but must be a height along the up axis")
        around.support = float((support - frame.centre @ turn[:, 1]) * frame.scale)
    if cameras is not None:
        around.cameras = frame.to_unit(_checked_points("cameras", cameras)) @ turn
    if others is not None:
        others = _checked_points("others", others)
        around.others = frame.to_unit(others[:: len(others) // MOST_OTHERS + 1]) @ turn
    return around


def cut_out_cleanly(points: np.ndarray, views: int, count: int) -> np.ndarray:
    """The rows to keep of an object that a mask cut out of a camera's frames.

    A mask takes in some background. And a depth camera's error is smooth over several pixels, so that it would pass
    for detail unless the points are further apart than that.
    """
    points = _checked_points("points", points)
    rows = np.random.default_rng(0).permutation(len(points))[: max(POINTS_A_VIEW * max(views, 1), count)]
    return rows if len(rows) < MIN_POINTS else rows[~find_crumbs(points[rows])]


def _checked_points(name: str, points: np.ndarray) -> np.ndarray:
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
        raise UserError(f"{name} must be finite numbers of shape [N, 3]; these have shape {list(points.shape)}")
    return points


def _framed_mesh(points: np.ndarray, faces: np.ndarray) -> tuple[Frame, Mesh]:
    if faces.ndim != 2 or faces.shape[1] != 3 or not faces.size or faces.min() < 0 or faces.max() >= len(points):
        raise UserError("faces must have shape [F, 3] and index the points")
    if not (faces == np.rint(faces)).all():
        raise UserError("faces must be whole numbers that index the points")
    faces = faces.astype(np.int64)
    frame = Frame.around(points[faces.ravel()])
    mesh = Mesh(frame.to_unit(points), faces)
    if not has_surface(mesh):
        raise UserError("the mesh has no surface: all of its faces have zero area")
    return frame, mesh


def _framed_cloud(
    points: np.ndarray, normals: np.ndarray | None, count: int, rng: np.random.Generator
) -> tuple[Frame, Cloud, int]:
    if normals is not None and np.shape(normals) != points.shape:
        raise UserError(f"normals must have the points' shape {list(points.shape)}, not {list(np.shape(normals))}")
    kept = np.flatnonzero(~find_strays(points))
    dropped = len(points) - len(kept)
    if len(kept) > 8 * count:
        kept = rng.choice(kept, 8 * count, replace=False)
    kept = kept[np.unique(points[kept], axis=0, return_index=True)[1]]
    if len(kept) < MIN_POINTS:
        raise UserError(f"a cloud needs at least {MIN_POINTS} different points; this one has {len(kept)}")
    floaters = find_floaters(points[kept])
    kept = kept[~floaters]
    dropped = dropped + int(floaters.sum())
    frame = Frame.around(points[kept])
    points = frame.to_unit(points[kept])
    if np.linalg.svd(points - points.mean(0), compute_uv=False)[1] < 1e-6 * len(points) ** 0.5:
        raise UserError("the points lie on one line, so they describe no surface")
    if normals is not None:  # some programs write zeros where they know no normal
        normals = np.asarray(normals, np.float64)[kept]
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        normals = normals / lengths if (lengths > 1e-6).all() else None
    return frame, Cloud(points, normals), dropped


def _even_subset(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` indices in random order. A scan that is much denser in places is thinned there."""
    pool = rng.permutation(len(points))[: 8 * count]
    if len(pool) > 2 * count:
        room = cKDTree(points[pool]).query(points[pool], [24])[0][:, 0] ** 2
        dense, sparse = np.quantile(room, [0.1, 0.9])
        if sparse > 4 * dense > 0:
            pool = rng.permutation(pool[np.argsort(rng.exponential(size=len(pool)) / room.clip(1e-12, sparse))[:count]])
    return pool[:count]


def seems_z_up(points: np.ndarray, up: str) -> bool:
    """Whether an even cloud, in its own coordinates, has no foot at the low end of `up` and a clear one along z."""
    if up.startswith("-"):  # nobody states that by mistake
        return False
    low, high = points.min(0), points.max(0)
    side = (high - low).max()
    axis = "xyz".index(up)
    foot = (points < low + 0.002 * side).mean(0)
    head = (points > high - 0.002 * side).mean(0)
    grounded = np.abs(low) < 0.01 * side
    if grounded[axis] or foot[axis] > 0.005:
        return False
    return bool((grounded[2] and foot[2] > 0.005) or foot[2] > max(0.03, 2 * head[2]))
