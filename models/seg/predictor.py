"""A trained run as users call it: from a cloud of any size to a class for every point and a list of objects."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.axes import axis_vector, turn_up
from tercet.models.geometry.strays import find_strays
from tercet.models.geometry.support import find_support, levelling
from tercet.models.isolation import isolated

from .config import Classes, GroupingConfig, ModelConfig, SuperpointConfig, TileConfig
from .mismatch import mismatches
from .network import SSTNet
from .segmentation import STRAY_GAP, Segmentation, Source
from .segmenter import Segmenter
from .sparse.probe import choose_backend
from .sparse.unet import use_backend
from .superpoints import rows_of
from .upright import find_level

log = logging.getLogger("tercet")

MOST_SEARCHED = 200_000  # points among which a stray's nearest is looked for


class Predictor(Segmenter):
    """From the contents of a weights file: `config` and `metadata` as plain dicts."""

    def __init__(
        self, config: dict[str, Any], tensors: dict[str, Any], metadata: dict[str, Any], device: Any = "cpu"
    ) -> None:
        self.classes = Classes(**metadata["classes"])
        self.trained_on = metadata.get("trained_on", {})
        self.up = config["data"]["up"]
        self.scale = config["data"]["scale"]
        model = SSTNet(ModelConfig(**config["model"]), GroupingConfig(**config["group"]), self.classes.stuff)
        expected = model.state_dict()
        for name in sorted({*expected, *tensors}):
            if name not in expected or name not in tensors or expected[name].shape != tensors[name].shape:
                raise UserError(f"{name} does not fit these settings; leave the model's keys as trained")
        model.load_state_dict(tensors)
        use_backend(model, choose_backend(model.config.backend, torch.device(device)))
        super().__init__(model.to(device), SuperpointConfig(**config["superpoints"]), TileConfig(**config["tile"]))

    @isolated
    def predict(
        self,
        points: Any,
        colors: Any = None,
        faces: Any = None,
        superpoints: Any = None,
        up: str | None = None,
        scale: float | None = None,
        name: str = "the input",
    ) -> Segmentation:
        """Segment `points` [N, 3], with `colors` [N, 3] as floats in 0..1 or as uint8.

        `up` and `scale` default to the run's `data.up` and `data.scale`; with `up="auto"` the network finds it.
        The result's labels index `self.classes.names`; `self.classes.ids` has the numbers that the training files used.
        """
        scale = self.scale if scale is None else scale
        if not scale > 0:
            raise UserError(f"{name}: scale must be above 0, not {scale}")
        given = _checked_points(points, name)
        colors = None if colors is None else _checked_colors(colors, len(given), name)
        faces = None if faces is None else _checked_faces(faces, len(given), name)
        if superpoints is not None:
            superpoints = np.asarray(superpoints, np.int64)
            if superpoints.shape != (len(given),):
                raise UserError(f"{name}: superpoints must hold one id for each point")

        points = given * scale
        strays = find_strays(points, STRAY_GAP) if faces is None else np.zeros(len(points), bool)
        kept = np.flatnonzero(~strays) if strays.any() else slice(None)
        up_is_known = up is not None or self.model.config.finds_up
        if up is None:
            is_tilted = self.model.config.finds_up and not find_support(points[kept], axis_vector(self.up))
            up = "auto" if is_tilted else self.up
        if up != "auto":
            upright = turn_up(np.eye(3), up, "z")
        elif self.model.config.finds_up:
            plane = find_level(self.model, points[kept], rows_of(colors, kept))
            upright = turn_up(np.eye(3), self.up, "z") if plane is None else levelling(plane.normal)
        else:
            raise UserError(f"{name}: this model was trained without model.finds_up, so give it an up axis")
        points = points @ upright
        for mismatch in mismatches(points[kept], colors, self.trained_on, is_level=up_is_known):
            log.warning(f"{name}: {mismatch}")
        found = self.segment(points[kept], rows_of(colors, kept), faces, rows_of(superpoints, kept))
        if strays.any():
            log.warning(
                f"{name}: {strays.sum():,} stray points or rows of zeros are in no object; each has its nearest class"
            )
            found = _with_strays(found, points, strays)
        return replace(found, source=Source(given, upright, self.classes.names))


def _with_strays(found: Segmentation, points: np.ndarray, strays: np.ndarray) -> Segmentation:
    """From a result for the other points to one for all."""
    kept = np.flatnonzero(~strays)
    searched = np.arange(0, len(kept), 1 + len(kept) // MOST_SEARCHED)
    rows = np.cumsum(~strays) - 1
    rows[strays] = searched[cKDTree(points[kept[searched]]).query(points[strays])[1]]
    instances = np.where(strays, -1, found.instances[rows])
    return replace(found, labels=found.labels[rows], instances=instances, dropped=int(strays.sum()))


def _checked_points(points: Any, name: str) -> np.ndarray:
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
        raise UserError(f"{name}: points must be finite and shaped [N, 3], not {list(points.shape)} or NaN")
    return points


def _checked_colors(colors: Any, count: int, name: str) -> np.ndarray:
    colors = np.asarray(colors)
    colors = colors.astype(np.float32) / (255 if colors.dtype == np.uint8 else 1)
    if colors.shape != (count, 3) or not 0 <= colors.min() <= colors.max() <= 1:
        raise UserError(f"{name}: colors must be shaped like the points, as floats in 0..1 or as uint8")
    return colors


def _checked_faces(faces: Any, count: int, name: str) -> np.ndarray:
    faces = np.asarray(faces)
    is_whole = faces.dtype.kind in "iuf" and (faces == np.rint(faces)).all()
    if faces.shape[1:] != (3,) or not len(faces) or not is_whole or not 0 <= faces.min() <= faces.max() < count:
        raise UserError(f"{name}: faces must be shaped [F, 3], and hold rows of the points")
    return faces.astype(np.int64)
