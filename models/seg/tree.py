"""The superpoint tree: repeatedly join the two closest clusters, where members count by their size.

`average` linkage measures the mean distance between two clusters' members, as SSTNet does. `centroid` linkage measures
the distance between their means, which is never larger, and far cheaper. With equal sizes both are SciPy's.

No distance matrix is kept. Each cluster remembers its nearest neighbour at the time of its last search, and a heap
yields the closest such pair. The younger cluster of any living pair has seen the older one, so the heap's top is never
beyond the true closest pair, and the result is exact.
"""

import heapq
from typing import NamedTuple

import numpy as np

from tercet.models.jit import jit

BUCKET = 16  # points in a leaf of the search tree


class Tree(NamedTuple):
    """A forest over S leaves, one tree a scene. Nodes 0..S-1 are leaves, and join m makes node S + m."""

    children: np.ndarray  # [M, 2]
    parents: np.ndarray  # [S + M], -1 for a root
    order: np.ndarray  # [S] leaves, arranged so that every node's leaves are adjacent
    spans: np.ndarray  # [S + M, 2] each node's start and end in `order`

    def leaves(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every (position in `nodes`, leaf under that node)."""
        owners, places = expand_ranges(self.spans[nodes, 0], self.spans[nodes, 1])
        return owners, self.order[places]

    def cut(self, whole: np.ndarray) -> np.ndarray:
        """Walk down from the roots, splitting each join that is not `whole` [M]. Returns the nodes where it stops."""
        return _cut(self.children, self.parents, whole)

    def siblings(self) -> np.ndarray:
        """The other child of each node's parent; -1 for a root."""
        siblings = np.full(len(self.parents), -1)
        siblings[self.children] = self.children[:, ::-1]
        return siblings

    def joins(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The join (0..M-1) at which each pair of different leaves of one scene comes together."""
        return _lowest_common_nodes(self.parents, self.spans, first, second) - len(self.order)


def expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (range number, integer in that range)."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (starts - lengths.cumsum() + lengths)[owners]


def build_tree(
    vectors: np.ndarray, sizes: np.ndarray, scenes: np.ndarray | None = None, linkage: str = "centroid"
) -> Tree:
    """Link `vectors` [S, D] with weights `sizes` [S], separately for each value of the ascending `scenes` [S]."""
    count = len(vectors)
    vectors = np.clip(np.nan_to_num(np.asarray(vectors, np.float64)), -1e30, 1e30)  # a diverged step still gets a tree
    edges = np.zeros(0, int) if scenes is None else np.flatnonzero(np.diff(scenes)) + 1
    children = np.empty((0, 2), np.int64)
    for leaves in np.split(np.arange(count), edges):
        if len(leaves) > 1:
            joins = _link(vectors[leaves], sizes[leaves].astype(np.float64), linkage == "average")
            nodes = np.concatenate([leaves, count + len(children) + np.arange(len(joins))])
            children = np.concatenate([children, nodes[joins]])
    return make_tree(children, count)


def make_tree(children: np.ndarray, leaves: int) -> Tree:
    return Tree(children, *_lay_out(children, leaves))


@jit
def _link(vectors: np.ndarray, sizes: np.ndarray, average: bool) -> np.ndarray:
    count = len(vectors)
    # A k-d tree in heap order: box b has children 2b and 2b + 1, and the boxes from `buckets` on hold the slots.
    buckets = 1
    while buckets * BUCKET < count:
        buckets *= 2
    node_in = _arrange(vectors, buckets)  # the cluster that lives in each slot, or -1
    centres, sizes = vectors[node_in], sizes[node_in]
    ring = np.arange(count)  # the next member of the same cluster
    members = (centres.copy(), sizes.copy(), ring, average)
    edges = np.arange(buckets + 1) * count // buckets
    bucket_of = np.searchsorted(edges, np.arange(count), side="right") - 1
    boxes = np.empty((2 * buckets, 2, vectors.shape[1]))
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    for bucket in range(buckets):
        _refit(boxes, bucket, edges, centres, node_in)

    stack, bounds = np.empty(64, np.int64), np.empty(64)
    heap = [(0.0, 0, 0, 0, 0) for _ in range(0)]  # (squared distance, slot, its cluster, other slot, its cluster)
    for slot in range(count):
        distance, other = _nearest(slot, centres, node_in, boxes, edges, stack, bounds, members)
        heap.append((distance, slot, node_in[slot], other, node_in[other]))
    heapq.heapify(heap)

    children = np.empty((count - 1, 2), np.int64)
    made = 0
    while True:
        _, slot, node, other, other_node = heapq.heappop(heap)
        if node_in[slot] != node:
            continue
        if node_in[other] == other_node:
            if sizes[other] > sizes[slot]:  # the heavier moves less, which keeps the boxes tight
                slot, other = other, slot
            sizes[slot] += sizes[other]
            ring[slot], ring[other] = ring[other], ring[slot]
            for axis in range(centres.shape[1]):
                centres[slot, axis] += (centres[other, axis] - centres[slot, axis]) * (sizes[other] / sizes[slot])
            children[made, 0], children[made, 1] = node, other_node
            node_in[slot], node_in[other] = count + made, -1
            made += 1
            if made == count - 1:
                return children
            _refit(boxes, bucket_of[slot], edges, centres, node_in)
            _refit(boxes, bucket_of[other], edges, centres, node_in)
        distance, other = _nearest(slot, centres, node_in, boxes, edges, stack, bounds, members)
        heapq.heappush(heap, (distance, slot, node_in[slot], other, node_in[other]))


@jit
def _arrange(vectors: np.ndarray, buckets: int) -> np.ndarray:
    """The order of a k-d tree that halves each box along its longest side."""
    count, order, parts = len(vectors), np.arange(len(vectors)), 1
    while parts < buckets:
        for part in range(parts):
            members = order[part * count // parts : (part + 1) * count // parts]
            longest, length = 0, -1.0
            for axis in range(vectors.shape[1]):
                low, high = np.inf, -np.inf
                for member in members:
                    low, high = min(low, vectors[member, axis]), max(high, vectors[member, axis])
                if high - low > length:
                    longest, length = axis, high - low
            members[:] = members[np.argsort(vectors[:, longest][members], kind="mergesort")]
        parts *= 2
    return order


@jit
def _refit(boxes: np.ndarray, bucket: int, edges: np.ndarray, centres: np.ndarray, node_in: np.ndarray) -> None:
    """Shrink or grow a bucket's box, and those above it, around the living clusters. An empty box is inside out."""
    box = len(boxes) // 2 + bucket
    for axis in range(centres.shape[1]):
        low, high = np.inf, -np.inf
        for slot in range(edges[bucket], edges[bucket + 1]):
            if node_in[slot] >= 0:
                low, high = min(low, centres[slot, axis]), max(high, centres[slot, axis])
        boxes[box, 0, axis], boxes[box, 1, axis] = low, high
    while box > 1:
        box //= 2
        for axis in range(centres.shape[1]):
            boxes[box, 0, axis] = min(boxes[2 * box, 0, axis], boxes[2 * box + 1, 0, axis])
            boxes[box, 1, axis] = max(boxes[2 * box, 1, axis], boxes[2 * box + 1, 1, axis])


@jit
def _nearest(
    slot: int,
    centres: np.ndarray,
    node_in: np.ndarray,
    boxes: np.ndarray,
    edges: np.ndarray,
    stack: np.ndarray,
    bounds: np.ndarray,
    members: tuple,
) -> tuple[float, int]:
    buckets = len(boxes) // 2
    best, nearest = np.inf, -1
    stack[0], bounds[0], depth = 1, 0.0, 1
    while depth:
        depth -= 1
        box = stack[depth]
        if bounds[depth] >= best:
            continue
        if box >= buckets:
            for other in range(edges[box - buckets], edges[box - buckets + 1]):
                if node_in[other] >= 0 and other != slot:
                    distance = 0.0
                    for axis in range(centres.shape[1]):
                        distance += (centres[other, axis] - centres[slot, axis]) ** 2
                    if distance < best and members[3]:
                        distance = _mean_distance(slot, other, members[0], members[1], members[2]) ** 2
                    if distance < best:
                        best, nearest = distance, other
            continue
        left = right = 0.0
        for axis in range(centres.shape[1]):
            value = centres[slot, axis]
            left += max(boxes[2 * box, 0, axis] - value, value - boxes[2 * box, 1, axis], 0.0) ** 2
            right += max(boxes[2 * box + 1, 0, axis] - value, value - boxes[2 * box + 1, 1, axis], 0.0) ** 2
        stack[depth], bounds[depth] = 2 * box + (left < right), max(left, right)  # the farther child waits
        stack[depth + 1], bounds[depth + 1] = 2 * box + (left >= right), min(left, right)
        depth += 2
    return best, nearest


@jit
def _mean_distance(first: int, second: int, vectors: np.ndarray, sizes: np.ndarray, ring: np.ndarray) -> float:
    total = weight = 0.0
    a, b = first, second
    while True:
        squared = 0.0
        for axis in range(vectors.shape[1]):
            squared += (vectors[a, axis] - vectors[b, axis]) ** 2
        total, weight = total + sizes[a] * sizes[b] * np.sqrt(squared), weight + sizes[a] * sizes[b]
        b = ring[b]
        if b == second:
            a = ring[a]
            if a == first:
                return total / weight


@jit
def _lay_out(children: np.ndarray, leaves: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nodes = leaves + len(children)
    parents, widths = np.full(nodes, -1), np.ones(nodes, np.int64)
    for node in range(leaves, nodes):
        left, right = children[node - leaves]
        parents[left] = parents[right] = node
        widths[node] = widths[left] + widths[right]
    order, spans, used = np.empty(leaves, np.int64), np.empty((nodes, 2), np.int64), 0
    for node in range(nodes - 1, -1, -1):  # parents come before their children
        if parents[node] < 0:
            spans[node, 0] = used
            used += widths[node]
        spans[node, 1] = spans[node, 0] + widths[node]
        if node < leaves:
            order[spans[node, 0]] = node
        else:
            left, right = children[node - leaves]
            spans[left, 0], spans[right, 0] = spans[node, 0], spans[node, 0] + widths[left]
    return parents, order, spans


@jit
def _cut(children: np.ndarray, parents: np.ndarray, whole: np.ndarray) -> np.ndarray:
    leaves = len(parents) - len(children)
    reached = parents < 0
    for join in range(len(children) - 1, -1, -1):
        if reached[leaves + join] and not whole[join]:
            reached[leaves + join] = False
            reached[children[join, 0]] = reached[children[join, 1]] = True
    return np.flatnonzero(reached)


@jit
def _lowest_common_nodes(parents: np.ndarray, spans: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    nodes = first.copy()
    for pair in range(len(nodes)):
        place = spans[second[pair], 0]
        while parents[nodes[pair]] >= 0 and not spans[nodes[pair], 0] <= place < spans[nodes[pair], 1]:
            nodes[pair] = parents[nodes[pair]]
    return nodes
