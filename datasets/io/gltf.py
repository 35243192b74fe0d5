"""glTF 2 and GLB: every mesh of the scene where a viewer shows it, before any animation."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError

from .geometry import MAX_ELEMENTS, Geometry
from .gltf_buffers import Document
from .gltf_materials import read_materials
from .materials import Appearance, Material, to_srgb

POINTS, TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
MALFORMED = LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error


def read_gltf(data: bytes, folder: Path, name: str | None = None) -> Geometry:
    """Materials are read only if the file's `name` in its folder is given."""
    try:
        return _read_scene(Document(data, folder), None if name is None else folder / name)
    except DataError:
        raise
    except MALFORMED as error:  # the JSON is free-form: any member may be missing or of the wrong type
        raise DataError(f"is not valid glTF 2 ({type(error).__name__}: {error}); export it again") from None


class Primitive:
    """One primitive of one node's mesh, with all of that node's instances."""

    def __init__(self, document: Document, node: dict, primitive: dict, matrices: np.ndarray) -> None:
        self.document, self.node, self.primitive, self.matrices = document, node, primitive, matrices  # [I, 4, 4]
        self.unpacked: dict[int, np.ndarray] = {}
        self.mode = primitive.get("mode", TRIANGLES)

    def declared_size(self) -> int:
        used = self.primitive["attributes"]["POSITION"], self.primitive.get("indices")
        return len(self.matrices) * sum(self.document.tree["accessors"][i]["count"] for i in used if i is not None)

    def attribute(self, name: str) -> np.ndarray | None:
        index = self.primitive["attributes"].get(name)
        return None if index is None else self.document.accessor(index, self.unpacked.get(index))

    def place(self, world: list[np.ndarray]) -> None:
        """Sets `points` [I, N, 3], `normals` like them or None, and `faces` [I, F, 3] into one instance's points."""
        self.unpacked = self.document.unpacked(self.primitive)
        local = np.array(self.attribute("POSITION"), np.float64) + self.morph()
        if self.is_skinned:  # its joints alone place it
            blended = self.skin(world)
            self.points = (np.einsum("nij,nj->ni", blended[:, :3, :3], local) + blended[:, :3, 3])[None]
            turns = blended[None, :, :3, :3]
            mirrored = np.median(np.linalg.det(blended[:, :3, :3]), keepdims=True) < 0
        else:
            self.points = np.stack([local @ matrix[:3, :3].T + matrix[:3, 3] for matrix in self.matrices])
            turns = self.matrices[:, None, :3, :3]
            mirrored = np.linalg.det(self.matrices[:, :3, :3]) < 0
        self.normals = None
        if (normals := self.attribute("NORMAL")) is not None and normals.shape == local.shape:
            # The cofactors turn a normal as the inverse transpose does, and exist for a flattening matrix too.
            cofactors = np.cross(np.roll(turns, -1, 2), np.roll(turns, -2, 2))
            turned = (cofactors @ normals[..., None])[..., 0] * np.where(mirrored, -1, 1)[:, None, None]
            self.normals = turned / np.linalg.norm(turned, axis=2, keepdims=True).clip(1e-300)
        triangles = np.empty((0, 3), np.int64) if self.mode == POINTS else self.triangles(len(local))
        self.faces = np.where(mirrored[:, None, None], triangles[:, [0, 2, 1]], triangles)  # or it is inside out

    @property
    def is_skinned(self) -> bool:
        return "skin" in self.node and "JOINTS_0" in self.primitive["attributes"]

    def morph(self) -> np.ndarray:
        """[N or 1, 3]: what the morph targets add to the positions at their default weights."""
        weights = self.node.get("weights", self.document.tree["meshes"][self.node["mesh"]].get("weights", []))
        moves = np.zeros((1, 3))
        for weight, target in zip(weights, self.primitive.get("targets", []), strict=False):
            if weight and "POSITION" in target:
                moves = moves + weight * self.document.accessor(target["POSITION"])
        return moves

    def skin(self, world: list[np.ndarray]) -> np.ndarray:
        """Each vertex's matrix [N, 4, 4]."""
        skin, sums, sets = self.document.tree["skins"][self.node["skin"]], np.zeros((1, 4, 4)), 0
        joints = np.array([world[joint] for joint in skin["joints"]])
        if "inverseBindMatrices" in skin:
            inverse_binds = self.document.accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4)
            joints = joints @ inverse_binds[: len(joints)].transpose(0, 2, 1)
        while (chosen := self.attribute(f"JOINTS_{sets}")) is not None:
            for joint, weight in zip(chosen.T, np.transpose(self.attribute(f"WEIGHTS_{sets}")), strict=True):  # type: ignore[arg-type]
                sums = sums + weight[:, None, None] * joints[np.where(weight > 0, joint, 0).astype(np.int64)]
            sets += 1
        total = sums[:, 3:, 3:]  # rounded weights do not add up to 1, and a vertex may have none
        return np.where(total > 0, sums / total, joints[0])

    def triangles(self, vertices: int) -> np.ndarray:
        index = self.primitive.get("indices", -1)
        if index in self.unpacked:
            order, mode = self.unpacked[index], TRIANGLES
        else:
            order, mode = self.document.accessor(index) if index >= 0 else np.arange(vertices), self.mode
        order = np.asarray(order).reshape(-1).astype(np.int64)
        if len(order) and not 0 <= order.min() <= order.max() < vertices:
            raise DataError("a face uses a vertex that its mesh does not have; export the file again")
        i = np.arange(max(len(order) - 2, 0))
        if mode == _STRIP:
            return order[np.stack([i, i + 1 + i % 2, i + 2 - i % 2], 1)]
        return order[np.stack([i + 1, i + 2, 0 * i], 1)] if mode == _FAN else order.reshape(-1, 3)


