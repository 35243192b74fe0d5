"""Farthest point sampling and neighbourhoods, on batches of clouds [B, N, 3].

On the CPU these are compiled loops, laid out so that they vectorise. Elsewhere they are the plain torch
versions, which the tests also use as the oracle. Only sampling always runs on the host: each of its picks waits for
the one before, and costs a GPU ten launches. Training does it ahead, in the loader.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tercet.models.jit import jit
from tercet.models.kernels.lanes import LANES, load, spread, store, where


@torch.no_grad()
def farthest_points(points: Tensor, count: int) -> Tensor:
    """Indices [B, count], starting from point 0. Shuffle the cloud for a random start."""
    chosen = np.empty((len(points), count), np.int64)
    _farthest(_by_axis(points.cpu()), chosen)
    return torch.from_numpy(chosen).to(points.device, non_blocking=True)


@torch.no_grad()
def nearest_neighbours(points: Tensor, centres: Tensor, count: int) -> Tensor:
    """Indices [B, M, min(count, N)] of the points nearest to each centre, nearest first."""
    count = min(count, points.shape[1])
    if points.device.type != "cpu":
        return nearest_neighbours_plain(points, centres, count)
    found = np.zeros((*centres.shape[:2], count), np.int64)
    _nearest(_by_axis(points), _by_axis(centres), found)
    return torch.from_numpy(found)


@torch.no_grad()
def ball_neighbours(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    """Indices [B, M, min(count, N)] of the first points within `radius`; the very first fills what is left."""
    count = min(count, points.shape[1])
    if points.device.type != "cpu":
        return ball_neighbours_plain(points, centres, radius, count)
    found = np.empty((*centres.shape[:2], count), np.int64)
    _ball(_by_axis(points), _by_axis(centres), np.float32(radius**2), found)
    return torch.from_numpy(found)


def gather(values: Tensor, index: Tensor) -> Tensor:
    """Rows of values [B, N, C] at index [B, ...], as [B, ..., C]."""
    batch, count, width = values.shape
    rows = index.reshape(batch, -1) + count * torch.arange(batch, device=index.device)[:, None]
    return values.reshape(-1, width).index_select(0, rows.reshape(-1)).view(*index.shape, width)


def neighbour_max(values: Tensor, index: Tensor) -> Tensor:
    """The maximum of values [B, N, C] over each neighbourhood [B, M, K], without making [B, M, K, C] on the CPU."""
    if values.device.type != "cpu" or values.shape[1] > 2**24:  # a float32 counts no further
        return gather(values, index).amax(2)
    width = values.shape[2]
    plain = values.detach().float().contiguous()
    winners = torch.empty(*index.shape[:2], max(width, LANES), dtype=torch.float32)
    _argmax(
        (F.pad(plain, (0, LANES - width)) if width < LANES else plain).numpy(),
        index.contiguous().numpy(),
        winners.numpy(),
    )
    return values.gather(1, winners[..., :width].long())


def interpolate(values: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Carry values [B, M, C] from `sources` to `targets` [B, N, 3], by inverse squared distance to the nearest 3."""
    index = nearest_neighbours(sources, targets, 3)
    weights = 1 / ((gather(sources, index) - targets[:, :, None]).square().sum(-1) + 1e-8)
    weights = (weights / weights.sum(-1, keepdim=True)).to(values.dtype)
    return sum(
        (gather(values, index[..., k]) * weights[..., k, None] for k in range(index.shape[2])), values.new_zeros(())
    )


def farthest_points_plain(points: Tensor, count: int) -> Tensor:
    points = points.float()
    chosen = torch.zeros(len(points), count, dtype=torch.long, device=points.device)
    nearest = torch.full(points.shape[:2], torch.inf, device=points.device)
    for i in range(1, count):
        nearest = torch.minimum(nearest, (points - gather(points, chosen[:, i - 1 : i])).square().sum(-1))
        chosen[:, i] = nearest.argmax(1)
    return chosen


def nearest_neighbours_plain(points: Tensor, centres: Tensor, count: int) -> Tensor:
    return _squared_distances(points, centres).topk(count, largest=False).indices


def ball_neighbours_plain(points: Tensor, centres: Tensor, radius: float, count: int) -> Tensor:
    total = points.shape[1]
    order = torch.where(
        _squared_distances(points, centres) <= radius**2, torch.arange(total, device=points.device), total
    )
    found = order.topk(count, largest=False).values
    return torch.where(found < total, found, found[..., :1] % total)


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """[B, M, N]. Not as a matrix product: neither TF32 nor half precision can tell near points apart."""
    total = points.new_zeros(*centres.shape[:2], points.shape[1], dtype=torch.float32)
    for axis in range(3):
        offsets = centres[:, :, None, axis].float() - points[:, None, :, axis].float()
        total.addcmul_(offsets, offsets)
    return total


