"""Connected components of graphs and of clouds."""

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected component of each of `count` nodes, given edges."""
    graph = coo_matrix((np.ones(len(first), bool), (first, second)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def euclidean_clusters(points: np.ndarray, radius: float) -> np.ndarray:
    return components(len(points), *cKDTree(points).query_pairs(radius, output_type="ndarray").T)
