"""What makes a mesh sound: closed, wound one way, facing the air, and with no faces that cross or are doubled."""

import numpy as np

from tercet.models.geometry.bvh import build_tree, lifted, sees_out, sphere_directions, winding_numbers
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
    pieces = pieces_of(mesh.faces)
    inward = piece_volumes(mesh, pieces) <= 0
    if inward.any() and _shells_in_front(mesh, pieces)[inward].any():  # it is no cavity of a solid
        return False
    return not crossing_faces(mesh).any()


def crossing_share(mesh: Mesh) -> float:
    """Of the faces, after welding. Doubled faces count."""
    crossing = crossing_faces(weld(mesh))
    return float(crossing.mean()) if len(crossing) else 0.0


def visible_sides(mesh: Mesh, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For points on the mesh: whether the front is seen from outside, and whether only the back is."""
    tree = build_tree(mesh)
    directions = sphere_directions(LINES_OF_SIGHT)
    front = sees_out(tree, points, normals, directions)
    back = np.zeros(len(points), bool)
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
    points, normals = spread_points(mesh, count)
    tree = build_tree(mesh)
    few = np.array_split(sphere_directions(32), 8)
    front, back = (sum(sees_out(tree, points, sign * normals, some).astype(int) for some in few) for sign in (1, -1))
    return float(np.sum(back > front) / max(np.sum(front + back > 0), 1))


def shown_points(mesh: Mesh, count: int) -> np.ndarray:
    """Evenly spread points, less those on faces that are buried in a solid. A cavity's walls and contents stay."""
    points, normals = spread_points(mesh, count)
    front, back = visible_sides(mesh, points, normals)
    hidden = np.flatnonzero(~front & ~back)
    if len(hidden) == 0:
        return points
    tree = build_tree(mesh)
    buried = winding_numbers(tree, lifted(tree, points[hidden], normals[hidden])) > 0
    buried &= winding_numbers(tree, lifted(tree, points[hidden], -normals[hidden])) > 0
    return np.delete(points, hidden[buried], 0)


def without_buried_pieces(mesh: Mesh) -> Mesh:
    """Of a sound mesh: drop the pieces that lie inside the solid part of another."""
    pieces = pieces_of(mesh.faces)
    if not pieces.any():
        return mesh
    return keep_faces(mesh, _shells_in_front(mesh, pieces)[pieces] <= 0)


def _shells_in_front(mesh: Mesh, pieces: np.ndarray) -> np.ndarray:
    """For each piece, the winding number just in front of its largest face: 0 where that is air."""
    normals = face_normals(mesh)
    areas = np.linalg.norm(normals, axis=1)
    order = np.argsort(-areas)
    largest = order[np.unique(pieces[order], return_index=True)[1]]
    tree = build_tree(mesh)
    middles = mesh.vertices[mesh.faces[largest]].mean(1)
    return winding_numbers(tree, lifted(tree, middles, normals[largest] / areas[largest, None]))
