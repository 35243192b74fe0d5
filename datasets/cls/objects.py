"""Data sets over a catalogue: clouds, their cached features, and their rendered views."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..cache import cached, contents_digest, digest
from ..errors import DataError
from ..io import turn_up
from ..render import render_mesh, render_points
from .augment import STRENGTHS, augment, describe_shape
from .config import AugmentConfig
from .items import Catalogue, Item, surface_cloud

MEMORY_BYTES = 512 << 20  # of prepared objects that a data set keeps; the rest come from the disk cache
Key = tuple[int, int]
Sample = dict[str, Any]

log = logging.getLogger("tercet")


def collate(samples: list[Sample]) -> Sample:
    columns = {key: [sample[key] for sample in samples] for key in samples[0]}
    return {
        key: rows if isinstance(rows[0], str) else torch.from_numpy(np.array(rows)) for key, rows in columns.items()
    }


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
    ) -> None:
        self.catalogue, self.items, self.preparer = catalogue, items, preparer
        self.augmentation, self.seed, self.parts = augmentation, seed, parts
        settings = {key: getattr(augmentation, key, 0) for key in STRENGTHS}
        self.scheduled = any(isinstance(value, list) for value in settings.values())
        self.strengths = {key: value[1] if isinstance(value, list) else value for key, value in settings.items()}
        self.captioned = self.describe = False
        self.views: dict[int, np.ndarray] | None = None  # index -> [views, width]
        self._first_part = np.cumsum([0, *map(len, catalogue.parts)])
        self._memory: dict[int, dict[str, np.ndarray]] = {}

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
        self.captioned, self.describe = describe or bool(self.catalogue.captions), describe

    def update_step(self, clock: Any) -> None:
        if self.scheduled:
            self.strengths = {key: clock.value(getattr(self.augmentation, key)) for key in STRENGTHS}

    def __getitem__(self, key: Key) -> Sample:
        epoch, index = key
        item, pool, count = self.items[index], self.pool(index), self.preparer.points
        rng, up = np.random.default_rng([self.seed, epoch, index]), "xyz".index(self.preparer.up)
        if self.augmentation is None:
            chosen = np.arange(count)
            cloud = pool["rows"][:count, :6]
        else:
            chosen = rng.permutation(count if item.ordered else len(pool["rows"]))[:count]
            cloud = augment(pool["rows"].take(chosen, 0), self.augmentation, self.strengths, up, rng)
        sample: Sample = {"cloud": cloud, "label": item.label, "index": index}
        if self.parts:
            sample["parts"] = self._part_ids(item, pool["labels"][chosen])
        if self.captioned:
            captions = self.catalogue.captions.get(item.name)
            sample["caption"] = captions[rng.integers(len(captions))] if captions else ""
            if self.describe and not captions:
                name = self.catalogue.classes[item.label] if item.label >= 0 else "object"
                sample["caption"] = describe_shape(cloud[:, :3], name, up)
        if self.views is not None:
            if index not in self.views:
                raise DataError(f"{item.name}: could not be rendered")
            sample["view"] = self.views[index][rng.integers(len(self.views[index]))]
        return sample

    def pool(self, index: int) -> dict[str, np.ndarray]:
        if index in self._memory:
            return self._memory[index]
        item, catalogue = self.items[index], self.catalogue
        if isinstance(item.source, Path):
            settings = [self.preparer.settings, catalogue.up, dataclasses.asdict(catalogue.read), self.parts]
            pool = cached("objects", digest(item.content(), settings), lambda: self._prepare(item))
        else:
            pool = self._prepare(item)
        if len(self._memory) * pool["rows"].nbytes < MEMORY_BYTES:
            self._memory[index] = pool
        return pool

    def _prepare(self, item: Item) -> dict[str, np.ndarray]:
        geometry, axes = item.geometry(self.catalogue.read), (self.catalogue.up, self.preparer.up)
        if self.parts:
            geometry.require("label", item.name)
        points, normals, labels = surface_cloud(geometry, self.preparer.pool)
        try:
            normals = None if normals is None else turn_up(normals, *axes)
            rows, index = self.preparer(turn_up(points, *axes), normals, item.ordered)
        except ValueError as error:
            raise DataError(f"{item.name}: {error}") from None
        return {"rows": rows, "labels": labels[index]} if self.parts and labels is not None else {"rows": rows}

    def _part_ids(self, item: Item, labels: np.ndarray) -> np.ndarray:
        """From a file's labels to indices into the parts of all classes."""
        known = np.array(list(self.catalogue.parts[item.label]))
        if len(strange := np.setdiff1d(labels[labels >= 0], known)):
            raise DataError(f"{item.name}: has the part label {strange[0]}, but its class has only {known.tolist()}")
        return np.where(labels < 0, -1, self._first_part[item.label] + np.searchsorted(known, labels))


