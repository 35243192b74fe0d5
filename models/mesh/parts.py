"""The route that keeps an authored asset's parts, UVs and materials, and when it is taken."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tercet.common.errors import UserError
from tercet.models.geometry.closing.mend import distinct_faces
from tercet.models.geometry.closing.soundness import crossing_share, is_closed, is_sound
from tercet.models.geometry.difference import Shown, difference
from tercet.models.geometry.edges import pieces_of
from tercet.models.geometry.parts.asset import Asset
from tercet.models.geometry.parts.reduce import Reducer
from tercet.models.geometry.parts.surface import Surface, placed_part
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.simplify.quads import pair_triangles, quad_share
from tercet.models.geometry.texture.unwrap import can_unwrap
from tercet.models.geometry.triangles import Mesh, face_normals, is_watertight, joined, weld

from .config import PredictConfig
from .result import NOTHING, Result, warnings_about, warnings_about_looks
from .routes import GOOD_QUADS

ONE_SKIN = 0.95  # a textured mesh with this share of its area in one piece is taken for a scan or a sculpt
WORTH_BAKING = 0.035  # a difference between pictures at which seams and smears show
PLAIN_CHANNELS = {"color", "rough_metal", "emission"}  # all that a scan's material has


def keeps_parts(asset: Asset, config: PredictConfig) -> bool:
    """Whether the result is to be the asset with fewer faces, and not one new solid."""
    if config.parts != "auto":
        return config.parts == "keep"
    if config.wants_one_mesh or config.format not in ("glb", "obj") or (config.texture and asset.is_tiled):
        return False
    if _has_structure(asset, config):
        return True
    # One part is kept for the sake of its UVs, unless new maps or new edges are asked for.
    if not asset.has_images or config.texture is not None:
        return False
    if config.quads:
        return quad_share(asset.shown[0].polygons) >= GOOD_QUADS and asset.face_count <= (
            config.faces or asset.face_count
        )
    return _is_authored(asset) or config.closed is False or is_sound(_only_mesh(asset))  # a scan's flaws get mended


def may_bake_anew(kept: Result, asset: Asset, config: PredictConfig) -> bool:
    """Whether a scan's own UVs serve so poorly at this budget that a new mesh with new maps should be tried."""
    if config.parts != "auto" or _has_structure(asset, config) or kept.difference is None:
        return False
    return kept.difference.picture > WORTH_BAKING and not _is_authored(asset) and can_unwrap()


def _only_mesh(asset: Asset) -> Mesh:
    return distinct_faces(placed_part(asset.shown[0], 0)[0])


def _is_authored(asset: Asset) -> bool:
    """Of one part: whether it is built of pieces, or has maps that no scanner makes."""
    mesh = _only_mesh(asset)
    areas = np.bincount(pieces_of(mesh.faces), np.linalg.norm(face_normals(mesh), axis=1))
    has_metal_map = asset.looks[asset.shown[0].look].layers["rough_metal"].uv is not None
    return areas.max() < ONE_SKIN * areas.sum() or has_metal_map or not asset.channels <= PLAIN_CHANNELS


def _has_structure(asset: Asset, config: PredictConfig) -> bool:
    is_rigged = config.format == "glb" and bool({"skin", "morph targets", "animations"} & {*asset.unbaked})
    return asset.has_several_parts or "alpha" in asset.channels or is_rigged


def parts_route(asset: Asset, config: PredictConfig, tell: Callable[[str], None]) -> Result | None:
    """The result with its levels of detail; None if the budget is too small for its parts, and they may be merged."""
    tell("weighing the parts")
    reducer = Reducer(asset)
    levels = []
    for budget in (config.faces, *config.lods):
        has_quads = config.quads and budget is None and any(part.polygons for part in asset.parts)
        reduced = asset if has_quads else reducer.reduced(budget, lambda faces: tell(f"simplifying: {faces:,} faces"))
        if budget is not None and reduced.face_count > budget:
            if config.parts == "auto":
                return None
            raise UserError(
                f"its parts need {reduced.face_count:,} faces, which is over the budget of {budget:,}; "
                "raise that, or set predict.parts=merge"
            )
        levels.append(_measured(_with_polygons(reduced, config.quads), reducer.surface, config))
    result = levels[0]
    result.lods = dict(zip(config.lods, levels[1:], strict=True))
    result.warnings += warnings_about(result, config) + warnings_about_looks(result, may_keep_parts=False)
    if config.texture:
        result.warnings.append("its parts keep their own UVs and images; for one new atlas, set predict.parts=merge")
    return result


def shown_surface(surface: Surface) -> Shown:
    return Shown(
        surface.mesh,
        surface.color_at if surface.has_color else None,
        surface.normal_at,
        surface.alpha_at,
        surface.clear,
    )


def _with_polygons(asset: Asset, quads: bool) -> Asset:
    """A part's vertices are split at seams, so no quad lies across one."""
    parts = []
    for part in asset.parts:
        polygons = part.polygons if quads else None
        if quads and polygons is None and len(part.faces):
            polygons = pair_triangles(Mesh(part.attributes["POSITION"], part.faces))
        parts.append(replace(part, polygons=polygons))
    return replace(asset, parts=parts)


def _measured(asset: Asset, given: Surface, config: PredictConfig) -> Result:
    surface = Surface(asset)
    result = Result(*surface.mesh, NOTHING, True, route="parts", asset=asset)
    if config.quads:
        result.polygons = surface.polygons
    by_mesh: dict[int, list[Mesh]] = {}
    for part in asset.shown:
        by_mesh.setdefault(part.mesh, []).append(placed_part(part, 0)[0])
    objects = [weld(joined(own)) for own in by_mesh.values()]
    result.closed = all(is_closed(mesh.faces) for mesh in objects) or is_watertight(surface.mesh)
    result.crossing = crossing_share(surface.mesh)
    result.distance = Remesher(given.mesh, None, False).distance(surface.mesh)
    result.difference = difference(shown_surface(surface), shown_surface(given))
    return result
