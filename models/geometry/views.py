"""Shaded orthographic pictures of a mesh or a cloud with y up, without OpenGL."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from .raster import interpolate, rasterise, rasterise_points, weights_at
from .triangles import Mesh, face_normals

CLAY = np.array([0.72, 0.76, 0.84])
INK = np.array([0.1, 0.13, 0.2])
# Stored image models and aligned classifiers learned from pictures with this light and framing.
LAMP = np.array([-0.35, -0.55, 0.76])  # in the camera's frame: from the upper left, in front
AMBIENT = 0.35
FILL = 0.96  # of the picture's side, by the ball that it shows

ColorAt = Callable[[np.ndarray, np.ndarray], np.ndarray]  # faces [N], their corners' weights [N, 3] -> [N, 3]


class Shading(Protocol):
    def normal_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray: ...


def camera_axes(azimuth: float, elevation: float) -> np.ndarray:
    """[3, 3], applied from the right: x to the right, y down, and z towards a viewer at these angles in degrees."""
    a, e = np.radians([azimuth, elevation])
    towards = [np.cos(e) * np.sin(a), np.sin(e), np.cos(e) * np.cos(a)]
    right = [np.cos(a), 0, -np.sin(a)]
    return np.array([right, np.cross(right, towards), towards]).T


class Camera:
    """Shows the ball of `radius` about the origin as uint8 [size, size, 3] on white, or as RGBA if `transparent`."""

    def __init__(self, axes: np.ndarray, radius: float, size: int, transparent: bool = False) -> None:
        self.axes = axes
        self.size = size
        self.scale = FILL / 2 * size / radius
        self.transparent = transparent

    def mesh(
        self,
        mesh: Mesh,
        colors: np.ndarray | ColorAt | None = None,
        maps: Shading | None = None,
        wires: bool = False,
        polygons: list[list[int]] | None = None,
    ) -> np.ndarray:
        """`colors` may be one a vertex. Without `maps` the faces are flat. `wires` follow the `polygons`."""
        corners = self._pixels(mesh.vertices)[mesh.faces]
        owners = rasterise(corners, self.size)
        rows, columns = np.nonzero(owners >= 0)
        faces = owners[rows, columns]
        weights = weights_at(corners, faces, np.stack([columns, rows], 1) + 0.5)
        normals = face_normals(mesh)[faces] if maps is None else maps.normal_at(faces, weights)
        if colors is None or not len(faces):
            colors = CLAY
        elif callable(colors):
            colors = colors(faces, weights)
        else:
            colors = interpolate(colors[mesh.faces], faces, weights)
        colors = colors * self._light(normals)[:, None]
        if wires:
            ink = 0.8 * (
                1 - 1.2 * _pixels_from_edge(corners, faces, weights, _diagonals(mesh, polygons))[:, None]
            ).clip(0, 1)
            colors = colors * (1 - ink) + INK * ink
        return self._picture(owners >= 0, colors)

    def cloud(self, points: np.ndarray, colors: np.ndarray | None, largest: int = 3) -> np.ndarray:
        """Each point is a square of at most `largest` pixels a side, and dimmer with distance."""
        stride = len(points) // (2 * self.size**2) + 1
        pixels = self._pixels(points[::stride])
        nearness = pixels[:, 2:] / (FILL / 2 * self.size)  # -1..1
        shaded = CLAY * (0.7 + 0.3 * nearness) if colors is None else colors[::stride] * (0.9 + 0.1 * nearness)
        dot = int(np.clip(round(self.size / len(pixels) ** 0.5), 1, largest))
        owners = rasterise_points(pixels, (self.size, self.size), dot)
        return self._picture(owners >= 0, shaded[owners[owners >= 0]])

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return points @ self.axes * self.scale + (self.size / 2, self.size / 2, 0)

    def _light(self, normals: np.ndarray) -> np.ndarray:
        """Both sides of a face are lit alike."""
        normals = normals @ self.axes
        cosines = np.sign(normals[:, 2]) * (normals @ LAMP) / np.linalg.norm(normals, axis=1).clip(1e-300)
        return AMBIENT + (1 - AMBIENT) * cosines.clip(0, 1)

    def _picture(self, covered: np.ndarray, colors: np.ndarray) -> np.ndarray:
        picture = np.full((self.size, self.size, 3), 0 if self.transparent else 255, np.uint8)
        picture[covered] = colors.clip(0, 1) * 255
        return np.dstack([picture, covered * np.uint8(255)]) if self.transparent else picture


def _diagonals(mesh: Mesh, polygons: list[list[int]] | None) -> np.ndarray:
    """[F, 3]: whether the side opposite each corner lies inside a polygon."""
    count = len(mesh.vertices)
    inner = [a * count + b for ids in polygons or [] for far in ids[2:-1] for a, b in ((ids[0], far), (far, ids[0]))]
    return np.isin(np.roll(mesh.faces, 1, 1) * count + np.roll(mesh.faces, -1, 1), inner)


def _pixels_from_edge(corners: np.ndarray, faces: np.ndarray, weights: np.ndarray, left_out: np.ndarray) -> np.ndarray:
    """A corner's weight times its height over the opposite side is the distance to that side."""
    flat = corners * (1, 1, 0)
    areas = np.linalg.norm(np.cross(flat[:, 1] - flat[:, 0], flat[:, 2] - flat[:, 0]), axis=1)
    sides = np.linalg.norm(np.roll(flat, 1, 1) - np.roll(flat, -1, 1), axis=2).clip(1e-9)
    return np.where(left_out[faces], np.inf, weights * (areas[:, None] / sides)[faces]).min(1)
