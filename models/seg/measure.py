"""The size and shape of a scanned object, from its points alone. What the scanner did not see is not counted."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import ConvexHull, Delaunay, QhullError, cKDTree

MOST_POINTS = 3000  # a denser object is averaged down to about so many
NEIGHBOURS = 14
PATCH_POINTS = 40
HOLE = 2.2  # in point spacings: a triangle with a wider circle round it spans a hole
SLENDER = 2.5  # an object with more length for its width is measured along its middle
FEWEST_SLICES = 4  # that leave a line without the two at its ends


class Measures(NamedTuple):
    """In the points' own unit, z up."""

    centre: np.ndarray  # [3] of the box
    sides: np.ndarray  # [3] of the tightest box found, longest first
    axes: np.ndarray  # [3, 3] a row for each side
    top: float  # z of the highest point
    bottom: float
    length: float  # along its middle if it is slender and bent, else the longest side
    area: float  # of the seen surface; a thin sheet counts once
    hull_volume: float
    tilt: float  # degrees between the longest side and the vertical


def measure(points: np.ndarray) -> Measures:
    origin = points[0]
    points, spacings = _smooth(_average_down(np.unique(points - origin, axis=0)))
    try:
        hull = ConvexHull(points)
    except QhullError:  # flat, or hardly any points
        hull = None
    centre, sides, axes = _tightest_box(points, hull)
    tilt = float(np.degrees(np.arccos(min(abs(axes[0, 2]), 1))))
    length = max(_length_along(points, float(np.median(spacings))), float(sides[0]))
    top, bottom = float(points[:, 2].max() + origin[2]), float(points[:, 2].min() + origin[2])
    volume = 0.0 if hull is None else float(hull.volume)
    return Measures(centre + origin, sides, axes, top, bottom, length, _area(points, spacings), volume, tilt)


class Ground:
    """The level of what objects stand on, from the points that are in no object. Under a plant, that is its foot."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points[:: len(points) // 200_000 + 1]
        self.tree = cKDTree(self.points[:, :2], balanced_tree=False)

    def under(self, found: Measures) -> float:
        nearest = self.tree.query(found.centre[:2], min(30, len(self.points)))[0]
        reach = max(0.75 * float(np.linalg.norm(found.sides)), 1.5 * float(np.max(nearest)))
        heights = self.points[self.tree.query_ball_point(found.centre[:2], 1.001 * reach), 2]
        lowest = np.quantile(heights, 0.01)  # noise reaches below the ground, so take the middle of the lowest layer
        return min(float(np.median(heights[heights <= lowest + 0.05 * reach])), found.top)


def _average_down(points: np.ndarray) -> np.ndarray:
    means, cell = points, float(np.ptp(points, axis=0).max()) / 200
    while len(means) > MOST_POINTS:
        cells = np.floor((points - points.min(0)) / cell).astype(np.int64) @ (1 << 20, 1 << 10, 1)
        _, groups, counts = np.unique(cells, return_inverse=True, return_counts=True)
        means = np.stack([np.bincount(groups, axis) / counts for axis in points.T], 1)
        cell *= max(np.sqrt(len(means) / MOST_POINTS), 1.15)
    return means


def _smooth(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point moved onto the plane of its neighbours, as noise makes everything larger; and the spacing there."""
    if len(points) <= 2 * NEIGHBOURS:
        return points, np.full(len(points), np.ptp(points, axis=0).max() / np.sqrt(len(points)))
    distances, near = cKDTree(points).query(points, NEIGHBOURS + 1)
    centres = points[near].mean(1)
    local = points[near] - centres[:, None]
    normals = np.linalg.eigh(local.transpose(0, 2, 1) @ local)[1][:, :, 0]
    moves = -normals * ((points - centres) * normals).sum(1, keepdims=True)
    moves -= moves[near].mean(1)  # what the neighbours share is curvature, not noise
    return points + moves, distances[:, -1] * np.sqrt(np.pi / NEIGHBOURS)


