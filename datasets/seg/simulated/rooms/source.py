"""Simulated rooms as a data set's entries."""

from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.datasets.cache import contents_digest, digest
from tercet.datasets.folders import SPLITS
from tercet.datasets.seg.scene import Entry, Scene, make_scene
from tercet.models.geometry.triangles import Mesh
from tercet.models.seg.config import Classes

from ..config import SimulateConfig
from ..library import UNLABELLED, MeshFile, list_meshes, read_prop
from .catalogue import CLUTTER, STUFF, THINGS, Catalogue, Piece
from .compose import compose_room

VERSION = 1  # of the names of rooms, by which a stored run knows its data
IN_A_ROOM = ("scale", "stretch", "up", "spacing", "noise", "builtin", "devices")  # the settings that change one
FURNITURE_SIZES = (0.2, 4.0)  # metres, between which the median piece's longest side must lie
FEWEST_POINTS = 15  # an object of which less is seen is left unlabelled


def room_splits(
    roots: list[Path], config: SimulateConfig, classes: Classes | None, notes: list[str]
) -> tuple[Classes, dict[str, list[Entry]]]:
    """Without `roots`, of built-in furniture. `classes` are those of the scans or the model that these rooms join."""
    files = [file for root in roots for file in _list_furniture(root, config.scale, notes)]
    if classes is None:
        own = sorted({str(file.kind) for file in files} - {*STUFF, *THINGS, CLUTTER})
        names = [*STUFF, *THINGS, *own]
        classes = Classes(names, [name in STUFF for name in names], list(range(len(names))))
    elif not set(STUFF) & set(classes.names):
        raise DataError(f"simulated rooms have a wall, a floor and a ceiling, but the classes are {classes.names}")

    splits = {}
    recipe = {key: value for key, value in asdict(config).items() if key in IN_A_ROOM}
    for number, (split, count) in enumerate(zip(SPLITS, config.scenes, strict=True)):
        # A split without meshes of its own is furnished with built-in pieces, so it shares none with another.
        members = tuple(file for file in files if (file.split or "train") == split)
        made_of = digest(VERSION, recipe, contents_digest([file.path for file in members]), [f.kind for f in members])
        splits[split] = [
            Entry(
                f"{stem} ({made_of[:12]})", stem, [], partial(simulate_room, members, config, classes, (number, index))
            )
            for index in range(count)
            for stem in [f"{split}-room-{index}"]
        ]
    return classes, splits


def simulate_room(
    files: tuple[MeshFile, ...], config: SimulateConfig, classes: Classes, seed: tuple[int, ...]
) -> Scene:
    catalogue = _catalogue(files, config.up, config.scale, config.builtin, config.stretch)
    scene = compose_room(catalogue, config, classes.names, np.random.default_rng(seed))
    is_thing = ~np.array([*classes.stuff, True])[scene.labels]
    glimpsed = is_thing & (np.bincount(scene.instances + 1)[scene.instances + 1] < FEWEST_POINTS)
    labels = np.where(glimpsed, -1, scene.labels)
    return make_scene(f"room {seed}", classes, scene.points, scene.colors, labels, scene.instances)


def _list_furniture(root: Path, scale: float, notes: list[str]) -> list[MeshFile]:
    files = list_meshes(root, notes)
    if not files:
        raise DataError(f"{root}: holds no readable mesh")
    if loose := [file.path for file in files if file.kind is None]:
        raise DataError(f"{loose[0]}: lies in no class folder; put it in one, such as chair/, other/ or {CLUTTER}/")
    files = [file._replace(kind=CLUTTER if str(file.kind).lower() in UNLABELLED else file.kind) for file in files]
    sizes = [file.size * scale for file in files if file.kind != CLUTTER]
    if sizes and not FURNITURE_SIZES[0] < np.median(sizes) < FURNITURE_SIZES[1]:
        raise DataError(
            f"{root}: its median piece is {np.median(sizes):.3g} long, but furniture must be at true size; "
            "set data.simulate.scale to what turns its unit into metres (0.01 for centimetres)"
        )
    return files


@cache
def _catalogue(files: tuple[MeshFile, ...], up: str, scale: float, builtin: float, stretch: float) -> Catalogue:
    props = [read_prop(file.path, up, scale) for file in files]
    pieces = [
        Piece(Mesh(prop.vertices * prop.size, prop.faces), file.kind) for prop, file in zip(props, files, strict=True)
    ]
    return Catalogue(pieces, builtin, stretch)
