"""What an object is called: by its photograph and its shape, or by its shape and its size."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from scipy.special import softmax

from tercet.api.cls.config import Config as ClsConfig
from tercet.api.cls.start import tower_weights
from tercet.api.load import predictor_of
from tercet.common.config import find_config, from_dict, read_config
from tercet.common.errors import UserError
from tercet.common.shipped import resolve_name
from tercet.common.weights import Weights, read_weights
from tercet.datasets.io import Camera
from tercet.models.cls.hub import ImageTower
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.triangles import Mesh, face_normals

from .config import PredictConfig

NAMELESS = "object"
# The shipped model sees no size, and knows roads and towers too. These of its classes are things that one could pick
# up, with the range of their longest side in metres.
PORTABLE = {
    "animal": (0.03, 0.5),
    "bottle": (0.06, 0.45),
    "bowl": (0.07, 0.45),
    "box": (0.02, 0.8),
    "can": (0.04, 0.3),
    "cup": (0.04, 0.22),
    "fruit": (0.02, 0.35),
    "lamp": (0.25, 0.9),
    "plant": (0.15, 1.0),
}
CROP_SIDE = 224
CROP_MARGIN = 1.15
BACKDROP = 0.25  # the opacity of what is not the object: a hint of its setting, and no rival for its name
LOGIT_SCALE = 100.0  # near SigLIP's own
SHAPE_SHARE = 0.3  # of a name's logit, beside the photograph's: the shape tells where the object is mostly hidden


class Name(NamedTuple):
    label: str  # `object` if the guess is unsure
    guess: str
    probability: float | None


class Namer:
    def __init__(self, run: Path | None, config: PredictConfig, device: str) -> None:
        self.is_asked_for = bool(run or config.classes)
        self.device = device
        self.tower = None
        if run is None and config.classes:
            weights = _open_weights()
            self.tower = ImageTower(weights.config["model"]["text"]["name"])
        else:
            weights = read_weights(resolve_name(run or Path("pretrained"), "cls"), "cls")
        settings = {"predict": {"classes": config.classes}} if config.classes else {}
        self.predictor = predictor_of(weights, device, settings)
        if self.predictor.part_table:
            raise UserError(f"{weights.path}: labels parts; --cls takes a model that names whole objects")
        usual = 0.5 if self.is_asked_for else 0.8
        if self.tower is not None:  # a user's words are often near each other, and then share the probability
            usual = 0.2
        self.min_probability = usual if config.min_probability is None else config.min_probability

    def name(self, mesh: Mesh, maps: Maps | None, points: np.ndarray, cameras: list[Camera]) -> Name:
        """`mesh` is in metres, with z up. `points` are the object's seen ones, in the `cameras`' coordinates."""
        crop = None if self.tower is None else photo_crop(points, cameras)
        if self.tower is not None:  # each rendered view costs as much as the photograph, and tells less
            self.predictor.preparer.points = self.predictor.config.encoder.views if crop is None else 1
        found = self._by_shape(mesh, maps)
        guess, probability = found["top"][0]
        is_plausible = found["label"] == guess  # or it is unlike all that the model knows
        if crop is not None:
            names, by_shape = zip(*found["top"], strict=True)
            logits = (1 - SHAPE_SHARE) * self._by_photo(crop, names) + SHAPE_SHARE * np.log(np.add(by_shape, 1e-9))
            guess = names[logits.argmax()]
            probability = float(softmax(logits).max())
            is_plausible = True
        if not self.is_asked_for:
            smallest, largest = PORTABLE.get(guess, (0, 0))
            is_plausible &= bool(smallest < np.ptp(mesh.vertices, axis=0).max() < largest)
        return Name(guess if is_plausible and probability >= self.min_probability else NAMELESS, guess, probability)

    def _by_shape(self, mesh: Mesh, maps: Maps | None) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        normals = face_normals(mesh)
        areas = np.linalg.norm(normals, axis=1)
        faces = rng.choice(len(areas), self.predictor.pool, p=areas / areas.sum())
        weights = rng.dirichlet([1, 1, 1], len(faces))
        points = np.einsum("nk,nkc->nc", weights, mesh.vertices[mesh.faces[faces]])
        colors = None if maps is None else maps.color_at(faces, weights).clip(0, 1)
        every = len(self.predictor.defaults["classes"] or [None])
        return self.predictor.predict(points, normals[faces] / areas[faces, None], up="z", colors=colors, top_k=every)

    @torch.no_grad()
    def _by_photo(self, crop: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """A logit for each of `names`."""
        assert self.tower is not None
        classes = self.predictor.defaults["classes"]  # in whose order the texts are kept
        texts = F.normalize(self.predictor.text_embeddings(classes).float(), dim=-1)
        logits = LOGIT_SCALE * texts @ self.tower(torch.from_numpy(crop)[None].to(self.device))[0]
        return logits.cpu().numpy()[[classes.index(name) for name in names]]


def photo_crop(points: np.ndarray, cameras: list[Camera]) -> np.ndarray | None:
    """RGBA uint8 [CROP_SIDE, CROP_SIDE, 4]: the object, in the photograph that shows it largest."""
    best = None
    largest = 0.0
    for camera in cameras:
        x, y, nearness = camera.project(points).T
        inside = (nearness > 0) & (x > 0) & (y > 0) & (x < camera.shape[1]) & (y < camera.shape[0])
        if camera.photo is not None and (area := np.square(nearness[inside]).sum()) > largest:
            largest = area
            best = camera.photo.pixels, np.stack([x, y], 1)[inside] / camera.shape[1]
    if best is None or best[0] is None:
        return None
    photo = Image.fromarray(best[0]).convert("RGBA")
    pixels = best[1] * photo.width
    low, high = np.quantile(pixels, [0.002, 0.998], axis=0)
    side = max(CROP_MARGIN * (high - low).max(), 8)
    corner = (low + high - side) / 2
    window = (*corner.tolist(), *(corner + side).tolist())
    crop = np.array(photo.transform((CROP_SIDE,) * 2, Image.Transform.EXTENT, window, Image.Resampling.BICUBIC))

    # A depth camera misses an object's rim and its dark spots, so its mask is filled and grown.
    cells = 28
    columns, rows = ((pixels - corner) / side * cells).clip(0, cells - 1).astype(np.int64).T
    mask = np.zeros((cells, cells), bool)
    mask[rows, columns] = True
    mask = ndimage.binary_fill_holes(ndimage.binary_dilation(mask))
    opacity = ndimage.zoom(np.where(mask, 1.0, BACKDROP), CROP_SIDE / cells, order=1)
    crop[..., 3] = crop[..., 3] * opacity
    return crop


def _open_weights() -> Weights:
    """Those of `cls/open`, which is a config and a pretrained tower, and has no file."""
    values: dict[str, Any] = {"mode": "zero_shot", **read_config(find_config("cls/open", "cls"), "cls")}
    weights = tower_weights(from_dict(ClsConfig, values))
    assert weights is not None
    return Weights(weights.path, weights.tensors, {"task": "cls", "config": values})


def unique_name(label: str, taken: set[str]) -> str:
    """`mug_1`, `mug_2`..., which it adds to `taken`."""
    label = re.sub(r"[\x00-\x1f/]", " ", label)
    number = 1
    while f"{label}_{number}".casefold() in taken:
        number += 1
    taken.add(f"{label}_{number}".casefold())
    return f"{label}_{number}"
