"""Scores. They are worked out from every object's outcome, so they are the same at any number of ranks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from .classifier import Classifier
from .parts import PartSegmenter


@dataclass
class Outcome:
    index: int
    label: int
    guess: np.ndarray  # a class, or a part for each point
    merit: float  # the probability given to the true class, or the mean IoU of the parts
    loss: float
    confusion: np.ndarray | None = None  # [true, guessed] over the parts of the object's class

    @property
    def wrong(self) -> bool:
        return bool(self.guess != self.label) if self.confusion is None else self.merit < 1


def judge(model: Classifier, batch: dict[str, Any], texts: Tensor, votes: int) -> list[Outcome]:
    objects = list(zip(batch["index"].tolist(), batch["label"].tolist(), strict=True))
    if not isinstance(model, PartSegmenter):
        shares = model.probabilities(batch["cloud"], texts, votes).cpu().numpy()
        return [
            Outcome(index, label, row.argmax(), float(row[label]), -float(np.log(max(row[label], 1e-30))))
            for (index, label), row in zip(objects, shares, strict=True)
        ]
    scores = model.within(model.part_logits(batch["cloud"], texts), batch["label"]).log_softmax(-1).cpu().numpy()
    categories, outcomes = model.get_buffer("part_categories").cpu().numpy(), []
    for (index, label), rows, truth in zip(objects, scores, batch["parts"].cpu().numpy(), strict=True):
        own, known, guess = np.flatnonzero(categories == label), truth >= 0, rows.argmax(1)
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
    mean, class_mean = float(values.mean()), float(np.mean(list(per_class.values())))
    shared = {"loss": float(np.mean([outcome.loss for outcome in outcomes])), "per_class": per_class}
    if not matrices:
        confusion = confusion_matrix(labels, np.array([outcome.guess for outcome in outcomes]), len(classes))
        scores = {"accuracy": mean, "mean_class_accuracy": class_mean, "confusion": confusion.tolist()}
        return {
            **scores,
            "majority_accuracy": float(np.bincount(labels).max() / len(labels)),
            **shared,
            "samples": len(labels),
        }
    totals: dict[int, Any] = {}
    for label, matrix in zip(labels, matrices, strict=True):
        totals[label] = totals.get(label, 0) + matrix.sum(1)
    pairs = zip(labels, matrices, strict=True)
    commonest = [shape_iou(np.outer(m.sum(1), np.arange(len(m)) == totals[label].argmax())) for label, m in pairs]
    accuracy = float(sum(m.trace() for m in matrices) / max(sum(m.sum() for m in matrices), 1))
    scores = {"instance_miou": mean, "class_miou": class_mean, "accuracy": accuracy}
    return {**scores, "majority_instance_miou": float(np.mean(commonest)), **shared, "samples": len(labels)}


def summarise_draws(results: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean and spread of each score over several draws of the training objects."""
    summary = {**results[0], "draws": len(results)}
    for key in (key for key, value in results[0].items() if isinstance(value, float)):
        values = [result[key] for result in results]
        summary |= {key: np.mean(values), f"{key}_std": np.std(values, ddof=1), f"{key}_by_draw": values}
    by_class = [result["per_class"] for result in results]
    names = dict.fromkeys(name for row in by_class for name in row)
    return summary | {"per_class": {name: np.mean([row[name] for row in by_class if name in row]) for name in names}}
