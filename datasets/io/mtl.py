"""The colours and colour textures of an OBJ file's MTL libraries."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError

from .materials import CLAMP, Material, Texture, open_texture, read_sidecar, to_srgb
from .text import clean_text, parse_numbers

Placement = tuple[np.ndarray, np.ndarray]  # the scale and offset of a material's texture coordinates
_XYZ_TO_RGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_OPTION = re.compile(r"-(?:(s|o|t|mm|bm|boost|texres)((?:\s+[-+.\d][-+.\de]*(?=\s)){1,3})|(\w+)\s+(\w+))\s+")


def read_libraries(path: Path, lines: list[str], warnings: list[str]) -> dict[str, tuple[Material, Placement]]:
    """The materials by name. A `mtllib` line names one file, which may have spaces in its name, or several."""
    found: dict[str, tuple[Material, Placement]] = {}
    for line in dict.fromkeys(lines):
        for name in re.split(r"(?i)(?<=\.mtl)\s+", line.replace('"', "")):
            try:
                found |= _parse(path, *_open_library(path, name))
            except DataError as error:
                warnings.append(f"its material library {name!r} {error}")
    return found


def _open_library(path: Path, name: str) -> tuple[Path, bytes]:
    try:
        return read_sidecar(path, name)
    except DataError:  # a model and its library are often renamed together
        if not path.with_suffix(".mtl").exists():
            raise
        return read_sidecar(path, path.with_suffix(".mtl").name)


def _parse(path: Path, library: Path, data: bytes) -> dict[str, tuple[Material, Placement]]:
    found = {}
    textures: dict[str, Texture] = {}
    material, (scale, offset) = Material(), (np.ones(2), np.zeros(2))
    for key, value in re.findall(r"(?im)^[ \t]*(newmtl|kd|map_kd)(?!\S)[ \t]*(.*?)[ \t]*$", clean_text(data).decode()):
        if key.lower() == "newmtl":
            material, (scale, offset) = Material(), (np.ones(2), np.zeros(2))
            found[without_comment(value)] = material, (scale, offset)
        elif key.lower() == "kd":
            material.color = _color(value.partition("#")[0]) or material.color
        elif value:
            while option := _OPTION.match(value):
                value, numbers = value[option.end() :], parse_numbers((option[2] or "").encode())[:2]
                if option[1] in ("s", "o"):
                    (scale if option[1] == "s" else offset)[: len(numbers)] = numbers
                if option.group(3, 4) == ("clamp", "on"):
                    material.wrap = CLAMP, CLAMP
            name = value.strip('"')
            texture = open_texture(name, partial(_image_bytes, path, library))
            material.texture = textures.setdefault(name, texture)
    return found


def without_comment(name: str) -> str:
    """A comment follows a space: 3ds Max names its materials `Material_#25`, or even `Material #25`."""
    return re.sub(r"(^|\s)#(?![0-9]+(\s|$)).*", "", name.strip()).strip()


def _color(text: str) -> tuple[float, ...] | None:
    """`r g b`, `xyz x y z`, or one number for all three. None for `spectral file.rfl`, a curve."""
    words = text.lower().split()
    if words[:1] == ["spectral"] or not words or words == ["xyz"]:
        return None
    color = np.resize(np.nan_to_num(parse_numbers(" ".join(words).removeprefix("xyz").encode())), 3)
    if words[0] == "xyz":
        color = to_srgb(_XYZ_TO_RGB @ color)
    elif color.max() > 2:
        color /= 255
    return tuple(color.clip(0, 1).tolist())


def _image_bytes(model: Path, library: Path, name: str) -> bytes:
    return read_sidecar(model, name, library.parent)[1]
