"""The local size of things, so that a rod or a small part is held to a tolerance of its own."""

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.bvh import build_tree, cast, lifted
from tercet.models.geometry.edges import pieces_of
from tercet.models.geometry.triangles import Mesh, face_normals

FULL_SIZE = 1.0  # in the unit cube: a piece at least this long keeps the tolerance of the whole
SLENDER = 0.03  # of its piece's length: a limb that is narrower both ways gets a tolerance by its width
MOST_WEIGHT = 1e14  # beyond this, rounding would cost more than a collapse may
PROBES = 1500  # faces at which the width is measured


def size_weights(mesh: Mesh) -> np.ndarray:
    """[F], 1 or more: by how much to multiply a cost, which is area times squared distance."""
    if len(mesh.faces) == 0:
        return np.ones(0)
    corners = mesh.vertices[mesh.faces]  # [F, 3, 3]
    pieces = pieces_of(mesh.faces)
    low = np.full((pieces.max() + 1, 3), np.inf)
    high = -low
    np.minimum.at(low, pieces, corners.min(1))
    np.maximum.at(high, pieces, corners.max(1))
    lengths = (high - low).max(1)[pieces].clip(1e-9)

    # A cost goes with the fourth power of a piece's size, and with the third of a limb's width.
    weights = (FULL_SIZE / lengths).clip(1) ** 4 * (SLENDER * lengths / _widths(mesh).clip(1e-9)).clip(1) ** 3
    return weights.clip(max=MOST_WEIGHT)


def _widths(mesh: Mesh) -> np.ndarray:
    """[F]: the thickness of the solid behind each face, or its width if that is more, as on a plate. inf if open."""
    middles = mesh.vertices[mesh.faces].mean(1)
    probes = np.random.default_rng(0).permutation(len(middles))[:PROBES]
    inward = -face_normals(Mesh(mesh.vertices, mesh.faces[probes]))
    inward /= np.linalg.norm(inward, axis=1, keepdims=True).clip(1e-300)
    tree = build_tree(mesh)
    widths = cast(tree, lifted(tree, middles[probes], inward), inward).distances

    thin = np.flatnonzero(widths < 2 * SLENDER)
    inward = inward[thin]
    cores = middles[probes[thin]] + inward * widths[thin, None] / 2
    first = np.cross(inward, np.eye(3)[np.abs(inward).argmin(1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True).clip(1e-300)
    chords = []
    for angle in np.radians([0, 45, 90, 135]):
        across = np.cos(angle) * first + np.sin(angle) * np.cross(inward, first)
        chords.append(cast(tree, cores, across).distances + cast(tree, cores, -across).distances)
    widths[thin] = np.maximum(widths[thin], np.min(chords, axis=0))

    # The median of a few probes, since a single ray may graze a sharp edge.
    near = cKDTree(middles[probes]).query(middles, list(range(1, min(5, len(probes)) + 1)))[1]
    return np.sort(widths[near], axis=1)[:, near.shape[1] // 2]
