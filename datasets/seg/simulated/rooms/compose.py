"""One labelled scan of a room, from furniture to points."""

import numpy as np

from tercet.datasets.seg.scene import Scene
from tercet.models.geometry.triangles import face_normals, joined
from tercet.models.geometry.voxels import thin

from ..camera import Stage
from ..config import SimulateConfig
from ..paint import draw_coat, paint
from .catalogue import STUFF, Catalogue, Piece
from .devices import Rig
from .furnish import furnish

COLORED = {"walk": 0.6, "headset": 0.1, "view": 0.7, "lidar": 0.4}  # the share of each device's scans
CEILING = 0.55  # the share of scans that keep what is above head height
FEWEST_POINTS = 200  # a view of less is taken again


def compose_room(catalogue: Catalogue, config: SimulateConfig, names: list[str], rng: np.random.Generator) -> Scene:
    """Labels index `names`; a piece of another class is unlabelled. Instances are numbered with gaps."""
    device = str(rng.choice(config.devices))
    spacing = rng.uniform(*config.spacing)
    points = np.empty((0, 3))
    while len(points) < FEWEST_POINTS:
        plan, pieces = furnish(catalogue, rng)
        first_faces = np.cumsum([0, *(len(piece.mesh.faces) for piece in pieces)])
        # Black screens and chairs come back with holes.
        dullest = np.array([-1.8 if piece.kind in STUFF else -0.3 for piece in pieces])
        stage = Stage(joined([piece.mesh for piece in pieces]), first_faces, None, rng.uniform(-5, dullest))
        points, faces = getattr(Rig(stage, plan, spacing, config.noise, rng), device)()

    top = np.inf if device == "view" or rng.random() < CEILING else rng.uniform(1.9, plan.height - 0.1)
    rows = rng.permutation(np.flatnonzero(points[:, 2] < max(top, np.median(points[:, 2]))))
    rows = rows[thin(points[rows], 0.8 * spacing)[0]]
    points = points[rows]
    faces = faces[rows]
    owners = stage.owners(faces)
    labels = np.array([names.index(piece.kind) if piece.kind in names else -1 for piece in pieces])[owners]
    colors = _colors(stage, pieces, points, faces, rng) if rng.random() < COLORED[device] else None
    return Scene(points, colors, labels, np.where(labels < 0, -1, owners))


def _colors(
    stage: Stage, pieces: list[Piece], points: np.ndarray, faces: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[N, 3]. Pieces share a few coats, and many have a second one below some height, so colour alone parts none."""
    coats = [draw_coat(None, 3.0, rng, plain=rng.random() < 0.7) for _ in range(8)]
    by_kind = {kind: rng.integers(len(coats)) for kind in dict.fromkeys(piece.kind for piece in pieces)}
    upper = np.array([by_kind[one.kind] if rng.random() < 0.7 else rng.integers(len(coats)) for one in pieces])
    lower = rng.integers(len(coats), size=len(pieces))
    seams = np.array([0.0 if piece.kind in STUFF else rng.uniform(-0.7, 0.9) for piece in pieces]) - 0.1
    owners = stage.owners(faces)
    worn = np.where(points[:, 2] < seams[owners], lower[owners], upper[owners])
    colors = np.empty((len(points), 3))
    for number, coat in enumerate(coats):
        rows = np.flatnonzero(worn == number)
        colors[rows] = paint(coat, rows, np.empty((len(rows), 3)), points[rows])
    normals = face_normals(stage.mesh)[faces]
    lamp = rng.normal(size=3) + (0, 0, 1)
    lit = np.abs(normals @ lamp) / (np.linalg.norm(normals, axis=1) * np.linalg.norm(lamp)).clip(1e-12)
    shade = (0.65 + 0.35 * lit) * (1 + 0.15 * np.sin(points @ rng.normal(0, 1, 3)))
    return (colors * shade[:, None] + rng.normal(0, 0.015, colors.shape)).clip(0, 1)
