"""An asset as OBJ: an object for each node, in the world's coordinates, and an MTL with its images."""

from pathlib import Path, PureWindowsPath

import numpy as np

from tercet.models.geometry.parts.asset import Asset, Part
from tercet.models.geometry.parts.surface import placed_part
from tercet.models.geometry.texture.colors import to_srgb

from .blueprint import Blueprint, image_file
from .gltf import place_nodes, primitives_of
from .gltf_materials import base_color, mapped, material_specs
from .materials import CLAMP, Texture
from .textured import GREY, png, safe_stem
from .write import save, vertex_lines


def write_obj_asset(path: Path, asset: Asset, library: Path | None, images: bool) -> None:
    blueprint: Blueprint = asset.document
    specs = [*blueprint.tree.get("materials", []), {"name": "default"}]
    names = _distinct([spec.get("name") or f"material{number}" for number, spec in enumerate(specs)])
    mtl = path.with_name(safe_stem((library or path).stem) + ".mtl")
    if library is None:
        writer = _Library(mtl, blueprint, images)
        lines = [
            line for look in sorted({part.look for part in asset.shown}) for line in writer.lines(look, names[look])
        ]
        save(mtl, ["\n".join([*lines, ""]).encode(errors="replace")])

    by_mesh: dict[int, list[Part]] = {}
    for part in asset.shown:
        by_mesh.setdefault(part.mesh, []).append(part)
    objects = [(name, mesh, instance) for name, mesh, instance in _instances(blueprint) if mesh in by_mesh]
    lines = [f"mtllib {mtl.name}\n"]
    counts = np.ones(3, np.int64)  # OBJ counts positions, texture coordinates and normals from 1
    for name, (_, mesh, instance) in zip(_distinct([name for name, _, _ in objects]), objects, strict=True):
        lines += [f"o {name}\n", *_object_lines(by_mesh[mesh], instance, blueprint, names, counts)]
    save(path, ["".join(lines).encode(errors="replace")])


def _distinct(names: list[str]) -> list[str]:
    """On one line each, and none like another."""
    taken: dict[str, None] = {}
    for name in names:
        name = free = " ".join(str(name).replace("\\", "/").split()).replace(" #", " _").lstrip("#") or "unnamed"
        number = 1
        while free in taken:
            free = f"{name}.{number:03}"
            number += 1
        taken[free] = None
    return list(taken)


def _instances(blueprint: Blueprint) -> list[tuple[str, int, int]]:
    """The name, mesh and instance of everything that is shown, in the order of the parts' placements."""
    tree, nodes = blueprint.tree, blueprint.tree["nodes"]
    found = []
    counts = dict.fromkeys(range(len(tree["meshes"])), 0)
    for index in place_nodes(tree, nodes)[1] if blueprint.source else range(len(nodes)):
        if (mesh := nodes[index].get("mesh")) is None:
            continue
        users = primitives_of(blueprint.source, nodes[index], np.eye(4)) if blueprint.source else []
        name = nodes[index].get("name") or tree["meshes"][mesh].get("name") or f"node{index}"
        for _ in range(len(users[0].matrices) if users and not users[0].is_skinned else 1):
            found.append((name, mesh, counts[mesh]))
            counts[mesh] += 1
    return found


def _object_lines(
    parts: list[Part], instance: int, blueprint: Blueprint, names: list[str], counts: np.ndarray
) -> list[str]:
    """Adds what it writes to `counts`."""
    placed = [placed_part(part, instance) for part in parts]
    points = np.concatenate([mesh.vertices for mesh, _ in placed])
    if any("COLOR_0" in own for _, own in placed):
        tints = [own.get("COLOR_0", np.ones_like(mesh.vertices))[:, :3] for mesh, own in placed]
        points = np.hstack([points, to_srgb(np.concatenate(tints)).round(4)])
    places, welded = np.unique(points + 0.0, axis=0, return_inverse=True)
    lines = vertex_lines(places)
    start = 0
    for part, (mesh, own) in zip(parts, placed, strict=True):
        columns = [(counts[0] + welded.ravel()[start : start + len(mesh.vertices)]).tolist(), [""] * len(mesh.vertices)]
        start += len(mesh.vertices)
        if (uvs := _uvs(blueprint, part)) is not None:
            uvs, rows = np.unique(uvs + 0.0, axis=0, return_inverse=True)
            lines += [f"vt {u:.7f} {1 - v:.7f}\n" for u, v in uvs.tolist()]
            columns[1] = (counts[1] + rows.ravel()).tolist()
            counts[1] += len(uvs)
        if "NORMAL" in own:
            normals, rows = np.unique(own["NORMAL"].round(6) + 0.0, axis=0, return_inverse=True)
            lines += [f"vn {x:.6f} {y:.6f} {z:.6f}\n" for x, y, z in normals.tolist()]
            columns.append((counts[2] + rows.ravel()).tolist())
            counts[2] += len(normals)
        corners = ["/".join(map(str, corner)).rstrip("/") for corner in zip(*columns, strict=True)]
        step = 1 if mesh.faces is part.faces else -1  # a mirrored instance is wound the other way
        lines.append(f"usemtl {names[part.look]}\n")
        for ids in part.polygons or part.faces.tolist():
            lines.append(f"f {' '.join(corners[ids[step * k]] for k in range(len(ids)))}\n")
    counts[0] += len(places)
    return lines


