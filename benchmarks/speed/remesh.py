"""From a dense mesh, and from a scan of it, to 500 faces: the classical route against MeshLab's."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh

from tercet.datasets import io
from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.triangles import Mesh, weld
from tercet.models.mesh import MeshModel, MeshPredictor, ModelConfig, PredictConfig, Tokenizer, TokenizerConfig
from tercet.models.mesh.metrics import outer_distances

from .harness import Row, compare

FACES, MESHES = 500, 6


def dense_meshes() -> list[Mesh]:
    """Evenly spaced through the folder DENSE, or else one lumpy ball of 20,480 faces."""
    if folder := os.environ.get("DENSE"):
        files = io.find_files(Path(folder), io.MESH_SUFFIXES)
        read = map(io.read_geometry, files[:: max(len(files) // MESHES, 1)][:MESHES])
        return [Mesh(given.points, np.asarray(given.faces)) for given in read]
    ball = trimesh.creation.icosphere(5)
    return [Mesh(ball.vertices * (1 + 0.3 * np.sin(4 * ball.vertices).prod(1, keepdims=True)), np.array(ball.faces))]


def to_a_budget(device: torch.device) -> list[Row]:
    from .. import mesh_peer

    truths = dense_meshes()
    scans = [scan_mesh(*truth, np.random.default_rng(0)) for truth in truths]
    unused = MeshModel(ModelConfig(), Tokenizer(TokenizerConfig()))
    predictor = MeshPredictor(unused, PredictConfig(faces=FACES, route="classical"), 8192, 64)

    def race(work: str, target: float, ours: Callable[[], list[Mesh]], peer: Callable[[], list[Mesh]]) -> Row:
        errors = {}
        for side, made in (("", ours()), ("peer_", peer())):
            distances = [outer_distances(weld(mesh), truth, 16_384) for mesh, truth in zip(made, truths, strict=True)]
            errors[f"{side}chamfer"], errors[f"{side}hausdorff"] = np.median(distances, 0).tolist()
            errors[f"{side}faces"] = max(len(mesh.faces) for mesh in made)
        said = f"{work} to {FACES} faces (chamfer {errors['chamfer']:.5f}, MeshLab's {errors['peer_chamfer']:.5f})"
        row = compare(said, target, ours, peer, torch.device("cpu"), rounds=2)
        row.details |= errors | {"meshes": len(truths)}
        return row

    decimate = partial(mesh_peer.decimate, faces=FACES)
    return [
        race(
            "dense mesh",
            0.1,
            lambda: [predictor.predict(truth.vertices, faces=truth.faces).mesh for truth in truths],
            lambda: list(map(decimate, truths)),
        ),
        race(
            "scan",
            1,
            lambda: [predictor.predict(scan.points).mesh for scan in scans],
            lambda: [decimate(mesh_peer.reconstruct(scan.points, scan.normals)) for scan in scans],
        ),
    ]


ROWS = {"remesh": to_a_budget}
