"""Level a scan and find its objects; then, from the bottom up, make each one's mesh and texture, and name it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from tqdm import tqdm

from tercet.api.load import predictor_of
from tercet.common.config import from_dict
from tercet.common.errors import UserError
from tercet.common.exits import Stopped
from tercet.common.logs import log
from tercet.common.shipped import resolve_name
from tercet.common.weights import Weights, read_weights
from tercet.datasets.io import Camera
from tercet.datasets.seg.simulated.source import BACKGROUND
from tercet.models.geometry.axes import axis_vector
from tercet.models.geometry.closing.soundness import is_sound
from tercet.models.geometry.convex import mass_properties
from tercet.models.geometry.floor_plan import footprint
from tercet.models.geometry.strays import find_strays
from tercet.models.geometry.support import Plane, find_support
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.texture.transfer import Original, texture_mesh
from tercet.models.geometry.texture.unwrap import can_unwrap
from tercet.models.geometry.triangles import Mesh, face_normals, is_watertight, spread_points
from tercet.models.geometry.viewpoint import camera_frame_up, find_viewpoint
from tercet.models.geometry.voxels import group_means, thin
from tercet.models.isolation import isolated
from tercet.models.seg.calibration import lowest_score
from tercet.models.seg.fit import TABLE_TOP, UNITS, fitting_model, fitting_unit, says_why, survey_scan
from tercet.models.seg.measure import measure
from tercet.models.seg.predictor import Predictor
from tercet.models.seg.segmentation import STRAY_GAP
from tercet.models.seg.superpoints import rows_of
from tercet.models.seg.upright import Viewer

from .config import Config
from .frame import LEVEL, find_plane, find_scale, lean_of, level_transform, nearest_axis
from .layout import Cluster, Layout
from .naming import NAMELESS, Name, Namer, unique_name
from .result import Scene, SceneObject
from .room import IN_WALLS, RoomLayout

Run = str | Path | None
FEWEST_POINTS = 100
RANGE = 10.0  # object sizes from a camera, 2.2 m for the shipped model: beyond, its noise is as large as the objects
DOUBTFUL = 0.35  # objects are kept down to this score, as a missing one leaves what stood on it in the air
WIDEST_GAP = 0.05  # metres under a piece of furniture; above it, its legs were neither seen nor guessed
FEWEST_PAINTED = 20
MOST_PAINTED = 40_000  # points that a support's texture is made from


class Found(NamedTuple):
    """The segmentation of a whole scan."""

    instances: np.ndarray  # [N] from 0; -1 for none
    may_hold: np.ndarray  # [N] whether a point may be of a support
    kinds: np.ndarray  # [N] each point's class as a name, where the model knows rooms
    classes: list[str]  # of each object
    scores: list[float | None]


class SceneMaker:
    """Holds the three models, for any number of scans. `settings` are those of `tercet scene --keys`, by section."""

    @isolated
    def __init__(
        self, seg: Run = None, cls: Run = None, mesh: Run = None, device: str = "cpu", **settings: Any
    ) -> None:
        self.config = from_dict(Config, settings)
        wanted = self.config.predict
        self.namer = Namer(None if cls is None else Path(cls), wanted, device)

        self.faces = wanted.faces or (300 if mesh else 500)
        # The shipped decoder does not win on a depth camera's objects, and takes seconds to find that out.
        route = "classical" if wanted.route == "auto" and mesh is None else wanted.route
        meshing: dict[str, Any] = {"faces": self.faces, "route": route, "closed": True, "clean": True}
        meshing |= {"texture": 0, "lods": [], "quads": False, "format": "glb"}
        self.mesher = predictor_of(_weights(mesh, "mesh"), device, {"predict": meshing})
        if self.mesher.model.config.condition != "point":
            raise UserError(f"{mesh}: does not take points; --mesh takes a run with model.condition=point")

        self.device = device
        self.segmenters: dict[Run, Predictor] = {}
        self.chooses = seg is None or resolve_name(Path(seg), "seg") != resolve_name(Path(seg))  # `pretrained`
        self._take_segmenter(seg or f"pretrained/{TABLE_TOP}")

    def _take_segmenter(self, run: str | Path) -> None:
        """Makes it the present scan's."""
        if run not in self.segmenters:
            min_score = self.config.predict.min_score
            segmenter = self.segmenters[run] = predictor_of(_weights(run, "seg"), self.device, {})
            grouping = segmenter.model.grouping
            own = lowest_score(segmenter.model.calibration.tolist(), grouping)
            grouping.min_score = min(own, DOUBTFUL) if min_score is None else min_score
        self.segmenter = self.segmenters[run]
        self.object_size = self.segmenter.model.config.lengths[1]

    @isolated
    def make(
        self,
        points: Any,
        colors: Any = None,
        instances: Any = None,
        progress: bool = True,
        name: str = "the scan",
        cameras: Sequence[Camera] = (),
    ) -> Scene:
        """`colors` [N, 3] are floats in 0..1 or uint8. `instances` [N], -1 for none, replaces the seg model's objects.

        `cameras` are those of a `Geometry` that was read from depth images.
        """
        points, colors, instances = _checked(points, colors, instances)
        scene = Scene(points, colors, list(cameras), name)
        with tqdm(desc=f"{name}: finding objects", total=1, unit="step", leave=False, disable=not progress) as bar:
            rows, noise = self._level(scene, objects_are_given=instances is not None)
            found = self._segment(scene, rows) if instances is None else _given(instances, rows)
            layout = self._lay_out(scene, found, noise)
            clusters = self._clusters(scene, layout, len(found.classes))
            viewpoints = self._viewpoints(scene, layout, clusters)

            bar.total = len(clusters) + 1
            bar.set_description(f"{name}: making objects")
            made: dict[int, SceneObject] = {}
            for cluster in clusters:
                bar.update()
                try:
                    self._add_object(scene, layout, cluster, found, viewpoints, made)
                except Stopped as stop:  # the command writes what there is, and then ends
                    scene.stop = stop
                    scene.warn(f"it was stopped after {len(made)} of {len(clusters)} objects, and has only those")
                    break
                except Exception as error:  # whatever one odd cluster sets off, the others are still wanted
                    scene.leave_out(cluster.rows, error)
            self._add_supports(scene, layout, [cluster for cluster in clusters if cluster.number in made], made)
        if not found.classes:
            scene.warn("no object was found in it; check data.scale and data.up, or give your own --seg")
        return scene

    def _scale(self, scene: Scene, points: np.ndarray, objects_are_given: bool) -> float:
        """What turns the scan's unit into metres. This also takes the shipped model that fits, if none was named."""
        known = self.config.data.scale or (self.segmenter.scale if self.segmenter.scale != 1 else None)
        known = known or (1.0 if any(camera.in_metres for camera in scene.cameras) else None)
        if self.chooses and not objects_are_given:
            survey = survey_scan(points, np.array([camera.position for camera in scene.cameras]))
            model, scale = (fitting_model(survey, known), known) if known else fitting_unit(survey)
            log.info(f"{scene.name}: {says_why(model)}")
            self._take_segmenter(f"pretrained/{model}")
        else:
            if self.chooses:
                self._take_segmenter(f"pretrained/{TABLE_TOP}")
            scale = find_scale(points, known, self.object_size)
        if known is None and scale != 1:
            scene.warn(f"by its size, it is read as {UNITS[scale]}; if it is not, set data.scale")
        return scale

    def _level(self, scene: Scene, objects_are_given: bool) -> tuple[np.ndarray, float]:
        """Sets `scene.to_level`. Returns the rows that are worth a look, and the deviation of the support's points."""
        data = self.config.data
        rows = np.flatnonzero(~find_strays(scene.points, STRAY_GAP))
        if len(rows) < len(scene.points):
            scene.warn(f"{len(scene.points) - len(rows):,} stray points or rows of zeros were left out")
        scale = self._scale(scene, scene.points[rows], objects_are_given)
        if scene.cameras:
            distances = scale * cKDTree([camera.position for camera in scene.cameras]).query(scene.points[rows])[0]
            rows = rows[distances < max(RANGE * self.object_size, 1.5 * np.quantile(distances, 0.25))]

        points = scale * scene.points[rows]
        viewer = None
        if scene.cameras:
            scene.seen_from = scene.cameras[0].position
            viewer = Viewer(scale * scene.seen_from, -scene.cameras[0].axes[:, 1])
        elif (image_up := camera_frame_up(points)) is not None:
            scene.seen_from = np.zeros(3)
            viewer = Viewer(scene.seen_from, image_up)
        plane = find_plane(points, rows_of(scene.colors, rows), viewer, data.up, self.segmenter)
        if plane is None:
            up = data.up or self.segmenter.up
            scene.warn(f"it shows no table or floor, so {up} is taken to be up; if not, set data.up")
            plane = Plane(axis_vector(up), float(np.quantile(points @ axis_vector(up), 0.001)), 0.0)
        elif data.up is not None and plane.normal @ axis_vector(data.up) < 0:
            scene.warn(f"nothing in it stands with {data.up} up, so {nearest_axis(plane.normal)} is taken")
        scene.to_level = level_transform(points, scale, plane)
        if (lean := lean_of(scene.to_level)) >= LEVEL and not scene.cameras:
            axis = nearest_axis(plane.normal)
            scene.warn(f"its support leans {lean:.0f}° from the {axis} axis, so the scene is turned to stand level")
        return rows, plane.noise

    def _segment(self, scene: Scene, rows: np.ndarray) -> Found:
        level = scene.to_level(scene.points[rows])
        found = self.segmenter.predict(level, rows_of(scene.colors, rows), up="z", scale=1.0, name=scene.name)
        names, stuff, _ = self.segmenter.classes
        instances = np.full(len(scene.points), -1)
        instances[rows] = found.instances
        may_hold = np.zeros(len(scene.points), bool)
        may_hold[rows] = (np.array(stuff) & (np.array(names) != BACKGROUND))[found.labels]
        classes = [names[label] for label in found.classes]
        kinds = np.zeros(len(scene.points), "U6")  # as long as the names that a room's layout asks for
        if self.segmenter.knows_rooms:
            kinds[rows] = np.array([name if name in ("floor", *IN_WALLS) else "" for name in names])[found.labels]
        # A door or a window is a part of its wall.
        kept = [number for number, name in enumerate(classes) if not self.segmenter.knows_rooms or name not in IN_WALLS]
        numbers = np.full(len(classes) + 1, -1)
        numbers[kept] = np.arange(len(kept))
        return Found(numbers[instances], may_hold, kinds, [classes[i] for i in kept], found.scores[kept].tolist())

    def _lay_out(self, scene: Scene, found: Found, noise: float) -> Layout:
        if not self.segmenter.knows_rooms:
            noise = self._settle(scene, found) or noise
            return Layout(scene.to_level(scene.points), found.instances, found.may_hold, noise, self.object_size)
        floor = scene.to_level(scene.points[found.kinds == "floor"])
        if len(floor) >= FEWEST_POINTS and (plane := find_support(floor, axis_vector("z"), lean=10)):
            scene.to_level = scene.to_level.onto(plane)
        layout = RoomLayout(scene.to_level(scene.points), found.instances, found.kinds, found.classes, self.object_size)
        scene.walls = layout.walls
        return layout

    def _settle(self, scene: Scene, found: Found) -> float | None:
        """Levels the scene by the support right beside its objects, as the largest plane may be the floor.

        Returns the deviation of that support's points.
        """
        level = scene.to_level(scene.points)
        on_objects = level[found.instances >= 0]
        support = level[found.may_hold & (found.instances < 0)]
        if not len(on_objects) or not len(support):
            return None
        support = support[:: len(support) // 50_000 + 1]
        tree = cKDTree(on_objects[:: len(on_objects) // 5000 + 1])
        beside = support[np.isfinite(tree.query(support, distance_upper_bound=self.object_size / 2)[0])]
        if len(beside) < FEWEST_POINTS or (plane := find_support(beside, axis_vector("z"), lean=10)) is None:
            return None
        scene.to_level = scene.to_level.onto(plane)
        return plane.noise

    def _clusters(self, scene: Scene, layout: Layout, count: int) -> list[Cluster]:
        """From the bottom up, so that each can stand on those before it."""
        order = np.argsort(layout.instances, kind="stable")
        starts = np.searchsorted(layout.instances[order], np.arange(count))
        clusters = []
        unheld = 0
        for number, rows in enumerate(np.split(order, starts)[1:]):
            try:
                cluster = layout.cluster(number, rows)
            except UserError as error:
                scene.leave_out(rows, error)
                continue
            if cluster is None:
                scene.failures.append((rows, "nothing in view holds it"))
                unheld += 1
            else:
                clusters.append(cluster)
        if unheld:
            scene.warn(f"{unheld} of its {count} objects stand on nothing in view, and are left out")
        return sorted(clusters, key=lambda cluster: cluster.foot + 0.3 * np.median(cluster.points[:, 2]))

    def _viewpoints(self, scene: Scene, layout: Layout, clusters: list[Cluster]) -> np.ndarray:
        """[K, 3]: the cameras' places, in level coordinates.

        An estimated one only turns the page's pictures. It is too rough to say which space was seen to be free.
        """
        places = [camera.position for camera in scene.cameras] or ([] if scene.seen_from is None else [scene.seen_from])
        if scene.seen_from is None and clusters and scene.walls is None:
            largest = max(clusters, key=lambda cluster: len(cluster.points))
            around = np.concatenate([largest.points, layout.others_near(largest)])
            place = find_viewpoint(around[around[:, 2] > largest.level - self.object_size / 4])
            scene.seen_from = None if place is None else scene.to_level.undo(place)
        return scene.to_level(np.array(places).reshape(-1, 3))

    def _add_object(
        self,
        scene: Scene,
        layout: Layout,
        cluster: Cluster,
        found: Found,
        viewpoints: np.ndarray,
        made: dict[int, SceneObject],
    ) -> None:
        base, holder = layout.base_of(cluster)
        others = layout.others_near(cluster)
        result = self.mesher.predict(cluster.points, up="z", support=base, cameras=viewpoints, others=others)
        if not is_watertight(result.mesh):
            raise UserError("no closed mesh came of it; try predict.route=classical, or more predict.faces")
        mesh = layout.keep_out(result.mesh, cluster.level)
        if len(mesh.faces) > self.faces or (mesh is not result.mesh and not is_sound(mesh)):
            mesh = self.mesher.predict(mesh.vertices, faces=mesh.faces, up="z").mesh

        bottom = float(mesh.vertices[:, 2].min())
        own = Mesh(scene.to_level.undo(mesh.vertices), mesh.faces)
        maps = self._paint(scene, own, cluster.rows)
        score = found.scores[cluster.number]
        kind = found.classes[cluster.number]
        if kind != NAMELESS and not self.namer.is_asked_for:
            name = Name(kind, kind, score)
        else:
            name = self.namer.name(mesh, maps, scene.to_level.undo(cluster.points), scene.cameras)

        one = SceneObject(
            name=unique_name(name.label, {other.name.casefold() for other in scene.objects}),
            label=name.label,
            vertices=own.vertices,
            faces=own.faces,
            maps=maps,
            rows=cluster.rows,
            guess=name.guess,
            probability=name.probability,
            score=score,
            rests_on="wall or ceiling" if base is None else "" if holder is None else made[holder].name,
            completion=f"{result.unseen:.0%} guessed",
            route=result.route,
            fixed=base is None or (scene.walls is not None and bottom - base > WIDEST_GAP),
            measures=_measures(mesh, bottom if base is None else base, scene, self.config.scene.density),
        )
        for warning in result.warnings:
            if "stray points" not in warning:  # a mask's spill, and no fault of the scan's
                scene.warn(f"{one.name}: {warning}")
        layout.place(cluster.number, mesh)
        made[cluster.number] = one
        scene.objects.append(one)

    def _add_supports(
        self, scene: Scene, layout: Layout, clusters: list[Cluster], made: dict[int, SceneObject]
    ) -> None:
        counts: Counter[str] = Counter()
        for plate in layout.plates(clusters):
            mesh = Mesh(scene.to_level.undo(plate.mesh.vertices), plate.mesh.faces)
            maps = None
            if len(plate.rows) >= FEWEST_POINTS and scene.colors is not None:
                cell = np.ptp(layout.points[plate.rows], axis=0).max() / MOST_PAINTED**0.5
                is_upright = plate.kind == "wall"
                rows = plate.rows[thin(layout.points[plate.rows] * (1, 1, is_upright), cell)[0]]
                maps = self._paint(scene, mesh, rows[_is_inland(layout.points[rows])])
            counts[plate.kind] += 1
            name = plate.kind if counts[plate.kind] == 1 else f"{plate.kind} {counts[plate.kind]}"
            scene.supports.append(SceneObject(name, plate.kind, mesh.vertices, mesh.faces, maps, plate.rows))
            for held in plate.holds:
                made[held].rests_on = made[held].rests_on or name

    def _paint(self, scene: Scene, mesh: Mesh, rows: np.ndarray) -> Maps | None:
        """Colour alone: a depth camera's normals would only add its noise."""
        side = self.config.predict.texture
        if scene.colors is None or side == 0:
            return None
        if side is None and not can_unwrap():
            scene.warn("it gets no textures, as those need xatlas: pip install xatlas")
            return None
        side = side or int(2 ** np.clip(np.round(np.log2(1.5 * len(rows) ** 0.5)), 8, 11))
        points = scene.points[rows]
        kept, groups = thin(points, 2 * np.linalg.norm(np.ptp(mesh.vertices, axis=0)) / side)  # about a texel
        if len(kept) < FEWEST_PAINTED:
            return None
        colors = group_means(scene.colors[rows], groups, len(kept))
        original = Original(group_means(points, groups, len(kept)), colors=colors)
        return replace(texture_mesh(mesh, original, side), normal_map=None)


def _weights(run: Run, task: str) -> Weights:
    return read_weights(resolve_name(Path(run or "pretrained"), task), task)


def _given(instances: np.ndarray, rows: np.ndarray) -> Found:
    """The caller's own objects. `rows` are those that are worth a look."""
    may_hold = np.zeros(len(instances), bool)
    may_hold[rows] = True
    ids = np.unique(instances[instances >= 0])
    numbered = np.where(instances < 0, -1, np.searchsorted(ids, instances))
    return Found(numbered, may_hold, np.zeros(len(instances), "U6"), [NAMELESS] * len(ids), [None] * len(ids))


def _is_inland(points: np.ndarray) -> np.ndarray:
    """[N]: away from the edges of shadows, where a depth camera gives the table the colour of the object in front."""
    distances, near = cKDTree(points).query(points, min(21, len(points)))
    at_edge = np.linalg.norm(points[near].mean(1) - points, axis=1) > 0.3 * distances[:, -1]
    inland = ~at_edge[near].any(1)
    return inland if inland.sum() >= FEWEST_POINTS else np.ones(len(points), bool)


def _measures(mesh: Mesh, base: float, scene: Scene, density: float) -> dict[str, float]:
    """Of a mesh in level coordinates, in those of the scan."""
    found = measure(np.vstack([mesh.vertices, spread_points(mesh, 800)[0]]))
    unit = scene.to_level.scale
    volume = mass_properties(mesh)[0]
    corners = footprint(mesh.vertices)
    measures = {
        **dict(zip("xyz", scene.to_level.undo(found.centre), strict=True)),
        "length": found.length / unit,
        "width": found.sides[1] / unit,
        "thickness": found.sides[2] / unit,
        "height": (mesh.vertices[:, 2].max() - base) / unit,
        "tilt": found.tilt,
        "area": np.linalg.norm(face_normals(mesh), axis=1).sum() / 2 / unit**2,
        "volume": volume / unit**3,
        "mass": density * volume,
        "footprint_length": np.linalg.norm(corners[1] - corners[0]) / unit,
        "footprint_width": np.linalg.norm(corners[2] - corners[1]) / unit,
        "elevation": base / unit,
    }
    return {name: float(value) for name, value in measures.items()}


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
    if colors is not None:
        colors = np.asarray(Original(points, colors=colors).colors).clip(0, 1)
    return points, colors, instances
