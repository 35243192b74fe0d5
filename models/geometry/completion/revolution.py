"""Cans, cups, bowls and balls: the seen part of a profile, turned all the way round its axis."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from .evidence import Evidence, unseen_part
from .ground import levelling
from .surroundings import Shell, Surroundings

LEAST_ROUND = 0.75  # the share of the points that must lie on whole rings
RING_CONFLICT = 0.2  # more than other copies may have, as a camera loses the sides that it sees edge-on
MOST_SKEW = 0.2  # the median sine by which normals may miss the axis


class Axis(NamedTuple):
    origin: np.ndarray  # [3]
    frame: np.ndarray  # [3, 3], applied from the right; it makes the axis z

    def flatten(self, shell: Shell) -> tuple[Shell, np.ndarray]:
        """Each disc turned into the half-plane of x and z, and the angle at which it lay."""
        local = (shell.centres - self.origin) @ self.frame
        angles = np.arctan2(local[:, 1], local[:, 0])
        normals = _turned(shell.normals @ self.frame, -angles)
        return shell._replace(centres=_turned(local, -angles), normals=normals), angles

    def sweep(self, flat: Shell, angles: np.ndarray) -> Shell:
        centres, normals = (_turned(vectors, angles) @ self.frame.T for vectors in flat[:2])
        return flat._replace(centres=centres + self.origin, normals=normals)


def revolve(shell: Shell, probes: Shell, evidence: Evidence, around: Surroundings) -> Shell | None:
    for upright in (True, False):
        axis = _find_axis(probes, upright, around.tolerance)
        if axis is not None and (whole := _revolve(shell, axis, upright, evidence, around)) is not None:
            return whole
    return None


def _revolve(shell: Shell, axis: Axis, upright: bool, evidence: Evidence, around: Surroundings) -> Shell | None:
    (flat, angles), spacing = axis.flatten(shell), around.spacing
    # One disc stands for each cell of the profile, and goes round if its ring conflicts with little.
    cells = np.floor(flat.centres / spacing + 1e-6).astype(np.int64) @ (1 << 24, 0, 2) + (flat.normals[:, 0] > 0)
    _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
    places, sides = (np.stack([np.bincount(cell, column) / counts for column in rows.T], 1) for rows in flat[:2])
    profile = Shell(
        places, sides * (1, 0, 1), np.full(len(counts), spacing), np.bincount(cell, shell.thin) > counts / 2
    )
    profile = _smoothed(profile, counts, spacing)
    rings = axis.sweep(profile, np.arange(24)[:, None] * np.pi / 12)
    overlap, conflict = evidence.judge(rings.centres, rings.normals)
    kept = (conflict.mean(0) < RING_CONFLICT) & (counts > 0.08 * 2 * np.pi * places[:, 0] / spacing)
    heights = ((flat.centres - profile.centres[cell]) * profile.normals[cell]).sum(1)
    is_round = kept[cell] & (np.abs(heights) < 1.5 * around.tolerance)
    if is_round.mean() < LEAST_ROUND or np.average(overlap.mean(0), weights=counts) < 0.15:
        return None

    # Seen points move onto the profile, which has less noise. The rest stay if they are a part, such as a handle.
    seen = flat._replace(centres=flat.centres - heights[:, None] * profile.normals[cell], normals=profile.normals[cell])
    seen, rest = axis.sweep(seen, angles).take(is_round), shell.take(~is_round)
    if len(rest.centres):
        apart = cKDTree(seen.centres).query(rest.centres)[0] > 1.5 * spacing
        rest = rest.take(cKDTree(rest.centres[apart]).query(rest.centres, [4])[0][:, 0] < 2.5 * spacing)
    profile, counts = profile.take(kept), counts[kept]
    if _hides_its_depth(profile, counts, upright):
        profile, seen = (one._replace(thin=np.ones_like(one.thin)) for one in (profile, seen))
        profile = profile.plus(_bottom(profile, around)) if upright else profile
    elif upright and around.base + 3 * spacing > (foot := profile.centres[:, 2].min()) > around.base + spacing:
        lowest = profile.take((profile.centres[:, 2] < foot + spacing) & (np.abs(profile.normals[:, 2]) < 0.6))
        down = np.cross(lowest.normals, [0, 1, 0]) * -np.sign(lowest.normals[:, :1])
        profile = profile.plus(lowest._replace(centres=lowest.centres + down * (foot - around.base - spacing / 2)))
    steps = np.ceil(2 * np.pi * profile.centres[:, 0] / spacing).astype(np.int64).clip(1)
    ring = np.arange(len(steps)).repeat(steps)
    copy = axis.sweep(profile.take(ring), 2 * np.pi * np.arange(len(ring)) / steps[ring])
    return seen.plus(rest).plus(unseen_part(copy, seen, around))


def _smoothed(profile: Shell, counts: np.ndarray, spacing: float) -> Shell:
    """Each disc takes after the near ones that face its way, by the points that they stand for."""
    near = cKDTree(profile.centres).query(profile.centres, np.arange(min(10, len(counts))) + 1)[1]
    offsets = profile.centres[near] - profile.centres[:, None]
    normals = profile.normals / np.linalg.norm(profile.normals, axis=1, keepdims=True).clip(1e-9)
    alike = np.einsum("nkc,nc->nk", normals[near], normals).clip(0) ** 4
    weights = counts[near] * alike * np.exp(-np.square(offsets / (1.3 * spacing)).sum(2)) + 1e-12
    normals = np.einsum("nk,nkc->nc", weights, normals[near]) + (0, 0, 1e-15)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    heights = np.average(np.einsum("nkc,nc->nk", offsets, normals), 1, weights)
    return profile._replace(centres=profile.centres + heights[:, None] * normals, normals=normals)


def _find_axis(probes: Shell, upright: bool, tolerance: float) -> Axis | None:
    """The line that the normals meet: with direction d and moment m, d . (p x n) + m . n = 0 for every disc."""
    middle, size = probes.centres.mean(0), np.ptp(probes.centres, axis=0).max()
    points, normals, weights = (probes.centres - middle) / size, probes.normals, np.ones(len(probes.normals))
    moments, direction = np.cross(points, normals), np.array([0, 0, 1.0])
    for _ in range(8):
        shifts = normals * (1, 1, not upright) * weights[:, None]
        to_moment = -np.linalg.solve(shifts.T @ shifts + 0.2 * np.eye(3), shifts.T @ (moments * weights[:, None]))
        misses = moments + normals @ to_moment
        if not upright:
            direction = np.linalg.eigh(misses.T * weights**2 @ misses)[1][:, 0]
        weights = 1 / np.hypot(1, misses @ direction / 0.04)
    origin = middle + size * np.cross(direction, to_moment @ direction)
    axis = Axis(origin * (1, 1, not upright), levelling(direction))
    flat = axis.flatten(probes)[0]
    sloped = np.abs(flat.normals[:, 2]) < 0.9
    if sloped.sum() < 10 or flat.centres[:, 0].max() > size:
        return None
    if np.median(np.abs(flat.normals[sloped, 1]) / np.hypot(*flat.normals[sloped, :2].T)) > MOST_SKEW:
        return None
    for _ in range(4):
        axis = _refined(axis, probes, upright, tolerance)
    return axis


def _refined(axis: Axis, probes: Shell, upright: bool, tolerance: float) -> Axis:
    """Normals are rough, so the points have the last word: each is held to its like on the profile."""
    flat, angles = axis.flatten(probes)
    (radii, _, z), (slope, _, rise) = flat.centres.T, flat.normals.T
    keys = np.column_stack([radii / 2, z, 4 * tolerance * np.sign(slope)])
    like = cKDTree(keys).query(keys, min(8, len(keys)))[1]
    heights = np.einsum("nkc,nc->nk", flat.centres[:, None] - flat.centres[like], flat.normals)
    outward, size = np.stack([np.cos(angles), np.sin(angles)], 1), np.ptp(probes.centres, axis=0).max()
    # How a point's height over the profile falls as the axis moves in x and y, and as it leans towards them.
    levers = np.hstack([slope[:, None] * outward, (slope * z - rise * radii)[:, None] * outward / size * (not upright)])
    weights = 1 / (1 + (heights / tolerance) ** 2)
    levers = ((levers[:, None] - levers[like]) * weights[..., None]).reshape(-1, 4)
    change = np.linalg.solve(levers.T @ levers + np.eye(4), levers.T @ (heights * weights).ravel())
    direction = axis.frame @ np.append(change[2:] / size, 1)
    return Axis(axis.origin + axis.frame[:, :2] @ change[:2], levelling(direction / np.linalg.norm(direction)))


def _hides_its_depth(profile: Shell, counts: np.ndarray, upright: bool) -> bool:
    """Whether the inside of a wall was seen, and neither a lid nor the inside of a bottom."""
    (radii, _, z), (slope, _, rise) = profile.centres.T, profile.normals.T
    if counts @ (inner := slope < -0.5) < 0.06 * counts.sum():
        return False
    opening, core = 1 if upright else np.sign(z[inner].mean() - z.mean()), 0.45 * radii.max()
    return bool(counts @ ((radii < core) & (rise * opening > 0)) * profile.spacings[0] ** 2 < 0.15 * np.pi * core**2)


def _bottom(profile: Shell, around: Surroundings) -> Shell:
    """The wall goes on from its lowest seen ring down to the support, and across."""
    (radii, _, z), step = profile.centres.T, around.spacing
    floor, radius = around.base + 0.4 * step, np.median(radii[z < z.min() + step])
    wall = [(radius, 0, height) for height in np.arange(floor, z.min(), step)]
    across = [(distance, 0, floor) for distance in np.arange(max(radius, step), 0, -step)]
    normals = np.array([(1.0, 0, 0)] * len(wall) + [(0, 0, 1.0)] * len(across))
    return Shell(np.array(wall + across), normals, np.full(len(normals), step), np.ones(len(normals), bool))


def _turned(vectors: np.ndarray, angles: np.ndarray) -> np.ndarray:
    (x, y, z), cos, sin = vectors.T, np.cos(angles), np.sin(angles)
    return np.stack([cos * x - sin * y, sin * x + cos * y, z + 0 * angles], -1)
