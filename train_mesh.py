"""Turn a point cloud, a dense mesh or an image into a compact, artist-like mesh (after EdgeRunner).

examples:
  python train_mesh.py
  torchrun --nproc_per_node 2 train_mesh.py --config mesh/small --data meshes --out runs/m
  python train_mesh.py eval --weights runs/m --data meshes eval.mode=generate
  python train_mesh.py predict --weights runs/m --input scan.ply --out out predict.faces=500
  python train_mesh.py inspect --input chair.obj
"""

from common.cli import out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("mesh", __doc__)  # --help is answered before torch is imported

import math
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from common.config import flatten, require, to_dict
from common.distributed import World, init_distributed
from common.errors import UserError
from common.evaluation import EvaluationBatches, warn_if_nothing_readable, write_evaluation
from common.exits import run_script
from common.files import to_json, unique_stems
from common.inputs import for_each_input, list_inputs, refuse_overwriting
from common.loader import ResumableSampler
from common.logs import log
from common.meters import ProgressMeter, format_values
from common.optim import OptimConfig, build_optimizer, lr_array, set_lr
from common.parallel import gradient_sync, parallelize
from common.report import View, save_gallery, save_table
from common.run import Run
from common.schedules import Clock, check_schedule, restore_clock
from common.settings import LogConfig, TrainConfig
from common.warm_start import WarmStartConfig, load_own_weights, warm_start
from common.weights import read_weights
from datasets import io
from datasets import mesh as meshes
from models.mesh import LossConfig, MeshModel, MeshPredictor, ModelConfig, PredictConfig, Result, metrics
from models.mesh.decimate import decimate
from models.mesh.encoders import is_stored
from models.mesh.examples import collate, make_example
from models.mesh.flow import FlowBlock
from models.mesh.grid import Frame, Mesh, grid_to_unit, snap
from models.mesh.images import frame_image
from models.mesh.tokenizer import Tokenizer, TokenizerConfig
from models.mesh.transformer import Block
from models.mesh.walk import walk


@dataclass
class EvalConfig:
    mode: Literal["loss", "generate", "none"] = "loss"  # generate also makes meshes and measures them
    limit: int | None = None  # evaluate a fixed random choice of this many meshes
    training_limit: int | None = 100  # the same, for the evaluations during training
    pictures: int = 4  # meshes generated for samples/ and the report
    shuffle: bool = False  # give each mesh the input of another, as a control

    def __post_init__(self) -> None:
        for key, least in (("limit", 1), ("training_limit", 1), ("pictures", 0)):
            value = getattr(self, key)
            require(value is None or value >= least, f"eval.{key}", value, f"at least {least}")


