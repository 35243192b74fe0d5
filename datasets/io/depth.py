"""A depth camera's images as clouds in metres: one frame in the camera's coordinates, or posed frames fused."""

import io
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tercet.common.errors import DataError, reading
from tercet.models.geometry.voxels import group_means, thin

from .cameras import Calibration, Camera, camera_files, find_camera_file, read_calibration, read_numbers
from .geometry import Geometry, ReadOptions
from .materials import Texture

MILLIMETRE = 0.001  # nearly every camera's unit of depth
MOST_FUSED = 48  # frames, taken evenly from a longer sequence
FUSED_CELL = 2.0  # pixels, at the median depth: the points of all frames in a cell that wide become one
_PHOTO_WORDS = ("rgb", "color", "colour", "image", "images")
_PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".JPG", ".PNG")


def is_depth_image(path: Path) -> bool:
    """Whether a PNG in a folder is one. A height map is 16-bit grey too, but has no camera, and another name."""
    try:
        with path.open("rb") as file:
            head = file.read(26)
    except OSError:
        return False
    if not head.startswith(b"\x89PNG") or head[24:] != b"\x10\x00":  # bits a sample, and colour type
        return False
    return "depth" in f"{path.parent.name}/{path.name}".lower() or find_camera_file(path) is not None


def read_depth(path: Path, options: ReadOptions) -> Geometry:
    return _read_frame(path, _calibration(path, options), np.eye(4), options.color)


def frame_files(image: Path) -> list[Path]:
    """What a depth image is read with."""
    return [path for path in (find_camera_file(image), _find_photo(image)) if path is not None]


def posed_frames(folder: Path) -> Path | None:
    """If `folder` holds depth images with poses, its camera file, which then stands for them all."""
    if not (found := camera_files(folder)) or len(images := sequence_images(folder)) < 2:
        return None
    try:
        return found[0] if _poses(found[0], images, [0]) else None
    except DataError:
        return found[0]  # the reader will name the fault


def sequence_images(folder: Path) -> list[Path]:
    """In the order of their numbers."""
    images = [*folder.glob("depth/[!.]*.png")] or [*folder.glob("[!.]*depth*.png")] + [*folder.glob("depth*.png")]
    return sorted(set(images), key=lambda path: ([*map(int, re.findall(r"[0-9]+", path.stem))], path.name))


def read_frames(camera_file: Path, options: ReadOptions) -> Geometry:
    """The frames beside `camera_file` as one cloud, in the coordinates of their poses."""
    images = sequence_images(camera_file.parent)
    chosen = np.linspace(0, len(images) - 1, min(len(images), MOST_FUSED)).round().astype(int).tolist()
    if not chosen or not (poses := _poses(camera_file, images, chosen)):
        raise DataError("has no depth images with poses beside it; name a depth image, or a mesh or cloud file")
    frames = []
    cell = 0.0
    for number, pose in zip(chosen, poses, strict=True):
        if not np.isfinite(pose).all():  # the tracking was lost
            continue
        with reading(images[number].name):
            frame = _read_frame(images[number], _calibration(images[number], options), pose, None)
        if len(frame.points):
            camera = frame.cameras[0]
            cell = cell or FUSED_CELL / np.median(camera.project(frame.points)[:, 2]) / camera.intrinsics[0]
            frames.append(_averaged(frame, cell))
    if not frames:
        raise DataError("none of its frames has both a depth and a finite pose; record it again")
    colors = [frame.colors for frame in frames if frame.colors is not None]
    fused = Geometry(np.concatenate([frame.points for frame in frames]))
    fused.colors = np.concatenate(colors) if len(colors) == len(frames) else None
    fused.cameras = [frame.cameras[0] for frame in frames]
    fused.warnings = list(dict.fromkeys(warning for frame in frames for warning in frame.warnings))
    if len(frames) < len(images):
        fused.warnings.append(f"{len(frames)} of its {len(images):,} frames are fused")
    return _averaged(fused, cell)


def _averaged(cloud: Geometry, cell: float) -> Geometry:
    kept, groups = thin(cloud.points, cell)
    colors = None if cloud.colors is None else group_means(cloud.colors, groups, len(kept)).astype(np.float32)
    return replace(cloud, points=group_means(cloud.points, groups, len(kept)), colors=colors)


