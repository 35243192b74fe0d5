"""A tree of boxes over triangles, for the nearest place on a mesh and for rays."""

from typing import NamedTuple

import numpy as np

from tercet.models.jit import kernel

from .triangles import Mesh
from .vectors import Vector, cross, dot, minus, plus, row

LEAF = 4  # faces in a leaf, at most
STACK = 128  # deeper than any tree: from half of it on, nodes are split by count
LIFT = 1e-6  # of the diagonal: well above rounding, and well below the gaps that edits keep between faces
# Along no axis or diagonal, so that a ray through a regular mesh meets no edge, where it would count twice.
SKEW_DIRECTIONS = np.array([[0.2718, 0.9069, 0.3220], [-0.8317, 0.1414, 0.5369], [0.4472, 0.3141, -0.8375]])
NO_SIDE = (0.0, 0.0, 0.0)


class Tree(NamedTuple):
    """A mesh and its boxes. Faces may change in place if `grow` is told; one that starts with -1 is gone."""

    vertices: np.ndarray  # [V, 3] float64
    faces: np.ndarray  # [F, 3] int64
    boxes: np.ndarray  # [nodes, 6] low and high corner
    links: np.ndarray  # [nodes, 4] first child (0 in a leaf), start and end in `order`, parent
    order: np.ndarray  # [F] faces, leaf by leaf
    leaves: np.ndarray  # [F] the leaf of each face
    stack: np.ndarray  # scratch for a walk through the tree


def build_tree(mesh: Mesh) -> Tree:
    """The tree has its own copy of the mesh."""
    vertices = np.array(mesh.vertices, np.float64, order="C")
    faces = np.array(mesh.faces, np.int64, order="C")
    count = len(faces)
    links = np.zeros((2 * count + 1, 4), np.int64)
    order = np.arange(count)
    leaves = np.empty(count, np.int64)
    nodes = _split(vertices, faces, np.empty((count, 3)), links, order, leaves, np.zeros(len(links), np.uint8))
    boxes = np.tile([np.inf] * 3 + [-np.inf] * 3, (nodes, 1))
    tree = Tree(vertices, faces, boxes, links[:nodes], order, leaves, np.empty(STACK, np.int64))
    _wrap(tree)
    return tree


@kernel
def _split(
    vertices: np.ndarray,
    faces: np.ndarray,
    centres: np.ndarray,
    links: np.ndarray,
    order: np.ndarray,
    leaves: np.ndarray,
    depths: np.ndarray,
) -> int:
    """Halve each node's longest side until it holds few faces. Returns the number of nodes."""
    for face in range(len(faces)):
        for axis in range(3):
            centres[face, axis] = (
                vertices[faces[face, 0], axis] + vertices[faces[face, 1], axis] + vertices[faces[face, 2], axis]
            )
    links[0, 2] = len(faces)
    links[0, 3] = -1
    node = 0
    nodes = 1
    while node < nodes:
        start, end = links[node, 1], links[node, 2]
        if end - start <= LEAF:
            for place in range(start, end):
                leaves[order[place]] = node
        else:
            widest, across, middle = -1.0, 0, 0.0
            for axis in range(3):
                low = high = centres[start, axis]
                for place in range(start, end, 1 + (end - start) // 64):
                    low = min(low, centres[place, axis])
                    high = max(high, centres[place, axis])
                if high - low > widest:
                    widest = high - low
                    across = axis
                    middle = (low + high) / 2
            cut = start
            for place in range(start, end):
                if centres[place, across] < middle:
                    order[cut], order[place] = order[place], order[cut]
                    for axis in range(3):
                        centres[cut, axis], centres[place, axis] = centres[place, axis], centres[cut, axis]
                    cut += 1
            if not start < cut < end or depths[node] >= STACK // 2:
                cut = (start + end) // 2
            links[node, 0] = nodes
            links[nodes, 1] = start
            links[nodes, 2] = cut
            links[nodes + 1, 1] = cut
            links[nodes + 1, 2] = end
            links[nodes, 3] = links[nodes + 1, 3] = node
            depths[nodes] = depths[nodes + 1] = depths[node] + 1
            nodes += 2
        node += 1
    return nodes


@kernel
def _wrap(tree: Tree) -> None:
    for face in tree.order:
        grow(tree, face)


@kernel
def grow(tree: Tree, face: int) -> None:
    """Widen the boxes above a face, so that they hold it where it now is."""
    low, high = bounds(*corners_of(tree, face))
    node = tree.leaves[face]
    widened = True
    while node >= 0 and widened:
        widened = False
        for axis in range(3):
            if low[axis] < tree.boxes[node, axis]:
                tree.boxes[node, axis] = low[axis]
                widened = True
            if high[axis] > tree.boxes[node, 3 + axis]:
                tree.boxes[node, 3 + axis] = high[axis]
                widened = True
        node = tree.links[node, 3]


@kernel
def corners_of(tree: Tree, face: int) -> tuple[Vector, Vector, Vector]:
    vertices, faces = tree.vertices, tree.faces
    return row(vertices, faces[face, 0]), row(vertices, faces[face, 1]), row(vertices, faces[face, 2])


@kernel
def visit(tree: Tree, size: int, wanted: bool, swap: int) -> tuple[int, int, int]:
    """One step of every walk through the tree: takes the top node off a stack of `size`, and opens it if `wanted`.

    Returns the new size, and a leaf's range in `order`. The second child is visited first, unless `swap` is 1.
    """
    node = tree.stack[size - 1]
    child = tree.links[node, 0]
    if not wanted:
        return size - 1, 0, 0
    if child == 0:
        return size - 1, tree.links[node, 1], tree.links[node, 2]
    tree.stack[size - 1] = child + swap
    tree.stack[size] = child + 1 - swap
    return size + 1, 0, 0


@kernel
def bounds(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    low = min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2])
    return low, (max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2]))


