"""A solid as a physics engine needs it: a few convex pieces, and its mass properties. z is up."""

import numpy as np
from manifold3d import Manifold, Mesh64
from scipy import ndimage
from skimage.morphology import reconstruction

from .raster import draw_over
from .triangles import Mesh

SLACK = 0.015  # the share of the whole hull that one piece's hull may add to it
CUTS = (0.25, 0.5, 0.75)  # where a piece may be cut, along each of its main axes
MOST_PIECES = 16
STAVES = 12  # round a vessel, as in a barrel: their chords narrow its inside by 3%
MOST_VESSEL_PIECES = 40
PIXELS = 32  # across the map of heights in which a hollow is looked for
LEAST_HOLLOW = 0.05  # of the hull's volume, that it would hold of water


def as_manifold(mesh: Mesh) -> Manifold:
    return Manifold(
        Mesh64(np.ascontiguousarray(mesh.vertices, np.float64), np.ascontiguousarray(mesh.faces, np.uint64))
    )


def as_mesh(solid: Manifold) -> Mesh:
    arrays = solid.to_mesh64()
    return Mesh(np.array(arrays.vert_properties)[:, :3], np.array(arrays.tri_verts, np.int64))


def convex_pieces(mesh: Mesh) -> list[np.ndarray]:
    """The corners of hulls that together cover a sound mesh. The piece whose hull adds most is cut in two, in turn."""
    whole = as_manifold(mesh)
    hollow = _find_hollow(mesh, LEAST_HOLLOW * whole.hull().volume())
    start = [whole] if hollow is None else _staves(whole, hollow)
    most = MOST_PIECES if hollow is None else MOST_VESSEL_PIECES
    allowed = max(SLACK * whole.hull().volume(), 0.03 * whole.volume()) / len(start) ** 0.5
    pieces = sorted(((_excess(piece), piece) for piece in start), key=lambda piece: piece[0])
    while len(pieces) < most and pieces[-1][0] > allowed:
        pieces = sorted(pieces[:-1] + _best_cut(pieces[-1][1]), key=lambda piece: piece[0])
    hulls = [piece.hull() for _, piece in pieces]
    return [as_mesh(hull).vertices for hull in hulls if hull.volume() > 1e-4 * whole.volume()]


def _find_hollow(mesh: Mesh, least_volume: float) -> np.ndarray | None:
    """[3]: the middle of the floor of the largest hollow that would hold water."""
    low = mesh.vertices.min(0)
    cell = np.ptp(mesh.vertices[:, :2], axis=0).max() / (PIXELS - 2)
    local = (mesh.vertices - low) / (cell, cell, 1) + (1, 1, 0)
    tops = np.zeros((PIXELS, PIXELS), np.float32)
    # A thin wall would slip between the pixels' centres, so each pixel also takes the highest vertex in it.
    draw_over(tops, local[mesh.faces])
    edges = np.linspace(local[mesh.faces], local[np.roll(mesh.faces, 1, 1)], 9).reshape(-1, 3)
    np.maximum.at(tops, (edges[:, 1].astype(int), edges[:, 0].astype(int)), edges[:, 2])
    flooded = np.pad(np.full((PIXELS - 2, PIXELS - 2), tops.max()), 1)
    water = reconstruction(
        np.maximum(flooded, tops), tops, "erosion", footprint=ndimage.generate_binary_structure(2, 1)
    )
    pools, count = ndimage.label(water - tops > cell)
    volumes = ndimage.sum_labels(water - tops, pools, range(count + 1)) * cell**2
    if not count or volumes[1:].max() < least_volume:
        return None
    rows, columns = np.nonzero(pools == 1 + volumes[1:].argmax())
    floor = np.quantile(tops[rows, columns], 0.2)
    return low + ((columns.mean() - 0.5) * cell, (rows.mean() - 0.5) * cell, floor)


def _staves(vessel: Manifold, floor: np.ndarray) -> list[Manifold]:
    """Its bottom, and its wall in wedges. Cutting in halves would need hundreds of pieces to open a cup."""
    wall, bottom = vessel.split_by_plane((0, 0, 1), floor[2])
    angles = np.arange(STAVES + 1) * 2 * np.pi / STAVES
    normals = np.stack([-np.sin(angles), np.cos(angles), 0 * angles], 1)
    pieces = [bottom]
    for start, end in zip(normals, -normals[1:], strict=False):
        pieces.append(wall.trim_by_plane(tuple(start), start @ floor).trim_by_plane(tuple(end), end @ floor))
    return [piece for piece in pieces if not piece.is_empty()]


def _best_cut(piece: Manifold) -> list[tuple[float, Manifold]]:
    """No single cut makes a ring's hulls smaller, so an even split of the excess counts as a gain too."""
    corners = as_mesh(piece).vertices
    options = []
    for axis in (np.array([0, 0, 1.0]), *np.linalg.eigh(np.cov(corners.T))[1].T):
        along = corners @ axis
        for share in CUTS:
            halves = piece.split_by_plane(tuple(axis), along.min() + share * np.ptp(along))
            options.append([(_excess(half), half) for half in halves])
    return min(options, key=lambda halves: sum(excess**1.3 for excess, _ in halves))


def _excess(piece: Manifold) -> float:
    return max(piece.hull().volume() - piece.volume(), 0.0)


def mass_properties(mesh: Mesh) -> tuple[float, np.ndarray, np.ndarray]:
    """The volume of a sound mesh, its centre of mass, and its inertia [3, 3] about that at a density of 1."""
    origin = mesh.vertices.mean(0)
    corners = (mesh.vertices - origin)[mesh.faces]  # with the origin, each face is a tetrahedron
    volumes = np.linalg.det(corners) / 6
    sums = corners.sum(1)
    volume = float(volumes.sum())
    centre = volumes @ sums / 4 / volume
    moments = np.einsum("f,fij->ij", volumes, corners.transpose(0, 2, 1) @ corners + sums[:, :, None] * sums[:, None])
    spread = moments / 20 - volume * np.outer(centre, centre)
    return volume, centre + origin, np.trace(spread) * np.eye(3) - spread
