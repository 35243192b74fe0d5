"""Find the objects, complete each, make its mesh and its texture, and name it."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import cKDTree
from tqdm import tqdm

from tercet.api.load import predictor_of
from tercet.common.config import from_dict
from tercet.common.errors import UserError
from tercet.common.shipped import resolve_name
from tercet.common.weights import Weights, read_weights
from tercet.models.geometry.completion.ground import slab
from tercet.models.geometry.completion.objects import Completed, Completer
from tercet.models.geometry.convex import mass_properties
from tercet.models.geometry.strays import find_strays
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.texture.transfer import Original, texture_mesh
from tercet.models.geometry.triangles import Mesh, face_normals, is_watertight, spread_points
from tercet.models.isolation import isolated
from tercet.models.seg.measure import measure

from .config import Config
from .frame import Frame, find_frame
from .naming import NAMELESS, Namer, unique_name
from .result import MEASURED, Scene, SceneObject

Run = str | Path | None
FEWEST_POINTS = 100
USUAL_SIZE = 0.15  # metres, of an object that no seg model finds


class SceneMaker:
    """Holds the three models, for any number of scans. `settings` are those of `tercet scene --keys`, by section."""

    @isolated
    def __init__(
        self, seg: Run = None, cls: Run = None, mesh: Run = None, device: str = "cpu", **settings: Any
    ) -> None:
        self.config, self.device, self._seg = from_dict(Config, settings), device, seg
        wanted = self.config.predict
        self.namer = Namer(None if cls is None else Path(cls), wanted, device)
        own: dict[str, Any] = {
            "faces": wanted.faces or (300 if mesh else 500),
            "route": wanted.route,
            "closed": True,
            "clean": True,
        }
        own |= {"texture": 0, "lods": [], "quads": False, "format": "glb"}
        self.mesher = predictor_of(_weights(mesh, "mesh"), device, {"predict": own})
        if self.mesher.model.config.condition != "point":
            raise UserError(f"{mesh}: does not take points; --mesh takes a run with model.condition=point")

    @cached_property
    def segmenter(self) -> Any:
        least = self.config.predict.min_score
        return predictor_of(
            _weights(self._seg, "seg"), self.device, {} if least is None else {"group": {"min_score": least}}
        )

    @isolated
    def make(
        self, points: Any, colors: Any = None, instances: Any = None, progress: bool = True, name: str = "the scan"
    ) -> Scene:
        """`colors` [N, 3] are floats in 0..1 or uint8. `instances` [N], -1 for none, replaces the seg model."""
        points, colors, instances = _checked(points, colors, instances)
        with tqdm(desc=f"{name}: finding objects", total=1, unit="step", leave=False, disable=not progress) as bar:
            kept = np.flatnonzero(~find_strays(points, gap=0.3))
            frame = self._frame(points[kept], instances is None)
            scene, level = Scene(points, colors, frame.to_level, frame.to_gltf, frame.warnings), frame.to_level(points)
            if len(kept) < len(points):
                scene.warnings.append(f"{len(points) - len(kept):,} stray points or rows of zeros were left out")
            numbers, kinds = self._find(level[kept], _rows(colors, kept), _rows(instances, kept), name)
            completer = Completer(level[kept], numbers, frame.noise, frame.to_level.shift)
            bar.total, made, taken = len(kinds) + 2, dict[int, tuple[SceneObject, Completed]](), set[str]()
            for number in completer.order(len(kinds)):
                bar.set_description(f"{name}: making objects", refresh=False)
                bar.update()
                rows = kept[numbers == number]
                try:
                    made[number] = self._object(scene, completer, number, rows, *kinds[number])
                except Exception as error:  # whatever one odd cluster sets off, the others are still wanted
                    why = str(error) if hasattr(error, "exit_status") else f"{type(error).__name__}: {error}"
                    scene.failures.append((rows, why))
                    place = ", ".join(f"{value:.3g}" for value in points[rows].mean(0))
                    scene.warnings.append(f"the object at ({place}) is left out: {why}")
            bar.update()
            self._add_supports(scene, level, kept[numbers < 0], made, max(frame.noise, completer.spacing / 4))
            for one, _ in made.values():
                one.name = unique_name(one.label, taken)
                scene.objects.append(one)
            for one, completed in made.values():
                one.rests_on = one.rests_on if completed.below is None else made[completed.below][0].name
            if completer.views:
                scene.seen_from, scene.spacing = frame.to_level.undo(completer.views[0].camera), completer.spacing
        if not kinds:
            scene.warnings.append("no object was found in it; check data.scale and data.up, or give your own --seg")
        return scene

    def _frame(self, points: np.ndarray, with_seg: bool) -> Frame:
        data, seg = self.config.data, self.segmenter if with_seg else None
        if seg is None:
            return find_frame(points, data.up, data.scale, "z", USUAL_SIZE)
        scale = data.scale or (seg.scale if seg.scale != 1 else None)
        return find_frame(points, data.up, scale, seg.up, seg.model.config.lengths[1])

    def _find(
        self, level: np.ndarray, colors: np.ndarray | None, instances: np.ndarray | None, name: str
    ) -> tuple[np.ndarray, list[tuple[str, float | None]]]:
        """Each point's object, and each object's class and score."""
        if instances is not None:
            ids = np.unique(instances[instances >= 0])
            return np.where(instances < 0, -1, np.searchsorted(ids, instances)), [(NAMELESS, None)] * len(ids)
        found = self.segmenter.predict(level, colors, up="z", scale=1.0, name=name)
        names = [self.segmenter.classes.names[label] for label in found.classes]
        return found.instances, list(zip(names, found.scores.tolist(), strict=True))

    def _object(
        self, scene: Scene, completer: Completer, number: int, rows: np.ndarray, kind: str, score: float | None
    ) -> tuple[SceneObject, Completed]:
        completed = completer.complete(number)
        mesh, route = completed.mesh, "box"
        if completed.method != "box" or self.config.predict.route == "decoder":
            result = self.mesher.predict(mesh.vertices, faces=mesh.faces, up="z")
            mesh, route = result.mesh, result.route
        if not is_watertight(mesh):
            raise UserError("no closed mesh came of it; try predict.route=classical, or more predict.faces")
        mesh = completer.settle(number, mesh, completed)
        own = Mesh(scene.to_level.undo(mesh.vertices), mesh.faces)
        maps = self._paint(own, scene, rows)
        named = (kind, kind, score) if kind != NAMELESS and not self.namer.is_asked_for else self.namer(mesh, maps)
        one = SceneObject("", named[0], *own, maps, rows, *named[1:], score, "", completed.method, route)
        one.measures = _measures(mesh, completed.base, scene, self.config.scene.density)
        completer.place(number, mesh)
        return one, completed

    def _paint(self, mesh: Mesh, scene: Scene, rows: np.ndarray) -> Maps | None:
        """Colour alone: a depth camera's normals would only add its noise."""
        if scene.colors is None or (side := self.config.predict.texture) == 0:
            return None
        side = side or int(2 ** np.clip(np.ceil(np.log2(3 * len(rows) ** 0.5)), 8, 11))
        original = Original(scene.points[rows], colors=scene.colors[rows])
        return replace(texture_mesh(mesh, original, side), normal_map=None)

    def _add_supports(
        self,
        scene: Scene,
        level: np.ndarray,
        rows: np.ndarray,
        made: dict[int, tuple[SceneObject, Completed]],
        noise: float,
    ) -> None:
        """A plate for each level of the background that holds an object. `rows` are the background's."""
        for height in sorted({completed.level for _, completed in made.values()}, key=abs) or [0.0]:
            standing = [(one, completed) for one, completed in made.values() if completed.level == height]
            own = rows[np.abs(level[rows, 2] - height) <= 4 * noise]
            if len(own) >= FEWEST_POINTS:  # without the lone points that only happen to lie at this height
                reach = cKDTree(level[own]).query(level[own], [6])[0][:, 0]
                own = own[reach < 3 * np.median(reach)]
            outline = np.concatenate([level[own], *(completed.mesh.vertices for _, completed in standing)])[:, :2]
            if len(outline) < 3:
                raise UserError("it shows neither an object nor a support; check data.scale and data.up")
            plate = slab(outline, height, 0.03 * np.ptp(outline, axis=0).max())
            plate = Mesh(scene.to_level.undo(plate.vertices), plate.faces)
            maps = self._paint(plate, scene, own[_is_inland(level[own])]) if len(own) >= FEWEST_POINTS else None
            name = "support" + f" {len(scene.supports) + 1}" * bool(scene.supports)
            scene.supports.append(SceneObject(name, "support", *plate, maps, own))
            for one, _ in standing:
                one.rests_on = name


