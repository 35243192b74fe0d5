"""The loss terms. Each is a mean that is zero over no rows, and stays tied to the graph even then."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .batch import Batch, Output
from .graph import Graph
from .nodes import group_sum, on_device, subtree_sums

TEMPERATURE = 0.05  # in object sizes: how much nearer its own object must be for a superpoint to be sure


def loss_terms(
    out: Output, batch: Batch, score_ramp: tuple[float, float], objects: bool, dice_smoothing: float = 1.0
) -> dict[str, Tensor]:
    """The terms of the stage that made `out`, under the names of `LossConfig`."""
    terms = class_losses(out.logits, batch, dice_smoothing)
    if out.ups is not None:
        terms["up"] = _mean((out.ups - batch.ups.index_select(0, batch.coords[:, 0])).square().sum(1))
    if not objects:
        return terms
    terms |= offset_losses(out.offsets, batch)
    counts = batch.counts
    if out.graph is not None:
        return terms | query_losses(out, batch, score_ramp)
    if out.votes.shape[1] > 3:
        terms["embedding"] = embedding_loss(out.votes, batch.host["counts"], batch.host["scenes"])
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
        iou = best_iou(out.members, len(out.score_logits), counts, batch.scenes)
        terms["score"] = _binary_loss(out.score_logits, _ramp(iou, score_ramp))
    return terms


def query_losses(out: Output, batch: Batch, score_ramp: tuple[float, float]) -> dict[str, Tensor]:
    nodes = out.graph.nodes
    count = len(nodes.sizes)
    all_classes = torch.arange(nodes.logits.shape[1], device=nodes.sizes.device)
    by_class = group_sum((batch.labels[:, None] == all_classes).float(), batch.superpoints, count)  # [S, classes]
    class_loss = -(by_class * nodes.logits.log_softmax(1)).sum() / by_class.sum().clamp(min=1)

    on_object = (batch.instances >= 0)[:, None]
    held = group_sum(on_object.float(), batch.superpoints, count)  # [S, 1] points on objects
    centres = group_sum((batch.positions + batch.offsets) * on_object, batch.superpoints, count) / held.clamp(min=1)
    offset_loss = (held * (nodes.votes[:, :3] - centres).abs()).sum() / held.sum().clamp(min=1)

    # [S, 1 + G] points on stuff, then on each object. Unlabelled ones count for nothing.
    counts = torch.cat([by_class.sum(1, keepdim=True) - held, batch.counts[:, 1:]], 1)
    by_candidate = counts[out.queries.columns] * out.queries.real[..., None]  # [B, C, 1 + G]
    return {
        "graph": class_loss + offset_loss,
        "affinity": affinity_loss(out.graph, counts),
        "mask": mask_loss(out.mask_logits, out.queries.seeds, by_candidate),
        "score": _binary_loss(out.quality_logits, _ramp(mask_iou(out.mask_logits[-1], by_candidate), score_ramp)),
    }


def affinity_loss(graph: Graph, counts: Tensor) -> Tensor:
    """An edge's target is the chance that a point of each end lies on one object, given that not both are stuff."""
    shares = counts / graph.nodes.sizes[:, None]
    left, right = (shares.index_select(0, ends) for ends in graph.edges.T)
    known = left.sum(1) * right.sum(1) - left[:, 0] * right[:, 0]
    same = (left[:, 1:] * right[:, 1:]).sum(1) / known.clamp(min=1e-6)
    weights = known * (2 - same)  # the edges that part two objects are few, and matter most
    total = F.binary_cross_entropy_with_logits(graph.affinities, same.clamp(max=1), weights, reduction="sum")
    return total / weights.sum().clamp(min=1)


def mask_loss(logits: Tensor, seeds: Tensor, counts: Tensor) -> Tensor:
    """Dice loss and cross-entropy of `logits` [rounds, B, Q, C], against the object that each seed is on."""
    wanted = counts.argmax(2).gather(1, seeds)  # [B, Q]
    on_object = wanted > 0  # a query that starts on no object should find nothing
    truth = counts.mT.gather(1, wanted[..., None].expand(-1, -1, counts.shape[1])) * on_object[..., None]  # [B, Q, C]
    true_size = truth.sum(2)
    labelled = counts.sum(2)[:, None]  # [B, 1, C]

    masks = logits.sigmoid()
    dice = 1 - (2 * (masks * truth).sum(3) + 1) / ((masks * labelled).sum(3) + true_size + 1)
    shares = (truth / labelled.clamp(min=1)).expand_as(masks)
    entropy = (F.binary_cross_entropy_with_logits(logits, shares, reduction="none") * labelled).sum(3)
    return (dice * on_object + 2 * entropy / (true_size + labelled.sum(2)).clamp(min=1)).mean()


