"""Find and label every object in a scanned scene (SSTNet).

python train_seg.py                                                 built-in rooms, a few minutes
python train_seg.py inspect --data scans
torchrun --nproc_per_node 2 train_seg.py --config seg/small --data scans --out runs/s
python train_seg.py eval --weights runs/s
python train_seg.py predict --weights runs/s --input room.ply survey.las --out out
"""

from common.cli import out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("seg", __doc__)  # answers --help before torch is imported

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from common.config import require, to_dict
from common.distributed import World, init_distributed
from common.errors import UserError
from common.evaluation import EvaluationBatches, warn_if_nothing_readable, write_evaluation
from common.exits import run_script
from common.files import to_json, unique_stems, write_json
from common.inputs import for_each_input, list_inputs, refuse_overwriting
from common.loader import ResumableSampler
from common.logs import log
from common.optim import OptimConfig, build_optimizer, lr_array, set_lr
from common.parallel import gradient_sync, parallelize
from common.report import View, save_gallery, save_table
from common.run import Run
from common.schedules import check_schedule
from common.settings import LogConfig, TrainConfig
from common.warm_start import WarmStartConfig, warm_start
from common.weights import Weights, read_weights
from datasets.errors import DataError
from datasets.io import describe, find_files, read_geometry, write_cloud, write_las
from datasets.seg import scannet
from datasets.seg.augment import STRENGTHS, AugmentConfig
from datasets.seg.dataset import TrainingScenes, WholeScenes, open_source
from datasets.seg.folder import SUFFIXES
from datasets.seg.predictions import find_predictions, read_prediction, write_sample
from datasets.seg.scene import ClassList, DataConfig, Entry, Scene, Source
from datasets.seg.survey import some_scenes, survey
from models.seg.batch import collate, encode_scene
from models.seg.config import GroupingConfig, LossConfig, ModelConfig, SuperpointConfig, TileConfig
from models.seg.metrics import judge, summarise
from models.seg.network import STAGES, SSTNet
from models.seg.predictor import Predictor, Segmenter, measure_scene
from models.seg.references import best_possible, cluster_classes
from models.seg.released import is_released, translate_released
from models.seg.sparse.norm import synchronise_norms
from models.seg.sparse.probe import choose_backend
from models.seg.sparse.unet import ResidualBlock, use_backend
from models.seg.superpoints import prepare_scene

FREE_TO_CHANGE = ("backend", "checkpointing", "fusion_epochs", "score_epochs", "stage_shares")  # on a resume
BASELINE = "baseline: connected pieces of each predicted class"


@dataclass
class EvalConfig:
    mode: Literal["objects", "none"] = "objects"  # none turns evaluation off
    min_points: int = 100  # AP ignores true and predicted objects with fewer points, as ScanNet's does
    samples: int = 3  # scenes that are drawn in samples/ and in the report
    submission: bool = False  # also write ScanNet's submission files to <out>/submission

    def __post_init__(self) -> None:
        require(self.min_points > 0, "eval.min_points", self.min_points, "above 0")
        require(self.samples >= 0, "eval.samples", self.samples, "0 or more")


