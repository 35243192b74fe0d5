"""Compare seg/scannet, as shipped, with SSTNet's own model, loss and schedule.

    git clone https://github.com/Gorilla-Lab-SCUT/SSTNet ../SSTNet    # and gorilla-core and gorilla-3d beside it
    python -m benchmarks.seg_check_sstnet ../SSTNet ../gorilla-core ../gorilla-3d

Both sides start from the same random weights, at full size, and see the same batches from stand-in rooms in SSTNet's
layout, in the last stage. Each of three steps starts from SSTNet's weights, as the tree turns rounding into other
proposals. This runs the code in those folders, and needs `treelib`. Their compiled extensions, which need CUDA, are
replaced by the plain versions in sstnet_extensions.py.
"""

import contextlib
import importlib
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import yaml
from torch import Tensor

import train_seg
from tercet.api.seg.config import Config
from tercet.api.seg.data import open_data, training_scenes
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.distributed import World
from tercet.common.exits import Stopped
from tercet.common.optim import build_optimizer
from tercet.datasets.seg.rooms import make_room
from tercet.models.seg.batch import MIN_EXTENT, Batch, collate
from tercet.models.seg.network import SSTNet
from tercet.models.seg.released import translate_released

from . import sstnet_extensions
from .originals import STEPS, gap, gradients, our_rates, rate_gap, report, stand_in, take_step

SCENES = 1200  # ScanNet's 1,201, less the one that SSTNet's last batch drops
IGNORED = -100


def import_original(sstnet: Path, core: Path, three_d: Path) -> SimpleNamespace:
    """Only the files of gorilla that SSTNet uses, as the whole needs packages that no longer install."""
    sstnet_extensions.install()
    registry = mock.MagicMock(register_module=lambda **_: lambda kind: kind, register=lambda **_: lambda kind: kind)
    stand_in("gorilla", core / "gorilla", MODELS=registry, LOSSES=registry, Timer=mock.Mock)
    stand_in("gorilla.core", SCHEDULERS=registry, auto_registry=mock.Mock())
    layers, losses, _ = (stand_in(f"gorilla.{name}", core / "gorilla" / name) for name in ("nn", "losses", "solver"))
    stand_in("sparse", three_d / "gorilla3d/nn/modules/sparse")
    stand_in("gorilla3d")
    stand_in("gorilla3d.nn", **{name: getattr(load("sparse.unet"), name) for name in ("UBlock", "ResidualBlock")})
    vars(layers).update(MultiFC=load("gorilla.nn.fc").MultiFC, GCN=load("gorilla.nn.gcn").GCN)
    vars(losses).update(
        dice_loss_multi_calsses=load("gorilla.losses.dice_loss").dice_loss_multi_calsses,
        iou_guided_loss=load("gorilla.losses.iou_guided_loss").iou_guided_loss,
    )
    stand_in("theirs", sstnet / "sstnet/model")
    config = yaml.safe_load((sstnet / "config/default.yaml").read_text())
    model, loss = load("theirs.sstnet").SSTNet, load("theirs.losses").SSTLoss
    return SimpleNamespace(Model=model, Loss=loss, PolyLR=load("gorilla.solver.lr_scheduler").PolyLR, config=config)


def load(name: str) -> Any:
    return importlib.import_module(name)


def settings(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "type"}


def write_stand_ins(root: Path) -> None:
    """Small rooms, each with an object outside the 20 classes."""
    for number, split in enumerate(["train"] * 4 + ["val"]):
        room = make_room((5, number), 2500)
        labels = np.where(room.instances == 0, IGNORED, room.labels)
        instances = np.where(room.instances < 0, IGNORED, room.instances)
        points = (0.3 * (room.points - room.points.mean(0))).astype(np.float32)
        (root / split).mkdir(exist_ok=True)
        torch.save(
            (points, 2 * np.asarray(room.colors) - 1, labels, instances),
            root / split / f"scene{number}_inst_nostuff.pth",
        )


def leaves_numbered_through_the_batch() -> contextlib.AbstractContextManager:
    """Mends a fault: SSTNet numbers each scene's leaves from 0, and so takes all proposals from the first scene."""
    module = load("theirs.sstnet")
    walk = module.traversal_cluster
    first = 0

    def shifted_walk(tree: Any, *rest: Any) -> tuple:
        nonlocal first
        clusters, *others = walk(tree, *rest)
        clusters = clusters and [[first + leaf for leaf in cluster] for cluster in clusters]
        first += len(tree.leaves())
        return clusters, *others

    return mock.patch.object(module, "traversal_cluster", shifted_walk)


