"""The colour of a mesh's faces: base colours, textures, and where each corner lies in them. All colours are sRGB."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from tercet.common.errors import DataError
from tercet.models.geometry.texture.colors import to_srgb

MAX_TEXTURE_SIDE = 16384
MAX_SIDECAR_BYTES = 1 << 30
REPEAT, CLAMP, MIRROR = "repeat", "clamp", "mirror"
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "DDS", "PPM", "TGA")  # none of them calls a program
_EXR = b"v/1\x01"
_UDIM = re.compile(r"<udim>|%\(udim\)d", re.I)


class Texture:
    """An image that is decoded when it is first used. If that fails, `pixels` is None and `problem` says why."""

    def __init__(self, name: str, load: Callable[[], bytes]) -> None:
        self.name = name
        self.load = load
        self.problem = ""

    @classmethod
    def of_pixels(cls, name: str, pixels: np.ndarray) -> "Texture":
        texture = cls(name, bytes)
        texture.pixels = pixels
        return texture

    @cached_property
    def pixels(self) -> np.ndarray | None:
        """uint8 [H, W, 3]."""
        try:
            if (data := self.load()).startswith(_EXR):
                return _decode_exr(data)
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                if max(image.size) > MAX_TEXTURE_SIDE:
                    raise Image.DecompressionBombError
                if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
                    return (np.asarray(image)[..., None] >> 8).astype(np.uint8).repeat(3, 2)
                return np.asarray(image.convert("RGB"))
        except DataError as error:
            cause = str(error)
        except Image.DecompressionBombError:
            cause = f"has over {MAX_TEXTURE_SIDE} pixels a side or 178 million in all; scale it down"
        except (OSError, ValueError, SyntaxError, LookupError, TypeError, NotImplementedError):
            cause = "is not a readable image; save it as PNG or JPEG"
        self.problem = f"its texture {self.name!r} {cause}"
        return None

    @cached_property
    def alpha(self) -> np.ndarray | None:
        """uint8 [H, W]; None if the image has none."""
        if self.pixels is None or not (data := self.load()) or data.startswith(_EXR):
            return None
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            has_alpha = "A" in image.getbands() or "transparency" in image.info
            return np.asarray(image.convert("RGBA"))[..., 3] if has_alpha else None

    def __getstate__(self) -> dict:
        """A copy for another process takes the pixels along, and not the way to them."""
        return {"pixels": self.pixels, "name": self.name, "problem": self.problem, "load": bytes}


class TiledTexture(Texture):
    """UDIM: an image for each unit square of the texture coordinates, named with its number from 1001."""

    def __init__(self, name: str, read: Callable[[str], bytes]) -> None:
        super().__init__(name, bytes)
        self.read = read

    def tile(self, number: int) -> Texture:
        name = _UDIM.sub(str(number), self.name)
        return Texture(name, partial(self.read, name))


def open_texture(name: str, read: Callable[[str], bytes]) -> Texture:
    return TiledTexture(name, read) if _UDIM.search(name) else Texture(name, partial(read, name))


def _decode_exr(data: bytes) -> np.ndarray:
    try:
        import OpenEXR
    except ImportError:
        raise DataError("is OpenEXR, which needs its library: pip install OpenEXR") from None
    try:
        low, high = OpenEXR.File(io.BytesIO(data), header_only=True).header()["dataWindow"]
        if (high - low).max() >= MAX_TEXTURE_SIDE:
            raise Image.DecompressionBombError
        channels = OpenEXR.File(io.BytesIO(data), separate_channels=True).channels()
    except RuntimeError as error:
        raise ValueError from error
    linear = [channels[name if name in channels else "Y"].pixels.astype(np.float32) for name in "RGB"]
    return np.stack([np.rint(255 * to_srgb(channel)).astype(np.uint8) for channel in linear], 2)


class Map(NamedTuple):
    texture: Texture
    channel: int = 0  # that holds a single number; 3 is alpha


@dataclass
class Material:
    color: tuple[float, ...] = (1.0, 1.0, 1.0)  # multiplies the texture
    texture: Texture | None = None
    wrap: tuple[str, str] = (REPEAT, REPEAT)  # along u and v
    emission: "Material | None" = None  # the light that it gives off, at the same texture coordinates
    # The rest is read from MTL and USD, for results that keep their materials.
    name: str = ""
    tile_of: int | None = None  # the UDIM material that it is one tile of
    numbers: dict[str, float] = field(default_factory=dict)  # alpha, cutoff, roughness, metallic
    maps: dict[str, Map] = field(default_factory=dict)  # alpha, roughness, metallic, occlusion, normal
    statements: list[tuple[str, Texture | None]] = field(
        default_factory=list
    )  # other lines of an MTL, and their images

    @property
    def layers(self) -> list["Material"]:
        return [self] if self.emission is None else [self, self.emission]

    def color_at(self, uvs: np.ndarray, smooth: bool = True) -> np.ndarray:
        """[N, 2] -> float32 [N, 3], from the nearest texel or the four nearest."""
        # The brighter and not the sum, as exporters put one picture into both to make a scan look unlit.
        own = self._own_color_at(uvs, smooth)
        return own if self.emission is None else np.maximum(own, self.emission.color_at(uvs, smooth))

    def _own_color_at(self, uvs: np.ndarray, smooth: bool) -> np.ndarray:
        color = np.array(self.color, np.float32)
        pixels = None if self.texture is None else self.texture.pixels
        if pixels is None:
            return np.tile(color, (len(uvs), 1))
        height, width = pixels.shape[:2]
        places = np.nan_to_num(uvs).clip(-1e6, 1e6).astype(np.float64) * (width, height) - 0.5 * smooth
        first = np.floor(places).astype(np.int64)

        def texels(right: int, down: int) -> np.ndarray:
            rows = _wrap(first[:, 1] + down, height, self.wrap[1])
            return pixels[rows, _wrap(first[:, 0] + right, width, self.wrap[0])] * (color / 255)

        if not smooth:
            return texels(0, 0)
        across, down = (places - first).astype(np.float32).T[..., None]
        upper, lower = (texels(0, row) * (1 - across) + texels(1, row) * across for row in (0, 1))
        return upper * (1 - down) + lower * down


@dataclass
class Appearance:
    """A row for each triangle of the `Geometry` that it belongs to."""

    materials: list[Material]
    face_materials: np.ndarray  # [F] index into `materials`
    uvs: np.ndarray  # [F, 3, 2] float32; (0, 0) is the image's top left corner, as in glTF
    tints: np.ndarray | None = None  # [F, 3, 3] vertex colours that multiply the material's

    def color_at(self, faces: np.ndarray, weights: np.ndarray, smooth: bool = True) -> np.ndarray:
        """The colour [N, 3] in 0..1 on `faces` [N], at the barycentric `weights` [N, 3]."""
        uvs, owners = np.einsum("nk,nkc->nc", weights, self.uvs[faces]), self.face_materials[faces]
        colors, order = np.empty((len(faces), 3), np.float32), np.argsort(owners, kind="stable")
        used, starts = np.unique(owners[order], return_index=True)
        for owner, rows in zip(used, np.split(order, starts[1:]), strict=False):
            colors[rows] = self.materials[owner].color_at(uvs[rows], smooth)
        if self.tints is not None:
            colors *= np.einsum("nk,nkc->nc", weights, self.tints[faces])
        return colors.clip(0, 1)

    def vertex_colors(self, faces: np.ndarray, count: int) -> np.ndarray:
        """[count, 3]: the mean over each vertex's corners. A vertex of no face gets the mesh's mean."""
        # Just inside the face, since a corner on a chart's border may lie on the next chart's texel.
        rows, weights = np.arange(len(faces)), 0.001 + 0.997 * np.eye(3, dtype=np.float32)
        corners = np.stack([self.color_at(rows, np.tile(one, (len(rows), 1)), False) for one in weights], 1)
        return mean_at_vertices(faces.ravel(), corners.reshape(-1, 3), count)

    def split_tiles(self) -> None:
        """Give each UDIM tile that some face lies in a material of its own."""
        for owner, material in enumerate(list(self.materials)):
            if not isinstance(material.texture, TiledTexture):
                continue
            rows = np.flatnonzero(self.face_materials == owner)
            squares = np.floor(np.nan_to_num(self.uvs[rows].mean(1)))  # v runs down here, and up in a tile's number
            self.uvs[rows] -= squares[:, None]
            numbers = (1001 + squares[:, 0] - 10 * squares[:, 1]).astype(np.int64)
            for number in np.unique(numbers).tolist():
                self.face_materials[rows[numbers == number]] = len(self.materials)
                maps = {
                    name: own._replace(texture=own.texture.tile(number))
                    if isinstance(own.texture, TiledTexture)
                    else own
                    for name, own in material.maps.items()
                }
                texture = material.texture.tile(number)
                name = f"{material.name}.{number}"
                self.materials.append(
                    replace(material, texture=texture, wrap=(CLAMP, CLAMP), name=name, maps=maps, tile_of=owner)
                )
            self.materials[owner] = Material()

    @property
    def used_layers(self) -> list[Material]:
        return [layer for owner in np.unique(self.face_materials) for layer in self.materials[owner].layers]

    def problems(self) -> list[str]:
        """Loads the textures that some face uses, and names those that cannot be had."""
        textures = [layer.texture for layer in self.used_layers]
        return list(dict.fromkeys(one.problem for one in textures if one is not None and one.pixels is None))

    @property
    def has_color(self) -> bool:
        """False if all that could have coloured the mesh is absent."""
        used = self.used_layers
        textured = any(one.texture is not None and one.texture.pixels is not None for one in used)
        return textured or self.tints is not None or any(min(one.color) < 1 for one in used)


def mean_at_vertices(corners: np.ndarray, colors: np.ndarray, count: int) -> np.ndarray:
    uses = np.bincount(corners, minlength=count)[:, None]
    sums = np.stack([np.bincount(corners, channel, count) for channel in colors.T], 1)
    return np.where(uses > 0, sums / np.maximum(uses, 1), colors.mean(0)).astype(np.float32)


def read_sidecar(owner: Path, name: str, start: Path | None = None) -> tuple[Path, bytes]:
    """The file that `owner` calls `name`, counted from `start` or its own folder, and never outside that folder's tree.

    Exporters write Windows paths, other cases and their own machine's folders, so the bare name is tried too.
    """
    start, parts, escaped = start or owner.parent, PureWindowsPath(name).parts, False
    try:
        trees = owner.parent.resolve(), owner.resolve().parent
        for steps in (parts, parts[-2:], parts[-1:], ("textures", *parts[-1:])):
            if PureWindowsPath(*steps).anchor:
                continue
            path = start
            for step in steps:
                if not any(path.resolve().is_relative_to(tree) for tree in trees) or not path.is_dir():
                    break
                others = [] if (path / step).exists() else sorted(path.iterdir())
                path = next((other for other in others if other.name.casefold() == step.casefold()), path / step)
            if not any(path.resolve().is_relative_to(tree) for tree in trees):
                escaped = True
            elif path.is_file() and path.stat().st_size <= MAX_SIDECAR_BYTES:
                return path, path.read_bytes()
    except (OSError, ValueError, RuntimeError):  # no rights, a name that is no path, or a loop of links
        raise DataError("cannot be read; check its name and its rights") from None
    cause = "lies outside the model's folder" if escaped or PureWindowsPath(name).anchor else "is missing"
    raise DataError(f"{cause}; copy it beside the model")


def _wrap(index: np.ndarray, size: int, mode: str) -> np.ndarray:
    if mode == MIRROR:
        return np.minimum(index % (2 * size), ~index % (2 * size))
    return index.clip(0, size - 1) if mode == CLAMP else index % size
