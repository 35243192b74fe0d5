"""What makes a result an asset: levels of detail, textures, and pictures of it beside its input."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tercet.models.geometry.axes import turn_up
from tercet.models.geometry.remesh import Remesher
from tercet.models.geometry.texture.transfer import Original, Photo, texture_mesh
from tercet.models.geometry.triangles import Mesh
from tercet.models.geometry.views import Camera, camera_axes

from .config import PredictConfig
from .images import cut_out
from .result import Result
from .routes import classical_route, finished

PICTURE_SIZE = 256
VIEWS = ((35, 20), (215, -20))  # azimuth and elevation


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


def add_textures(result: Result, given: Original | Photo, config: PredictConfig, tell: Callable[[str], None]) -> None:
    """Bake `result` and its levels, all in the coordinates of `given`, or say what is lost without."""
    has_color = isinstance(given, Photo) or given.colors is not None
    if config.texture:
        for level in (result, *result.lods.values()):
            level.maps = texture_mesh(level.mesh, given, config.texture, lambda share: tell(f"baking: {share:.0%}"))
        if config.format == "ply" and not has_color:
            result.warnings.append("the input has no colour, and a PLY holds no normal map; set predict.format=glb")
    elif has_color:
        remedy = "predict.texture=1024" + " predict.format=glb" * (config.format == "stl")
        result.warnings.append(f"the input has colour, and the result none; set {remedy}")


def pictures(result: Result, given: dict[str, Any], up: str) -> dict[str, np.ndarray]:
    """Input, result and wireframe, each from the front above from behind. `given` are `predict`'s arguments."""
    centre = (result.vertices.min(0) + result.vertices.max(0)) / 2
    radius = 1.03 * np.linalg.norm(result.vertices - centre, axis=1).max()
    turn = turn_up(np.eye(3), up, "y")
    cameras = [Camera(turn @ camera_axes(*view), radius, PICTURE_SIZE) for view in VIEWS]
    mesh = Mesh(result.vertices - centre, result.faces)
    maps = result.maps
    shown = {}
    if "image" in given:
        photo = Image.fromarray(cut_out(given["image"], PICTURE_SIZE))
        square = (PICTURE_SIZE, PICTURE_SIZE)
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
        shown["input"] = [np.asarray(ImageOps.pad(photo, square, color="white"))] * len(VIEWS)
    elif given:
        points = given["points"] - centre
        faces = given["faces"]
        colors = given["colors"]
        shown["input"] = [
            camera.cloud(points, colors) if faces is None else camera.mesh(Mesh(points, faces), colors)
            for camera in cameras
        ]
    colors = maps.color_at if maps and maps.base_color is not None else None
    shown["result"] = [camera.mesh(mesh, colors, maps) for camera in cameras]
    shown["wireframe"] = [camera.mesh(mesh, wires=True) for camera in cameras]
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
    return said | {name: None if share is None else 100 * share for name, share in shares.items()}
