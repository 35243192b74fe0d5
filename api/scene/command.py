"""The command `tercet scene`: files in, files out."""

from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from tercet.common.config import apply_overrides, from_dict
from tercet.common.config.cli import print_keys
from tercet.common.distributed import find_world
from tercet.common.errors import UserError
from tercet.common.exits import run_script
from tercet.common.files import unique_stems
from tercet.common.inputs import for_each_input, list_inputs
from tercet.common.logs import log
from tercet.common.outputs import Outputs
from tercet.common.shipped import FOLDER
from tercet.datasets.cls.items import look_at
from tercet.datasets.io import CLOUD_SUFFIXES, MESH_SUFFIXES, find_files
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
    files = list_inputs(args.input, lambda folder: outputs.without_results(find_files(folder, formats)))
    suffixes = [".glb", ".csv", ".html"] + [".xml"] * (config.scene.format == "mjcf")
    outputs.claim([args.out / (stem + suffix) for stem in unique_stems(files) for suffix in suffixes], files)
    maker = SceneMaker(args.seg, args.cls, args.mesh, str(world.device), **settings)
    maker.segmenter  # noqa: B018 (a bad --seg is refused once, and not for each scan)
    given = {"seg": args.seg, "cls": args.cls or config.predict.classes, "mesh": args.mesh}
    if shipped := [task for task in given if not given[task]]:
        log.info(f"using the shipped pretrained weights of {', '.join(shipped)}; their cards are in {FOLDER}")

    def make(path: Path, stem: str) -> None:
        points, _, colors = look_at(read_scan(path, config.data.read), MESH_POINTS)
        scene, targets = maker.make(points, colors, name=str(path)), [args.out / (stem + suffix) for suffix in suffixes]
        textures = scene.textures(targets[-1]) if config.scene.format == "mjcf" else []
        outputs.claim(textures, files)
        with outputs.writing(*targets, *textures):
            for target in targets:
                scene.write(target)
        for warning in scene.warnings:
            log.warning(f"{path}: {warning}")
        count, names = len(scene.objects), ", ".join(one.name for one in scene.objects[:12])
        log.info(f"{path} -> {targets[0]}: {count} objects ({names}{', ...' * (count > 12)}); see {targets[2]}")

    return for_each_input(files, world, make)[1]


def run(args: Namespace) -> NoReturn:
    run_script(lambda: main(args), memory_keys="predict.texture, or thin the scan")