class AugmentedCopies:
    """Every object `count` times, each time augmented in another way: the input of the feature cache."""

    def __init__(self, objects: Objects, count: int) -> None:
        self.objects, self.count = objects, count

    def __len__(self) -> int:
        return len(self.objects) * self.count

    def name(self, index: int) -> str:
        return self.objects.name(index // self.count)

    def __getitem__(self, key: Key) -> Sample:
        index, copy = divmod(key[1], self.count)
        return {"input": self.objects[copy, index]["cloud"], "index": key[1]}


class CachedFeatures:
    """Stands in for `Objects` once `features` holds what the frozen encoder made of their `AugmentedCopies`."""

    def __init__(self, objects: Objects, count: int) -> None:
        self.objects, self.count = objects, count
        self.features: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.objects)

    def name(self, index: int) -> str:
        return self.objects.name(index)

    def __getitem__(self, key: Key) -> Sample:
        epoch, index = key
        row = index * self.count + (epoch + index) % self.count
        if row not in self.features:
            self.objects.pool(index)  # raises the reason
            raise DataError(f"{self.name(index)}: could not be read when the features were cached")
        return {"features": self.features[row], "label": self.objects.items[index].label}


class RenderedViews:
    """Each object from `count` sides, as uint8 [count, size, size, 4]."""

    def __init__(self, objects: Objects, count: int, size: int) -> None:
        self.objects, self.count, self.size = objects, count, size

    def __len__(self) -> int:
        return len(self.objects)

    def name(self, index: int) -> str:
        return self.objects.name(index)

    def __getitem__(self, key: Key) -> Sample:
        catalogue = self.objects.catalogue
        shape = self.objects.items[key[1]].geometry(catalogue.read)
        images = [
            render_points(shape.points, shape.colors, self.size, azimuth, up=catalogue.up)
            if shape.faces is None
            else render_mesh(shape.points, shape.faces, self.size, azimuth, up=catalogue.up)
            for azimuth in 30 + 360 * np.arange(self.count) / self.count
        ]
        return {"input": np.stack(images), "index": key[1]}


def cache_source(dataset: Objects | CachedFeatures, views: int, size: int) -> AugmentedCopies | RenderedViews | None:
    """What a frozen network has to be run on before `dataset` can be used, if anything."""
    if isinstance(dataset, CachedFeatures):
        log.info(f"caching the frozen encoder's features of {dataset.count} augmented views of each object")
        return AugmentedCopies(dataset.objects, dataset.count)
    if dataset.views is not None:
        log.info(f"embedding {views} rendered view(s) of {len(dataset)} objects")
        return RenderedViews(dataset, views, size)
    return None


def fill_cache(dataset: Any, batches: Iterable[Sample], compute: Any, model: Any, concatenate: Callable) -> None:
    """`batches` are this rank's share of the `cache_source`, and `concatenate` joins all ranks' lists."""
    own: list[tuple[int, np.ndarray]] = []
    for batch in batches:
        own += zip(batch["index"].tolist(), cached_rows(model, batch["input"], compute), strict=True)
    (dataset.features if isinstance(dataset, CachedFeatures) else dataset.views).update(concatenate(own))


def cached_rows(model: Any, inputs: torch.Tensor, compute: Callable[[torch.Tensor], torch.Tensor]) -> np.ndarray:
    """A frozen network's output. If `model` names it, that is kept on disk, keyed by the very bytes of the input."""

    def run() -> dict[str, np.ndarray]:
        return {"rows": compute(inputs).float().cpu().numpy()}

    return (cached("features", digest(model, inputs.cpu().numpy()), run) if model else run())["rows"]