def _by_axis(points: Tensor) -> np.ndarray:
    return points.detach().float().transpose(1, 2).contiguous().numpy()  # [B, 3, N]


@jit
def _distances(cloud: np.ndarray, x: float, y: float, z: float, out: np.ndarray) -> None:
    xs, ys, zs = cloud[0], cloud[1], cloud[2]
    for i in range(len(xs)):
        dx = xs[i] - x
        dy = ys[i] - y
        dz = zs[i] - z
        out[i] = dx * dx + dy * dy + dz * dz


@jit
def _farthest(clouds: np.ndarray, chosen: np.ndarray) -> None:
    # Non-negative floats are ordered as their bits are, and an integer maximum vectorises where a float one cannot.
    total = clouds.shape[2]
    fresh = np.empty(total, np.float32)
    fresh_bits = fresh.view(np.int32)
    nearest = np.empty(total, np.int32)
    for b in range(len(clouds)):
        cloud = clouds[b]
        last = 0
        nearest[:] = 2**31 - 1
        for k in range(chosen.shape[1]):
            chosen[b, k] = last
            _distances(cloud, cloud[0, last], cloud[1, last], cloud[2, last], fresh)
            best = np.int32(0)
            for i in range(total):
                nearest[i] = min(nearest[i], fresh_bits[i])
                best = max(best, nearest[i])
            first = np.int32(total - 1)
            for i in range(total):
                first = min(first, np.int32(i) if nearest[i] == best else np.int32(total))
            last = int(first)


@jit
def _nearest(clouds: np.ndarray, centres: np.ndarray, found: np.ndarray) -> None:
    # Deal the points into lanes. The k-th smallest of the lanes' minima bounds the k-th distance from above,
    # so only a few more than k points are left to sort.
    total = clouds.shape[2]
    count = found.shape[2]
    lanes = min(max(2 * count, 32), total)
    rows = -(-total // lanes)
    distances = np.full(rows * lanes, np.inf, np.float32)
    table = distances.view(np.int32).reshape(rows, lanes)
    minima, kept = np.empty(lanes, np.int32), np.empty(count, np.int64)
    for b in range(len(clouds)):
        for m in range(centres.shape[2]):
            _distances(clouds[b], centres[b, 0, m], centres[b, 1, m], centres[b, 2, m], distances)
            minima[:] = 2**31 - 1
            for row in range(rows):
                for lane in range(lanes):
                    minima[lane] = min(minima[lane], table[row, lane])
            bound = np.int32(-(2**31))
            for lane in range(lanes):
                value = minima[lane]
                smaller = 0
                for other in range(lanes):
                    smaller += minima[other] < value
                bound = max(bound, value if smaller < count else bound)
            size = 0
            for lane in range(lanes):
                if minima[lane] > bound:
                    continue
                for row in range(rows):
                    if table[row, lane] > bound or row * lanes + lane >= total:
                        continue
                    key = np.int64(table[row, lane]) << 32 | row * lanes + lane  # by distance, then by index
                    if size < count or key < kept[count - 1]:
                        size = min(size + 1, count)
                        at = size - 1
                        while at > 0 and kept[at - 1] > key:
                            kept[at] = kept[at - 1]
                            at -= 1
                        kept[at] = key
            for k in range(size):
                found[b, m, k] = kept[k] & 0xFFFFFFFF


@jit
def _ball(clouds: np.ndarray, centres: np.ndarray, limit: float, found: np.ndarray) -> None:
    count = found.shape[2]
    distances = np.empty(clouds.shape[2], np.float32)
    for b in range(len(clouds)):
        for m in range(centres.shape[2]):
            _distances(clouds[b], centres[b, 0, m], centres[b, 1, m], centres[b, 2, m], distances)
            row = found[b, m]
            size = 0
            for i in range(len(distances)):
                row[size] = i  # overwritten unless it is inside: no branch to mispredict
                size += distances[i] <= limit
                if size == count:
                    break
            row[size:] = row[0] if size else 0


@jit
def _argmax(values: np.ndarray, index: np.ndarray, winners: np.ndarray) -> None:
    """The winners are floats, to share lanes with the values. The last lanes of a row may overlap those before."""
    _, total, width = values.shape
    for b in range(len(values)):
        for m in range(index.shape[1]):
            for first in range(0, width, LANES):
                column = min(first, width - LANES)
                best = spread(-np.inf)
                who = spread(index[b, m, 0])
                for k in range(index.shape[2]):
                    row = load(values, (b * total + index[b, m, k]) * width + column)
                    best, who = where(row > best, row, best), where(row > best, index[b, m, k], who)
                store(winners, (b * index.shape[1] + m) * width + column, who)
