"""The files of one prediction: its mesh, its levels of detail, and their materials."""

from pathlib import Path
from typing import Any

from tercet.datasets.io import write_asset, write_mesh, write_textured


def write_result(target: Path, result: Any, images: bool = True) -> None:
    """`result` is a mesh predictor's. Without `images`, parts keep their materials but no textures."""
    for file, level in {target: result, **{_level_file(target, n): level for n, level in result.lods.items()}}.items():
        if level.asset is not None:
            write_asset(file, level.asset, None if level is result else target, images)
        elif level.maps is None:
            write_mesh(file, level.vertices, level.faces, level.polygons)
        else:
            write_textured(file, level.vertices, level.faces, level.maps, level.polygons)


def _level_file(target: Path, budget: int) -> Path:
    return target.with_name(f"{target.stem}.lod{budget}{target.suffix}")
