"""From any input to a dense, sound first surface, and the target that its simplified form is fitted to."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.components import components
from tercet.models.geometry.edges import fans_of, keep_faces, twin_edges
from tercet.models.geometry.simplify.sizes import size_weights
from tercet.models.geometry.simplify.target import Target, make_target
from tercet.models.geometry.triangles import Mesh, face_normals, joined, sample_surface, spread_points

from .field import solid_surface, with_inner_surfaces
from .guess import Guess
from .mend import WALL
from .sides import Sides, find_sides
from .surfels import Surfels, onto_discs

GOLDEN_RATIO = (5**0.5 - 1) / 2
MOST_VOXELS = 6e6
GUESS_WEIGHT = 0.3  # of a surface that closes an unseen part, beside one that was seen
# The gaps in a scan from all round are a few of the guess's cells wide, so its surface there is lumpy. It is drawn
# this share of the way to a tight film. Chosen on validation scans.
TIGHTNESS = 0.6
FEWEST_GUESSED = 2000  # points that may stand for the unseen parts, however few the seen ones are


class Draft(NamedTuple):
    mesh: Mesh
    target: Target
    unseen: float  # the share of the area that closes what the input does not show
    buried: float = 0.0  # the share of the input's area that lies inside the solid
    inward: bool = False  # the solid is the air of a room


def voxel_size(surfels: Surfels, faces: int) -> float:
    """About as fine as the input, and fine enough for a draft with twice the `faces`."""
    extent = np.ptp(surfels.centres, axis=0)
    area = np.sum(surfels.spacings**2)
    wanted = min(1.4 * surfels.spacing, 0.008 * np.linalg.norm(extent), (area / max(faces, 1)) ** 0.5)
    affordable = (np.prod(extent + 0.1) / MOST_VOXELS) ** (1 / 3)
    return max(wanted, 0.3 * surfels.spacing, 3.5 * surfels.noise, affordable)


def solid_draft(surfels: Surfels, voxel: float, guess: Guess | None, exact: Mesh | None = None) -> Draft:
    """`exact` is the mesh that the surfels were taken from."""
    outer = sides = find_sides(surfels, _layer(surfels, voxel), guess)
    if exact is None or sides.trusted:  # the hidden faces of a soup say nothing of what was meant
        sides = with_inner_surfaces(surfels, sides, voxel)
    mesh = solid_surface(surfels, sides, voxel, guess)
    places, discs = onto_discs(surfels, mesh.vertices, 0.2)
    on_input = np.linalg.norm(places - mesh.vertices, axis=1) < 1.6 * voxel + 0.6 * surfels.spacings[discs]
    reference = Mesh(np.where(on_input[:, None], places, mesh.vertices), mesh.faces)
    if sides.all_round:
        reference = _tightened(reference, ~on_input)
    guessed = ~on_input[mesh.faces].any(1)
    areas = np.linalg.norm(face_normals(reference), axis=1)
    lids = Mesh(reference.vertices, mesh.faces[guessed])
    if exact is not None:
        reference = joined([exact, Mesh(reference.vertices, mesh.faces[~on_input[mesh.faces].all(1)])])
    target = _target(surfels, sides, reference, lids, voxel, exact is not None)
    is_room = sides.inward and sides.hidden.sum() < outer.hidden.sum()
    buried = np.average(sides.hidden, weights=surfels.spacings**2)
    return Draft(mesh, target, float(areas[guessed].sum() / areas.sum()), float(buried), is_room)


def open_draft(surfels: Surfels, voxel: float, axis: np.ndarray | None, guess: Guess | None) -> Draft:
    """Unseen parts stay open. `axis` is the side from which a sheet is seen."""
    if axis is None:
        sides = with_inner_surfaces(surfels, find_sides(surfels, _layer(surfels, voxel), guess), voxel)
    else:
        none = np.zeros(len(surfels.points), bool)
        sides = Sides(surfels.normals * np.where(surfels.normals @ axis < 0, -1, 1)[:, None], none, none)
    mesh = solid_surface(surfels, sides, voxel, guess)
    places, discs = onto_discs(surfels, mesh.vertices, 0.2)
    own = face_normals(mesh)[:, None]
    facing = (own * sides.normals[discs[mesh.faces]]).sum(2) > 0.6 * np.linalg.norm(own, axis=2)
    rim = np.linalg.norm(places - mesh.vertices, axis=1) > 0.5 * voxel + 1.1 * surfels.spacings[discs]
    kept = _whole_fans(mesh.faces, ((facing & ~rim[mesh.faces]) | sides.thin[discs[mesh.faces]]).all(1))
    kept |= not kept.any()  # too few points to tell front from back
    no_lids = Mesh(places, mesh.faces[:0])
    target = _target(surfels, sides, keep_faces(Mesh(places, mesh.faces), kept), no_lids, voxel, False)
    return Draft(keep_faces(mesh, kept), target, 0.0, float(np.average(sides.hidden, weights=surfels.spacings**2)))


def _tightened(mesh: Mesh, free: np.ndarray) -> Mesh:
    """The `free` vertices move towards where each would lie at the mean of its neighbours."""
    if free.all() or not free.any():
        return mesh
    edges = mesh.faces.ravel(), np.roll(mesh.faces, 1, 1).ravel()
    links = sparse.csr_matrix((np.ones(mesh.faces.size), edges))[free]  # [free, all]
    degrees = np.asarray(links.sum(1)).ravel()
    laplacian = (sparse.diags(degrees + 1e-6) - links[:, free]).tocsr()
    pulls = links @ mesh.vertices - degrees[:, None] * mesh.vertices[free]
    moves = [cg(laplacian, pull, maxiter=200, atol=1e-3 * np.linalg.norm(pull))[0] for pull in pulls.T]
    vertices = mesh.vertices.copy()
    vertices[free] += TIGHTNESS * np.stack(moves, 1)
    return Mesh(vertices, mesh.faces)


def _layer(surfels: Surfels, voxel: float) -> float:
    """Layers of points closer than this count as one."""
    return max(1.2 * voxel, 3 * surfels.noise)


def _target(surfels: Surfels, sides: Sides, reference: Mesh, lids: Mesh, voxel: float, is_exact: bool) -> Target:
    points, normals, areas = _seen_points(surfels, sides)
    seen = len(points)
    lid_area = np.linalg.norm(face_normals(lids), axis=1).sum() / 2
    if count := min(int(0.5 * lid_area / areas.mean()), max(seen, FEWEST_GUESSED)):
        lid_points, lid_normals = spread_points(lids, count)
        points = np.concatenate([points, lid_points])
        normals = np.concatenate([normals, lid_normals])
        areas = np.append(areas, np.full(count, GUESS_WEIGHT * lid_area / count))
    order = np.random.default_rng(0).permutation(len(points))
    slack = WALL * sides.thin.any() if is_exact else max(0.1 * voxel + surfels.noise, 0.25 * surfels.spacing)
    target = make_target(points[order], normals[order], areas[order], order >= seen, reference)
    return target._replace(noise=surfels.noise, slack=slack + surfels.wall, pinhole=9 * voxel)


def _seen_points(surfels: Surfels, sides: Sides) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points on the outer surface, the side that each holds (zero for either), and its area."""
    seen = ~sides.hidden
    points = surfels.points[seen]
    normals = sides.normals[seen]
    areas = surfels.spacings[seen] ** 2
    thin = sides.thin[seen]
    if surfels.wall:
        return points, normals, areas
    if not surfels.is_clean:
        return points, normals * ~thin[:, None], areas
    lift = WALL * normals[thin]  # a wall with no thickness gets a little, and its points hold each side
    return (
        np.concatenate([points[~thin], points[thin] + lift, points[thin] - lift]),
        np.concatenate([normals[~thin], normals[thin], -normals[thin]]),
        np.concatenate([areas[~thin], areas[thin], areas[thin]]),
    )


