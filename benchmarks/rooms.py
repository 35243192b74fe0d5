"""A model of rooms on real scans, in the layout of `train_seg.py --data`.

    python -m benchmarks.rooms score ROOMS [--weights RUN] [--picture docs/images/rooms.png]
    python -m benchmarks.rooms up ROOMS [--weights RUN]      whether it finds the floor of a scan that is turned
    python -m benchmarks.rooms speed ROOM.ply                predict on it and on ten side by side, and `tercet scene`

Doors, windows and unlabelled points do not count, nor does a found object that lies mostly on those.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import tercet
from benchmarks.launch import ROOT
from tercet.datasets.io import Geometry, read_geometry, turn_up, write_cloud
from tercet.datasets.render import palette
from tercet.models.geometry import views
from tercet.models.geometry.components import euclidean_clusters
from tercet.models.geometry.voxels import thin
from tercet.models.seg.upright import find_floor

STUFF = ("wall", "floor", "ceiling")
UNCOUNTED = ("door", "window")
GAPS = (0.03, 0.05, 0.08)  # metres, across which the baseline's pieces hang together; its best is reported
FEWEST = (50, 150, 400)  # points of such a piece
PANE = 400


class Room(NamedTuple):
    name: str
    scan: Geometry
    kinds: np.ndarray  # [N] each point's true class, or "" where it does not count
    instances: np.ndarray  # [N]


def read_rooms(folder: Path) -> list[Room]:
    names = [line.removesuffix(" stuff") for line in (folder / "classes.txt").read_text().splitlines()]
    counted = np.array([*("" if name in UNCOUNTED else name for name in names), ""])
    rooms = []
    for path in sorted(folder.glob("*/*.ply")):
        scan = read_geometry(path)
        kinds = counted[scan.fields["label"]]
        rooms.append(Room(path.stem, scan, kinds, np.where(kinds == "", -1, scan.fields["instance"])))
    return rooms


def match(room: Room, instances: np.ndarray, classes: list[str]) -> Counter:
    """Counts of the `true` objects, the `found` ones that count, those that are `right`, and those `named` right."""
    counts = Counter(true=len(np.unique(room.instances[room.instances >= 0])))
    sizes = np.bincount(room.instances + 1)
    for number in np.unique(instances[instances >= 0]):
        is_own = instances == number
        is_counted = is_own & (room.kinds != "")
        shared = np.bincount(room.instances[is_counted] + 1, minlength=len(sizes))
        iou = (shared / (sizes + is_counted.sum() - shared).clip(1))[1:]
        is_right = iou.max(initial=0) > 0.5
        if classes[number] in UNCOUNTED or not (is_right or is_counted.sum() > is_own.sum() / 2):
            continue
        counts["found"] += 1
        if is_right:
            counts["right"] += 1
            counts["named"] += room.kinds[room.instances == iou.argmax()][0] == classes[number]
    return counts


def f1(counts: Counter) -> float:
    return 2 * counts["right"] / (counts["true"] + counts["found"])


def connected_pieces(room: Room, gap: float) -> np.ndarray:
    """[N]: what hangs together once the true walls, floor and ceiling are gone, with their doors and windows."""
    rows = np.flatnonzero(~np.isin(room.kinds, STUFF) & ((room.kinds != "") | (room.scan.fields["label"] < 0)))
    pieces = np.full(len(room.kinds), -1)
    pieces[rows] = euclidean_clusters(room.scan.points[rows], gap)
    return pieces


def baseline(rooms: list[Room]) -> float:
    scores = []
    for gap in GAPS:
        pieces = [connected_pieces(room, gap) for room in rooms]
        for fewest in FEWEST:
            large = [np.where(np.bincount(own + 1)[own + 1] >= fewest, own, -1) for own in pieces]
            counts = [match(room, own, [""] * (own.max() + 1)) for room, own in zip(rooms, large, strict=True)]
            scores.append(f1(sum(counts, Counter())))
    return max(scores)


def from_above(room: Room, instances: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero((room.scan.points[:, 2] < 1.9) & (room.kinds != "ceiling"))
    rows = rows[thin(room.scan.points[rows], 0.025)[0]]
    points = turn_up(room.scan.points[rows], "z", "y")
    points -= (points.min(0) + points.max(0)) / 2
    camera = views.Camera(views.camera_axes(15, 68), 0.9 * np.linalg.norm(points, axis=1).max(), PANE)
    return camera.cloud(points, palette(instances[rows]), 5)


def score(args: argparse.Namespace) -> None:
    predictor = tercet.load(args.weights, group={"turns": args.turns} if args.turns else {})
    names = np.array(predictor.classes.names)
    rooms = read_rooms(args.data)
    total: Counter = Counter()
    panes = []
    for room in rooms:
        found = predictor.predict(room.scan.points, room.scan.colors, up="z", name=room.name)
        counts = match(room, found.instances, names[found.classes].tolist())
        print(f"{room.name}: {dict(counts)}", flush=True)
        said = names[found.labels]
        for kind in STUFF:
            counts[f"{kind} both"] = ((said == kind) & (room.kinds == kind)).sum()
            counts[f"{kind} either"] = (((said == kind) & (room.kinds != "")) | (room.kinds == kind)).sum()
        total += counts
        if args.picture:
            furniture = np.where(np.isin(said, UNCOUNTED), -1, found.instances)
            panes.append(np.vstack([from_above(room, room.instances), from_above(room, furniture)]))
    print(f"F1 {f1(total):.3f}: {total['right']} right of {total['true']} true and {total['found']} found objects")
    print(f"{total['named']} of those {total['right']} have the right class")
    print("IoU", *(f"{kind} {total[f'{kind} both'] / total[f'{kind} either']:.3f}" for kind in STUFF))
    if args.picture:
        print(f"F1 of connected pieces, at their best gap and size: {baseline(rooms):.3f}")
        half = len(panes) // 2
        sheet = Image.fromarray(np.vstack([np.hstack(panes[:half]), np.hstack(panes[half : 2 * half])]))
        sheet.quantize(128, dither=Image.Dither.NONE).save(args.picture, optimize=True)


def up(args: argparse.Namespace) -> None:
    model = tercet.load(args.weights).model
    turns = {
        "z up": np.eye(3),
        "y up": turn_up(np.eye(3), "z", "y"),
        "any": Rotation.random(random_state=1).as_matrix(),
    }
    for room in read_rooms(args.data):
        errors = {}
        for name, turn in turns.items():
            floor = find_floor(model, room.scan.points @ turn, room.scan.colors, None, np.eye(3)[2], is_stated=False)
            errors[name] = None if floor is None else round(np.degrees(np.arccos(min(floor.normal @ turn[2], 1))), 1)
        print(f"{room.name}: degrees off", *(f"{name} {error};" for name, error in errors.items()), flush=True)


def timed(*words: object) -> str:
    command = [sys.executable, "-c", "from tercet.console import main; main()", *map(str, words)]
    child = subprocess.Popen(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"})
    _, status, usage = os.wait4(child.pid, 0)
    assert not status
    return f"{usage.ru_utime + usage.ru_stime:.0f} CPU-seconds, {usage.ru_maxrss / 2**20:.2f} GB"


def speed(args: argparse.Namespace) -> None:
    points = read_geometry(args.data).points
    pitch = np.ptp(points, axis=0) + 0.15
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cloud(folder / "one.ply", points)
        write_cloud(folder / "ten.ply", np.concatenate([points + pitch * (i % 5, i // 5, 0) for i in range(10)]))
        for stem in ("one", "ten"):
            given = ["--input", folder / f"{stem}.ply", "--out", folder / "seg", "train.threads=1"]
            print(f"seg predict, {stem} of {len(points):,} points: {timed('seg', 'predict', *given)}", flush=True)
        print(f"scene: {timed('scene', '--input', folder / 'one.ply', '--out', folder / 'scene')}")
        rows = list(csv.DictReader((folder / "scene/one.csv").read_text().splitlines()))
        print(f"{sum(row['closed'] == 'true' for row in rows)} of {len(rows)} objects have a closed mesh")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["score", "up", "speed"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", default="pretrained/rooms")
    parser.add_argument("--turns", type=int, help="in place of the weights' group.turns")
    parser.add_argument("--picture", type=Path, help="also scores the baseline")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    {"score": score, "up": up, "speed": speed}[arguments.what](arguments)
