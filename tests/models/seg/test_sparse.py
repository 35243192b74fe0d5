import copy
import importlib.util

import pytest
import torch
import torch.nn.functional as F

from tercet.models.seg.sparse import backends
from tercet.models.seg.sparse.grid import Grid, occupy, pack, search_neighbours
from tercet.models.seg.sparse.unet import UNet, use_backend

needs_spconv = pytest.mark.skipif(not importlib.util.find_spec("spconv"), reason="spconv is not installed")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CONVOLUTIONS = [
    backends.convolve_compiled,
    backends.convolve_gathered,
    pytest.param(backends.convolve_spconv, marks=needs_spconv),
]


def random_grid(size=16, share=0.3, device="cpu", extent=None):
    torch.manual_seed(0)
    return Grid((torch.rand(2, size, size, size) < share).nonzero().to(device), extent)


def densify(x, grid, size):
    dense = x.new_zeros(2, size, size, size, x.shape[1])
    dense[tuple(grid.coords.T)] = x
    return dense.movedim(-1, 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("widths", [(5, 7), (16, 48)])
@pytest.mark.parametrize("kind", ["submanifold", "strided", "inverse"])
@pytest.mark.parametrize("convolve", CONVOLUTIONS)
def test_matches_dense_convolution_with_gradients(convolve, kind, widths, device, monkeypatch):
    if device == "cuda" and convolve is backends.convolve_compiled:
        pytest.skip("the compiled loops are for CPUs")
    monkeypatch.setattr(backends, "TILE_ELEMENTS", 50_000)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    fine = random_grid(device=device)
    coarse, down = fine.coarser
    source, target, rulebook, k = {
        "submanifold": (fine, fine, fine.neighbours, 3),
        "strided": (fine, coarse, down, 2),
        "inverse": (coarse, fine, down.transposed, 2),
    }[kind]
    x = torch.randn(len(source.coords), widths[0], device=device, requires_grad=True)
    weight = torch.randn(widths[1], k, k, k, widths[0], device=device, requires_grad=True)
    if kind == "inverse":
        dense = F.conv_transpose3d(densify(x, source, 8), weight.permute(4, 0, 1, 2, 3), stride=2)
    else:
        dense = F.conv3d(densify(x, source, 16), weight.movedim(-1, 1), stride=4 - k, padding=k - 2)
    expected, actual = dense.movedim(1, -1)[tuple(target.coords.T)], convolve(x, weight, rulebook)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    gradients = [torch.autograd.grad(out, (x, weight), grad) for out in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_threads_change_nothing_but_rounding(monkeypatch):
    monkeypatch.setattr(backends, "PRODUCTS_PER_THREAD", 1)
    grid = random_grid(24)
    x, weight = torch.randn(len(grid.coords), 16), torch.randn(16, 3, 3, 3, 16, requires_grad=True)
    results = []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        out = backends.convolve_torch(x, weight, grid.neighbours)
        results.append((out, torch.autograd.grad(out, weight, x)))
    torch.testing.assert_close(*results, atol=1e-2, rtol=1e-4)


def test_both_neighbour_searches_agree():
    grid = random_grid()
    keys, strides = pack(grid.coords)
    assert torch.equal(search_neighbours(keys, *strides[1:3]), grid.neighbours.table)


def test_the_last_slab_of_an_odd_extent_has_no_parent():
    grid = random_grid(7, extent=torch.tensor([7, 7, 8]))
    orphans = (grid.coarser[1].transposed.table < 0).all(1)
    assert torch.equal(orphans, (grid.coords[:, 1:3] == 6).any(1))


@pytest.mark.parametrize("backend", ["torch", pytest.param("spconv", marks=needs_spconv)])
@pytest.mark.parametrize("voxels", [0, 1])
def test_a_unet_trains_on_next_to_nothing(backend, voxels):
    net = UNet([4, 8], 1)
    use_backend(net, backend)
    net(torch.ones(voxels, 4), Grid(occupy(torch.zeros(voxels, 4, dtype=torch.long))[0])).sum().backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in net.parameters())


def test_recomputing_gives_the_same_gradients_and_statistics():
    grid, plain = random_grid(8), UNet([4, 8], 1)
    frugal = copy.deepcopy(plain)
    for module in frugal.modules():
        module.recompute = True
    x = torch.randn(len(grid.coords), 4)
    for net in (plain, frugal):
        net(x, grid).square().sum().backward()
    torch.testing.assert_close(plain.state_dict(), frugal.state_dict())
    torch.testing.assert_close([p.grad for p in plain.parameters()], [p.grad for p in frugal.parameters()])
