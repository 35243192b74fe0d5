"""A room from above, as shapes for its page to draw."""

from typing import Any

import numpy as np

from tercet.datasets.io.textured import Node
from tercet.models.geometry.floor_plan import Wall, footprint
from tercet.models.geometry.triangles import Mesh, face_normals


def plan_of(objects: list[Node], floor: Node, walls: list[Wall]) -> dict[str, Any]:
    """In metres, with y down as in SVG, and the longest wall along x. Higher objects come later."""
    along = walls[0].along if walls else np.array([1.0, 0.0])
    turn = np.array([[along[0], along[1]], [along[1], -along[0]]])

    def drawn(places: np.ndarray) -> list:
        return (places[..., :2] @ turn).round(3).tolist()

    normals = face_normals(Mesh(floor.vertices, floor.faces))
    is_top = normals[:, 2] > 0.5 * np.linalg.norm(normals, axis=1)
    return {
        "floor": drawn(floor.vertices[floor.faces[is_top]]),
        "area": round(float(normals[is_top, 2].sum() / 2), 1),
        "walls": [drawn(np.array([wall.start, wall.end])) for wall in walls],
        "objects": [
            [node.name, drawn(footprint(node.vertices))]
            for node in sorted(objects, key=lambda node: node.vertices[:, 2].min())
        ],
    }