@kernel
def nearest_in_triangle(point: Vector, a: Vector, b: Vector, c: Vector) -> tuple[float, float, float]:
    """The squared distance, and the nearest place as a + u (b - a) + v (c - a)."""
    first, second, offset = minus(b, a), minus(c, a), minus(point, a)
    ff, fs, ss = dot(first, first), dot(first, second), dot(second, second)
    fo, so = dot(first, offset), dot(second, offset)
    u, v, whole = ss * fo - fs * so, ff * so - fs * fo, ff * ss - fs * fs
    if u >= 0 and v >= 0 and u + v <= whole and whole > 1e-14 * ff * ss:
        u, v = u / whole, v / whole
    else:  # on one of the sides; each is scored by its squared distance less that of `a`
        s = min(max(fo / (ff + 1e-300), 0.0), 1.0)
        t = min(max(so / (ss + 1e-300), 0.0), 1.0)
        third = max(ff - 2 * fs + ss, 1e-300)
        along = so - fo - fs + ff
        w = min(max(along / third, 0.0), 1.0)
        on_first, on_second = s * (s * ff - 2 * fo), t * (t * ss - 2 * so)
        on_third = ff - 2 * fo + w * (w * third - 2 * along)
        u, v = (s, 0.0) if on_first < on_second else (0.0, t)
        if on_third < min(on_first, on_second):
            u = 1 - w
            v = w
    away = plus(plus(offset, first, -u), second, -v)
    return dot(away, away), u, v


@kernel
def _to_box(boxes: np.ndarray, node: int, point: Vector) -> float:
    x = max(boxes[node, 0] - point[0], point[0] - boxes[node, 3], 0.0)
    y = max(boxes[node, 1] - point[1], point[1] - boxes[node, 4], 0.0)
    z = max(boxes[node, 2] - point[2], point[2] - boxes[node, 5], 0.0)
    return x * x + y * y + z * z


@kernel
def nearest_face(
    tree: Tree, point: Vector, side: Vector, guess: int, near: float, margin: float
) -> tuple[int, float, float, float]:
    """The face, and what `nearest_in_triangle` says of it. Faces that look away from `side` count as further.

    The search ends at the first face within `near`.
    """
    best = (guess, np.inf, 0.0, 0.0)
    stack = tree.stack
    size = 1
    score = np.inf
    stack[0] = 0
    start, end = 0, -1  # the guess goes first, as a leaf of its own
    while True:
        for place in range(start, abs(end)):
            face = guess if end < 0 else tree.order[place]
            a, b, c = corners_of(tree, face)
            squared, u, v = nearest_in_triangle(point, a, b, c)
            if squared < score:
                normal = cross(minus(b, a), minus(c, a))
                facing = dot(normal, side)
                own = 16 * squared + margin**2 if facing < 0 and facing**2 > 0.1 * dot(normal, normal) else squared
                if own < score:
                    best = (face, squared, u, v)
                    score = own
        if size == 0 or score < near**2:
            return best
        node = stack[size - 1]
        child = tree.links[node, 0]
        wanted = _to_box(tree.boxes, node, point) < score
        swap = wanted and child > 0 and _to_box(tree.boxes, child, point) <= _to_box(tree.boxes, child + 1, point)
        size, start, end = visit(tree, size, wanted, int(swap))


class Nearest(NamedTuple):
    faces: np.ndarray  # [N]
    weights: np.ndarray  # [N, 3] of each face's corners
    places: np.ndarray  # [N, 3]
    distances: np.ndarray  # [N]


def nearest(
    tree: Tree, points: np.ndarray, sides: np.ndarray | None = None, near: float = 0.0, margin: float = 1e-3
) -> Nearest:
    """The nearest place on the mesh to each point. It is quickest where consecutive points are close.

    `sides` [N, 3] are unit normals or zeros; they keep a point on a thin wall from finding the wall's other side,
    which must be four times as close, and by `margin` closer still.
    """
    points, count = np.ascontiguousarray(points, np.float64), len(points)
    found = Nearest(np.empty(count, np.int64), np.empty((count, 3)), np.empty((count, 3)), np.empty(count))
    _nearest(tree, points, np.zeros_like(points) if sides is None else np.ascontiguousarray(sides), near, margin, found)
    return found


