"""The colours and colour textures of an OBJ file's MTL libraries."""

import re
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError

from .materials import CLAMP, Material, Texture, read_sidecar
from .text import clean_text, parse_numbers

Placement = tuple[np.ndarray, np.ndarray]  # the scale and offset of a material's texture coordinates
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
            found[value.partition("#")[0].strip()] = material, (scale, offset)
        elif key.lower() == "kd":
            if len(color := np.nan_to_num(parse_numbers(value.partition("#")[0].encode()))):
                material.color = tuple(np.resize(color / (255 if color.max() > 2 else 1), 3).clip(0, 1).tolist())
        elif value:
            while option := _OPTION.match(value):
                value, numbers = value[option.end() :], parse_numbers((option[2] or "").encode())[:2]
                if option[1] in ("s", "o"):
                    (scale if option[1] == "s" else offset)[: len(numbers)] = numbers
                if option.group(3, 4) == ("clamp", "on"):
                    material.wrap = CLAMP, CLAMP
            name = value.strip('"')
            texture = Texture(name, lambda name=name: read_sidecar(path, name, library.parent)[1])  # type: ignore[misc]
            material.texture = textures.setdefault(name, texture)
    return found
