"""Project one photograph onto the mesh that was made from it.

The camera is not known. It is taken to be orthographic, at the angle from which the mesh has the photograph's outline.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from tercet.models.geometry.raster import interpolate, rasterise, sample, weights_at
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.views import camera_axes

from .sources import Seen

# Image models learn from views within these, and so turn every object to be seen from there.
AZIMUTHS, ELEVATIONS = range(0, 71, 5), range(0, 41, 5)
USUAL_VIEW = (35, 20)
STEEPEST = np.radians(75)
OUTLINE_SIZE, DEPTH_SIZE = 64, 512
DEPTH_STEP = 0.04  # in the unit cube; a larger jump between neighbouring pixels is an edge


class PhotoSource:
    """`photo` is uint8 [H, W, 4], cropped to the object, which is opaque. The mesh has y up."""

    def __init__(self, photo: np.ndarray, result: Mesh) -> None:
        self.view = find_view(photo[..., 3], result)
        self.axes = camera_axes(*self.view)
        seen = result.vertices[result.faces] @ self.axes
        self.low, self.extent = seen.min((0, 1))[:2], np.ptp(seen, axis=(0, 1))[:2].clip(1e-9)
        corners = _stretched(seen, DEPTH_SIZE)
        owners, self.depths = rasterise(corners, DEPTH_SIZE), np.full((DEPTH_SIZE, DEPTH_SIZE), -9.0)
        rows, columns = np.nonzero(owners >= 0)
        faces = owners[rows, columns]
        weights = weights_at(corners, faces, np.stack([columns, rows], 1) + 0.5)
        self.depths[rows, columns] = interpolate(corners[..., 2:], faces, weights)[:, 0]
        edges = ndimage.morphological_gradient(self.depths, 3) > DEPTH_STEP
        self.usable = ~ndimage.maximum_filter(edges, 5)
        # The object's rim is mixed with the background, unless the object is so thin that it is all rim.
        inner = ndimage.minimum_filter(photo[..., 3], 2 * (max(photo.shape) // 200) + 3, mode="nearest")
        self.photo = np.dstack([photo[..., :3], inner if inner.max() > 127 else photo[..., 3]])

    def __call__(self, places: np.ndarray, sides: np.ndarray) -> Seen:
        seen, cosines = places @ self.axes, sides @ self.axes[:, 2]
        shares = (seen[:, :2] - self.low) / self.extent
        columns, rows = (shares * DEPTH_SIZE).astype(int).clip(0, DEPTH_SIZE - 1).T
        pixels = sample(self.photo, shares * self.photo.shape[1::-1]) / 255
        visible = self.usable[rows, columns] & (seen[:, 2] > self.depths[rows, columns] - DEPTH_STEP / 2)
        visible &= (cosines > np.cos(STEEPEST)) & (pixels[:, 3] > 0.5)
        # Against the fill, the view weighs the fourth power of the cosine; they are even at about 70 degrees.
        return Seen(pixels[:, :3], None, visible * cosines**4 / (cosines**4 + 0.015 * (1 - cosines) + 1e-12))


def find_view(alpha: np.ndarray, mesh: Mesh) -> tuple[int, int]:
    """The azimuth and elevation from which the mesh's outline and proportions are most like those of `alpha`."""
    wanted = np.asarray(Image.fromarray(alpha).resize((OUTLINE_SIZE, OUTLINE_SIZE))) > 127

    def likeness(view: tuple[int, int]) -> float:
        seen = mesh.vertices[mesh.faces] @ camera_axes(*view)
        outline = rasterise(_stretched(seen, OUTLINE_SIZE), OUTLINE_SIZE) >= 0
        width, height = np.ptp(seen, axis=(0, 1))[:2].clip(1e-9)
        distortion = abs(np.log(width / height * alpha.shape[0] / alpha.shape[1]))
        unusual = np.abs(np.subtract(view, USUAL_VIEW)).sum()
        return (outline & wanted).sum() / max((outline | wanted).sum(), 1) - 0.5 * distortion - 2e-4 * unusual

    return max(((azimuth, elevation) for azimuth in AZIMUTHS for elevation in ELEVATIONS), key=likeness)


def _stretched(corners: np.ndarray, size: int) -> np.ndarray:
    """With x and y filling the square."""
    low, extent = corners.min((0, 1)), np.ptp(corners, axis=(0, 1)).clip(1e-9)
    return np.dstack([(corners - low)[..., :2] * (size / extent[:2]), corners[..., 2]])
