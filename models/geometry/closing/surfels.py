"""A surface as small discs: each input point with its plane, its reach, and the noise taken off."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.models.geometry.triangles import Mesh, face_normals, spread_points

from .walls import find_walls, fit_patches

NEIGHBOURS = 12
SPARSE = 10_000  # points
PROBES = 600  # points at which the noise is measured
RIPPLE_POINTS = 60  # in a patch that is wider than a camera's ripples
RIPPLE_SHARE = 0.03  # of a small cloud; a larger patch would take its shape for noise


class Surfels(NamedTuple):
    points: np.ndarray  # [N, 3] as given
    centres: np.ndarray  # [N, 3] moved onto their planes
    normals: np.ndarray  # [N, 3] unit
    spacings: np.ndarray  # [N] the side of the square that each point stands for
    neighbours: np.ndarray  # [N, NEIGHBOURS]
    noise: float  # standard deviation of the points about the surface
    signed: bool  # whether the normals were given with a sign that can be trusted
    wall: float = 0.0  # if the points are the two sides of a thin wall, half its thickness; `centres` are its middle
    rippled: bool = False  # the noise is alike over several neighbours, so more faces would only follow it

    @property
    def spacing(self) -> float:
        return float(np.median(self.spacings))

    @property
    def is_clean(self) -> bool:
        return self.noise < 0.05 * self.spacing


def cloud_surfels(
    points: np.ndarray, normals: np.ndarray | None = None, most: int | None = None, rippled: bool = False
) -> Surfels:
    """`points` are distinct and in random order; `normals`, if any, are unit. `most` caps the points of a plane.

    `rippled` points are a depth camera's, whose errors are alike over several neighbours and would pass for detail.
    """
    tree = cKDTree(points, balanced_tree=False)
    noise, count = _noise(points, normals, tree)
    if rippled:
        noise = max(noise, _scatter(points, tree, int(np.clip(len(points) * RIPPLE_SHARE, 16, RIPPLE_POINTS)))[0])
    count = min(count, most or count)
    distances = np.empty((len(points), count))
    neighbours = np.empty((len(points), count), np.int64)
    distances[tree.indices], neighbours[tree.indices] = tree.query(points[tree.indices], count)
    around = points[neighbours]
    middles = around.mean(1)
    around -= middles[:, None]
    own = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][..., 0]
    spacings = distances[:, -1] * (np.pi / count) ** 0.5
    neighbours = neighbours[:, :NEIGHBOURS]
    signed = False
    if normals is not None and np.median(np.abs((own * normals).sum(1))) > 0.7:
        agreement = (normals[neighbours[:, 1]] * normals).sum(1)
        signed = noise < 0.02 * np.median(spacings) or (agreement > 0).mean() > 0.8
        own = normals
    heights = ((points - middles) * own).sum(1).clip(-2.5 * noise, 2.5 * noise)
    spacings = spacings.clip(1e-9, 6 * np.median(spacings))
    if noise > 0.05 * np.median(spacings) and (walls := find_walls(points, tree, float(np.median(spacings)))):
        gaps = np.abs(walls.heights)
        outward = walls.normals * np.sign(walls.heights[:, :1])
        noise, wall = float(np.median(gaps.std(1))), float(np.median(gaps))
        return Surfels(points, points - gaps[:, :1] * outward, outward, spacings, neighbours, noise, False, wall)
    centres = points - heights[:, None] * own
    return Surfels(points, centres, np.ascontiguousarray(own), spacings, neighbours, noise, signed, rippled=rippled)


def _scatter(points: np.ndarray, tree: cKDTree, count: int) -> tuple[float, float]:
    """The deviation of `count` neighbours about a curved patch, and the usual width of such a patch."""
    count = min(count, len(points))
    patches = fit_patches(points[tree.query(points[:PROBES], count)[1]])
    variances = np.square(patches.heights).sum(1) / (count - 6)
    # The lower quartile passes over edges and thin parts; the divisor is that quartile of pure noise.
    noise = np.quantile(variances, 0.25) ** 0.5 / (1 - 0.55 / (count - 6) ** 0.5)
    return float(noise), float(np.median(patches.widths))


def _noise(points: np.ndarray, normals: np.ndarray | None, tree: cKDTree) -> tuple[float, int]:
    """The scatter about the surface, and how many neighbours it takes to see a plane through that scatter."""
    probes = points[:PROBES]
    for count in (16, 24, 36, 54):
        noise, width = _scatter(points, tree, count)
        if noise < 0.25 * width:
            break
    count = min(count, len(points))
    if len(points) < SPARSE:  # whole parts fit between the points, and would pass for noise
        few = points[tree.query(probes, 6)[1]]
        spreads = np.linalg.svd(few - few.mean(1, keepdims=True), compute_uv=False)
        noise = min(noise, 2 * float(np.quantile(spreads[:, 2], 0.05)))
        count = min(count, 16)
    if normals is not None:  # exact normals show that a cloud is clean even where no patch is smooth
        nearest = points[tree.query(probes, 4)[1][:, 1:]] - probes[:, None]
        heights = np.abs(np.einsum("nkc,nc->nk", nearest, normals[:PROBES]))
        if (clean := float(np.quantile(heights, 0.25)) / 0.45) < 0.5 * noise:
            noise = clean
            count = min(16, len(points))
    return noise, count


def mesh_surfels(mesh: Mesh, count: int) -> Surfels:
    points, normals = spread_points(mesh, count)
    spacing = (np.linalg.norm(face_normals(mesh), axis=1).sum() / 2 / count) ** 0.5
    neighbours = cKDTree(points, balanced_tree=False).query(points, NEIGHBOURS)[1]
    return Surfels(points, points, normals, np.full(count, spacing), neighbours, 0.0, True)


def onto_discs(surfels: Surfels, places: np.ndarray, reach: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The nearest place on any disc, whose radius is `reach` spacings, and that disc."""
    discs = cKDTree(surfels.centres, balanced_tree=False).query(places, 4)[1]  # [n, 4]
    offsets = places[:, None] - surfels.centres[discs]
    normals = surfels.normals[discs]
    along = offsets - normals * np.einsum("nkc,nkc->nk", offsets, normals)[..., None]
    along *= np.minimum(1, reach * surfels.spacings[discs] / np.linalg.norm(along, axis=2).clip(1e-300))[..., None]
    best = np.arange(len(places)), np.square(offsets - along).sum(2).argmin(1)
    return surfels.centres[discs[best]] + along[best], discs[best]
