"""A material of an MTL or USD file as one of glTF, which packs alpha, roughness and metal into shared images."""

from functools import partial
from pathlib import PureWindowsPath

import numpy as np
from PIL import Image

from tercet.models.geometry.texture.colors import to_linear

from .blueprint import Blueprint
from .materials import CLAMP, Map, Material, Texture
from .textured import ROUGHNESS, png

_CLAMPED = 33071


def add_material(blueprint: Blueprint, material: Material, is_white: bool = False) -> int:
    """Returns its number. With `is_white`, vertex colours stand in for its own colour."""
    numbers = material.numbers
    statements = list(material.statements)
    maps = {name: own for name, own in material.maps.items() if own.texture.pixels is not None}
    blueprint.missing += [own.texture.problem for name, own in material.maps.items() if name not in maps]
    if (bump := maps.pop("bump", None)) and "normal" not in maps:
        if _holds_normals(np.asarray(bump.texture.pixels)):
            maps["normal"] = bump
        else:
            statements.append(("map_Bump", bump.texture))

    def use(texture: Texture) -> dict:
        return {"index": _add_texture(blueprint, texture, material.wrap == (CLAMP, CLAMP))}

    alpha = 1.0 if "alpha" in maps else numbers.get("alpha", 1.0)
    pbr: dict = {
        "baseColorFactor": [*to_linear(np.ones(3) if is_white else np.array(material.color)).tolist(), alpha],
        "roughnessFactor": 1.0 if "roughness" in maps else numbers.get("roughness", ROUGHNESS),
        "metallicFactor": 1.0 if "metallic" in maps else numbers.get("metallic", 0.0),
    }
    spec: dict = {"name": material.name, "pbrMetallicRoughness": pbr, "doubleSided": True}  # as these formats are shown
    base = material.texture if material.texture and material.texture.pixels is not None else None
    if "alpha" in maps and maps["alpha"] != (base, 3):
        colors = [Map(base, channel) if base else None for channel in range(3)]
        base = _packed(f"{material.name} color", [*colors, maps["alpha"]])
    if base:
        pbr["baseColorTexture"] = use(base)
    if "alpha" in maps or alpha < 1:
        spec |= (
            {"alphaMode": "MASK", "alphaCutoff": numbers["cutoff"]} if numbers.get("cutoff") else {"alphaMode": "BLEND"}
        )
    if "roughness" in maps or "metallic" in maps:
        channels = [None, maps.get("roughness"), maps.get("metallic")]
        pbr["metallicRoughnessTexture"] = use(_packed(f"{material.name} rough_metal", channels))
    if "occlusion" in maps:
        spec["occlusionTexture"] = use(_packed(f"{material.name} occlusion", [maps["occlusion"]] * 3))
    if "normal" in maps:
        spec["normalTexture"] = use(maps["normal"].texture)
    if (glow := material.emission) and (glow.texture is None or glow.texture.pixels is not None):
        spec["emissiveFactor"] = to_linear(np.array(glow.color)).tolist()
        spec |= {"emissiveTexture": use(glow.texture)} if glow.texture else {}

    specs = blueprint.tree.setdefault("materials", [])
    if spec not in specs:
        blueprint.statements[len(specs)] = statements
        specs.append(spec)
    return specs.index(spec)


def _holds_normals(pixels: np.ndarray) -> bool:
    """A normal map is light blue, and a height map grey."""
    red, _, blue = pixels[::8, ::8].mean((0, 1))
    return bool(blue > red + 50)


def _add_texture(blueprint: Blueprint, texture: Texture, is_clamped: bool) -> int:
    tree = blueprint.tree
    names = [image.name for image in blueprint.images]
    if texture.name not in names:
        names.append(texture.name)
        blueprint.images.append(texture)
        tree.setdefault("images", []).append({"name": PureWindowsPath(texture.name).stem})
    entry = {"source": names.index(texture.name)}
    if is_clamped:
        tree["samplers"] = [{"wrapS": _CLAMPED, "wrapT": _CLAMPED}]
        entry["sampler"] = 0
    if entry not in tree.setdefault("textures", []):
        tree["textures"].append(entry)
    return tree["textures"].index(entry)


def _packed(name: str, channels: list[Map | None]) -> Texture:
    """An image with each of `channels`, and white where there is none. It is as large as the largest."""
    planes = [None if own is None else _plane(own) for own in channels]
    size = max(plane.shape[::-1] for plane in planes if plane is not None)
    white = np.full(size[::-1], 255, np.uint8)
    pixels = np.dstack(
        [white if plane is None else np.asarray(Image.fromarray(plane).resize(size)) for plane in planes]
    )
    return Texture(name, partial(png, pixels))


def _plane(own: Map) -> np.ndarray:
    """uint8 [H, W]. An image without alpha holds that as grey."""
    if own.channel == 3 and own.texture.alpha is not None:
        return own.texture.alpha
    return np.asarray(own.texture.pixels)[..., own.channel % 3]
