"""A simulated depth scanner: what some cameras see of a mesh, with noise along each ray and stray returns."""

from dataclasses import dataclass

import numpy as np

from tercet.common.errors import DataError
from tercet.models.jit import jit

GRAZING = 0.1  # the cosine under which a surface returns no depth
MOST_PIXELS = 2048  # on a side of a depth image


@dataclass
class Scan:
    """Rows are in random order. Only `points` is what a real scanner gives; the rest is for scoring and colouring."""

    points: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3] of the true surface, on the side that the camera saw; random for a stray
    faces: np.ndarray  # [N] the face that each ray hit; -1 for a stray
    weights: np.ndarray  # [N, 3] of that face's corners, where it was hit
    views: np.ndarray  # [N] the camera of each point
    cameras: np.ndarray  # [views, 3]


def cameras_around(
    vertices: np.ndarray, views: int, rng: np.random.Generator, elevations: tuple[float, float] = (10.0, 60.0)
) -> np.ndarray:
    """[views, 3]: evenly round the y axis and two diagonals away, with elevations (degrees) spread over a range."""
    low, high = vertices.min(0), vertices.max(0)
    azimuth = 2 * np.pi * (rng.random() + np.arange(views) / views)
    rise = np.radians(np.interp((rng.random() + 0.382 * np.arange(views)) % 1, [0, 1], elevations))
    directions = np.stack([np.cos(rise) * np.sin(azimuth), np.sin(rise), np.cos(rise) * np.cos(azimuth)], 1)
    return (low + high) / 2 + 2 * np.linalg.norm(high - low) * directions


def scan_mesh(
    vertices: np.ndarray,
    faces: np.ndarray,
    rng: np.random.Generator,
    count: int = 30_000,
    views: int | np.ndarray = 8,
    noise: float = 0.002,
    strays: float = 0.005,
) -> Scan:
    """`count` points of a mesh with y up. `noise` is a share of its diagonal, and `strays` a share of the points.

    `views` is a number of cameras around and above, or their places [views, 3], from which the whole mesh lies ahead.
    """
    used = vertices[np.unique(faces)].astype(np.float64)
    low, high = used.min(0), used.max(0)
    diagonal, corners = np.linalg.norm(high - low), vertices[faces].astype(np.float64)
    cameras = cameras_around(used, views, rng) if isinstance(views, int) else np.asarray(views, np.float64)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    astray, pixels = round(strays * count), 128
    while True:  # a slim shape fills few pixels, so the cameras get more
        seen = [_look(vertices, faces, camera, (low + high) / 2, diagonal / 2, pixels) for camera in cameras]
        hit, weights = (np.concatenate(part) for part in zip(*seen, strict=True))
        view = np.repeat(np.arange(len(cameras)), [len(part) for part, _ in seen])
        points = np.einsum("nk,nkc->nc", weights, corners[hit])
        rays = points - cameras[view]
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        facing = (rays * normals[hit]).sum(1)
        returned = np.flatnonzero(np.abs(facing) > GRAZING)
        if len(returned) >= count - astray or pixels == MOST_PIXELS:
            break
        pixels = min(int(1.05 * pixels * (count / max(len(returned), 1)) ** 0.5) + 1, MOST_PIXELS)
    if len(returned) == 0:
        raise DataError("the scanner sees nothing of this mesh; does it have a surface?")
    kept = rng.permutation(returned)[: count - astray]
    kept = np.concatenate([kept, rng.choice(returned, astray)])
    points = points[kept] + rays[kept] * rng.normal(0, noise * diagonal, (len(kept), 1))
    normals, hit = normals[hit[kept]] * -np.sign(facing[kept])[:, None], hit[kept]
    last = slice(len(kept) - astray, None)
    points[last], hit[last] = rng.uniform(low - 0.25 * diagonal, high + 0.25 * diagonal, (astray, 3)), -1
    normals[last] = rng.normal(size=(astray, 3))
    normals[last] /= np.linalg.norm(normals[last], axis=1, keepdims=True)
    order = rng.permutation(len(kept))
    return Scan(points[order], normals[order], hit[order], weights[kept[order]], view[kept[order]], cameras)


def _look(
    vertices: np.ndarray, faces: np.ndarray, camera: np.ndarray, centre: np.ndarray, radius: float, pixels: int
) -> tuple[np.ndarray, np.ndarray]:
    """The face [n] and the weights of its corners [n, 3] in each pixel that is not empty."""
    distance = np.linalg.norm(centre - camera)
    if distance <= radius:
        raise DataError("a camera stands inside the ball round the mesh; move it further away")
    ahead = (centre - camera) / distance
    right = np.cross(ahead, [0, 1, 0] if abs(ahead[1]) < 0.999 else [1, 0, 0])
    right /= np.linalg.norm(right)
    local = (vertices - camera) @ np.stack([right, np.cross(right, ahead), ahead], 1)
    local = local[faces]  # [F, 3, 3]
    focal = pixels / 2 * np.sqrt(distance**2 - radius**2) / radius
    local[..., :2] = local[..., :2] / local[..., 2:] * focal + pixels / 2
    hit, weights = np.full((pixels, pixels), -1), np.zeros((pixels, pixels, 3))
    rasterise(local, hit, weights, np.zeros((pixels, pixels)))
    return hit[hit >= 0], weights[hit >= 0]


@jit
def rasterise(corners: np.ndarray, hit: np.ndarray, weights: np.ndarray, nearness: np.ndarray) -> None:
    """`corners` [F, 3, 3] are column, row and depth. Weights are corrected for perspective."""
    size = len(hit)
    for face in range(len(corners)):
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = corners[face, 0], corners[face, 1], corners[face, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if abs(area) < 1e-12:
            continue
        for y in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, size)):
            for x in range(max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, size)):
                a = ((bx - x) * (cy - y) - (by - y) * (cx - x)) / area
                b = ((cx - x) * (ay - y) - (cy - y) * (ax - x)) / area
                c = 1 - a - b
                near = a / az + b / bz + c / cz
                if min(a, b, c) >= 0 and near > nearness[y, x]:
                    nearness[y, x], hit[y, x] = near, face
                    weights[y, x, 0], weights[y, x, 1], weights[y, x, 2] = a / az / near, b / bz / near, c / cz / near
