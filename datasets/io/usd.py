"""USD and USDZ, through usd-core: the visible meshes where the stage places them, with their preview surfaces."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tercet.common.errors import DataError

from .geometry import Authoring, Geometry, Group
from .materials import MAX_SIDECAR_BYTES, Appearance, Map, Material, Texture, open_texture, read_sidecar, to_srgb
from .polygons import triangle_corners

SUFFIXES = (".usdz", ".usd", ".usda", ".usdc")
# A preview surface's inputs, and a texture's outputs.
_INPUTS = {"opacity": "alpha", "opacityThreshold": "cutoff"} | {
    name: name for name in ("roughness", "metallic", "occlusion", "normal")
}
_CHANNELS = {"g": 1, "b": 2, "a": 3}


class _Part(NamedTuple):
    points: np.ndarray  # [N, 3]
    faces: np.ndarray  # [F, 3]
    materials: list[Material]
    face_materials: np.ndarray  # [F]
    uvs: np.ndarray  # [F, 3, 2]
    tints: np.ndarray  # [F, 3, 3]
    normals: np.ndarray | None  # [F, 3, 3]
    polygon_sizes: np.ndarray


def read_usd(path: Path, materials: bool) -> Geometry:
    try:
        from pxr import Tf, Usd, UsdGeom
    except ImportError:
        raise DataError("USD and USDZ files need usd-core: pip install usd-core") from None
    try:
        stage = Usd.Stage.Open(str(path))
    except Tf.ErrorException:
        raise DataError("cannot be read as USD; copy or export it again") from None
    for layer in stage.GetUsedLayers():
        if layer.realPath and not Path(layer.realPath).resolve().is_relative_to(path.resolve().parent):
            raise DataError(f"refers to {layer.realPath}, outside its folder; export it as one USDZ file")

    time = Usd.TimeCode.EarliestTime()
    parts = []
    prims = []
    unread = set()
    for prim in stage.Traverse(Usd.TraverseInstanceProxies()):
        shape = UsdGeom.Imageable(prim)
        if not shape or shape.ComputeVisibility(time) == "invisible" or shape.ComputePurpose() in ("guide", "proxy"):
            continue
        if prim.IsA(UsdGeom.Mesh):
            parts.append(_read_mesh(UsdGeom.Mesh(prim), time, path if materials else None))
            prims.append(prim)
        elif prim.IsA(UsdGeom.Gprim) or prim.IsA(UsdGeom.PointInstancer):
            unread.add(str(prim.GetTypeName()))
    if not any(len(part.faces) for part in parts):
        raise DataError("has no visible mesh; convert its shapes to meshes, and export it again")

    first_points = np.cumsum([0, *(len(part.points) for part in parts)])
    first_materials = np.cumsum([0, *(len(part.materials) for part in parts)])
    geometry = Geometry(
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.faces + first for part, first in zip(parts, first_points, strict=False)]),
    )
    if unread:
        geometry.warnings.append(f"its {' and '.join(sorted(unread))} prims are left out; convert them to meshes")
    tints = np.concatenate([part.tints for part in parts]).astype(np.float32)
    geometry.appearance = Appearance(
        [material for part in parts for material in part.materials],
        np.concatenate([part.face_materials + first for part, first in zip(parts, first_materials, strict=False)]),
        np.concatenate([part.uvs for part in parts]).astype(np.float32),
        tints if (tints < 1).any() else None,
    )
    geometry.polygon_sizes = np.concatenate([part.polygon_sizes for part in parts])
    groups, numbers = _hierarchy(prims, time)
    face_groups = np.repeat(numbers, [len(part.faces) for part in parts])
    geometry.authoring = Authoring(groups, face_groups, appearance=geometry.appearance)
    if len(normals := [part.normals for part in parts if part.normals is not None]) == len(parts):
        geometry.authoring.normals = np.concatenate(normals)
    return geometry


def _hierarchy(prims: list[Any], time: Any) -> tuple[list[Group], list[int]]:
    """The prims and their ancestors, and where each prim stands among those."""
    from pxr import UsdGeom

    matrices = UsdGeom.XformCache(time)
    groups: list[Group] = []
    numbers: dict[Any, int] = {}
    for prim in prims:
        for step in prim.GetPath().GetPrefixes():
            if step not in numbers:
                matrix = np.array(matrices.GetLocalToWorldTransform(prim.GetStage().GetPrimAtPath(step))).T
                numbers[step] = len(groups)
                groups.append(Group(step.name, numbers.get(step.GetParentPath(), -1), matrix))
    return groups, [numbers[prim.GetPath()] for prim in prims]


def _read_mesh(mesh: Any, time: Any, path: Path | None) -> _Part:
    """Materials are read only if the file's `path` is given."""
    from pxr import UsdGeom, UsdShade

    matrix = np.array(mesh.ComputeLocalToWorldTransform(time))
    points = np.array(mesh.GetPointsAttr().Get(time) or [], float).reshape(-1, 3) @ matrix[:3, :3] + matrix[3, :3]
    corners = np.array(mesh.GetFaceVertexIndicesAttr().Get(time) or [], np.int64)
    counts = np.array(mesh.GetFaceVertexCountsAttr().Get(time) or [], np.int64)
    if not UsdGeom.Mesh.ValidateTopology(corners.tolist(), counts.tolist(), len(points))[0]:
        raise DataError(f"the faces of {mesh.GetPath()} do not fit its points; export it again")
    slots = triangle_corners(points, corners, counts)  # [F, 3] into `corners`
    if (mesh.GetOrientationAttr().Get() == "leftHanded") != (np.linalg.det(matrix[:3, :3]) < 0):
        slots = slots[:, ::-1]
    polygons = np.repeat(np.arange(len(counts)), counts)[slots]

    def at_corners(name: str, width: int) -> np.ndarray | None:
        """A primvar, as [F, 3, width]."""
        primvar = UsdGeom.PrimvarsAPI(mesh).FindPrimvarWithInheritance(name)
        return spread(primvar.ComputeFlattened(time), primvar.GetInterpolation(), width) if primvar else None

    def spread(values: Any, interpolation: str, width: int) -> np.ndarray | None:
        if not values:
            return None
        table = np.array(values, float).reshape(len(values), -1)
        by_interpolation = {"constant": 0 * slots, "uniform": polygons, "faceVarying": slots}
        rows = by_interpolation.get(interpolation, corners[slots])
        return table[rows, :width] if rows.max(initial=0) < len(table) and table.shape[1] >= width else None

    materials: list[Material] = []
    owners = np.zeros(len(slots), np.int64)
    uvs = np.zeros((len(slots), 3, 2))
    tints = np.ones((len(slots), 3, 3))
    for subset in [mesh, *UsdShade.MaterialBindingAPI(mesh).GetMaterialBindSubsets()]:
        own = slice(None) if subset is mesh else np.isin(polygons[:, 0], subset.GetIndicesAttr().Get(time) or [])
        material, uv_name = (None, "") if path is None else _preview_surface(subset.GetPrim(), path)
        coordinates = at_corners(uv_name, 2) if uv_name else None
        if coordinates is not None:
            uvs[own] = coordinates[own] * (1, -1) + (0, 1)
        elif uv_name:
            material = None  # nothing says where its texture goes
        display = at_corners("displayColor", 3) if material is None else None
        tints[own] = 1 if display is None else to_srgb(display[own])
        owners[own] = len(materials)
        materials.append(material or Material())
    normals = at_corners("normals", 3)
    if normals is None:
        normals = spread(mesh.GetNormalsAttr().Get(time), mesh.GetNormalsInterpolation(), 3)
    if normals is not None:
        normals = normals @ np.linalg.pinv(matrix[:3, :3]).T
    return _Part(points, corners[slots], materials, owners, uvs, tints, normals, counts)


