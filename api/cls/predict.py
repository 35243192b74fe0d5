"""The predict stage, and the predictor of `tercet.load`."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.api.batch import Batch, Summary, write_rows
from tercet.api.inputs import list_inputs
from tercet.api.outputs import Outputs
from tercet.common import shipped
from tercet.common.config import to_dict
from tercet.common.config.schedules import restore_clock
from tercet.common.logs import log
from tercet.common.weights import Weights, read_weights
from tercet.datasets.cls.catalogue import SUFFIXES
from tercet.datasets.cls.predictions import class_list, read_object, write_parts
from tercet.datasets.io import write_csv
from tercet.models.cls.frozen import hash_tensors
from tercet.models.cls.labelling import labelling_order
from tercet.models.cls.predictor import Predictor

from .config import Config

TABLE = "predictions.csv"
PARTS_TABLE = "parts.csv"
TURNED = 32  # inputs that are also tried with each other axis up


def load_predictor(weights: Weights, config: Config, device: torch.device | str) -> Predictor:
    settings = to_dict(config)
    if isinstance(config.predict.classes, str):
        settings["predict"]["classes"] = class_list(config.predict.classes)
    is_shipped = weights.path == shipped.FOLDER / "cls.safetensors"
    if is_shipped and set(settings["predict"]["classes"] or []) - set(weights.metadata["class_names"]):
        log.info("pretrained/cls does not know all these names, so pretrained/encoder is used")
        weights = read_weights(shipped.FOLDER / "encoder.safetensors", "cls")
        settings |= {key: weights.config[key] for key in ("model", "prompt", "trust")}
    predictor = Predictor(settings, weights.tensors, weights.metadata, device, weights.path.parent)
    restore_clock(weights.clock, predictor.model)
    return predictor


def predict(weights: Weights, config: Config, inputs: list[Path], outputs: Outputs) -> int:
    """A row for each input and, from a part model, its points with their parts. Returns the exit status."""
    files = list_inputs(inputs, SUFFIXES, outputs)
    predictor = load_predictor(weights, config, outputs.world.device)
    parts = bool(predictor.part_table)
    model = hash_tensors(weights.tensors)[:16]

    def name(path: Path, folder: Path, stem: str) -> Summary:
        own_points, (points, normals, colors) = read_object(path, config.data.read, predictor.pool, not parts)
        result = predictor.predict(points, normals, onto=own_points, colors=colors)
        if result["dropped"]:
            log.warning(f"{path}: {result['dropped']:,} stray points or rows of zeros were left out")
        if result.get("unit_factor", 1) != 1:
            log.info(
                f"{path}: is taken to be in another unit; its lengths were multiplied by {result['unit_factor']:g}"
            )
        summary: Summary = {"rows": [table_row(path, result)]}
        if parts:
            write_parts(folder / f"{stem}.ply", own_points, result["parts"], result["labels"])
        else:
            embedding = base64.b64encode(result["embedding"].astype("<f4").tobytes()).decode()
            summary |= {"model": model, "embedding": embedding}
        if path in files[:TURNED]:
            summary["by_axis"] = predictor.confidence_by_up_axis(points, normals)
        return summary

    def write_tables(folder: Path, summaries: list[Summary]) -> None:
        ranks = max(sum(key.startswith("probability") for key in summary["rows"][0]) for summary in summaries)
        runners_up = [f"{word}_{rank}" for rank in range(2, ranks + 1) for word in ("label", "probability")]
        write_rows(
            folder / TABLE, with_labelling_order(summaries, model), ["file", "label", "probability", *runners_up]
        )
        if parts:
            write_csv(folder / PARTS_TABLE, [("class", "label", "part"), *predictor.part_table])

    batch = Batch(outputs, files, [".ply"], [TABLE, PARTS_TABLE]) if parts else Batch(outputs, files, [], [TABLE])
    done = batch.run(name, write_tables)
    if warning := predictor.up_axis_warning([own["by_axis"] for own in done.results if own.get("by_axis")]):
        log.warning(warning)
    if done.results:
        log.info(f"wrote {outputs.out / TABLE} for {len(done.results)} of {done.total} files")
    return done.exit_status()


def table_row(path: Path, result: dict[str, Any]) -> dict[str, Any]:
    (guess, probability), *others = result["top"]
    row = {"file": str(path), "label": result["label"], "probability": round(probability, 6)}
    for rank, (label, share) in enumerate(others, 2):
        row |= {f"label_{rank}": label, f"probability_{rank}": round(share, 6)}
    if "parts" not in result:
        row |= {"guess": guess, "novelty": round(result["novelty"], 3) if "novelty" in result else None}
    return row


def with_labelling_order(summaries: list[Summary], model: str) -> list[Summary]:
    """With `label_next` in the rows that `model` made. Another model's embeddings do not compare with theirs."""
    own = [number for number, summary in enumerate(summaries) if summary.get("model") == model]
    embeddings = {number: np.frombuffer(base64.b64decode(summaries[number]["embedding"]), "<f4") for number in own}
    own = [number for number in own if len(embeddings[number]) == len(embeddings[own[-1]])]
    if not own:
        return summaries
    rows = [summaries[number]["rows"][0] for number in own]
    uncertainty = [1.0 if (row["novelty"] or 0) > 1 else 1 - row["probability"] for row in rows]
    places = labelling_order(np.array([embeddings[number] for number in own]), np.array(uncertainty))
    ordered = list(summaries)
    for number, row, place in zip(own, rows, places.tolist(), strict=True):
        ordered[number] = {"rows": [row | {"label_next": place}]}
    return ordered
