"""Generation with the face decoder, which checks every step against the input surface.

The network runs for all meshes at once. The geometry of each mesh, and every choice, stay on the host.
"""

import numpy as np
import torch
from torch import Tensor

from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.vectors import in_box, row
from tercet.models.jit import jit
from tercet.models.mesh.config import PredictConfig
from tercet.models.mesh.networks.face_decoder import FaceDecoder
from tercet.models.mesh.proposals.columns import FACE_SUPPORT
from tercet.models.mesh.proposals.partial import (
    CORNER,
    IDLE_STEPS,
    POINTS_COVERED,
    A,
    B,
    PartialMesh,
    add_vertex,
    is_allowed,
    new_partial_mesh,
    placed_at,
    skip_gate,
)
from tercet.models.mesh.proposals.shortlists import (
    CONFLICT,
    FREE,
    GAIN,
    LEAVE_PIECE,
    OVERLAP,
    SHORTFALL,
    SHORTLIST,
    SKIP_GATE,
    STOP_MESH,
    Shortlists,
    blank_shortlists,
    fill_shortlist,
)
from tercet.models.mesh.proposals.support import face_support
from tercet.models.mesh.proposals.surface import Surface
from tercet.models.mesh.sequence.front import FACES
from tercet.models.mesh.sequence.grid import tidy
from tercet.models.mesh.sequence.walk import LEAVE, SKIP, TIP, walk

from .gpu_step import generation_dtype
from .incremental import IncrementalDecoder, incremental_decoder
from .sampler import Sampler

OFF_SURFACE = 8.0  # a shortfall of points, in nats, at which a face is forbidden
SURE = -1.4  # log-probability from which spelled coordinates are trusted over the list
PATIENCE = 12  # faces in a row that may cover no new point
MARGIN = 4.0  # point spacings that a vertex may lie outside the input's box; a sliver is too thin to miss points
CERTAIN = -0.03  # log-probability from which only the surface itself overrules the model


def generate_faces(
    decoder: FaceDecoder,
    condition: Tensor,
    surfaces: list[Surface],
    sampler: Sampler,
    max_faces: int,
    config: PredictConfig,
    start: Mesh | None = None,
) -> list[tuple[Mesh, bool]]:
    """For each condition: a tidy mesh, and whether it ended by itself. All continue from the tidy mesh `start`."""
    sampler = sampler.on_host()
    guided = config.guided and surfaces[0].size > 0
    given = np.zeros(0, int) if start is None else walk(start)[:, 1]
    given = given[: np.nonzero(given >= 0)[0].max(initial=-1) + 1]  # its last open edges stay open
    max_steps = min(len(given) + 3 * max_faces + 64, decoder.transformer.longest)
    stepper = incremental_decoder(decoder, condition, max_steps, generation_dtype(config.precision, condition.device))
    partials = [new_partial_mesh(surface, max_steps) for surface in surfaces]
    completed, stalled = np.zeros(len(partials), bool), np.zeros(len(partials), int)  # steps since one covered a point
    live = np.arange(len(partials))
    boxes = [_allowed_box(surface, guided) for surface in surfaces]
    shortlists = blank_shortlists(0)

    for step in range(max_steps):
        if len(shortlists.step) != len(live):
            shortlists = blank_shortlists(len(live))
            bias = np.zeros((len(live), SHORTLIST + 4), np.float32)
            rows = torch.from_numpy(live)
        for slot, index in enumerate(live):
            _shortlist_with_bias(
                surfaces[index], boxes[index], partials[index], shortlists, slot, guided, config.uncovered, bias[slot]
            )
        logits = stepper.choice_logits(shortlists).cpu()
        if start is not None and step < len(given):
            choices = np.full(len(live), {SKIP: SKIP_GATE, LEAVE: LEAVE_PIECE}.get(given[step], FREE))
            cells = np.tile(start.vertices[max(given[step], 0)].astype(np.int64), (len(live), 1))
            fallbacks = np.full(len(live), -1)
        else:
            choices, cells, fallbacks = _decide(stepper, logits, shortlists, bias, sampler, rows, guided)

        going = []
        for slot, index in enumerate(live):
            surface = surfaces[index]
            box = boxes[index]
            partial = partials[index]
            covered = partial.now[POINTS_COVERED]
            stuck = guided and fallbacks[slot] >= 0 and stalled[index] > 5 * PATIENCE
            choice = fallbacks[slot] if stuck else choices[slot]  # spelling alone could go on for ever
            ended = _carry_out(surface, box, partial, shortlists, slot, choice, cells[slot], fallbacks[slot], guided)
            completed[index] = ended
            stalled[index] = (stalled[index] + 1) * (partial.now[POINTS_COVERED] == covered)
            if not ended and partial.front.counts[FACES] < max_faces:
                going.append(slot)
        if not going or sampler.interrupted():
            break
        if len(going) < len(live):
            live = live[going]
            stepper.cache.keep(torch.tensor(going))
    meshes = [tidy(partial.cells, partial.front.corners[: 3 * partial.front.counts[FACES]]) for partial in partials]
    return list(zip(meshes, completed.tolist(), strict=True))


