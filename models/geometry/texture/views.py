"""Orthographic views of a mesh or a cloud in the unit cube, with y up."""

import numpy as np

from tercet.models.geometry.triangles import Mesh, face_normals

from .bake import Maps
from .raster import interpolate, rasterise, weights_at
from .shading import dots, units
from .sources import ColorAt

CLAY, INK = np.array([0.72, 0.76, 0.84]), np.array([0.1, 0.13, 0.2])
LAMP = units(np.array([-0.35, 0.55, 0.76]))  # in the camera's frame


def camera_axes(azimuth: float, elevation: float) -> np.ndarray:
    """[3, 3], applied from the right: x to the right, y down, and z towards a viewer at these angles in degrees."""
    a, e = np.radians([azimuth, elevation])
    towards, right = [np.cos(e) * np.sin(a), np.sin(e), np.cos(e) * np.cos(a)], [np.cos(a), 0, -np.sin(a)]
    return np.array([right, np.cross(right, towards), towards]).T


class Camera:
    """Shows the ball of `radius` about the origin in a square of `size` pixels."""

    def __init__(self, axes: np.ndarray, radius: float, size: int) -> None:
        self.axes, self.size, self.scale = axes, size, 0.49 * size / radius

    def mesh(
        self, mesh: Mesh, colors: np.ndarray | ColorAt | None = None, maps: Maps | None = None, wires: bool = False
    ) -> np.ndarray:
        """uint8 [size, size, 3]. `colors` may be one a vertex. Without `maps` the faces are flat."""
        corners = self._pixels(mesh.vertices)[mesh.faces]
        owners = rasterise(corners, self.size)
        rows, columns = np.nonzero(owners >= 0)
        faces = owners[rows, columns]
        weights = weights_at(corners, faces, np.stack([columns, rows], 1) + 0.5)
        normals = units(face_normals(mesh))[faces] if maps is None else maps.normal_at(faces, weights)
        if colors is None or not len(faces):
            colors = CLAY
        else:
            colors = colors(faces, weights) if callable(colors) else interpolate(colors[mesh.faces], faces, weights)
        colors = self._lit(colors, normals)
        if wires:
            flat = np.pad(corners[..., :2], ((0, 0), (0, 0), (0, 1)))
            areas = np.linalg.norm(np.cross(flat[:, 1] - flat[:, 0], flat[:, 2] - flat[:, 0]), axis=1)
            sides = np.linalg.norm(np.roll(flat, 1, 1) - np.roll(flat, -1, 1), axis=2).clip(1e-9)
            ink = 0.8 * (1 - 1.2 * (weights * (areas[:, None] / sides)[faces]).min(1, keepdims=True)).clip(0, 1)
            colors = colors * (1 - ink) + INK * ink
        return self._picture(rows, columns, colors)

    def cloud(self, points: np.ndarray, colors: np.ndarray | None, largest: int = 3) -> np.ndarray:
        """Each point is a square of at most `largest` pixels a side."""
        stride = len(points) // (2 * self.size**2) + 1
        pixels = self._pixels(points[::stride])
        depth = pixels[:, 2:] / self.size
        shaded = CLAY * (0.7 + 0.6 * depth) if colors is None else colors[::stride] * (0.9 + 0.2 * depth)
        dot, order = int(np.clip(round(1.2 * self.size / len(pixels) ** 0.5), 1, largest)), np.argsort(pixels[:, 2])
        cells = (pixels[order, None, :2] + np.argwhere(np.ones((dot, dot))) - dot // 2).reshape(-1, 2)
        inside = ((cells >= 0) & (cells < self.size)).all(1)
        columns, rows = cells[inside].astype(int).T
        return self._picture(rows, columns, shaded[order].repeat(dot * dot, 0)[inside])

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        return points @ self.axes * self.scale + (self.size / 2, self.size / 2, 0)

    def _lit(self, colors: np.ndarray, normals: np.ndarray) -> np.ndarray:
        return colors * (0.45 + 0.6 * np.abs(dots(normals @ self.axes, LAMP * (1, -1, 1))))[:, None]

    def _picture(self, rows: np.ndarray, columns: np.ndarray, colors: np.ndarray) -> np.ndarray:
        picture = np.full((self.size, self.size, 3), 255, np.uint8)
        picture[rows, columns] = colors.clip(0, 1) * 255
        return picture
