"""Turn a point cloud, a dense mesh or an image into a compact, artist-like mesh (after EdgeRunner).

examples:
  python train_mesh.py
  torchrun --nproc_per_node 2 train_mesh.py --config mesh/small --data meshes --out runs/m
  python train_mesh.py --config mesh/complete --data meshes --out runs/c
  python train_mesh.py eval --weights runs/m --data meshes eval.mode=generate
  python train_mesh.py predict --weights runs/m --input scan.ply --out out predict.faces=500
  python train_mesh.py inspect --input chair.obj
"""

from tercet.common.config.cli import needs_weights, out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("mesh", __doc__)  # --help is answered before torch is imported

import math
import time
from argparse import Namespace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_
from torch.utils.data import DataLoader

from tercet.api.mesh.config import Config
from tercet.api.mesh.data import build_dataset, index_data
from tercet.api.mesh.inspect import inspect
from tercet.api.mesh.networks import Network, build_network, build_predictor, load_network, network_settings
from tercet.api.mesh.predict import predict
from tercet.api.mesh.score import save_samples, score_predictions
from tercet.api.mesh.start import initialize
from tercet.api.outputs import Outputs
from tercet.common.checkpoints import Run, load_checkpoint, save_before_stopping, save_checkpoint, save_weights
from tercet.common.config.schedules import Clock, update_step, update_step_end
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
from tercet.common.guard import NonFiniteGuard, count_unreadable, name_unused_parameters
from tercet.common.intervals import intervals, yes_or_no
from tercet.common.loader import Steps, loader_options
from tercet.common.logs import log
from tercet.common.meters import AverageMeter, peak_memory_gb
from tercet.common.optim import build_optimizer, choose_precision, lr_array
from tercet.common.parallel import gradient_sync, shard_and_compile, unwrap, whole, whole_model
from tercet.common.report import save_table
from tercet.common.run_folder import open_run, starting_weights
from tercet.common.sampler import ResumableSampler, StepSampler, seed_torch
from tercet.common.state import TrainState
from tercet.common.weights import read_weights
from tercet.datasets.mesh.dataset import MeshDataset, require_meshes
from tercet.models.mesh import LossConfig
from tercet.models.mesh.completion.network import ConvBlock
from tercet.models.mesh.examples import collate
from tercet.models.mesh.metrics import summarize
from tercet.models.mesh.networks.diffusion import DiffusionBlock
from tercet.models.mesh.networks.encoders import is_stored
from tercet.models.mesh.networks.flow import FlowBlock
from tercet.models.mesh.networks.transformer import Block
from tercet.models.mesh.scoring import baseline_table, generate_and_score


