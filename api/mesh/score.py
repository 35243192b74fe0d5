"""Scores of meshes that were made earlier, and pictures of a model's results beside their truth."""

from pathlib import Path
from typing import Any

import numpy as np

from tercet.api.inputs import for_each_input, list_inputs
from tercet.common.distributed import World
from tercet.common.exits import StopSignals
from tercet.common.intervals import intervals, yes_or_no
from tercet.common.report import save_gallery
from tercet.datasets import io
from tercet.datasets import mesh as meshes
from tercet.datasets.mesh.predictions import match_predictions
from tercet.datasets.mesh.samples import gallery_row, shapes_to_show
from tercet.models.mesh import Mesh
from tercet.models.mesh.metrics import score_against, summarize
from tercet.models.mesh.scoring import chamfer_beside_hull, predict_shape

from .config import Config
from .data import index_data
from .networks import Network, build_predictor


def score_predictions(config: Config, inputs: list[Path], world: World) -> dict[str, Any]:
    """Meshes made earlier, by any method, against the meshes of the same stem. Both are in their own coordinates."""
    source = meshes.open_source(config.data, config.data.split, index_data(config, world))
    files = list_inputs(inputs, io.MESH_SUFFIXES)
    names = [source.name(index) for index in range(len(source))]
    truths, missing = match_predictions(files, names, config.data.split, ", ".join(map(str, inputs)))

    def score(path: Path) -> dict[str, float]:
        made = meshes.read_mesh(path, config.data.read)
        result = Mesh(io.turn_up(made.points, config.data.up, "y"), np.asarray(made.faces))
        return score_against(result, Mesh(*source.load(truths[path])))

    done = for_each_input(list(truths), world, score)
    done.exit_status()  # stops here after a signal
    records = done.results
    counts = {"samples": len(records), "missing": missing, "unreadable": done.failures}
    return counts | summarize(records) | {"intervals": intervals(records, summarize, yes_or_no(records))}


def save_samples(
    model: Network, dataset: meshes.MeshDataset, config: Config, folder: Path, world: World, stop: StopSignals | None
) -> None:
    """Input, truth and result of a few meshes, evenly spaced through the data set, in <out>/samples/<name>."""
    rows = []
    ranks = min(config.train.sample_ranks, world.size)
    for index, shape in shapes_to_show(dataset, config.eval.pictures, world.rank, ranks):
        quick = {}
        if stop and not stop.state.at_end:  # a half-trained decoder may never end by itself
            quick = {"candidates": 1, "max_faces": 2 * len(shape.faces) + 50}
        predictor = build_predictor(model, config, stop, **quick)
        made = predict_shape(predictor, shape).mesh
        meshes.save_sample_files(folder, index, shape, *made)
        rows.append(gallery_row(shape, *made, *chamfer_beside_hull(made, shape)))
    rows = world.concatenate(rows)
    if world.is_main and rows:
        save_gallery(folder.parents[1], "meshes", "Input, truth and result", rows)
