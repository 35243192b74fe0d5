"""Textured meshes out: GLB with a PBR material, OBJ with MTL and PNG, and PLY with vertex colours."""

import hashlib
import io
import json
import os
import re
import struct
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from ..errors import DataError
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


def write_textured(
    path: str | Path, vertices: np.ndarray, faces: np.ndarray, maps: Maps, polygons: list[list[int]] | None = None
) -> None:
    """GLB, OBJ or PLY, by suffix. An OBJ also writes `companions(path)`. `polygons` are as for `write_mesh`."""
    path, vertices, faces = Path(path), np.asarray(vertices, np.float64), np.asarray(faces, np.int64)
    if path.suffix.lower() == ".glb":
        save(path, _glb(path.stem, vertices, faces, maps))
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
    # OBJ and MTL cannot quote a name, so one that readers would cut or take for an option is respelt.
    stem = re.sub(r"^-|[^\w.+-]", "_", path.stem)
    if stem != path.stem:
        stem += "-" + hashlib.sha256(os.fsencode(path.stem)).hexdigest()[:6]
    return [path.with_name(stem + ending) for ending in (".mtl", ".color.png", ".normal.png")]


def _png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _distinct(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[F, 3, C] -> the distinct rows, and [F, 3] indices into them."""
    rows, index = np.unique(corners.reshape(-1, corners.shape[2]) + 0.0, axis=0, return_inverse=True)
    return rows, index.reshape(-1, 3)


def _glb(name: str, vertices: np.ndarray, faces: np.ndarray, maps: Maps) -> list[bytes]:
    """Written here, since trimesh stores no tangents."""
    centre, blobs, views = float32_centre(vertices), list[bytes](), list[dict[str, int]]()

    def view(blob: bytes, **more: int) -> int:
        views.append({"buffer": 0, "byteOffset": sum(map(len, blobs)), "byteLength": len(blob), **more})
        blobs.append(blob + bytes(-len(blob) % 4))
        return len(views) - 1

    rows, index = _distinct(np.dstack([vertices[faces] - centre, maps.normals, maps.tangents, maps.uvs]).astype("<f4"))
    columns = dict(zip(("POSITION", "NORMAL", "TANGENT", "TEXCOORD_0"), np.split(rows, [3, 6, 10], 1), strict=True))
    if maps.normal_map is None:
        del columns["TANGENT"]
    accessors: list[dict[str, Any]] = [
        {
            "bufferView": view(values.tobytes(), target=34962),
            "componentType": 5126,
            "count": len(rows),
            "type": f"VEC{values.shape[1]}",
        }
        for values in columns.values()
    ]
    accessors[0] |= {"min": rows[:, :3].min(0).tolist(), "max": rows[:, :3].max(0).tolist()}
    indices = view(index.astype("<u4").tobytes(), target=34963)
    accessors.append({"bufferView": indices, "componentType": 5125, "count": index.size, "type": "SCALAR"})

    name, images = name.encode(errors="replace").decode(), list[dict[str, Any]]()
    pbr: dict[str, Any] = {"metallicFactor": 0, "roughnessFactor": ROUGHNESS}
    material = {"name": name, "pbrMetallicRoughness": pbr, "doubleSided": _has_border(rows[index, :3])}
    for owner, key, pixels in (
        (pbr, "baseColorTexture", maps.base_color),
        (material, "normalTexture", maps.normal_map),
    ):
        if pixels is not None:
            owner[key] = {"index": len(images)}
            images.append({"name": f"{name} {key}", "bufferView": view(_png(pixels)), "mimeType": "image/png"})
    if maps.base_color is None:
        pbr["baseColorFactor"] = [GREY, GREY, GREY, 1]
    attributes = {key: number for number, key in enumerate(columns)}
    document = {
        "asset": {"version": "2.0", "generator": "Tercet"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": name, "mesh": 0} | ({"translation": centre.tolist()} if centre.any() else {})],
        "meshes": [{"name": name, "primitives": [{"attributes": attributes, "indices": len(columns), "material": 0}]}],
        "materials": [material],
        "textures": [{"source": number, "sampler": 0} for number in range(len(images))],
        "samplers": [{"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071}],  # trilinear, clamped
        "images": images,
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": sum(map(len, blobs))}],
    }
    text, body = json.dumps(document).encode(), b"".join(blobs)
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(body), len(text), b"JSON")
    return [header, text, struct.pack("<I4s", len(body), b"BIN\0"), body]


def _has_border(corners: np.ndarray) -> bool:
    welded = _distinct(corners)[1]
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
            save(file, [_png(pixels)])
            material += [f"{key} {file.name}" for key in keys]
    save(library, ["\n".join([*material, ""]).encode()])

    (uvs, uv_index), (normals, normal_index) = _distinct(maps.uvs), _distinct(maps.normals)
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
