"""Find and label every object in a scanned scene (SSTNet).

python train_seg.py                                                 built-in rooms, a few minutes
python train_seg.py inspect --data scans
torchrun --nproc_per_node 2 train_seg.py --config seg/small --data scans --out runs/s
python train_seg.py --config seg/simulated --data meshes            no labelled scan is needed
python train_seg.py eval --weights runs/s
python train_seg.py predict --weights runs/s --input room.ply survey.las --out out
"""

from tercet.common.config.cli import out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("seg", __doc__)  # answers --help before torch is imported

import glob
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import chain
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
from tercet.common.config import to_dict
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
from tercet.common.intervals import intervals
from tercet.common.loader import Steps, loader_options
from tercet.common.logs import MetricsWriter, log
from tercet.common.meters import AverageMeter, ProgressMeter, peak_memory_gb
from tercet.common.optim import OptimConfig, build_optimizer, choose_precision, clip_grad_norm_, lr_array
from tercet.common.outputs import Outputs
from tercet.common.parallel import gradient_sync, shard_and_compile, whole_model
from tercet.common.report import View, save_gallery, save_table
from tercet.common.run_folder import open_metrics, open_run, starting_weights
from tercet.common.sampler import ResumableSampler, StepSampler, seed_torch
from tercet.common.state import TrainState
from tercet.common.warm_start import WarmStartConfig, warm_start
from tercet.common.weights import Weights, read_weights
from tercet.datasets.io import describe, find_files
from tercet.datasets.seg import scannet
from tercet.datasets.seg.augment import STRENGTHS, AugmentConfig
from tercet.datasets.seg.dataset import TrainingScenes, WholeScenes, open_source
from tercet.datasets.seg.folder import SUFFIXES
from tercet.datasets.seg.predictions import find_predictions, read_prediction, read_scan, write_prediction, write_sample
from tercet.datasets.seg.results import score_tables, write_objects, write_scenes, write_table
from tercet.datasets.seg.scene import ClassList, DataConfig, Entry, Scene, Source
from tercet.datasets.seg.survey import readable_scenes, some_scenes, survey
from tercet.models.seg.batch import collate
from tercet.models.seg.calibration import UNCALIBRATED, apply_calibration, fit_calibration
from tercet.models.seg.config import (
    EvalConfig,
    GroupingConfig,
    LossConfig,
    ModelConfig,
    PredictConfig,
    SuperpointConfig,
    TileConfig,
)
from tercet.models.seg.metrics import Overlaps, badness, count_scores, judge, scan_scores, summarise
from tercet.models.seg.mismatch import leaning_floor, measure_scene
from tercet.models.seg.network import STAGES, SSTNet
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.references import cluster_classes
from tercet.models.seg.released import is_released, translate_released
from tercet.models.seg.segmentation import COLUMNS
from tercet.models.seg.segmenter import Segmenter
from tercet.models.seg.sparse.norm import synchronise_norms
from tercet.models.seg.sparse.probe import choose_backend
from tercet.models.seg.sparse.unet import ResidualBlock, use_backend
from tercet.models.seg.survey import describe_scenes

FREE_TO_CHANGE = ("backend", "checkpointing", "fusion_epochs", "score_epochs", "stage_shares", "queries")  # on a resume
SHOWN, SURVEYED = 6, 20  # by `inspect`: scenes that are written to --out, and simulated ones of a split that are read
BASELINE = "baseline: connected pieces of each predicted class"