def train(config: Config, out: Path, start_from: Path | None, world: World) -> None:
    indexes = index_data(config, world)
    train_set = build_dataset(config, "train", indexes, training=True)
    val_set = build_dataset(config, "val", indexes, limit=config.eval.training_limit)
    require_meshes(train_set, "train", config)
    if len(val_set) == 0 and config.eval.mode != "none":
        log.warning("there is no val mesh, so the run is not evaluated and keeps its latest weights only")

    with open_run(out, "mesh", world) as checkpoint:
        source = train_set.source
        sampler = ResumableSampler(train_set, world, config, source.weights, source.costs, config.data.alike)
        state = TrainState(config.train, len(train_set), sampler.samples_per_step)
        options = loader_options(world.workers(config.data.workers), world.device, ahead=8)  # meshes differ in cost
        loader = DataLoader(Steps(train_set, collate), sampler=StepSampler(sampler, state), **options)

        torch.manual_seed(config.seed)
        model = build_network(config)
        start_from = starting_weights(out, start_from, bool(checkpoint), world)
        if not checkpoint:
            initialize(model, start_from, train_set, config, world)
        shard_and_compile(model.to(world.device), (Block, FlowBlock, DiffusionBlock, ConvBlock), config.train, world)
        parallel: nn.Module = model
        if world.size > 1 and not config.train.shard:
            # The search for unused parameters also fixes the order of DDP's sums, as an exact resume on 3 ranks needs.
            search = world.size > 2
            parallel = DistributedDataParallel(model, find_unused_parameters=search, gradient_as_bucket_view=True)
            parallel.broadcast_buffers = False  # they start equal, and no training pass reads one that drifts

        optimizer = build_optimizer(model, config.optim)
        precision = choose_precision(config.train, world.device)
        scaler = torch.amp.GradScaler(world.device.type, enabled=precision == torch.float16)
        lr_schedule = lr_array(config.optim, state.total_steps, state.steps_per_epoch)

        checkpointed = {"model": model, "optimizer": optimizer, "scaler": scaler}
        identity = {**network_settings(config), "data": source.fingerprint()}
        run = Run(out, "mesh", config, world, state, checkpointed, identity, precision, keep=is_stored)
        load_checkpoint(checkpoint, run)

        preview_set = val_set if len(val_set) else train_set
        with save_before_stopping(run):
            while not state.finished:
                sampler.set_epoch(state.epoch)
                train_one_epoch(loader, parallel, optimizer, scaler, lr_schedule, run, preview_set)
                scores = None
                if state.evaluation_due and config.eval.mode != "none" and len(val_set):
                    with warn_if_nothing_readable():
                        trained = whole_model(model, state.clock)
                        scores = evaluate(trained, val_set, config, state.clock, out, world, run.stop)
                        write_validation(scores, run)
                        if state.beats_best(-scores.get("chamfer", scores["loss"])):
                            save_weights("best.safetensors", model, run)
                state.close_epoch()
                if scores or state.finished:
                    save_checkpoint(run)
        log.info(f"done: see {out / 'report.html'}")


def train_one_epoch(
    loader: DataLoader,
    parallel: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
    lr_schedule: np.ndarray,
    run: Run,
    preview_set: MeshDataset,
) -> None:
    config, world, state, progress = run.config, run.world, run.state, run.progress
    model = unwrap(parallel)
    guard = NonFiniteGuard(model, state, world)
    data_time = progress.meters["data_time"] = AverageMeter()
    step_time = progress.meters["step_time"] = AverageMeter()

    parallel.train()
    began = time.perf_counter()
    for step in loader:
        step.to(world.device)
        data_time.update(time.perf_counter() - began)
        lr = float(lr_schedule[state.schedule_step])
        for group in optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        state.clock = step.clock
        seed_torch(world.device, config.seed, state.step, world.rank)
        update_step(state.clock, model, loader.dataset)

        # Dividing by the counts of the whole step makes passes and ranks add up to one large batch.
        own_tokens = sum(part.weight * sum(part.batch.lengths) for part in step.parts)
        tokens, samples = world.sum([own_tokens, step.samples])
        passes = []
        for part in step.parts:  # train.accumulate of them
            with gradient_sync(parallel, part.last):
                with torch.autocast(world.device.type, run.precision, enabled=run.precision != torch.float32):
                    sums = parallel(part.batch)
                terms = loss_terms(sums, tokens, samples, config.loss, state.clock)
                terms = {name: term * world.size * part.weight for name, term in terms.items()}  # DDP takes the mean
                scaler.scale(terms["loss"]).backward()
            passes.append(terms)
        if config.train.debug_gradients:
            name_unused_parameters(model)

        scaler.unscale_(optimizer)
        norm = whole(clip_grad_norm_(model.parameters(), config.optim.clip or math.inf))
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
        count_unreadable(step, state, world)
        step_time.update(time.perf_counter() - began)

        if state.every(config.train.log_every) or state.at_end:
            values = progress.averages() | {"lr": lr, "memory_gb": peak_memory_gb(world.device)}
            progress.display(state.schedule_step, state.total_steps, state.epoch, values)
            run.metrics.write(state.step, state.epoch, "train", values)
        run.stop.poll()
        if state.every(config.train.save_every):
            save_checkpoint(run)
        if state.every(config.train.sample_every):
            folder = run.out / "samples" / f"step-{state.step}"
            save_samples(whole_model(model, state.clock), preview_set, config, folder, world, run.stop)
            parallel.train()
        began = time.perf_counter()


