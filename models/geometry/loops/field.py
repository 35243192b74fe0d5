"""Where the lines of a quad layout run on a finely divided surface.

A cross field follows curvature, creases and borders (Knöppel et al., "Globally optimal direction fields"). Along its
two directions run two waves, whose crests are the lines (Ray et al., "Periodic global parameterization").
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix, diags, spmatrix
from scipy.sparse.linalg import splu

from tercet.models.geometry.components import components
from tercet.models.geometry.edges import OPEN, twin_edges
from tercet.models.geometry.texture.shading import dots, units
from tercet.models.geometry.triangles import Mesh, face_normals

CREASE = np.radians(50)
BLUR = 0.35  # of an even cell's side: the radius over which curvature is measured
SIZE_BLUR = 0.6  # and over which sizes are evened out, since each change of size ends some loops
ALIGNMENT = 1.0  # the pull of curvature on the field, beside smoothness
CREASE_PULL = 6.0  # of a crease on the field and on a crest, for each cell's side of its length
BORDER_PULL = 30.0
SMALLEST = 0.4  # a cell's side, as a share of that on a flat place
MOST_STRETCH = 2.5  # of a cell's length over its width


class Graph(NamedTuple):
    """A mesh's distinct edges, and what lies at its vertices."""

    edges: np.ndarray  # [E, 2]
    vectors: np.ndarray  # [E, 3] from the first end to the second
    weights: np.ndarray  # [E] cotangents, kept positive
    bends: np.ndarray  # [E] positive where convex; 0 on a border
    pulls: np.ndarray  # [E] of creases and borders, for each unit of length
    areas: np.ndarray  # [V]
    normals: np.ndarray  # [V, 3]


class Field(NamedTuple):
    directions: np.ndarray  # [V, 2, 3] unit, and right-handed about the normal
    sizes: np.ndarray  # [V, 2] of a cell along each


