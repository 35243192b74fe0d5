"""Which model names the objects, and when it is too unsure."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tercet.api.load import predictor_of
from tercet.common.config import find_config, from_dict, read_config
from tercet.common.errors import UserError
from tercet.common.shipped import resolve_name
from tercet.common.weights import Weights, read_weights
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.triangles import Mesh, face_normals

from .config import PredictConfig

NAMELESS = "object"


class Namer:
    def __init__(self, run: Path | None, config: PredictConfig, device: str) -> None:
        self.is_asked_for = bool(run or config.classes)
        if run is None and config.classes:
            weights = _open_weights()
        else:
            weights = read_weights(resolve_name(run or Path("pretrained"), "cls"), "cls")
        self.predictor = predictor_of(
            weights, device, {"predict": {"classes": config.classes}} if config.classes else {}
        )
        if self.predictor.part_table:
            raise UserError(f"{weights.path}: labels parts; --cls takes a model that names whole objects")
        usual = 0.5 if self.is_asked_for else 0.8
        self.least = usual if config.min_probability is None else config.min_probability

    def __call__(self, mesh: Mesh, maps: Maps | None) -> tuple[str, str, float]:
        """The label of a mesh with z up, the model's best guess, and that guess's probability."""
        rng, normals = np.random.default_rng(0), face_normals(mesh)
        areas = np.linalg.norm(normals, axis=1)
        faces = rng.choice(len(areas), self.predictor.pool, p=areas / areas.sum())
        weights = rng.dirichlet([1, 1, 1], len(faces))
        points = np.einsum("nk,nkc->nc", weights, mesh.vertices[mesh.faces[faces]])
        colors = None if maps is None else maps.color_at(faces, weights).clip(0, 1)
        found = self.predictor.predict(points, normals[faces] / areas[faces, None], up="z", colors=colors)
        guess, probability = found["top"][0]
        return guess if found["label"] == guess and probability >= self.least else NAMELESS, guess, probability


def _open_weights() -> Weights:
    """Those of `cls/open`, which is a config and a pretrained tower, and has no file."""
    from tercet.api.cls.config import Config
    from tercet.api.cls.start import tower_weights

    values: dict[str, Any] = {"mode": "zero_shot", **read_config(find_config("cls/open", "cls"), "cls")}
    weights = tower_weights(from_dict(Config, values))
    assert weights is not None
    return Weights(weights.path, weights.tensors, {"task": "cls", "config": values})


def unique_name(label: str, taken: set[str]) -> str:
    """`mug_1`, `mug_2`..., which it adds to `taken`."""
    label, number = re.sub(r"[\x00-\x1f/]", " ", label), 1
    while f"{label}_{number}".casefold() in taken:
        number += 1
    taken.add(f"{label}_{number}".casefold())
    return f"{label}_{number}"
