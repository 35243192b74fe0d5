"""Triangles to pixels, for the atlas and for views. Pixel (row, column) has its centre at (column + 0.5, row + 0.5)."""

import numpy as np

from tercet.models.jit import kernel


def rasterise(corners: np.ndarray, size: int | tuple[int, int], reach: float = 0.0) -> np.ndarray:
    """int32 [H, W]: each pixel's face, or -1. `corners` [F, 3, 3] are x, y and height; the highest face wins.

    A pixel outside all faces goes to the nearest, if that is within `reach`.
    """
    shape = size if isinstance(size, tuple) else (size, size)
    owners, ranks = np.full(shape, -1, np.int32), np.full(shape, -np.inf, np.float32)
    _draw(np.ascontiguousarray(corners, np.float64), reach, owners, ranks)
    return owners


@kernel
def _draw(corners: np.ndarray, reach: float, owners: np.ndarray, ranks: np.ndarray) -> None:
    for face in range(len(corners)):
        ax, ay, bx, by = corners[face, 0, 0], corners[face, 0, 1], corners[face, 1, 0], corners[face, 1, 1]
        cx, cy = corners[face, 2, 0], corners[face, 2, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        for row in range(max(int(min(ay, by, cy) - reach), 0), min(int(max(ay, by, cy) + reach) + 1, len(owners))):
            for column in range(
                max(int(min(ax, bx, cx) - reach), 0), min(int(max(ax, bx, cx) + reach) + 1, owners.shape[1])
            ):
                x, y = column + 0.5, row + 0.5
                a, b = (bx - x) * (cy - y) - (by - y) * (cx - x), (cx - x) * (ay - y) - (cy - y) * (ax - x)
                if abs(area) > 1e-12 and min(a / area, b / area, 1 - (a + b) / area) > -1e-9:
                    rank = (
                        a * corners[face, 0, 2] + b * corners[face, 1, 2] + (area - a - b) * corners[face, 2, 2]
                    ) / area
                elif reach > 0 and ranks[row, column] < 0:
                    away = min(
                        _to_side(x, y, ax, ay, bx, by), _to_side(x, y, bx, by, cx, cy), _to_side(x, y, cx, cy, ax, ay)
                    )
                    rank = -away if away < reach**2 else -np.inf
                else:
                    continue
                if rank > ranks[row, column]:
                    owners[row, column], ranks[row, column] = face, rank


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
        face, a, b, c = faces[index], weights[index, 0], weights[index, 1], weights[index, 2]
        for axis in range(values.shape[2]):
            mixed[index, axis] = a * values[face, 0, axis] + b * values[face, 1, axis] + c * values[face, 2, axis]


def sample(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Bilinear: `image` [H, W, C] at `places` [N, 2] in pixels -> [N, C]."""
    last = np.array(image.shape[1::-1]) - 1
    places = (places - 0.5).clip(0, last)
    first = places.astype(np.int64)
    (left, top), (right, bottom), (across, down) = first.T, np.minimum(first + 1, last).T, (places - first).T[..., None]
    upper, lower = (image[row, left] * (1 - across) + image[row, right] * across for row in (top, bottom))
    return upper * (1 - down) + lower * down
