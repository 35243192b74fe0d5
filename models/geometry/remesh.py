"""The classical route, from a cloud or a mesh in the unit cube to a sound and compact mesh. The y axis is up."""

from functools import cached_property

import numpy as np

from .bvh import build_tree, nearest
from .closing.drafts import Draft, draft_surface, own_draft, voxel_size
from .closing.mend import distinct_faces, mend, wind_alike
from .closing.sheets import sheet_axis
from .closing.soundness import is_closed, is_sound, outer_points
from .closing.surfels import Surfels, mesh_surfels, onto_discs
from .decimate import decimate
from .edges import keep_faces
from .simplify.collapse import Tick, collapse_edges
from .simplify.schedule import SPARE, polish, prune, simplify, squared_error
from .triangles import Mesh, convex_hull, has_surface, spread_points

SAMPLES = 8192  # in each direction, for a distance
SIMPLE_FACES = 250  # a cloud that this many fit to within its noise gets no more, whatever the budget

# What a collapse may cost when no budget forces it, as area times squared distance.
CLEAN_COST = 2e-8  # without a budget, however clean the input is
FLAT_COST = 2e-11  # a cheaper collapse changes nothing that can be seen
MOST_POINT_COST = 1e-8  # of one noisy point, so that however sparse a cloud is, its outline is kept
# The same in multiples of one noisy point.
NOISE_COST = 600.0  # without a budget
BUDGET_NOISE_COST = 8.0  # with one
CHANCE = 20.0  # what a vertex can gain by following the noise
OVERRATED = 8  # how many times a collapse's cost exceeds the error that is left after fitting


