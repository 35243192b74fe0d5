"""From arrays to a mesh: draw several candidates, keep the closest, and say how close it is."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..errors import ModelError
from ..geometry.axes import turn_up
from ..geometry.cleanup import clean
from ..geometry.decimate import decimate
from ..geometry.distances import distance_to_cloud
from ..geometry.triangles import Mesh, has_surface, spread_points, unpaired_edges
from ..isolation import isolated
from .config import PredictConfig
from .decoding.generate_faces import generate_faces
from .decoding.sampler import Sampler
from .examples import count_bucket, encoder_cloud, voxel_outline
from .images import frame_image
from .model import MeshModel
from .networks.face_decoder import FaceDecoder
from .proposals.surface import MIN_POINTS, analyse_surface, empty_surface
from .sequence.grid import Frame, grid_to_unit, snap
from .sequence.tokenizer import END

POINTS_PER_FACE = 16  # a large budget needs a denser cloud


@dataclass
class Result:
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    raw: Mesh  # as decoded, before any clean-up
    completed: bool  # False if generation was cut off
    distance: float | None = None  # to the input, as a share of its diagonal; None without an input surface
    repairs: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.vertices, self.faces)


class MeshPredictor:
    """`points`, `image_size` and `up` are those of the training data."""

    def __init__(
        self, model: MeshModel, config: PredictConfig, points: int, image_size: int, seed: int = 0, up: str = "y"
    ) -> None:
        self.model, self.config, self.device = model.eval(), config, model.face_count.weight.device
        self.points, self.image_size, self.seed, self.up = points, image_size, seed, up
        self.interrupted: Callable[[], bool] = lambda: False

    @isolated
    def predict(
        self,
        points: np.ndarray | None = None,
        normals: np.ndarray | None = None,
        faces: np.ndarray | None = None,
        image: np.ndarray | None = None,
        start: tuple[np.ndarray, np.ndarray] | None = None,
        up: str | None = None,
        seed: int | None = None,
    ) -> Result:
        """A mesh for a cloud, a dense mesh (`points` with `faces`) or an image, in the input's own coordinates.

        `start` (vertices, faces) is a partial mesh to continue from. Without input points, the result lies in -1..1.
        """
        condition = self.model.config.condition
        wanted = {"point": (True, False), "none": (False, False)}.get(condition, (False, True))
        if (points is not None, image is not None) != wanted:
            what = {"point": "a cloud or a mesh", "none": "no input"}.get(condition, "an image")
            raise ModelError(f"this model (model.condition={condition}) takes {what}")
        up, frame = up or self.up, Frame(np.zeros(3), 1.0)
        turn = turn_up(np.eye(3), up, "y")  # applied from the right
        if points is not None:
            frame, points, normals = self._sample(np.asarray(points, np.float64), normals, faces)
            points, normals = points @ turn, None if normals is None else normals @ turn
        elif start is not None:
            frame = Frame.around(start[0]) if np.abs(start[0]).max() > 1 else frame
        partial = None if start is None else Mesh(frame.to_unit(start[0]) @ turn, np.asarray(start[1]))
        framed = None if image is None else frame_image(np.asarray(image), self.image_size)
        result = self.generate(points, normals, framed, self.seed if seed is None else seed, partial)
        if not result.completed:
            result.warnings.append("generation was cut off; raise predict.max_faces, or give a budget in predict.faces")
        if (result.distance or 0) > self.config.warn_distance:
            result.warnings.append("the result fits its input poorly; try a denser cloud, or more predict.candidates")
        if points is not None and up != "z" and _stands_on(points @ turn.T, 2) and not _stands_on(points, 1):
            result.warnings.append(f"it seems to stand on z, not on {up}; if so, set data.up=z")
        raw = Mesh(frame.to_own(result.raw.vertices @ turn.T), result.raw.faces)
        return dataclasses.replace(result, vertices=frame.to_own(result.vertices @ turn.T), raw=raw)

    @torch.inference_mode()
    def generate(
        self,
        points: np.ndarray | None,
        normals: np.ndarray | None,
        image: np.ndarray | None,
        seed: int,
        start: Mesh | None = None,
    ) -> Result:
        """As `predict`, for points in the unit cube and in random order, or for a framed image."""
        config, model = self.config, self.model
        tree = cKDTree(points) if model.config.condition == "point" else None
        ranked = tree is not None or model.outline is not None
        temperatures = torch.full((config.candidates if ranked else 1,), config.temperature, device=self.device)
        if config.greedy and model.config.condition != "none":
            temperatures[0] = 0
        sampler = Sampler(temperatures, config.top_k, config.top_p, seed, self.interrupted)
        latent = self._latent(points, normals, image, sampler)
        count = torch.full((len(temperatures),), count_bucket(config.faces), device=self.device)
        drawn = self._decode(model.condition(latent, count), points, normals, sampler, start)

        results = [self._finish(mesh, completed, tree) for mesh, completed in drawn]
        if tree is None and model.outline is not None and latent is not None:
            outline = model.outline(latent.flatten(1)).float().sigmoid().mean(0).cpu().numpy()
            best = max(results, key=lambda result: _agreement(result, outline, model.config.outline_bins))
        else:
            best = min(results, key=_badness)
        if config.faces and len(best.faces) > config.faces:
            best.repairs["faces_decimated"] = len(best.faces) - config.faces
            best.vertices, best.faces = decimate(best.mesh, config.faces)
            best.distance = None if tree is None else distance_to_cloud(best.mesh, tree)
        return best

    def _latent(
        self, points: np.ndarray | None, normals: np.ndarray | None, image: np.ndarray | None, sampler: Sampler
    ) -> Tensor | None:
        model, count = self.model, len(sampler.temperatures)
        whole = {}
        if image is not None:
            whole["image"] = torch.from_numpy(image).to(self.device)[None]
        elif points is not None:
            cloud = encoder_cloud(points, normals, model.config.encoder.points)
            whole["cloud"] = torch.from_numpy(cloud).to(self.device)[None]
        if model.flow is not None:
            noise = torch.randn(count, *model.flow.shape, generator=sampler.generator, device=self.device)
            images = whole["image"].expand(count, -1, -1, -1)
            return model.flow.sample(images, noise, self.config.flow_steps, self.config.guidance)
        latent = model.encode(whole)
        return None if latent is None else latent.expand(count, -1, -1)

    def _decode(
        self,
        condition: Tensor,
        points: np.ndarray | None,
        normals: np.ndarray | None,
        sampler: Sampler,
        start: Mesh | None,
    ) -> list[tuple[Mesh, bool]]:
        config, model, tokenizer = self.config, self.model, self.model.tokenizer
        start = None if start is None else snap(*start, tokenizer.bins)
        # A budget is met by decimating a whole mesh, which is better than cutting one off.
        max_faces = max(config.max_faces, 2 * (config.faces or 0)) + (len(start.faces) if start else 0)
        if not isinstance(model.decoder, FaceDecoder):
            given = None if start is None else tokenizer.encode(start)[:-1]
            streams = model.decoder.generate(condition, sampler, (9 if tokenizer.plain else 4) * max_faces + 7, given)
            return [(tokenizer.decode(stream), bool(stream[-1] == END)) for stream in streams]
        surface = empty_surface(tokenizer.bins)
        if points is not None and model.config.sees_surface:
            regions = model.config.max_regions if config.faces is None else max(config.faces, 32)
            surface = analyse_surface(points, normals, tokenizer.bins, regions)
        return generate_faces(model.decoder, condition, [surface] * len(condition), sampler, max_faces, config, start)

    def _finish(self, cells: Mesh, completed: bool, tree: cKDTree | None) -> Result:
        mesh = raw = Mesh(grid_to_unit(cells.vertices, self.model.tokenizer.bins), cells.faces)
        repairs: dict[str, int] = {}
        if self.config.clean and has_surface(raw):
            mesh, repairs = clean(raw, lambda patch: tree is None or _is_near(patch, tree))
        return Result(*mesh, raw, completed, None if tree is None else distance_to_cloud(mesh, tree), repairs)

    def _sample(
        self, points: np.ndarray, normals: np.ndarray | None, faces: np.ndarray | None
    ) -> tuple[Frame, np.ndarray, np.ndarray | None]:
        """An even cloud of the size that the model knows, in the unit cube and in random order."""
        if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
            raise ModelError(f"points must be finite numbers of shape [N, 3]; these have shape {list(points.shape)}")
        rng, count = np.random.default_rng(self.seed), max(self.points, POINTS_PER_FACE * (self.config.faces or 0))
        if faces is not None:
            faces = np.asarray(faces)
            if faces.ndim != 2 or faces.shape[1] != 3 or faces.min() < 0 or faces.max() >= len(points):
                raise ModelError("faces must have shape [F, 3] and index the points")
            frame = Frame.around(points[faces.ravel()])
            if not has_surface(mesh := Mesh(frame.to_unit(points), faces)):
                raise ModelError("the mesh has no surface: all of its faces have zero area")
            points, normals = spread_points(mesh, count)
        else:
            if normals is not None and np.shape(normals) != points.shape:
                raise ModelError(
                    f"normals must have the points' shape {list(points.shape)}, not {list(np.shape(normals))}"
                )
            distinct = np.unique(points, axis=0, return_index=True)[1] if len(points) < 8 * count else slice(None)
            points, normals = points[distinct], None if normals is None else np.asarray(normals, np.float64)[distinct]
            if len(points) < MIN_POINTS:
                raise ModelError(f"a cloud needs at least {MIN_POINTS} different points; this one has {len(points)}")
            frame = Frame.around(points)
            points = frame.to_unit(points)
            if np.linalg.svd(points - points.mean(0), compute_uv=False)[1] < 1e-6 * len(points) ** 0.5:
                raise ModelError("the points lie on one line, so they describe no surface")
            if normals is not None:  # some programs write zeros where they know no normal
                lengths = np.linalg.norm(normals, axis=1, keepdims=True)
                normals = normals / lengths if (lengths > 1e-6).all() else None
        chosen = _even_subset(points, count, rng)
        return frame, points[chosen], None if normals is None else normals[chosen]


def _even_subset(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` indices in random order. A scan that is much denser in places is thinned there."""
    pool = rng.permutation(len(points))[: 8 * count]
    if len(pool) > 2 * count:
        room = cKDTree(points[pool]).query(points[pool], 24)[0][:, -1] ** 2
        dense, sparse = np.quantile(room, [0.1, 0.9])
        if sparse > 4 * dense > 0:
            pool = rng.permutation(pool[np.argsort(rng.exponential(size=len(pool)) / room.clip(1e-12, sparse))[:count]])
    return pool[:count]