def their_pass(model: Any, criterion: Any, batch: Batch, epoch: int) -> tuple[dict[str, Any], Tensor, dict[str, Any]]:
    """Our batch in their terms. Objects are numbered through the whole batch, and each point knows its one's centre."""
    scenes = batch.scenes[batch.superpoints]
    on_object = batch.instances >= 0
    instances = torch.full_like(batch.instances, IGNORED)
    instances[on_object] = (scenes * len(scenes) + batch.instances)[on_object].unique(return_inverse=True)[1]
    sizes = instances[on_object].bincount()
    centres = sstnet_extensions.scatter_mean(batch.positions[on_object], instances[on_object])[instances.clamp(min=0)]
    features = sstnet_extensions.scatter_mean(torch.cat([batch.colors, batch.positions], 1), batch.voxels)
    extent = (batch.coords[:, 1:].amax(0) + 1).clamp(min=MIN_EXTENT).tolist()
    voxels = sstnet_extensions.SparseConvTensor(features, batch.coords, extent, int(scenes.max()) + 1)
    extra = {
        "superpoint": batch.superpoints,
        "batch_idxs": scenes.int(),
        "scene_list": [""],
        "instance_labels": instances,
    }
    with leaves_numbered_through_the_batch():
        out = model(voxels, batch.voxels, batch.positions, epoch, extra)
    given = out | {
        "semantic_scores": (out["semantic_scores"], batch.labels.masked_fill(batch.labels < 0, IGNORED)),
        "pt_offsets": (out["pt_offsets"], batch.positions, centres, instances, sizes),
    }
    return out, *criterion(given, epoch)


def their_rates(original: SimpleNamespace) -> list[float]:
    config = original.config
    optimizer = torch.optim.AdamW([torch.zeros(1)], config["optimizer"]["lr"])
    schedule, rates = original.PolyLR(optimizer, **settings(config["lr_scheduler"])), []
    for _ in range(config["data"]["epochs"]):
        rates += [optimizer.param_groups[0]["lr"]] * (SCENES // config["dataloader"]["batch_size"])
        optimizer.step()
        schedule.step()
    return rates


def compare_pass(ours: SSTNet, config: Config, batch: Batch, theirs: tuple[dict, Tensor, dict]) -> dict[str, float]:
    """Also fills both sides' gradients."""
    assert ((batch.labels < 0) & (batch.instances >= 0)).any()
    out = ours.infer(batch)
    with mock.patch.object(ours, "infer", lambda _: out):
        terms = ours(batch, config.loss.score_ramp, config.loss.dice_smoothing)
    torch.stack([getattr(config.loss, name) * term for name, term in terms.items()]).sum().backward()
    expected, loss, their_terms = theirs
    loss.backward()
    same_terms = {
        "semantic_loss": terms["semantic"] + terms["dice"],
        "offset_norm_loss": terms["offset"],
        "offset_dir_loss": terms["direction"] - 1,
        "fusion_loss": terms["split"],
        "score_loss": terms["score"],
    }
    return {
        "classes": gap(out.logits[batch.voxels], expected["semantic_scores"]),
        "offsets": gap(out.offsets[batch.voxels], expected["pt_offsets"]),
        "splits": gap(out.split_logits.flatten().sort()[0], expected["fusion"][0].sort()[0]),
        "scores": gap(out.score_logits.sigmoid().sort()[0], expected["proposal_scores"].sort()[0]),
        **{name: gap(term, their_terms[name][0]) for name, term in same_terms.items()},
    }


def compare(original: SimpleNamespace, config: Config) -> bool:
    source = open_data(config, World())
    scenes = training_scenes(config, source)
    torch.manual_seed(0)
    theirs = original.Model(**settings(original.config["model"])).train()
    criterion = original.Loss(**settings(original.config["loss"]))
    ours = SSTNet(config.model, config.group, source.classes.stuff).train()
    compared = [name for name, _ in ours.named_parameters() if "refiner" not in name]

    def in_our_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: value for name, value in translate_released(tensors).items() if name != "stage"}

    rates = our_rates(config, SCENES), their_rates(original)
    found = {"rates": rate_gap(*rates)}
    optimizers = (
        build_optimizer(ours, config.optim),
        torch.optim.AdamW(theirs.parameters(), **settings(original.config["optimizer"])),
    )
    for step in range(STEPS):
        ours.load_state_dict(translate_released(theirs.state_dict()))
        start = {name: ours.get_parameter(name).detach().clone() for name in compared}
        batch = collate([scenes[step, 0], scenes[step, 1]])
        gaps = compare_pass(ours, config, batch, their_pass(theirs, criterion, batch, config.train.epochs))
        used = {name: value for name, value in gradients(ours).items() if name in start}
        gaps["gradients"] = gap(used, in_our_names(gradients(theirs)))
        take_step(optimizers, (own[step] for own in rates))
        weights = ours.state_dict(), in_our_names(theirs.state_dict())
        gaps["weights"] = gap(*({name: side[name] for name in start} for side in weights))
        gaps["their change"] = gap(*({name: side[name] - start[name] for name in start} for side in weights))
        found |= {name: max(value, found.get(name, 0)) for name, value in gaps.items()}
    count = sum(value.numel() for value in ours.parameters())
    assert count == sum(value.numel() for value in theirs.parameters())
    return report(f"seg/scannet: {count:,} parameters, {len(rates[0]):,} steps", found)


def main(sstnet: Path, core: Path, three_d: Path) -> int:
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_stand_ins(root)
        words = ["--config", "seg/scannet", "--data", str(root), "--out", str(root / "run"), "data.workers=0"]
        with contextlib.suppress(Stopped):  # the script itself takes a step
            train_seg.main(parse_args("seg", None, [*words, "train.time_limit=1e-6"]))
        assert any(root.rglob("step-00000001"))
        stack.enter_context(mock.patch.object(Tensor, "cuda", lambda tensor, **_: tensor))
        stack.enter_context(mock.patch.object(np, "int", int, create=True))  # NumPy has dropped that name
        config = resolve_config(Config, parse_args("seg", None, words))
        return int(not compare(import_original(sstnet, core, three_d), config))


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:4])))
