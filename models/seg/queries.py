"""A query decoder over superpoints. A query starts at one superpoint, and redraws its object's mask round by round.

SPFormer learns its queries, and must match them to the objects. A query that starts on an object knows which one it
has to find, so this learns in minutes. Shapes: B scenes, Q queries and C candidate superpoints in each, padded.
The constants in the measures only bring each near the range -1..1.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from torch import Tensor, nn

from tercet.models.precision import full_precision

from .graph import Graph, Superpoints, two_layers
from .nodes import group_sum, log_length, on_device

PAIR_WIDTH = 24  # of what is known about a query and a candidate
HEADS = 2  # dot products between the two
PAIR_MEASURES = 6 + HEADS + 4 + 3  # against the mask, those products, from the seed, and among neighbours
MASK_MEASURES = 6
FARTHEST = 20.0  # of a path, in object sizes or in nats


class Queries(NamedTuple):
    columns: Tensor  # [B, C] the candidates' superpoints
    real: Tensor  # [B, C] 0 for padding
    seeds: Tensor  # [B, Q] the column that each query starts at
    paths: Tensor  # [B, Q, C, 2] the shortest from the seed: by length, and by how unlikely its edges are
    links: Tensor  # [L, 2] edges among the B * C candidates, both ways
    link_edges: Tensor  # [L] their rows among the graph's edges


class Outline(NamedTuple):
    """What the host needs to know of a graph, to place queries on it."""

    edges: np.ndarray  # [E, 2]
    costs: np.ndarray  # [E, 2] length, and minus the log of the affinity


def place_queries(outline: Outline, columns: list[np.ndarray], seeds: list[np.ndarray], like: Tensor) -> Queries:
    """For each scene, its candidates in ascending order and the places of its Q seeds among them."""
    width = max(1, *map(len, columns))
    padded = np.zeros((len(columns), width), np.int64)
    real = np.zeros((len(columns), width), np.float32)
    paths = np.full((len(columns), len(seeds[0]), width, 2), FARTHEST, np.float32)
    links = [np.empty((0, 2), np.int64)]
    link_edges = [np.empty(0, np.int64)]
    column_of = np.empty(max(outline.edges.max(initial=0), *(own.max(initial=0) for own in columns)) + 1, np.int64)
    for scene, own in enumerate(columns):
        if not len(own):
            continue
        padded[scene, : len(own)] = own
        real[scene, : len(own)] = 1

        column_of[:] = -1
        column_of[own] = np.arange(len(own))
        ends = column_of[outline.edges]
        rows = np.flatnonzero((ends[:, 0] >= 0) & (ends[:, 1] >= 0))
        ends = np.concatenate([ends[rows], ends[rows, ::-1]])
        rows = np.tile(rows, 2)
        links.append(ends + scene * width)
        link_edges.append(rows)

        for kind, costs in enumerate(np.nan_to_num(outline.costs[rows]).T):
            graph = csr_matrix((costs + 1e-4, ends.T), (len(own), len(own)))  # a cost of 0 would be no edge
            paths[scene, :, : len(own), kind] = dijkstra(graph, indices=seeds[scene], limit=FARTHEST).clip(max=FARTHEST)
    arrays = padded, real, np.stack(seeds), paths, np.concatenate(links), np.concatenate(link_edges)
    return Queries(*(on_device(array, like) for array in arrays))


class QueryDecoder(nn.Module):
    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self.rounds = nn.ModuleList(Round(width) for _ in range(rounds))
        self.scorer = two_layers(2 * width + PAIR_WIDTH + MASK_MEASURES, width, 1)

    def forward(self, graph: Graph, queries: Queries) -> tuple[Tensor, Tensor]:
        """Each round's mask logits [rounds, B, Q, C], and the logit of the last masks' quality [B, Q]."""
        nodes = graph.nodes.take(queries.columns)
        # Squared distances are taken as differences of squares, which needs small numbers and full precision.
        origin = nodes.positions[:, :1]
        votes = torch.cat([nodes.votes[..., :3] - origin, nodes.votes[..., 3:]], 2)
        nodes = nodes._replace(positions=nodes.positions - origin, votes=votes, sizes=nodes.sizes * queries.real)
        affinities = graph.affinities.detach().sigmoid().index_select(0, queries.link_edges)
        at_seeds = torch.zeros_like(queries.paths[..., 0]).scatter_(2, queries.seeds[..., None], 1.0)  # [B, Q, C]
        seed_features = at_seeds @ nodes.features
        from_seeds = _measure_from_seeds(nodes, at_seeds, queries.paths)

        masks = at_seeds.maximum((-2 * queries.paths[..., 1]).exp())  # at first, what likely edges lead to
        all_logits = []
        for redraw in self.rounds:
            neighbours = _among_neighbours(masks, affinities, queries.links)
            logits, query, hidden = redraw(nodes, seed_features, masks, torch.cat([from_seeds, neighbours], 3))
            masks = logits.detach().sigmoid() * queries.real[:, None]
            all_logits.append(logits)

        weights = masks * nodes.sizes[:, None]
        weights = weights / weights.sum(2, keepdim=True).clamp(min=1)
        summary = [
            query,
            weights @ nodes.features,
            (weights[:, :, None] @ hidden)[:, :, 0],
            _measure_masks(masks, nodes.sizes, _among_neighbours(masks, affinities, queries.links)),
        ]
        return torch.stack(all_logits), self.scorer(torch.cat(summary, 2)).float()[..., 0]


class Round(nn.Module):
    """From the present masks to better ones: each candidate is judged against the summary of each mask."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Sequential(two_layers(2 * width + 3, width, width), nn.LayerNorm(width))
        self.from_query = nn.Linear(width, PAIR_WIDTH + width // HEADS * HEADS)
        self.from_node = nn.Linear(width, PAIR_WIDTH + width // HEADS * HEADS)
        self.from_pair = nn.Linear(PAIR_MEASURES, PAIR_WIDTH, bias=False)
        self.hidden = nn.Linear(PAIR_WIDTH, PAIR_WIDTH)
        self.logit = nn.Linear(PAIR_WIDTH, 1)

    def forward(self, nodes: Superpoints, seed_features: Tensor, masks: Tensor, known: Tensor) -> tuple[Tensor, ...]:
        """Returns the masks' logits [B, Q, C], the queries [B, Q, width], and each pair's hidden features."""
        weights = masks * nodes.sizes[:, None]
        total = weights.sum(2, keepdim=True).clamp(min=1e-3)
        weights = weights / total
        with full_precision(masks.device):
            measures, spreads = _measure_against_masks(nodes, weights)
        query = self.query(torch.cat([seed_features, weights @ nodes.features, total.log() / 2 - 2, spreads], 2))

        asked = self.from_query(query)  # [B, Q, PAIR_WIDTH + width]
        offered = self.from_node(nodes.features)  # [B, C, PAIR_WIDTH + width]
        products = (_split_heads(asked) @ _split_heads(offered).mT * 0.2).unbind(1)
        pairs = self.from_pair(torch.cat([torch.stack([*measures, *products], 3), known], 3))  # [B, Q, C, PAIR_WIDTH]
        hidden = (pairs + asked[:, :, None, :PAIR_WIDTH] + offered[:, None, :, :PAIR_WIDTH]).relu_()
        hidden = self.hidden(hidden).relu()
        return 2 * self.logit(hidden).float()[..., 0], query, hidden


def _split_heads(rows: Tensor) -> Tensor:
    """[B, n, PAIR_WIDTH + width] -> [B, HEADS, n, width / HEADS]."""
    return rows[..., PAIR_WIDTH:].unflatten(2, (HEADS, -1)).transpose(1, 2)


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """[B, Q, D] and [B, C, D] -> [B, Q, C]."""
    squares = first.square().sum(2, keepdim=True) + second.square().sum(2)[:, None]
    return (squares.baddbmm(first, second.mT, alpha=-2).clamp(min=0) + 1e-4).sqrt()


def _measure_against_masks(nodes: Superpoints, weights: Tensor) -> tuple[list[Tensor], Tensor]:
    """How each candidate lies to each mask, as six arrays [B, Q, C], and how wide the masks are [B, Q, 2]."""
    votes = weights @ nodes.votes
    vote_gap = _distances(votes[..., :3], nodes.votes[..., :3])
    embedding_gap = _distances(votes[..., 3:], nodes.votes[..., 3:])
    with torch.no_grad():
        centres = weights @ nodes.positions
        away = _distances(centres, nodes.positions)
        radius = (weights * away).sum(2, keepdim=True)
        scatter = (weights * vote_gap).sum(2, keepdim=True)
        rise = nodes.positions[:, None, :, 2] - centres[..., 2:]
        geometric = [
            (away / (radius + 0.02)).log1p(),
            log_length(away),
            (3 * rise).tanh(),
            _distances(weights @ nodes.colors, nodes.colors),
        ]
    return [log_length(vote_gap), log_length(embedding_gap), *geometric], log_length(torch.cat([radius, scatter], 2))


@torch.no_grad()
def _measure_from_seeds(nodes: Superpoints, at_seeds: Tensor, paths: Tensor) -> Tensor:
    """[B, Q, C, 4]. A path that is much longer than the straight line has gone down one leaf and up another."""
    with full_precision(paths.device):
        places = at_seeds @ nodes.positions
        normals = at_seeds @ nodes.normals
        straight = _distances(places, nodes.positions)
        off_plane = (normals @ nodes.positions.mT - (normals * places).sum(2, keepdim=True)).abs()
    length, unlikeliness = paths.unbind(3)
    detour = ((length + 0.05) / (straight + 0.05)).log().clamp(max=2)
    return torch.stack([log_length(straight), 2 * detour, (unlikeliness + 0.1).log(), log_length(off_plane)], 3)


def _among_neighbours(masks: Tensor, affinities: Tensor, links: Tensor) -> Tensor:
    """[B, Q, C, 3]: each mask, its mean over the neighbours that seem to be of one object, and over the others."""
    flat = masks.mT.flatten(0, 1)  # [B * C, Q]
    heard = flat.index_select(0, links[:, 0])
    means = [flat]
    for weights in (affinities[:, None], 1 - affinities[:, None]):
        totals = group_sum(weights, links[:, 1], len(flat))
        means.append(group_sum(heard * weights, links[:, 1], len(flat)) / (totals + 0.3))
    return torch.stack(means, 2).unflatten(0, (len(masks), -1)).transpose(1, 2)


def _measure_masks(masks: Tensor, sizes: Tensor, neighbours: Tensor) -> Tensor:
    """[B, Q, MASK_MEASURES]: each mask's size, and the shares of it that speak against it."""
    inside = (masks > 0.5).float()
    outside = 1 - inside
    _, among_alike, among_unlike = neighbours.unbind(3)
    flaws = [
        inside * (1 - masks),  # unsure members
        outside * masks,  # unsure outsiders
        outside * among_alike,  # what hangs on from outside
        inside * among_unlike,  # seams within
        inside * (1 - among_alike),  # members whose likes are outside
    ]
    with full_precision(masks.device):  # fp16 cannot count past 65,504 points
        total = inside @ sizes[..., None].float()
        shares = [flaw.float() @ sizes[..., None].float() / (total + 1) for flaw in flaws]
    return torch.cat([total.log1p() / 2 - 2, *((share + 0.005).log() / 2 + 1 for share in shares)], 2)
