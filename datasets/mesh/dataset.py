"""Meshes in the unit cube, augmented, each with the cloud or the view that the model gets as input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tercet.common.errors import DataError
from tercet.datasets.render import render_mesh
from tercet.models.geometry.triangles import sample_surface

from .config import DataConfig
from .sources import BuiltInMeshes, Decimate, FolderMeshes

SCHEDULED = ("shrink", "stretch", "tilt", "mirror", "decimate", "jitter", "jitter_share", "no_normals", "sparse")


@dataclass
class Shape:
    name: str
    vertices: np.ndarray  # [V, 3], y up
    faces: np.ndarray  # [F, 3]
    points: np.ndarray  # [N, 3] in random order
    normals: np.ndarray | None  # [N, 3]
    image: np.ndarray | None  # uint8 [H, W, 3]
    seed: int  # for whatever else is random about this sample


@dataclass
class ModelSide:
    """What the model lends the data set."""

    to_unit: Callable[[np.ndarray], np.ndarray]  # vertices -> the unit cube
    decimate: Decimate
    encode: Callable[[Shape, bool], Any]  # (shape, training) -> a sample
    frame_image: Callable[[np.ndarray, int], np.ndarray] | None = None  # set if views are wanted


class MeshDataset:
    """With `shuffled`, each mesh gets the input of another one: a control for how much the input matters."""

    def __init__(
        self,
        source: BuiltInMeshes | FolderMeshes,
        config: DataConfig,
        model: ModelSide,
        seed: int,
        training: bool,
        limit: int | None = None,
        shuffled: bool = False,
    ) -> None:
        self.source, self.config, self.model, self.seed, self.training = source, config, model, seed, training
        self.chosen = np.arange(len(source))
        if limit is not None and limit < len(source):
            self.chosen = np.sort(np.random.default_rng(0).permutation(len(source))[:limit])
        self.donors = None
        if shuffled:
            ring = np.random.default_rng(seed).permutation(len(self))
            self.donors = np.roll(ring, 1)[np.argsort(ring)]
        self.strength = dict.fromkeys(SCHEDULED, 0.0)

    def __len__(self) -> int:
        return len(self.chosen)

    def name(self, index: int) -> str:
        return self.source.name(int(self.chosen[index]))

    def update_step(self, clock: Any) -> None:
        self.strength = {key: clock.value(getattr(self.config.augmentation, key)) for key in SCHEDULED}

    def __getitem__(self, key: tuple[int, int]) -> Any:
        shape = self.shape(*key)
        if self.donors is not None:
            donor = self.shape(key[0], int(self.donors[key[1]]))
            shape.points, shape.normals, shape.image = donor.points, donor.normals, donor.image
        return self.model.encode(shape, self.training)

    def shape(self, epoch: int, index: int) -> Shape:
        rng = np.random.default_rng([self.seed, epoch, index])
        augment, strength = self.training and self.config.augment, self.strength
        vertices, faces = self.source.load(int(self.chosen[index]))
        used, faces = np.unique(faces, return_inverse=True)
        vertices, faces = vertices[used], faces.reshape(-1, 3)
        if len(faces) == 0:
            raise DataError(f"{self.name(index)}: nothing is left after decimation; raise data.max_faces")
        vertices = self.model.to_unit(vertices)
        if augment:
            vertices, faces = self._deform(vertices, faces, rng)

        sparse = augment and rng.random() < strength["sparse"]
        count = round(self.config.points * 0.25 ** rng.random()) if sparse else self.config.points
        points, normals, _ = sample_surface(vertices, faces, count, rng)
        has_normals = not (augment and rng.random() < strength["no_normals"])
        if augment and rng.random() < strength["jitter_share"]:
            points = points + rng.normal(0, strength["jitter"] * rng.random(), points.shape)
        image = None
        if self.model.frame_image is not None:
            size = self.config.image_size
            view = render_mesh(vertices, faces, 2 * size, azimuth=rng.uniform(10, 60), elevation=rng.uniform(5, 35))
            image = self.model.frame_image(_recolor(view, rng) if augment else view, size)
        seed = int(rng.integers(2**31))
        return Shape(self.name(index), vertices, faces, points, normals if has_normals else None, image, seed)

    def _deform(
        self, vertices: np.ndarray, faces: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        strength, turn = self.strength, self.config.augmentation.turn
        if len(faces) > 200 and rng.random() < strength["decimate"]:
            vertices, faces = self.model.decimate((vertices, faces), max(100, int(len(faces) * rng.uniform(0.25, 1))))
        vertices = vertices * (1 + strength["stretch"] * rng.uniform(-1, 1, 3))
        if rng.random() < strength["mirror"]:
            vertices, faces = vertices * [-1, 1, 1], faces[:, ::-1]
        if turn > 0:
            angle = turn * rng.integers(np.ceil(360 / turn))
            vertices = vertices @ Rotation.from_euler("y", angle, degrees=True).as_matrix().round(12)
        if rng.random() < strength["tilt"]:
            vertices = Rotation.from_quat(rng.normal(size=4)).apply(vertices)
        return self.model.to_unit(vertices) * (1 - strength["shrink"] * rng.random()), faces


def _recolor(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Photographs come in any colour."""
    tint = np.append(rng.uniform(0.7, 1.1) * rng.uniform(0.75, 1.1, 3), 1)
    return (view * tint).clip(0, 255).astype(np.uint8)


def require_meshes(dataset: MeshDataset, split: str, config: Any) -> None:
    if len(dataset) == 0:
        raise DataError(
            f"{', '.join(config.data.path)}: no {split} mesh has at most data.max_faces={config.data.max_faces} "
            f"triangles; add some under {split}/, raise that limit, or set data.oversize=decimate"
        )
