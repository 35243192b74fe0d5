"""From shapes to the tensors that the model trains on."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from tercet.common.errors import UserError

from .completion.grid import Surroundings
from .config import ModelConfig
from .proposals.shortlists import FREE, SHORTLIST
from .proposals.surface import analyse_surface, empty_surface
from .proposals.targets import training_targets
from .sequence.grid import Frame, snap
from .sequence.tokenizer import Tokenizer

COUNT_BUCKETS = 18

Arrays = dict[str, np.ndarray]


@dataclass
class Shape:
    """A true mesh, and the input that a data set made of it."""

    name: str
    vertices: np.ndarray  # [V, 3], y up
    faces: np.ndarray  # [F, 3]
    points: np.ndarray  # [N, 3] in random order
    normals: np.ndarray | None  # [N, 3]
    image: np.ndarray | None  # uint8 [H, W, 3]
    seed: int  # for whatever else is random about this sample
    around: Surroundings | None = None  # of a partial scan


@dataclass
class Example:
    shape: Shape
    faces: int
    length: int  # passes of the main decoder
    steps: Arrays  # one row a pass
    whole: Arrays  # one entry a sample


@dataclass
class Batch:
    """Samples laid end to end, with no padding."""

    lengths: list[int]
    faces: int
    steps: dict[str, Tensor]
    whole: dict[str, Tensor]
    shapes: list[Shape] = field(default_factory=list)


def make_example(shape: Shape, training: bool, config: ModelConfig, tokenizer: Tokenizer) -> Example:
    """`shape` lies in the unit cube. All randomness comes from its seed, so none depends on the rank."""
    rng = np.random.default_rng(shape.seed)
    mesh = snap(shape.vertices, shape.faces, tokenizer.bins)
    if len(mesh.faces) == 0:
        raise UserError(f"{shape.name}: every face collapses on a grid of {tokenizer.bins}; raise tokenizer.bins")
    # Evaluation hides the face count, which a user's cloud does not come with.
    told = training and rng.random() >= config.count_dropout
    whole = {"count": np.array(count_bucket(len(mesh.faces) if told else None, config.count_edges))}
    if config.condition in ("point", "flow"):
        whole["cloud"] = encoder_cloud(shape.points, shape.normals, config.encoder.points)
    if config.takes_images:
        assert shape.image is not None
        whole["image"] = shape.image
    if config.outline_bins:
        whole["outline"] = voxel_outline(shape.points, config.outline_bins)
    latent = (config.encoder.latents, config.encoder.latent_width)
    if training and config.encoder.noise:
        whole["latent_noise"] = config.encoder.noise * rng.standard_normal(latent, np.float32)

    if config.condition == "flow":
        whole["image_hidden"] = np.array(training and rng.random() < config.flow.image_dropout)
        whole["flow_noise"] = rng.standard_normal((config.flow.draws, *latent), np.float32)
        whole["flow_time"] = rng.random(config.flow.draws, np.float32)
        return Example(shape, len(mesh.faces), 0, {}, whole)
    if config.decoder == "token":
        tokens = tokenizer.encode(mesh).astype(np.int64)
        return Example(shape, len(mesh.faces), len(tokens), {"tokens": tokens}, whole)
    if config.sees_surface:
        surface = analyse_surface(shape.points, shape.normals, tokenizer.bins, config.max_regions)
    else:
        surface = empty_surface(tokenizer.bins)
    shortlists, choices, targets = training_targets(mesh, surface)
    steps = {name: getattr(shortlists, name) for name in ("cells", "features", "step", "gate", "allowed")}
    return Example(shape, len(mesh.faces), len(choices), {**steps, "choices": choices, "targets": targets}, whole)


def collate(examples: list[Example], keep_shapes: bool = False) -> Batch:
    first = examples[0]
    steps = {name: torch.from_numpy(np.concatenate([one.steps[name] for one in examples])) for name in first.steps}
    whole = {name: torch.from_numpy(np.stack([one.whole[name] for one in examples])) for name in first.whole}
    if "choices" in steps:  # found here, where it does not make a GPU wait
        steps["spelled"] = ((steps["choices"] >= SHORTLIST) & (steps["choices"] <= FREE)).nonzero()[:, 0]
    shapes = [one.shape for one in examples] if keep_shapes else []
    return Batch([one.length for one in examples], sum(one.faces for one in examples), steps, whole, shapes)


def count_bucket(faces: int | None, edges: Sequence[int] = ()) -> int:
    """0 for unknown, then one bucket up to each of `edges`, or else one for each doubling."""
    if faces is None:
        return 0
    return 1 + bisect_left(edges, faces) if edges else min(faces.bit_length(), COUNT_BUCKETS - 1)


def encoder_cloud(points: np.ndarray, normals: np.ndarray | None, count: int) -> np.ndarray:
    """[count, 6] from points in random order."""
    cloud = np.hstack([points[:count], np.zeros_like(points[:count]) if normals is None else normals[:count]])
    return np.resize(cloud, (count, 6)).astype(np.float32)


def voxel_outline(points: np.ndarray, bins: int) -> np.ndarray:
    """[bins^3]: 1 for each voxel of the unit cube that holds a point."""
    voxels = ((points + 1) * (bins / 2)).astype(int).clip(0, bins - 1)
    outline = np.zeros(bins**3, np.float32)
    outline[voxels @ [bins**2, bins, 1]] = 1
    return outline


def fit_unit_cube(vertices: np.ndarray) -> np.ndarray:
    return Frame.around(vertices).to_unit(vertices)