@dataclass
class Config:
    seed: int = 0  # of the weights, the data order and the augmentation
    data: meshes.DataConfig = field(default_factory=meshes.DataConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        scheduled = {"loss": to_dict(self.loss), "data.augmentation": to_dict(self.data.augmentation)}
        for key, value in flatten(scheduled).items():
            check_schedule(key, value)


# Data


def index_data(config: Config, world: World) -> list[meshes.Index]:
    return world.on_main(lambda: [meshes.index_folder(Path(folder), config.data.read) for folder in config.data.path])


def build_dataset(
    config: Config, split: str, indexes: list[meshes.Index], training: bool = False, limit: int | None = None
) -> meshes.MeshDataset:
    model = meshes.ModelSide(
        to_unit=fit_unit_cube,
        decimate=decimate,
        encode=partial(make_example, config=config.model, tokenizer=Tokenizer(config.tokenizer)),
        frame_image=frame_image if config.model.takes_images else None,
    )
    source = meshes.open_source(config.data, split, indexes, decimate)
    limit = None if training else config.eval.limit or limit
    return meshes.MeshDataset(
        source, config.data, model, config.seed, training, limit, config.eval.shuffle and not training
    )


def fit_unit_cube(vertices: np.ndarray) -> np.ndarray:
    return Frame.around(vertices).to_unit(vertices)


def require_meshes(dataset: meshes.MeshDataset, split: str, config: Config) -> None:
    if len(dataset) == 0:
        raise UserError(
            f"{', '.join(config.data.path)}: no {split} mesh has at most data.max_faces={config.data.max_faces} "
            f"triangles; add some under {split}/, raise that limit, or set data.oversize=decimate"
        )


# Training


def train(config: Config, out: Path, start_from: Path | None, world: World) -> None:
    indexes = index_data(config, world)
    train_set = build_dataset(config, "train", indexes, training=True)
    val_set = build_dataset(config, "val", indexes, limit=config.eval.training_limit)
    require_meshes(train_set, "train", config)
    if len(val_set) == 0 and config.eval.mode != "none":
        log.warning("there is no val mesh, so the run is not evaluated and keeps its latest weights only")

    with Run(out, "mesh", config, world) as run:
        torch.manual_seed(config.seed)
        model = MeshModel(config.model, Tokenizer(config.tokenizer))
        if not run.resuming:
            initialize(model, run.starting_weights(start_from), train_set, config, world)
        parallel = parallelize(model.to(world.device), world, config.train, (Block, FlowBlock), uses_all=True)
        optimizer = build_optimizer(model, config.optim)
        source = train_set.source
        sampler = ResumableSampler(  # a DistributedSampler
            train_set,
            world,
            config.train.batch_size,
            config.train.accumulate,
            config.seed,
            source.weights,
            source.costs,
        )
        architecture = to_dict(replace(config.model, checkpointing=False))
        identity = {"model": architecture, "tokenizer": to_dict(config.tokenizer), "data": source.fingerprint()}
        run.start(model, optimizer, sampler, identity, keep=is_stored)
        rates = lr_array(config.optim, run.total_steps, sampler.steps_per_epoch)

        while not run.finished:
            train_one_epoch(run, parallel, optimizer, rates, val_set if len(val_set) else train_set)
            scores = None
            if run.evaluation_due and len(val_set):
                with warn_if_nothing_readable():
                    scores = evaluate(run.whole_model(), val_set, config, run.clock, out, world, run)
            run.end_epoch(scores, merit=-scores.get("chamfer", scores["loss"]) if scores else None)
        log.info(f"done: see {out / 'report.html'}")


def initialize(
    model: MeshModel, start_from: Path | None, train_set: meshes.MeshDataset, config: Config, world: World
) -> None:
    weights = read_weights(start_from) if start_from else None
    missing = warm_start(model, weights, config.warm_start)["missing"] if weights else list(model.state_dict())
    if model.flow is None:
        return
    local = weights is not None and weights.metadata.get("config", {}).get("model", {}).get("local")
    if (local and config.model.decoder == "face") or any(not name.startswith("flow.") for name in missing):
        raise UserError(
            "model.condition=flow decodes with a trained point model of the same size that works from its latent "
            "alone (model.local=false): train --config mesh/latent, then give that run as --weights"
        )
    if "flow.mean" in missing:
        some = meshes.MeshDataset(
            train_set.source, config.data, train_set.model, config.seed, training=False, limit=256
        )
        with torch.no_grad():
            batches = EvaluationBatches(some, collate, config, World())
            model.flow.calibrate(torch.cat([model.encode(batch.whole) for batch in batches]))  # type: ignore[misc]


def train_one_epoch(
    run: Run, parallel: nn.Module, optimizer: torch.optim.Optimizer, rates: np.ndarray, shown: meshes.MeshDataset
) -> None:
    for step in run.epoch_steps(collate):
        parallel.train()
        lr = rates[run.schedule_step]
        set_lr(optimizer, lr)
        # Dividing by the counts of the whole step makes passes and ranks add up to one large batch.
        tokens = sum(part.weight * sum(part.batch.lengths) for part in step.parts)
        tokens, samples = run.world.sum([tokens, sum(len(part.names) for part in step.parts)])
        totals: dict[str, Any] = {}
        for part in step.parts:
            with gradient_sync(parallel, part.last):
                with run.precision.autocast():
                    sums = parallel(part.batch)
                terms = loss_terms(sums, tokens, samples, run.config.loss, run.clock)
                run.guard.backward(terms["loss"] * run.world.size, part)  # DDP averages over ranks
            totals = {name: totals.get(name, 0) + part.weight * term.detach() for name, term in terms.items()}
        if run.optimizer_step() and samples:
            run.meters.update({name: total * run.world.size for name, total in totals.items()})
        run.end_step(lr)
        if run.samples_due:
            save_samples(run.whole_model(), shown, run.config, run.out, run.world, f"step-{run.progress.step}", run)


def loss_terms(
    sums: dict[str, Any], tokens: float, samples: float, weights: LossConfig, clock: Clock
) -> dict[str, Any]:
    means = {name: total / max(tokens if name == "ce" else samples, 1) for name, total in sums.items()}
    loss = sum(clock.value(getattr(weights, name)) * mean for name, mean in means.items())
    return {"loss": loss, **{f"loss_{name}": mean for name, mean in means.items()}}


# Evaluation


def build_predictor(model: MeshModel, config: Config, run: Run | None = None, **changes: Any) -> MeshPredictor:
    settings = replace(config.predict, **changes)
    predictor = MeshPredictor(model, settings, config.data.points, config.data.image_size, config.seed, config.data.up)
    if run is not None:
        predictor.interrupted = lambda: bool(run.stop_reason())
    return predictor


@torch.no_grad()
def evaluate(
    model: MeshModel,
    dataset: meshes.MeshDataset,
    config: Config,
    clock: Clock,
    out: Path,
    world: World,
    run: Run | None = None,
) -> dict[str, Any]:
    predictor, meters, records = build_predictor(model, config, run), ProgressMeter(world), []
    poll: Callable[[], None] = run.poll if run else lambda: None
    batches = EvaluationBatches(dataset, partial(collate, keep_shapes=True), config, world, poll)
    for batch in batches:
        meters.update({**model(batch), "tokens": sum(batch.lengths), "faces": batch.faces})
        if config.eval.mode == "generate":
            records += [generate_and_score(predictor, shape) for shape in batch.shapes if not predictor.interrupted()]
    sums = {name: total for name, (total, _) in sorted(meters.totals().items())}
    tokens, faces, samples = sums.pop("tokens"), sums.pop("faces"), len(dataset) - batches.unreadable
    scores = {
        "samples": samples,
        "unreadable": batches.unreadable,
        **loss_terms(sums, tokens, samples, config.loss, clock),
    }
    scores["skipped_as_too_large"] = dataset.source.summary().get("skipped", 0)
    if "ce" in sums:
        scores["bits_per_face"] = sums["ce"] / faces / math.log(2)
    scores |= metrics.summarize([record for some in world.gather(records) for record in some])

    if world.is_main and "chamfer" in scores:
        columns = ("chamfer", "hausdorff", "normal_consistency", "faces", "watertight")
        methods = {"Tercet": "", "before clean-up": "raw_", "convex hull of the input": "hull_"}
        rows = [[method, *(scores[prefix + name] for name in columns)] for method, prefix in methods.items()]
        save_table(out, "baselines", "Scores beside their baselines", ["", *columns], rows)
    save_samples(model, dataset, config, out, world, "eval", run)
    poll()
    return scores


def generate_and_score(predictor: MeshPredictor, shape: meshes.Shape) -> dict[str, float]:
    began = time.perf_counter()
    result = predictor.generate(shape.points, shape.normals, shape.image, shape.seed)
    record = {"completed": float(result.completed), "seconds": time.perf_counter() - began}
    truth = Mesh(shape.vertices, shape.faces)
    for prefix, mesh in (("raw_", result.raw), ("hull_", metrics.convex_hull(shape.points))):
        record |= {prefix + name: value for name, value in metrics.compare(mesh, truth).items()}
    return metrics.score_against(result.mesh, truth) | record


def save_samples(
    model: MeshModel, dataset: meshes.MeshDataset, config: Config, out: Path, world: World, name: str, run: Run | None
) -> None:
    """Input, truth and result of a few meshes, evenly spaced through the data set."""
    ranks, rows = min(config.train.sample_ranks, world.size), []
    chosen = np.unique(np.linspace(0, len(dataset) - 1, config.eval.pictures).astype(int))
    for index in chosen[world.rank :: ranks].tolist() if world.rank < ranks else []:
        try:
            shape = dataset[0, index].shape
        except ValueError as error:
            if hasattr(error, "exit_status"):
                continue  # the evaluation names it
            raise
        quick = {"candidates": 1, "max_faces": 2 * len(shape.faces) + 50} if run and not run.at_end else {}
        result = build_predictor(model, config, run, **quick).generate(
            shape.points, shape.normals, shape.image, shape.seed
        )
        meshes.save_sample_files(out / "samples" / name, index, shape, *result.mesh)
        given = View(Path(shape.name).name, shape.points[:4096], image=shape.image)
        truth, hull = Mesh(shape.vertices, shape.faces), metrics.convex_hull(shape.points)
        chamfer, baseline = (metrics.compare(mesh, truth)["chamfer"] for mesh in (result.mesh, hull))
        made = View(
            f"result: {len(result.faces)} faces, chamfer {chamfer:.2%} (convex hull {baseline:.2%})", *result.mesh
        )
        rows.append([given, View(f"truth: {len(shape.faces)} faces", *truth), made])
    rows = [row for some in world.gather(rows) for row in some]
    if world.is_main and rows:
        save_gallery(out, "meshes", "Input, truth and result", rows)


def score_predictions(config: Config, inputs: list[Path], world: World) -> dict[str, Any]:
    """Meshes made earlier, by any method, against the meshes of the same stem. Both are in their own coordinates."""
    source = meshes.open_source(config.data, config.data.split, index_data(config, world), decimate)
    stems = [Path(source.name(index)).stem for index in range(len(source))]
    truths = {stem: index for index, stem in enumerate(stems)}
    files = list_inputs(inputs, partial(io.find_files, suffixes=io.MESH_SUFFIXES))
    matched = [path for path in files if path.stem in truths]
    if not matched or len({path.stem for path in matched}) < len(matched):
        problem = "two predictions share a stem" if matched else f"no file has the stem of a {config.data.split} mesh"
        raise UserError(f"{', '.join(map(str, inputs))}: {problem}; name each prediction after its mesh in --data")
    if shared := {stem for index, stem in enumerate(stems) if truths[stem] != index} & {path.stem for path in matched}:
        raise UserError(f"several {config.data.split} meshes are named {min(shared)}; give each its own name")
    missing = sorted(truths.keys() - {path.stem for path in matched})
    if missing:
        log.warning(
            f"{len(missing)} of {len(truths)} meshes have no prediction and are not scored, such as {missing[0]}"
        )

    def score(path: Path, _: str) -> dict[str, float]:
        made = meshes.read_mesh(path, config.data.read)
        result = Mesh(io.turn_up(made.points, config.data.up, "y"), np.asarray(made.faces))
        return metrics.score_against(result, Mesh(*source.load(truths[path.stem])))

    records, _ = for_each_input(matched, world, score)
    counts = {"samples": len(records), "missing": len(missing), "unreadable": len(matched) - len(records)}
    return counts | metrics.summarize(records)


# Prediction and inspection


def predict(model: MeshModel, config: Config, inputs: list[Path], out: Path, world: World) -> int:
    predictor, settings = build_predictor(model, config), config.predict
    partial_mesh = meshes.read_mesh(Path(settings.start), config.data.read) if settings.start else None
    start = None if partial_mesh is None else (partial_mesh.points, np.asarray(partial_mesh.faces))
    if config.model.condition != "none":
        suffixes = meshes.IMAGE_SUFFIXES if config.model.takes_images else {*io.MESH_SUFFIXES, *io.CLOUD_SUFFIXES}
        files = list_inputs(inputs, partial(io.find_files, suffixes=suffixes))
    elif inputs:
        raise UserError("this model has no condition, so it takes no --input; predict.start continues a partial mesh")
    else:
        files = [Path(f"mesh-{number}") for number in range(settings.count)]

    def make(path: Path, stem: str) -> tuple[Path, Path, Result]:
        target = refuse_overwriting(out / f"{stem}.{settings.format}", [*files, Path(settings.start or path)])
        if config.model.condition == "none":
            result = predictor.predict(start=start, seed=config.seed + files.index(path))
        elif config.model.takes_images:
            result = predictor.predict(image=meshes.read_image(path), start=start)
        else:
            given = io.read_geometry(path, config.data.read)
            given.refuse_flat(path, config.data.read)
            result = predictor.predict(given.points, given.normals, given.faces, start=start)
        if len(result.faces) == 0:
            raise UserError(f"{path}: the model made no face for it; is the input a surface, and the model trained?")
        io.write_mesh(target, result.vertices, result.faces)
        return path, target, result

    made, status = for_each_input(files, world, make)
    for path, target, result in made:
        distance = "" if result.distance is None else f", {result.distance:.2%} of the diagonal from its input"
        repairs = format_values({name: count for name, count in result.repairs.items() if count})
        log.info(f"{target}: {len(result.faces)} faces{distance}" + (f" (clean-up: {repairs})" if repairs else ""))
        for warning in result.warnings:
            log.warning(f"{path}: {warning}")
    return status


def inspect(config: Config, inputs: list[Path], out: Path | None) -> int:
    tokenizer, status = Tokenizer(config.tokenizer), 0
    files = (
        list_inputs(inputs, partial(io.find_files, suffixes={*io.MESH_SUFFIXES, *io.CLOUD_SUFFIXES})) if inputs else []
    )
    for path, stem in zip(files, unique_stems(files), strict=True):
        line = io.describe(path, config.data.read)
        if line.get("kind") == "mesh":
            given = meshes.read_mesh(path, config.data.read)
            frame = Frame.around(given.points[np.ravel(np.asarray(given.faces))])
            mesh = snap(frame.to_unit(given.points), np.asarray(given.faces), tokenizer.bins)
            tokens = tokenizer.encode(mesh)
            steps = len(walk(mesh) if config.model.decoder == "face" else tokens)
            line |= {"faces": len(mesh.faces), "tokens": len(tokens), "steps": steps}
            if out is not None:
                cells, faces = tokenizer.decode(tokens)
                target = refuse_overwriting(out / f"{stem}.obj", files)
                io.write_mesh(target, frame.to_own(grid_to_unit(cells, tokenizer.bins)), faces)
        status = 2 if "error" in line else status
        print(to_json(line), flush=True)
    if config.data.path or not files:
        indexes = index_data(config, World())
        splits = ("train", "val", "test")
        print(to_json({split: meshes.open_source(config.data, split, indexes, decimate).summary() for split in splits}))
    return status


def main(args: Namespace) -> int:
    out, weights = out_folder(args), None
    if not args.keys and (args.stage == "predict" or (args.stage == "eval" and (args.weights or not args.input))):
        weights = read_weights(args.weights, "mesh")
    elif args.stage == "eval":
        args.overrides.insert(0, f"data.max_faces={2**31}")  # other methods are not bound by our training limit
    config = resolve_config(Config, args, weights.config if weights else None)
    if args.stage == "inspect":
        return inspect(config, args.input, args.out)
    world = init_distributed(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if args.stage == "train":
        train(config, out, args.weights, world)
        return 0
    if weights is None:
        scores = score_predictions(config, args.input, world)
        write_evaluation(out, scores, config.data.split, world)
        return 2 if scores["unreadable"] else 0

    model = MeshModel(config.model, Tokenizer(config.tokenizer)).to(world.device)
    load_own_weights(model, weights, is_stored)
    restore_clock(weights.clock, model)
    if args.stage == "predict":
        return predict(model, config, args.input, out, world)
    if args.input:
        raise UserError("eval scores either --weights or the predictions in --input; give one of them")
    dataset = build_dataset(config, config.data.split, index_data(config, world))
    require_meshes(dataset, config.data.split, config)
    write_evaluation(out, evaluate(model, dataset, config, weights.clock, out, world), config.data.split, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="data.max_faces or model.window, or set model.checkpointing=true")
