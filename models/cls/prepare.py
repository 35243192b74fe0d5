"""From any number of points, anywhere, to what an encoder takes. Training and prediction share this."""

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.normals import pca_normals

from .config import ModelConfig

POOL = 4  # a training object keeps this many times the points that one pass sees


def require_shape(points: np.ndarray) -> np.ndarray:
    """The points about their mean."""
    centred = points - points.mean(0)
    spread = np.linalg.eigvalsh(centred.T @ centred)
    if not spread[1] > 1e-14 * spread[2]:
        raise UserError("its points all lie on one line, which has no shape to name; export the whole object")
    return centred


class Preparer:
    sees_views = False

    def __init__(self, config: ModelConfig) -> None:
        self.points = config.points
        self.pool = POOL * config.points
        self.up = config.up
        self.unit_ball = config.unit_ball
        self.normals = config.encoder.normals
        self.settings = dict(vars(self))  # all that a cached pool depends on

    def __call__(
        self, points: np.ndarray, normals: np.ndarray | None = None, ordered: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """A pool of float32 rows in random order, and each row's index in `points`.

        A row is xyz; for an encoder that sees normals, then the normal, then one estimated from the points.
        `ordered` keeps the order of a cloud that is stored farthest point first.
        """
        points = np.asarray(points, np.float64)
        if ordered:  # the benchmarks take their points first, and then centre and scale those
            points = points[: self.points]
        centred = require_shape(points)
        if self.unit_ball:
            points = centred / np.sqrt(np.square(centred).sum(1).max())
        index = np.arange(len(points)) if ordered else np.random.default_rng(0).permutation(len(points))
        index = index[: self.pool]
        rows = points[index]
        if self.normals:
            estimated = given = pca_normals(rows)
            if normals is not None:
                length = np.linalg.norm(normals[index], axis=1, keepdims=True)
                given = np.where(length > 1e-6, normals[index] / np.maximum(length, 1e-6), estimated)
            rows = np.hstack([rows, given, estimated])
        repeat = np.arange(max(len(index), self.points)) % len(index)
        return rows[repeat].astype(np.float32), index[repeat]