def _stands_on(points: np.ndarray, axis: int) -> bool:
    """Whether the shape ends in a flat base at the low end of this axis."""
    return bool((points[:, axis] < points[:, axis].min() + 0.004).mean() > 0.005)


def _is_near(patch: Mesh, tree: cKDTree) -> bool:
    if not has_surface(patch):
        return True
    spacing = np.median(tree.query(tree.data[:64], 2)[0][:, 1])
    return bool(np.quantile(tree.query(spread_points(patch, 32)[0])[0], 0.9) < 4 * spacing)


def _badness(result: Result) -> float:
    """Distance decides. Among results that are about as close, the one with fewer open edges and faces wins."""
    if len(result.faces) == 0:
        return np.inf
    loose = unpaired_edges(result.faces).mean()
    flaws = 2e-4 * (loose > 0) + 3e-3 * loose + 2e-4 * np.log(len(result.faces)) + 2e-3 * (not result.completed)
    return (result.distance or 0.0) + flaws


def _agreement(result: Result, outline: np.ndarray, bins: int) -> float:
    """The overlap of a result with the coarse outline that the model expects."""
    if not has_surface(result.mesh):
        return -1.0
    own = voxel_outline(spread_points(result.mesh, 2048)[0], bins)
    return float(own @ outline / (own.sum() + outline.sum())) - 0.02 * (not result.completed)
