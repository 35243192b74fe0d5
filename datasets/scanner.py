"""The simulated depth camera, with the faults of real ones, and scans of one mesh from all round."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tercet.common.errors import DataError
from tercet.models.geometry.camera import Pinhole, View
from tercet.models.geometry.triangles import Mesh

USUAL_FILL = 0.15  # the share of a picture that a shape takes up, from which a first number of pixels is guessed
MOST_PIXELS = 2048  # on a side of a depth image
EDGE = 0.02  # of the distance: a larger step in depth parts two surfaces
FAR = 4.0  # times the distance: where empty pixels count as lying, while edges are found


@dataclass(frozen=True)
class Sensor:
    """How a depth camera errs; by default, hardly at all. Lengths are shares of the distance to its subject."""

    jitter: float = 0.0  # deviation of each pixel's own error
    ripple: float = 0.0  # of an error that is smooth over 3 pixels
    warp: float = 0.0  # and over 50
    step: float = 0.0  # disparity comes in whole steps of this size
    baseline: float = 0.0  # to the projector or second camera on its right; what that cannot see returns nothing
    grazing: float = 0.1  # the cosine under which a surface returns nothing
    dropout: float = np.inf  # dark or shiny spots return nothing: where noise of deviation 1 is above this
    ragged: float = 0.0  # pixels by which edges wander
    blur: float = 0.0  # pixels over which creases are rounded off
    flying: float = 0.0  # share of the pixels at an edge that lie in the air between its two surfaces


def structured_light(noise: float, rng: np.random.Generator) -> Sensor:
    """Such as a Kinect or an Xtion: steps in depth, and a shadow beside each object."""
    return Sensor(
        jitter=0.35 * noise,
        ripple=0.5 * noise,
        warp=0.7 * noise,
        step=noise * rng.uniform(0.3, 2),
        baseline=rng.uniform(-0.11, 0.11),
        grazing=rng.uniform(0.1, 0.35),
        dropout=rng.uniform(1.8, 4),
        ragged=rng.uniform(0.15, 0.55),
        blur=rng.uniform(0.3, 0.9),
        flying=rng.uniform(0, 0.3) if rng.random() < 0.25 else 0.0,
    )


def stereo(noise: float, rng: np.random.Generator) -> Sensor:
    """Such as a RealSense or a ZED: wavy surfaces, with soft and wandering edges."""
    return Sensor(
        jitter=0.15 * noise,
        ripple=noise,
        warp=0.7 * noise,
        baseline=rng.uniform(0.02, 0.1),
        grazing=rng.uniform(0.1, 0.25),
        dropout=rng.uniform(1.5, 4),
        ragged=rng.uniform(0.4, 1.0),
        blur=rng.uniform(0.7, 1.5),
        flying=rng.uniform(0.1, 0.6),
    )


def time_of_flight(noise: float, rng: np.random.Generator) -> Sensor:
    """Such as an Azure Kinect or a phone's lidar: grainy, bent by stray light, and with points in the air at edges."""
    return Sensor(
        jitter=0.8 * noise,
        warp=noise,
        grazing=rng.uniform(0.1, 0.3),
        dropout=rng.uniform(2, 4),
        blur=rng.uniform(0.3, 0.7),
        flying=rng.uniform(0.3, 1),
    )


SENSORS = (structured_light, stereo, time_of_flight)


