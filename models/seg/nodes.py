"""What is known about a superpoint or a subtree: means over its points, and features made from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .tree import Tree

OWN_MEASURES = 5
PAIR_MEASURES = 12


def group_sum(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


class Nodes(NamedTuple):
    """One row a node, in float32. Only `features` carries a gradient."""

    sizes: Tensor  # [n, 1] points
    features: Tensor  # [n, width]
    probabilities: Tensor  # [n, classes]
    votes: Tensor  # [n, 3 + embedding] shifted position, then the learned dimensions
    positions: Tensor  # [n, 3]
    colors: Tensor  # [n, 3]
    variances: Tensor  # [n, 2] of its superpoints' votes and positions

    def take(self, rows: Tensor) -> Nodes:
        return Nodes(*(values.index_select(0, rows) for values in self))

    def pool(self, tree: Tree) -> Nodes:
        """From the leaves to every node of the tree."""
        sizes = self.sizes.double()
        totals = subtree_sums(sizes, tree)

        def mean(values: Tensor) -> Tensor:
            return subtree_sums(values.double() * sizes, tree) / totals

        def squares(*rows: Tensor) -> Tensor:
            return torch.stack([values.double().square().sum(1) for values in rows], 1)

        votes = mean(self.votes)
        positions = mean(self.positions)
        variances = mean(squares(self.votes, self.positions)) - squares(votes, positions)
        return Nodes(
            sizes=totals.float(),
            features=mean(self.features).float(),
            probabilities=mean(self.probabilities).float(),
            votes=votes.float(),
            positions=positions.float(),
            colors=mean(self.colors).float(),
            variances=variances.clamp(min=0).float(),
        )

    def absolute(self) -> Tensor:
        """SSTNet's description: [n, width + classes + 6]."""
        return torch.cat([self.features, self.probabilities, self.votes[:, :3], self.positions], 1)

    def relative(self) -> Tensor:
        """A description that does not depend on where the node lies: [n, width + classes + OWN_MEASURES]."""
        pull = self.votes[:, :3] - self.positions  # zero for a whole object, as its offsets cancel
        lengths = torch.cat([self.variances.sqrt(), pull.norm(dim=1, keepdim=True)], 1)
        measures = [self.sizes.log() / 2 - 2, log_length(lengths), 4 * pull[:, 2:]]
        return torch.cat([self.features, self.probabilities, *measures], 1)

    def compare(self, other: Nodes) -> Tensor:
        """[n, PAIR_MEASURES], unchanged by a turn about the vertical."""
        votes = other.votes - self.votes
        step = other.positions - self.positions
        lengths = torch.stack([part.norm(dim=1) for part in (votes, votes[:, :3], step, step[:, :2])], 1)
        towards = F.normalize(step, dim=1)
        pulls = torch.stack([((n.votes[:, :3] - n.positions) * towards).sum(1) for n in (self, other)], 1)
        signed = torch.cat([lengths[:, :1], votes[:, 2:3], step[:, 2:], pulls], 1)
        return torch.cat([log_length(lengths), 4 * signed, 2 * (other.colors - self.colors).abs()], 1)


def subtree_sums(values: Tensor, tree: Tree) -> Tensor:
    """Leaves [S, C] to nodes [S + M, C]. A node's leaves are adjacent, so its sum is a difference of running sums."""
    order = on_device(tree.order, values)
    spans = on_device(tree.spans, values)
    running = F.pad(values.index_select(0, order).cumsum(0), (0, 0, 1, 0))
    return running.index_select(0, spans[:, 1]) - running.index_select(0, spans[:, 0])


def on_device(array: np.ndarray, like: Tensor) -> Tensor:
    tensor = torch.from_numpy(array)
    if like.is_cuda:
        tensor = tensor.pin_memory()  # or the copy would make the host wait
    return tensor.to(like.device, non_blocking=True)


def log_length(lengths: Tensor) -> Tensor:
    return (lengths + 0.02).log() + 2


def to_host(*tensors: Tensor) -> list[np.ndarray]:
    """In one copy, as each one makes the host wait for the device. All are float32."""
    if tensors[0].is_cpu:
        return [tensor.detach().numpy() for tensor in tensors]
    flat = torch.cat([tensor.detach().flatten().float() for tensor in tensors]).cpu()
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]
