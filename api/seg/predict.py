"""The predict stage, and the predictor of `tercet.load`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import torch

from tercet.api.batch import Batch, Summary, write_rows
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.common.config import to_dict
from tercet.common.config.cli import resolve_config
from tercet.common.config.schedules import restore_clock
from tercet.common.files import write_json
from tercet.common.logs import log
from tercet.common.weights import Weights, read_weights
from tercet.datasets.io import Geometry, write_cloud
from tercet.datasets.seg.folder import SUFFIXES
from tercet.datasets.seg.predictions import read_scan, write_prediction
from tercet.datasets.seg.results import rounded
from tercet.models.geometry.triangles import Mesh, spread_points
from tercet.models.seg.fit import PROBES, TABLE_TOP, fitting_model, says_why, survey_scan
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.segmentation import COLUMNS

from .config import Config

TABLE = "objects.csv"


def load_predictor(weights: Weights, config: Config, device: torch.device | str) -> Predictor:
    predictor = Predictor(to_dict(config), weights.tensors, weights.metadata, device)
    restore_clock(weights.clock, predictor.model)
    return predictor


class Models:
    """The predictor for each scan: that of `--weights`, or if those name no one model, the shipped one that fits."""

    def __init__(self, weights: Weights, config: Config, args: Namespace, device: torch.device) -> None:
        self.args = args
        self.device = device
        self.scale = config.data.scale
        self.loaded = {TABLE_TOP: load_predictor(weights, config, device)}

    def for_scan(self, scan: Geometry, path: Path) -> Predictor:
        if not self.args.any_shipped:
            return self.loaded[TABLE_TOP]
        cameras = np.array([camera.position for camera in scan.cameras])
        points = scan.points if scan.faces is None else spread_points(Mesh(scan.points, scan.faces), PROBES)[0]
        name = fitting_model(survey_scan(points, cameras), self.scale)
        log.info(f"{path}: {says_why(name)}")
        if name not in self.loaded:
            weights = read_weights(Path(f"pretrained/{name}"), "seg")
            args = Namespace(**vars(self.args) | {"weights_note": None})
            self.loaded[name] = load_predictor(weights, resolve_config(Config, args, weights.config), self.device)
        return self.loaded[name]


def predict(weights: Weights, config: Config, args: Namespace, outputs: Outputs) -> int:
    """Every point of each of `args.input` with its label, and the scan's objects. Returns the exit status."""
    files = list_inputs(args.input, SUFFIXES, outputs)
    models = Models(weights, config, args, outputs.world.device)
    is_up_stated = config.data.up != "z" or any(word.startswith("data.up=") for word in args.overrides)

    def survey_suffixes(path: Path) -> list[str]:
        return [path.suffix.lower()] if config.predict.las and path.suffix.lower() in (".las", ".laz") else []

    def label(path: Path, folder: Path, stem: str) -> Summary:
        scan = read_scan(path, config.data.read)
        predictor = models.for_scan(scan, path)
        up: str | None = config.data.up if is_up_stated else None
        if up is None and scan.cameras and predictor.model.config.finds_up:  # a camera's coordinates are seldom level
            up = "auto"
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
