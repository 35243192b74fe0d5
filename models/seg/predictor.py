"""From a cloud of any size to a class for every point and a list of objects."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree

from tercet.common.errors import UserError
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.strays import find_strays
from tercet.models.isolation import isolated

from .batch import collate, encode_scene
from .calibration import UNCALIBRATED, calibrate, lowest_score
from .config import Classes, GroupingConfig, ModelConfig, SuperpointConfig, TileConfig
from .consensus import vote_on_labels, vote_on_objects
from .network import SSTNet
from .segmentation import STRAY_GAP, Segmentation, finish
from .sparse.probe import choose_backend
from .sparse.unet import use_backend
from .superpoints import find_superpoints, thin_scene
from .tiles import join_objects, split_into_tiles

log = logging.getLogger("tercet")

MOST_VIEWED = 3_000_000  # points, over all turns of a scene


class Segmenter:
    """Runs a network on whole scenes, z-up and in the unit that it was trained in."""

    def __init__(self, model: SSTNet, superpoints: SuperpointConfig, tile: TileConfig) -> None:
        self.model, self.superpoints, self.tile = model, superpoints, tile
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
        grouping, calibration = self.model.grouping, UNCALIBRATED if raw else self.model.calibration.tolist()
        turns = min(self.turns, max(MOST_VIEWED // len(points), 1))
        if turns < self.turns:
            log.info(f"a scene of {len(points):,} points is seen from {turns} of group.turns={self.turns} sides")
        views = [self._segment_once(_turned(points, turn, turns), colors, faces, superpoints) for turn in range(turns)]
        found = views[0]
        if len(views) > 1:
            instances, scores, leaders = vote_on_objects(
                np.stack([v.instances for v in views]), [v.scores for v in views]
            )
            classes = np.concatenate([view.classes for view in views])[leaders]
            found = Segmentation(vote_on_labels(np.stack([view.labels for view in views])), instances, classes, scores)
        found.scores = calibrate(found.scores, calibration)
        least = 0 if raw else lowest_score(calibration, grouping)
        return finish(found, np.arange(len(found.scores)), replace(grouping, min_score=least))

    def _segment_once(
        self, points: np.ndarray, colors: np.ndarray | None, faces: np.ndarray | None, superpoints: np.ndarray | None
    ) -> Segmentation:
        voxel_size, object_size = self.model.config.lengths
        kept, inverse, faces, ids = thin_scene(points, faces, superpoints, voxel_size, self.superpoints)
        if ids is None and faces is not None:  # a mesh is not cut into tiles, so its superpoints come first
            ids = find_superpoints(points[kept], _rows(colors, kept), faces, None, self.superpoints)
        points = points[kept]
        labels, instances, tile_of = (np.empty(len(points), np.int64) for _ in range(3))
        rims, classes, scores, objects = [], [], [], 0
        tiles = split_into_tiles(points, self.tile.points, self.tile.margin * object_size)
        for number, (core, rim) in enumerate(tiles):
            rows = np.concatenate([core, rim])
            part = self._segment_tile(points[rows], _rows(colors, kept[rows]), _rows(ids, rows))
            found = np.where(part.instances < 0, -1, part.instances + objects)
            labels[core], instances[core], tile_of[core] = part.labels[: len(core)], found[: len(core)], number
            rims.append((rim, found[len(core) :]))
            classes.append(part.classes)
            scores.append(part.scores)
            objects += len(part.scores)
        groups = join_objects(instances, tile_of, rims, objects)
        pieces = Segmentation(labels[inverse], instances[inverse], np.concatenate(classes), np.concatenate(scores))
        return finish(pieces, groups, replace(self.model.grouping, min_points=1, min_score=0), relabel=False)

    @torch.no_grad()
    def _segment_tile(self, points: np.ndarray, colors: np.ndarray | None, ids: np.ndarray | None) -> Segmentation:
        superpoints = find_superpoints(points, colors, None, ids, self.superpoints)
        batch = collate([encode_scene(self.model.config, points, colors, superpoints)]).to(self.model.stage.device)
        out = self.model.eval().infer(batch)
        if out.members is None:
            labels = out.logits.argmax(1)[batch.voxels].cpu().numpy()
            return Segmentation(labels, np.full(len(points), -1), np.empty(0, np.int64), np.empty(0, np.float32))
        confidence, classes = out.proposal_probabilities.masked_fill(self.model.is_stuff, -1).max(1)
        by_class = out.score_logits is None or not self.model.grouping.score
        scores = (confidence if by_class else out.score_logits.sigmoid()).cpu().numpy()
        proposals, members = out.members.cpu().numpy()
        owner = suppress(proposals, members, np.bincount(superpoints), scores, self.model.grouping.nms_iou)
        labels = out.probabilities.argmax(1).cpu().numpy()
        return Segmentation(labels[superpoints], owner[superpoints], classes.cpu().numpy(), scores)


class Predictor(Segmenter):
    """A trained run, from the contents of its weights file: `config` and `metadata` as plain dicts."""

    def __init__(
        self, config: dict[str, Any], tensors: dict[str, Any], metadata: dict[str, Any], device: Any = "cpu"
    ) -> None:
        self.classes, self.trained_on = Classes(**metadata["classes"]), metadata.get("trained_on", {})
        self.up, self.scale = config["data"]["up"], config["data"]["scale"]
        model = SSTNet(ModelConfig(**config["model"]), GroupingConfig(**config["group"]), self.classes.stuff)
        expected = model.state_dict()
        for name in sorted({*expected, *tensors}):
            if name not in expected or name not in tensors or expected[name].shape != tensors[name].shape:
                raise UserError(f"{name} does not fit these settings; leave the model's keys as trained")
        model.load_state_dict(tensors)
        use_backend(model, choose_backend(model.config.backend, torch.device(device)))
        super().__init__(model.to(device), SuperpointConfig(**config["superpoints"]), TileConfig(**config["tile"]))

    @isolated
    def predict(
        self,
        points: Any,
        colors: Any = None,
        faces: Any = None,
        superpoints: Any = None,
        up: str | None = None,
        scale: float | None = None,
        name: str = "the input",
    ) -> Segmentation:
        """Segment `points` [N, 3], with `colors` [N, 3] as floats in 0..1 or as uint8.

        `up` and `scale` default to the run's `data.up` and `data.scale`. The result's labels index
        `self.classes.names`; `self.classes.ids` has the numbers that the training files used.
        """
        up, scale = up or self.up, self.scale if scale is None else scale
        points = np.asarray(points, np.float64)
        if points.ndim != 2 or points.shape[1] != 3 or not len(points) or not np.isfinite(points).all():
            raise UserError(f"{name}: points must be finite and shaped [N, 3], not {list(points.shape)} or NaN")
        if up not in ("x", "y", "z") or not scale > 0:
            raise UserError(f"{name}: up must be x, y or z, and scale above 0, not {up!r} and {scale}")
        if colors is not None:
            colors = np.asarray(colors)
            colors = colors.astype(np.float32) / (255 if colors.dtype == np.uint8 else 1)
            if colors.shape != points.shape or not 0 <= colors.min() <= colors.max() <= 1:
                raise UserError(f"{name}: colors must be shaped like the points, as floats in 0..1 or as uint8")
        if faces is not None:
            faces = np.asarray(faces, np.int64)
            if faces.shape[1:] != (3,) or not len(faces) or not 0 <= faces.min() <= faces.max() < len(points):
                raise UserError(f"{name}: faces must be shaped [F, 3], and hold rows of the points")
        if superpoints is not None and (superpoints := np.asarray(superpoints, np.int64)).shape != (len(points),):
            raise UserError(f"{name}: superpoints must hold one id for each point")
        given, points = (points, up, self.classes.names), turn_up(points, up, "z")
        points = np.ascontiguousarray(points if scale == 1 else points * scale)
        strays = find_strays(points, STRAY_GAP) if faces is None else np.zeros(len(points), bool)
        if not strays.any():
            return replace(self._segment_with_doubts(points, colors, faces, superpoints, name), source=given)
        log.warning(
            f"{name}: {strays.sum():,} stray points or rows of zeros are in no object; each has its nearest class"
        )
        kept = np.flatnonzero(~strays)
        found = self._segment_with_doubts(points[kept], _rows(colors, kept), None, _rows(superpoints, kept), name)
        source, some = np.cumsum(~strays) - 1, slice(None, None, 1 + len(kept) // 200_000)
        source[strays] = np.arange(len(kept))[some][cKDTree(points[kept[some]]).query(points[strays])[1]]
        instances = np.where(strays, -1, found.instances[source])
        return Segmentation(found.labels[source], instances, found.classes, found.scores, int(strays.sum()), given)

    def _segment_with_doubts(
        self, points: np.ndarray, colors: np.ndarray | None, faces: Any, superpoints: Any, name: str
    ) -> Segmentation:
        for doubt in doubts(points, colors, self.trained_on):
            log.warning(f"{name}: {doubt}")
        return self.segment(points, colors, faces, superpoints)


def suppress(
    owners: np.ndarray, superpoints: np.ndarray, sizes: np.ndarray, scores: np.ndarray, max_iou: float
) -> np.ndarray:
    """Non-maximum suppression over (proposal, superpoint) pairs. Returns each superpoint's best survivor, or -1."""
    edges = np.searchsorted(owners, np.arange(len(scores) + 1))
    totals = np.bincount(owners, sizes[superpoints], len(scores))
    winner = np.full(len(sizes), -1)
    for proposal in np.argsort(-scores, kind="stable"):
        own = superpoints[edges[proposal] : edges[proposal + 1]]
        taken = own[winner[own] >= 0]
        rivals, which = np.unique(winner[taken], return_inverse=True)
        shared = np.bincount(which, sizes[taken])
        if not (shared > max_iou * (totals[proposal] + totals[rivals] - shared)).any():
            winner[own[winner[own] < 0]] = proposal
    return winner


