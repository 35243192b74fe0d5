"""From `data.path` to data sets that are indexed by (epoch, index)."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import cached, contents_digest, digest
from tercet.models.seg.batch import encode_scene
from tercet.models.seg.config import ModelConfig, SuperpointConfig
from tercet.models.seg.superpoints import prepare_scene

from .attached import regrow
from .augment import STRENGTHS, UP, AugmentConfig, crop, crop_to_box, cut, focus, paste, transform, tumble
from .scene import DataConfig, Entry, Scene, Source
from .sources import open_source as open_source
from .survey import count_voxels

CACHE_VERSION = 1
POINTS_IN_MEMORY = 8_000_000  # of prepared scenes, in each process: about 500 MB
READING = ("up", "scale", "ignore_labels", "no_instance", "room_points")  # settings that change a scene
DONORS = 4  # scenes that one sample's pasted objects come from


class WholeScenes:
    """Scenes as they are, for evaluation: (index, scene)."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, key: tuple[int, int]) -> Any:
        return key[1], self.entries[key[1]].read()

    def name(self, index: int) -> str:
        return self.entries[index].name

    def fingerprint(self) -> dict[str, Any]:
        files = [(e.name, [path.stat().st_size for path in e.files if path.exists()]) for e in self.entries]
        contents = contents_digest([path for entry in self.entries for path in entry.files])
        return {"scenes": len(self), "names_and_sizes": digest(files), "contents": contents}