def _allowed_box(surface: Surface, guided: bool) -> np.ndarray:
    """[2, 3]: the lowest and highest cell for a vertex."""
    if not guided:
        return np.array([[-np.inf] * 3, [np.inf] * 3])
    points = surface.points[:3, : surface.size]
    margin = MARGIN * surface.spacing + surface.tolerance
    return np.array([points.min(1) - margin, points.max(1) + margin], np.float64)


def _decide(
    stepper: IncrementalDecoder,
    logits: Tensor,
    shortlists: Shortlists,
    bias: np.ndarray,
    sampler: Sampler,
    rows: Tensor,
    guided: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each mesh's choice [B], the cell if it spells one [B, 3], and a fallback that needs no coordinates [B].

    With a surface to keep to, the fallback is the rule: coordinates are spelled only where the model is sure of them.
    """
    likelihoods = logits.log_softmax(-1).numpy()
    at_gate = guided & shortlists.allowed[:, SKIP_GATE]
    merged = _merge_choices(likelihoods, bias, at_gate)
    fallbacks = merged.argmax(1) if sampler.all_greedy else sampler(torch.from_numpy(merged), rows).numpy()
    fallbacks[fallbacks >= SHORTLIST] += SHORTLIST
    choices = likelihoods.argmax(1) if guided else sampler(logits, rows).numpy()
    margins = likelihoods.max(1) - SURE if guided else np.full(len(rows), np.inf, np.float32)
    spelling = (choices >= SHORTLIST) & (choices <= FREE) & (margins > -SURE / 2)
    cells = np.zeros((len(rows), 3), np.int64)
    for axis in range(3):
        slots = spelling.nonzero()[0]
        if len(slots) == 0:
            break
        scores = stepper.coordinate_logits(slots, choices[slots], cells[slots], axis).cpu().log_softmax(-1)
        drawn = scores.argmax(-1) if guided else sampler(scores, rows[slots])
        cells[slots, axis] = drawn.numpy()
        margins[slots] += scores.gather(1, drawn[:, None])[:, 0].numpy()
        spelling &= margins >= 0  # it can only fall further
    return np.where(spelling | (not guided), choices, fallbacks), cells, fallbacks


@jit
def _shortlist_with_bias(
    surface: Surface,
    box: np.ndarray,
    partial: PartialMesh,
    shortlists: Shortlists,
    slot: int,
    guided: bool,
    uncovered: float,
    bias: np.ndarray,
) -> None:
    """Also write what the surface adds to the logit of each listed vertex, then of the four other choices."""
    fill_shortlist(surface, partial, shortlists, slot)
    bias[:] = 0
    bias[FREE - SHORTLIST] = -np.inf
    if not guided:
        return
    best_gain = 0.0
    for rank in range(SHORTLIST):
        checks = shortlists.checks[slot, rank]
        overlap = checks[OVERLAP] / (checks[OVERLAP] + checks[GAIN] + 2)
        bias[rank] = -0.5 * checks[SHORTFALL] - 4 * overlap - 2 * checks[CONFLICT]
        if checks[SHORTFALL] > OFF_SURFACE or not in_box(row(shortlists.cells[slot], rank), box):
            bias[rank] = -np.inf
        elif checks[GAIN] == 0 and partial.now[CORNER] == TIP:  # faces that cover nothing must not go on for ever
            bias[rank] -= 0.2 * max(partial.now[IDLE_STEPS] - PATIENCE, 0)
        elif checks[SHORTFALL] < 1 and overlap < 0.2:
            best_gain = max(best_gain, checks[GAIN])
    if partial.now[CORNER] == TIP:
        bias[SKIP_GATE - SHORTLIST] = bias[LEAVE_PIECE - SHORTLIST] = -np.log1p(best_gain)
    bare = 1 - partial.now[POINTS_COVERED] / surface.size
    if bare > uncovered and shortlists.allowed[slot, 0]:
        bias[STOP_MESH - SHORTLIST] = -np.inf


@jit
def _merge_choices(likelihoods: np.ndarray, bias: np.ndarray, at_gate: np.ndarray) -> np.ndarray:
    """Logits over the choices that need no coordinates. A proposal stands in for the places it could be nudged to."""
    merged = likelihoods[:, SHORTLIST:].copy()
    skip = SKIP_GATE - SHORTLIST
    leave = LEAVE_PIECE - SHORTLIST
    for slot in range(len(merged)):
        for rank in range(SHORTLIST):
            merged[slot, rank] = np.logaddexp(likelihoods[slot, rank], merged[slot, rank])
        # A wish to spell means "none of these". Taking the best of a bad list would add a face that training never
        # showed, after which the next list is bad too, and so on for hundreds of faces.
        if at_gate[slot]:
            merged[slot, skip] = np.logaddexp(merged[slot, skip], likelihoods[slot, FREE])
        if merged[slot, leave] < -0.1:  # leaving is hard to undo: unless it is certain, give up one gate only
            merged[slot, skip] = np.logaddexp(merged[slot, skip], merged[slot, leave])
            merged[slot, leave] = -np.inf
        best = merged[slot].argmax()
        if not (merged[slot, best] > CERTAIN and bias[slot, best] > -10):
            merged[slot] += bias[slot]
        merged[slot, skip] = max(merged[slot, skip], -1e4)  # the last resort, always open
    return merged


@jit
def _carry_out(
    surface: Surface,
    box: np.ndarray,
    partial: PartialMesh,
    shortlists: Shortlists,
    slot: int,
    choice: int,
    spelled: np.ndarray,
    fallback: int,
    guided: bool,
) -> bool:
    """Carry out `choice`, or `fallback` if spelled coordinates make a bad face. True when the mesh has ended."""
    cell = float(spelled[0]), float(spelled[1]), float(spelled[2])
    if SHORTLIST <= choice <= FREE:
        good = is_allowed(partial, placed_at(partial, cell)) and in_box(cell, box)
        if good and guided and partial.now[CORNER] == TIP:
            a = row(partial.cells, partial.now[A])
            b = row(partial.cells, partial.now[B])
            scratch = np.zeros(FACE_SUPPORT, np.float32)
            good = face_support(surface, partial.coverage, a, b, cell, scratch)[0] < OFF_SURFACE
        if good or fallback < 0:
            add_vertex(surface, partial, cell, -1 if choice == FREE else shortlists.vertices[slot, choice - SHORTLIST])
            return False
        choice = fallback
    if choice < SHORTLIST:
        add_vertex(surface, partial, row(shortlists.cells[slot], choice), shortlists.vertices[slot, choice])
    elif choice == STOP_MESH or partial.now[A] < 0:  # with no vertex left to start from, there is nothing to skip
        return True
    else:
        skip_gate(partial, LEAVE if choice == LEAVE_PIECE else SKIP)
    return False
