"""From any input to a dense, sound first surface, and the target that its simplified form is fitted to."""

from typing import NamedTuple

import numpy as np

from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.components import components
from tercet.models.geometry.edges import fans_of, keep_faces, twin_edges
from tercet.models.geometry.simplify.target import Target, make_target
from tercet.models.geometry.triangles import Mesh, face_normals, spread_points

from .field import solid_surface
from .lids import span
from .mend import WALL
from .surfels import Surfels, onto_discs
from .visibility import Sides, find_sides

MOST_VOXELS = 6e6
GUESS_WEIGHT = 0.3  # of a surface that closes an unseen part, beside one that was seen


class Draft(NamedTuple):
    mesh: Mesh
    target: Target
    unseen: float  # the share of the area that closes what the input does not show
    open_sideways: bool = False  # as in `Sides`


def voxel_size(surfels: Surfels, faces: int) -> float:
    """About as fine as the input, and fine enough for a draft with twice the `faces`."""
    extent, area = np.ptp(surfels.centres, axis=0), np.sum(surfels.spacings**2)
    voxel = min(1.4 * surfels.spacing, 0.008 * np.linalg.norm(extent), (area / max(faces, 1)) ** 0.5)
    return max(voxel, 0.3 * surfels.spacing, 3.5 * surfels.noise, (np.prod(extent + 0.1) / MOST_VOXELS) ** (1 / 3))


def draft_surface(
    surfels: Surfels, voxel: float, closed: bool, axis: np.ndarray | None = None, exact: Mesh | None = None
) -> Draft:
    """Unless `closed`, unseen parts stay open.

    `axis` is the side from which a sheet is seen, and `exact` the mesh that the surfels were taken from.
    """
    if axis is None:
        sides = find_sides(surfels, max(1.2 * voxel, 3 * surfels.noise))
    else:
        none = np.zeros(len(surfels.points), bool)
        sides = Sides(surfels.normals * np.where(surfels.normals @ axis < 0, -1, 1)[:, None], none, none)
    mesh, seen = solid_surface(surfels, sides, voxel), ~sides.hidden
    places, discs = onto_discs(surfels, mesh.vertices, 0.2)
    away = np.linalg.norm(places - mesh.vertices, axis=1)
    on_input = away < 1.6 * voxel + 0.6 * surfels.spacings[discs]
    if not closed:
        own = face_normals(mesh)[:, None]
        facing = (own * sides.normals[discs[mesh.faces]]).sum(2) > 0.6 * np.linalg.norm(own, axis=2)
        rim = away > 0.5 * voxel + 1.1 * surfels.spacings[discs]
        kept = _whole_fans(mesh.faces, ((facing & ~rim[mesh.faces]) | sides.thin[discs[mesh.faces]]).all(1))
        kept |= not kept.any()  # too few points to tell front from back
        reference = keep_faces(Mesh(places, mesh.faces), kept)
        mesh, guessed = keep_faces(mesh, kept), np.zeros(kept.sum(), bool)
    else:
        snapped = Mesh(np.where(on_input[:, None], places, mesh.vertices), mesh.faces)
        reference = span(snapped, ~on_input, surfels.centres[seen], sides.normals[seen])
        guessed = ~on_input[mesh.faces].any(1)

    areas = np.linalg.norm(face_normals(reference), axis=1) / 2
    points, normals, shares = _seen_points(surfels, sides)
    on_lids = np.zeros(len(points), bool)
    if count := min(int(0.5 * areas[guessed].sum() / shares.mean()), len(points)):
        lids, lid_normals = spread_points(Mesh(reference.vertices, mesh.faces[guessed]), count)
        points, normals = np.concatenate([points, lids]), np.concatenate([normals, lid_normals])
        shares = np.append(shares, np.full(count, GUESS_WEIGHT * areas[guessed].sum() / count))
        on_lids = np.append(on_lids, np.ones(count, bool))
    order = np.random.default_rng(0).permutation(len(points))
    points, normals, shares, on_lids = points[order], normals[order], shares[order], on_lids[order]
    slack = max(0.1 * voxel + surfels.noise, 0.25 * surfels.spacing)
    if exact is not None:
        lid_faces = mesh.faces[~on_input[mesh.faces].all(1)] + len(exact.vertices) if closed else mesh.faces[:0]
        reference = Mesh(np.vstack([exact.vertices, reference.vertices]), np.vstack([exact.faces, lid_faces]))
        slack = WALL * sides.thin.any()
    target = make_target(points, normals, shares, on_lids, reference, surfels.noise, slack, 9 * voxel)
    return Draft(mesh, target, float(areas[guessed].sum() / areas.sum()), sides.open_sideways)


def _seen_points(surfels: Surfels, sides: Sides) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points on the outer surface, the side that each holds (zero for either), and its area."""
    seen = ~sides.hidden
    points, normals, areas, thin = (
        surfels.points[seen],
        sides.normals[seen],
        surfels.spacings[seen] ** 2,
        sides.thin[seen],
    )
    if not surfels.is_clean:
        return points, normals * ~thin[:, None], areas
    lift = WALL * normals[thin]  # a wall with no thickness gets a little, and its points hold each side
    return (
        np.concatenate([points[~thin], points[thin] + lift, points[thin] - lift]),
        np.concatenate([normals[~thin], normals[thin], -normals[thin]]),
        np.concatenate([areas[~thin], areas[thin], areas[thin]]),
    )


def own_draft(mesh: Mesh, exact: Mesh, count: int) -> Draft:
    """For a `mesh` that is `exact` with little changed: lids, walls, or the hidden faces gone."""
    points, normals = spread_points(mesh, count)
    found = nearest(build_tree(exact), points)
    on_lids = found.distances > 6 * WALL
    back = 0.75 * (found.places - points) * ~on_lids[:, None]  # most of the thickness that mending added
    points, slack = points + back, 2 * float(np.linalg.norm(back, axis=1).mean())
    order = np.argsort(np.arange(count) * 0.6180339887498949 % 1)  # every start of it is evenly spread
    shares = np.linalg.norm(face_normals(mesh), axis=1).sum() / 2 / count * np.where(on_lids, GUESS_WEIGHT, 1)
    target = make_target(points[order], normals[order], shares[order], on_lids[order], mesh, slack=slack)
    return Draft(mesh, target, float(on_lids.mean()))


def _whole_fans(faces: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A choice of faces without pinholes, crumbs, or vertices at which its border touches itself."""
    twins, own = twin_edges(faces) // 3, np.arange(faces.size) // 3
    for flipped in (False, True):
        alike = kept[own] == kept[twins]
        group = components(len(faces), own[alike], twins[alike])
        sizes = np.bincount(group)[group]
        kept = kept ^ ((kept == flipped) & (sizes < min(60, sizes[kept].max(initial=0))))
    while True:
        some = faces[kept]
        owners = np.zeros(some.size, np.int64)
        owners[fans := fans_of(some)] = some
        pinched = np.bincount(owners[: fans.max(initial=-1) + 1], minlength=faces.max() + 1) > 1
        if not pinched.any():
            return kept
        kept = kept & ~pinched[faces].any(1)
