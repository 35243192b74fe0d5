"""BatchNorm and ReLU over rows, with statistics shared among ranks on any device, and any number of rows."""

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
        self.eps, self.momentum = eps, momentum
        self.synchronised = False

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.to(self.running_mean.dtype), self.bias.to(self.running_mean.dtype)
        if self.training and self.synchronised:
            return _SharedNorm.apply(x.to(weight.dtype), weight, bias, self).to(x.dtype).relu()
        use_batch = self.training and len(x) > 1
        x = F.batch_norm(x, self.running_mean, self.running_var, weight, bias, use_batch, self.momentum, self.eps)
        return x.relu_()


def synchronise_norms(model: nn.Module) -> None:
    """From now on every rank must run the same layers in each training step, if only on no rows."""
    for module in model.modules():
        if isinstance(module, NormReLU):
            module.synchronised = True


class _SharedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: NormReLU) -> Tensor:
        # Moments about the running mean, which all ranks share, lose little to cancellation.
        centred = x - layer.running_mean
        sums = torch.cat([centred.sum(0), centred.square_().sum(0), x.new_tensor([len(x)])]).double()
        dist.all_reduce(sums)
        count = sums[-1].clamp(min=1)
        shift, square = (sums[:-1] / count).chunk(2)
        mean, var = layer.running_mean + shift.to(x.dtype), (square - shift**2).clamp(min=0).to(x.dtype)
        momentum = (layer.momentum * (count > 1)).to(x.dtype)
        layer.running_mean.lerp_(mean, momentum)
        layer.running_var.lerp_(var * (count / (count - 1).clamp(min=1)).to(x.dtype), momentum)
        scale = (var + layer.eps).rsqrt()
        ctx.save_for_backward(x, weight, mean, scale, count.to(x.dtype))
        return torch.addcmul(bias - mean * scale * weight, x, scale * weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, scale, count = ctx.saved_tensors
        normed = torch.addcmul(-mean * scale, x, scale)
        grad_weight, grad_bias = (grad * normed).sum(0), grad.sum(0)
        sums = torch.stack([grad_weight, grad_bias])
        dist.all_reduce(sums)
        along, across = sums * (-scale * weight / count)
        return normed.mul_(along).add_(across).addcmul_(grad, scale * weight), grad_weight, grad_bias, None
