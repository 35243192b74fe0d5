"""A network run on a whole scene: thinned, cut into tiles, and seen from several sides."""

import logging
from dataclasses import replace

import numpy as np
import torch

from .batch import collate, encode_scene
from .calibration import UNCALIBRATED, calibrate, lowest_score
from .config import SuperpointConfig, TileConfig
from .consensus import vote_on_labels, vote_on_objects
from .network import SSTNet
from .nodes import group_sum
from .segmentation import Segmentation, finish
from .superpoints import find_superpoints, rows_of, thin_scene
from .tiles import join_objects, split_into_tiles

log = logging.getLogger("tercet")

MOST_VIEWED = 3_000_000  # points, over all turns of a scene


class Segmenter:
    """Takes scenes with z up, in the unit that the network was trained in."""

    def __init__(self, model: SSTNet, superpoints: SuperpointConfig, tile: TileConfig) -> None:
        self.model = model
        self.superpoints = superpoints
        self.tile = tile
        self.turns = model.grouping.turns

    def segment(
        self,
        points: np.ndarray,
        colors: np.ndarray | None = None,
        faces: np.ndarray | None = None,
        superpoints: np.ndarray | None = None,
        raw: bool = False,
    ) -> Segmentation:
        """With `raw`, scores are the network's own and the weakest objects stay: what a calibration is fitted to."""
        turns = min(self.turns, max(MOST_VIEWED // len(points), 1))
        if turns < self.turns:
            log.info(f"a scene of {len(points):,} points is seen from {turns} of group.turns={self.turns} sides")
        views = [self._segment_once(_turned(points, turn, turns), colors, faces, superpoints) for turn in range(turns)]
        found = views[0] if turns == 1 else _vote(views)

        calibration = UNCALIBRATED if raw else self.model.calibration.tolist()
        found.scores = calibrate(found.scores, calibration)
        min_score = 0 if raw else lowest_score(calibration, self.model.grouping)
        return finish(found, np.arange(len(found.scores)), replace(self.model.grouping, min_score=min_score))

    def _segment_once(
        self, points: np.ndarray, colors: np.ndarray | None, faces: np.ndarray | None, superpoints: np.ndarray | None
    ) -> Segmentation:
        voxel_size, object_size = self.model.config.lengths
        kept, inverse, faces, ids = thin_scene(points, faces, superpoints, voxel_size, self.superpoints)
        points = points[kept]
        colors = rows_of(colors, kept)
        if ids is None and faces is not None:  # a mesh is not cut into tiles, so its superpoints come first
            ids = find_superpoints(points, colors, faces, None, self.superpoints)

        labels = np.empty(len(points), np.int64)
        instances = np.empty(len(points), np.int64)
        tile_of = np.empty(len(points), np.int64)
        parts = []
        rims = []
        objects = 0
        tiles = split_into_tiles(points, self.tile.points, self.tile.margin * object_size)
        for number, (core, rim) in enumerate(tiles):
            rows = np.concatenate([core, rim])
            part = self._segment_tile(points[rows], rows_of(colors, rows), rows_of(ids, rows))
            numbered = np.where(part.instances < 0, -1, part.instances + objects)
            labels[core] = part.labels[: len(core)]
            instances[core] = numbered[: len(core)]
            tile_of[core] = number
            rims.append((rim, numbered[len(core) :]))
            parts.append((part.classes, part.scores))
            objects += len(part.scores)

        classes, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
        pieces = Segmentation(labels[inverse], instances[inverse], classes, scores)
        groups = join_objects(instances, tile_of, rims, objects)
        return finish(pieces, groups, replace(self.model.grouping, min_points=1, min_score=0), relabel=False)

    @torch.no_grad()
    def _segment_tile(self, points: np.ndarray, colors: np.ndarray | None, ids: np.ndarray | None) -> Segmentation:
        superpoints = find_superpoints(points, colors, None, ids, self.superpoints)
        batch = collate([encode_scene(self.model.config, points, colors, superpoints)]).to(self.model.stage.device)
        out = self.model.eval().infer(batch)
        if out.members is None:
            labels = out.logits.argmax(1)[batch.voxels].cpu().numpy()
            return Segmentation(labels, np.full(len(points), -1), np.empty(0, np.int64), np.empty(0, np.float32))

        scores, classes = out.proposal_probabilities.masked_fill(self.model.is_stuff, -1).max(1)
        if self.model.grouping.by_vote:
            by_superpoint = out.ballots * batch.counts.sum(1, keepdim=True)
            ballots = group_sum(by_superpoint[out.members[1]], out.members[0], len(scores))
            classes = ballots.masked_fill(self.model.is_stuff, -1).argmax(1)
        if out.score_logits is not None and self.model.grouping.score:
            scores = out.score_logits.sigmoid()
        scores = scores.cpu().numpy()
        proposals, members = out.members.cpu().numpy()
        owners = suppress(proposals, members, np.bincount(superpoints), scores, self.model.grouping.nms_iou)
        labels = out.ballots.argmax(1).cpu().numpy()
        return Segmentation(labels[superpoints], owners[superpoints], classes.cpu().numpy(), scores)


def suppress(
    owners: np.ndarray, superpoints: np.ndarray, sizes: np.ndarray, scores: np.ndarray, max_iou: float
) -> np.ndarray:
    """Non-maximum suppression over (proposal, superpoint) pairs. Returns each superpoint's best survivor, or -1."""
    starts = np.searchsorted(owners, np.arange(len(scores) + 1))
    totals = np.bincount(owners, sizes[superpoints], len(scores))
    winners = np.full(len(sizes), -1)
    for proposal in np.argsort(-scores, kind="stable"):
        own = superpoints[starts[proposal] : starts[proposal + 1]]
        taken = own[winners[own] >= 0]
        overlapped, which = np.unique(winners[taken], return_inverse=True)
        shared = np.bincount(which, sizes[taken])
        unions = totals[proposal] + totals[overlapped] - shared
        if not (shared > max_iou * unions).any():
            winners[own[winners[own] < 0]] = proposal
    return winners


def _vote(views: list[Segmentation]) -> Segmentation:
    labels = vote_on_labels(np.stack([view.labels for view in views]))
    all_instances = np.stack([view.instances for view in views])
    instances, scores, leaders = vote_on_objects(all_instances, [view.scores for view in views])
    classes = np.concatenate([view.classes for view in views])[leaders]
    return Segmentation(labels, instances, classes, scores)


def _turned(points: np.ndarray, turn: int, turns: int) -> np.ndarray:
    """About the vertical, mirrored every other time, and off right angles, so that voxels and superpoints differ."""
    if not turn:
        return points
    angle = 2 * np.pi * (turn + 0.19 * turn / turns) / turns + 0.3
    cos, sin = np.cos(angle), np.sin(angle)
    mirror = ((-1) ** turn, 1, 1)
    return (points - points[0]) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * mirror
