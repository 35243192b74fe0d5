"""What makes a mesh sound: closed, wound one way, facing outwards, and with no faces that cross or are doubled."""

import numpy as np

from tercet.models.geometry.bvh import build_tree, sees_out, sphere_directions
from tercet.models.geometry.crossings import crossing_faces
from tercet.models.geometry.edges import fans_of, keep_faces, piece_volumes, pieces_of, twin_edges
from tercet.models.geometry.triangles import Mesh, face_normals, has_surface, spread_points, weld

LINES_OF_SIGHT = 96


def is_closed(faces: np.ndarray) -> bool:
    """Every edge lies between two faces that agree in winding, and the faces round each vertex form one fan."""
    return bool(len(faces) and (twin_edges(faces) >= 0).all()) and fans_of(faces).max() + 1 == len(np.unique(faces))


def is_sound(mesh: Mesh) -> bool:
    if not is_closed(mesh.faces) or not face_normals(mesh).any(1).all():
        return False
    return bool((piece_volumes(mesh, pieces_of(mesh.faces)) > 0).all()) and not crossing_faces(mesh).any()


def crossing_share(mesh: Mesh) -> float:
    """Of the faces, after welding. Doubled faces count."""
    crossing = crossing_faces(weld(mesh))
    return float(crossing.mean()) if len(crossing) else 0.0


def visible_sides(mesh: Mesh, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For points on the mesh: whether the front is seen from outside, and whether only the back is."""
    tree, directions = build_tree(mesh), sphere_directions(LINES_OF_SIGHT)
    front, back = sees_out(tree, points, normals, directions), np.zeros(len(points), bool)
    back[~front] = sees_out(tree, points[~front], -normals[~front], directions)
    return front, back


def outer_points(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """As `spread_points`, less those that the mesh hides. Normals point to the side that is seen."""
    points, normals = spread_points(mesh, count)
    front, back = visible_sides(mesh, points, normals)
    return points[front | back], np.where(back[:, None], -normals, normals)[front | back]


def inward_share(mesh: Mesh, count: int = 2048) -> float:
    """Of the area that is seen from outside, the share that shows its back more than its front."""
    if not has_surface(mesh):
        return 0.0
    (points, normals), tree = spread_points(mesh, count), build_tree(mesh)
    few = np.array_split(sphere_directions(32), 8)
    front, back = (sum(sees_out(tree, points, sign * normals, some).astype(int) for some in few) for sign in (1, -1))
    return float(np.sum(back > front) / max(np.sum(front + back > 0), 1))


def without_hidden_pieces(mesh: Mesh) -> Mesh:
    """Drop the pieces of which nothing is seen from outside."""
    pieces = pieces_of(mesh.faces)
    if not pieces.any():
        return mesh
    shuffled = np.random.default_rng(0).permutation(len(pieces))
    order = shuffled[np.argsort(pieces[shuffled], kind="stable")]
    probes = order[np.arange(len(order)) - np.searchsorted(pieces[order], pieces[order]) < 64]
    normals = face_normals(Mesh(mesh.vertices, mesh.faces[probes]))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    front, back = visible_sides(mesh, mesh.vertices[mesh.faces[probes]].mean(1), normals)
    return keep_faces(mesh, np.isin(pieces, pieces[probes[front | back]]))