class TrainingScenes(WholeScenes):
    """Thinned scenes with cached superpoints, augmented and then encoded for the model."""

    def __init__(
        self,
        source: Source,
        data: DataConfig,
        augment: AugmentConfig,
        model: ModelConfig,
        superpoints: SuperpointConfig,
        seed: int,
    ) -> None:
        super().__init__(source.splits["train"])
        self.scanned = len(self.entries) - source.simulated  # these come first
        self.schedules = self.augment = augment
        self.model = model
        self.superpoints = superpoints
        self.seed = seed
        self.is_room = "ceiling" in source.classes.names
        self.voxel_size, self.object_size = model.lengths
        self.reading = {name: getattr(data, name) for name in READING} | source.classes._asdict()
        self.unlabelled_objects = data.unlabelled_objects
        if self.unlabelled_objects:
            self.reading["unlabelled_objects"] = True
        self.settings = digest(CACHE_VERSION, self.reading, asdict(data.read), self.voxel_size, asdict(superpoints))
        self.memory: OrderedDict[int, tuple[Scene, float]] = OrderedDict()
        self.contents: dict[int, str] = {}

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | self.reading

    def weights(self, simulated_share: float) -> np.ndarray | None:
        """How often each scene is drawn, where scans and simulated scenes mix."""
        counts = np.array([self.scanned, len(self) - self.scanned])
        return np.repeat(np.array([1 - simulated_share, simulated_share]) / counts, counts) if counts.all() else None

    def update_step(self, clock: Any) -> None:
        self.augment = replace(
            self.schedules, **{name: clock.value(getattr(self.schedules, name)) for name in STRENGTHS}
        )

    def __getitem__(self, key: tuple[int, int]) -> Any:
        rng = np.random.default_rng([self.seed, *key])
        scene, points_a_voxel = self.prepared(key[1])
        size = int(min(self.augment.crop_points, points_a_voxel * (self.augment.crop_voxels or np.inf)))
        if self.augment.crop_box:  # SSTNet's way: the coordinates stay those of the whole room
            scene = transform(
                replace(scene, points=scene.points - scene.points.mean(0)), self.augment, self.object_size, rng
            )
            scene = crop_to_box(scene, size, self.augment.crop_box, rng)
            return self._encoded(scene, centred=True)
        up = UP
        if self.augment.tumble and rng.random() < self.augment.tumble:
            scene, up = tumble(transform(scene, self.augment, self.object_size, rng), rng)
            scene = crop(scene, size, self.augment.on_objects, rng)  # last, or its outline would show the vertical
            if self.is_room:  # a floor differs from a wall, and a ceiling from a table, mostly by how it lies
                unknown = np.full_like(scene.labels, -1)
                scene = replace(scene, labels=unknown, instances=unknown)
        elif key[1] < self.scanned:
            scene = self.augment_scan(scene, size, rng)
        else:  # a simulated scene is crowded already, and one of thousands
            scene = transform(self.choose_crop(scene, size, rng), self.augment, self.object_size, rng)
        return self._encoded(scene) | {"ups": up[None].astype(np.float32)}

    def _encoded(self, scene: Scene, centred: bool = False) -> dict[str, np.ndarray]:
        assert scene.superpoints is not None
        return encode_scene(
            self.model, scene.points, scene.colors, scene.superpoints, scene.labels, scene.instances, centred
        )

    def choose_crop(self, scene: Scene, size: int, rng: np.random.Generator) -> Scene:
        augment = self.augment
        if augment.focus and rng.random() < augment.focus:
            scene = focus(scene, self.object_size * rng.uniform(0.05, 0.15))
        scene = crop(scene, size, augment.on_objects, rng)
        if augment.cut and not augment.attached:
            scene = cut(scene, int(rng.poisson(augment.cut)), rng)
        return scene

    def augment_scan(self, scene: Scene, size: int, rng: np.random.Generator) -> Scene:
        augment = self.augment
        mean_pasted = np.asarray(augment.paste).item()
        if augment.attached:
            scene = regrow(scene, self.draw_scenes(2, rng), mean_pasted, self.object_size, rng)
            scene = crop(scene, size, augment.on_objects, rng)
        else:
            scene = self.choose_crop(scene, size, rng)
        pasted = round(2 * rng.random() * mean_pasted)
        if pasted and not augment.attached:
            scene = paste(scene, self.draw_objects(pasted, 1.5 * size, rng), augment, self.voxel_size, rng)
        scene = transform(scene, augment, self.object_size, rng)
        if augment.thin_out:
            order = rng.permutation(len(scene.points))
            dropped = round(rng.uniform(0, augment.thin_out) * (len(order) - 1))
            scene = scene.take(order[dropped:])
            rows, superpoints, _ = prepare_scene(
                self.voxel_size, self.superpoints, scene.points, scene.colors, None, None
            )
            scene = replace(scene.take(rows), superpoints=superpoints)
        return scene

    def draw_scenes(self, count: int, rng: np.random.Generator) -> list[Scene]:
        scenes = []
        for index in rng.integers(self.scanned, size=count):
            with suppress(DataError):  # it is named and counted when its own turn comes
                scenes.append(self.prepared(int(index))[0])
        return scenes

    def draw_objects(self, count: int, most_points: float, rng: np.random.Generator) -> list[Scene]:
        """Objects of other scenes. The limit on their points keeps a step's cost in bounds when they are large."""
        objects = []
        for index in np.resize(rng.integers(self.scanned, size=DONORS), count):
            try:
                donor, _ = self.prepared(int(index))
            except DataError:  # it is named and counted when its own turn comes
                continue
            rows = np.flatnonzero(donor.instances == rng.integers(max(donor.instances.max() + 1, 1)))
            if 10 <= len(rows) <= most_points:
                objects.append(donor.take(rows))
                most_points -= len(rows)
        return objects

    def prepared(self, index: int) -> tuple[Scene, float]:
        """The scene about its own centre, and its points a voxel."""
        if index not in self.memory:
            if index not in self.contents:
                self.contents[index] = self.entries[index].content()
            arrays = cached("superpoints", digest(self.contents[index], self.settings), lambda: self._prepare(index))
            density = float(arrays.pop("density"))
            arrays = {name: values.astype(np.int64) if values.ndim == 1 else values for name, values in arrays.items()}
            self.memory[index] = Scene(**arrays | {"points": arrays["points"].astype(np.float64)}), density
            held = sum(len(scene.points) for scene, _ in self.memory.values())
            while held > POINTS_IN_MEMORY and len(self.memory) > DONORS + 1:
                held -= len(self.memory.popitem(last=False)[1][0].points)
        self.memory.move_to_end(index)
        return self.memory[index]

    def _prepare(self, index: int) -> dict[str, np.ndarray]:
        scene = self.entries[index].read()
        if self.unlabelled_objects and scene.unlabelled is not None:
            numbers = scene.unlabelled + scene.instances.max() + 1
            scene = replace(scene, instances=np.where(scene.unlabelled >= 0, numbers, scene.instances))
        rows, superpoints, *_ = prepare_scene(
            self.voxel_size, self.superpoints, scene.points, scene.colors, scene.faces, scene.superpoints
        )
        scene = scene.take(rows)
        return {
            "points": (scene.points - np.median(scene.points, axis=0)).astype(np.float32),
            "colors": np.full((len(rows), 3), 0.5, np.float32) if scene.colors is None else scene.colors,
            "labels": scene.labels.astype(np.int32),
            "instances": scene.instances.astype(np.int32),
            "superpoints": superpoints.astype(np.int32),
            "density": np.array(len(rows) / count_voxels(scene.points, self.voxel_size)),
        }
