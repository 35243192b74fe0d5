import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage

from tercet.models.seg.tree import build_tree


@pytest.mark.parametrize("method", ["centroid", "average"])
def test_equal_sizes_give_scipys_linkage(method):
    vectors = np.random.default_rng(0).normal(size=(700, 5))
    children = build_tree(vectors, np.ones(700), linkage=method).children
    np.testing.assert_array_equal(np.sort(children), linkage(vectors, method)[:, :2])


@given(st.integers(2, 40), st.integers(0, 999))
def test_sizes_weigh_as_in_a_brute_force_search(count, seed):
    rng = np.random.default_rng(seed)
    vectors, sizes = rng.normal(size=(count, 3)), rng.integers(1, 100, count)
    clusters = {leaf: [leaf] for leaf in range(count)}
    for join, pair in enumerate(build_tree(vectors, sizes).children):
        centres = np.array([np.average(vectors[c], 0, sizes[c]) for c in clusters.values()])
        distances = np.linalg.norm(centres[:, None] - centres, axis=2) + np.diag([np.inf] * len(centres))
        closest = np.unravel_index(distances.argmin(), distances.shape)
        assert {list(clusters)[i] for i in closest} == set(pair)
        clusters[count + join] = clusters.pop(pair[0]) + clusters.pop(pair[1])


def test_average_linkage_counts_a_size_as_that_many_copies():
    rng = np.random.default_rng(0)
    vectors, sizes = rng.normal(size=(40, 3)), rng.integers(1, 6, 40)
    tree = build_tree(vectors, sizes, linkage="average")
    totals = np.bincount(tree.leaves(np.arange(40, 79))[0], sizes[tree.leaves(np.arange(40, 79))[1]])
    np.testing.assert_array_equal(totals, linkage(vectors.repeat(sizes, 0), "average")[-39:, 3])


def test_scenes_stay_apart_and_a_cut_stops_at_the_highest_whole_node():
    tree = build_tree(np.array([[0.0], [1], [10], [12], [0], [5], [5]]), np.ones(7), np.array([0, 0, 0, 0, 1, 2, 2]))

    def groups(whole):
        nodes = tree.cut(np.array(whole))
        owners, leaves = tree.leaves(nodes)
        return sorted(sorted(leaves[owners == i]) for i in range(len(nodes)))

    assert groups([False, False, True, True]) == [[0, 1, 2, 3], [4], [5, 6]]
    assert groups([True, False, False, False]) == [[0, 1], [2], [3], [4], [5], [6]]
    assert tree.joins(np.array([0, 3, 1]), np.array([1, 2, 2])).tolist() == [0, 1, 2]


def test_degenerate_input_still_gives_a_tree():
    for vectors in (np.zeros((0, 2)), np.zeros((50, 2)), np.full((50, 2), np.nan), np.full((50, 2), np.inf)):
        assert sorted(build_tree(vectors, np.ones(len(vectors))).order) == list(range(len(vectors)))
