"""Data sets over a catalogue: clouds, their cached features, and their rendered views."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.common.errors import DataError
from tercet.datasets.cache import Arrays, cached, contents_digest, digest
from tercet.datasets.folders import hash_share
from tercet.datasets.io import CLOUD_SUFFIXES, Geometry, turn_up
from tercet.models.geometry.sampling import farthest_points

from .augment import STRENGTHS, augment, describe_shape
from .config import AugmentConfig
from .items import Catalogue, Item, Look, look_at, scan_of, surface_cloud

MEMORY_BYTES = 512 << 20  # of prepared objects that a data set keeps; the rest come from the disk cache
SCAN_SIDES = (8, 1, 1, 2, 1, 4)  # of the scans 1, 2, ... that are kept of each mesh; 0 is the mesh itself
SCAN_POINTS = 16_000
Key = tuple[int, int]
Sample = dict[str, Any]

log = logging.getLogger("tercet")


def collate(samples: list[Sample], centres: int = 0) -> Sample:
    """With `centres`, the encoder's first round of sampling is done here, so that a GPU need not wait for it."""
    batch: Sample = {}
    for key in samples[0]:
        rows = [sample[key] for sample in samples]
        batch[key] = rows if isinstance(rows[0], str | dict) else torch.from_numpy(np.array(rows))
    if centres and "cloud" in batch:
        batch["centres"] = farthest_points(batch["cloud"][..., :3], min(centres, batch["cloud"].shape[1]))
    return batch


