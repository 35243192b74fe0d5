"""The materials of a glTF file: their colours alone for any reader, and all their channels for an asset."""

import base64
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from tercet.models.geometry.parts.asset import PLAIN, Layer, Look

from .gltf_buffers import Document
from .materials import CLAMP, MIRROR, REPEAT, Material, Texture, read_sidecar, to_srgb

_WRAPS = {33071: CLAMP, 33648: MIRROR}


class Mapped(NamedTuple):
    material: Material
    attribute: str  # of a primitive, which holds its texture coordinates
    transform: np.ndarray  # [3, 2] applied to (u, v, 1) from the right


def material_specs(tree: dict) -> list[dict]:
    """With an empty one at the end, for a primitive that names none."""
    return [*tree.get("materials", []), {}]


def read_images(document: Document, path: Path) -> list[Texture]:
    return [
        Texture(_image_name(image, number), partial(_image_bytes, document, path, image))
        for number, image in enumerate(document.tree.get("images", []))
    ]


def read_materials(document: Document, path: Path) -> list[Mapped]:
    """The file's materials, and last the white one of a primitive that names none."""
    tree = document.tree
    images = read_images(document, path)
    found = []
    for spec in material_specs(tree):
        base = mapped(tree, images, *base_color(spec))
        glow = mapped(tree, images, spec.get("emissiveFactor", [0, 0, 0]), spec.get("emissiveTexture", {}))
        # A face has one set of coordinates, so of two pictures that lie differently, the base colour's counts.
        if base.material.texture is None or not any(base.material.color):
            base = glow._replace(material=base.material) if glow.material.texture else base
        lie_alike = base.attribute == glow.attribute and np.array_equal(base.transform, glow.transform)
        if any(glow.material.color) and (lie_alike or glow.material.texture is None):
            base.material.emission = glow.material
        found.append(base)
    return found


def base_color(spec: dict) -> tuple[list[float], dict]:
    """The linear factor, with alpha, and the use of a texture."""
    plain = spec.get("pbrMetallicRoughness", {})
    plain = spec.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", plain)
    factor = plain.get("baseColorFactor", plain.get("diffuseFactor", [1, 1, 1]))
    return [*factor, 1][:4], plain.get("baseColorTexture", plain.get("diffuseTexture", {}))


def read_look(tree: dict, images: list[Texture], spec: dict) -> Look:
    pbr = spec.get("pbrMetallicRoughness", {})
    factor, base_use = base_color(spec)

    def layer(linear: list[float], use: dict, finish: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Layer:
        return _as_layer(mapped(tree, images, linear, use), finish)

    white = [1.0, 1.0, 1.0]
    amounts = (
        np.array([1, pbr.get("roughnessFactor", 1), pbr.get("metallicFactor", 1)], float)
        if spec
        else PLAIN["rough_metal"]
    )
    layers = {"color": layer(factor, base_use)}
    layers["rough_metal"] = layer(white, pbr.get("metallicRoughnessTexture", {}), lambda texels: texels * amounts)
    if any(spec.get("emissiveFactor", [])):
        layers["emission"] = layer(spec["emissiveFactor"], spec.get("emissiveTexture", {}))
    if use := spec.get("occlusionTexture"):
        strength = float(use.get("strength", 1))
        layers["occlusion"] = layer(white, use, lambda texels: 1 + strength * (texels[:, :1] - 1))
    if use := spec.get("normalTexture"):
        scale = np.array([use.get("scale", 1), use.get("scale", 1), 1], float)
        if (bumps := layer(white, use, lambda texels: (2 * texels - 1) * scale)).uv:
            layers["normal"] = bumps
    mode = spec.get("alphaMode", "OPAQUE")
    if mode != "OPAQUE":
        cutoff = float(spec.get("alphaCutoff", 0.5)) if mode == "MASK" else None
        layers["alpha"] = _alpha_layer(mapped(tree, images, white, base_use), float(factor[3]), cutoff)
    is_glass = spec.get("extensions", {}).get("KHR_materials_transmission", {}).get("transmissionFactor", 0) > 0
    return Look(layers, mode == "MASK", is_glass, bool(spec.get("doubleSided")))


def _as_layer(use: Mapped, finish: Callable[[np.ndarray], np.ndarray]) -> Layer:
    material, attribute, transform = use
    has_image = material.texture is not None and material.texture.pixels is not None
    return Layer(
        lambda uvs: finish(material.color_at(uvs @ transform[:2] + transform[2])), attribute if has_image else None
    )


def _alpha_layer(use: Mapped, factor: float, cutoff: float | None) -> Layer:
    texture = use.material.texture
    alpha = None if texture is None else texture.alpha
    use.material.texture = None if alpha is None else Texture.of_pixels("alpha", alpha[..., None])

    def finish(texels: np.ndarray) -> np.ndarray:
        alphas = factor * texels[:, :1]
        return alphas if cutoff is None else (alphas >= cutoff).astype(float)

    return _as_layer(use, finish)


def mapped(tree: dict, images: list[Texture], factor: list[float], use: dict) -> Mapped:
    """A linear `factor`, times the texture that `use` names, if any."""
    material = Material(tuple(to_srgb(np.array(factor, float)[[0, 1, 2]]).tolist()))
    if use:
        texture = tree["textures"][use["index"]]
        # WebP and KTX2 images are named by an extension, beside or instead of a plain one.
        sources = [one["source"] for one in (texture, *texture.get("extensions", {}).values()) if "source" in one]
        sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
        material.texture = images[sources[0]] if sources else None
        material.wrap = _WRAPS.get(sampler.get("wrapS", 0), REPEAT), _WRAPS.get(sampler.get("wrapT", 0), REPEAT)
    use = {"texCoord": use.get("texCoord", 0)} | use.get("extensions", {}).get("KHR_texture_transform", {})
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
