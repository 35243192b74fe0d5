"""A box, where its faces explain nearly all of an object's points."""

from itertools import product

import numpy as np

from tercet.models.geometry.triangles import Mesh, convex_hull, spread_points

from .surroundings import Shell, Surroundings

LEAST_EXPLAINED = 0.88
MOST_CONFLICT = 0.07  # the share of its surface that may lie where it cannot be
UPRIGHT, NEARLY_UPRIGHT = np.cos(np.radians([4, 12]))
CORNERS = np.array(list(product((0, 1), repeat=3)))
Face = tuple[int, int]  # 0 for the low side or 1 for the high one, and the axis
FACES = convex_hull(CORNERS.astype(np.float64)).faces


def fit_box(shell: Shell, around: Surroundings) -> Mesh | None:
    """Standing flat, if that fits as well as leaning a little does."""
    axes = _axes(shell.normals)
    if axes[2, 2] > NEARLY_UPRIGHT:
        x = axes[:, 0] * (1, 1, 0) / np.linalg.norm(axes[:2, 0])
        box = _fit(shell, around, np.array([x, np.cross([0, 0, 1], x), [0, 0, 1]]).T, True)
        if box is not None or axes[2, 2] > UPRIGHT:
            return box
    return _fit(shell, around, axes, False)


def _fit(shell: Shell, around: Surroundings, axes: np.ndarray, upright: bool) -> Mesh | None:
    turned = _turn_to_outline(shell, axes)
    axes = axes if upright and turned[2, 2] < 1 - 1e-9 else turned
    points, normals = shell.centres @ axes, shell.normals @ axes
    bounds, shown = np.quantile(points, [0.003, 0.997], axis=0), np.zeros((2, 3), bool)  # [low or high, axis]
    for side, axis in product(range(2), range(3)):
        own = points[normals[:, axis] * (2 * side - 1) > 0.9, axis]
        own = own[np.abs(own - bounds[side, axis]) < 4 * around.tolerance]
        if len(own) >= max(8, 0.03 * len(points)):
            bounds[side, axis], shown[side, axis] = np.median(own), True
    if upright:
        bounds[0, 2] = around.base
    for axis in range(2 if upright else 3):
        if np.ptp(bounds[:, axis]) < 3 * around.tolerance and shown[:, axis].sum() == 1:
            _deepen(bounds, int(shown[:, axis].argmin()), axis, axes, around)
    if np.diff(bounds, axis=0).min() < 0.5 * around.tolerance:
        return None

    outside = np.linalg.norm(np.maximum(bounds[0] - points, points - bounds[1]).clip(0), axis=1)
    to_faces = np.concatenate([points - bounds[0], bounds[1] - points], 1)
    on_face = (np.abs(to_faces) < around.tolerance) & (np.concatenate([-normals, normals], 1) > 0.6)
    at_edge = np.sort(to_faces, axis=1)[:, 1] < 1.5 * around.tolerance  # where normals and places are both rounded off
    if np.mean((on_face.any(1) | at_edge) & (outside < 1.5 * around.tolerance)) < LEAST_EXPLAINED:
        return None
    fixed = [(0, 2)] if upright else _lean(bounds, axes, shown, around)
    for _ in range(40):
        if not _retreat(bounds, axes, around, fixed):
            break
    box = _mesh(bounds, axes)
    return box if around.unlikely(spread_points(box, 1500)[0]).mean() < MOST_CONFLICT else None


def _mesh(bounds: np.ndarray, axes: np.ndarray) -> Mesh:
    return Mesh(bounds[CORNERS, np.arange(3)] @ axes.T, FACES)


