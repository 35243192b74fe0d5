"""Draw several meshes from the decoder, tidy each, and rank them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from tercet.models.geometry.cleanup import clean
from tercet.models.geometry.distances import distance_to_cloud
from tercet.models.geometry.triangles import Mesh, has_surface, spread_points, unpaired_edges

from .config import PredictConfig
from .decoding.generate_faces import generate_faces
from .decoding.gpu_step import generation_dtype
from .decoding.sampler import Sampler
from .examples import count_bucket, encoder_cloud, voxel_outline
from .inputs import Cloud
from .model import MeshModel
from .networks.face_decoder import FaceDecoder
from .proposals.surface import analyse_surface, empty_surface
from .result import Result
from .sequence.grid import grid_to_unit, snap
from .sequence.tokenizer import END

# What a flaw costs a candidate, as a distance in shares of the diagonal.
OPEN_COST = 2e-4  # of having any open edge
OPEN_SHARE_COST = 3e-3  # if every edge were open
FACE_COST = 2e-4  # of e times as many faces
CUT_OFF_COST = 2e-3
CUT_OFF_OVERLAP = 0.02  # the same, where candidates are ranked by their overlap with an outline
PATCH_REACH = 4  # point spacings: a patch over a hole is kept if it lies this near the input


@dataclass
class Prompt:
    """What the decoder is given, in the unit cube."""

    cloud: Cloud | None
    image: np.ndarray | None  # framed
    start: Mesh | None  # a partial mesh to continue
    seed: int
    candidates: int
    max_faces: int


def draw(model: MeshModel, prompt: Prompt, config: PredictConfig, should_stop: Callable[[], bool]) -> list[Result]:
    """The decoder's meshes, the best first. `should_stop` is asked between steps."""
    device = model.face_count.weight.device
    tree = cKDTree(prompt.cloud.points) if prompt.cloud and model.config.condition == "point" else None
    can_rank = tree is not None or model.outline is not None
    temperatures = torch.full((prompt.candidates if can_rank else 1,), config.temperature, device=device)
    if config.greedy and model.config.condition != "none":
        temperatures[0] = 0
    sampler = Sampler(temperatures, config.top_k, config.top_p, prompt.seed, should_stop)
    latent = _latent(model, prompt, sampler, config)
    count = torch.full((len(temperatures),), count_bucket(config.faces, model.config.count_edges), device=device)

    results = []
    for cells, completed in _decode(model, model.condition(latent, count), prompt, sampler, config):
        mesh = raw = Mesh(grid_to_unit(cells.vertices, model.tokenizer.bins), cells.faces)
        repairs: dict[str, int] = {}
        if config.clean and has_surface(raw):
            mesh, repairs = clean(raw, lambda patch: tree is None or _is_near(patch, tree))
        results.append(Result(*mesh, raw, completed, None if tree is None else distance_to_cloud(mesh, tree), repairs))
    if tree is None and model.outline is not None and latent is not None:
        outline = model.outline(latent.flatten(1)).float().sigmoid().mean(0).cpu().numpy()
        return sorted(results, key=lambda result: -_overlap(result, outline, model.config.outline_bins))
    return sorted(results, key=_cost)


def _latent(model: MeshModel, prompt: Prompt, sampler: Sampler, config: PredictConfig) -> Tensor | None:
    """[candidates, latents, latent_width]"""
    count, device = len(sampler.temperatures), sampler.temperatures.device
    whole = {}
    if prompt.image is not None:
        whole["image"] = torch.from_numpy(prompt.image).to(device)[None]
    elif prompt.cloud is not None:
        whole["cloud"] = torch.from_numpy(encoder_cloud(*prompt.cloud, model.config.encoder.points)).to(device)[None]
    if model.flow is not None:
        noise = torch.randn(count, *model.flow.shape, generator=sampler.generator, device=device)
        return model.flow.sample(whole["image"].expand(count, -1, -1, -1), noise, config.flow_steps, config.guidance)
    latent = model.encode(whole)
    return None if latent is None else latent.expand(count, -1, -1)


def _decode(
    model: MeshModel, condition: Tensor, prompt: Prompt, sampler: Sampler, config: PredictConfig
) -> list[tuple[Mesh, bool]]:
    """Each candidate's mesh on the grid, and whether it ended by itself."""
    tokenizer = model.tokenizer
    start = None if prompt.start is None else snap(*prompt.start, tokenizer.bins)
    max_faces = prompt.max_faces + (len(start.faces) if start else 0)
    if not isinstance(model.decoder, FaceDecoder):
        given = None if start is None else tokenizer.encode(start)[:-1]
        max_tokens = (9 if tokenizer.plain else 4) * max_faces + 7
        dtype = generation_dtype(config.precision, condition.device)
        streams = model.decoder.generate(condition, sampler, max_tokens, given, dtype)
        return [(tokenizer.decode(stream), bool(stream[-1] == END)) for stream in streams]
    surface = empty_surface(tokenizer.bins)
    if prompt.cloud is not None and model.config.sees_surface:
        regions = model.config.max_regions if config.faces is None else max(config.faces, 32)
        surface = analyse_surface(*prompt.cloud, tokenizer.bins, regions)
    return generate_faces(model.decoder, condition, [surface] * len(condition), sampler, max_faces, config, start)


def _is_near(patch: Mesh, tree: cKDTree) -> bool:
    if not has_surface(patch):
        return True
    spacing = np.median(tree.query(tree.data[:64], 2)[0][:, 1])
    return bool(np.quantile(tree.query(spread_points(patch, 32)[0])[0], 0.9) < PATCH_REACH * spacing)


def _cost(result: Result) -> float:
    """Distance decides. Among results that are about as close, the one with fewer open edges and faces wins."""
    if len(result.faces) == 0:
        return np.inf
    cost = (result.distance or 0.0) + FACE_COST * np.log(len(result.faces))
    if open_share := unpaired_edges(result.faces).mean():
        cost += OPEN_COST + OPEN_SHARE_COST * open_share
    if not result.completed:
        cost += CUT_OFF_COST
    return cost


def _overlap(result: Result, outline: np.ndarray, bins: int) -> float:
    """Of a result with the coarse outline that the model expects."""
    if not has_surface(result.mesh):
        return -1.0
    own = voxel_outline(spread_points(result.mesh, 2048)[0], bins)
    overlap = float(own @ outline / (own.sum() + outline.sum()))
    return overlap if result.completed else overlap - CUT_OFF_OVERLAP
