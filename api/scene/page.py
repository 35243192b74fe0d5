"""The page of a scene: the scan beside it, from all round."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.api.pages import SCENE_TEMPLATE, as_text, write_page
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.views import CLAY, Camera, camera_axes

if TYPE_CHECKING:
    from .result import Scene

VIEWS, SIZE, ELEVATION = 8, 560, 30
SHOWN = [
    "name",
    "probability",
    "guess",
    "length",
    "width",
    "thickness",
    "mass",
    "faces",
    "rests_on",
    "completion",
    "problem",
]


def write_scene_page(path: Path, scene: "Scene") -> None:
    views = [picture(scene, 25 + 360 * number / VIEWS) for number in range(VIEWS)]
    views = [view | {pane: as_text(view[pane], 80) for pane in ("scan", "scene")} for view in views]
    table = scene.table()
    table = [[row[table[0].index(column)] for column in SHOWN] for row in table]
    write_page(path, [{"name": path.stem, "views": views, "table": table, "warnings": scene.warnings}], SCENE_TEMPLATE)


def picture(scene: "Scene", turn: float, size: int = SIZE) -> dict[str, Any]:
    """`scan` and `scene` as uint8, from `turn` degrees beside the scanner; and each name with its place in 0..1."""
    things, points = [*scene.objects, *scene.supports], scene.to_level(scene.points)
    vertices = [scene.to_level(one.vertices) for one in things]
    framed = np.concatenate(vertices[: len(scene.objects)] or vertices)
    centre = (framed.min(0) + framed.max(0)) / 2
    x, y, _ = (0, -1, 0) if scene.seen_from is None else scene.to_level(scene.seen_from) - centre
    axes = turn_up(np.eye(3), "z", "y") @ camera_axes(np.degrees(np.arctan2(x, -y)) + turn, ELEVATION)
    camera = Camera(axes, radius := 1.1 * np.linalg.norm(framed - centre, axis=1).max(), size)

    starts, firsts = np.cumsum([0, *map(len, vertices)]), np.cumsum([0, *(len(one.faces) for one in things)])
    faces = np.concatenate([one.faces + start for one, start in zip(things, starts, strict=False)])

    def paint(hit: np.ndarray, weights: np.ndarray) -> np.ndarray:
        colors, owners = np.tile(CLAY, (len(hit), 1)), np.searchsorted(firsts, hit, side="right") - 1
        for number, one in enumerate(things):
            if one.maps is not None and (own := owners == number).any():
                colors[own] = 1.15 * one.maps.color_at(hit[own] - firsts[number], weights[own])
        return colors

    near = np.abs((points - centre) @ axes[:, :2]).max(1) < 1.05 * radius
    tops = [((own.mean(0) * (1, 1, 0) + (0, 0, own[:, 2].max()) - centre) @ axes)[:2] for own in vertices]
    spots = (np.array(tops) * camera.scale / size + 0.5).round(3).tolist()
    return {
        "scan": camera.cloud(points[near] - centre, None if scene.colors is None else scene.colors[near], largest=7),
        "scene": camera.mesh(Mesh(np.concatenate(vertices) - centre, faces), paint),
        "labels": [[one.name, *spot] for one, spot in zip(scene.objects, spots, strict=False)],
    }
