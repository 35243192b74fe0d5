"""The command `tercet scene`: files in, files out."""

from argparse import Namespace
from pathlib import Path
from typing import NoReturn

import numpy as np

from tercet.api.batch import Batch, Summary, write_rows
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.common.config import apply_overrides, from_dict
from tercet.common.config.cli import print_keys
from tercet.common.distributed import find_world
from tercet.common.errors import UserError
from tercet.common.exits import Stopped, run_script
from tercet.common.logs import log
from tercet.common.shipped import FOLDER
from tercet.datasets.cls.items import look_at
from tercet.datasets.io import CLOUD_SUFFIXES, MESH_SUFFIXES
from tercet.datasets.seg.predictions import read_scan

from .config import Config
from .maker import SceneMaker

MESH_POINTS = (200_000, 3_000_000)  # taken from a scan that is a mesh: one a face, between these
INVENTORY = "objects.csv"
MOST_NAMED = 12  # in the log's line


def main(args: Namespace) -> int:
    settings = apply_overrides({}, args.overrides)
    config = from_dict(Config, settings)
    if args.keys:
        print_keys(config)
    world = find_world(args.device)
    if world.size > 1:
        raise UserError("tercet scene is one process; start it without torchrun or srun, once for each folder of scans")
    outputs = Outputs(args.out, "scene", world, args.overwrite)
    files = list_inputs(args.input, {*CLOUD_SUFFIXES, *MESH_SUFFIXES}, outputs)
    suffixes = [".glb", ".csv", ".html", *([".xml"] if config.scene.format == "mjcf" else [])]
    # `seg predict` has a table of this name, and an input may have its stem. Neither is a reason to refuse.
    is_free = outputs.is_ours(INVENTORY) or not (outputs.out / INVENTORY).exists()
    lists_rooms = is_free and all(f"{path.stem}.csv".casefold() != INVENTORY for path in files)
    batch = Batch(outputs, files, suffixes, [INVENTORY] * lists_rooms)
    maker = SceneMaker(args.seg, args.cls, args.mesh, str(world.device), **settings)
    given = {"seg": args.seg, "cls": args.cls or config.predict.classes, "mesh": args.mesh}
    if shipped := [task for task in given if not given[task]]:
        log.info(f"using the shipped pretrained weights of {', '.join(shipped)}; their cards are in {FOLDER}")

    stops: list[Stopped] = []

    def make(path: Path, folder: Path, stem: str) -> Summary:
        if stops:  # the last scene was cut short, and has been written as far as it got
            raise stops[0]
        scan = read_scan(path, config.data.read)
        points, _, colors = look_at(scan, int(np.clip(0 if scan.faces is None else len(scan.faces), *MESH_POINTS)))
        scene = maker.make(points, colors, name=str(path), cameras=scan.cameras)
        if scene.stop is not None:
            stops.append(scene.stop)
            if not scene.objects or (outputs.out / f"{stem}.glb").exists():  # a part must not replace a whole
                raise scene.stop
        for suffix in suffixes:
            scene.write(folder / (stem + suffix))
        names = [one.name for one in scene.objects]
        listed = ", ".join(names if len(names) <= MOST_NAMED else [*names[:MOST_NAMED], "..."])
        log.info(
            f"{path} -> {args.out / stem}.glb: {len(names)} objects ({listed}), and {scene.left_out:,} of "
            f"{len(points):,} points left out as background; see {args.out / stem}.html"
        )
        if scene.walls is None:
            return {}
        if not lists_rooms:
            log.info(f"{args.out / INVENTORY} is another result, so the inventory is only in {args.out / stem}.csv")
        header, *rows = scene.table()
        return {"rows": [{"file": str(path), **dict(zip(header, row, strict=True))} for row in rows]}

    def write_inventory(folder: Path, summaries: list[Summary]) -> None:
        if any("rows" in summary for summary in summaries):
            write_rows(folder / INVENTORY, summaries, ["file"])

    done = batch.run(make, write_inventory if lists_rooms else None)
    done.signals.extend(stop.reason for stop in stops)
    return done.exit_status()


def run(args: Namespace) -> NoReturn:
    run_script(lambda: main(args), memory_keys="predict.texture, or thin the scan")
