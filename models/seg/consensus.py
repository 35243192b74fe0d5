"""One segmentation from several of the same points. Objects that all of them agree on score highest."""

import numpy as np
from scipy.sparse import csr_matrix

SAME_IOU = 0.5
LEAST_WEIGHT = 0.2  # of a vote, so that several unsure turns outvote one sure one


def vote_on_labels(labels: np.ndarray) -> np.ndarray:
    """[turns, N] -> [N] the commonest, the earliest of those on a tie."""
    support = np.stack([(labels == row).sum(0, dtype=np.int16) for row in labels])
    return labels[support.argmax(0), np.arange(labels.shape[1])]


def vote_on_objects(instances: np.ndarray, scores: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`instances` [turns, N] index each turn's `scores`. Returns instances [N], and for each object its score and the
    object that stands for it, numbered through all turns."""
    turns, points = instances.shape
    starts = np.cumsum([0, *map(len, scores)])
    turn_of = np.repeat(np.arange(turns), np.diff(starts))
    all_scores = np.concatenate(scores)
    numbered = np.where(instances < 0, -1, instances + starts[:-1, None])
    masks = _masks(numbered, starts[-1])
    iou = _iou(masks, masks).tocoo()
    # A turn's objects do not overlap, so each has at most one match in another turn.
    matches = iou.data > SAME_IOU
    first, second = iou.row[matches], iou.col[matches]
    backing = np.bincount(first, iou.data[matches] * all_scores[second], starts[-1])
    partners = np.split(second, np.searchsorted(first, np.arange(1, starts[-1])))
    groups = np.full(starts[-1] + 1, -1)
    leaders: list[np.integer] = []
    for leader in np.argsort(-backing, kind="stable"):
        if groups[leader] < 0 and len(own := partners[leader]):
            groups[own[groups[own] < 0]] = len(leaders)
            leaders.append(leader)

    # Each point joins the group with the heaviest votes, if at least half of the turns put it on an object.
    votes = groups[numbered]
    weights = np.append(LEAST_WEIGHT + all_scores, 0)[numbered]
    support = np.stack([((votes == row) * weights).sum(0) for row in votes])
    joined = np.where(2 * (votes >= 0).sum(0) >= turns, votes[support.argmax(0), np.arange(points)], -1)
    agreement = _iou(_masks(joined[None], len(leaders)), masks).tocoo()
    best = np.zeros((len(leaders), turns))
    np.maximum.at(best, (agreement.row, turn_of[agreement.col]), agreement.data * all_scores[agreement.col])
    return joined, best.mean(1).astype(np.float32), np.array(leaders, np.int64)


def _masks(numbered: np.ndarray, count: int) -> csr_matrix:
    turns, points = np.nonzero(numbered >= 0)
    return csr_matrix((np.ones(len(points)), (numbered[turns, points], points)), (count, numbered.shape[1]))


def _iou(first: csr_matrix, second: csr_matrix) -> csr_matrix:
    shared = (first @ second.T).tocoo()
    unions = first.getnnz(1)[shared.row] + second.getnnz(1)[shared.col] - shared.data
    return csr_matrix((shared.data / unions, (shared.row, shared.col)), shared.shape)
