"""Grouping without learning: the baselines that the tree is measured against."""

import numpy as np

from tercet.models.geometry.components import euclidean_clusters

from .tree import Tree, make_tree


def cluster_by_radius(votes: np.ndarray, kinds: np.ndarray, radius: float) -> Tree:
    """Connect votes [S, 3] of one kind that lie within `radius`. Each cluster becomes one tree, a plain chain."""
    clusters = euclidean_clusters(np.column_stack([np.nan_to_num(votes), kinds * 2.0 * radius]), radius)
    order = np.argsort(clusters, kind="stable")
    follows = np.diff(clusters[order], prepend=-1) == 0
    chain = np.where(follows, len(votes) + follows.cumsum() - 1, order)  # the node that ends at each place
    return make_tree(np.stack([np.roll(chain, 1), order], 1)[follows], len(votes))
