"""A coarse layout of quads and a few triangles. Guarded collapses make it, so it is as sound as its surface."""

import numpy as np

from tercet.models.geometry.edges import CROWDED, OPEN, twin_edges
from tercet.models.geometry.simplify.collapse import collapse_these, plane_quadrics, priced
from tercet.models.geometry.simplify.guard import open_patch
from tercet.models.geometry.simplify.quads import match_quads, possible_quads, quad_flaws
from tercet.models.geometry.simplify.reconnect import flip_these
from tercet.models.geometry.texture.shading import dots, units
from tercet.models.geometry.triangles import Mesh, face_normals

from .cutting import ON_PLANE, distinct_edges, split_at
from .field import Field, cross_field, graph_of, nearest_nodes

FINENESS = 0.45  # the longest edge of the surface that the fields are solved on, as a share of a cell's side
NODE_PULL = 0.02  # draws a vertex to its node, beside the planes that hold it on the surface
MIRROR_PULL = 1e7  # holds a vertex on a mirror
MOST_BEND = np.radians(100)  # between the halves of a coarse quad; dividing and fitting flatten it
LEAST_SLANT = 0.25  # of a quad's diagonal against the field, as a tangent
ROUNDS = 40


class Layout:
    """A surface in the frame of its `mirrors`, of which it is the part with positive coordinates."""

    def __init__(self, surface: Mesh, mirrors: int, cells: int) -> None:
        self.mirrors = mirrors
        self.surface = surface
        self.fine = _refined(surface, cells)
        self.graph = graph_of(self.fine)
        self.field = cross_field(self.graph, cells)

    def along_field(self, scale: float, most_cost: float) -> tuple[Mesh, list[list[int]]]:
        """With cells of `scale` times the size. Vertices stay apart if joining them costs over `most_cost`."""
        field = self.field._replace(sizes=scale * self.field.sizes)
        offsets, nodes = nearest_nodes(self.graph, field)
        planes = self._quadrics(self.fine)
        areas = self.graph.areas
        places = np.stack([np.bincount(nodes, areas * axis) for axis in (self.fine.vertices + offsets).T], 1)
        places = places / np.bincount(nodes, areas)[:, None].clip(1e-300)
        mesh = self.fine
        kept = np.arange(len(nodes))
        was_stuck = False
        for _ in range(ROUNDS):
            edges = distinct_edges(mesh.faces)
            edges = edges[nodes[kept[edges[:, 0]]] == nodes[kept[edges[:, 1]]]]
            areas = np.bincount(mesh.faces.ravel(), np.linalg.norm(face_normals(mesh), axis=1).repeat(3) / 6)
            pulls = _point_quadrics(places[nodes[kept]], NODE_PULL * areas)
            mesh, used = _collapsed(mesh, edges, planes, pulls, most_cost)
            planes = planes[used]
            kept = kept[used]
            if used.all() and was_stuck:
                break
            was_stuck = bool(used.all())
            if used.mean() > 0.9:  # a vertex whose neighbours are in its way is freed by better triangles
                mesh = _flipped(mesh, Field(field.directions[kept], field.sizes[kept]))
        return mesh, _paired(mesh, Field(field.directions[kept], field.sizes[kept]))

    def by_error(self, faces: int) -> tuple[Mesh, float]:
        """At most `faces` triangles if it can, whatever the field, and the cost of the dearest collapse."""
        mesh = self.surface
        planes = self._quadrics(mesh)
        dearest = 0.0
        share = 0.15
        while len(mesh.faces) > faces and share < 2:
            edges = distinct_edges(mesh.faces)
            costs = priced(mesh.vertices, planes, edges)[0]
            allowed = float(np.quantile(costs, min(share, 1, 4 * share * (1 - faces / len(mesh.faces)) + share / 4)))
            if allowed > MIRROR_PULL * 1e-7:
                break
            mesh, used = _collapsed(mesh, edges[costs <= allowed], planes, 0 * planes, allowed + 1e-12)
            planes = planes[used]
            share = 2 * share if used.all() else 0.15
            dearest = max(dearest, allowed)
        return mesh, dearest

    def _quadrics(self, mesh: Mesh) -> np.ndarray:
        twins = twin_edges(mesh.faces)
        on_mirror = mesh.vertices[:, : self.mirrors] == 0
        ends = np.stack([mesh.faces.ravel(), np.roll(mesh.faces, -1, 1).ravel()], 1)
        twins[(twins == OPEN) & on_mirror[ends].all(1).any(1)] = CROWDED  # a cut is no border, and gets no walls
        quadrics = plane_quadrics(mesh, twins)
        for axis in range(self.mirrors):
            quadrics[on_mirror[:, axis], axis, axis] += MIRROR_PULL / len(mesh.vertices)
        return quadrics


