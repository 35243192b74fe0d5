"""Name objects, or their parts, by tuning text prompts on a frozen point encoder (PPT, arXiv 2402.15823).

Without --weights, a run first aligns an encoder with the text tower, in <out>/align, and then tunes on it.

examples:
  python train_cls.py                                        built-in shapes, a few minutes
  python train_cls.py --config cls/small --data objects --out runs/c
  torchrun --nproc_per_node 2 train_cls.py --config cls/small --data objects --out runs/c
  python train_cls.py --weights runs/c/align --config cls/small --data others --out runs/few data.shots=4
  python train_cls.py eval --weights runs/c --data objects
  python train_cls.py predict --weights runs/c --input scan.ply --out out
"""

from common.cli import out_folder, parse_args, resolve_config

if __name__ == "__main__":
    ARGS = parse_args("cls", __doc__)

import itertools
import math
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from common.config import apply_overrides, differences, from_dict, require, to_dict
from common.distributed import World, init_distributed
from common.errors import UserError
from common.evaluation import EvaluationBatches, warn_if_nothing_readable, write_evaluation
from common.exits import run_script
from common.files import to_json, write_json
from common.inputs import for_each_input, list_inputs, refuse_overwriting
from common.loader import ResumableSampler, to_device
from common.logs import log, log_to_file
from common.optim import GroupConfig, OptimConfig, build_optimizer, lr_array, set_lr
from common.parallel import gradient_sync, parallelize
from common.report import View, save_gallery, save_table
from common.run import Run
from common.run_folder import write_config
from common.schedules import check_schedule
from common.settings import LogConfig, TrainConfig
from common.warm_start import WarmStartConfig, warm_start
from common.weights import Weights, read_weights, write_weights
from datasets.cls import objects
from datasets.cls.augment import DESCRIPTIVE_WORDS, STRENGTHS
from datasets.cls.catalogue import SUFFIXES, divide, doubt_up_axis, open_catalogue, summarize, without_fields
from datasets.cls.config import DataConfig
from datasets.cls.items import Catalogue, surface_cloud
from datasets.cls.objects import Objects, collate
from datasets.cls.results import pictures, save_pictures, score_tables
from datasets.errors import DataError
from datasets.io import describe, find_files, read_class_names, read_geometry, write_cloud, write_csv
from datasets.render import palette
from models.cls.align import Aligner
from models.cls.backbone import BLOCKS, Backbone
from models.cls.classifier import Classifier
from models.cls.config import AlignConfig, ModelConfig, PromptConfig
from models.cls.frozen import FROZEN_FILE, frozen_tensors, hash_tensors
from models.cls.hub import HubTower, ImageTower
from models.cls.metrics import Outcome, judge, score
from models.cls.parts import PartSegmenter
from models.cls.predictor import Predictor, restore
from models.cls.prepare import Preparer
from models.cls.ulip import from_ulip
from models.errors import ModelError


@dataclass
class EvalConfig:
    mode: Literal["score", "none"] = "score"  # none turns evaluation during training off
    votes: int = 1  # average over this many quarter turns of an object; 5 to 8 add their mirror images


@dataclass
class PredictConfig:
    top_k: int = 5  # classes listed for each file
    classes: list[str] | str | None = None  # names to choose among, trained or new: a list, or a file with one a line
    category: str | None = None  # for parts: the objects' class, if it is known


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

    def __post_init__(self) -> None:
        schedules = {f"data.augment.{key}": getattr(self.data.augment, key) for key in STRENGTHS}
        schedules |= {f"align.{key}": value for key, value in vars(self.align).items() if key.endswith("_weight")}
        for key, value in {**schedules, "label_smoothing": self.label_smoothing}.items():
            check_schedule(key, value)
            values = value[1:3] if isinstance(value, list) else [value]
            require(min(values) >= 0, key, value, "0 or more")
        require(max(values) < 1, "label_smoothing", self.label_smoothing, "below 1")
        require(1 <= self.eval.votes <= 8, "eval.votes", self.eval.votes, "from 1 to 8")
        require(self.predict.top_k > 0, "predict.top_k", self.predict.top_k, "at least 1")


