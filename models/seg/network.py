"""SSTNet: class and centre votes for every point, a tree over superpoints, and proposals cut from that tree."""

import numpy as np
import torch
from torch import Tensor, nn

from tercet.models.precision import full_precision

from .backbones import build_backbone
from .batch import Batch, Output, input_width
from .calibration import UNCALIBRATED
from .clustering import cluster_by_radius
from .config import GroupingConfig, ModelConfig
from .graph import Superpoints
from .grouper import QueryGrouper
from .heads import Refiner, Scorer, SplitClassifier, mlp
from .loss import loss_terms
from .nodes import Nodes, group_sum, on_device
from .sparse.grid import Grid
from .sparse.norm import NormReLU
from .sparse.unet import ResidualBlock, SparseConv
from .tree import Tree, build_tree, expand_ranges

STAGES = ("heads", "tree", "scores")
HEADS, TREE, SCORES = range(3)


class SSTNet(nn.Module):
    """Within a stage every layer runs in every step, if only on no rows, so ranks never wait for each other in vain."""

    stage: Tensor
    calibration: Tensor
    is_stuff: Tensor

    def __init__(self, config: ModelConfig, grouping: GroupingConfig, stuff: list[bool]) -> None:
        super().__init__()
        self.config = config
        self.grouping = grouping
        self.finds_objects = not all(stuff)
        width = config.widths[0]
        classes = len(stuff)

        self.stem = SparseConv(input_width(config), width, 3)
        self.unet = build_backbone(config)  # stored weights know any backbone by this name
        self.norm = NormReLU(width)
        self.class_head = mlp([width, width], classes, eps=1e-4)
        self.up_head = mlp([width, 2 * width], 3, eps=1e-4) if config.finds_up else None
        if self.finds_objects and config.decoder == "queries":
            self.vote_head = mlp([width, width], 3, eps=1e-4)
            self.grouper = QueryGrouper(config, classes)
        elif self.finds_objects:
            self.vote_head = mlp([width, width], 3 + config.embedding, eps=1e-4)
            self.superpoint_layers = mlp([width] * 3)
            self.splitter = SplitClassifier(config, classes)
            self.refiner = Refiner(config, classes) if config.with_refine else None
            self.scorer = Scorer(config, classes)

        self.register_buffer("stage", torch.tensor(HEADS))  # saved with the weights: what they have been trained for
        self.register_buffer("calibration", torch.tensor(UNCALIBRATED), persistent=config.calibrated)
        self.register_buffer("is_stuff", torch.tensor(stuff), persistent=False)
        for module in self.get_submodule("unet").modules():
            if isinstance(module, ResidualBlock):
                module.recompute = config.checkpointing

    def forward(self, batch: Batch, score_ramp: tuple[float, float], dice_smoothing: float = 1.0) -> dict[str, Tensor]:
        """The present stage's loss terms, unweighted."""
        out = self.infer(batch)
        with full_precision(batch.features.device):
            return loss_terms(out, batch, score_ramp, self.finds_objects, dice_smoothing)

    def voxel_features(self, batch: Batch) -> Tensor:
        """[V, width]."""
        grid = Grid.from_tables(batch.tables, batch.coords)
        features = self.stem(batch.features, grid.neighbours)
        return self.norm(self.unet(features, grid)).float()

    def run_head(self, head: nn.Module, features: Tensor, batch: Batch) -> Tensor:
        """[V, width] -> [V, C]. A voxel's points all get the same, so they matter only to BatchNorm's statistics."""
        if not (self.training and self.config.heads_by_point):
            return head(features).float()
        by_point = head(features.index_select(0, batch.voxels)).float()
        sizes = group_sum(torch.ones_like(by_point[:, :1]), batch.voxels, len(features))
        return group_sum(by_point, batch.voxels, len(features)) / sizes

    def infer(self, batch: Batch) -> Output:
        features = self.voxel_features(batch)
        logits = self.run_head(self.class_head, features, batch)  # [V, classes]
        votes = features.new_zeros(len(features), 3)
        if self.finds_objects:
            votes = self.run_head(self.vote_head, features, batch)
        superpoints = pool_superpoints(batch, features, logits, votes)
        out = Output(logits, votes[:, :3], superpoints.votes, superpoints.probabilities)
        out.ballots = out.probabilities
        if self.grouping.by_vote:
            choices = logits.argmax(1)[batch.voxels, None] == torch.arange(logits.shape[1], device=logits.device)
            out.ballots = superpoint_means(batch, choices.float())
        if self.up_head is not None:
            out.ups = self.up_head(features).float()

        if not self.finds_objects:
            return out
        if self.config.decoder == "queries":
            return self.group_by_queries(batch, features, superpoints, out)
        if self.training and int(self.stage) == HEADS:
            return out
        return self.group_by_tree(batch, features, superpoints, out)

    def group_by_queries(self, batch: Batch, features: Tensor, superpoints: Nodes, out: Output) -> Output:
        if not self.training and self.grouping.method == "radius":
            proposals, _ = self.propose_by_radius(batch, self.choose_leaves(superpoints, out), out)
            out.members = out.candidates
            out.proposal_probabilities = proposals.probabilities
            return out
        start = Superpoints(
            features=superpoints.features,
            logits=superpoint_means(batch, out.logits.index_select(0, batch.voxels)),
            votes=superpoints.votes,
            positions=superpoints.positions,
            normals=batch.shapes[:, :3],
            colors=superpoints.colors,
            sizes=superpoints.sizes[:, 0],
        )
        return self.grouper(batch, start, features, self.is_stuff, out)

    def group_by_tree(self, batch: Batch, features: Tensor, superpoints: Nodes, out: Output) -> Output:
        stage = int(self.stage)
        leaves = self.choose_leaves(superpoints, out)
        leaves = leaves._replace(features=self.superpoint_layers(leaves.features).float())
        if not self.training and (stage == HEADS or self.grouping.method == "radius"):
            proposals, verdicts = self.propose_by_radius(batch, leaves, out)
        else:
            proposals, verdicts = self.propose_from_tree(batch, features, leaves, out)
        out.members = out.candidates
        out.proposal_probabilities = proposals.probabilities

        if self.refiner is not None and stage >= TREE and (self.training or self.grouping.refine):
            owners, member_ids = out.candidates
            members = leaves.take(torch.searchsorted(out.leaves, member_ids))
            out.refine_logits = self.refiner(proposals, members, owners)
            if self.grouping.refine:
                stays = (out.refine_logits > 0).cpu().numpy()
                out.host["members"] = out.host["members"][:, stays]
                out.members = on_device(out.host["members"], features)

        if stage == SCORES and (self.training or self.grouping.score):
            owners, points = member_points(out.host["members"], batch)
            point_features = features.index_select(0, batch.voxels[points])
            positions = batch.positions.index_select(0, points)
            out.score_logits = self.scorer(point_features, positions, owners, proposals, verdicts)
        return out

    def choose_leaves(self, superpoints: Nodes, out: Output) -> Nodes:
        """The superpoints that seem to be on objects. No gradient flows back through their votes."""
        on_stuff = self.is_stuff[out.ballots.argmax(1)]
        rows = np.flatnonzero(~on_stuff.cpu().numpy())
        out.host = {"leaves": rows}
        out.leaves = on_device(rows, superpoints.sizes)
        return superpoints._replace(votes=superpoints.votes.detach()).take(out.leaves)

    def propose_from_tree(self, batch: Batch, features: Tensor, leaves: Nodes, out: Output) -> tuple[Nodes, Tensor]:
        """Returns the proposals, and for each the probabilities that it, its parent and its sibling are whole."""
        rows = out.host["leaves"]
        space = torch.cat([leaves.probabilities * self.grouping.class_weight, leaves.votes], 1)
        sizes = batch.host["counts"][rows].sum(1)
        tree = build_tree(space.cpu().numpy(), sizes, batch.host["scenes"][rows], self.grouping.linkage)
        out.tree = tree

        nodes = leaves.pool(tree)
        children = on_device(tree.children, features)
        left = nodes.take(children[:, 0])
        right = nodes.take(children[:, 1])
        seam_voxels, seam_joins = find_seams(batch, rows, tree)
        out.split_logits = self.splitter(left, right, features.index_select(0, seam_voxels), seam_joins)

        whole = out.split_logits.detach().amin(1).sigmoid().cpu().numpy()
        chosen = np.unique(np.concatenate([tree.cut(whole > threshold) for threshold in self.grouping.thresholds]))
        if not self.grouping.lone_superpoints:
            chosen = chosen[chosen >= len(rows)]
        chosen = self.list_members(chosen, tree, batch, out)
        whole = np.concatenate([np.ones(len(tree.order)), whole, [0]]).astype(np.float32)  # node -1 is no node
        verdicts = whole[np.stack([chosen, tree.parents[chosen], tree.siblings()[chosen]], 1)]
        return nodes.take(on_device(chosen, features)), on_device(verdicts, features)

    def propose_by_radius(self, batch: Batch, leaves: Nodes, out: Output) -> tuple[Nodes, Tensor]:
        kinds = batch.scenes[out.leaves] * len(self.is_stuff) + leaves.probabilities.argmax(1)
        tree = cluster_by_radius(leaves.votes[:, :3].cpu().numpy(), kinds.cpu().numpy(), self.grouping.radius)
        roots = self.list_members(np.flatnonzero(tree.parents < 0), tree, batch, out)
        verdicts = leaves.sizes.new_tensor([1, 0, 0]).expand(len(roots), 3)  # whole, with no parent or sibling
        return leaves.pool(tree).take(on_device(roots, kinds)), verdicts

    def list_members(self, nodes: np.ndarray, tree: Tree, batch: Batch, out: Output) -> np.ndarray:
        """Returns the nodes that are large enough to be proposals, and fills `out.candidates` with their members."""
        rows = out.host["leaves"]
        running = np.append(0, batch.host["counts"][rows[tree.order]].sum(1, dtype=np.float64).cumsum())
        sizes = running[tree.spans[nodes, 1]] - running[tree.spans[nodes, 0]]
        nodes = nodes[sizes >= self.grouping.min_proposal]
        owners, members = tree.leaves(nodes)
        out.host["members"] = np.stack([owners, rows[members]])
        out.candidates = on_device(out.host["members"], out.leaves)
        return nodes


