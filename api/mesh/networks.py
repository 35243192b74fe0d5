"""The two networks of train_mesh.py, and a predictor that has both: a run's own, and the shipped one of the other."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tercet.common.config import from_dict, to_dict
from tercet.common.config.schedules import restore_clock
from tercet.common.errors import UserError
from tercet.common.exits import StopSignals
from tercet.common.shipped import resolve_name
from tercet.common.warm_start import load_own_weights
from tercet.common.weights import Weights, read_weights
from tercet.models.mesh import MeshModel, MeshPredictor, Tokenizer
from tercet.models.mesh.completion.network import CompletionNetwork
from tercet.models.mesh.networks.encoders import is_stored

from .config import Config

Network = MeshModel | CompletionNetwork


def build_network(config: Config) -> Network:
    if config.task == "complete":
        return CompletionNetwork(config.completion)
    return MeshModel(config.model, Tokenizer(config.tokenizer))


def network_settings(config: Config) -> dict[str, Any]:
    """Those that a run cannot change when it is resumed."""
    if config.task == "complete":
        return {"model": to_dict(config.completion), "tokenizer": {}}
    return {"model": to_dict(replace(config.model, checkpointing=False)), "tokenizer": to_dict(config.tokenizer)}


def load_network(weights: Weights, config: Config, device: torch.device | str) -> Network:
    network = build_network(config).to(device)
    load_own_weights(network, weights, is_stored)
    restore_clock(weights.clock, network)
    return network


def build_predictor(own: Network, config: Config, stop: StopSignals | None = None, **changes: Any) -> MeshPredictor:
    """`changes` are to `config.predict`. With `stop`, the signals of a training run, `own` is judged by itself."""
    device = next(own.parameters()).device
    completion: Network | None = None
    if isinstance(own, CompletionNetwork):
        decoder, trained_on = _other_network("pretrained", "generate", device)
        if config.predict.completion not in (None, "pretrained"):
            raise UserError("these weights are a completion network, so predict.completion cannot name another")
        completion = own if config.predict.completion or stop else None
        alone = {"route": "classical", "closed": True}
    else:
        decoder = own
        trained_on = config
        if config.predict.completion and config.model.condition == "point" and not stop:
            completion = _other_network(config.predict.completion, "complete", device)[0]
        alone = {"route": "decoder", "closed": False}
    assert isinstance(decoder, MeshModel) and not isinstance(completion, MeshModel)

    settings = replace(config.predict, **(changes | alone | {"quads": False} if stop else changes))
    data = trained_on.data
    predictor = MeshPredictor(decoder, settings, data.points, data.image_size, config.seed, config.data.up, completion)
    if stop:
        predictor.interrupted = lambda: bool(stop.reason())
    return predictor


def _other_network(run: str, task: str, device: torch.device) -> tuple[Network, Config]:
    weights = read_weights(resolve_name(Path(run), "complete" if task == "complete" else "mesh"), "mesh")
    config = from_dict(Config, weights.config)
    if config.task != task:
        raise UserError(f"predict.completion: {run} holds a decoder; give a run of --config mesh/complete")
    with torch.random.fork_rng(devices=[]):  # building it draws weights, which must not move a run's own stream
        return load_network(weights, config, device), config
