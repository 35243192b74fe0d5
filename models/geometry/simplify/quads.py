"""Pair triangles into flat, convex quads, after nudging the vertices of those that nearly make one."""

from collections import deque

import numpy as np

from tercet.models.geometry.edges import twin_edges
from tercet.models.geometry.triangles import Mesh, face_normals

from .fit import move_vertices
from .reconnect import flip_these

MOST_BEND = np.radians(40)  # between the two halves of a quad; over 99.5% of artists' quads bend less
MOST_CORNER = np.radians(177)  # a wider corner makes it a triangle, or concave
LONGEST_SWAP = 6  # quads that may be paired anew to make room for one more


def pair_triangles(mesh: Mesh) -> list[list[int]]:
    """Quads and the triangles left over. A fan from each quad's first corner gives its two triangles back."""
    quads, halves = possible_quads(mesh.faces)
    chosen = match_quads(halves, quad_flaws(mesh, quads, halves), len(mesh.faces))
    return quads[chosen].tolist() + np.delete(mesh.faces, halves[chosen].ravel(), 0).tolist()


def quad_share(polygons: list[list[int]] | None) -> float:
    return float(np.mean([len(polygon) == 4 for polygon in polygons])) if polygons else 0.0


def former_quads(mesh: Mesh) -> list[list[int]] | None:
    """The polygons of a quad mesh that was cut into triangles; None if they do not pair into so regular a net."""
    polygons = pair_triangles(mesh)
    valences = np.bincount(np.concatenate(polygons))
    return polygons if quad_share(polygons) > 0.9 and np.mean(valences[valences > 0] == 4) > 0.85 else None


def favour_quads(mesh: Mesh, reach: float) -> Mesh:
    """Flip edges and move vertices, by at most `reach` and under the guard, so that more triangles pair."""
    start, rng = mesh.vertices, np.random.default_rng(0)
    for _ in range(4):
        for _ in range(4 if len(mesh.faces) < 4000 else 1):
            mesh = _move_lone_triangles(mesh, reach, rng)
        mesh = _nudge(mesh, start, reach)
    return mesh


def _lone(mesh: Mesh) -> np.ndarray:
    """[F]: the triangles that find no partner."""
    quads, halves = possible_quads(mesh.faces)
    return (
        np.bincount(
            halves[match_quads(halves, quad_flaws(mesh, quads, halves), len(mesh.faces))].ravel(), None, len(mesh.faces)
        )
        == 0
    )