class Remesher:
    """What is known of one input: whether it is a solid, a first surface for it, and how far a mesh is from it.

    `faces` is the budget, if there is one. `closed` None decides from the input.
    """

    def __init__(self, given: Mesh | Surfels, faces: int | None, closed: bool | None) -> None:
        self.faces, self._with_doubles = faces, given if isinstance(given, Mesh) else None
        self.given = distinct_faces(given) if isinstance(given, Mesh) else given
        self.closed = self._sheet_axis is None if closed is None else closed
        self._gave_up = False

    @property
    def is_clean_cloud(self) -> bool:
        return isinstance(self.given, Surfels) and self.given.is_clean

    @property
    def doubt(self) -> float:
        """How much closer to a cloud than to the true surface a mesh can get, by following the points themselves."""
        if isinstance(self.given, Mesh):
            return 0.0
        return 0.025 * self.given.spacing / float(np.linalg.norm(np.ptp(self.given.points, axis=0)))

    @property
    def unseen(self) -> float:
        """The share of the result's area that closes what the input does not show."""
        return self._draft.unseen if self.closed else 0.0

    @property
    def warnings(self) -> list[str]:
        """About the mesh that `compact` last made."""
        said = {
            "no sound mesh of its shape fits the budget, so this is its convex hull": self._gave_up,
            "the scan is open to one side and not below, so the result may be hollow; is data.up right?": (
                self.closed and self._draft.open_sideways
            ),
        }
        return [warning for warning, holds in said.items() if holds]

    def compact(self, tick: Tick = None) -> Mesh:
        """Within the budget always, and sound if `closed`."""
        mesh, target = self._draft.mesh, self._draft.target
        budget, spare_cost = self.faces or len(mesh.faces), max(NOISE_COST * self._point_cost, CLEAN_COST)
        if self.faces:
            mesh = simplify(mesh, target, self.faces, max(BUDGET_NOISE_COST * self._point_cost, FLAT_COST), tick)
        if not self.faces or self._may_be_simple(mesh, spare_cost):
            spare = prune(simplify(mesh, target, None, spare_cost, tick), target, spare_cost / OVERRATED)
            chance = CHANCE * self._point_cost * min(len(mesh.vertices) - len(spare.vertices), SIMPLE_FACES)
            if not self.faces or squared_error(spare, target) < squared_error(mesh, target) + chance:
                mesh = spare  # the budget's further faces only followed the noise
        if not self.closed:
            return mesh if len(mesh.faces) <= budget else decimate(mesh, budget)
        self._gave_up = len(mesh.faces) > budget or not is_sound(mesh)
        return _hull(mesh.vertices, budget) if self._gave_up else mesh

    def _may_be_simple(self, mesh: Mesh, cost: float) -> bool:
        if not self._point_cost:
            return False
        return len(collapse_edges(mesh, 4, cost).faces) < min(0.4 * len(mesh.faces), SIMPLE_FACES)

    def refine(self, mesh: Mesh) -> Mesh:
        """A sound mesh from elsewhere, without needless faces, and fitted to the input if that brings it closer."""
        mesh = collapse_edges(mesh, 4, FLAT_COST)
        fitted = polish(mesh, self._draft.target, 3, SPARE)
        return fitted if self.distance(fitted) < self.distance(mesh) and is_sound(fitted) else mesh

    def distance(self, mesh: Mesh) -> float:
        """The mean of the two directed mean distances, over the input's diagonal.

        Hidden parts of the input do not count. A cloud stands for a surface of small discs, whose gaps are closed
        if the result is to be.
        """
        if not has_surface(mesh):
            return 1.0
        places = spread_points(mesh, SAMPLES)[0]
        if isinstance(self.given, Mesh):
            points, diagonal = self._outer_points, np.linalg.norm(np.ptp(self.given.vertices, axis=0))
            away = nearest(build_tree(self.given), places).distances
        else:
            points, diagonal = self.given.points[:SAMPLES], np.linalg.norm(np.ptp(self.given.points, axis=0))
            away = np.linalg.norm(onto_discs(self.given, places, 1.5)[0] - places, axis=1)
            if self.closed:
                target = self._draft.target.thinned(SAMPLES)
                points = target.points[~target.guessed]
                away = np.minimum(away, nearest(target.surface, places).distances)
        return float((away.mean() + nearest(build_tree(mesh), points).distances.mean()) / 2 / diagonal)

    @cached_property
    def _outer_points(self) -> np.ndarray:
        assert isinstance(self.given, Mesh)
        return outer_points(self.given, SAMPLES)[0]

    @cached_property
    def _surfels(self) -> Surfels:
        if isinstance(self.given, Surfels):
            return self.given
        return mesh_surfels(self.given, max(50_000, 6 * (self.faces or 0)))

    @cached_property
    def _sheet_axis(self) -> np.ndarray | None:
        return None if isinstance(self.given, Mesh) and is_closed(self.given.faces) else sheet_axis(self._surfels)

    @cached_property
    def _draft(self) -> Draft:
        exact = self.given if isinstance(self.given, Mesh) else None
        if exact is not None:
            own = mend(self._with_doubles or exact, exact) if self.closed else wind_alike(exact)[0]
            if own is not None:
                return own_draft(own, exact, max(12_000, 6 * (self.faces or 2000)))
        voxel = voxel_size(self._surfels, self.faces or 0)
        return draft_surface(self._surfels, voxel, self.closed, self._sheet_axis, exact)

    @property
    def _point_cost(self) -> float:
        """The area of one point times its squared error. What lies between the points is as unknown as noise is."""
        if isinstance(self.given, Mesh):
            return 0.0
        return min((max(self.given.noise, 0.07 * self.given.spacing) * self.given.spacing) ** 2, MOST_POINT_COST)


def _hull(points: np.ndarray, faces: int) -> Mesh:
    """The last resort, for a budget that no sound edit reaches: the hull of a few points that are far apart."""
    points = points + np.random.default_rng(0).normal(0, 1e-3, points.shape)  # so that a flat shape has a volume
    corners = keep_faces(convex_hull(points)).vertices
    chosen, away = [0], np.full(len(corners), np.inf)
    while len(chosen) < min(faces // 2 + 2, len(corners)):
        away = np.minimum(away, np.linalg.norm(corners - corners[chosen[-1]], axis=1))
        chosen.append(int(away.argmax()))
    return keep_faces(convex_hull(corners[chosen]))
