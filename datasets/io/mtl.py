"""The materials of an OBJ file's MTL libraries."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError

from .materials import CLAMP, Map, Material, Texture, open_texture, read_sidecar, to_srgb
from .text import clean_text, parse_numbers

Placement = tuple[np.ndarray, np.ndarray]  # the scale and offset of a material's texture coordinates
_XYZ_TO_RGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
_NUMBERS = {"d": "alpha", "pr": "roughness", "pm": "metallic"}
_MAPS = {"map_d": "alpha", "map_pr": "roughness", "map_pm": "metallic", "norm": "normal"}
_BUMPS = ("map_bump", "bump")  # hold heights or normals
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
    material = Material()
    placement = np.ones(2), np.zeros(2)
    for word, value in re.findall(r"(?m)^[ \t]*(\w+)(?!\S)[ \t]*(.*?)[ \t]*$", clean_text(data).decode()):
        key = word.lower()
        if key == "newmtl":
            material = Material(name=without_comment(value))
            placement = np.ones(2), np.zeros(2)
            found[material.name] = material, placement
        elif key.startswith("map_") or key in ("norm", "bump", "disp", "decal", "refl"):
            name = _after_options(value, *((material, placement) if key == "map_kd" else (Material(), None)))
            if name:
                texture = textures.setdefault(name, open_texture(name, partial(_image_bytes, path, library)))
                _add_map(material, word, texture)
        else:
            _add_value(material, word, value.partition("#")[0].strip())
    return found


def _after_options(value: str, material: Material, placement: Placement | None) -> str:
    """The file that a map names. Its options go into `material` and `placement`."""
    while option := _OPTION.match(value):
        value = value[option.end() :]
        if option[1] in ("s", "o") and placement:
            numbers = parse_numbers(option[2].encode())[:2]
            placement["so".index(option[1])][: len(numbers)] = numbers
        if option.group(3, 4) == ("clamp", "on"):
            material.wrap = CLAMP, CLAMP
    return value.strip('"')


def _add_map(material: Material, word: str, texture: Texture) -> None:
    key = word.lower()
    if key == "map_kd":
        material.texture = texture
    elif key == "map_ke":
        material.emission = Material(texture=texture)
    elif key in _MAPS or key in _BUMPS:
        material.maps[_MAPS.get(key, "bump")] = Map(texture, 3 if key == "map_d" else 0)
    else:
        material.statements.append((word, texture))


def _add_value(material: Material, word: str, value: str) -> None:
    key = word.lower()
    if key == "kd":
        material.color = _color(value) or material.color
    elif not re.fullmatch(r"(\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?(?!\S))+", value):
        return  # a spectral curve, or a flaw that costs no colour
    elif key in _NUMBERS:
        material.numbers[_NUMBERS[key]] = float(np.clip(float(value.split()[0]), 0, 1))
    elif key == "ke":
        if material.emission is None and any(color := _color(value) or ()):
            material.emission = Material(color)
    else:
        if key == "ns":  # as Blender converts it
            material.numbers.setdefault("roughness", float(1 - np.clip(float(value.split()[0]) / 1000, 0, 1) ** 0.5))
        material.statements.append((f"{word} {value}", None))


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
