"""Prompt tuning with and without its caches, and point sampling against fpsample and SciPy."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.config.schedules import Clock
from tercet.common.distributed import World
from tercet.common.loader import to_device
from tercet.common.optim import build_optimizer, choose_precision
from tercet.common.parallel import shard_and_compile
from tercet.datasets.cls.benchmarks import MODELNET40
from tercet.datasets.cls.catalogue import divide, open_catalogue
from tercet.datasets.cls.objects import Objects, collate
from tercet.datasets.shapes import make_shape
from tercet.models.cls.align import Aligner
from tercet.models.cls.backbone import BLOCKS, Backbone
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.prepare import Preparer
from tercet.models.cls.text import ClipTower
from tercet.models.geometry import sampling
from tercet.models.geometry.triangles import sample_surface
from train_cls import Config

from .harness import (
    MATMUL_SHARE,
    Row,
    autocast_to,
    compare,
    count_operations,
    descend,
    matmul_rate,
    saved_bytes,
    seconds,
)

SAMPLED = ("airplane", "chair", "lamp", "mug")


def settings(*words: str) -> Config:
    with tempfile.TemporaryDirectory() as unused:
        return resolve_config(Config, parse_args("cls", None, ["--out", str(Path(unused)), *words]))


def prompt_epoch(device: torch.device) -> list[Row]:
    """A step of PPT's ModelNet40 recipe on ULIP's full-size model; an epoch is that step over and over.

    The recipe has 120 objects and 40 classes a step. A CPU takes an eighth of each, to end in seconds; that favours the
    peer, as the opening that all prompts share is then shared by fewer.
    """
    config, part = settings("--config", "cls/modelnet40", "model.text.merges=1024"), 8 if device.type == "cpu" else 1
    names, size = MODELNET40.split()[::part], config.train.batch_size // part
    torch.manual_seed(0)
    backbone = Backbone(config.model)
    backbone.learn_vocabulary(names, [])
    model, tower = Classifier(backbone, names, "prompt", config.prompt).to(device).train(), backbone.text
    assert isinstance(tower, ClipTower)
    autocast, context = (
        autocast_to(choose_precision(config.train, device), device),
        model.get_parameter("prompts.context"),
    )
    clouds, labels = torch.rand(size, 1024, 3, device=device) - 0.5, torch.arange(size, device=device) % len(names)
    cache: dict[str, torch.Tensor] = {}

    def fill() -> None:
        with autocast():  # one by one on a CPU, where that is faster
            cache["features"] = torch.cat([model.frozen_features(x) for x in clouds.split(1 if part > 1 else size)])

    def step(cached: bool) -> torch.Tensor:
        tower.cut = cached
        if not cached:
            fill()
        with autocast():
            loss = model({"features": cache["features"], "label": labels})["loss"]
        return torch.autograd.grad(loss, context)[0].flatten()

    plain, ours = step(False), step(True)
    assert torch.cosine_similarity(plain, ours, 0) > 0.99, "the two ways give different gradients"
    rows = [
        compare(
            "ablation: a prompt-tuning epoch against our own slow path",
            None,
            lambda: step(True),
            lambda: step(False),
            device,
            rounds=2,
        )
    ]
    own, peer = rows[0].details["seconds"], rows[0].details["peer_seconds"]
    epochs, filling = config.train.epochs, config.prompt.cached_views * seconds(fill, device)
    rows[0].details |= {"batch": size, "classes": len(names)}
    return [
        *rows,
        Row(f"ablation: a run of {epochs} epochs, cache filled first", epochs * peer / (filling + epochs * own)),
    ]


def sampling_and_grouping(device: torch.device) -> list[Row]:
    """On the host, as in a loader process. The peer takes the depth of its buckets that is quickest here."""
    import fpsample

    cpu, shapes = torch.device("cpu"), [make_shape(name, np.random.default_rng(0)) for name in SAMPLED]
    arrays = np.stack([sample_surface(s.vertices, s.faces, 8192, np.random.default_rng(0))[0] for s in shapes])
    clouds = torch.from_numpy(arrays := arrays.astype(np.float32))

    def ours() -> np.ndarray:
        centres = sampling.gather(clouds, sampling.farthest_points(clouds, 512))
        return sampling.nearest_neighbours(clouds, centres, 32).numpy()

    def group(cloud: np.ndarray, depth: int) -> np.ndarray:
        centres = cloud[fpsample.bucket_fps_kdline_sampling(cloud, 512, depth, start_idx=0)]
        return cKDTree(cloud, leafsize=32, balanced_tree=False, compact_nodes=False).query(centres, 32)[1]

    def peer(depth: int) -> np.ndarray:
        return np.stack([group(cloud, depth) for cloud in arrays])

    def gaps(groups: np.ndarray) -> list[float]:
        """The largest distance to a centre. The peer's start is another, so its centres are too."""
        return [cKDTree(cloud[own[:, 0]]).query(cloud)[0].max() for cloud, own in zip(arrays, groups, strict=True)]

    depth = min(range(3, 9), key=lambda depth: min(seconds(partial(peer, depth), cpu) for _ in range(3)))
    np.testing.assert_allclose(gaps(ours()), gaps(peer(depth)), rtol=0.1)
    work = "farthest point sampling and grouping, 8,192 -> 512 x 32"
    return [compare(work, 1.2, ours, partial(peer, depth), cpu, rounds=15)]


