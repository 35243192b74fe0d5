"""What each object of a level scan stands on, and what lies round it. Lengths are in metres, and z is up."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.components import components
from tercet.models.geometry.convex import as_manifold, as_mesh
from tercet.models.geometry.standing import Piece
from tercet.models.geometry.triangles import Mesh, convex_hull
from tercet.models.geometry.voxels import thin

FEWEST_POINTS = 20  # of an object, after thinning
# These are in the seg model's object sizes, of 22 cm for the shipped one.
CELL = 1 / 100  # one point is kept in each; a depth camera resolves no finer
BESIDE = 1 / 4  # the support is looked for this far round an object
ONE_LEVEL = 1 / 20  # heights that differ by less are one support, which a camera bends a little
HIGHEST_FOOT = 1.0  # an object may hide its foot behind another, but one that starts higher up stands on nothing seen
PLATE_CELL = 1 / 6  # a support's points hang together across gaps of this size
STANDING_OUT = 0.4  # of an object's points, at least; with fewer, it is a patch of its support
CRUMB = 0.05  # of an object's points: a smaller patch, apart from the others, is the mask's spill


@dataclass
class Cluster:
    """The points of one object."""

    number: int  # in the segmentation
    rows: np.ndarray  # of the scan
    points: np.ndarray  # [K, 3] thinned, and without crumbs
    level: float  # the height of the support under it

    @property
    def foot(self) -> float:
        return float(np.quantile(self.points[:, 2], 0.01))


class Plate(NamedTuple):
    mesh: Mesh  # it collides by its hull
    rows: np.ndarray  # of the scan
    holds: list[int]  # the numbers of the clusters over it
    kind: str = "support"


class Layout:
    """`instances` [N] numbers the objects from 0, with -1 for the rest. `may_hold` [N] marks what may be a support."""

    largest = 5.0  # of an object, in object sizes; anything larger is furniture

    def __init__(
        self, points: np.ndarray, instances: np.ndarray, may_hold: np.ndarray, noise: float, object_size: float
    ) -> None:
        self.points = points
        self.instances = instances
        self.object_size = object_size
        self.tolerance = max(3 * noise, CELL * object_size)
        self.thinned = thin(points, CELL * object_size)[0]
        self.tree = cKDTree(points[self.thinned, :2], balanced_tree=False)
        self.may_hold = may_hold & (instances < 0)
        self.levels = [0.0]
        self.placed: list[tuple[int, Mesh, Piece]] = []  # each finished object's number, mesh and hull

    def cluster(self, number: int, rows: np.ndarray) -> Cluster | None:
        """None if nothing in view holds it."""
        points = self.points[rows]
        points = _without_crumbs(points[thin(points, CELL * self.object_size)[0]])
        if np.ptp(points, axis=0).max() > self.largest * self.object_size:
            raise UserError(f"it is over {self.largest:g} times as large as the objects that the seg model knows")
        cluster = Cluster(number, rows, points, 0.0)
        if (level := self._level_under(cluster)) is None:
            return None
        known = min(self.levels, key=lambda other: abs(other - level))
        if abs(known - level) > ONE_LEVEL * self.object_size:
            self.levels.append(known := level)
        cluster.level = known
        # Where a mask spills onto the support, the object would get a skirt.
        above = points[points[:, 2] > max(level, known) + self.tolerance / 2]
        if len(above) < max(FEWEST_POINTS, STANDING_OUT * len(points)):
            raise UserError("it hardly stands out from its support")
        cluster.points = above
        return cluster

    def others_near(self, cluster: Cluster) -> np.ndarray:
        """[M, 3]: the scan's points beside and behind an object, which show where it cannot be."""
        rows = self._rows_near(cluster, 1.5 * float(np.ptp(cluster.points, axis=0).max()))
        return self.points[rows[self.instances[rows] != cluster.number]]

    def base_of(self, cluster: Cluster) -> tuple[float | None, int | None]:
        """The height below which an object cannot reach, unless it hangs; and the finished object under it, if any."""
        base = cluster.level
        holder = None
        foot = cluster.foot
        if foot < cluster.level + 3 * self.tolerance:
            return base, holder
        places = cluster.points[:: len(cluster.points) // 300 + 1, :2]
        for number, _, hull in self._placed_near(cluster.points):
            tops = hull.span(places)[1]
            tops = tops[(tops > base + self.tolerance) & (tops < foot + 3 * self.tolerance)]
            if len(tops) > 0.15 * len(places):  # or it only reaches over the other's edge
                base = min(float(np.quantile(tops, 0.75)), foot)
                holder = number
        return base, holder

    def keep_out(self, mesh: Mesh, level: float) -> Mesh:
        """A sound mesh less what it shares with its support and the finished objects; itself if that is nothing."""
        solid = whole = as_manifold(mesh)
        if mesh.vertices[:, 2].min() < level - self.tolerance / 4:
            solid = solid.trim_by_plane((0, 0, 1), level)
        for _, other, _ in self._placed_near(mesh.vertices):
            if (solid ^ as_manifold(other)).volume() > 0.002 * whole.volume():  # less is a contact, and worth no faces
                solid -= as_manifold(other)
        if solid is whole:
            return mesh
        solid = max(solid.decompose(), key=lambda part: part.volume(), default=solid)
        if solid.volume() < 0.2 * whole.volume():
            raise UserError("it lies inside another object")
        return as_mesh(solid.simplify(self.tolerance / 10))

    def place(self, number: int, mesh: Mesh) -> None:
        """Later objects stand on this mesh, and keep out of it."""
        self.placed.append((number, mesh, Piece.around(mesh.vertices)))

    def plates(self, clusters: list[Cluster]) -> list[Plate]:
        """A plate for each patch of support under the placed `clusters`, or the main one if there are none."""
        meshes = {number: mesh for number, mesh, _ in self.placed}
        plates = []
        for level in sorted({cluster.level for cluster in clusters} or {0.0}, key=abs):
            numbers = [cluster.number for cluster in clusters if cluster.level == level]
            rows = np.flatnonzero(self.may_hold & (np.abs(self.points[:, 2] - level) < 2 * self.tolerance))
            # Each object's outline counts as support, as it hides what it stands on.
            outlines = [filled_outline(meshes[number], PLATE_CELL * self.object_size) for number in numbers]
            places = np.concatenate([self.points[rows, :2], *outlines])
            if len(places) < 3:
                raise UserError("it shows neither an object nor a support; check data.scale and data.up")
            patches = _patches(places, PLATE_CELL * self.object_size)
            patch_of = patches[np.cumsum([len(rows), *map(len, outlines)])[:-1]]
            for patch in dict.fromkeys(patch_of.tolist()) or [np.bincount(patches).argmax()]:
                holds = [number for number, own in zip(numbers, patch_of, strict=True) if own == patch]
                mesh = _slab(places[patches == patch], level, self.object_size / 10)
                plates.append(Plate(mesh, rows[patches[: len(rows)] == patch], holds))
        return plates

    def _rows_near(self, cluster: Cluster, margin: float) -> np.ndarray:
        """Of the thinned scan, in a square round the object, at any height."""
        low = cluster.points[:, :2].min(0)
        high = cluster.points[:, :2].max(0)
        near = self.tree.query_ball_point((low + high) / 2, (high - low).max() / 2 + margin, p=np.inf)
        return self.thinned[np.array(near, np.int64)]

    def _level_under(self, cluster: Cluster) -> float | None:
        """The height that much of the support beside it shares. Beside a table's edge, the floor shows too."""
        foot = cluster.foot
        for margin in (BESIDE, 3 * BESIDE):  # in a crowd, others hide the support
            rows = self._rows_near(cluster, margin * self.object_size)
            heights = np.sort(self.points[rows[self.may_hold[rows]], 2])
            heights = heights[
                (heights < foot + 2 * self.tolerance) & (heights > foot - HIGHEST_FOOT * self.object_size)
            ]
            firsts, lasts = (np.searchsorted(heights, heights + step) for step in (-self.tolerance, self.tolerance))
            if len(heights) and (counts := lasts - firsts).max() >= FEWEST_POINTS:
                best = (counts * np.exp((heights - foot) / (BESIDE * self.object_size))).argmax()
                return float(np.median(heights[firsts[best] : lasts[best]]))
        # It is deep in a pile, or the scan has been cleared of its support.
        is_over_main = -ONE_LEVEL * self.object_size < foot < HIGHEST_FOOT * self.object_size
        return 0.0 if is_over_main else None

    def _placed_near(self, points: np.ndarray) -> list[tuple[int, Mesh, Piece]]:
        low = points[:, :2].min(0)
        high = points[:, :2].max(0)
        return [one for one in self.placed if (one[2].low[:2] < high).all() and (low < one[2].high[:2]).all()]


def _without_crumbs(points: np.ndarray) -> np.ndarray:
    """Less the bits that a segmentation leaves, and the points that a depth camera puts in the air at an edge."""
    if len(points) < FEWEST_POINTS:
        raise UserError(f"it has fewer than {FEWEST_POINTS} points that form a surface")
    distances, near = cKDTree(points).query(points, 9)
    usual = np.median(distances[:, -1])
    is_dense = distances[:, -1] < 2.2 * usual
    rows, ranks = np.nonzero((distances < 2 * usual) & is_dense[:, None] & is_dense[near])
    pieces = components(len(points), rows, near[rows, ranks])
    sizes = np.bincount(pieces)
    main = points[pieces == sizes.argmax()]
    # A part that something hides from the rest is no further from it than the object is large.
    gaps = ndimage.minimum(cKDTree(main).query(points, eps=0.5)[0], pieces, range(len(sizes)))
    is_part = (sizes >= min(CRUMB * len(points), sizes.max())) & (gaps <= np.ptp(main, axis=0).max())
    return points[is_part[pieces]]


def filled_outline(mesh: Mesh, step: float) -> np.ndarray:
    """[K, 2]: its vertices from above, and places between them and their middle, at most `step` apart."""
    places = mesh.vertices[:, :2]
    steps = int(np.ptp(places, axis=0).max() / step) + 2
    return np.linspace(places.mean(0), places, steps).reshape(-1, 2)


def _patches(places: np.ndarray, cell: float) -> np.ndarray:
    """[N]: which patch of touching cells each of `places` [N, 2] lies in."""
    cell = max(cell, np.ptp(places, axis=0).max() / 2000)
    cells = tuple(((places - places.min(0)) / cell).astype(np.int64).T)
    taken = np.zeros([along.max() + 1 for along in cells], bool)
    taken[cells] = True
    return ndimage.label(taken, np.ones((3, 3)))[0][cells]


def _slab(outline: np.ndarray, top: float, thickness: float) -> Mesh:
    """A convex plate under the points `outline` [N, 2], with at most 32 sides."""
    angles = np.arange(32) * np.pi / 16
    directions = np.array([np.cos(angles), np.sin(angles)])
    corners = outline[(outline @ directions).argmax(0)]
    corners = np.unique(corners, axis=0)
    return convex_hull(np.vstack([np.insert(corners, 2, height, axis=1) for height in (top, top - thickness)]))
