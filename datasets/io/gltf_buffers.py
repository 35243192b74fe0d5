"""The container of a glTF 2 or GLB file: its JSON tree, its buffers, and the arrays in them."""

import base64
import json
import struct
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from tercet.common.errors import DataError

from .draco import decode_draco
from .geometry import MAX_FILE_BYTES, check_count
from .meshopt import EXTENSIONS as MESHOPT
from .meshopt import decode_meshopt
from .text import clean_text, quote

DRACO = "KHR_draco_mesh_compression"
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_VERSION_1 = "is glTF 1, an older format; convert it to glTF 2, for example with `npx gltf-pipeline -i FILE -o new.glb`"


class Document:
    def __init__(self, data: bytes, folder: Path) -> None:
        self.folder, self.embedded = folder, b""
        self.buffers: dict[int, bytes] = {}
        self.decoded_views: dict[int, bytes] = {}
        if data[:4] == b"glTF":
            version, total, length = struct.unpack_from("<III", data, 4)
            if version != 2:
                raise DataError(_VERSION_1 if version == 1 else f"is glTF version {version}; export it as glTF 2")
            if max(total, 20 + length) > len(data):
                raise DataError("is shorter than its header declares; it is truncated, so copy or export it again")
            data, self.embedded = data[20 : 20 + length].rstrip(b"\0"), data[28 + length :]
        self.tree = json.loads(clean_text(data))
        if isinstance(self.tree.get("meshes"), dict):  # version 1 names its parts, and need not state its version
            raise DataError(_VERSION_1)
        for extension in self.tree.get("extensionsRequired", []):
            if "compression" in extension and "texture" not in extension and extension not in (DRACO, *MESHOPT):
                raise DataError(f"is compressed with {quote(extension)}; export it without mesh compression")

    def unpacked(self, primitive: dict) -> dict[int, np.ndarray]:
        """By accessor, the arrays that a primitive holds in Draco's form, unless it has a plain copy too."""
        packed, attributes = primitive.get("extensions", {}).get(DRACO), primitive["attributes"]
        if packed is None or "bufferView" in self.tree["accessors"][attributes["POSITION"]]:
            return {}
        decoded = decode_draco(bytes(self.view_bytes(packed["bufferView"])))
        by_id = {attribute["unique_id"]: attribute["data"] for attribute in decoded.attributes}
        arrays = {attributes[name]: by_id[number] for name, number in packed["attributes"].items()}
        return arrays | ({primitive.get("indices", -1): decoded.faces} if hasattr(decoded, "faces") else {})

    def accessor(self, index: int, unpacked: np.ndarray | None = None) -> np.ndarray:
        spec = self.tree["accessors"][index]
        dtype, width = np.dtype(_COMPONENTS[spec["componentType"]]), _WIDTHS[spec["type"]]
        if unpacked is not None:
            values = np.asarray(unpacked).reshape(-1, width)
        elif "bufferView" in spec:
            values = self._values(spec, dtype, spec["count"], width)
        else:  # zeros, to be filled by the sparse part; nothing in the file vouches for this count
            check_count(spec["count"], 1, 1 << 24, "values")
            values = np.zeros((spec["count"], width), dtype)
        if sparse := spec.get("sparse"):
            index_type = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            rows, values = self._values(sparse["indices"], index_type, sparse["count"], 1), values.copy()
            values[rows[:, 0]] = self._values(sparse["values"], dtype, sparse["count"], width)
        scaled = spec.get("normalized") and values.dtype.kind != "f"
        return np.maximum(values / np.iinfo(dtype).max, -1) if scaled else values

    def view_bytes(self, index: int) -> memoryview:
        view = self.tree["bufferViews"][index]
        packed = next((view["extensions"][name] for name in MESHOPT if name in view.get("extensions", {})), None)
        if packed is None or not set(MESHOPT) & set(self.tree.get("extensionsRequired", [])):  # it has a plain copy
            return self._stored_bytes(view)
        if index not in self.decoded_views:
            self.decoded_views[index] = decode_meshopt(bytes(self._stored_bytes(packed)), packed)
        return memoryview(self.decoded_views[index])

    def _stored_bytes(self, view: dict) -> memoryview:
        return memoryview(self._buffer(view["buffer"]))[view.get("byteOffset", 0) :][: view["byteLength"]]

    def _values(self, spec: dict, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        data, row = self.view_bytes(spec["bufferView"])[spec.get("byteOffset", 0) :], dtype.itemsize * width
        stride = max(self.tree["bufferViews"][spec["bufferView"]].get("byteStride", 0), row)
        check_count(count, stride, len(data) + stride - row, "values")
        return np.ndarray((count, width), dtype, data, 0, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> bytes:
        if index not in self.buffers:
            uri = self.tree["buffers"][index].get("uri")
            if uri is None:
                self.buffers[index] = self.embedded
            elif uri.startswith("data:"):
                self.buffers[index] = base64.b64decode(uri.partition(",")[2])
            else:
                self.buffers[index] = self._sidecar(Path(unquote(uri).replace("\\", "/")))
        return self.buffers[index]

    def _sidecar(self, name: Path) -> bytes:
        if name.is_absolute() or ".." in name.parts or ":" in str(name):
            raise DataError(f"its buffer {quote(str(name))} lies outside its folder; export it as one GLB file")
        path = self.folder / name
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"its buffer {quote(str(name))} is missing or too large; copy that file beside it")
        return path.read_bytes()
