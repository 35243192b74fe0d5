"""A scene, and the files that it becomes."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tercet.common.errors import UserError
from tercet.common.exits import Stopped
from tercet.common.logs import log
from tercet.datasets.io import Camera, write_csv
from tercet.datasets.io.mjcf import Body, texture_files, write_mjcf
from tercet.datasets.io.textured import Node, write_glb
from tercet.models.geometry.convex import mass_properties
from tercet.models.geometry.floor_plan import Wall
from tercet.models.geometry.standing import make_bodies
from tercet.models.geometry.texture.bake import Maps
from tercet.models.geometry.triangles import Mesh

from .frame import Transform, gltf_transform
from .page import Pictured, write_scene_page

SAID = ["name", "label", "guess", "probability", "score", "rests_on", "completion", "route"]
MEASURED = ["x", "y", "z", "length", "width", "thickness", "height", "tilt", "area", "volume", "mass"]
MEASURED += ["footprint_length", "footprint_width", "elevation"]


@dataclass
class SceneObject:
    """In the scan's own coordinates and unit."""

    name: str  # unique in the scene, such as `mug_2`
    label: str  # its class, `object` where that is unsure, or `support`, `floor` or `wall`
    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    maps: Maps | None  # its UVs and colour map, if the scan has colour
    rows: np.ndarray  # of the scan's points that belong to it
    guess: str = ""  # the likeliest class, however unsure
    probability: float | None = None  # of that
    score: float | None = None  # the seg model's, that this is one object
    rests_on: str = ""  # the name of what it stands on
    completion: str = ""  # how much of its surface was guessed
    route: str = ""  # what made its faces
    closed: bool = True
    fixed: bool = False  # nothing that was seen holds it up, so a simulation must not let it fall
    measures: dict[str, float] = field(default_factory=dict)  # by the names in MEASURED; the mass is in kilograms

    def node(self, transform: Transform) -> Node:
        maps = self.maps and replace(self.maps, normals=self.maps.normals @ transform.turn)
        extras = {key: getattr(self, key) for key in ("label", "probability") if getattr(self, key) is not None}
        return Node(self.name, transform(self.vertices), self.faces, maps, extras)


@dataclass
class Scene:
    points: np.ndarray  # [N, 3] the scan
    colors: np.ndarray | None  # [N, 3] in 0..1
    cameras: list[Camera]  # in the scan's coordinates, if they are known
    name: str  # in messages
    # From the scan's coordinates to the MJCF's: metres, z up, the support at z = 0.
    to_level: Transform = Transform(1.0, np.eye(3), np.zeros(3))
    warnings: list[str] = field(default_factory=list)
    objects: list[SceneObject] = field(default_factory=list)  # from the bottom up
    supports: list[SceneObject] = field(default_factory=list)  # a plate for each level; or a floor and walls
    walls: list[Wall] | None = None  # in level coordinates, if it is a room
    failures: list[tuple[np.ndarray, str]] = field(default_factory=list)  # of each object without a mesh: rows, and why
    seen_from: np.ndarray | None = None  # [3] where the first camera stood, or seems to have
    stop: Stopped | None = None  # the signal that cut it short

    @property
    def to_gltf(self) -> Transform:
        """From the scan's coordinates to the GLB's: metres, y up."""
        return gltf_transform(self.to_level)

    @property
    def left_out(self) -> int:
        """The number of points that are in no object and no support: walls, furniture, and the far background."""
        return len(self.points) - sum(len(one.rows) for one in (*self.objects, *self.supports))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            log.warning(f"{self.name}: {message}")

    def leave_out(self, rows: np.ndarray, error: Exception) -> None:
        why = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        self.failures.append((rows, why))
        place = ", ".join(f"{value:.3g}" for value in self.points[rows].mean(0))
        self.warn(f"the object at ({place}) is left out: {why}")

    def write(self, path: str | Path) -> None:
        """By suffix: `.glb`, `.csv`, `.html`, or `.xml` for MuJoCo, which also writes `textures(path)`."""
        path = Path(path)
        match path.suffix.lower():
            case ".glb":
                write_glb(path, self._nodes(self.to_gltf), {"from_scan": self.to_gltf.matrix.tolist()})
            case ".csv":
                write_csv(path, self.table())
            case ".html":
                write_scene_page(path, self.pictured(), self.table(), self.warnings)
            case ".xml":
                write_mjcf(path, self._bodies(), [self._level_camera(camera) for camera in self.cameras[:1]])
            case _:
                raise UserError(f"{path}: a scene is written as .glb, .csv, .html or .xml; choose one of those")

    def pictured(self) -> Pictured:
        return Pictured(
            objects=[one.node(self.to_level) for one in self.objects],
            supports=[one.node(self.to_level) for one in self.supports],
            points=self.to_level(self.points),
            colors=self.colors,
            seen_from=None if self.seen_from is None else self.to_level(self.seen_from),
            camera=next((self._level_camera(camera) for camera in self.cameras if camera.photo is not None), None),
            walls=self.walls,
        )

    def textures(self, path: Path) -> list[Path]:
        return list(texture_files(path, self._nodes(self.to_level)).values())

    def table(self) -> list[list[Any]]:
        """The CSV's rows, its header first. An object that failed has only its place, its points and its problem."""
        rows = [
            {key: getattr(one, key) for key in SAID}
            | one.measures
            | {"points": len(one.rows), "faces": len(one.faces), "closed": str(one.closed).lower()}
            | {"fixed": str(one.fixed).lower()}
            for one in self.objects
        ]
        for own, problem in self.failures:
            rows.append(
                dict(zip("xyz", self.points[own].mean(0), strict=True)) | {"points": len(own), "problem": problem}
            )
        columns = [*SAID, *MEASURED, "points", "faces", "closed", "fixed", "problem"]
        return [columns, *([_cell(row.get(key), key) for key in columns] for row in rows)]

    def _nodes(self, transform: Transform) -> list[Node]:
        return [one.node(transform) for one in (*self.objects, *self.supports)]

    def _level_camera(self, camera: Camera) -> Camera:
        return replace(camera, axes=self.to_level.turn.T @ camera.axes, position=self.to_level(camera.position))

    def _bodies(self) -> list[Body]:
        things = [*self.supports, *self.objects]
        nodes = [one.node(self.to_level) for one in things]
        meshes = [Mesh(node.vertices, node.faces) for node in nodes]
        standing = make_bodies(meshes[: len(self.supports)], meshes[len(self.supports) :])
        bodies = []
        for one, node, mesh, body in zip(things, nodes, meshes, standing, strict=True):
            volume, centre, inertia = mass_properties(mesh)
            mass = None if one.fixed else one.measures.get("mass")
            pieces = [piece.corners for piece in body.pieces]
            bodies.append(Body(node, pieces, mass, body.centre if mass else centre, inertia * (mass or 0) / volume))
        return bodies[len(self.supports) :] + bodies[: len(self.supports)]


def _cell(value: Any, key: str) -> Any:
    if isinstance(value, float):
        return round(float(value), 6) if key in ("x", "y", "z") else float(f"{value:.5g}")
    return "" if value is None else value
