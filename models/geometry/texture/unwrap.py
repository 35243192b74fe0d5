"""Where each face lies in a square atlas. xatlas cuts and flattens the charts."""

from importlib.util import find_spec

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.components import components
from tercet.models.geometry.triangles import Mesh, face_normals

from .pack import areas, pack

# The largest chart's share of the surface, and the packing grid's side from 1,024 texels on. Smaller charts add
# seams, and a finer grid narrows the gaps, so each is tried only while the atlas is poorly filled.
ATTEMPTS = ((1.0, 256), (1 / 12, 256), (1.0, 512), (1 / 12, 512), (1 / 30, 512))
GOOD_FILL = 0.6
MOST_PACKED = 600  # charts; more keep xatlas's layout, which is quicker to make


def can_unwrap() -> bool:
    """xatlas is installed with Tercet only where it has a wheel."""
    return find_spec("xatlas") is not None


def unwrap(mesh: Mesh, size: int) -> np.ndarray:
    """[F, 3, 2] in 0..1, for an atlas of `size` texels a side. `mesh` is about as large as the unit cube."""
    layouts = []
    for share, cells in ATTEMPTS:
        uvs, sides, charts = _flatten(mesh, share, size)
        packed = pack(uvs * sides, charts, cells * min(size, 1024) // 1024) if charts.max() < MOST_PACKED else None
        layouts.append(uvs if packed is None else packed)
        if charts.max() >= MOST_PACKED or (packed is not None and areas(packed).sum() >= GOOD_FILL):
            break
    return max(layouts, key=lambda uvs: areas(uvs).sum())


def _flatten(mesh: Mesh, share: float, size: int) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    """xatlas's layout in 0..1, its width and height, and each face's chart."""
    if not can_unwrap():
        raise UserError(
            "textures need xatlas, which is built from source here: pip install xatlas, or predict.texture=0"
        )
    import xatlas

    mesh = Mesh(mesh.vertices * 100, mesh.faces)  # xatlas ignores faces below a fixed area
    atlas, cutting, packing = xatlas.Atlas(), xatlas.ChartOptions(), xatlas.PackOptions()
    cutting.max_chart_area = share * np.linalg.norm(face_normals(mesh), axis=1).sum() / 2 if share < 1 else 0
    packing.resolution, packing.padding = min(size, 2048), 1
    atlas.add_mesh(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))
    atlas.generate(cutting, packing)
    _, faces, uvs = atlas.get_mesh(0)
    charts = components(len(uvs), faces[:, :2].ravel(), faces[:, 1:].ravel())[faces[:, 0]]
    return uvs[faces].astype(np.float64), (atlas.width, atlas.height), charts
