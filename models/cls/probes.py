"""Small classifiers on fixed features, solved in closed form: kernel ridge regression on some of the training rows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

MOST_CENTRES = 1500
PENALTY = 0.1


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
        mean, spread = rows.mean(0), rows.std(0)
        scale = np.ones_like(mean) if _is_embedding(rows) else 1 / (spread + 0.1 * spread.mean() + 1e-9)
        some = (rows[np.random.default_rng(0).permutation(len(rows))[:MOST_CENTRES]] - mean) * scale
        typical = max(float(_distances(some[:300], some[:300]).mean()), 1e-9)
        weights, prior = np.zeros((len(some), classes)), np.zeros((len(mean), classes), np.float32)
        probe = cls(mean, scale / typical, (some / typical).astype(np.float16), weights, prior)
        kernel, own = np.exp(-probe.distances(rows)), np.exp(-_distances(probe.centres, probe.centres))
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
        return float(np.sort(self.distances(rows))[:, :3].mean())


def _is_embedding(rows: np.ndarray) -> bool:
    return rows.shape[1] > 100


def _distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Euclidean between embeddings. Among measurements, summed differences let no single one decide, as in a forest."""
    if not _is_embedding(rows):
        return cdist(rows, centres, "cityblock")
    rows, centres = rows.astype(np.float32), centres.astype(np.float32)
    squares = np.square(rows).sum(1)[:, None] + np.square(centres).sum(1) - 2 * rows @ centres.T
    return np.sqrt(squares.clip(0), dtype=np.float64)