def train_one_epoch(run: Run, parallel: nn.Module, optimizer: torch.optim.Optimizer, rates: np.ndarray) -> None:
    parallel.train()
    for step in run.epoch_steps(collate):
        lr = rates[run.schedule_step]
        set_lr(optimizer, lr)
        # Weighted by samples, accumulated passes and ranks add up to the gradient of one large batch.
        [samples] = run.world.sum([sum(len(part.names) for part in step.parts)])
        passes = []
        for part in step.parts:
            with gradient_sync(parallel, part.last):
                with run.precision.autocast():
                    terms = parallel(part.batch, run.clock.value(run.config.label_smoothing))
                run.guard.backward(terms["loss"] * len(part.names) * run.world.size / max(samples, 1), part)
            passes.append((terms, len(part.names)))
        if run.optimizer_step():
            for terms, count in passes:
                run.meters.update(terms, count)
        run.end_step(lr)
        if run.samples_due:
            save_samples(run)


@torch.no_grad()
def evaluate(
    model: Classifier, dataset: Objects, config: Config, world: World, poll: Callable[[], None] = lambda: None
) -> tuple[dict[str, Any], list[Outcome]]:
    """Scores over all ranks, and each object's outcome, in the data set's order."""
    texts = model.eval().text_embeddings()
    batches = EvaluationBatches(dataset, collate, config, world, poll)
    outcomes = [outcome for batch in batches for outcome in judge(model, batch, texts, config.eval.votes)]
    outcomes = sorted(itertools.chain(*world.gather(outcomes)), key=lambda outcome: outcome.index)
    return {**score(outcomes, dataset.catalogue.classes), "unreadable": batches.unreadable}, outcomes


def fit(run: Run, model: Classifier, training: Any, validation: Objects, metadata: dict[str, Any]) -> None:
    """One stage, from its first step or its last checkpoint to its end."""
    config, world = run.config, run.world
    source, tuned = getattr(training, "objects", training), model.tuned_names()
    identity = {key: to_dict(config)[key] for key in ("task", "mode", "model")}
    identity |= {"data": source.fingerprint(), "prompt": config.prompt.shape(), "frozen": metadata.get("frozen_hash")}
    metadata |= {"class_names": source.catalogue.classes, "data_up": source.catalogue.up, "mode": model.mode}

    uses_all = bool(model.names) and not (source.parts and model.trains_encoder)  # parts skip the encoder's last block
    parallel = parallelize(model.to(world.device), world, config.train, BLOCKS, uses_all)
    slow_text = isinstance(model, Aligner) and config.model.text.name == "own"
    groups = {"backbone.tower": GroupConfig(config.optim.lr * config.align.text_lr_scale)} if slow_text else {}
    optimizer = build_optimizer(model, replace(config.optim, groups=groups | config.optim.groups))
    sampler = ResumableSampler(training, world, config.train.batch_size, config.train.accumulate, config.seed)
    run.start(model, optimizer, sampler, identity, metadata, keep=tuned.__contains__)
    rates = lr_array(config.optim, run.total_steps, sampler.steps_per_epoch)
    if not run.finished:
        fill_caches(run, training)
    while not run.finished:
        train_one_epoch(run, parallel, optimizer, rates)
        scores = None
        if run.evaluation_due or run.at_end:
            whole = run.whole_model()
            whole.share_statistics()
            with run.precision.autocast():
                whole.remember_classes()
            if run.evaluation_due and len(validation):
                with warn_if_nothing_readable():
                    scores, outcomes = evaluate(whole, validation, config, world, run.poll)
                    if world.is_main:
                        report(run.out, whole, validation, scores, outcomes)
        run.end_epoch(scores, scores.get("instance_miou", scores["accuracy"]) if scores else None)


@torch.no_grad()
def fill_caches(run: Run, training: Any) -> None:
    """Run the frozen networks once: the encoder on augmented copies of each object, or SigLIP on its rendered views."""
    config, world = run.config, run.world
    if isinstance(training, objects.CachedFeatures):
        model, found = run.whole_model().eval(), training.features
        source: Any = objects.AugmentedCopies(training.objects, training.count)
        compute, key = model.frozen_features, None if model.has_adapter else run.metadata["frozen_hash"]
        log.info(f"caching the frozen encoder's features of {training.count} augmented views of each object")
    elif training.views is not None:
        compute, found = ImageTower(config.align.image_tower), training.views
        source, key = objects.RenderedViews(training, config.align.views, config.align.view_size), compute.name
        log.info(f"embedding {config.align.views} rendered view(s) of {len(training)} objects with {key}")
    else:
        return
    own: dict[int, np.ndarray] = {}
    for batch in EvaluationBatches(source, collate, config, world, run.poll, batch_size=16):
        with run.precision.autocast():
            rows = objects.cached_rows(key and [key, run.precision.name], batch["input"], compute)
        own.update(zip(batch["index"].tolist(), rows, strict=True))
    for part in world.gather(own):
        found.update(part)
    run.meters.close()
    run.meters.begin(run.schedule_step, run.total_steps)  # or the estimate of the time left would count this work


