"""A predicted mesh, what is known about it, and how its user is told."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tercet.models.geometry.difference import Difference
from tercet.models.geometry.parts.asset import Asset
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.triangles import Mesh

from .config import PredictConfig

COLUMNS = "file output faces distance closed route crossing unseen quads dropped warnings buried parts"
LOOKS = ("difference", "outline", "shading", "color")  # further columns, from `Result.difference`
NOTHING = Mesh(np.zeros((0, 3)), np.zeros((0, 3), np.int64))
WORTH_SAYING = 0.005  # a share of the area
# A result whose pictures, colours or shading differ more from its input's has lost something that anyone would see.
DAMAGED_PICTURE = 0.07
DAMAGED_COLOR = 0.025
DAMAGED_SHADING = 14.0  # degrees; the facets of a smooth shape at 500 faces make about 8


@dataclass
class Result:
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    raw: Mesh  # the decoder's best, before any clean-up; without faces if the decoder did not run
    completed: bool  # False if generation was cut off
    distance: float | None = None  # to the input, both ways, as a share of its diagonal; None without an input surface
    repairs: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    route: str = "decoder"  # see routes.py
    closed: bool = False  # every edge lies between two faces that agree in winding
    crossing: float = 0.0  # share of the faces that cross another or are doubled
    unseen: float = 0.0  # share of the area that closes what the input does not show
    dropped: int = 0  # stray points and rows of zeros that were left out
    polygons: list[list[int]] | None = None  # with `predict.quads`: the same surface as quads and triangles
    maps: Maps | None = None  # with `predict.texture`: UVs, normals, tangents and the images
    buried: float = 0.0  # share of the input's area that lay inside the solid, and was left out
    lods: dict[int, "Result"] = field(default_factory=dict)  # by budget, with `predict.lods`
    mirrors: int = 0  # planes in which its edge loops are exactly mirrored
    asset: Asset | None = (
        None  # where parts are kept: the input's, with fewer faces. `vertices` are all of them, placed
    )
    difference: Difference | None = None  # between pictures of it and of its input, if that is a mesh

    @property
    def parts(self) -> int:
        return 1 if self.asset is None else sum(len(part.placements) for part in self.asset.shown)

    @property
    def is_damaged(self) -> bool:
        if self.difference is None:
            return False
        picture, _, shading, color = self.difference
        return picture > DAMAGED_PICTURE or shading > DAMAGED_SHADING or (color or 0) > DAMAGED_COLOR

    @property
    def mesh(self) -> Mesh:
        return Mesh(self.vertices, self.faces)


def warnings_about(result: Result, config: PredictConfig) -> list[str]:
    remedy = "set predict.closed=true" if config.clean else "predict.clean=false leaves it so"
    warnings = []
    if result.dropped:
        warnings.append(f"{result.dropped:,} stray points or rows of zeros were left out")
    if not result.completed:
        warnings.append("generation was cut off; raise predict.max_faces, or give a budget in predict.faces")
    is_new = result.asset is None  # an asset's sheets and overlaps are its author's
    if is_new and len(result.faces) and not result.closed:
        warnings.append(f"the result is open; {remedy}" + (" for a solid" if config.clean else ""))
    if is_new and result.crossing:
        warnings.append(f"{result.crossing:.1%} of the faces cross another; {remedy}")
    if (result.distance or 0) > config.warn_distance:
        warnings.append("the result fits its input poorly; try a denser cloud, or more predict.faces")
    return warnings


def warnings_about_looks(result: Result, may_keep_parts: bool) -> list[str]:
    remedy = "raise predict.faces" + ", or keep its parts with predict.parts=keep" * may_keep_parts
    if result.difference is None or not result.is_damaged:
        return []
    picture, _, shading, color = result.difference
    said = f"its pictures differ by {picture:.1%}, its shading by {shading:.0f}°"
    said += f", its colours by {color:.1%}" if color else ""
    return [f"the result is visibly damaged: {said}; {remedy}"]


def describe_result(result: Result) -> str:
    said = [f"{len(result.faces)} faces" + (f" ({_quads(result)} quads)" if result.polygons else "")]
    said += ["closed" if result.closed else "open", f"route {result.route}"]
    if result.distance is not None:
        said.append(f"{result.distance:.3%} of the diagonal from its input")
    if result.difference is not None:
        said.append(f"its pictures differ by {result.difference.picture:.1%}")
    if result.mirrors:
        said.append("mirrored" + f" in {result.mirrors} planes" * (result.mirrors > 1))
    if result.parts > 1:
        said.append(f"{result.parts} parts")
    if result.unseen >= WORTH_SAYING:
        said.append(f"{result.unseen:.0%} of the area is a guess at unseen parts")
    if result.buried >= WORTH_SAYING:
        said.append(f"{result.buried:.0%} of the input was buried in the solid")
    if result.lods:
        said.append(f"levels of {' / '.join(str(len(level.faces)) for level in result.lods.values())} faces")
    repairs = "  ".join(f"{name} {count}" for name, count in result.repairs.items() if count)
    return ", ".join(said) + (f" (clean-up: {repairs})" if repairs else "")


def result_table(made: list[tuple[Any, Any, Result]]) -> list[list[Any]]:
    """The rows of meshes.csv, from each input file, its output file and its result."""
    rows: list[list[Any]] = [[*COLUMNS.split(), *LOOKS]]
    for file, output, result in made:
        distance = "" if result.distance is None else round(result.distance, 6)
        row = [str(file), str(output), len(result.faces), distance, str(result.closed).lower(), result.route]
        shares = round(result.crossing, 4), round(result.unseen, 4)
        row += [*shares, _quads(result), result.dropped, "; ".join(result.warnings), round(result.buried, 4)]
        looks = ["" if value is None else round(value, 4) for value in result.difference or [None] * len(LOOKS)]
        rows.append([*row, result.parts, *looks])
    return rows


def _quads(result: Result) -> int:
    return sum(len(polygon) == 4 for polygon in result.polygons or [])


def now_and_then(say: Callable[[str], None], seconds: float = 4.0) -> Callable[[str], None]:
    """For `MeshPredictor.progress`: silent through a quick prediction, and a line every few seconds of a slow one."""
    due = time.monotonic() + seconds

    def sometimes(doing: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            say(doing)

    return sometimes
