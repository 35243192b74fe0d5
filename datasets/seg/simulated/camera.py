"""A depth camera's picture of a mesh, with its faults: noise, steps, ragged and smeared edges, shadows and holes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tercet.datasets.scanner import MOST_PIXELS, rasterise

Paint = Callable[
    [np.ndarray, np.ndarray, np.ndarray], np.ndarray
]  # faces [n], weights [n, 3], places [n, 3] -> colours
EDGE = 0.02  # of the distance: a larger step in depth parts two surfaces


class Picture(NamedTuple):
    points: np.ndarray  # [N, 3]
    faces: np.ndarray  # [N] that each point stands for
    colors: np.ndarray | None  # [N, 3]


def take_picture(
    vertices: np.ndarray,
    faces: np.ndarray,
    camera: np.ndarray,
    target: np.ndarray,
    radius: float,
    pixel: float,
    noise: float,
    paint: Paint | None,
    rng: np.random.Generator,
) -> Picture:
    """What lies within `radius` of `target`, where a pixel is `pixel` wide. z is up; `noise` 0 is a perfect camera."""
    distance = float(np.linalg.norm(target - camera))
    ahead = (target - camera) / distance
    right = np.cross(ahead, [0, 0, 1])
    right /= np.linalg.norm(right)
    frame = np.stack([right, np.cross(ahead, right), ahead], 1)
    side = min(int(2 * radius / pixel) + 2, MOST_PIXELS)
    focal = side / 2 * distance / radius

    local = (vertices - camera) @ frame
    in_front = local[:, 2] > 0.05 * distance
    local[:, :2] = local[:, :2] / np.where(in_front, local[:, 2], 1)[:, None] * focal + side / 2
    rows = np.arange(len(faces)) if in_front.all() else np.flatnonzero(in_front[faces].all(1))
    hit, weights, nearness = np.full((side, side), -1), np.zeros((side, side, 3)), np.zeros((side, side))
    rasterise(local.take(faces.take(rows, 0), 0), hit, weights, nearness)
    hit, depth = np.append(rows, -1)[hit], 1 / np.where(hit < 0, 0.25 / distance, nearness)
    column, row = np.meshgrid(*[(np.arange(side) - side / 2) / focal] * 2)
    rays = np.stack([column, row, np.ones_like(row)], 2) @ frame.T  # [side, side, 3], of depth 1

    # The true slope of each pixel's face decides how it is lit, and whether it returns a depth.
    seen, place = np.unique(hit, return_inverse=True)
    a, b, c = vertices.take(faces.take(seen, 0), 0).transpose(1, 0, 2)
    normals = np.cross(b - a, c - a)
    normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)).take(place.reshape(hit.shape), 0)
    facing = np.einsum("yxc,yxc->yx", normals, rays)
    colors = None
    if paint is not None:
        colors = paint(hit.ravel(), weights.reshape(-1, 3), (camera + rays * depth[..., None]).reshape(-1, 3))
        colors = _light(colors.reshape(side, side, 3), normals * -np.sign(facing)[..., None], depth / distance, rng)
    valid = (hit >= 0) & (np.abs(facing) > 0.1)
    if noise:
        valid &= np.abs(facing) > rng.uniform(0.1, 0.35) + 0.05 * _blotches(side, 2, rng)
        hit, depth, valid = _spoil_depth(hit, depth / distance, valid, focal, noise * rng.uniform(0.2, 1), rng)
        depth = depth * distance
        colors = None if colors is None else _spoil_colors(colors, rng)
    points = camera + rays[valid] * depth[valid, None]
    return Picture(points, hit[valid], None if colors is None else colors[valid].clip(0, 1))


def _spoil_depth(
    hit: np.ndarray, depth: np.ndarray, valid: np.ndarray, focal: float, noise: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`depth` is 1 at the target."""
    side = len(depth)
    # The projector stands beside the camera, and lights nothing that is hidden from there.
    way = slice(None, None, rng.choice([-1, 1]))
    from_projector = np.arange(side) - focal * rng.uniform(0, 0.11) / depth[:, way]
    lit = from_projector <= np.minimum.accumulate(from_projector[:, ::-1], 1)[:, ::-1] + 0.5
    valid = valid & lit[:, way] & (_blotches(side, 6, rng) < rng.uniform(1.8, 4))  # dark or shiny spots

    # Edges are ragged, as each pixel may report a neighbour's surface.
    ragged = rng.uniform(0.15, 0.55)
    y, x = (
        np.rint(axis + ragged * _blotches(side, 2, rng)).astype(int).clip(0, side - 1) for axis in np.indices(hit.shape)
    )
    swap = np.abs(depth[y, x] - depth) > EDGE
    hit, depth, valid = (np.where(swap, image[y, x], image) for image in (hit, depth, valid))

    # Creases are rounded off, and some cameras also put points in the air between two surfaces.
    smooth = ndimage.gaussian_filter(depth, rng.uniform(0.3, 0.9))
    flying = rng.random(depth.shape) < (rng.uniform(0, 0.3) if rng.random() < 0.25 else 0)
    depth = np.where(np.abs(smooth - depth) < np.where(flying, 2 * EDGE, EDGE / 4), smooth, depth)

    errors = 0.35 * rng.standard_normal(depth.shape) + 0.5 * _blotches(side, 3, rng) + 0.7 * _blotches(side, 50, rng)
    step = noise * rng.uniform(0.3, 2)  # disparity comes in whole steps, which grow with the square of the depth
    return hit, 1 / (np.rint((1 / depth + noise * errors) / step) * step).clip(1e-3), valid


def _light(colors: np.ndarray, normals: np.ndarray, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lamp = rng.normal(size=3) * (0.6, 0.6, 0.2) + (0, 0, 1)
    direct = rng.uniform(0.2, 0.65)
    shade = 1 - direct + direct * (normals @ (lamp / np.linalg.norm(lamp))).clip(0)
    sunken = ((depth - ndimage.uniform_filter(depth, 13)) / 0.03).clip(
        0, 1
    )  # what lies behind its surroundings is darker
    shade *= (1 - rng.uniform(0, 0.45) * sunken) * (1 + 0.06 * _blotches(len(depth), 40, rng))
    return colors * (shade[..., None] * rng.uniform(0.8, 1.25) * rng.uniform(0.93, 1.07, 3)).astype(np.float32)


def _spoil_colors(colors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The colour camera is another one: blurred, paler, and never quite in register."""
    colors = np.roll(colors, np.rint(rng.normal(0, 0.7, 2)).astype(int), (0, 1))
    colors = ndimage.gaussian_filter(colors, (blur := rng.uniform(0.2, 0.7), blur, 0))
    colors += rng.uniform(0, 0.5) * (colors @ np.full((3, 1), 1 / 3, np.float32) - colors)
    return colors + rng.uniform(0.003, 0.015) * rng.standard_normal(colors.shape, np.float32)


def _blotches(side: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """[side, side]: noise of a deviation near 1 that is smooth over `width` pixels."""
    places = np.arange(side) / width
    coarse, first, share = rng.standard_normal((side // width + 2,) * 2), places.astype(int), places % 1
    for _ in range(2):
        coarse = (coarse[first] * (1 - share[:, None]) + coarse[first + 1] * share[:, None]).T
    return 1.4 * coarse
