"""Textured meshes out: GLB with a PBR material, OBJ with MTL and PNG, and PLY with vertex colours."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tercet.common.errors import DataError
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.texture.colors import to_linear

from .glb import VERTICES, Glb
from .write import float32_centre, save, vertex_lines, write_mesh

GREY, ROUGHNESS = 0.8, 0.7
SOFT = 0.02  # with a larger share of half-transparent texels, a material is blended and not cut out


class Node(NamedTuple):
    name: str
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    maps: Maps | None  # without them it is grey, and shaded flat
    extras: dict[str, Any] | None = None  # Blender shows them as custom properties


def write_textured(
    path: str | Path, vertices: np.ndarray, faces: np.ndarray, maps: Maps, polygons: list[list[int]] | None = None
) -> None:
    """GLB, OBJ or PLY, by suffix. An OBJ also writes `companions(path)`. `polygons` are as for `write_mesh`."""
    path, vertices, faces = Path(path), np.asarray(vertices, np.float64), np.asarray(faces, np.int64)
    if path.suffix.lower() == ".glb":
        write_glb(path, [Node(path.stem, vertices, faces, maps)])
    elif path.suffix.lower() == ".obj":
        _write_obj(path, vertices, faces, maps, polygons)
    elif path.suffix.lower() == ".ply":
        write_mesh(path, vertices, faces, polygons, maps.vertex_colors(vertices, faces))
    else:
        raise DataError(f"{path}: colour is written as .glb, .obj or .ply; choose one of those")


def companions(path: Path) -> list[Path]:
    """The MTL, base colour and normal map that a textured OBJ may have; other formats have none."""
    if path.suffix.lower() != ".obj":
        return []
    return [path.with_name(safe_stem(path.stem) + ending) for ending in (".mtl", ".color.png", ".normal.png")]


def safe_stem(stem: str) -> str:
    """OBJ and MTL cannot quote a name, so one that readers would cut or take for an option is respelt."""
    safe = re.sub(r"^-|[^\w.+-]", "_", stem)
    return safe if safe == stem else f"{safe}-{hashlib.sha256(os.fsencode(stem)).hexdigest()[:6]}"


def png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def distinct_corners(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[F, 3, C] -> the distinct rows, and [F, 3] indices into them."""
    rows, index = np.unique(corners.reshape(-1, corners.shape[2]) + 0.0, axis=0, return_inverse=True)
    return rows, index.reshape(-1, 3)


