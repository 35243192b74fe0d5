"""What makes a result an asset: levels of detail, textures, and pictures of it beside its input."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.difference import Shown, difference, render
from tercet.models.geometry.parts.surface import Surface
from tercet.models.geometry.raster import interpolate
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.texture.transfer import Original, Photo, texture_mesh
from tercet.models.geometry.texture.unwrap import can_unwrap
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.views import Camera, camera_axes

from .config import PredictConfig
from .images import cut_out
from .parts import shown_surface
from .result import Result
from .routes import classical_route, finished

PICTURE_SIZE = 256
VIEWS = ((35, 20), (215, -20))  # azimuth and elevation
DEFAULT_TEXTURE = 1024
MAP_NAMES = {"alpha": "alpha", "rough_metal": "roughness and metal", "occlusion": "occlusion", "emission": "emission"}
HOLDS = {"glb": {*MAP_NAMES}, "obj": {*MAP_NAMES} - {"occlusion"}, "ply": {"emission"}}

Given = Original | Photo | Surface


def make_levels(
    result: Result, given: Remesher | None, config: PredictConfig, tell: Callable[[str], None]
) -> dict[int, Result]:
    """A mesh for each budget of `predict.lods`, in the unit cube: simplified from `given`, or else from `result`."""
    if config.route == "decoder" or not config.clean:
        given = None
    levels = {}
    for budget in config.lods:
        if given is None and len(result.faces) <= budget:
            levels[budget] = dataclasses.replace(result, warnings=[], lods={})
            continue
        remesher = given.with_budget(budget) if given else Remesher(result.mesh, budget, result.closed)
        levels[budget] = level = finished(classical_route(remesher, tell), remesher, config)
        if given is None:
            level.route = "rebuilt"
            level.distance = None
    return levels


def texture_size(given: Given, config: PredictConfig) -> int:
    """0 for no maps. Without a setting, colour is baked wherever the format can hold it."""
    if config.texture is not None:
        return config.texture
    if isinstance(given, Photo) or not _has_color(given) or config.format == "stl" or not can_unwrap():
        return 0
    return DEFAULT_TEXTURE


def add_textures(result: Result, given: Given, config: PredictConfig, tell: Callable[[str], None]) -> None:
    """Bake `result` and its levels, all in the coordinates of `given`, or say what is lost without."""
    if size := texture_size(given, config):
        for level in (result, *result.lods.values()):
            level.maps = texture_mesh(level.mesh, given, size, lambda share: tell(f"baking: {share:.0%}"))
        if config.format == "ply" and not _has_color(given):
            result.warnings.append("the input has no colour, and a PLY holds no normal map; set predict.format=glb")
        lost = (
            [MAP_NAMES[name] for name in result.maps.others if name not in HOLDS[config.format]] if result.maps else []
        )
        if lost:
            result.warnings.append(
                f"its {' and '.join(lost)} cannot go into {config.format.upper()}; set predict.format=glb"
            )
    elif _has_color(given) and config.texture is None:
        remedy = "set predict.texture=1024" if can_unwrap() else "pip install xatlas"
        remedy = "set predict.format=glb" if config.format == "stl" else remedy
        result.warnings.append(f"the input has colour, and the result none; {remedy}")


def _has_color(given: Given) -> bool:
    if isinstance(given, Surface):
        return given.has_color
    return isinstance(given, Photo) or given.colors is not None


def shown_input(given: Original | Surface) -> Shown:
    """Of a mesh."""
    if isinstance(given, Surface):
        return shown_surface(given)
    mesh = Mesh(given.points, np.asarray(given.faces))
    colors = given.colors
    return Shown(mesh, colors if colors is None or callable(colors) else partial(interpolate, colors[mesh.faces]))


def shown_result(result: Result) -> Shown:
    if result.asset is not None:
        return shown_surface(Surface(result.asset))
    if (maps := result.maps) is None:
        return Shown(result.mesh)
    clear = np.full(len(result.faces), "alpha" in maps.others)
    return Shown(result.mesh, None if maps.base_color is None else maps.color_at, maps.normal_at, maps.alpha_at, clear)


def compare_looks(result: Result, given: Original | Surface) -> None:
    """Sets `difference`. A result without maps has no normals of its own, so both are then shaded flat."""
    shown = shown_input(given)
    if result.maps is None:
        shown = shown._replace(normal_at=None)
    result.difference = difference(shown_result(result), shown)


def pictures(result: Result, given: dict[str, Any], up: str) -> dict[str, np.ndarray]:
    """Input, result and wireframe, each from the front above from behind. `given` are `predict`'s arguments."""
    centre = (result.vertices.min(0) + result.vertices.max(0)) / 2
    radius = 1.03 * np.linalg.norm(result.vertices - centre, axis=1).max()
    turn = turn_up(np.eye(3), up, "y")
    cameras = [Camera(turn @ camera_axes(*view), radius, PICTURE_SIZE) for view in VIEWS]

    def lit(shown: Shown) -> list[np.ndarray]:
        views = (render(shown, centre, camera.axes * camera.scale, PICTURE_SIZE).lit for camera in cameras)
        return [(255 * view.clip(0, 1)).astype(np.uint8).reshape(PICTURE_SIZE, -1, 3) for view in views]

    shown = {}
    if "image" in given:
        photo = Image.fromarray(cut_out(given["image"], PICTURE_SIZE))
        square = (PICTURE_SIZE, PICTURE_SIZE)
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
        shown["input"] = [np.asarray(ImageOps.pad(photo, square, color="white"))] * len(VIEWS)
    elif "asset" in given:
        shown["input"] = lit(shown_surface(Surface(given["asset"])))
    elif given and given["faces"] is not None:
        shown["input"] = lit(shown_input(Original(given["points"], None, given["faces"], given["colors"])))
    elif given:
        shown["input"] = [camera.cloud(given["points"] - centre, given["colors"]) for camera in cameras]
    shown["result"] = lit(shown_result(result))
    mesh = Mesh(result.vertices - centre, result.faces)
    shown["wireframe"] = [camera.mesh(mesh, wires=True, polygons=result.polygons) for camera in cameras]
    return {caption: np.concatenate(views) for caption, views in shown.items()}


def figures(result: Result) -> dict[str, Any]:
    """What the page says beside the pictures."""
    said = {"faces": len(result.faces), "closed": result.closed, "route": result.route}
    said["levels, faces"] = ", ".join(str(len(level.faces)) for level in result.lods.values())
    shares = {"distance, % of diagonal": result.distance, "crossing, % of faces": result.crossing or None}
    shares |= {
        "unseen, % of area": result.unseen or None,
        "buried, % of input": result.buried or None,
        "filled, % of texture": result.maps.filled if result.maps else None,
    }
    if result.difference is not None:
        picture, outline, said["shading differs, degrees"], color = result.difference
        shares |= {"pictures differ, %": picture, "outline differs, %": outline, "colour differs, %": color}
    said["parts"] = result.parts if result.asset else None
    return said | {name: None if share is None else 100 * share for name, share in shares.items()}