def align(run: Run, catalogue: Catalogue, start: Weights | None) -> None:
    """Train the encoder, and the own text tower with it, on class names, captions and rendered views."""
    config, views = run.config, run.config.align.views
    preparer, items = Preparer(config.model), catalogue.splits["train"] + catalogue.splits["unlabelled"] * (views > 0)
    training = Objects(catalogue, items, preparer, config.data.augment, config.seed)
    training.use_captions(config.data.describe)
    training.views = {} if views else None
    if not (catalogue.classes or views):
        raise UserError("data.holdout leaves alignment no class; hold out fewer, or give --weights")
    torch.manual_seed(config.seed)
    backbone = Backbone(config.model)
    backbone.learn_vocabulary(catalogue.classes, [DESCRIPTIVE_WORDS, *itertools.chain(*catalogue.captions.values())])
    model = Aligner(backbone, catalogue.classes, config.align)
    if start and not run.resuming:
        warm_start(model, for_classes(start, catalogue.classes), config.warm_start)
    log.info(f"aligning {config.model.encoder.name} with the text tower {config.model.text.name}")
    fit(run, model, training, Objects(catalogue, catalogue.splits["val"], preparer), {"text_tower": backbone.known})


def tune(run: Run, catalogue: Catalogue, start: Weights) -> None:
    """Tune prompts, with an adapter or a part head, or a probe, or everything, on the backbone in `start`."""
    config, parts = run.config, run.config.task == "parts"
    torch.manual_seed(config.seed)
    backbone = Backbone(config.model)
    metadata: dict[str, Any] = {"text_tower": backbone.known, **(catalogue.part_metadata() if parts else {})}
    backbone.load_vocabulary(start.tensors)
    if parts:
        names, categories = metadata["part_names"], metadata["part_categories"]
        model: Classifier = PartSegmenter(backbone, names, categories, config.mode, config.prompt)
    else:
        model = Classifier(backbone, catalogue.classes, config.mode, config.prompt)
    if run.resuming:
        backbone.load_state_dict({name.removeprefix("backbone."): value for name, value in start.tensors.items()})
    else:
        missing = warm_start(model, for_classes(start, catalogue.classes), config.warm_start)["missing"]
        if random := [name for name in missing if name.startswith("backbone.") and name not in model.tuned_names()]:
            raise UserError(
                f"{start.path} lacks {random[0]} and {len(random) - 1} more, which would stay frozen at random values; "
                "use the config that made it, or train them with task=align"
            )
        if model.prompts is not None and "prompts.context" in missing:  # only now does the tower know its words
            model.prompts = model.fresh_prompts(config.prompt)
    if config.prompt.scale:
        backbone.log_scale.data.fill_(math.log(config.prompt.scale))
    model.anchor_weight = config.prompt.anchor * len(catalogue.classes) / max(len(catalogue.splits["train"]), 1)
    frozen = backbone.state_dict(prefix="backbone.")
    metadata["frozen_hash"] = hash_tensors(frozen)
    if not run.resuming:
        about = {"task": "cls", "config": to_dict(config), "class_names": catalogue.classes, "data_up": catalogue.up}
        about["text_tower"] = backbone.known
        run.world.on_main(lambda: write_weights(run.out / FROZEN_FILE, frozen, about))

    preparer = Preparer(config.model)
    training: Any = Objects(catalogue, catalogue.splits["train"], preparer, config.data.augment, config.seed, parts)
    if views := 0 if training.scheduled else model.views_that_fit(len(training), config.prompt):
        training = objects.CachedFeatures(training, views)
    log.info(f"tuning ({config.mode}) on {len(training)} objects of {len(catalogue.classes)} classes")
    fit(run, model, training, Objects(catalogue, catalogue.splits["val"], preparer, parts=parts), metadata)