def graph_of(mesh: Mesh) -> Graph:
    twins = twin_edges(mesh.faces)
    halves = np.flatnonzero((twins > np.arange(len(twins))) | (twins < 0))
    edges = np.stack([mesh.faces.ravel(), np.roll(mesh.faces, -1, 1).ravel()], 1)[halves]
    vectors = mesh.vertices[edges[:, 1]] - mesh.vertices[edges[:, 0]]
    scaled = face_normals(mesh)
    doubled = np.linalg.norm(scaled, axis=1)
    corners = mesh.vertices[mesh.faces]
    opposite = np.roll(corners, -2, 1)
    cotangents = (dots(corners - opposite, np.roll(corners, -1, 1) - opposite) / doubled[:, None].clip(1e-30)).ravel()
    is_inner = twins[halves] >= 0
    others = np.where(is_inner, twins[halves], halves)
    weights = ((cotangents[halves] + is_inner * cotangents[others]) / 2).clip(0.02, 5)
    left, right = units(scaled[halves // 3]), units(scaled[others // 3])
    bends = np.arctan2(dots(np.cross(left, right), units(vectors)), dots(left, right))
    pulls = np.where(twins[halves] == OPEN, BORDER_PULL, CREASE_PULL * (np.abs(bends) > CREASE))
    count = len(mesh.vertices)
    areas = np.bincount(mesh.faces.ravel(), doubled.repeat(3) / 6, count)
    normals = units(_sums(mesh.faces.ravel(), scaled.repeat(3, 0), count) + 1e-30)
    return Graph(edges, vectors, weights, bends, pulls, areas, normals)


def curvatures(graph: Graph, cells: int) -> np.ndarray:
    """[V, 3, 3]: the surface bends by d T d about the tangent d (Cohen-Steiner and Morvan)."""
    # Lines follow a crease, which needs no small cells.
    bends = graph.bends * np.where(graph.pulls > 0, 0.3, 1)
    shares = (bends / 2)[:, None, None] * graph.vectors[:, :, None] * units(graph.vectors)[:, None]
    sums = _sums(graph.edges.ravel(), shares.reshape(-1, 9).repeat(2, 0), len(graph.areas))
    return _blurred(graph, sums, BLUR * _even_side(graph, cells)).reshape(-1, 3, 3)


def cross_field(graph: Graph, cells: int) -> Field:
    """For about `cells` quads."""
    count = len(graph.areas)
    side = _even_side(graph, cells)
    first = units(np.cross(graph.normals, np.eye(3)[np.abs(graph.normals).argmin(1)]))
    tangents = first + 1j * np.cross(graph.normals, first)  # [V, 3]: a vector's dot with it is that vector in the plane
    tensors = curvatures(graph, cells)

    # A cross is the fourth power of any of its arms.
    skews = np.einsum("vi,vij,vj->v", tangents, tensors, tangents)
    wanted = ALIGNMENT * graph.areas * skews**2
    firmness = np.abs(wanted)
    arms = _unit(np.einsum("ekc,ec->ek", tangents[graph.edges], graph.vectors)) ** 4  # [E, 2]
    pulls = (graph.pulls * np.linalg.norm(graph.vectors, axis=1) / side)[:, None]
    np.add.at(wanted, graph.edges, pulls * arms)
    np.add.at(firmness, graph.edges, pulls)
    rows = np.arange(len(arms)).repeat(2)
    steps = coo_matrix(((arms.conj() * (-1, 1)).ravel(), (rows, graph.edges.ravel())), (len(arms), count))
    crosses = _relaxed(steps.conj().T @ diags(graph.weights) @ steps, firmness, wanted, 0.2 * graph.areas / side**2, 8)
    along = (np.exp(-0.25j * np.angle(crosses))[:, None] * tangents).real
    directions = np.stack([along, np.cross(graph.normals, along)], 1)
    return Field(directions, _sizes(graph, tensors, directions, cells))


def _sizes(graph: Graph, tensors: np.ndarray, directions: np.ndarray, cells: int) -> np.ndarray:
    """A chord misses its arc by curvature times length squared, so a side goes with the root of the radius."""
    side = _even_side(graph, cells)
    values, axes = np.linalg.eigh(tensors)
    absolute = np.einsum("vik,vk,vjk->vij", axes, np.abs(values), axes).reshape(-1, 9)
    absolute = _blurred(graph, absolute * graph.areas[:, None], SIZE_BLUR * side).reshape(-1, 3, 3)
    bends = np.einsum("vki,vij,vkj->vk", directions, absolute, directions)[:, ::-1].clip(0)
    flat = 0.3 * np.average(bends.mean(1), weights=graph.areas) + 1e-9
    sizes = ((bends / flat + 1) ** -0.5).clip(SMALLEST)
    sizes = np.minimum(sizes, MOST_STRETCH * sizes[:, ::-1])
    return sizes * np.sqrt((graph.areas / sizes.prod(1)).sum() / cells)


def nearest_nodes(graph: Graph, field: Field) -> tuple[np.ndarray, np.ndarray]:
    """For each vertex, the offset [V, 3] to the layout's nearest node, and that node's number [V]."""
    count = len(graph.areas)
    starts, ends = graph.edges.T
    directions, sizes = field
    # Each of the start's two directions goes on as one of the end's, forwards or backwards.
    along = np.einsum("ekc,ec->ek", directions[starts], graph.vectors)
    beyond = np.einsum("ekc,ec->ek", directions[ends], graph.vectors)
    turns = np.rint(np.angle((along @ (1, 1j)) * (beyond @ (1, -1j))) / (np.pi / 2)).astype(np.int64) % 4
    partners = (turns[:, None] + (0, 1)) % 2  # [E, 2]
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])[turns]
    gains = np.pi * (along / sizes[starts] + signs * np.take_along_axis(beyond / sizes[ends], partners, 1))

    # A wave is a cosine and a sine at each vertex. Going backwards negates the sine.
    own = 2 * (2 * starts[:, None] + (0, 1)).ravel()
    other = 2 * (2 * ends[:, None] + partners).ravel()
    cos, sin = np.cos(gains).ravel(), np.sin(gains).ravel()
    rows = 2 * np.arange(len(own))
    entries = [
        (rows, other, np.ones(len(own))),
        (rows, own, -cos),
        (rows, own + 1, sin),
        (rows + 1, other + 1, signs.ravel()),
        (rows + 1, own, -sin),
        (rows + 1, own + 1, -cos),
    ]
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    steps = coo_matrix((values, (rows, columns)), (2 * len(own), 4 * count))

    firmness = np.zeros((count, 2))  # a crest lies on each crease and border
    for vertices, parts in ((starts, along), (ends, beyond)):
        across = np.abs(parts).argmin(1)
        np.add.at(firmness, (vertices, across), graph.pulls * np.abs(parts).max(1) / sizes[vertices, 1 - across])
    wanted = np.stack([firmness, 0 * firmness], 2).ravel()
    inertia = (0.5 * graph.areas / sizes.prod(1)).repeat(4)
    waves = _relaxed(steps.T @ diags(graph.weights.repeat(4)) @ steps, firmness.repeat(2), wanted, inertia, 40)
    phases = np.angle(waves.view(complex)).reshape(count, 2)

    crests = (phases[starts] + gains - signs * np.take_along_axis(phases[ends], partners, 1)) / (2 * np.pi)
    together = (np.abs(crests) < 0.5).all(1)
    offsets = -np.einsum("vk,vkc->vc", phases * sizes / (2 * np.pi), directions)
    return offsets, components(count, starts[together], ends[together])


def _relaxed(
    energy: spmatrix, firmness: np.ndarray, wanted: np.ndarray, inertia: np.ndarray, rounds: int
) -> np.ndarray:
    """Unit complex numbers, or pairs of real ones, with little `energy`, that are pulled towards `wanted`."""
    solve = _solver(energy + diags(firmness + inertia + 1e-9))
    values = 0.01 * np.random.default_rng(0).normal(size=len(wanted)).astype(wanted.dtype)
    for _ in range(rounds):
        values = _unit(solve(wanted + inertia * values).view(complex)).view(wanted.dtype)
    return values


def _blurred(graph: Graph, sums: np.ndarray, radius: float) -> np.ndarray:
    """`sums` [V, C] over each vertex's area -> the mean density within about `radius`."""
    count = len(graph.areas)
    links = coo_matrix((graph.weights, tuple(graph.edges.T)), (count, count))
    degrees = np.bincount(graph.edges.ravel(), graph.weights.repeat(2), count)
    return _solver(diags(graph.areas + radius**2 * degrees + 1e-15) - radius**2 * (links + links.T))(sums)


def _solver(matrix: spmatrix) -> Callable[[np.ndarray], np.ndarray]:
    """For a positive definite matrix."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve


def _even_side(graph: Graph, cells: int) -> float:
    return float(np.sqrt(graph.areas.sum() / cells))


def _unit(numbers: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.angle(numbers))


def _sums(owners: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.bincount(owners, column, count) for column in values.T], 1)
