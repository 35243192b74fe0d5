"""The ways to a final mesh, and the choice between them.

decoder    the decoder's own faces; for a solid they are closed, united and fitted
rebuilt    the decoder's surface with new faces, where its own cannot be made sound
classical  no network: the input's own surface, simplified and fitted
"""

from collections.abc import Callable

import numpy as np

from tercet.models.geometry.closing.mend import mend
from tercet.models.geometry.closing.soundness import crossing_share
from tercet.models.geometry.decimate import decimate
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.simplify.quads import favour_quads, pair_triangles
from tercet.models.geometry.triangles import Mesh, has_surface, is_watertight

from .config import PredictConfig
from .result import Result

ROUTES = ("decoder", "rebuilt", "classical")
NOTHING = Mesh(np.zeros((0, 3)), np.zeros((0, 3), np.int64))
SIMPLE_FACES = 300  # on a scan or a mesh, the decoder wins no shape that needs more
MENDED = 3  # of the decoder's candidates, at most this many are tried
CHANCE = 1.3  # fitting is not expected to divide a distance by more
QUAD_REACH = 5.0  # for the sake of quads, a vertex may move this many times the mean distance to the input
FACE_COST = 1e-4  # the distance that e times as many faces must save, unless a budget allows them


def closing(config: PredictConfig) -> bool | None:
    """Whether the result is to be a solid; None leaves that to the input."""
    if not config.clean or (config.faces or 4) < 4:
        return False
    return None if config.closed == "auto" else config.closed


def choose(
    drawn: list[Result] | Callable[[], list[Result]],
    remesher: Remesher | None,
    classical: bool,
    config: PredictConfig,
    tell: Callable[[str], None],
) -> Result:
    """`drawn` are the decoder's meshes, the best first, or a function that draws them if they have a chance.

    `remesher` is None where there is no input surface.
    """
    options: list[Result] = []

    def add_classical(remesher: Remesher) -> None:
        tell("closing the surface")
        mesh = remesher.compact(lambda faces: tell(f"simplifying: {faces:,} faces"))
        options.append(_measured(Result(*mesh, NOTHING, True, warnings=remesher.warnings, route="classical"), remesher))

    # The likelier route goes first, and the other is finished only if it still has a chance.
    rival = remesher if classical else None
    if rival and not rival.is_clean_cloud:
        add_classical(rival)
    if callable(drawn):
        drawn = [] if options and len(options[0].faces) > SIMPLE_FACES else drawn()
    raw = drawn[0].raw if drawn else NOTHING
    usable = [result for result in drawn if has_surface(result.mesh) and (result.completed or not rival)]
    if rival and options:
        bar = CHANCE * (options[0].distance or 0.0) + rival.doubt
        if isinstance(rival.given, Mesh) and rival.unseen > 0.01:
            bar = 0.0  # the lids count in a mesh's distance, so a result that leaves them out would only seem closer
        usable = [result for result in usable if rival.distance(result.mesh) < bar]
    if usable and (decoded := _from_decoder(usable, remesher, classical, config)):
        options.append(_measured(decoded, remesher))
    if rival and rival.is_clean_cloud and (not options or _cost(options[0], rival) > rival.doubt):
        add_classical(rival)
    if not options:
        return drawn[0] if drawn else Result(*NOTHING, raw, False)
    per_face = 0.0 if config.faces else FACE_COST
    best = min(options, key=lambda option: _cost(option, remesher) + per_face * np.log(max(len(option.faces), 1)))
    best.raw = raw
    if config.quads:
        if config.clean and has_surface(best.mesh):
            reach = QUAD_REACH * (best.distance or 1e-4) * float(np.linalg.norm(np.ptp(best.vertices, axis=0)))
            best.vertices, best.faces = favour_quads(best.mesh, reach)
        _measured(best, remesher).polygons = pair_triangles(best.mesh)
    return best


def _from_decoder(
    drawn: list[Result], remesher: Remesher | None, has_rival: bool, config: PredictConfig
) -> Result | None:
    best, budget = drawn[0], config.faces
    own = Remesher(best.mesh, budget or max(2 * len(best.faces), 200), True if remesher else closing(config))
    if not (remesher or own).closed:
        if budget and len(best.faces) > budget:
            best.repairs["faces_decimated"] = len(best.faces) - budget
            best.vertices, best.faces = decimate(best.mesh, budget)
        return best
    for result in drawn[: MENDED if remesher else 1]:
        mesh = mend(result.mesh)
        if mesh is None:
            continue
        if budget and len(mesh.faces) > budget:
            result.repairs["faces_decimated"] = len(mesh.faces) - budget
            mesh = Remesher(mesh, budget, True).compact()
        result.vertices, result.faces = remesher.refine(mesh) if remesher else mesh
        return result
    if has_rival:
        return None
    (best.vertices, best.faces), best.route = own.compact(), "rebuilt"
    return best


def _measured(result: Result, remesher: Remesher | None) -> Result:
    result.closed, result.crossing = is_watertight(result.mesh), crossing_share(result.mesh)
    if remesher is not None:
        result.distance, result.unseen = remesher.distance(result.mesh), remesher.unseen
    return result


def _cost(result: Result, remesher: Remesher | None) -> float:
    """Where the input cannot tell two results apart, the decoder's wins: its faces are an artist's."""
    favour = remesher.doubt if remesher and result.route == "decoder" else 0.0
    return (result.distance or 0.0) + 0.01 * result.crossing - favour
