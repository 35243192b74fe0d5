"""Pictures of meshes and clouds without OpenGL: an orthographic camera and a compiled z-buffer."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tercet.models.jit import jit

CLAY = (0.72, 0.76, 0.84)
LIGHT = np.array([-0.35, 0.55, 0.76])  # in the camera's frame: from the upper left, in front
# Cyclic, so nothing is mirrored. `io.turn_up` would show another side, and weights were aligned to these views.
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
    image = np.zeros((size, size, 4), np.uint8)
    if len(faces) == 0:
        return image
    corners = _to_camera(vertices, azimuth, elevation, up)[faces]  # [F, 3, 3]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    normals[normals[:, 2] < 0] *= -1  # both sides of a face are lit alike
    shade = 0.35 + 0.65 * np.clip(normals @ LIGHT, 0, 1)
    colors = shade[:, None] * np.asarray(CLAY if face_colors is None else face_colors)
    _draw_triangles(image, _to_pixels(corners, size), np.clip(colors, 0, 1) * 255, wireframe)
    return image


def render_points(
    points: np.ndarray,
    colors: np.ndarray | None = None,
    size: int = 224,
    azimuth: float = 30.0,
    elevation: float = 20.0,
    up: str = "y",
) -> np.ndarray:
    """Square dots, sized by the cloud's density and dimmed with distance, framed as `render_mesh` frames."""
    image = np.zeros((size, size, 4), np.uint8)
    if len(points) == 0:
        return image
    camera = _to_camera(points, azimuth, elevation, up)
    shade = 0.7 + 0.3 * camera[:, 2:] if colors is None else 0.9 + 0.1 * camera[:, 2:]
    shaded = np.clip(shade * np.asarray(CLAY if colors is None else colors), 0, 1) * 255
    dot = int(np.clip(round(0.8 * size / np.sqrt(len(points))), 1, max(2, size // 80)))
    _draw_dots(image, _to_pixels(camera, size), shaded, dot)
    return image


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


def _to_camera(points: np.ndarray, azimuth: float, elevation: float, up: str) -> np.ndarray:
    """Into the unit ball, x right, y up, z towards the viewer. The scale is the same from every side."""
    points = np.asarray(points, np.float64)[:, TO_Y_UP[up]]
    points = points - (points.min(0) + points.max(0)) / 2
    points /= max(np.linalg.norm(points, axis=1).max(), 1e-30)
    a, e = np.radians([azimuth, elevation])
    right = [np.cos(a), 0, -np.sin(a)]
    above = [-np.sin(e) * np.sin(a), np.cos(e), -np.sin(e) * np.cos(a)]
    towards = [np.cos(e) * np.sin(a), np.sin(e), np.cos(e) * np.cos(a)]
    return points @ np.array([right, above, towards]).T


def _to_pixels(camera: np.ndarray, size: int) -> np.ndarray:
    return camera * (0.48 * size, -0.48 * size, 1) + (size / 2, size / 2, 0)


@jit
def _draw_triangles(image: np.ndarray, corners: np.ndarray, colors: np.ndarray, wireframe: bool) -> None:
    size = len(image)
    depth = np.full((size, size), -np.inf)
    for face in range(len(corners)):
        (ax, ay, az), (bx, by, bz), (cx, cy, cz) = corners[face, 0], corners[face, 1], corners[face, 2]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if not abs(area) > 1e-12:
            continue
        # A barycentric weight times the height over the opposite edge is the distance to that edge.
        height_a = abs(area) / np.hypot(cx - bx, cy - by)
        height_b = abs(area) / np.hypot(ax - cx, ay - cy)
        height_c = abs(area) / np.hypot(bx - ax, by - ay)
        for row in range(max(int(min(ay, by, cy)), 0), min(int(max(ay, by, cy)) + 1, size)):
            for column in range(max(int(min(ax, bx, cx)), 0), min(int(max(ax, bx, cx)) + 1, size)):
                x, y = column + 0.5, row + 0.5
                a = ((bx - x) * (cy - y) - (by - y) * (cx - x)) / area
                b = ((cx - x) * (ay - y) - (cy - y) * (ax - x)) / area
                c = 1 - a - b
                z = a * az + b * bz + c * cz
                if min(a, b, c) < -1e-9 or z <= depth[row, column]:
                    continue
                depth[row, column] = z
                ink = 1.0
                if wireframe:
                    ink = min(1.0, 0.25 + 0.8 * min(a * height_a, b * height_b, c * height_c))
                for channel in range(3):
                    image[row, column, channel] = colors[face, channel] * ink
                image[row, column, 3] = 255


@jit
def _draw_dots(image: np.ndarray, pixels: np.ndarray, colors: np.ndarray, dot: int) -> None:
    size = len(image)
    depth = np.full((size, size), -np.inf)
    for point in range(len(pixels)):
        left, top = int(pixels[point, 0] - (dot - 1) / 2), int(pixels[point, 1] - (dot - 1) / 2)
        for row in range(max(top, 0), min(top + dot, size)):
            for column in range(max(left, 0), min(left + dot, size)):
                if pixels[point, 2] > depth[row, column]:
                    depth[row, column] = pixels[point, 2]
                    for channel in range(3):
                        image[row, column, channel] = colors[point, channel]
                    image[row, column, 3] = 255
