"""The predict stage, and the predictor of `tercet.load`."""

from pathlib import Path

import torch

from tercet.api.batch import Batch, Summary, write_rows
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.common.config import to_dict
from tercet.common.config.schedules import restore_clock
from tercet.common.files import write_json
from tercet.common.logs import log
from tercet.common.weights import Weights
from tercet.datasets.io import write_cloud
from tercet.datasets.seg.folder import SUFFIXES
from tercet.datasets.seg.predictions import read_scan, write_prediction
from tercet.datasets.seg.results import rounded
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.segmentation import COLUMNS

from .config import Config

TABLE = "objects.csv"


def load_predictor(weights: Weights, config: Config, device: torch.device | str) -> Predictor:
    predictor = Predictor(to_dict(config), weights.tensors, weights.metadata, device)
    restore_clock(weights.clock, predictor.model)
    return predictor


def predict(weights: Weights, config: Config, inputs: list[Path], outputs: Outputs) -> int:
    """Every point of each scan with its label, and the scan's objects. Returns the exit status."""
    files = list_inputs(inputs, SUFFIXES, outputs)
    predictor = load_predictor(weights, config, outputs.world.device)

    def survey_suffixes(path: Path) -> list[str]:
        return [path.suffix.lower()] if config.predict.las and path.suffix.lower() in (".las", ".laz") else []

    def label(path: Path, folder: Path, stem: str) -> Summary:
        scan = read_scan(path, config.data.read)
        # A camera's coordinates are seldom level, and z, the default, is never their up.
        up = "auto" if scan.cameras and config.model.finds_up and config.data.up == "z" else None
        found = predictor.predict(
            scan.points, scan.colors, scan.faces, scan.fields.get("superpoint"), up, name=str(path)
        )
        objects = found.objects(scan.points, predictor.classes)
        surveys = [folder / (stem + suffix) for suffix in survey_suffixes(path)]
        write_prediction(folder / f"{stem}.ply", surveys, path, scan, found, predictor.classes.ids)
        write_json(folder / f"{stem}.json", {"file": str(path), "points": len(scan.points), "objects": objects})
        if config.predict.split:
            (folder / stem).mkdir()
            for number, rows in enumerate(found.split()):
                colors = None if scan.colors is None else scan.colors[rows]
                write_cloud(folder / stem / f"{number}.ply", scan.points[rows], colors)
        log.info(f"{path} -> {outputs.out / stem}.ply: {len(objects)} objects in {len(scan.points):,} points")
        return {"rows": [rounded({"file": str(path), **row}) for row in found.measurements()]}

    def write_table(folder: Path, summaries: list[Summary]) -> None:
        write_rows(folder / TABLE, summaries, ["file", *COLUMNS])

    batch = Batch(outputs, files, [".ply", ".json"], [TABLE])
    outputs.claim(stem + suffix for path, stem in batch.stems.items() for suffix in survey_suffixes(path))
    return batch.run(label, write_table).exit_status()
