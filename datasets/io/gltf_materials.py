"""The base colours and base-colour textures of a glTF file."""

import base64
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from .gltf_buffers import Document
from .materials import CLAMP, MIRROR, REPEAT, Material, Texture, read_sidecar, to_srgb

_WRAPS = {33071: CLAMP, 33648: MIRROR}


class Mapped(NamedTuple):
    material: Material
    attribute: str  # of a primitive, which holds its texture coordinates
    transform: np.ndarray  # [3, 2] applied to (u, v, 1) from the right


def read_materials(document: Document, path: Path) -> list[Mapped]:
    """The file's materials, and last the white one of a primitive that names none."""
    tree = document.tree
    images = [
        Texture(_image_name(image, number), partial(_image_bytes, document, path, image))
        for number, image in enumerate(tree.get("images", []))
    ]
    found = []
    for spec in [*tree.get("materials", []), {}]:
        plain = spec.get("pbrMetallicRoughness", {})
        plain = spec.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", plain)
        factor = plain.get("baseColorFactor", plain.get("diffuseFactor", [1, 1, 1]))
        base = _layer(tree, images, factor, plain.get("baseColorTexture", plain.get("diffuseTexture", {})))
        glow = _layer(tree, images, spec.get("emissiveFactor", [0, 0, 0]), spec.get("emissiveTexture", {}))
        # A face has one set of coordinates, so of two pictures that lie differently, the base colour's counts.
        if base.material.texture is None or not any(base.material.color):
            base = glow._replace(material=base.material) if glow.material.texture else base
        lie_alike = base.attribute == glow.attribute and np.array_equal(base.transform, glow.transform)
        if any(glow.material.color) and (lie_alike or glow.material.texture is None):
            base.material.emission = glow.material
        found.append(base)
    return found


def _layer(tree: dict, images: list[Texture], factor: list[float], use: dict) -> Mapped:
    """A linear `factor`, times the texture that `use` names, if any."""
    material = Material(tuple(to_srgb(np.array(factor, float)[[0, 1, 2]]).tolist()))
    if use:
        texture = tree["textures"][use["index"]]
        # WebP and KTX2 images are named by an extension, beside or instead of a plain one.
        sources = [one["source"] for one in (texture, *texture.get("extensions", {}).values()) if "source" in one]
        sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
        material.texture = images[sources[0]] if sources else None
        material.wrap = _WRAPS.get(sampler.get("wrapS", 0), REPEAT), _WRAPS.get(sampler.get("wrapT", 0), REPEAT)
    use = use | use.get("extensions", {}).get("KHR_texture_transform", {})
    cos, sin = np.cos(use.get("rotation", 0)), np.sin(use.get("rotation", 0))
    transform = np.vstack([np.diag(use.get("scale", [1, 1])) @ [[cos, -sin], [sin, cos]], use.get("offset", [0, 0])])
    return Mapped(material, f"TEXCOORD_{use.get('texCoord', 0)}", transform)


def _image_name(image: dict, number: int) -> str:
    uri = image.get("uri", "data:")
    return str(image.get("name", f"image {number}")) if uri.startswith("data:") else unquote(uri)


def _image_bytes(document: Document, path: Path, image: dict) -> bytes:
    if "uri" not in image:
        return bytes(document.view_bytes(image["bufferView"]))
    if image["uri"].startswith("data:"):
        return base64.b64decode(image["uri"].partition(",")[2])
    return read_sidecar(path, unquote(image["uri"]))[1]
