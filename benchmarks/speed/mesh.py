"""The mesh rows. Their peer is in opt.py."""

import importlib.util
import os
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import train_mesh
from tercet.common.config.cli import parse_args, resolve_config
from tercet.common.config.schedules import Clock
from tercet.common.distributed import World
from tercet.common.loader import to_device
from tercet.common.optim import build_optimizer, lr_array
from tercet.common.parallel import shard_and_compile
from tercet.datasets.mesh.dataset import Shape
from tercet.models.mesh import Mesh, MeshModel, PredictConfig, Tokenizer, TokenizerConfig, snap
from tercet.models.mesh.decoding.generate_faces import generate_faces
from tercet.models.mesh.decoding.sampler import Sampler
from tercet.models.mesh.examples import Batch, collate, encoder_cloud
from tercet.models.mesh.networks.face_decoder import FaceDecoder
from tercet.models.mesh.networks.transformer import Block
from tercet.models.mesh.proposals.surface import analyse_surface

from .harness import MATMUL_SHARE, Row, compare, count_operations, descend, matmul_rate, saved_bytes, seconds
from .opt import build_opt, quickest_generation

TOKENS_PER_FACE = 4.34  # EdgeRunner's, on artist meshes
TRAINING_STEPS = 300  # of the model that generates
DATA = ["--data", os.environ["MESHES"]] if os.environ.get("MESHES") else []
SMALL = ["--config", "mesh/small", *DATA]
WIDE = [*SMALL, "model.width=192", "model.depth=6", "model.heads=6"]  # 2.7 million parameters in the decoder


class Training:
    """A model with its data and optimiser, and none of the script's bookkeeping."""

    def __init__(self, words: list[str], device: torch.device) -> None:
        self.config = config = resolve_config(train_mesh.Config, parse_args("mesh", None, words))
        self.data = train_mesh.build_dataset(config, "train", train_mesh.index_data(config, World()), training=True)
        self.data.update_step(Clock())
        self.order, self.device = np.random.default_rng([config.seed, 0]).permutation(len(self.data)), device
        torch.manual_seed(0)
        self.model = MeshModel(config.model, Tokenizer(config.tokenizer)).to(device)
        shard_and_compile(self.model, (Block,), config.train, World())
        self.optimizer = build_optimizer(self.model, config.optim)

    def batch(self, number: int) -> Batch:
        chosen = self.order[number * self.config.train.batch_size :][: self.config.train.batch_size]
        return to_device(collate([self.data[0, int(index)] for index in chosen], keep_shapes=True), self.device)

    def step(self, batch: Batch) -> None:
        descend(self.model(batch)["ce"] / sum(batch.lengths), self.model, self.optimizer)


def generation(device: torch.device) -> list[Row]:
    training = Training([*WIDE, "data.max_faces=400", "optim.lr=2e-3", "optim.warmup_steps=20"], device)
    # An untrained model wastes most steps on gates that it gives up, where the peer is granted a trained one's tokens.
    for number, rate in enumerate(lr_array(training.config.optim, TRAINING_STEPS, TRAINING_STEPS)):
        for group in training.optimizer.param_groups:
            group["lr"] = float(rate)
        training.step(training.batch(number))
    model, config = training.model.eval(), training.config
    unseen = train_mesh.build_dataset(config, "val", train_mesh.index_data(config, World()), limit=16)
    shapes = [unseen.shape(0, index) for index in range(len(unseen))]

    @torch.inference_mode()
    def generate(some: list[Shape]) -> int:
        """From the clouds, so the analysis of each input counts too."""
        count = len(some)
        clouds = np.stack([encoder_cloud(shape.points, shape.normals, config.model.encoder.points) for shape in some])
        latent = model.encode({"cloud": torch.from_numpy(clouds).to(device)})
        condition = model.condition(latent, torch.zeros(count, dtype=torch.long, device=device))
        surfaces = [analyse_surface(s.points, s.normals, config.tokenizer.bins, config.model.max_regions) for s in some]
        assert isinstance(model.decoder, FaceDecoder)
        made = generate_faces(
            model.decoder, condition, surfaces, Sampler(torch.zeros(count, device=device)), 400, PredictConfig()
        )
        return sum(len(mesh.faces) for mesh, _ in made)

    def ours(batches: list[list[Shape]]) -> int:
        return sum(map(generate, batches))

    rows = []
    for work, target, batches in (("one mesh", 8, [[shape] for shape in shapes]), ("16 meshes at once", 5, [shapes])):
        faces = ours(batches)
        # The peer's meshes all have the mean size, which takes it less time than their own sizes would.
        theirs, times = quickest_generation(model, len(batches[0]), round(TOKENS_PER_FACE * faces / len(shapes)))
        rows.append(
            compare(f"mesh generation, {work}", target, partial(ours, batches), theirs, device, 3, len(batches))
        )
        rows[-1].details["peer_ways"] = times
        rows[-1].details["faces_per_second"] = faces / rows[-1].details["seconds"]
        rows[-1].details["faces_over_the_artists"] = faces / sum(len(shape.faces) for shape in shapes)
    return rows