def own_draft(mesh: Mesh, exact: Mesh, count: int) -> Draft:
    """For a `mesh` that is `exact` with little changed: lids, walls, or the buried faces gone."""
    normals = face_normals(mesh)
    areas = np.linalg.norm(normals, axis=1) / 2
    weights = size_weights(mesh)
    # Small parts get more points than their area would give them: each about as many as if it were large.
    density = 1 + np.sqrt(weights - 1) * min(1.0, areas.sum() / (areas @ np.sqrt(weights - 1) + 1e-300))
    points, normals, faces = sample_surface(*mesh, count, None, density)
    found = nearest(build_tree(exact), points)
    on_lids = found.distances > 6 * WALL
    back = 0.75 * (found.places - points) * ~on_lids[:, None]  # most of the thickness that mending added
    shares = areas @ density / count / density[faces]
    unseen = float(np.average(on_lids, weights=shares))
    shares[on_lids] *= GUESS_WEIGHT
    order = np.argsort(np.arange(count) * GOLDEN_RATIO % 1)  # every start of it is evenly spread
    target = make_target((points + back)[order], normals[order], shares[order], on_lids[order], mesh)
    target = target._replace(slack=2 * float(np.linalg.norm(back, axis=1).mean()))
    return Draft(mesh, target.weighted(weights[faces][order][target.ranks]), unseen)


def _whole_fans(faces: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A choice of faces without pinholes, crumbs, or vertices at which its border touches itself."""
    twins = twin_edges(faces) // 3
    own = np.arange(faces.size) // 3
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
