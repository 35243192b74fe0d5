"""Which side of each disc is outside: the one that can be seen, from above before all."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import sphere_directions
from tercet.models.geometry.vectors import dot, row
from tercet.models.jit import kernel

from .surfels import Surfels

DIRECTIONS = 56
BELOW = 0.15  # the worth of a view from below, where a scan is mostly open and shows its inside
OBLIQUE = 0.25  # the cosine under which a disc is seen too much from its edge to tell its sides apart


class Sides(NamedTuple):
    normals: np.ndarray  # [N, 3] outward
    thin: np.ndarray  # [N] both sides are outside
    hidden: np.ndarray  # [N] neither is
    open_sideways: bool = False  # the input has a large gap, and not below: probably y is not its up axis


def find_sides(surfels: Surfels, thickness: float) -> Sides:
    """Layers closer than `thickness` count as one. The y axis is up."""
    views = _views(surfels, thickness)  # [N, front or back, from above or below]
    around = surfels.neighbours
    cosines = np.einsum("nkc,nc->nk", surfels.normals[around], surfels.normals)
    heights = np.einsum("nkc,nc->nk", surfels.centres[around] - surfels.centres[:, None], surfels.normals)
    alike = np.square(cosines) * (np.abs(heights) < thickness / 2)
    alike /= alike.sum(1, keepdims=True).clip(1e-9)
    same, opposite = (np.einsum("nk,nkab->nab", alike * side, views[around]) for side in (cosines > 0, cosines < 0))
    views = same + opposite[:, ::-1]  # neighbours in one plane are seen alike, so this evens out chance gaps
    front, back = (views @ [1, BELOW]).T
    turned = back > front
    if surfels.signed:
        turned &= views[:, 0].sum(1) < 0.1 * views[:, 1].sum(1)
    outer, inner = np.where(turned, views[:, ::-1].T, views.T).T.transpose(1, 0, 2)
    thin = inner[:, 0] > np.maximum(0.8, 0.15 * outer[:, 0])
    thin &= (thin[around].mean(1) > 0.85)[around].any(1)  # a sharp edge is thin too, but only along a line
    if surfels.signed:  # normals of both signs in one plane are those of a face and its back
        backs = ((cosines < -0.99) & (np.abs(heights) < 0.01 * thickness)).mean(1)
        thin |= (backs[around].mean(1) > 0.15) & (inner.sum(1) > 0.5)
    hidden = views.sum((1, 2)) < 0.3
    # Outward normals times their areas sum to zero on a closed surface, and else point away from its gap.
    clarity = (views[:, 0] - views[:, 1]).sum(1) / (views.sum((1, 2)) + 1e-3)
    x, y, z = np.average(clarity[:, None] * surfels.normals, 0, surfels.spacings**2)
    sideways = not surfels.signed and np.hypot(x, z) > max(0.07, 2 * abs(y))
    normals = np.where(turned[:, None], -surfels.normals, surfels.normals)
    return Sides(normals, thin, hidden & ~hidden.all(), bool(sideways))


def _views(surfels: Surfels, thickness: float) -> np.ndarray:
    """From how many directions each side is seen."""
    centres = surfels.centres - (surfels.centres.min(0) + surfels.centres.max(0)) / 2
    radius = np.linalg.norm(centres, axis=1).max()
    pixel = max(0.9 * surfels.spacing, radius / 400)
    radii = np.maximum(1.7 * surfels.spacings / pixel, 1.0)
    size = 2 * int(radius / pixel + radii.max() + 2)
    views = np.zeros((len(centres), 2, 2), np.float32)
    for direction in sphere_directions(DIRECTIONS):
        right = np.cross(direction, [0, 1, 0]) / np.hypot(direction[0], direction[2])
        camera = np.stack([right, np.cross(direction, right), direction], 1)
        depths = np.full((size, size), -np.inf)
        places = centres @ (camera / pixel) + size / 2
        _look(places, surfels.normals @ camera, radii, thickness / pixel, depths, views, int(direction[1] < 0.1))
    return views


@kernel
def _look(
    places: np.ndarray,
    normals: np.ndarray,
    radii: np.ndarray,
    thickness: float,
    depths: np.ndarray,
    views: np.ndarray,
    below: int,
) -> None:
    """Draw each disc into a depth image, whose viewer is at +z, and count a view for those that stay in front."""
    for index in range(len(places)):
        (x, y, z), (nx, ny, nz), radius = row(places, index), row(normals, index), radii[index]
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
            views[index, int(nz < 0), below] += (depths[i, j] - own) * abs(nz) < thickness