def train(config: Config, out: Path, weights: Path | None, overrides: list[str], world: World) -> None:
    with Run(out, "cls", config, world) as run:
        catalogue = open_catalogue(config.data, config.task == "parts")
        for problem in catalogue.problems + doubt_up_axis(catalogue):
            log.warning(problem)
        for_alignment, for_tuning = divide(catalogue, config.data)
        if config.task != "align" and len(for_tuning.classes) < 2 - (config.task == "parts"):
            raise UserError(f"{config.data.path or 'data.holdout'}: needs at least two classes to tell apart")
        weights = run.starting_weights(weights)
        start = choose_backbone(run, weights, overrides)
        if config.task == "align" or (config.mode == "zero_shot" and not weights):
            return align(run, for_alignment, start)
        if config.mode == "zero_shot":
            raise UserError("mode=zero_shot has nothing to train on --weights; use the eval or predict stage")
        if start is None:
            if not world.on_main((out / "align" / "checkpoints").exists):  # so that `--out` alone resumes this stage
                world.on_main(lambda: write_config(out, to_dict(config)))
            with Run(out / "align", "cls", alignment_config(config, for_alignment, world), world) as first:
                align(first, for_alignment, None)
            start = read_weights(out / "align", "cls")
            log_to_file(out / "log.txt")
        tune(run, for_tuning, start)


def train_draws(config: Config, out: Path, weights: Path | None, overrides: list[str], world: World) -> None:
    """One run for each draw of the training objects; then the mean and spread of their scores."""
    results = []
    with Run(out, "cls", config, world) as run:
        weights = run.starting_weights(weights)
        world.on_main(lambda: write_config(out, to_dict(config)))
        for draw in range(config.data.draw, config.data.draw + config.data.draws):
            own, folder = replace(config, data=replace(config.data, draw=draw, draws=1)), out / f"draw-{draw}"
            train(own, folder, weights, overrides, world)
            results.append(evaluate_weights(read_weights(folder, "cls"), own, folder, world))
            if (
                (config.data.holdout or config.data.builtin_holdout and not config.data.path)
                and not weights
                and (folder / "align").exists()
            ):
                weights = folder / "align"  # it saw none of the classes that are drawn from
        log_to_file(out / "log.txt")
        summary = {**results[0], "draws": len(results)}
        for key in (key for key, value in results[0].items() if isinstance(value, float)):
            values = [result[key] for result in results]
            summary |= {key: np.mean(values), f"{key}_std": np.std(values, ddof=1), f"{key}_by_draw": values}
        by_class = [result["per_class"] for result in results]
        names = dict.fromkeys(itertools.chain(*by_class))
        summary["per_class"] = {name: np.mean([row[name] for row in by_class if name in row]) for name in names}
        write_evaluation(out, summary, config.data.split, world)


def alignment_config(config: Config, catalogue: Catalogue, world: World) -> Config:
    count = len(catalogue.splits["train"]) + len(catalogue.splits["unlabelled"]) * (config.align.views > 0)
    steps = config.align.epochs * math.ceil(count / (config.train.batch_size * config.train.accumulate * world.size))
    limit = min((cap for cap in (config.train.max_steps, config.align.max_steps) if cap and cap < steps), default=None)
    train = replace(config.train, epochs=config.align.epochs, max_steps=limit)
    optim = replace(config.optim, lr=config.align.lr or config.optim.lr, groups={})
    return replace(config, task="align", train=train, optim=optim)


def choose_backbone(run: Run, weights: Path | None, overrides: list[str]) -> Weights | None:
    """The weights to start from, if any. Also settles `config.model`, the same way on a first start and a resume."""
    config, start = run.config, None
    if run.resuming and (run.out / FROZEN_FILE).exists():
        start = read_weights(run.out / FROZEN_FILE, "cls")
    elif weights:
        start = read_start(weights, config)
    if start and start.metadata:
        stored = start.config["model"]
        if weights and not (config.warm_start.ignore or config.warm_start.remap):
            own = [override for override in overrides if override.startswith("model.")]
            config.model = from_dict(Config, apply_overrides({"model": stored}, own)).model
        if config.model.text.fallback and stored["text"]["name"] == "own":
            config.model.text.name = "own"
        if run.resuming and config.task != "align" and (changed := differences(stored, to_dict(config.model))):
            raise UserError(f"{run.out} holds a run with another model ({'; '.join(changed)}); use another --out")
    elif config.model.text.fallback and config.model.text.name != "own":
        try:
            run.world.together(lambda: HubTower(config.model.text) and None)
        except ModelError as error:
            log.warning(f"training a small text tower in place of a pretrained one: {error}")
            config.model.text.name = "own"
    return start


