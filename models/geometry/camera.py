"""A pinhole camera, and what it truly sees of a mesh."""

from typing import NamedTuple

import numpy as np

from .axes import axis_vector
from .raster import draw_over
from .triangles import Mesh

NEAR = 1e-4  # of the furthest vertex's depth: faces are cut off this far in front of the camera


class View(NamedTuple):
    faces: np.ndarray  # [H, W] the face in each pixel, or -1
    depth: np.ndarray  # [H, W] along the camera's z; inf where there is no face
    normals: np.ndarray  # [H, W, 3] unit, on the camera's side of the face
    cosines: np.ndarray  # [H, W] between those and the way to the camera
    focal: float


class Pinhole(NamedTuple):
    """Its own x is right, y down and z ahead. The optical axis meets the middle of the image."""

    position: np.ndarray  # [3]
    axes: np.ndarray  # [3, 3], whose columns are its x, y and z
    focal: float  # in pixels
    shape: tuple[int, int]  # rows and columns

    @classmethod
    def looking_at(
        cls, position: np.ndarray, target: np.ndarray, focal: float, shape: tuple[int, int], up: str = "y"
    ) -> "Pinhole":
        ahead = (target - position) / np.linalg.norm(target - position)
        above = axis_vector(up)
        if abs(ahead @ above) > 0.999:  # straight down, where any roll will do
            above = np.roll(above, 1)
        right = np.cross(ahead, above)
        right /= np.linalg.norm(right)
        return cls(position, np.stack([right, np.cross(ahead, right), ahead], 1), focal, shape)

    @classmethod
    def framing(cls, position: np.ndarray, centre: np.ndarray, radius: float, pixels: int) -> "Pinhole":
        """A square image that just holds a ball. From inside the ball or near it, a wide angle does its best."""
        tangent = max(np.sum(np.square(centre - position)) - radius**2, (radius / 2) ** 2) ** 0.5
        return cls.looking_at(position, centre, pixels / 2 * tangent / radius, (pixels, pixels))

    def project(self, points: np.ndarray) -> np.ndarray:
        """[..., 3]: x and y in pixels, and 1 / depth, which is negative behind the camera."""
        return self._to_pixels((points - self.position) @ self.axes)

    def rays(self) -> np.ndarray:
        """[H, W, 3]: through each pixel's centre, as long as it takes to reach a depth of 1."""
        down, across = ((np.arange(count) + 0.5 - count / 2) / self.focal for count in self.shape)
        return (across[:, None] * self.axes[:, 0] + self.axes[:, 2]) + down[:, None, None] * self.axes[:, 1]

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """[H, W] -> [H, W, 3]"""
        return self.position + self.rays() * depth[..., None]

    def look(self, mesh: Mesh) -> View:
        local = (mesh.vertices - self.position) @ self.axes
        corners, origins = _in_front(local.take(mesh.faces, 0), NEAR * np.abs(local[:, 2]).max())
        faces = np.append(origins, -1)[draw_over(np.zeros(self.shape, np.float32), self._to_pixels(corners))]

        # Each ray is met with the plane of its face.
        seen, places = np.unique(faces, return_inverse=True)
        places = places.reshape(self.shape)
        a, b, c = mesh.vertices.take(mesh.faces.take(seen, 0), 0).transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
        heights = np.einsum("fc,fc->f", normals, self.position - a)  # of the camera over each plane
        normals = (normals * np.sign(heights)[:, None]).take(places, 0)
        rays = self.rays()
        approach = -np.einsum("yxc,yxc->yx", normals, rays)
        depth = np.where(faces >= 0, np.abs(heights).take(places) / approach.clip(1e-12), np.inf)
        return View(faces, depth, normals, approach / np.sqrt(np.einsum("yxc,yxc->yx", rays, rays)), self.focal)

    def corner_weights(self, mesh: Mesh, faces: np.ndarray) -> np.ndarray:
        """[H, W, 3]: the barycentric weights at which each pixel's ray meets its face; zeros where that is -1."""
        hit = faces >= 0
        seen, places = np.unique(faces[hit], return_inverse=True)
        corners = mesh.vertices[mesh.faces[seen]] - self.position
        # A corner's weight grows with the volume between the ray and the opposite side.
        opposite = np.cross(np.roll(corners, -1, 1), np.roll(corners, 1, 1))
        volumes = np.einsum("nkc,nc->nk", opposite.take(places, 0), self.rays()[hit])
        weights = np.zeros((*self.shape, 3))
        weights[hit] = volumes / (volumes.sum(1, keepdims=True) + 1e-300)
        return weights

    def _to_pixels(self, local: np.ndarray) -> np.ndarray:
        nearness = 1 / (local[..., 2] + 1e-300)
        x = local[..., 0] * nearness * self.focal + self.shape[1] / 2
        y = local[..., 1] * nearness * self.focal + self.shape[0] / 2
        return np.stack([x, y, nearness], -1)


def _in_front(corners: np.ndarray, near: float) -> tuple[np.ndarray, np.ndarray]:
    """The parts of faces [F, 3, 3] that are deeper than `near`, as triangles, and the face that each came from."""
    behind = corners[..., 2] < near
    if not behind.any():
        return corners, np.arange(len(corners))
    counts = behind.sum(1)
    cut = np.flatnonzero((counts == 1) | (counts == 2))
    one_behind = counts[cut] == 1
    # Corner a is alone on its side of the near plane.
    first = (behind[cut] == one_behind[:, None]).argmax(1)
    a, b, c = (corners[cut, (first + turn) % 3] for turn in range(3))
    ab, ac = (a + (other - a) * (near - a[:, 2:]) / (other - a)[:, 2:] for other in (b, c))
    parts = [
        (corners[counts == 0], np.flatnonzero(counts == 0)),
        (np.stack([a, ab, ac], 1)[~one_behind], cut[~one_behind]),
        (np.stack([ab, b, c], 1)[one_behind], cut[one_behind]),
        (np.stack([ab, c, ac], 1)[one_behind], cut[one_behind]),
    ]
    return np.concatenate([part for part, _ in parts]), np.concatenate([origins for _, origins in parts])
