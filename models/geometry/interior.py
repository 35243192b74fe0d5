"""The solid that any mesh stands for, also one with holes, turned faces or overlapping pieces."""

from typing import NamedTuple

import numpy as np

from .bvh import build_tree, nearest, sphere_directions
from .raster import rasterise
from .triangles import Mesh, face_normals, is_watertight

DIRECTIONS = 26
PIXELS = 128
WITNESSES = 2  # directions that must see a point; one may be deceived at an outline
LOWEST_VIEW = -0.2  # the sine of the elevation. Artists leave out the bottom, so an open mesh is not seen from below


class Depths(NamedTuple):
    depths: np.ndarray  # [N] below the outer surface; negative outside
    normals: np.ndarray  # [N, 3] unit, along which that is measured


def depths_in(mesh: Mesh, points: np.ndarray) -> Depths:
    """A point is outside if it can be seen from afar. y is up."""
    directions = sphere_directions(DIRECTIONS)
    if not is_watertight(mesh):
        directions = directions[directions[:, 1] > LOWEST_VIEW]
    # Stretching the box to a cube changes nothing of what hides what, and gives a flat thing pixels across.
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    sides = np.maximum(high - low, 0.1 * (high - low).max())
    cube = Mesh((mesh.vertices - (low + high) / 2) / sides, mesh.faces)
    places = (points - (low + high) / 2) / sides
    scale = (PIXELS / 2 - 2) / np.linalg.norm(cube.vertices, axis=1).max()
    normals = face_normals(cube)
    levels = np.einsum("fc,fc->f", normals, cube.vertices[cube.faces[:, 0]])

    witnesses = np.zeros(len(points), np.int64)
    exposed = np.zeros(len(mesh.faces) + 1, bool)
    for direction in directions:
        right = np.cross(direction, [0, 1, 0]) / np.hypot(direction[0], direction[2])
        axes = scale * np.stack([right, np.cross(direction, right), direction], 1)
        owners = rasterise((cube.vertices @ axes + PIXELS / 2)[cube.faces], PIXELS, reach=0.75)
        exposed[owners] = True
        column, row = (places @ axes[:, :2] + PIXELS / 2).clip(0, PIXELS - 1).astype(int).T
        face = owners[row, column]
        in_front = (np.einsum("nc,nc->n", normals[face], places) - levels[face]) * (normals @ direction)[face] > 0
        witnesses += (face < 0) | in_front

    found = nearest(build_tree(Mesh(mesh.vertices, mesh.faces[exposed[:-1]])), points)
    away = (points - found.places) / found.distances.clip(1e-12)[:, None]
    return Depths(np.where(witnesses >= WITNESSES, -found.distances, found.distances), away)
