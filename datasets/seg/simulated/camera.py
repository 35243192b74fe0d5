"""One view of a scene: the simulated depth camera's points, with the colours of a camera beside it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tercet.datasets.scanner import EDGE, FAR, Sensor, blotches, measure_depth
from tercet.models.geometry.camera import Pinhole, View
from tercet.models.geometry.triangles import Mesh

from .paint import Coat, paint

RANGE = 3.0  # times the distance to its subject: beyond, a simulated image has too few pixels for a surface


class Stage(NamedTuple):
    """All meshes of a scene as one."""

    mesh: Mesh
    first_faces: np.ndarray  # [meshes + 1]
    coats: list[Coat] | None  # one a mesh, if the scene has colour
    dullness: np.ndarray  # [meshes] a mesh returns no depth where noise of deviation 1 is under this

    def owners(self, faces: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.first_faces, faces, side="right") - 1


class Picture(NamedTuple):
    points: np.ndarray  # [N, 3]
    faces: np.ndarray  # [N] that each point stands for
    colors: np.ndarray | None  # [N, 3]


def take_picture(
    stage: Stage, pinhole: Pinhole, distance: float, sensor: Sensor, raw: bool, rng: np.random.Generator
) -> Picture:
    """`distance` is that to its subject. A `raw` frame has the faults that tidying a scan would mend."""
    view = pinhole.look(stage.mesh)
    depth, hit = measure_depth(view, sensor, distance, rng)
    true_depth = np.minimum(view.depth / distance, FAR)
    valid = hit >= 0
    if raw:
        valid &= true_depth < RANGE
        valid &= blotches(hit.shape, 20, rng) > stage.dullness[stage.owners(hit)]
        if rng.random() < 0.5:  # many cameras give up on the pixels at a step in depth
            steps = ndimage.maximum_filter(true_depth, 2) - ndimage.minimum_filter(true_depth, 2)
            valid &= steps < EDGE * rng.uniform(1, 3) * true_depth
    colors = None
    if stage.coats is not None:
        colors = _light(_true_colors(stage, pinhole, view, valid), view.normals, true_depth, rng)
        if sensor != Sensor():
            colors = _spoil_colors(colors, 1.4 if raw else 0.7, rng)
        colors = colors[valid].clip(0, 1)
    return Picture(pinhole.unproject(depth)[valid], hit[valid], colors)


def _true_colors(stage: Stage, pinhole: Pinhole, view: View, valid: np.ndarray) -> np.ndarray:
    """[H, W, 3]."""
    faces = view.faces.ravel()
    owners = stage.owners(faces)
    places = pinhole.unproject(np.where(view.faces >= 0, view.depth, 0)).reshape(-1, 3)
    is_textured = np.array([*(coat.appearance is not None for coat in stage.coats or []), False])
    weights = pinhole.corner_weights(stage.mesh, np.where(is_textured[owners], faces, -1).reshape(valid.shape))
    weights = weights.reshape(-1, 3)
    colors = np.full((len(faces), 3), 0.3, np.float32)
    for number, coat in enumerate(stage.coats or []):
        if len(rows := np.flatnonzero(owners == number)):
            colors[rows] = paint(coat, faces[rows] - stage.first_faces[number], weights[rows], places[rows])
    return colors.reshape(*valid.shape, 3)


def _light(colors: np.ndarray, normals: np.ndarray, depth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lamp = rng.normal(size=3) * (0.6, 0.6, 0.2) + (0, 0, 1)
    direct = rng.uniform(0.2, 0.65)
    shade = 1 - direct + direct * (normals @ (lamp / np.linalg.norm(lamp))).clip(0)
    sunken = ((depth - ndimage.uniform_filter(depth, 13)) / 0.03).clip(0, 1)  # behind its surroundings, so darker
    shade *= (1 - rng.uniform(0, 0.45) * sunken) * (1 + 0.06 * blotches(depth.shape, 40, rng))
    exposure = rng.uniform(0.8, 1.25) * rng.uniform(0.93, 1.07, 3)
    return colors * (shade[..., None] * exposure).astype(np.float32)


def _spoil_colors(colors: np.ndarray, misregistration: float, rng: np.random.Generator) -> np.ndarray:
    """The colour camera is another one: off by about so many pixels, blurred and paler."""
    colors = np.roll(colors, np.rint(rng.normal(0, misregistration, 2)).astype(int), (0, 1))
    blur = rng.uniform(0.2, 0.7)
    colors = ndimage.gaussian_filter(colors, (blur, blur, 0))
    colors += rng.uniform(0, 0.5) * (colors @ np.full((3, 1), 1 / 3, np.float32) - colors)
    return colors + rng.uniform(0.003, 0.015) * rng.standard_normal(colors.shape, np.float32)