def _axes(normals: np.ndarray) -> np.ndarray:
    """[3, 3]: as columns, the right-handed axes along which most normals lie. The last is the nearest to up."""
    rng = np.random.default_rng(0)
    first, second = normals[rng.integers(len(normals), size=(2, 200))]
    second = np.cross(first, second + rng.normal(0, 1e-3, second.shape))
    second /= np.linalg.norm(second, axis=1, keepdims=True)
    frames, some = np.stack([first, second, np.cross(first, second)], 2), normals[:: 1 + len(normals) // 400]
    axes = frames[(np.abs(some @ frames).max(2) ** 30).sum(1).argmax()]
    for _ in range(5):
        local = normals @ axes
        left, _, right = np.linalg.svd(normals.T @ (np.sign(local) * np.abs(local) ** 30) + 1e-3 * axes)
        axes = left @ right
    axes = axes[:, np.argsort(np.abs(axes[2]))]
    axes[:, 2] *= np.sign(axes[2, 2])
    axes[:, 1] = np.cross(axes[:, 2], axes[:, 0])
    return axes


def _turn_to_outline(shell: Shell, axes: np.ndarray) -> np.ndarray:
    """Where nearly all points lie on one face, its outline says more of the other two axes than their normals do."""
    shares = (np.abs(shell.normals @ axes) > 0.9).mean(0)
    if np.sort(shares)[1] > 0.1:
        return axes
    across, angles = [(shares.argmax() + 1) % 3, (shares.argmax() + 2) % 3], np.radians(np.arange(-45, 45))
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    flat = shell.centres[:: 1 + len(shell.centres) // 1000] @ axes[:, across] @ turns
    turned = axes.copy()
    turned[:, across] = (
        axes[:, across] @ turns[np.diff(np.quantile(flat, [0.005, 0.995], axis=1), axis=0)[0].prod(1).argmin()]
    )
    return turned


def _face(
    bounds: np.ndarray, side: int, axis: int, axes: np.ndarray, inset: float = 0.0, count: int = 12
) -> np.ndarray:
    """[count * count, 3] places on one face, `inset` from its edges."""
    shares = np.insert(np.indices((count, count)).reshape(2, -1).T / (count - 1), axis, side, axis=1)
    margin = np.minimum(inset, np.diff(bounds, axis=0)[0] / 3) * (np.arange(3) != axis)
    return (bounds[0] + margin + shares * (bounds[1] - bounds[0] - 2 * margin)) @ axes.T


def _deepen(bounds: np.ndarray, side: int, axis: int, axes: np.ndarray, around: Surroundings) -> None:
    """Only one face was seen. The box is as deep as can be hidden behind it, up to two fifths of its narrower side."""
    most, step = 0.4 * np.delete(bounds[1] - bounds[0], axis).min(), (2 * side - 1) * around.tolerance / 2
    while bounds[1, axis] - bounds[0, axis] < most:
        bounds[side, axis] += step
        if around.unlikely(_face(bounds, side, axis, axes, around.tolerance)).mean() > MOST_CONFLICT:
            bounds[side, axis] -= step
            break


def _lean(bounds: np.ndarray, axes: np.ndarray, shown: np.ndarray, around: Surroundings) -> list[Face]:
    """A tilted box rests on two things. Its hidden undersides move out until each touches one; those are returned."""
    touching, step = [], around.tolerance / 4
    downward = sorted(
        (axis for axis in range(3) if abs(axes[2, axis]) > 0.15), key=lambda axis: np.ptp(bounds[:, axis])
    )
    for axis in downward:
        side, before = int(axes[2, axis] < 0), bounds.copy()
        for _ in range(0 if shown[side, axis] else 40):
            places = _face(bounds, side, axis, axes, count=40)
            floor = around.base - places[:, 2].min() if axis != downward[0] or not around.neighbours else -np.inf
            if (depth := max(around.inside_neighbours(places).max(), floor)) > 0:
                touching += [(side, axis)] * bool(depth < 3 * step)
                break
            bounds[side, axis] += (2 * side - 1) * step
        else:
            bounds[:] = before
    return touching


def _retreat(bounds: np.ndarray, axes: np.ndarray, around: Surroundings, fixed: list[Face]) -> bool:
    """Move in the face that lies most within a neighbour or the support, if any does."""
    faces = [(side, axis) for side, axis in product(range(2), range(3)) if (side, axis) not in fixed]
    shares = []
    for side, axis in faces:
        places = _face(bounds, side, axis, axes, around.tolerance / 4)
        depth = np.maximum(around.inside_neighbours(places), around.base - places[:, 2])
        shares.append(np.mean(depth > 0.6 * around.tolerance))
    side, axis = faces[int(np.argmax(shares))]
    if max(shares) == 0 or bounds[1, axis] - bounds[0, axis] < around.tolerance:
        return False
    bounds[side, axis] -= (2 * side - 1) * around.tolerance / 4
    return True