def _poses(camera_file: Path, images: list[Path], chosen: list[int]) -> list[np.ndarray]:
    """[4, 4] from each chosen camera to the world: BOP's, Open3D's log, or a file a frame. Empty if there are none."""
    if camera_file.name == "scene_camera.json":
        poses = [read_calibration(camera_file, images[number]).pose for number in chosen]
        return [pose for pose in poses if pose is not None] if all(pose is not None for pose in poses) else []
    folder = camera_file.parent
    for name in ("trajectory.log", "odometry.log", "scene/trajectory.log"):
        if (folder / name).is_file():
            numbers = read_numbers(folder / name)
            if len(numbers) != 19 * len(images):  # three counts, and a matrix
                raise DataError(f"{name} does not hold a pose for each of the {len(images):,} depth images")
            return list(numbers.reshape(-1, 19)[chosen, 3:].reshape(-1, 4, 4))
    matrices = []
    for image in (images[number] for number in chosen):
        names = (f"pose/{image.stem}.txt", f"poses/{image.stem}.txt", f"{image.stem.replace('depth', 'pose')}.txt")
        if (path := next((folder / name for name in names if (folder / name).is_file()), None)) is None:
            return []
        if len(numbers := read_numbers(path)) != 16:
            raise DataError(f"{path} is not a 4 x 4 matrix from the camera to the world; write it as one")
        matrices.append(numbers.reshape(4, 4))
    return matrices


def _calibration(image: Path, options: ReadOptions) -> Calibration:
    """The settings come before what a file says."""
    path = find_camera_file(image)
    if options.intrinsics is None:
        if path is None:
            _decode(image)  # a photograph is told that it is one
            raise DataError("has no camera file beside it; set data.read.intrinsics=[fx,fy,cx,cy]")
        found = read_calibration(path, image)
    else:
        try:
            depth_scale = None if path is None else read_calibration(path, image).depth_scale
        except DataError:  # whatever that file is, it is not needed
            depth_scale = None
        found = Calibration(options.intrinsics, depth_scale)
    if not np.isfinite(found.intrinsics).all() or min(found.intrinsics[:2]) <= 0:
        raise DataError(f"its focal lengths are {found.intrinsics[:2]}; set data.read.intrinsics=[fx,fy,cx,cy]")
    return found._replace(depth_scale=options.depth_scale or found.depth_scale)


def _read_frame(path: Path, calibration: Calibration, pose: np.ndarray, photo: str | None) -> Geometry:
    units = _decode(path)
    height, width = units.shape
    *_, cx, cy = calibration.intrinsics
    if calibration.shape not in (None, units.shape) or not (0.2 < cx / width < 0.8 and 0.2 < cy / height < 0.8):
        raise DataError(
            f"has {width} x {height} pixels, but its camera is for another size, with the centre at ({cx:g}, {cy:g}); "
            "set data.read.intrinsics=[fx,fy,cx,cy] to those of the depth image"
        )
    camera = Camera(calibration.intrinsics, (height, width), pose[:3, :3], pose[:3, 3], in_metres=True)
    returned = (units > 0) & (units < 65535)  # some cameras mark a miss with the largest value
    depth = units * (calibration.depth_scale or MILLIMETRE)
    geometry = Geometry(camera.unproject(depth)[returned], cameras=[camera])

    if (photo_path := Path(photo) if photo else _find_photo(path)) is None:
        return geometry
    texture = Texture(photo_path.name, partial(_photo_bytes, photo_path))
    pixels = texture.pixels
    if pixels is None:
        problem = texture.problem.replace("its texture", "its colour image", 1)
    elif abs(pixels.shape[1] / pixels.shape[0] * height / width - 1) > 0.01:
        problem = f"its colour image {photo_path.name!r} shows another view than its depth; align the two"
    else:
        camera.photo = texture
        fitted = np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BOX))
        geometry.colors = fitted[returned] / np.float32(255)
        return geometry
    if photo:
        raise DataError(f"{problem} (data.read.color)")
    geometry.warnings.append(problem)
    return geometry


def _decode(path: Path) -> np.ndarray:
    data = path.read_bytes()
    try:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if image.mode.startswith("I"):
                return np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise DataError("is not a whole PNG image; copy or export it again") from None
    raise DataError("is a picture, and not a 16-bit depth image; save the camera's raw depth, not a view of it")


def _find_photo(image: Path) -> Path | None:
    """`rgb/1.jpg` for `depth/1.png`, or `a-color.png` for `a-depth.png`."""
    folder = image.absolute().parent
    places = []
    for word in _PHOTO_WORDS:
        stem = re.sub("(?i)depth", word, image.stem)
        if "depth" in folder.name.lower():
            places += [(folder.with_name(word), image.stem), (folder.with_name(word), stem)]
        if stem != image.stem:
            places += [(folder, stem), (folder, re.sub("(?i)depth", word.title(), image.stem))]
    paths = (place / (stem + suffix) for place, stem in places for suffix in _PHOTO_SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def _photo_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise DataError("is missing; check its path")
    return path.read_bytes()
