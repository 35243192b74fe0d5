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

import itertools
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from tercet.common.checkpoint_files import Checkpoint
from tercet.common.checkpoints import RunInfo, load_checkpoint, save_before_stopping, save_checkpoint, save_weights
from tercet.common.config import apply_overrides, differences, from_dict, require, to_dict
from tercet.common.config.schedules import check_schedule, update_step, update_step_end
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
from tercet.common.files import unique_stems, write_json
from tercet.common.guard import NonFiniteGuard, count_unreadable, name_unused_parameters
from tercet.common.inputs import for_each_input, list_inputs, print_lines
from tercet.common.intervals import across_draws, intervals, proportion
from tercet.common.loader import Steps, loader_options, to_device
from tercet.common.logs import MetricsWriter, log, log_to_file
from tercet.common.meters import AverageMeter, ProgressMeter, peak_memory_gb
from tercet.common.optim import GroupConfig, OptimConfig, build_optimizer, choose_precision, clip_grad_norm_, lr_array
from tercet.common.outputs import Outputs
from tercet.common.parallel import gradient_sync, shard_and_compile, whole_model
from tercet.common.report import save_gallery, save_table
from tercet.common.run_folder import open_metrics, open_run, starting_weights, write_config
from tercet.common.sampler import ResumableSampler, StepSampler, seed_torch
from tercet.common.state import TrainState
from tercet.common.warm_start import WarmStartConfig, warm_start
from tercet.common.weights import Weights, read_weights, write_weights
from tercet.datasets import io
from tercet.datasets.cls import catalogue as catalogues
from tercet.datasets.cls import objects, predictions, results
from tercet.datasets.cls.augment import DESCRIPTIVE_WORDS, STRENGTHS
from tercet.datasets.cls.config import DataConfig
from tercet.datasets.cls.items import Catalogue
from tercet.datasets.cls.objects import Described, Objects, collate
from tercet.models.cls.align import Aligner
from tercet.models.cls.backbone import BLOCKS
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.config import AlignConfig, EvalConfig, ModelConfig, PredictConfig, PromptConfig, TrustConfig
from tercet.models.cls.descriptors import Describer
from tercet.models.cls.frozen import FROZEN_FILE, frozen_tensors, hash_tensors
from tercet.models.cls.hub import HubTower, ImageTower
from tercet.models.cls.labelling import labelling_order, suspicion
from tercet.models.cls.metrics import Assessment, Outcome, judge, pool_folds, proportions, score, summarise_draws
from tercet.models.cls.parts import PartSegmenter
from tercet.models.cls.predictor import Predictor, describer_for, restore
from tercet.models.cls.trust import Trust, with_rivals
from tercet.models.cls.tuning import alignment_config, build_aligner, build_tunable, for_classes, pretrained_tensors
from tercet.models.cls.ulip import from_ulip
from tercet.models.cls.views import build_preparer
from tercet.models.geometry.strays import find_strays


