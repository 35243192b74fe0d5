"""Where each object's mass lies. A scan does not show that, but it does show that nothing fell over."""

import numpy as np
from scipy.spatial import ConvexHull

from tercet.models.geometry.convex import mass_properties
from tercet.models.geometry.triangles import Mesh, spread_points

from .surroundings import Columns

MARGIN = 0.6  # a load is held to this share of the way from the middle of its contacts to their edge
MOST_SHIFT = 0.5  # of the way from the centre of an object's volume to its outline


def balanced_centres(meshes: list[Mesh], levels: list[float], spacing: float) -> list[np.ndarray]:
    """For meshes from the bottom up: the centre of each volume, moved sideways if it would topple with its load."""
    columns, centres = [Columns(mesh, spacing) for mesh in meshes], []
    loads = np.zeros((len(meshes), 3))  # on each from above: the volume, and its moments in x and y
    for number, mesh in reversed(list(enumerate(meshes))):
        (volume, centre, _), points = mass_properties(mesh), np.vstack([mesh.vertices, spread_points(mesh, 4000)[0]])
        tops = np.array([np.full(len(points), levels[number]), *(other.span(points)[1] for other in columns[:number])])
        gaps = np.abs(points[:, 2] - tops)
        contacts = gaps.min(0) < gaps.min() + 0.4 * spacing
        whole, moment = volume + loads[number, 0], volume * centre[:2] + loads[number, 1:]
        middle, outline = _outline(points[contacts, :2], spacing)
        wanted = middle + (moment / whole - middle) * min(1, MARGIN * _reach(outline, middle, moment / whole - middle))
        shift = (wanted * whole - moment) / volume
        shift *= min(1, MOST_SHIFT * _reach(_outline(points[:, :2], spacing)[1], centre[:2], shift))
        centres.append(centre + np.append(shift, 0))
        holders = gaps[:, contacts].argmin(0) - 1
        for holder in np.unique(holders[holders >= 0]):
            alone = (holders == holder).all()
            place = (moment + volume * shift) / whole if alone else points[contacts][holders == holder, :2].mean(0)
            loads[holder] += whole / len(np.unique(holders)) * np.append(1, place)
    return centres[::-1]


def _outline(points: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of points [N, 2], and the lines [K, 3] of their hull, which is never quite without area."""
    padded = (points[:, None] + 0.05 * spacing * np.array([[1, 0], [-1, 1], [-1, -1]])).reshape(-1, 2)
    return points.mean(0), ConvexHull(padded).equations


def _reach(lines: np.ndarray, start: np.ndarray, step: np.ndarray) -> float:
    """How many steps lead from `start` to the outline."""
    return float((-(lines[:, :2] @ start + lines[:, 2]) / (lines[:, :2] @ step).clip(1e-30)).min())
