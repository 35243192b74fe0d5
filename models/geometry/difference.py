"""How differently two meshes look: both are rendered from the same sides, and the pictures are compared."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from .bvh import sphere_directions
from .raster import draw_over, weights_at
from .texture.shading import dots, units
from .triangles import Mesh, face_normals
from .views import AMBIENT, CLAY, LAMP

VIEWS = 6
PIXELS = 160
BLUR = 1.0  # pixels: without it, an edge that moves by a hair would flip whole pixels
CLEAR_LAYERS = 4  # transparent surfaces behind each other that a pixel shows

At = Callable[[np.ndarray, np.ndarray], np.ndarray]  # faces [N], their corners' weights [N, 3] -> a value for each


class Shown(NamedTuple):
    """A mesh and its look. Without one it is opaque clay, shaded flat."""

    mesh: Mesh
    color_at: At | None = None  # [N, 3]
    normal_at: At | None = None  # [N, 3] unit
    alpha_at: At | None = None  # [N]
    clear: np.ndarray | None = None  # [F] the faces whose alpha counts


class Difference(NamedTuple):
    """Over the pixels that either covers. 0 is the same, and 1 is black against white."""

    picture: float  # root mean square of the lit pictures, before a white background
    outline: float  # the share that only one covers
    shading: float  # the mean angle between the normals where both do, in degrees
    color: float | None  # root mean square of the unlit colours there; None unless both have colour


class Picture(NamedTuple):
    """[P, ...] for all pixels. Colours and normals are multiplied by alpha."""

    alpha: np.ndarray
    colors: np.ndarray
    normals: np.ndarray  # in the camera's frame, on its side of the surface
    lit: np.ndarray  # before white


def difference(one: Shown, other: Shown) -> Difference:
    """The views frame `other`."""
    has_color = one.color_at is not None and other.color_at is not None
    if not has_color:
        one, other = one._replace(color_at=None), other._replace(color_at=None)
    corners = other.mesh.vertices[other.mesh.faces.ravel()]
    centre = (corners.min(0) + corners.max(0)) / 2
    sums = np.zeros(6)
    for towards in sphere_directions(VIEWS):
        right = units(np.cross([0.1, 1.0, 0.2], towards))
        axes = np.stack([right, np.cross(right, towards), towards], 1)
        # Each view is filled, so that a long thin thing gets as many pixels as it can.
        flat = (other.mesh.vertices - centre) @ axes[:, :2]
        reach = 1.03 * np.abs(flat[other.mesh.faces.ravel()]).max()
        first, second = (render(shown, centre, axes * PIXELS / 2 / reach, PIXELS) for shown in (one, other))
        both = np.flatnonzero(np.minimum(first.alpha, second.alpha) > 0.5)
        cosines = dots(units(first.normals[both]), units(second.normals[both]))
        colors = np.zeros_like(first.colors)
        colors[both] = np.subtract(*(picture.colors[both] / picture.alpha[both, None] for picture in (first, second)))
        sums += [
            np.maximum(first.alpha, second.alpha).sum(),
            _blurred_squares(first.lit - second.lit),
            np.abs(first.alpha - second.alpha).sum(),
            len(both),
            np.degrees(np.arccos(cosines.clip(-1, 1))).sum(),
            _blurred_squares(colors),
        ]
    squares, outline = sums[1:3] / max(sums[0], 1)
    angle, color_squares = sums[4:] / max(sums[3], 1)
    return Difference(
        float(squares**0.5), float(outline), float(angle), float(color_squares**0.5) if has_color else None
    )


def _blurred_squares(differences: np.ndarray) -> float:
    """[P, 3] -> the sum over the pixels, and the mean over the channels."""
    return np.square(gaussian_filter(differences.reshape(PIXELS, PIXELS, 3), (BLUR, BLUR, 0))).sum() / 3


def render(shown: Shown, centre: np.ndarray, axes: np.ndarray, size: int) -> Picture:
    """Orthographic, with `centre` in the middle. `axes` [3, 3] take an offset from it to pixels, from the right."""
    corners = ((shown.mesh.vertices - centre) @ axes + (size / 2, size / 2, 0)).take(shown.mesh.faces, 0)
    clear = np.zeros(len(corners), bool) if shown.clear is None else shown.clear
    floor = np.full((size, size), -np.inf, np.float32)
    layers = [_owners(floor, corners, ~clear, None)]
    ceiling = np.full((size, size), np.inf, np.float32)
    for _ in range(CLEAR_LAYERS if clear.any() else 0):
        heights = floor - np.float32(1e-2)  # a decal may lie right on its surface
        layers.insert(-1, _owners(heights, corners, clear, ceiling))
        ceiling = np.where(layers[-2].reshape(size, size) >= 0, heights - np.float32(1e-3), -np.inf).astype(np.float32)

    picture = Picture(np.zeros(size**2), *np.zeros((3, size**2, 3)))
    turn = axes / np.linalg.norm(axes, axis=0)
    for owners in layers:  # from the front
        pixels = np.flatnonzero((owners >= 0) & (picture.alpha < 0.99))
        if not len(pixels):
            continue
        faces = owners[pixels]
        places = np.stack([pixels % size, pixels // size], 1) + 0.5
        used, rows = np.unique(faces, return_inverse=True)
        weights = weights_at(corners[used], rows, places)
        flat = units(face_normals(Mesh(shown.mesh.vertices, shown.mesh.faces[used])) @ turn)[rows]
        normals = flat if shown.normal_at is None else shown.normal_at(faces, weights) @ turn
        normals = normals * np.where((flat[:, 2] < 0) != (dots(normals, flat) < 0), -1, 1)[:, None]
        colors = CLAY if shown.color_at is None else shown.color_at(faces, weights)
        shares = 1 - picture.alpha[pixels, None]
        if shown.alpha_at is not None and owners is not layers[-1]:
            shares *= shown.alpha_at(faces, weights)[:, None]
        picture.alpha[pixels] += shares[:, 0]
        picture.colors[pixels] += shares * colors
        picture.normals[pixels] += shares * normals
        picture.lit[pixels] += shares * colors * (AMBIENT + (1 - AMBIENT) * (normals @ LAMP).clip(0, 1))[:, None]
    picture.lit[:] += 1 - picture.alpha[:, None]
    return picture


def _owners(heights: np.ndarray, corners: np.ndarray, chosen: np.ndarray, ceiling: np.ndarray | None) -> np.ndarray:
    """[P]: the highest of the `chosen` [F] faces between `heights` and `ceiling`, or -1."""
    drawn = draw_over(heights, corners if chosen.all() else corners[chosen], ceiling=ceiling)
    return np.append(np.flatnonzero(chosen), -1)[drawn.ravel()]
