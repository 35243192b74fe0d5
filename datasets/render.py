"""Pictures of meshes and clouds, each framed by itself, and sheets of them."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.views import Camera, camera_axes

# `turn_up` would show another side of an object with x or z up, and stored classifiers were aligned to these views.
TO_Y_UP = {"x": [2, 0, 1], "y": [0, 1, 2], "z": [1, 2, 0]}


def render_mesh(
    vertices: np.ndarray,
    faces: np.ndarray,
    size: int = 224,
    azimuth: float = 30.0,
    elevation: float = 20.0,
    wireframe: bool = False,
    face_colors: np.ndarray | None = None,
    up: str = "y",
) -> np.ndarray:
    """Flat-shaded RGBA uint8 [size, size, 4], transparent where empty. Angles in degrees; colours [F, 3] in 0..1."""
    if len(faces) == 0:
        return np.zeros((size, size, 4), np.uint8)
    camera = Camera(camera_axes(azimuth, elevation), 1.0, size, transparent=True)
    colors = None if face_colors is None else lambda seen, _: np.asarray(face_colors)[seen]
    return camera.mesh(Mesh(_in_unit_ball(vertices, up), faces), colors, wires=wireframe)


def render_points(
    points: np.ndarray,
    colors: np.ndarray | None = None,
    size: int = 224,
    azimuth: float = 30.0,
    elevation: float = 20.0,
    up: str = "y",
) -> np.ndarray:
    """Square dots, sized by the cloud's density and dimmed with distance, framed as `render_mesh` frames."""
    if len(points) == 0:
        return np.zeros((size, size, 4), np.uint8)
    camera = Camera(camera_axes(azimuth, elevation), 1.0, size, transparent=True)
    return camera.cloud(_in_unit_ball(points, up), colors, largest=max(2, size // 80))


def save_sheet(path: str | Path, rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str] | None = None) -> None:
    """Lay rows of RGB or RGBA images out on white, with an optional title over each column, and write a PNG."""
    height, width = (max(image.shape[axis] for row in rows for image in row) for axis in (0, 1))
    header = 20 if titles else 0
    sheet = Image.new("RGB", (width * max(map(len, rows)), header + height * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            tile = Image.fromarray(image).convert("RGBA")
            sheet.paste(tile, (x * width, header + y * height), tile)
    draw = ImageDraw.Draw(sheet)
    for x, title in enumerate(titles or ()):
        draw.text((x * width + (width - draw.textlength(title)) / 2, 4), title, fill="black")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path, format="PNG")


def palette(ids: np.ndarray | Sequence[int]) -> np.ndarray:
    """A steady colour for each integer, float32 [N, 3]. Neighbouring ids differ clearly; negative ones are grey."""
    distinct, inverse = np.unique(np.asarray(ids, dtype=np.int64), return_inverse=True)
    table = [
        colorsys.hsv_to_rgb((0.58 + i * 0.618034) % 1, (0.65, 0.85, 0.5)[i % 3], (0.95, 0.75)[i // 3 % 2])
        if i >= 0
        else (0.75, 0.75, 0.75)
        for i in distinct.tolist()
    ]
    return np.array(table, np.float32).reshape(-1, 3)[inverse]


def _in_unit_ball(points: np.ndarray, up: str) -> np.ndarray:
    """With y up. The scale is the same from every side."""
    points = turn_up(np.asarray(points, np.float64), up, up[-1])[:, TO_Y_UP[up[-1]]]
    points = points - (points.min(0) + points.max(0)) / 2
    return points / max(np.linalg.norm(points, axis=1).max(), 1e-30)