def read_start(path: Path, config: Config) -> Weights:
    """A run with its frozen part, or another program's checkpoint in our names."""
    weights = read_weights(path)
    if not weights.metadata:
        return replace(weights, tensors=from_ulip(weights.tensors, config.model, weights.path))
    if weights.metadata["task"] != "cls":
        raise UserError(f"{weights.path}: holds weights of train_{weights.metadata['task']}.py, not of train_cls.py")
    return replace(weights, tensors=frozen_tensors(weights.path.parent, weights.metadata) | weights.tensors)


def for_classes(weights: Weights, classes: list[str]) -> Weights:
    """Without the tensors that have one row a class, unless the classes are the same."""
    same = weights.metadata.get("class_names") == classes
    dropped = ("class_embeddings",) if same else ("class_embeddings", "prompts.offsets", "probe.")
    return replace(weights, tensors={k: v for k, v in weights.tensors.items() if not k.startswith(dropped)})


def evaluate_weights(weights: Weights, config: Config, out: Path, world: World) -> dict[str, Any]:
    settings, metadata, split = to_dict(config), weights.metadata, config.data.split
    model = restore(settings, weights.tensors, metadata, weights.path.parent).to(world.device)
    parts = isinstance(model, PartSegmenter)
    catalogue = divide(open_catalogue(config.data, parts), config.data)[1]
    catalogue.splits["all"] = [item for name in ("train", "val", "test") for item in catalogue.splits[name]]
    log.info(f"{split}: {len(catalogue.splits[split])} of {len(catalogue.splits['all'])} objects (data.split)")
    if not catalogue.splits[split]:
        raise UserError(f"{config.data.path}: its {split} split is empty; add files, or choose another data.split")
    if model.mode == "zero_shot":
        model = Classifier(model.backbone, catalogue.classes, "zero_shot").to(world.device)
    elif new := [name for name in catalogue.classes if name not in metadata["class_names"]]:
        raise UserError(
            f"{weights.path} was not tuned on {', '.join(new)}; tune on this data, or score it with mode=zero_shot"
        )
    else:
        catalogue = catalogue.with_classes(metadata["class_names"])
    if parts:
        catalogue.set_parts(metadata)
    for problem in doubt_up_axis(catalogue):
        log.warning(problem)
    dataset = Objects(catalogue, catalogue.splits[split], Preparer(config.model), parts=parts)
    scores, outcomes = evaluate(model, dataset, config, world)
    if model.mode != "zero_shot" and not parts:
        try:
            before = restore({**settings, "mode": "zero_shot"}, {}, metadata, weights.path.parent).to(world.device)
            scores["zero_shot_accuracy"] = evaluate(before, dataset, config, world)[0]["accuracy"]
        except ModelError as error:
            log.warning(f"no zero-shot baseline: {error}")
    if world.is_main:
        report(out, model, dataset, scores, outcomes)
    write_evaluation(out, scores, split, world)
    return scores


def report(out: Path, model: Classifier, dataset: Objects, scores: dict[str, Any], outcomes: list[Outcome]) -> None:
    """The sections of report.html: scores beside baselines, the confusion matrix, the worst mistakes, the prompt."""
    for table in score_tables(scores, dataset.catalogue.classes):
        save_table(out, *table)
    worst = sorted((outcome for outcome in outcomes if outcome.wrong), key=lambda outcome: outcome.merit)[:8]
    shown = [picture for outcome in worst for picture in pictures(dataset, outcome)]
    rows = [[View(**picture) for picture in shown[i : i + 4]] for i in range(0, len(shown), 4)]
    save_gallery(out, "3-mistakes", "Worst mistakes", rows)
    save_pictures(out / "samples", "mistakes", shown)
    if model.prompts is not None and model.backbone.tower is not None:
        words = model.prompts.nearest_words(model.backbone.text)
        lines = [(i, ", ".join(f"{word} ({distance:.2f})" for word, distance in row)) for i, row in enumerate(words)]
        save_table(out, "5-words", "Nearest words to each learned token", ["token", "words (distance)"], lines)
        write_json(out / "samples" / "nearest_words.json", words)


