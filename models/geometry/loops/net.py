"""A net of quads with its mirror images: dividing it, and fitting it to a surface while it stays sound."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix, diags, identity, kron, spmatrix, vstack
from scipy.sparse.linalg import cg

from tercet.models.geometry.bvh import build_tree, nearest
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.simplify.fit import fitting_system
from tercet.models.geometry.simplify.guard import CLEARANCE
from tercet.models.geometry.simplify.target import Target
from tercet.models.geometry.texture.shading import dots, units
from tercet.models.geometry.triangles import Mesh

from .symmetry import Mirrors

OFF_MIRROR = 1e-3  # in the unit cube: how far a vertex that is not on a mirror starts from it, at least
MOST_BEND = np.radians(65)  # between a quad's halves; a program that cuts one that bends more may turn it over
LEAST_CORNER = 0.05  # the sine of a quad's widest or narrowest corner


class Net(NamedTuple):
    """The part with positive coordinates in the frame of its `mirrors`. A quad's diagonal is from its first corner."""

    vertices: np.ndarray  # [V, 3] in that frame
    quads: np.ndarray  # [Q, 4]
    mirrors: Mirrors

    def whole(self) -> tuple[Mesh, np.ndarray, np.ndarray, np.ndarray]:
        """The mesh in the world, its quads, and for each of its vertices the own one [W] and that one's signs [W, 3].

        Quad q is faces 2q and 2q + 1, and an image of quad q modulo Q.
        """
        origins = np.arange(len(self.vertices))
        signs = np.where((self.vertices == 0) & (np.arange(3) < self.mirrors.planes), 0.0, 1.0)
        quads = self.quads
        for axis in range(self.mirrors.planes):
            is_off = signs[:, axis] != 0
            images = np.where(is_off, len(origins) + np.cumsum(is_off) - 1, np.arange(len(origins)))
            quads = np.concatenate([quads, images[quads[:, [0, 3, 2, 1]]]])
            origins = np.append(origins, origins[is_off])
            signs = np.concatenate([signs, signs[is_off] * np.where(np.arange(3) == axis, -1, 1)])
        vertices = self.mirrors.from_frame(self.vertices[origins] * signs)
        return Mesh(vertices, quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)), quads, origins, signs

    def polygons(self) -> tuple[Mesh, list[list[int]]]:
        """The whole. A quad that is concave or too bent is two triangles."""
        mesh, quads, _, _ = self.whole()
        is_good = _is_good(mesh.vertices[quads])
        return mesh, quads[is_good].tolist() + mesh.faces[~is_good.repeat(2)].tolist()


def divided(vertices: np.ndarray, polygons: list[list[int]], mirrors: Mirrors) -> Net:
    """A quad for each corner of each triangle or quad. The surface stays where it is."""
    places = list(vertices)
    middles: dict[tuple[int, int], int] = {}
    borders: set[int] = set()

    def middle(a: int, b: int) -> int:
        key = min(a, b), max(a, b)
        if key not in middles:
            middles[key] = len(places)
            places.append((vertices[a] + vertices[b]) / 2)
        borders.symmetric_difference_update({middles[key]})
        return middles[key]

    quads = []
    for ids in polygons:
        sides = [middle(a, b) for a, b in zip(ids, ids[1:] + ids[:1], strict=True)]
        centre = len(places)
        places.append(vertices[ids if len(ids) == 3 else ids[::2]].mean(0))
        for k, corner in enumerate(ids):
            quad = [corner, sides[k], centre, sides[k - 1]]
            quads.append(quad[1:] + quad[:1] if len(ids) == 4 and k % 2 else quad)  # along the old diagonal

    # Only the cut lies on a mirror. An edge across a narrow strip would be pinched there.
    new = np.array(places)
    on_border = np.zeros(len(new), bool)
    on_border[[vertex for ends, own in middles.items() if own in borders for vertex in (*ends, own)]] = True
    beside = new[:, : mirrors.planes]
    beside[np.abs(beside) < OFF_MIRROR / 100] = 0
    beside[~on_border] = beside[~on_border].clip(OFF_MIRROR)
    return Net(new, np.array(quads), mirrors)


