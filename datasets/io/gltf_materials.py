"""The base colours and base-colour textures of a glTF file."""

import base64
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from .gltf_buffers import Document
from .materials import CLAMP, MIRROR, REPEAT, Material, Texture, read_sidecar

_WRAPS = {33071: CLAMP, 33648: MIRROR}


class Mapped(NamedTuple):
    material: Material
    attribute: str  # of a primitive, which holds its texture coordinates
    transform: np.ndarray  # [3, 2] applied to (u, v, 1) from the right


def read_materials(document: Document, path: Path) -> list[Mapped]:
    """The file's materials, and last the white one of a primitive that names none."""
    tree, found = document.tree, []
    images = [
        Texture(_image_name(image, number), partial(_image_bytes, document, path, image))
        for number, image in enumerate(tree.get("images", []))
    ]
    for spec in list(tree.get("materials", [])) + [{}]:
        plain = spec.get("pbrMetallicRoughness", {})
        plain = spec.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", plain)
        linear = np.array(plain.get("baseColorFactor", plain.get("diffuseFactor", [1] * 3)), float)[[0, 1, 2]]
        color = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        material = Material(tuple(np.nan_to_num(color).round(9).clip(0, 1).tolist()))
        if use := plain.get("baseColorTexture", plain.get("diffuseTexture", {})):
            texture = tree["textures"][use["index"]]
            # WebP and KTX2 images are named by an extension, beside or instead of a plain one.
            sources = [one["source"] for one in (texture, *texture.get("extensions", {}).values()) if "source" in one]
            sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
            material.texture = images[sources[0]] if sources else None
            material.wrap = _WRAPS.get(sampler.get("wrapS", 0), REPEAT), _WRAPS.get(sampler.get("wrapT", 0), REPEAT)
        use = use | use.get("extensions", {}).get("KHR_texture_transform", {})
        cos, sin = np.cos(use.get("rotation", 0)), np.sin(use.get("rotation", 0))
        transform = np.vstack(
            [np.diag(use.get("scale", [1, 1])) @ [[cos, -sin], [sin, cos]], use.get("offset", [0, 0])]
        )
        found.append(Mapped(material, f"TEXCOORD_{use.get('texCoord', 0)}", transform))
    return found


def _image_name(image: dict, number: int) -> str:
    uri = image.get("uri", "data:")
    return str(image.get("name", f"image {number}")) if uri.startswith("data:") else unquote(uri)


def _image_bytes(document: Document, path: Path, image: dict) -> bytes:
    if "uri" not in image:
        return bytes(document.view_bytes(image["bufferView"]))
    if image["uri"].startswith("data:"):
        return base64.b64decode(image["uri"].partition(",")[2])
    return read_sidecar(path, unquote(image["uri"]))[1]
