"""Triangles and points to pixels. Pixel (row, column) has its centre at (column + 0.5, row + 0.5)."""

import numpy as np

from tercet.models.jit import kernel

from .vectors import row


def rasterise(corners: np.ndarray, size: int | tuple[int, int], reach: float = 0.0) -> np.ndarray:
    """int32 [H, W]: each pixel's face, or -1. `corners` [F, 3, 3] are x, y and height; the highest face wins.

    A pixel outside all faces goes to the nearest, if that is within `reach`.
    """
    shape = size if isinstance(size, tuple) else (size, size)
    return draw_over(np.full(shape, -np.inf, np.float32), corners, reach)


def draw_over(
    heights: np.ndarray, corners: np.ndarray, reach: float = 0.0, ceiling: np.ndarray | None = None
) -> np.ndarray:
    """As `rasterise`, for faces that rise above `heights` (float32 [H, W]), which is raised to them in place.

    What reaches `ceiling`, an array like it, is not drawn.
    """
    ceiling = np.zeros((0, 0), np.float32) if ceiling is None else ceiling
    owners = np.full(heights.shape, -1, np.int32)
    _draw(np.ascontiguousarray(corners, np.float64), float(reach), owners, heights, ceiling)
    return owners


def rasterise_points(places: np.ndarray, size: tuple[int, int], dot: int = 1) -> np.ndarray:
    """[H, W]: each pixel's highest point, or -1. `places` [N, 3] are x, y and height; each is `dot` pixels wide."""
    order = np.argsort(places[:, 2])  # of several writes to one pixel, the last stays
    square = np.argwhere(np.ones((dot, dot))) - (dot - 1) / 2
    columns, rows = np.floor(places[order, None, :2] + square).reshape(-1, 2).T
    inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
    owners = np.full(size, -1)
    owners[rows[inside].astype(int), columns[inside].astype(int)] = order.repeat(dot * dot)[inside]
    return owners


@kernel
def _draw(corners: np.ndarray, reach: float, owners: np.ndarray, heights: np.ndarray, ceiling: np.ndarray) -> None:
    last_row = owners.shape[0] - 1.0
    last_column = owners.shape[1] - 1.0
    for face in range(len(corners)):
        ax, ay, az = row(corners[face], 0)
        bx, by, bz = row(corners[face], 1)
        cx, cy, cz = row(corners[face], 2)
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        top = int(max(min(ay, by, cy) - reach, 0.0))
        bottom = int(min(max(ay, by, cy) + reach, last_row))
        left = int(max(min(ax, bx, cx) - reach, 0.0))
        right = int(min(max(ax, bx, cx) + reach, last_column))
        for line in range(top, bottom + 1):
            for column in range(left, right + 1):
                x = column + 0.5
                y = line + 0.5
                # The corners' barycentric weights, times the area.
                a = (bx - x) * (cy - y) - (by - y) * (cx - x)
                b = (cx - x) * (ay - y) - (cy - y) * (ax - x)
                c = area - a - b
                if abs(area) > 1e-12 and min(a * area, b * area, c * area) > -1e-9 * area * area:
                    height = (a * az + b * bz + c * cz) / area
                elif reach > 0 and heights[line, column] < 0:
                    away = min(
                        _to_side(x, y, ax, ay, bx, by), _to_side(x, y, bx, by, cx, cy), _to_side(x, y, cx, cy, ax, ay)
                    )
                    height = -away if away < reach**2 else -np.inf
                else:
                    continue
                if height > heights[line, column] and (not len(ceiling) or height < ceiling[line, column]):
                    owners[line, column] = face
                    heights[line, column] = height


@kernel
def _to_side(x: float, y: float, ax: float, ay: float, bx: float, by: float) -> float:
    """Squared."""
    x, y, bx, by = x - ax, y - ay, bx - ax, by - ay
    along = min(max((x * bx + y * by) / (bx * bx + by * by + 1e-30), 0.0), 1.0)
    return (x - along * bx) ** 2 + (y - along * by) ** 2


def weights_at(corners: np.ndarray, faces: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Barycentric [N, 3] of `places` [N, 2] in `faces` [N]; negative outside. A face of no area gives its middle."""
    middles = corners[..., :2].mean(1)
    opposite = np.roll(corners[..., :2], 1, 1) - np.roll(corners[..., :2], -1, 1)  # [F, 3, 2]
    areas = opposite[:, 0, 0] * opposite[:, 1, 1] - opposite[:, 0, 1] * opposite[:, 1, 0]
    slopes = opposite[..., ::-1] * [-1, 1] / np.where(np.abs(areas) > 1e-9, areas, np.inf)[:, None, None]
    return 1 / 3 + np.einsum("nkc,nc->nk", slopes.take(faces, 0), places - middles.take(faces, 0))


def interpolate(values: np.ndarray, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`values` [F, 3, C] at the corners -> [N, C]."""
    mixed = np.empty((len(faces), values.shape[2]))
    arrays = (
        np.ascontiguousarray(array, kind) for array, kind in ((values, float), (faces, np.int64), (weights, float))
    )
    _interpolate(*arrays, mixed)
    return mixed


@kernel
def _interpolate(values: np.ndarray, faces: np.ndarray, weights: np.ndarray, mixed: np.ndarray) -> None:
    for index in range(len(faces)):
        face = faces[index]
        a = weights[index, 0]
        b = weights[index, 1]
        c = weights[index, 2]
        for axis in range(values.shape[2]):
            mixed[index, axis] = a * values[face, 0, axis] + b * values[face, 1, axis] + c * values[face, 2, axis]


def sample(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Bilinear: `image` [H, W, C] at `places` [N, 2] in pixels -> [N, C]."""
    last = np.array(image.shape[1::-1]) - 1
    places = (places - 0.5).clip(0, last)
    first = places.astype(np.int64)
    left, top = first.T
    right, bottom = np.minimum(first + 1, last).T
    across, down = (places - first).T[..., None]
    upper, lower = (image[line, left] * (1 - across) + image[line, right] * across for line in (top, bottom))
    return upper * (1 - down) + lower * down
