"""A real camera: where it stood, its lens and its photograph; from the files beside a depth image, or from a grid."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import rq

from tercet.common.errors import DataError

from .materials import Texture
from .text import parse_numbers, read_text

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy in pixels; the first pixel's centre is (0, 0)
CAMERA_FILES = ("scene_camera.json", "*intrinsic*.json", "camera*.json", "*intrinsic*.txt", "cam_K.txt")
MAX_CAMERA_BYTES = 64 << 20
MOST_MISFIT = 2.0  # pixels by which a grid's points may miss their own, for a lens's distortion


@dataclass
class Camera:
    """Its own x is right, y down and z ahead."""

    intrinsics: Intrinsics
    shape: tuple[int, int]  # rows and columns
    axes: np.ndarray  # [3, 3], whose columns are its x, y and z in the cloud's coordinates
    position: np.ndarray  # [3]
    photo: Texture | None = None  # of the same view, in any resolution
    in_metres: bool = False  # whether the cloud's unit is known to be

    def project(self, points: np.ndarray) -> np.ndarray:
        """[..., 3]: x and y in pixels from the image's corner, and 1 / depth, which is negative behind the camera."""
        x, y, depth = np.moveaxis((points - self.position) @ self.axes, -1, 0)
        fx, fy, cx, cy = self.intrinsics
        nearness = 1 / (depth + 1e-300)
        return np.stack([x * nearness * fx + cx + 0.5, y * nearness * fy + cy + 0.5, nearness], -1)

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """[H, W] -> [H, W, 3]."""
        fx, fy, cx, cy = self.intrinsics
        rows, columns = np.indices(self.shape)
        local = np.stack([(columns - cx) / fx * depth, (rows - cy) / fy * depth, depth], -1)
        return local @ self.axes.T + self.position


class Calibration(NamedTuple):
    """What a camera file says of one depth image."""

    intrinsics: Intrinsics
    depth_scale: float | None = None  # metres a unit
    shape: tuple[int, int] | None = None
    pose: np.ndarray | None = None  # [4, 4] from the camera's coordinates to the world's, in metres


def camera_files(folder: Path) -> list[Path]:
    """The likeliest first. Of a pair for depth and colour, that of depth."""
    found = [path for pattern in CAMERA_FILES for path in sorted(folder.glob(pattern)) if path.name[0] != "."]
    return sorted(dict.fromkeys(found), key=lambda path: "color" in path.name or "rgb" in path.name)


def find_camera_file(image: Path) -> Path | None:
    """Beside a depth image, or beside the `depth` folder that holds it."""
    if (own := image.with_suffix(".json")).is_file():
        return own
    folder = image.absolute().parent
    found = camera_files(folder) or (camera_files(folder.parent) if "depth" in folder.name.lower() else [])
    return found[0] if found else None


def read_calibration(path: Path, image: Path) -> Calibration:
    """As BOP, Open3D, RealSense and ROS write it, or a bare matrix."""
    try:
        if path.suffix.lower() == ".txt":
            numbers = read_numbers(path)
            side = {9: 3, 16: 4}[len(numbers)]
            return Calibration(_from_matrix(numbers.reshape(side, side)))
        entry = _read_json(path, path.stat().st_mtime_ns)
        if all(key.isdecimal() for key in entry):  # BOP has an entry for each image
            entry = entry[str(int(image.stem))]
        return _from_json(entry)
    except DataError:
        raise
    except json.JSONDecodeError as error:
        raise DataError(f"{path} is not valid JSON ({error}); correct it, or set data.read.intrinsics") from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise DataError(
            f"{path} holds no camera for it (cam_K, intrinsic_matrix, or fx, fy, cx and cy); "
            "set data.read.intrinsics=[fx,fy,cx,cy]"
        ) from None


def read_numbers(path: Path) -> np.ndarray:
    lines = [line.partition("#")[0] for line in read_text(path, MAX_CAMERA_BYTES).splitlines()]
    return parse_numbers(" ".join(lines).replace(",", " ").encode())


