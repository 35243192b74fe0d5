"""The network's input and output. Scenes are encoded in the loader's workers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tercet.models.geometry.normals import normal_products
from tercet.models.geometry.voxels import bounds, cell_keys, group_means
from tercet.models.jit import jit

from .config import ModelConfig
from .graph import build_graph
from .sparse.grid import Grid, Rulebook, find_neighbours

MIN_EXTENT = 128  # of SSTNet's voxel grid


@dataclass
class Batch:
    """Scenes laid end to end: N points, V voxels, S superpoints. Positions are centred, and in object sizes."""

    coords: Tensor  # [V, 4] scene, x, y, z
    neighbours: Tensor  # [V, 27] the finest level's rulebook
    features: Tensor  # [V, input_width]
    positions: Tensor  # [N, 3]
    colors: Tensor  # [N, 3] in -1..1; 0 without colour
    voxels: Tensor  # [N]
    superpoints: Tensor  # [N]
    scenes: Tensor  # [S] the scene of each superpoint
    contacts: Tensor  # [K, 3] a voxel, its superpoint, and another superpoint that touches it
    labels: Tensor  # [N] -1 where unknown
    instances: Tensor  # [N] from 0 in each scene; -1 for none
    offsets: Tensor  # [N, 3] from each point to its object's centre
    ups: Tensor  # [scenes, 3] which way is up in each
    counts: Any = None  # [S, 1 + G] points of each superpoint on no object, then on each of its scene's G objects
    on_objects: Any = None  # the rows of the points that have an instance
    tables: Any = None  # the U-Net's rulebooks
    host: Any = None  # some fields as arrays, so that the host need not wait for a GPU to read them
    edges: Any = None  # [E, 2] superpoints that touch or lie close; this and the next two are for queries
    contact_edges: Any = None  # [K] the edge of each contact
    shapes: Any = None  # [S, 7] normal, three log lengths, and how steep the longest is

    def __post_init__(self) -> None:
        if self.counts is None:
            columns = int(self.instances.max()) + 2
            cells = self.superpoints * columns + self.instances + 1
            self.counts = torch.bincount(cells, minlength=len(self.scenes) * columns).view(-1, columns).float()
            self.on_objects = (self.instances >= 0).nonzero()[:, 0]
            known = {name: getattr(self, name) for name in ("scenes", "counts", "contacts", "edges")}
            self.host = {name: tensor.cpu().numpy() for name, tensor in known.items() if tensor is not None}

    def find_tables(self, levels: int, drop_odd_slab: bool) -> list[Tensor]:
        grid = Grid(self.coords, (self.coords[:, 1:].amax(0) + 1).clamp(min=MIN_EXTENT) if drop_odd_slab else None)
        grid.neighbours = Rulebook(self.neighbours, len(self.coords))
        return grid.tables(levels)

    def to(self, device: torch.device) -> "Batch":
        moved = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **moved, tables=[table.to(device) for table in self.tables])


@dataclass
class Output:
    """T of the S superpoints seem to be on objects, and are the tree's leaves. Later stages fill more fields."""

    logits: Tensor  # [V, classes]
    offsets: Tensor  # [V, 3] to the object's centre
    votes: Tensor  # [S, 3 + embedding]
    probabilities: Tensor  # [S, classes]
    ballots: Any = None  # [S, classes] what names a superpoint: those, or the shares of its points' votes
    ups: Any = None  # [V, 3] each voxel's guess at the up direction; the less sure, the shorter
    leaves: Any = None  # [T] their superpoint ids
    tree: Any = None
    split_logits: Any = None  # [M, 2]
    candidates: Any = None  # [2, J] (proposal, superpoint) before pruning
    refine_logits: Any = None  # [J]
    members: Any = None  # [2, J'] after pruning, by ascending proposal
    proposal_probabilities: Any = None  # [P, classes]
    score_logits: Any = None  # [P]
    host: Any = None  # `leaves` and `members` as arrays
    graph: Any = None  # the rest is of a query decoder in training
    queries: Any = None
    mask_logits: Any = None  # [rounds, B, Q, C]
    quality_logits: Any = None  # [B, Q]


def input_width(config: ModelConfig) -> int:
    width = 3 * config.colors + {"none": 0, "height": 1, "xyz": 3}[config.coordinates] + 9 * config.normals
    return width + (config.coordinates != "xyz")  # a constant, for occupancy


