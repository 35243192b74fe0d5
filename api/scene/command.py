"""The command `tercet scene`: files in, files out."""

from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from tercet.api.batch import Batch, Summary
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.common.config import apply_overrides, from_dict
from tercet.common.config.cli import print_keys
from tercet.common.distributed import find_world
from tercet.common.errors import UserError
from tercet.common.exits import run_script
from tercet.common.logs import log
from tercet.common.shipped import FOLDER
from tercet.datasets.cls.items import look_at
from tercet.datasets.io import CLOUD_SUFFIXES, MESH_SUFFIXES
from tercet.datasets.seg.predictions import read_scan

from .config import Config
from .maker import SceneMaker

MESH_POINTS = 200_000  # taken from a scan that is a mesh


def main(args: Namespace) -> int:
    settings = apply_overrides({}, args.overrides)
    config = from_dict(Config, settings)
    if args.keys:
        print_keys(config)
    world = find_world(args.device)
    if world.size > 1:
        raise UserError("tercet scene is one process; start it without torchrun or srun, once for each folder of scans")
    outputs, formats = Outputs(args.out, "scene", world, args.overwrite), {*CLOUD_SUFFIXES, *MESH_SUFFIXES}
    files = list_inputs(args.input, formats, outputs)
    suffixes = [".glb", ".csv", ".html"] + [".xml"] * (config.scene.format == "mjcf")
    maker = SceneMaker(args.seg, args.cls, args.mesh, str(world.device), **settings)
    maker.segmenter  # noqa: B018 (a bad --seg is refused once, and not for each scan)
    given = {"seg": args.seg, "cls": args.cls or config.predict.classes, "mesh": args.mesh}
    if shipped := [task for task in given if not given[task]]:
        log.info(f"using the shipped pretrained weights of {', '.join(shipped)}; their cards are in {FOLDER}")

    def make(path: Path, folder: Path, stem: str) -> Summary:
        points, _, colors = look_at(read_scan(path, config.data.read), MESH_POINTS)
        scene = maker.make(points, colors, name=str(path))
        for suffix in suffixes:
            scene.write(folder / (stem + suffix))
        targets = [args.out / (stem + suffix) for suffix in suffixes]
        for warning in scene.warnings:
            log.warning(f"{path}: {warning}")
        count, names = len(scene.objects), ", ".join(one.name for one in scene.objects[:12])
        log.info(f"{path} -> {targets[0]}: {count} objects ({names}{', ...' * (count > 12)}); see {targets[2]}")
        return {}

    return Batch(outputs, files, suffixes).run(make).exit_status()


def run(args: Namespace) -> NoReturn:
    run_script(lambda: main(args), memory_keys="predict.texture, or thin the scan")