def measure_scene(points: np.ndarray) -> dict[str, float]:
    """What `doubts` compares: the distance between neighbours, and the height against the narrower width."""
    low, high = np.quantile(points[:: len(points) // 20_000 + 1], [0.01, 0.99], axis=0)
    if len(points) > 50_000:  # a patch shows the spacing as well as the whole does
        reach = np.abs(points[:, :2] - points[len(points) // 2, :2]).sum(1)
        points = points[np.argpartition(reach, 50_000)[:50_000]]
    points = np.unique(points, axis=0)  # a mesh may repeat its vertices
    gaps = cKDTree(points, balanced_tree=False).query(points[:: len(points) // 500 + 1], 2)[0][:, 1]
    gaps, (*widths, height) = gaps[np.isfinite(gaps)], high - low
    return {
        "spacing": float(np.median(gaps)) if len(gaps) else 0.0,
        "tallness": float(height / max(min(widths), 1e-30)),
    }


def leaning_floor(points: np.ndarray) -> bool:
    """Whether the largest plane that has the scene on one side of it is not level. A tall plant has no such plane."""
    rng = np.random.default_rng(0)
    points = points[rng.integers(len(points), size=1000)]
    a, b, c = points[rng.integers(len(points), size=(3, 1000))]
    normals = np.cross(b - a, c - a)
    lengths = np.linalg.norm(normals, axis=1)
    a, normals = a[lengths > 0], normals[lengths > 0] / lengths[lengths > 0, None]
    thickness = 0.003 * np.linalg.norm(np.subtract(*np.quantile(points, [0.99, 0.01], axis=0)))
    heights = (normals @ points.T - (normals * a).sum(1, keepdims=True)) / max(thickness, 1e-30)  # [planes, points]
    one_sided = np.minimum((heights > 3).mean(1), (heights < -3).mean(1)) < 0.05
    shares = (np.abs(heights) < 1).mean(1) * one_sided
    return bool(shares.max(initial=0) > 0.2 and abs(normals[shares.argmax(), 2]) < 0.9)


def doubts(points: np.ndarray, colors: np.ndarray | None, trained_on: dict[str, Any]) -> list[str]:
    """Ways in which a scene is unlike the training scenes."""
    if not trained_on:
        return []
    found, measured = [], measure_scene(points)
    ratio = measured["spacing"] / max(trained_on["spacing"], 1e-30)
    if ratio > 8 or 0 < ratio < 1 / 30:
        found.append(
            f"its points are {measured['spacing']:.3g} apart, those in training {trained_on['spacing']:.3g}; "
            f"if its unit differs, set data.scale (0.001 turns millimetres into metres)"
        )
    if measured["tallness"] > max(1.2, 2 * trained_on["tallness"]) and leaning_floor(points):
        found.append("it is much taller for its width than the training scenes; if z is not its up axis, set data.up")
    if colors is None and trained_on["colors"]:
        found.append("it has no colour, but the model was trained with colour; expect worse results")
    return found


def _turned(points: np.ndarray, turn: int, turns: int) -> np.ndarray:
    """About the vertical, mirrored every other time, and off right angles, so that voxels and superpoints differ."""
    if not turn:
        return points
    cos, sin = np.cos(angle := 2 * np.pi * (turn + 0.19 * turn / turns) / turns + 0.3), np.sin(angle)
    return (points - points[0]) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * ((-1) ** turn, 1, 1)


def _rows(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]
