"""Weights files as predictors on arrays, for users' programs."""

from importlib import import_module
from pathlib import Path
from typing import Any

from tercet.common.config import from_dict, merge
from tercet.common.errors import UserError
from tercet.common.shipped import TASKS
from tercet.common.weights import Weights, read_weights
from tercet.models.isolation import isolated


@isolated
def load_predictor(path: Path, device: str, settings: dict[str, Any]) -> Any:
    return predictor_of(read_weights(path), device, settings)


def predictor_of(weights: Weights, device: str, settings: dict[str, Any]) -> Any:
    """`settings` change the stored ones."""
    task = weights.metadata.get("task")
    if task not in TASKS:
        raise UserError(f"{weights.path}: holds no Tercet settings; give a run folder or one of its weights files")
    module = import_module(f"tercet.api.{task}.predict")  # only this task's code is imported
    config = from_dict(module.Config, merge(weights.config, settings))
    return module.load_predictor(weights, config, device)
