"""A mesh file as its author built it: objects, hierarchy, UVs and materials."""

import logging
from pathlib import Path

import numpy as np

from tercet.common.errors import reading
from tercet.models.geometry.parts.asset import POSE, Asset, Part
from tercet.models.geometry.texture.colors import to_linear
from tercet.models.geometry.texture.shading import units

from .blueprint import Blueprint, image_file
from .geometry import Authoring, Geometry, Group
from .gltf import MALFORMED, TRIANGLES, Primitive, nodes_of, place_nodes, primitives_of
from .gltf_buffers import Document
from .gltf_materials import read_images
from .materials import Appearance, Material
from .pbr import add_material

log = logging.getLogger("tercet")


def read_asset(path: str | Path, geometry: Geometry) -> Asset | None:
    """`geometry` is what `read_geometry` made of the file. None for a cloud, and for one mesh without a material."""
    path = Path(path)
    if geometry.faces is None:
        return None
    with reading(path), np.errstate(all="ignore"):
        if path.suffix.lower() in (".gltf", ".glb"):
            try:
                asset = _from_gltf(Document(path.read_bytes(), path.parent), path)
            except MALFORMED as error:
                log.warning(f"{path}: its parts and materials are not valid glTF 2 ({error}), so they are not kept")
                return None
        else:
            asset = _from_geometry(geometry, path.stem)
    blueprint = asset.document
    problems = [image.problem for image in blueprint.images if image.problem and not image_file(image, any_kind=True)]
    for problem in dict.fromkeys(problems + blueprint.missing):
        if problem not in geometry.warnings:
            log.warning(f"{path}: {problem}")
    is_plain = not blueprint.tree.get("materials") and not asset.unbaked and not asset.has_several_parts
    return None if is_plain else asset


def polygons_of(faces: np.ndarray, sizes: np.ndarray | None) -> list[list[int]] | None:
    """The polygons of `sizes` corners that `faces` were cut from; None if all are triangles."""
    if sizes is None or (sizes <= 3).all():
        return None
    return _joined(faces, _polygon_numbers(sizes))


def _polygon_numbers(sizes: np.ndarray) -> np.ndarray:
    return np.arange(len(sizes)).repeat(np.maximum(sizes - 2, 0))


def _joined(faces: np.ndarray, numbers: np.ndarray) -> list[list[int]]:
    """Each fan of triangles with one of the `numbers` [F] as a polygon."""
    goes_on = (numbers[1:] == numbers[:-1]) & (faces[1:, :2] == faces[:-1, ::2]).all(1)
    polygons: list[list[int]] = []
    for face, continues in zip(faces.tolist(), [False, *goes_on.tolist()], strict=True):
        if continues:
            polygons[-1].append(face[2])
        else:
            polygons.append(face)
    return polygons


def _from_gltf(document: Document, path: Path) -> Asset:
    tree = document.tree
    tree["nodes"] = nodes = nodes_of(tree)
    world, shown = place_nodes(tree, nodes)
    users: dict[int, list[Primitive]] = {}
    for index in shown:
        for user in primitives_of(document, nodes[index], world[index]) if "mesh" in nodes[index] else ():
            users.setdefault(id(user.primitive), []).append(user)
    parts = []
    slots = []
    for number, mesh in enumerate(tree["meshes"]):
        for slot, spec in enumerate(mesh["primitives"]):
            if "POSITION" in spec["attributes"] and spec.get("mode", TRIANGLES) >= TRIANGLES:
                unseen = Primitive(document, {"mesh": number}, spec, np.zeros((0, 4, 4)))
                parts.append(_gltf_part(users.get(id(spec), [unseen]), world))
                slots.append(slot)
    return Blueprint(tree, read_images(document, path), slots, document).asset(parts)


def _gltf_part(users: list[Primitive], world: list[np.ndarray]) -> Part:
    """`users` are one primitive, as each node that shows it has it."""
    first = users[0]
    document, spec = first.document, first.primitive
    first.unpacked = document.unpacked(spec)
    attributes = {name: np.asarray(first.attribute(name)) for name in spec["attributes"]}
    for number, target in enumerate(spec.get("targets", [])):
        attributes |= {f"{name}:{number}": document.accessor(index) for name, index in target.items()}
    count = len(attributes["POSITION"])
    if any(len(values) != count for values in attributes.values()):
        raise ValueError("the attributes of a primitive differ in length")
    attributes = {
        name: np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0) for name, values in attributes.items()
    }

    moves = first.morph()
    if first.is_skinned or moves.any():
        pose = np.tile(np.eye(4), (count, 1, 1))
        pose[:, :3, 3] = moves
        pose = first.skin(world) @ pose if first.is_skinned else pose
        attributes[POSE] = (pose - np.eye(4)).reshape(-1, 16)
    placements = np.concatenate([np.eye(4)[None] if user.is_skinned else user.matrices for user in users])
    materials = len(document.tree.get("materials", []))
    look = range(materials)[spec["material"]] if "material" in spec else materials
    return Part(first.node["mesh"], look, first.triangles(count), attributes, placements)


