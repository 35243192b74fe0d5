"""Turn a point cloud, a dense mesh or an image into a compact, artist-like mesh (after EdgeRunner).

examples:
  python train_mesh.py
  torchrun --nproc_per_node 2 train_mesh.py --config mesh/small --data meshes --out runs/m
  python train_mesh.py eval --weights runs/m --data meshes eval.mode=generate
  python train_mesh.py predict --weights runs/m --input scan.ply --out out predict.faces=500
  python train_mesh.py inspect --input chair.obj
"""

from tercet.common.config.cli import out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("mesh", __doc__)  # --help is answered before torch is imported

import math
import time
from argparse import Namespace
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tercet.common.checkpoint_files import Checkpoint
from tercet.common.checkpoints import RunInfo, load_checkpoint, save_before_stopping, save_checkpoint, save_weights
from tercet.common.config import flatten, to_dict
from tercet.common.config.schedules import Clock, check_schedule, restore_clock, update_step, update_step_end
from tercet.common.config.settings import LogConfig, TrainConfig
from tercet.common.distributed import TIMEOUT, World, find_world, meet_ranks
from tercet.common.errors import UserError
from tercet.common.evaluation import (
    EvaluationBatches,
    warn_if_nothing_readable,
    what_was_scored,
    write_evaluation,
    write_validation,
)
from tercet.common.exits import StopSignals, run_script
from tercet.common.files import unique_stems
from tercet.common.guard import NonFiniteGuard, count_unreadable, name_unused_parameters
from tercet.common.inputs import for_each_input, list_inputs, print_lines
from tercet.common.intervals import intervals, yes_or_no
from tercet.common.loader import Steps, loader_options
from tercet.common.logs import MetricsWriter, log
from tercet.common.meters import AverageMeter, ProgressMeter, peak_memory_gb
from tercet.common.optim import OptimConfig, build_optimizer, choose_precision, clip_grad_norm_, lr_array
from tercet.common.outputs import Outputs
from tercet.common.parallel import gradient_sync, shard_and_compile, whole_model
from tercet.common.report import save_gallery, save_table
from tercet.common.report.results import page_row, write_page
from tercet.common.run_folder import open_metrics, open_run, starting_weights
from tercet.common.sampler import ResumableSampler, StepSampler, seed_torch
from tercet.common.state import TrainState
from tercet.common.warm_start import WarmStartConfig, load_own_weights, warm_start
from tercet.common.weights import read_weights
from tercet.datasets import io
from tercet.datasets import mesh as meshes
from tercet.datasets.mesh.dataset import require_meshes
from tercet.datasets.mesh.predictions import match_predictions, read_input
from tercet.datasets.mesh.results import result_files, write_result
from tercet.datasets.mesh.samples import gallery_row, shapes_to_show
from tercet.models.geometry.decimate import decimate
from tercet.models.mesh import LossConfig, Mesh, MeshModel, ModelConfig, PredictConfig, Result
from tercet.models.mesh.assets import figures, pictures, without_maps
from tercet.models.mesh.config import EvalConfig
from tercet.models.mesh.examples import collate, fit_unit_cube, make_example
from tercet.models.mesh.images import frame_image
from tercet.models.mesh.metrics import score_against, summarize
from tercet.models.mesh.networks.encoders import is_stored
from tercet.models.mesh.networks.flow import FlowBlock
from tercet.models.mesh.networks.transformer import Block
from tercet.models.mesh.result import describe_result, now_and_then, result_table
from tercet.models.mesh.scoring import (
    baseline_table,
    build_predictor,
    chamfer_beside_hull,
    generate_and_score,
    round_trip,
)
from tercet.models.mesh.sequence.tokenizer import Tokenizer, TokenizerConfig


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
    shuffled = config.eval.shuffle and not training
    return meshes.MeshDataset(source, config.data, model, config.seed, training, limit, shuffled)


# Training


def train(config: Config, out: Path, start_from: Path | None, world: World) -> None:
    indexes = index_data(config, world)
    train_set = build_dataset(config, "train", indexes, training=True)
    val_set = build_dataset(config, "val", indexes, limit=config.eval.training_limit)
    require_meshes(train_set, "train", config)
    if len(val_set) == 0 and config.eval.mode != "none":
        log.warning("there is no val mesh, so the run is not evaluated and keeps its latest weights only")

    with open_run(out, "mesh", world) as checkpoint:
        torch.manual_seed(config.seed)
        model = MeshModel(config.model, Tokenizer(config.tokenizer))
        start_from = starting_weights(out, start_from, bool(checkpoint), world)
        if not checkpoint:
            initialize(model, start_from, train_set, config, world)
        fit(model, train_set, val_set, config, out, checkpoint, world)
        log.info(f"done: see {out / 'report.html'}")


