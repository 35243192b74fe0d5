"""One view of a scene: the simulated depth camera's points, with the colours of a camera beside it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tercet.datasets.scanner import MOST_PIXELS, Sensor, blotches, measure_depth, structured_light
from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.triangles import Mesh

# Faces [n], their corners' weights [n, 3] and places [n, 3] -> colours [n, 3].
Paint = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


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
    mesh = Mesh(vertices, faces)
    distance = float(np.linalg.norm(target - camera))
    side = min(int(2 * radius / pixel) + 2, MOST_PIXELS)
    pinhole = Pinhole.looking_at(camera, target, side / 2 * distance / radius, (side, side), up="z")
    view = pinhole.look(mesh)
    sensor = structured_light(noise * rng.uniform(0.2, 1), rng) if noise else Sensor()
    depth, hit = measure_depth(view, sensor, distance, rng)
    valid = hit >= 0
    colors = None
    if paint is not None:
        true_depth = np.where(view.faces >= 0, view.depth, 4 * distance)
        places = pinhole.unproject(true_depth).reshape(-1, 3)
        colors = paint(view.faces.ravel(), pinhole.corner_weights(mesh, view.faces).reshape(-1, 3), places)
        colors = _light(colors.reshape(side, side, 3), view.normals, true_depth / distance, rng)
        colors = (_spoil_colors(colors, rng) if noise else colors)[valid].clip(0, 1)
    return Picture(pinhole.unproject(depth)[valid], hit[valid], colors)


def _light(colors: np.ndarray, normals: np.ndarray, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lamp = rng.normal(size=3) * (0.6, 0.6, 0.2) + (0, 0, 1)
    direct = rng.uniform(0.2, 0.65)
    shade = 1 - direct + direct * (normals @ (lamp / np.linalg.norm(lamp))).clip(0)
    sunken = ((depth - ndimage.uniform_filter(depth, 13)) / 0.03).clip(
        0, 1
    )  # what lies behind its surroundings is darker
    shade *= (1 - rng.uniform(0, 0.45) * sunken) * (1 + 0.06 * blotches(depth.shape, 40, rng))
    return colors * (shade[..., None] * rng.uniform(0.8, 1.25) * rng.uniform(0.93, 1.07, 3)).astype(np.float32)


def _spoil_colors(colors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The colour camera is another one: blurred, paler, and never quite in register."""
    colors = np.roll(colors, np.rint(rng.normal(0, 0.7, 2)).astype(int), (0, 1))
    colors = ndimage.gaussian_filter(colors, (blur := rng.uniform(0.2, 0.7), blur, 0))
    colors += rng.uniform(0, 0.5) * (colors @ np.full((3, 1), 1 / 3, np.float32) - colors)
    return colors + rng.uniform(0.003, 0.015) * rng.standard_normal(colors.shape, np.float32)
