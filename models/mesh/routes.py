"""The ways to a final mesh, and the choice between them.

decoder    the decoder's own faces; for a solid they are closed, united and fitted
rebuilt    the decoder's surface with new faces, where its own cannot be made sound
parts      an asset's own parts with fewer faces; see parts.py
loops      the classical surface, laid out anew in quads
input      the input's own quads
classical  the input's own surface, simplified and fitted
Where the completion network has guessed a part of the shape, `completion+` stands before the name.
"""

from collections.abc import Callable

import numpy as np

from tercet.models.geometry.closing.mend import mend
from tercet.models.geometry.closing.soundness import crossing_share, is_sound
from tercet.models.geometry.decimate import decimate
from tercet.models.geometry.loops.retopology import edge_loops
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.simplify.quads import favour_quads, former_quads, pair_triangles, quad_share
from tercet.models.geometry.simplify.schedule import TINY_PART
from tercet.models.geometry.simplify.sizes import size_weights
from tercet.models.geometry.triangles import Mesh, has_surface, is_watertight

from .config import PredictConfig
from .inputs import Cloud
from .result import NOTHING, Result

ROUTES = ("decoder", "rebuilt", "classical")
SIMPLE_FACES = 300  # on a scan or a mesh, the decoder wins no shape that needs more
MENDED = 3  # of the decoder's candidates, at most this many are tried
FITTING_GAIN = 1.3  # fitting is not expected to divide a distance by more
QUAD_REACH = 5.0  # for the sake of quads, a vertex may move this many times the mean distance to the input
FEWEST_FOR_LOOPS = 300  # faces; a shape that needs fewer is made of flat sides
LOOP_REACH = 4.0  # edge loops may be this many times as far from the input as triangles are
LOOP_DISTANCE = 0.002  # or this share of the diagonal
MOST_FORMER = 5000  # triangles; without a budget, a mesh with more is taken for a dense one, however regular
GOOD_QUADS = 0.5  # an input with this share of quads among its polygons was modelled in quads
FEW_GUESSED = 0.01  # of the area; less only closes the gaps between points
MOSTLY_SEEN = 0.4  # of the area; where more is guessed, the artist's corners are mostly unknown
TINY_SHARE = 0.2  # with more of its faces on tiny parts, a shape is finer than the decoder's grid
# Costs, as distances in shares of the diagonal.
FACE_COST = 1e-4  # of e times as many faces, unless a budget allows them
CROSSING_COST = 0.01  # if every face crossed another


def closing(config: PredictConfig) -> bool | None:
    """Whether the result is to be a solid; None leaves that to the input."""
    if not config.clean or (config.faces or 4) < 4:
        return False
    return None if config.closed == "auto" else config.closed


def classical_route(remesher: Remesher, tell: Callable[[str], None]) -> Result:
    tell("closing the surface")
    mesh = remesher.compact(lambda faces: tell(f"simplifying: {faces:,} faces"))
    return _measured(Result(*mesh, NOTHING, True, warnings=remesher.warnings, route="classical"), remesher)


def own_quads(given: Mesh | Cloud, polygons: list[list[int]] | None, config: PredictConfig) -> Result | None:
    """The input itself, if quads are asked for and it has them, within the budget."""
    if not config.quads or not isinstance(given, Mesh) or config.route == "decoder" or not config.clean:
        return None
    if len(given.faces) > (config.faces or len(given.faces)):
        return None
    vertices, welded = np.unique(given.vertices + 0.0, axis=0, return_inverse=True)
    mesh = Mesh(vertices, welded.ravel()[given.faces])
    if polygons and quad_share(polygons) >= GOOD_QUADS:
        polygons = [welded.ravel()[polygon].tolist() for polygon in polygons]
        must_be_sound = config.closed is True
    else:  # a GLB or an STL has only the triangles that its quads were cut into
        polygons = former_quads(mesh) if len(mesh.faces) <= (config.faces or MOST_FORMER) else None
        must_be_sound = config.closed is not False
    if polygons is None or (must_be_sound and not is_sound(mesh)):
        return None
    result = _measured(Result(*mesh, NOTHING, True, 0.0, route="input"), None)
    result.polygons = polygons
    return result


def decoder_route(drawn: list[Result], remesher: Remesher | None, config: PredictConfig) -> Result:
    """`drawn` are the decoder's meshes, the best first. `remesher` is None where there is no input surface."""
    usable = [result for result in drawn if has_surface(result.mesh)]
    if not usable:
        return drawn[0]
    result = _mended(usable, remesher, config)
    if result is None:
        result = usable[0]
        result.vertices, result.faces = _own_remesher(result, True, config).compact()
        result.route = "rebuilt"
    return _measured(result, remesher)


def decoder_beside(
    classical: Result | None, drawn: list[Result], remesher: Remesher, config: PredictConfig
) -> Result | None:
    """As `decoder_route`, but only if the decoder's own faces will do, and have a chance against `classical`."""
    usable = [result for result in drawn if has_surface(result.mesh) and result.completed]
    if classical is not None:
        bar = FITTING_GAIN * (classical.distance or 0.0) + remesher.noise_margin
        usable = [result for result in usable if remesher.distance(result.mesh) < bar]
    result = _mended(usable, remesher, config, quick=classical is not None) if usable else None
    return _measured(result, remesher) if result and remesher.fills_the_solid(result.mesh) else None


