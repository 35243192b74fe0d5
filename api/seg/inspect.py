"""The inspect stage: what each file holds, or what a data set holds and what suits it."""

from pathlib import Path
from typing import Any

from tercet.api.inputs import list_inputs, print_lines
from tercet.api.outputs import Outputs
from tercet.common.distributed import World
from tercet.datasets.io import describe
from tercet.datasets.seg.folder import SUFFIXES
from tercet.datasets.seg.results import write_scenes
from tercet.datasets.seg.survey import readable_scenes
from tercet.models.seg.survey import describe_scenes

from .config import Config
from .data import derive_lengths, open_data

WRITTEN = 6  # scenes that go to --out
SURVEYED = 20  # simulated scenes of a split that are read


def inspect(config: Config, inputs: list[Path], out: Path | None, overwrite: bool = False) -> int:
    """Returns the exit status."""
    files = list_inputs(inputs, SUFFIXES) if inputs else []
    status = print_lines(describe(path, config.data.read) for path in files)
    if config.data.path or not inputs:
        print_lines([describe_data(config, out, overwrite)])
    return status


def describe_data(config: Config, out: Path | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Counts and problems, suitable lengths, and how well the superpoints follow the objects. `out` gets a few."""
    source = open_data(config, World())
    entries = source.sample(SURVEYED)
    if out is not None:
        written = source.splits["train"][::-1][:WRITTEN] or entries[:WRITTEN]
        stems = [f"scene-{number}" for number in range(len(written))]
        outputs = Outputs(out, "seg", World(), overwrite)
        outputs.claim(stem + suffix for stem in stems for suffix in (".ply", ".png"))
        with outputs.writing() as folder:
            write_scenes([folder / f"{stem}.ply" for stem in stems], readable_scenes(written, []), source.classes)

    derive_lengths(config, source, World(), source.splits["train"] or entries)
    problems = list(source.notes)
    scenes = readable_scenes(entries, problems)
    lengths = config.model.lengths
    found = describe_scenes(scenes, source.classes, lengths, config.superpoints, config.eval.min_points, problems)
    counts = {split: len(some) for split, some in source.splits.items()}
    return {"layout": source.layout, "scenes": counts, **found, "problems": problems}
