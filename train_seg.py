"""Find and label every object in a scanned scene (SSTNet).

python train_seg.py                                                 built-in rooms, a few minutes
python train_seg.py inspect --data scans
torchrun --nproc_per_node 2 train_seg.py --config seg/small --data scans --out runs/s
python train_seg.py --config seg/simulated --data meshes            no labelled scan is needed
python train_seg.py --config seg/rooms --data furniture             nor for whole rooms
python train_seg.py eval --weights runs/s
python train_seg.py predict --weights runs/s --input room.ply survey.las --out out
"""

from tercet.common.config.cli import needs_weights, out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("seg", __doc__)  # answers --help before torch is imported

import math
import time
from argparse import Namespace
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_
from torch.utils.data import DataLoader

from tercet.api.outputs import Outputs
from tercet.api.seg.config import Config
from tercet.api.seg.data import derive_lengths, open_data, training_scenes
from tercet.api.seg.inspect import inspect
from tercet.api.seg.predict import load_predictor, predict
from tercet.api.seg.score import EVAL_FILES, Scoresheet, save_sample, scenes_to_score, score_predictions
from tercet.api.seg.start import initialize, read_trained, take_shape
from tercet.common.checkpoints import Run, load_checkpoint, save_before_stopping, save_checkpoint, save_weights
from tercet.common.config.schedules import update_step, update_step_end
from tercet.common.distributed import TIMEOUT, World, find_world, meet_ranks
from tercet.common.evaluation import (
    EvaluationBatches,
    warn_if_nothing_readable,
    what_was_scored,
    write_evaluation,
    write_validation,
)
from tercet.common.exits import StopSignals, run_script
from tercet.common.guard import NonFiniteGuard, count_unreadable, name_unused_parameters
from tercet.common.loader import Steps, loader_options
from tercet.common.logs import log
from tercet.common.meters import AverageMeter, peak_memory_gb
from tercet.common.optim import build_optimizer, choose_precision, lr_array
from tercet.common.parallel import gradient_sync, shard_and_compile, unwrap, whole, whole_model
from tercet.common.run_folder import open_run, starting_weights
from tercet.common.sampler import ResumableSampler, StepSampler, seed_torch
from tercet.common.state import TrainState
from tercet.datasets.seg.dataset import WholeScenes
from tercet.datasets.seg.results import write_table
from tercet.datasets.seg.scannet import write_submission
from tercet.datasets.seg.scene import Source
from tercet.models.seg.batch import collate
from tercet.models.seg.network import STAGES, SSTNet
from tercet.models.seg.segmenter import Segmenter
from tercet.models.seg.sparse.norm import synchronise_norms
from tercet.models.seg.sparse.probe import choose_backend
from tercet.models.seg.sparse.unet import ResidualBlock, use_backend

FREE_TO_CHANGE = ("backend", "checkpointing", "fusion_epochs", "score_epochs", "stage_shares", "queries")  # on a resume


def train(config: Config, out: Path, start_from: Path | None, world: World) -> None:
    with open_run(out, "seg", world) as checkpoint:
        source = open_data(config, world)
        trained_on = derive_lengths(config, source, world, known=take_shape(config, out, start_from))
        train_set = training_scenes(config, source)
        val_set = WholeScenes(source.splits["val"])
        sampler = ResumableSampler(train_set, world, config, train_set.weights(config.data.simulate.share))
        state = TrainState(config.train, len(train_set), sampler.samples_per_step)
        options = loader_options(world.workers(config.data.workers), world.device)
        loader = DataLoader(Steps(train_set, collate), sampler=StepSampler(sampler, state), **options)

        torch.manual_seed(config.seed)
        model = SSTNet(config.model, config.group, source.classes.stuff)
        start_from = starting_weights(out, start_from, bool(checkpoint), world)
        if start_from and not checkpoint:
            initialize(model, start_from, config, source.classes.names)
        use_backend(model, world.on_main(lambda: choose_backend(config.model.backend, world.device)))
        if world.size > 1:
            synchronise_norms(model, world.all_reduce)
        shard_and_compile(model.to(world.device), (ResidualBlock,), config.train, world)
        parallel: nn.Module = model
        if world.size > 1 and not config.train.shard:
            # The later stages' heads wait for their turn, and a scene may hold no object.
            parallel = DistributedDataParallel(model, find_unused_parameters=True, gradient_as_bucket_view=True)
            parallel.broadcast_buffers = False  # they start equal, and no training pass reads one that drifts

        optimizer = build_optimizer(model, config.optim)
        precision = choose_precision(config.train, world.device)
        scaler = torch.amp.GradScaler(world.device.type, enabled=precision == torch.float16)
        lr_schedule = lr_array(config.optim, state.total_steps, state.steps_per_epoch)

        checkpointed = {"model": model, "optimizer": optimizer, "scaler": scaler}
        identity = {
            "model": {key: value for key, value in asdict(config.model).items() if key not in FREE_TO_CHANGE},
            "superpoints": asdict(config.superpoints),
            "data": train_set.fingerprint(),
        }
        metadata = {"class_names": source.classes.names, "classes": source.classes._asdict(), "trained_on": trained_on}
        run = Run(out, "seg", config, world, state, checkpointed, identity, precision, metadata)
        load_checkpoint(checkpoint, run)

        with save_before_stopping(run):
            while not state.finished:
                sampler.set_epoch(state.epoch)
                train_one_epoch(loader, parallel, optimizer, scaler, lr_schedule, run, source)
                scores = None
                if state.evaluation_due and config.eval.mode != "none" and len(val_set):
                    with warn_if_nothing_readable():
                        segmenter = Segmenter(whole_model(model, state.clock), config.superpoints, config.tile)
                        if not state.at_end:
                            segmenter.turns = 1
                        sheet = Scoresheet(val_set, source.classes, config, world)
                        evaluate(segmenter, sheet, out, run.stop, raw=config.model.calibrated)
                        if config.model.calibrated:
                            model.calibration.copy_(torch.tensor(sheet.calibrate()))
                        scores = sheet.scores(out)
                        del scores["scans"]
                        write_validation(scores, run)
                        # A later stage always wins: before the last, a stand-in does what is still untrained.
                        if state.beats_best(3 * int(model.stage) + float(np.nansum([scores["ap"], scores["miou"]]))):
                            save_weights("best.safetensors", model, run)
                state.close_epoch()
                if scores or state.finished:
                    save_checkpoint(run)