def fit(
    model: MeshModel,
    train_set: meshes.MeshDataset,
    val_set: meshes.MeshDataset,
    config: Config,
    out: Path,
    checkpoint: Checkpoint | None,
    world: World,
) -> None:
    """From the first step, or the last checkpoint, to the end."""
    source, shown = train_set.source, val_set if len(val_set) else train_set
    draws = source.weights, source.costs, config.data.alike
    sampler = ResumableSampler(train_set, world, config.train.batch_size, config.train.accumulate, config.seed, *draws)
    state = TrainState(config.train, len(train_set), sampler.samples_per_step)
    options = loader_options(world.workers(config.data.workers), world.device, ahead=8)  # meshes differ in cost
    loader = DataLoader(Steps(train_set, collate), sampler=StepSampler(sampler, state), **options)

    shard_and_compile(model.to(world.device), (Block, FlowBlock), config.train, world)
    parallel: nn.Module = model
    if world.size > 1 and not config.train.shard:
        # The search for unused parameters also fixes the order of DDP's sums, as an exact resume on 3 ranks needs.
        parallel = DistributedDataParallel(model, find_unused_parameters=world.size > 2, gradient_as_bucket_view=True)
        parallel.broadcast_buffers = False  # they start equal, and no training pass reads one that drifts
    optimizer = build_optimizer(model, config.optim)
    precision = choose_precision(config.train, world.device)
    scaler = torch.amp.GradScaler(world.device.type, enabled=precision == torch.float16)
    lr_schedule, progress = lr_array(config.optim, state.total_steps, state.steps_per_epoch), ProgressMeter(world)

    identity = {"model": to_dict(replace(config.model, checkpointing=False)), "tokenizer": to_dict(config.tokenizer)}
    info = RunInfo(out, "mesh", config, identity | {"data": source.fingerprint()}, keep=is_stored)
    checkpointed = {"model": model, "optimizer": optimizer, "scaler": scaler, "meters": progress}
    load_checkpoint(checkpoint, info, checkpointed, state, world)

    metrics, stop = open_metrics(out, config, state, world), StopSignals(config.train.time_limit, state, world)
    with closing(metrics), closing(progress), stop, save_before_stopping(info, checkpointed, state, world):
        progress.begin(state.schedule_step, state.total_steps)
        while not state.finished:
            sampler.set_epoch(state.epoch)
            train_one_epoch(loader, parallel, checkpointed, precision, lr_schedule, state, info, metrics, stop, shown)
            scores = None
            if state.evaluation_due and config.eval.mode != "none" and len(val_set):
                with warn_if_nothing_readable():
                    scores = evaluate(whole_model(model, state.clock), val_set, config, state.clock, out, world, stop)
                    write_validation(scores, info, state, metrics, world)
                    if state.beats_best(-scores.get("chamfer", scores["loss"])):
                        save_weights("best.safetensors", model, info, state, world)
            state.close_epoch()
            if scores or state.finished:
                save_checkpoint(info, checkpointed, state, world)


