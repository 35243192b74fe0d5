"""The loss terms. Each is a mean that is zero over no rows, and stays tied to the graph even then."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .batch import Batch, Output
from .nodes import group_sum, on_device, subtree_sums

TEMPERATURE = 0.05  # in object sizes: how much nearer its own object must be for a superpoint to be sure


def loss_terms(out: Output, batch: Batch, score_ramp: tuple[float, float], objects: bool) -> dict[str, Tensor]:
    """The terms of the stage that made `out`, under the names of `LossConfig`."""
    terms = class_losses(out.logits, batch)
    if not objects:
        return terms
    terms |= offset_losses(out.offsets, batch)
    # counts[s, i]: points of superpoint s on its scene's object i - 1. Column 0 is the background.
    columns = int(batch.instances.max()) + 2
    cells = batch.superpoints * columns + batch.instances + 1
    counts = torch.bincount(cells, minlength=len(batch.scenes) * columns).view(-1, columns).float()
    if out.votes.shape[1] > 3:
        terms["embedding"] = embedding_loss(out.votes, counts, batch.scenes)
    if out.split_logits is not None:
        shares = _shares(subtree_sums(counts[out.leaves].double(), out.tree).float())
        left, right = on_device(out.tree.children, shares).T
        same = (shares[left] * shares[right]).sum(1, keepdim=True)  # the chance that two points share an object
        terms["split"] = _binary_loss(out.split_logits, same.expand(-1, 2))
    if out.refine_logits is not None:
        owners, superpoints = out.candidates
        # A superpoint should stay by its share of the proposal's main object. SSTNet's product of shares would
        # put a mixed proposal's every member below a half.
        main = group_sum(counts[superpoints], owners, len(out.proposal_probabilities)).argmax(1)
        terms["refine"] = _binary_loss(out.refine_logits, _shares(counts)[superpoints, main[owners]])
    if out.score_logits is not None:
        low, high = score_ramp
        iou = best_iou(out.members, len(out.score_logits), counts, batch.scenes)
        terms["score"] = _binary_loss(out.score_logits, ((iou - low) / (high - low)).clamp(0, 1))
    return terms


def class_losses(logits: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Per point, but summed by voxel, since a voxel's points share its logits."""
    columns = logits.shape[1] + 1
    truth = torch.bincount(batch.voxels * columns + batch.labels + 1, minlength=len(logits) * columns)
    truth = truth.view(-1, columns).T[1:].float()  # [classes, V] labelled points; softmax is faster this way round
    log_probabilities = logits.T.contiguous().log_softmax(0)
    probabilities = log_probabilities.exp()
    overlap, squares = (probabilities * truth).sum(1), (probabilities.square() * truth.sum(0) + truth).sum(1)
    return {
        "semantic": -(truth * log_probabilities).sum() / truth.sum().clamp(min=1),
        "dice": (1 - (2 * overlap + 1) / (squares + 1)).mean(),
    }


def offset_losses(offsets: Tensor, batch: Batch) -> dict[str, Tensor]:
    points = (batch.instances >= 0).nonzero()[:, 0]
    predicted, truth = offsets.index_select(0, batch.voxels[points]), batch.offsets.index_select(0, points)
    cosine = (predicted * truth).sum(1) / ((predicted.square().sum(1) * truth.square().sum(1)) + 1e-8).sqrt()
    return {"offset": _mean((predicted - truth).abs().sum(1)), "direction": _mean(1 - cosine)}


def embedding_loss(votes: Tensor, counts: Tensor, scenes: Tensor) -> Tensor:
    """Classify each superpoint among its scene's objects, by its distance to their mean votes, and draw it in."""
    total = votes[:0].sum()
    for scene in range(int(scenes[-1]) + 1):
        rows = ((scenes == scene) & (counts[:, 1:].sum(1) > counts[:, 0])).nonzero()[:, 0]
        weights, own = counts[rows, 1:], votes.index_select(0, rows)
        weights = weights[:, weights.sum(0) > 0]
        weights = weights / weights.sum(0).sqrt()  # small objects count for more than their points
        centres = weights.T @ own / weights.sum(0)[:, None]
        distances = ((own[:, None] - centres).square().sum(2) + 1e-6).sqrt()
        costs = distances - (-distances / TEMPERATURE).log_softmax(1)
        total = total + (weights * costs).sum() / weights.sum().clamp(min=1)
    return total / (scenes[-1] + 1)


def best_iou(members: Tensor, proposals: int, counts: Tensor, scenes: Tensor) -> Tensor:
    owners, superpoints = members
    overlap = group_sum(counts[superpoints], owners, proposals)
    scene = scenes.new_zeros(proposals).index_copy_(0, owners, scenes[superpoints])
    iou = overlap / (overlap.sum(1, keepdim=True) + group_sum(counts, scenes, int(scenes[-1]) + 1)[scene] - overlap)
    iou[:, 0] = 0
    return iou.nan_to_num().amax(1)


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(1, keepdim=True)


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(values.numel(), 1)


def _binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return _mean(F.binary_cross_entropy_with_logits(logits, targets, reduction="none"))