@dataclass
class PredictConfig:
    las: bool = True  # a LAS or LAZ input also comes back in its own format, with the new fields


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
    with Run(out_folder(args), "seg", config, world) as run:
        source = open_data(config, world)
        trained_on = derive_lengths(config, source, world)
        dataset, validation = training_scenes(config, source), WholeScenes(source.splits["val"])
        sampler = ResumableSampler(dataset, world, config.train.batch_size, config.train.accumulate, config.seed)

        torch.manual_seed(config.seed)
        model = SSTNet(config.model, config.group, source.classes.stuff)
        if (start := run.starting_weights(args.weights)) and not run.resuming:
            warm_start(model, translated(read_weights(start)), config.warm_start)
            model.stage.zero_()
        use_backend(model, world.on_main(lambda: choose_backend(config.model.backend, world.device)))
        if world.size > 1:
            synchronise_norms(model, world.all_reduce)
        parallel = parallelize(model.to(world.device), world, config.train, blocks=(ResidualBlock,))
        optimizer = build_optimizer(model, config.optim)

        shape = {key: value for key, value in asdict(config.model).items() if key not in FREE_TO_CHANGE}
        identity = {"model": shape, "superpoints": asdict(config.superpoints), "data": dataset.fingerprint()}
        metadata = {"class_names": source.classes.names, "classes": source.classes._asdict(), "trained_on": trained_on}
        run.start(model, optimizer, sampler, identity, metadata)
        rates = lr_array(config.optim, run.total_steps, sampler.steps_per_epoch)
        stage_starts = config.model.stage_starts(run.total_steps, sampler.steps_per_epoch)

        while not run.finished:
            train_one_epoch(run, model, parallel, rates, stage_starts, source)
            scores = merit = None
            if run.evaluation_due and len(validation):
                segmenter = Segmenter(run.whole_model(), config.superpoints, config.tile)
                with warn_if_nothing_readable():
                    scores = evaluate(segmenter, validation, source.classes, config, world, run.out, run.poll)
                    # A later stage always wins: before the last, objects come from a stand-in for what is untrained.
                    merit = 3 * int(model.stage) + float(np.nansum([scores["ap"], scores["miou"]]))
            run.end_epoch(scores, merit)


def train_one_epoch(
    run: Run, model: SSTNet, parallel: torch.nn.Module, rates: np.ndarray, stage_starts: tuple[int, ...], source: Source
) -> None:
    config = run.config
    for step in run.epoch_steps(collate):
        before, stage = int(model.stage), sum(run.schedule_step >= start for start in stage_starts)
        if stage > before and model.finds_objects:
            if run.progress.step:
                run.save_weights(f"after-{STAGES[before]}.safetensors")
            log.info(f"stage '{STAGES[stage]}' starts after step {run.progress.step}")
            model.stage.fill_(stage)
        if not model.training:
            parallel.train()
        lr = rates[run.schedule_step]
        set_lr(run.optimizer, lr)
        passes = []
        for part in step.parts:
            with gradient_sync(parallel, part.last):
                with run.precision.autocast():
                    terms = parallel(part.batch, config.loss.score_ramp)
                weighted = [run.clock.value(getattr(config.loss, name)) * term for name, term in terms.items()]
                loss = torch.stack(weighted).sum()
                run.guard.backward(loss / len(step.parts), part)
            passes.append(({"loss": loss, **{f"loss_{name}": term for name, term in terms.items()}}, part.weight))
        if run.optimizer_step():
            for values, weight in passes:
                run.meters.update(values, weight)
        run.end_step(lr)
        if run.samples_due:
            save_progress_sample(run, source)


def save_progress_sample(run: Run, source: Source) -> None:
    segmenter = Segmenter(run.whole_model(), run.config.superpoints, run.config.tile)
    if run.world.rank < run.config.train.sample_ranks:
        entries = source.splits["val"] or source.splits["train"]
        scene = next(some_scenes(entries[run.world.rank % len(entries) :] + entries, len(entries)))
        found = segmenter.segment(scene.points, scene.colors, scene.faces, scene.superpoints)
        name = f"step-{run.progress.step:06d}-rank-{run.world.rank}"
        write_sample(run.out / "samples" / name, scene, found.masks, source.classes)


