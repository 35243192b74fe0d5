"""What the completion network adds: each case with it, without it, and beside the convex hull of the points.

    python -m benchmarks.mesh_complete --data data --out runs/completed

`--data` holds the folders scans/, things/ and frames/. One view is 128 x 128 rays from 25 to 50 degrees above, with
noise of 0.3% of the diagonal. `known` also gives the support, the camera and the table's points.
"""

import argparse
import json
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

import tercet
from tercet.datasets import io
from tercet.datasets.mesh.partial import TABLE
from tercet.datasets.render import render_mesh, render_points, save_sheet
from tercet.datasets.scanner import Sensor, cameras_around, measure_depth
from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.strays import find_crumbs
from tercet.models.geometry.triangles import Mesh, convex_hull, joined, weld
from tercet.models.mesh.metrics import outer_distances

PICTURED = 12
GOOD = 0.02  # a chamfer, of the diagonal


class Scan(NamedTuple):
    """y is up."""

    name: str
    truth: Mesh
    points: np.ndarray
    known: dict[str, Any]  # support, cameras and others


def single_views(data: Path, split: str, only: str) -> Iterator[Scan]:
    for path in (path for name in ("scans", "things") for path in sorted((data / name / split).glob(only))):
        given, rng = io.read_geometry(path), np.random.default_rng(zlib.crc32(path.stem.encode()))
        low, high = given.points.min(0), given.points.max(0)
        foot = (low + high) / 2 * (1, 0, 1) + low * (0, 1, 0)
        truth = Mesh((given.points - foot) / np.linalg.norm(high - low), np.asarray(given.faces))
        centre = (truth.vertices.min(0) + truth.vertices.max(0)) / 2
        camera = Pinhole.framing(cameras_around(truth.vertices, 1, rng, (25, 50))[0], centre, 0.5, 128)
        depth, faces = measure_depth(camera.look(joined([truth, TABLE])), Sensor(jitter=0.003 / 2), 2.0, rng)
        points, own = camera.unproject(depth), (faces >= 0) & (faces < len(truth.faces))
        known = {"support": 0.0, "cameras": camera.position[None], "others": points[~own & (faces >= 0)]}
        yield Scan(path.stem, truth, points[own], known)


def framed_objects(data: Path) -> Iterator[Scan]:
    """Each labelled object of the raw frames, by its mask. The support is the plane that most points near it lie in."""
    for path in sorted((data / "frames").glob("*/val/*/depth/*.png")):
        scene, key = path.parents[1], str(int(path.stem))
        lens = json.loads((scene / "scene_camera.json").read_text())[key]
        depth = np.asarray(Image.open(path)) * lens["depth_scale"]
        rows, columns = np.indices(depth.shape)
        rays = np.stack([columns, rows, np.ones_like(rows)], 2) @ np.linalg.inv(np.reshape(lens["cam_K"], (3, 3))).T
        points, labels = rays * depth[..., None], json.loads((scene / "scene_gt.json").read_text())[key]
        masks = [np.asarray(Image.open(scene / f"mask_visib/{path.stem}_{n:06}.png")) > 0 for n in range(len(labels))]
        labelled = np.any(masks, 0) & (depth > 0)
        turn, level = _support(points[~labelled & (depth > 0)], points[labelled])
        for mask, label in zip(masks, labels, strict=True):
            model = io.read_geometry(scene.parents[1] / f"models/obj_{label['obj_id']:06}.ply")
            vertices = model.points @ np.reshape(label["cam_R_m2c"], (3, 3)).T + label["cam_t_m2c"]
            known = {"support": level, "cameras": np.zeros((1, 3)), "others": points[~mask & (depth > 0)] @ turn}
            truth = Mesh(vertices @ turn, np.asarray(model.faces))
            yield Scan(f"{scene.name}-{label['obj_id']}", truth, points[mask & (depth > 0)] @ turn, known)


