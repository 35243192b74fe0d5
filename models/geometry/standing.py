"""Guessed solids as bodies that start apart and stand still. z is up.

A scan shows neither undersides nor masses, but it does show that nothing fell. So each body's convex pieces are trimmed
where they enter what is under or beside it, small gaps under it are filled, and its mass is put where it is held.
"""

from dataclasses import dataclass, field

import numpy as np
from manifold3d import Manifold
from scipy.spatial import ConvexHull

from .convex import as_mesh, convex_pieces, mass_properties
from .triangles import Mesh

COLUMNS = 28  # across a body, of the verticals along which its gaps are measured
GAPS = (0.005, 0.02, 0.05, 0.1, 0.15, 0.3)  # of its diagonal: the next is filled only if it would topple without
MARGIN = 0.6  # a load is held to this share of the way from the middle of its contacts to their edge
MOST_SHIFT = 0.6  # of the way from the centre of a body's volume to its outline


class Piece:
    """A convex solid. `planes` [P, 4] are outward normals, and offsets that make them negative inside."""

    def __init__(self, solid: Manifold) -> None:
        self.solid = solid
        self.corners = as_mesh(solid).vertices
        self.low = self.corners.min(0)
        self.high = self.corners.max(0)
        self.planes = ConvexHull(self.corners, qhull_options="QJ").equations

    @classmethod
    def around(cls, points: np.ndarray) -> "Piece":
        return cls(Manifold.hull_points(points))

    def span(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N] each: its lowest and highest z over `places` [N, 2]; inf and -inf beside it."""
        slopes = self.planes[:, 2]
        heights = -(places @ self.planes[:, :2].T + self.planes[:, 3]) / np.where(slopes == 0, 1e-12, slopes)
        bottom = heights[:, slopes < 0].max(1)
        top = heights[:, slopes >= 0].min(1)
        return np.where(bottom <= top, bottom, np.inf), np.where(bottom <= top, top, -np.inf)


@dataclass
class Body:
    pieces: list[Piece]
    volume: float = 0.0
    centre: np.ndarray = field(default_factory=lambda: np.zeros(3))  # of mass
    contacts: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))  # [K, 2] where it is held
    holders: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # [K] the body under each of those

    def __post_init__(self) -> None:
        self.corners = np.concatenate([piece.corners for piece in self.pieces])
        self.low = self.corners.min(0)
        self.high = self.corners.max(0)


def make_bodies(supports: list[Mesh], objects: list[Mesh]) -> list[Body]:
    """A body for each of the convex `supports`, then for each of the sound `objects`, from the bottom up."""
    bodies = [Body([Piece.around(mesh.vertices)]) for mesh in supports]
    for mesh in objects:
        reach = GAPS[-1] * np.linalg.norm(np.ptp(mesh.vertices, axis=0))
        low = mesh.vertices.min(0) - (0, 0, reach)
        near = {number: body for number, body in enumerate(bodies) if _boxes_meet(body, low, mesh.vertices.max(0))}
        obstacles = [piece for body in near.values() for piece in body.pieces]
        pieces = [Piece.around(corners) for corners in convex_pieces(mesh)]
        volume, centre, _ = mass_properties(mesh)
        body = Body(_kept_out(pieces, obstacles) or pieces, volume, centre)
        body.pieces += _kept_out(_seat(body, near), obstacles)
        bodies.append(body)
    _balance(bodies)
    return bodies


def _boxes_meet(thing: Body | Piece, low: np.ndarray, high: np.ndarray) -> bool:
    return bool((thing.low <= high).all() and (low <= thing.high).all())


def _kept_out(pieces: list[Piece], obstacles: list[Piece]) -> list[Piece]:
    """Each piece, cut back by a plane from every obstacle that it enters. What is left of it is still convex."""
    kept = []
    for piece in pieces:
        least = 1e-6 * float(np.linalg.norm(piece.high - piece.low)) ** 3  # an engine takes no flatter mesh
        for obstacle in obstacles:
            if not _boxes_meet(obstacle, piece.low, piece.high):
                continue
            ways = np.vstack([obstacle.planes[:, :3], -piece.planes[:, :3]])  # in which the piece might lie beyond it
            limits = (obstacle.corners @ ways.T).max(0)
            depths = limits - (piece.corners @ ways.T).min(0)
            way = depths.argmin()
            if depths[way] > 0 and not (piece.solid ^ obstacle.solid).is_empty():
                rest = piece.solid.trim_by_plane(tuple(ways[way]), limits[way])
                if rest.volume() < least:
                    break
                piece = Piece(rest)
        else:
            if piece.solid.volume() >= least:
                kept.append(piece)
    return kept


def _seat(body: Body, near: dict[int, Body]) -> list[Piece]:
    """Finds the body's contacts, and returns the pads that close the gaps at them."""
    size = float(np.linalg.norm(body.high - body.low))
    cell = (body.high - body.low)[:2] / COLUMNS
    places = body.low[:2] + (np.indices((COLUMNS, COLUMNS)).reshape(2, -1).T + 0.5) * cell
    bottoms = np.min([piece.span(places)[0] for piece in body.pieces], axis=0)
    places = places[np.isfinite(bottoms)]
    bottoms = bottoms[np.isfinite(bottoms)]

    under = [(number, piece) for number, other in near.items() for piece in other.pieces]
    if not under or not len(places):
        return []
    tops = np.array([piece.span(places)[1] for _, piece in under])
    tops[tops > bottoms + 1e-3 * size] = -np.inf  # that lies over the body, not under it
    pieces_under = tops.argmax(0)
    gaps = bottoms - tops.max(0)
    if gaps.min() > GAPS[-1] * size:
        return []
    for share in GAPS:
        touching = gaps < gaps.min() + share * size
        middle, outline = _outline(places[touching], size)
        is_wide = -(outline[:, :2] @ middle + outline[:, 2]).max() > 0.1 * (body.centre[2] - bottoms[touching].min())
        if is_wide and _reach(outline, middle, body.centre[:2] - middle) * MARGIN > 0.75:
            break
    body.contacts = places[touching]
    body.holders = np.array([number for number, _ in under])[pieces_under[touching]]

    pads = []
    for number in np.unique(pieces_under[touching]):
        own = touching & (pieces_under == number)
        # Each column is a thin square, and reaches a little into both solids; the lower end is cut off again.
        squares = (places[own, None] + 0.25 * cell * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])).reshape(-1, 2)
        ends = (bottoms[own] + 0.005 * size, tops[number, own] - 0.005 * size)
        pads.append(Piece.around(np.vstack([np.column_stack([squares, end.repeat(4)]) for end in ends])))
    return pads


