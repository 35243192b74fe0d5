"""Which side of each disc is outside. The sign of a given normal does not decide it."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import sphere_directions
from tercet.models.geometry.vectors import dot, row
from tercet.models.jit import kernel

from .guess import Guess
from .surfels import Surfels

DIRECTIONS = 56
OBLIQUE = 0.25  # the cosine under which a disc is seen too much from its edge to tell its sides apart
GLIMPSE = 0.3  # views, after averaging over neighbours; fewer are chance gaps between the discs
# Evidence for a side is the log of how much more often it is seen: 4 where the other is shut in, as in a whole scan.
GUESS_EVIDENCE = 3.0  # so the guess decides wherever both sides lie open
SURE_SLOPE = 0.3  # cells by which the guess must fall across a disc to be sure of its outside
# The areas of a whole surface face each way as much as the opposite way. A scan from all round leaves
# less than this share of them unmatched, and a single view mostly over half.
BALANCED = 0.17
BACKED = 0.3  # a disc has another behind it if its back is seen less than this share as often as its front
FEW_BACKED = 0.1  # share of the area: a single view leaves less than this backed
BELOW = 0.15  # the worth of a view from below, where a scan from all round lies open and shows its inside
AGREEMENT = 0.9  # given normals are trusted, for discs that nothing sees, if this share of the others bears them out


class Sides(NamedTuple):
    normals: np.ndarray  # [N, 3] outward
    thin: np.ndarray  # [N] both sides are outside
    hidden: np.ndarray  # [N] neither can be seen from afar
    trusted: bool = False  # whether the normals of hidden discs point the right way too
    inward: bool = False  # the given normals face inwards, as a room's do
    all_round: bool = False  # it was scanned from every side about the y axis


def find_sides(surfels: Surfels, thickness: float, guess: Guess | None) -> Sides:
    """Layers closer than `thickness` count as one."""
    if surfels.wall:
        every = np.ones(len(surfels.points), bool)
        return Sides(surfels.normals, every, ~every)
    around = surfels.neighbours
    cosines = np.einsum("nkc,nc->nk", surfels.normals[around], surfels.normals)
    heights = np.einsum("nkc,nc->nk", surfels.centres[around] - surfels.centres[:, None], surfels.normals)
    alike = np.square(cosines) * (np.abs(heights) < thickness / 2)
    alike /= alike.sum(1, keepdims=True).clip(1e-9)

    def evened(front: np.ndarray, back: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Neighbours in one plane have their sides alike, so their mean evens out chance."""
        same = cosines > 0
        return (
            (alike * np.where(same, front[around], back[around])).sum(1),
            (alike * np.where(same, back[around], front[around])).sum(1),
        )

    def patches(is_thin: np.ndarray) -> np.ndarray:
        """A sharp edge is thin too, but only along a line."""
        return is_thin & (is_thin[around].mean(1) > 0.85)[around].any(1)

    above, below = (np.array(evened(*views.T)) for views in _views(surfels, thickness))  # [front or back, N]
    views = above + below
    hidden = views.sum(0) < GLIMPSE
    evidence = _evidence(views)
    least, most = views.min(0), views.max(0)
    all_round = False
    if guess is None:
        thin = patches(least > np.maximum(1.0, 0.6 * most))
    else:
        ahead, behind = evened(*guess.beside(surfels.centres, surfels.normals))
        evidence += GUESS_EVIDENCE * np.tanh((behind - ahead) / SURE_SLOPE)
        thin = patches((least > np.maximum(1.0, 0.15 * most)) & (np.maximum(ahead, behind) < 0))
        outward = surfels.normals * np.sign(evidence)[:, None]
        all_round = _is_all_round(outward, surfels.spacings**2, ~hidden & ~thin, least < BACKED * most)
    if all_round:  # the cameras have seen what lies open to them, which tells more than the guess
        evidence = _evidence(above + BELOW * below)
        thin = patches(above.min(0) > np.maximum(0.8, 0.15 * above.max(0)))
    if surfels.signed:  # normals of both signs in one plane are those of a face and its back
        backs = ((cosines < -0.99) & (np.abs(heights) < 0.01 * thickness)).mean(1)
        thin |= (backs[around].mean(1) > 0.15) & (least > 0.5)

    turned = evidence < 0
    hidden &= not hidden.all()
    solid = ~hidden & ~thin
    turned_share = turned[solid].mean() if solid.any() else 0.5
    inward = surfels.signed and turned_share > AGREEMENT
    trusted = inward or (surfels.signed and turned_share < 1 - AGREEMENT)
    turned[hidden] = inward
    normals = np.where(turned[:, None], -surfels.normals, surfels.normals)
    return Sides(normals, thin, hidden, trusted, inward, all_round)


