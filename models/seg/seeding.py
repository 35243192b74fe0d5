"""Where queries start, and how their masks become objects. This runs on the host, one scene at a time."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import cKDTree

CANDIDATE = 0.03  # a superpoint that is less likely to be on an object takes no part
SEEDS_A_PASS = 96
PATCH = 1000  # candidates that one pass spreads its seeds over: a crowded table top
REACH = 1.5  # object sizes round a patch's votes, beyond which its masks have nothing to find
MOST_NEAR = 2500  # candidates that a pass draws its masks over: those whose votes are nearest to its seeds'
MOST_LOOKS = 2  # patches that a candidate takes part in. Clutter that no mask is sure of would else be seeded all over
SAME = 0.7  # times its score: the share of a mask that better ones may cover before it counts as one of them
ALIKE_IOU = 0.7  # masks of one pass that overlap by more are averaged
FAINTEST = 0.02  # the probability at which the best mask still gets a superpoint that is surely on some object


class Mask(NamedTuple):
    score: float
    rows: np.ndarray  # of the candidates
    probabilities: np.ndarray  # one for each row


def draw_seeds(counts: np.ndarray, number: int) -> np.ndarray:
    """Training's seeds, among candidates with `counts` [C, 1 + objects] of points. Small objects get their turn."""
    if not len(counts):
        return np.zeros(number, np.int64)
    owners = counts.argmax(1)
    sizes = counts.max(1) + 1e-3
    chances = sizes / np.bincount(owners, sizes)[owners] ** 0.7  # an object's chance grows only slowly with its size
    chances *= np.where(owners == 0, 0.3, 1)  # a few start on no object, and learn to score low
    marks = (np.arange(number) + torch.rand(1, device="cpu").item()) / number  # the step's seed decides
    order = np.argsort(owners, kind="stable")
    return order[np.searchsorted(np.cumsum(chances[order]) / chances.sum(), marks).clip(max=len(order) - 1)]


class ObjectSearch:
    """Seeds are spread over the candidates that no mask has covered yet, a patch of the scene at a time.

    So the work follows the number of objects. The arguments have a row for each candidate.
    """

    def __init__(self, on_object: np.ndarray, sizes: np.ndarray, votes: np.ndarray) -> None:
        self.on_object = on_object > 0.5
        self.sizes = sizes
        self.votes = votes
        self.waiting = self.on_object.copy()
        self.looks = np.zeros(len(sizes), np.int64)
        self.masks: list[Mask] = []

    @property
    def is_finished(self) -> bool:
        return not self.waiting.any()

    def next_pass(self) -> tuple[np.ndarray, np.ndarray]:
        """The candidates that its masks are drawn over, and the places of its seeds among those."""
        centres = self.votes[:, :3]
        patch = np.flatnonzero(self.waiting)
        if len(patch) > PATCH:
            distances = np.abs(centres[patch] - centres[patch[0]]).max(1)
            patch = np.sort(patch[np.argpartition(distances, PATCH)[:PATCH]])
        seeds = patch[_spread(self.votes[patch], SEEDS_A_PASS)]
        self.waiting[seeds] = False
        if len(centres) > PATCH:
            self.looks[patch] += 1
            self.waiting[patch[self.looks[patch] >= MOST_LOOKS]] = False

        near = np.arange(len(centres))
        if len(centres) > 2 * PATCH:
            far = (centres < centres[seeds].min(0) - REACH) | (centres > centres[seeds].max(0) + REACH)
            near = np.flatnonzero(~far.any(1))
        if len(near) > MOST_NEAR:
            distances = cKDTree(np.nan_to_num(centres[seeds])).query(np.nan_to_num(centres[near]))[0]
            near = np.union1d(near[np.argpartition(distances, MOST_NEAR)[:MOST_NEAR]], seeds)
        return near, np.searchsorted(near, seeds)

    def add(self, near: np.ndarray, masks: np.ndarray, scores: np.ndarray) -> None:
        """A pass's `masks` [Q, near] and their `scores` [Q]."""
        self.masks += [mask._replace(rows=near[mask.rows]) for mask in _merge_alike(masks, scores, self.sizes[near])]
        covered = (masks[scores > 0.5] > 0.5).any(0)
        self.waiting[near[covered]] = False

    def objects(self) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's object or -1, and the objects' scores."""
        owners = np.full(len(self.sizes), -1)
        best_claim = np.zeros(len(self.sizes))
        taken = np.zeros(len(self.sizes))
        scores: list[float] = []
        for score, rows, probabilities in sorted(self.masks, key=lambda mask: -mask.score):
            inside = rows[probabilities > 0.5]
            if taken[inside] @ self.sizes[inside] < SAME * score * self.sizes[inside].sum():
                claims = probabilities * score
                wins = claims > best_claim[rows]
                best_claim[rows[wins]] = claims[wins]
                owners[rows[wins]] = len(scores)
                taken[rows] = np.maximum(taken[rows], probabilities)
                scores.append(score)
        return np.where(self.on_object, owners, -1), np.array(scores, np.float32)


def _merge_alike(masks: np.ndarray, scores: np.ndarray, sizes: np.ndarray) -> list[Mask]:
    """Each distinct mask, averaged with those that nearly equal it."""
    inside = (masks > 0.5).astype(np.float32)
    shared = inside * sizes @ inside.T
    iou = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared + 1e-6)
    free = shared.diagonal() > 0
    merged = []
    for query in np.argsort(-scores):
        if free[query]:
            alike = free & (iou[query] > ALIKE_IOU)
            free &= ~alike
            weights = scores[alike] + 1e-6
            mask = np.average(masks[alike], axis=0, weights=weights)
            rows = np.flatnonzero(mask > FAINTEST)
            merged.append(Mask(float(np.average(scores[alike], weights=weights)), rows, mask[rows]))
    return merged


def _spread(votes: np.ndarray, number: int) -> np.ndarray:
    """Half are the farthest from each other, which finds small objects; half are even, which finds typical starts."""
    if len(votes) <= number:
        return np.arange(len(votes))
    chosen = [0]
    distances = np.full(len(votes), np.inf)
    for _ in range(number // 2 - 1):
        distances = np.minimum(distances, np.square(votes - votes[chosen[-1]]).sum(1))
        chosen.append(int(distances.argmax()))
    return np.union1d(chosen, np.linspace(0, len(votes) - 1, number // 2).astype(np.int64))