def mask_iou(logits: Tensor, counts: Tensor) -> Tensor:
    """[B, Q]: of each mask with the object that it fits best."""
    overlap = (logits > 0).float() @ counts  # [B, Q, 1 + G]
    iou = overlap / (overlap.sum(2, keepdim=True) + counts.sum(1, keepdim=True) - overlap).clamp(min=1)
    return F.pad(iou[..., 1:], (1, 0)).amax(2)


def class_losses(logits: Tensor, batch: Batch, smoothing: float = 1.0) -> dict[str, Tensor]:
    """Per point, but summed by voxel, since a voxel's points share its logits."""
    columns = logits.shape[1] + 1
    truth = group_sum(torch.ones_like(batch.voxels), batch.voxels * columns + batch.labels + 1, len(logits) * columns)
    truth = truth.view(-1, columns).T[1:].float()  # [classes, V] labelled points; softmax is faster this way round
    log_probabilities = logits.T.contiguous().log_softmax(0)
    probabilities = log_probabilities.exp()
    overlap = (probabilities * truth).sum(1)
    squares = (probabilities.square() * truth.sum(0) + truth).sum(1)
    return {
        "semantic": -(truth * log_probabilities).sum() / truth.sum().clamp(min=1),
        "dice": (1 - (2 * overlap + smoothing) / (squares + smoothing)).mean(),
    }


def offset_losses(offsets: Tensor, batch: Batch) -> dict[str, Tensor]:
    points = batch.on_objects
    predicted = offsets.index_select(0, batch.voxels[points])
    truth = batch.offsets.index_select(0, points)
    cosine = (predicted * truth).sum(1) / ((predicted.square().sum(1) * truth.square().sum(1)) + 1e-8).sqrt()
    return {"offset": _mean((predicted - truth).abs().sum(1)), "direction": _mean(1 - cosine)}


def embedding_loss(votes: Tensor, counts: np.ndarray, scenes: np.ndarray) -> Tensor:
    """Classify each superpoint among its scene's objects, by its distance to their mean votes, and draw it in."""
    total = votes[:0].sum()
    mostly_on_objects = counts[:, 1:].sum(1) > counts[:, 0]
    for scene in range(int(scenes[-1]) + 1):
        rows = np.flatnonzero((scenes == scene) & mostly_on_objects)
        own = votes.index_select(0, on_device(rows, votes))
        points = counts[rows, 1:]
        points = points[:, points.sum(0) > 0]
        weights = on_device(points / np.sqrt(points.sum(0)), votes)  # small objects count for more than their points
        centres = weights.T @ own / weights.sum(0)[:, None]
        distances = ((own[:, None] - centres).square().sum(2) + 1e-6).sqrt()
        costs = distances - (-distances / TEMPERATURE).log_softmax(1)
        total = total + (weights * costs).sum() / weights.sum().clamp(min=1)
    return total / (int(scenes[-1]) + 1)


def best_iou(members: Tensor, proposals: int, counts: Tensor, scenes: Tensor) -> Tensor:
    owners, superpoints = members
    overlap = group_sum(counts[superpoints], owners, proposals)
    scene = scenes.new_zeros(proposals).index_copy_(0, owners, scenes[superpoints])
    iou = overlap / (overlap.sum(1, keepdim=True) + group_sum(counts, scenes, len(scenes))[scene] - overlap)
    iou[:, 0] = 0
    return iou.nan_to_num().amax(1)


def _ramp(iou: Tensor, ends: tuple[float, float]) -> Tensor:
    low, high = ends
    return ((iou - low) / (high - low)).clamp(0, 1)


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(1, keepdim=True)


def _mean(values: Tensor) -> Tensor:
    return values.sum() / max(values.numel(), 1)


def _binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return _mean(F.binary_cross_entropy_with_logits(logits, targets, reduction="none"))
