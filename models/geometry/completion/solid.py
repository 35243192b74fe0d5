"""From a shell with gaps to a sound surface that stands on its support and keeps out of its neighbours.

As in `closing/field.py`, the discs decide near them, and elsewhere 26 lines from each voxel vote. Here a line may also
end in space that a camera saw through, which counts as outside, or on the support or a neighbour, which counts half.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, cKDTree

from tercet.models.geometry.bvh import sphere_directions
from tercet.models.geometry.closing.field import BAND, SKIN, count_votes, grid_surface, near_field, with_walls
from tercet.models.geometry.triangles import Mesh

from .surroundings import Shell, Surroundings
from .views import seen_through

MARGIN = 4  # voxels round the shell
MOST_GAP = 10  # voxels
MOST_VOXELS = 400_000
UNKNOWN, OUTSIDE, TOUCHING, INSIDE = -1, 0, 1, 2


def reach_down(shell: Shell, around: Surroundings) -> Shell:
    """Carry the lowest seen walls on down to the support, where something hid their foot."""
    lowest = np.quantile(shell.centres[:, 2], 0.01)
    if lowest < around.base + 2 * around.spacing:
        return shell
    foot = shell.take((shell.centres[:, 2] < lowest + 1.5 * around.spacing) & (np.abs(shell.normals[:, 2]) < 0.5))
    normals = foot.normals * (1, 1, 0)
    foot = foot._replace(normals=normals / np.linalg.norm(normals, axis=1, keepdims=True))
    while len(foot.centres):
        foot = foot._replace(centres=foot.centres - (0, 0, 1.5 * around.spacing))
        shell = shell.plus(foot := foot.take(around.unlikely(foot.centres) < 1))
    return shell


def fill_solid(shell: Shell, around: Surroundings, convex: bool) -> Mesh:
    """With `convex`, what is unknown within the shell's hull is inside: too little was seen for the lines to tell."""
    low, high = shell.centres.min(0), shell.centres.max(0)
    low[2], high[2] = around.base, max(high[2], around.base)
    voxel = max(min(0.5 * around.spacing, np.linalg.norm(high - low) / 50), np.linalg.norm(high - low) / 120)
    voxel = max(voxel, float(np.prod(high - low + 2 * MARGIN * voxel) / MOST_VOXELS) ** (1 / 3))
    origin = low - (MARGIN + 0.5) * voxel  # the support lies halfway between two layers
    shape = tuple(np.ceil((high - origin) / voxel).astype(int) + MARGIN + 1)
    shell = shell.take(shell.centres[:, 2] > around.base - voxel)
    centres, radii = (shell.centres - origin) / voxel, _radii(shell) / voxel
    heights, away = near_field(shape, centres, shell.normals, radii, shell.thin)

    places = origin + np.indices(shape).reshape(3, -1).T * voxel
    empty = (seen_through(around.views, places)[0] > around.tolerance).reshape(shape)
    empty = ndimage.binary_opening(empty, border_value=1)  # a ray through a pinhole in the scan proves nothing
    taken = np.maximum(around.inside_neighbours(places), around.base - places[:, 2]).reshape(shape) / voxel
    foreign, cells = np.zeros(shape, bool), np.rint((around.foreign - origin) / voxel).astype(int)
    foreign[tuple(cells[((cells >= 0) & (cells < shape)).all(1)].T)] = True
    foreign = ndimage.binary_dilation(foreign, iterations=max(round(around.spacing / voxel), 1)) & (away > 1)

    state = np.where((taken > 0) | foreign, TOUCHING, np.where(empty, OUTSIDE, UNKNOWN))
    state = np.where((away < BAND) & (taken < 0), np.where(heights < 0, INSIDE, OUTSIDE), state).astype(np.int8)
    votes = ndimage.uniform_filter(count_votes(state), 3, np.float32) / 2
    field = np.maximum((votes - 13.2) / 3, 2 * SKIN - away)  # positive inside
    if convex:
        field = np.maximum(field, _depth_in_hull(shell.centres, 0.33, places, around).reshape(shape) / voxel - 0.5)
    barred = ndimage.uniform_filter(((empty | foreign) & (away > 1)).astype(np.float32), 3)
    field = np.minimum(np.where(away < BAND, np.minimum(field, -heights), field), 2 - 4 * barred)
    field = with_walls(field, centres, shell.normals, radii, shell.thin)
    close = field > -1  # rims and tips would otherwise grow by a disc's radius
    field[close] = np.minimum(
        field[close], _depth_in_hull(shell.centres, 1, places[close.ravel()], around) / voxel + 0.5
    )
    field = np.minimum(_standing(field.clip(-1, 1), taken), -taken)
    mesh = grid_surface(field, centres)
    return Mesh(mesh.vertices * voxel + origin, mesh.faces)


def _radii(shell: Shell) -> np.ndarray:
    """Discs overlap within a surface, and are small at its border, which they would otherwise push outwards."""
    near = cKDTree(shell.centres).query(shell.centres, np.arange(min(13, len(shell.centres))) + 1)[1]
    first = np.cross(shell.normals, (0.31, 0.83, 0.46))
    first /= np.linalg.norm(first, axis=1, keepdims=True).clip(1e-9)
    flat = (shell.centres[near] - shell.centres[:, None]) @ np.stack([first, np.cross(shell.normals, first)], 2)
    angles = np.arange(8) * np.pi / 4
    room = (flat @ np.array([np.cos(angles), np.sin(angles)])).max(1).min(1)  # to the last neighbour, the worst way
    return (0.7 * room).clip(0.25 * shell.spacings, 0.9 * shell.spacings)


def _depth_in_hull(points: np.ndarray, share: float, places: np.ndarray, around: Surroundings) -> np.ndarray:
    """The hull reaches down to the support under the lowest `share` of the points."""
    foot = points[points[:, 2] <= np.quantile(points[:, 2], share)] * (1, 1, 0) + (0, 0, around.base - around.spacing)
    points = np.vstack([points, foot])
    planes = ConvexHull(points[np.unique((points @ sphere_directions(120).T).argmax(0))], qhull_options="QJ").equations
    depth = np.full(len(places), np.inf)
    for some in np.array_split(planes, len(planes) // 8 + 1):
        depth = np.minimum(depth, -(some[:, :3] @ places.T + some[:, 3:]).max(0))
    return depth


def _standing(field: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """If the solid floats a little, its lowest part is lengthened down to what is under it."""
    solid, resting = (field > 0) & (taken < 0), taken >= 0
    if not solid.any():
        return field
    gaps = np.arange(field.shape[2]) - np.maximum.accumulate(resting * np.arange(field.shape[2]), 2)
    gap, lowered = int(gaps[solid].min()), field
    for step in range(1, gap + 2 if gap <= MOST_GAP else 0):
        above = np.roll(np.where(gaps <= gap + 1, field, -1), -step, 2)
        lowered = np.where(gaps + step <= gap + 1, np.maximum(lowered, above), lowered)
    return lowered
