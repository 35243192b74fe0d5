"""The page of a scene: the scan beside it, from all round, and the scene over the photograph."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tercet.api.pages import SCENE_TEMPLATE, as_text, write_page
from tercet.datasets.io import Camera
from tercet.datasets.io.textured import Node
from tercet.datasets.render import palette
from tercet.models.geometry import views
from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.floor_plan import IN_WALL, Wall
from tercet.models.geometry.raster import rasterise
from tercet.models.geometry.triangles import Mesh, face_normals

from .plan import plan_of

VIEWS = 8
SIZE = 560
ELEVATION = 30
ROOM_ELEVATION = 50
HEAD_HEIGHT = 2.0  # metres; a room's points above it would hide the rest
SHOWN = ["name", "probability", "guess", "length", "width", "thickness", "mass", "faces", "rests_on", "completion"]
ROOM_SHOWN = ["name", "score", "footprint_length", "footprint_width", "height", "elevation", "rests_on", "completion"]


class Pictured(NamedTuple):
    """A scene in level coordinates."""

    objects: list[Node]
    supports: list[Node]
    points: np.ndarray  # [N, 3] the scan
    colors: np.ndarray | None
    seen_from: np.ndarray | None  # [3]
    camera: Camera | None  # that took a photograph
    walls: list[Wall] | None = None  # of a room, whose supports are its floor and then these


def write_scene_page(path: Path, scene: Pictured, table: list[list[Any]], warnings: list[str]) -> None:
    pictures = [picture(scene, 25 + 360 * number / VIEWS) for number in range(VIEWS)]
    if scene.camera is not None:
        pictures.insert(0, over_photo(scene.objects, scene.camera))
    pictures = [view | {pane: as_text(view[pane], 80) for pane in ("scan", "scene")} for view in pictures]
    columns = [*(SHOWN if scene.walls is None else ROOM_SHOWN), "problem"]
    table = [[row[table[0].index(column)] for column in columns] for row in table]
    page: dict[str, Any] = {"name": path.stem, "views": pictures, "table": table, "warnings": warnings}
    if scene.walls is not None and scene.supports:
        page["plan"] = plan_of(scene.objects, scene.supports[0], scene.walls)
    write_page(path, [page], SCENE_TEMPLATE)


def picture(scene: Pictured, turn: float, size: int = SIZE) -> dict[str, Any]:
    """`scan` and `scene` as uint8, from `turn` degrees beside the scanner; and each name with its place in 0..1."""
    is_room = scene.walls is not None
    framed = np.concatenate(
        [node.vertices for node in [*scene.objects, *scene.supports[: is_room or not scene.objects]]]
    )
    centre = (framed.min(0) + framed.max(0)) / 2
    radius = 1.1 * np.linalg.norm(framed - centre, axis=1).max()
    x, y, _ = (0, -1, 0) if scene.seen_from is None else scene.seen_from - centre
    azimuth = np.arctan2(x, -y) + np.radians(turn)
    elevation = ROOM_ELEVATION if is_room else ELEVATION
    axes = turn_up(np.eye(3), "z", "y") @ views.camera_axes(np.degrees(azimuth), elevation)
    if is_room:
        scene = _opened(scene, np.array([np.sin(azimuth), -np.cos(azimuth)]))
    camera = views.Camera(axes, radius, size)

    nodes = [*scene.objects, *scene.supports]
    mesh, owners = _joined(nodes)
    first_faces = np.searchsorted(owners, range(len(nodes)))

    def paint(faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        colors = np.tile(views.CLAY, (len(faces), 1))
        for number in np.unique(owners[faces]):
            if is_room and number < len(scene.objects):  # or clay furniture would vanish on a clay floor
                colors[owners[faces] == number] = palette([number])
            if (maps := nodes[number].maps) is not None:
                own = owners[faces] == number
                colors[own] = 1.15 * maps.color_at(faces[own] - first_faces[number], weights[own])  # the lamp dims it
        return colors

    shown = np.flatnonzero(np.abs((scene.points - centre) @ axes).max(1) < 1.5 * radius)
    shown = shown[:: len(shown) // 60_000 + 1]
    spots = ((_tops(scene.objects) - centre) @ axes)[:, :2] * camera.scale / size + 0.5
    return {
        "scan": camera.cloud(scene.points[shown] - centre, None if scene.colors is None else scene.colors[shown], 7),
        "scene": camera.mesh(Mesh(mesh.vertices - centre, mesh.faces), paint),
        "labels": _labels(scene.objects, spots),
    }


def _opened(scene: Pictured, towards: np.ndarray) -> Pictured:
    """A room as a doll's house: without its ceiling, and the walls whose backs are `towards` [2] the viewer."""
    rows = np.arange(0, len(scene.points), len(scene.points) // 150_000 + 1)
    rows = rows[scene.points[rows, 2] < HEAD_HEIGHT]
    supports = scene.supports[:1]
    for wall, node in zip(scene.walls or [], scene.supports[1:], strict=True):
        if wall.inwards @ towards > 0:
            supports.append(node)
        else:
            rows = rows[~wall.holds(scene.points[rows]) | (scene.points[rows, 2] < IN_WALL)]
    colors = None if scene.colors is None else scene.colors[rows]
    return scene._replace(supports=supports, points=scene.points[rows], colors=colors)


def over_photo(objects: list[Node], camera: Camera) -> dict[str, Any]:
    """As `picture`: the photograph, and the same with each object's mesh over it in a colour of its own."""
    assert camera.photo is not None and camera.photo.pixels is not None
    photo = np.asarray(Image.fromarray(camera.photo.pixels).resize(camera.shape[::-1]))
    overlaid = 0.45 * photo + 100.0
    if objects:
        mesh, owners = _joined(objects)
        corners = camera.project(mesh.vertices)[mesh.faces]
        corners[(corners[..., 2] <= 0).any(1)] = 0  # behind the camera
        faces = rasterise(corners, camera.shape)
        normals = face_normals(mesh) @ camera.axes
        light = 0.4 + 0.6 * (normals * (1, 1, -1) @ views.LAMP / np.linalg.norm(normals, axis=1).clip(1e-300)).clip(0)
        colors = 255 * palette(owners) * light[:, None]
        overlaid[faces >= 0] = 0.8 * colors[faces[faces >= 0]] + 0.2 * photo[faces >= 0]
    spots = camera.project(_tops(objects))[:, :2] / camera.shape[::-1]
    return {"scan": photo, "scene": overlaid.astype(np.uint8), "labels": _labels(objects, spots)}


def _joined(nodes: list[Node]) -> tuple[Mesh, np.ndarray]:
    """One mesh, and the node of each face."""
    starts = np.cumsum([0, *(len(node.vertices) for node in nodes)])
    faces = np.concatenate([node.faces + start for node, start in zip(nodes, starts, strict=False)])
    owners = np.repeat(np.arange(len(nodes)), [len(node.faces) for node in nodes])
    return Mesh(np.concatenate([node.vertices for node in nodes]), faces), owners


def _tops(nodes: list[Node]) -> np.ndarray:
    return np.array([(*node.vertices[:, :2].mean(0), node.vertices[:, 2].max()) for node in nodes]).reshape(-1, 3)


def _labels(nodes: list[Node], spots: np.ndarray) -> list[list[Any]]:
    return [[node.name, *spot] for node, spot in zip(nodes, spots.round(3).tolist(), strict=True)]
