"""How much each face of an asset matters to a picture of it: how much of it is seen, and how busy its textures are."""

import numpy as np

from tercet.models.geometry.bvh import sphere_directions
from tercet.models.geometry.raster import draw_over
from tercet.models.geometry.triangles import Mesh, face_normals
from tercet.models.geometry.vectors import cross, dot, minus, plus, row, unit
from tercet.models.jit import kernel

from .surface import Surface

VIEWS = 24
PIXELS = 256
HIDDEN = 0.03  # the weight of a face that no view shows: a door may open, and a camera may go inside
STEP = 0.006  # in the unit cube: how far a texture typically slides when its mesh loses most of its faces
UV_STEPS = (1e-3, 0.05)  # the least and the most that this is taken to be in texture coordinates
PROBES = 20_000  # places at which the textures are compared
CONTRAST = 0.03  # the squared difference of two unrelated colours in a picture, which is the unit of all costs
# What a squared change of each channel does to a picture, beside one of the base colour.
EFFECTS = {"color": 0.6, "alpha": 0.1, "emission": 1.0, "rough_metal": 0.1, "normal": 0.05}


def visibility(mesh: Mesh, opaque: np.ndarray) -> np.ndarray:
    """[F], from HIDDEN to about 1 for a face that is in plain view. `mesh` lies in the unit cube."""
    radius = np.linalg.norm(mesh.vertices, axis=1).max()
    normals = face_normals(mesh)
    by_middle = np.zeros(len(normals))
    pixels = np.zeros(len(normals))
    hiding = mesh.faces[opaque]
    for towards in sphere_directions(VIEWS):
        right = np.cross(towards, np.eye(3)[np.abs(towards).argmin()])
        right /= np.linalg.norm(right)
        places = (mesh.vertices @ np.stack([right, np.cross(towards, right), towards], 1) / radius + 1) * PIXELS / 2
        heights = np.full((PIXELS, PIXELS), -np.inf, np.float32)
        owners = draw_over(heights, places.take(hiding, 0))
        pixels[opaque] += np.bincount(owners[owners >= 0], minlength=len(hiding))
        _add_seen(places, mesh.faces, heights, by_middle)
    # A face's middle says little of a large face, and its pixels say little of a small one.
    in_pixels = np.linalg.norm(normals, axis=1) / 2 * (PIXELS / 2 / radius) ** 2
    seen = np.where((in_pixels > 4) & opaque, pixels / in_pixels.clip(1), by_middle)
    return HIDDEN + seen / (VIEWS / 4)


@kernel
def _add_seen(places: np.ndarray, faces: np.ndarray, heights: np.ndarray, seen: np.ndarray) -> None:
    """Adds the cosine of each face whose middle is not hidden. `places` are in pixels."""
    last = len(heights) - 1
    for face in range(len(faces)):
        a, b, c = row(places, faces[face, 0]), row(places, faces[face, 1]), row(places, faces[face, 2])
        middle = plus(plus(a, b, 1.0), c, 1.0)
        cosine = abs(dot(unit(cross(minus(b, a), minus(c, a))), (0.0, 0.0, 1.0)))
        top = heights[min(int(middle[1] / 3), last), min(int(middle[0] / 3), last)]
        if middle[2] / 3 + 0.7 / max(cosine, 0.25) >= top:  # a slanted face rises within one pixel
            seen[face] += cosine


def texture_slopes(surface: Surface, mesh: Mesh, uv: str) -> tuple[np.ndarray, np.ndarray]:
    """[F] each: the cost of a squared shift of the texture coordinates `uv`, and of one along the unit-cube `mesh`."""
    corners = np.asarray(surface.attribute(uv))[mesh.faces]
    first, second = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    areas = np.linalg.norm(face_normals(mesh), axis=1) + 1e-30
    stretches = np.sqrt(np.abs(first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / areas)
    steps = (STEP * stretches).clip(*UV_STEPS)

    rng = np.random.default_rng(0)
    faces = np.searchsorted(np.cumsum(areas), (np.arange(PROBES) + 0.5) / PROBES * areas.sum())
    weights = rng.dirichlet(np.ones(3), PROBES)
    angles = rng.uniform(0, 2 * np.pi, PROBES)
    shifts = steps[faces, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    changes = np.zeros(PROBES)
    for name, effect in EFFECTS.items():
        uses = np.array([name in look.layers and look.layers[name].uv == uv for look in surface.looks])
        rows = np.flatnonzero(uses[surface.face_looks[faces]])
        here, beside = (surface.channel_at(name, faces[rows], weights[rows], shift) for shift in (None, shifts[rows]))
        changes[rows] += effect / CONTRAST * np.square(here - beside).mean(1)

    # A face with few probes takes after its material.
    looks = surface.face_looks
    usual = np.bincount(looks[faces], changes, len(surface.looks)) / np.bincount(
        looks[faces], None, len(surface.looks)
    ).clip(1)
    own = (np.bincount(faces, changes, len(areas)) + usual[looks]) / (np.bincount(faces, None, len(areas)) + 1)
    return own / steps**2, own / STEP**2
