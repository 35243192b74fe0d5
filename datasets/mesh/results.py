"""The files of one prediction: its mesh, its levels of detail, and their materials."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.common.errors import DataError
from tercet.datasets.io import write_mesh, write_textured
from tercet.datasets.io.textured import companions


def result_files(targets: Sequence[Path], lods: Sequence[int], textured: bool) -> list[Path]:
    """All that `write_result` may write for these meshes."""
    files = [file for target in targets for file in (target, *(_level_file(target, budget) for budget in lods))]
    files += [companion for file in files for companion in companions(file) if textured]
    if shared := [name for name, count in Counter(file.name.casefold() for file in files).items() if count > 1]:
        raise DataError(f"two inputs would both be written to {shared[0]}; rename one of them")
    return files


def write_result(target: Path, result: Any) -> None:
    """`result` is a mesh predictor's."""
    for file, level in {target: result, **{_level_file(target, n): level for n, level in result.lods.items()}}.items():
        if level.maps is None:
            write_mesh(file, level.vertices, level.faces, level.polygons)
        else:
            write_textured(file, level.vertices, level.faces, level.maps, level.polygons)


def _level_file(target: Path, budget: int) -> Path:
    return target.with_name(f"{target.stem}.lod{budget}{target.suffix}")
