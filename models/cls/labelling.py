"""Where a person's labelling time is best spent: on which new objects, and on which doubtful labels."""

import numpy as np

from .metrics import Outcome

MOST_COMPARED = 4000  # of the least certain objects; the others follow in order of uncertainty


def labelling_order(embeddings: np.ndarray, uncertainty: np.ndarray) -> np.ndarray:
    """Each object's place, from 1: next is the one most like the uncertain ones still left.

    `embeddings` are [N, width], and `uncertainty` [N] is from 0 to 1.
    """
    order = np.argsort(-uncertainty, kind="stable")
    pool = order[:MOST_COMPARED]
    rows = embeddings[pool] - embeddings[pool].mean(0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    gains = ((rows @ rows.T).clip(0) ** 2 * (uncertainty[pool] + 1e-6)).astype(np.float32)  # [labelled, helped]
    covered = np.zeros(len(pool), np.float32)
    bounds = gains.sum(1, dtype=np.float64)
    chosen: list[int] = []
    while len(chosen) < len(pool):  # gains only fall, so an old one is a bound, and most need no update
        best = int(bounds.argmax())
        bounds[best] = (gains[best] - covered).clip(0).sum()
        if bounds[best] >= bounds.max():
            chosen.append(best)
            covered = np.maximum(covered, gains[best])
            bounds[best] = -1
    order[: len(pool)] = pool[chosen]
    return np.argsort(order) + 1


def suspicion(outcome: Outcome) -> float:
    """0 to 1, from a model that has not seen this label: above 0.5, it prefers another."""
    assert outcome.shares is not None
    return float(1 + np.delete(outcome.shares, outcome.label).max() - outcome.merit) / 2