@torch.no_grad()
def save_samples(run: Run) -> None:
    """A few training objects as the model names them now."""
    model, world, shown = run.whole_model().eval(), run.world, []
    dataset: Any = getattr(run.sampler.dataset, "objects", run.sampler.dataset)
    labelled = [index for index, item in enumerate(dataset.items) if item.label >= 0][world.rank :: world.size]
    for index in labelled[:: len(labelled) // 4 + 1] if world.rank < run.config.train.sample_ranks else ():
        with suppress(DataError):  # the loader names it
            [outcome] = judge(model, to_device(collate([dataset[0, index]]), world.device), model.text_embeddings(), 1)
            shown += pictures(dataset, outcome)
    save_pictures(run.out / "samples", f"step-{run.progress.step:08d}-rank-{world.rank}", shown)
    model.train()


def predict(weights: Weights, config: Config, files: list[Path], out: Path, world: World) -> int:
    predictor = Predictor(to_dict(config), weights.tensors, weights.metadata, world.device, weights.path.parent)
    doubts = []

    def name(path: Path, stem: str) -> list[Any]:
        geometry = read_geometry(path, without_fields(config.data.read))
        geometry.refuse_flat(path, config.data.read)
        points, normals, _ = surface_cloud(geometry, predictor.preparer.pool)
        result = predictor.predict(points, normals, onto=geometry.points)
        if path in files[:32]:
            doubts.append(predictor.confidence_by_up_axis(points, normals))
        if "parts" in result:
            target = refuse_overwriting(out / f"{stem}.ply", files)
            write_cloud(target, geometry.points, palette(result["parts"]), {"label": result["labels"]})
        return [str(path), *itertools.chain(*((label, round(share, 6)) for label, share in result["top"]))]

    rows, status = for_each_input(files, world, name)
    if warning := predictor.doubt_up_axis(list(itertools.chain(*world.gather(doubts)))):
        log.warning(warning)
    if world.is_main:
        ranks = range(2, len(rows[0]) // 2 + 1) if rows else ()
        header = ["file", "label", "probability", *(f"{word}_{k}" for k in ranks for word in ("label", "probability"))]
        write_csv(refuse_overwriting(out / "predictions.csv", files), [header, *rows])
        if predictor.part_table:
            write_csv(out / "parts.csv", [("class", "label", "part"), *predictor.part_table])
    log.info(f"wrote {out / 'predictions.csv'} for {len(rows)} of {len(files)} files")
    return status


def main(args: Namespace) -> int:
    out, weights = out_folder(args), None
    if args.stage in ("eval", "predict") and not args.keys:
        weights = read_weights(args.weights, None if args.config else "cls")
    config = resolve_config(Config, args, weights.metadata.get("config") if weights else None)
    wanted = args.input or args.stage == "predict"
    files = list_inputs(args.input, lambda folder: find_files(folder, SUFFIXES)) if wanted else []
    if args.stage == "inspect":
        lines = [describe(path, config.data.read) for path in files]
        if args.data or not args.input:
            lines.append(summarize(open_catalogue(config.data, config.task == "parts")))
        print("\n".join(map(to_json, lines)))
        return 2 if any("error" in line for line in lines) else 0
    world = init_distributed(args.device, config.train.threads, config.data.workers if args.stage == "train" else 0)
    if weights is None:
        (train_draws if config.data.draws > 1 else train)(config, out, args.weights, args.overrides, world)
        return 0
    if weights.metadata.get("task") != "cls":  # ULIP's checkpoint, described by --config
        weights = read_start(weights.path, config)
    else:
        own = [override for override in args.overrides if override.startswith(("model.", "prompt."))]
        stored = from_dict(Config, apply_overrides(weights.config, own))
        config.model, config.prompt = stored.model, stored.prompt
    if args.stage == "predict":
        if isinstance(config.predict.classes, str):
            config.predict.classes = read_class_names(config.predict.classes)[0]
        return predict(weights, config, files, out, world)
    evaluate_weights(weights, config, out, world)
    return 0


if __name__ == "__main__":
    run_script(lambda: main(ARGS), memory_keys="model.points, model.encoder.groups or prompt.cache_gb")
