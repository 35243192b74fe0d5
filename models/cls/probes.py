"""Small classifiers on fixed features, solved in closed form: kernel ridge regression on some of the training rows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

MOST_CENTRES = 1500
PENALTY = 0.1  # of the ridge regression
LEAST_SPREAD = 0.1  # of the mean spread, so that a nearly constant measurement is not blown up
NEAREST = 3  # centres that novelty is measured to


@dataclass
class Probe:
    mean: np.ndarray  # [F]
    scale: np.ndarray  # [F], so that a typical pair of rows lies 1 apart
    centres: np.ndarray  # [M, F] float16, standardised
    weights: np.ndarray  # [M, classes]
    prior: np.ndarray  # [F, classes]: a linear term that was not fitted to the training rows

    @classmethod
    def fit(cls, rows: np.ndarray, labels: np.ndarray, classes: int) -> "Probe":
        rows = rows.astype(np.float64)
        mean = rows.mean(0)
        if _is_embedding(rows):
            scale = np.ones_like(mean)
        else:
            spread = rows.std(0)
            scale = 1 / (spread + LEAST_SPREAD * spread.mean() + 1e-9)
        centres = (rows[np.random.default_rng(0).permutation(len(rows))[:MOST_CENTRES]] - mean) * scale
        few = centres[:300]
        typical = max(float(_distances(few, few).mean()), 1e-9)
        probe = cls(
            mean=mean,
            scale=scale / typical,
            centres=(centres / typical).astype(np.float16),
            weights=np.zeros((len(centres), classes)),
            prior=np.zeros((len(mean), classes), np.float32),
        )

        kernel = np.exp(-probe.distances(rows))  # [N, M]
        own = np.exp(-_distances(probe.centres, probe.centres))
        targets = np.eye(classes)[labels] - 1 / classes
        ridge = PENALTY * own + 1e-6 * np.eye(len(own))
        probe.weights = np.linalg.solve(kernel.T @ kernel + ridge, kernel.T @ targets).astype(np.float32)
        return probe

    def distances(self, rows: np.ndarray) -> np.ndarray:
        return _distances((rows - self.mean) * self.scale, self.centres)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """[classes] for one object's rows; all 0 if it lacks these features."""
        return np.nan_to_num(np.exp(-self.distances(rows)).mean(0) @ self.weights + rows.mean(0) @ self.prior)

    def novelty(self, rows: np.ndarray) -> float:
        """How far one object's rows lie from their nearest centres."""
        return float(np.sort(self.distances(rows))[:, :NEAREST].mean())


def _is_embedding(rows: np.ndarray) -> bool:
    return rows.shape[1] > 100


def _distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Euclidean between embeddings. Among measurements, summed differences let no single one decide, as in a forest."""
    if not _is_embedding(rows):
        return cdist(rows, centres, "cityblock")
    rows = rows.astype(np.float32)
    centres = centres.astype(np.float32)
    squares = np.square(rows).sum(1)[:, None] + np.square(centres).sum(1) - 2 * rows @ centres.T
    return np.sqrt(squares.clip(0), dtype=np.float64)
