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
from tercet.models.geometry.triangles import Mesh, face_normals, sample_surface
from tercet.models.isolation import isolated

from .config import Classes, GroupingConfig, ModelConfig, SuperpointConfig, TileConfig
from .mismatch import mismatches
from .network import SSTNet
from .segmentation import STRAY_GAP, Segmentation, Source, finish
from .segmenter import Segmenter
from .sparse.probe import choose_backend
from .sparse.unet import use_backend
from .superpoints import rows_of
from .upright import find_floor, find_level

log = logging.getLogger("tercet")

LEVEL = 2.0  # degrees; a scan that leans less is not turned
MOST_SAMPLES = 5_000_000  # of a coarse mesh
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

    @property
    def knows_rooms(self) -> bool:
        return {"wall", "floor"} <= set(self.classes.names)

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
        upright = self._upright(points[kept], rows_of(colors, kept), up, name)
        points = points @ upright
        # A mesh's vertices may be much further apart than the points that the network knows.
        is_coarse = faces is not None and superpoints is None and self._is_coarse(Mesh(points, faces))
        seen, seen_colors = points[kept], rows_of(colors, kept)
        if faces is not None and is_coarse:
            seen, seen_colors = _with_samples(Mesh(points, faces), colors, self.model.config.lengths[0])
        for mismatch in mismatches(seen, seen_colors, self.trained_on, is_level=up_is_known):
            log.warning(f"{name}: {mismatch}")
        found = self.segment(seen, seen_colors, None if is_coarse else faces, rows_of(superpoints, kept))
        if is_coarse:
            found = replace(found, labels=found.labels[: len(points)], instances=found.instances[: len(points)])
            found = finish(found, np.arange(len(found.scores)), GroupingConfig(min_points=1, min_score=0))
        if strays.any():
            log.warning(
                f"{name}: {strays.sum():,} stray points or rows of zeros are in no object; each has its nearest class"
            )
            found = _with_strays(found, points, strays)
        return replace(found, source=Source(given, upright, self.classes.names))

    def _upright(self, points: np.ndarray, colors: np.ndarray | None, up: str | None, name: str) -> np.ndarray:
        """[3, 3]: turns the scan, from the right, so that z is up."""
        if up == "auto" and not self.model.config.finds_up:
            raise UserError(f"{name}: this model was trained without model.finds_up, so give it an up axis")
        if up not in (None, "auto") or not self.model.config.finds_up:
            return turn_up(np.eye(3), up or self.up, "z")
        usual = axis_vector(self.up)
        plane = None
        if self.knows_rooms:
            plane = find_floor(self.model, points, colors, None, usual, is_stated=False)
        elif up == "auto" or not find_support(points, usual):
            plane = find_level(self.model, points, colors)
        if plane is None or plane.normal @ usual > np.cos(np.radians(LEVEL)):
            return turn_up(np.eye(3), self.up, "z")
        log.info(f"{name}: up seems to be {plane.normal.round(2).tolist()}; if it is not, set data.up")
        return levelling(plane.normal)

    def _is_coarse(self, mesh: Mesh) -> bool:
        if self.superpoints.source != "cloud" or not self.trained_on:  # it learned from meshes' own vertices
            return False
        return bool(np.sqrt(_area(mesh) / len(mesh.vertices)) > self.trained_on["spacing"])


def _area(mesh: Mesh) -> float:
    return float(np.linalg.norm(face_normals(mesh), axis=1).sum() / 2)


def _with_samples(mesh: Mesh, colors: np.ndarray | None, voxel_size: float) -> tuple[np.ndarray, np.ndarray | None]:
    """The vertices and their `colors`, followed by a few points to each voxel of the surface."""
    count = int(min(4 * _area(mesh) / voxel_size**2, MOST_SAMPLES)) + 1
    points, _, faces = sample_surface(*mesh, count, None)
    colors = None if colors is None else np.concatenate([colors, colors[mesh.faces].mean(1)[faces]])
    return np.concatenate([mesh.vertices, points]), colors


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
