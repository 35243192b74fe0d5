"""Muon (Jordan et al., 2024): a matrix moves along its momentum with all singular values made alike.

torch's own takes neither convolutions nor biases, so a loop would need two optimisers. This one hands what is no
matrix to AdamW, and scales its steps to AdamW's size, so that one learning rate serves both.
"""

from typing import Any

import torch
from torch import Tensor

from .parallel import whole

NARROWEST = 12  # a matrix with fewer rows or columns is a model's input or output, and stays with AdamW
QUINTIC = (3.4445, -4.775, 2.0315)  # five steps of it take any singular value above 0.003 to between 0.7 and 1.2


class Muon(torch.optim.AdamW):
    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        hidden = []
        for group in self.param_groups:
            matrices = [p for p in group["params"] if p.grad is not None and _is_matrix(p)]
            if matrices:
                self._step_matrices(matrices, group)
            hidden += [(matrix, matrix.grad) for matrix in matrices]
        for matrix, _ in hidden:
            matrix.grad = None
        super().step()
        for matrix, gradient in hidden:
            matrix.grad = gradient

    def _step_matrices(self, matrices: list[Any], group: dict[str, Any]) -> None:
        for matrix in matrices:
            if not self.state[matrix]:  # AdamW's loader wants a step in every state
                self.state[matrix] = {"step": torch.zeros(()), "exp_avg": torch.zeros_like(matrix)}
        gradients = [p.grad for p in matrices]
        momenta = [self.state[p]["exp_avg"] for p in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - group["betas"][0])
        ahead = torch._foreach_lerp(gradients, momenta, group["betas"][0])  # Nesterov's
        steps = orthogonalise([whole(one).flatten(1) for one in ahead])
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        for matrix, step in zip(matrices, steps, strict=True):
            size = 0.2 * max(step.shape) ** 0.5
            step = step.reshape(matrix.shape)
            if hasattr(matrix, "device_mesh"):
                from torch.distributed.tensor import distribute_tensor

                step = distribute_tensor(step, matrix.device_mesh, matrix.placements, src_data_rank=None)
            matrix.add_(step, alpha=-group["lr"] * size)


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Newton-Schulz steps. They run on the small Gram matrices, stacked by size, and meet the wide ones only twice."""
    wide = [matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T for matrix in matrices]
    done: dict[int, Tensor] = {}
    for side in {len(matrix) for matrix in wide}:
        places = [place for place, matrix in enumerate(wide) if len(matrix) == side]
        gram = torch.stack([wide[place] @ wide[place].T for place in places]).double()  # it squares the condition
        norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30
        gram, identity = gram / norm, torch.eye(side, dtype=gram.dtype, device=gram.device)
        total = identity * norm.rsqrt()
        for _ in range(5):
            factor = (QUINTIC[0] * identity + QUINTIC[1] * gram).baddbmm(gram, gram, alpha=QUINTIC[2])
            total = factor @ total
            gram = factor @ gram @ factor
        done |= {place: one @ wide[place] for place, one in zip(places, total.to(wide[0].dtype), strict=True)}
    return [done[place] if done[place].shape == one.shape else done[place].T for place, one in enumerate(matrices)]


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(len(parameter), parameter.numel() // len(parameter)) >= NARROWEST