def _from_geometry(geometry: Geometry, stem: str) -> Asset:
    faces = np.asarray(geometry.faces)
    authoring = geometry.authoring or Authoring([Group(stem)], np.zeros(len(faces), np.int64))
    appearance = geometry.appearance or authoring.appearance
    appearance = appearance or Appearance([Material()], np.zeros(len(faces), np.int64), np.zeros((len(faces), 3, 2)))
    corners = {
        "NORMAL": authoring.normals,
        "TEXCOORD_0": np.nan_to_num(appearance.uvs) if appearance.uvs.any() else None,
    }
    has_vertex_colors = geometry.appearance is None and geometry.colors is not None
    tints = np.asarray(geometry.colors)[faces] if has_vertex_colors else appearance.tints
    corners["COLOR_0"] = None if tints is None else to_linear(tints)
    sizes = geometry.polygon_sizes
    polygons = None if sizes is None or (sizes <= 3).all() else _polygon_numbers(sizes)

    blueprint = Blueprint({"meshes": []}, [], [])
    matrices = _add_nodes(blueprint.tree, authoring.groups, geometry.points)
    looks = {}
    for owner in np.unique(appearance.face_materials).tolist():
        material = appearance.materials[owner]
        if material != Material():
            looks[owner] = add_material(blueprint, material, is_white=has_vertex_colors)
    parts = []
    keys = authoring.face_groups * len(appearance.materials) + appearance.face_materials
    order = np.argsort(keys, kind="stable")
    used, starts = np.unique(keys[order], return_index=True)
    for key, rows in zip(used.tolist(), np.split(order, starts[1:]), strict=True):
        group, owner = divmod(key, len(appearance.materials))
        node = blueprint.tree["nodes"][group]
        if "mesh" not in node:
            node["mesh"] = len(blueprint.tree["meshes"])
            blueprint.tree["meshes"].append({"name": node["name"], "primitives": []})
        primitives = blueprint.tree["meshes"][node["mesh"]]["primitives"]
        blueprint.slots.append(len(primitives))
        primitives.append({"material": looks[owner]} if owner in looks else {})
        own = {name: values[rows] for name, values in corners.items() if values is not None}
        indexed, attributes = _indexed(geometry.points, faces[rows], own, matrices[group])
        part = Part(
            node["mesh"],
            looks.get(owner, len(blueprint.tree.get("materials", []))),
            indexed,
            attributes,
            matrices[group][None],
        )
        part.polygons = None if polygons is None else _joined(indexed, polygons[rows])
        parts.append(part)
    asset = blueprint.asset(parts)
    tiled = {appearance.materials[owner].tile_of for owner in looks}
    asset.is_tiled = len(blueprint.tree["meshes"]) == 1 and len(tiled) == 1 and None not in tiled
    return asset


def _add_nodes(tree: dict, groups: list[Group], points: np.ndarray) -> list[np.ndarray]:
    """Returns each node's matrix in the world. Survey coordinates go into those, since glTF's vertices are float32."""
    middle = (points.min(0) + points.max(0)) / 2
    is_far = np.abs(middle).max() > 100 * np.ptp(points, axis=0).max()
    tree["nodes"] = [{"name": group.name} for group in groups]
    matrices: list[np.ndarray] = []
    for number, group in enumerate(groups):
        above = np.eye(4) if group.parent < 0 else matrices[group.parent]
        local = np.linalg.solve(above, group.matrix)
        lengths = np.linalg.norm(local[:3, :3], axis=0)
        axes = local[:3, :3] / lengths.clip(1e-300)
        if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-6):  # glTF has no shear, so it goes into the vertices
            local[:3, :3] = np.eye(3)
        if is_far and group.parent < 0 and not local[:3, 3].any():
            local[:3, 3] = middle
        matrices.append(above @ local)
        if not np.allclose(local, np.eye(4), atol=1e-12, rtol=0):
            tree["nodes"][number]["matrix"] = local.T.ravel().tolist()
        if group.parent >= 0:
            tree["nodes"][group.parent].setdefault("children", []).append(number)
    return matrices


def _indexed(
    points: np.ndarray, faces: np.ndarray, corners: dict[str, np.ndarray], matrix: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Faces and vertex attributes, before `matrix`, for `faces` in the world with these values [F, 3, C]."""
    keys = np.dstack([faces, *corners.values()]).reshape(faces.size, -1) + 0.0
    _, firsts, indexed = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    attributes = {"POSITION": np.linalg.solve(matrix[:3, :3], (points[faces.ravel()[firsts]] - matrix[:3, 3]).T).T}
    attributes |= {name: values.reshape(faces.size, -1)[firsts].astype(np.float64) for name, values in corners.items()}
    if "NORMAL" in attributes:
        attributes["NORMAL"] = units(attributes["NORMAL"] @ matrix[:3, :3])
        if not attributes["NORMAL"].any(1).all():
            del attributes["NORMAL"]
    indexed = indexed.reshape(-1, 3)
    return (indexed if np.linalg.det(matrix[:3, :3]) > 0 else indexed[:, [0, 2, 1]]), attributes
