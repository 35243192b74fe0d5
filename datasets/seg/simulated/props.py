"""One mesh, made ready to be put into many scenes: light, centred, and with the poses in which it rests."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from tercet.datasets.io import Geometry, turn_up
from tercet.datasets.io.materials import Appearance, Material, Texture
from tercet.models.geometry.resting import resting_poses
from tercet.models.geometry.triangles import sample_surface

MOST_FACES = 4000  # above this, vertices closer than a scan's points are merged
CELLS = 40  # along the longest side, for that
TEXTURE_SIDE = 256
OUTLINE_POINTS = 400


@dataclass
class Prop:
    """z is up, the centre of the surface is the origin, and the longest side is 1."""

    name: str
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    appearance: Appearance | None
    outline: np.ndarray  # [K, 3] points on the surface, the outermost among them, for collisions
    downs: np.ndarray  # [R, 3] the directions that point down when it rests
    chances: np.ndarray  # [R] of coming to rest so, from a random turn
    centre: np.ndarray  # [3] in the file's coordinates, turned z-up
    size: float  # the longest side, in the file's unit


def make_prop(name: str, geometry: Geometry, up: str) -> Prop:
    assert geometry.faces is not None
    used, faces = np.unique(geometry.faces, return_inverse=True)
    vertices, faces = turn_up(geometry.points[used], up, "z"), faces.reshape(-1, 3)
    samples = sample_surface(vertices, faces, 4 * OUTLINE_POINTS, np.random.default_rng(0))[0]
    centre, size = samples.mean(0), float(np.ptp(vertices, axis=0).max())
    vertices, samples, kept = (vertices - centre) / size, (samples - centre) / size, np.arange(len(faces))
    if len(faces) > MOST_FACES:
        vertices, faces, kept = _coarsen(vertices, faces)
    appearance = _light_appearance(geometry, kept)
    directions = np.random.default_rng(0).normal(size=(3, OUTLINE_POINTS // 4))
    outline = np.concatenate([vertices[np.unique((vertices @ directions).argmax(0))], samples[:OUTLINE_POINTS]])
    return Prop(name, vertices, faces, appearance, outline, *resting_poses(vertices), centre, size)


def _coarsen(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the vertices of each cell. Also returns the rows of the faces that survive."""
    cells = np.floor(vertices * CELLS).astype(np.int64) @ (4 * CELLS) ** np.arange(3)
    _, merged, counts = np.unique(cells, return_inverse=True, return_counts=True)
    faces = merged[faces]
    kept = np.flatnonzero((faces != np.roll(faces, 1, 1)).all(1))
    return np.stack([np.bincount(merged, axis) / counts for axis in vertices.T], 1), faces[kept], kept


def _light_appearance(geometry: Geometry, kept: np.ndarray) -> Appearance | None:
    look, faces = geometry.appearance, geometry.faces
    assert faces is not None
    if look is not None and look.has_color:
        materials = [_shrink(material) for material in look.materials]
        tints = None if look.tints is None else look.tints[kept]
        return Appearance(materials, look.face_materials[kept], look.uvs[kept], tints)
    if geometry.colors is None:
        return None
    no_uvs = np.zeros((len(kept), 3, 2), np.float32)
    return Appearance([Material()], np.zeros(len(kept), np.int64), no_uvs, geometry.colors[faces[kept]])


def _shrink(material: Material) -> Material:
    small = None
    if material.texture is not None and (pixels := material.texture.pixels) is not None:
        step = -(-max(pixels.shape) // TEXTURE_SIDE)
        small = Texture.of_pixels(material.texture.name, pixels[::step, ::step].copy())
    return Material(material.color, small, material.wrap, material.emission and _shrink(material.emission))


def blockiness(prop: Prop) -> float:
    """1 for a box, about 0.6 for a can, and near 0 for what is round, hollow or intricate: how well it stacks."""
    hull = ConvexHull(np.concatenate([prop.vertices, 1e-2 * np.eye(3), -1e-2 * np.eye(3)]), qhull_options="QJ")
    depths = -(prop.outline[-OUTLINE_POINTS:] @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
    down = prop.downs[prop.chances.argmax()]
    u, v = np.linalg.svd(down[None])[2][1:]
    angles, corners = np.radians(np.arange(0, 180, 5))[:, None], hull.points[hull.vertices]
    widths = np.ptp((np.cos(angles) * u + np.sin(angles) * v) @ corners.T, axis=1)
    box = (widths[:18] * widths[18:]).min() * (height := np.ptp(corners @ down))
    return float(((depths < 0.02).mean() * hull.volume / box) ** 2 * min(height / 0.15, 1) ** 2)
