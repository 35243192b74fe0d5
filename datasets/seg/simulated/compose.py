"""One labelled scan, from objects to points."""

from typing import NamedTuple

import numpy as np

from tercet.datasets.scanner import MOST_PIXELS, SENSORS, Sensor
from tercet.datasets.seg.scene import Scene
from tercet.models.geometry.camera import Pinhole
from tercet.models.geometry.triangles import Mesh, face_normals

from .arrange import Placed, arrange
from .camera import Picture, Stage, take_picture
from .config import SimulateConfig
from .fixtures import Fixture
from .library import Library
from .paint import draw_coat
from .setting import Site, bare_setting, room_setting

TWINS = 0.15  # chance that an object is another copy of the last
RISES = {"bin": (50, 80), "shelf": (5, 22)}  # degrees by which a camera looks down, where the surface limits that
PIXELS_A_POINT = 1 / 0.6  # along each side, so that thinning leaves no gaps
FRAME_WIDTH = 300  # pixels of a raw frame, at most: a wider view costs time and teaches no more


class Simulated(NamedTuple):
    scene: Scene  # z up, with the surface at z = 0; instance i is objects[i], even if none of it is seen
    objects: list[Placed]
    cameras: np.ndarray  # [views, 3]


def compose(library: Library, config: SimulateConfig, rng: np.random.Generator) -> Simulated:
    unit = library.unit(config)
    surface = str(rng.choice(config.surface))
    azimuth = rng.uniform(0, 2 * np.pi)
    objects, bin_side = _place_objects(library, config, config.objects, surface == "bin", azimuth, rng)
    outline = np.concatenate([one.prop.outline @ one.matrix + one.offset for one in objects])
    bin_half = None if bin_side is None else np.abs(outline[:, :2]).max(0).clip(bin_side / 2)
    site = Site(surface, outline, bin_half, unit, azimuth)
    target = (outline.min(0) + outline.max(0)) / 2 * (1, 1, 0.7)
    radius = max(np.linalg.norm(outline - target, axis=1).max(), 0.75 * (bin_side or 0)) + unit * rng.uniform(0.1, 0.5)

    raw = bool(config.room) and rng.random() < config.room
    setting = room_setting(site, rng) if raw else bare_setting(site, radius, rng)
    for spot in setting.spots:
        clutter, _ = _place_objects(library, config, (1, 4), False, azimuth, rng)
        objects += [one._replace(offset=one.offset + spot) for one in clutter]
    stage = _build_stage(objects, setting.fixtures, library.colored, unit, raw, rng)

    spacing = unit * rng.uniform(*config.spacing)
    spacing = max(spacing, min(radius / 65, unit * config.spacing[1]))  # a wide scene is seen from further away
    aim = _frame_cameras if raw else _scan_cameras
    pinholes = aim(site, config, target, radius, spacing, rng)
    pictures = []
    for pinhole in pinholes:
        distance = float(np.linalg.norm(pinhole.position - target))
        picture = take_picture(stage, pinhole, distance, _draw_sensor(config, rng), raw, rng)
        misregistration = rng.normal(0, 2 * config.noise * unit, 3)
        pictures.append(picture._replace(points=picture.points + misregistration))
    points, faces, colors = _fuse(pictures, target, np.inf if raw else radius + 0.2 * unit, spacing, rng)

    owners = stage.owners(faces)
    instances = np.where(owners < len(objects), owners, -1)
    labels = _face_labels(objects, setting.fixtures, library)[faces]
    cameras = np.array([pinhole.position for pinhole in pinholes])
    return Simulated(Scene(points, colors, labels, instances), objects, cameras)


def _place_objects(
    library: Library,
    config: SimulateConfig,
    counts: tuple[int, int],
    in_bin: bool,
    azimuth: float,
    rng: np.random.Generator,
) -> tuple[list[Placed], float | None]:
    """Also returns the side of their bin."""
    blocky = config.blocky + min(config.blocky, 1 - config.blocky) * rng.uniform(-1, 1)
    props = [library.draw(rng, rng.random() < blocky)]
    for _ in range(rng.integers(*counts, endpoint=True) - 1):
        props.append(props[-1] if rng.random() < TWINS else library.draw(rng, rng.random() < blocky))
    unit = library.unit(config)
    bin_side = None
    if in_bin:
        longest = max(prop.size for prop, _ in props) if config.size is None else config.size[1]
        bin_side = max(1.2 * longest, unit * np.sqrt(len(props)) * rng.uniform(0.95, 1.35))
    return arrange(props, config, unit, bin_side, azimuth, rng), bin_side


