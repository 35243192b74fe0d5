"""The built-in classes: how each is modelled, its parts and its size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist

from tercet.common.errors import DataError

from . import furniture, plants, vehicles, vessels
from .solids import Builder


class Shape(NamedTuple):
    vertices: np.ndarray  # float64 [V, 3] in metres, y up, standing on y = 0, centred in x and z
    faces: np.ndarray  # int64 [F, 3], wound outwards
    face_parts: np.ndarray  # int64 [F], into PARTS[name]; a shape may lack some of its class's parts


# name: (modelling function, parts, range of the longest side in metres)
_CATALOGUE: dict[str, tuple[Callable[[Builder], None], tuple[str, ...], tuple[float, float]]] = {
    "airplane": (vehicles.airplane, ("fuselage", "wing", "tail", "engine"), (8, 30)),
    "bed": (furniture.bed, ("frame", "mattress", "pillow"), (1.9, 2.2)),
    "boat": (vehicles.boat, ("hull", "cabin", "mast", "sail"), (5, 12)),
    "bookshelf": (furniture.bookshelf, ("frame", "shelf", "book"), (1.2, 2.0)),
    "bottle": (vessels.bottle, ("body", "neck", "cap"), (0.2, 0.35)),
    "bowl": (vessels.bowl, ("basin", "foot"), (0.14, 0.3)),
    "cabinet": (furniture.cabinet, ("body", "front", "handle", "leg"), (0.8, 1.5)),
    "cactus": (plants.cactus, ("stem", "arm", "pot"), (0.6, 1.6)),
    "car": (vehicles.car, ("body", "cabin", "wheel"), (3.6, 5.2)),
    "chair": (furniture.chair, ("seat", "leg", "back", "arm"), (0.8, 1.1)),
    "flower": (plants.flower, ("stem", "leaf", "petal", "centre"), (0.25, 0.6)),
    "goblet": (vessels.goblet, ("cup", "stem", "foot"), (0.14, 0.24)),
    "lamp": (furniture.lamp, ("base", "pole", "shade"), (0.5, 1.5)),
    "mug": (vessels.mug, ("cup", "handle"), (0.1, 0.15)),
    "mushroom": (plants.mushroom, ("stem", "cap"), (0.06, 0.2)),
    "rocket": (vehicles.rocket, ("body", "nose", "fin", "nozzle"), (10, 40)),
    "sofa": (furniture.sofa, ("seat", "back", "arm", "leg"), (1.5, 2.3)),
    "stool": (furniture.stool, ("seat", "leg", "footrest"), (0.45, 0.8)),
    "table": (furniture.table, ("top", "leg", "shelf"), (0.9, 1.6)),
    "tree": (plants.tree, ("trunk", "crown"), (3, 12)),
}
CLASSES = tuple(_CATALOGUE)
PARTS = {name: entry[1] for name, entry in _CATALOGUE.items()}
MIN_VERTEX_GAP = 0.01  # of the longest side: more than a cell of a 128-bin grid, wherever the grid lies


def make_shape(name: str, rng: np.random.Generator) -> Shape:
    """One random member of a class. Its pieces are closed solids, and stay so on a grid of 128 bins or more."""
    if name not in _CATALOGUE:
        raise DataError(f"there is no built-in shape {name!r}; choose from {', '.join(CLASSES)}")
    model, _, (smallest, largest) = _CATALOGUE[name]
    while True:  # now and then corners of two pieces meet by chance; welding them would pinch the surface
        builder = Builder(rng)
        model(builder)
        vertices = np.concatenate(builder.vertices)
        low, high = vertices.min(0), vertices.max(0)
        longest = (high - low).max()
        if pdist(vertices, "chebyshev").min() > MIN_VERTEX_GAP * longest:
            break
    origin = (low + high) / 2
    origin[1] = low[1]
    vertices = (vertices - origin) * (builder.between(smallest, largest) / longest)
    return Shape(vertices, np.concatenate(builder.faces), np.concatenate(builder.parts).astype(np.int64))
