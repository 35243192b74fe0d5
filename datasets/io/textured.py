"""Textured meshes out: GLB with a PBR material, OBJ with MTL and PNG, and PLY with vertex colours."""

import hashlib
import io
import json
import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from tercet.common.errors import DataError

from .write import float32_centre, save, vertex_lines, write_mesh

GREY, ROUGHNESS = 0.8, 0.7


class Maps(Protocol):
    """In glTF's conventions."""

    uvs: np.ndarray  # [F, 3, 2]
    normals: np.ndarray  # [F, 3, 3]
    tangents: np.ndarray  # [F, 3, 4]
    base_color: np.ndarray | None  # uint8 [N, N, 3]
    normal_map: np.ndarray | None

    def vertex_colors(self, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray | None: ...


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
    tables: dict[str, list[Any]] = defaultdict(list)
    body = bytearray()

    def add(table: str, entry: dict[str, Any]) -> int:
        tables[table].append(entry)
        return len(tables[table]) - 1

    def view(blob: bytes, **more: int) -> int:
        number = add("bufferViews", {"buffer": 0, "byteOffset": len(body), "byteLength": len(blob), **more})
        body.extend(blob + bytes(-len(blob) % 4))
        return number

    for node in nodes:
        _add_node(node, add, view)
    if "textures" in tables:
        add("samplers", {"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071})  # trilinear, clamped
    add("scenes", {"nodes": list(range(len(nodes)))} | ({"extras": extras} if extras else {}))
    add("buffers", {"byteLength": len(body)})
    text = json.dumps({"asset": {"version": "2.0", "generator": "Tercet"}, "scene": 0, **tables}).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(body), len(text), b"JSON")
    save(path, [header, text, struct.pack("<I4s", len(body), b"BIN\0"), bytes(body)])


def _add_node(node: Node, add: Callable[[str, dict[str, Any]], int], view: Callable[..., int]) -> None:
    """`add` appends to one of glTF's tables and `view` to its buffer; both return the new index."""
    name, maps, centre = node.name.encode(errors="replace").decode(), node.maps, float32_centre(node.vertices)
    columns, images = {"POSITION": node.vertices[node.faces] - centre}, {}
    if maps is not None:
        columns |= {"NORMAL": maps.normals, "TEXCOORD_0": maps.uvs}
        columns |= {} if maps.normal_map is None else {"TANGENT": maps.tangents}
        images = {"baseColorTexture": maps.base_color, "normalTexture": maps.normal_map}
    rows, index = distinct_corners(np.dstack([*columns.values()]).astype("<f4"))
    attributes, ends = {}, np.cumsum([values.shape[2] for values in columns.values()])
    for key, values in zip(columns, np.split(rows, ends[:-1], 1), strict=True):
        accessor = {"componentType": 5126, "count": len(rows), "type": f"VEC{values.shape[1]}"}
        accessor |= {"min": values.min(0).tolist(), "max": values.max(0).tolist()} if key == "POSITION" else {}
        attributes[key] = add("accessors", {"bufferView": view(values.tobytes(), target=34962), **accessor})
    indices = view(index.astype("<u4").tobytes(), target=34963)
    indices = add("accessors", {"bufferView": indices, "componentType": 5125, "count": index.size, "type": "SCALAR"})

    pbr: dict[str, Any] = {"metallicFactor": 0, "roughnessFactor": ROUGHNESS}
    material = {"name": name, "pbrMetallicRoughness": pbr, "doubleSided": _has_border(rows[index, :3])}
    for owner, key in ((pbr, "baseColorTexture"), (material, "normalTexture")):
        if (pixels := images.get(key)) is not None:
            image = add("images", {"name": f"{name} {key}", "bufferView": view(png(pixels)), "mimeType": "image/png"})
            owner[key] = {"index": add("textures", {"source": image, "sampler": 0})}
    if "baseColorTexture" not in pbr:
        pbr["baseColorFactor"] = [GREY, GREY, GREY, 1]
    primitive = {"attributes": attributes, "indices": indices, "material": add("materials", material)}
    entry = {"name": name, "mesh": add("meshes", {"name": name, "primitives": [primitive]})}
    entry |= {"translation": centre.tolist()} if centre.any() else {}
    add("nodes", entry | ({"extras": node.extras} if node.extras else {}))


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
    # Blender takes the normal map from map_Bump, at strength 0 without -bm; the PBR extension calls it norm.
    for file, pixels, keys in (
        (color, maps.base_color, ["map_Kd"]),
        (normal, maps.normal_map, ["map_Bump -bm 1", "norm"]),
    ):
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