@dataclass
class Config:
    seed: int = 0  # of the weights, the data order and the augmentation
    data: DataConfig = field(default_factory=DataConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    superpoints: SuperpointConfig = field(default_factory=SuperpointConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    group: GroupingConfig = field(default_factory=GroupingConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    tile: TileConfig = field(default_factory=TileConfig)
    predict: PredictConfig = field(default_factory=PredictConfig)
    log: LogConfig = field(default_factory=LogConfig)

    def __post_init__(self) -> None:
        for name in asdict(self.loss).keys() - {"score_ramp"}:
            check_schedule(f"loss.{name}", getattr(self.loss, name))
        for name in STRENGTHS:
            check_schedule(f"augment.{name}", getattr(self.augment, name))


def train(args: Namespace, config: Config, world: World) -> None:
    out = out_folder(args)
    with open_run(out, "seg", world) as checkpoint:
        source = open_data(config, world)
        trained_on = derive_lengths(config, source, world)
        torch.manual_seed(config.seed)
        model = SSTNet(config.model, config.group, source.classes.stuff)
        if (start := starting_weights(out, args.weights, bool(checkpoint), world)) and not checkpoint:
            weights = read_weights(start, None if config.warm_start.remap else "seg", foreign=True)
            warm_start(model, translated(weights), config.warm_start)
            model.stage.zero_()
            model.calibration.copy_(torch.tensor(UNCALIBRATED))
        use_backend(model, world.on_main(lambda: choose_backend(config.model.backend, world.device)))
        if world.size > 1:
            synchronise_norms(model, world.all_reduce)
        fit(model, source, trained_on, config, out, checkpoint, world)


def fit(
    model: SSTNet,
    source: Source,
    trained_on: dict[str, Any],
    config: Config,
    out: Path,
    checkpoint: Checkpoint | None,
    world: World,
) -> None:
    """From the first step, or the last checkpoint, to the end."""
    train_set, val_set = training_scenes(config, source), WholeScenes(source.splits["val"])
    shares = train_set.weights(config.data.simulate.share)
    sampler = ResumableSampler(train_set, world, config.train.batch_size, config.train.accumulate, config.seed, shares)
    state = TrainState(config.train, len(train_set), sampler.samples_per_step)
    options = loader_options(world.workers(config.data.workers), world.device)
    loader = DataLoader(Steps(train_set, collate), sampler=StepSampler(sampler, state), **options)

    shard_and_compile(model.to(world.device), (ResidualBlock,), config.train, world)
    parallel: nn.Module = model
    if world.size > 1 and not config.train.shard:
        # The later stages' heads wait for their turn, and a scene may hold no object.
        parallel = DistributedDataParallel(model, find_unused_parameters=True, gradient_as_bucket_view=True)
        parallel.broadcast_buffers = False  # they start equal, and no training pass reads one that drifts
    optimizer = build_optimizer(model, config.optim)
    precision = choose_precision(config.train, world.device)
    scaler = torch.amp.GradScaler(world.device.type, enabled=precision == torch.float16)
    lr_schedule, progress = lr_array(config.optim, state.total_steps, state.steps_per_epoch), ProgressMeter(world)

    shape = {key: value for key, value in asdict(config.model).items() if key not in FREE_TO_CHANGE}
    identity = {"model": shape, "superpoints": asdict(config.superpoints), "data": train_set.fingerprint()}
    metadata = {"class_names": source.classes.names, "classes": source.classes._asdict(), "trained_on": trained_on}
    info = RunInfo(out, "seg", config, identity, metadata)
    checkpointed = {"model": model, "optimizer": optimizer, "scaler": scaler, "meters": progress}
    load_checkpoint(checkpoint, info, checkpointed, state, world)

    metrics, stop = open_metrics(out, config, state, world), StopSignals(config.train.time_limit, state, world)
    with closing(metrics), closing(progress), stop, save_before_stopping(info, checkpointed, state, world):
        progress.begin(state.schedule_step, state.total_steps)
        while not state.finished:
            sampler.set_epoch(state.epoch)
            train_one_epoch(loader, parallel, checkpointed, precision, lr_schedule, state, info, metrics, stop, source)
            scores = None
            if state.evaluation_due and config.eval.mode != "none" and len(val_set):
                with warn_if_nothing_readable():
                    segmenter = Segmenter(whole_model(model, state.clock), config.superpoints, config.tile)
                    segmenter.turns = segmenter.turns if state.at_end else 1
                    fitted = model.calibration if config.model.calibrated else None
                    scores = evaluate(segmenter, val_set, source.classes, config, world, out, stop.poll, fitted)
                    del scores["scans"]
                    write_validation(scores, info, state, metrics, world)
                    # A later stage always wins: before the last, a stand-in does what is still untrained.
                    if state.beats_best(3 * int(model.stage) + float(np.nansum([scores["ap"], scores["miou"]]))):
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
    shown: Source,
) -> None:
    model, optimizer, scaler, progress = (checkpointed[name] for name in ("model", "optimizer", "scaler", "meters"))
    config, world = info.config, progress.world
    guard, data_time, step_time = NonFiniteGuard(model, state, world), AverageMeter(), AverageMeter()
    progress.meters |= {"data_time": data_time, "step_time": step_time}
    stage_starts = config.model.stage_starts(state.total_steps, state.steps_per_epoch)
    parallel.train()
    began, reached = time.perf_counter(), int(model.stage)
    for step in loader:
        step.to(world.device)
        data_time.update(time.perf_counter() - began)
        state.clock, lr = step.clock, float(lr_schedule[state.schedule_step])
        for group in optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        seed_torch(world.device, config.seed, state.step, world.rank)
        update_step(state.clock, model, loader.dataset)

        stage = sum(state.schedule_step >= start for start in stage_starts)
        if stage > reached and model.finds_objects:
            if state.step:
                save_weights(f"after-{STAGES[reached]}.safetensors", model, info, state, world)
                log.info(f"stage '{STAGES[stage]}' starts after step {state.step}")
            model.stage.fill_(reached := stage)

        passes = []
        for part in step.parts:  # train.accumulate of them
            with gradient_sync(parallel, part.last):
                with torch.autocast(world.device.type, precision, enabled=precision != torch.float32):
                    losses = parallel(part.batch, config.loss.score_ramp)
                weighted = [state.clock.value(getattr(config.loss, name)) * loss for name, loss in losses.items()]
                terms = {"loss": torch.stack(weighted).sum(), **{f"loss_{name}": loss for name, loss in losses.items()}}
                scaler.scale(terms["loss"] / len(step.parts) * part.weight).backward()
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
                progress.update(terms, part.weight)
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
            save_sample(whole_model(model, state.clock), shown, config, info.out, state.step, world)
            parallel.train()
        began = time.perf_counter()


def save_sample(model: SSTNet, source: Source, config: Config, out: Path, step: int, world: World) -> None:
    if world.rank < config.train.sample_ranks:
        entries = source.splits["val"] or source.splits["train"]
        scene = next(some_scenes(entries[world.rank % len(entries) :] + entries, len(entries)))
        segmenter = Segmenter(model, config.superpoints, config.tile)
        found = segmenter.segment(scene.points, scene.colors, scene.faces, scene.superpoints)
        write_sample(out / "samples" / f"step-{step:06d}-rank-{world.rank}", scene, found.masks, source.classes)


def evaluate(
    predictions: Segmenter | dict[str, Path],
    dataset: WholeScenes,
    classes: ClassList,
    config: Config,
    world: World,
    out: Path,
    poll: Callable[[], None] = lambda: None,
    calibration: torch.Tensor | None = None,
) -> dict[str, Any]:
    """Score a model, or prediction files by stem, on whole scenes. Also draws the report's tables and pictures.

    A `calibration` is fitted to these scenes, in place.
    """
    batches = EvaluationBatches(dataset, itemgetter(0), config, world, poll, batch_size=1)
    stems = unique_stems([Path(f"{entry.stem}.ply") for entry in dataset.entries])
    judged: dict[str, list[Any]] = {"prediction": [], BASELINE: []}
    worst: list[tuple[Any, ...]] = []
    for index, scene in batches:
        if isinstance(predictions, Segmenter):
            inputs = scene.points, scene.colors, scene.faces, scene.superpoints
            masks = (found := predictions.segment(*inputs, raw=calibration is not None)).masks
            if config.eval.submission:
                files = (out / "submission", stems[index], classes.ids)
                scannet.write_submission(*files, found.labels, found.instances, found.scores)
        else:
            masks = read_prediction(predictions[stems[index]], len(scene.points), classes)
        baseline = cluster_classes(scene.points, masks[0], classes.stuff, config.model.lengths[0]).masks
        for method, result in ((BASELINE, baseline), ("prediction", masks)):
            judged[method].append((index, overlaps := judge(result, scene.labels, scene.instances, len(classes.names))))
        worst = sorted([*worst, (badness(scan_scores(overlaps)), index, scene, masks)])[: config.eval.samples]

    scenes = {name: gather_in_order(own, world) for name, own in judged.items()}
    if calibration is not None:
        calibration.copy_(torch.tensor(fit_calibration(scenes["prediction"])))
        scenes["prediction"] = [
            apply_calibration(one, calibration.tolist(), config.group) for one in scenes["prediction"]
        ]
    names = gather_in_order([(index, dataset.name(index)) for index, _ in judged[BASELINE]], world)
    scans = [{"file": name, **scan_scores(one)} for name, one in zip(names, scenes["prediction"], strict=True)]
    gallery = draw_worst(worst, dataset, classes, config, world, out)

    def score(some: list[Overlaps]) -> dict[str, Any]:
        return summarise(some, classes.names, classes.stuff, config.eval.min_points) | count_scores(some)

    doubt, floor = {name: intervals(some, score) for name, some in scenes.items()}, score(scenes[BASELINE])
    scores, own = score(scenes["prediction"]), doubt["prediction"]
    if world.is_main:
        for table in score_tables(doubt, classes, sorted(scans, key=badness)):
            save_table(out, *table)
        save_gallery(out, "3-scenes", "The worst scans, by class and by object", gallery)
    own |= {f"baseline_{key}": entry for key, entry in doubt[BASELINE].items() if key in ("ap", "ap50")}
    scores |= {"baseline_ap": floor["ap"], "baseline_ap50": floor["ap50"]}
    return scores | {"unreadable": batches.unreadable, "intervals": own, "scans": scans}


def draw_worst(
    worst: list[tuple[Any, ...]], dataset: WholeScenes, classes: ClassList, config: Config, world: World, out: Path
) -> list[list[View]]:
    """Each rank brings its own worst scenes, and draws those that are the worst of all."""
    shown = [index for _, index in sorted(world.concatenate([row[:2] for row in worst]))[: config.eval.samples]]
    pictures = []
    for _, index, scene, masks in (row for row in worst if row[1] in shown):
        views = write_sample(out / "samples" / f"scene-{shown.index(index)}", scene, masks, classes)
        row = [View(f"{dataset.name(index)}: {text}", xyz, colors=rgb, up="z") for text, xyz, rgb in views]
        pictures.append((shown.index(index), row))
    return gather_in_order(pictures, world)


def gather_in_order(numbered: list[tuple[int, Any]], world: World) -> list[Any]:
    by_index = dict(world.concatenate(numbered))
    return [by_index[index] for index in sorted(by_index)]


def evaluate_stage(args: Namespace, config: Config, weights: Weights | None, world: World) -> None:
    predictions: Predictor | dict[str, Path]
    if weights is None:
        predictions, source = find_predictions(args.input), open_data(config, world)
    else:
        predictions = Predictor(to_dict(config), weights.tensors, weights.metadata, world.device)
        source = open_data(config, world, ClassList(*predictions.classes))
    entries, out = source.entries(config.data.split), out_folder(args)
    if not entries:
        counts = ", ".join(f"{len(found)} in {split}" for split, found in source.splits.items())
        raise UserError(f"{config.data.path}: has no scene in {config.data.split} ({counts}); try data.split=all")
    if isinstance(predictions, dict):
        stems = unique_stems([Path(f"{entry.stem}.ply") for entry in entries])
        if missing := [stem for stem in stems if stem not in predictions]:
            raise UserError(f"--input has no prediction for {len(missing)} scenes ({', '.join(missing[:5])}); add them")
        config.model.voxel_size = config.model.object_size = None
        derive_lengths(config, source, world, entries)  # for the baseline
    outputs = Outputs(out, "seg", world, args.overwrite)
    outputs.claim([table := out / "eval.csv"])
    scores = evaluate(predictions, WholeScenes(entries), source.classes, config, world, out)
    scans = scores.pop("scans")
    if world.is_main:
        with outputs.writing(table):
            write_table(table, list(scans[0]), scans)
    scores |= what_was_scored(config, weights.path if weights else None, [] if weights else args.input)
    write_evaluation(out, scores, config.data.split, world)


def predict(args: Namespace, config: Config, weights: Weights, world: World) -> int:
    outputs = Outputs(out_folder(args), "seg", world, args.overwrite)
    files = list_inputs(args.input, lambda folder: outputs.without_results(find_scenes(folder)))

    def targets(path: Path, stem: str) -> list[Path]:
        copies = [path.suffix.lower()] if config.predict.las and path.suffix.lower() in (".las", ".laz") else []
        return [outputs.out / (stem + suffix) for suffix in (".ply", ".json", *copies)]

    stems, table = unique_stems(files), outputs.out / "objects.csv"
    earlier = {
        stem: sorted(outputs.out.glob(f"{glob.escape(stem)}/[0-9]*.ply")) for stem in stems if config.predict.split
    }
    outputs.claim([table, *chain(*map(targets, files, stems), *earlier.values())], files)
    predictor = Predictor(to_dict(config), weights.tensors, weights.metadata, world.device)

    def label_file(path: Path, stem: str) -> list[dict[str, Any]]:
        cloud, summary, *surveys = targets(path, stem)
        scan = read_scan(path, config.data.read)
        found = predictor.predict(scan.points, scan.colors, scan.faces, scan.fields.get("superpoint"), name=str(path))
        objects = found.objects(scan.points, predictor.classes)
        with outputs.writing(cloud, summary, *surveys):
            write_prediction(cloud, surveys, path, scan, found, predictor.classes.ids)
            write_json(summary, {"file": str(path), "points": len(scan.points), "objects": objects})
        if config.predict.split:
            with outputs.writing(*(pieces := [outputs.out / stem / f"{number}.ply" for number in range(len(objects))])):
                write_objects(pieces, earlier[stem], scan, found.split())
        log.info(f"{path} -> {cloud}: {len(objects)} objects in {len(scan.points):,} points")
        return [{"file": str(path), **row} for row in found.measurements()]

    def write_measurements(tables: list[list[dict[str, Any]]]) -> None:
        with outputs.writing(table):
            write_table(table, ["file", *COLUMNS], list(chain(*tables)))

    return for_each_input(files, world, label_file, write_measurements)[1]


def inspect(args: Namespace, config: Config, world: World) -> int:
    files = list_inputs(args.input, find_scenes) if args.input else []
    status = print_lines(describe(path, config.data.read) for path in files if world.is_main)
    if args.data or not args.input:
        print_lines([describe_data(config, world, args.out, args.overwrite)] * world.is_main)
    return status


def describe_data(config: Config, world: World, out: Path | None = None, overwrite: bool = False) -> dict[str, Any]:
    """Counts and problems, suitable lengths, and how well the superpoints follow the objects. `out` gets a few."""
    source = open_data(config, world)
    classes, entries, problems = source.classes, source.sample(SURVEYED), list(source.notes)
    if out is not None:
        outputs, shown = Outputs(out, "seg", world, overwrite), source.splits["train"][::-1][:SHOWN] or entries[:SHOWN]
        files = [out / f"scene-{number}{suffix}" for number in range(len(shown)) for suffix in (".ply", ".png")]
        outputs.claim(files)
        with outputs.writing(*files * world.is_main):
            write_scenes(files[::2] * world.is_main, readable_scenes(shown, []), classes)
    derive_lengths(config, source, world, source.splits["train"] or entries)
    scenes = readable_scenes(entries, problems)
    found = describe_scenes(scenes, classes, config.model.lengths, config.superpoints, config.eval.min_points, problems)
    counts = {split: len(some) for split, some in source.splits.items()}
    return {"layout": source.layout, "scenes": counts, **found, "problems": problems}


def open_data(config: Config, world: World, trained: ClassList | None = None) -> Source:
    source = world.on_main(lambda: open_source(config.data, trained))
    log.info(f"data: {source.layout}, " + ", ".join(f"{len(found)} {split}" for split, found in source.splits.items()))
    for note in source.notes:
        log.warning(note)
    return source


def derive_lengths(config: Config, source: Source, world: World, entries: list[Entry] | None = None) -> dict[str, Any]:
    """Fill in the settings that are left to the data. Returns what `predict` checks its inputs against."""

    def measure() -> tuple[dict[str, float], dict[str, Any]]:
        looks: list[dict[str, Any]] = []

        def noted(scene: Scene) -> Scene:
            looks.append({**measure_scene(scene.points), "colors": config.model.colors and scene.colors is not None})
            looks[-1]["leaning_floor"] = leaning_floor(scene.points)
            return scene

        lengths = survey(map(noted, some_scenes(entries or source.splits["train"])))
        return lengths, {key: float(np.median([look[key] for look in looks])) for key in looks[0]}

    derived, trained_on = world.on_main(measure)
    for section, key in ((config.model, "voxel_size"), (config.model, "object_size"), (config.augment, "paste_onto")):
        if getattr(section, key) is None:
            setattr(section, key, derived[key])
            log.info(f"derived from the data: {key} {derived[key]}")
    if config.augment.attached is None:
        config.augment.attached = derived["aloft"] > 0.6
        log.info(f"derived from the data: attached {config.augment.attached}")
    if not 1 / 8 < config.model.lengths[0] / derived["voxel_size"] < 8:
        log.warning(f"model.voxel_size is far from the {derived['voxel_size']} that suits this data; check data.scale")
    if trained_on["tallness"] > 1.5 and trained_on["leaning_floor"]:
        log.warning(f"the scenes are much taller than wide; if {config.data.up} is not their up axis, set data.up")
    return trained_on


def training_scenes(config: Config, source: Source) -> TrainingScenes:
    return TrainingScenes(source, config.data, config.augment, config.model, config.superpoints, config.seed)


def find_scenes(folder: Path) -> list[Path]:
    return find_files(folder, SUFFIXES)


def translated(weights: Weights) -> Weights:
    """SSTNet's own file as one of ours, with ScanNet's classes. Any other is returned as it is."""
    if not is_released(weights.tensors):
        return weights
    metadata = {"task": "seg", "config": None, "classes": scannet.CLASSES._asdict()}
    return Weights(weights.path, translate_released(weights.tensors), metadata)


def main(args: Namespace) -> int:
    weights = None
    if not args.keys and (args.stage == "predict" or (args.stage == "eval" and (args.weights or not args.input))):
        weights = translated(read_weights(args.weights))
        if weights.metadata.get("task") != "seg":
            read_weights(args.weights, "seg")  # says whose they are
        if weights.config is None:
            args.config = args.config or "seg/scannet"
    config = resolve_config(Config, args, weights.config if weights else None)
    world = find_world(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if world.size > 1:  # under torchrun or srun
        backend = "nccl" if world.device.type == "cuda" else "gloo"
        dist.init_process_group(
            backend, store=meet_ranks(world), rank=world.rank, world_size=world.size, timeout=TIMEOUT
        )
        world.connect()
    if args.stage == "train":
        train(args, config, world)
    elif args.stage == "eval":
        with Outputs(out_folder(args), "seg", world, args.overwrite).evaluating():
            evaluate_stage(args, config, weights, world)
    elif args.stage == "inspect":
        return inspect(args, config, world)
    elif weights is not None:
        return predict(args, config, weights, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="augment.crop_points or tile.points, or set model.checkpointing=true")
