"""What every reader returns, the settings that steer it, and the limits on input."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tercet.common.errors import DataError

from .cameras import Camera, camera_of_grid
from .materials import Appearance

MAX_FILE_BYTES = 16 << 30  # also after decompression
MAX_ELEMENTS = 500_000_000  # points or triangles in one file
MAX_POLYGON_CORNERS = 20_000
MAX_COORDINATE = 1e30  # squares and volumes must stay finite


@dataclass
class ReadOptions:
    """Settings for files that do not explain themselves. Every task holds them as `data.read`."""

    columns: list[str] | None = None  # column names of text and NPY clouds, e.g. [x,y,z,r,g,b,label]; _ skips one
    decimal: Literal["auto", "point", "comma"] = "auto"  # decimal mark in text clouds
    color_max: float | None = None  # the value of full brightness (1, 255, 65535); default: from type and range
    label_field: str | None = None  # column with the class of each point; "ignore" reads none
    instance_field: str | None = None  # column with the object id of each point; "ignore" reads none
    superpoint_field: str | None = None  # column with the superpoint id of each point; "ignore" reads none
    allow_flat: bool = False  # let `predict` take a file whose points all lie in one plane
    intrinsics: tuple[float, float, float, float] | None = None  # fx, fy, cx, cy of depth images; default: from a file
    depth_scale: float | None = None  # metres in a unit of a depth image; default: from that file, or 0.001
    color: str | None = None  # the colour image of a depth image; default: found beside it

    def __post_init__(self) -> None:
        if self.depth_scale is not None and not 0 < self.depth_scale <= 0.1:
            raise DataError(f"data.read.depth_scale is {self.depth_scale}, but is in metres: 0.001 for millimetres")


class Group(NamedTuple):
    name: str
    parent: int = -1
    matrix: np.ndarray = np.eye(4)  # into the world


@dataclass
class Authoring:
    """How an OBJ or USD file is built. The arrays have a row for each triangle."""

    groups: list[Group]  # parents first
    face_groups: np.ndarray  # [F]
    normals: np.ndarray | None = None  # [F, 3, 3]
    appearance: Appearance | None = None  # also where it holds no colour


@dataclass
class Geometry:
    """A mesh or a cloud, in the file's own coordinates and order, unwelded."""

    points: np.ndarray  # [N, 3] float64
    faces: np.ndarray | None = None  # [F, 3] int64
    normals: np.ndarray | None = None  # [N, 3] float32
    colors: np.ndarray | None = None  # [N, 3] float32 in 0..1
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # [N]: label, instance, superpoint int64; score float64
    unused_columns: list[str] = field(default_factory=list)  # present in the file, but given no meaning
    dropped: int = 0  # rows left out: without a finite position, or withheld, or splats that show no surface
    appearance: Appearance | None = None  # a mesh's materials, which hold more of its colour than `colors` can
    warnings: list[str] = field(default_factory=list)  # what the file refers to, but could not be had
    cameras: list[Camera] = field(default_factory=list)  # that saw the points, where the file tells
    polygon_sizes: np.ndarray | None = None  # the corners of each polygon that `faces` were cut from, in order
    authoring: Authoring | None = None

    @property
    def kind(self) -> str:
        return "cloud" if self.faces is None else "mesh"

    def refuse_flat(self, path: object, options: ReadOptions) -> None:
        """A flat input to `predict` is more often a broken export than an object."""
        if options.allow_flat or not _is_flat(self.points):
            return
        away = np.abs(self.points - np.median(self.points, axis=0)).max(1)
        if _is_flat(
            self.points[away <= 100 * np.median(away[away > 0] if away.any() else away)]
        ):  # beside a far point, anything is flat
            raise DataError(
                f"{path}: is flat, with all its points in one plane; export it in 3D, or set data.read.allow_flat=true"
            )

    def require(self, name: str, path: object) -> np.ndarray:
        """The per-point field `name`, or an error that says how to point at the right column."""
        if name in self.fields:
            return self.fields[name]
        if not self.unused_columns:
            raise DataError(f"{path}: has no per-point `{name}`; save it with a column of that name")
        raise DataError(
            f"{path}: has no per-point `{name}`, and these columns have no known meaning: "
            f"{', '.join(self.unused_columns[:12])}; choose one with data.read.{name}_field, "
            "or name them all with data.read.columns"
        )


def add_grid_camera(geometry: Geometry, height: int, width: int) -> None:
    """For an organised cloud, whose rows are the pixels of an image."""
    if min(height, width) > 1 and height * width == len(geometry.points):
        colors = None if geometry.colors is None else geometry.colors.reshape(height, width, 3)
        camera = camera_of_grid(geometry.points.reshape(height, width, 3), colors)
        geometry.cameras = [] if camera is None else [camera]


def _is_flat(points: np.ndarray) -> bool:
    centred = points - points.mean(0)
    spread = np.linalg.eigvalsh(centred.T @ centred)
    return bool(spread[0] <= 1e-12 * spread[2])


def check_count(count: int, item_bytes: int, available: int, what: str) -> None:
    """Refuse a count from a header before anything of that size is allocated."""
    if count < 0 or count * item_bytes > available:
        raise DataError(
            f"the header declares {count:,} {what}, which the file does not hold; "
            "it is truncated or damaged, so copy or export it again"
        )
    if count > MAX_ELEMENTS:
        raise DataError(f"{count:,} {what} exceed the limit of {MAX_ELEMENTS:,}; split the file")


def validated(geometry: Geometry) -> Geometry:
    """Drop rows without a position, and refuse what has no shape."""
    points, faces = geometry.points, geometry.faces
    if faces is not None and len(faces) == 0:
        faces = geometry.faces = geometry.appearance = None
    if faces is not None and (faces.min() < 0 or faces.max() >= len(points)):
        raise DataError(f"a face uses a vertex beyond the {len(points):,} in the file; export it again")
    if not np.isfinite(points).all():
        keep = np.isfinite(points).all(1)
        if faces is not None:
            if not keep[faces].all():
                raise DataError("a face uses a vertex that is NaN or infinite; delete those vertices and export again")
            faces = geometry.faces = (np.cumsum(keep) - 1)[faces]
        points = geometry.points = points[keep]
        geometry.normals = None if geometry.normals is None else geometry.normals[keep]
        geometry.colors = None if geometry.colors is None else geometry.colors[keep]
        geometry.fields = {name: values[keep] for name, values in geometry.fields.items()}
        geometry.dropped = int((~keep).sum())
    if len(points) == 0:
        raise DataError("holds no points" + (": every row is NaN" if geometry.dropped else "") + "; export it again")
    if max(points.max(), -points.min()) > MAX_COORDINATE:
        raise DataError(f"has coordinates beyond {MAX_COORDINATE:g}; it is damaged, so export it again")
    if (points[-1] == points[0]).all() and (points == points[0]).all():
        raise DataError("holds a single point, which has no shape; export the whole object")
    if faces is not None and not (_has_area(points, faces[:8]) or _has_area(points, faces)):
        raise DataError("is flattened to a line: every face has zero area; check the scale it was exported with")
    return geometry


def _has_area(points: np.ndarray, faces: np.ndarray) -> bool:
    a, b, c = points[faces].transpose(1, 0, 2)
    return bool(np.cross(b - a, c - a).any())