@lru_cache(4)
def _read_json(path: Path, changed: int) -> Any:
    return json.loads(read_text(path, MAX_CAMERA_BYTES))


def _from_json(entry: dict) -> Calibration:
    if "intrinsic_matrix" in entry:  # Open3D's goes by columns
        intrinsics = _from_matrix(np.array(entry["intrinsic_matrix"], float).reshape(3, 3).T)
    elif key := next((key for key in ("cam_K", "K", "k") if key in entry), None):
        intrinsics = _from_matrix(np.array(entry[key], float).reshape(3, 3))
    else:
        cx, cy = (entry["ppx"], entry["ppy"]) if "ppx" in entry else (entry["cx"], entry["cy"])
        intrinsics = float(entry["fx"]), float(entry["fy"]), float(cx), float(cy)
    scale = entry.get("depth_scale", entry.get("depth_units"))
    shape = (int(entry["height"]), int(entry["width"])) if "height" in entry and "width" in entry else None
    pose = None
    if "cam_R_w2c" in entry:
        pose = np.eye(4)
        pose[:3, :3] = np.array(entry["cam_R_w2c"], float).reshape(3, 3).T
        pose[:3, 3] = -pose[:3, :3] @ np.array(entry["cam_t_w2c"], float).reshape(3) / 1000
    return Calibration(intrinsics, None if scale is None else _in_metres(float(scale)), shape, pose)


def _from_matrix(matrix: np.ndarray) -> Intrinsics:
    if matrix[2, :2].any():  # written the other way round
        matrix = matrix.T
    return float(matrix[0, 0]), float(matrix[1, 1]), float(matrix[0, 2]), float(matrix[1, 2])


def _in_metres(depth_scale: float) -> float:
    """Three conventions share this name. A unit is 0.05 to 10 mm in practice, so their values never meet."""
    if depth_scale < 0.02:  # RealSense: metres a unit
        return depth_scale
    if depth_scale < 50:  # BOP: millimetres a unit
        return depth_scale / 1000
    return 1 / depth_scale  # Open3D: units a metre


def camera_of_grid(points: np.ndarray, colors: np.ndarray | None) -> Camera | None:
    """The camera at the origin that saw `points` [H, W, 3] in their pixels, whatever the axes. None if none did."""
    with np.errstate(all="ignore"):
        rays = points / np.linalg.norm(points, axis=2, keepdims=True)
    rows, columns = np.nonzero(np.isfinite(rays).all(2))
    if len(rows) < 100:
        return None
    some = np.random.default_rng(0).permutation(len(rows))[:2000]
    rays = rays[rows[some], columns[some]]
    size = max(points.shape)
    pixels = np.column_stack([columns[some], rows[some]]) / size

    # The direct linear transform: the matrix that takes each ray to its pixel.
    across = np.hstack([rays, 0 * rays, -pixels[:, :1] * rays])
    down = np.hstack([0 * rays, rays, -pixels[:, 1:] * rays])
    matrix = np.linalg.svd(np.vstack([across, down]), full_matrices=False)[2][-1].reshape(3, 3)
    matrix *= np.sign((rays @ matrix[2]).sum())
    with np.errstate(all="ignore"):
        misfits = np.abs(rays @ matrix[:2].T / (rays @ matrix[2:].T) - pixels).max(1) * size
    if not np.quantile(misfits, 0.9) < MOST_MISFIT or not np.linalg.det(matrix) > 1e-9:
        return None
    lens, turn = rq(matrix)
    signs = np.sign(np.diag(lens))
    lens = lens * signs / abs(lens[2, 2]) * [[size], [size], [1]]
    photo = None if colors is None else Texture.of_pixels("its colours", np.rint(255 * colors).astype(np.uint8))
    return Camera(_from_matrix(np.triu(lens)), points.shape[:2], (signs[:, None] * turn).T, np.zeros(3), photo)