def train_one_epoch(
    loader: DataLoader,
    parallel: nn.Module,
    checkpointed: dict[str, Any],
    precision: torch.dtype,
    lr_schedule: np.ndarray,
    state: TrainState,
    info: RunInfo,
    metrics: MetricsWriter,
    stop: StopSignals,
    shown: meshes.MeshDataset,
) -> None:
    model, optimizer, scaler, progress = (checkpointed[name] for name in ("model", "optimizer", "scaler", "meters"))
    config, world = info.config, progress.world
    guard, data_time, step_time = NonFiniteGuard(model, state, world), AverageMeter(), AverageMeter()
    progress.meters |= {"data_time": data_time, "step_time": step_time}
    parallel.train()
    began = time.perf_counter()
    for step in loader:
        step.to(world.device)
        data_time.update(time.perf_counter() - began)
        state.clock, lr = step.clock, float(lr_schedule[state.schedule_step])
        for group in optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        seed_torch(world.device, config.seed, state.step, world.rank)
        update_step(state.clock, model, loader.dataset)

        # Dividing by the counts of the whole step makes passes and ranks add up to one large batch.
        tokens = sum(part.weight * sum(part.batch.lengths) for part in step.parts)
        tokens, samples = world.sum([tokens, sum(len(part.names) for part in step.parts)])
        passes = []
        for part in step.parts:  # train.accumulate of them
            with gradient_sync(parallel, part.last):
                with torch.autocast(world.device.type, precision, enabled=precision != torch.float32):
                    sums = parallel(part.batch)
                terms = loss_terms(sums, tokens, samples, config.loss, state.clock)
                terms = {name: term * world.size * part.weight for name, term in terms.items()}  # DDP takes the mean
                scaler.scale(terms["loss"]).backward()
            passes.append(terms)
        if config.train.debug_gradients:
            name_unused_parameters(model)
        scaler.unscale_(optimizer)
        norm = clip_grad_norm_(model.parameters(), config.optim.clip)
        if guard.finite_on_all_ranks(norm, [terms["loss"] for terms in passes]):
            scaler.step(optimizer)
            scaler.update()
            progress.update({"grad_norm": norm})
            if samples:
                progress.update({name: sum(terms[name].detach() for terms in passes) for name in passes[0]})
        else:
            guard.skip(step, scaler)
        optimizer.zero_grad()
        update_step_end(state.clock, model, loader.dataset)
        state.count_step()

        stopping, unreadable = world.sum([stop.reason(), len(step.unreadable)])
        if unreadable:
            count_unreadable(step, state, world)
        step_time.update(time.perf_counter() - began)
        if state.every(config.train.log_every) or state.at_end:
            values = progress.averages() | {"lr": lr, "memory_gb": peak_memory_gb(world.device)}
            progress.display(state.schedule_step, state.total_steps, state.epoch, values)
            metrics.write(state.step, state.epoch, "train", values)
        if stopping:
            stop.poll()
        if state.every(config.train.save_every):
            save_checkpoint(info, checkpointed, state, world)
        if state.every(config.train.sample_every):
            save_samples(whole_model(model, state.clock), shown, config, info.out, world, f"step-{state.step}", stop)
            parallel.train()
        began = time.perf_counter()


def loss_terms(
    sums: dict[str, Any], tokens: float, samples: float, weights: LossConfig, clock: Clock
) -> dict[str, Any]:
    means = {name: total / max(tokens if name == "ce" else samples, 1) for name, total in sums.items()}
    loss = sum(clock.value(getattr(weights, name)) * mean for name, mean in means.items())
    return {"loss": loss, **{f"loss_{name}": mean for name, mean in means.items()}}


def initialize(
    model: MeshModel, start_from: Path | None, train_set: meshes.MeshDataset, config: Config, world: World
) -> None:
    task = None if config.warm_start.remap else "mesh"
    weights = read_weights(start_from, task, foreign=True) if start_from else None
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
        some = meshes.MeshDataset(train_set.source, config.data, train_set.model, config.seed, False, limit=256)
        model.to(world.device)
        with torch.no_grad():
            batches = EvaluationBatches(some, partial(collate, keep_shapes=True), config, world)
            own = [(batch.shapes[0].name, model.encode(batch.whole).cpu()) for batch in batches]  # type: ignore[union-attr]
            latents = [latent for _, latent in sorted(world.concatenate(own), key=itemgetter(0))]
            model.flow.calibrate(torch.cat(latents).to(world.device))


# Evaluation


@torch.no_grad()
def evaluate(
    model: MeshModel,
    dataset: meshes.MeshDataset,
    config: Config,
    clock: Clock,
    out: Path,
    world: World,
    stop: StopSignals | None = None,
) -> dict[str, Any]:
    predictor, poll, own = build_predictor(model, config, stop), stop.poll if stop else lambda: None, []
    batches = EvaluationBatches(dataset, partial(collate, keep_shapes=True), config, world, poll)
    for batch in batches:
        sums = {name: float(total) for name, total in model(batch).items()}
        sums |= {"tokens": sum(batch.lengths), "faces": batch.faces, "samples": len(batch.shapes)}
        shapes = batch.shapes if config.eval.mode == "generate" else []
        records = [generate_and_score(predictor, shape) for shape in shapes if not predictor.interrupted()]
        own.append((batch.shapes[0].name, sums, records))
    done = sorted(world.concatenate(own), key=lambda batch: batch[0])
    samples, records = len(dataset) - batches.unreadable, [record for *_, some in done for record in some]

    def losses(some: list[Any]) -> dict[str, Any]:
        sums = {name: sum(batch[1][name] for batch in some) for name in some[0][1]}
        tokens, faces, count = sums.pop("tokens"), sums.pop("faces"), sums.pop("samples")
        bits = {"bits_per_face": sums["ce"] / faces / math.log(2)} if "ce" in sums else {}
        return loss_terms(sums, tokens, count, config.loss, clock) | bits

    scores = {"samples": samples, "unreadable": batches.unreadable, **losses(done), **summarize(records)}
    scores["skipped_as_too_large"] = dataset.source.summary().get("skipped", 0)
    scores["intervals"] = intervals(done, losses, count=samples) | intervals(records, summarize, yes_or_no(records))

    if world.is_main and "chamfer" in scores:
        save_table(out, "baselines", "Scores beside their baselines", *baseline_table(scores))
    save_samples(model, dataset, config, out, world, "eval", stop)
    poll()
    return scores


