"""Scores of a classifier beside its baselines, its calibration, and the report's tables and pictures."""

import json
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tercet.common.checkpoints import Run
from tercet.common.config import to_dict
from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.evaluation import EvaluationBatches, warn_if_nothing_readable, what_was_scored, write_evaluation
from tercet.common.exits import StopSignals
from tercet.common.files import write_json
from tercet.common.intervals import intervals, proportion
from tercet.common.loader import to_device
from tercet.common.logs import log, read_metrics
from tercet.common.report import save_gallery, save_table, write_report
from tercet.common.weights import Weights, read_weights, write_weights
from tercet.datasets.cache import Arrays
from tercet.datasets.cls import results
from tercet.datasets.cls.catalogue import FEW, open_for_scoring
from tercet.datasets.cls.items import Catalogue
from tercet.datasets.cls.objects import Described, Objects, collate
from tercet.models.cls.classifier import Classifier
from tercet.models.cls.config import EvalConfig
from tercet.models.cls.descriptors import Describer
from tercet.models.cls.metrics import Outcome, judge, proportions, score
from tercet.models.cls.parts import PartSegmenter
from tercet.models.cls.predictor import describer_for, restore
from tercet.models.cls.trust import PREFIX, Trust, with_baselines
from tercet.models.cls.views import build_preparer

from .config import Config

EVAL_FILES = ["samples/mistakes.png", "samples/mistakes-[0-9]*.ply", "samples/nearest_words.json"]


class Assessment(NamedTuple):
    scores: dict[str, Any]
    outcomes: dict[str, list[Outcome]]  # the model's under "", and each baseline's under its scores' prefix
    dataset: Objects


@torch.no_grad()
def judge_all(
    model: Classifier, dataset: Objects | Described, config: Config, world: World, stop: StopSignals | None = None
) -> list[Outcome]:
    """Each readable object's outcome, from all ranks, in the data set's order."""
    texts = model.eval().text_embeddings()
    batches = EvaluationBatches(dataset, collate, config, world, stop)
    outcomes = [outcome for batch in batches for outcome in judge(model, batch, texts, config.eval.votes)]
    return sorted(world.concatenate(outcomes), key=lambda outcome: outcome.index)


def scores_of(outcomes: list[Outcome], classes: list[str]) -> dict[str, Any]:
    ranges = intervals(outcomes, partial(score, classes=classes), proportions(outcomes, classes))
    return {**score(outcomes, classes), "intervals": ranges}


def scores_beside_baselines(outcomes: dict[str, list[Outcome]], classes: list[str]) -> dict[str, Any]:
    scores = scores_of(outcomes[""], classes)
    for prefix, own in outcomes.items():
        if prefix:
            accuracy = proportion([not outcome.wrong for outcome in own])
            scores[f"{prefix}accuracy"] = accuracy["value"]
            scores["intervals"][f"{prefix}accuracy"] = accuracy
    return scores


def assess(weights: Weights, config: Config, out: Path, world: World) -> Assessment:
    """Score `data.split` beside the baselines, and write eval.json and the report's sections."""
    model = restore(to_dict(config), weights.tensors, weights.metadata, weights.path.parent).to(world.device)
    tuned = model.mode != "zero_shot"
    parts = isinstance(model, PartSegmenter)
    catalogue, items = open_for_scoring(config.data, weights.metadata if tuned else None)
    if not tuned:
        model = Classifier(model.backbone, catalogue.classes, "zero_shot").to(world.device)
    preparer = build_preparer(config.model, world.device)
    dataset = Objects(catalogue, items, preparer, parts=parts, scan_views=config.eval.scan_views)

    if parts:
        outcomes = {"": judge_all(model, dataset, config, world)}
    else:
        trust = Trust.restore(weights.tensors, weights.metadata) if tuned else None
        described = Described(dataset, describer_for(trust.needs if trust else None, world.device))
        judged = judge_all(model, described, config, world)
        outcomes = with_baselines(
            judged, trust, config.predict.min_probability, _simple_features(catalogue, config, world)
        )
    if tuned and not parts and "frozen_hash" in weights.metadata:  # a packed file no longer holds the untuned model
        try:
            untuned = restore({**to_dict(config), "mode": "zero_shot"}, {}, weights.metadata, weights.path.parent)
            outcomes["zero_shot_"] = judge_all(untuned.to(world.device), dataset, config, world)
        except UserError as error:
            log.warning(f"no zero-shot baseline: {error}")

    scores = scores_beside_baselines(outcomes, catalogue.classes) | {"unreadable": len(dataset) - len(outcomes[""])}
    scores |= _best_of_epochs(weights, config)
    if world.is_main:
        save_sections(out, model, dataset, scores, outcomes[""])
    write_evaluation(out, scores | what_was_scored(config, weights.path), config.data.split, world)
    return Assessment(scores, outcomes, dataset)


def _simple_features(catalogue: Catalogue, config: Config, world: World) -> list[tuple[int, Arrays]]:
    """The label and the features of shape and size of each training object, for a probe to compare with."""
    dataset = Described(Objects(catalogue, catalogue.some("train"), None), Describer())
    own: list[tuple[int, int, Arrays]] = []
    with warn_if_nothing_readable("there is no probe on simple features"):
        for batch in EvaluationBatches(dataset, collate, config, world):
            own += zip(batch["index"].tolist(), batch["label"].tolist(), batch["seen"], strict=True)
    return [(label, seen) for _, label, seen in sorted(world.concatenate(own), key=itemgetter(0))]


