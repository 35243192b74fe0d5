"""Inside and outside on a grid, and the surface between them, which is closed and crosses nowhere by construction.

Near the input, its planes decide. Elsewhere the guess does, unless the input shuts a voxel in on nearly all sides.
Without a guess, a voxel is inside if most of 26 lines from it first meet the back of the input. In a scan from all
round, those lines count as much as the guess, which alone would fill the air between slim legs.
What would be thinner than a voxel is thickened.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.measure import marching_cubes

from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import dot, minus, row
from tercet.models.jit import kernel

from .guess import Guess
from .sides import Sides
from .surfels import Surfels

MARGIN = 5  # voxels round the input
BAND = 2.0  # voxels on each side of a disc that it speaks for
SKIN = 0.65  # half the thickness of the thinnest wall, in voxels: enough to leave no hole at any slant
FEWEST_POINTS = 12  # that vouch for a piece of its own
# What a line meets first. The values add up to counts of both sides in one number.
NOTHING, UNKNOWN, BACK, FRONT = -1, 0, 1, 32
SHUT_IN = 21  # lines of 26 that meet one kind of side, from which on they begin to overrule the guess
CLEAR_LEAD = 5  # lines by which one side of a hidden disc must be more shut in by backs than the other
INNER_LAYERS = 3  # such as the wall of a cavity, a part in it, and that part's bore
FEW_HIDDEN = 0.005  # a smaller share of hidden discs lies in creases, and is not worth the search


class Voxels(NamedTuple):
    origin: np.ndarray  # [3] the centre of the first
    side: float
    shape: tuple[int, ...]

    @classmethod
    def around(cls, points: np.ndarray, side: float) -> "Voxels":
        origin = points.min(0) - (MARGIN + 0.37) * side  # off the planes that the points may lie in
        return cls(origin, side, tuple(np.ceil((points.max(0) - origin) / side).astype(int) + MARGIN + 1))

    def discs(self, surfels: Surfels, sides: Sides, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """The centres, normals, radii and thinness of some discs, in voxels."""
        centres = (surfels.centres[rows] - self.origin) / self.side
        return centres, sides.normals[rows], 1.1 * surfels.spacings[rows] / self.side, sides.thin[rows]


def solid_surface(surfels: Surfels, sides: Sides, voxel: float, guess: Guess | None = None) -> Mesh:
    seen = ~sides.hidden
    reach = surfels.centres[seen] if guess is None else np.concatenate([surfels.centres[seen], guess.inside()])
    voxels = Voxels.around(reach, voxel)
    centres, normals, radii, thin = voxels.discs(surfels, sides, seen)

    heights, away = near_field(voxels.shape, centres, normals, radii, thin)
    votes = _count_votes(_sides_met(heights, away))
    fronts, backs = (ndimage.uniform_filter(count, 3, np.float32) for count in votes)
    field = (backs - 13.2) / 3  # positive inside, in voxels
    if guess is not None:
        bent = guess.through(surfels.centres[seen & ~sides.thin])
        guessed = bent.on_grid(voxels.origin, voxel, voxels.shape) / voxel
        field = (field + guessed) / 2 if sides.all_round else guessed
        field = np.where(backs > SHUT_IN, np.maximum(field, backs - SHUT_IN), field)
        field = np.minimum(field, SHUT_IN + 2 - fronts)
    field = np.maximum(field, 2 * SKIN - away)
    field = np.where(away < BAND, np.minimum(field, -heights), field)
    if guess is not None and guess.floor is not None:
        # What stands on a support is scanned from above it, so its highest point was seen.
        layers = np.arange(voxels.shape[1])
        above_floor = layers + (voxels.origin[1] - guess.floor) / voxel
        field = np.minimum(field, np.minimum(above_floor, centres[:, 1].max() - layers)[:, None])
    mesh = grid_surface(with_walls(field, centres, normals, radii, thin), centres, normals)
    return Mesh(mesh.vertices * voxel + voxels.origin, mesh.faces)


def with_inner_surfaces(surfels: Surfels, sides: Sides, voxel: float) -> Sides:
    """Give their sides to hidden discs that have solid on one side and air on the other, such as a pipe's bore.

    Those that stay hidden are buried in the solid.
    """
    voxels = Voxels.around(surfels.centres, voxel)
    for _ in range(INNER_LAYERS):
        if sides.hidden.mean() < FEW_HIDDEN:
            break
        met = _sides_met(*near_field(voxels.shape, *voxels.discs(surfels, sides, ~sides.hidden)))
        centres, normals, radii, thin = voxels.discs(surfels, sides, sides.hidden)
        met[near_field(voxels.shape, centres, normals, radii, thin)[1] < 0.9] = UNKNOWN  # they block the lines
        fronts, backs = _count_votes(met)
        probes = [tuple(np.rint(centres + way * 1.8 * normals).astype(int).T) for way in (1, -1)]
        ahead, behind = (backs[probe] - fronts[probe] for probe in probes)
        found = (np.abs(behind - ahead) >= CLEAR_LEAD) & (np.minimum(ahead, behind) < CLEAR_LEAD)
        if sides.trusted:
            found &= behind > ahead
        if found.sum() < FEWEST_POINTS:
            break
        rows = np.flatnonzero(sides.hidden)[found]
        sides = sides._replace(normals=sides.normals.copy(), hidden=sides.hidden.copy())
        sides.normals[rows] *= np.sign(behind - ahead)[found, None]
        sides.hidden[rows] = False
    return sides


def _sides_met(heights: np.ndarray, away: np.ndarray) -> np.ndarray:
    return np.where(away < BAND, np.where(heights < 0, np.int16(BACK), np.int16(FRONT)), np.int16(NOTHING))


def _count_votes(sides_met: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel: how many of 26 lines first meet a front, and how many a back."""
    votes = np.zeros(sides_met.shape, np.int16)
    for step in product((-1, 0, 1), repeat=3):
        if any(step):
            _vote(sides_met, *step, np.zeros_like(votes), votes)
    return np.divmod(votes, FRONT)


