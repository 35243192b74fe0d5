"""Which shipped model a scan is for, by its size and its planes. It need not be level."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.support import THICKNESS, find_support
from tercet.models.geometry.viewpoint import camera_frame_up

from .mismatch import measure_scene

TABLE_TOP = "seg"  # the shipped models' names
ROOM = "rooms"
UNITS = {0.01: "centimetres", 0.001: "millimetres"}
PROBES = 20_000
PLANES = 4
# Metres. A radius is the median distance of a scan's points from their middle.
SMALLEST_RADIUS = 0.02
TABLE_RADIUS = 0.85  # a toilet's is larger
CAMERA_RADIUS = 1.5  # a camera that is aimed at a table sees some of the room too
CAMERA_DISTANCE = 1.35  # a quarter of such a frame is nearer; one that is aimed at furniture stands further back
LOW = 0.6  # a scan that is less deep holds no furniture, however wide it is
COARSE = 0.01  # points that are further apart show furniture, but not what stands on it
WIDEST_TABLE = 3.0  # its radius then
HALL_RADIUS = 4.5
HIGHEST_ROOM = 6.5
# Shares of the points.
LEAST_PLANAR = 0.25  # on the largest planes: a full bin has more, and a plant or a wood less
MOSTLY_GROUND = 0.5  # on one plane. Indoors, walls and furniture keep the floor's share under this
TRAIN_FOR_IT = (
    "To train for such scans, label a few and run `tercet seg --config seg/small --data FOLDER`. "
    "If its unit is not the metre, set data.scale. To try a shipped model anyway, name pretrained/seg or "
    "pretrained/rooms"
)


class Survey(NamedTuple):
    """Lengths are in the scan's unit."""

    radius: float
    spacing: float  # between neighbouring points
    depth: float  # the least extent across one of its planes: a room's height
    shares: list[float]  # of the points, on each of its largest planes
    distance: float | None  # within which a quarter of its points lie, from its cameras


def survey_scan(points: np.ndarray, cameras: np.ndarray) -> Survey:
    """`cameras` [K, 3] are the known ones' places."""
    spacing = measure_scene(points)["spacing"]
    points = points[np.random.default_rng(0).integers(len(points), size=PROBES)]
    if not len(cameras) and camera_frame_up(points) is not None:
        cameras = np.zeros((1, 3))
    distance = float(np.quantile(cKDTree(cameras).query(points)[0], 0.25)) if len(cameras) else None
    radius = float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)))
    diagonal = np.linalg.norm(np.subtract(*np.quantile(points, [0.98, 0.02], axis=0)))

    depths = [float(diagonal)]
    shares: list[float] = []
    left = points
    while len(shares) < PLANES and len(left) > PROBES / 20 and diagonal and (plane := find_support(left)) is not None:
        layers = np.abs(left @ plane.normal - plane.offset) // (THICKNESS * diagonal)
        # A slice through foliage holds many points too, but no more than the slices beside it.
        shares.append(float(max((layers == 0).sum() - (layers == 2).sum(), 0) / PROBES))
        depths.append(float(np.subtract(*np.quantile(points @ plane.normal, [0.99, 0.01]))))
        left = left[layers > 0]
    return Survey(radius, spacing, min(depths), shares, distance)


def fitting_model(survey: Survey, scale: float) -> str:
    """`scale` turns the scan's unit into metres. A scan that fits neither model is refused."""
    radius = survey.radius * scale
    depth = survey.depth * scale
    if radius < SMALLEST_RADIUS:
        raise UserError(f"it is only about {3 * radius:.3g} m wide; set data.scale to what turns its unit into metres")
    if sum(survey.shares) < LEAST_PLANAR:
        raise _neither("it shows no table, floor or wall")
    is_close_up = survey.distance is not None and survey.distance * scale < CAMERA_DISTANCE and radius < CAMERA_RADIUS
    is_coarse = survey.spacing * scale > COARSE and depth > LOW
    if (radius < TABLE_RADIUS and not is_coarse) or is_close_up or (depth < LOW and radius < WIDEST_TABLE):
        return TABLE_TOP
    if depth > HIGHEST_ROOM:
        raise _neither(f"it is about {depth:.3g} m high, and so more than one storey")
    if depth < LOW or (radius > HALL_RADIUS and max(survey.shares) > MOSTLY_GROUND):
        raise _neither(f"it is about {3 * radius:.3g} m wide, and mostly open ground")
    return ROOM


def fitting_unit(survey: Survey) -> tuple[str, float]:
    """The model, and the scale of the unit in which the scan fits it. Metres come first."""
    try:
        return fitting_model(survey, 1.0), 1.0
    except UserError:
        # In a smaller unit, a street would pass for a table top. A real one is mostly table, or a camera's frame.
        is_table = survey.distance is not None or max(survey.shares, default=0) > MOSTLY_GROUND
        wanted = TABLE_TOP if is_table else ROOM
        for scale in sorted(UNITS):
            try:
                is_large_enough = survey.radius * scale > 4 * SMALLEST_RADIUS
                model = fitting_model(survey, scale)
            except UserError:
                continue
            if is_large_enough and model in (wanted, ROOM):
                return model, scale
        raise


def says_why(model: str) -> str:
    return f"it seems to be a {'room' if model == ROOM else 'table top'}, so pretrained/{model} is used"


def _neither(why: str) -> UserError:
    return UserError(f"{why}, so it fits no shipped model: those know table tops and rooms. {TRAIN_FOR_IT}")
