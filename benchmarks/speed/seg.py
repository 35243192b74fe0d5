"""Scene segmentation: the sparse U-Net against spconv, the tree against SciPy, and growth with size."""

import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from torch import nn

import train_seg
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.config.schedules import Clock
from tercet.common.distributed import World
from tercet.common.loader import to_device
from tercet.common.optim import build_optimizer
from tercet.common.parallel import shard_and_compile
from tercet.datasets.seg.rooms import make_room
from tercet.models.seg.batch import collate
from tercet.models.seg.network import SCORES, SSTNet
from tercet.models.seg.sparse.grid import Grid, occupy
from tercet.models.seg.sparse.probe import remembered_trial
from tercet.models.seg.sparse.unet import ResidualBlock, SparseConv, UNet
from tercet.models.seg.tree import build_tree

from .harness import MATMUL_SHARE, Row, compare, matmul_rate, saved_bytes, seconds

WIDTHS, BLOCKS = [32, 64, 96, 128, 160], 2  # SSTNet's
# The last stage, at next to no rate, so that the model stays as it is and with it the number of proposals.
STEADY = [
    "--config",
    "seg/default",
    "data.rooms=[16,0,0]",
    "model.stage_shares=[0,0]",
    "model.backend=torch",
    "optim.lr=1e-9",
]


def room_voxels(count: int, device: torch.device) -> torch.Tensor:
    """The first `count` voxels of a built-in room at 2 cm."""
    points = make_room((0, 0), 700_000).points
    cells = torch.from_numpy((points - points.min(0)) / 0.02).long()
    coords = occupy(nn.functional.pad(cells, (1, 0)))[0]
    assert len(coords) >= count
    return coords[:count].to(device)


def with_spconv_layers(net: UNet) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """The same network and weights on spconv's own layers, rulebooks included."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import spconv.pytorch as spconv

    layers: dict[nn.Module, nn.Module] = {}

    def convolve(ours: SparseConv, x: Any, features: torch.Tensor, kind: type, key: str, **options: int) -> Any:
        if ours not in layers:
            width_out, kernel, _, _, width_in = ours.weight.shape
            algo = None if features.is_cuda else spconv.ConvAlgo.Native
            layers[ours] = kind(width_in, width_out, kernel, bias=False, indice_key=key, algo=algo, **options)
            layers[ours].weight = ours.weight
        return layers[ours](x.replace_feature(features))

    def block(ours: Any, x: Any, key: str) -> Any:
        y = convolve(ours.conv1, x, ours.norm1(x.features), spconv.SubMConv3d, key, padding=1)
        y = convolve(ours.conv2, y, ours.norm2(y.features), spconv.SubMConv3d, key, padding=1)
        return y.replace_feature(y.features + ours.shortcut(x.features))

    def level(ours: UNet, x: Any, depth: int) -> Any:
        for encoder in ours.encoder:
            x = block(encoder, x, f"same{depth}")
        if ours.inner is not None:
            y = convolve(ours.down, x, ours.down_norm(x.features), spconv.SparseConv3d, f"down{depth}", stride=2)
            y = level(ours.inner, y, depth + 1)
            y = convolve(ours.up, y, ours.up_norm(y.features), spconv.SparseInverseConv3d, f"down{depth}")
            x = x.replace_feature(torch.cat([x.features, y.features], 1))
            for decoder in ours.decoder:
                x = block(decoder, x, f"same{depth}")
        return x

    return lambda features, coords: (
        level(net, spconv.SparseConvTensor(features, coords.int(), [512] * 3, 1), 0).features
    )


def unet_step(net: UNet, forward: Callable[[], torch.Tensor]) -> torch.Tensor:
    net.zero_grad()
    out = forward()
    out.square().mean().backward()
    return out.detach()


def sparse_unet(device: torch.device) -> list[Row]:
    work = "sparse U-Net training step, 150,000 voxels, against spconv"
    if problem := remembered_trial(device).get("problem"):
        return [Row(work, float("nan"), 2, details={"not measured": f"spconv {problem}"})]
    torch.manual_seed(0)
    net, coords = UNet(WIDTHS, BLOCKS).to(device), room_voxels(150_000, device)
    features, theirs = torch.randn(len(coords), WIDTHS[0], device=device), with_spconv_layers(net)

    def ours(count: int | None = None) -> torch.Tensor:
        return unet_step(net, lambda: net(features[:count], Grid(coords[:count])))

    def peer(count: int | None = None) -> torch.Tensor:
        return unet_step(net, lambda: theirs(features[:count], coords[:count]))

    results = [(step(10_000), next(net.inner.parameters()).grad) for step in (ours, peer)]  # type: ignore[union-attr]
    torch.testing.assert_close(*results, atol=2e-2, rtol=2e-2)
    return [compare(work, 2, ours, peer, device, rounds=3)]


def superpoint_votes(count: int) -> np.ndarray:
    """As on ScanNet: 20 class probabilities and a shifted position, 40 superpoints to an object."""
    rng, objects = np.random.default_rng(0), count // 40
    owner = rng.integers(objects, size=count)
    scores = np.exp(6 * np.eye(20)[rng.integers(20, size=objects)][owner] + rng.normal(size=(count, 20)))
    centres = rng.random((objects, 3)) * (objects**0.5, objects**0.5, 2)
    return np.hstack([scores / scores.sum(1, keepdims=True), centres[owner] + rng.normal(0, 0.08, (count, 3))])


def superpoint_tree(device: torch.device) -> list[Row]:
    rows = []
    for count, method, target in ((2000, "centroid", 1), (20_000, "centroid", 5), (2000, "average", None)):
        vectors = superpoint_votes(count)
        joins: dict[str, np.ndarray] = {}

        def ours(vectors: np.ndarray = vectors, method: str = method, joins: dict = joins) -> None:
            joins["ours"] = np.sort(build_tree(vectors, np.ones(len(vectors)), linkage=method).children)

        def peer(vectors: np.ndarray = vectors, method: str = method, joins: dict = joins) -> None:
            joins["peer"] = linkage(vectors, method)[:, :2]

        ours()
        work = f"superpoint tree, {count:,} superpoints, against SciPy's {method} linkage"
        rows.append(compare(work, target, ours, peer, torch.device("cpu"), rounds=5 if count < 5000 else 1))
        np.testing.assert_array_equal(joins["ours"], joins["peer"])
        tracemalloc.start()
        ours()
        rows[-1].details |= {"megabytes": tracemalloc.get_traced_memory()[1] / 1e6, "peer_megabytes": 8e-6 * count**2}
        tracemalloc.stop()
    return rows


def ready_steps(device: torch.device, arguments: list[str], count: int) -> tuple[SSTNet, list[Any], Callable]:
    """The script's model in its last stage, `count` ready batches, and a function that runs n bare steps on them."""
    config, world = resolve_config(train_seg.Config, parse_args("seg", None, arguments)), World(device=device)
    source = train_seg.open_data(config, world)
    train_seg.derive_lengths(config, source, world)
    dataset, size = train_seg.training_scenes(config, source), config.train.batch_size
    dataset.update_step(Clock())
    batches = [collate([dataset[i, (i * size + j) % len(dataset)] for j in range(size)]) for i in range(count)]
    batches = [to_device(batch, device) for batch in batches]
    torch.manual_seed(config.seed)
    model = SSTNet(config.model, config.group, source.classes.stuff).to(device)
    model.stage.fill_(SCORES)
    shard_and_compile(model, (ResidualBlock,), config.train, world)
    optimizer = build_optimizer(model, config.optim)

    def run(steps: int) -> None:
        for step in range(steps):
            torch.stack(list(model(batches[step % count], config.loss.score_ramp).values())).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    return model, batches, run


