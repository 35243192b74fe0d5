"""From arrays to a mesh: guess what a scan hides, let the routes make their meshes, and say how good the best is."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tercet.common.errors import UserError
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.closing.surfels import cloud_surfels
from tercet.models.geometry.parts.asset import Asset
from tercet.models.geometry.parts.surface import Surface
from tercet.models.geometry.remesh import Remesher, useful_budget
from tercet.models.geometry.texture.sources import ColorAt
from tercet.models.geometry.texture.transfer import Original, Photo
from tercet.models.geometry.triangles import Mesh, has_surface, sample_surface
from tercet.models.isolation import isolated

from . import routes
from .assets import Given, add_textures, compare_looks, make_levels
from .completion.grid import Surroundings
from .completion.guessing import guess_solid
from .completion.network import CompletionNetwork
from .config import PredictConfig
from .drawing import Prompt, draw
from .images import cut_out, frame_image
from .inputs import Cloud, cut_out_cleanly, read_input, read_surroundings, seems_z_up
from .model import MeshModel
from .parts import keeps_parts, may_bake_anew, parts_route
from .result import Result as Result
from .result import warnings_about, warnings_about_looks
from .sequence.grid import Frame

POINTS_PER_FACE = 16  # a large budget needs a denser cloud
MOST_DECODER_POINTS = 200_000


class MeshPredictor:
    """`points`, `image_size` and `up` are those of the training data."""

    def __init__(
        self,
        model: MeshModel,
        config: PredictConfig,
        points: int,
        image_size: int,
        seed: int = 0,
        up: str = "y",
        completion: CompletionNetwork | None = None,
    ) -> None:
        self.model = model.eval()
        self.completion = None if completion is None else completion.eval()
        self.config = config
        self.points = points
        self.image_size = image_size
        self.seed = seed
        self.up = up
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
        colors: np.ndarray | ColorAt | Surface | None = None,
        *,
        support: float | None = None,
        cameras: np.ndarray | None = None,
        others: np.ndarray | None = None,
        polygons: list[list[int]] | None = None,
        asset: Asset | None = None,
    ) -> Result:
        """A mesh for a cloud, a dense mesh (`points` with `faces`) or an image, in the input's own coordinates.

        `start` (vertices, faces) is a partial mesh to continue from. Without input points, the result lies in -1..1.
        `colors`, for `predict.texture`, are one a point, or a function such as a read mesh's `appearance.color_at`.
        What a cloud hides is guessed better with the height along `up` of the `support` that it stands on, the places
        [K, 3] of the `cameras`, and the `others` [M, 3] among the points that those saw.
        `polygons` are what `faces` were cut from. An `asset`, from `read_asset`, stands in place of all the arrays.
        """
        self._check_input(points is not None or asset is not None, image is not None)
        if asset is not None:
            return self._from_asset(asset, start, up, seed)
        up = up or self.up
        turn = turn_up(np.eye(3), up, "y")  # applied from the right
        frame = Frame(np.zeros(3), 1.0)
        prompt = self._prompt(None, None, self.seed if seed is None else seed)
        original: Given | None = None
        remesher = None
        dropped = 0
        if points is not None:
            whole = points, normals
            if others is not None and len(others) and faces is None:
                views = 1 if cameras is None else len(cameras)
                rows = cut_out_cleanly(points, views, POINTS_PER_FACE * (self.config.faces or 0) // 4)
                points = np.asarray(points)[rows]
                normals = None if normals is None else np.asarray(normals)[rows]
            frame, prompt.cloud, given, dropped = read_input(
                points, normals, faces, turn, self._cloud_size(points, faces), self.seed
            )
            if isinstance(colors, Surface):
                original = colors
            elif self.config.texture or colors is not None or faces is not None:
                original = Original(*whole, faces, colors)
            remesher = self._remesher(given, read_surroundings(support, cameras, others, frame, turn))
        elif start is not None and np.abs(start[0]).max() > 1:
            frame = Frame.around(start[0])
        if start is not None:
            prompt.start = Mesh(frame.to_unit(start[0]) @ turn, np.asarray(start[1], np.int64))
        if image is not None:
            prompt.image = frame_image(np.asarray(image), self.image_size)
            original = Photo(cut_out(np.asarray(image), max(self.config.texture or 0, 1024)), up)

        own_quads = routes.own_quads(given, polygons, self.config) if remesher and start is None else None
        result = own_quads or self._by_best_route(prompt, remesher)
        result.dropped = dropped
        result.warnings += warnings_about(result, self.config)
        if prompt.cloud is not None and support is None and seems_z_up(frame.to_own(prompt.cloud.points @ turn.T), up):
            result.warnings.append(f"it seems to stand on z, not on {up}; if so, set data.up=z")
        made = has_surface(result.mesh)
        if made:
            result.lods = make_levels(result, remesher if start is None else None, self.config, self.progress)
        for level in (result, *result.lods.values()):
            level.vertices = frame.to_own(level.vertices @ turn.T)
            level.raw = Mesh(frame.to_own(level.raw.vertices @ turn.T), level.raw.faces)
        if made and original is not None:
            add_textures(result, original, self.config, self.progress)
            if faces is not None and not isinstance(original, Photo):
                compare_looks(result, original)
                result.warnings += warnings_about_looks(result, isinstance(original, Surface) and original.is_several)
        return result

    def _from_asset(
        self, asset: Asset, start: tuple[np.ndarray, np.ndarray] | None, up: str | None, seed: int | None
    ) -> Result:
        kept = None
        warnings = []
        if start is None and keeps_parts(asset, self.config):
            kept = parts_route(asset, self.config, self.progress)
            if kept is None:
                warnings.append("the budget is too small for its parts, so they were merged; raise it to keep them")
            elif not may_bake_anew(kept, asset, self.config):
                return kept
        surface = Surface(asset)
        polygons = surface.polygons if self.config.quads else None
        vertices, faces = surface.mesh
        merged = self.predict(vertices, None, faces, None, start, up, seed, surface, polygons=polygons)
        if kept and kept.difference and merged.difference and kept.difference.picture < merged.difference.picture:
            return kept
        if asset.unbaked:
            warnings.append(f"one new mesh cannot keep its {', '.join(asset.unbaked)}; predict.parts=keep does, in GLB")
        merged.warnings += warnings
        return merged

    def generate(
        self, points: np.ndarray | None, normals: np.ndarray | None, image: np.ndarray | None, seed: int
    ) -> Result:
        """As `predict`, for points in the unit cube and in random order, or for a framed image."""
        cloud = None if points is None else Cloud(points, normals)
        takes_points = self.model.config.condition == "point"
        remesher = self._remesher(cloud, Surroundings()) if cloud and takes_points else None
        return self._by_best_route(self._prompt(cloud, image, seed), remesher)

    def _check_input(self, has_points: bool, has_image: bool) -> None:
        condition = self.model.config.condition
        if has_points != (condition == "point") or has_image != self.model.config.takes_images:
            what = {"point": "a cloud or a mesh", "none": "no input"}.get(condition, "an image")
            raise UserError(f"this model (model.condition={condition}) takes {what}")
        if self.config.texture and condition == "none":
            raise UserError("this model takes no input, so there is nothing to bake; set predict.texture=0")

    def _cloud_size(self, points: np.ndarray, faces: np.ndarray | None) -> int:
        budget = useful_budget(
            self.config.faces or 0, np.size(points) // 3, None if faces is None else np.size(faces) // 3
        )
        return max(self.points, min(POINTS_PER_FACE * budget, MOST_DECODER_POINTS))

    def _prompt(self, cloud: Cloud | None, image: np.ndarray | None, seed: int) -> Prompt:
        # A budget is met by decimating a whole mesh, which is better than cutting one off.
        most_faces = max(
            self.config.max_faces, min(2 * (self.config.faces or 0), MOST_DECODER_POINTS // POINTS_PER_FACE)
        )
        return Prompt(cloud, image, None, seed, self.config.candidates, most_faces)

    def _remesher(self, given: Mesh | Cloud, around: Surroundings) -> Remesher:
        self.progress("measuring the input")
        closed = routes.closing(self.config)
        if isinstance(given, Mesh):
            return Remesher(given, self.config.faces, closed)
        if closed is None and around.support is not None:  # what stands on something is no terrain
            closed = True
        guess = None
        if self.completion is not None and self.config.clean:
            guess = guess_solid(self.completion, given.points, around)
        surfels = cloud_surfels(given.points, given.normals, rippled=len(around.others) > 0)
        return Remesher(surfels, self.config.faces, closed, guess)

    @torch.inference_mode()
    def _by_best_route(self, prompt: Prompt, remesher: Remesher | None) -> Result:
        config = self.config
        if config.route == "classical":
            if remesher is None or prompt.start is not None:
                raise UserError("predict.route=classical needs a cloud or a mesh as input, and takes no predict.start")
            return routes.finished(routes.classical_route(remesher, self.progress), remesher, config)
        if remesher is None or prompt.start is not None or not config.clean or config.route == "decoder":
            drawn = self._draw(prompt)
            result = routes.decoder_route(drawn, remesher, config)
        elif remesher.is_clean_cloud and remesher.unseen < routes.FEW_GUESSED:
            result, drawn = self._decoder_first(prompt, remesher)
        else:
            result, drawn = self._classical_first(prompt, remesher)
        if drawn:
            result.raw = drawn[0].raw
        return routes.finished(result, remesher, config)

    def _decoder_first(self, prompt: Prompt, remesher: Remesher) -> tuple[Result, list[Result]]:
        """For a clean and whole cloud, which is what the decoder learned from."""
        budget = self.config.faces
        most_faces = min(self.config.max_faces, max(2 * (budget or prompt.max_faces), routes.SIMPLE_FACES))
        prompt = replace(prompt, max_faces=most_faces)
        if prompt.cloud is not None and (budget or 0) > most_faces:  # it cannot use the budget, so it gets one try
            prompt = replace(prompt, cloud=prompt.cloud.first(self.points), candidates=1)
        drawn = self._draw(prompt)
        decoded = routes.decoder_beside(None, drawn, remesher, self.config)
        if decoded and routes.fits_within_noise(decoded, remesher):
            return decoded, drawn
        classical = routes.classical_route(remesher, self.progress)
        return routes.better_of(classical, decoded, remesher, self.config), drawn

    def _classical_first(self, prompt: Prompt, remesher: Remesher) -> tuple[Result, list[Result]]:
        """The decoder gets a clean and whole cloud of the classical mesh, in place of a noisy or partial one."""
        classical = routes.classical_route(remesher, self.progress)
        if not routes.is_worth_decoding(classical, remesher) or self.interrupted():
            return classical, []
        surface = remesher.given if isinstance(remesher.given, Mesh) else classical.mesh
        drawn = self._draw_surface(prompt, surface)
        decoded = routes.decoder_beside(classical, drawn, remesher, self.config)
        return routes.better_of(classical, decoded, remesher, self.config), drawn

    def _draw_surface(self, prompt: Prompt, surface: Mesh) -> list[Result]:
        """A completed shape may reach beyond the unit cube of the seen points, so it gets a frame of its own."""
        frame = Frame.around(surface.vertices)
        rng = np.random.default_rng(prompt.seed)
        cloud = Cloud(*sample_surface(frame.to_unit(surface.vertices), surface.faces, self.points, rng)[:2])
        most_faces = min(self.config.max_faces, 2 * routes.SIMPLE_FACES)
        drawn = self._draw(replace(prompt, cloud=cloud, candidates=1, max_faces=most_faces))
        for result in drawn:
            result.vertices = frame.to_own(result.vertices)
            result.raw = Mesh(frame.to_own(result.raw.vertices), result.raw.faces)
        return drawn

    def _draw(self, prompt: Prompt) -> list[Result]:
        def should_stop() -> bool:
            self.progress("decoding")
            return self.interrupted()

        return draw(self.model, prompt, self.config, should_stop)
