"""The hidden sides of an object as copies of the seen ones, wherever a symmetry fits the scan.

A symmetry fits if it maps part of the seen surface onto itself, and next to nothing into space that is known to be
empty or taken. Tried are an extrusion, a revolution, a half turn about an upright axis, and upright and level mirrors.
"""

import numpy as np

from .evidence import MOST_CONFLICT, Evidence, unseen_part
from .revolution import revolve
from .surroundings import Shell, Surroundings

PROBES = 250
LEAST_OVERLAP = 0.12  # the share that must land on the seen surface
CONFLICT_COST = 6.0


def add_hidden_sides(shell: Shell, around: Surroundings) -> tuple[Shell, list[str]]:
    """The shell with its copies, and the names of the symmetries that gave any."""
    evidence, used = Evidence(shell, around), []
    probes = shell.take(np.random.default_rng(0).permutation(len(shell.centres))[:PROBES])
    kinds = {"half turn": _half_turns, "mirror": _upright_mirrors, "level mirror": _level_mirrors}
    if (bridged := _bridge(shell, probes, evidence, around)) is not None:
        shell, used = bridged, ["extrusion"]
    if (revolved := revolve(shell, probes, evidence, around)) is not None:
        low, high = revolved.centres.min(0), revolved.centres.max(0)
        squat = high[2] - around.base < 1.3 * (high - low)[:2].max()  # as a ball is, and a bottle is not
        shell, used = revolved, [*used, "revolution"]
        kinds = {"level mirror": _level_mirrors} if squat and low[2] > around.base + 2 * around.spacing else {}
    for name, candidates in kinds.items():
        matrices, shifts = candidates(shell.centres, around)
        if (best := _best(matrices, shifts, probes, evidence, name == "level mirror")) is not None:
            copy = Shell(shell.centres @ best[0] + best[1], shell.normals @ best[0], shell.spacings, shell.thin)
            if len((copy := unseen_part(copy, shell, around)).centres) > 0.03 * len(shell.centres):
                shell, used = shell.plus(copy), [*used, name]
    return shell, used


def _bridge(shell: Shell, probes: Shell, evidence: Evidence, around: Surroundings) -> Shell | None:
    """Where something in front cuts a straight object in two, its section is drawn across the gap."""
    spreads, axes = np.linalg.eigh(probes.normals.T @ probes.normals / len(probes.normals))
    axis = axes[:, 0] if spreads[1] > 0.05 else np.linalg.svd(probes.centres - probes.centres.mean(0), False)[2][0]
    along = shell.centres @ axis
    ordered = np.sort(along)
    widest = np.diff(ordered).argmax()
    start, end, step = ordered[widest], ordered[widest + 1], around.spacing
    sections = [(np.abs(along - edge) < 3 * step) & (np.abs(shell.normals @ axis) < 0.4) for edge in (start, end)]
    section = max(sections, key=np.count_nonzero)
    if end - start < 2 * step or not section.any():
        return None
    shifts = np.arange(start - 3 * step, end + 3 * step, 2 * step) - along[section].mean()
    copy = shell.take(np.tile(np.flatnonzero(section), len(shifts)))
    copy = copy._replace(centres=copy.centres + shifts.repeat(section.sum())[:, None] * axis)
    if evidence.judge(copy.centres, copy.normals)[1].mean() > 2 * MOST_CONFLICT:
        return None
    return shell.plus(unseen_part(copy, shell, around))


def _best(
    matrices: np.ndarray, shifts: np.ndarray, probes: Shell, evidence: Evidence, standing: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Of the maps `points @ matrix + shift`. One that sets the copy on the support needs no overlap to vouch for it."""
    overlap, conflict = evidence.judge(probes.centres @ matrices + shifts[:, None], probes.normals @ matrices)
    overlap, conflict = overlap.mean(1), conflict.mean(1)
    fits = (conflict < MOST_CONFLICT) & (standing | (overlap > LEAST_OVERLAP))
    # A mirror along the line of sight fits best of all, and shows nothing new.
    worth = np.minimum(overlap, 0.8 - 0.3 * overlap) - CONFLICT_COST * conflict
    best = np.where(fits, worth, -np.inf).argmax()
    return (matrices[best], shifts[best]) if fits[best] else None


def _half_turns(points: np.ndarray, around: Surroundings) -> tuple[np.ndarray, np.ndarray]:
    low, high = points[:, :2].min(0), points[:, :2].max(0)
    steps = np.linspace(-1, 1, 29)
    axes = (low + high) / 2 + 0.3 * (high - low).max() * np.stack(np.meshgrid(*[steps * np.abs(steps) ** 0.5] * 2), 2)
    shifts = np.pad(2 * axes.reshape(-1, 2), ((0, 0), (0, 1)))
    return np.tile(np.diag([-1.0, -1, 1]), (len(shifts), 1, 1)), shifts


def _upright_mirrors(points: np.ndarray, around: Surroundings) -> tuple[np.ndarray, np.ndarray]:
    angles = np.arange(60) * np.pi / 60
    normals = np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
    low, high = np.quantile(points[:: 1 + len(points) // 2000] @ normals.T, [0.005, 0.995], axis=0)
    steps = np.linspace(-1, 1, 17)[:, None]
    offsets = (low + high) / 2 + 0.45 * (high - low) * steps * np.abs(steps)  # [17, 60]
    matrices = np.eye(3) - 2 * normals[:, :, None] * normals[:, None]
    return np.tile(matrices, (len(steps), 1, 1)), (2 * offsets[..., None] * normals).reshape(-1, 3)


def _level_mirrors(points: np.ndarray, around: Surroundings) -> tuple[np.ndarray, np.ndarray]:
    top = np.quantile(points[:, 2], 0.99)
    return np.diag([1.0, 1, -1])[None], np.array([[0, 0, top + around.base]])
