import pytest
import torch
import torch.nn.functional as F

from tercet.models.kernels import linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows, inputs, outputs", [(1, 16, 16), (7, 17, 33), (300, 67, 48), (515, 300, 270)])
def test_compiled_products_and_their_derivatives_are_those_of_float64(rows, inputs, outputs, bias, monkeypatch):
    monkeypatch.setattr(linear, "IS_FASTER", True)
    monkeypatch.setattr(linear, "LEAST_PRODUCTS", 0)
    torch.manual_seed(0)
    layer, x = linear.Linear(inputs, outputs, bias), torch.randn(inputs, rows, 2, requires_grad=True)
    given = [x, *layer.parameters()]
    ours, exact = layer(x.permute(2, 1, 0)), F.linear(x.double().permute(2, 1, 0), *(p.double() for p in given[1:]))
    assert type(ours.grad_fn).__name__ == "_LinearBackward"
    results = []
    for out in (ours, exact.float()):
        first = torch.autograd.grad(out.sin().sum(), given, retain_graph=True)
        [slope] = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        results.append([out, *first, *torch.autograd.grad(slope.square().mean(), given)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-4)
