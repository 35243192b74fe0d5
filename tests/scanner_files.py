"""Writers of small files, from the formats' descriptions where no library writes them."""

import io
import struct

import numpy as np
import plyfile
import trimesh
from PIL import Image

QUARTERS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)  # as seen: red at top left


def ptx_scan(points, colors, pose):
    """`pose` has its translation in the last column; the file has it in the last row."""
    header = [[len(points) // 2], [2], pose[:3, 3], *pose[:3, :3].T, *pose.T]
    rows = [[*point, 0.5, *color] for point, color in zip(points, colors, strict=True)]
    return "".join(" ".join(map(str, row)) + "\n" for row in header + rows)


def colmap_bytes(points, colors):
    rows = [
        struct.pack("<Q3d3BdQ", i + 1, *point, *color, 0.8, 2 + i % 3) + struct.pack("<II", 1, i) * (2 + i % 3)
        for i, (point, color) in enumerate(zip(points, colors, strict=True))
    ]
    return struct.pack("<Q", len(rows)) + b"".join(rows)


def ply_of(**elements):
    stream = io.BytesIO()
    plyfile.PlyData([plyfile.PlyElement.describe(rows, name) for name, rows in elements.items()]).write(stream)
    return stream.getvalue()


def packed_splats(points, colors, color_bounds=False):
    chunks, rows = [], []
    for start in range(0, len(points), 256):
        values = np.hstack([points, colors / 255])[start : start + 256]
        low, high = values.min(0), values.max(0)
        if not color_bounds:
            low[3:], high[3:] = 0, 1
        steps = np.rint((values - low) / (high - low) * [2047, 1023, 2047, 255, 255, 255]).astype(int).tolist()
        rows += [(x << 21 | y << 11 | z, r << 24 | g << 16 | b << 8 | 255) for x, y, z, r, g, b in steps]
        chunks.append((*low[: 3 + 3 * color_bounds], *high[: 3 + 3 * color_bounds]))
    bounds = [(f"{end}_{name}", "f4") for end in ("min", "max") for name in "xyzrgb"[: 3 + 3 * color_bounds]]
    vertex = np.array(rows, [("packed_position", "u4"), ("packed_color", "u4")])
    return ply_of(chunk=np.array(chunks, bounds), vertex=vertex)


def textured_square():
    """The unit square in the xy plane, showing QUARTERS upright."""
    vertices = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]])
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(QUARTERS.repeat(8, 0).repeat(8, 1)))
    visual = trimesh.visual.TextureVisuals(vertices[:, :2], material)
    return trimesh.Trimesh(vertices, [[0, 1, 2], [0, 2, 3]], visual=visual, process=False)