def _move_lone_triangles(mesh: Mesh, reach: float, rng: np.random.Generator) -> Mesh:
    """Flip some edges of lone triangles, which then wander until two meet. Flips that leave more alone are undone."""
    twins, (quads, halves), lone = twin_edges(mesh.faces), possible_quads(mesh.faces), _lone(mesh)
    a, d, b, c = mesh.vertices[quads].transpose(1, 0, 2)
    first, second, across = np.cross(d - a, c - a), np.cross(c - b, d - b), np.cross(b - a, c - d)
    slight = np.abs((across * (c - a)).sum(1)) < reach * np.linalg.norm(across, axis=1)
    shapely = np.minimum(*(np.square(side).sum(1) for side in (first, second))) > (0.02 * np.square(c - d).sum(1)) ** 2
    tried = np.flatnonzero(lone[halves].any(1) & slight & shapely & ((first * second).sum(1) > 0))
    tried = rng.permutation(tried)[: len(tried) // 2 + 1]
    edges = np.flatnonzero(twins > np.arange(len(twins)))[tried]
    trial = flip_these(mesh, twins, edges)
    around = np.append(_lone(trial).astype(int) - lone, 0)[twins.reshape(-1, 3)[halves[tried]] // 3]
    made = (trial.faces[halves[tried, 0]] == quads[tried][:, [0, 1, 3]]).all(1)
    return flip_these(mesh, twins, edges[made & (around.sum((1, 2)) <= 0)])


def _nudge(mesh: Mesh, start: np.ndarray, reach: float) -> Mesh:
    """Make quads of the pairs that nearly are. No vertex ends further than `reach` from its `start`."""
    quads, halves = possible_quads(mesh.faces)
    flaws, needed = quad_flaws(mesh, quads, halves), np.linalg.norm(_cures(mesh.vertices[quads]), axis=2).max(1)
    hopes = np.where(needed < 1.5 * reach, 10 + needed / reach, np.inf)  # after every quad that will do as it is
    chosen = match_quads(halves, np.minimum(flaws, hopes), len(mesh.faces))
    for _ in range(6):
        wanting = quads[chosen[np.isinf(quad_flaws(mesh, quads[chosen], halves[chosen]))]]
        moves = np.zeros_like(start)
        np.add.at(moves, wanting, _cures(mesh.vertices[wanting]))
        moves = mesh.vertices + 0.4 * moves - start
        moves *= reach / np.linalg.norm(moves, axis=1, keepdims=True).clip(reach)
        mesh = move_vertices(mesh, start + moves, keep_shapes=False)
    return mesh


def possible_quads(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each inner edge: the corners [4] round it, from one of its ends, and its two faces."""
    twins = twin_edges(faces)
    edges = np.flatnonzero(twins > np.arange(len(twins)))
    (left, corner), (right, far) = np.divmod(edges, 3), np.divmod(twins[edges], 3)
    a, b, c = (faces[left, (corner + step) % 3] for step in range(3))
    return np.stack([a, faces[right, (far + 2) % 3], b, c], 1), np.stack([left, right], 1)


def quad_flaws(mesh: Mesh, quads: np.ndarray, halves: np.ndarray, most_bend: float = MOST_BEND) -> np.ndarray:
    """How far each quad is from a flat rectangle; infinite if it will not do."""

    def angle(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.arctan2(np.linalg.norm(np.cross(one, other), axis=-1), (one * other).sum(-1))

    (left, right), corners = face_normals(mesh)[halves.T], mesh.vertices[quads]
    ahead, behind = np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners
    bend, angles = angle(left, right), angle(ahead, behind)
    convex = (np.einsum("qkc,qc->qk", np.cross(ahead, behind), left + right) > 0).all(1)
    fit = convex & (bend < most_bend) & (angles.max(1) < MOST_CORNER)
    return np.where(fit, 4 * bend + np.abs(angles - np.pi / 2).mean(1), np.inf)


def _cures(corners: np.ndarray) -> np.ndarray:
    """[Q, 4, 3]: moves that make each quad flat, and push out a corner that is too wide."""
    normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])[:, None]
    normals /= np.linalg.norm(normals, axis=2, keepdims=True).clip(1e-300)
    moves = -normals * ((corners - corners.mean(1, keepdims=True)) * normals).sum(2, keepdims=True)
    ahead, behind = np.roll(corners, -1, 1) - corners, np.roll(corners, 1, 1) - corners
    outward = np.cross(ahead - behind, normals)
    outward /= np.linalg.norm(outward, axis=2, keepdims=True).clip(1e-300)
    shorter = np.minimum(np.linalg.norm(ahead, axis=2), np.linalg.norm(behind, axis=2))
    lacking = (1.5 * (np.pi - MOST_CORNER) * shorter + (ahead * outward).sum(2)) * ((ahead * behind).sum(2) < 0)
    return moves + outward * lacking.clip(0)[..., None]


def match_quads(halves: np.ndarray, flaws: np.ndarray, faces: int) -> np.ndarray:
    """Quads that share no face: the best first, and then as many more as swaps allow."""
    choices: list[dict[int, int]] = [{} for _ in range(faces)]  # for each face: neighbour -> quad, the best first
    partner, order = [-1] * faces, np.argsort(flaws)[: np.isfinite(flaws).sum()]
    for quad, (one, other) in zip(order.tolist(), halves[order].tolist(), strict=True):
        choices[one][other] = choices[other][one] = quad
        if partner[one] < 0 and partner[other] < 0:
            partner[one], partner[other] = other, one
    for face in range(faces):
        if partner[face] < 0:
            _make_room(face, choices, partner)
    return np.array([choices[face][other] for face, other in enumerate(partner) if other > face], np.int64)


def _make_room(start: int, choices: list[dict[int, int]], partner: list[int]) -> None:
    """Look for a short chain of quads between this lone triangle and another, and shift each quad along it."""
    queue, met = deque([[start]]), {start}
    while queue:
        chain = queue.popleft()
        for other in choices[chain[-1]]:
            if other in met:
                continue
            if partner[other] < 0:
                for a, b in zip(chain[::2], [*chain[1::2], other], strict=True):
                    partner[a], partner[b] = b, a
                return
            met |= {other, partner[other]}
            if len(chain) < 2 * LONGEST_SWAP:
                queue.append([*chain, other, partner[other]])