def evaluate(
    predictions: Segmenter | dict[str, Path],
    dataset: WholeScenes,
    classes: ClassList,
    config: Config,
    world: World,
    out: Path,
    poll: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Score a model, or prediction files by stem, on whole scenes. Also draws the report's tables and pictures."""
    batches = EvaluationBatches(dataset, lambda scenes: scenes[0], config, world, poll, batch_size=1)
    shown = np.linspace(0, len(dataset) - 1, config.eval.samples).astype(int).tolist()
    stems = unique_stems([Path(f"{entry.stem}.ply") for entry in dataset.entries])
    judged: dict[str, list[Any]] = {"prediction": [], BASELINE: []}
    pictures = []
    for index, scene in batches:
        if isinstance(predictions, Segmenter):
            found = predictions.segment(scene.points, scene.colors, scene.faces, scene.superpoints)
            masks = found.masks
            if config.eval.submission:
                files = (out / "submission", stems[index], classes.ids)
                scannet.write_submission(*files, found.labels, found.instances, found.scores)
        else:
            masks = read_prediction(predictions[stems[index]], len(scene.points), classes)
        baseline = cluster_classes(scene.points, masks[0], classes.stuff, config.model.lengths[0]).masks
        for method, result in (("prediction", masks), (BASELINE, baseline)):
            judged[method].append((index, judge(result, scene.labels, scene.instances, len(classes.names))))
        if index in shown:
            views = write_sample(out / "samples" / f"scene-{shown.index(index)}", scene, masks, classes)
            row = [View(f"{dataset.name(index)}: {text}", xyz, colors=rgb, up="z") for text, xyz, rgb in views]
            pictures.append((index, row))

    results = {
        method: summarise(gather_in_order(scenes, world), classes.names, classes.stuff, config.eval.min_points)
        for method, scenes in judged.items()
    }
    scores, floor, gallery = results["prediction"], results[BASELINE], gather_in_order(pictures, world)
    if world.is_main:
        keys = ["ap", "ap50", "ap25", "coverage", "precision", "recall"]
        save_table(out, "1-scores", "Objects", ["", *keys], [[name, *map(s.get, keys)] for name, s in results.items()])
        rows = [[name, *map(values.get, ["iou", *keys])] for name, values in scores["per_class"].items()]
        save_table(out, "2-classes", "By class", ["class", "iou", *keys], rows)
        save_gallery(out, "3-scenes", "Scenes by class and by object", gallery)
    return {**scores, "baseline_ap": floor["ap"], "baseline_ap50": floor["ap50"], "unreadable": batches.unreadable}


def gather_in_order(numbered: list[tuple[int, Any]], world: World) -> list[Any]:
    by_index = dict(item for own in world.gather(numbered) for item in own)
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
    scores = evaluate(predictions, WholeScenes(entries), source.classes, config, world, out)
    write_evaluation(out, scores, config.data.split, world)


def predict(args: Namespace, config: Config, weights: Weights, world: World) -> int:
    files, out = list_inputs(args.input, find_scenes), out_folder(args)
    predictor = Predictor(to_dict(config), weights.tensors, weights.metadata, world.device)

    def label_file(path: Path, stem: str) -> None:
        copies = [path.suffix.lower()] if config.predict.las and path.suffix.lower() in (".las", ".laz") else []
        cloud, summary, *surveys = (refuse_overwriting(out / (stem + end), files) for end in (".ply", ".json", *copies))
        given = read_geometry(path, replace(config.data.read, label_field="ignore", instance_field="ignore"))
        given.refuse_flat(path, config.data.read)
        if given.dropped:
            log.warning(f"{path}: {given.dropped:,} rows without a position are left out")
        found = predictor.predict(
            given.points, given.colors, given.faces, given.fields.get("superpoint"), name=str(path)
        )
        labels, objects = np.array(predictor.classes.ids)[found.labels], found.objects(given.points, predictor.classes)
        fields = {"label": labels, "instance": found.instances, "score": found.point_scores}
        write_cloud(cloud, given.points, given.colors, fields)
        write_json(summary, {"file": str(path), "points": len(labels), "objects": objects})
        for target in surveys:
            write_las(target, path, fields)
        log.info(f"{cloud}: {len(objects)} objects in {len(labels):,} points")

    return for_each_input(files, world, label_file)[1]


def inspect(args: Namespace, config: Config, world: World) -> int:
    lines = [describe(path, config.data.read) for path in list_inputs(args.input, find_scenes)] if args.input else []
    if args.data or not args.input:
        lines.append(describe_data(config, world))
    for line in lines if world.is_main else []:
        print(to_json(line))
    return 2 if any("error" in line for line in lines) else 0


def describe_data(config: Config, world: World) -> dict[str, Any]:
    """Counts and problems, suitable lengths, and how well the superpoints follow the objects."""
    source = open_data(config, world)
    classes, entries = source.classes, source.entries("all")
    derive_lengths(config, source, world, source.splits["train"] or entries)
    prepare = partial(prepare_scene, config.model.lengths[0], config.superpoints)
    judged, purities, counts, problems = [], [], [], list(source.notes)
    for entry in entries:
        try:
            scene = entry.read()
        except DataError as error:
            problems.append(str(error))
            continue
        _, superpoints, inverse = prepare(scene.points, scene.colors, scene.faces, scene.superpoints)
        ceiling, purity = best_possible(superpoints[inverse], scene.labels, scene.instances)
        judged.append(judge(ceiling.masks, scene.labels, scene.instances, len(classes.names)))
        purities.append(purity)
        counts.append((len(scene.points), superpoints.max() + 1))
    best = summarise(judged, classes.names, classes.stuff, config.eval.min_points)
    points = np.sum([scene.confusion.sum(1) for scene in judged], axis=0)
    kinds, sizes = (
        np.concatenate(arrays) for arrays in zip(*((s.true_classes, s.true_sizes) for s in judged), strict=True)
    )
    objects = np.bincount(kinds, minlength=len(points))
    problems += [f"class '{name}' has no point" for name, count in zip(classes.names, points, strict=True) if not count]
    if small := (sizes < config.eval.min_points).sum():
        problems.append(f"AP ignores {small} of {len(sizes)} objects, which have fewer points than eval.min_points")
    rows = zip(*classes, points, objects, strict=True)
    return {
        "layout": source.layout,
        "scenes": {split: len(found) for split, found in source.splits.items()},
        "classes": [dict(zip(("name", "stuff", "label", "points", "objects"), row, strict=True)) for row in rows],
        **dict(zip(("median_points", "median_superpoints"), np.median(counts, axis=0), strict=True)),
        **dict(zip(("voxel_size", "object_size"), config.model.lengths, strict=True)),
        "superpoint_purity": np.mean(purities),
        **{f"best_{key}": best[key] for key in ("ap", "ap50", "miou")},
        "problems": problems,
    }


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
            return scene

        lengths = survey(map(noted, some_scenes(entries or source.splits["train"])))
        return lengths, {key: float(np.median([look[key] for look in looks])) for key in looks[0]}

    derived, trained_on = world.on_main(measure)
    for section, key in ((config.model, "voxel_size"), (config.model, "object_size"), (config.augment, "paste_onto")):
        if getattr(section, key) is None:
            setattr(section, key, derived[key])
            log.info(f"derived from the data: {key} {derived[key]}")
    if not 1 / 8 < config.model.lengths[0] / derived["voxel_size"] < 8:
        log.warning(f"model.voxel_size is far from the {derived['voxel_size']} that suits this data; check data.scale")
    if trained_on["tallness"] > 1.5:
        log.warning(f"the scenes are much taller than wide; if {config.data.up} is not their up axis, set data.up")
    return trained_on


def training_scenes(config: Config, source: Source) -> TrainingScenes:
    prepare = partial(prepare_scene, config.model.lengths[0], config.superpoints)
    settings = config.data, config.augment, config.model.lengths, config.seed
    return TrainingScenes(source, *settings, prepare, asdict(config.superpoints), partial(encode_scene, config.model))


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
    world = init_distributed(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if args.stage == "train":
        train(args, config, world)
    elif args.stage == "eval":
        evaluate_stage(args, config, weights, world)
    elif args.stage == "inspect":
        return inspect(args, config, world)
    elif weights is not None:
        return predict(args, config, weights, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="augment.crop_points or tile.points, or set model.checkpointing=true")