def _support(background: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, float]:
    """The turn that levels it, and its height then. Lengths are millimetres."""
    rng = np.random.default_rng(0)
    near = rng.permutation(background[np.linalg.norm(background - np.median(objects, 0), axis=1) < 300])[:4000]
    a, b, c = near[rng.integers(len(near), size=(3, 300))]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
    within = (np.abs(near @ normals.T - (a * normals).sum(1)) < 4) & normals.any(1)
    plane = near[within[:, within.sum(0).argmax()]]
    x, _, up = np.linalg.svd(plane - plane.mean(0), full_matrices=False)[2]
    up *= -np.sign(up @ plane.mean(0))
    return np.stack([x, up, np.cross(x, up)], 1), float(up @ plane.mean(0))


def run(scans: list[Scan], predictor: Any, known: bool) -> tuple[str, list[Mesh]]:
    meshes, seconds = [], []
    for scan in scans:
        began = time.process_time()
        meshes.append(predictor.predict(scan.points, **(scan.known if known else {})).mesh)
        seconds.append(time.process_time() - began)
    sound = sum(is_sound(weld(mesh)) for mesh in meshes)
    return f"{summary(scans, meshes)}, {sound} sound, median {np.median(seconds):.1f} s", meshes


def summary(scans: list[Scan], meshes: list[Mesh]) -> str:
    chamfers = np.array([outer_distances(mesh, scan.truth, 4096)[0] for scan, mesh in zip(scans, meshes, strict=True)])
    good = np.mean(chamfers < GOOD)
    return f"chamfer {chamfers.mean():.2%} (median {np.median(chamfers):.2%}), {good:.0%} under {GOOD:.0%}"


def dropped_hull(scan: Scan) -> Mesh:
    """Without the background that a mask took in, which would ruin it."""
    points = scan.points[~find_crumbs(scan.points)]
    return convex_hull(np.concatenate([points, points * (1, 0, 1) + (0, scan.known["support"], 0)]))


def picture(scan: Scan, meshes: list[Mesh]) -> list[np.ndarray]:
    """From a quarter turn away from the camera, so that both the seen side and the hidden one show."""
    x, _, z = scan.known["cameras"][0] - scan.points.mean(0)
    azimuth = np.degrees(np.arctan2(x, z)) + 110
    made = [render_mesh(*mesh, 160, azimuth, wireframe=True) for mesh in meshes]
    return [
        render_points(scan.points[~find_crumbs(scan.points)], None, 160, azimuth),
        *made,
        render_mesh(*scan.truth, 160, azimuth),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("--data", "--out"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--completion", default="pretrained", help="a run of mesh/complete")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", default="*", help="a pattern for the files' names")
    parser.add_argument("--every", type=int, default=1, help="take each n-th object")
    parser.add_argument("--cases", nargs="+", choices=["views", "frames"], default=["views", "frames"])
    parser.add_argument("--methods", nargs="+", choices=["known", "bare", "off"], default=["known", "bare", "off"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    for case in args.cases:
        found = single_views(args.data, args.split, args.only) if case == "views" else framed_objects(args.data)
        scans, shown = list(found)[:: args.every], {}
        print(f"{case}: {len(scans)} objects\n  hull: {summary(scans, [*map(dropped_hull, scans)])}", flush=True)
        for method in args.methods:
            predictor = tercet.load(
                "pretrained/mesh", predict={"completion": None if method == "off" else args.completion}
            )
            said, shown[method] = run(scans, predictor, known=method != "bare")
            print(f"  {method}: {said}", flush=True)
        chosen = np.linspace(0, len(scans) - 1, PICTURED).astype(int)  # evenly spaced, not picked
        tiles = [picture(scans[k], [meshes[k] for meshes in shown.values()]) for k in chosen]
        rows = [tiles[k] + tiles[k + 1] for k in range(0, PICTURED, 2)]
        save_sheet(args.out / f"{case}.png", rows, ["input", *shown, "truth"] * 2)


if __name__ == "__main__":
    main()