def _preview_surface(prim: Any, path: Path) -> tuple[Material | None, str]:
    """The bound material, and the primvar of its texture coordinates if it has an image."""
    from pxr import UsdShade

    bound = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0]
    surface = bound.ComputeSurfaceSource()[0] if bound else None
    if not surface:
        return None, ""
    textures: dict[str, Texture] = {}
    uv_names = []

    def read(name: str) -> Any:
        """An input's value, or its Map, or None."""
        source = _source(surface, name)
        if source is None or UsdShade.Input.IsInput(source):
            return source and source.Get()
        node = UsdShade.Shader(source.GetPrim())
        if (file := _source(node, "file")) is None or not file.Get():
            return None
        reader = _source(node, "st")
        uv_name = None if reader is None else _source(UsdShade.Shader(reader.GetPrim()), "varname")
        uv_names.append("st" if uv_name is None else str(uv_name.Get()))
        texture = textures.setdefault(file.Get().path, open_texture(file.Get().path, partial(_asset_bytes, path)))
        return Map(texture, _CHANNELS.get(source.GetBaseName(), 0))

    def colored(value: Any) -> Material:
        if isinstance(value, Map):
            return Material(texture=value.texture)
        return Material(tuple(to_srgb(np.array(value, float)).tolist()))

    if (diffuse := read("diffuseColor")) is None:
        return None, ""
    material = colored(diffuse)
    material.name = bound.GetPrim().GetName()
    if (glow := read("emissiveColor")) is not None and any(glow):
        material.emission = colored(glow)
    for key, name in _INPUTS.items():
        value = read(key)
        if isinstance(value, Map):
            material.maps[name] = value
        elif isinstance(value, float):
            material.numbers[name] = value
    return material, uv_names[0] if uv_names else ""


def _source(shader: Any, name: str) -> Any:
    """The attribute that an input gets its value from, through any connections."""
    socket = shader.GetInput(name)
    return next(iter(socket.GetValueProducingAttributes()), None) if socket else None


def _asset_bytes(path: Path, name: str) -> bytes:
    if not zipfile.is_zipfile(path):
        return read_sidecar(path, name)[1]
    try:
        with zipfile.ZipFile(path) as package:
            for member in package.infolist():
                is_named = f"/{member.filename}".endswith(f"/{name.removeprefix('./')}")
                if is_named and member.file_size <= MAX_SIDECAR_BYTES:
                    return package.read(member)
    except zipfile.BadZipFile:
        raise DataError("is damaged; copy or export the model again") from None
    raise DataError("is not in the package; export the model again")