def alignment_steps(arguments: list[str], device: torch.device) -> Callable[[int], None]:
    config = settings(*arguments)
    catalogue = divide(open_catalogue(config.data), config.data)[0]
    dataset = Objects(catalogue, catalogue.splits["train"], Preparer(config.model), config.data.augment)
    dataset.use_captions(config.data.describe)
    order = np.random.default_rng(0).permutation(len(dataset))[: 4 * config.train.batch_size].reshape(4, -1)
    backbone = Backbone(config.model)
    centres = backbone.encoder.sampled_centres
    batches = [to_device(collate([dataset[0, int(index)] for index in row], centres), device) for row in order]
    backbone.learn_vocabulary(catalogue.classes, [text for batch in batches for text in batch.get("caption", [])])
    model = Aligner(backbone, catalogue.classes, config.align).to(device)
    shard_and_compile(model, BLOCKS, config.train, World())
    model.update_step(Clock())
    optimizer, autocast = (
        build_optimizer(model, config.optim),
        autocast_to(choose_precision(config.train, device), device),
    )

    def run(steps: int) -> None:
        for step in range(steps):
            with autocast():
                loss = model(batches[step % len(batches)])["loss"]
            descend(loss, model, optimizer)

    return run


# The alignment stage of cls/small, where nearly all of a run's time goes.
SMALL = ["--config", "cls/small", "task=align", "model.text.name=own", "train.precision=fp32", "data.builtin_count=8"]


def matmul_share(device: torch.device) -> list[Row]:
    run = alignment_steps(SMALL, device)
    rate = count_operations(lambda: run(1)).get_total_flops() / min(seconds(lambda: run(1), device) for _ in range(5))
    return [
        Row(
            "cls training step, share of the matmul rate",
            rate / matmul_rate(device),
            MATMUL_SHARE,
            details={"flops": rate},
        )
    ]


def ten_times(device: torch.device) -> list[Row]:
    """1 is linear growth; more is better."""
    rows, base = [], [*SMALL, "train.batch_size=4"]
    usual = alignment_steps(base, device)
    for what, words in (
        ("points", ["model.points=5120", "model.encoder.groups=1280"]),
        ("objects", ["train.batch_size=40"]),
    ):
        large = alignment_steps([*base, *words], device)
        memory = [saved_bytes(lambda run=run: run(1)) for run in (usual, large)]  # type: ignore[misc]
        work = f"cls step on 10 times the {what}, against 10 usual steps"
        rows.append(compare(work, None, lambda run=large: run(1), lambda: usual(1), device, 3, 10))  # type: ignore[misc]
        rows[-1].details["activation_memory_ratio"] = memory[1] / memory[0]
    return rows


ROWS: dict[str, Callable[[torch.device], list[Row]]] = {
    "prompt": prompt_epoch,
    "sampling": sampling_and_grouping,
    "cls-matmul": matmul_share,
    "cls-10x": ten_times,
}