def _weights(run: Run, task: str) -> Weights:
    return read_weights(resolve_name(Path(run or "pretrained"), task), task)


def _is_inland(points: np.ndarray) -> np.ndarray:
    """[N]: away from the edges of shadows, where a depth camera gives the table the colour of the object in front."""
    distances, near = cKDTree(points).query(points, 21)
    at_edge = np.linalg.norm(points[near].mean(1) - points, axis=1) > 0.3 * distances[:, -1]
    inland = ~at_edge[near].any(1)
    return inland | (inland.sum() < FEWEST_POINTS)


def _measures(mesh: Mesh, base: float, scene: Scene, density: float) -> dict[str, float]:
    """Of a mesh in level coordinates, in those of the scan."""
    found, unit = measure(np.vstack([mesh.vertices, spread_points(mesh, 2000)[0]])), scene.to_level.scale
    volume, area = mass_properties(mesh)[0], np.linalg.norm(face_normals(mesh), axis=1).sum() / 2
    lengths = np.array([found.length, *found.sides[1:], mesh.vertices[:, 2].max() - base]) / unit
    sizes = *lengths, found.tilt, area / unit**2, volume / unit**3
    return dict(zip(MEASURED, map(float, (*scene.to_level.undo(found.centre), *sizes, density * volume)), strict=True))


def _checked(points: Any, colors: Any, instances: Any) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    points = np.asarray(points, np.float64)
    if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
        raise UserError(f"points must be finite numbers of shape [N, 3]; these have shape {list(points.shape)}, or NaN")
    if len(points) < FEWEST_POINTS:
        raise UserError(f"a scene needs at least {FEWEST_POINTS} points; this one has {len(points)}")
    if instances is not None:
        instances = np.asarray(instances)
        if instances.shape != (len(points),) or instances.dtype.kind not in "iu":
            raise UserError(f"instances must be {len(points)} integers, one for each point, with -1 for none")
    return points, None if colors is None else np.asarray(Original(points, colors=colors).colors).clip(0, 1), instances


def _rows(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]
