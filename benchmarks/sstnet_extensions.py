"""Plain, slow versions of the compiled extensions that SSTNet calls, written without any of Tercet's own code."""

import itertools
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .originals import stand_in


def install() -> None:
    convolutions = {kind.__name__: kind for kind in (SubMConv3d, SparseConv3d, SparseInverseConv3d, SparseSequential)}
    stand_in("spconv", None, SparseConvTensor=SparseConvTensor, **convolutions)
    stand_in("spconv.modules", SparseModule=SparseModule)
    stand_in(
        "torch_scatter",
        scatter_add=lambda values, index, dim: _scatter(values, index, "sum"),
        scatter_mean=scatter_mean,
        scatter_min=lambda values, index, dim: [_scatter(values, index, "amin")],
        scatter_max=lambda values, index, dim: [_scatter(values, index, "amax")],
    )
    stand_in("pointgroup_ops", voxelization_idx=list_voxels, voxelization=scatter_mean, get_iou=iou)
    stand_in("htree", Tree=Tree)
    stand_in("cluster")
    stand_in("cluster.hierarchy", linkage=linkage)


@dataclass
class SparseConvTensor:
    features: Tensor
    indices: Tensor  # [V, 4] scene, x, y, z
    spatial_shape: list[int]
    batch_size: int
    finer: dict[str, Any] = field(default_factory=dict)  # by indice_key: what a strided convolution started from


class SparseModule(nn.Module):
    pass


class SparseSequential(SparseModule):
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for name, layer in layers[0].items() if isinstance(layers[0], OrderedDict) else enumerate(layers):
            self.add_module(str(name), layer)

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        for layer in self.children():
            x = layer(x) if isinstance(layer, SparseModule) else replace(x, features=layer(x.features))
        return x


class SubMConv3d(SparseModule):
    """With the weight layout of spconv 1."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int, indice_key: str = "", **_: Any) -> None:
        super().__init__()
        self.key = indice_key
        self.weight = nn.Parameter(torch.randn(*[kernel_size] * 3, inputs, outputs) * (inputs * kernel_size**3) ** -0.5)

    def gathered(self, x: SparseConvTensor, corners: Tensor) -> Tensor:
        """For each of `corners` [V', 4], the convolution over the window that starts there."""
        padded = torch.cat([x.features, torch.zeros_like(x.features[:1])])
        found = _windows(*(tuple(map(tuple, cells.tolist())) for cells in (x.indices, corners)), len(self.weight))
        return padded[found].flatten(1) @ self.weight.flatten(0, 3)

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        return replace(x, features=self.gathered(x, x.indices - torch.tensor([0, 1, 1, 1]) * (len(self.weight) // 2)))


@cache
def _windows(cells: tuple[tuple[int, ...], ...], corners: tuple[tuple[int, ...], ...], side: int) -> Tensor:
    """[V', side³] rows of `cells`, or -1."""
    rows = {cell: row for row, cell in enumerate(cells)}
    steps = list(itertools.product(range(side), repeat=3))
    return torch.tensor([[rows.get((n, x + i, y + j, z + k), -1) for i, j, k in steps] for n, x, y, z in corners])


HALVED = torch.tensor([1, 2, 2, 2])


class SparseConv3d(SubMConv3d):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        shape, cells = [side // 2 for side in x.spatial_shape], (x.indices // HALVED).unique(dim=0)
        cells = cells[(cells[:, 1:] < torch.tensor(shape)).all(1)]
        return SparseConvTensor(self.gathered(x, cells * HALVED), cells, shape, x.batch_size, x.finer | {self.key: x})


class SparseInverseConv3d(SubMConv3d):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        fine = x.finer[self.key]
        rows = {tuple(cell): row for row, cell in enumerate(x.indices.tolist())}
        parents = [rows.get(tuple(cell), -1) for cell in (fine.indices // HALVED).tolist()]
        spread = torch.einsum("vi,xyzio->vxyzo", torch.cat([x.features, 0 * x.features[:1]]), self.weight)
        return replace(fine, features=spread[(parents, *(fine.indices[:, 1:] % 2).long().T)])


def _scatter(values: Tensor, index: Tensor, how: str) -> Tensor:
    places = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros(int(index.max()) + 1, *values.shape[1:]).scatter_reduce(
        0, places, values, how, include_self=False
    )


def scatter_mean(values: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    return _scatter(values, index, "mean")


def list_voxels(cells: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    voxels, of_points = cells.unique(dim=0, return_inverse=True)
    return voxels, of_points, of_points


def iou(points: Tensor, starts: Tensor, instances: Tensor, sizes: Tensor) -> Tensor:
    rows = []
    for start, end in itertools.pairwise(starts.tolist()):
        own = instances[points[start:end].long()]
        shared = own[own >= 0].bincount(minlength=len(sizes))
        rows.append(shared / (len(own) + sizes - shared))
    return torch.stack(rows)


def linkage(rows: np.ndarray, **_: Any) -> np.ndarray:
    """Average linkage, where the last column is each row's weight."""
    count = len(rows)
    distances = np.linalg.norm(rows[:, None, :-1] - rows[:, :-1], axis=2) + np.diag(np.full(count, np.inf))
    weights, nodes, joins = rows[:, -1].copy(), list(range(count)), []
    for node in range(count, 2 * count - 1):
        a, b = np.unravel_index(distances.argmin(), distances.shape)
        joins.append(sorted([nodes[a], nodes[b]]))
        distances[a] = distances[:, a] = np.average(distances[[a, b]], 0, weights[[a, b]])
        distances[b] = distances[:, b] = np.inf
        weights[a] += weights[b]
        nodes[a] = node
    return np.array(joins)


class Tree:
    def __init__(self, joins: list[list[int]]) -> None:
        self.joins = joins
        self.leaves = [[leaf] for leaf in range(len(joins) + 1)]
        for left, right in joins:
            self.leaves.append(self.leaves[left] + self.leaves[right])

    def fusion_record(self) -> list[list[int]]:
        """For the left children, the right ones and the joins themselves: their leaves, and each leaf's join."""
        record = []
        for nodes in (*zip(*self.joins, strict=True), range(len(self.joins) + 1, len(self.leaves))):
            record.append([leaf for node in nodes for leaf in self.leaves[node]])
            record.append([join for join, node in enumerate(nodes) for _ in self.leaves[node]])
        return record
