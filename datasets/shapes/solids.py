"""The modelling kit: closed, outward-wound solids, each a stack of rings joined by quads."""

from collections.abc import Sequence
from functools import cache

import numpy as np

Point = Sequence[float]


class Builder:
    """Collects the pieces of one shape, y up and facing +z. `part` is a part's index, or one per band of a piece."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.vertices: list[np.ndarray] = []
        self.faces: list[np.ndarray] = []
        self.parts: list[np.ndarray] = []
        self.count = 0

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, *options: int) -> int:
        return options[int(self.rng.random() * len(options))]

    def loft(self, part: int | Sequence[int], rings: Sequence[np.ndarray], cap: np.ndarray | None = None) -> None:
        """Join rings [n, 3] in turn. An end ring of one point is a tip; other ends are closed by `cap` or a fan."""
        vertices = np.concatenate(rings)
        sizes = tuple(len(ring) for ring in rings)
        faces, bands = _topology(sizes, None if cap is None else tuple(map(tuple, cap)))
        if np.linalg.det(vertices[faces]).sum() < 0:  # negative volume: wound inwards
            faces = faces[:, ::-1]
        self.vertices.append(vertices)
        self.faces.append(faces + self.count)
        self.parts.append(np.full(len(faces), part) if isinstance(part, int) else np.asarray(part)[bands])
        self.count += len(vertices)

    def box(self, part: int, base: Point, size: Point, taper: float = 1.0, lean: Point = (0, 0)) -> None:
        """A box whose bottom face is centred on `base`. Its top is scaled by `taper` and moved by `lean` (x, z)."""
        corners = _SQUARE * (size[0], 0, size[2])
        self.loft(part, [corners + base, corners * taper + base + (lean[0], size[1], lean[1])])

    def lathe(self, part: int | Sequence[int], profile: Sequence[Point], sides: int, base: Point = (0, 0, 0)) -> None:
        """Turn a profile of (radius, height) about the vertical through `base`. Radius 0 at an end makes a tip."""
        circle = _circle(sides)
        rings = [(circle * radius if radius else np.zeros((1, 3))) + (0, height, 0) for radius, height in profile]
        self.loft(part, [ring + base for ring in rings])

    def rod(self, part: int, start: Point, end: Point, radius: float, sides: int = 4, taper: float = 1.0) -> None:
        """A prism between two points; `taper` scales its far end, and 0 makes a spike."""
        axis = np.subtract(end, start, dtype=float)
        axis /= np.linalg.norm(axis)
        hint = np.eye(3)[np.abs(axis).argmin()]
        across = hint - axis * (hint @ axis)
        across /= np.linalg.norm(across)
        third = axis[[1, 2, 0]] * across[[2, 0, 1]] - axis[[2, 0, 1]] * across[[1, 2, 0]]
        ring = _circle(sides) @ np.stack([across, axis, third]) * radius
        self.loft(part, [ring + start, (ring * taper if taper else np.zeros((1, 3))) + end])

    def extrude(self, part: int, outline: Sequence[Point], axis: int, low: float, high: float, turn: float = 0) -> None:
        """Push an outline, given in the other two axes in order, along `axis`; then turn it about the vertical."""
        flat = np.asarray(outline, dtype=float)
        cos, sin = np.cos(turn), np.sin(turn)
        rotation = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
        rings = np.empty((2, len(flat), 3))
        rings[:, :, [other for other in range(3) if other != axis]] = flat
        rings[0, :, axis], rings[1, :, axis] = low, high
        self.loft(part, list(rings @ rotation), _clip_ears(flat.tolist()))


_SQUARE = np.array([[0.5, 0, 0.5], [-0.5, 0, 0.5], [-0.5, 0, -0.5], [0.5, 0, -0.5]])


@cache
def _circle(sides: int) -> np.ndarray:
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    return np.stack([np.cos(angles), np.zeros(sides), np.sin(angles)], axis=1)


@cache
def _topology(sizes: tuple[int, ...], cap: tuple[tuple[int, ...], ...] | None) -> tuple[np.ndarray, np.ndarray]:
    """Faces of a stack of rings, and the band that each belongs to. Every quad is split from its first corner."""
    sides = max(sizes)
    starts = np.cumsum([0, *sizes])
    cap = cap or tuple((0, i, i + 1) for i in range(1, sides - 1))
    rows = [(c, b, a, 0) for a, b, c in cap] if sizes[0] > 1 else []
    for band in range(len(sizes) - 1):
        for i in range(sides):
            a, b = (starts[band] + j % sizes[band] for j in (i, i + 1))
            d, c = (starts[band + 1] + j % sizes[band + 1] for j in (i, i + 1))
            rows += [(*face, band) for face in ((a, b, c), (a, c, d)) if len(set(face)) == 3]
    if sizes[-1] > 1:
        rows += [(starts[-2] + a, starts[-2] + b, starts[-2] + c, len(sizes) - 2) for a, b, c in cap]
    table = np.array(rows, dtype=np.int64)
    return table[:, :3], table[:, 3]


def _clip_ears(outline: list[list[float]]) -> np.ndarray:
    """Triangulate a simple polygon, keeping its winding."""

    def turn(a: int, b: int, c: int) -> float:
        (ax, ay), (bx, by), (cx, cy) = outline[a], outline[b], outline[c]
        return (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)

    left = list(range(len(outline)))
    sign = 1 if sum(turn(0, i, i + 1) for i in left[1:-1]) > 0 else -1
    triangles = []
    while len(left) > 3:
        for i in range(len(left)):
            a, b, c = left[i], left[(i + 1) % len(left)], left[(i + 2) % len(left)]
            others = (p for p in left if p not in (a, b, c))
            if sign * turn(a, b, c) > 1e-9 and not any(
                min(sign * turn(a, b, p), sign * turn(b, c, p), sign * turn(c, a, p)) > -1e-9 for p in others
            ):
                triangles.append((a, b, c))
                left.remove(b)
                break
        else:
            raise ValueError(f"the outline crosses itself: {outline}")
    return np.array([*triangles, left])
