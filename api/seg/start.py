"""The weights that a command starts from: Tercet's own, or the file that SSTNet released."""

from pathlib import Path

import torch

from tercet.common.warm_start import warm_start
from tercet.common.weights import Weights, read_weights, require_task
from tercet.datasets.seg import scannet
from tercet.models.seg.calibration import UNCALIBRATED
from tercet.models.seg.network import SSTNet
from tercet.models.seg.released import is_released, translate_released

from .config import Config


def read_trained(path: Path | None) -> Weights:
    """For eval and predict. SSTNet's file comes with no config."""
    weights = _translated(read_weights(path))
    require_task(weights, "seg")
    return weights


def initialize(model: SSTNet, start_from: Path, config: Config) -> None:
    weights = read_weights(start_from, None if config.warm_start.remap else "seg", foreign=True)
    warm_start(model, _translated(weights), config.warm_start)
    model.stage.zero_()
    model.calibration.copy_(torch.tensor(UNCALIBRATED))


def _translated(weights: Weights) -> Weights:
    """SSTNet's own file as one of ours, with ScanNet's classes. Any other is returned as it is."""
    if not is_released(weights.tensors):
        return weights
    metadata = {"task": "seg", "config": None, "classes": scannet.CLASSES._asdict()}
    return Weights(weights.path, translate_released(weights.tensors), metadata)
