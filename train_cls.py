"""Name objects, or their parts, by tuning text prompts on a frozen point encoder (PPT, arXiv 2402.15823).

Without --weights, a run first aligns an encoder with the text tower, in <out>/align, and then tunes on it.

examples:
  python train_cls.py                                        built-in shapes, a few minutes
  python train_cls.py --config cls/small --data objects --out runs/c
  torchrun --nproc_per_node 2 train_cls.py --config cls/small --data objects --out runs/c
  python train_cls.py --weights runs/c/align --config cls/small --data others --out runs/few data.shots=4
  python train_cls.py predict --config cls/open --input scans "predict.classes=[mug,drill,banana]"
  python train_cls.py eval --weights runs/c --data objects
  python train_cls.py predict --weights runs/c --input scan.ply --out out
"""

from tercet.common.config.cli import out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("cls", __doc__)

import math
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_
from torch.utils.data import DataLoader

from tercet.api.cls.config import Config
from tercet.api.cls.inspect import inspect
from tercet.api.cls.predict import predict
from tercet.api.cls.repeats import Repeats
from tercet.api.cls.score import (
    EVAL_FILES,
    assess,
    finish_tuning,
    judge_all,
    save_samples,
    save_sections,
    scores_of,
    watch_test,
)
from tercet.api.cls.stages import Stage, alignment_config, alignment_stage, cache_frozen, tuning_stage
from tercet.api.cls.start import choose_backbone, trained_weights
from tercet.api.outputs import Outputs
from tercet.common.checkpoint_files import Checkpoint
from tercet.common.checkpoints import Run, load_checkpoint, save_before_stopping, save_checkpoint, save_weights
from tercet.common.config import to_dict, write_config
from tercet.common.config.schedules import update_step, update_step_end
from tercet.common.distributed import TIMEOUT, World, find_world, meet_ranks
from tercet.common.errors import UserError
from tercet.common.evaluation import (
    warn_if_nothing_readable,
    write_validation,
)
from tercet.common.exits import run_script
from tercet.common.guard import NonFiniteGuard, count_unreadable, name_unused_parameters
from tercet.common.loader import Steps, loader_options
from tercet.common.logs import log_to_file
from tercet.common.meters import AverageMeter, peak_memory_gb
from tercet.common.optim import build_optimizer, choose_precision, lr_array
from tercet.common.parallel import gradient_sync, shard_and_compile, unwrap, whole, whole_model
from tercet.common.run_folder import open_run, starting_weights
from tercet.common.sampler import ResumableSampler, StepSampler, seed_torch
from tercet.common.state import TrainState
from tercet.common.weights import read_weights
from tercet.datasets.cls.catalogue import open_for_training
from tercet.datasets.cls.objects import Objects, collate
from tercet.models.cls.backbone import BLOCKS
from tercet.models.cls.classifier import Classifier


def train(config: Config, out: Path, start_from: Path | None, overrides: list[str], world: World) -> None:
    """Align an encoder, unless there is one to start from, and then tune on it."""
    with open_run(out, "cls", world) as checkpoint:
        for_alignment, for_tuning = open_for_training(config.data, config.task, config.eval.mode != "none")
        start_from = starting_weights(out, start_from, bool(checkpoint), world)
        start = choose_backbone(config, out, bool(checkpoint), start_from, overrides, world)
        if config.task == "align" or (config.mode == "zero_shot" and start is None):
            train_stage(alignment_stage(for_alignment, None if checkpoint else start, config), out, checkpoint, world)
            return
        if config.mode == "zero_shot":
            raise UserError("mode=zero_shot has nothing to train here; use the eval or predict stage")

        if start is None:
            if not world.on_main((out / "align" / "checkpoints").exists):  # so that `--out` alone resumes this stage
                world.on_main(lambda: write_config(out, to_dict(config)))
            with open_run(out / "align", "cls", world) as aligned:
                stage = alignment_stage(for_alignment, None, alignment_config(config, for_alignment, world))
                train_stage(stage, out / "align", aligned, world)
            start = read_weights(out / "align", "cls")
            log_to_file(out / "log.txt")

        stage = tuning_stage(for_tuning, start, config, out, bool(checkpoint), world)
        run = train_stage(stage, out, checkpoint, world)
        finish_tuning(run, stage.val_set)


