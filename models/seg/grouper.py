"""Grouping by queries: the graph network, then seeds, then the decoder. The alternative to SSTNet's tree."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batch import Batch, Output
from .config import ModelConfig
from .graph import Graph, GraphNetwork, Superpoints
from .nodes import group_sum, on_device, to_host
from .queries import Outline, QueryDecoder, place_queries
from .seeding import CANDIDATE, ObjectSearch, draw_seeds


class QueryGrouper(nn.Module):
    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.queries = config.queries
        self.graph = GraphNetwork(config.widths[0], config.graph_width, config.graph_depth, classes)
        self.decoder = QueryDecoder(config.graph_width, config.query_depth)

    def forward(
        self, batch: Batch, start: Superpoints, voxel_features: Tensor, is_stuff: Tensor, out: Output
    ) -> Output:
        seam_features = voxel_features.index_select(0, batch.contacts[:, 0])
        graph = self.graph(start, batch.shapes, batch.edges, seam_features, batch.contact_edges)
        nodes = graph.nodes
        out.probabilities = nodes.logits.detach().softmax(1)

        first, second = (nodes.positions.index_select(0, ends) for ends in graph.edges.T)
        costs, on_object, votes = to_host(
            torch.stack([(first - second).norm(dim=1), -F.logsigmoid(graph.affinities)], 1),
            (out.probabilities * ~is_stuff).sum(1),
            nodes.votes,
        )
        outline = Outline(batch.host["edges"], costs)
        counts = batch.host["counts"]
        scenes = batch.host["scenes"]
        is_candidate = on_object > CANDIDATE
        if self.training:
            is_candidate |= counts[:, 1:].any(1)
        candidates = [np.flatnonzero(is_candidate & (scenes == scene)) for scene in range(scenes[-1] + 1)]

        if self.training:
            seeds = [draw_seeds(counts[own], self.queries) for own in candidates]
            out.graph = graph
            out.queries = place_queries(outline, candidates, seeds, nodes.sizes)
            out.mask_logits, out.quality_logits = self.decoder(graph, out.queries)
            return out

        members = []
        scores = np.empty(0, np.float32)
        for own in candidates:
            search = ObjectSearch(on_object[own], counts[own].sum(1), votes[own])
            owners, found = self.find_objects(graph, outline, own, search)
            by_owner = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
            members.append(np.stack([owners[by_owner] + len(scores), own[by_owner]]))
            scores = np.append(scores, found)
        out.members = on_device(np.concatenate(members, 1), nodes.sizes)
        points_by_class = (out.probabilities * nodes.sizes[:, None]).index_select(0, out.members[1])
        out.proposal_probabilities = F.normalize(group_sum(points_by_class, out.members[0], len(scores)), p=1)
        out.score_logits = on_device(scores, nodes.sizes).logit(1e-6)
        return out

    def find_objects(
        self, graph: Graph, outline: Outline, candidates: np.ndarray, search: ObjectSearch
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of one scene: each candidate's object or -1, and the objects' scores."""
        while not search.is_finished:
            near, seeds = search.next_pass()
            queries = place_queries(outline, [candidates[near]], [seeds], graph.affinities)
            mask_logits, quality_logits = self.decoder(graph, queries)
            masks, scores = to_host(mask_logits[-1, 0].sigmoid(), quality_logits[0].sigmoid())
            search.add(near, masks, scores)
        return search.objects()