def _uvs(blueprint: Blueprint, part: Part) -> np.ndarray | None:
    """OBJ has one set, so it is the base colour's, with its transform applied."""
    spec = material_specs(blueprint.tree)[part.look]
    use = base_color(spec)[1] or spec.get("emissiveTexture") or spec.get("normalTexture") or {}
    _, name, transform = mapped(blueprint.tree, blueprint.images, [1, 1, 1], use)
    return part.attributes[name] @ transform[:2] + transform[2] if name in part.attributes else None


class _Library:
    """Makes the lines of an MTL, and writes each image that they name once."""

    def __init__(self, path: Path, blueprint: Blueprint, images: bool) -> None:
        self.path = path
        self.blueprint = blueprint
        self.images = images
        self.files: dict[tuple, str] = {}

    def lines(self, look: int, name: str) -> list[str]:
        specs = self.blueprint.tree.get("materials", [])
        if look == len(specs):
            return [f"newmtl {name}", f"Kd {GREY} {GREY} {GREY}"]
        spec = specs[look]
        pbr = spec.get("pbrMetallicRoughness", {})
        factor, base = base_color(spec)
        color, glow = (to_srgb(np.array(linear[:3], float)) for linear in (factor, spec.get("emissiveFactor", [0] * 3)))
        roughness, metallic = pbr.get("roughnessFactor", 1), pbr.get("metallicFactor", 1)
        lines = [
            f"newmtl {name}",
            "Kd {:.6g} {:.6g} {:.6g}".format(*color),
            f"Pr {roughness:.6g}",
            f"Pm {metallic:.6g}",
        ]
        lines += self._map(["map_Kd"], base, factors=color)
        if spec.get("alphaMode", "OPAQUE") != "OPAQUE":
            lines += [f"d {factor[3]:.6g}", *self._map(["map_d"], base, channel=3)]
        if glow.any():
            lines += [
                "Ke {:.6g} {:.6g} {:.6g}".format(*glow),
                *self._map(["map_Ke"], spec.get("emissiveTexture"), factors=glow),
            ]
        lines += self._map(["map_Pr"], pbr.get("metallicRoughnessTexture"), 1, np.array([roughness]))
        lines += self._map(["map_Pm"], pbr.get("metallicRoughnessTexture"), 2, np.array([metallic]))
        lines += self._map(["map_Bump -bm 1", "norm"], spec.get("normalTexture"))
        for words, texture in self.blueprint.statements.get(look, [(f"Ns {1000 * (1 - roughness) ** 2:.6g}", None)]):
            if texture is None:
                lines.append(words)
            elif file := self._file(texture, None, np.ones(1)):
                lines.append(f"{words} {file}")
        return lines

    def _map(
        self, keys: list[str], use: dict | None, channel: int | None = None, factors: np.ndarray | None = None
    ) -> list[str]:
        material = mapped(self.blueprint.tree, self.blueprint.images, [1, 1, 1], use or {}).material
        file = material.texture and self._file(material.texture, channel, np.ones(1) if factors is None else factors)
        options = " -clamp on" * (material.wrap == (CLAMP, CLAMP))
        return [f"{key}{options} {file}" for key in keys] if file else []

    def _file(self, texture: Texture, channel: int | None, factors: np.ndarray) -> str | None:
        """A map replaces its material's number in an MTL, so `factors` go into the image."""
        if not self.images or texture.pixels is None or (channel == 3 and texture.alpha is None):
            return None
        is_scaled = not np.allclose(factors, 1)
        if channel == 3:  # programs read it from the image's alpha
            channel = None
        key = id(texture), channel, *(factors.tolist() if is_scaled else ())
        if key not in self.files:
            if channel is None and not is_scaled:
                data, kind = image_file(texture, any_kind=False) or (b"", "")
            else:
                pixels = texture.pixels if channel is None else texture.pixels[..., channel]
                data, kind = png(np.rint(pixels * factors).clip(0, 255).astype(np.uint8)), "png"
            stem = safe_stem(PureWindowsPath(texture.name).stem[:24])
            self.files[key] = f"{self.path.stem[:200]}.{len(self.files)}.{stem}.{kind.replace('jpeg', 'jpg')}"
            save(self.path.with_name(self.files[key]), [data])
        return self.files[key]