def _tightest_box(points: np.ndarray, hull: ConvexHull | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Among the boxes with a side that is level, or along a main axis or a large face of the hull."""
    normals, bonus = (
        [np.eye(3)[2], *np.linalg.eigh(np.cov(points.T, bias=True))[1].T],
        0.9,
    )  # level unless clearly worse
    if hull is not None:
        a, b, c = points[hull.simplices].transpose(1, 0, 2)
        normals += list(hull.equations[np.argsort(-np.linalg.norm(np.cross(b - a, c - a), axis=1))[:12], :3])
        points = points[hull.vertices]
    angles, boxes = np.radians(np.arange(0, 90, 0.5))[:, None], []
    margin = 0.01 * np.ptp(points, axis=0).max()  # so that a flat object's boxes still differ
    for number, normal in enumerate(normals):
        u, v = np.linalg.svd(normal[None])[2][1:]
        first = np.cos(angles) * u + np.sin(angles) * v
        frames = np.stack([first, np.cross(normal, first), np.broadcast_to(normal, first.shape)], 1)  # [A, 3, 3]
        volumes = (np.ptp(frames @ points.T, axis=2) + margin).prod(1)
        boxes.append((volumes.min() * (1 if number else bonus), frames[volumes.argmin()]))
    axes = min(boxes, key=lambda box: box[0])[1]
    low, high = (axes @ points.T).min(1), (axes @ points.T).max(1)
    order = np.argsort(low - high, kind="stable")
    return (low + high) / 2 @ axes, (high - low)[order], axes[order]


def _length_along(points: np.ndarray, spacing: float) -> float:
    """Of the line through the middles of slices from one end to the other; 0 for a stout object."""
    if len(points) <= 2 * NEIGHBOURS:
        return 0.0
    graph = _connected_graph(points)
    from_start = dijkstra(graph, False, int(dijkstra(graph, False, 0).argmax()))
    from_end = dijkstra(graph, False, int(from_start.argmax()))
    along, span = (from_start - from_end + from_start.max()) / 2, from_start.max()

    def middles(count: int) -> tuple[np.ndarray, np.ndarray]:
        slices = np.unique((along / span * count).astype(np.int64).clip(0, count - 1), return_inverse=True)[1]
        return np.stack([np.bincount(slices, axis) for axis in points.T], 1) / np.bincount(slices)[:, None], slices

    line, slices = middles(24)
    width = 2.5 * np.linalg.norm(points - line[slices], axis=1).mean()
    if span < SLENDER * width:
        return 0.0
    line, slices = middles(int(np.clip(span / max(0.7 * width, 4 * spacing), 3, 24)))
    # The paths end in corners, so the middles of the end slices lie off to a side, and the line stops before them.
    skipped = int(len(line) >= FEWEST_SLICES)
    line = line[skipped : len(line) - skipped]
    length = np.linalg.norm(np.diff(line, axis=0), axis=1).sum()
    for end, before, beyond in ((0, 1, slices <= skipped), (-1, -2, slices >= slices.max() - skipped)):
        heading = line[end] - line[before]
        length += ((points[beyond] - line[end]) @ heading).max() / max(np.linalg.norm(heading), 1e-300)
    return float(length)


def _connected_graph(points: np.ndarray) -> csr_matrix:
    """Near points are joined, and so are pieces that a shadow has parted, where they come closest."""
    first, second = np.repeat(np.arange(len(points)), 8), cKDTree(points).query(points, range(2, 10))[1].ravel()
    while True:
        lengths = np.linalg.norm(points[first] - points[second], axis=1) + 1e-300
        graph = csr_matrix((lengths, (first, second)), (len(points), len(points)))
        count, pieces = connected_components(graph, False)
        if count == 1:
            return graph
        inside, outside = np.flatnonzero(pieces == pieces[0]), np.flatnonzero(pieces != pieces[0])
        gaps, nearest = cKDTree(points[inside]).query(points[outside])
        first, second = np.append(first, outside[gaps.argmin()]), np.append(second, inside[nearest[gaps.argmin()]])


def _area(points: np.ndarray, spacings: np.ndarray) -> float:
    """Patch by patch, the triangles of its own plane. The surface goes on for half a spacing beyond the last points."""
    seeds, distances = [], np.full(len(points), np.inf)
    for _ in range(len(points) // PATCH_POINTS + 1):
        seeds.append(points[distances.argmax()])
        distances = np.minimum(distances, np.square(points - seeds[-1]).sum(1))
    owners, tree, area, border = cKDTree(seeds), cKDTree(points), 0.0, 0.0
    patch_of = owners.query(points)[1]
    for number, seed in enumerate(seeds):
        own = patch_of == number
        if not own.any():
            continue
        spacing, middle = np.median(spacings[own]), points[own].mean(0)
        rows = tree.query_ball_point(seed, np.linalg.norm(points[own] - seed, axis=1).max() + 2.5 * spacing)
        plane = np.linalg.eigh(np.cov(points[own].T, bias=True) + np.cov(points[rows].T, bias=True) / 4)[1]
        try:
            mesh = Delaunay((points[rows] - middle) @ plane[:, 1:])
        except QhullError:  # on one line
            continue
        corners = points[rows][mesh.simplices]
        edges = np.roll(corners, -1, 1) - np.roll(corners, -2, 1)  # [T, 3, 3] opposite each corner
        lengths, areas = np.linalg.norm(edges, axis=2), np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2
        solid = (lengths.prod(1) < 4 * areas * HOLE * spacing) | (lengths.max(1) < 2 * spacing)
        counted = solid & (owners.query(corners.mean(1))[1] == number)
        area += areas[counted].sum()
        border += (lengths * ~np.append(solid, False)[mesh.neighbors])[counted].sum()
    return float(area + border * np.sqrt(area / len(points)) / 2)
