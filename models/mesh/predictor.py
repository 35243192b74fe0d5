"""From arrays to a mesh: draw several candidates, let the routes make the best of them, and say how good it is."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from tercet.common.errors import UserError
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.cleanup import clean
from tercet.models.geometry.closing.surfels import cloud_surfels
from tercet.models.geometry.distances import distance_to_cloud
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.texture.sources import ColorAt
from tercet.models.geometry.texture.transfer import Original, Photo
from tercet.models.geometry.triangles import Mesh, has_surface, spread_points, unpaired_edges
from tercet.models.isolation import isolated

from .assets import add_textures, make_levels
from .config import PredictConfig
from .decoding.generate_faces import generate_faces
from .decoding.gpu_step import generation_dtype
from .decoding.sampler import Sampler
from .examples import count_bucket, encoder_cloud, voxel_outline
from .images import cut_out, frame_image
from .inputs import Cloud, read_input, seems_z_up
from .model import MeshModel
from .networks.face_decoder import FaceDecoder
from .proposals.surface import analyse_surface, empty_surface
from .result import Result as Result
from .result import doubts
from .routes import SIMPLE_FACES, choose, closing
from .sequence.grid import Frame, grid_to_unit, snap
from .sequence.tokenizer import END

POINTS_PER_FACE = 16  # a large budget needs a denser cloud


class MeshPredictor:
    """`points`, `image_size` and `up` are those of the training data."""

    def __init__(
        self, model: MeshModel, config: PredictConfig, points: int, image_size: int, seed: int = 0, up: str = "y"
    ) -> None:
        self.model, self.config, self.device = model.eval(), config, model.face_count.weight.device
        self.points, self.image_size, self.seed, self.up = points, image_size, seed, up
        self.interrupted: Callable[[], bool] = lambda: False
        self.progress: Callable[[str], None] = lambda doing: None  # is told often what is being done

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
        colors: np.ndarray | ColorAt | None = None,
    ) -> Result:
        """A mesh for a cloud, a dense mesh (`points` with `faces`) or an image, in the input's own coordinates.

        `start` (vertices, faces) is a partial mesh to continue from. Without input points, the result lies in -1..1.
        `colors`, for `predict.texture`, are one a point, or a function such as a read mesh's `appearance.color_at`.
        """
        condition = self.model.config.condition
        wanted = {"point": (True, False), "none": (False, False)}.get(condition, (False, True))
        if (points is not None, image is not None) != wanted:
            what = {"point": "a cloud or a mesh", "none": "no input"}.get(condition, "an image")
            raise UserError(f"this model (model.condition={condition}) takes {what}")
        up, frame = up or self.up, Frame(np.zeros(3), 1.0)
        turn = turn_up(np.eye(3), up, "y")  # applied from the right
        if self.config.texture and condition == "none":
            raise UserError("this model takes no input, so there is nothing to bake; set predict.texture=0")
        given, dropped = None, 0
        original: Original | Photo | None = None
        if points is not None and (self.config.texture or colors is not None):
            original = Original(points, normals, faces, colors)
        if points is not None:
            count = max(self.points, POINTS_PER_FACE * (self.config.faces or 0))
            frame, (points, normals), given, dropped = read_input(points, normals, faces, turn, count, self.seed)
        elif start is not None:
            frame = Frame.around(start[0]) if np.abs(start[0]).max() > 1 else frame
        begun = None if start is None else Mesh(frame.to_unit(start[0]) @ turn, np.asarray(start[1]))
        framed = None if image is None else frame_image(np.asarray(image), self.image_size)
        result = self.generate(points, normals, framed, self.seed if seed is None else seed, begun, given)
        result.dropped = dropped
        result.warnings += doubts(result, self.config)
        if points is not None and seems_z_up(frame.to_own(points @ turn.T), up):
            result.warnings.append(f"it seems to stand on z, not on {up}; if so, set data.up=z")
        made = has_surface(result.mesh)
        if made:
            result.lods = make_levels(result, given if start is None else None, self.config, self.progress)
        for level in (result, *result.lods.values()):
            level.vertices = frame.to_own(level.vertices @ turn.T)
            level.raw = Mesh(frame.to_own(level.raw.vertices @ turn.T), level.raw.faces)
        if image is not None:
            original = Photo(cut_out(np.asarray(image), max(self.config.texture, 1024)), up)
        if made and original is not None:
            add_textures(result, original, self.config, self.progress)
        return result

    @torch.inference_mode()
    def generate(
        self,
        points: np.ndarray | None,
        normals: np.ndarray | None,
        image: np.ndarray | None,
        seed: int,
        start: Mesh | None = None,
        given: Mesh | Cloud | None = None,
    ) -> Result:
        """As `predict`, for points in the unit cube and in random order, or for a framed image.

        `given` is the mesh or the larger cloud that the points were taken from.
        """
        config, remesher = self.config, None
        if self.model.config.condition == "point" and points is not None:
            self.progress("measuring the input")
            given = given or Cloud(points, normals)
            surface = given if isinstance(given, Mesh) else cloud_surfels(*given)
            remesher = Remesher(surface, config.faces, closing(config))
        if config.route == "classical" and (remesher is None or start is not None):
            raise UserError("predict.route=classical needs a cloud or a mesh as input, and takes no predict.start")
        classical = remesher is not None and start is None and config.clean and config.route != "decoder"
        # A budget is met by decimating a whole mesh, which is better than cutting one off.
        candidates, max_faces = config.candidates, max(config.max_faces, 2 * (config.faces or 0))
        if remesher is not None and points is not None and classical:
            # Beside a rival, the decoder is not worth a long wait. On a scan or a mesh it wins only simple shapes.
            longest = max(2 * (config.faces or max_faces), SIMPLE_FACES) if remesher.is_clean_cloud else SIMPLE_FACES
            max_faces = min(config.max_faces, longest)
            if not remesher.is_clean_cloud or (config.faces or 0) > max_faces:
                candidates, points = 1, points[: self.points]
            normals = None if normals is None else normals[: len(points)]
        draw = partial(self._draw, points, normals, image, seed, start, candidates, max_faces)
        drawn = [] if config.route == "classical" else draw if classical else draw()
        return choose(drawn, remesher, classical and not self.interrupted(), config, self.progress)

    def _draw(
        self,
        points: np.ndarray | None,
        normals: np.ndarray | None,
        image: np.ndarray | None,
        seed: int,
        start: Mesh | None,
        candidates: int,
        max_faces: int,
    ) -> list[Result]:
        """The decoder's meshes, the best first."""
        config, model = self.config, self.model
        tree = cKDTree(points) if model.config.condition == "point" else None
        ranked = tree is not None or model.outline is not None
        temperatures = torch.full((candidates if ranked else 1,), config.temperature, device=self.device)
        if config.greedy and model.config.condition != "none":
            temperatures[0] = 0
        sampler = Sampler(temperatures, config.top_k, config.top_p, seed, self._between_steps)
        latent = self._latent(points, normals, image, sampler)
        count = torch.full((len(temperatures),), count_bucket(config.faces), device=self.device)
        drawn = self._decode(model.condition(latent, count), points, normals, sampler, start, max_faces)

        results = [self._finish(mesh, completed, tree) for mesh, completed in drawn]
        if tree is None and model.outline is not None and latent is not None:
            outline = model.outline(latent.flatten(1)).float().sigmoid().mean(0).cpu().numpy()
            return sorted(results, key=lambda result: -_agreement(result, outline, model.config.outline_bins))
        return sorted(results, key=_badness)

    def _between_steps(self) -> bool:
        self.progress("decoding")
        return self.interrupted()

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
        max_faces: int,
    ) -> list[tuple[Mesh, bool]]:
        config, model, tokenizer = self.config, self.model, self.model.tokenizer
        start = None if start is None else snap(*start, tokenizer.bins)
        max_faces += len(start.faces) if start else 0
        if not isinstance(model.decoder, FaceDecoder):
            given = None if start is None else tokenizer.encode(start)[:-1]
            tokens, dtype = (
                (9 if tokenizer.plain else 4) * max_faces + 7,
                generation_dtype(config.precision, self.device),
            )
            streams = model.decoder.generate(condition, sampler, tokens, given, dtype)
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