def train_stage(stage: Stage, out: Path, checkpoint: Checkpoint | None, world: World) -> Run:
    """From the stage's first step, or its last checkpoint, to its end."""
    config, model = stage.config, stage.model
    sampler = ResumableSampler(stage.train_set, world, config)
    state = TrainState(config.train, len(stage.train_set), sampler.samples_per_step)
    options = loader_options(world.workers(config.data.workers, stage.train_set), world.device)
    steps = Steps(stage.train_set, partial(collate, centres=model.backbone.encoder.sampled_centres))
    loader = DataLoader(steps, sampler=StepSampler(sampler, state), **options)

    shard_and_compile(model.to(world.device), BLOCKS, config.train, world)
    parallel: nn.Module = model
    if world.size > 1 and not config.train.shard:
        # The search for unused parameters also fixes the order of DDP's sums, as an exact resume on 3 ranks needs.
        search = stage.has_unused_parameters or world.size > 2
        parallel = DistributedDataParallel(model, find_unused_parameters=search, gradient_as_bucket_view=True)
        parallel.broadcast_buffers = False  # they start equal, and no training pass reads one that drifts

    optimizer = build_optimizer(model, stage.optim)
    precision = choose_precision(config.train, world.device)
    scaler = torch.amp.GradScaler(world.device.type, enabled=precision == torch.float16)
    lr_schedule = lr_array(config.optim, state.total_steps, state.steps_per_epoch)

    checkpointed = {"model": model, "optimizer": optimizer, "scaler": scaler}
    keep = model.tuned_names().__contains__
    run = Run(out, "cls", config, world, state, checkpointed, stage.identity, precision, stage.metadata, keep)
    load_checkpoint(checkpoint, run)

    autocast = torch.autocast(world.device.type, precision, enabled=precision != torch.float32)
    with save_before_stopping(run):
        if not state.finished:
            with autocast:
                cache_frozen(stage, whole_model(model, state.clock), run)
        while not state.finished:
            sampler.set_epoch(state.epoch)
            train_one_epoch(loader, parallel, optimizer, scaler, lr_schedule, run, stage.objects)
            scores = None
            evaluating = state.evaluation_due and config.eval.mode != "none"
            if evaluating or state.at_end:
                trained = whole_model(model, state.clock)
                trained.share_statistics()
                with autocast:
                    trained.remember_classes()
            if evaluating and len(stage.val_set):
                with warn_if_nothing_readable():
                    scores = evaluate(trained, stage.val_set, run)
                    write_validation(scores, run)
                    if state.beats_best(scores.get(config.eval.best_parts_by, scores["accuracy"])):
                        save_weights("best.safetensors", model, run)
            if evaluating and stage.watched_set:
                watch_test(trained, stage.watched_set, run)
            state.close_epoch()
            if scores or state.finished:
                save_checkpoint(run)
    return run


def train_one_epoch(
    loader: DataLoader,
    parallel: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
    lr_schedule: np.ndarray,
    run: Run,
    preview_set: Objects,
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

        # Weighted by samples, accumulated passes and ranks add up to the gradient of one large batch.
        [samples] = world.sum([step.samples])
        passes = []
        for part in step.parts:  # train.accumulate of them
            with gradient_sync(parallel, part.last):
                with torch.autocast(world.device.type, run.precision, enabled=run.precision != torch.float32):
                    terms = parallel(part.batch, state.clock.value(config.label_smoothing))
                scaler.scale(terms["loss"] * len(part.names) * world.size / max(samples, 1)).backward()
            passes.append(terms)
        if config.train.debug_gradients:
            name_unused_parameters(model)

        scaler.unscale_(optimizer)
        norm = whole(clip_grad_norm_(model.parameters(), config.optim.clip or math.inf))
        if guard.finite_on_all_ranks(norm, [terms["loss"] for terms in passes]):
            scaler.step(optimizer)
            scaler.update()
            progress.update({"grad_norm": norm})
            for terms, part in zip(passes, step.parts, strict=True):
                progress.update(terms, len(part.names))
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
            save_samples(whole_model(model, state.clock), preview_set, run)
            parallel.train()
        began = time.perf_counter()


def evaluate(model: Classifier, dataset: Objects, run: Run) -> dict[str, Any]:
    """Scores over all ranks, each object counted once. Also saves the report's sections."""
    outcomes = judge_all(model, dataset, run.config, run.world, run.stop)
    scores = scores_of(outcomes, dataset.catalogue.classes) | {"unreadable": len(dataset) - len(outcomes)}
    if run.world.is_main:
        save_sections(run.out, model, dataset, scores, outcomes)
    return scores


def main(args: Namespace) -> int:
    weights = None
    if args.stage in ("eval", "predict") and not args.keys and (args.weights or not args.config):
        weights = read_weights(args.weights, "cls", foreign=bool(args.config))
    config = resolve_config(Config, args, weights.metadata.get("config") if weights else None)
    if args.stage == "inspect":
        return inspect(config, args.input)

    world = find_world(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if world.size > 1:  # under torchrun or srun
        backend = "nccl" if world.device.type == "cuda" else "gloo"
        store = meet_ranks(world)
        dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=TIMEOUT)
        world.connect()

    out = out_folder(args)
    if args.stage != "train":
        weights = trained_weights(weights, config, args.overrides)
        outputs = Outputs(out, "cls", world, args.overwrite)
        if args.stage == "predict":
            return predict(weights, config, args.input, outputs)
        with outputs.evaluating(EVAL_FILES) as draft:
            assess(weights, config, draft, world)
    elif config.data.repeats():  # folds or draws, each a run in a sub-folder
        repeats = Repeats(config, args.weights, Outputs(out, "cls", world, args.overwrite))
        for own_config, folder, start_from in repeats:
            train(own_config, folder, start_from, args.overrides, world)
        if config.data.folds:  # every object has been scored by a model that has not seen it; this is the one to keep
            train(config, out, args.weights, args.overrides, world)
        repeats.write_scores()
    else:
        train(config, out, args.weights, args.overrides, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="model.points, model.encoder.groups or prompt.cache_gb")
