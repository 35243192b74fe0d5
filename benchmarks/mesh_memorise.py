"""Train on 8 meshes until each can be generated back, face for face, from a fresh cloud of its surface.

    python -m benchmarks.mesh_memorise MESHES [key=value ...]

The meshes are evenly spaced among those of 40 to 200 triangles in MESHES/train.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import train_mesh
from tercet.common.config import from_dict
from tercet.common.warm_start import load_own_weights
from tercet.common.weights import read_weights
from tercet.datasets.io import ReadOptions
from tercet.datasets.mesh import index_folder, read_mesh
from tercet.models.geometry.triangles import sample_surface
from tercet.models.mesh import MeshModel, Tokenizer, snap
from tercet.models.mesh.examples import fit_unit_cube

from .launch import launch


def memorise(files: list[Path], folder: Path, settings: list[str]) -> list[bool]:
    (folder / "data/train").mkdir(parents=True)
    for path in files:
        shutil.copy(path, folder / "data/train")
    words = ["--config", "mesh/memorise", "--data", folder / "data", "--out", folder / "run", *settings]
    launch("mesh", words).finish(timeout=3600)
    weights = read_weights(folder / "run")
    config = from_dict(train_mesh.Config, weights.config)
    model = MeshModel(config.model, Tokenizer(config.tokenizer))
    load_own_weights(model, weights)
    predictor, same = train_mesh.build_predictor(model, config, candidates=1, clean=False), []
    for path in files:
        given = read_mesh(path)
        vertices, faces = fit_unit_cube(given.points), np.asarray(given.faces)
        points, normals, _ = sample_surface(vertices, faces, config.data.points, np.random.default_rng(12345))
        result = predictor.generate(points, normals, None, 0).raw
        made = snap(result.vertices, result.faces, config.tokenizer.bins)
        truth = snap(vertices, faces, config.tokenizer.bins)
        same.append(all(np.array_equal(*pair) for pair in zip(made, truth, strict=True)))
        print(f"{path.name}: {len(truth.faces)} faces, {len(made.faces)} made, identical: {same[-1]}")
    return same


def main() -> None:
    index = index_folder(Path(sys.argv[1]) / "train", ReadOptions())
    files = sorted(index.path(int(row)) for row in np.nonzero((index.faces >= 40) & (index.faces <= 200))[0])
    with tempfile.TemporaryDirectory() as folder:
        same = memorise(files[:: len(files) // 8][:8], Path(folder), sys.argv[2:])
    print(f"{sum(same)} of {len(same)} came back face for face")
    sys.exit(not all(same))


if __name__ == "__main__":
    main()