def watch_test(model: Classifier, dataset: Objects, run: Run) -> None:
    """Enter the test scores into metrics.jsonl. They choose nothing."""
    scores = score(judge_all(model, dataset, run.config, run.world, run.stop), dataset.catalogue.classes)
    numbers = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    run.metrics.write(run.state.step, run.state.epoch, "test", numbers)


def _best_of_epochs(weights: Weights, config: Config) -> dict[str, float]:
    """What PPT reports: the best test accuracy of any epoch of the run. It flatters, as the test split chose it."""
    if config.data.split != "test" or weights.metadata.get("config", {}).get("data") != to_dict(config.data):
        return {}
    watched = [record["accuracy"] for record in read_metrics(weights.path.parent) if record["split"] == "test"]
    return {"best_test_epoch_accuracy": max(watched)} if watched else {}


def finish_tuning(run: Run, val_set: Objects) -> None:
    """Calibrate the run's weights on the val split, and score them beside the baselines.

    Calibrated scores on that split would flatter them. So they are scored on the test split or, without one,
    as they were before calibration.
    """
    config, world = run.config, run.world
    validated = len(val_set) if config.eval.mode != "none" else 0
    if val_set.parts:
        return
    with warn_if_nothing_readable():
        newly_calibrated = False
        if config.trust.calibrate and validated < FEW:
            log.warning(f"probabilities are not calibrated: that takes {FEW} val objects and an eval.mode")
        elif config.trust.calibrate:
            with run.stop.listening(timed_at_once=True):
                newly_calibrated = calibrate(read_weights(run.out, "cls"), val_set, run)
        if not validated or not (newly_calibrated or world.on_main(lambda: _lacks_baselines(run.out / "eval.json"))):
            return
        weights = read_weights(run.out, "cls")
        split = "val"
        if "trust" in weights.metadata and val_set.catalogue.splits["test"]:
            split = "test"
        else:
            weights.metadata.pop("trust", None)
            weights.tensors = {name: value for name, value in weights.tensors.items() if not name.startswith(PREFIX)}
        assess(weights, replace(config, data=replace(config.data, split=split)), run.out, world)
        world.on_main(lambda: write_report(run.out))


def _lacks_baselines(path: Path) -> bool:
    """Whether this eval.json is absent or still the training loop's own, and not a full evaluation's."""
    scores = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {"split": "val"}
    return scores.get("split") == "val" and "simple_accuracy" not in scores


def calibrate(weights: Weights, val_set: Objects, run: Run) -> bool:
    """Add to the weights file how far its answers can be trusted. False if it says so already."""
    config = run.config
    world = run.world
    catalogue = val_set.catalogue
    if weights.metadata.get("trust", {}).get("config") == to_dict(config.trust):
        return False
    log.info("describing the objects for calibration" + (", with rendered views" if config.trust.views else ""))
    model = restore(to_dict(config), weights.tensors, weights.metadata, weights.path.parent).to(world.device)
    describer = describer_for(config.trust, world.device)
    scans = config.data.augment.scans > 0
    train_set = Described(Objects(catalogue, catalogue.some("train"), val_set.preparer), describer, scans, brief=True)
    train = judge_all(model, train_set, replace(config, eval=EvalConfig()), world, run.stop)  # without votes
    val = judge_all(model, Described(val_set, describer, scans), config, world, run.stop)

    def fit_and_save() -> None:
        trust = Trust.fit(train, val, config.trust, catalogue.classes)
        write_weights(weights.path, *trust.added_to(weights))

    world.on_main(fit_and_save)
    return True


def save_sections(
    out: Path, model: Classifier, dataset: Objects, scores: dict[str, Any], outcomes: list[Outcome]
) -> None:
    """Of report.html: scores beside baselines, the confusion matrix, the worst mistakes, the prompt."""
    for table in results.score_tables(scores, dataset.catalogue.classes):
        save_table(out, *table)
    save_gallery(out, "3-mistakes", "Worst mistakes", results.worst_mistakes(out / "samples", dataset, outcomes))
    if model.prompts is not None and model.backbone.tower is not None:
        words = model.prompts.nearest_words(model.backbone.text)
        lines = [(i, ", ".join(f"{word} ({distance:.2f})" for word, distance in row)) for i, row in enumerate(words)]
        save_table(out, "5-words", "Nearest words to each learned token", ["token", "words (distance)"], lines)
        write_json(out / "samples" / "nearest_words.json", words)


@torch.no_grad()
def save_samples(model: Classifier, dataset: Objects, run: Run) -> None:
    """A few training objects as the model names them now."""
    world = run.world
    if world.rank >= run.config.train.sample_ranks:
        return
    texts = model.eval().text_embeddings()
    pictures = []
    for sample in results.some_labelled(dataset, world.rank, world.size):
        [outcome] = judge(model, to_device(collate([sample]), world.device), texts, 1)
        pictures += results.pictures(dataset, outcome)
    results.save_pictures(run.out / "samples", f"step-{run.state.step:08d}-rank-{world.rank}", pictures)
