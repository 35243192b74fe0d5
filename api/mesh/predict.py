"""The predict stage, and the predictor of `tercet.load`."""

from pathlib import Path

import numpy as np
import torch

from tercet.api.batch import Batch, Summary, write_rows
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.api.pages import page_row, write_page
from tercet.common.errors import UserError
from tercet.common.logs import log
from tercet.common.weights import Weights
from tercet.datasets import io
from tercet.datasets import mesh as meshes
from tercet.datasets.io.write_asset import left_out
from tercet.datasets.mesh.predictions import read_input
from tercet.datasets.mesh.results import write_result
from tercet.models.mesh import MeshPredictor
from tercet.models.mesh.assets import figures, pictures
from tercet.models.mesh.result import describe_result, now_and_then, result_table

from .config import Config
from .networks import build_predictor, load_network

TABLE = "meshes.csv"
PAGE = "meshes.html"


def load_predictor(weights: Weights, config: Config, device: torch.device | str) -> MeshPredictor:
    return build_predictor(load_network(weights, config, device), config)


def predict(weights: Weights, config: Config, inputs: list[Path], outputs: Outputs) -> int:
    """A mesh for each input. Returns the exit status."""
    settings = config.predict
    predictor = load_predictor(weights, config, outputs.world.device)
    files = find_inputs(config, inputs, outputs)
    start = None
    if settings.start:
        partial_mesh = meshes.read_mesh(Path(settings.start), config.data.read)
        start = partial_mesh.points, np.asarray(partial_mesh.faces)
        outputs.claim([], [Path(settings.start)])
    endings = [f".{settings.format}", *(f".lod{budget}.{settings.format}" for budget in settings.lods)]

    def make(path: Path, folder: Path, stem: str) -> Summary:
        predictor.progress = now_and_then(lambda doing: log.info(f"{path}: {doing}"))
        if config.model.condition == "none":
            arrays = {}
            seed = (config.seed + files.index(path)) % 2**64
        else:
            arrays = read_input(path, config.model.takes_images, config.data.read)
            seed = None
        result = predictor.predict(**arrays, start=start, seed=seed)
        if len(result.faces) == 0:
            raise UserError(f"{path}: the model made no face for it; is the input a surface, and the model trained?")
        name = stem + endings[0]
        write_result(folder / name, result, images=settings.texture != 0)
        if result.asset is not None and (lost := left_out(result.asset, endings[0])):
            remedy = "" if settings.format == "glb" else "; set predict.format=glb"
            result.warnings.append(f"{settings.format.upper()} cannot hold its {', '.join(lost)}{remedy}")
        header, row = result_table([(path, outputs.out / name, result)])
        return {
            "rows": [dict(zip(header, row, strict=True))],
            "page": page_row(str(path), figures(result), result.warnings, pictures(result, arrays, config.data.up)),
            "said": f"{path} -> {outputs.out / name}: {describe_result(result)}",
        }

    done = Batch(outputs, files, endings, [TABLE, PAGE]).run(make, write_tables)
    for summary in done.results:
        log.info(summary["said"])
        for warning in summary["page"]["warnings"]:
            log.warning(f"{summary['page']['name']}: {warning}")
    return done.exit_status()


def find_inputs(config: Config, inputs: list[Path], outputs: Outputs) -> list[Path]:
    if config.model.takes_images:
        return list_inputs(inputs, meshes.IMAGE_SUFFIXES, outputs)
    if config.model.condition != "none":
        return list_inputs(inputs, {*io.MESH_SUFFIXES, *io.CLOUD_SUFFIXES}, outputs)
    if inputs:
        raise UserError("this model has no condition, so it takes no --input; predict.start continues a partial mesh")
    return [Path(f"mesh-{number}") for number in range(config.predict.count)]


def write_tables(folder: Path, summaries: list[Summary]) -> None:
    write_rows(folder / TABLE, summaries)
    write_page(folder / PAGE, [summary["page"] for summary in summaries if "page" in summary])
