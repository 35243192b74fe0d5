"""The container of a GLB file that is being written: glTF's JSON, and one buffer."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from .write import save

VERTICES, INDICES = 34962, 34963  # what a view holds
_COMPONENTS = {"uint16": 5123, "uint32": 5125, "float32": 5126}
_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


class Glb:
    """Each `add_` returns the index of what it added."""

    def __init__(self, tree: dict[str, Any] | None = None) -> None:
        self.tree = tree or {}
        self.body = bytearray()

    def add(self, table: str, entry: dict[str, Any]) -> int:
        self.tree.setdefault(table, []).append(entry)
        return len(self.tree[table]) - 1

    def add_view(self, blob: bytes, target: int | None = None) -> int:
        entry = {"buffer": 0, "byteOffset": len(self.body), "byteLength": len(blob)}
        self.body.extend(blob + bytes(-len(blob) % 4))
        return self.add("bufferViews", entry | ({"target": target} if target else {}))

    def add_accessor(self, values: np.ndarray, target: int | None = None, with_bounds: bool = False) -> int:
        """`values` [N, C] are float32, uint16 or uint32."""
        entry = {"componentType": _COMPONENTS[values.dtype.name], "count": len(values), "type": _TYPES[values.shape[1]]}
        if with_bounds:
            entry |= {"min": values.min(0).tolist(), "max": values.max(0).tolist()}
        return self.add("accessors", {"bufferView": self.add_view(values.tobytes(), target), **entry})

    def add_faces(self, faces: np.ndarray) -> int:
        kind = np.uint16 if faces.max() < 2**16 - 1 else np.uint32
        return self.add_accessor(faces.reshape(-1, 1).astype(kind), INDICES)

    def save(self, path: Path) -> None:
        about = self.tree.get("asset", {}) | {"version": "2.0", "generator": "Tercet"}
        tree = {name: entry for name, entry in self.tree.items() if entry != []}
        text = json.dumps(tree | {"asset": about, "buffers": [{"byteLength": len(self.body)}]}).encode()
        text += b" " * (-len(text) % 4)
        header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(self.body), len(text), b"JSON")
        save(path, [header, text, struct.pack("<I4s", len(self.body), b"BIN\0"), bytes(self.body)])
