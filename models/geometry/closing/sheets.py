"""Tell a sheet or a terrain from a solid whose underside was not seen."""

import numpy as np
from scipy.spatial import ConvexHull, cKDTree

from .surfels import Surfels

SECTORS = 48


def sheet_axis(surfels: Surfels) -> np.ndarray | None:
    """The direction from which the input is one layer that ends without turning down; None for a solid."""
    areas = surfels.spacings**2
    axes = np.linalg.eigh((surfels.normals * areas[:, None]).T @ surfels.normals)[1]
    for frame in (axes, np.eye(3)[:, [2, 0, 1]]):  # steep terrain has its normals anywhere but up
        axis = frame[:, 2]
        towards = areas @ surfels.normals @ axis if surfels.signed else axis @ [0.02, 1, 0.03]
        if _is_sheet(surfels, frame if towards >= 0 else -frame):
            return axis if towards >= 0 else -axis
    return None


def _is_sheet(surfels: Surfels, frame: np.ndarray) -> bool:
    flat = surfels.centres @ frame[:, :2]
    flat -= (flat.min(0) + flat.max(0)) / 2
    probes = np.arange(0, len(flat), 1 + len(flat) // 2000)
    angles = np.arange(SECTORS) * 2 * np.pi / SECTORS
    reaches = flat @ np.stack([np.cos(angles), np.sin(angles)])
    # The outline: for each of many places on a ring round the input, the point nearest to it.
    tree = cKDTree(flat, balanced_tree=False)
    ring = 1.2 * reaches.max(0)[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    outline = tree.query(ring, 3)[1].ravel()

    rise = surfels.centres @ frame[:, 2]
    rim = surfels.normals[outline] @ frame
    falling = (
        (rim[:, :2] * flat[outline]).sum(1) * np.sign(rim[:, 2]) / np.linalg.norm(flat[outline], axis=1).clip(1e-9)
    )
    if np.mean(falling > 0.25) > 0.8 and rise[outline].std() < 0.1 * (rise.max() - rise[outline].mean()):
        return False  # it slopes down to a level rim all round, as a roof or a dome does that stands on something

    def layered(some: np.ndarray) -> float:
        offsets = surfels.points[tree.query(flat[some], min(12, len(flat)))[1]] - surfels.centres[some, None]
        heights = np.abs(np.einsum("nkc,nc->nk", offsets, surfels.normals[some])).max(1)
        steep = np.abs(surfels.normals[some] @ frame[:, 2]) < 0.35
        return float(np.mean(steep | (heights > 4 * surfels.noise + 0.7 * surfels.spacings[some])))

    # Noise hides the rim of a thin tool. But a sheet is broad and fills its outline, and a knife or a fork does not.
    widths = reaches.max(0) - reaches.min(0)
    covered = np.sum(surfels.spacings**2 * np.abs(surfels.normals @ frame[:, 2]))
    broad = covered > 0.2 * widths.max() ** 2 and covered > 0.6 * ConvexHull(flat, qhull_options="QJ").volume
    return (
        bool(broad or surfels.is_clean)
        and layered(probes) < 0.2
        and layered(outline) < (0.25 if surfels.is_clean else 0.06)
    )
