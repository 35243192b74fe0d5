"""An L-shaped room with a table and a sofa, made without the simulator. Metres, z up."""

import numpy as np
import trimesh

CORNERS = np.array([[0, 0], [4.5, 0], [4.5, 2.5], [3, 2.5], [3, 3.6], [0, 3.6]])
AREA = 4.5 * 2.5 + 3 * 1.1
HEIGHT = 2.5
TABLE = [((1.2, 0.8, 0.7), (2.6, 1.6, 0.74))]
TABLE += [((x, y, 0), (x + 0.05, y + 0.05, 0.7)) for x in (1.25, 2.5) for y in (0.85, 1.5)]
SOFA = [((0.5, 2.65, 0), (2.5, 3.5, 0.42)), ((0.5, 3.28, 0.42), (2.5, 3.5, 0.85))]
SOFA += [((x, 2.65, 0.42), (x + 0.18, 3.28, 0.62)) for x in (0.5, 2.32)]


def meshes():
    """By class."""
    ring = [np.insert(CORNERS, 2, z, axis=1) for z in (0, HEIGHT)]
    fan = [[3, 4, 5], [3, 5, 0], [3, 0, 1], [3, 1, 2]]
    sides = [face for i in range(6) for j in [(i + 1) % 6] for face in ([i, j, j + 6], [i, j + 6, i + 6])]
    found = {
        "wall": trimesh.Trimesh(np.vstack(ring), sides),
        "floor": trimesh.Trimesh(ring[0], fan),
        "ceiling": trimesh.Trimesh(ring[1], fan),
    }
    for name, boxes in (("table", TABLE), ("sofa", SOFA)):
        found[name] = trimesh.util.concatenate([trimesh.creation.box(bounds=bounds) for bounds in boxes])
    return found


def scan(spacing=0.03):
    """Points with 3 mm of noise, and each one's class. What lies inside or under the sofa is not seen."""
    parts = {
        name: trimesh.sample.sample_surface(mesh, int(mesh.area / spacing**2), seed=0)[0]
        for name, mesh in meshes().items()
    }
    points = np.concatenate(list(parts.values()))
    kinds = np.repeat(list(parts), [len(part) for part in parts.values()])
    hidden = np.zeros(len(points), bool)
    for low, high in SOFA:
        hidden |= ((points > np.add(low, (1e-3, 1e-3, -1e-3))) & (points < np.subtract(high, 1e-3))).all(1)
    return points[~hidden] + np.random.default_rng(0).normal(0, 0.003, ((~hidden).sum(), 3)), kinds[~hidden]