def encode_scene(
    config: ModelConfig,
    points: np.ndarray,
    colors: np.ndarray | None,
    superpoints: np.ndarray,
    labels: np.ndarray | None = None,
    instances: np.ndarray | None = None,
    centred: bool = False,
) -> dict[str, np.ndarray]:
    """The fields of a `Batch` for one scene. Its `points` are taken about their mean, unless they are `centred`."""
    voxel_size, object_size = config.lengths
    cell = voxel_size / object_size
    positions = (points if centred else points - group_means(points, np.zeros(len(points), np.int64), 1)) / object_size
    colors = np.zeros((len(points), 3), np.float32) if colors is None else colors.astype(np.float32) * 2 - 1
    keys, (x_stride, y_stride, _) = cell_keys(positions, cell)
    keys, voxels = np.unique(keys, return_inverse=True)
    coords = np.stack([np.zeros_like(keys), keys // x_stride, keys % x_stride // y_stride, keys % y_stride], 1)
    neighbours = find_neighbours(keys, x_stride, y_stride)
    centres = group_means(positions, voxels, len(keys))

    features = [group_means(colors, voxels, len(keys))] if config.colors else []
    if config.coordinates == "height":
        features.append(local_height(centres)[:, None])
    features.append(centres if config.coordinates == "xyz" else np.ones((len(keys), 1)))
    if config.normals:
        inside = (centres - bounds(positions)[0]) / cell - coords[:, 1:] - 0.5
        features += [2 * normal_products(centres, neighbours), 2 * inside]

    superpoints = renumber(superpoints)
    voxel_superpoints = np.empty(len(keys), np.int64)
    voxel_superpoints[voxels] = superpoints
    contacts = _find_contacts(neighbours, voxel_superpoints)
    graph = build_graph(positions, superpoints, contacts) if config.decoder == "queries" else {}

    unknown = np.full(len(points), -1)
    instances = unknown if instances is None else renumber(instances)
    object_centres = group_means(positions, instances + 1, instances.max() + 2)
    return {
        "coords": coords,
        "neighbours": neighbours,
        "levels": np.array([len(config.widths), config.drop_odd_slab]),
        "features": np.concatenate(features, 1, dtype=np.float32),
        "positions": positions.astype(np.float32),
        "colors": colors,
        "voxels": voxels,
        "superpoints": superpoints,
        "scenes": np.zeros(superpoints.max() + 1, np.int64),
        "contacts": contacts,
        "labels": unknown if labels is None else labels.astype(np.int64),
        "instances": instances,
        "offsets": (object_centres.take(instances + 1, 0) - positions).astype(np.float32),
        "ups": np.array([[0, 0, 1]], np.float32),
        **graph,
    }


def collate(scenes: list[dict[str, Any]]) -> Batch:
    shifted = []
    voxels = superpoints = edges = 0  # in the scenes so far
    for number, scene in enumerate(scenes):
        shifts = {
            "coords": (number, 0, 0, 0),
            "neighbours": (scene["neighbours"] >= 0) * np.int32(voxels),
            "voxels": voxels,
            "superpoints": superpoints,
            "scenes": number,
            "contacts": (voxels, superpoints, superpoints),
            "edges": superpoints,
            "contact_edges": edges,
        }
        shifted.append(scene | {name: scene[name] + shift for name, shift in shifts.items() if name in scene})
        voxels += len(scene["coords"])
        superpoints += len(scene["scenes"])
        edges += len(scene.get("edges", ()))
    arrays = {name: np.concatenate([scene[name] for scene in shifted]) for name in scenes[0]}
    levels, drop_odd_slab, *_ = arrays.pop("levels").tolist()
    batch = Batch(**{name: torch.from_numpy(array) for name, array in arrays.items()})
    batch.tables = batch.find_tables(levels, drop_odd_slab)
    return batch


def renumber(ids: np.ndarray) -> np.ndarray:
    """Close the gaps between small ids, keeping their order and -1."""
    used = np.bincount(ids + 1) > 0
    used[0] = True
    return (used.cumsum() - 2)[ids + 1]


def local_height(positions: np.ndarray) -> np.ndarray:
    """Height over the lowest point within an object size or two: the same in a crop, a tile, or up a slope.

    It is compressed, to be finest near the ground.
    """
    keys, (x_stride, y_stride, _) = cell_keys(positions * (1, 1, 0), 1.0)
    keys, columns = np.unique(keys, return_inverse=True)
    lowest = np.full(len(keys) + 1, np.inf)  # the last entry answers for absent neighbours
    np.minimum.at(lowest, columns, positions[:, 2])
    ground = lowest[find_neighbours(keys, x_stride, y_stride)].min(1)
    return np.log1p(8 * (positions[:, 2] - ground[columns]))


@jit
def _find_contacts(neighbours: np.ndarray, superpoints: np.ndarray) -> np.ndarray:
    """At most two foreign superpoints for each voxel."""
    contacts = np.empty((2 * len(neighbours), 3), np.int64)
    count = 0
    for voxel in range(len(neighbours)):
        own = seen = superpoints[voxel]
        for other in neighbours[voxel]:
            if other >= 0 and superpoints[other] != own and superpoints[other] != seen:
                contacts[count, 0], contacts[count, 1], contacts[count, 2] = voxel, own, superpoints[other]
                count += 1
                if seen != own:
                    break
                seen = superpoints[other]
    return contacts[:count]
