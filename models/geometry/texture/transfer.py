"""Texture any mesh from the mesh, cloud or photograph that it stands for, in their own coordinates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.parts.surface import Surface
from tercet.models.geometry.triangles import Mesh, has_surface

from .bake import Maps, bake
from .layers import AssetSource
from .photo import PhotoSource
from .sources import CloudSource, ColorAt, MeshSource, Source

LEAST_SIZE, MOST_SIZE = 64, 8192


@dataclass
class Original:
    """A cloud or a mesh. `colors` are one a point, as floats in 0..1 or uint8, or a mesh's `color_at`."""

    points: np.ndarray
    normals: np.ndarray | None = None
    faces: np.ndarray | None = None
    colors: np.ndarray | ColorAt | None = None

    def __post_init__(self) -> None:
        self.points = np.asarray(self.points, np.float64)
        self.faces = None if self.faces is None else np.asarray(self.faces, np.int64)
        self.normals = None if self.normals is None else np.asarray(self.normals, np.float64)
        if self.normals is not None and self.normals.shape != self.points.shape:
            raise UserError(
                f"normals must have the points' shape {list(self.points.shape)}, not {list(self.normals.shape)}"
            )
        if callable(self.colors) and self.faces is None:
            raise UserError("a cloud's colors must be an array; a function of faces and weights needs faces")
        if self.colors is not None and not callable(self.colors):
            colors = np.asarray(self.colors)
            if colors.shape not in ((len(self.points), 3), (len(self.points), 4)):
                raise UserError(f"colors must have shape [{len(self.points)}, 3], not {list(colors.shape)}")
            self.colors = colors[:, :3] / np.float32(255 if colors.dtype == np.uint8 else 1)
            if not (self.colors.min() > -0.01 and self.colors.max() < 1.01):
                raise UserError("colors must be floats in 0..1, or uint8")


@dataclass
class Photo:
    pixels: np.ndarray  # uint8 [H, W, 4], cropped to the object, which is opaque
    up: str = "y"  # of the mesh


def check_size(size: int, name: str) -> None:
    if not LEAST_SIZE <= size <= MOST_SIZE:
        raise UserError(f"{name} is {size}, but an atlas has {LEAST_SIZE} to {MOST_SIZE} pixels a side; try 1024")


def texture_mesh(
    mesh: Mesh, given: Original | Photo | Surface, size: int, tick: Callable[[float], None] = lambda share: None
) -> Maps:
    """Unwrap `mesh`, and bake atlases of `size` pixels a side. `tick` is told often which share is done."""
    check_size(size, "the texture's size")
    if not has_surface(mesh):
        raise UserError("the mesh has no surface to put a texture on")
    corners = np.asarray(mesh.vertices, np.float64)[mesh.faces]
    centre, scale = (corners.min((0, 1)) + corners.max((0, 1))) / 2, 2 / np.ptp(corners, axis=(0, 1)).max()
    mesh = Mesh((mesh.vertices - centre) * scale, np.asarray(mesh.faces, np.int64))
    source: Source
    if isinstance(given, Photo):
        turn = turn_up(np.eye(3), given.up, "y")
        photo = PhotoSource(given.pixels, Mesh(mesh.vertices @ turn, mesh.faces))
        return bake(mesh, lambda places, sides: photo(places @ turn, sides @ turn), size, tick)
    if isinstance(given, Surface):
        return bake(mesh, AssetSource(given, (given.mesh.vertices - centre) * scale, mesh), size, tick)
    points = (given.points - centre) * scale
    if given.faces is None:
        source = CloudSource(
            points, given.normals, None if given.colors is None else np.asarray(given.colors), mesh, size**2
        )
    else:
        source = MeshSource(Mesh(points, given.faces), given.normals, given.colors, mesh)
    return bake(mesh, source, size, tick)