def _refined(mesh: Mesh, cells: int) -> Mesh:
    sizes = cross_field(graph_of(mesh), cells).sizes.min(1)
    for _ in range(8):
        edges = distinct_edges(mesh.faces)
        lengths = np.linalg.norm(np.subtract(*mesh.vertices[edges.T]), axis=1)
        edges = edges[lengths > FINENESS * sizes[edges].mean(1)]
        if not len(edges):
            break
        mesh = split_at(mesh, edges, mesh.vertices[edges].mean(1))
        sizes = np.append(sizes, sizes[edges].mean(1))
        mesh = _flipped(mesh, None, 0.02 * sizes)
    return mesh


def _point_quadrics(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    rows = np.dstack([np.tile(np.eye(3), (len(points), 1, 1)), -points])  # [V, 3, 4]
    return weights[:, None, None] * np.einsum("vki,vkj->vij", rows, rows)


def _collapsed(
    mesh: Mesh, edges: np.ndarray, planes: np.ndarray, pulls: np.ndarray, most_cost: float
) -> tuple[Mesh, np.ndarray]:
    """One round, the short edges first. Updates `planes` in place, and says which vertices [V] are left."""
    both = planes + pulls
    places = priced(mesh.vertices, both, edges)[1]
    on_mirror = (mesh.vertices[edges] == 0).any(1) & (np.abs(places) < ON_PLANE)
    places[on_mirror] = 0
    ends = np.pad(mesh.vertices[edges], ((0, 0), (0, 0), (0, 1)), constant_values=1)
    at_ends = np.einsum("eki,eij,ekj->ek", ends, both[edges].sum(1), ends)
    edges = np.where(at_ends[:, :1] <= at_ends[:, 1:], edges, edges[:, ::-1])  # the better end is tried first
    order = np.argsort(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1))
    twins = twin_edges(mesh.faces)
    patch = open_patch(mesh, twins)
    on_border, locked = np.zeros((2, len(planes)), bool)
    on_border[mesh.faces.ravel()[twins == OPEN]] = True
    collapse_these(
        patch, planes, edges[order], places[order], len(edges), 3 * len(edges), most_cost, 0.0, on_border, locked
    )

    faces = patch.tree.faces[patch.tree.faces[:, 0] >= 0]
    used = np.zeros(len(planes), bool)
    used[faces] = True
    return Mesh(patch.tree.vertices[used], (np.cumsum(used) - 1)[faces]), used


def _flipped(mesh: Mesh, field: Field | None, reach: np.ndarray | None = None) -> Mesh:
    """Towards Delaunay's triangles, as measured in cells, where that moves the surface by under `reach` [V]."""
    twins = twin_edges(mesh.faces)
    quads = possible_quads(mesh.faces)[0]
    corners = mesh.vertices[quads]
    a, d, b, c = corners.transpose(1, 0, 2)
    gaps = np.abs(dots(units(np.cross(b - a, c - d)), c - a))
    is_flat = dots(units(np.cross(d - a, c - a)), units(np.cross(c - b, d - b))) > 0.5
    if field is not None:
        reach = 0.1 * field.sizes.min(1)
        first = quads[:, 0]
        a, d, b, c = np.einsum("qkc,qjc->jqk", field.directions[first] / field.sizes[first, :, None], corners)
    assert reach is not None
    excess = -dots(units(a - c), units(b - c)) - dots(units(a - d), units(b - d))
    chosen = np.flatnonzero((excess > 0.1) & is_flat & (gaps < reach[quads[:, 0]]))
    return flip_these(mesh, twins, np.flatnonzero(twins > np.arange(len(twins)))[chosen[np.argsort(-excess[chosen])]])


def _paired(mesh: Mesh, field: Field) -> list[list[int]]:
    """Triangles pair across the edges that slant against the field."""
    quads, halves = possible_quads(mesh.faces)
    ends = quads[:, ::2]
    diagonals = np.subtract(*mesh.vertices[ends.T])
    steps = np.abs(np.einsum("qjkc,qc->qjk", field.directions[ends], diagonals) / field.sizes[ends])
    slants = (steps.min(2) / steps.max(2).clip(1e-12)).mean(1)
    shapes = quad_flaws(mesh, quads, halves, MOST_BEND)
    flaws = np.where(slants > LEAST_SLANT, 0.1 * shapes - slants, np.inf)
    chosen = match_quads(halves, flaws, len(mesh.faces))
    return quads[chosen].tolist() + np.delete(mesh.faces, halves[chosen].ravel(), 0).tolist()
