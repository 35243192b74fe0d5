"""The weights that a new run starts from."""

from functools import partial
from operator import itemgetter
from pathlib import Path

import torch

from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.evaluation import EvaluationBatches
from tercet.common.shipped import FOLDER
from tercet.common.warm_start import warm_start
from tercet.common.weights import read_weights
from tercet.datasets.mesh import MeshDataset
from tercet.models.mesh import MeshModel
from tercet.models.mesh.examples import collate
from tercet.models.mesh.networks.flow import LatentFlow

from .config import Config
from .networks import Network

MEASURED_MESHES = 256  # whose latents give the flow its mean and scale


@torch.no_grad()
def initialize(model: Network, start_from: Path | None, train_set: MeshDataset, config: Config, world: World) -> None:
    missing = list(model.state_dict())
    sees_points = False
    if start_from:
        if config.task == "complete" and start_from == FOLDER / "mesh.safetensors":  # --weights pretrained
            start_from = FOLDER / "complete.safetensors"
        weights = read_weights(start_from, None if config.warm_start.remap else "mesh", foreign=True)
        missing = warm_start(model, weights, config.warm_start)["missing"]
        sees_points = weights.metadata.get("config", {}).get("model", {}).get("local")
    if not isinstance(model, MeshModel) or model.flow is None:
        return
    if (sees_points and config.model.decoder == "face") or any(not name.startswith("flow.") for name in missing):
        raise UserError(
            "model.condition=flow decodes with a trained point model of the same size that works from its latent "
            "alone (model.local=false): train --config mesh/latent, then give that run as --weights"
        )
    if isinstance(model.flow, LatentFlow) and "flow.mean" in missing:
        some = MeshDataset(train_set.source, config, training=False, limit=MEASURED_MESHES)
        model.to(world.device)
        batches = EvaluationBatches(some, partial(collate, keep_shapes=True), config, world)
        own = [(batch.shapes[0].name, model.encode(batch.whole).cpu()) for batch in batches]  # type: ignore[union-attr]
        latents = [latent for _, latent in sorted(world.concatenate(own), key=itemgetter(0))]
        model.flow.calibrate(torch.cat(latents).to(world.device))
