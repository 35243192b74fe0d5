"""Weights files as predictors on arrays, for users' programs."""

from pathlib import Path
from typing import Any

from .common.config import from_dict, merge
from .common.errors import UserError
from .common.schedules import restore_clock
from .common.warm_start import load_own_weights
from .common.weights import Weights, read_weights


def load_predictor(path: Path, device: str, settings: dict[str, Any]) -> Any:
    weights = read_weights(path)
    task = weights.metadata.get("task")
    if task not in ("mesh", "cls", "seg"):
        raise UserError(f"{weights.path}: holds no Tercet settings; give a run folder or one of its weights files")
    _refuse_unknown(settings, weights.config)
    config = merge(weights.config, settings)
    predictor: Any
    if task == "mesh":
        predictor = _mesh_predictor(weights, config, device)
    elif task == "cls":
        from .models.cls.predictor import Predictor as ClsPredictor

        predictor = ClsPredictor(config, weights.tensors, weights.metadata, device, weights.path.parent)
    else:
        from .models.seg.predictor import Predictor as SegPredictor

        predictor = SegPredictor(config, weights.tensors, weights.metadata, device)
    restore_clock(weights.clock, predictor.model)
    return predictor


def _mesh_predictor(weights: Weights, config: dict[str, Any], device: str) -> Any:
    from .models.mesh import MeshModel, MeshPredictor, ModelConfig, PredictConfig, Tokenizer, TokenizerConfig
    from .models.mesh.encoders import is_stored

    model = MeshModel(
        from_dict(ModelConfig, config["model"]), Tokenizer(from_dict(TokenizerConfig, config["tokenizer"]))
    )
    load_own_weights(model, weights, is_stored)
    settings, data = from_dict(PredictConfig, config["predict"]), config["data"]
    return MeshPredictor(model.to(device), settings, data["points"], data["image_size"], config["seed"], data["up"])


def _refuse_unknown(settings: dict[str, Any], stored: dict[str, Any], prefix: str = "") -> None:
    for key, value in settings.items():
        if key not in stored:
            raise UserError(f"unknown setting '{prefix}{key}'; there are {', '.join(stored)}")
        if isinstance(value, dict) and isinstance(stored[key], dict) and stored[key]:
            _refuse_unknown(value, stored[key], f"{prefix}{key}.")
