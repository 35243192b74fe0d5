"""What a mesh or a cloud shows at places on a result. Both lie in the unit cube."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.closing.soundness import visible_sides
from tercet.models.geometry.closing.surfels import cloud_surfels
from tercet.models.geometry.edges import OPEN, twin_edges
from tercet.models.geometry.raster import interpolate
from tercet.models.geometry.triangles import Mesh, face_normals, spread_points

from .shading import alike, corner_normals, dots, units

ColorAt = Callable[[np.ndarray, np.ndarray], np.ndarray]  # faces [N], barycentric weights [N, 3] -> colours [N, 3]

PROBES = 10_000  # lines of sight to covered faces are sought from as many places, were the whole mesh covered
BLENDED = 8  # points of a cloud that colour one texel
MOST_POINTS = 4_000_000
PLANE_POINTS = 60_000  # that a cloud's normals are estimated from


class Seen(NamedTuple):
    colors: np.ndarray | None  # [N, 3] in 0..1
    normals: np.ndarray | None  # [N, 3] unit
    trust: np.ndarray  # [N] from 1 down to 0, where the source does not show the place
    others: Mapping[str, np.ndarray] = {}  # [N, C] in 0..1: alpha, rough_metal, occlusion, emission


class Found(NamedTuple):
    """Places on a mesh, in its own order of faces and corners."""

    faces: np.ndarray  # [N]
    weights: np.ndarray  # [N, 3]
    distances: np.ndarray  # [N]
    normals: np.ndarray  # [N, 3] unit, on the side that was asked for
    trust: np.ndarray  # [N]
    is_above: np.ndarray  # [N] straight above or below the place that was asked for, and not past a border


Source = Callable[[np.ndarray, np.ndarray], Seen]  # places [N, 3] and the unit normals of their faces


class MeshSource:
    """Each place takes after the nearest one on the source that faces the same way."""

    def __init__(
        self, mesh: Mesh, normals: np.ndarray | None, colors: np.ndarray | ColorAt | None, result: Mesh
    ) -> None:
        flat = units(face_normals(mesh))
        self.colors = colors if colors is None or callable(colors) else partial(interpolate, colors[mesh.faces])
        # A scan may be wound either way, or both; the side that is seen from outside is its front.
        front, back = _seen_sides(mesh)
        # Layers under the surface must not show through, unless the result has an inside of its own to colour.
        is_hollow = np.mean(~np.logical_or(*visible_sides(result, *spread_points(result, 512)))) > 0.05
        self.kept = np.flatnonzero(front | back | is_hollow | ~(front | back).any())
        self.turned, faces, flat = back[self.kept], mesh.faces[self.kept], flat[self.kept]
        mesh = Mesh(mesh.vertices, np.where(self.turned[:, None], faces[:, ::-1], faces))
        self.tree, self.flat = build_tree(mesh), np.where(self.turned[:, None], -flat, flat)
        # A mesh without normals is shaded flat by some programs and smooth by others; halfway is near to both.
        self.normals = units(corner_normals(mesh) + self.flat[:, None])
        if normals is not None:
            own = units(np.nan_to_num(normals))[mesh.faces]
            facing = dots(own, self.flat[:, None])[..., None]
            self.normals = np.where(np.abs(facing) > 0.1, own * np.sign(facing), self.normals)
        welded = alike(mesh.vertices)[mesh.faces]
        self.at_border = np.isin(welded, welded.ravel()[twin_edges(welded) == OPEN])  # [F, 3]
        self.margin = _margin(nearest(self.tree, spread_points(result, 2048)[0]).distances)

    def __call__(self, places: np.ndarray, sides: np.ndarray) -> Seen:
        found = self.find(places, sides)
        return Seen(
            None if self.colors is None else self.colors(found.faces, found.weights), found.normals, found.trust
        )

    def find(self, places: np.ndarray, sides: np.ndarray) -> Found:
        found = nearest(self.tree, places, sides, margin=self.margin)
        faces, weights, flat = found.faces, found.weights, self.flat.take(found.faces, 0)
        normals = units(interpolate(self.normals, faces, weights))
        normals[dots(flat, sides) < -0.5] *= -1  # the back of a sheet
        sideways = np.zeros(len(places))
        if self.at_border.any():  # past a border, the nearest place would be drawn out into a streak
            beyond = np.flatnonzero(dots(self.at_border[faces], weights) > 1 - 1e-6)
            sideways[beyond] = np.linalg.norm(np.cross((places - found.places)[beyond], flat[beyond]), axis=1)
        trust = (1.5 - sideways / self.margin).clip(0, 1)
        as_given = np.where(self.turned[faces, None], weights[:, ::-1], weights)
        return Found(self.kept[faces], as_given, found.distances, normals, trust, sideways < 1e-6)


class CloudSource:
    """The points drop onto the result, and each place blends those that landed near it on its side."""

    def __init__(
        self, points: np.ndarray, normals: np.ndarray | None, colors: np.ndarray | None, result: Mesh, texels: int
    ) -> None:
        rng, tree, flat = np.random.default_rng(0), build_tree(result), units(face_normals(result))
        kept = rng.permutation(len(points))[: min(max(texels, PLANE_POINTS), MOST_POINTS)]
        kept = kept[np.unique(points[kept], axis=0, return_index=True)[1]]
        if len(kept) < 2 * BLENDED:
            raise UserError(f"a cloud needs at least {2 * BLENDED} different points to give a texture")
        found = nearest(tree, points[kept])
        close = found.distances < max(16 * np.median(found.distances), 0.03)  # the rest are strays
        kept, faces, places = kept[close], found.faces[close], found.places[close]
        points, self.colors = points[kept], None if colors is None else colors[kept]
        normals = None if normals is None else units(np.nan_to_num(normals[kept]))
        if normals is not None and abs(agreement := dots(normals, flat[faces]).mean()) > 0.03 + 3 / len(points) ** 0.5:
            faces, _, places, _ = nearest(tree, points, normals * np.sign(agreement), margin=_margin(found.distances))
        else:
            some = points[rng.permutation(len(points))[:PLANE_POINTS]]
            normals = cloud_surfels(some).normals[cKDTree(some).query(points)[1]]
        self.sides = flat[faces]
        self.normals = normals * np.sign(dots(normals, self.sides))[:, None]
        self.tree = cKDTree(places, balanced_tree=False)
        probes = places[rng.permutation(len(places))[:2048]]
        self.least_reach = float(np.median(self.tree.query(probes, [BLENDED])[0])) + 1e-9

    def __call__(self, places: np.ndarray, sides: np.ndarray) -> Seen:
        distances, near = self.tree.query(places, BLENDED, distance_upper_bound=8 * self.least_reach)
        # On an unseen side, all points are about as far, and the very nearest take long to find and matter little.
        unseen = np.isinf(distances[:, -1])
        distances[unseen], near[unseen] = self.tree.query(places[unseen], BLENDED, eps=0.3)
        facing = np.einsum("nkc,nc->nk", self.sides.take(near, 0), sides)
        # Shepard's weights, which reach 0 at the last neighbour, so that none drops out with a jump.
        last = distances[:, -1:] + 1e-12
        weights = (1 / (distances + 0.3 * last) - 1 / (1.3 * last)) ** 2 + 1e-9
        weights *= np.where(facing > -0.3, 1, 1e-6)
        weights /= weights.sum(1, keepdims=True)
        # Where points are merely sparse the nearest is far nearer than the last; across a hole all are about as far.
        gap = distances[:, 0] / np.maximum(distances[:, -1] - distances[:, 0], self.least_reach)
        trust = (3 - gap).clip(0, 1) * (facing.max(1) > -0.3)
        colors = None if self.colors is None else np.einsum("nk,nkc->nc", weights, self.colors.take(near, 0))
        weights *= facing.clip(0.03) ** 4  # a crease that the result has stays sharp
        return Seen(colors, units(np.einsum("nk,nkc->nc", weights, self.normals.take(near, 0))), trust)


def _margin(errors: np.ndarray) -> float:
    """Simplifying can move a face right through a thin wall, so the far side must lose by more than that."""
    return float(np.clip(4 * np.quantile(errors, 0.8), 1e-3, 0.03))


def _seen_sides(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """[F] each: whether a face's front is seen from outside, and whether only its back is."""
    corners, flat = mesh.vertices[mesh.faces], units(face_normals(mesh))
    front, back = visible_sides(mesh, corners.mean(1), flat)
    # A large face whose middle is covered may show elsewhere.
    areas = np.linalg.norm(face_normals(mesh), axis=1)
    probes = (PROBES * areas / areas.sum()).astype(int) * ~(front | back)
    if (faces := np.arange(len(flat)).repeat(probes * (probes > 2))).size:
        places = interpolate(corners, faces, np.random.default_rng(0).dirichlet([0.5] * 3, len(faces)))
        fronts, backs = (np.bincount(faces, seen, len(flat)) for seen in visible_sides(mesh, places, flat[faces]))
        front, back = front | (fronts > backs), back | ((backs >= fronts) & (backs > 0))
    return front, back