class Objects:
    """Samples with `cloud` [points, 3 or 6], `label` and `index`; on request `parts`, `caption` and `view`.

    `preparer` is the model's: it has `points`, `pool`, `up` and `settings`, and makes each object's pool of points.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        items: list[Item],
        preparer: Any,
        augmentation: AugmentConfig | None = None,
        seed: int = 0,
        parts: bool = False,
        scan_views: int = 0,
    ) -> None:
        self.scan_views = scan_views  # show every mesh as a scan from so many sides
        self.catalogue = catalogue
        self.items = items
        self.preparer = preparer
        self.augmentation = augmentation
        self.seed = seed
        self.parts = parts
        self.sees_views = preparer is not None and preparer.sees_views
        self.runs_a_network = self.sees_views
        settings = {key: getattr(augmentation, key, 0) for key in STRENGTHS}
        self.scheduled = any(isinstance(value, list) for value in settings.values())
        self.strengths = {key: value[1] if isinstance(value, list) else value for key, value in settings.items()}
        self.captioned = False
        self.describe = False
        self.views: dict[int, np.ndarray] | None = None  # index -> [width], the mean embedding of its views
        self._first_part = np.cumsum([0, *map(len, catalogue.parts)])
        self._memory: dict[tuple[int, int], dict[str, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.items)

    def name(self, index: int) -> str:
        return self.items[index].name

    def fingerprint(self) -> dict[str, Any]:
        listing = [(item.name, item.label, item.size()) for item in self.items]
        files = [item.source for item in self.items if isinstance(item.source, Path)]
        stored = [digest(item.source) for item in self.items if isinstance(item.source, np.ndarray)]
        hashes = {"files": digest(listing), "contents": digest(contents_digest(files), stored)}
        return {"classes": self.catalogue.classes, "objects": len(self), "up": self.catalogue.up, **hashes}

    def use_captions(self, describe: bool) -> None:
        self.describe = describe
        self.captioned = describe or bool(self.catalogue.captions)

    def update_step(self, clock: Any) -> None:
        if self.scheduled:
            self.strengths = {key: clock.value(getattr(self.augmentation, key)) for key in STRENGTHS}

    def __getitem__(self, key: Key) -> Sample:
        epoch, index = key
        item = self.items[index]
        count = self.preparer.points
        up = "xyz".index(self.preparer.up)
        rng = np.random.default_rng([self.seed, epoch, index])
        scan = 0
        if self.augmentation and self.augmentation.scans and not self.parts and rng.random() < self.augmentation.scans:
            scan = 1 + int(rng.integers(len(SCAN_SIDES)))
        pool = self.pool(index, scan)
        if self.augmentation is None or self.sees_views:
            chosen = np.arange(count)
            cloud = self.plain(pool)
        else:
            available = count if item.ordered else len(pool["rows"])
            if self.augmentation.with_replacement:
                chosen = rng.integers(available, size=count)
            else:
                chosen = rng.permutation(available)[:count]
            cloud = augment(pool["rows"].take(chosen, 0), self.augmentation, self.strengths, up, rng)
        sample: Sample = {"cloud": cloud, "label": item.label, "index": index}
        if self.parts:
            sample["parts"] = self._part_ids(item, pool["labels"][chosen])
        if self.captioned:
            sample["caption"] = self._caption(item, cloud, rng)
        if self.views is not None:
            if index not in self.views:
                raise DataError(f"{item.name}: could not be rendered")
            sample["view"] = self.views[index]
        return sample

    def _caption(self, item: Item, cloud: np.ndarray, rng: np.random.Generator) -> str:
        if captions := self.catalogue.captions.get(item.name):
            return captions[rng.integers(len(captions))]
        if not self.describe:
            return ""
        name = self.catalogue.classes[item.label] if item.label >= 0 else "object"
        return describe_shape(cloud[:, :3], name, "xyz".index(self.preparer.up))

    def plain(self, pool: dict[str, np.ndarray]) -> np.ndarray:
        return pool["rows"] if self.sees_views else pool["rows"][: self.preparer.points, :6]

    def pool(self, index: int, scan: int = 0) -> dict[str, np.ndarray]:
        if (index, scan) in self._memory:
            return self._memory[index, scan]
        item = self.items[index]
        catalogue = self.catalogue
        if self.sees_views:
            pool = self.of_look(
                index, scan, self.preparer.pool, self.preparer.settings, lambda *look: {"rows": self.preparer(*look)}
            )
        elif isinstance(item.source, Path):
            settings = [self.preparer.settings, catalogue.up, dataclasses.asdict(catalogue.read), self.parts]
            if scan or self.scan_views:
                settings += [scan, self.scan_views]
            if catalogue.drops_strays and item.source.suffix.lower() in CLOUD_SUFFIXES:
                settings.append("no strays")
            pool = cached("objects", digest(item.content(), settings), lambda: self._prepare(item, scan))
        else:
            pool = self._prepare(item, scan)
        if len(self._memory) * pool["rows"].nbytes < MEMORY_BYTES:
            self._memory[index, scan] = pool
        return pool

    def of_look(self, index: int, scan: int, count: int, settings: Any, work: Callable[..., Arrays]) -> Arrays:
        """`work(points, normals, colors)` on the object with y up, cached by all that can be seen of it."""
        item = self.items[index]
        up = self.catalogue.up
        geometry = self.catalogue.geometry(item, materials=True)

        def compute() -> Arrays:
            look = self._scan(geometry, scan) or look_at(geometry, count)
            with _named(item):
                normals = None if look.normals is None else turn_up(look.normals, up, "y")
                return work(turn_up(look.points, up, "y"), normals, look.colors)

        scanned = [] if geometry.faces is None else [scan, self.scan_views]
        return cached("looks", digest(*_visible(geometry), [settings, count, up, scanned]), compute)

    def _scan(self, geometry: Geometry, scan: int, count: int = SCAN_POINTS) -> Look | None:
        if geometry.faces is None or not (scan or self.scan_views):
            return None
        sides = SCAN_SIDES[scan - 1] if scan else self.scan_views
        seed = int(digest(geometry.points)[:8], 16)
        look = scan_of(geometry, self.catalogue.up, sides, count, np.random.default_rng([seed, scan]))
        return look._replace(colors=None)  # the harder case, and what many scanners give

    def _prepare(self, item: Item, scan: int) -> dict[str, np.ndarray]:
        geometry = self.catalogue.geometry(item)
        axes = self.catalogue.up, self.preparer.up
        if self.parts:
            geometry.require("label", item.name)
        with _named(item):
            count = self.preparer.pool if scan else SCAN_POINTS  # training keeps no more
            scanned = None if self.parts else self._scan(geometry, scan, count)
            points, normals, labels = scanned or surface_cloud(geometry, self.preparer.pool)
            normals = None if normals is None else turn_up(normals, *axes)
            rows, index = self.preparer(turn_up(points, *axes), normals, item.ordered)
        if scanned:  # there are several of each mesh
            rows = rows[: 2 * self.preparer.points]
        return {"rows": rows, "labels": labels[index]} if self.parts and labels is not None else {"rows": rows}

    def _part_ids(self, item: Item, labels: np.ndarray) -> np.ndarray:
        """From a file's labels to indices into the parts of all classes."""
        known = np.array(list(self.catalogue.parts[item.label]))
        if len(strange := np.setdiff1d(labels[labels >= 0], known)):
            raise DataError(f"{item.name}: has the part label {strange[0]}, but its class has only {known.tolist()}")
        return np.where(labels < 0, -1, self._first_part[item.label] + np.searchsorted(known, labels))