def save_samples(
    model: MeshModel,
    dataset: meshes.MeshDataset,
    config: Config,
    out: Path,
    world: World,
    name: str,
    stop: StopSignals | None,
) -> None:
    """Input, truth and result of a few meshes, evenly spaced through the data set."""
    rows, ranks = [], min(config.train.sample_ranks, world.size)
    for index, shape in shapes_to_show(dataset, config.eval.pictures, world.rank, ranks):
        quick = {"candidates": 1, "max_faces": 2 * len(shape.faces) + 50} if stop and not stop.state.at_end else {}
        predictor = build_predictor(model, config, stop, **quick)
        made = predictor.generate(shape.points, shape.normals, shape.image, shape.seed).mesh
        meshes.save_sample_files(out / "samples" / name, index, shape, *made)
        rows.append(gallery_row(shape, *made, *chamfer_beside_hull(made, shape)))
    rows = world.concatenate(rows)
    if world.is_main and rows:
        save_gallery(out, "meshes", "Input, truth and result", rows)


def score_predictions(config: Config, inputs: list[Path], world: World) -> dict[str, Any]:
    """Meshes made earlier, by any method, against the meshes of the same stem. Both are in their own coordinates."""
    source = meshes.open_source(config.data, config.data.split, index_data(config, world), decimate)
    files = list_inputs(inputs, partial(io.find_files, suffixes=io.MESH_SUFFIXES))
    names = [source.name(index) for index in range(len(source))]
    truths, missing = match_predictions(files, names, config.data.split, ", ".join(map(str, inputs)))

    def score(path: Path, _: str) -> dict[str, float]:
        made = meshes.read_mesh(path, config.data.read)
        result = Mesh(io.turn_up(made.points, config.data.up, "y"), np.asarray(made.faces))
        return score_against(result, Mesh(*source.load(truths[path])))

    records, _ = for_each_input(list(truths), world, score)
    counts = {"samples": len(records), "missing": missing, "unreadable": len(truths) - len(records)}
    return counts | summarize(records) | {"intervals": intervals(records, summarize, yes_or_no(records))}


# Prediction and inspection


def predict(
    model: MeshModel, config: Config, inputs: list[Path], out: Path, world: World, overwrite: bool = False
) -> int:
    predictor, settings = build_predictor(model, config), config.predict
    outputs = Outputs(out, "mesh", world, overwrite)
    partial_mesh = meshes.read_mesh(Path(settings.start), config.data.read) if settings.start else None
    start = None if partial_mesh is None else (partial_mesh.points, np.asarray(partial_mesh.faces))
    if config.model.condition != "none":
        suffixes = meshes.IMAGE_SUFFIXES if config.model.takes_images else {*io.MESH_SUFFIXES, *io.CLOUD_SUFFIXES}
        files = list_inputs(inputs, lambda folder: outputs.without_results(io.find_files(folder, suffixes)))
    elif inputs:
        raise UserError("this model has no condition, so it takes no --input; predict.start continues a partial mesh")
    else:
        files = [Path(f"mesh-{number}") for number in range(settings.count)]
    given = [*files, Path(settings.start)] if settings.start else files
    files_of = partial(result_files, lods=settings.lods, textured=settings.texture > 0)
    targets = [out / f"{stem}.{settings.format}" for stem in unique_stems(files)]
    outputs.claim([table := out / "meshes.csv", page := out / "meshes.html", *files_of(targets)], given)

    def make(path: Path, stem: str) -> tuple[Path, Path, Result, dict[str, Any]]:
        target, unconditioned = out / f"{stem}.{settings.format}", config.model.condition == "none"
        predictor.progress = now_and_then(lambda doing: log.info(f"{path}: {doing}"))
        arrays = {} if unconditioned else read_input(path, config.model.takes_images, config.data.read)
        seed = (config.seed + files.index(path)) % 2**64 if unconditioned else None
        result = predictor.predict(**arrays, start=start, seed=seed)
        if len(result.faces) == 0:
            raise UserError(f"{path}: the model made no face for it; is the input a surface, and the model trained?")
        with outputs.writing(*files_of([target])):
            write_result(target, result)
        row = page_row(str(path), figures(result), result.warnings, pictures(result, arrays, config.data.up))
        return path, target, without_maps(result), row

    def finish(made: list[tuple[Path, Path, Result, dict[str, Any]]]) -> None:
        with outputs.writing(table, page):
            io.write_csv(table, result_table([one[:3] for one in made]))
            write_page(page, [one[3] for one in made])
        for path, target, result, _ in made:
            log.info(f"{path} -> {target}: {describe_result(result)}")
            for warning in result.warnings:
                log.warning(f"{path}: {warning}")

    return for_each_input(files, world, make, finish)[1]


