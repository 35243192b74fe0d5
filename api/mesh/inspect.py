"""The inspect stage: what each file holds and costs as a sequence, or what a data set holds."""

from pathlib import Path
from typing import Any

import numpy as np

from tercet.api.batch import Batch
from tercet.api.inputs import list_inputs, print_lines
from tercet.api.outputs import Outputs
from tercet.common.distributed import World
from tercet.datasets import io
from tercet.datasets import mesh as meshes
from tercet.datasets.folders import SPLITS
from tercet.models.mesh import Mesh, Tokenizer
from tercet.models.mesh.scoring import round_trip

from .config import Config
from .data import index_data


def inspect(config: Config, inputs: list[Path], out: Path | None, overwrite: bool = False) -> int:
    """With `out`, each mesh is also written as decoded from its tokens. Returns the exit status."""
    status = 0
    suffixes = {*io.MESH_SUFFIXES, *io.CLOUD_SUFFIXES}
    if inputs and out is None:
        status = print_lines(describe(path, config) for path in list_inputs(inputs, suffixes))
    elif inputs and out is not None:
        outputs = Outputs(out, "mesh", World(), overwrite)

        def make(path: Path, folder: Path, stem: str) -> dict[str, Any]:
            return {"status": print_lines([describe(path, config, folder / f"{stem}.obj")])}

        done = Batch(outputs, list_inputs(inputs, suffixes, outputs), [".obj"]).run(make)
        status = max([done.exit_status(), *(summary["status"] for summary in done.results)])
    if config.data.path or not inputs:
        indexes = index_data(config, World())
        print_lines([{split: meshes.open_source(config.data, split, indexes).summary() for split in SPLITS}])
    return status


def describe(path: Path, config: Config, target: Path | None = None) -> dict[str, Any]:
    line = io.describe(path, config.data.read)
    if line.get("kind") != "mesh":
        return line
    given = meshes.read_mesh(path, config.data.read)
    mesh = Mesh(given.points, np.asarray(given.faces))
    counts, decoded = round_trip(mesh, Tokenizer(config.tokenizer), config.model.decoder)
    if target is not None:
        io.write_mesh(target, *decoded)
    return line | counts
