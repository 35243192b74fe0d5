"""From a cloud or a mesh in the unit cube to a sound and compact mesh: a first surface, simplified and fitted."""

from functools import cached_property

import numpy as np

from .bvh import build_tree, nearest
from .closing.drafts import Draft, open_draft, own_draft, solid_draft, voxel_size
from .closing.guess import Guess
from .closing.mend import distinct_faces, is_room, mend, wind_alike
from .closing.sheets import sheet_axis
from .closing.soundness import is_closed, is_sound, shown_points
from .closing.surfels import Surfels, mesh_surfels, onto_discs
from .decimate import decimate
from .edges import keep_faces, signed_volume
from .simplify.collapse import Tick, collapse_edges
from .simplify.schedule import SPARE, polish, prune, simplify, squared_error
from .simplify.sizes import size_weights
from .simplify.target import Target
from .triangles import Mesh, convex_hull, face_normals, has_surface, inside_out, spread_points

SAMPLES = 8192  # in each direction, for a distance
SIMPLE_FACES = 250  # a cloud that this many fit to within its noise gets no more, whatever the budget

# What a collapse may cost when no budget forces it, as area times squared distance.
CLEAN_COST = 2e-8  # without a budget, however clean the input is
FLAT_COST = 2e-11  # a cheaper collapse changes nothing that can be seen
MOST_POINT_COST = 1e-8  # of one noisy point, so that however sparse a cloud is, its outline is kept
# The same in multiples of one noisy point.
NOISE_COST = 600.0  # without a budget
BUDGET_NOISE_COST = 8.0  # with one
VERTEX_GAIN = 20.0  # what a vertex can gain by following the noise
OVERRATED = 8  # how many times a collapse's cost exceeds the error that is left after fitting
GUESS_COST = 0.008  # of a miss on a guessed surface, beside one on a seen surface: the guess errs about 11 times as far
BUDGET_GUESS_COST = 0.03  # the same where a budget has faces to spare; chosen on validation scans
SPARE_FACES = 2000  # for lids, and for what is guessed
MOST_LEANER = 0.02  # volume that a mesh may lack, for its area: more than the first surface adds to a thin wall
SAME_SHAPE = 1e-3  # of the diagonal: a result this close need not have more faces than its input


def useful_budget(budget: int, points: int, faces: int | None) -> int:
    """No more faces than an input can justify, so that time and memory follow the input and not the budget."""
    most = 2 * points if faces is None else 4 * faces  # walls double a mesh's faces, and a union cuts them
    return min(budget, most + SPARE_FACES)


