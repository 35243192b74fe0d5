"""SSTNet: class and centre votes for every point, a tree over superpoints, and proposals cut from that tree."""

import numpy as np
import torch
from torch import Tensor, nn

from .batch import MIN_EXTENT as MIN_EXTENT
from .batch import Batch, Output, input_width
from .calibration import UNCALIBRATED
from .clustering import cluster_by_radius
from .config import GroupingConfig, ModelConfig
from .graph import Graph
from .grouper import QueryGrouper
from .heads import Refiner, Scorer, SplitClassifier, mlp
from .loss import loss_terms
from .nodes import Nodes, group_sum, on_device
from .sparse.grid import Grid
from .sparse.norm import NormReLU
from .sparse.unet import ResidualBlock, SparseConv, UNet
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
        self.config, self.grouping, self.finds_objects = config, grouping, not all(stuff)
        width, classes = config.widths[0], len(stuff)
        self.stem = SparseConv(input_width(config), width, 3)
        self.unet, self.norm = UNet(config.widths, config.blocks), NormReLU(width)
        self.class_head = mlp([width, width], classes, eps=1e-4)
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
        for module in self.unet.modules():
            if isinstance(module, ResidualBlock):
                module.recompute = config.checkpointing

    def forward(self, batch: Batch, score_ramp: tuple[float, float]) -> dict[str, Tensor]:
        """The present stage's loss terms, unweighted."""
        out = self.infer(batch)
        with torch.autocast(batch.features.device.type, enabled=False):
            return loss_terms(out, batch, score_ramp, self.finds_objects)

    def infer(self, batch: Batch) -> Output:
        grid = Grid.from_tables(batch.tables or batch.find_tables(len(self.config.widths), self.config.drop_odd_slab))
        features = self.norm(self.unet(self.stem(batch.features, grid.neighbours), grid)).float()  # [V, width]
        logits = self.class_head(features).float()
        votes = self.vote_head(features).float() if self.finds_objects else features.new_zeros(len(features), 3)

        # A voxel's points share its outputs. Pool those, and the points' own positions and colours, by superpoint.
        by_voxel = (features, logits.detach().softmax(1), votes)
        sizes = batch.counts.sum(1, keepdim=True)
        pooled, probabilities, mean_votes, positions, colors = (
            group_sum(values, batch.superpoints, len(sizes)) / sizes
            for values in (*(x.index_select(0, batch.voxels) for x in by_voxel), batch.positions, batch.colors)
        )
        mean_votes = torch.cat([mean_votes[:, :3] + positions, mean_votes[:, 3:]], 1)
        out = Output(logits, votes[:, :3], mean_votes, probabilities)
        by_queries = self.finds_objects and self.config.decoder == "queries"
        if by_queries and (self.training or self.grouping.method != "radius"):
            pooled_logits = group_sum(logits.index_select(0, batch.voxels), batch.superpoints, len(sizes)) / sizes
            nodes = pooled, pooled_logits, mean_votes, positions, batch.shapes[:, :3], colors, sizes[:, 0]
            return self.grouper(batch, Graph(*nodes, batch.edges, sizes[:0, 0]), features, self.is_stuff, out)
        stage = int(self.stage)
        if not self.finds_objects or (self.training and stage == HEADS):
            return out

        rows = np.flatnonzero(~self.is_stuff[probabilities.argmax(1)].cpu().numpy())
        out.leaves, out.host = on_device(rows, features), {"leaves": rows}
        no_variance = sizes.new_zeros(len(sizes), 2)
        superpoints = Nodes(sizes, pooled, probabilities, mean_votes.detach(), positions, colors, no_variance)
        leaves = superpoints.take(out.leaves)
        if by_queries:
            proposals, _ = self.propose_by_radius(batch, leaves, out)
            out.members, out.proposal_probabilities = out.candidates, proposals.probabilities
            return out
        leaves = leaves._replace(features=self.superpoint_layers(leaves.features).float())
        if not self.training and (stage == HEADS or self.grouping.method == "radius"):
            proposals, verdicts = self.propose_by_radius(batch, leaves, out)
        else:
            proposals, verdicts = self.propose_from_tree(batch, features, leaves, out)
        out.members, out.proposal_probabilities = out.candidates, proposals.probabilities

        if self.refiner is not None and stage >= TREE and (self.training or self.grouping.refine):
            owners, member_ids = out.candidates
            members = leaves.take(torch.searchsorted(out.leaves, member_ids))
            out.refine_logits = self.refiner(proposals, members, owners)
            if self.grouping.refine:
                out.host["members"] = out.host["members"][:, (out.refine_logits > 0).cpu().numpy()]
                out.members = on_device(out.host["members"], features)
        if stage == SCORES and (self.training or self.grouping.score):
            owners, points = _member_points(out.host["members"], batch.host["counts"].sum(1), batch.superpoints)
            inputs = features.index_select(0, batch.voxels[points]), batch.positions.index_select(0, points)
            out.score_logits = self.scorer(*inputs, owners, proposals, verdicts)
        return out

    def propose_from_tree(self, batch: Batch, features: Tensor, leaves: Nodes, out: Output) -> tuple[Nodes, Tensor]:
        """Returns the proposals, and for each the probabilities that it, its parent and its sibling are whole."""
        space = torch.cat([leaves.probabilities * self.grouping.class_weight, leaves.votes], 1)
        rows = out.host["leaves"]
        sizes, scenes = batch.host["counts"][rows].sum(1), batch.host["scenes"][rows]
        tree = out.tree = build_tree(space.cpu().numpy(), sizes, scenes, self.grouping.linkage)
        nodes, children = leaves.pool(tree), on_device(tree.children, features)
        seam_voxels, seam_joins = find_seams(batch, rows, tree)
        left, right = nodes.take(children[:, 0]), nodes.take(children[:, 1])
        out.split_logits = self.splitter(left, right, features.index_select(0, seam_voxels), seam_joins)

        whole = out.split_logits.detach().amin(1).sigmoid().cpu().numpy()
        chosen = np.unique(np.concatenate([tree.cut(whole > threshold) for threshold in self.grouping.thresholds]))
        chosen = self.list_members(chosen, tree, batch, out)
        whole = np.concatenate([np.ones(len(tree.order)), whole, [0]]).astype(np.float32)  # node -1 is no node
        verdicts = whole[np.stack([chosen, tree.parents[chosen], tree.siblings()[chosen]], 1)]
        return nodes.take(on_device(chosen, features)), on_device(verdicts, features)

    def propose_by_radius(self, batch: Batch, leaves: Nodes, out: Output) -> tuple[Nodes, Tensor]:
        kinds = batch.scenes[out.leaves] * len(self.is_stuff) + leaves.probabilities.argmax(1)
        tree = cluster_by_radius(leaves.votes[:, :3].cpu().numpy(), kinds.cpu().numpy(), self.grouping.radius)
        nodes, roots = leaves.pool(tree), np.flatnonzero(tree.parents < 0)
        roots = self.list_members(roots, tree, batch, out)
        return nodes.take(on_device(roots, kinds)), leaves.sizes.new_tensor([1, 0, 0]).expand(len(roots), 3)

    def list_members(self, nodes: np.ndarray, tree: Tree, batch: Batch, out: Output) -> np.ndarray:
        """Returns the nodes that are large enough to be proposals, and fills `out.candidates` with their members."""
        rows = out.host["leaves"]
        running = np.append(0, batch.host["counts"][rows[tree.order]].sum(1, dtype=np.float64).cumsum())
        nodes = nodes[running[tree.spans[nodes, 1]] - running[tree.spans[nodes, 0]] >= self.grouping.min_proposal]
        owners, members = tree.leaves(nodes)
        out.host["members"] = np.stack([owners, rows[members]])
        out.candidates = on_device(out.host["members"], out.leaves)
        return nodes


