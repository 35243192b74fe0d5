"""Scores. They are worked out from every object's outcome, so they are the same at any number of ranks."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from .classifier import Classifier
from .parts import PartSegmenter

SURE = 0.8


@dataclass
class Outcome:
    index: int
    label: int
    guess: np.ndarray  # a class, or a part for each point
    merit: float  # the probability given to the true class, or the mean IoU of the parts
    loss: float
    confusion: np.ndarray | None = None  # [true, guessed] over the parts of the object's class
    shares: np.ndarray | None = None  # the probability of each class
    seen: dict[str, np.ndarray] = field(default_factory=dict)  # its features by name, if the data set describes it
    unknown: bool | None = None  # whether `predict` would decline to name it; None without calibration

    @property
    def wrong(self) -> bool:
        return bool(self.guess != self.label) if self.confusion is None else self.merit < 1


def outcome_of(index: int, label: int, shares: np.ndarray, seen: dict[str, np.ndarray]) -> Outcome:
    merit = float(shares[label])
    loss = -float(np.log(max(merit, 1e-30)))
    return Outcome(index, label, np.asarray(shares.argmax()), merit, loss, shares=shares, seen=seen)


def judge(model: Classifier, batch: dict[str, Any], texts: Tensor, votes: int) -> list[Outcome]:
    if isinstance(model, PartSegmenter):
        return _judge_parts(model, batch, texts)
    shares = model.probabilities(batch["cloud"], texts, votes).cpu().numpy()
    seen: list[dict[str, np.ndarray]] = [{} for _ in shares]
    if "seen" in batch:
        features = model.backbone.encoder(batch["cloud"]).float().cpu().numpy()
        seen = [{**own, "features": row[None]} for own, row in zip(batch["seen"], features, strict=True)]
    return [
        outcome_of(*row) for row in zip(batch["index"].tolist(), batch["label"].tolist(), shares, seen, strict=True)
    ]


def _judge_parts(model: PartSegmenter, batch: dict[str, Any], texts: Tensor) -> list[Outcome]:
    logits = model.part_logits(batch["cloud"], texts, categories=batch["label"])
    scores = model.within(logits, batch["label"]).log_softmax(-1).cpu().numpy()
    categories = model.get_buffer("part_categories").cpu().numpy()
    objects = zip(batch["index"].tolist(), batch["label"].tolist(), scores, batch["parts"].cpu().numpy(), strict=True)
    outcomes = []
    for index, label, rows, truth in objects:
        own = np.flatnonzero(categories == label)
        known = truth >= 0
        guess = rows.argmax(1)
        matrix = confusion_matrix(truth[known] - own[0], guess[known] - own[0], len(own))
        loss = -float(rows[known, truth[known]].sum()) / max(int(known.sum()), 1)
        outcomes.append(Outcome(index, label, guess.astype(np.int16), shape_iou(matrix), loss, matrix))
    return outcomes


def confusion_matrix(truth: np.ndarray, guess: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(truth * classes + guess, minlength=classes**2).reshape(classes, classes)


def shape_iou(confusion: np.ndarray) -> float:
    """ShapeNetPart's protocol: the mean over the parts of the class, where one in neither truth nor guess counts 1."""
    overlap = confusion.diagonal()
    union = confusion.sum(0) + confusion.sum(1) - overlap
    return float(np.where(union > 0, overlap / np.maximum(union, 1), 1).mean())


def score(outcomes: list[Outcome], classes: list[str]) -> dict[str, Any]:
    """Classes without objects are left out of the means. `majority_*` is the score of the commonest answer."""
    labels = np.array([outcome.label for outcome in outcomes])
    matrices = [outcome.confusion for outcome in outcomes if outcome.confusion is not None]
    values = np.array([outcome.merit if matrices else not outcome.wrong for outcome in outcomes], float)
    per_class = {classes[label]: float(values[labels == label].mean()) for label in np.unique(labels)}
    class_mean = float(np.mean(list(per_class.values())))
    scores: dict[str, Any]
    if matrices:
        scores = {
            "instance_miou": float(values.mean()),
            "class_miou": class_mean,
            "accuracy": float(sum(m.trace() for m in matrices) / max(sum(m.sum() for m in matrices), 1)),
            "majority_instance_miou": _commonest_part_iou(labels, matrices),
        }
    else:
        guesses = np.array([outcome.guess for outcome in outcomes])
        scores = {
            "accuracy": float(values.mean()),
            "mean_class_accuracy": class_mean,
            "confusion": confusion_matrix(labels, guesses, len(classes)).tolist(),
            "majority_accuracy": float(np.bincount(labels).max() / len(labels)),
            **_calibration(outcomes, values),
        }
    loss = float(np.mean([outcome.loss for outcome in outcomes]))
    return scores | {"loss": loss, "per_class": per_class, "samples": len(labels)}


def _commonest_part_iou(labels: np.ndarray, matrices: list[np.ndarray]) -> float:
    """The mean IoU if every point is given its class's commonest part."""
    totals: dict[int, Any] = {}
    for label, matrix in zip(labels, matrices, strict=True):
        totals[label] = totals.get(label, 0) + matrix.sum(1)
    ious = []
    for label, matrix in zip(labels, matrices, strict=True):
        confusion = np.zeros_like(matrix)
        confusion[:, totals[label].argmax()] = matrix.sum(1)
        ious.append(shape_iou(confusion))
    return float(np.mean(ious))


def _calibration(outcomes: list[Outcome], right: np.ndarray) -> dict[str, float]:
    """The expected calibration error in 10 equal bins, and how the sure answers fare."""
    given = np.array([outcome.shares.max() for outcome in outcomes if outcome.shares is not None], float)
    if len(given) < len(outcomes):
        return {}
    gaps = np.bincount(np.minimum(10 * given, 9).astype(int), weights=given - right)
    sure = given >= SURE
    scores = {"calibration_error": float(np.abs(gaps).sum() / len(given)), "sure": float(sure.mean())}
    if sure.any():
        scores["sure_accuracy"] = float(right[sure].mean())
    if declined := [outcome.unknown for outcome in outcomes if outcome.unknown is not None]:
        scores["unknown"] = float(np.mean(declined))
    return scores


def proportions(outcomes: list[Outcome], classes: list[str]) -> dict[str, int]:
    """The scores that are a share of objects, each with the number of those."""
    if outcomes[0].confusion is not None:
        return {}
    counts = dict.fromkeys(("accuracy", "majority_accuracy", "sure", "unknown"), len(outcomes))
    counts["sure_accuracy"] = sum(
        int(np.max(outcome.shares) >= SURE) for outcome in outcomes if outcome.shares is not None
    )
    return counts | Counter(f"per_class.{classes[outcome.label]}" for outcome in outcomes)


def summarise_draws(results: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean and spread of each score over several draws of the training objects."""
    summary = {**results[0], "draws": len(results)}
    for key in (key for key, value in results[0].items() if isinstance(value, float)):
        values = [result[key] for result in results if key in result]
        spread = np.std(values, ddof=1) if len(values) > 1 else 0.0
        summary |= {key: np.mean(values), f"{key}_std": spread, f"{key}_by_draw": values}
    by_class = [result["per_class"] for result in results]
    names = dict.fromkeys(name for row in by_class for name in row)
    return summary | {"per_class": {name: np.mean([row[name] for row in by_class if name in row]) for name in names}}