def train_one_epoch(
    loader: DataLoader,
    parallel: nn.Module,
    optimizer: torch.optim.Optimizer,
    scaler: torch.amp.GradScaler,
    lr_schedule: np.ndarray,
    run: Run,
    source: Source,
) -> None:
    config, world, state, progress = run.config, run.world, run.state, run.progress
    model = unwrap(parallel)
    guard = NonFiniteGuard(model, state, world)
    data_time = progress.meters["data_time"] = AverageMeter()
    step_time = progress.meters["step_time"] = AverageMeter()
    stage_starts = config.model.stage_starts(state.total_steps, state.steps_per_epoch)
    reached = int(model.stage)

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

        stage = sum(state.schedule_step >= start for start in stage_starts)
        if stage > reached and model.finds_objects:
            if state.step:
                save_weights(f"after-{STAGES[reached]}.safetensors", model, run)
                log.info(f"stage '{STAGES[stage]}' starts after step {state.step}")
            model.stage.fill_(stage)
            reached = stage

        passes = []
        for part in step.parts:  # train.accumulate of them
            with gradient_sync(parallel, part.last):
                with torch.autocast(world.device.type, run.precision, enabled=run.precision != torch.float32):
                    losses = parallel(part.batch, config.loss.score_ramp, config.loss.dice_smoothing)
                weighted = [state.clock.value(getattr(config.loss, name)) * loss for name, loss in losses.items()]
                terms = {"loss": torch.stack(weighted).sum(), **{f"loss_{name}": loss for name, loss in losses.items()}}
                scaler.scale(terms["loss"] / len(step.parts) * part.weight).backward()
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
                progress.update(terms, part.weight)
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
            base = run.out / "samples" / f"step-{state.step:06d}-rank-{world.rank}"
            save_sample(whole_model(model, state.clock), source, config, base, world)
            parallel.train()
        began = time.perf_counter()


def evaluate(
    segmenter: Segmenter, sheet: Scoresheet, out: Path, stop: StopSignals | None = None, raw: bool = False
) -> None:
    """Segment each whole scene of the sheet's data set, and enter it. `raw` leaves the scores to be calibrated."""
    batches = EvaluationBatches(sheet.dataset, itemgetter(0), sheet.config, sheet.world, stop, batch_size=1)
    for number, scene in batches:
        found = segmenter.segment(scene.points, scene.colors, scene.faces, scene.superpoints, raw=raw)
        sheet.add(number, scene, found.masks)
        if sheet.config.eval.submission:
            stem = sheet.stems[number]
            write_submission(out / "submission", stem, sheet.classes.ids, found.labels, found.instances, found.scores)
    sheet.gather()


def main(args: Namespace) -> int:
    weights = read_trained(args.weights) if needs_weights(args) else None
    if weights and weights.config is None:  # SSTNet's own file
        args.config = args.config or "seg/scannet"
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

    outputs = Outputs(out_folder(args), "seg", world, args.overwrite)
    if weights and args.stage == "predict":
        return predict(weights, config, args, outputs)
    with outputs.evaluating(EVAL_FILES) as draft:
        if weights:
            predictor = load_predictor(weights, config, world.device)
            source = open_data(config, world, predictor.classes)
            sheet = Scoresheet(scenes_to_score(source, config), source.classes, config, world)
            evaluate(predictor, sheet, draft)
            scores = sheet.scores(draft) | what_was_scored(config, weights.path)
        else:
            scores = score_predictions(config, args.input, draft, world) | what_was_scored(config, None, args.input)
        scans = scores.pop("scans")
        world.on_main(lambda: write_table(draft / "eval.csv", list(scans[0]), scans))
        write_evaluation(draft, scores, config.data.split, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="augment.crop_points or tile.points, or set model.checkpointing=true")
