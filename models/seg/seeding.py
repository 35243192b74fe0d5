"""Where queries start, and how their masks become objects. This runs on the host, one scene at a time."""

from collections.abc import Callable

import numpy as np
import torch

CANDIDATE = 0.03  # a superpoint that is less likely to be on an object takes no part
SEEDS_A_PASS = 96
MOST_PASSES = 200
SAME = 0.7  # times its score: the share of a mask that better ones may cover before it counts as one of them
FAINTEST = 0.02  # the probability at which the best mask still gets a superpoint that is surely on some object


def draw_seeds(counts: np.ndarray, number: int) -> np.ndarray:
    """Training's seeds, among candidates with `counts` [C, 1 + objects] of points. Small objects get their turn."""
    if not len(counts):
        return np.zeros(number, np.int64)
    owners, sizes = counts.argmax(1), counts.max(1) + 1e-3
    chances = sizes / np.bincount(owners, sizes)[owners] ** 0.7 * np.where(owners == 0, 0.3, 1)
    marks = (np.arange(number) + torch.rand(1, device="cpu").item()) / number  # the step's seed decides
    order = np.argsort(owners, kind="stable")
    return order[np.searchsorted(np.cumsum(chances[order]) / chances.sum(), marks).clip(max=len(order) - 1)]


def find_objects(
    decode: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    on_object: np.ndarray,
    sizes: np.ndarray,
    votes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's object or -1, and the objects' scores. `decode(seeds)` gives masks [Q, C] and scores [Q].

    Seeds are spread over the candidates that no mask has covered yet, so the work follows the number of objects.
    """
    waiting, found = on_object > 0.5, []
    for _ in range(MOST_PASSES):
        if not waiting.any():
            break
        rows = np.flatnonzero(waiting)
        seeds = rows[_spread(votes[rows], SEEDS_A_PASS)]
        masks, scores = decode(seeds)
        found += _merge_alike(masks, scores, sizes)
        waiting[seeds] = False
        waiting &= ~(masks[scores > 0.5] > 0.5).any(0)

    best, owners, taken = np.zeros(len(sizes)), np.full(len(sizes), -1), np.zeros(len(sizes))
    kept: list[float] = []
    for score, rows, mask in sorted(found, key=lambda one: -one[0]):
        inside = rows[mask > 0.5]
        if taken[inside] @ sizes[inside] < SAME * score * sizes[inside].sum():
            wins = mask * score > best[rows]
            best[rows[wins]], owners[rows[wins]] = mask[wins] * score, len(kept)
            taken[rows] = np.maximum(taken[rows], mask)
            kept.append(score)
    return np.where(on_object > 0.5, owners, -1), np.array(kept, np.float32)


def _merge_alike(
    masks: np.ndarray, scores: np.ndarray, sizes: np.ndarray
) -> list[tuple[float, np.ndarray, np.ndarray]]:
    """(score, rows, probabilities) of each distinct mask, averaged with those that nearly equal it."""
    inside = (masks > 0.5).astype(np.float32)
    shared = inside * sizes @ inside.T
    iou = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared + 1e-6)
    merged, free = [], shared.diagonal() > 0
    for query in np.argsort(-scores):
        if free[query]:
            alike = free & (iou[query] > 0.7)
            mask, free = np.average(masks[alike], 0, scores[alike] + 1e-6), free & ~alike
            rows = np.flatnonzero(mask > FAINTEST)
            merged.append((float(np.average(scores[alike], weights=scores[alike] + 1e-6)), rows, mask[rows]))
    return merged


def _spread(votes: np.ndarray, number: int) -> np.ndarray:
    """Half are the farthest from each other, which finds small objects; half are even, which finds typical starts."""
    if len(votes) <= number:
        return np.arange(len(votes))
    chosen, distances = [0], np.full(len(votes), np.inf)
    for _ in range(number // 2 - 1):
        distances = np.minimum(distances, np.square(votes - votes[chosen[-1]]).sum(1))
        chosen.append(int(distances.argmax()))
    return np.union1d(chosen, np.linspace(0, len(votes) - 1, number // 2).astype(np.int64))