def training_speed(device: torch.device) -> list[Row]:
    training = Training(WIDE, device)
    batches, tokenizer = [training.batch(number) for number in range(4)], training.model.tokenizer
    peer = build_opt(training.model, device)
    optimizer, padded = torch.optim.AdamW(peer.parameters(), fused=True), []
    for batch in batches:
        meshes = [snap(shape.vertices, shape.faces, tokenizer.bins) for shape in batch.shapes]
        if sum(len(mesh.faces) for mesh in meshes) != batch.faces:
            raise AssertionError("the two sides train on different faces")
        streams = [torch.from_numpy(tokenizer.encode(mesh)).long() for mesh in meshes]
        padded.append(torch.nn.utils.rnn.pad_sequence(streams, batch_first=True, padding_value=-100).to(device))

    def theirs() -> None:
        for labels in padded:
            descend(peer(input_ids=labels.clamp(min=0), labels=labels, use_cache=False).loss, peer, optimizer)

    def ours() -> None:
        for number in range(len(batches)):
            training.step(training.batch(number))

    training.step(batches[0])
    row = compare("mesh training, our data preparation included", 4, ours, theirs, device, 3)
    ready = seconds(lambda: list(map(training.step, batches)), device)
    row.details["ratio_on_ready_batches"] = row.details["peer_seconds"] / ready
    row.details["faces_per_second"] = sum(batch.faces for batch in batches) / row.details["seconds"]
    return [row]


def sheet(faces: int) -> Mesh:
    """A wavy sheet in the unit cube."""
    side = round((faces / 2) ** 0.5) + 1
    x, z = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-0.9, 0.9, side)] * 2))
    corner = (np.arange(side - 1)[:, None] * side + np.arange(side - 1)).ravel()[:, None]
    triangles = np.concatenate([corner + [0, side, 1], corner + [1, side, side + 1]])
    return Mesh(np.stack([x, 0.2 * np.sin(5 * x) * np.cos(4 * z), z], 1), triangles)


def tokenising(device: torch.device) -> list[Row]:
    data = Training([*SMALL, "data.max_faces=8000", "data.augment=false", "data.points=64"], torch.device("cpu")).data
    meshes = [Mesh(shape.vertices, shape.faces) for shape in (data.shape(0, index) for index in range(0, len(data), 8))]
    tokenizer, faces = Tokenizer(TokenizerConfig(512)), sum(len(mesh[1]) for mesh in meshes)

    def ours() -> list[np.ndarray]:
        return [tokenizer.encode(snap(*mesh, 512)) for mesh in meshes]

    ours()
    if importlib.util.find_spec("meto"):  # EdgeRunner's own, which its licence keeps out of our dependencies
        engine = importlib.import_module("meto").Engine(discrete_bins=512)
        row = compare("tokenising", 2, ours, lambda: [engine.encode(*mesh) for mesh in meshes], device)
    else:
        rates = sorted(faces / seconds(ours, device) / 1e6 for _ in range(5))
        row = Row(
            "tokenising, millions of faces a second (the peer is not installed)", rates[2], None, (rates[0], rates[-1])
        )
    row.details["faces_per_second"] = faces / seconds(ours, device)
    fine, small, large = Tokenizer(TokenizerConfig(4096)), sheet(100_000), sheet(1_000_000)
    work = "tokenising 1 M faces, against 10 times 100,000"
    encode = [lambda mesh=mesh: fine.encode(snap(mesh.vertices, mesh.faces, 4096)) for mesh in (large, small)]
    return [row, compare(work, None, encode[0], encode[1], device, 3, 10)]


def matmul_share(device: torch.device) -> list[Row]:
    training = Training(SMALL, device)
    batches = [training.batch(number) for number in range(8)]
    counter = count_operations(lambda: list(map(training.step, batches)))
    size, operations = training.config.model, counter.get_total_flops()
    if not any("attention" in str(name) for name in counter.get_flop_counts()["Global"]):  # it skips the CPU's kernel
        prefix = training.model.decoder.transformer.prefix
        operations += sum(6 * size.depth * size.width * (prefix + n) ** 2 for batch in batches for n in batch.lengths)
    rate = operations / min(seconds(lambda: list(map(training.step, batches)), device) for _ in range(3))
    return [
        Row(
            "mesh training step, share of the matmul rate",
            rate / matmul_rate(device),
            MATMUL_SHARE,
            details={"flops": rate},
        )
    ]


def ten_times(device: torch.device) -> list[Row]:
    """1 is linear growth. Without a window, attention grows with the square of the length."""
    training = Training([*SMALL, "model.window=256", "tokenizer.bins=512", "data.augment=false"], device)

    def step(faces: int) -> None:
        training.data.source.load = lambda index: sheet(faces)  # type: ignore[method-assign]
        training.step(to_device(collate([training.data[0, 0]]), device))

    memory = [saved_bytes(lambda faces=faces: step(faces)) for faces in (800, 8000)]  # type: ignore[misc]
    work = "mesh step on 10 times the faces (window 256), against 10 usual steps"
    row = compare(work, None, lambda: step(8000), lambda: step(800), device, 3, 10)
    row.details["activation_memory_ratio"] = memory[1] / memory[0]
    return [row]


ROWS: dict[str, Callable[[torch.device], list[Row]]] = {
    "generation": generation,
    "mesh-training": training_speed,
    "tokenise": tokenising,
    "mesh-matmul": matmul_share,
    "mesh-10x": ten_times,
}
