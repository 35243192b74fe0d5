"""Meshes in the unit cube, augmented, each with the cloud or the view that the model gets as input."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from tercet.common.config.schedules import Clock
from tercet.common.errors import DataError
from tercet.datasets.render import render_mesh
from tercet.models.geometry.decimate import decimate
from tercet.models.geometry.triangles import Mesh, sample_surface
from tercet.models.mesh.examples import Example, Shape, fit_unit_cube, make_example
from tercet.models.mesh.images import frame_image
from tercet.models.mesh.sequence.tokenizer import Tokenizer

from .config import SampleConfig
from .sources import BuiltInMeshes, FolderMeshes

SCHEDULED = ("shrink", "stretch", "tilt", "mirror", "decimate", "jitter", "jitter_share", "no_normals", "sparse")
FEWEST_DECIMATED = 100  # faces; a mesh with less than twice as many has none to spare


class MeshDataset:
    """With `shuffled`, each mesh gets the input of another one: a control for how much the input matters."""

    def __init__(
        self,
        source: BuiltInMeshes | FolderMeshes,
        config: SampleConfig,
        training: bool,
        limit: int | None = None,
        shuffled: bool = False,
    ) -> None:
        self.source = source
        self.config = config
        self.training = training
        self.augmenting = training and config.data.augment
        self.tokenizer = Tokenizer(config.tokenizer)
        self.chosen = np.arange(len(source))
        if limit is not None and limit < len(source):
            self.chosen = np.sort(np.random.default_rng(0).permutation(len(source))[:limit])
        self.donors = None
        if shuffled:
            ring = np.random.default_rng(config.seed).permutation(len(self))
            self.donors = np.roll(ring, 1)[np.argsort(ring)]
        self.strength = dict.fromkeys(SCHEDULED, 0.0)

    def __len__(self) -> int:
        return len(self.chosen)

    def name(self, index: int) -> str:
        return self.source.name(int(self.chosen[index]))

    def update_step(self, clock: Clock) -> None:
        self.strength = {key: clock.value(getattr(self.config.data.augmentation, key)) for key in SCHEDULED}

    def __getitem__(self, key: tuple[int, int]) -> Example:
        epoch, index = key
        shape = self.shape(epoch, index)
        if self.donors is not None:
            donor = self.shape(epoch, int(self.donors[index]))
            shape.points = donor.points
            shape.normals = donor.normals
            shape.image = donor.image
        return make_example(shape, self.training, self.config.model, self.tokenizer)

    def load(self, index: int) -> Mesh:
        """In the unit cube, without unused vertices."""
        vertices, faces = self.source.load(int(self.chosen[index]))
        if len(faces) == 0:
            raise DataError(f"{self.name(index)}: nothing is left after decimation; raise data.max_faces")
        used, faces = np.unique(faces, return_inverse=True)
        return Mesh(fit_unit_cube(vertices[used]), faces.reshape(-1, 3))

    def shape(self, epoch: int, index: int) -> Shape:
        rng = np.random.default_rng([self.config.seed, epoch, index])
        mesh = self.load(index)
        if self.augmenting:
            mesh = self._deform(mesh, rng)

        count = self.config.data.points
        if self._happens("sparse", rng):
            count = round(count * 0.25 ** rng.random())
        points, normals, _ = sample_surface(*mesh, count, rng)
        has_normals = not self._happens("no_normals", rng)
        if self._happens("jitter_share", rng):
            share = rng.random() if self.config.data.augmentation.jitter_varies else 1
            points = points + rng.normal(0, self.strength["jitter"] * share, points.shape)
        image = None
        if self.config.model.takes_images:
            size = self.config.data.image_size
            view = render_mesh(*mesh, 2 * size, azimuth=rng.uniform(10, 60), elevation=rng.uniform(5, 35))
            image = frame_image(_recolor(view, rng) if self.augmenting else view, size)
        seed = int(rng.integers(2**31))
        return Shape(self.name(index), *mesh, points, normals if has_normals else None, image, seed)

    def _happens(self, augmentation: str, rng: np.random.Generator) -> bool:
        return self.augmenting and rng.random() < self.strength[augmentation]

    def _deform(self, mesh: Mesh, rng: np.random.Generator) -> Mesh:
        if len(mesh.faces) > 2 * FEWEST_DECIMATED and self._happens("decimate", rng):
            mesh = decimate(mesh, max(FEWEST_DECIMATED, int(len(mesh.faces) * rng.uniform(0.25, 1))))
        vertices, faces = mesh
        vertices = vertices * (1 + self.strength["stretch"] * rng.uniform(-1, 1, 3))
        if self._happens("mirror", rng):
            vertices, faces = vertices * [-1, 1, 1], faces[:, ::-1]
        turn = self.config.data.augmentation.turn
        if turn > 0:
            angle = turn * rng.integers(np.ceil(360 / turn))
            vertices = vertices @ Rotation.from_euler("y", angle, degrees=True).as_matrix().round(12)
        if self._happens("tilt", rng):
            vertices = Rotation.from_quat(rng.normal(size=4)).apply(vertices)
        return Mesh(fit_unit_cube(vertices) * (1 - self.strength["shrink"] * rng.random()), faces)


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
