"""An asset as one mesh in the world, and what its materials show at places on it."""

from collections.abc import Iterator

import numpy as np

from tercet.models.geometry.raster import interpolate
from tercet.models.geometry.texture.colors import to_srgb
from tercet.models.geometry.texture.shading import dots, from_tangent_space, units
from tercet.models.geometry.triangles import Mesh, face_normals, joined

from .asset import PLAIN, Asset, Look, Part, turned


def _is_mirrored(part: Part, instance: int) -> bool:
    return bool(np.median(np.linalg.det(part.matrices(instance)[:, :3, :3])) < 0)


def placed_part(part: Part, instance: int) -> tuple[Mesh, dict[str, np.ndarray]]:
    """One instance in the world, wound as a viewer shows it, and its attributes there."""
    turns = part.matrices(instance)[:, :3, :3]
    handedness = -1.0 if _is_mirrored(part, instance) else 1.0
    attributes = dict(part.attributes)
    if "NORMAL" in attributes:
        # The cofactors turn a normal as the inverse transpose does, and exist for a flattening matrix too.
        cofactors = np.cross(np.roll(turns, -1, 1), np.roll(turns, -2, 1))
        attributes["NORMAL"] = units(turned(attributes["NORMAL"], handedness * cofactors))
    if "TANGENT" in attributes:
        along, signs = np.split(attributes["TANGENT"], [3], axis=1)
        attributes["TANGENT"] = np.hstack([units(turned(along, turns)), handedness * signs])
    return Mesh(part.placed(instance), part.faces if handedness > 0 else part.faces[:, [0, 2, 1]]), attributes


class Surface:
    """Faces come part by part, and within a part instance by instance. Places are faces [N] and weights [N, 3]."""

    def __init__(self, asset: Asset) -> None:
        self.looks = asset.looks
        self.channels = asset.channels
        self.is_several = asset.has_several_parts
        self.has_color = any(not self.looks[part.look].is_white or "COLOR_0" in part.attributes for part in asset.shown)
        instances = [(part, number) for part in asset.shown for number in range(len(part.placements))]
        meshes, self._attributes = zip(*(placed_part(*instance) for instance in instances), strict=True)
        self.mesh = joined(list(meshes))
        self.face_looks = np.repeat([part.look for part, _ in instances], [len(mesh.faces) for mesh in meshes])
        self.clear = np.array(["alpha" in look.layers for look in self.looks])[self.face_looks]  # [F]
        self._instances = instances
        self._joined: dict[str, np.ndarray | None] = {}

    @property
    def polygons(self) -> list[list[int]]:
        """The same faces, with the quads that the parts have."""
        polygons = []
        start = 0
        for part, instance in self._instances:
            step = -1 if _is_mirrored(part, instance) else 1
            polygons += [
                [start + ids[step * k] for k in range(len(ids))] for ids in part.polygons or part.faces.tolist()
            ]
            start += len(part.attributes["POSITION"])
        return polygons

    def channel_at(
        self, name: str, faces: np.ndarray, weights: np.ndarray, shift: np.ndarray | None = None
    ) -> np.ndarray:
        """[N, C]. `shift` [N, 2] is added to the texture coordinates."""
        values = np.tile(PLAIN[name], (len(faces), 1))
        for look, rows in self._by_look(faces) if name in self.channels else ():
            if (layer := look.layers.get(name)) is not None:
                uvs = self.attribute_at(layer.uv, faces[rows], weights[rows]) if layer.uv else None
                uvs = np.zeros((len(rows), 2)) if uvs is None else uvs
                values[rows] = layer.sample(uvs if shift is None else uvs + shift[rows])
        if name in ("color", "alpha") and (tints := self.attribute_at("COLOR_0", faces, weights)) is not None:
            values *= to_srgb(tints[:, :3]) if name == "color" else np.where(self.clear[faces], tints[:, 3], 1)[:, None]
        return values

    def color_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[N, 3]: the brighter of base colour and emission, as exporters put a scan's picture into both."""
        colors = self.channel_at("color", faces, weights)
        if "emission" in self.channels:
            colors = np.maximum(colors, self.channel_at("emission", faces, weights))
        return colors

    def alpha_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[N]"""
        return self.channel_at("alpha", faces, weights)[:, 0]

    def normal_at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Unit [N, 3], as a renderer would shade them."""
        normals = units(face_normals(Mesh(self.mesh.vertices, self.mesh.faces[faces])))
        if (own := self.attribute_at("NORMAL", faces, weights)) is not None:
            normals = np.where(own.any(1, keepdims=True), units(own), normals)
        for look, rows in self._by_look(faces) if "normal" in self.channels else ():
            if "normal" in look.layers:
                tangents = self._tangents(look.layers["normal"].uv or "", faces[rows], weights[rows], normals[rows])
                local = self.channel_at("normal", faces[rows], weights[rows])
                normals[rows] = from_tangent_space(local, normals[rows], tangents)
        return normals

    def attribute_at(self, name: str, faces: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """None if no part has it."""
        values = self.attribute(name)
        return None if values is None else interpolate(values[self.mesh.faces[faces]], np.arange(len(faces)), weights)

    def attribute(self, name: str) -> np.ndarray | None:
        """[V, C]. A part without it gets zeros, or white for a colour, which always has alpha."""
        if name not in self._joined:
            self._joined[name] = None
            if widths := [own[name].shape[1] for own in self._attributes if name in own]:
                is_color = name.startswith("COLOR")
                values = np.full((len(self.mesh.vertices), 4 if is_color else max(widths)), float(is_color))
                start = 0
                for own in self._attributes:
                    if name in own:
                        values[start : start + len(own[name]), : own[name].shape[1]] = own[name]
                    start += len(own["POSITION"])
                self._joined[name] = values
        return self._joined[name]

    def _by_look(self, faces: np.ndarray) -> Iterator[tuple[Look, np.ndarray]]:
        order = np.argsort(self.face_looks[faces], kind="stable")
        used, starts = np.unique(self.face_looks[faces[order]], return_index=True)
        for look, rows in zip(used, np.split(order, starts[1:]), strict=False):
            yield self.looks[look], rows

    def _tangents(self, uv: str, faces: np.ndarray, weights: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """[N, 4]: the asset's own, or else each face's direction of u."""
        given = self.attribute_at("TANGENT", faces, weights)
        uvs = self.attribute(uv)
        if uvs is None or (given is not None and given[:, 3].all()):
            return np.zeros((len(faces), 4)) if given is None else given
        ids = self.mesh.faces[faces]
        sides = self.mesh.vertices[ids[:, 1:]] - self.mesh.vertices[ids[:, :1]]  # [N, 2, 3]
        steps = uvs[ids[:, 1:]] - uvs[ids[:, :1]]  # [N, 2, 2]
        turning = np.sign(steps[:, 0, 0] * steps[:, 1, 1] - steps[:, 1, 0] * steps[:, 0, 1])[:, None]
        along = turning * (sides[:, 0] * steps[:, 1, 1:] - sides[:, 1] * steps[:, 0, 1:])
        return np.hstack([units(along - normals * dots(along, normals)[:, None]), -turning])  # v runs down the image
