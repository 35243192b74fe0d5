"""Fewer faces for any mesh, however flawed, and with no promise of soundness."""

import numpy as np

from .edges import fans_of, keep_faces
from .simplify.collapse import collapse_edges
from .triangles import Mesh, face_normals, weld


def decimate(mesh: tuple[np.ndarray, np.ndarray], max_faces: int) -> Mesh:
    """At most `max_faces` faces. Open borders are held in place as far as the budget allows."""
    vertices, faces = weld(Mesh(*mesh))
    if len(faces) <= max_faces:
        return keep_faces(Mesh(vertices, faces))
    centre = vertices.mean(0)
    radius = np.abs(vertices - centre).max()
    # Each fan of faces gets a vertex of its own, since no collapse touches an edge with more than two faces.
    fans = fans_of(faces)
    corners = np.empty((fans.max() + 1, 3))
    corners[fans] = (vertices[faces] - centre) / radius
    fewer = collapse_edges(Mesh(corners, fans), max_faces, untangle=True)
    # Nor does one remove a piece or a handle. Where those alone exceed the budget, the smallest faces go.
    areas = np.linalg.norm(face_normals(fewer), axis=1)
    fewer = keep_faces(fewer, np.sort(np.argsort(-areas)[:max_faces]))
    return Mesh(fewer.vertices * radius + centre, fewer.faces)
