"""An asset as its author built it, in glTF's terms: meshes of parts, each with its vertex attributes and material."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

POSE = "pose"  # an attribute [V, 16]: the matrix by which a skin and morph weights move each vertex, less the identity
# What a material shows in a channel that it does not have.
PLAIN = {
    "color": (1.0, 1.0, 1.0),
    "alpha": (1.0,),
    "rough_metal": (1.0, 0.7, 0.0),
    "occlusion": (1.0,),
    "emission": (0.0, 0.0, 0.0),
    "normal": (0.0, 0.0, 1.0),
}


class Layer(NamedTuple):
    """One channel of a material."""

    sample: Callable[[np.ndarray], np.ndarray]  # texture coordinates [N, 2] -> [N, 3], or [N, 1] for one number
    uv: str | None = None  # the attribute that holds those; None without an image


@dataclass
class Look:
    """A material. `layers` has `color`, and some of `alpha`, `rough_metal`, `occlusion`, `emission` and `normal`.

    Colours are sRGB. `rough_metal` is laid out as in glTF, in green and blue. `normal` is in tangent space.
    """

    layers: dict[str, Layer]
    is_mask: bool = False  # its alpha is 0 or 1
    is_glass: bool = False  # it lets light through whatever its alpha
    double_sided: bool = False

    @property
    def is_white(self) -> bool:
        """As the material of a mesh without colour is."""
        plain = not self.uv_sets and self.layers.keys() <= {"color", "rough_metal"}
        return plain and bool((self.layers["color"].sample(np.zeros((1, 2))) == 1).all())

    @property
    def uv_sets(self) -> set[str]:
        return {layer.uv for layer in self.layers.values() if layer.uv}


@dataclass
class Part:
    """The faces of one mesh that have one material: a primitive, in glTF."""

    mesh: int
    look: int
    faces: np.ndarray  # [F, 3]
    attributes: dict[str, np.ndarray]  # [V, C] by glTF's names; morph target 2's positions are "POSITION:2"
    placements: np.ndarray  # [I, 4, 4] into the world, one for each time that the mesh is shown
    polygons: list[list[int]] | None = None  # the same faces as quads and triangles

    def matrices(self, instance: int = 0) -> np.ndarray:
        """[1 or V, 4, 4]: from each vertex's own coordinates to the world's."""
        placement = self.placements[instance][None]
        if POSE not in self.attributes:
            return placement
        return placement @ (self.attributes[POSE].reshape(-1, 4, 4) + np.eye(4))

    def placed(self, instance: int = 0) -> np.ndarray:
        """[V, 3] in the world."""
        return transformed(self.attributes["POSITION"], self.matrices(instance))


@dataclass
class Asset:
    parts: list[Part]
    looks: list[Look]  # the last is that of a part without a material
    document: Any = None  # what only a writer needs: nodes, materials, images, skins and animations
    unbaked: list[str] = field(default_factory=list)  # what one baked mesh cannot hold, such as "skin"
    is_tiled: bool = False  # its parts are only the UDIM tiles of one material on one object

    @property
    def shown(self) -> list[Part]:
        return [part for part in self.parts if len(part.placements) and len(part.faces)]

    @property
    def face_count(self) -> int:
        """As it is drawn: each instance counts."""
        return sum(len(part.faces) * len(part.placements) for part in self.parts)

    @property
    def has_several_parts(self) -> bool:
        return sum(len(part.placements) for part in self.shown) > 1

    @property
    def channels(self) -> set[str]:
        return {name for part in self.shown for name in self.looks[part.look].layers}

    @property
    def has_images(self) -> bool:
        return any(self.looks[part.look].uv_sets & part.attributes.keys() for part in self.shown)


def transformed(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`points` [V, 3] by `matrices` [1 or V, 4, 4]."""
    return turned(points, matrices[:, :3, :3]) + matrices[:, :3, 3]


def turned(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`vectors` [V, 3] by `matrices` [1 or V, 3, 3]."""
    return vectors @ matrices[0].T if len(matrices) == 1 else np.einsum("vij,vj->vi", matrices, vectors)
