"""The weights that a command starts from: a run's, ULIP's checkpoint, or a pretrained tower that needs none."""

from dataclasses import replace
from pathlib import Path

import torch

from tercet.common.config import apply_overrides, differences, from_dict, to_dict
from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.logs import log
from tercet.common.pickles import load_torch
from tercet.common.shipped import resolve_name
from tercet.common.weights import Weights, read_weights
from tercet.models.cls.backbone import Backbone
from tercet.models.cls.config import ModelConfig, PromptConfig
from tercet.models.cls.frozen import FROZEN_FILE, frozen_tensors
from tercet.models.cls.hub import HubTower
from tercet.models.cls.ulip import from_ppt, from_ulip

from .config import Config


def choose_backbone(
    config: Config, out: Path, resuming: bool, start_from: Path | None, overrides: list[str], world: World
) -> Weights | None:
    """The weights that a run starts from, if any. Also settles `config.model`, alike on a first start and a resume."""
    if config.prompt.ppt_file:
        raise UserError("prompt.ppt_file is for eval and predict; to tune, start from ULIP's checkpoint alone")
    if not start_from and config.align.start and config.align.epochs == 0:
        start_from = resolve_name(Path(config.align.start))
    if resuming and (out / FROZEN_FILE).exists():
        start: Weights | None = read_weights(out / FROZEN_FILE, "cls")
    elif start_from:
        start = whole_weights(read_weights(start_from, "cls", foreign=True), config)
    else:
        start = tower_weights(config)

    if start is None or not start.metadata:
        _fall_back_to_own_tower(config, world)
        return start
    stored = start.config["model"]
    if start_from and not (config.warm_start.ignore or config.warm_start.remap):
        typed = [override for override in overrides if override.startswith("model.")]
        config.model = from_dict(Config, apply_overrides({"model": stored}, typed)).model
    if config.model.text.fallback and stored["text"]["name"] == "own":
        config.model.text.name = "own"
    changed = differences(to_dict(from_dict(ModelConfig, stored)), to_dict(config.model))
    if resuming and config.task != "align" and changed:
        raise UserError(f"{out} holds a run with another model ({'; '.join(changed)}); use another --out")
    return start


def load_encoder(backbone: Backbone, path: Path) -> None:
    """Start from the encoder in `path`, unless the config asks for another kind."""
    weights = read_weights(resolve_name(path), "cls")
    stored = from_dict(ModelConfig, weights.config["model"]).encoder
    wanted = replace(backbone.config.encoder, dropout=stored.dropout)
    if changed := differences(to_dict(stored), to_dict(wanted)):
        log.info(f"the encoder starts from nothing, as that of {path} is another ({'; '.join(changed)})")
        return
    prefix = "backbone.encoder."
    tensors = frozen_tensors(weights.path.parent, weights.metadata) | weights.tensors
    own = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    backbone.encoder.load_state_dict(own)
    log.info(f"the encoder starts from {path}")


def trained_weights(weights: Weights | None, config: Config, overrides: list[str]) -> Weights:
    """What eval and predict run. Also settles `config.model` and `config.prompt`, which Tercet's files bring along."""
    if weights is None:
        return tower_weights(config) or read_weights(None)  # which asks for --weights
    if not weights.metadata:  # ULIP's checkpoint, described by --config
        weights = whole_weights(weights, config)
        return _with_ppt_prompts(weights, config) if config.prompt.ppt_file else weights
    typed = [override for override in overrides if override.startswith(("model.", "prompt."))]
    stored = from_dict(Config, apply_overrides(weights.config, typed))
    config.model = stored.model
    config.prompt = stored.prompt
    return weights


def whole_weights(weights: Weights, config: Config) -> Weights:
    """A run's weights with their frozen part, or another program's checkpoint in our names."""
    if not weights.metadata:
        return replace(weights, tensors=from_ulip(weights.tensors, config.model, weights.path))
    return replace(weights, tensors=frozen_tensors(weights.path.parent, weights.metadata) | weights.tensors)


def tower_weights(config: Config) -> Weights | None:
    """The whole backbone, if its encoder is a pretrained image tower, and so needs no alignment."""
    if config.model.encoder.name != "views":
        return None
    if config.task != "cls":
        raise UserError("model.encoder.name=views names whole objects and needs no alignment; use task=cls")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        return Weights(Path(config.model.text.name), Backbone(config.model).state_dict(prefix="backbone."))


def for_classes(weights: Weights, classes: list[str]) -> Weights:
    """Without what was fitted after tuning and, unless the classes are the same, what has one row a class."""
    dropped: tuple[str, ...] = ("class_embeddings", "trust.")
    if weights.metadata.get("class_names") != classes:
        dropped += ("prompts.offsets", "linear", "probe.")
    tensors = {name: tensor for name, tensor in weights.tensors.items() if not name.startswith(dropped)}
    return replace(weights, tensors=tensors)


def _with_ppt_prompts(ulip: Weights, config: Config) -> Weights:
    path = Path(config.prompt.ppt_file or "")
    tensors, names, position = from_ppt(load_torch(path), config.model, path)
    config.prompt = from_dict(PromptConfig, {"position": position})
    return Weights(ulip.path, ulip.tensors | tensors, {"mode": "prompt", "class_names": names})


def _fall_back_to_own_tower(config: Config, world: World) -> None:
    text = config.model.text
    if not text.fallback or text.name == "own":
        return

    def try_to_load() -> None:
        HubTower(text)

    try:
        world.together(try_to_load)
    except UserError as error:
        log.warning(f"training a small text tower in place of a pretrained one: {error}")
        text.name = "own"