def _evidence(views: np.ndarray) -> np.ndarray:
    return np.log((views[0] + GLIMPSE) / (views[1] + GLIMPSE))


def _is_all_round(normals: np.ndarray, areas: np.ndarray, is_solid: np.ndarray, is_backed: np.ndarray) -> bool:
    """One view of a bowl is balanced too, but few of its discs are backed by others."""
    sideways = normals[:, [0, 2]] * areas[:, None]
    lengths = np.linalg.norm(sideways, axis=1)
    is_backed = is_backed & is_solid
    backed = lengths[is_backed].sum()
    is_balanced = np.linalg.norm(sideways[is_solid].sum(0)) < BALANCED * lengths.sum()
    is_balanced |= np.linalg.norm(sideways[is_backed].sum(0)) < BALANCED * backed  # the guess may mislead the others
    return bool(is_balanced and backed > FEW_BACKED * lengths.sum())


def _views(surfels: Surfels, thickness: float) -> np.ndarray:
    """[above or below, N, front or back]: from how many directions each side is seen."""
    centres = surfels.centres - (surfels.centres.min(0) + surfels.centres.max(0)) / 2
    radius = np.linalg.norm(centres, axis=1).max()
    pixel = max(0.9 * surfels.spacing, radius / 400)
    radii = np.maximum(1.7 * surfels.spacings / pixel, 1.0)
    size = 2 * int(radius / pixel + radii.max() + 2)
    views = np.zeros((2, len(centres), 2), np.float32)
    for direction in sphere_directions(DIRECTIONS):
        right = np.cross(direction, [0, 1, 0]) / np.hypot(direction[0], direction[2])
        camera = np.stack([right, np.cross(direction, right), direction], 1)
        depths = np.full((size, size), -np.inf)
        places = centres @ (camera / pixel) + size / 2
        _look(places, surfels.normals @ camera, radii, thickness / pixel, depths, views[int(direction[1] < 0)])
    return views


@kernel
def _look(
    places: np.ndarray,
    normals: np.ndarray,
    radii: np.ndarray,
    thickness: float,
    depths: np.ndarray,
    views: np.ndarray,
) -> None:
    """Draw each disc into a depth image, whose viewer is at +z, and count a view for those that stay in front."""
    for index in range(len(places)):
        x, y, z = row(places, index)
        nx, ny, nz = row(normals, index)
        radius = radii[index]
        tilt = -1 / (max(abs(nz), 0.2) * (1 if nz > 0 else -1))
        for i in range(int(x - radius + 0.5), int(x + radius + 0.5)):
            for j in range(int(y - radius + 0.5), int(y + radius + 0.5)):
                dx, dy = i + 0.5 - x, j + 0.5 - y
                offset = dx, dy, (nx * dx + ny * dy) * tilt
                depth = z + offset[2] if dot(offset, offset) < radius**2 else -np.inf
                depths[i, j] = max(depths[i, j], depth)
    for index in range(len(places)):
        (x, y, z), (nx, ny, nz) = row(places, index), row(normals, index)
        if abs(nz) > OBLIQUE:
            i, j = int(x), int(y)
            own = z - (nx * (i + 0.5 - x) + ny * (j + 0.5 - y)) / nz
            views[index, int(nz < 0)] += (depths[i, j] - own) * abs(nz) < thickness