def fitted(net: Net, target: Target, fairness: float) -> Net:
    """One round of least squares. `fairness` weighs even quads and straight loops against the distance."""
    mesh, quads, origins, signs = net.whole()
    tree = build_tree(mesh)
    system, wanted = fitting_system(mesh, target, nearest(tree, target.points, target.sides), tree)
    usual = np.median(system.diagonal().reshape(-1, 3).sum(1))
    roughness = kron(_roughness(quads, len(mesh.vertices)), identity(3))
    system = system + fairness * usual * roughness
    wanted = wanted - fairness * usual * (roughness @ mesh.vertices.ravel())

    # Each image moves with its own vertex.
    blocks = net.mirrors.axes[None] * signs[:, None]  # [W, 3 in the world, 3 in the frame]
    rows = np.arange(blocks.size // 3).repeat(3)
    columns = np.broadcast_to((3 * origins[:, None] + np.arange(3))[:, None], blocks.shape)
    spread = coo_matrix((blocks.ravel(), (rows, columns.ravel())), (mesh.vertices.size, net.vertices.size)).tocsr()
    system = spread.T @ system @ spread + 1e-4 * usual * identity(net.vertices.size)
    moves = cg(system, spread.T @ wanted, maxiter=40, M=diags(1 / system.diagonal()))[0].reshape(-1, 3)
    return _moved(net, moves)


def with_better_diagonals(net: Net, target: Target) -> Net:
    """Each quad is cut along the diagonal that lies closer to the surface."""
    corners = net.mirrors.from_frame(net.vertices)[net.quads]
    own, other = (nearest(target.surface, corners[:, k::2].mean(1)).distances for k in (0, 1))
    turned = (other < own) & (_least_corners(corners) > 0)
    while turned.any():
        trial = net._replace(quads=np.where(turned[:, None], np.roll(net.quads, 1, 1), net.quads))
        crossing = _crossing_quads(trial)
        if not crossing.any():
            return trial
        if not (turned & crossing).any():
            break
        turned &= ~crossing
    return net


def _roughness(quads: np.ndarray, count: int) -> spmatrix:
    """[count, count]: the squares of how far each quad is from a parallelogram, and each vertex from its neighbours."""
    rows = np.arange(len(quads)).repeat(4)
    twists = coo_matrix((np.tile([0.5, -0.5], 2 * len(quads)), (rows, quads.ravel())), (len(quads), count))
    links = coo_matrix((np.ones(quads.size), (quads.ravel(), np.roll(quads, -1, 1).ravel())), (count, count)).tocsr()
    is_inner = np.asarray(abs(links - links.T).sum(1)).ravel() == 0
    means = diags(1 / np.bincount(quads.ravel(), minlength=count).clip(1)) @ links
    steps = vstack([twists, diags(is_inner.astype(float)) @ (identity(count) - means)])
    return steps.T @ steps


def _moved(net: Net, moves: np.ndarray) -> Net:
    """Each vertex goes as far as it can without a quad crossing another, turning over, or getting a bad corner."""
    corners = net.vertices[net.quads]
    halves = _half_normals(corners)
    least = np.minimum(_least_corners(corners) - 1e-9, 2 * LEAST_CORNER)
    was_good = _is_good(corners)
    shares = np.ones(len(moves))
    beside = net.vertices[:, : net.mirrors.planes]
    moves[:, : net.mirrors.planes] = np.maximum(moves[:, : net.mirrors.planes], -0.8 * beside)
    for _ in range(30):
        trial = net._replace(vertices=net.vertices + shares[:, None] * moves)
        corners = trial.vertices[net.quads]
        is_bad = (dots(_half_normals(corners), halves) < 0.2).any(1) | (_least_corners(corners) < least)
        is_bad |= was_good & ~_is_good(corners)
        if not is_bad.any() and not (is_bad := _crossing_quads(trial)).any():
            return trial
        held = net.quads[is_bad]
        shares[held] = np.where(shares[held] > 0.2, shares[held] / 2, 0)
    return net


def _crossing_quads(net: Net) -> np.ndarray:
    is_crossing = crossing_faces(net.whole()[0], CLEARANCE / 10).reshape(-1, len(net.quads), 2)
    return np.asarray(is_crossing.any((0, 2)))


def _half_normals(corners: np.ndarray) -> np.ndarray:
    """[Q, 2, 3]"""
    spokes = corners[:, 1:] - corners[:, :1]
    return units(np.cross(spokes[:, :2], spokes[:, 1:]))


def _least_corners(corners: np.ndarray) -> np.ndarray:
    """[Q]: the least sine of a quad's corners, which is negative if it is concave."""
    ahead = units(np.roll(corners, -1, 1) - corners)
    normals = units(np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]))
    return dots(np.cross(np.roll(ahead, 1, 1), ahead), normals[:, None]).min(1)


def _is_good(corners: np.ndarray) -> np.ndarray:
    halves = _half_normals(corners)
    return (dots(halves[:, 0], halves[:, 1]) > np.cos(MOST_BEND)) & (_least_corners(corners) > LEAST_CORNER)
