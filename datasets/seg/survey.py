"""Measuring a data set, to derive the lengths and habits that a recipe leaves open."""

from collections.abc import Iterator, Sequence

import numpy as np

from tercet.common.errors import DataError

from .scene import Entry, Scene

VOXELS_PER_OBJECT = 28  # along a typical object's diagonal
POINTS_PER_VOXEL = 1.45  # with fewer, surfaces fall apart into lone voxels


def some_scenes(entries: Sequence[Entry], count: int = 16) -> Iterator[Scene]:
    """Readable scenes from all over the list."""
    errors, found = [], 0
    stride = max(len(entries) // count, 1)
    for index in np.argsort(np.arange(len(entries)) % stride, kind="stable"):
        try:
            scene = entries[index].read()
        except DataError as error:
            errors.append(error)
            continue
        yield scene
        if (found := found + 1) == count:
            return
    if not found:
        raise errors[0] if errors else DataError("there is no training scene; put some in a folder named train/")


def readable_scenes(entries: Sequence[Entry], problems: list[str]) -> Iterator[Scene]:
    """All of them. Why the others cannot be read is added to `problems`."""
    for entry in entries:
        try:
            yield entry.read()
        except DataError as error:
            problems.append(str(error))


def survey(scenes: Iterator[Scene]) -> dict[str, float]:
    """`object_size`, a `voxel_size` that suits it and the scans' density, `paste_onto` for stacked objects, and the
    share of objects that are `aloft`."""
    diagonals: list[float] = []
    stacked: list[bool] = []
    aloft: list[bool] = []
    extents, finest = [], []
    for scene in scenes:
        low, high = object_boxes(scene)
        diagonals += np.linalg.norm(high - low, axis=1).tolist()
        stacked += _stands_on_another(low, high).tolist()
        aloft += _is_aloft(scene.points[:: len(scene.points) // 5000 + 1], low[:200], high[:200]).tolist()
        extents.append(np.linalg.norm(np.subtract(*np.quantile(scene.points, [0.99, 0.01], axis=0))))
        finest.append(_finest_voxel(scene, float(extents[-1])))
    object_size = max(np.median(diagonals) if diagonals else np.median(extents) / 6, 4 * np.median(finest))
    voxel_size = max(object_size / VOXELS_PER_OBJECT, np.median(finest))
    paste_onto = min(0.35, 6 * np.mean(stacked)) if stacked else 0.0
    values = {"voxel_size": voxel_size, "object_size": object_size, "paste_onto": paste_onto}
    values["aloft"] = np.mean(aloft) if aloft else 0.0
    return {name: float(f"{value:.2g}") for name, value in values.items()}


def object_boxes(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest corner [G, 3] of each object of more than a few points."""
    order = np.argsort(scene.instances, kind="stable")
    ids, starts, sizes = np.unique(scene.instances[order], return_index=True, return_counts=True)
    points, real = scene.points[order], (ids >= 0) & (sizes >= 10)
    return np.minimum.reduceat(points, starts)[real], np.maximum.reduceat(points, starts)[real]


def count_voxels(points: np.ndarray, size: float) -> int:
    cells = ((points - points.min(0)) / size).astype(np.int64)
    keys = np.sort(cells[:, 0] * 73_856_093_000_003 + cells[:, 1] * 19_349_663 + cells[:, 2])
    return 1 + int(np.count_nonzero(np.diff(keys)))


def _finest_voxel(scene: Scene, extent: float) -> float:
    """The size at which the objects' voxels hold POINTS_PER_VOXEL points, by bisection."""
    points = scene.points[scene.instances >= 0] if (scene.instances >= 0).sum() > 50 else scene.points
    if len(points) > 100_000:  # a slab keeps the density
        points = points[np.argpartition(points[:, 0], 100_000)[:100_000]]
    low, high = (max(extent, 1e-12) * share for share in (1e-6, 0.2))
    distinct = count_voxels(points, low)  # a mesh may repeat its vertices
    for _ in range(12):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if distinct < POINTS_PER_VOXEL * count_voxels(points, middle) else (low, middle)
    return float(high)


def _stands_on_another(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    low, high = low[:2000], high[:2000]
    centre = (low + high) / 2
    over = ((centre[:, None, :2] > low[:, :2]) & (centre[:, None, :2] < high[:, :2])).all(2)
    return (over & (low[:, None, 2] > centre[:, 2])).any(1)


def _is_aloft(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether the scene goes on well below each object."""
    found = []
    for own_low, own_high in zip(low, high, strict=True):
        size = np.linalg.norm(own_high - own_low)
        near = (np.abs(points[:, :2] - (own_low + own_high)[:2] / 2) < size).all(1)
        found.append(own_low[2] - points[near, 2].min(initial=np.inf) > 0.25 * size)
    return np.array(found, bool)
