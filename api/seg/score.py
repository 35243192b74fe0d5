"""Scores of segmentations beside a baseline's, with the report's tables and pictures."""

from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from tercet.common.distributed import World
from tercet.common.errors import UserError
from tercet.common.evaluation import EvaluationBatches
from tercet.common.files import unique_stems
from tercet.common.intervals import intervals
from tercet.common.report import View, save_gallery, save_table
from tercet.datasets.seg.dataset import WholeScenes
from tercet.datasets.seg.predictions import find_predictions, read_prediction, write_sample
from tercet.datasets.seg.results import score_tables
from tercet.datasets.seg.scene import Scene, Source
from tercet.datasets.seg.survey import some_scenes
from tercet.models.seg.calibration import UNCALIBRATED, apply_calibration, fit_calibration
from tercet.models.seg.config import Classes
from tercet.models.seg.metrics import Overlaps, badness, count_scores, judge, scan_scores, summarise
from tercet.models.seg.network import SSTNet
from tercet.models.seg.references import cluster_classes
from tercet.models.seg.segmenter import Segmenter

from .config import Config
from .data import derive_lengths, open_data

BASELINE = "baseline: connected pieces of each predicted class"
CALIBRATION_FOLDS = 5
EVAL_FILES = ["eval.csv", "samples/scene-[0-9]*", "submission/**/*.txt"]


class Judged(NamedTuple):
    number: int  # in the data set
    prediction: Overlaps
    baseline: Overlaps


class Scoresheet:
    """Each rank adds its scenes. Then all ranks together call `gather`, and `scores`."""

    def __init__(self, dataset: WholeScenes, classes: Classes, config: Config, world: World) -> None:
        self.dataset = dataset
        self.classes = classes
        self.config = config
        self.world = world
        self.stems = unique_stems([Path(f"{entry.stem}.ply") for entry in dataset.entries])
        self.judged: list[Judged] = []
        self.worst: list[tuple[Any, int, Scene, Any]] = []  # badness, number, scene and masks

    def add(self, number: int, scene: Scene, masks: Any) -> None:
        baseline = cluster_classes(scene.points, masks[0], self.classes.stuff, self.config.model.lengths[0]).masks
        truth = scene.labels, scene.instances, len(self.classes.names)
        judged = Judged(number, judge(masks, *truth), judge(baseline, *truth))
        self.judged.append(judged)
        self.worst.append((badness(scan_scores(judged.prediction)), number, scene, masks))
        self.worst = sorted(self.worst, key=itemgetter(0, 1))[: self.config.eval.samples]

    def gather(self) -> None:
        self.judged = sorted(self.world.concatenate(self.judged), key=itemgetter(0))

    def calibrate(self) -> tuple[float, float, float]:
        """The calibration that fits all scenes. Each scene is scored with one that was fitted to others."""
        raw = [judged.prediction for judged in self.judged]
        for fold in range(min(CALIBRATION_FOLDS, len(raw))):
            others = [scene for place, scene in enumerate(raw) if place % CALIBRATION_FOLDS != fold]
            fitted = fit_calibration(others) if others else UNCALIBRATED
            for place in range(fold, len(raw), CALIBRATION_FOLDS):
                calibrated = apply_calibration(raw[place], fitted, self.config.group)
                self.judged[place] = self.judged[place]._replace(prediction=calibrated)
        return fit_calibration(raw)

    def scores(self, out: Path) -> dict[str, Any]:
        """With each scan's own under `scans`. Also saves the report's sections in `out`."""
        predictions = [judged.prediction for judged in self.judged]
        baselines = [judged.baseline for judged in self.judged]
        scans = [{"file": self.dataset.name(one.number), **scan_scores(one.prediction)} for one in self.judged]
        ranges = {"prediction": intervals(predictions, self._score), BASELINE: intervals(baselines, self._score)}
        gallery = self._draw_worst(out)
        if self.world.is_main:
            for table in score_tables(ranges, self.classes, sorted(scans, key=badness)):
                save_table(out, *table)
            save_gallery(out, "3-scenes", "The worst scans, by class and by object", gallery)

        scores: dict[str, Any] = self._score(predictions) | {"intervals": ranges["prediction"], "scans": scans}
        scores["unreadable"] = len(self.dataset) - len(self.judged)
        floor = self._score(baselines)
        for key in ("ap", "ap50"):
            scores[f"baseline_{key}"] = floor[key]
            if key in ranges[BASELINE]:
                scores["intervals"][f"baseline_{key}"] = ranges[BASELINE][key]
        return scores

    def _score(self, scenes: list[Overlaps]) -> dict[str, Any]:
        scores = summarise(scenes, self.classes.names, self.classes.stuff, self.config.eval.min_points)
        return scores | count_scores(scenes)

    def _draw_worst(self, out: Path) -> list[list[View]]:
        """Each rank brings its own worst scenes, and draws those that are the worst of all."""
        ranking = sorted(self.world.concatenate([row[:2] for row in self.worst]))[: self.config.eval.samples]
        places = {number: place for place, (_, number) in enumerate(ranking)}
        rows = []
        for _, number, scene, masks in self.worst:
            if number in places:
                views = write_sample(out / "samples" / f"scene-{places[number]}", scene, masks, self.classes)
                name = self.dataset.name(number)
                row = [View(f"{name}: {caption}", points, colors=colors, up="z") for caption, points, colors in views]
                rows.append((places[number], row))
        return [row for _, row in sorted(self.world.concatenate(rows), key=itemgetter(0))]


def scenes_to_score(source: Source, config: Config) -> WholeScenes:
    entries = source.entries(config.data.split)
    if not entries:
        counts = ", ".join(f"{len(found)} in {split}" for split, found in source.splits.items())
        raise UserError(f"{config.data.path}: has no scene in {config.data.split} ({counts}); try data.split=all")
    return WholeScenes(entries)


def score_predictions(config: Config, inputs: list[Path], out: Path, world: World) -> dict[str, Any]:
    """Segmentations made earlier, by any method, against the scenes of the same stem."""
    files = find_predictions(inputs)
    source = open_data(config, world)
    dataset = scenes_to_score(source, config)
    sheet = Scoresheet(dataset, source.classes, config, world)
    if missing := [stem for stem in sheet.stems if stem not in files]:
        raise UserError(f"--input has no prediction for {len(missing)} scenes ({', '.join(missing[:5])}); add them")
    config.model.voxel_size = config.model.object_size = None
    derive_lengths(config, source, world, dataset.entries)  # for the baseline
    for number, scene in EvaluationBatches(dataset, itemgetter(0), config, world, batch_size=1):
        sheet.add(number, scene, read_prediction(files[sheet.stems[number]], len(scene.points), source.classes))
    sheet.gather()
    return sheet.scores(out)


def save_sample(model: SSTNet, source: Source, config: Config, base: Path, world: World) -> None:
    """One scene as the model segments it now, beside its truth."""
    if world.rank >= config.train.sample_ranks:
        return
    entries = source.splits["val"] or source.splits["train"]
    scene = next(some_scenes(entries[world.rank % len(entries) :] + entries, len(entries)))
    segmenter = Segmenter(model, config.superpoints, config.tile)
    found = segmenter.segment(scene.points, scene.colors, scene.faces, scene.superpoints)
    write_sample(base, scene, found.masks, source.classes)