def inspect(config: Config, inputs: list[Path], out: Path | None, overwrite: bool = False) -> int:
    tokenizer, outputs = Tokenizer(config.tokenizer), out and Outputs(out, "mesh", World(), overwrite)
    find = partial(io.find_files, suffixes={*io.MESH_SUFFIXES, *io.CLOUD_SUFFIXES})
    found = (lambda folder: outputs.without_results(find(folder))) if outputs else find
    files = list_inputs(inputs, found) if inputs else []
    names = [f"{stem}.obj" for stem in unique_stems(files)]
    if outputs:
        kept = [name for path, name in zip(files, names, strict=True) if path.suffix.lower() in io.MESH_SUFFIXES]
        outputs.claim([outputs.out / name for name in kept], files)

    def describe(path: Path, name: str) -> dict[str, Any]:
        line = io.describe(path, config.data.read)
        if line.get("kind") == "mesh":
            given = meshes.read_mesh(path, config.data.read)
            counts, decoded = round_trip(Mesh(given.points, np.asarray(given.faces)), tokenizer, config.model.decoder)
            line |= counts
            if outputs:
                with outputs.writing(outputs.out / name):
                    io.write_mesh(outputs.out / name, *decoded)
        return line

    status = print_lines(map(describe, files, names))
    if config.data.path or not files:
        indexes, splits = index_data(config, World()), ("train", "val", "test")
        print_lines([{split: meshes.open_source(config.data, split, indexes, decimate).summary() for split in splits}])
    return status


def main(args: Namespace) -> int:
    out, weights = out_folder(args), None
    if not args.keys and (args.stage == "predict" or (args.stage == "eval" and (args.weights or not args.input))):
        weights = read_weights(args.weights, "mesh")
    elif args.stage == "eval":
        args.overrides.insert(0, f"data.max_faces={2**31}")  # other methods are not bound by our training limit
    config = resolve_config(Config, args, weights.config if weights else None)
    if args.stage == "inspect":
        return inspect(config, args.input, args.out, args.overwrite)
    world = find_world(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if world.size > 1:  # under torchrun or srun
        backend = "nccl" if world.device.type == "cuda" else "gloo"
        dist.init_process_group(
            backend, store=meet_ranks(world), rank=world.rank, world_size=world.size, timeout=TIMEOUT
        )
        world.connect()
    if args.stage == "train":
        train(config, out, args.weights, world)
        return 0
    if weights:
        model = MeshModel(config.model, Tokenizer(config.tokenizer)).to(world.device)
        load_own_weights(model, weights, is_stored)
        restore_clock(weights.clock, model)
    if args.stage == "predict":
        return predict(model, config, args.input, out, world, args.overwrite)
    if weights and args.input:
        raise UserError("eval scores either --weights or the predictions in --input; give one of them")
    with Outputs(out, "mesh", world, args.overwrite).evaluating():
        if weights:
            dataset = build_dataset(config, config.data.split, index_data(config, world))
            require_meshes(dataset, config.data.split, config)
            scores = evaluate(model, dataset, config, weights.clock, out, world)
        else:
            scores = score_predictions(config, args.input, world)
        scores |= what_was_scored(config, weights.path if weights else None, args.input)
        write_evaluation(out, scores, config.data.split, world)
    return 2 if scores["unreadable"] and not weights else 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="data.max_faces or model.window, or set model.checkpointing=true")
