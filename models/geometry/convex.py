"""A solid as a physics engine needs it: a few convex pieces, and its mass properties."""

import manifold3d
import numpy as np

from .triangles import Mesh

SLACK = 0.012  # the share of the whole hull that one piece's hull may add to it
CUTS = (0.2, 0.5, 0.8)  # where a piece may be cut, along each of its main axes


def convex_pieces(mesh: Mesh, most: int = 24) -> list[np.ndarray]:
    """The corners of hulls that together cover a sound mesh. The piece whose hull adds most is cut in two, in turn."""
    centre = mesh.vertices.mean(0)
    whole = manifold3d.Manifold(manifold3d.Mesh64(mesh.vertices - centre, np.ascontiguousarray(mesh.faces, np.uint64)))
    pieces, allowed = [(_excess(whole), whole)], max(SLACK * whole.hull().volume(), 0.03 * whole.volume())
    while len(pieces) < most and pieces[-1][0] > allowed:
        pieces = sorted(pieces[:-1] + _best_cut(pieces[-1][1]), key=lambda piece: piece[0])
    hulls = [piece.hull() for _, piece in pieces]
    return [_corners(hull) + centre for hull in hulls if hull.volume() > 1e-4 * whole.volume()]


def _best_cut(piece: manifold3d.Manifold) -> list[tuple[float, manifold3d.Manifold]]:
    """No single cut makes a ring's hulls smaller, so an even split of the excess counts as a gain too."""
    corners, options = _corners(piece), []
    for axis in (np.array([0, 0, 1.0]), *np.linalg.eigh(np.cov(corners.T))[1].T):
        along = corners @ axis
        for share in CUTS:
            halves = piece.split_by_plane(tuple(axis), along.min() + share * np.ptp(along))
            options.append([(_excess(half), half) for half in halves])
    return min(options, key=lambda halves: sum(excess**1.3 for excess, _ in halves))


def _excess(piece: manifold3d.Manifold) -> float:
    return max(piece.hull().volume() - piece.volume(), 0.0)


def _corners(piece: manifold3d.Manifold) -> np.ndarray:
    return np.array(piece.to_mesh64().vert_properties)[:, :3]


def mass_properties(mesh: Mesh) -> tuple[float, np.ndarray, np.ndarray]:
    """The volume of a sound mesh, its centre of mass, and its inertia [3, 3] about that at a density of 1."""
    origin = mesh.vertices.mean(0)
    corners = (mesh.vertices - origin)[mesh.faces]  # with the origin, each face is a tetrahedron
    volumes, sums = np.linalg.det(corners) / 6, corners.sum(1)
    volume = float(volumes.sum())
    centre = volumes @ sums / 4 / volume
    moments = np.einsum("f,fij->ij", volumes, corners.transpose(0, 2, 1) @ corners + sums[:, :, None] * sums[:, None])
    spread = moments / 20 - volume * np.outer(centre, centre)
    return volume, centre + origin, np.trace(spread) * np.eye(3) - spread
