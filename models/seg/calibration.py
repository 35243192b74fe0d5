"""Scores as chances: of the objects at 0.8, 80% should be right. Right is the true class at an IoU above a half."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from .config import GroupingConfig
from .metrics import Overlaps

UNCALIBRATED = (1.0, 0.0, 0.1)  # slope and shift of a score's logit, and the threshold
PRIOR = (1.5, 1.5), (0.75, 1.0)  # means and deviations of slope and shift, for a few or only right objects
THRESHOLDS = np.linspace(0.05, 0.95, 19)


def calibrate(scores: np.ndarray, calibration: Sequence[float]) -> np.ndarray:
    """The order of the scores is kept."""
    slope, shift, _ = calibration
    if (slope, shift) == UNCALIBRATED[:2]:
        return scores
    return expit(slope * _logit(scores) + shift).astype(np.float32)


def fit_calibration(scenes: Sequence[Overlaps]) -> tuple[float, float, float]:
    """From uncalibrated predictions. Of the thresholds that count the scenes' objects best, the nearest to a half."""
    x = _logit(np.concatenate([scene.scores for scene in scenes]))
    signs = 2.0 * np.concatenate([scene.right() for scene in scenes]) - 1

    def cost(line: np.ndarray) -> float:
        return -log_expit(signs * (line[0] * x + line[1])).sum() + np.square((line - PRIOR[0]) / PRIOR[1]).sum() / 2

    slope, shift = minimize(cost, PRIOR[0], bounds=[(0.2, 2.5), (-8, 6)]).x
    chances = [calibrate(scene.scores, (slope, shift, 0)) for scene in scenes]
    found = np.array([(own[:, None] >= THRESHOLDS).sum(0) for own in chances])  # [scenes, thresholds]
    errors = np.abs(found - [[len(scene.true_sizes)] for scene in scenes]).sum(0)
    return float(slope), float(shift), float(THRESHOLDS[(errors + np.abs(THRESHOLDS - 0.5)).argmin()])


def lowest_score(calibration: Sequence[float], grouping: GroupingConfig) -> float:
    return calibration[2] if grouping.min_score == "auto" else grouping.min_score


def apply_calibration(scene: Overlaps, calibration: Sequence[float], grouping: GroupingConfig) -> Overlaps:
    """As if the prediction had been made with it."""
    scores = calibrate(scene.scores, calibration)
    kept = scores >= lowest_score(calibration, grouping)
    return scene._replace(
        classes=scene.classes[kept], scores=scores[kept], sizes=scene.sizes[kept], shared=scene.shared[kept]
    )


def _logit(scores: np.ndarray) -> np.ndarray:
    return logit(scores.astype(np.float64).clip(1e-4, 1 - 1e-4))