def is_worth_decoding(classical: Result, remesher: Remesher) -> bool:
    """Whether the decoder might give a better mesh for a scan or a mesh."""
    if len(classical.faces) > SIMPLE_FACES or remesher.is_room:
        return False
    if isinstance(remesher.given, Mesh):
        # A mesh's lids count in its distance, so a result that left them out would only seem closer.
        return remesher.unseen < FEW_GUESSED and (classical.distance or 0.0) > FACE_COST
    return remesher.unseen < MOSTLY_SEEN


def fits_within_noise(result: Result, remesher: Remesher) -> bool:
    return _cost(result, remesher, 0.0) <= remesher.noise_margin


def better_of(classical: Result, decoded: Result | None, remesher: Remesher, config: PredictConfig) -> Result:
    if decoded is None or remesher.is_room or (size_weights(classical.mesh) > TINY_PART).mean() > TINY_SHARE:
        return classical
    if isinstance(remesher.given, Mesh) and len(decoded.faces) > max(len(remesher.given.faces), len(classical.faces)):
        return classical
    face_cost = 0.0 if config.faces else FACE_COST
    return min(classical, decoded, key=lambda result: _cost(result, remesher, face_cost))


def finished(result: Result, remesher: Remesher | None, config: PredictConfig) -> Result:
    """With its quads, and the completion network's part in it."""
    if config.quads and not _add_edge_loops(result, remesher, config):
        if config.clean and has_surface(result.mesh):
            diagonal = float(np.linalg.norm(np.ptp(result.vertices, axis=0)))
            result.vertices, result.faces = favour_quads(result.mesh, QUAD_REACH * (result.distance or 1e-4) * diagonal)
        _measured(result, remesher).polygons = pair_triangles(result.mesh)
    if remesher is not None and remesher.guess is not None and result.unseen >= FEW_GUESSED:
        result.route = f"completion+{result.route}"
    return result


def _add_edge_loops(result: Result, remesher: Remesher | None, config: PredictConfig) -> bool:
    """Whether the shape is smooth enough to take them. Any other keeps its corners, and has its triangles paired."""
    if remesher is None or result.route != "classical" or remesher.is_room or len(result.faces) < FEWEST_FOR_LOOPS:
        return False
    budget = remesher.faces or len(result.faces)
    if isinstance(remesher.given, Mesh) and len(remesher.given.faces) < (budget / 2 if remesher.faces else 2 * budget):
        return False
    made = edge_loops(result.mesh, remesher.target, min(budget, 4 * len(result.faces)), remesher.distance)
    if made is None or remesher.distance(made.mesh) > max(LOOP_REACH * (result.distance or 0), LOOP_DISTANCE):
        return False
    result.vertices, result.faces = made.mesh
    result.polygons = made.polygons
    result.mirrors = made.mirrors
    result.route = "loops"
    _measured(result, remesher)
    return True


def _mended(
    drawn: list[Result], remesher: Remesher | None, config: PredictConfig, quick: bool = False
) -> Result | None:
    """The first of the decoder's meshes that can be made sound, within the budget; an open one is only decimated."""
    budget = config.faces
    if not (remesher or _own_remesher(drawn[0], closing(config), config)).closed:
        best = drawn[0]
        if budget and len(best.faces) > budget:
            best.repairs["faces_decimated"] = len(best.faces) - budget
            best.vertices, best.faces = decimate(best.mesh, budget)
        return best
    for result in drawn[: MENDED if remesher else 1]:
        mesh = mend(result.mesh, quick=quick)
        if mesh is None:
            continue
        if budget and len(mesh.faces) > budget:
            result.repairs["faces_decimated"] = len(mesh.faces) - budget
            mesh = Remesher(mesh, budget, True).compact()
        result.vertices, result.faces = remesher.refine(mesh) if remesher else mesh
        return result
    return None


def _own_remesher(result: Result, closed: bool | None, config: PredictConfig) -> Remesher:
    return Remesher(result.mesh, config.faces or max(2 * len(result.faces), 200), closed)


def _measured(result: Result, remesher: Remesher | None) -> Result:
    result.closed = is_watertight(result.mesh)
    result.crossing = crossing_share(result.mesh)
    if remesher is not None:
        result.distance = remesher.distance(result.mesh)
        result.unseen = remesher.unseen
        result.buried = remesher.buried
    return result


def _cost(result: Result, remesher: Remesher, face_cost: float) -> float:
    """Where the input cannot tell two results apart, the decoder's wins: its faces are an artist's."""
    favour = remesher.noise_margin if result.route == "decoder" else 0.0
    flaws = CROSSING_COST * result.crossing + face_cost * np.log(max(len(result.faces), 1))
    return (result.distance or 0.0) + flaws - favour
