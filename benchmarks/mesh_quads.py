"""Quads of dense models at 2,000 faces beside QuadriFlow's, and of low-poly artists' meshes.

    python -m benchmarks.mesh_quads --data data --out runs/quads

`--data` holds the folders dense/ and meshes/. It needs `pip install pyquadriflow pymeshlab`. The meshes are kept in
`--out`; delete its `tercet` folder to measure again.
"""

import argparse
import json
import multiprocessing
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

import tercet
from tercet.datasets import io
from tercet.datasets.io.assets import polygons_of
from tercet.datasets.render import save_sheet
from tercet.models.geometry.closing.soundness import is_closed
from tercet.models.geometry.distances import distances_to
from tercet.models.geometry.simplify.quads import quad_share
from tercet.models.geometry.triangles import Mesh, spread_points
from tercet.models.geometry.views import Camera, camera_axes
from tercet.models.mesh.metrics import outer_distances

from . import mesh_peer

FACES = 2000
PEER_SECONDS = 60  # QuadriFlow does not always end
SYMMETRIC = 0.001  # of the diagonal: the mean distance from a symmetric model to its mirror image, at most
MIRRORED = 1e-4  # of the diagonal: from a mirrored vertex's image to another vertex


def read(path: Path) -> tuple[Mesh, list[list[int]]]:
    given = io.read_geometry(path, materials=False)
    faces = np.asarray(given.faces)
    return Mesh(given.points, faces), polygons_of(faces, given.polygon_sizes) or faces.tolist()


def run_quadriflow(source: Path, target: Path, keep_creases: bool) -> None:
    from pyQuadriFlow.pyQuadriFlow import pyquadriflow

    vertices, faces = read(source)[0]
    made = pyquadriflow(FACES // 2, 0, vertices.tolist(), faces.tolist(), keep_creases, False, False, False, False)
    io.write_mesh(target, np.array(made["vertices"]), np.zeros((0, 3)), [list(ids) for ids in made["faces"]])


def run_peer(source: Path, folder: Path) -> list[Path]:
    """Without and with creases, each in a process of its own, as it may crash."""
    files = [folder / f"{source.stem}-{number}.obj" for number in (0, 1)]
    for keep_creases, target in enumerate(files):
        if not (tried := target.with_suffix(".tried")).exists():
            folder.mkdir(parents=True, exist_ok=True)
            process = multiprocessing.Process(target=run_quadriflow, args=(source, target, bool(keep_creases)))
            process.start()
            process.join(PEER_SECONDS)
            process.kill()
            tried.touch()
    return [target for target in files if target.exists()]


def mirrored_share(mesh: Mesh, truth: Mesh) -> float | None:
    """In the coordinate plane through its middle in which `truth` is most symmetric; None if it is in none."""
    middle = (truth.vertices.min(0) + truth.vertices.max(0)) / 2
    diagonal = np.linalg.norm(np.ptp(truth.vertices, axis=0))
    points = spread_points(truth, 2000)[0] - middle
    flips = 1 - 2 * np.eye(3)
    misses = [distances_to(truth, points * flip + middle)[0].mean() / diagonal for flip in flips]
    if min(misses) > SYMMETRIC:
        return None
    vertices = mesh.vertices - middle
    return float(np.mean(cKDTree(vertices).query(vertices * flips[np.argmin(misses)])[0] < MIRRORED * diagonal))


def score(path: Path, truth: Mesh) -> dict:
    mesh, polygons = read(path)
    valences = np.bincount(np.concatenate(polygons))
    return {
        "faces": len(mesh.faces),
        "quads": quad_share(polygons),
        "four edges": float(np.mean(valences[valences > 0] == 4)),
        "chamfer": outer_distances(mesh, truth, 8192)[0],
        "mirrored": mirrored_share(mesh, truth),
        "sound": is_closed(mesh.faces) and not mesh_peer.crossing_share(mesh),  # by MeshLab's test
    }


def picture(path: Path) -> np.ndarray:
    mesh, polygons = read(path)
    vertices = mesh.vertices - (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
    camera = Camera(camera_axes(35, 20), 0.9 * np.linalg.norm(vertices, axis=1).max(), 320)
    return camera.mesh(Mesh(vertices, mesh.faces), wires=True, polygons=polygons)


def dense_models(files: list[Path], out: Path) -> None:
    predictor = tercet.load("pretrained/mesh", predict={"faces": FACES, "quads": True})
    records: dict[str, list[dict]] = {"Tercet": [], "QuadriFlow": []}
    columns = []
    for source in files:
        truth = read(source)[0]
        target = out / "tercet" / f"{source.stem}.obj"
        if not target.exists():
            began = time.process_time()
            result = predictor.predict(truth.vertices, faces=truth.faces)
            io.write_mesh(target, result.mesh.vertices, result.mesh.faces, result.polygons)
            target.with_suffix(".seconds").write_text(str(time.process_time() - began))
        ours = score(target, truth) | {"seconds": float(target.with_suffix(".seconds").read_text())}
        records["Tercet"].append(ours)
        print(source.stem, "Tercet", json.dumps(ours), flush=True)
        if peers := [(score(path, truth), path) for path in run_peer(source, out / "peer")]:
            theirs, path = min(peers, key=lambda peer: peer[0]["chamfer"])
            ours["of QuadriFlow's chamfer"] = ours["chamfer"] / theirs["chamfer"]
            records["QuadriFlow"].append(theirs)
            print(source.stem, "QuadriFlow", json.dumps(theirs), flush=True)
            columns.append([picture(target), picture(path)])
    for method, own in records.items():
        keys = dict.fromkeys(key for record in own for key in record)
        means = {
            key: np.mean([record[key] for record in own if record.get(key) is not None] or [np.nan]) for key in keys
        }
        print(f"{method}, {len(own)} models: " + ", ".join(f"{key} {mean:.4g}" for key, mean in means.items()))
    save_sheet(out / "quads.png", list(zip(*columns[::2], strict=True)))


def artists_meshes(files: list[Path]) -> None:
    """From their triangles alone, and without a budget."""
    predictor = tercet.load("pretrained/mesh", predict={"quads": True})
    meshes = [mesh for mesh, _ in map(read, files) if len(mesh.faces) <= 1000]
    shares = [quad_share(predictor.predict(mesh.vertices, faces=mesh.faces).polygons) for mesh in meshes]
    print(f"{len(meshes)} artists' meshes of up to 1,000 triangles: quads {np.mean(shares):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("--data", "--out"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--cases", nargs="+", choices=["dense", "artists"], default=["dense", "artists"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    if "dense" in args.cases:
        dense_models(io.find_files(args.data / "dense" / args.split, io.MESH_SUFFIXES), args.out)
    if "artists" in args.cases:
        artists_meshes(io.find_files(args.data / "meshes" / args.split, io.MESH_SUFFIXES)[::5])


if __name__ == "__main__":
    main()
