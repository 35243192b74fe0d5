"""Settings of the scene model. Lengths are in the training data's unit unless a comment says otherwise."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tercet.common.errors import UserError

Weight = float | list[int | float]


def _require(section: str, config: Any, rule: str, *keys: str) -> None:
    test = {"above 0": lambda x: x > 0, "0 or more": lambda x: x >= 0, "between 0 and 1": lambda x: 0 <= x <= 1}[rule]
    for key in keys:
        value = getattr(config, key)
        values = value if isinstance(value, list) else [value]
        if value is not None and not (values and all(map(test, values))):
            raise UserError(f"{section}.{key} is {value}, but must be {rule}")


@dataclass
class ModelConfig:
    voxel_size: float | None = None  # edge of a voxel; default: derived from the training data
    object_size: float | None = None  # a typical object's diagonal, the network's unit of length; default: derived
    colors: bool = True  # feed colour to the network
    coordinates: Literal["none", "height", "xyz"] = "height"  # feed height over the local ground, or centred xyz
    normals: bool = True  # feed surface direction and the points' place inside each voxel
    backbone: str = "unet"  # an entry of BACKBONES in models/seg/backbones.py
    widths: list[int] = field(default_factory=lambda: [16, 32, 48, 64])  # of the U-Net's levels; fastest in 16s
    blocks: int = 1  # residual blocks on each side of a level
    embedding: int = 8  # learned dimensions that join the shifted position in the tree's distance; SSTNet has 0
    relative: bool = True  # judge splits by distances and contacts; false: by absolute coordinates, as SSTNet does
    split_widths: list[int] = field(default_factory=lambda: [96, 64])  # hidden layers of the split classifier
    with_refine: bool = False  # train SSTNet's graph network that prunes the tree's proposals; it gains nothing here
    refine_width: int = 48  # its hidden width
    score_grid: int = 10  # voxels along a proposal's longest side in the scoring network
    drop_odd_slab: bool = False  # halve extents as spconv's layers do, for weights that were trained with them
    heads_by_point: bool = False  # the heads' BatchNorms count points, as SSTNet's do, and not voxels
    backend: Literal["auto", "spconv", "torch"] = "auto"  # sparse convolution; auto tries spconv in a child process
    checkpointing: bool = False  # recompute the U-Net's blocks in the backward pass, to save memory
    fusion_epochs: float | None = None  # epochs before the tree starts to train; default: by stage_shares
    score_epochs: float | None = None  # epochs before the scores start to train; default: by stage_shares
    stage_shares: tuple[float, float] = (0.35, 0.7)  # the same two moments, as shares of the run
    decoder: Literal["tree", "queries"] = "queries"  # what groups superpoints: SSTNet's tree, or a graph and queries
    graph_width: int = 48  # of the queries and the superpoints' features
    graph_depth: int = 3  # rounds of messages between superpoints
    query_depth: int = 2  # times that a query redraws its mask
    queries: int = 32  # in each training crop
    calibrated: bool = True  # at each validation, fit the scores to how often objects are right, and their threshold
    finds_up: bool = False  # also learn which way is up, from the scenes that augment.tumble turns

    def __post_init__(self) -> None:
        sizes = ("voxel_size", "object_size", "widths", "blocks", "split_widths", "refine_width", "score_grid")
        if self.graph_width < 2:
            raise UserError(f"model.graph_width is {self.graph_width}, but must be 2 or more")
        _require("model", self, "above 0", *sizes, "graph_depth", "query_depth", "queries")
        _require("model", self, "0 or more", "embedding", "fusion_epochs", "score_epochs")
        if not 0 <= self.stage_shares[0] <= self.stage_shares[1] <= 1:
            raise UserError(f"model.stage_shares is {list(self.stage_shares)}, but must ascend between 0 and 1")
        if self.fusion_epochs is not None and self.score_epochs is not None and self.score_epochs < self.fusion_epochs:
            raise UserError("model.score_epochs is below model.fusion_epochs, but scores need the tree; raise it")

    @property
    def lengths(self) -> tuple[float, float]:
        if self.voxel_size is None or self.object_size is None:
            raise UserError("model.voxel_size and model.object_size are not set; give both")
        return self.voxel_size, self.object_size

    def stage_starts(self, total_steps: int, steps_per_epoch: int) -> tuple[int, int]:
        """The steps at which the tree and the scores start to train. Queries train from the first."""
        if self.decoder == "queries":
            return 0, 0
        tree, scores = (
            round(share * total_steps if epochs is None else epochs * steps_per_epoch)
            for share, epochs in zip(self.stage_shares, (self.fusion_epochs, self.score_epochs), strict=True)
        )
        return tree, max(tree, scores)


@dataclass
class SuperpointConfig:
    source: Literal["auto", "cloud"] = "auto"  # auto: a file's own ids, else its mesh edges, else nearest neighbours
    thin: float = 0.6  # first keep one point per cell of this many voxels; 0 keeps all
    neighbours: int = 8  # edges from each point of a cloud
    threshold: float = 0.1  # higher gives larger and less pure superpoints
    color_weight: float = 1.0  # of a colour difference, against a difference of normals
    min_points: int = 4  # smaller superpoints join a neighbour
    max_points: int | None = 32  # superpoints stop growing here, so that one mistake costs little

    def __post_init__(self) -> None:
        _require("superpoints", self, "above 0", "neighbours", "min_points", "max_points")
        _require("superpoints", self, "0 or more", "thin", "threshold", "color_weight")


@dataclass
class GroupingConfig:
    method: Literal["tree", "radius"] = "tree"  # tree: by model.decoder; radius: by shifted points, as a baseline
    linkage: Literal["average", "centroid"] = "centroid"  # the tree's distance: of members, or of their means
    radius: float = 0.06  # for that method, and until the tree has been trained; in object sizes
    class_weight: float = 0.25  # of class probabilities in the tree's distance, against positions in object sizes
    thresholds: list[float] = field(default_factory=lambda: [0.3, 0.5, 0.7])  # each walk down the tree adds proposals
    by_vote: bool = False  # superpoints and proposals take their points' commonest class, not the likeliest on average
    lone_superpoints: bool = True  # one that the walk leaves alone is a proposal too
    refine: bool = True  # prune the tree's proposals, if the model was trained with_refine
    score: bool = True  # rank proposals by the scoring network; false: by class probability
    nms_iou: float = 0.3  # a proposal of the tree that overlaps a better one by more is dropped
    min_proposal: int = 15  # fewest points of such a proposal, after thinning
    min_points: int = 25  # fewest points of an object
    min_score: float | Literal["auto"] = "auto"  # lowest score of an object; auto: what counted best in validation
    turns: int = 8  # a scene is seen from so many sides, which then vote; in training, only at the last validation

    def __post_init__(self) -> None:
        _require("group", self, "above 0", "radius", "min_proposal", "min_points", "turns")
        _require("group", self, "0 or more", "class_weight")
        _require("group", self, "between 0 and 1", "thresholds", "nms_iou", *["min_score"] * (self.min_score != "auto"))


@dataclass
class LossConfig:
    semantic: Weight = 1.0  # cross-entropy of the class
    dice: Weight = 1.0  # dice loss of the class
    dice_smoothing: float = 1.0  # points that are added to both sides of its ratio
    offset: Weight = 1.0  # L1 error of the offset to the object's centre, in object sizes
    direction: Weight = 1.0  # one minus the cosine of that offset
    embedding: Weight = 1.0  # a superpoint must lie nearest to its own object in the tree's space
    split: Weight = 1.0  # the split classifier
    refine: Weight = 1.0  # the pruning network
    score: Weight = 1.0  # the scoring network
    score_ramp: tuple[float, float] = (0.25, 1.0)  # the IoUs at which a proposal's target score is 0 and 1
    affinity: Weight = 2.0  # queries: whether an edge between superpoints lies inside one object
    mask: Weight = 2.0  # queries: cross-entropy and dice loss of each round's masks
    graph: Weight = 1.0  # queries: each superpoint's class and offset after the graph network
    up: Weight = 1.0  # squared error of each voxel's guess at the up direction, with model.finds_up

    def __post_init__(self) -> None:
        if not 0 <= self.score_ramp[0] < self.score_ramp[1] <= 1:
            raise UserError(f"loss.score_ramp is {list(self.score_ramp)}, but must ascend between 0 and 1")


@dataclass
class TileConfig:
    points: int = 400_000  # a scene with more points than this, after thinning, is split into tiles
    margin: float = 0.75  # by how much tiles overlap, in object sizes

    def __post_init__(self) -> None:
        _require("tile", self, "above 0", "points", "margin")


@dataclass
class EvalConfig:
    mode: Literal["objects", "none"] = "objects"  # none turns evaluation off
    min_points: int = 1  # AP ignores true and predicted objects with fewer points; ScanNet's rule is 100
    samples: int = 3  # scenes that are drawn in samples/ and in the report
    submission: bool = False  # also write ScanNet's submission files to <out>/submission

    def __post_init__(self) -> None:
        _require("eval", self, "above 0", "min_points")
        _require("eval", self, "0 or more", "samples")


@dataclass
class PredictConfig:
    las: bool = True  # a LAS or LAZ input also comes back in its own format, with the new fields
    split: bool = False  # also write each object as a cloud of its own, <stem>/<id>.ply


class Classes(NamedTuple):
    names: list[str]
    stuff: list[bool]  # classes without instances
    ids: list[int]  # what each class is called in the user's files
