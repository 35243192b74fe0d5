"""An asset out. A GLB is the input's glTF with new meshes; the other formats hold what they can of it."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from tercet.models.geometry.parts.asset import POSE, Asset, Part
from tercet.models.geometry.parts.surface import Surface
from tercet.models.geometry.texture.shading import units

from .blueprint import Blueprint, image_file
from .glb import INDICES, VERTICES, Glb
from .gltf_buffers import DRACO
from .materials import mean_at_vertices
from .textured import png
from .write import write_mesh
from .write_obj_asset import write_obj_asset

# Extensions that say nothing of the vertices or of where they are stored, and so still hold.
_KEPT = ("KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_", "KHR_xmp", "KHR_node_", "KHR_animation_")
_INSTANCES = "EXT_mesh_gpu_instancing"
_UNPACKED = (DRACO, "KHR_mesh_quantization", "EXT_meshopt_compression", "KHR_meshopt_compression")


def write_asset(path: str | Path, asset: Asset, library: Path | None = None, images: bool = True) -> None:
    """By suffix. An OBJ uses the materials that were written with the OBJ `library`, or else writes its own."""
    path = Path(path)
    if path.suffix.lower() == ".glb":
        _write_glb(path, asset, images)
    elif path.suffix.lower() == ".obj":
        write_obj_asset(path, asset, library, images)
    else:
        _write_flattened(path, asset)


def left_out(asset: Asset, suffix: str) -> list[str]:
    """What a file with this suffix does not hold of the asset."""
    blueprint: Blueprint = asset.document
    if suffix == ".glb":
        unknown = [name for name in blueprint.tree.get("extensionsUsed", []) if not _is_kept(name)]
        return blueprint.other_maps() + [name for name in unknown if name not in _UNPACKED]
    is_placed = any(node.keys() & {"matrix", "translation", "rotation", "children"} for node in blueprint.tree["nodes"])
    names = ["hierarchy and pivots"] * is_placed + asset.unbaked
    if suffix != ".obj":
        return ["parts' names", "materials", *names]
    names += ["occlusion maps"] * ("occlusion" in asset.channels)
    names += ["further sets of UVs"] * any("TEXCOORD_1" in part.attributes for part in asset.shown)
    return names


def _is_kept(extension: str) -> bool:
    return extension.startswith(_KEPT) or extension == _INSTANCES


def _write_flattened(path: Path, asset: Asset) -> None:
    surface = Surface(asset)
    vertices, faces = surface.mesh
    places, welded = np.unique(vertices + 0.0, axis=0, return_inverse=True)
    welded = welded.ravel()
    rows = np.arange(len(faces)).repeat(3)
    colors = surface.color_at(rows, np.tile(0.05 + 0.85 * np.eye(3), (len(faces), 1)))
    polygons = [welded[ids].tolist() for ids in surface.polygons]
    write_mesh(path, places, welded[faces], polygons, mean_at_vertices(welded[faces].ravel(), colors, len(places)))


def _write_glb(path: Path, asset: Asset, images: bool) -> None:
    blueprint: Blueprint = asset.document
    stored = ("accessors", "bufferViews", "buffers")
    tree = deepcopy({name: entry for name, entry in blueprint.tree.items() if name not in stored})
    glb = Glb(tree)
    made = set()
    for part, slot in zip(asset.parts, blueprint.slots, strict=True):
        primitive = tree["meshes"][part.mesh]["primitives"][slot]
        if len(part.faces):
            _fill_primitive(glb, primitive, part)
            made.add(id(primitive))
    _copy_accessors(glb, blueprint, made)
    if images:
        _embed_images(glb, blueprint)
    else:
        for table in ("images", "textures", "samplers"):
            tree.pop(table, None)
    _prune(tree, images)
    for table in ("extensionsUsed", "extensionsRequired"):
        tree[table] = [name for name in tree.get(table, []) if _is_kept(name) and (images or "_texture_" not in name)]
    if not tree.get("scenes"):
        children = {child for node in tree["nodes"] for child in node.get("children", [])}
        tree["scenes"] = [{"nodes": [node for node in range(len(tree["nodes"])) if node not in children]}]
        tree["scene"] = 0
    glb.save(path)


def _fill_primitive(glb: Glb, primitive: dict, part: Part) -> None:
    primitive.pop("mode", None)
    primitive["indices"] = glb.add_faces(part.faces)
    primitive["attributes"] = {}
    for key, values in part.attributes.items():
        name, _, target = key.partition(":")
        if key == POSE:
            continue
        if key in ("NORMAL", "TANGENT"):  # quantised ones are not quite of unit length
            directions = np.where(values[:, :3].any(1, keepdims=True), units(values[:, :3]), [0.0, 1.0, 0.0])
            values = np.hstack([directions, np.where(values[:, 3:] < 0, -1, 1)])
        if name.startswith("WEIGHTS"):
            total = sum(
                own.sum(1, keepdims=True) for other, own in part.attributes.items() if other.startswith("WEIGHTS")
            )
            values = values / np.maximum(total, 1e-12)
        values = values.astype(np.uint16 if name.startswith("JOINTS") else np.float32)
        owner = primitive["targets"][int(target)] if target else primitive["attributes"]
        owner[name] = glb.add_accessor(values, VERTICES, with_bounds=name == "POSITION")


def _copy_accessors(glb: Glb, blueprint: Blueprint, made: set[int]) -> None:
    """Those of skins, animations, instances, and of the lines and points: the primitives that are not `made`."""
    tree, source = glb.tree, blueprint.source
    if source is None:
        return
    copies: dict[int, int] = {}

    def copy(owner: dict, key: str, target: int | None = None) -> None:
        index = owner[key]
        if index not in copies:
            kind = np.uint32 if key == "indices" else np.uint16 if key.startswith("JOINTS") else np.float32
            values = source.accessor(index).astype(kind)
            copies[index] = glb.add_accessor(values, target, "min" in source.tree["accessors"][index])
        owner[key] = copies[index]

    for skin in tree.get("skins", []):
        if "inverseBindMatrices" in skin:
            copy(skin, "inverseBindMatrices")
    for sampler in (sampler for animation in tree.get("animations", []) for sampler in animation["samplers"]):
        copy(sampler, "input")
        copy(sampler, "output")
    for node in tree["nodes"]:
        for name in (instances := node.get("extensions", {}).get(_INSTANCES, {}).get("attributes", {})):
            copy(instances, name)
    for primitive in (one for mesh in tree["meshes"] for one in mesh["primitives"] if id(one) not in made):
        if "indices" in primitive:
            copy(primitive, "indices", INDICES)
        for attributes in (primitive["attributes"], *primitive.get("targets", [])):
            for name in attributes:
                copy(attributes, name, VERTICES)


def _embed_images(glb: Glb, blueprint: Blueprint) -> None:
    """An image that cannot be had becomes one texel that changes nothing."""
    tree = glb.tree
    uses = [spec["normalTexture"]["index"] for spec in tree.get("materials", []) if "normalTexture" in spec]
    normal_maps = {tree["textures"][use].get("source") for use in uses}
    for number, (entry, image) in enumerate(zip(tree.get("images", []), blueprint.images, strict=True)):
        texel = np.array([[(128, 128, 255) if number in normal_maps else (255, 255, 255)]], np.uint8)
        data, kind = image_file(image, any_kind=blueprint.source is not None) or (png(texel), "png")
        entry.pop("uri", None)
        entry |= {"bufferView": glb.add_view(data), "mimeType": f"image/{kind}"}


def _prune(entry: Any, images: bool) -> None:
    """Take out, at any depth, the extensions that no longer hold, and without `images` every use of one."""
    if isinstance(entry, dict):
        if isinstance(entry.get("extensions"), dict):
            entry["extensions"] = {name: own for name, own in entry["extensions"].items() if _is_kept(name)}
        for key in [
            key for key in entry if (key.endswith("Texture") and not images) or (key == "extensions" and not entry[key])
        ]:
            del entry[key]
        entry = [own for key, own in entry.items() if key != "extras"]
    for own in entry if isinstance(entry, list) else ():
        _prune(own, images)