def measure_depth(
    view: View, sensor: Sensor, distance: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """[H, W] each: the depth that `sensor` reports, and the face that it stands for. Both are void where that is -1."""
    shape = view.faces.shape
    depth = np.where(view.faces < 0, FAR, view.depth / distance)
    returned = view.cosines > sensor.grazing
    if sensor.baseline:
        returned &= _is_lit(depth, view.focal * sensor.baseline)
    if np.isfinite(sensor.dropout):
        returned &= blotches(shape, 6, rng) < sensor.dropout
    faces = np.where(returned, view.faces, -1)

    if sensor.ragged:  # a pixel at an edge may report its neighbour's surface
        rows, columns = (
            np.rint(own + sensor.ragged * blotches(shape, 2, rng)).astype(int).clip(0, count - 1)
            for own, count in zip(np.indices(shape), shape, strict=True)
        )
        swapped = np.abs(depth[rows, columns] - depth) > EDGE
        faces = np.where(swapped, faces[rows, columns], faces)
        depth = np.where(swapped, depth[rows, columns], depth)
    if sensor.blur:
        smooth = ndimage.gaussian_filter(depth, sensor.blur)
        reach = np.where(rng.random(shape) < sensor.flying, 2 * EDGE, EDGE / 4)
        depth = np.where(np.abs(smooth - depth) < reach, smooth, depth)

    # Errors and steps are even in disparity, so they grow with the square of the depth.
    disparity = 1 / depth + sensor.jitter * rng.standard_normal(shape)
    for deviation, width in ((sensor.ripple, 3), (sensor.warp, 50)):
        if deviation:
            disparity += deviation * blotches(shape, width, rng)
    if sensor.step:
        disparity = np.rint(disparity / sensor.step) * sensor.step
    return distance / disparity.clip(1e-3), faces


def blotches(shape: tuple[int, ...], width: int, rng: np.random.Generator) -> np.ndarray:
    """[H, W]: noise of a deviation near 1 that is smooth over `width` pixels."""
    noise = rng.standard_normal([count // width + 2 for count in shape])
    for count in shape:
        first, share = np.divmod(np.arange(count), width)
        share = share[:, None] / width
        noise = (noise[first] * (1 - share) + noise[first + 1] * share).T
    return 1.4 * noise


def _is_lit(depth: np.ndarray, shift: float) -> np.ndarray:
    """Which pixels the projector reaches. It sees what lies at depth 1 `shift` pixels further left."""
    way = slice(None, None, 1 if shift > 0 else -1)
    columns = np.arange(depth.shape[1]) - abs(shift) / depth[:, way]
    hidden_from = np.minimum.accumulate(columns[:, ::-1], 1)[:, ::-1]
    return (columns <= hidden_from + 0.5)[:, way]


@dataclass
class Scan:
    """Rows are in random order. Only `points` is what a real scanner gives; the rest is for scoring and colouring."""

    points: np.ndarray  # [N, 3]
    normals: np.ndarray  # [N, 3] of the true surface, on the side that the camera saw; random for a stray
    faces: np.ndarray  # [N] the face that each ray hit; -1 for a stray
    weights: np.ndarray  # [N, 3] of that face's corners, where it was hit
    views: np.ndarray  # [N] the camera of each point
    cameras: np.ndarray  # [views, 3]


def cameras_around(
    vertices: np.ndarray, views: int, rng: np.random.Generator, elevations: tuple[float, float] = (10.0, 60.0)
) -> np.ndarray:
    """[views, 3]: evenly round the y axis and two diagonals away, with elevations (degrees) spread over a range."""
    low, high = vertices.min(0), vertices.max(0)
    azimuth = 2 * np.pi * (rng.random() + np.arange(views) / views)
    rise = np.radians(np.interp((rng.random() + 0.382 * np.arange(views)) % 1, [0, 1], elevations))
    directions = np.stack([np.cos(rise) * np.sin(azimuth), np.sin(rise), np.cos(rise) * np.cos(azimuth)], 1)
    return (low + high) / 2 + 2 * np.linalg.norm(high - low) * directions


def scan_mesh(
    vertices: np.ndarray,
    faces: np.ndarray,
    rng: np.random.Generator,
    count: int = 30_000,
    views: int | np.ndarray = 8,
    noise: float = 0.002,
    strays: float = 0.005,
) -> Scan:
    """`count` points of a mesh with y up. `noise` is a share of its diagonal, and `strays` a share of the points.

    `views` is a number of cameras around and above, or their places [views, 3], from which the whole mesh lies ahead.
    """
    mesh = Mesh(np.asarray(vertices, np.float64), faces)
    used = mesh.vertices[np.unique(faces)]
    low, high = used.min(0), used.max(0)
    centre = (low + high) / 2
    diagonal = float(np.linalg.norm(high - low))
    cameras = cameras_around(used, views, rng) if isinstance(views, int) else np.asarray(views, np.float64)
    if np.linalg.norm(cameras - centre, axis=1).min() <= diagonal / 2:
        raise DataError("a camera stands inside the ball round the mesh; move it further away")

    astray = round(strays * count)
    pixels = min(int((count / len(cameras) / USUAL_FILL) ** 0.5) + 16, 128)
    while True:  # a slim shape fills few pixels, so the cameras get more
        pinholes = [Pinhole.framing(camera, centre, diagonal / 2, pixels) for camera in cameras]
        seen = [pinhole.look(mesh) for pinhole in pinholes]
        returned = sum(np.count_nonzero((view.faces >= 0) & (view.cosines > Sensor.grazing)) for view in seen)
        if returned >= count - astray or pixels == MOST_PIXELS:
            break
        pixels = min(int(1.05 * pixels * (count / max(returned, 1)) ** 0.5) + 1, MOST_PIXELS)
    if returned == 0:
        raise DataError("the scanner sees nothing of this mesh; does it have a surface?")

    parts = []
    for number, (pinhole, view) in enumerate(zip(pinholes, seen, strict=True)):
        distance = float(np.median(view.depth[view.faces >= 0])) if (view.faces >= 0).any() else diagonal
        depth, hit = measure_depth(view, Sensor(jitter=noise * diagonal / distance), distance, rng)
        images = pinhole.unproject(depth), view.normals, hit, pinhole.corner_weights(mesh, hit)
        parts.append([image[hit >= 0] for image in (*images, np.full(hit.shape, number))])
    kept = np.concatenate([rng.permutation(returned)[: count - astray], rng.choice(returned, astray)])
    points, normals, hit, weights, view_of = (np.concatenate(part)[kept] for part in zip(*parts, strict=True))

    last = slice(len(kept) - astray, None)
    points[last] = rng.uniform(low - 0.25 * diagonal, high + 0.25 * diagonal, (astray, 3))
    hit[last] = -1
    normals[last] = rng.normal(size=(astray, 3))
    normals[last] /= np.linalg.norm(normals[last], axis=1, keepdims=True)
    order = rng.permutation(len(kept))
    return Scan(points[order], normals[order], hit[order], weights[order], view_of[order], cameras)