def superpoint_means(batch: Batch, by_point: Tensor) -> Tensor:
    """[N, C] -> [S, C]."""
    return group_sum(by_point, batch.superpoints, len(batch.counts)) / batch.counts.sum(1, keepdim=True)


def pool_superpoints(batch: Batch, features: Tensor, logits: Tensor, votes: Tensor) -> Nodes:
    """A voxel's points share its outputs. Those, and the points' own positions and colours, by superpoint."""

    def pool(by_voxel: Tensor) -> Tensor:
        return superpoint_means(batch, by_voxel.index_select(0, batch.voxels))

    positions = superpoint_means(batch, batch.positions)
    votes = pool(votes)
    return Nodes(
        sizes=batch.counts.sum(1, keepdim=True),
        features=pool(features),
        probabilities=pool(logits.detach().softmax(1)),
        votes=torch.cat([votes[:, :3] + positions, votes[:, 3:]], 1),
        positions=positions,
        colors=superpoint_means(batch, batch.colors),
        variances=positions.new_zeros(len(positions), 2),
    )


def find_seams(batch: Batch, leaves: np.ndarray, tree: Tree) -> tuple[Tensor, Tensor]:
    """Voxels at which two leaves touch, and the join that brings those two together."""
    contacts = batch.host["contacts"]
    leaf_of = np.full(len(batch.scenes), -1)
    leaf_of[leaves] = np.arange(len(leaves))
    first, second = leaf_of[contacts[:, 1:]].T
    rows = np.flatnonzero((first >= 0) & (second >= 0))
    joins = tree.joins(first[rows], second[rows])
    return on_device(contacts[rows, 0], batch.scenes), on_device(joins, batch.scenes)


def member_points(members: np.ndarray, batch: Batch) -> tuple[Tensor, Tensor]:
    """From (proposal, superpoint) pairs to (proposal, point) pairs."""
    proposals, superpoints = members
    starts = np.append(0, batch.host["counts"].sum(1).astype(np.int64).cumsum())
    pairs, places = expand_ranges(starts[superpoints], starts[superpoints + 1])
    by_superpoint = batch.superpoints.argsort(stable=True)
    return on_device(proposals[pairs], by_superpoint), by_superpoint[on_device(places, by_superpoint)]
