"""Partial scans of meshes, each with places whose depth in the whole solid is known: what completion learns from."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from tercet.datasets.cache import Arrays, cached, digest
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.interior import depths_in
from tercet.models.geometry.resting import resting_poses
from tercet.models.geometry.triangles import Mesh, sample_surface
from tercet.models.mesh.completion.grid import Box, describe
from tercet.models.mesh.examples import Example, Shape

from .dataset import MeshDataset
from .partial import partial_scan

PLACES = 2048  # asked about in each sample: half near the surface, and half anywhere
NEAR, ANYWHERE = 5000, 5000  # places whose depth is worked out once for each mesh
SPREADS = (0.008, 0.025)  # of those near the surface, in diagonals
PADDING = 0.06  # diagonals round a mesh's box; a place beyond that is simply outside
DEEP = 4.0  # cells: at this depth or height, a label is as good as certain


class SolidDataset(MeshDataset):
    def __getitem__(self, key: tuple[int, int]) -> Example:
        shape, truth, pose = self._scanned(*key)
        assert shape.around is not None
        cells = self.config.completion.cells
        box = Box.around(shape.points, shape.around.support)
        grid, facts = describe(shape.points, shape.around, box, cells)
        places, depths = _labelled_places(truth, pose, box, np.random.default_rng(shape.seed))
        depths = (depths * cells / 2).clip(-DEEP, DEEP)
        whole = {"grid": grid, "facts": facts, "places": places.astype(np.float32), "depths": depths.astype(np.float32)}
        return Example(shape, len(shape.faces), 1, {}, whole)

    def shape(self, epoch: int, index: int) -> Shape:
        return self._scanned(epoch, index)[0]

    def _scanned(self, epoch: int, index: int) -> tuple[Shape, Arrays, np.ndarray]:
        """Also returns the solid's `_truth`, and the matrix [4, 3] that takes it to where it was scanned."""
        rng = np.random.default_rng([self.config.seed, epoch, index])
        config = self.config.data.scan
        vertices, faces = self.load(index)
        vertices = vertices / np.linalg.norm(np.ptp(vertices, axis=0))
        truth = cached("solids", digest("solid 1", vertices, faces), lambda: _truth(Mesh(vertices, faces)))

        matrix = self._pose(truth, rng)
        matrix /= np.linalg.norm(np.ptp(vertices @ matrix, axis=0))
        posed = vertices @ matrix
        pose = np.vstack([matrix, [0, -posed[:, 1].min(), 0]])
        points, around = partial_scan(Mesh(posed + pose[3], faces), config, rng)
        if around.support is None and rng.random() < config.askew:
            turn = (
                turn_up(np.eye(3), "y", "z")
                if rng.random() < 0.5
                else Rotation.from_quat(rng.normal(size=4)).as_matrix()
            )
            points = points @ turn
            pose = pose @ turn
            around = replace(around, cameras=around.cameras @ turn, others=around.others @ turn)
        faces = faces if np.linalg.det(matrix) > 0 else faces[:, ::-1]
        seed = int(rng.integers(2**31))
        return (
            Shape(self.name(index), vertices @ pose[:3] + pose[3], faces, points, None, None, seed, around),
            truth,
            pose,
        )

    def _pose(self, truth: Arrays, rng: np.random.Generator) -> np.ndarray:
        """[3, 3]: stretches and mirrors it, lays it on one of its sides, and turns it about y."""
        sizes = np.ones(3)
        if self.augmenting:
            sizes += self.strength["stretch"] * rng.uniform(-1, 1, 3)
            if rng.random() < 0.6:  # round things stay round
                sizes[2] = sizes[0]
            if rng.random() < self.strength["mirror"]:
                sizes[0] *= -1
        laid = Rotation.identity()
        if rng.random() >= self.config.data.scan.upright:
            down = truth["downs"][rng.choice(len(truth["chances"]), p=truth["chances"])] / sizes
            laid = Rotation.align_vectors([[0, -1, 0]], [down / np.linalg.norm(down)])[0]
        return sizes[:, None] * (Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)) * laid).as_matrix().T


def _truth(mesh: Mesh) -> Arrays:
    """Places round a mesh of diagonal 1 with their depths, and how it comes to rest."""
    rng = np.random.default_rng(0)
    surface = sample_surface(*mesh, NEAR, rng)[0]
    near = surface + rng.normal(size=(NEAR, 3)) * rng.choice(SPREADS, (NEAR, 1))
    bounds = np.stack([mesh.vertices.min(0) - PADDING, mesh.vertices.max(0) + PADDING])
    places = np.concatenate([near, rng.uniform(bounds[0], bounds[1], (ANYWHERE, 3))])
    depths, normals = depths_in(mesh, places)
    downs, chances = resting_poses(mesh.vertices - surface.mean(0))
    table = np.column_stack([places, normals, depths]).astype(np.float16)
    return {"table": table, "bounds": bounds, "downs": downs, "chances": chances}


def _labelled_places(
    truth: Arrays, pose: np.ndarray, box: Box, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """PLACES places in the box and their depths, both in the box's own measure."""
    matrix = pose[:3] @ box.matrix
    shift = box.to_places(pose[3])
    inverse = np.linalg.inv(matrix)
    table = truth["table"].astype(np.float64)
    known = table[:, :3] @ matrix + shift
    in_box = np.abs(known).max(1) < 1

    # Places anywhere in the box must be equally likely, or their density would tell where the object is.
    # So each one that falls near the object is exchanged for a known one from there.
    anywhere = rng.uniform(-1, 1, (PLACES // 2, 3))
    own = (anywhere - shift) @ inverse
    far = anywhere[((own < truth["bounds"][0]) | (own > truth["bounds"][1])).any(1)]
    exchanged = rng.permutation(NEAR + np.flatnonzero(in_box[NEAR:]))[: PLACES // 2 - len(far)]
    near = np.flatnonzero(in_box[:NEAR]) if in_box[:NEAR].any() else np.arange(NEAR)
    rows = np.concatenate([exchanged, rng.choice(near, PLACES - len(far) - len(exchanged))])

    # A stretch moves a plane by its depth over the length of its transformed normal.
    depths = table[rows, 6] / np.linalg.norm(table[rows, 3:6] @ inverse.T, axis=1).clip(1e-6)
    return np.concatenate([known[rows], far]), np.concatenate([depths, np.full(len(far), -np.inf)])
