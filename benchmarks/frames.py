"""`tercet scene` on raw depth frames in BOP's layout, against the objects' true meshes, masks and names.

    python -m benchmarks.frames FRAMES [--names] [--masks] [--picture docs/images/frames.png]

FRAMES holds <set>/val/<scene>/, <set>/models/ and <set>/names.json. --names gives those as predict.classes, and
--masks takes the true objects in place of the seg model's.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from benchmarks.scene import STILL, chamfer, simulate
from tercet.api.scene import Scene, SceneMaker
from tercet.api.scene.page import over_photo, picture
from tercet.datasets.io import Geometry, read_geometry
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.triangles import Mesh, convex_hull

BAR = 0.02  # of the true diagonal
WHOLE = 0.5  # an object is split, merged or missing unless one found object has an IoU above this with it
SECOND = 0.2  # it is also split if a second found object lies mostly on it, and holds this share of it


@dataclass
class Truth:
    name: str
    mesh: Mesh  # in the camera's coordinates, in metres
    mask: np.ndarray  # [N] over the frame's points


def read_truths(depth: Path, scan: Geometry) -> list[Truth]:
    folder = depth.parents[1]
    names = json.loads((folder.parents[1] / "names.json").read_text())
    columns, rows = scan.cameras[0].project(scan.points)[:, :2].astype(int).T
    truths = []
    for number, entry in enumerate(json.loads((folder / "scene_gt.json").read_text())[str(int(depth.stem))]):
        model = read_geometry(folder.parents[1] / f"models/obj_{entry['obj_id']:06d}.ply")
        assert model.faces is not None
        vertices = (model.points @ np.reshape(entry["cam_R_m2c"], (3, 3)).T + entry["cam_t_m2c"]) / 1000
        mask = np.asarray(Image.open(folder / f"mask_visib/{depth.stem}_{number:06d}.png")) > 0
        truths.append(Truth(names[str(entry["obj_id"])], Mesh(vertices, model.faces), mask[rows, columns]))
    return truths


def judge(scene: Scene, truth: Truth) -> dict:
    """A true object is paired with the found one that overlaps it most."""
    shared = np.array([truth.mask[one.rows].sum() for one in scene.objects] + [0])
    sizes = np.array([len(one.rows) for one in scene.objects] + [1])
    iou = shared / (sizes + truth.mask.sum() - shared)
    parts = ((shared > 0.5 * sizes) & (shared > SECOND * truth.mask.sum())).sum()
    row = {
        "name": truth.name,
        "iou": iou.max(),
        "whole": iou.max() > WHOLE and parts <= 1,
        "chamfer": np.inf,
        "label": "",
    }
    row["hull"] = chamfer(convex_hull(scene.points[truth.mask]), truth.mesh)
    if iou.max() > 0:
        one = scene.objects[iou.argmax()]
        mesh = Mesh(one.vertices, one.faces)
        row |= {"chamfer": chamfer(mesh, truth.mesh) if is_sound(mesh) else np.inf, "label": one.label}
    return row


def sheet_column(scene: Scene) -> Image.Image:
    """The photograph, the scene over it with its names, and the scene from behind."""
    pictured = scene.pictured()
    assert pictured.camera is not None
    over = over_photo(pictured.objects, pictured.camera)
    panes = [Image.fromarray(over[pane]).resize((320, 240)) for pane in ("scan", "scene")]
    for name, x, y in over["labels"]:
        ImageDraw.Draw(panes[1]).text(
            (320 * x, 240 * y), name, "black", anchor="mb", stroke_width=1, stroke_fill="white"
        )
    panes.append(Image.fromarray(picture(pictured, 150, 320)["scene"][40:280]))
    return Image.fromarray(np.vstack([np.asarray(pane) for pane in panes]))


def timing(function: Callable, seconds: list[float]) -> Callable:
    """`function`, which now adds its CPU time to the last of `seconds`."""

    def timed(*arguments: object) -> object:
        began = time.process_time()
        result = function(*arguments)
        seconds[-1] += time.process_time() - began
        return result

    return timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--names", action="store_true")
    parser.add_argument("--masks", action="store_true")
    parser.add_argument("--seg", type=Path)
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/frames"))
    args = parser.parse_args()
    torch.set_num_threads(1)

    rows, seconds, moved, overlaps, columns = [], [], [], [], []
    naming: list[float] = []  # seconds of each frame
    for listing in sorted(args.data.glob("*/names.json"), reverse=True):
        classes = list(json.loads(listing.read_text()).values()) if args.names else None
        maker = SceneMaker(args.seg, predict={"classes": classes})
        maker.namer.name = timing(maker.namer.name, naming)  # type: ignore[method-assign]
        for depth in sorted(listing.parent.glob("val/*/depth/*.png")):
            stem = f"{listing.parent.name}-{depth.parents[1].name}"
            truths = read_truths(depth, read_geometry(depth))
            given = sum((number + 1) * truth.mask for number, truth in enumerate(truths)) - 1 if args.masks else None

            naming.append(0.0)
            began = time.process_time()
            scan = read_geometry(depth)
            scene = maker.make(scan.points, scan.colors, given, progress=False, name=stem, cameras=scan.cameras)
            for suffix in (".glb", ".csv", ".html"):
                scene.write(args.out / (stem + suffix))
            seconds.append(time.process_time() - began)

            distances, overlap = simulate(scene, args.out / f"{stem}.xml")
            moved += distances.tolist()
            overlaps.append(overlap)
            columns.append(sheet_column(scene))
            print(f"{stem}: {seconds[-1]:.1f} s, moved (mm) {(1000 * distances).round().astype(int).tolist()}")
            for truth in truths:
                rows.append(row := judge(scene, truth))
                line = "  {name}: IoU {iou:.2f}, chamfer {chamfer:.2%} (hull {hull:.2%}), named {label!r}"
                print(line.format(**row), flush=True)

    for method, key in (("Tercet", "chamfer"), ("hulls of the true points", "hull")):
        values = np.array([row[key] for row in rows])
        print(f"{method}: {(values < BAR).sum()} of {len(rows)} within {BAR:.0%}; median {np.median(values):.2%}")
    print(f"{sum(not row['whole'] for row in rows)} are split, merged or missing")
    print(f"{sum(row['label'] == row['name'] for row in rows)} have their true name")
    print(f"{sum(distance < STILL for distance in moved)} of {len(moved)} free bodies move less than {STILL} m")
    print(f"bodies start at most {1000 * max(overlaps):.2f} mm inside each other")
    print(f"median {np.median(seconds):.1f} s, most {max(seconds):.1f} s, of CPU time on one thread")
    rest = np.subtract(seconds, naming)
    print(f"less the naming: median {np.median(rest):.1f} s, most {rest.max():.1f} s")
    if args.picture:
        Image.fromarray(np.hstack([np.asarray(column) for column in columns])).save(args.picture)


if __name__ == "__main__":
    main()
