"""From a sound mesh of triangles to one of quads within the same budget."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tercet.models.geometry.closing.soundness import crossing_share, is_closed, is_sound
from tercet.models.geometry.simplify.collapse import collapse_edges
from tercet.models.geometry.simplify.quads import pair_triangles
from tercet.models.geometry.simplify.schedule import simplify
from tercet.models.geometry.simplify.target import Target
from tercet.models.geometry.triangles import Mesh

from .cutting import positive_half
from .layout import Layout
from .net import Net, divided, fitted, with_better_diagonals
from .regular import regularised
from .symmetry import NO_MIRRORS, Mirrors, find_mirrors

MOST_CORNERS = 6000  # of the coarse layout; a larger budget divides it more often
LEAST_CORNERS = 24  # on one side of the mirrors
DETAIL = 20.0  # a feature stays in the layout if it costs this many times what the budget forces anyway
STUCK = 2.0  # a layout this many times as far from the input as the triangles has lost a part of the shape
RECUT_BENDS = (50, 30, 10, 0)  # degrees up to which polygons are cut anew; the first that crosses nothing counts
FAIRNESS = (0.1, 0.03, 0.01, 0.005, 0.003, 0.002, 0.002, 0.002)  # in each round of fitting
LOOPS_WORTH = 1.6  # a layout that follows the field may be this many times as far from the input as one that does not
UNSEEN_MISS = 3e-4  # of the diagonal: added to both distances, since a smaller one is no reason to choose


class Quads(NamedTuple):
    mesh: Mesh
    polygons: list[list[int]]
    mirrors: int
    follows_field: bool


def edge_loops(mesh: Mesh, target: Target, faces: int, distance: Callable[[Mesh], float]) -> Quads | None:
    """At most `faces` triangles, and as sound as `mesh`. None if the budget is too small for its shape."""
    mirrors = find_mirrors(target)

    def cost(one: Quads) -> float:
        return (distance(one.mesh) + UNSEEN_MISS) / (LOOPS_WORTH if one.follows_field else 1)

    for count in range(mirrors.planes, -1, -1):
        own = mirrors._replace(planes=count) if count else NO_MIRRORS
        made = list(_candidates(mesh, target, faces, own))
        if not made or min(map(cost, made)) > STUCK * (distance(mesh) + UNSEEN_MISS):
            # Small holes and slivers can hold up the layout's collapses. The full simplifier clears them first.
            made += _candidates(simplify(mesh, target, faces // 4, 0.0), target, faces, own)
        if made:
            return min(made, key=cost)
    return None


def _candidates(mesh: Mesh, target: Target, faces: int, mirrors: Mirrors) -> Iterator[Quads]:
    corners = faces // 2  # each becomes a quad
    divisions = 1
    while corners > MOST_CORNERS:
        corners //= 4
        divisions += 1
    surface = collapse_edges(mesh, 3 * corners)
    surface = Mesh(mirrors.to_frame(surface.vertices), surface.faces)
    for axis in range(mirrors.planes):
        surface = positive_half(surface, axis)
        corners //= 2
    if corners < LEAST_CORNERS or not len(surface.faces):
        return
    layout = Layout(surface, mirrors.planes, corners // 4)
    plain, cost = _by_error(layout, corners)
    target = target.thinned(max(4 * faces, 6000))
    for coarse, follows_field in ((_along_field(layout, corners, DETAIL * cost), True), (plain, False)):
        if coarse is None:
            continue
        (vertices, _), paired = coarse
        nets = (
            divided(vertices, regularised(vertices, paired, bend) if bend else paired, mirrors) for bend in RECUT_BENDS
        )
        net = next((net for net in nets if _is_as_sound(net.whole()[0], mesh)), None)
        if net is not None:
            for _ in range(divisions - 1):
                net = _fit(net, target, FAIRNESS[:3])
                net = divided(net.vertices, net.quads.tolist(), mirrors)
            made, polygons = _fit(net, target, FAIRNESS).polygons()
            if _is_as_sound(made, mesh):
                yield Quads(made, polygons, mirrors.planes, follows_field)


Coarse = tuple[Mesh, list[list[int]]]


def _by_error(layout: Layout, corners: int) -> tuple[Coarse | None, float]:
    """Paired triangles with at most `corners` in all, and the cost of the dearest collapse that led there."""
    faces = int(corners / 2.15)
    for _ in range(4):
        mesh, cost = layout.by_error(faces)
        polygons = pair_triangles(mesh)
        if (count := sum(map(len, polygons))) <= corners:
            return (mesh, polygons), cost
        faces = min(faces, len(mesh.faces)) * corners // count - 1
    return None, cost


def _along_field(layout: Layout, corners: int, most_cost: float) -> Coarse | None:
    """The cells' size is tuned until the layout nearly fills the budget."""
    best = None
    most = 0
    scale = 1.05
    for _ in range(5):
        mesh, polygons = layout.along_field(scale, most_cost)
        count = sum(map(len, polygons))
        if most < count <= corners:
            best = mesh, polygons
            most = count
        if most > 0.93 * corners:
            break
        scale *= (count / (0.97 * corners)) ** 0.6
        most_cost *= max(count / corners, 1) ** 3
    return best


def _fit(net: Net, target: Target, fairness: tuple[float, ...]) -> Net:
    for weight in fairness:
        net = fitted(with_better_diagonals(net, target), target, weight)
    return net


def _is_as_sound(made: Mesh, given: Mesh) -> bool:
    return is_sound(made) if is_closed(given.faces) else not crossing_share(made)