@contextmanager
def _named(item: Item) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"{item.name}: {error}") from None


def _visible(geometry: Geometry) -> list[Any]:
    """For a digest. A file's own bytes would not do, as its materials and textures lie beside it."""
    parts: list[Any] = [geometry.points, geometry.faces, geometry.normals, geometry.colors]
    if shown := geometry.appearance:
        parts += [shown.uvs, shown.face_materials]
        parts += [part for one in shown.materials for part in (np.array(one.color), one.texture and one.texture.pixels)]
    return parts


class Described:
    """Objects with what `describer` makes of them, under `seen`. With `scans`, each also as two simulated scans.

    `brief` renders one view of a scan in place of all, which is enough to learn from.
    `objects` without a preparer give no `cloud`.
    """

    def __init__(self, objects: Objects, describer: Any, scans: bool = False, brief: bool = False) -> None:
        self.objects = objects
        self.catalogue = objects.catalogue
        self.describer = describer
        self.brief = brief
        self.runs_a_network = objects.runs_a_network or describer.views > 0
        meshes = [i for i, item in enumerate(objects.items) if scans and item.may_be_mesh]
        self.keys = [(i, 0) for i in range(len(objects))] + [(i, scan) for scan in (1, 2) for i in meshes]

    def __len__(self) -> int:
        return len(self.keys)

    def name(self, index: int) -> str:
        number, scan = self.keys[index]
        return self.objects.name(number) + (f" (scan {scan})" if scan else "")

    def __getitem__(self, key: Key) -> Sample:
        objects = self.objects
        describer = self.describer
        index, scan = self.keys[key[1]]
        view = None
        if scan and self.brief and describer.views:
            view = int(3 * hash_share(objects.name(index).rpartition("/")[2]))
        settings = [describer.settings, describer.views, view]
        seen = objects.of_look(index, scan, describer.pool, settings, partial(describer, view=view))
        sample = {"label": objects.items[index].label, "index": index, "seen": seen}
        return sample | ({"cloud": objects.plain(objects.pool(index, scan))} if objects.preparer else {})


class AugmentedCopies:
    """Every object `count` times, each time augmented in another way: the input of the feature cache."""

    def __init__(self, objects: Objects, count: int) -> None:
        self.objects = objects
        self.count = count

    def __len__(self) -> int:
        return len(self.objects) * self.count

    def name(self, index: int) -> str:
        return self.objects.name(index // self.count)

    def __getitem__(self, key: Key) -> Sample:
        index, copy = divmod(key[1], self.count)
        return {"cloud": self.objects[copy, index]["cloud"], "index": key[1]}


class CachedFeatures:
    """Stands in for `Objects` once `features` holds what the frozen encoder made of their `AugmentedCopies`."""

    def __init__(self, objects: Objects, count: int) -> None:
        self.objects = objects
        self.count = count
        self.features: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.objects)

    def name(self, index: int) -> str:
        return self.objects.name(index)

    def fingerprint(self) -> dict[str, Any]:
        return self.objects.fingerprint()

    def __getitem__(self, key: Key) -> Sample:
        epoch, index = key
        row = index * self.count + (epoch + index) % self.count
        if row not in self.features:
            self.objects.pool(index)  # raises the reason
            raise DataError(f"{self.name(index)}: could not be read when the features were cached")
        return {"features": self.features[row], "label": self.objects.items[index].label}