def write_glb(path: Path, nodes: Sequence[Node], extras: dict[str, Any] | None = None) -> None:
    """Written here, since trimesh stores no tangents. `extras` are the scene's."""
    glb = Glb({"scene": 0})
    for node in nodes:
        _add_node(glb, node)
    if "textures" in glb.tree:
        glb.add(
            "samplers", {"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071}
        )  # trilinear, clamped
    glb.add("scenes", {"nodes": list(range(len(nodes)))} | ({"extras": extras} if extras else {}))
    glb.save(path)


def _add_node(glb: Glb, node: Node) -> None:
    name = node.name.encode(errors="replace").decode()
    maps = node.maps
    centre = float32_centre(node.vertices)
    columns = {"POSITION": node.vertices[node.faces] - centre}
    if maps is not None:
        columns |= {"NORMAL": maps.normals, "TEXCOORD_0": maps.uvs}
        columns |= {} if maps.normal_map is None else {"TANGENT": maps.tangents}
    rows, index = distinct_corners(np.dstack([*columns.values()]).astype(np.float32))
    ends = np.cumsum([values.shape[2] for values in columns.values()])
    attributes = {
        key: glb.add_accessor(values, VERTICES, with_bounds=key == "POSITION")
        for key, values in zip(columns, np.split(rows, ends[:-1], 1), strict=True)
    }
    material = _material(glb, name, maps)
    material["doubleSided"] = _has_border(rows[index, :3])
    primitive = {"attributes": attributes, "indices": glb.add_faces(index), "material": glb.add("materials", material)}
    entry = {"name": name, "mesh": glb.add("meshes", {"name": name, "primitives": [primitive]})}
    entry |= {"translation": centre.tolist()} if centre.any() else {}
    glb.add("nodes", entry | ({"extras": node.extras} if node.extras else {}))


def _material(glb: Glb, name: str, maps: Maps | None) -> dict[str, Any]:
    def use(key: str, pixels: np.ndarray) -> dict[str, Any]:
        image = {"name": f"{name} {key}", "bufferView": glb.add_view(png(pixels)), "mimeType": "image/png"}
        return {key: {"index": glb.add("textures", {"source": glb.add("images", image), "sampler": 0})}}

    pbr: dict[str, Any] = {"metallicFactor": 0, "roughnessFactor": ROUGHNESS}
    material: dict[str, Any] = {"name": name, "pbrMetallicRoughness": pbr}
    others = {} if maps is None else maps.others
    if maps is None or maps.base_color is None:
        pbr["baseColorFactor"] = [GREY, GREY, GREY, 1]
    else:
        pbr |= use("baseColorTexture", _with_alpha(maps.base_color, others.get("alpha")))
    if "alpha" in others:  # a cut-out is soft only along its edge
        material["alphaMode"] = "MASK" if np.mean((others["alpha"] > 25) & (others["alpha"] < 230)) < SOFT else "BLEND"
    if maps is not None and maps.normal_map is not None:
        material |= use("normalTexture", maps.normal_map)
    if (pixels := others.get("rough_metal")) is not None:
        _, pbr["roughnessFactor"], pbr["metallicFactor"] = _factors(pixels).tolist()
        pbr |= use("metallicRoughnessTexture", pixels) if len(pixels) > 1 else {}
    if (pixels := others.get("occlusion")) is not None:
        material |= use("occlusionTexture", pixels[..., 0])
    if (pixels := others.get("emission")) is not None:
        material["emissiveFactor"] = to_linear(_factors(pixels)).tolist()
        material |= use("emissiveTexture", pixels) if len(pixels) > 1 else {}
    return material


def _factors(pixels: np.ndarray) -> np.ndarray:
    """[3]: the value of an even map, which needs no image; else ones."""
    return pixels[0, 0] / 255 if len(pixels) == 1 else np.ones(3)


def _with_alpha(colors: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    return colors if alpha is None else np.dstack([colors, np.broadcast_to(alpha, (*colors.shape[:2], 1))])


def _has_border(corners: np.ndarray) -> bool:
    welded = distinct_corners(corners)[1]
    starts, ends = welded.ravel(), np.roll(welded, 1, 1).ravel()
    return not np.isin(starts << 32 | ends, ends << 32 | starts).all()


def _write_obj(
    path: Path, vertices: np.ndarray, faces: np.ndarray, maps: Maps, polygons: list[list[int]] | None
) -> None:
    library, color, normal = companions(path)
    grey = GREY if maps.base_color is None else 1
    material = [f"newmtl {library.stem}", f"Kd {grey} {grey} {grey}", "Ks 0.04 0.04 0.04", "Ns 90", "illum 2"]
    others = maps.others
    base = None if maps.base_color is None else _with_alpha(maps.base_color, others.get("alpha"))
    # Blender takes the normal map from map_Bump, at strength 0 without -bm; the PBR extension calls it norm.
    images = [
        (color, base, ["map_Kd", *["map_d"] * ("alpha" in others)]),
        (normal, maps.normal_map, ["map_Bump -bm 1", "norm"]),
    ]
    for name, channels, key in (("rough_metal", [1], "Pr"), ("rough_metal", [2], "Pm"), ("emission", [0, 1, 2], "Ke")):
        if name in others:
            material.append(" ".join([key, *(f"{value:.4g}" for value in _factors(others[name])[channels])]))
            if len(others[name]) > 1:
                images.append(
                    (library.with_suffix(f".{key}.png"), others[name][..., channels].squeeze(), [f"map_{key}"])
                )
    for file, pixels, keys in images:
        if pixels is not None:
            save(file, [png(pixels)])
            material += [f"{key} {file.name}" for key in keys]
    save(library, ["\n".join([*material, ""]).encode()])

    (uvs, uv_index), (normals, normal_index) = distinct_corners(maps.uvs), distinct_corners(maps.normals)
    triangles = (np.dstack([faces, uv_index, normal_index]) + 1).tolist()
    lines = [f"mtllib {library.name}\n", *vertex_lines(vertices)]
    lines += [f"vt {u:.7f} {1 - v:.7f}\n" for u, v in uvs.tolist()]
    lines += [f"vn {x:.6f} {y:.6f} {z:.6f}\n" for x, y, z in normals.tolist()]
    lines.append(f"usemtl {library.stem}\n")
    for face in _joined(triangles, polygons) if polygons else triangles:
        lines.append(f"f {' '.join(f'{v}/{t}/{n}' for v, t, n in face)}\n")
    save(path, ["".join(lines).encode()])


def _joined(triangles: list[list[list[int]]], polygons: list[list[int]]) -> list[list[list[int]]]:
    """The quads among `polygons`, with their triangles' corners. One that a seam crosses stays two triangles."""
    by_corners = {
        tuple(corner[0] - 1 for corner in face[k:] + face[:k]): face[k:] + face[:k]
        for face in triangles
        for k in range(3)
    }
    joined = []
    for polygon in polygons:
        fan = [by_corners[polygon[0], b, c] for b, c in zip(polygon[1:], polygon[2:], strict=False)]
        whole = len(fan) == 2 and fan[0][::2] == fan[1][:2]
        joined += [fan[0] + fan[1][2:]] if whole else fan
    return joined