@kernel
def _nearest(tree: Tree, points: np.ndarray, sides: np.ndarray, near: float, margin: float, found: Nearest) -> None:
    face = np.int64(0)
    for index in range(len(points)):
        face, squared, u, v = nearest_face(tree, row(points, index), row(sides, index), face, near, margin)
        a, b, c = corners_of(tree, face)
        place = plus(plus(a, minus(b, a), u), minus(c, a), v)
        weights = (1 - u - v, u, v)
        found.faces[index] = face
        found.distances[index] = squared**0.5
        for axis in range(3):
            found.places[index, axis], found.weights[index, axis] = place[axis], weights[axis]


def sees_out(
    tree: Tree, points: np.ndarray, normals: np.ndarray, directions: np.ndarray, along_normals: bool = True
) -> np.ndarray:
    """[N]: whether its normal, or one of the `directions` [D, 3] on that side, leads from a point past every face."""
    starts = lifted(tree, points, normals)
    free = np.isinf(cast(tree, starts, normals, first=True).distances) & along_normals
    for direction in directions:
        rows = np.flatnonzero(~free & (normals @ direction > 0.05))
        free[rows] = np.isinf(cast(tree, starts[rows], direction, first=True).distances)
    return free


def winding_numbers(tree: Tree, points: np.ndarray) -> np.ndarray:
    """[N]: how many outward shells lie round each point, less the inward ones. Two rays outvote one through a hole."""
    return np.median([cast(tree, points, direction).windings for direction in SKEW_DIRECTIONS], axis=0)


def lifted(tree: Tree, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Points on the mesh, moved just clear of it."""
    return points + normals * (LIFT * np.linalg.norm(tree.boxes[0, 3:] - tree.boxes[0, :3]))


class Hits(NamedTuple):
    distances: np.ndarray  # [N] to the nearest face on each ray; inf if there is none
    windings: np.ndarray  # [N] the faces that it meets from behind, less those that it meets from the front


def cast(tree: Tree, origins: np.ndarray, directions: np.ndarray, first: bool = False) -> Hits:
    """`directions` are unit, [N, 3] or [3]. With `first`, a ray stops at whichever face it is first found to meet."""
    hits = Hits(np.full(len(origins), np.inf), np.zeros(len(origins), np.int64))
    directions = np.array(np.broadcast_to(directions, origins.shape), np.float64, order="C")
    _cast(tree, np.ascontiguousarray(origins, np.float64), directions, first, hits)
    return hits


@kernel
def _cast(tree: Tree, origins: np.ndarray, directions: np.ndarray, first: bool, hits: Hits) -> None:
    for ray in range(len(origins)):
        origin = row(origins, ray)
        direction = row(directions, ray)
        inverse = 1 / (direction[0] + 1e-30), 1 / (direction[1] + 1e-30), 1 / (direction[2] + 1e-30)
        tree.stack[0] = 0
        size = 1
        while size and not (first and hits.distances[ray] < np.inf):
            node = tree.stack[size - 1]
            size, start, end = visit(tree, size, _ray_meets_box(tree.boxes, node, origin, inverse), 0)
            for place in range(start, end):
                a, b, c = corners_of(tree, tree.order[place])
                a, b, c = minus(a, origin), minus(b, origin), minus(c, origin)
                u = dot(direction, cross(b, c))
                v = dot(direction, cross(c, a))
                w = dot(direction, cross(a, b))
                volume = dot(a, cross(b, c))
                if (min(u, v, w) >= 0 or max(u, v, w) <= 0) and volume * (u + v + w) > 0:
                    hits.distances[ray] = min(hits.distances[ray], volume / (u + v + w))
                    hits.windings[ray] += 1 if volume > 0 else -1


@kernel
def _ray_meets_box(boxes: np.ndarray, node: int, origin: Vector, inverse: Vector) -> bool:
    enters = 0.0
    leaves = np.inf
    for axis in range(3):
        one = (boxes[node, axis] - origin[axis]) * inverse[axis]
        other = (boxes[node, 3 + axis] - origin[axis]) * inverse[axis]
        enters = max(enters, min(one, other))
        leaves = min(leaves, max(one, other))
    return enters <= leaves * (1 + 1e-9)


def sphere_directions(count: int) -> np.ndarray:
    """[count, 3] evenly spread, in an order in which neighbours are far apart in azimuth."""
    heights = 1 - (2 * np.arange(count) + 1) / count
    angles = np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    return np.stack([radii * np.cos(angles), heights, radii * np.sin(angles)], 1)