def _read_scene(document: Document, path: Path | None) -> Geometry:
    nodes = nodes_of(document.tree)
    world, shown = place_nodes(document.tree, nodes)
    parts = [
        part
        for index in shown
        if "mesh" in nodes[index]
        for part in primitives_of(document, nodes[index], world[index])
    ]
    parts = [part for part in parts if part.mode >= TRIANGLES] or [part for part in parts if part.mode == POINTS]
    if not parts:
        raise DataError("its scene has no triangles or points; export it with the object selected")
    if sum(part.declared_size() for part in parts) > MAX_ELEMENTS:
        raise DataError(f"its scene declares over {MAX_ELEMENTS:,} vertices and indices; split it or export again")
    faces, colors, offset = [], [], 0
    for part in parts:
        part.place(world)
        copies, count, _ = part.points.shape
        faces.append((part.faces + offset + count * np.arange(copies)[:, None, None]).reshape(-1, 3))
        own = part.attribute("COLOR_0")
        colors.append(None if own is None or len(own) != count else np.tile(own[:, :3], (copies, 1)))
        offset += copies * count
    geometry = Geometry(np.concatenate([part.points.reshape(-1, 3) for part in parts]), np.concatenate(faces))
    if any(own is not None for own in colors):
        whole = [np.ones((p.points.size // 3, 3)) if c is None else c for p, c in zip(parts, colors, strict=True)]
        geometry.colors = to_srgb(np.concatenate(whole)).astype(np.float32)
    normals = [part.normals.reshape(-1, 3) for part in parts if part.normals is not None]
    if len(normals) == len(parts):
        geometry.normals = np.nan_to_num(np.concatenate(normals).astype(np.float32))
    if path is not None and parts[0].mode != POINTS and document.tree.get("materials"):
        try:
            geometry.appearance = _appearance(document, path, parts)
        except MALFORMED as error:
            geometry.warnings.append(f"its materials are not valid glTF 2 ({error}), so their colour is left out")
        if geometry.appearance is not None and geometry.colors is not None:
            geometry.appearance.tints, geometry.colors = geometry.colors[geometry.faces], None
    return geometry


def _appearance(document: Document, path: Path, parts: list[Primitive]) -> Appearance:
    mapped, owners, uvs = read_materials(document, path), [], []
    materials = [one.material for one in mapped]
    for part in parts:
        owner, faces = part.primitive.get("material", len(mapped) - 1), part.faces.reshape(-1, 3)
        material, attribute, transform = mapped[owner]
        own = part.attribute(attribute)
        if own is None and any(
            layer.texture is not None for layer in material.layers
        ):  # nothing says where the texture goes
            owner = len(materials)
            materials.append(Material(material.color))
        uvs.append(np.zeros((*faces.shape, 2)) if own is None else (own @ transform[:2] + transform[2])[faces])
        owners.append(np.full(len(faces), owner))
    return Appearance(materials, np.concatenate(owners), np.concatenate(uvs).astype(np.float32))


def nodes_of(tree: dict) -> list[dict]:
    """A file without nodes shows each mesh once."""
    return tree.get("nodes") or [{"mesh": mesh} for mesh in range(len(tree.get("meshes", [])))]


def place_nodes(tree: dict, nodes: list[dict]) -> tuple[list[np.ndarray], list[int]]:
    """Each node's matrix in the world, and the scene's visible nodes in order. A joint may lie outside the scene."""
    tops = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", [])})
    scene = tree["scenes"][tree.get("scene", 0)].get("nodes", []) if tree.get("scenes") and tree.get("nodes") else tops
    shown = dict(_descend(nodes, scene))
    others = dict(_descend(nodes, [top for top in tops if top not in shown])) if tree.get("skins") else {}
    hidden = set()
    for index in shown:  # parents come first, and hide their children too
        if index in hidden or not nodes[index].get("extensions", {}).get("KHR_node_visibility", {}).get(
            "visible", True
        ):
            hidden |= {index, *nodes[index].get("children", [])}
    return [shown.get(index, others.get(index, np.eye(4))) for index in range(len(nodes))], [
        index for index in shown if index not in hidden
    ]


def _descend(nodes: list[dict], roots: list[int]) -> Iterator[tuple[int, np.ndarray]]:
    stack, seen = [(index, np.eye(4)) for index in reversed(roots)], set()
    while stack:
        index, parent = stack.pop()
        if index in seen:
            raise DataError(f"node {index} has two parents or contains itself; export the file again")
        seen.add(index)
        yield index, (matrix := parent @ _local_matrix(nodes[index]))
        stack += [(child, matrix) for child in reversed(nodes[index].get("children", []))]


def primitives_of(document: Document, node: dict, matrix: np.ndarray) -> list[Primitive]:
    matrices = matrix[None]
    if instances := node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes"):
        names = [name for name in ("TRANSLATION", "ROTATION", "SCALE") if name in instances]
        if not all("bufferView" in document.tree["accessors"][instances[name]] for name in names):
            raise DataError("its instances have no data; export the file again")
        rows = zip(*(document.accessor(instances[name]) for name in names), strict=True)
        placed = [matrix @ _local_matrix(dict(zip(map(str.lower, names), row, strict=True))) for row in rows]
        matrices = np.array(placed or matrices)
    primitives = document.tree["meshes"][node["mesh"]]["primitives"]
    return [Primitive(document, node, one, matrices) for one in primitives if "POSITION" in one["attributes"]]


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