def _build_stage(
    objects: list[Placed], fixtures: list[Fixture], colored: bool, unit: float, raw: bool, rng: np.random.Generator
) -> Stage:
    meshes = [Mesh(one.vertices, one.prop.faces) for one in objects] + [one.mesh for one in fixtures]
    first_vertices = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    faces = np.concatenate([mesh.faces + first for mesh, first in zip(meshes, first_vertices, strict=False)])
    first_faces = np.cumsum([0, *(len(mesh.faces) for mesh in meshes)])

    coats = [draw_coat(one.prop.appearance, unit, rng) for one in objects]
    for number in range(1, len(objects)):
        if objects[number].prop is objects[number - 1].prop:
            coats[number] = coats[number - 1]
    for _ in fixtures:  # in a room, a support may be as gaudy as a tablecloth or a printed carton
        coats.append(draw_coat(None, 3 * unit, rng, plain=not raw or rng.random() < 0.6))

    # Black chairs and screens come back as scraps; objects and supports have a hole now and then.
    is_whole = np.array([True] * len(objects) + [one.holds for one in fixtures])
    dullness = np.where(is_whole, rng.uniform(-5, -1.2, len(meshes)), rng.uniform(-3, 0.3, len(meshes)))
    return Stage(Mesh(vertices, faces), first_faces, coats if colored else None, dullness)


def _scan_cameras(
    site: Site, config: SimulateConfig, target: np.ndarray, radius: float, spacing: float, rng: np.random.Generator
) -> list[Pinhole]:
    """Evenly round the objects, each with all of them in view."""
    views = rng.integers(*config.views, size=3, endpoint=True).min()
    azimuths = site.azimuth + 2 * np.pi * np.arange(views) / views + rng.normal(0, 0.2, views)
    rises = rng.uniform(*(RISES["bin"] if site.surface == "bin" else (25, 65)), views)
    distance = max(site.unit * rng.uniform(4, 7), 2 * radius)
    pixel = spacing / PIXELS_A_POINT * min(np.sqrt(views), 1.3)
    side = min(int(2 * radius / pixel) + 2, MOST_PIXELS)
    focal = side / 2 * distance / radius
    places = target + distance * _directions(azimuths, rises)
    return [Pinhole.looking_at(place, target, focal, (side, side), up="z") for place in places]


def _frame_cameras(
    site: Site, config: SimulateConfig, target: np.ndarray, radius: float, spacing: float, rng: np.random.Generator
) -> list[Pinhole]:
    """One camera in a hand, from nearly level to steep. It may cut objects off, or show much of the room."""
    rise = rng.uniform(*RISES.get(site.surface, (10, 60)), 1)
    distance = max(site.unit * rng.uniform(4, 8), 1.5 * radius)
    focal = distance * PIXELS_A_POINT / spacing
    width = int(min(2 * focal * np.tan(np.radians(rng.uniform(19, 36))), FRAME_WIDTH))
    place = target + distance * _directions(np.array([site.azimuth]), rise)[0]
    aim = target + rng.normal(0, 0.4 * site.unit, 3)
    return [Pinhole.looking_at(place, aim, focal, (width * 3 // 4, width), up="z")]


def _directions(azimuths: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """[n, 3]. `rises` are in degrees."""
    rises = np.radians(rises)
    return np.stack([np.cos(rises) * np.cos(azimuths), np.cos(rises) * np.sin(azimuths), np.sin(rises)], 1)


def _draw_sensor(config: SimulateConfig, rng: np.random.Generator) -> Sensor:
    if not config.noise:
        return Sensor()
    kinds = {kind.__name__: kind for kind in SENSORS}
    return kinds[rng.choice(config.sensors)](config.noise * rng.uniform(0.2, 1), rng)


def _fuse(pictures: list[Picture], centre: np.ndarray, reach: float, cell: float, rng: np.random.Generator) -> Picture:
    """One point in each cell, as scanning software keeps, within `reach` of the vertical through `centre`."""
    points = np.concatenate([one.points for one in pictures])
    order = rng.permutation(np.flatnonzero(np.square(points - centre)[:, :2] @ np.ones(2) < reach**2))
    cells = np.floor((points[order] - centre) / cell + rng.random(3)).astype(np.int64) @ (1 << 40, 1 << 20, 1)
    kept = order[np.unique(cells, return_index=True)[1]]
    colors = [one.colors for one in pictures if one.colors is not None]
    faces = np.concatenate([one.faces for one in pictures])
    return Picture(points[kept], faces[kept], np.concatenate(colors)[kept] if colors else None)


def _face_labels(objects: list[Placed], fixtures: list[Fixture], library: Library) -> np.ndarray:
    labels = [np.full(len(one.prop.faces), one.label) for one in objects]
    for mesh, holds in fixtures:
        normals = face_normals(mesh)
        is_top = normals[:, 2] > 0.99 * np.linalg.norm(normals, axis=1)
        labels.append(np.where(holds & is_top, library.surface_label, library.background_label))
    return np.concatenate(labels)
