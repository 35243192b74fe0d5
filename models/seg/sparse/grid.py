"""Which voxels are occupied, and which of them each convolution joins. Built once a level and shared by its layers."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tercet.common.errors import UserError
from tercet.models.jit import jit
from tercet.models.kernels.sparse_conv import list_pairs


class Rulebook:
    """`table[row, tap]` is the input row that an output row reads through a kernel tap, or -1.

    Taps are numbered as in a dense `conv3d` kernel over (x, y, z).
    """

    def __init__(self, table: Tensor, inputs: int) -> None:
        self.table = table
        self.outputs, self.taps = table.shape
        self.inputs = inputs
        self.submanifold = self.taps == 27

    @cached_property
    def transposed(self) -> Rulebook:
        """The same pairs, from output to input."""
        rows, taps = (self.table >= 0).nonzero(as_tuple=True)
        table = self.table.new_full((self.inputs, self.taps), -1)
        table[self.table[rows, taps].long(), taps] = rows.int()
        return Rulebook(table, self.outputs)

    @cached_property
    def blocked_pairs(self) -> tuple:
        """Sources, targets and group starts for the compiled loops."""
        return list_pairs(self.table.numpy())

    @cached_property
    def pairs_by_tap(self) -> tuple[Tensor, Tensor]:
        """spconv's form: (source, target) [2, taps, rows] padded with -1, and the count for each tap."""
        present = self.table.T >= 0
        taps, rows = present.nonzero(as_tuple=True)
        slots = present.cumsum(1)[taps, rows] - 1
        pairs = self.table.new_full((2, self.taps, max(self.inputs, self.outputs)), -1)
        pairs[0, taps, slots], pairs[1, taps, slots] = self.table[rows, taps], rows.int()
        return pairs, present.sum(1).int()


class Grid:
    """Distinct voxels `coords` [V, 4] = (scene, x, y, z), not negative and in ascending order, as `occupy` gives them.

    With an `extent` [3], a coarser level is half as large rounded down, so the last slab of an odd extent has no
    parent. spconv's own layers do that, and weights trained with them expect it.
    """

    def __init__(self, coords: Tensor, extent: Tensor | None = None) -> None:
        self.coords = coords
        self.extent = extent

    @cached_property
    def neighbours(self) -> Rulebook:
        keys, (_, x_stride, y_stride, _) = pack(self.coords)
        if keys.device.type == "cpu":
            table = torch.from_numpy(find_neighbours(keys.numpy(), x_stride, y_stride))
        else:
            table = search_neighbours(keys, x_stride, y_stride)
        return Rulebook(table, len(keys))

    @cached_property
    def coarser(self) -> tuple[Grid, Rulebook]:
        """The grid at twice the voxel size, and the rulebook of a kernel-2, stride-2 convolution onto it."""
        rows = torch.arange(len(self.coords), device=self.coords.device)
        extent = None if self.extent is None else self.extent // 2
        if extent is not None:
            rows = rows[(self.coords[:, 1:] < 2 * extent).all(1)]
        fine = self.coords[rows]
        coords, parents = occupy(torch.cat([fine[:, :1], fine[:, 1:] >> 1], 1))
        table = torch.full((len(coords), 8), -1, dtype=torch.int32, device=coords.device)
        table[parents, (fine[:, 1] & 1) * 4 + (fine[:, 2] & 1) * 2 + (fine[:, 3] & 1)] = rows.int()
        return Grid(coords, extent), Rulebook(table, len(self.coords))

    def tables(self, levels: int) -> list[Tensor]:
        """Every rulebook of a U-Net. Building them makes a GPU wait five times a level, so a loader does it."""
        if levels == 1:
            return [self.neighbours.table]
        coarse, down = self.coarser
        return [self.neighbours.table, down.table, down.transposed.table, *coarse.tables(levels - 1)]

    @staticmethod
    def from_tables(tables: list[Tensor], coords: Tensor | None = None) -> Grid:
        """A grid that has those rulebooks. Its coarser levels have no coordinates."""
        grid = Grid(tables[0][:, :0] if coords is None else coords)
        grid.neighbours = Rulebook(tables[0], len(tables[0]))
        if len(tables) > 1:
            down = Rulebook(tables[1], len(tables[0]))
            down.transposed = Rulebook(tables[2], len(tables[1]))
            down.transposed.transposed = Rulebook(down.table, down.inputs)  # not `down`: a cycle would hold memory
            grid.coarser = Grid.from_tables(tables[3:]), down
        return grid


def pack(coords: Tensor) -> tuple[Tensor, list[int]]:
    """One ordered integer for each row of `coords` [N, 4], and the strides used. A spare slab parts adjacent rows."""
    sizes = (coords.amax(0) + 2).tolist() if len(coords) else [1] * 4
    if math.prod(sizes) >= 2**63:
        raise UserError(f"the scene spans {max(sizes):,} voxels; remove its stray points or raise model.voxel_size")
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(4)]
    return (coords * coords.new_tensor(strides)).sum(1), strides


def occupy(coords: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of `coords` [N, 4] in ascending order, and the place of each row among them."""
    keys, inverse = pack(coords)[0].unique(return_inverse=True)
    return coords.new_empty(len(keys), 4).index_copy_(0, inverse, coords), inverse


def search_neighbours(keys: Tensor, x_stride: int, y_stride: int) -> Tensor:
    """`find_neighbours` for any device."""
    steps = keys.new_tensor([-1, 0, 1])
    wanted = keys[:, None] + (steps[:, None, None] * x_stride + steps[:, None] * y_stride + steps).flatten()
    found = torch.searchsorted(keys, wanted).clamp_(max=max(len(keys) - 1, 0))
    return torch.where(keys[found] == wanted, found, -1).int()


@jit
def find_neighbours(keys: np.ndarray, x_stride: int, y_stride: int) -> np.ndarray:
    """Row of each of a voxel's 27 neighbours, or -1. Keys ascend, so nine cursors sweep them once."""
    count = len(keys)
    table = np.full((count, 27), -1, np.int32)
    cursors = np.zeros(9, np.int64)
    for row in range(count):
        for column in range(9):
            first = keys[row] + (column // 3 - 1) * x_stride + (column % 3 - 1) * y_stride - 1
            at = cursors[column]
            while at < count and keys[at] < first:
                at += 1
            cursors[column] = at
            while at < count and keys[at] < first + 3:
                table[row, 3 * column + keys[at] - first] = at
                at += 1
    return table
