"""The graph of superpoints, and a network that passes messages along it. It tells which edges lie inside an object."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import cKDTree
from torch import Tensor, nn

from tercet.models.geometry.voxels import group_means

from .nodes import group_sum, log_length

NEAREST = 4  # superpoints that each is joined to even if they do not touch
LONGEST_EDGE = 0.4  # in object sizes
NODE_MEASURES = 8
EDGE_MEASURES = 16
EMBEDDING = 8


def build_graph(positions: np.ndarray, superpoints: np.ndarray, contacts: np.ndarray) -> dict[str, np.ndarray]:
    """The fields `edges`, `contact_edges` and `shapes` of a `Batch`."""
    count = superpoints.max() + 1
    centres = group_means(positions, superpoints, count)
    local = positions - centres.take(superpoints, 0)
    spreads = group_means(np.einsum("ni,nj->nij", local, local).reshape(-1, 9), superpoints, count)
    variances, axes = np.linalg.eigh(spreads.reshape(-1, 3, 3))
    normals = axes[:, :, 0] * np.where(axes[:, 2:, 0] < 0, -1, 1)
    log_sides = np.log(np.sqrt(variances.clip(0)) + 0.005) + 4  # shifted to lie about 0, as all measures here are
    steepness = np.abs(axes[:, 2:, 2])

    near = cKDTree(centres).query(centres, range(2, NEAREST + 2), distance_upper_bound=LONGEST_EDGE)[1]
    rows, ranks = np.nonzero(near < count)
    first = np.append(contacts[:, 1], rows)
    second = np.append(contacts[:, 2], near[rows, ranks])
    keys, edge_of = np.unique(np.minimum(first, second) * count + np.maximum(first, second), return_inverse=True)
    return {
        "edges": np.stack([keys // count, keys % count], 1),
        "contact_edges": edge_of[: len(contacts)],
        "shapes": np.concatenate([normals, log_sides, steepness], 1, dtype=np.float32),
    }


class Superpoints(NamedTuple):
    """A row for each of S superpoints. Lengths are in object sizes."""

    features: Tensor  # [S, width]
    logits: Tensor  # [S, classes]
    votes: Tensor  # [S, 3 + EMBEDDING] the object's centre, then the learned dimensions that the graph network adds
    positions: Tensor  # [S, 3]
    normals: Tensor  # [S, 3]
    colors: Tensor  # [S, 3]
    sizes: Tensor  # [S] points

    def take(self, rows: Tensor) -> "Superpoints":
        """With `rows` [B, C], every field becomes [B, C, ...]."""
        return Superpoints(*(values.index_select(0, rows.flatten()).unflatten(0, rows.shape) for values in self))


class Graph(NamedTuple):
    nodes: Superpoints
    edges: Tensor  # [E, 2]
    affinities: Tensor  # [E] logits that both ends are on one object


class GraphNetwork(nn.Module):
    def __init__(self, voxel_width: int, width: int, layers: int, classes: int) -> None:
        super().__init__()
        edge_width = width // 2
        self.node_in = two_layers(voxel_width + NODE_MEASURES, width, width)
        self.edge_in = nn.Linear(voxel_width + EDGE_MEASURES, edge_width)
        self.layers = nn.ModuleList(MessageLayer(width, edge_width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.node_out = nn.Linear(width, classes + 3 + EMBEDDING)
        self.edge_out = two_layers(edge_width, edge_width, 1)
        with torch.no_grad():  # it starts out by agreeing with the voxels
            self.node_out.weight *= 0.1
            self.node_out.bias.zero_()

    def forward(
        self, start: Superpoints, shapes: Tensor, pairs: Tensor, seam_features: Tensor, seam_edges: Tensor
    ) -> Graph:
        """`start` holds the voxels' outputs, pooled, and `pairs` [E, 2] are the edges.

        `seam_features` [K, voxel width] are those of the voxels where the ends of `seam_edges` [K] touch.
        """
        sources = pairs.T.flatten()  # [2E] each edge both ways
        targets = pairs.T.flip(0).flatten()
        pull = start.votes.detach() - start.positions  # [S, 3] towards the object's centre
        node_measures = [
            shapes[:, 2:],
            start.sizes.log()[:, None] - 2,
            log_length(pull.norm(dim=1, keepdim=True)),
            4 * pull[:, 2:],
        ]
        nodes = self.node_in(torch.cat([start.features, *node_measures], 1))

        seam_length = group_sum(torch.ones_like(seam_features[:, :1]), seam_edges, len(pairs))
        seam_means = group_sum(seam_features, seam_edges, len(pairs)) / seam_length.clamp(min=1)
        seams = torch.cat([seam_means, seam_length.log1p()], 1)
        edges = self.edge_in(torch.cat([seams.repeat(2, 1), _measure_edges(start, pull, sources, targets)], 1))

        degree = group_sum(torch.ones_like(edges[:, :1]), targets, len(nodes)).clamp(min=1)
        for layer in self.layers:
            nodes, edges = layer(nodes, edges, sources, targets, degree)

        nodes = self.norm(nodes)
        logits, shift, embedding = self.node_out(nodes).float().split([start.logits.shape[1], 3, EMBEDDING], 1)
        votes = torch.cat([start.votes + 0.25 * shift, embedding], 1)
        affinities = self.edge_out(edges).float().view(2, len(pairs)).sum(0)
        return Graph(start._replace(features=nodes, logits=start.logits + logits, votes=votes), pairs, affinities)


class MessageLayer(nn.Module):
    def __init__(self, width: int, edge_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.ends = nn.Linear(width, 2 * edge_width)
        self.edge = nn.Linear(edge_width, edge_width)
        self.gate = nn.Linear(edge_width, 1)
        self.update = two_layers(width + 2 * edge_width, 2 * width, width)

    def forward(
        self, nodes: Tensor, edges: Tensor, sources: Tensor, targets: Tensor, degree: Tensor
    ) -> tuple[Tensor, Tensor]:
        normed = self.norm(nodes)
        sent, received = self.ends(normed).chunk(2, 1)
        messages = (self.edge(edges.relu()) + sent.index_select(0, sources) + received.index_select(0, targets)).relu()
        # The gate lets a superpoint tell the neighbours on its own object from the others.
        gated = messages * self.gate(messages).sigmoid()
        heard = [group_sum(values, targets, len(nodes)) / degree for values in (messages, gated)]
        return nodes + self.update(torch.cat([normed, *heard], 1)), edges + messages


def two_layers(width_in: int, hidden: int, width_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width_in, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width_out))


@torch.no_grad()
def _measure_edges(nodes: Superpoints, pull: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """[2E, EDGE_MEASURES - 1], unchanged by a turn about the vertical."""
    rows = torch.stack([nodes.positions, pull, nodes.normals, nodes.colors], 1)
    start, own_pull, own_normal, own_color = rows.index_select(0, sources).unbind(1)
    end, far_pull, far_normal, far_color = rows.index_select(0, targets).unbind(1)
    step = end - start
    vote_gap = end + far_pull - start - own_pull
    along = F.normalize(step, dim=1)
    own_rise = (along * own_normal).sum(1)
    far_rise = (along * far_normal).sum(1)
    agreement = (own_normal * far_normal).sum(1)
    measures = [
        log_length(step.norm(dim=1)),
        log_length(vote_gap.norm(dim=1)),
        along[:, 2],
        4 * vote_gap[:, 2],
        4 * (along * own_pull).sum(1),
        4 * (along * far_pull).sum(1),
        2 * own_rise.abs(),
        2 * far_rise.abs(),
        2 * agreement.abs() - 1,
        2 * own_rise * own_normal[:, 2],
        2 * far_rise * far_normal[:, 2],
        4 * own_rise * far_rise * agreement.sign(),  # above 0 at a step, below 0 round a bend
    ]
    return torch.cat([torch.stack(measures, 1), 2 * (far_color - own_color).abs()], 1)
