"""BatchNorm and ReLU over rows, with statistics shared among ranks on any device, and any number of rows."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn


class NormReLU(nn.Module):
    """`nn.SyncBatchNorm` refuses CPU tensors, and `nn.BatchNorm1d` fewer than two rows; a rank may have no proposal."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int, eps: float = 1e-4, momentum: float = 0.1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.eps = eps
        self.momentum = momentum
        self.synchronised = False
        self.all_reduce: Callable[[Tensor], Any] = dist.all_reduce

    def forward(self, x: Tensor) -> Tensor:
        dtype = self.running_mean.dtype
        weight = self.weight.to(dtype)
        bias = self.bias.to(dtype)
        if self.training and self.synchronised:
            return _SharedNorm.apply(x.to(dtype), weight, bias, self).to(x.dtype).relu()
        use_batch = self.training and len(x) > 1
        x = F.batch_norm(x, self.running_mean, self.running_var, weight, bias, use_batch, self.momentum, self.eps)
        return x.relu_()


def synchronise_norms(model: nn.Module, all_reduce: Callable[[Tensor], Any] = dist.all_reduce) -> None:
    """From now on every rank must run the same layers in each training step, if only on no rows."""
    for module in model.modules():
        if isinstance(module, NormReLU):
            module.synchronised, module.all_reduce = True, all_reduce


class _SharedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: NormReLU) -> Tensor:
        # Moments about the running mean, which all ranks share, lose little to cancellation.
        centred = x - layer.running_mean
        sums = torch.cat([centred.sum(0), centred.square_().sum(0), x.new_full((1,), len(x))]).double()
        layer.all_reduce(sums)
        count = sums[-1].clamp(min=1)
        shift, square = (sums[:-1] / count).chunk(2)
        mean = layer.running_mean + shift.to(x.dtype)
        var = (square - shift**2).clamp(min=0).to(x.dtype)
        momentum = (layer.momentum * (count > 1)).to(x.dtype)
        layer.running_mean.lerp_(mean, momentum)
        layer.running_var.lerp_(var * (count / (count - 1).clamp(min=1)).to(x.dtype), momentum)
        scale = (var + layer.eps).rsqrt()
        ctx.all_reduce = layer.all_reduce
        ctx.save_for_backward(x, weight, mean, scale, count.to(x.dtype))
        return torch.addcmul(bias - mean * scale * weight, x, scale * weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, scale, count = ctx.saved_tensors
        normed = torch.addcmul(-mean * scale, x, scale)
        grad_weight = (grad * normed).sum(0)
        grad_bias = grad.sum(0)
        sums = torch.stack([grad_weight, grad_bias])
        ctx.all_reduce(sums)
        along, across = sums * (-scale * weight / count)
        return normed.mul_(along).add_(across).addcmul_(grad, scale * weight), grad_weight, grad_bias, None