def _balance(bodies: list[Body]) -> None:
    """From the top down, moves each centre of mass sideways if its body would topple with its load."""
    loads = np.zeros((len(bodies), 3))  # on each from above: the volume, and its moments in x and y
    for body, load in zip(bodies[::-1], loads[::-1], strict=True):
        if not len(body.contacts):
            continue
        size = float(np.linalg.norm(body.high - body.low))
        weight = body.volume + load[0]
        line = (body.volume * body.centre[:2] + load[1:]) / weight  # along which it all presses down
        middle, outline = _outline(body.contacts, size)
        wanted = middle + (line - middle) * min(1, MARGIN * _reach(outline, middle, line - middle))
        shift = (wanted - line) * weight / body.volume
        shift *= np.clip(MOST_SHIFT * _reach(_outline(body.corners[:, :2], size)[1], body.centre[:2], shift), 0, 1)
        body.centre = body.centre + np.append(shift, 0)
        line += shift * body.volume / weight

        holders = np.unique(body.holders)
        for holder in holders:
            place = line if len(holders) == 1 else body.contacts[body.holders == holder].mean(0)
            loads[holder] += weight / len(holders) * np.append(1, place)


def _outline(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of points [N, 2], and the lines [K, 3] of their hull, which is never quite without area."""
    padded = (points[:, None] + 1e-3 * size * np.array([[1, 0], [-1, 1], [-1, -1]])).reshape(-1, 2)
    return points.mean(0), ConvexHull(padded).equations


def _reach(lines: np.ndarray, start: np.ndarray, step: np.ndarray) -> float:
    """How many steps lead from `start` to the outline."""
    return float((-(lines[:, :2] @ start + lines[:, 2]) / (lines[:, :2] @ step).clip(1e-30)).min())