@dataclass
class Config:
    seed: int = 0  # of weights, order and augmentation
    task: Literal["cls", "parts", "align"] = "cls"  # name objects, name their parts, or only align the encoder
    mode: Literal["prompt", "linear", "full", "zero_shot"] = "prompt"  # what is tuned after alignment
    label_smoothing: float | list[int | float] = 0.1  # of the cross-entropy
    model: ModelConfig = field(default_factory=ModelConfig)  # --weights from a run bring their own
    align: AlignConfig = field(default_factory=AlignConfig)
    prompt: PromptConfig = field(default_factory=PromptConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    log: LogConfig = field(default_factory=LogConfig)
    trust: TrustConfig = field(default_factory=TrustConfig)

    def __post_init__(self) -> None:
        schedules = {f"data.augment.{key}": getattr(self.data.augment, key) for key in STRENGTHS}
        schedules |= {f"align.{key}": value for key, value in vars(self.align).items() if key.endswith("_weight")}
        for key, value in {**schedules, "label_smoothing": self.label_smoothing}.items():
            check_schedule(key, value)
            values = value[1:3] if isinstance(value, list) else [value]
            require(min(values) >= 0, key, value, "0 or more")
        require(max(values) < 1, "label_smoothing", self.label_smoothing, "below 1")
        require(1 <= self.eval.votes <= 8, "eval.votes", self.eval.votes, "from 1 to 8")
        require(not self.data.folds or self.task != "parts", "data.folds", self.data.folds, "0 for task=parts")
        require(self.predict.top_k > 0, "predict.top_k", self.predict.top_k, "at least 1")


def fit(
    model: Classifier,
    train_set: Any,
    val_set: Objects,
    metadata: dict[str, Any],
    config: Config,
    out: Path,
    checkpoint: Checkpoint | None,
    world: World,
) -> TrainState:
    """One stage, from its first step or its last checkpoint to its end."""
    sampler = ResumableSampler(train_set, world, config.train.batch_size, config.train.accumulate, config.seed)
    state = TrainState(config.train, len(train_set), sampler.samples_per_step)
    options = loader_options(world.workers(config.data.workers), world.device)
    steps = Steps(train_set, partial(collate, find_centres=model.backbone.encoder.centre_finder()))
    loader = DataLoader(steps, sampler=StepSampler(sampler, state), **options)

    source = getattr(train_set, "objects", train_set)
    unused = not model.names or (source.parts and model.trains_encoder)  # parts skip the encoder's last block
    shard_and_compile(model.to(world.device), BLOCKS, config.train, world)
    parallel: nn.Module = model
    if world.size > 1 and not config.train.shard:
        # The search for unused parameters also fixes the order of DDP's sums, as an exact resume on 3 ranks needs.
        search = unused or world.size > 2
        parallel = DistributedDataParallel(model, find_unused_parameters=search, gradient_as_bucket_view=True)
        parallel.broadcast_buffers = False  # they start equal, and no training pass reads one that drifts
    slow_text = isinstance(model, Aligner) and config.model.text.name == "own"
    groups = {"backbone.tower": GroupConfig(config.optim.lr * config.align.text_lr_scale)} if slow_text else {}
    optimizer = build_optimizer(model, replace(config.optim, groups=groups | config.optim.groups))
    precision = choose_precision(config.train, world.device)
    scaler = torch.amp.GradScaler(world.device.type, enabled=precision == torch.float16)
    lr_schedule, progress = lr_array(config.optim, state.total_steps, state.steps_per_epoch), ProgressMeter(world)

    identity = {key: to_dict(config)[key] for key in ("task", "mode", "model")}
    identity |= {"data": source.fingerprint(), "prompt": config.prompt.shape(), "frozen": metadata.get("frozen_hash")}
    metadata |= {"class_names": source.catalogue.classes, "data_up": source.catalogue.up, "mode": model.mode}
    info = RunInfo(out, "cls", config, identity, metadata, keep=model.tuned_names().__contains__)
    checkpointed = {"model": model, "optimizer": optimizer, "scaler": scaler, "meters": progress}
    load_checkpoint(checkpoint, info, checkpointed, state, world)

    metrics, stop = open_metrics(out, config, state, world), StopSignals(config.train.time_limit, state, world)
    with closing(metrics), closing(progress), stop, save_before_stopping(info, checkpointed, state, world):
        autocast = torch.autocast(world.device.type, precision, enabled=precision != torch.float32)
        if not state.finished:
            cache_frozen(train_set, whole_model(model, state.clock), info, autocast, stop.poll, world)
        progress.begin(state.schedule_step, state.total_steps)
        while not state.finished:
            sampler.set_epoch(state.epoch)
            train_one_epoch(loader, parallel, checkpointed, precision, lr_schedule, state, info, metrics, stop, source)
            scores = None
            evaluating = state.evaluation_due and config.eval.mode != "none"
            if evaluating or state.at_end:
                whole = whole_model(model, state.clock)
                whole.share_statistics()
                with autocast:
                    whole.remember_classes()
            if evaluating and len(val_set):
                with warn_if_nothing_readable():
                    scores, outcomes = evaluate(whole, val_set, config, world, stop.poll)
                    if world.is_main:
                        report(out, whole, val_set, scores, outcomes)
                    write_validation(scores, info, state, metrics, world)
                    if state.beats_best(scores.get("instance_miou", scores["accuracy"])):
                        save_weights("best.safetensors", model, info, state, world)
            state.close_epoch()
            if scores or state.finished:
                save_checkpoint(info, checkpointed, state, world)
    return state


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
    shown: Objects,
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

        # Weighted by samples, accumulated passes and ranks add up to the gradient of one large batch.
        [samples] = world.sum([sum(len(part.names) for part in step.parts)])
        passes = []
        for part in step.parts:  # train.accumulate of them
            with gradient_sync(parallel, part.last):
                with torch.autocast(world.device.type, precision, enabled=precision != torch.float32):
                    terms = parallel(part.batch, state.clock.value(config.label_smoothing))
                scaler.scale(terms["loss"] * len(part.names) * world.size / max(samples, 1)).backward()
            passes.append(terms)
        if config.train.debug_gradients:
            name_unused_parameters(model)
        scaler.unscale_(optimizer)
        norm = clip_grad_norm_(model.parameters(), config.optim.clip)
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
            save_samples(whole_model(model, state.clock), shown, config, info.out, state.step, world)
            parallel.train()
        began = time.perf_counter()


def evaluate(
    model: Classifier, dataset: Objects, config: Config, world: World, poll: Callable[[], None] = lambda: None
) -> tuple[dict[str, Any], list[Outcome]]:
    """Scores over all ranks, and each object's outcome, in the data set's order."""
    outcomes = judge_all(model, dataset, config, world, poll)
    return {**scores_of(outcomes, dataset.catalogue.classes), "unreadable": len(dataset) - len(outcomes)}, outcomes


@torch.no_grad()
def judge_all(
    model: Classifier,
    dataset: Objects | Described,
    config: Config,
    world: World,
    poll: Callable[[], None] = lambda: None,
) -> list[Outcome]:
    texts = model.eval().text_embeddings()
    batches = EvaluationBatches(dataset, collate, config, world, poll)
    outcomes = [outcome for batch in batches for outcome in judge(model, batch, texts, config.eval.votes)]
    return sorted(world.concatenate(outcomes), key=lambda outcome: outcome.index)


def scores_of(outcomes: list[Outcome], classes: list[str]) -> dict[str, Any]:
    doubt = intervals(outcomes, partial(score, classes=classes), proportions(outcomes, classes))
    return {**score(outcomes, classes), "intervals": doubt}


@torch.no_grad()
def cache_frozen(
    train_set: Any, model: Classifier, info: RunInfo, autocast: torch.autocast, poll: Callable[[], None], world: World
) -> None:
    """Run the frozen networks once: the encoder on augmented copies of each object, or SigLIP on its rendered views."""
    config, source = info.config, objects.cache_source(train_set, info.config.align.views, info.config.align.view_size)
    compute: Callable[..., torch.Tensor]
    if isinstance(source, objects.AugmentedCopies):
        compute, key = model.eval().frozen_features, None if model.has_adapter else info.metadata["frozen_hash"]
    elif source is not None:
        compute, key = ImageTower(config.align.image_tower), config.align.image_tower
    else:
        return
    finder = model.backbone.encoder.centre_finder() if isinstance(source, objects.AugmentedCopies) else None
    batches = EvaluationBatches(source, partial(collate, find_centres=finder), config, world, poll, batch_size=16)
    objects.fill_cache(
        train_set, batches, autocast(compute), key and [key, str(autocast.fast_dtype)], world.concatenate
    )


def align(
    catalogue: Catalogue, start: Weights | None, config: Config, out: Path, checkpoint: Checkpoint | None, world: World
) -> None:
    """Train the encoder, and the own text tower with it, on class names, captions and rendered views."""
    views, preparer = config.align.views, build_preparer(config.model)
    items = catalogue.splits["train"] + catalogue.splits["unlabelled"] * (views > 0)
    training = Objects(catalogue, items, preparer, config.data.augment, config.seed)
    training.use_captions(config.data.describe)
    training.views = {} if views else None
    torch.manual_seed(config.seed)
    texts = [DESCRIPTIVE_WORDS, *itertools.chain(*catalogue.captions.values())]
    model, metadata = build_aligner(config, catalogue.classes, texts)
    if start and not checkpoint:
        warm_start(model, for_classes(start, catalogue.classes), config.warm_start)
    log.info(f"aligning {config.model.encoder.name} with the text tower {config.model.text.name}")
    fit(
        model, training, Objects(catalogue, catalogue.splits["val"], preparer), metadata, config, out, checkpoint, world
    )


def tune(
    catalogue: Catalogue, start: Weights, config: Config, out: Path, checkpoint: Checkpoint | None, world: World
) -> None:
    """Tune prompts, with an adapter or a part head, or a probe, or everything, on the backbone in `start`."""
    parts = config.task == "parts"
    torch.manual_seed(config.seed)
    metadata: dict[str, Any] = catalogue.part_metadata() if parts else {}
    model = build_tunable(config, catalogue.classes, metadata, start, None if checkpoint else warm_start)
    backbone = model.backbone
    model.anchor_weight = config.prompt.anchor * len(catalogue.classes) / max(len(catalogue.splits["train"]), 1)
    frozen = backbone.state_dict(prefix="backbone.")
    about = {key: value for key, value in start.metadata.items() if key == "known_names"}
    about["text_tower"] = backbone.known
    metadata |= {**about, "frozen_hash": hash_tensors(frozen)}
    if not checkpoint:
        about |= {"task": "cls", "config": to_dict(config), "class_names": catalogue.classes, "data_up": catalogue.up}
        world.on_main(lambda: write_weights(out / FROZEN_FILE, frozen, about))

    preparer = build_preparer(config.model, world.device)
    training: Any = Objects(catalogue, catalogue.splits["train"], preparer, config.data.augment, config.seed, parts)
    if views := 0 if training.scheduled else model.views_that_fit(len(training), config.prompt):
        training = objects.CachedFeatures(training, views)
    log.info(f"tuning ({config.mode}) on {len(training)} objects of {len(catalogue.classes)} classes")
    validation = Objects(catalogue, catalogue.splits["val"], preparer, parts=parts)
    state = fit(model, training, validation, metadata, config, out, checkpoint, world)
    if parts:
        return
    validated, calibrated = len(validation) * (config.eval.mode != "none"), False
    with warn_if_nothing_readable():
        if config.trust.calibrate and validated < catalogues.FEW:
            log.warning(f"probabilities are not calibrated: that takes {catalogues.FEW} val objects and an eval.mode")
        elif config.trust.calibrate:
            with StopSignals(config.train.time_limit, state, world, at_once=True) as stop:
                calibrated = calibrate(read_weights(out, "cls"), validation, config, world, stop.poll)
        if validated and (calibrated or world.on_main(lambda: results.lacks_baselines(out / "eval.json"))):
            assess(read_weights(out, "cls"), replace(config, data=replace(config.data, split="val")), out, world)


def calibrate(weights: Weights, validation: Objects, config: Config, world: World, poll: Callable[[], None]) -> bool:
    """Add to the weights file how far its answers can be trusted. False if it says so already."""
    if weights.metadata.get("trust", {}).get("config") == to_dict(config.trust):
        return False
    log.info("describing the objects for calibration" + ", with rendered views" * bool(config.trust.views))
    model = restore(to_dict(config), weights.tensors, weights.metadata, weights.path.parent).to(world.device)
    describer, scans = describer_for(config.trust, world.device), config.data.augment.scans > 0
    some = Objects(validation.catalogue, validation.catalogue.some("train"), validation.preparer)
    train = judge_all(model, Described(some, describer, scans, True), replace(config, eval=EvalConfig()), world, poll)
    val = judge_all(model, Described(validation, describer, scans), config, world, poll)
    trust = partial(Trust.fit, train, val, config.trust, validation.catalogue.classes)
    world.on_main(lambda: write_weights(weights.path, *trust().added_to(weights)))
    return True


def train(config: Config, out: Path, weights: Path | None, overrides: list[str], world: World) -> None:
    with open_run(out, "cls", world) as checkpoint:
        for_alignment, for_tuning = catalogues.open_for_training(
            config.data, config.task, config.eval.mode != "none", find_strays
        )
        weights = starting_weights(out, weights, bool(checkpoint), world)
        start = choose_backbone(config, out, bool(checkpoint), weights, overrides, world)
        if config.task == "align" or (config.mode == "zero_shot" and not weights and not start):
            return align(for_alignment, start, config, out, checkpoint, world)
        if config.mode == "zero_shot":
            raise UserError("mode=zero_shot has nothing to train here; use the eval or predict stage")
        if start is None:
            if not world.on_main((out / "align" / "checkpoints").exists):  # so that `--out` alone resumes this stage
                world.on_main(lambda: write_config(out, to_dict(config)))
            with open_run(out / "align", "cls", world) as aligned:
                align(
                    for_alignment, None, alignment_config(config, for_alignment, world), out / "align", aligned, world
                )
            start = read_weights(out / "align", "cls")
            log_to_file(out / "log.txt")
        tune(for_tuning, start, config, out, checkpoint, world)


def train_each(config: Config, out: Path, weights: Path | None, overrides: list[str], world: World) -> list[Assessment]:
    """A run in a sub-folder for each draw of the training objects, or for each fold."""
    data, done = config.data, []
    with open_run(out, "cls", world):
        if world.on_main(lambda: any([*out.glob("checkpoints"), *out.glob("*-*/checkpoints")])):
            starting_weights(out, weights, True, world)  # refuses others than it began with
        weights = starting_weights(out, weights, False, world)
        world.on_main(lambda: None if (out / "config.yaml").exists() else write_config(out, to_dict(config)))
        for name, own_data in data.repeats().items():
            train(own := replace(config, data=own_data), out / name, weights, overrides, world)
            if not world.on_main((out / "checkpoints").exists):  # the first run has accepted these settings
                world.on_main(lambda: write_config(out, to_dict(config)))
            done.append(assess(read_weights(out / name, "cls"), own, out / name, world))
            held_out = data.holdout or (data.builtin_holdout and not data.path)
            if held_out and not weights and (out / name / "align").exists():
                weights = out / name / "align"  # it saw none of the classes that are drawn from
        log_to_file(out / "log.txt")
    return done


def train_draws(config: Config, out: Path, weights: Path | None, overrides: list[str], world: World) -> None:
    draws = [draw.scores for draw in train_each(config, out, weights, overrides, world)]
    summary = summarise_draws(draws) | {"intervals": across_draws([scores["intervals"] for scores in draws])}
    write_evaluation(out, summary | what_was_scored(config, out), config.data.split, world)


def cross_validate(config: Config, out: Path, args: Namespace, world: World) -> None:
    """Score every object by a model that has not seen it, then train the one to keep."""
    outputs = Outputs(out, "cls", world, args.overwrite)
    outputs.claim([out / "suspects.csv"])
    earlier = read_weights(args.weights, "cls", foreign=True).metadata if args.weights and args.weights.exists() else {}
    if earlier and earlier["config"]["data"]["path"] == config.data.path and not config.data.holdout:
        log.warning(f"{args.weights} has learned these labels, so the folds will score too well and miss wrong ones")
    folds = train_each(config, out, args.weights, args.overrides, world)
    train(config, out, args.weights, args.overrides, world)
    (pooled, counts), catalogue = pool_folds(folds), folds[0].dataset.catalogue
    scores = compare(pooled, catalogue.classes) | counts
    if world.is_main:
        for table in results.score_tables(scores, catalogue.classes):
            save_table(out, *table)
        judged = [(fold.dataset.items[one.index], one, suspicion(one)) for fold in folds for one in fold.outcomes[""]]
        with outputs.writing(out / "suspects.csv"):
            save_gallery(
                out, "3-mistakes", "Labels most likely wrong (suspects.csv)", results.suspects(out, catalogue, judged)
            )
    write_evaluation(out, scores | what_was_scored(config, out), "all, by cross-validation", world)


def choose_backbone(
    config: Config, out: Path, resuming: bool, weights: Path | None, overrides: list[str], world: World
) -> Weights | None:
    """The weights to start from, if any. Also settles `config.model`, the same way on a first start and a resume."""
    start = None
    if resuming and (out / FROZEN_FILE).exists():
        start = read_weights(out / FROZEN_FILE, "cls")
    elif weights:
        start = read_start(weights, config)
    elif tensors := pretrained_tensors(config):
        start = Weights(Path(config.model.text.name), tensors)
    if start and start.metadata:
        stored = start.config["model"]
        if weights and not (config.warm_start.ignore or config.warm_start.remap):
            own = [override for override in overrides if override.startswith("model.")]
            config.model = from_dict(Config, apply_overrides({"model": stored}, own)).model
        if config.model.text.fallback and stored["text"]["name"] == "own":
            config.model.text.name = "own"
        if (
            resuming
            and config.task != "align"
            and (changed := differences(to_dict(from_dict(ModelConfig, stored)), to_dict(config.model)))
        ):
            raise UserError(f"{out} holds a run with another model ({'; '.join(changed)}); use another --out")
    elif config.model.text.fallback and config.model.text.name != "own":
        try:
            world.together(lambda: HubTower(config.model.text) and None)
        except UserError as error:
            log.warning(f"training a small text tower in place of a pretrained one: {error}")
            config.model.text.name = "own"
    return start


def read_start(path: Path, config: Config) -> Weights:
    """A run with its frozen part, or another program's checkpoint in our names."""
    weights = read_weights(path, "cls", foreign=True)
    if not weights.metadata:
        return replace(weights, tensors=from_ulip(weights.tensors, config.model, weights.path))
    return replace(weights, tensors=frozen_tensors(weights.path.parent, weights.metadata) | weights.tensors)


def evaluate_weights(weights: Weights, config: Config, out: Path, world: World) -> dict[str, Any]:
    return assess(weights, config, out, world).scores


def assess(weights: Weights, config: Config, out: Path, world: World) -> Assessment:
    """Score `data.split` beside the baselines, and write eval.json and the report."""
    settings, metadata, folder = to_dict(config), weights.metadata, weights.path.parent
    model = restore(settings, weights.tensors, metadata, folder).to(world.device)
    parts, tuned = isinstance(model, PartSegmenter), model.mode != "zero_shot"
    catalogue, items = catalogues.open_for_scoring(config.data, metadata if tuned else None, find_strays)
    model = model if tuned else Classifier(model.backbone, catalogue.classes, "zero_shot").to(world.device)
    trust = Trust.restore(weights.tensors, metadata) if tuned else None
    dataset = Objects(
        catalogue, items, build_preparer(config.model, world.device), parts=parts, scan_views=config.eval.scan_views
    )
    described = Described(dataset, describer_for(trust.needs if trust else None, world.device))
    outcomes = judge_all(model, dataset if parts else described, config, world)
    rivals = {"": outcomes}
    if not parts:
        train, train_set = [], Described(Objects(catalogue, catalogue.some("train"), None), Describer())
        with warn_if_nothing_readable("there is no probe on simple features"):
            train = objects.features_of(EvaluationBatches(train_set, collate, config, world), world.concatenate)
        rivals = with_rivals(outcomes, trust, config.predict.min_probability, train)
    if tuned and not parts and "frozen_hash" in metadata:  # a packed file no longer holds the untuned model
        try:
            before = restore({**settings, "mode": "zero_shot"}, {}, metadata, folder).to(world.device)
            rivals["zero_shot_"] = judge_all(before, dataset, config, world)
        except UserError as error:
            log.warning(f"no zero-shot baseline: {error}")
    scores = compare(rivals, catalogue.classes) | {"unreadable": len(dataset) - len(outcomes)}
    if world.is_main:
        report(out, model, dataset, scores, rivals[""])
    write_evaluation(
        out,
        scores | what_was_scored(config, weights.path),
        config.data.split,
        world,
    )
    return Assessment(scores, rivals, dataset)


def compare(rivals: dict[str, list[Outcome]], classes: list[str]) -> dict[str, Any]:
    scores = scores_of(rivals[""], classes)
    for prefix in filter(None, rivals):
        entry = scores["intervals"][f"{prefix}accuracy"] = proportion([not one.wrong for one in rivals[prefix]])
        scores[f"{prefix}accuracy"] = entry["value"]
    return scores


def report(out: Path, model: Classifier, dataset: Objects, scores: dict[str, Any], outcomes: list[Outcome]) -> None:
    """The sections of report.html: scores beside baselines, the confusion matrix, the worst mistakes, the prompt."""
    for table in results.score_tables(scores, dataset.catalogue.classes):
        save_table(out, *table)
    save_gallery(out, "3-mistakes", "Worst mistakes", results.worst_mistakes(out / "samples", dataset, outcomes))
    if model.prompts is not None and model.backbone.tower is not None:
        words = model.prompts.nearest_words(model.backbone.text)
        lines = [(i, ", ".join(f"{word} ({distance:.2f})" for word, distance in row)) for i, row in enumerate(words)]
        save_table(out, "5-words", "Nearest words to each learned token", ["token", "words (distance)"], lines)
        write_json(out / "samples" / "nearest_words.json", words)


@torch.no_grad()
def save_samples(model: Classifier, dataset: Objects, config: Config, out: Path, step: int, world: World) -> None:
    """A few training objects as the model names them now."""
    texts, shown = model.eval().text_embeddings(), []
    for sample in (
        results.some_labelled(dataset, world.rank, world.size) if world.rank < config.train.sample_ranks else ()
    ):
        shown += results.pictures(dataset, *judge(model, to_device(collate([sample]), world.device), texts, 1))
    results.save_pictures(out / "samples", f"step-{step:08d}-rank-{world.rank}", shown)


def predict(
    weights: Weights, config: Config, files: list[Path], out: Path, world: World, overwrite: bool = False
) -> int:
    predictor = Predictor(to_dict(config), weights.tensors, weights.metadata, world.device, weights.path.parent)
    outputs, parts = Outputs(out, "cls", world, overwrite), bool(predictor.part_table)
    tables = [out / "predictions.csv", out / "parts.csv"][: 1 + parts]
    outputs.claim(tables + [out / f"{stem}.ply" for stem in unique_stems(files) if parts], files)

    def name(path: Path, stem: str) -> dict[str, Any]:
        own_points, (points, normals, colors) = predictions.read_object(
            path, config.data.read, predictor.pool, not parts
        )
        result = predictor.predict(points, normals, onto=own_points, colors=colors)
        if result["dropped"]:
            log.warning(f"{path}: {result['dropped']:,} stray points or rows of zeros were left out")
        if parts:
            with outputs.writing(target := out / f"{stem}.ply"):
                predictions.write_parts(target, own_points, result.pop("parts"), result.pop("labels"))
        return result | {
            "file": path,
            "by_axis": path in files[:32] and predictor.confidence_by_up_axis(points, normals),
        }

    def finish(named: list[dict[str, Any]]) -> None:
        with outputs.writing(*tables):
            predictions.write_tables(
                tables, named, labelling_order(named) if named and not parts else None, predictor.part_table
            )
        if warning := predictor.doubt_up_axis([result["by_axis"] for result in named if result["by_axis"]]):
            log.warning(warning)
        log.info(f"wrote {tables[0]} for {len(named)} of {len(files)} files")

    return for_each_input(files, world, name, finish)[1]


def main(args: Namespace) -> int:
    out, weights = out_folder(args), None
    if args.stage in ("eval", "predict") and not args.keys and (args.weights or not args.config):
        weights = read_weights(args.weights, "cls", foreign=bool(args.config))
    config = resolve_config(Config, args, weights.metadata.get("config") if weights else None)
    if isinstance(config.predict.classes, str):
        config.predict.classes = predictions.class_list(config.predict.classes)
    if args.stage == "inspect":
        files = list_inputs(args.input, lambda folder: io.find_files(folder, catalogues.SUFFIXES)) if args.input else []
        status = print_lines(io.describe(path, config.data.read) for path in files)
        if args.data or not args.input:
            print_lines([catalogues.summarize(catalogues.open_catalogue(config.data, config.task == "parts"))])
        return status
    world = find_world(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if world.size > 1:  # under torchrun or srun
        backend = "nccl" if world.device.type == "cuda" else "gloo"
        dist.init_process_group(
            backend, store=meet_ranks(world), rank=world.rank, world_size=world.size, timeout=TIMEOUT
        )
        world.connect()
    if args.stage == "train":
        if config.data.folds and config.data.fold is None:
            require(config.task == "cls", "task", config.task, "cls with data.folds")
            cross_validate(config, out, args, world)
        else:
            (train_draws if config.data.draws > 1 else train)(config, out, args.weights, args.overrides, world)
        return 0
    if weights is None:
        tensors = pretrained_tensors(config)
        weights = Weights(Path(config.model.text.name), tensors) if tensors else read_weights(None)
    elif weights.metadata.get("task") != "cls":  # ULIP's checkpoint, described by --config
        weights = read_start(weights.path, config)
    else:
        own = [override for override in args.overrides if override.startswith(("model.", "prompt."))]
        stored = from_dict(Config, apply_overrides(weights.config, own))
        config.model, config.prompt = stored.model, stored.prompt
    if args.stage == "predict":
        inputs = Outputs(out, "cls", world).without_results
        files = list_inputs(args.input, lambda folder: inputs(io.find_files(folder, catalogues.SUFFIXES)))
        return predict(weights, config, files, out, world, args.overwrite)
    with Outputs(out, "cls", world, args.overwrite).evaluating():
        evaluate_weights(weights, config, out, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="model.points, model.encoder.groups or prompt.cache_gb")
