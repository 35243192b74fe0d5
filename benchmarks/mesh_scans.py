"""Dense meshes, simulated scans and clean clouds to compact meshes: each route, and MeshLab at equal faces.

    python -m benchmarks.mesh_scans --data data --out runs/scans

`--data` holds the folders scans/, dense/ and meshes/. The peer's meshes and all scores are kept in `--out`, so a second
run only adds what is missing; delete its `tercet` folder to measure again.
"""

import argparse
import json
import resource
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import trimesh

import tercet
from tercet.datasets import io
from tercet.datasets.render import render_mesh, render_points, save_sheet
from tercet.datasets.scanner import scan_mesh
from tercet.models.geometry.closing.soundness import inward_share
from tercet.models.geometry.triangles import Mesh, face_normals, is_watertight, sample_surface, weld
from tercet.models.mesh.features import feature_scores
from tercet.models.mesh.metrics import compare, outer_distances
from tercet.models.mesh.result import describe_result

from . import mesh_peer


class Case(NamedTuple):
    folders: tuple[str, ...]
    given: str  # mesh, scan or cloud
    faces: int | None
    every: int = 1  # take each n-th file
    most_faces: int = 2**31  # of a truth
    quads: bool = False


CASES = {
    "meshes-500": Case(("scans", "dense"), "mesh", 500),
    "meshes-2000": Case(("scans", "dense"), "mesh", 2000),
    "scans-500": Case(("scans",), "scan", 500),
    "artists-300": Case(("meshes",), "scan", 300, every=7),
    "artists-quads": Case(("meshes",), "scan", None, every=7, quads=True),
    "artists-corners": Case(("meshes",), "scan", None, every=6, most_faces=500),
    "clean": Case(("meshes",), "cloud", None, most_faces=400),
}
METHODS: dict[str, dict[str, Any]] = {
    "shipped": {},
    "classical": {"route": "classical"},
    "decoder": {"clean": False},
    "uncompleted": {"route": "classical", "completion": None},
}
Scored = tuple[Mesh, dict[str, Any]]


def truths(case: Case, data: Path, split: str) -> list[tuple[str, Mesh]]:
    files = [path for folder in case.folders for path in io.find_files(data / folder / split, io.MESH_SUFFIXES)]
    read = ((path.stem, io.read_geometry(path)) for path in files[:: case.every])
    meshes = ((name, Mesh(given.points, np.asarray(given.faces))) for name, given in read)
    return [(name, mesh) for name, mesh in meshes if len(mesh.faces) <= case.most_faces]