def with_walls(
    field: np.ndarray, centres: np.ndarray, normals: np.ndarray, radii: np.ndarray, thin: np.ndarray
) -> np.ndarray:
    """A thin wall for each disc that has no solid behind it."""
    depths = [ndimage.map_coordinates(field, (centres - depth * normals).T, order=1) for depth in (SKIN, 2 * SKIN)]
    bare = thin | (np.maximum(*depths) < 0.1)
    if not bare.any():
        return field
    walls = centres[bare] - np.where(thin[bare, None], 0, SKIN * normals[bare])
    return np.maximum(field, SKIN - near_field(field.shape, walls, normals[bare], radii[bare], thin[bare])[1])


def grid_surface(field: np.ndarray, centres: np.ndarray, normals: np.ndarray) -> Mesh:
    """In voxels: a sound surface round the positive part of `field`, without pieces that too few discs vouch for."""
    inside = _tidy(field > 0, centres, normals)
    field = np.abs(field).clip(0.08, 1.0)  # so that no vertex comes near a corner of its cell
    vertices, faces = marching_cubes(np.where(inside, field, -field), 0.0, gradient_direction="ascent")[:2]
    return Mesh(vertices.astype(np.float64), faces.astype(np.int64))


def near_field(
    shape: tuple[int, ...], centres: np.ndarray, normals: np.ndarray, radii: np.ndarray, thin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's height over the discs near it, and its distance to the nearest."""
    sums = np.zeros((*shape, 3), np.float32)
    sums[..., 2] = 9 * BAND**2
    order = np.argsort(np.ravel_multi_index(tuple(centres.astype(int).T), shape))  # kinder to the cache
    _splat(centres[order], normals[order], radii[order], thin[order], sums)
    return sums[..., 0] / (sums[..., 1] + np.float32(1e-30)), np.sqrt(sums[..., 2])


@kernel
def _splat(centres: np.ndarray, normals: np.ndarray, radii: np.ndarray, thin: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(centres)):
        centre = row(centres, index)
        normal = row(normals, index)
        radius = radii[index]
        reach = ((radius + 0.5) ** 2 + BAND**2) ** 0.5
        for i in range(max(int(centre[0] - reach + 1), 0), min(int(centre[0] + reach + 1), sums.shape[0])):
            for j in range(max(int(centre[1] - reach + 1), 0), min(int(centre[1] + reach + 1), sums.shape[1])):
                for k in range(max(int(centre[2] - reach + 1), 0), min(int(centre[2] + reach + 1), sums.shape[2])):
                    offset = minus((float(i), float(j), float(k)), centre)
                    squared, height = dot(offset, offset), dot(offset, normal)
                    if squared < reach**2:
                        beyond = max(max(squared - height**2, 0.0) ** 0.5 - radius, 0.0)
                        weight = radius**2 / (squared + 0.5 * radius**2) ** 3
                        sums[i, j, k, 0] += weight * (abs(height) if thin[index] else height)
                        sums[i, j, k, 1] += weight
                        sums[i, j, k, 2] = min(sums[i, j, k, 2], height**2 + beyond**2)


@kernel
def _vote(state: np.ndarray, di: int, dj: int, dk: int, met: np.ndarray, votes: np.ndarray) -> None:
    """Add to each voxel's votes the first `state` on its line in one direction that is not NOTHING."""
    step = (di * state.shape[1] + dj) * state.shape[2] + dk
    for a in range(1, state.shape[0] - 1):
        i = state.shape[0] - 1 - a if step > 0 else a
        for b in range(1, state.shape[1] - 1):
            j = state.shape[1] - 1 - b if step > 0 else b
            ahead = state[i + di, j + dj]
            carried = met[i + di, j + dj]
            own = met[i, j]
            tally = votes[i, j]
            for c in range(1, state.shape[2] - 1):
                k = state.shape[2] - 1 - c if step > 0 else c
                own[k] = carried[k + dk] if ahead[k + dk] < 0 else ahead[k + dk]
                tally[k] += own[k]


def _tidy(inside: np.ndarray, centres: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Without crumbs and cavities that too few discs vouch for, and voxels that touch by an edge or corner alone."""
    for axis in range(3):
        np.moveaxis(inside, axis, 0)[[0, 1, -2, -1]] = False
    _fill_pinches(inside)
    pieces, count = ndimage.label(inside)
    corners = (centres.astype(int)[:, None] + np.array(list(product((0, 1), repeat=3)))).transpose(2, 0, 1)
    support = np.bincount(pieces[tuple(corners)].max(1), minlength=count + 1)
    support[0] = 0
    spaces = ndimage.label((support < max(min(FEWEST_POINTS, support.max()), 1))[pieces])[0]
    faced = np.bincount(spaces[tuple(np.rint(centres + 1.5 * normals).astype(int).T)], minlength=spaces.max() + 1)
    is_air = faced >= max(4 * FEWEST_POINTS, FEW_HIDDEN * len(centres))
    is_air[spaces[0, 0, 0]] = True
    is_air[0] = False  # the solid
    return ~is_air[spaces]


@cache
def _pinch_cures() -> np.ndarray:
    """[256]: for each pattern of a cell's corners, one to fill if its inside or its outside is in pieces; else -1."""
    cures = np.full(256, -1)
    for pattern in range(256):
        corners = (pattern >> np.arange(8) & 1).astype(bool).reshape(2, 2, 2)
        if max(ndimage.label(corners)[1], ndimage.label(~corners)[1]) > 1:
            beside = sum(np.flip(corners, axis).astype(int) for axis in range(3))
            cures[pattern] = np.where(corners, -1, beside).argmax()
    return cures


def _fill_pinches(inside: np.ndarray) -> None:
    cures = _pinch_cures()
    while _fill_once(inside, cures):
        pass


@kernel
def _fill_once(inside: np.ndarray, cures: np.ndarray) -> bool:
    filled = False
    for i in range(inside.shape[0] - 1):
        for j in range(inside.shape[1] - 1):
            a = inside[i, j]
            b = inside[i, j + 1]
            c = inside[i + 1, j]
            d = inside[i + 1, j + 1]
            pattern = 0
            for k in range(inside.shape[2]):
                pattern = (pattern >> 1 & 0x55) | a[k] << 1 | b[k] << 3 | c[k] << 5 | d[k] << 7
                corner = cures[pattern]
                if corner >= 0:
                    inside[i + (corner >> 2), j + (corner >> 1 & 1), k - 1 + (corner & 1)] = filled = True
                    pattern |= 1 << corner
    return filled
