"""Remove handles and tunnels that the input does not vouch for. No collapse can, as none changes the topology.

Collapses narrow each of them to a ring of three edges that bounds no face. The mesh is cut there, and both ends get
a lid.
"""

import numpy as np
from scipy.sparse import coo_matrix
from scipy.spatial import cKDTree

from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.edges import keep_faces, pieces_of, twin_edges
from tercet.models.geometry.triangles import Mesh, face_normals

from .target import Target


def cut_handles(mesh: Mesh, target: Target, forced: int = 0) -> Mesh:
    """Cut the tunnels that are pinholes, whatever is far from every point seen, and the `forced` narrowest others."""
    if not (target.pinhole or forced) or not _count_handles(mesh):
        return mesh
    rings, kinds = _rings(mesh.faces)
    corners = mesh.vertices[rings]
    girths = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).sum(1)
    seen = cKDTree(target.points[~target.guessed], balanced_tree=False)
    unseen = seen.query((corners + np.roll(corners, 1, 1)) / 2)[0].min(1) > target.pinhole / 5
    wanted = (girths < target.pinhole) | unseen | (forced > 0)
    used: set[int] = set()
    gone: list[int] = []
    for index in np.flatnonzero(wanted)[np.argsort(girths[wanted])]:
        ring, kind = rings[index].tolist(), kinds[index]
        for other in gone:  # by elimination: nothing is left of a kind whose handle has been cut already
            kind = min(kind, kind ^ other)
        if kind == 0 or used.intersection(ring):
            continue
        cut, is_tunnel = _cut(mesh, ring)
        flaw = target.pinhole and (unseen[index] or (is_tunnel and girths[index] < target.pinhole))
        if (flaw or forced > 0) and not _lids_cross(cut):
            mesh, forced = cut, forced - (not flaw)
            used.update(ring)
            gone.append(kind)
    return mesh


def plainer_topology(mesh: Mesh, target: Target, most: int) -> Mesh:
    """Towards `most` handles and pieces in all, by dropping the smallest pieces and cutting the narrowest handles."""
    pieces = pieces_of(mesh.faces)
    areas = np.bincount(pieces, np.linalg.norm(face_normals(mesh), axis=1))
    kept = np.argsort(-areas)[: 2 * most or max(3 * len(areas) // 4, 1)]
    mesh = keep_faces(mesh, np.isin(pieces, kept))
    return cut_handles(mesh, target, max(_count_handles(mesh) + len(kept) // 2 - most, 0))


def _count_handles(mesh: Mesh) -> int:
    """By Euler's formula; 0 for an open mesh, which is never cut."""
    if (twin_edges(mesh.faces) < 0).any():
        return 0
    return int(pieces_of(mesh.faces).max() + 1 - (len(mesh.vertices) - len(mesh.faces) // 2) // 2)


def _rings(faces: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """[R, 3] vertices that are joined in a ring round a handle, and each ring's kind: rings of a kind are parallel."""
    starts, ends = faces.ravel(), np.roll(faces, -1, 1).ravel()
    edges = coo_matrix((np.arange(1, faces.size + 1), (starts, ends))).tocsr()  # a half-edge's number, plus 1
    joined = edges.sign()
    common = (joined @ joined).multiply(joined).tocoo()  # an edge's ends share two neighbours, unless it is in a ring
    a, b = (end[(common.data > 2) & (common.row < common.col)] for end in (common.row, common.col))
    pair, c = joined[a].multiply(joined[b]).nonzero()
    rings = np.stack([a[pair], b[pair], c], 1)[b[pair] < c].astype(np.int64)
    if len(rings) == 0:
        return rings, []
    sides = np.asarray(edges[rings.ravel(), np.roll(rings, -1, 1).ravel()]).reshape(-1, 3) - 1
    kinds = np.bitwise_xor.reduce(_edge_marks(faces)[sides], 1)
    return rings[kinds > 0], kinds[kinds > 0].tolist()


def _edge_marks(faces: np.ndarray) -> np.ndarray:
    """[3F] random numbers whose XOR round each face is zero, and so round any loop that cuts a part off the mesh."""
    twins, marks = twin_edges(faces), np.random.default_rng(0).integers(2**62, size=faces.size)
    twins, marks = twins.tolist(), (marks ^ marks[twins]).tolist()
    reached, entries = [False] * len(faces), []
    for root in range(len(faces)):  # a tree over each piece; a face sets the mark of the edge that it was entered by
        waiting, reached[root] = [] if reached[root] else [root], True
        for face in waiting:
            for entry in twins[3 * face : 3 * face + 3]:
                if not reached[entry // 3]:
                    reached[entry // 3] = True
                    waiting.append(entry // 3)
                    entries.append(entry)
    for entry in reversed(entries):
        first = entry - entry % 3
        marks[entry] = marks[twins[entry]] = marks[first + (entry + 1) % 3] ^ marks[first + (entry + 2) % 3]
    return np.array(marks)


def _cut(mesh: Mesh, ring: list[int]) -> tuple[Mesh, bool]:
    """The mesh with the faces left of the ring on copies of its vertices, and whether this plugs a tunnel."""
    faces, count = mesh.faces.copy(), len(mesh.vertices)
    vertices = np.concatenate([mesh.vertices, mesh.vertices[ring]])
    for rank, vertex in enumerate(ring):
        around, corner = np.nonzero(mesh.faces == vertex)
        ahead, behind = (mesh.faces[around, (corner + step) % 3].tolist() for step in (1, 2))
        left, neighbour = [], ring[(rank + 1) % 3]
        while neighbour != ring[rank - 1]:
            left.append(ahead.index(neighbour))
            neighbour = behind[left[-1]]
        faces[around[left], corner[left]] = count + rank
    for own in (*ring, count, count + 1, count + 2):  # the two ends draw back from each other
        towards = vertices[faces[(faces == own).any(1)]].mean((0, 1)) - vertices[own]
        vertices[own] += 0.05 * towards
    normal = np.cross(mesh.vertices[ring[1]] - mesh.vertices[ring[0]], mesh.vertices[ring[2]] - mesh.vertices[ring[0]])
    is_tunnel = (vertices[ring] - vertices[count:]).sum(0) @ normal > 0
    return Mesh(vertices, np.concatenate([faces, [ring, [count + 2, count + 1, count]]])), bool(is_tunnel)


def _lids_cross(cut: Mesh) -> bool:
    corners = cut.vertices[cut.faces]
    moved = corners[np.isin(cut.faces, cut.faces[-2:]).any(1)].reshape(-1, 3)
    near = ((corners.max(1) >= moved.min(0)) & (corners.min(1) <= moved.max(0))).all(1)
    return bool(crossing_faces(Mesh(cut.vertices, cut.faces[near])).any())
