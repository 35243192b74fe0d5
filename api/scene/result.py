"""A scene, and the files that it becomes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import UserError
from tercet.datasets.io import write_csv
from tercet.datasets.io.mjcf import Body, texture_files, write_mjcf
from tercet.datasets.io.textured import Node, write_glb
from tercet.models.geometry.completion.balance import balanced_centres
from tercet.models.geometry.convex import convex_pieces, mass_properties
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.triangles import Mesh

from .frame import Transform
from .page import write_scene_page

SAID = ["name", "label", "guess", "probability", "score", "rests_on", "completion", "route"]
MEASURED = ["x", "y", "z", "length", "width", "thickness", "height", "tilt", "area", "volume", "mass"]


@dataclass
class SceneObject:
    """In the scan's own coordinates and unit."""

    name: str  # unique in the scene, such as `mug_2`
    label: str  # its class, `object` where that is unsure, or `support`
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    maps: Maps | None  # its UVs and colour map, if the scan has colour
    rows: np.ndarray  # of the scan's points that belong to it
    guess: str = ""  # the likeliest class, however unsure
    probability: float | None = None  # of that
    score: float | None = None  # the seg model's, that this is one object
    rests_on: str = ""  # the name of what it stands on
    completion: str = ""  # how its hidden sides were guessed
    route: str = ""  # what made its faces
    closed: bool = True
    measures: dict[str, float] = field(default_factory=dict)  # by the names in MEASURED; the mass is in kilograms

    def node(self, transform: Transform) -> Node:
        maps = self.maps and replace(self.maps, normals=self.maps.normals @ transform.turn)
        extras = {key: getattr(self, key) for key in ("label", "probability") if getattr(self, key) is not None}
        return Node(self.name, transform(self.vertices), self.faces, maps, extras)


@dataclass
class Scene:
    points: np.ndarray  # [N, 3] the scan
    colors: np.ndarray | None  # [N, 3] in 0..1
    to_level: Transform  # from the scan's coordinates to the MJCF's: metres, z up, the support at z = 0
    to_gltf: Transform  # to the GLB's: metres, y up
    warnings: list[str]
    objects: list[SceneObject] = field(default_factory=list)  # from the bottom up
    supports: list[SceneObject] = field(default_factory=list)  # a plate for each level that objects stand on
    failures: list[tuple[np.ndarray, str]] = field(default_factory=list)  # of each object without a mesh: rows, and why
    seen_from: np.ndarray | None = None  # [3] where the first camera seems to have stood
    spacing: float = 0.0  # between the objects' points, in metres

    def write(self, path: str | Path) -> None:
        """By suffix: `.glb`, `.csv`, `.html`, or `.xml` for MuJoCo, which also writes `textures(path)`."""
        writers: dict[str, Callable[[Path], None]] = {
            ".glb": lambda path: write_glb(
                path, self._nodes(self.to_gltf), {"from_scan": self.to_gltf.matrix.tolist()}
            ),
            ".csv": lambda path: write_csv(path, self.table()),
            ".html": lambda path: write_scene_page(path, self),
            ".xml": lambda path: write_mjcf(path, self._bodies()),
        }
        if (path := Path(path)).suffix.lower() not in writers:
            raise UserError(f"{path}: a scene is written as {', '.join(writers)}; choose one of those")
        writers[path.suffix.lower()](path)

    def textures(self, path: Path) -> list[Path]:
        return list(texture_files(path, self._nodes(self.to_level)).values())

    def table(self) -> list[list[Any]]:
        """The CSV's rows, its header first. An object that failed has only its place, its points and its problem."""
        rows = [
            {key: getattr(one, key) for key in SAID}
            | one.measures
            | {"points": len(one.rows), "faces": len(one.faces), "closed": str(one.closed).lower()}
            for one in self.objects
        ]
        for own, problem in self.failures:
            rows.append(
                dict(zip("xyz", self.points[own].mean(0), strict=True)) | {"points": len(own), "problem": problem}
            )
        columns = [*SAID, *MEASURED, "points", "faces", "closed", "problem"]
        return [columns, *([_cell(row.get(key), key) for key in columns] for row in rows)]

    def _nodes(self, transform: Transform) -> list[Node]:
        return [one.node(transform) for one in (*self.objects, *self.supports)]

    def _bodies(self) -> list[Body]:
        nodes, count, bodies = self._nodes(self.to_level), len(self.objects), []
        meshes = [Mesh(node.vertices, node.faces) for node in nodes]
        tops = np.array([mesh.vertices[:, 2].max() for mesh in meshes[count:]])
        levels = [tops[np.abs(tops - mesh.vertices[:, 2].min()).argmin()] for mesh in meshes[:count]]
        centres = balanced_centres(meshes[:count], levels, self.spacing)
        for number, (one, node, mesh) in enumerate(zip((*self.objects, *self.supports), nodes, meshes, strict=True)):
            (volume, centre, inertia), mass = mass_properties(mesh), one.measures.get("mass")
            centre = centres[number] if number < count else centre
            bodies.append(Body(node, convex_pieces(mesh), mass, centre, inertia * (mass or 0) / volume))
        return bodies


def _cell(value: Any, key: str) -> Any:
    if isinstance(value, float):
        return round(float(value), 6) if key in ("x", "y", "z") else float(f"{value:.5g}")
    return "" if value is None else value