def make_input(case: Case, name: str, truth: Mesh) -> tuple[dict[str, Any], np.ndarray | None]:
    """The predictor's arguments, and for a scan the true normals, which only the peer gets."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if case.given == "mesh":
        return {"points": truth.vertices, "faces": truth.faces}, None
    if case.given == "cloud":
        points, normals, _ = sample_surface(*truth, 8192, rng)
        return {"points": points, "normals": normals}, None
    scan = scan_mesh(*truth, rng)
    return {"points": scan.points}, scan.normals


def score(mesh: Mesh, truth: Mesh) -> dict[str, Any]:
    mesh = weld(mesh)
    chamfer, hausdorff = outer_distances(mesh, truth, 16_384)
    corners = mesh.vertices[mesh.faces]
    sides = np.sort(np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2), 1)
    slivers = np.linalg.norm(face_normals(mesh), axis=1) < np.sin(np.radians(10)) * sides[:, 1] * sides[:, 2]
    return {
        "chamfer": chamfer,
        "hausdorff": hausdorff,
        "slivers": float(slivers.mean()),
        "closed": is_watertight(mesh),
        "crossing": mesh_peer.crossing_share(mesh),  # by MeshLab's test, so that ours is not its own judge
        "inward": inward_share(mesh),
        "faces": len(mesh.faces),
        "face_ratio": len(mesh.faces) / len(truth.faces),
    }


def kept(path: Path, make: Callable[[], Scored]) -> Scored:
    if not path.exists():
        mesh, scores = make()
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, vertices=mesh.vertices, faces=mesh.faces, scores=json.dumps(scores))
    with np.load(path) as stored:
        return Mesh(stored["vertices"], stored["faces"]), json.loads(str(stored["scores"]))


def run_peer(case: Case, name: str, truth: Mesh) -> Scored:
    (given, normals), began = make_input(case, name, truth), time.process_time()
    mesh = mesh_peer.decimate(
        truth if normals is None else mesh_peer.reconstruct(given["points"], normals), case.faces or 0
    )
    return mesh, {"seconds": time.process_time() - began} | score(mesh, truth)


def run_tercet(weights: Path, case: Case, settings: dict[str, Any], name: str, truth: Mesh) -> Scored:
    settings = {"faces": case.faces, "quads": case.quads, **settings}
    if case.given != "cloud" and not settings.get("clean", True):
        settings["candidates"] = 1  # eight would take most of this benchmark's time
    predictor = tercet.load(weights, predict=settings)
    given = make_input(case, name, truth)[0]
    began = time.process_time()
    result = predictor.predict(**given)
    scores = {"seconds": time.process_time() - began, "route": result.route} | score(result.mesh, truth)
    if case.folders == ("meshes",):
        scores |= feature_scores(result.mesh, truth, given["points"])
    if result.polygons:
        scores["quads"] = float(np.mean([len(polygon) == 4 for polygon in result.polygons]))
    if case.given == "cloud":
        scores["chamfer_with_hidden"] = compare(result.mesh, truth)["chamfer"]
        scores |= {"closed_where_truth_is": scores["closed"]} if is_watertight(truth) else {}
    return result.mesh, scores


def summary(records: list[dict[str, Any]], peers: list[dict[str, Any]]) -> str:
    def column(key: str) -> list[Any]:
        return [record[key] for record in records if key in record]

    keys = dict.fromkeys(key for record in records for key in record if key != "route")
    said = [
        f"median {key} {np.median(column(key)):.4g}"
        if key in ("seconds", "faces", "face_ratio")
        else f"{key} {np.mean(column(key)):.3%}"
        for key in keys
    ]
    said += [f"route {route} {column('route').count(route) / len(records):.0%}" for route in sorted({*column("route")})]
    if peers:
        ours, theirs = np.array(column("chamfer")), np.array([peer["chamfer"] for peer in peers])
        said += [
            f"of the peer's chamfer {ours.mean() / theirs.mean():.2f}",
            f"median ratio {np.median(ours / theirs):.2f}",
        ]
    return ", ".join(said)


def picture(case: Case, name: str, truth: Mesh, made: list[Mesh]) -> list[np.ndarray]:
    given = make_input(case, name, truth)[0]["points"]
    inside = ((given >= truth.vertices.min(0)) & (given <= truth.vertices.max(0))).all(
        1
    )  # strays would shrink the view
    first = render_mesh(*truth, 200) if case.given == "mesh" else render_points(given[inside], size=200)
    return [first, *(render_mesh(*mesh, 200, wireframe=True) for mesh in made)]


def time_a_large_mesh(weights: Path) -> None:
    """A rippled ring of 2 million triangles, to 2,000."""
    predictor = tercet.load(weights, predict={"faces": 2000})
    for sections in (50, 1000):  # the first only loads the compiled loops
        ring = trimesh.creation.torus(1, 0.4, sections, sections)
        vertices, began = ring.vertices + 0.02 * np.sin(9 * ring.vertices[:, [1, 2, 0]]), time.process_time()
        result = predictor.predict(vertices, faces=ring.faces)
    seconds, memory = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(ring.faces):,} triangles: {seconds:.0f} s, {memory:.1f} GB; {describe_result(result)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("--data", "--out"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--weights", type=Path, default=Path("pretrained/mesh"))
    parser.add_argument("--no-peer", action="store_true", help="leave MeshLab out")
    parser.add_argument("--split", default="test")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--large", action="store_true", help="time 2 million triangles, and nothing else")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    if args.large:
        return time_a_large_mesh(args.weights)

    for title, case in ((title, CASES[title]) for title in args.cases):
        objects, made = truths(case, args.data, args.split), dict[str, list[Scored]]()
        if case.faces and not args.no_peer:
            made["MeshLab"] = [
                kept(args.out / "peer" / title / f"{one[0]}.npz", partial(run_peer, case, *one)) for one in objects
            ]
        for method in args.methods:
            made[method] = []
            for index, (name, truth) in enumerate(objects):
                shipped = made["shipped"][index] if method == "classical" and "shipped" in made else None
                if shipped and shipped[1]["route"].endswith("classical"):  # it would be the same mesh
                    made[method].append(shipped)
                else:
                    run = partial(run_tercet, args.weights, case, METHODS[method], name, truth)
                    made[method].append(kept(args.out / "tercet" / title / method / f"{name}.npz", run))
        print(f"{title}: {len(objects)} objects")
        for method, results in made.items():
            print(
                f"  {method}: {summary([scores for _, scores in results], [s for _, s in made.get('MeshLab', [])])}",
                flush=True,
            )
        if {"MeshLab", "decoder", "shipped"} <= made.keys() and case.faces != 2000:
            shown = np.linspace(0, len(objects) - 1, 6).astype(int)[1:-1]  # evenly spaced, not chosen
            tiles = [
                picture(case, *objects[k], [made[method][k][0] for method in ("shipped", "decoder", "MeshLab")])
                for k in shown
            ]
            rows += [tiles[0] + tiles[1], tiles[2] + tiles[3]]
    if rows:
        save_sheet(args.out / "mesh_scans.png", rows, ["input", "Tercet", "decoder alone", "MeshLab"] * 2)


if __name__ == "__main__":
    main()
