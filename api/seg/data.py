"""The scenes that the settings describe, and the settings that are left to the scenes."""

from typing import Any

import numpy as np

from tercet.common.distributed import World
from tercet.common.logs import log
from tercet.datasets.seg.dataset import TrainingScenes, open_source
from tercet.datasets.seg.scene import Entry, Scene, Source
from tercet.datasets.seg.survey import some_scenes, survey
from tercet.models.seg.config import Classes
from tercet.models.seg.mismatch import leaning_floor, measure_scene

from .config import Config

MOSTLY_ALOFT = 0.6  # share of objects off the ground, above which they are taken to be attached, as a plant's leaves
VOXEL_LEEWAY = 8  # a voxel size this many times off the derived one points to another unit
KNOWN_LEEWAY = 2  # a network still recognises objects that are larger or smaller by less
TALL = 1.5  # height over width, above which a scene with a leaning floor is probably on its side


def open_data(config: Config, world: World, trained: Classes | None = None) -> Source:
    source = world.on_main(lambda: open_source(config.data, trained))
    log.info(f"data: {source.layout}, " + ", ".join(f"{len(found)} {split}" for split, found in source.splits.items()))
    for note in source.notes:
        log.warning(note)
    return source


def training_scenes(config: Config, source: Source) -> TrainingScenes:
    return TrainingScenes(source, config.data, config.augment, config.model, config.superpoints, config.seed)


def derive_lengths(
    config: Config,
    source: Source,
    world: World,
    entries: list[Entry] | None = None,
    known: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """Fill in the settings that are left to the data. Returns what `predict` checks its inputs against.

    `known` are the voxel and object size of a warm start's weights, which are kept if they suit the data.
    """
    derived, trained_on = world.on_main(lambda: _measure(entries or source.splits["train"], config.model.colors))
    if known is not None and 1 / KNOWN_LEEWAY < known[1] / derived["object_size"] < KNOWN_LEEWAY:
        derived["voxel_size"], derived["object_size"] = known
    for section, key in ((config.model, "voxel_size"), (config.model, "object_size"), (config.augment, "paste_onto")):
        if getattr(section, key) is None:
            setattr(section, key, derived[key])
            log.info(f"derived from the data: {key} {derived[key]}")
    if config.augment.attached is None:
        config.augment.attached = derived["aloft"] > MOSTLY_ALOFT
        log.info(f"derived from the data: attached {config.augment.attached}")
    if not 1 / VOXEL_LEEWAY < config.model.lengths[0] / derived["voxel_size"] < VOXEL_LEEWAY:
        log.warning(f"model.voxel_size is far from the {derived['voxel_size']} that suits this data; check data.scale")
    if trained_on["tallness"] > TALL and trained_on["leaning_floor"]:
        log.warning(f"the scenes are much taller than wide; if {config.data.up} is not their up axis, set data.up")
    return trained_on


def _measure(entries: list[Entry], uses_colors: bool) -> tuple[dict[str, float], dict[str, Any]]:
    """The lengths that suit some of these scenes, and the medians of their traits, in one pass over them."""
    traits: list[dict[str, Any]] = []

    def noted(scene: Scene) -> Scene:
        own = {"colors": uses_colors and scene.colors is not None, "leaning_floor": leaning_floor(scene.points)}
        traits.append(measure_scene(scene.points) | own)
        return scene

    lengths = survey(map(noted, some_scenes(entries)))
    medians = {key: float(np.median([own[key] for own in traits])) for key in traits[0]}
    return lengths, medians | {"colors": all(own["colors"] for own in traits)}  # else it has learned to do without
