"""The weights that a command starts from: Tercet's own, or the file that SSTNet released."""

from pathlib import Path

import torch

from tercet.common.config import from_dict, read_config, to_dict
from tercet.common.logs import log
from tercet.common.warm_start import warm_start
from tercet.common.weights import Weights, read_weights, require_task
from tercet.datasets.seg import scannet
from tercet.models.seg.calibration import UNCALIBRATED
from tercet.models.seg.network import SSTNet
from tercet.models.seg.released import is_released, translate_released

from .config import Config

SHAPE = [f"model.{name}" for name in ("widths", "blocks", "graph_width", "graph_depth", "query_depth")]
SHAPE += [f"superpoints.{name}" for name in ("source", "thin", "color_weight")]
CLASS_LAYERS = ("class_head.2", "grouper.graph.node_out")  # whose first rows are one for each class


def read_trained(path: Path | None) -> Weights:
    """For eval and predict. SSTNet's file comes with no config."""
    weights = _translated(read_weights(path))
    require_task(weights, "seg")
    return weights


def take_shape(config: Config, out: Path, start_from: Path | None) -> tuple[float, float] | None:
    """A warm start's network has its weights' sizes, where the settings leave those at their defaults.

    Returns the weights' voxel and object size. A resume reads both from the run, as the weights may be gone.
    """
    stored = None
    if (out / "warm_start.json").exists() and (out / "config.yaml").exists():
        stored = to_dict(from_dict(Config, read_config(out / "config.yaml", "seg")))
    elif start_from and not config.warm_start.remap:
        stored = read_weights(start_from, "seg", foreign=True).metadata.get("config")
    if not stored:
        return None
    for key in SHAPE:
        section, name = key.split(".")
        own = getattr(config, section)
        value = stored[section].get(name, getattr(own, name))
        if value != getattr(own, name) == getattr(type(own)(), name):
            setattr(own, name, value)
            log.info(f"as in the weights that it starts from: {key} {value}")
    return stored["model"]["voxel_size"], stored["model"]["object_size"]


def initialize(model: SSTNet, start_from: Path, config: Config, class_names: list[str]) -> None:
    weights = _translated(read_weights(start_from, None if config.warm_start.remap else "seg", foreign=True))
    warm_start(model, _with_classes(weights, class_names), config.warm_start)
    model.stage.zero_()
    model.calibration.copy_(torch.tensor(UNCALIBRATED))


def _with_classes(weights: Weights, names: list[str]) -> Weights:
    """Each class keeps the outputs of its namesake, wherever that stood in the list. A new class starts from zero."""
    known = weights.metadata.get("class_names") or []
    if known == names or len(set(known) & set(names)) < 2:  # else the order is as good a guess as any
        return weights
    tensors = dict(weights.tensors)
    rows = [known.index(name) if name in known else -1 for name in names]
    for key, tensor in weights.tensors.items():
        if key.rpartition(".")[0] in CLASS_LAYERS:
            by_class = torch.cat([tensor[: len(known)], torch.zeros_like(tensor[:1])])
            tensors[key] = torch.cat([by_class[rows], tensor[len(known) :]])
    return Weights(weights.path, tensors, weights.metadata)


def _translated(weights: Weights) -> Weights:
    """SSTNet's own file as one of ours, with ScanNet's classes. Any other is returned as it is."""
    if not is_released(weights.tensors):
        return weights
    metadata = {"task": "seg", "config": None, "classes": scannet.CLASSES._asdict()}
    return Weights(weights.path, translate_released(weights.tensors), metadata)
