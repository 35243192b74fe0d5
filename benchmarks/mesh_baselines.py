"""Score methods that need no training, on the clouds that `train_mesh.py eval` uses, and draw them beside ours.

    python -m benchmarks.mesh_baselines --weights runs/m --data meshes data.max_faces=400

The classical pipeline is MeshLab's screened Poisson reconstruction and quadric decimation (pip install pymeshlab).
"""

import lzma
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

import train_mesh
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.distributed import World
from tercet.common.meters import format_values
from tercet.common.warm_start import load_own_weights
from tercet.common.weights import read_weights
from tercet.datasets.mesh import MeshDataset
from tercet.datasets.render import render_mesh, render_points, save_sheet
from tercet.models.geometry.distances import distance_to_cloud
from tercet.models.geometry.triangles import convex_hull, spread_points
from tercet.models.mesh import Mesh, MeshModel, Result, Tokenizer, metrics, snap
from tercet.models.mesh.examples import Shape

PICTURED = 10


def xz_bits_per_face(shapes: list[Shape], tokenizer: Tokenizer) -> float:
    """`xz -9e` on all token streams as one file, with the better of two ways to write them."""
    meshes = [snap(shape.vertices, shape.faces, tokenizer.bins) for shape in shapes]
    tokens = np.concatenate([tokenizer.encode(mesh) for mesh in meshes])
    files = [
        tokens.astype("<u2").tobytes(),
        (tokens % 256).astype("u1").tobytes() + np.packbits(tokens > 255).tobytes(),
    ]
    size = min(len(lzma.compress(file, preset=9 | lzma.PRESET_EXTREME)) for file in files)
    return 8 * size / sum(len(mesh.faces) for mesh in meshes)


def nearest_training_mesh(training: MeshDataset) -> Callable[[Shape], Mesh]:
    """Search all training meshes, in their four quarter turns, for the one closest to the input cloud."""
    turns = [np.linalg.matrix_power(np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]]), power) for power in range(4)]
    meshes = [
        Mesh(shape.vertices, shape.faces) for shape in (training.shape(0, index) for index in range(len(training)))
    ]
    clouds = np.array([spread_points(mesh, 128)[0] @ turn for mesh in meshes for turn in turns], np.float32)

    def search(shape: Shape) -> Mesh:
        squared = torch.cdist(torch.from_numpy(clouds), torch.from_numpy(shape.points[None, :64]).float())
        rough = squared.amin(1).mean(1) + squared.amin(2).mean(1)
        close = [
            Mesh(meshes[k // 4].vertices @ turns[k % 4], meshes[k // 4].faces) for k in rough.argsort()[:8].tolist()
        ]
        tree = cKDTree(shape.points)
        return min(close, key=lambda mesh: distance_to_cloud(mesh, tree))

    return search


def classical(shape: Shape, faces: int) -> Mesh:
    import pymeshlab

    lab = pymeshlab.MeshSet()
    lab.add_mesh(pymeshlab.Mesh(shape.points, v_normals_matrix=shape.normals))
    lab.generate_surface_reconstruction_screened_poisson(depth=7, threads=1)
    lab.meshing_decimation_quadric_edge_collapse(targetfacenum=faces, preservenormal=True, planarquadric=True)
    return Mesh(lab.current_mesh().vertex_matrix(), lab.current_mesh().face_matrix())


def main() -> None:
    args = parse_args("mesh", __doc__)
    weights = read_weights(args.weights, "mesh")
    config = resolve_config(train_mesh.Config, args, weights.config)
    indexes = train_mesh.index_data(config, World())
    test = train_mesh.build_dataset(config, config.data.split, indexes)
    shapes = [test.shape(0, index) for index in range(len(test))]
    model = MeshModel(config.model, Tokenizer(config.tokenizer))
    load_own_weights(model, weights)
    predictor = train_mesh.build_predictor(model, config, route="decoder", closed=False)
    print(f"{len(shapes)} meshes; xz -9e: {xz_bits_per_face(shapes, model.tokenizer):.2f} bits a face", flush=True)

    for_search = resolve_config(train_mesh.Config, parse_args("mesh", None, ["eval", "data.points=64"]), weights.config)
    ours: dict[str, Result] = {}

    def generate(shape: Shape) -> Mesh:
        ours[shape.name] = predictor.generate(shape.points, shape.normals, None, shape.seed)
        return ours[shape.name].mesh

    methods: dict[str, Callable[[Shape], Mesh]] = {
        "Tercet": generate,
        "before clean-up": lambda shape: ours[shape.name].raw,
        "Poisson + decimation": lambda shape: classical(shape, len(ours[shape.name].faces)),
        "nearest training mesh": nearest_training_mesh(train_mesh.build_dataset(for_search, "train", indexes)),
        "convex hull": lambda shape: convex_hull(shape.points),
    }
    made: dict[str, list[Mesh]] = {}
    for name, method in methods.items():
        made[name], records = [], []
        for shape in shapes:
            began = time.process_time()
            made[name].append(method(shape))
            cost = {"cpu_seconds": time.process_time() - began}
            records.append(cost | metrics.score_against(made[name][-1], Mesh(shape.vertices, shape.faces)))
        print(f"{name}: {format_values(metrics.summarize(records))}", flush=True)
    print(f"Tercet ended by itself: {np.mean([result.completed for result in ours.values()]):.3f}")
    del made["before clean-up"]

    rows = []
    for index in np.linspace(0, len(shapes) - 1, PICTURED).astype(int):  # evenly spaced, not chosen
        shape = shapes[index]
        meshes = [Mesh(shape.vertices, shape.faces), *(some[index] for some in made.values())]
        rows.append(
            [render_points(shape.points, size=160), *(render_mesh(*mesh, 160, wireframe=True) for mesh in meshes)]
        )
    save_sheet((args.out or Path("runs")) / "mesh_baselines.png", rows, ["input", "artist", *made])


if __name__ == "__main__":
    main()