def find_seams(batch: Batch, leaves: Tensor | np.ndarray, tree: Tree) -> tuple[Tensor, Tensor]:
    """Voxels at which two leaves touch, and the join that brings those two together."""
    contacts, leaf_of = batch.host["contacts"], np.full(len(batch.scenes), -1)
    leaf_of[leaves.cpu().numpy() if isinstance(leaves, Tensor) else leaves] = np.arange(len(leaves))
    first, second = leaf_of[contacts[:, 1]], leaf_of[contacts[:, 2]]
    rows = np.flatnonzero((first >= 0) & (second >= 0))
    return on_device(contacts[rows, 0], batch.scenes), on_device(tree.joins(first[rows], second[rows]), batch.scenes)


def member_points(members: Tensor, superpoints: Tensor) -> tuple[Tensor, Tensor]:
    """From (proposal, superpoint) pairs to (proposal, point) pairs."""
    return _member_points(members.cpu().numpy(), torch.bincount(superpoints).cpu().numpy(), superpoints)


def _member_points(members: np.ndarray, sizes: np.ndarray, superpoints: Tensor) -> tuple[Tensor, Tensor]:
    edges = np.append(0, sizes.astype(np.int64).cumsum())
    pairs, places = expand_ranges(edges[members[1]], edges[members[1] + 1])
    return on_device(members[0, pairs], superpoints), superpoints.argsort(stable=True)[on_device(places, superpoints)]
