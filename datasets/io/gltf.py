"""glTF 2 and GLB: every mesh of the scene, placed by its node's transform."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from ..errors import DataError
from .geometry import MAX_ELEMENTS, MAX_FILE_BYTES, Geometry, check_count
from .text import clean_text, quote

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6


def read_gltf(data: bytes, folder: Path) -> Geometry:
    try:
        return _Document(data, folder).geometry()
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        # The JSON is free-form: any member may be missing or of the wrong type.
        raise DataError(f"is not valid glTF 2 ({type(error).__name__}: {error}); export it again") from None


class _Document:
    def __init__(self, data: bytes, folder: Path) -> None:
        self.folder, self.embedded = folder, b""
        self.buffers: dict[int, bytes] = {}
        if data[:4] == b"glTF":
            version, total, length = struct.unpack_from("<III", data, 4)
            if version != 2:
                raise DataError(f"is glTF version {version}; export it as glTF 2")
            if max(total, 20 + length) > len(data):
                raise DataError("is shorter than its header declares; it is truncated, so copy or export it again")
            data, self.embedded = data[20 : 20 + length].rstrip(b"\0"), data[28 + length :]
        self.tree = json.loads(clean_text(data))
        for extension in self.tree.get("extensionsRequired", []):
            if "compression" in extension and "texture" not in extension:
                raise DataError(f"is compressed with {quote(extension)}; export it without mesh compression")

    def geometry(self) -> Geometry:
        primitives = [(p, matrix) for mesh, matrix in self.placed_meshes() for p in mesh["primitives"]]
        primitives = [(p, matrix) for p, matrix in primitives if "POSITION" in p["attributes"]]
        surfaces = [(p, matrix) for p, matrix in primitives if p.get("mode", _TRIANGLES) >= _TRIANGLES]
        chosen = surfaces or [(p, matrix) for p, matrix in primitives if p.get("mode") == _POINTS]
        if not chosen:
            raise DataError("its scene has no triangles or points; export it with the object selected")
        used = [index for p, _ in chosen for index in (p["attributes"]["POSITION"], p.get("indices"))]
        if sum(self.tree["accessors"][i]["count"] for i in used if i is not None) > MAX_ELEMENTS:
            raise DataError(f"its scene declares over {MAX_ELEMENTS:,} vertices and indices; split it or export again")
        points, faces, colors, offset = [], [], [], 0
        for primitive, matrix in chosen:
            local = self.accessor(primitive["attributes"]["POSITION"]).astype(np.float64)
            points.append(local @ matrix[:3, :3].T + matrix[:3, 3])
            if "COLOR_0" in primitive["attributes"]:
                colors.append(self.accessor(primitive["attributes"]["COLOR_0"])[:, :3])
            if surfaces:
                triangles = self.triangles(primitive, len(local))
                mirrored = np.linalg.det(matrix[:3, :3]) < 0  # a mirror turns faces inside out
                faces.append(offset + (triangles[:, [0, 2, 1]] if mirrored else triangles))
            offset += len(local)
        geometry = Geometry(np.concatenate(points), np.concatenate(faces) if faces else None)
        if colors and list(map(len, colors)) == list(map(len, points)):
            geometry.colors = np.concatenate(colors).astype(np.float32).clip(0, 1)
        return geometry

    def placed_meshes(self) -> Iterator[tuple[dict, np.ndarray]]:
        nodes = self.tree.get("nodes", [])
        if not nodes:
            yield from ((mesh, np.eye(4)) for mesh in self.tree.get("meshes", []))
            return
        if self.tree.get("scenes"):
            roots = self.tree["scenes"][self.tree.get("scene", 0)].get("nodes", [])
        else:
            roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", [])})
        stack, seen = [(index, np.eye(4)) for index in reversed(roots)], set()
        while stack:
            index, parent = stack.pop()
            if index in seen:
                raise DataError(f"node {index} has two parents or contains itself; export the file again")
            seen.add(index)
            node = nodes[index]
            if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
                raise DataError("uses EXT_mesh_gpu_instancing; export it without GPU instances")
            matrix = parent @ _local_matrix(node)
            if "mesh" in node:
                yield self.tree["meshes"][node["mesh"]], matrix
            stack += [(child, matrix) for child in reversed(node.get("children", []))]

    def triangles(self, primitive: dict, vertices: int) -> np.ndarray:
        order = self.accessor(primitive["indices"]) if "indices" in primitive else np.arange(vertices)
        order = order.reshape(-1).astype(np.int64)
        if len(order) and not 0 <= order.min() <= order.max() < vertices:
            raise DataError("a face uses a vertex that its mesh does not have; export the file again")
        mode, i = primitive.get("mode", _TRIANGLES), np.arange(max(len(order) - 2, 0))
        if mode == _STRIP:
            return order[np.stack([i, i + 1 + i % 2, i + 2 - i % 2], 1)]
        if mode == _FAN:
            return order[np.stack([i + 1, i + 2, 0 * i], 1)]
        return order.reshape(-1, 3)

    def accessor(self, index: int) -> np.ndarray:
        spec = self.tree["accessors"][index]
        dtype, width = np.dtype(_COMPONENTS[spec["componentType"]]), _WIDTHS[spec["type"]]
        if "bufferView" in spec:
            values = self.view(spec, dtype, spec["count"], width)
        else:  # zeros, to be filled by the sparse part; nothing in the file vouches for this count
            check_count(spec["count"], 1, 1 << 24, "values")
            values = np.zeros((spec["count"], width), dtype)
        if sparse := spec.get("sparse"):
            rows = self.view(
                sparse["indices"], np.dtype(_COMPONENTS[sparse["indices"]["componentType"]]), sparse["count"], 1
            )
            values = values.copy()
            values[rows[:, 0]] = self.view(sparse["values"], dtype, sparse["count"], width)
        return np.maximum(values / np.iinfo(dtype).max, -1) if spec.get("normalized") else values

    def view(self, spec: dict, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self.tree["bufferViews"][spec["bufferView"]]
        data = memoryview(self.buffer(view["buffer"]))[view.get("byteOffset", 0) :][: view["byteLength"]]
        data, row = data[spec.get("byteOffset", 0) :], dtype.itemsize * width
        stride = max(view.get("byteStride", 0), row)
        check_count(count, stride, len(data) + stride - row, "values")
        return np.ndarray((count, width), dtype, data, 0, (stride, dtype.itemsize))

    def buffer(self, index: int) -> bytes:
        if index not in self.buffers:
            uri = self.tree["buffers"][index].get("uri")
            if uri is None:
                self.buffers[index] = self.embedded
            elif uri.startswith("data:"):
                self.buffers[index] = base64.b64decode(uri.partition(",")[2])
            else:
                self.buffers[index] = self.sidecar(Path(unquote(uri).replace("\\", "/")))
        return self.buffers[index]

    def sidecar(self, name: Path) -> bytes:
        if name.is_absolute() or ".." in name.parts or ":" in str(name):
            raise DataError(f"its buffer {quote(str(name))} lies outside its folder; export it as one GLB file")
        path = self.folder / name
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"its buffer {quote(str(name))} is missing or too large; copy that file beside it")
        return path.read_bytes()


def _local_matrix(node: dict) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    quaternion = np.array(node.get("rotation", [0, 0, 0, 1]), np.float64)
    x, y, z, w = quaternion / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * np.array(node.get("scale", [1, 1, 1]), float)
    matrix[:3, 3] = node.get("translation", [0, 0, 0])
    return matrix
