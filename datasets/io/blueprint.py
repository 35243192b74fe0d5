"""What an asset has beside its faces, whichever format it came from, as glTF's JSON."""

from dataclasses import dataclass, field

import numpy as np

from tercet.common.errors import DataError
from tercet.models.geometry.parts.asset import Asset, Part

from .gltf_buffers import Document
from .gltf_materials import material_specs, read_look
from .materials import Texture
from .textured import png

_KINDS = {"png": (0, b"\x89PNG"), "jpeg": (0, b"\xff\xd8\xff"), "webp": (8, b"WEBP"), "ktx2": (1, b"KTX 20")}


@dataclass
class Blueprint:
    tree: dict  # nodes, meshes, materials and so on
    images: list[Texture]  # one for each of the tree's
    slots: list[int]  # for each part of the asset, its place among its mesh's primitives
    source: Document | None = None  # holds the accessors that the tree names
    # By material: the lines of its MTL that glTF has no place for, each with its image.
    statements: dict[int, list[tuple[str, Texture | None]]] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # why images that its materials name are not among `images`

    def asset(self, parts: list[Part]) -> Asset:
        """A part without a material has the look after the last."""
        looks = [read_look(self.tree, self.images, spec) for spec in material_specs(self.tree)]
        return Asset(parts, looks, self, self.beyond_meshes())

    def beyond_meshes(self) -> list[str]:
        """What only glTF holds, and no baked map, as it is named to a user."""
        tree = self.tree
        has_morphs = any(one.get("targets") for mesh in tree["meshes"] for one in mesh["primitives"])
        found = {"skin": tree.get("skins"), "morph targets": has_morphs, "animations": tree.get("animations")}
        found |= {"cameras": tree.get("cameras"), "lights": "KHR_lights_punctual" in tree.get("extensions", {})}
        names = [name for name, is_there in found.items() if is_there]
        used = {name for spec in tree.get("materials", []) for name in spec.get("extensions", {})}
        return names + sorted(used | {"KHR_materials_variants"} & {*tree.get("extensions", {})})

    def other_maps(self) -> list[str]:
        """Those that only an MTL holds."""
        return sorted({word for lines in self.statements.values() for word, texture in lines if texture})


def image_file(image: Texture, any_kind: bool) -> tuple[bytes, str] | None:
    """Its own bytes if they are PNG or JPEG, or of `any_kind` that glTF has; else a PNG. None if it cannot be had."""
    try:
        data = image.load()
    except DataError:
        return None
    for kind, (start, signature) in _KINDS.items():
        if data[start:].startswith(signature) and (any_kind or kind in ("png", "jpeg")):
            return (data, kind) if kind == "ktx2" or image.pixels is not None else None
    if image.pixels is None:
        return None
    return png(image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])), "png"
