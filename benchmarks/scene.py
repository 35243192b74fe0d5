"""`tercet scene` on simulated scans, against the true meshes; and on real ones, in MuJoCo.

    python -m benchmarks.scene simulated SCANS [--split test] [--spacing 0.015]
    python -m benchmarks.scene real OSD/test

SCANS holds meshes in metres, in split folders. --labels takes the true objects in place of the seg model's.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.api.scene import Scene, SceneMaker
from tercet.datasets.io import read_geometry, turn_up
from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.closing.soundness import is_sound, outer_points
from tercet.models.geometry.triangles import Mesh, convex_hull, spread_points

BAR, SECONDS, STILL = 0.015, 2.0, 0.01  # a share of the diagonal; and metres in that many seconds


def chamfer(mesh: Mesh, truth: Mesh) -> float:
    """Over the truth's diagonal. All of its outer surface counts, the underside too."""
    there = nearest(build_tree(truth), spread_points(mesh, 4000)[0]).distances.mean()
    back = nearest(build_tree(mesh), outer_points(truth, 4000)[0]).distances.mean()
    return float((there + back) / 2 / np.linalg.norm(np.ptp(truth.vertices, axis=0)))


def simulated_scans(args: argparse.Namespace) -> Iterator[Any]:
    from tercet.datasets.seg.simulated.compose import compose
    from tercet.datasets.seg.simulated.config import SimulateConfig
    from tercet.datasets.seg.simulated.library import Library, list_meshes

    library = Library([[(file, 1) for file in list_meshes(args.data, []) if file.split in args.split]])
    finer: dict[str, Any] = {"spacing": (args.spacing, args.spacing), "noise": 0.001} if args.spacing else {}
    config = SimulateConfig(size=None, views=(3, 3), objects=(4, 8), **finer)
    return (compose(library, config, np.random.default_rng(seed)) for seed in range(args.count))


def true_mesh(placed: Any) -> Mesh:
    given = read_geometry(placed.prop.name, materials=False)
    points = (turn_up(given.points, "y", "z") - placed.prop.centre) / placed.prop.size
    return Mesh(points @ placed.matrix + placed.offset, np.asarray(given.faces))


def simulated(maker: SceneMaker, args: argparse.Namespace) -> None:
    """Every true object counts, also a hidden one. It is paired with the found one that overlaps it most."""
    ours, hulls, found, counts = [], [], [], []
    for scan, truths, _ in simulated_scans(args):
        scene = maker.make(scan.points, scan.colors, scan.instances if args.labels else None, progress=False)
        for number, truth in enumerate(truths):
            mesh, own = true_mesh(truth), scan.instances == number
            overlaps = [own[one.rows].sum() / (own.sum() + (~own[one.rows]).sum()) for one in scene.objects]
            one = scene.objects[int(np.argmax(overlaps))] if max(overlaps, default=0) > 0 else None
            made = one and Mesh(one.vertices, one.faces)
            ours.append(chamfer(made, mesh) if made and is_sound(made) else np.inf)
            hulls.append(chamfer(convex_hull(scan.points[own]), mesh) if own.sum() > 3 else np.inf)
            found.append(max(overlaps, default=0) > 0.5)
            counts.append(own.sum())
    print(f"{len(ours)} objects with a median of {np.median(counts):.0f} points; {np.mean(found):.1%} found at IoU 0.5")
    for name, values in (("Tercet", ours), ("hulls of the true clusters", hulls)):
        print(
            f"{name}: {np.mean(np.array(values) < BAR):.1%} closed and within {BAR:.1%}, median {np.median(values):.2%}"
        )


def simulate(scene: Scene, path: Path) -> tuple[np.ndarray, float]:
    """The furthest that each object's centre of mass gets in MuJoCo, and the deepest overlap at the start."""
    import mujoco

    scene.write(path)
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    bodies = [model.body(one.name).id for one in scene.objects]
    mujoco.mj_forward(model, data)
    overlap = -float(data.contact.dist.min(initial=0))
    start = data.xipos[bodies].copy()
    furthest = np.zeros(len(bodies))
    while data.time < SECONDS:
        mujoco.mj_step(model, data, 10)
        furthest = np.maximum(furthest, np.linalg.norm(data.xipos[bodies] - start, axis=1))
    return furthest, overlap


def real(maker: SceneMaker, args: argparse.Namespace) -> None:
    seconds, moved, objects, failures, true = [], [], list[Any](), 0, 0
    for path in sorted(args.data.glob("*.ply"))[: args.count]:
        began, scan = time.process_time(), read_geometry(path)
        scene = maker.make(scan.points, scan.colors, scan.fields["instance"] if args.labels else None, progress=False)
        for suffix in (".glb", ".csv", ".html"):
            scene.write(args.out / (path.stem + suffix))
        seconds.append(time.process_time() - began)
        moved.append(simulate(scene, args.out / f"{path.stem}.xml")[0])
        objects, failures, true = (
            objects + scene.objects,
            failures + len(scene.failures),
            true + scan.fields["instance"].max() + 1,
        )
        print(
            f"{path.stem}: {seconds[-1]:.1f} s, moved (mm) {(1000 * moved[-1]).round().astype(int).tolist()}",
            flush=True,
        )
    sound = sum(is_sound(Mesh(one.vertices, one.faces)) for one in objects)
    print(f"{len(objects)} objects for {true} true ones, and {failures} failed; {sound} are closed and sound")
    print(f"median {np.median(seconds):.1f} s, most {max(seconds[1:] or seconds):.1f} s, of CPU time on one thread")
    print(f"{np.mean(np.concatenate(moved) < STILL):.1%} move less than {STILL} m in {SECONDS} s")
    for key in ("route", "label"):
        print(key, dict(Counter(getattr(one, key) for one in objects).most_common()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["simulated", "real"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", nargs="+", default=["test"])
    parser.add_argument("--spacing", type=float, help="of a finer scanner with half the noise, in typical sizes")
    parser.add_argument("--count", type=int, help="scans (default: 30 simulated, or all real ones)")
    parser.add_argument("--labels", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/scenes"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.kind == "real":
        real(SceneMaker(), args)
    else:
        args.count = args.count or 30
        simulated(SceneMaker(predict={"texture": 0}), args)


if __name__ == "__main__":
    main()
