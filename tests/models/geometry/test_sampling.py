import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.models.geometry import sampling


@st.composite
def clouds(draw):
    """On a coarse grid, so that distances are exact, and ties and repeated points are common."""
    shape = (draw(st.integers(1, 3)), draw(st.integers(1, 300)), 3)
    return torch.tensor(
        np.random.default_rng(draw(st.integers(0, 999))).integers(0, draw(st.integers(1, 30)), shape)
    ).float()


def squared_distances(points, centres):
    return (centres[:, :, None] - points[:, None]).square().sum(-1)


@given(clouds(), st.integers(1, 40))
def test_farthest_points_match_the_plain_loop(points, count):
    assert torch.equal(sampling.farthest_points(points, count), sampling.farthest_points_plain(points, count))


@given(clouds(), st.integers(1, 70))
def test_nearest_neighbours_match_a_full_sort(points, count):
    centres = points[:, :9] + 0.5
    distances = squared_distances(points, centres)
    expected = distances.argsort(dim=-1, stable=True)[..., :count]
    assert torch.equal(sampling.nearest_neighbours(points, centres, count), expected)
    plain = sampling.nearest_neighbours_plain(points, centres, expected.shape[-1])
    assert torch.equal(distances.gather(-1, plain), distances.gather(-1, expected))


@given(clouds(), st.integers(1, 20), st.integers(0, 9))
def test_balls_match_the_plain_version(points, count, radius):
    centres, radius = points[:, :9], radius + 0.05
    found = sampling.ball_neighbours(points, centres, radius, count)
    assert torch.equal(found, sampling.ball_neighbours_plain(points, centres, radius, found.shape[-1]))
    assert (squared_distances(points, centres).gather(-1, found) <= radius**2).all()


def test_indices_stay_in_range_for_points_that_are_not_finite():
    points = torch.randn(2, 50, 3)
    points[0, ::3], points[1] = torch.inf, -torch.nan
    found = [sampling.farthest_points(points, 9), sampling.nearest_neighbours(points, points, 40)]
    found.append(sampling.ball_neighbours(points, points, 0.5, 8))
    assert all(0 <= index.min() <= index.max() < 50 for index in found)


def test_neighbour_max_and_its_gradient():
    values, index = torch.randn(2, 30, 7, requires_grad=True), torch.randint(30, (2, 9, 5))
    fast, plain = sampling.neighbour_max(values, index), values[torch.arange(2)[:, None, None], index].amax(2)
    assert torch.equal(fast, plain)
    weights = torch.randn_like(fast)
    torch.testing.assert_close(*(torch.autograd.grad(out, values, weights)[0] for out in (fast, plain)))


def test_interpolation_by_hand():
    sources = torch.tensor([[[0.0, 0, 0], [3, 0, 0], [-1, 0, 0], [50, 0, 0]]])
    values, targets = torch.tensor([[[6.0], [12], [0], [99]]]), torch.tensor([[[1.0, 0, 0], [3, 0, 0]]])
    assert sampling.interpolate(values, sources, targets).flatten().tolist() == pytest.approx([6, 12])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu():
    points = torch.randint(40, (2, 500, 3)).float()
    assert torch.equal(sampling.farthest_points(points.cuda(), 32).cpu(), sampling.farthest_points(points, 32))
    on_gpu = sampling.ball_neighbours(points.cuda(), points.cuda(), 7.05, 8)
    assert torch.equal(on_gpu.cpu(), sampling.ball_neighbours(points, points, 7.05, 8))
