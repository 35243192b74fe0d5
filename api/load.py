"""Weights files as predictors on arrays, for users' programs."""

from dataclasses import make_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from tercet.common.config import from_dict, merge, to_dict
from tercet.common.config.schedules import restore_clock
from tercet.common.errors import UserError
from tercet.common.warm_start import load_own_weights
from tercet.common.weights import Weights, read_weights
from tercet.models.isolation import isolated

# The sections that prediction reads: where each one's dataclass is declared. Only one task's modules get imported.
SECTIONS = {
    "mesh": {
        "models.mesh.config": {"model": "ModelConfig", "predict": "PredictConfig"},
        "models.mesh": {"tokenizer": "TokenizerConfig"},
        "datasets.mesh.config": {"data": "DataConfig"},
    },
    "cls": {
        "models.cls.config": {
            "model": "ModelConfig",
            "prompt": "PromptConfig",
            "eval": "EvalConfig",
            "predict": "PredictConfig",
        },
        "datasets.cls.config": {"data": "DataConfig"},
    },
    "seg": {
        "models.seg.config": {
            "model": "ModelConfig",
            "superpoints": "SuperpointConfig",
            "group": "GroupingConfig",
            "tile": "TileConfig",
            "predict": "PredictConfig",
        },
        "datasets.seg.scene": {"data": "DataConfig"},
    },
}


@isolated
def load_predictor(path: Path, device: str, settings: dict[str, Any]) -> Any:
    return predictor_of(read_weights(path), device, settings)


def predictor_of(weights: Weights, device: str, settings: dict[str, Any]) -> Any:
    task = weights.metadata.get("task")
    if task not in SECTIONS:
        raise UserError(f"{weights.path}: holds no Tercet settings; give a run folder or one of its weights files")
    typed = _typed_sections(task, weights.config, settings)
    config = merge(weights.config, settings) | to_dict(typed)
    predictor: Any
    if task == "mesh":
        predictor = _mesh_predictor(weights, typed, config["seed"], device)
    elif task == "cls":
        from tercet.datasets.cls.predictions import class_list
        from tercet.models.cls.predictor import Predictor as ClsPredictor

        if isinstance(typed.predict.classes, str):
            config["predict"]["classes"] = class_list(typed.predict.classes)
        predictor = ClsPredictor(config, weights.tensors, weights.metadata, device, weights.path.parent)
    else:
        from tercet.models.seg.predictor import Predictor as SegPredictor

        predictor = SegPredictor(config, weights.tensors, weights.metadata, device)
    restore_clock(weights.clock, predictor.model)
    return predictor


def _typed_sections(task: str, stored: dict[str, Any], settings: dict[str, Any]) -> Any:
    """Checked against today's keys, not the stored ones: those that came later get their defaults, and can be set."""
    kinds = {
        section: getattr(import_module(f"..{module}", __package__), name)
        for module, sections in SECTIONS[task].items()
        for section, name in sections.items()
    }
    _refuse_unknown({key: value for key, value in settings.items() if key not in kinds}, stored)
    values = merge(stored, settings)
    return from_dict(make_dataclass("Sections", kinds.items()), {section: values.get(section, {}) for section in kinds})


def _mesh_predictor(weights: Weights, config: Any, seed: int, device: str) -> Any:
    from tercet.models.mesh import MeshModel, MeshPredictor, Tokenizer
    from tercet.models.mesh.networks.encoders import is_stored

    model, data = MeshModel(config.model, Tokenizer(config.tokenizer)), config.data
    load_own_weights(model, weights, is_stored)
    return MeshPredictor(model.to(device), config.predict, data.points, data.image_size, seed, data.up)


def _refuse_unknown(settings: dict[str, Any], stored: dict[str, Any], prefix: str = "") -> None:
    for key, value in settings.items():
        if key not in stored:
            raise UserError(f"unknown setting '{prefix}{key}'; there are {', '.join(stored)}")
        if isinstance(value, dict) and isinstance(stored[key], dict) and stored[key]:
            _refuse_unknown(value, stored[key], f"{prefix}{key}.")