def matmul_share(device: torch.device) -> list[Row]:
    """Counts the products of pairs that exist, three times for forward and backward."""
    model, _, run = ready_steps(device, ["--config", "seg/default", "data.rooms=[8,0,0]"], 4)
    run(4)
    operations = [0]

    def count(module: Any, inputs: tuple, _: Any) -> None:
        rows = int((inputs[1].table >= 0).sum()) if isinstance(module, SparseConv) else len(inputs[0])
        operations[0] += 6 * rows * module.weight.shape[0] * module.weight.shape[-1]

    hooks = [m.register_forward_hook(count) for m in model.modules() if isinstance(m, SparseConv | nn.Linear)]
    run(4)
    for hook in hooks:
        hook.remove()
    rate = operations[0] / min(seconds(lambda: run(4), device) for _ in range(3))
    details = {"gflops": rate / 1e9, "matmul_gflops": matmul_rate(device) / 1e9}
    return [
        Row("seg training step, share of the matmul rate", rate / matmul_rate(device), MATMUL_SHARE, details=details)
    ]


def ten_times(device: torch.device) -> list[Row]:
    """A ratio of 1 is linear growth. Memory is what the step keeps for its backward pass."""
    measured = []
    for size in (1, 10):
        arguments = ["--config", "seg/default", "data.rooms=[1,0,0]", f"train.batch_size={size}"]
        model, [batch], run = ready_steps(device, arguments, 1)
        kept = saved_bytes(lambda run=run: run(1))  # type: ignore[misc]
        time = min(seconds(lambda run=run: run(1), device) for _ in range(3))  # type: ignore[misc]
        measured.append({"points": len(batch.voxels), "seconds": time, "megabytes": kept / 1e6})
    usual, large = measured
    growth = {key: large[key] / usual[key] for key in usual}
    details = {"usual": usual, "large": large}
    return [
        Row(
            f"seg training step at 10 times the points, {name} against linear",
            growth["points"] / growth[key],
            details=details,
        )
        for name, key in (("time", "seconds"), ("memory", "megabytes"))
    ]


ROWS = {"unet": sparse_unet, "tree": superpoint_tree, "seg-matmul": matmul_share, "seg-10x": ten_times}
