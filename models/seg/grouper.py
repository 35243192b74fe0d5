"""Grouping by queries: the graph network, then seeds, then the decoder. The alternative to SSTNet's tree."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batch import Batch, Output
from .config import ModelConfig
from .graph import Graph, GraphNetwork
from .nodes import group_sum, on_device, to_host
from .queries import Outline, QueryDecoder, place_queries
from .seeding import CANDIDATE, draw_seeds, find_objects


class QueryGrouper(nn.Module):
    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.queries = config.queries
        self.graph = GraphNetwork(config.widths[0], config.graph_width, config.graph_depth, classes)
        self.decoder = QueryDecoder(config.graph_width, config.query_depth)

    def forward(self, batch: Batch, start: Graph, voxel_features: Tensor, is_stuff: Tensor, out: Output) -> Output:
        graph = self.graph(
            start, batch.shapes, voxel_features.index_select(0, batch.contacts[:, 0]), batch.contact_edges
        )
        out.probabilities = graph.logits.detach().softmax(1)
        first, second = (graph.positions.index_select(0, ends) for ends in graph.edges.T)
        by_edge = torch.stack([(first - second).norm(dim=1), -F.logsigmoid(graph.affinities)], 1)
        costs, on_object, votes = to_host(by_edge, (out.probabilities * ~is_stuff).sum(1), graph.votes)
        edges, scenes, counts = (batch.host[name] for name in ("edges", "scenes", "counts"))
        outline, wanted = Outline(edges, costs), on_object > CANDIDATE
        if self.training:
            wanted |= counts[:, 1:].any(1)
        columns = [np.flatnonzero(wanted & (scenes == scene)) for scene in range(scenes[-1] + 1)]
        if self.training:
            seeds = [draw_seeds(counts[own], self.queries) for own in columns]
            out.graph, out.queries = graph, place_queries(outline, columns, seeds, graph.sizes)
            out.mask_logits, out.quality_logits = self.decoder(graph, out.queries)
            return out

        members, scores, sizes = [], np.empty(0, np.float32), counts.sum(1)
        for own in columns:

            def decode(seeds: np.ndarray, own: np.ndarray = own) -> tuple[np.ndarray, np.ndarray]:
                masks, quality = self.decoder(graph, place_queries(outline, [own], [seeds], graph.sizes))
                return masks[-1, 0].sigmoid().cpu().numpy(), quality[0].sigmoid().cpu().numpy()

            owners, found = find_objects(decode, on_object[own], sizes[own], votes[own])
            order = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
            members.append(np.stack([owners[order] + len(scores), own[order]]))
            scores = np.append(scores, found)
        out.members = owners, superpoints = on_device(np.concatenate(members, 1), graph.sizes)
        by_class = group_sum(
            (out.probabilities * graph.sizes[:, None]).index_select(0, superpoints), owners, len(scores)
        )
        out.proposal_probabilities = F.normalize(by_class, 1)
        out.score_logits = on_device(scores, graph.sizes).logit(1e-6)
        return out