def loss_terms(
    sums: dict[str, Any], tokens: float, samples: float, weights: LossConfig, clock: Clock
) -> dict[str, Any]:
    means = {name: total / max(tokens if name == "ce" else samples, 1) for name, total in sums.items()}
    loss = sum(clock.value(getattr(weights, name)) * mean for name, mean in means.items())
    return {"loss": loss, **{f"loss_{name}": mean for name, mean in means.items()}}


@torch.no_grad()
def evaluate(
    model: Network,
    dataset: MeshDataset,
    config: Config,
    clock: Clock,
    out: Path,
    world: World,
    stop: StopSignals | None = None,
) -> dict[str, Any]:
    """The loss on every mesh and, with eval.mode=generate, the scores of the meshes made for them."""
    predictor = build_predictor(model, config, stop) if config.eval.mode == "generate" else None
    batches = EvaluationBatches(dataset, partial(collate, keep_shapes=True), config, world, stop)
    own = []
    for batch in batches:
        sums = {name: float(total) for name, total in model(batch).items()}
        sums |= {"tokens": sum(batch.lengths), "faces": batch.faces, "samples": len(batch.shapes)}
        generated = []
        if predictor:
            generated = [generate_and_score(predictor, shape) for shape in batch.shapes if not predictor.interrupted()]
        own.append((batch.shapes[0].name, sums, generated))
    done = sorted(world.concatenate(own), key=itemgetter(0))  # the same order on any number of ranks
    batch_sums = [sums for _, sums, _ in done]
    records = [record for _, _, generated in done for record in generated]

    def losses(some: list[dict[str, float]]) -> dict[str, Any]:
        totals = {name: sum(sums[name] for sums in some) for name in some[0]}
        faces = totals.pop("faces")
        terms = loss_terms(totals, totals.pop("tokens"), totals.pop("samples"), config.loss, clock)
        if "ce" in totals:
            terms["bits_per_face"] = totals["ce"] / faces / math.log(2)
        return terms

    samples = len(dataset) - batches.unreadable
    scores = {"samples": samples, "unreadable": batches.unreadable, **losses(batch_sums), **summarize(records)}
    scores["skipped_as_too_large"] = dataset.source.summary().get("skipped", 0)
    scores["intervals"] = intervals(batch_sums, losses, count=samples)
    scores["intervals"] |= intervals(records, summarize, yes_or_no(records))

    if world.is_main and "chamfer" in scores:
        save_table(out, "baselines", "Scores beside their baselines", *baseline_table(scores))
    save_samples(model, dataset, config, out / "samples" / "eval", world, stop)
    if stop:
        stop.poll()
    return scores


def main(args: Namespace) -> int:
    weights = None
    if needs_weights(args):
        weights = read_weights(args.weights, "mesh")
    elif args.stage == "eval":
        args.overrides.insert(0, f"data.max_faces={2**31}")  # other methods are not bound by our training limit
    config = resolve_config(Config, args, weights.config if weights else None)
    if args.stage == "inspect":
        return inspect(config, args.input, args.out, args.overwrite)

    world = find_world(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if world.size > 1:  # under torchrun or srun
        backend = "nccl" if world.device.type == "cuda" else "gloo"
        store = meet_ranks(world)
        dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=TIMEOUT)
        world.connect()
    if args.stage == "train":
        train(config, out_folder(args), args.weights, world)
        return 0

    outputs = Outputs(out_folder(args), "mesh", world, args.overwrite)
    if weights and args.stage == "predict":
        return predict(weights, config, args.input, outputs)
    if weights and args.input:
        raise UserError("eval scores either --weights or the predictions in --input; give one of them")
    with outputs.evaluating(["samples/eval/*"]) as draft:
        if weights:
            model = load_network(weights, config, world.device)
            dataset = build_dataset(config, config.data.split, index_data(config, world))
            require_meshes(dataset, config.data.split, config)
            scores = evaluate(model, dataset, config, weights.clock, draft, world)
        else:
            scores = score_predictions(config, args.input, world)
        scores |= what_was_scored(config, weights.path if weights else None, args.input)
        write_evaluation(draft, scores, config.data.split, world)
    return 2 if scores["unreadable"] and not weights else 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="data.max_faces or model.window, or set model.checkpointing=true")