class Remesher:
    """What is known of one input: whether it is a solid, a first surface for it, and how far a mesh is from it.

    `faces` is the budget, if there is one. `closed` None decides from the input. `guess` closes a cloud's gaps.
    """

    def __init__(
        self, given: Mesh | Surfels, faces: int | None, closed: bool | None, guess: Guess | None = None
    ) -> None:
        self.faces = faces and useful_budget(
            faces, len(given[0]), len(given.faces) if isinstance(given, Mesh) else None
        )
        self._original = given
        self.guess = guess if isinstance(given, Surfels) and not given.wall else None  # a wall is seen from both sides
        self._with_doubles = given if isinstance(given, Mesh) else None
        self.given = distinct_faces(given) if isinstance(given, Mesh) else given
        self.closed = self._sheet_axis is None if closed is None else closed
        # A room is worked on inside out, where its air is a solid and its furniture the cavities.
        self._turned = self.closed and isinstance(self.given, Mesh) and is_room(self.given)
        if self._turned and isinstance(self.given, Mesh) and self._with_doubles is not None:
            self.given = inside_out(self.given)
            self._with_doubles = inside_out(self._with_doubles)
            vars(self).pop("_surfels", None)  # the search for a sheet may have taken them already
        self.warnings: list[str] = []  # about the mesh that `compact` last made

    def with_budget(self, faces: int) -> "Remesher":
        return Remesher(self._original, faces, self.closed, self.guess)

    @property
    def is_clean_cloud(self) -> bool:
        return isinstance(self.given, Surfels) and self.given.is_clean

    @property
    def noise_margin(self) -> float:
        """How much closer to a cloud than to the true surface a mesh can get, by following the points themselves."""
        if isinstance(self.given, Mesh):
            return 0.0
        return 0.025 * self.given.spacing / float(np.linalg.norm(np.ptp(self.given.points, axis=0)))

    @property
    def unseen(self) -> float:
        """The share of the result's area that closes what the input does not show."""
        return self._draft.unseen if self.closed else 0.0

    @property
    def buried(self) -> float:
        """The share of the input's area that lies inside the solid, and is left out."""
        if isinstance(self.given, Mesh):
            return 1 - len(self._shown_points) / SAMPLES
        return self._draft.buried if self.closed else 0.0

    @property
    def is_room(self) -> bool:
        """Whether the result faces inwards."""
        return self._turned or (self.closed and self._draft.inward)

    @property
    def target(self) -> Target:
        """What a result is fitted to. For a room, it faces outwards."""
        return self._draft.target

    def compact(self, tick: Tick = None) -> Mesh:
        """Within the budget always, and sound if `closed`."""
        budget = self.faces or len(self._draft.mesh.faces)
        mesh = self._simplified(tick)
        if not self.closed:
            return mesh if len(mesh.faces) <= budget else decimate(mesh, budget)
        self.warnings = []
        if len(mesh.faces) > budget or not is_sound(mesh):
            self.warnings.append("no sound mesh of its shape fits the budget, so this is its convex hull")
            mesh = _hull(mesh.vertices, budget)
        elif isinstance(self.given, Mesh) and len(mesh.faces) > len(self.given.faces) and not self.unseen:
            # Uniting its pieces has cut their faces.
            fewer = simplify(mesh, self._target(FLAT_COST), len(self.given.faces), FLAT_COST, tick)
            if is_sound(fewer) and self.distance(fewer) < SAME_SHAPE:
                mesh = fewer
        return inside_out(mesh) if self.is_room else mesh

    def refine(self, mesh: Mesh) -> Mesh:
        """A sound mesh from elsewhere, without needless faces, and fitted to the input if that brings it closer."""
        mesh = collapse_edges(mesh, 4, FLAT_COST)
        fitted = polish(mesh, self._draft.target, 3, SPARE)
        return fitted if self.distance(fitted) < self.distance(mesh) and is_sound(fitted) else mesh

    def fills_the_solid(self, mesh: Mesh) -> bool:
        """A hollow skin lies as close to a cloud as its solid does, so `distance` cannot tell them apart."""
        if isinstance(self.given, Mesh) or not self.closed:
            return True
        draft = self._draft.mesh
        lacking = abs(signed_volume(draft)) - abs(signed_volume(mesh))
        area = np.linalg.norm(face_normals(draft), axis=1).sum() / 2
        return bool(lacking < MOST_LEANER * area)

    def distance(self, mesh: Mesh) -> float:
        """The mean of the two directed mean distances, over the input's diagonal.

        Only what is buried in a solid does not count. A cloud stands for a surface of small discs, whose gaps are
        closed if the result is to be.
        """
        if not has_surface(mesh):
            return 1.0
        places = spread_points(mesh, SAMPLES)[0]
        if isinstance(self.given, Mesh):
            points = self._shown_points
            diagonal = np.linalg.norm(np.ptp(self.given.vertices, axis=0))
            away = nearest(build_tree(self.given), places).distances
        else:
            points = self.given.points[:SAMPLES]
            diagonal = np.linalg.norm(np.ptp(self.given.points, axis=0))
            away = np.linalg.norm(onto_discs(self.given, places, 1.5)[0] - places, axis=1)
            if self.closed:
                target = self._draft.target.thinned(SAMPLES)
                points = target.points[~target.guessed]
                away = np.minimum(away, nearest(target.surface, places).distances)
        return float((away.mean() + nearest(build_tree(mesh), points).distances.mean()) / 2 / diagonal)

    def _simplified(self, tick: Tick) -> Mesh:
        mesh = self._draft.mesh
        spare_cost = max(NOISE_COST * self._point_cost, CLEAN_COST)
        flat_cost = max(BUDGET_NOISE_COST * self._point_cost, FLAT_COST)
        is_rippled = isinstance(self.given, Surfels) and self.given.rippled
        if self.faces and not is_rippled:
            mesh = simplify(mesh, self._target(flat_cost, BUDGET_GUESS_COST), self.faces, flat_cost, tick)
            if not self._may_be_simple(mesh, spare_cost):
                return mesh
        target = self._target(spare_cost)
        spare = prune(simplify(mesh, target, None, spare_cost, tick), target, spare_cost / OVERRATED)
        if not self.faces:
            return spare
        if is_rippled:  # the budget is only a cap
            return spare if len(spare.faces) <= self.faces else simplify(spare, target, self.faces, flat_cost, tick)
        # The budget's further faces may only have followed the noise.
        noise_gain = VERTEX_GAIN * self._point_cost * min(len(mesh.vertices) - len(spare.vertices), SIMPLE_FACES)
        return spare if squared_error(spare, target) < squared_error(mesh, target) + noise_gain else mesh

    def _may_be_simple(self, mesh: Mesh, cost: float) -> bool:
        if not self._point_cost:
            return False
        fewest = collapse_edges(mesh, 4, cost, weights=self._target(cost).face_weights(mesh))
        return len(fewest.faces) < min(0.4 * len(mesh.faces), SIMPLE_FACES)

    def _target(self, free_cost: float, guess_cost: float = GUESS_COST) -> Target:
        """With the weights for collapses of which those under `free_cost` are free."""
        target = self._draft.target
        if isinstance(self.given, Mesh):
            return target
        weights = np.ones(len(target.points))
        noise_cost = NOISE_COST * self._point_cost
        if noise_cost < free_cost:  # the cloud is fine enough for small parts to get a tolerance of their own
            surface = self._draft.mesh
            weights = size_weights(surface)[nearest(build_tree(surface), target.points).faces]
            weights = weights.clip(max=free_cost / noise_cost)
        return target.weighted(np.where(target.guessed, guess_cost, weights))

    @cached_property
    def _shown_points(self) -> np.ndarray:
        assert isinstance(self.given, Mesh)
        if not self.closed:
            return spread_points(self.given, SAMPLES)[0]
        return shown_points(self.given if is_closed(self.given.faces) else wind_alike(self.given)[0], SAMPLES)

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
        if self.closed:
            return solid_draft(self._surfels, voxel, self.guess, exact)
        return open_draft(self._surfels, voxel, self._sheet_axis, None if self._sheet_axis is not None else self.guess)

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
    chosen = [0]
    away = np.full(len(corners), np.inf)
    while len(chosen) < min(faces // 2 + 2, len(corners)):
        away = np.minimum(away, np.linalg.norm(corners - corners[chosen[-1]], axis=1))
        chosen.append(int(away.argmax()))
    return keep_faces(convex_hull(corners[chosen]))
